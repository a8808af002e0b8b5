//! The shape of a function's control flow: order, predecessors, dominators, loops and liveness.

use super::{BlockId, Function, Operand, ValueId};

/// Drops the blocks that cannot be reached, and puts the rest in reverse postorder with each loop in one piece, as far
/// as the order of targets allows. Every analysis here assumes that order: an edge to an earlier block closes a loop.
pub(crate) fn order(function: &mut Function) {
    let mut seen = vec![false; function.blocks.len()];
    let (mut postorder, mut stack) = (Vec::with_capacity(seen.len()), vec![(BlockId(0), 0)]);
    seen[0] = true;
    while let Some((block, done)) = stack.last_mut() {
        // The first target is visited last, so that it comes right after its block.
        match function.blocks[block.index()].exit.targets().iter().rev().nth(*done) {
            Some(&target) => {
                *done += 1;
                if !std::mem::replace(&mut seen[target.index()], true) {
                    stack.push((target, 0));
                }
            }
            None => postorder.extend(stack.pop().map(|(block, _)| block)),
        }
    }
    if postorder.iter().rev().map(|block| block.index()).eq(0..seen.len()) {
        return;
    }
    let mut renamed = vec![BlockId(0); seen.len()];
    for (position, block) in postorder.iter().rev().enumerate() {
        renamed[block.index()] = BlockId(position as u32);
    }
    function.blocks = postorder.iter().rev().map(|block| std::mem::take(&mut function.blocks[block.index()])).collect();
    for target in function.blocks.iter_mut().flat_map(|block| block.exit.targets_mut()) {
        *target = renamed[target.index()];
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

/// Each block's predecessors, in order, each once.
pub(crate) fn predecessors(function: &Function) -> Lists<BlockId> {
    let mut last = vec![usize::MAX; function.blocks.len()];
    let mut edges = Vec::with_capacity(last.len() * 2);
    for (from, block) in function.blocks.iter().enumerate() {
        let targets =
            block.exit.targets().iter().filter(|target| std::mem::replace(&mut last[target.index()], from) != from);
        edges.extend(targets.map(|target| (target.index(), BlockId(from as u32))));
    }
    Lists::new(function.blocks.len(), &edges)
}

pub(crate) struct Flow {
    pub predecessors: Lists<BlockId>,
    /// Each block's immediate dominator; the entry's is itself.
    pub parents: Vec<BlockId>,
    /// The blocks that each dominates run from its own place in a preorder to this one.
    spans: Vec<(u32, u32)>,
}

impl Flow {
    pub fn new(function: &Function) -> Flow {
        let (predecessors, count) = (predecessors(function), function.blocks.len());
        // The graph is reducible, so one pass that skips the edges that close loops is enough.
        let mut parents = vec![BlockId(0); count];
        for block in 1..count {
            let earlier = predecessors.of(block).iter().rev().copied().filter(|from| from.index() < block);
            let common = earlier.reduce(|mut a, mut b| {
                while a != b {
                    if a > b { a = parents[a.index()] } else { b = parents[b.index()] }
                }
                a
            });
            parents[block] = common.unwrap_or_default();
        }
        let mut sizes = vec![1; count];
        (1..count).rev().for_each(|block| sizes[parents[block].index()] += sizes[block]);
        let (mut spans, mut next) = (vec![(0, count as u32); count], vec![1; count]);
        for block in 1..count {
            let start = next[parents[block].index()];
            next[parents[block].index()] += sizes[block];
            (spans[block], next[block]) = ((start, start + sizes[block]), start + 1);
        }
        Flow { predecessors, parents, spans }
    }

    pub fn dominates(&self, a: BlockId, b: BlockId) -> bool {
        let (start, end) = self.spans[a.index()];
        (start..end).contains(&self.spans[b.index()].0)
    }

    pub fn is_loop_header(&self, block: BlockId) -> bool {
        self.predecessors.of(block.index()).last().is_some_and(|last| *last >= block)
    }

    /// Each block's innermost loop, by its header. A header is in its own loop.
    pub fn loops(&self) -> Loops {
        let count = self.parents.len();
        let mut loops = Loops { innermost: vec![None; count], outer: vec![None; count] };
        for header in (0..count as u32).rev().map(BlockId).filter(|block| self.is_loop_header(*block)) {
            loops.innermost[header.index()] = Some(header);
            let mut stack: Vec<BlockId> =
                self.predecessors.of(header.index()).iter().copied().filter(|from| *from > header).collect();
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
                stack.extend(self.predecessors.of(next.index()).iter().filter(|from| **from < next));
            }
        }
        loops
    }

    /// Which blocks are rarely run.
    pub fn cold(&self, function: &Function) -> Vec<bool> {
        let mut cold = vec![false; self.parents.len()];
        for block in 1..cold.len() {
            let mut earlier = self.predecessors.of(block).iter().filter(|from| from.index() < block);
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
            code.definitions().for_each(|value| home[value.index()] = block);
            code.operands().for_each(|operand| uses(operand, &mut used));
            found.extend(
                used.drain(..).filter(|value| home[value.index()] != block).map(|value| (value.index(), block)),
            );
        }
        let using = Lists::new(home.len(), &found);
        let (mut marked, mut pairs, mut stack) = (vec![usize::MAX; self.parents.len()], Vec::new(), Vec::new());
        for (value, home) in home.iter().enumerate() {
            stack.extend(using.of(value));
            while let Some(block) = stack.pop() {
                let block: BlockId = block;
                if block != *home && std::mem::replace(&mut marked[block.index()], value) != value {
                    pairs.push((block.index(), ValueId(value as u32)));
                    stack.extend(self.predecessors.of(block.index()));
                }
            }
            if pairs.len() > budget {
                return None;
            }
        }
        Some(Lists::new(self.parents.len(), &pairs))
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
