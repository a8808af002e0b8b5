//! Works out the range of each integer, and drops the overflow and bounds checks that cannot fail.

use foldhash::HashMap;
use hanki_abi::Integer;
use smallvec::SmallVec;

use crate::ir::flow::Flow;
use crate::ir::prim::number;
use crate::ir::{
    Arithmetic, BlockId, Exit, Function, Instruction, Num, Op, Operand, Prim, Replacements, ValueId, Width,
};

/// A loop's ranges settle in two or three passes for each level of nesting.
const MOST_PASSES: usize = 16;
/// How many of the latest tests on a value are remembered.
const MOST_FACTS: usize = 4;

/// The lowest and the highest value, read as signed.
type Range = (i128, i128);

fn whole(num: Num) -> Range {
    if num == Num::I32 { (i32::MIN.into(), i32::MAX.into()) } else { (i64::MIN.into(), i64::MAX.into()) }
}

fn within(inner: Range, outer: Range) -> bool {
    outer.0 <= inner.0 && inner.1 <= outer.1
}

fn exact(arithmetic: Arithmetic, a: Range, b: Range) -> Range {
    let corners =
        [(a.0, b.0), (a.0, b.1), (a.1, b.0), (a.1, b.1)].map(|(a, b)| arithmetic.exact(a, b).unwrap_or(i128::MAX));
    corners
        .into_iter()
        .fold((i128::MAX, i128::MIN), |(lowest, highest), corner| (lowest.min(corner), highest.max(corner)))
}

/// Says whether it answered any test.
pub(super) fn narrow(function: &mut Function) -> bool {
    if !function.instructions().any(|instruction| matches!(instruction.op, Op::Guard(_))) {
        return false;
    }
    let count = function.values.len();
    let mut pass = Pass {
        function,
        flow: Flow::new(function),
        ranges: vec![None; count],
        definitions: vec![None; count],
        facts: vec![SmallVec::new(); count],
        relations: HashMap::default(),
        changes: Vec::new(),
        is_settled: false,
    };
    if !(0..MOST_PASSES).any(|_| pass.walk()) {
        return false;
    }
    let changes = pass.changes;
    let mut replaced = Replacements::new(function);
    for (block, position, change) in &changes {
        let instruction = &mut function.blocks[block.index()].instructions[*position];
        match *change {
            Change::Answer(answer) => replaced.set(instruction.results[0], Operand::u32(answer.into())),
            Change::Use(prim, args) => (instruction.op, instruction.args) = (Op::Prim(prim), args[..].into()),
        }
    }
    replaced.apply(function);
    changes.iter().any(|(.., change)| matches!(change, Change::Answer(_)))
}

enum Change {
    Answer(bool),
    Use(Prim, [Operand; 2]),
}

/// A cheaper operation that is the same within those ranges.
fn cheaper(prim: Prim, [a, b]: [Operand; 2], [x, y]: [Range; 2]) -> Option<Change> {
    let are_natural = x.0 >= 0 && y.0 >= 0;
    Some(match prim {
        Prim::DivS if are_natural => Change::Use(Prim::DivU, [a, b]),
        Prim::RemS if are_natural => Change::Use(Prim::RemU, [a, b]),
        Prim::Overflows(arithmetic, Integer::I64) if a.value().and(b.value()).is_some() => match arithmetic {
            Arithmetic::Mul if !are_natural => return None,
            _ if y.0 >= 0 => Change::Use(Prim::OverflowsNatural(arithmetic), [a, b]),
            Arithmetic::Add if x.0 >= 0 => Change::Use(Prim::OverflowsNatural(arithmetic), [b, a]),
            _ => return None,
        },
        _ => return None,
    })
}

struct Pass<'f> {
    function: &'f Function,
    flow: Flow,
    /// None for a parameter that nothing has yet been passed to.
    ranges: Vec<Option<Range>>,
    definitions: Vec<Option<&'f Instruction>>,
    /// Narrower ranges that hold in the blocks that one dominates.
    facts: Vec<SmallVec<(BlockId, Range), 1>>,
    /// Likewise: `LtS` says that one operand is below another, and `Add` that their sum does not overflow.
    relations: HashMap<(Prim, Operand, Operand), BlockId>,
    changes: Vec<(BlockId, usize, Change)>,
    is_settled: bool,
}

impl<'f> Pass<'f> {
    /// Says whether no loop's ranges grew, so that what it found holds.
    fn walk(&mut self) -> bool {
        self.facts.iter_mut().for_each(SmallVec::clear);
        self.relations.clear();
        self.changes.clear();
        self.is_settled = true;
        for (id, block) in (0..).map(BlockId).zip(&self.function.blocks) {
            if let [from] = self.flow.predecessors(id)
                && let Exit::Branch(condition, targets) = self.function.blocks[from.index()].exit
            {
                self.learn(condition, targets[0] == id, id);
            }
            for (position, instruction) in block.instructions.iter().enumerate() {
                match instruction.op {
                    Op::Guard(_) => self.learn(instruction.args[0], false, id),
                    Op::Prim(_) | Op::Load(..) => self.define(instruction, id, position),
                    _ => {}
                }
            }
            if let Exit::Jump(target, args) = &block.exit {
                self.function.blocks[target.index()]
                    .params
                    .iter()
                    .zip(args)
                    .for_each(|(param, arg)| self.pass(*param, *arg, id, *target <= id));
            }
        }
        self.is_settled
    }

    fn pass(&mut self, param: ValueId, arg: Operand, from: BlockId, closes_loop: bool) {
        let (given, all) = (self.range(arg, from), whole(self.function.kind(arg).num()));
        let had = *self.ranges[param.index()].get_or_insert(given);
        if !within(given, had) {
            // Round a loop, a bound that moves at all moves to the next of a few that matter.
            let below = [0, all.0].into_iter().find(|bound| *bound <= given.0).unwrap_or(all.0);
            let above =
                [u32::MAX.into(), all.1].into_iter().find(|bound| (given.1..=all.1).contains(bound)).unwrap_or(all.1);
            let grown = if closes_loop { (below, above) } else { given };
            self.ranges[param.index()] =
                Some((if given.0 < had.0 { grown.0 } else { had.0 }, if given.1 > had.1 { grown.1 } else { had.1 }));
            self.is_settled &= !closes_loop;
        }
    }

    fn range(&self, operand: Operand, block: BlockId) -> Range {
        match operand {
            Operand::Const(num, bits) => (number(num, bits, true), number(num, bits, true)),
            Operand::Value(value) => {
                let own = self.ranges[value.index()].unwrap_or(whole(self.function.kind(operand).num()));
                let facts = self.facts[value.index()].iter().filter(|(from, _)| self.flow.dominates(*from, block));
                // Ranges that do not meet belong to code that never runs, where any answer will do.
                facts.fold(own, |own, (_, fact)| {
                    Some((own.0.max(fact.0), own.1.min(fact.1))).filter(|both| both.0 <= both.1).unwrap_or(*fact)
                })
            }
        }
    }

    fn limit(&mut self, operand: Operand, range: Range, block: BlockId) {
        let known = self.range(operand, block);
        let both = (known.0.max(range.0), known.1.min(range.1));
        if let Some(value) = operand.value().filter(|_| both != known && both.0 <= both.1) {
            let facts = &mut self.facts[value.index()];
            if facts.len() == MOST_FACTS {
                facts.remove(1);
            }
            facts.push((block, both));
        }
    }

    fn holds(&self, prim: Prim, a: Operand, b: Operand, block: BlockId) -> bool {
        self.relations.get(&(prim, a, b)).is_some_and(|from| self.flow.dominates(*from, block))
    }

    fn learn(&mut self, condition: Operand, holds: bool, block: BlockId) {
        let Some(&Instruction { op: Op::Prim(prim), ref args, .. }) =
            condition.value().and_then(|value| self.definitions[value.index()])
        else {
            return;
        };
        let &[a, b] = &args[..] else { return };
        let (prim, a, b) = match (prim, prim.opposite()) {
            _ if self.function.kind(a).num().is_float() => return,
            _ if let Some((arithmetic, _)) = prim.overflows().filter(|(_, of)| !holds && of.is_signed()) => {
                self.relations.insert((arithmetic.prim(), a, b), block);
                return;
            }
            (_, Some(_)) if holds => (prim, a, b),
            (_, Some((opposite, swaps))) => {
                if swaps {
                    (opposite, b, a)
                } else {
                    (opposite, a, b)
                }
            }
            _ => return,
        };
        let (x, y) = (self.range(a, block), self.range(b, block));
        let gap = i128::from(matches!(prim, Prim::LtS | Prim::LtU));
        match prim {
            Prim::Eq => self.limit(a, y, block),
            Prim::Ne if y.0 == y.1 => {
                self.limit(a, (x.0 + i128::from(x.0 == y.0), x.1 - i128::from(x.1 == y.0)), block)
            }
            Prim::Ne => {}
            Prim::LtU | Prim::LeU if y.0 < 0 => {}
            _ => {
                let lowest = if matches!(prim, Prim::LtU | Prim::LeU) { x.0.max(0) } else { x.0 };
                self.limit(a, (lowest, y.1 - gap), block);
                self.limit(b, (lowest + gap, y.1), block);
                if gap == 1 {
                    self.relations.insert((Prim::LtS, a, b), block);
                }
            }
        }
    }

    /// The answer to a test, if the ranges give it.
    fn answer(&self, prim: Prim, [a, b]: [Operand; 2], [x, y]: [Range; 2], block: BlockId) -> Option<bool> {
        let is_less = |a, b, x: Range, y: Range| {
            if x.1 < y.0 || self.holds(Prim::LtS, a, b, block) { Some(true) } else { (x.0 >= y.1).then_some(false) }
        };
        let are_natural = x.0 >= 0 && y.0 >= 0;
        match prim {
            _ if let Some((arithmetic, of)) = prim.overflows().filter(|(_, of)| of.is_signed() || are_natural) => {
                within(exact(arithmetic, x, y), (of.lowest(), of.highest())).then_some(false)
            }
            Prim::LtU | Prim::LeU if !are_natural => None,
            Prim::LtS | Prim::LtU => is_less(a, b, x, y),
            Prim::LeS | Prim::LeU => is_less(b, a, y, x).map(|is_less| !is_less),
            Prim::Eq | Prim::Ne if x.1 < y.0 || y.1 < x.0 => Some(prim == Prim::Ne),
            _ => None,
        }
    }

    fn define(&mut self, instruction: &'f Instruction, block: BlockId, position: usize) {
        let (result, args) = (instruction.results[0], &instruction.args);
        let (num, from) = (self.function.values[result.index()].num(), self.function.kind(args[0]).num());
        self.definitions[result.index()] = Some(instruction);
        let found = match instruction.op {
            Op::Load(Width::U8, _) => Some((0, u8::MAX.into())),
            Op::Load(Width::U16, _) => Some((0, u16::MAX.into())),
            Op::Prim(prim) if !num.is_float() && !from.is_float() => {
                let operands = [args[0], args[1.min(args.len() - 1)]];
                let ranges = operands.map(|operand| self.range(operand, block));
                self.changes.extend(
                    self.answer(prim, operands, ranges, block)
                        .map(Change::Answer)
                        .or_else(|| cheaper(prim, operands, ranges))
                        .map(|change| (block, position, change)),
                );
                self.of_prim(prim, operands, ranges, num, block)
            }
            _ => None,
        };
        self.ranges[result.index()] = found.filter(|range| within(*range, whole(num)));
    }

    fn of_prim(&self, prim: Prim, [a, b]: [Operand; 2], [x, y]: [Range; 2], num: Num, block: BlockId) -> Option<Range> {
        let arithmetic = [Arithmetic::Add, Arithmetic::Sub, Arithmetic::Mul]
            .into_iter()
            .find(|arithmetic| arithmetic.prim() == prim);
        if let Some(range) = arithmetic.map(|arithmetic| exact(arithmetic, x, y)) {
            let (lowest, highest) = whole(num);
            return Some(if self.holds(prim, a, b, block) || prim.commutes() && self.holds(prim, b, a, block) {
                (range.0.clamp(lowest, highest), range.1.clamp(lowest, highest))
            } else {
                range
            });
        }
        let count = (y.0 == y.1 && (0..i128::from(num.bytes()) * 8).contains(&y.0)).then_some(y.0 as u32);
        Some(match prim {
            _ if prim.compares() => (0, 1),
            Prim::Select => (x.0.min(y.0), x.1.max(y.1)),
            Prim::ConvertU(Num::I64) if x.0 < 0 => (0, u32::MAX.into()),
            Prim::ConvertS(_) | Prim::ConvertU(_) => x,
            Prim::And if y.0 >= 0 => (0, y.1),
            Prim::ShrS => (x.0 >> count?, x.1 >> count?),
            Prim::ShrU if x.0 >= 0 => (x.0 >> count?, x.1 >> count?),
            Prim::ShrU => (0, (whole(num).1 * 2 + 1) >> count?),
            Prim::RemU if y.0 >= 0 => (0, (y.1 - 1).max(0)),
            Prim::RemS if y.0 >= 0 => (if x.0 < 0 { (1 - y.1).min(0) } else { 0 }, (y.1 - 1).max(0)),
            Prim::DivS if y.0 > 0 => ((x.0 / y.0).min(0), (x.1 / y.0).max(0)),
            Prim::DivU if y.0 > 0 && x.0 >= 0 => (0, x.1 / y.0),
            _ => return None,
        })
    }
}
