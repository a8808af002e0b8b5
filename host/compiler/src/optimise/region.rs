//! Lets some blocks be copied: the code that they lead to takes their values as parameters, so that it no longer matters
//! which copy ran.

use foldhash::HashMap;

use crate::ir::flow::{Flow, Lists};
use crate::ir::{Block, BlockId, Exit, Function, Operand, ValueId};

/// A function as it was before any of its regions was copied. They must be taken in order.
pub(super) struct Regions {
    pub flow: Flow,
    children: Lists<BlockId>,
    /// For each value of a region, the other blocks that use it.
    users: Lists<BlockId>,
    /// The blocks that have gained parameters, of which the tables know nothing.
    is_stale: Vec<bool>,
}

/// How many parameters one region may add, over all the blocks that follow it.
const MOST_ADDED: usize = 512;

impl Regions {
    /// `blocks` are those of all the regions.
    pub fn new(function: &Function, flow: Flow, blocks: &[BlockId]) -> Regions {
        let ids = || (0..function.blocks.len() as u32).map(BlockId);
        let parents: Vec<_> = ids().skip(1).map(|block| (flow.parent(block).index(), block)).collect();
        // Each value's home, and then its latest user.
        let (mut seen_in, mut found) = (vec![None; function.values.len()], Vec::new());
        for &block in blocks {
            function.blocks[block.index()].each_definition(|value| seen_in[value.index()] = Some(block));
        }
        for (id, block) in ids().zip(&function.blocks).skip(blocks.iter().min().map_or(0, |first| first.index())) {
            block.each_operand(|operand| {
                if let Some(value) =
                    operand.value().filter(|value| seen_in[value.index()].is_some_and(|last| last != id))
                {
                    seen_in[value.index()] = Some(id);
                    found.push((value.index(), id));
                }
            });
        }
        let (children, users) =
            (Lists::new(function.blocks.len(), &parents), Lists::new(function.values.len(), &found));
        Regions { flow, children, users, is_stale: vec![false; function.blocks.len()] }
    }

    /// Makes every way out of the region a jump that passes all that is used later; a branch gets a new block for that.
    /// `region` is sorted, and its first block dominates the rest. False if nothing could be done.
    pub fn close(&mut self, function: &mut Function, region: &[BlockId]) -> bool {
        if region.iter().any(|block| self.is_stale[block.index()]) {
            return false;
        }
        let (flow, is_outside) = (&self.flow, |block: &BlockId| region.binary_search(block).is_err());
        let (mut followers, mut escaping, mut users) = (Vec::new(), Vec::new(), Vec::new());
        for &block in region {
            followers.extend(self.children.of(block.index()).iter().copied().filter(is_outside));
            function.blocks[block.index()].each_definition(|value| {
                let before = users.len();
                users.extend(self.users.of(value.index()).iter().copied().filter(is_outside));
                escaping.extend((users.len() > before).then_some((value, block)));
            });
        }
        if escaping.len() * followers.len() > MOST_ADDED {
            return false;
        }
        let mut copy = |(value, _): &(ValueId, BlockId)| function.add_value(function.values[value.index()]);
        let copies: Vec<Vec<ValueId>> = followers.iter().map(|_| escaping.iter().map(&mut copy).collect()).collect();
        let copies_in =
            |user: BlockId| followers.iter().position(|follower| flow.dominates(*follower, user)).map(|at| &copies[at]);
        users.sort_unstable();
        users.dedup();
        for (user, own) in users.into_iter().filter_map(|user| Some((user, copies_in(user)?))) {
            let renamed =
                |value| escaping.iter().position(|(old, _)| *old == value).map_or(value, |position| own[position]);
            function.blocks[user.index()].replace_uses(|value| Operand::Value(renamed(value)));
        }
        for (&follower, own) in followers.iter().zip(&copies) {
            function.blocks[follower.index()].params.extend(own);
            self.is_stale[follower.index()] = true;
            for &from in flow.predecessors(follower).iter().filter(|from| !escaping.is_empty() && is_outside(from)) {
                if let (Exit::Jump(_, args), Some(theirs)) = (&mut function.blocks[from.index()].exit, copies_in(from))
                {
                    args.extend(theirs.iter().copied().map(Operand::Value));
                }
            }
        }
        for &block in region {
            // A value that is not there yet on this way out is not used after it either.
            let passed = |function: &Function, to: BlockId| -> Vec<Operand> {
                let pass = |&(value, home): &(ValueId, BlockId)| {
                    if flow.dominates(home, block) {
                        Operand::Value(value)
                    } else {
                        function.values[value.index()].zero()
                    }
                };
                escaping.iter().filter(|_| region.binary_search(&flow.parent(to)).is_ok()).map(pass).collect()
            };
            let (mut exit, mut edges) = (std::mem::take(&mut function.blocks[block.index()].exit), HashMap::default());
            match &mut exit {
                Exit::Jump(to, args) if is_outside(to) => args.extend(passed(function, *to)),
                exit => {
                    for target in exit.targets_mut().iter_mut().filter(|target| is_outside(target)) {
                        let edge = || function.add_block(Block::jumping(*target, passed(function, *target)));
                        *target = *edges.entry(*target).or_insert_with(edge);
                    }
                }
            }
            function.blocks[block.index()].exit = exit;
        }
        true
    }
}

/// Adds a copy of each block, with values of its own. Their exits still lead to the same blocks.
pub(super) fn copy_blocks(function: &mut Function, mut blocks: Vec<Block>) -> BlockId {
    let (first, mut renamed) = (BlockId(function.blocks.len() as u32), HashMap::default());
    for block in &mut blocks {
        block.rename_definitions(|value| {
            *renamed.entry(value).or_insert(function.add_value(function.values[value.index()]))
        });
    }
    for block in &mut blocks {
        block.replace_uses(|value| Operand::Value(*renamed.get(&value).unwrap_or(&value)));
    }
    function.blocks.append(&mut blocks);
    first
}
