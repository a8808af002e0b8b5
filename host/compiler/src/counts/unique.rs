//! Answers the test for a count of 1 where an earlier test, or a new block, has shown it and nothing has been copied since.

use smallvec::SmallVec;

use super::ownership::Signatures;
use crate::ir::flow::Flow;
use crate::ir::{Block, BlockId, Exit, FuncId, Function, Op, Operand, Prim, Replacements, ValueId, Width};

/// Past this many at once, the oldest is forgotten.
const MOST_TRACKED: usize = 32;

/// The references whose count is known to be 1.
#[derive(Clone, Default)]
struct Unique(SmallVec<ValueId, 4>);

impl Unique {
    fn contains(&self, value: ValueId) -> bool {
        self.0.contains(&value)
    }

    fn insert(&mut self, value: ValueId) {
        if !self.contains(value) {
            if self.0.len() == MOST_TRACKED {
                self.0.remove(0);
            }
            self.0.push(value);
        }
    }

    /// Says whether it was there.
    fn remove(&mut self, value: ValueId) -> bool {
        self.0.iter().position(|known| *known == value).map(|position| self.0.remove(position)).is_some()
    }

    fn shared_with(mut self, other: &Unique) -> Unique {
        self.0.retain(|value| other.contains(*value));
        self
    }
}

/// For each function, which of its results are always unique.
type Results<'a> = dyn Fn(FuncId) -> &'a [bool] + 'a;
/// If a block ends by testing a count: the value, and the target where the count is 1.
type Tested = Option<(ValueId, BlockId)>;

/// Counts must be explicit. Gives which of the function's own results are always unique.
pub(super) fn answer_tests(
    function: &mut Function,
    flow: &Flow,
    signatures: &Signatures,
    results: &Results,
) -> Vec<bool> {
    let count = function.blocks.len();
    // What is known at the end of each block. It starts as everything, and shrinks until the loops agree.
    let (mut ends, mut answered) = (vec![None::<(Unique, Tested)>; count], Vec::new());
    let mut changed = true;
    while std::mem::take(&mut changed) {
        answered.clear();
        for (id, block) in (0..).map(BlockId).zip(&function.blocks) {
            let arriving = flow.predecessors(id).iter().filter_map(|from| {
                let (known, tested) = ends[from.index()].as_ref()?;
                let mut known = known.clone();
                if let Exit::Jump(_, args) = &function.blocks[from.index()].exit {
                    let mut is_unique = |arg: &Operand| arg.value().is_some_and(|arg| known.remove(arg));
                    let passed = block.params.iter().zip(args).filter(|(_, arg)| is_unique(arg));
                    let passed: SmallVec<ValueId, 4> = passed.map(|(param, _)| *param).collect();
                    known.0.retain(|value| !block.params.contains(value));
                    passed.into_iter().for_each(|param| known.insert(param));
                }
                if let Some((value, _)) = tested.filter(|(_, holds_in)| *holds_in == id) {
                    known.insert(value);
                }
                Some(known)
            });
            let mut known = arriving.reduce(|a, b| a.shared_with(&b)).unwrap_or_default();
            let tested = walk(block, &mut known, signatures, results, |count| answered.push(count));
            // Never more than last time, so that this ends.
            if let Some((earlier, _)) = &ends[id.index()] {
                known = known.shared_with(earlier);
                changed |= known.0.len() < earlier.0.len();
            } else {
                changed |= block.exit.targets().iter().any(|target| *target <= id);
            }
            let end = Some((known, tested));
            ends[id.index()] = end;
        }
    }
    let mut unique = vec![true; function.results.len()];
    for (block, (known, _)) in function.blocks.iter().zip(ends.iter().flatten()) {
        if let Exit::Return(args) = &block.exit {
            unique
                .iter_mut()
                .zip(args)
                .for_each(|(unique, arg)| *unique &= arg.value().is_some_and(|arg| known.contains(arg)));
        }
    }
    let mut replaced = Replacements::new(function);
    answered.into_iter().for_each(|count| replaced.set(count, Operand::u32(1)));
    replaced.apply(function);
    unique
}

/// Follows one block.
fn walk(
    block: &Block,
    known: &mut Unique,
    signatures: &Signatures,
    results: &Results,
    mut answer: impl FnMut(ValueId),
) -> Tested {
    // The latest count that was read, with its reference; and the test of it, with whether that holds for 1.
    let (mut read, mut test) = (None::<(ValueId, ValueId)>, None::<(ValueId, ValueId, bool)>);
    for instruction in &block.instructions {
        let (first, result) =
            (instruction.args.first().and_then(|arg| arg.value()), instruction.results.first().copied());
        let was_unique = first.is_some_and(|first| known.contains(first));
        if !known.0.is_empty() && !matches!(instruction.op, Op::Prim(_)) {
            for (_, arg) in instruction.args.iter().enumerate().filter(|(at, _)| signatures.consumes(instruction, *at))
            {
                arg.value().map(|arg| known.remove(arg));
            }
        }
        match instruction.op {
            Op::Retain | Op::Release(_) => {
                first.map(|first| known.remove(first));
                (read, test) = (None, None);
            }
            Op::Adopt => known.insert(instruction.results[0]),
            Op::Own if was_unique => known.insert(instruction.results[0]),
            Op::Call(callee) => {
                let unique = instruction.results.iter().zip(results(callee)).filter(|(_, is_unique)| **is_unique);
                unique.for_each(|(result, _)| known.insert(*result));
                (read, test) = (None, None);
            }
            Op::Load(Width::Whole, 0) if instruction.args[0] == instruction.args[1] => {
                read = result.zip(first);
                if was_unique {
                    answer(instruction.results[0]);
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
