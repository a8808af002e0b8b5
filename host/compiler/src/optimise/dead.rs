//! Removes instructions and block parameters whose values nothing needs.

use crate::ir::flow::Lists;
use crate::ir::{Exit, Function, Instruction, Op, ValueId};

pub(super) fn remove_dead(function: &mut Function) {
    remove_unused_takes(function);
    let is_optional = |instruction: &Instruction| matches!(instruction.op, Op::Prim(_) | Op::Load(..) | Op::Address);
    // Which values each value needs, and which are needed for their own sake.
    let (mut needs, mut needed): (Vec<(usize, ValueId)>, Vec<ValueId>) = (Vec::new(), function.params().to_vec());
    for block in &function.blocks {
        for instruction in &block.instructions {
            let args = instruction.args.iter().filter_map(|arg| arg.value());
            if is_optional(instruction) {
                needs.extend(args.map(|arg| (instruction.results[0].index(), arg)))
            } else {
                needed.extend(args)
            }
        }
        match &block.exit {
            Exit::Jump(target, args) => {
                needs.extend(
                    function.blocks[target.index()]
                        .params
                        .iter()
                        .zip(args)
                        .filter_map(|(param, arg)| Some((param.index(), arg.value()?))),
                );
            }
            exit => needed.extend(exit.args().iter().filter_map(|arg| arg.value())),
        }
    }
    let (needs, mut is_live) = (Lists::new(function.values.len(), &needs), vec![false; function.values.len()]);
    while let Some(value) = needed.pop() {
        if !std::mem::replace(&mut is_live[value.index()], true) {
            needed.extend(needs.of(value.index()));
        }
    }
    for block in 0..function.blocks.len() {
        let mut exit = std::mem::take(&mut function.blocks[block].exit);
        if let Exit::Jump(target, args) = &mut exit {
            let mut params = function.blocks[target.index()].params.iter();
            args.retain(|_| params.next().is_some_and(|param| is_live[param.index()]));
        }
        function.blocks[block].exit = exit;
    }
    for block in &mut function.blocks {
        block.params.retain(|param| is_live[param.index()]);
        block.instructions.retain(|instruction| !is_optional(instruction) || is_live[instruction.results[0].index()]);
    }
}

/// A reference that is moved out and then only forgotten was never needed: the `Forget` follows on every path that does
/// not trap. One with no use at all is being released.
fn remove_unused_takes(function: &mut Function) {
    let forgotten = |instruction: &Instruction| {
        instruction.args.first().and_then(|arg| arg.value()).filter(|_| instruction.op == Op::Forget)
    };
    let taken = |instruction: &Instruction| {
        instruction.results.first().copied().filter(|_| matches!(instruction.op, Op::Take(_)))
    };
    if !function.instructions().any(|instruction| forgotten(instruction).is_some()) {
        return;
    }
    let (uses, mut marks) = (function.use_counts(), vec![0u8; function.values.len()]);
    let touched = |instruction: &Instruction| {
        forgotten(instruction).or(taken(instruction)).filter(|value| uses[value.index()] == 1)
    };
    function.instructions().filter_map(touched).for_each(|value| marks[value.index()] += 1);
    for block in &mut function.blocks {
        block.instructions.retain(|instruction| touched(instruction).is_none_or(|value| marks[value.index()] < 2));
    }
}
