//! Where each value lives: on the operand stack, computed where it is used, or in a local that later values reuse.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::ir::flow::Flow;
use crate::ir::{BlockId, Exit, Function, Instruction, Num, Op, Operand};

/// How deep operations may nest on the stack, which bounds the recursion that writes them.
const MOST_NESTED: u8 = 16;

pub(super) struct Locals<'f> {
    /// The instruction of each value that is computed at its one use.
    pub deferred: Vec<Option<&'f Instruction>>,
    /// Each other value's number among the locals of its kind. A parameter that is passed by itself has none.
    slots: Vec<Option<u32>>,
    pub counts: [u32; 4],
    /// How many parameters WebAssembly sees.
    pub passed: u32,
    function: &'f Function,
}

impl<'f> Locals<'f> {
    /// A local for every value, for code that is not in SSA.
    pub fn unshared(function: &'f Function) -> Locals<'f> {
        let mut locals = Locals::empty(function);
        (function.params().len()..function.values.len())
            .for_each(|value| locals.slots[value] = Some(locals.add(function.values[value].num())));
        locals
    }

    fn empty(function: &'f Function) -> Locals<'f> {
        let (count, passed) = (function.values.len(), (function.params().len() - function.pairs.len()) as u32);
        let mut locals =
            Locals { deferred: vec![None; count], slots: vec![None; count], counts: [0; 4], passed, function };
        function.pairs.as_flattened().iter().for_each(|position| locals.slots[*position] = Some(locals.add(Num::I32)));
        locals
    }

    fn add(&mut self, num: Num) -> u32 {
        self.counts[num as usize] += 1;
        self.counts[num as usize] - 1
    }

    /// The function's values must be numbered with its parameters first.
    pub fn shared(function: &'f Function, flow: &Flow) -> Locals<'f> {
        let mut locals = Locals::empty(function);
        locals.defer();
        let mut spans: Vec<_> = locals
            .spans(flow)
            .into_iter()
            .enumerate()
            .skip(function.params().len())
            .filter(|(value, _)| locals.deferred[*value].is_none())
            .collect();
        spans.sort_by_key(|(_, (start, _))| *start);
        let mut taken: [BinaryHeap<Reverse<(u32, u32)>>; 4] = Default::default();
        for (value, (start, end)) in spans {
            let num = function.values[value].num();
            let is_free = taken[num as usize].peek().is_some_and(|Reverse((until, _))| *until < start);
            let slot = is_free
                .then(|| taken[num as usize].pop())
                .flatten()
                .map_or_else(|| locals.add(num), |Reverse((_, slot))| slot);
            taken[num as usize].push(Reverse((end, slot)));
            locals.slots[value] = Some(slot);
        }
        locals
    }

    pub fn index(&self, value: crate::ir::ValueId) -> u32 {
        let earlier_kinds = &self.counts[..self.function.values[value.index()].num() as usize];
        match self.slots[value.index()] {
            Some(slot) => self.passed + earlier_kinds.iter().sum::<u32>() + slot,
            None => {
                value.0
                    - self.function.pairs.as_flattened().iter().filter(|position| **position < value.index()).count()
                        as u32
            }
        }
    }

    fn defer(&mut self) {
        let uses = self.function.use_counts();
        let mut waiting: Vec<Option<(usize, &'f Instruction, u8)>> = vec![None; uses.len()];
        for (id, block) in self.function.blocks.iter().enumerate() {
            let mut take = |waiting: &[Option<(usize, &'f Instruction, u8)>], args: &[Operand]| {
                let found =
                    args.iter().filter_map(|arg| waiting[arg.value()?.index()]).filter(|(home, ..)| *home == id);
                found
                    .map(|(_, instruction, depth)| {
                        self.deferred[instruction.results[0].index()] = Some(instruction);
                        depth
                    })
                    .max()
                    .unwrap_or(0)
            };
            for instruction in &block.instructions {
                // An overflow test reads its arguments more than once.
                let depth = if matches!(instruction.op, Op::Prim(prim) if prim.overflows().is_some()) {
                    0
                } else {
                    take(&waiting, &instruction.args)
                };
                if matches!(instruction.op, Op::Prim(_))
                    && uses[instruction.results[0].index()] == 1
                    && depth < MOST_NESTED
                {
                    waiting[instruction.results[0].index()] = Some((id, instruction, depth + 1));
                }
            }
            take(&waiting, block.exit.args());
        }
    }

    /// From when each value's local is first written to when it is last read, counting instructions in block order.
    fn spans(&self, flow: &Flow) -> Vec<(u32, u32)> {
        let (function, loops) = (self.function, flow.loops());
        let ends = function.blocks.iter().scan(0, |at, block| {
            *at += block.instructions.len() as u32 + 1;
            Some(*at)
        });
        let ends: Vec<u32> = ends.collect();
        let mut loop_ends = ends.clone();
        (0..ends.len()).for_each(|block| {
            loops.nest(BlockId(block as u32)).for_each(|header| loop_ends[header.index()] = ends[block])
        });
        let (mut spans, mut homes) =
            (vec![(u32::MAX, 0); function.values.len()], vec![BlockId(0); function.values.len()]);
        let mut touch = |value: usize, at: u32| spans[value] = (spans[value].0.min(at), spans[value].1.max(at));
        // The loops that have blocks on both sides of this one. It need not be in them: it may be a way out.
        let (mut reads, mut open) = (Vec::new(), Vec::<BlockId>::new());
        for (id, block) in (0..).map(BlockId).zip(&function.blocks) {
            block.each_definition(|value| homes[value.index()] = id);
            open.retain(|header| loop_ends[header.index()] >= ends[id.index()]);
            open.extend(flow.is_loop_header(id).then_some(id));
            let (first, end) = (ends[id.index()] - block.instructions.len() as u32, ends[id.index()]);
            let roots = block.instructions.iter().zip(first..).filter(|(instruction, _)| {
                instruction.results.first().is_none_or(|result| self.deferred[result.index()].is_none())
            });
            for (args, results, at) in roots
                .map(|(instruction, at)| (&instruction.args[..], &instruction.results[..], at))
                .chain([(block.exit.args(), &[][..], end)])
            {
                results.iter().for_each(|result| touch(result.index(), at));
                reads.extend(args.iter().filter_map(|arg| arg.value()));
                while let Some(value) = reads.pop() {
                    match self.deferred[value.index()] {
                        Some(inner) => reads.extend(inner.args.iter().filter_map(|arg| arg.value())),
                        None => {
                            // A value from before a loop is needed for all of it.
                            let entered = open.iter().filter(|header| **header > homes[value.index()]);
                            touch(value.index(), entered.map(|header| loop_ends[header.index()]).fold(at, u32::max));
                        }
                    }
                }
            }
            if let Exit::Jump(target, _) = block.exit {
                function.blocks[target.index()].params.iter().for_each(|param| touch(param.index(), end));
            }
        }
        spans
    }
}
