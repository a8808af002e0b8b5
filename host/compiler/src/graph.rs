//! Cycles in a directed graph.

use petgraph::graph::DiGraph;

/// Nodes that all reach each other.
pub(crate) struct Component {
    pub nodes: Vec<usize>,
    /// False for a single node with no edge to itself.
    pub is_cycle: bool,
}

/// Each component comes after all that it has edges to. It needs no deep stack.
pub(crate) fn components(count: usize, mut edges: impl FnMut(usize) -> Vec<usize>) -> Vec<Component> {
    let mut graph = DiGraph::<(), ()>::with_capacity(count, count);
    let nodes: Vec<_> = (0..count).map(|_| graph.add_node(())).collect();
    for from in 0..count {
        graph.extend_with_edges(edges(from).into_iter().map(|to| (nodes[from], nodes[to])));
    }
    let component = |group: Vec<_>| Component {
        is_cycle: group.len() > 1 || graph.contains_edge(group[0], group[0]),
        nodes: group.into_iter().map(petgraph::graph::NodeIndex::index).collect(),
    };
    petgraph::algo::kosaraju_scc(&graph).into_iter().map(component).collect()
}
