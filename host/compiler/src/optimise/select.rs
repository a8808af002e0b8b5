//! Works out both sides of a branch where each is a cheap step or two, and picks one with no jump to guess wrongly.

use crate::ir::{Block, Exit, Function, Instruction, Op, Operand, Prim};

/// On both sides together.
const MOST_INSTRUCTIONS: usize = 2;
const MOST_PICKED: usize = 2;

fn is_cheap(instruction: &Instruction) -> bool {
    use Prim::*;
    matches!(instruction.op, Op::Prim(prim) if prim.compares() || matches!(prim, Add | Sub | And | Or | Xor | Shl | ShrS | ShrU))
}

/// No value may be a reference. Says whether it changed anything, and then leaves blocks that cannot be reached.
pub(super) fn pick(function: &mut Function) -> bool {
    let mut changed = false;
    for block in 0..function.blocks.len() {
        let Exit::Branch(condition, targets) = function.blocks[block].exit else { continue };
        let [yes, no] = targets.map(|target| &function.blocks[target.index()]);
        // What goes round a loop soon decides another branch, which would then be guessed later and at a higher cost.
        let meet = matches!((&yes.exit, &no.exit), (Exit::Jump(a, _), Exit::Jump(b, _)) if a == b && a.index() > block);
        let differing = || yes.exit.args().iter().zip(no.exit.args()).filter(|(a, b)| a != b);
        let is_worthwhile = meet
            && !(yes.is_cold || no.is_cold)
            && yes.instructions.len() + no.instructions.len() <= MOST_INSTRUCTIONS
            && yes.instructions.iter().chain(&no.instructions).all(is_cheap)
            && differing().count() <= MOST_PICKED
            // The engine picks between floats with a branch.
            && differing().all(|(a, _)| !function.kind(*a).num().is_float());
        if !is_worthwhile {
            continue;
        }
        let [Block { mut instructions, mut exit, .. }, no] =
            targets.map(|target| std::mem::take(&mut function.blocks[target.index()]));
        instructions.extend(no.instructions);
        for (arg, other) in exit.args_mut().iter_mut().zip(no.exit.args()).filter(|(a, b)| *a != *b) {
            let picked = function.add_value(function.kind(*arg));
            instructions.push(Instruction::new(Op::Prim(Prim::Select), &[*arg, *other, condition], &[picked], None));
            *arg = Operand::Value(picked);
        }
        function.blocks[block].instructions.append(&mut instructions);
        (function.blocks[block].exit, changed) = (exit, true);
    }
    changed
}
