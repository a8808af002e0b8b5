//! Joins blocks that always follow each other, and skips those that do nothing.

use crate::ir::flow::{order, predecessors};
use crate::ir::{Block, BlockId, Exit, Function, Instruction, Kind, Op, Operand, Prim};

/// Says whether it opened up more to simplify. It takes blocks in order, and leaves them so.
pub(super) fn merge_blocks(function: &mut Function) -> bool {
    if function.blocks.len() == 1 {
        return false;
    }
    let mut changed = skip_empty_blocks(function);
    order(function);
    let predecessors = predecessors(function);
    let mut replaced = vec![None; function.values.len()];
    for block in 0..function.blocks.len() {
        loop {
            changed |= drop_branch(function, block);
            let Exit::Jump(next, args) = &function.blocks[block].exit else { break };
            if predecessors.of(next.index()).len() != 1 || next.index() == block {
                break;
            }
            let (next, args) = (next.index(), args.clone());
            let mut next = std::mem::take(&mut function.blocks[next]);
            changed |= !args.is_empty();
            next.params.iter().zip(args).for_each(|(param, arg)| replaced[param.index()] = Some(arg));
            let own = &mut function.blocks[block];
            own.instructions.append(&mut next.instructions);
            own.exit = next.exit;
            own.is_cold |= next.is_cold;
        }
    }
    for operand in function.blocks.iter_mut().flat_map(Block::operands_mut) {
        while let Some(next) = operand.value().and_then(|value| *replaced.get(value.index())?) {
            *operand = next;
        }
    }
    order(function);
    changed
}

/// Makes a jump to a block that only jumps or returns do so itself.
fn skip_empty_blocks(function: &mut Function) -> bool {
    let uses = function.use_counts();
    let only_passes_on = |block: &Block| {
        let is_own = |param: &crate::ir::ValueId| {
            block.exit.args().iter().filter(|arg| arg.value() == Some(*param)).count() == uses[param.index()] as usize
        };
        block.instructions.is_empty()
            && block.params.len() <= 32
            && matches!(block.exit, Exit::Jump(..) | Exit::Return(_))
            && block.params.iter().all(is_own)
    };
    let mut is_skipped: Vec<bool> = function.blocks.iter().map(only_passes_on).collect();
    // A loop keeps its header.
    for (from, block) in function.blocks.iter().enumerate() {
        block
            .exit
            .targets()
            .iter()
            .filter(|target| target.index() <= from)
            .for_each(|target| is_skipped[target.index()] = false);
    }
    let mut changed = false;
    for block in (0..function.blocks.len()).rev() {
        let Exit::Jump(target, args) = &function.blocks[block].exit else { continue };
        if is_skipped[target.index()] {
            let Block { params, exit, is_cold, .. } = &function.blocks[target.index()];
            let (mut exit, is_cold) = (exit.clone(), *is_cold);
            for arg in exit.args_mut() {
                *arg =
                    params.iter().position(|param| arg.value() == Some(*param)).map_or(*arg, |position| args[position]);
            }
            changed |= matches!(exit, Exit::Jump(..)) && !args.is_empty();
            function.blocks[block].exit = exit;
            function.blocks[block].is_cold |= is_cold;
        }
    }
    changed
}

/// Turns a branch into a jump, if one side only traps or cannot happen.
fn drop_branch(function: &mut Function, block: usize) -> bool {
    let Exit::Branch(mut condition, targets) = function.blocks[block].exit else { return false };
    let bare = |target: BlockId| {
        Some(&function.blocks[target.index()]).filter(|block| block.instructions.is_empty()).map(|block| &block.exit)
    };
    let (kept, trap) = match targets.map(bare) {
        [Some(Exit::Unreachable), _] => (1, None),
        [_, Some(Exit::Unreachable)] => (0, None),
        [Some(Exit::Trap(cause, site)), _] => (1, Some((*cause, *site))),
        [_, Some(Exit::Trap(cause, site))] => (0, Some((*cause, *site))),
        _ => return false,
    };
    if let Some((cause, site)) = trap {
        if kept == 0 {
            let opposite = function.add_value(Kind::I32);
            function.blocks[block].instructions.push(Instruction::new(
                Op::Prim(Prim::Eq),
                &[condition, Operand::u32(0)],
                &[opposite],
                site,
            ));
            condition = Operand::Value(opposite);
        }
        function.blocks[block].instructions.push(Instruction::new(Op::Guard(cause), &[condition], &[], site));
    }
    function.blocks[block].exit = Exit::Jump(targets[kept], Vec::new());
    true
}
