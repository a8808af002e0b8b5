//! Removes instructions and block parameters whose values nothing needs.

use crate::ir::flow::Flow;
use crate::ir::{BlockId, Exit, Function, Instruction, Op, Operand, ValueId};

/// What a value needs, if it is needed itself.
#[derive(Clone, Copy)]
enum Origin {
    /// Its instruction stays in any case.
    Fixed,
    Instruction(BlockId, u32),
    Param(BlockId, u32),
}

fn is_optional(instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Prim(_) | Op::Load(..) | Op::Address)
}

/// Gives how often each value is still used. `flow` may have edges that the function has since lost.
pub(super) fn remove_dead(function: &mut Function, flow: &Flow) -> Vec<u32> {
    let mut uses = needed_uses(function, flow);
    if remove_unused_takes(function, &uses) {
        uses = needed_uses(function, flow);
    }
    for block in 0..function.blocks.len() {
        let params = std::mem::take(&mut function.blocks[block].params);
        if block > 0 && params.iter().any(|param| uses[param.index()] == 0) {
            for from in flow.predecessors(BlockId(block as u32)) {
                if let Exit::Jump(_, args) = &mut function.blocks[from.index()].exit {
                    let mut params = params.iter();
                    args.retain(|_| params.next().is_some_and(|param| uses[param.index()] > 0));
                }
            }
        }
        let code = &mut function.blocks[block];
        code.params = params;
        code.params.retain(|param| block == 0 || uses[param.index()] > 0);
        code.instructions.retain(|instruction| !is_optional(instruction) || uses[instruction.results[0].index()] > 0);
    }
    uses
}

/// How often each value is used by what is needed.
fn needed_uses(function: &Function, flow: &Flow) -> Vec<u32> {
    let count = function.values.len();
    let (mut origins, mut uses, mut waiting) = (vec![Origin::Fixed; count], vec![0; count], Vec::with_capacity(count));
    let mut need = |args: &[Operand], waiting: &mut Vec<ValueId>| {
        for value in args.iter().filter_map(|arg| arg.value()) {
            uses[value.index()] += 1;
            if uses[value.index()] == 1 {
                waiting.push(value);
            }
        }
    };
    for (id, block) in (0..).map(BlockId).zip(&function.blocks) {
        for (position, param) in (0..).zip(&block.params) {
            origins[param.index()] = Origin::Param(id, position);
        }
        for (position, instruction) in (0..).zip(&block.instructions) {
            if is_optional(instruction) {
                origins[instruction.results[0].index()] = Origin::Instruction(id, position);
            } else {
                need(&instruction.args, &mut waiting);
            }
        }
        if !matches!(block.exit, Exit::Jump(..)) {
            need(block.exit.args(), &mut waiting);
        }
    }
    while let Some(value) = waiting.pop() {
        match origins[value.index()] {
            Origin::Fixed => {}
            Origin::Instruction(block, position) => {
                need(&function.blocks[block.index()].instructions[position as usize].args, &mut waiting)
            }
            Origin::Param(block, position) => {
                for from in flow.predecessors(block) {
                    if let Exit::Jump(_, args) = &function.blocks[from.index()].exit {
                        need(&args[position as usize..][..1], &mut waiting);
                    }
                }
            }
        }
    }
    uses
}

/// A reference that is moved out and then only forgotten was never needed: the `Forget` follows on every path that does
/// not trap. One with no use at all is being released. Says whether there were any.
fn remove_unused_takes(function: &mut Function, uses: &[u32]) -> bool {
    let touched = |instruction: &Instruction| {
        let value = match instruction.op {
            Op::Forget => instruction.args[0].value()?,
            Op::Take(_) => instruction.results[0],
            _ => return None,
        };
        (uses[value.index()] == 1).then_some(value)
    };
    let (mut marks, mut found) = (Vec::new(), false);
    // The `Forget` of a call's result after a throw is on that path alone, which is cold.
    let usual = function.blocks.iter().filter(|block| !block.is_cold).flat_map(|block| &block.instructions);
    usual.filter_map(touched).for_each(|value| {
        marks.resize(uses.len(), 0u8);
        marks[value.index()] += 1;
        found |= marks[value.index()] == 2;
    });
    for block in function.blocks.iter_mut().filter(|_| found) {
        block.instructions.retain(|instruction| touched(instruction).is_none_or(|value| marks[value.index()] < 2));
    }
    found
}
