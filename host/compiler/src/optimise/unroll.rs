//! Makes copies of small inner loops.
//!
//! The host's time limit puts a test, and a call that is rarely made, at the top of every loop, and Cranelift keeps much
//! of the loop's state in memory for that call. Unrolling thins those out. A test for a count of 1 has such a call too,
//! and once the first round has been peeled off, the later ones need no test.

use super::region::{Regions, copy_blocks};
use crate::ir::flow::Flow;
use crate::ir::{Block, BlockId, Exit, Function, Inlining, Op, Operand, Prim, Width};

/// How large a loop may become.
const MOST_UNROLLED: usize = 128;
const MOST_COPIES: usize = 4;
const MOST_PEELED: usize = 128;
/// How much one function may gain.
const MOST_ADDED: usize = 400;

/// Says whether it changed anything, and then leaves the blocks out of order.
pub(super) fn unroll(function: &mut Function) -> bool {
    let copies = |function: &Function, body: &[BlockId], size: usize| {
        if is_counted(function, body) { (MOST_UNROLLED / size).min(MOST_COPIES) } else { 1 }
    };
    copy_loops(function, copies, false)
}

/// Like [`unroll`], once the tests that need no peeling have been answered.
pub(crate) fn peel(function: &mut Function) -> bool {
    let uses = std::cell::OnceCell::new();
    let copies = |function: &Function, body: &[BlockId], size: usize| {
        let uses: &[u32] = uses.get_or_init(|| function.use_counts());
        if size <= MOST_PEELED && tests_a_count(function, body, uses) { 2 } else { 1 }
    };
    copy_loops(function, copies, true)
}

/// `copies` says how many there are to be in all, given a loop's blocks and its size.
fn copy_loops(function: &mut Function, copies: impl Fn(&Function, &[BlockId], usize) -> usize, peels: bool) -> bool {
    let closes_loop = |(id, block): (usize, &Block)| matches!(block.exit, Exit::Jump(to, _) if to.index() <= id);
    if function.inlining == Inlining::Cold || !function.blocks.iter().enumerate().any(closes_loop) {
        return false;
    }
    let flow = Flow::new(function);
    let (loops, cold) = (flow.loops(), flow.cold(function));
    let (mut bodies, mut is_outer) = (vec![Vec::new(); cold.len()], vec![false; cold.len()]);
    for block in (0..cold.len() as u32).map(BlockId) {
        let mut nest = loops.nest(block);
        nest.next().into_iter().for_each(|header| bodies[header.index()].push(block));
        nest.next().into_iter().for_each(|header| is_outer[header.index()] = true);
    }
    let mut left = MOST_ADDED;
    let mut choose = |header: BlockId| {
        let body = std::mem::take(&mut bodies[header.index()]);
        let code = || body.iter().map(|block| (&function.blocks[block.index()], cold[block.index()]));
        let size: usize = code().map(|(block, _)| 1 + block.instructions.len()).sum();
        let calls = code().any(|(block, is_cold)| !is_cold && block.callees().next().is_some());
        let copies = if calls { 1 } else { copies(function, &body, size) };
        if copies < 2 {
            return None;
        }
        left = left.checked_sub(size * (copies - 1))?;
        Some((body, copies))
    };
    let chosen: Vec<_> = flow
        .headers()
        .filter(|header| !is_outer[header.index()] && !cold[header.index()])
        .filter_map(&mut choose)
        .collect();
    if chosen.is_empty() {
        return false;
    }
    let blocks: Vec<BlockId> = chosen.iter().flat_map(|(body, _)| body).copied().collect();
    let mut regions = Regions::new(function, flow, &blocks);
    for (body, copies) in chosen {
        let first_edge = function.blocks.len() as u32;
        if regions.close(function, &body) {
            let body: Vec<BlockId> =
                body.into_iter().chain((first_edge..function.blocks.len() as u32).map(BlockId)).collect();
            repeat(function, &body, copies, peels);
        }
    }
    true
}

/// Whether its header tests one of its own parameters against a bound, as a search or a walk along links does not.
fn is_counted(function: &Function, body: &[BlockId]) -> bool {
    let header = &function.blocks[body[0].index()];
    let Exit::Branch(Operand::Value(condition), targets) = header.exit else { return false };
    let test = header.instructions.iter().find(|instruction| instruction.results.contains(&condition));
    let counts = test.is_some_and(|test| {
        matches!(test.op, Op::Prim(Prim::LtS | Prim::LtU | Prim::LeS | Prim::LeU))
            && test.args.iter().any(|arg| arg.value().is_some_and(|value| header.params.contains(&value)))
    });
    // One that may stop sooner is often a search, which is short.
    let leaves = |block: &BlockId| {
        function.blocks[block.index()].exit.targets().iter().any(|target| body.binary_search(target).is_err())
    };
    counts && targets.iter().any(|target| body.binary_search(target).is_err()) && !body[1..].iter().any(leaves)
}

/// Whether a reference that goes round the loop has its count tested, with nothing more to do if that is 1.
fn tests_a_count(function: &Function, body: &[BlockId], uses: &[u32]) -> bool {
    let carried = &function.blocks[body[0].index()].params;
    body.iter().map(|block| &function.blocks[block.index()]).any(|block| {
        let Exit::Branch(_, targets) = block.exit else { return false };
        let is_tested = |owned: Operand| {
            let mut reads = block.instructions.iter().filter(|read| read.op == Op::Load(Width::Whole, 0));
            reads.any(|read| read.args[..] == [owned; 2] && uses[read.results[0].index()] > 0)
        };
        let mut owns = block.instructions.iter().filter(|instruction| instruction.op == Op::Own);
        targets.iter().any(|target| function.blocks[target.index()].instructions.is_empty())
            && owns.any(|own| {
                own.args[0].value().is_some_and(|value| carried.contains(&value))
                    && is_tested(Operand::Value(own.results[0]))
            })
    })
}

/// `body` is sorted, and starts with the header. Each copy goes on to the next, and the last to the first, or with
/// `peels` to itself.
fn repeat(function: &mut Function, body: &[BlockId], copies: usize, peels: bool) {
    let original: Vec<Block> = body.iter().map(|block| function.blocks[block.index()].clone()).collect();
    let mut next = if peels { BlockId(function.blocks.len() as u32) } else { body[0] };
    for _ in 1..copies {
        let first = copy_blocks(function, original.clone());
        for target in function.blocks[first.index()..].iter_mut().flat_map(|block| block.exit.targets_mut()) {
            *target = match body.binary_search(target) {
                Ok(0) => next,
                Ok(position) => BlockId(first.0 + position as u32),
                Err(_) => *target,
            };
        }
        next = first;
    }
    for block in body {
        let targets = function.blocks[block.index()].exit.targets_mut();
        targets.iter_mut().filter(|target| **target == body[0]).for_each(|target| *target = next);
    }
}
