//! Jump threading. Where a block branches on what one of its predecessors is known to pass, that predecessor goes
//! straight on. This is what makes an inlined `Option`, iterator step or `throws` cost nothing.

use foldhash::HashMap;

use crate::ir::flow::{Flow, Lists};
use crate::ir::{Block, BlockId, Exit, Function, Op, Operand, ValueId};

/// How many instructions may be copied for each predecessor.
const MOST_COPIED: usize = 8;
/// How many parameters may be added, over all the blocks that follow.
const MOST_ADDED: usize = 512;

pub(super) fn thread_jumps(function: &mut Function) -> bool {
    let is_candidate = |block: &Block| {
        !block.params.is_empty()
            && matches!(block.exit, Exit::Branch(..) | Exit::Switch(..))
            && block.instructions.len() <= MOST_COPIED
            && !block.instructions.iter().any(|instruction| matches!(instruction.op, Op::Call(_)))
    };
    if !function.blocks[1..].iter().any(is_candidate) {
        return false;
    }
    let (flow, count) = (Flow::new(function), function.blocks.len());
    let ids = || (0..count as u32).map(BlockId);
    let children =
        Lists::new(count, &ids().skip(1).map(|block| (flow.parents[block.index()].index(), block)).collect::<Vec<_>>());
    let used_in = |block: BlockId| {
        function.blocks[block.index()].operands().filter_map(move |operand| Some((operand.value()?.index(), block)))
    };
    let users = Lists::new(function.values.len(), &ids().flat_map(used_in).collect::<Vec<_>>());
    // The tables above do not know the parameters that a block gains here, so it waits for the next round.
    let (mut is_stale, mut changed) = (vec![false; count], false);
    for block in ids().skip(1) {
        if is_stale[block.index()] || !is_candidate(&function.blocks[block.index()]) || flow.is_loop_header(block) {
            continue;
        }
        let known = flow
            .predecessors
            .of(block.index())
            .iter()
            .filter_map(|&from| Some((from, known_target(function, from, block)?)));
        let (known, followers): (Vec<_>, _) = (known.collect(), children.of(block.index()));
        let escapes = |value: &ValueId| users.of(value.index()).iter().any(|user| *user != block);
        let escaping: Vec<ValueId> = function.blocks[block.index()].definitions().filter(escapes).collect();
        if known.is_empty() || escaping.len() * followers.len() > MOST_ADDED {
            continue;
        }
        pass_as_params(function, &flow, &users, block, followers, &escaping);
        for (from, target) in known {
            let copy = copy_block(function, block, target, &escaping);
            function.blocks[from.index()].exit.targets_mut()[0] = copy;
        }
        add_edges(function, block, &escaping);
        followers.iter().for_each(|follower| is_stale[follower.index()] = true);
        changed = true;
    }
    changed
}

/// Where a block goes when it is entered from that one.
fn known_target(function: &Function, from: BlockId, block: BlockId) -> Option<BlockId> {
    let (args, code) = (function.blocks[from.index()].exit.args(), &function.blocks[block.index()]);
    let mut known: Vec<(ValueId, Operand)> =
        code.params.iter().copied().zip(args.iter().copied()).filter(|(_, arg)| arg.constant().is_some()).collect();
    let look_up = |known: &[(ValueId, Operand)], operand: Operand| {
        known.iter().find(|(value, _)| operand.value() == Some(*value)).map_or(operand, |found| found.1)
    };
    for instruction in &code.instructions {
        let mut args: Vec<Operand> = instruction.args.iter().map(|arg| look_up(&known, *arg)).collect();
        let folded = match instruction.op {
            Op::Prim(prim) => prim.fold(function.kind(args[0]).num(), &mut args),
            Op::Address => Some(args[0]),
            _ => None,
        };
        known
            .extend(folded.filter(|folded| folded.constant().is_some()).map(|folded| (instruction.results[0], folded)));
    }
    code.exit.target_for(look_up(&known, code.exit.args()[0]).constant()?)
}

/// Gives each block that `block` immediately dominates its own parameter for each escaping value, so that it no longer
/// matters which copy of `block` ran. The edges from `block` itself are left to the caller.
fn pass_as_params(
    function: &mut Function,
    flow: &Flow,
    users: &Lists<BlockId>,
    block: BlockId,
    followers: &[BlockId],
    escaping: &[ValueId],
) {
    if escaping.is_empty() {
        return;
    }
    let mut copy = |value: &ValueId| function.add_value(function.values[value.index()]);
    let copies: Vec<Vec<ValueId>> = followers.iter().map(|_| escaping.iter().map(&mut copy).collect()).collect();
    let copies_in =
        |user: BlockId| followers.iter().position(|follower| flow.dominates(*follower, user)).map(|at| &copies[at]);
    for (position, value) in escaping.iter().enumerate() {
        let mut users = users.of(value.index()).to_vec();
        users.dedup();
        for (user, own) in users.into_iter().filter_map(|user| Some((user, copies_in(user)?))) {
            let uses = function.blocks[user.index()].operands_mut().filter(|operand| operand.value() == Some(*value));
            uses.for_each(|operand| *operand = Operand::Value(own[position]));
        }
    }
    for (follower, own) in followers.iter().zip(&copies) {
        function.blocks[follower.index()].params.extend(own);
        for &from in flow.predecessors.of(follower.index()).iter().filter(|from| **from != block) {
            if let (Exit::Jump(_, args), Some(theirs)) = (&mut function.blocks[from.index()].exit, copies_in(from)) {
                args.extend(theirs.iter().copied().map(Operand::Value));
            }
        }
    }
}

/// A copy of a block that always goes to `target`.
fn copy_block(function: &mut Function, block: BlockId, target: BlockId, escaping: &[ValueId]) -> BlockId {
    let original = &function.blocks[block.index()];
    let mut copy = Block {
        params: original.params.clone(),
        instructions: original.instructions.clone(),
        is_cold: original.is_cold,
        exit: Exit::Jump(target, escaping.iter().copied().map(Operand::Value).collect()),
    };
    let mut renamed = HashMap::default();
    for value in
        copy.params.iter_mut().chain(copy.instructions.iter_mut().flat_map(|instruction| &mut instruction.results))
    {
        *value = *renamed.entry(*value).or_insert(function.add_value(function.values[value.index()]));
    }
    for operand in copy.operands_mut() {
        *operand =
            operand.value().and_then(|value| renamed.get(&value)).map_or(*operand, |value| Operand::Value(*value));
    }
    function.add_block(copy)
}

/// Puts a block on each edge of a branch, since its targets now have parameters and other predecessors.
fn add_edges(function: &mut Function, block: BlockId, escaping: &[ValueId]) {
    let (mut exit, mut edges) = (std::mem::take(&mut function.blocks[block.index()].exit), HashMap::default());
    for target in exit.targets_mut() {
        let edge = || Block::jumping(*target, escaping.iter().copied().map(Operand::Value).collect());
        *target = *edges.entry(*target).or_insert_with(|| function.add_block(edge()));
    }
    function.blocks[block.index()].exit = exit;
}
