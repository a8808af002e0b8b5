//! Joins blocks that always follow each other, and skips those that do nothing.

use crate::ir::{Block, BlockId, Exit, Function, Instruction, Kind, Op, Operand, Prim, Replacements};

/// Says whether it opened up more to simplify. It takes blocks in order, and leaves some that cannot be reached.
pub(super) fn merge_blocks(function: &mut Function, uses: &[u32]) -> bool {
    if function.blocks.len() == 1 {
        return false;
    }
    skip_empty_blocks(function, uses);
    let (mut entries, mut replaced, mut changed) =
        (vec![0u32; function.blocks.len()], Replacements::new(function), false);
    entries[0] = 1;
    for (id, block) in function.blocks.iter().enumerate() {
        if entries[id] > 0 {
            block.exit.targets().iter().for_each(|target| entries[target.index()] += 1);
        }
    }
    for block in (0..function.blocks.len()).filter(|block| entries[*block] > 0) {
        loop {
            changed |= drop_branch(function, block);
            let Exit::Jump(next, _) = function.blocks[block].exit else { break };
            if entries[next.index()] != 1 || next.index() == block {
                break;
            }
            let mut next = std::mem::take(&mut function.blocks[next.index()]);
            let own = &mut function.blocks[block];
            changed |= !next.params.is_empty();
            next.params.iter().zip(own.exit.args()).for_each(|(param, arg)| replaced.set(*param, *arg));
            if own.instructions.is_empty() {
                own.instructions = next.instructions;
            } else {
                own.instructions.append(&mut next.instructions);
            }
            own.exit = next.exit;
            own.is_cold |= next.is_cold;
        }
    }
    replaced.apply(function);
    changed
}

/// Makes a jump to a block that only jumps or returns do so itself.
fn skip_empty_blocks(function: &mut Function, uses: &[u32]) {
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
    for block in (0..function.blocks.len()).rev() {
        let Exit::Jump(target, args) = &function.blocks[block].exit else { continue };
        if is_skipped[target.index()] {
            let Block { params, exit, is_cold, .. } = &function.blocks[target.index()];
            let (mut exit, is_cold) = (exit.clone(), *is_cold);
            for arg in exit.args_mut() {
                *arg =
                    params.iter().position(|param| arg.value() == Some(*param)).map_or(*arg, |position| args[position]);
            }
            function.blocks[block].exit = exit;
            function.blocks[block].is_cold |= is_cold;
        }
    }
}

/// Turns a branch into a jump, if one side only traps or cannot happen. Says whether that took a new comparison.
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
    trap.is_some() && kept == 0
}
