//! One walk down a function that folds constants, reuses earlier results, and drops tests whose answer is known.

use foldhash::HashMap;

use crate::ir::flow::Flow;
use crate::ir::{BlockId, Exit, Function, Instruction, Kind, Num, Op, Operand, Operands, Prim, ValueId};

/// The largest constant that moves from an address into the offset of its load or store.
const MOST_OFFSET: u64 = 16;

/// Says whether the shape of the control flow changed.
pub(super) fn simplify(function: &mut Function) -> bool {
    let mut pass = Simplifier {
        flow: Flow::new(function),
        replaced: vec![None; function.values.len()],
        definitions: vec![None; function.values.len()],
        facts: vec![None; function.values.len()],
        computed: HashMap::default(),
        is_reached: vec![false; function.blocks.len()],
        changed: false,
    };
    pass.is_reached[0] = true;
    for block in (0..function.blocks.len() as u32).map(BlockId) {
        if pass.is_reached[block.index()] {
            pass.enter(function, block);
            let mut instructions = std::mem::take(&mut function.blocks[block.index()].instructions);
            instructions.retain_mut(|instruction| pass.instruction(function, block, instruction));
            function.blocks[block.index()].instructions = instructions;
            pass.exit(function, block);
        }
    }
    // What comes round a loop was not yet known at its header. Inner loops go first.
    let headers: Vec<BlockId> =
        (0..function.blocks.len() as u32).rev().map(BlockId).filter(|block| pass.flow.is_loop_header(*block)).collect();
    for header in headers {
        pass.changed |= pass.is_reached[header.index()] && pass.same_params(function, header);
    }
    function
        .blocks
        .iter_mut()
        .flat_map(|block| block.operands_mut())
        .for_each(|operand| *operand = pass.resolve(*operand));
    pass.changed
}

struct Simplifier {
    flow: Flow,
    replaced: Vec<Option<Operand>>,
    definitions: Vec<Option<(Prim, Operands)>>,
    /// Whether a value is 0, in the blocks that one dominates.
    facts: Vec<Option<(BlockId, bool)>>,
    computed: HashMap<(Op, Operands), (BlockId, ValueId)>,
    is_reached: Vec<bool>,
    changed: bool,
}

impl Simplifier {
    fn resolve(&self, mut operand: Operand) -> Operand {
        while let Some(next) = operand.value().and_then(|value| self.replaced[value.index()]) {
            operand = next;
        }
        operand
    }

    fn definition(&self, operand: Operand) -> Option<(Prim, &[Operand])> {
        self.definitions[operand.value()?.index()].as_ref().map(|(prim, args)| (*prim, &args[..]))
    }

    fn enter(&mut self, function: &Function, block: BlockId) {
        self.same_params(function, block);
        if let [from] = self.flow.predecessors.of(block.index())
            && let Exit::Branch(condition, targets) = function.blocks[from.index()].exit
        {
            self.learn(condition, block, targets[0] == block);
        }
    }

    /// Replaces each parameter that is only ever given one value. The parameter itself is left, dead.
    fn same_params(&mut self, function: &Function, block: BlockId) -> bool {
        let mut found = false;
        for (position, &param) in function.blocks[block.index()].params.iter().enumerate() {
            let exits = self
                .flow
                .predecessors
                .of(block.index())
                .iter()
                .filter(|from| **from >= block || self.is_reached[from.index()]);
            let given = exits.filter_map(|from| function.blocks[from.index()].exit.args().get(position));
            let mut others = given.map(|arg| self.resolve(*arg)).filter(|arg| *arg != Operand::Value(param));
            let only = others.next().filter(|first| others.all(|other| other == *first));
            if only.is_some() && self.replaced[param.index()].is_none() {
                self.replaced[param.index()] = only;
                found = true;
            }
        }
        found
    }

    /// Says whether the instruction is still needed.
    fn instruction(&mut self, function: &Function, block: BlockId, instruction: &mut Instruction) -> bool {
        instruction.args.iter_mut().for_each(|arg| *arg = self.resolve(*arg));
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
                if self
                    .computed
                    .get(&(Op::Address, args[..1].into()))
                    .is_some_and(|(_, address)| args[1] == Operand::Value(*address))
                {
                    args[1] = args[0];
                }
                return true;
            }
            _ => return true,
        };
        if same.is_none() && !matches!(instruction.op, Op::Prim(_) | Op::Address) {
            return true;
        }
        let (result, key) = (instruction.results[0], (instruction.op, instruction.args.clone()));
        let earlier = || {
            self.computed
                .get(&key)
                .filter(|(home, _)| self.flow.dominates(*home, block))
                .map(|(_, value)| Operand::Value(*value))
        };
        if let Some(same) = same.or_else(earlier) {
            self.replaced[result.index()] = Some(same);
            return false;
        }
        if let Op::Prim(prim) = key.0 {
            self.definitions[result.index()] = Some((prim, key.1.clone()));
        }
        self.computed.insert(key, (block, result));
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
            (Some((Prim::ConvertU(Num::I64), [narrow])), _) if function.kind(*narrow) == Kind::I32 => Some(*narrow),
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
        (*prim, *args) = (new_prim, new_args[..].into());
        prim.fold(function.kind(args[0]).num(), args)
    }

    /// Whether a condition holds in that block, if that is known.
    fn truth(&self, condition: Operand, block: BlockId) -> Option<bool> {
        let fact = |value: ValueId| {
            self.facts[value.index()].filter(|(from, _)| self.flow.dominates(*from, block)).map(|(_, holds)| holds)
        };
        let Operand::Value(value) = condition else { return Some(condition.constant() != Some(0)) };
        fact(value).or_else(|| {
            let (prim, args) = self.definition(condition)?;
            let (opposite, swaps) =
                prim.opposite().filter(|(_, swaps)| !swaps || matches!(prim, Prim::LtU | Prim::LeU))?;
            let key = (Op::Prim(opposite), [args[usize::from(swaps)], args[usize::from(!swaps)]][..].into());
            fact(self.computed.get(&key)?.1).map(|holds| !holds)
        })
    }

    fn learn(&mut self, condition: Operand, block: BlockId, holds: bool) {
        if let Some(value) = condition.value().filter(|_| self.truth(condition, block).is_none()) {
            self.facts[value.index()] = Some((block, holds));
        }
    }

    fn exit(&mut self, function: &mut Function, block: BlockId) {
        let mut exit = std::mem::take(&mut function.blocks[block.index()].exit);
        exit.args_mut().iter_mut().for_each(|arg| *arg = self.resolve(*arg));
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
            (exit, self.changed) = (Exit::Jump(target, Vec::new()), true);
        }
        exit.targets().iter().for_each(|target| self.is_reached[target.index()] = true);
        function.blocks[block.index()].exit = exit;
    }
}
