//! The shape of a function's control flow: order, predecessors, dominators, loops and liveness.

use std::ops::Range;

use super::{BlockId, Exit, Function, Operand, ValueId};

/// Drops the blocks that cannot be reached, and puts the rest in reverse postorder with each loop in one piece, as far
/// as the order of targets allows. Every analysis here assumes that order: an edge to an earlier block closes a loop.
pub(crate) fn order(function: &mut Function) {
    const UNSEEN: BlockId = BlockId(u32::MAX);
    let count = function.blocks.len();
    if count == 1 {
        return;
    }
    let (mut renamed, mut postorder, mut stack) =
        (vec![UNSEEN; count], Vec::with_capacity(count), Vec::with_capacity(count));
    renamed[0] = BlockId(0);
    stack.push((0, function.blocks[0].exit.targets()));
    while let Some((block, targets)) = stack.last_mut() {
        // The first target is visited last, so that it comes right after its block.
        match targets.split_off_last() {
            Some(&target) if renamed[target.index()] == UNSEEN => {
                renamed[target.index()] = target;
                stack.push((target.index(), function.blocks[target.index()].exit.targets()));
            }
            Some(_) => {}
            None => {
                postorder.push(*block);
                stack.pop();
            }
        }
    }
    if postorder.iter().rev().copied().eq(0..count) {
        return;
    }
    for (position, block) in postorder.iter().rev().enumerate() {
        renamed[*block] = BlockId(position as u32);
    }
    function.blocks = postorder.iter().rev().map(|block| std::mem::take(&mut function.blocks[*block])).collect();
    for block in &mut function.blocks {
        block.exit.targets_mut().iter_mut().for_each(|target| *target = renamed[target.index()]);
    }
}

/// Lists of things for each of a run of keys, in two allocations.
pub(crate) struct Lists<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy + Default> Lists<T> {
    /// Each list keeps the order of `pairs`.
    pub fn new(keys: usize, pairs: &[(usize, T)]) -> Lists<T> {
        let mut starts = vec![0u32; keys + 2];
        pairs.iter().for_each(|(key, _)| starts[key + 2] += 1);
        (2..starts.len()).for_each(|key| starts[key] += starts[key - 1]);
        let mut items = vec![T::default(); pairs.len()];
        for (key, item) in pairs {
            items[starts[key + 1] as usize] = *item;
            starts[key + 1] += 1;
        }
        Lists { starts, items }
    }

    pub fn of(&self, key: usize) -> &[T] {
        &self.items[self.starts[key] as usize..self.starts[key + 1] as usize]
    }
}

pub(crate) struct Flow {
    nodes: Vec<Node>,
    predecessors: Vec<BlockId>,
}

#[derive(Clone, Default)]
struct Node {
    /// Where its own are in [`Flow::predecessors`].
    predecessors: Range<u32>,
    /// Its immediate dominator; the entry's is itself.
    parent: BlockId,
    /// The blocks that it dominates, by their places in a preorder. Its own comes first.
    dominated: Range<u32>,
    size: u32,
}

impl Flow {
    pub fn new(function: &Function) -> Flow {
        let count = function.blocks.len();
        let mut nodes = vec![Node { size: 1, ..Node::default() }; count];
        for block in &function.blocks {
            block.exit.targets().iter().for_each(|target| nodes[target.index()].predecessors.end += 1);
        }
        let mut edges = 0;
        for node in &mut nodes {
            (node.predecessors, edges) = (edges..edges, edges + node.predecessors.end);
        }
        let mut predecessors = vec![BlockId(0); edges as usize];
        for (from, block) in (0..).map(BlockId).zip(&function.blocks) {
            for target in block.exit.targets() {
                let Range { start, end } = &mut nodes[target.index()].predecessors;
                if start == end || predecessors[*end as usize - 1] != from {
                    predecessors[*end as usize] = from;
                    *end += 1;
                }
            }
        }
        let mut flow = Flow { nodes, predecessors };
        flow.find_dominators();
        flow
    }

    fn find_dominators(&mut self) {
        // The graph is reducible, so one pass that skips the edges that close loops is enough.
        for block in (1..self.nodes.len() as u32).map(BlockId) {
            let earlier = self.predecessors(block).iter().rev().copied().filter(|from| *from < block);
            let common = earlier.reduce(|mut a, mut b| {
                while a != b {
                    if a > b { a = self.parent(a) } else { b = self.parent(b) }
                }
                a
            });
            self.nodes[block.index()].parent = common.unwrap_or_default();
        }
        let nodes = &mut self.nodes;
        for block in (1..nodes.len()).rev() {
            let Node { parent, size, .. } = nodes[block];
            nodes[parent.index()].size += size;
        }
        nodes[0].dominated = 0..1;
        for block in 1..nodes.len() {
            let Node { parent, size, .. } = nodes[block];
            let start = nodes[parent.index()].dominated.end;
            nodes[parent.index()].dominated.end += size;
            nodes[block].dominated = start..start + 1;
        }
    }

    /// In order, each once.
    pub fn predecessors(&self, block: BlockId) -> &[BlockId] {
        let Range { start, end } = self.nodes[block.index()].predecessors;
        &self.predecessors[start as usize..end as usize]
    }

    /// A block's immediate dominator; the entry's is itself.
    pub fn parent(&self, block: BlockId) -> BlockId {
        self.nodes[block.index()].parent
    }

    pub fn dominates(&self, a: BlockId, b: BlockId) -> bool {
        self.nodes[a.index()].dominated.contains(&self.nodes[b.index()].dominated.start)
    }

    pub fn is_loop_header(&self, block: BlockId) -> bool {
        self.predecessors(block).last().is_some_and(|last| *last >= block)
    }

    /// The headers of the loops, each after those of the loops around it.
    pub fn headers(&self) -> impl DoubleEndedIterator<Item = BlockId> {
        (0..self.nodes.len() as u32).map(BlockId).filter(|block| self.is_loop_header(*block))
    }

    /// Each block's innermost loop, by its header. A header is in its own loop.
    pub fn loops(&self) -> Loops {
        let count = self.nodes.len();
        let mut loops = Loops { innermost: vec![None; count], outer: vec![None; count] };
        for header in self.headers().rev() {
            loops.innermost[header.index()] = Some(header);
            let mut stack: Vec<BlockId> =
                self.predecessors(header).iter().copied().filter(|from| *from > header).collect();
            while let Some(block) = stack.pop() {
                let next = match loops.nest(block).last() {
                    Some(outermost) if outermost == header => continue,
                    Some(outermost) => {
                        loops.outer[outermost.index()] = Some(header);
                        outermost
                    }
                    None => {
                        loops.innermost[block.index()] = Some(header);
                        block
                    }
                };
                stack.extend(self.predecessors(next).iter().filter(|from| **from < next));
            }
        }
        loops
    }

    /// Which blocks are rarely run.
    pub fn cold(&self, function: &Function) -> Vec<bool> {
        let mut cold = vec![false; self.nodes.len()];
        for block in 1..cold.len() {
            let mut earlier = self.predecessors(BlockId(block as u32)).iter().filter(|from| from.index() < block);
            cold[block] = function.blocks[block].is_cold || earlier.all(|from| cold[from.index()]);
        }
        cold
    }

    /// The values that are live on entering each block, sorted, of those that `uses` names. `uses` adds what a use of
    /// an operand keeps alive. None if there are more than `budget` in all.
    pub fn live_in(
        &self,
        function: &Function,
        budget: usize,
        mut uses: impl FnMut(Operand, &mut Vec<ValueId>),
    ) -> Option<Lists<ValueId>> {
        let (mut home, mut found, mut used) = (vec![BlockId(0); function.values.len()], Vec::new(), Vec::new());
        for (block, code) in (0..).map(BlockId).zip(&function.blocks) {
            code.each_definition(|value| home[value.index()] = block);
            code.each_operand(|operand| uses(operand, &mut used));
            found.extend(
                used.drain(..).filter(|value| home[value.index()] != block).map(|value| (value.index(), block)),
            );
        }
        let using = Lists::new(home.len(), &found);
        let (mut marked, mut pairs, mut stack) = (vec![usize::MAX; self.nodes.len()], Vec::new(), Vec::new());
        for (value, home) in home.iter().enumerate() {
            stack.extend(using.of(value));
            while let Some(block) = stack.pop() {
                let block: BlockId = block;
                if block != *home && std::mem::replace(&mut marked[block.index()], value) != value {
                    pairs.push((block.index(), ValueId(value as u32)));
                    stack.extend(self.predecessors(block));
                }
            }
            if pairs.len() > budget {
                return None;
            }
        }
        Some(Lists::new(self.nodes.len(), &pairs))
    }
}

pub(crate) struct Loops {
    pub innermost: Vec<Option<BlockId>>,
    outer: Vec<Option<BlockId>>,
}

impl Loops {
    /// The headers of the loops that a block is in, innermost first.
    pub fn nest(&self, block: BlockId) -> impl Iterator<Item = BlockId> {
        std::iter::successors(self.innermost[block.index()], |header| self.outer[header.index()])
    }
}

/// A set of a function's values, with each operation in constant time.
pub(crate) struct ValueSet {
    members: Vec<ValueId>,
    /// Where each value is in `members`, if it is there.
    positions: Vec<u32>,
}

impl ValueSet {
    pub fn new(function: &Function) -> ValueSet {
        ValueSet { members: Vec::new(), positions: vec![0; function.values.len()] }
    }

    pub fn members(&self) -> &[ValueId] {
        &self.members
    }

    pub fn contains(&self, value: ValueId) -> bool {
        self.members.get(self.positions[value.index()] as usize) == Some(&value)
    }

    /// Says whether it is new.
    pub fn insert(&mut self, value: ValueId) -> bool {
        let is_new = !self.contains(value);
        if is_new {
            self.positions[value.index()] = self.members.len() as u32;
            self.members.push(value);
        }
        is_new
    }

    /// Says whether it was there.
    pub fn remove(&mut self, value: ValueId) -> bool {
        let (was_there, position) = (self.contains(value), self.positions[value.index()]);
        if was_there {
            self.positions[self.members[self.members.len() - 1].index()] = position;
            self.members.swap_remove(position as usize);
        }
        was_there
    }

    /// Becomes what is live at the end of a block, given what is live on entering each.
    pub fn start_at_end(&mut self, exit: &Exit, live_in: &Lists<ValueId>) {
        self.members.clear();
        for target in exit.targets() {
            live_in.of(target.index()).iter().for_each(|value| _ = self.insert(*value));
        }
    }
}
