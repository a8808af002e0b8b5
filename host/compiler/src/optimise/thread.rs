//! Jump threading. Where a block branches on what one of its predecessors is known to pass, that predecessor goes
//! straight on. This is what makes an inlined `Option`, iterator step or `throws` cost nothing.

use smallvec::SmallVec;

use super::region::{Regions, copy_blocks};
use crate::ir::flow::Flow;
use crate::ir::{Block, BlockId, Exit, Function, Op, Operand, ValueId};

/// How many instructions may be copied for each predecessor.
const MOST_COPIED: usize = 8;

pub(super) fn thread_jumps(function: &mut Function) -> bool {
    let count = function.blocks.len();
    let ids = || (0..count as u32).map(BlockId);
    let is_threaded = |from: BlockId| match function.blocks[from.index()].exit {
        Exit::Jump(to, _) if to > from => known_target(function, from, to).map(|_| to),
        _ => None,
    };
    let mut candidates: Vec<BlockId> = ids().filter_map(is_threaded).collect();
    if candidates.is_empty() {
        return false;
    }
    let flow = Flow::new(function);
    candidates.retain(|block| !flow.is_loop_header(*block));
    candidates.sort_unstable();
    candidates.dedup();
    if candidates.is_empty() {
        return false;
    }
    let (mut regions, mut changed) = (Regions::new(function, flow, &candidates), false);
    for block in candidates {
        let known =
            regions.flow.predecessors(block).iter().filter(|from| known_target(function, **from, block).is_some());
        let known: Vec<BlockId> = known.copied().collect();
        if known.is_empty() || !regions.close(function, &[block]) {
            continue;
        }
        for from in known {
            // Each target is now a block that only jumps.
            let Some(target) = known_target(function, from, block) else { continue };
            let (original, exit) = (&function.blocks[block.index()], function.blocks[target.index()].exit.clone());
            let copy = Block {
                params: original.params.clone(),
                instructions: original.instructions.clone(),
                exit,
                ..*original
            };
            function.blocks[from.index()].exit.targets_mut()[0] = copy_blocks(function, vec![copy]);
        }
        changed = true;
    }
    changed
}

/// Where a block goes when it is entered from that one, if it is small enough to copy.
fn known_target(function: &Function, from: BlockId, block: BlockId) -> Option<BlockId> {
    let (args, code) = (function.blocks[from.index()].exit.args(), &function.blocks[block.index()]);
    let is_candidate = matches!(code.exit, Exit::Branch(..) | Exit::Switch(..))
        && code.instructions.len() <= MOST_COPIED
        && args.iter().any(|arg| arg.constant().is_some())
        && !code.instructions.iter().any(|instruction| matches!(instruction.op, Op::Call(_)));
    if !is_candidate {
        return None;
    }
    let mut known: SmallVec<(ValueId, Operand), 16> =
        code.params.iter().copied().zip(args.iter().copied()).filter(|(_, arg)| arg.constant().is_some()).collect();
    let look_up = |known: &[(ValueId, Operand)], operand: Operand| {
        known.iter().find(|(value, _)| operand.value() == Some(*value)).map_or(operand, |found| found.1)
    };
    for instruction in &code.instructions {
        let mut args = instruction.args.clone();
        args.iter_mut().for_each(|arg| *arg = look_up(&known, *arg));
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
