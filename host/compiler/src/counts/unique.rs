//! Answers the test for a count of 1 where an earlier test, or a new block, has shown it and nothing has been copied since.

use std::collections::BTreeSet;

use super::ownership::Signatures;
use crate::ir::flow::Flow;
use crate::ir::{Block, BlockId, Exit, Function, Op, Operand, Prim, ValueId, Width};

/// Past this many at once, no more are tracked.
const MOST_TRACKED: usize = 32;

type Unique = BTreeSet<ValueId>;
/// If a block ends by testing a count: the value, and the target where the count is 1.
type Tested = Option<(ValueId, BlockId)>;

/// Counts must be explicit. `results` says, for each function, which of its results are always unique; this gives the
/// same for this one.
pub(super) fn answer_tests(
    function: &mut Function,
    flow: &Flow,
    signatures: &Signatures,
    results: &[Vec<bool>],
) -> Vec<bool> {
    let count = function.blocks.len();
    // What is known at the end of each block. It starts as everything, and shrinks until the loops agree.
    let (mut ends, mut answered) = (vec![None::<(Unique, Tested)>; count], Vec::new());
    let mut changed = true;
    while std::mem::take(&mut changed) {
        answered.clear();
        for (id, block) in (0..).map(BlockId).zip(&function.blocks) {
            let arriving = flow.predecessors.of(id.index()).iter().filter_map(|from| {
                let (known, tested) = ends[from.index()].as_ref()?;
                let mut known = known.clone();
                if let Exit::Jump(_, args) = &function.blocks[from.index()].exit {
                    let passed: Vec<bool> =
                        args.iter().map(|arg| arg.value().is_some_and(|arg| known.remove(&arg))).collect();
                    block.params.iter().zip(passed).for_each(|(param, is_unique)| {
                        _ = if is_unique { known.insert(*param) } else { known.remove(param) }
                    });
                }
                known.extend(tested.filter(|(_, holds_in)| *holds_in == id).map(|(value, _)| value));
                Some(known)
            });
            let mut known = arriving.reduce(|a, b| &a & &b).unwrap_or_default();
            let tested = walk(block, &mut known, signatures, results, |position| answered.push((id, position)));
            if known.len() > MOST_TRACKED {
                known.clear();
            }
            // Never more than last time, so that this ends.
            if let Some((earlier, _)) = &ends[id.index()] {
                known.retain(|value| earlier.contains(value));
            }
            let end = Some((known, tested));
            changed |= ends[id.index()] != end
                && (ends[id.index()].is_some() || block.exit.targets().iter().any(|target| *target <= id));
            ends[id.index()] = end;
        }
    }
    let mut unique = vec![true; function.results.len()];
    for (block, (known, _)) in function.blocks.iter().zip(ends.iter().flatten()) {
        if let Exit::Return(args) = &block.exit {
            unique
                .iter_mut()
                .zip(args)
                .for_each(|(unique, arg)| *unique &= arg.value().is_some_and(|arg| known.contains(&arg)));
        }
    }
    for (block, position) in answered {
        // The next simplification folds this.
        let load = &mut function.blocks[block.index()].instructions[position];
        (load.op, load.args) = (Op::Prim(Prim::Or), [Operand::u32(1); 2][..].into());
    }
    unique
}

/// Follows one block.
fn walk(
    block: &Block,
    known: &mut Unique,
    signatures: &Signatures,
    results: &[Vec<bool>],
    mut answer: impl FnMut(usize),
) -> Tested {
    // The latest count that was read, with its reference; and the test of it, with whether that holds for 1.
    let (mut read, mut test) = (None::<(ValueId, ValueId)>, None::<(ValueId, ValueId, bool)>);
    for (position, instruction) in block.instructions.iter().enumerate() {
        let (first, result) =
            (instruction.args.first().and_then(|arg| arg.value()), instruction.results.first().copied());
        let was_unique = first.is_some_and(|first| known.contains(&first));
        for (_, arg) in instruction.args.iter().enumerate().filter(|(at, _)| signatures.consumes(instruction, *at)) {
            arg.value().map(|arg| known.remove(&arg));
        }
        match instruction.op {
            Op::Retain | Op::Release(_) => {
                first.map(|first| known.remove(&first));
                (read, test) = (None, None);
            }
            Op::Adopt => known.extend(result),
            Op::Own => known.extend(result.filter(|_| was_unique)),
            Op::Call(callee) => {
                known.extend(
                    instruction
                        .results
                        .iter()
                        .zip(&results[callee.index()])
                        .filter(|(_, is_unique)| **is_unique)
                        .map(|(result, _)| result),
                );
                (read, test) = (None, None);
            }
            Op::Load(Width::Whole, 0) if instruction.args[0] == instruction.args[1] => {
                read = result.zip(first);
                if was_unique {
                    answer(position);
                }
            }
            Op::Prim(prim @ (Prim::Eq | Prim::Ne)) if instruction.args[1] == Operand::u32(1) => {
                test = read
                    .filter(|(count, _)| Some(*count) == first)
                    .zip(result)
                    .map(|((_, of), result)| (result, of, prim == Prim::Eq));
            }
            _ => {}
        }
    }
    let (Exit::Branch(condition, targets), Some((result, of, holds))) = (&block.exit, test) else { return None };
    (condition.value() == Some(result)).then(|| (of, targets[usize::from(!holds)]))
}
