//! One walk down a function that folds constants, reuses earlier results, and drops tests whose answer is known.

use crate::ir::flow::Flow;
use crate::ir::{
    Block, BlockId, Exit, Function, Instruction, Kind, Num, Op, Operand, Operands, Prim, Replacements, ValueId,
};

/// The largest constant that moves from an address into the offset of its load or store.
const MOST_OFFSET: u64 = 16;
/// How many of the latest operations on a value are searched for one to reuse.
const MOST_SEARCHED: usize = 24;

/// Says whether another walk would find more. The blocks that are no longer reached are left empty.
pub(super) fn simplify(function: &mut Function, flow: &Flow) -> bool {
    let ids = (0..function.blocks.len() as u32).map(BlockId);
    let mut pass = Simplifier {
        flow,
        replaced: Replacements::new(function),
        values: vec![Known::default(); function.values.len()],
        is_reached: vec![false; function.blocks.len()],
    };
    // What comes round a loop unchanged is not yet known when the walk gets to its header. Inner loops go first.
    if let Some(first) = flow.headers().next() {
        ids.clone().skip(first.index()).for_each(|block| _ = pass.same_params(function, block));
        flow.headers().rev().for_each(|header| _ = pass.same_params(function, header));
    }
    pass.is_reached[0] = true;
    for block in ids {
        if pass.is_reached[block.index()] {
            pass.enter(function, block);
            let mut instructions = std::mem::take(&mut function.blocks[block.index()].instructions);
            instructions.retain_mut(|instruction| pass.instruction(function, block, instruction));
            function.blocks[block.index()].instructions = instructions;
            pass.exit(function, block);
        } else {
            function.blocks[block.index()] = Block::default();
        }
    }
    let changed = flow.headers().rev().fold(false, |changed, header| changed | pass.same_params(function, header));
    if changed {
        pass.replaced.apply(function);
    }
    changed
}

struct Simplifier<'f> {
    flow: &'f Flow,
    replaced: Replacements,
    values: Vec<Known>,
    is_reached: Vec<bool>,
}

/// What the walk has seen of a value.
#[derive(Clone, Copy, Default)]
struct Known {
    /// The operation that gave it, with one argument standing twice if it has no second; and the block of that.
    definition: Option<(Op, [Operand; 2], BlockId)>,
    /// The latest result that is filed under this value, and the one that was filed with this before it.
    latest: Option<ValueId>,
    previous: Option<ValueId>,
    /// Whether it is other than 0, in the blocks that one dominates.
    fact: Option<(BlockId, bool)>,
}

/// The argument that an operation is filed under: the newer, which has fewer uses.
fn filed_under(args: [Operand; 2]) -> Option<ValueId> {
    args[0].value().max(args[1].value())
}

impl Simplifier<'_> {
    fn definition(&self, operand: Operand) -> Option<(Prim, &[Operand; 2])> {
        match &self.values[operand.value()?.index()].definition {
            Some((Op::Prim(prim), args, _)) => Some((*prim, args)),
            _ => None,
        }
    }

    /// The result of the same operation in a block that dominates this one.
    fn earlier(&self, op: Op, args: [Operand; 2], block: BlockId) -> Option<ValueId> {
        let latest = self.values[filed_under(args)?.index()].latest;
        std::iter::successors(latest, |value| self.values[value.index()].previous).take(MOST_SEARCHED).find(|value| {
            let definition = &self.values[value.index()].definition;
            definition
                .as_ref()
                .is_some_and(|(other, with, home)| *other == op && *with == args && self.flow.dominates(*home, block))
        })
    }

    fn enter(&mut self, function: &Function, block: BlockId) {
        self.same_params(function, block);
        if let [from] = self.flow.predecessors(block)
            && let Exit::Branch(condition, targets) = function.blocks[from.index()].exit
        {
            self.learn(condition, block, targets[0] == block);
        }
    }

    /// Replaces each parameter that is only ever given one value. The parameter itself is left, dead.
    fn same_params(&mut self, function: &Function, block: BlockId) -> bool {
        let mut found = false;
        for (position, &param) in function.blocks[block.index()].params.iter().enumerate() {
            if self.replaced.has(param) {
                continue;
            }
            let exits = self.flow.predecessors(block).iter().map(|from| &function.blocks[from.index()].exit);
            let given = exits.filter_map(|exit| exit.args().get(position));
            let mut others = given
                .map(|arg| arg.value().map_or(*arg, |value| self.replaced.of(value)))
                .filter(|arg| *arg != Operand::Value(param));
            if let Some(only) = others.next().filter(|first| others.all(|other| other == *first)) {
                self.replaced.set(param, only);
                found = true;
            }
        }
        found
    }

    /// Says whether the instruction is still needed.
    fn instruction(&mut self, function: &Function, block: BlockId, instruction: &mut Instruction) -> bool {
        self.replaced.resolve(&mut instruction.args);
        let args = &mut instruction.args;
        let same = match &mut instruction.op {
            Op::Prim(prim) => self.rewrite(function, prim, args),
            Op::Address => Some(args[0]).filter(|arg| arg.constant().is_some()),
            Op::Own | Op::Adopt if args[0] == Operand::NULL => Some(args[0]),
            Op::Forget | Op::Keep => return args[0].constant().is_none(),
            Op::Guard(_) => {
                let is_needed = self.truth(args[0], block) != Some(false);
                self.learn(args[0], block, false);
                return is_needed;
            }
            Op::Load(_, offset) | Op::Store(_, offset) | Op::Take(offset) => {
                // An address is never so low that a small sum wraps to it.
                if let Some((Prim::Add, &[base, Operand::Const(_, added @ ..MOST_OFFSET)])) = self.definition(args[1]) {
                    (args[1], *offset) = (base, *offset + added as u32);
                }
                // The count of a block is then easy to spot.
                if let Some((Op::Address, [of, _], _)) =
                    args[1].value().and_then(|at| self.values[at.index()].definition)
                    && of == args[0]
                {
                    args[1] = of;
                }
                return true;
            }
            _ => return true,
        };
        let (op, result, args) = (instruction.op, instruction.results[0], &instruction.args[..]);
        let (is_reused, args) = (args.len() <= 2, [args[0], args[args.len() - 1]]);
        if let Some(same) = same.or_else(|| self.earlier(op, args, block).map(Operand::Value)) {
            self.replaced.set(result, same);
            return false;
        }
        if let Some(under) = filed_under(args).filter(|_| is_reused) {
            let previous = self.values[under.index()].latest.replace(result);
            self.values[result.index()] = Known { definition: Some((op, args, block)), previous, ..Known::default() };
        }
        true
    }

    /// Gives an operand with the same value, or else perhaps puts the operation in a simpler form.
    fn rewrite(&self, function: &Function, prim: &mut Prim, args: &mut Operands) -> Option<Operand> {
        let num = function.kind(args[0]).num();
        if let Some(folded) = prim.fold(num, args) {
            return Some(folded);
        }
        let (inner, inner_args) = self.definition(args[0]).unzip();
        let inner_num = inner_args.map(|args| function.kind(args[0]).num());
        let widened = |operand: Operand| match (self.definition(operand), operand) {
            (Some((Prim::ConvertU(Num::I64), [narrow, _])), _) if function.kind(*narrow) == Kind::I32 => Some(*narrow),
            (_, Operand::Const(Num::I64, bits)) => u32::try_from(bits).ok().map(Operand::u32),
            _ => None,
        };
        let (new_prim, new_args) = match (*prim, inner, args.get(1).and_then(|arg| arg.constant())) {
            (Prim::ConvertS(Num::I32) | Prim::ConvertU(Num::I32), Some(Prim::ConvertS(_) | Prim::ConvertU(_)), _)
                if inner_num == Some(Num::I32) && num == Num::I64 =>
            {
                return inner_args.map(|args| args[0]);
            }
            (Prim::Ne, Some(inner), Some(0)) | (Prim::Eq, Some(inner), Some(1)) if inner.compares() => {
                return Some(args[0]);
            }
            (Prim::Eq, Some(inner), Some(0)) if inner_num.is_some_and(|num| !num.is_float()) => {
                let ((opposite, swaps), inner_args) = (inner.opposite()?, inner_args?);
                (opposite, [inner_args[usize::from(swaps)], inner_args[usize::from(!swaps)]])
            }
            // `a + 1 - 1`, as inlining leaves it.
            (Prim::Add | Prim::Sub, Some(Prim::Add), Some(outer)) if !num.is_float() => {
                let (inner_args, outer) =
                    (inner_args?, if *prim == Prim::Add { i128::from(outer) } else { -i128::from(outer) });
                (Prim::Add, [inner_args[0], num.of(i128::from(inner_args[1].constant()?) + outer)])
            }
            // Lengths are `u32`s that were widened to be `int`s.
            _ if prim.compares() && num == Num::I64 => {
                let unsigned = match *prim {
                    Prim::LtS => Prim::LtU,
                    Prim::LeS => Prim::LeU,
                    other => other,
                };
                (unsigned, [widened(args[0])?, widened(args[1])?])
            }
            _ => return None,
        };
        (*prim, *args) = (new_prim, Operands::from(&new_args[..]));
        prim.fold(function.kind(args[0]).num(), args)
    }

    /// Whether a condition holds in that block, if that is known.
    fn truth(&self, condition: Operand, block: BlockId) -> Option<bool> {
        let fact = |value: ValueId| {
            self.values[value.index()]
                .fact
                .filter(|(from, _)| self.flow.dominates(*from, block))
                .map(|(_, holds)| holds)
        };
        let Operand::Value(value) = condition else { return Some(condition.constant() != Some(0)) };
        fact(value).or_else(|| {
            let (prim, args) = self.definition(condition)?;
            let (opposite, swaps) =
                prim.opposite().filter(|(_, swaps)| !swaps || matches!(prim, Prim::LtU | Prim::LeU))?;
            let args = [args[usize::from(swaps)], args[usize::from(!swaps)]];
            fact(self.earlier(Op::Prim(opposite), args, block)?).map(|holds| !holds)
        })
    }

    fn learn(&mut self, condition: Operand, block: BlockId, holds: bool) {
        if let Some(value) = condition.value().filter(|_| self.truth(condition, block).is_none()) {
            self.values[value.index()].fact = Some((block, holds));
        }
    }

    fn exit(&mut self, function: &mut Function, block: BlockId) {
        let mut exit = std::mem::take(&mut function.blocks[block.index()].exit);
        self.replaced.resolve(exit.args_mut());
        if let Exit::Branch(condition, targets) = &mut exit {
            // `x == 0` and `x != 0` need no comparison.
            while let Some((prim @ (Prim::Eq | Prim::Ne), &[inner, Operand::NULL])) = self.definition(*condition) {
                *condition = inner;
                if prim == Prim::Eq {
                    targets.reverse();
                }
            }
            *condition = self.truth(*condition, block).map_or(*condition, |holds| Operand::u32(holds.into()));
        }
        if let Some(target) = exit.args().first().and_then(|arg| exit.target_for(arg.constant()?)) {
            exit = Exit::Jump(target, Vec::new());
        }
        exit.targets().iter().for_each(|target| self.is_reached[target.index()] = true);
        function.blocks[block.index()].exit = exit;
    }
}
