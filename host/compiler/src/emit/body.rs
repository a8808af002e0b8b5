//! One function's WebAssembly. Its control flow follows the dominator tree (Ramsey, "Beyond Relooper", 2022).

use hanki_abi::{Integer, trace};
use wasm_encoder::{BlockType, BranchHint, Encode, Instruction as W, MemArg};

use super::locals::Locals;
use super::value_type;
use crate::ir::flow::{Flow, Lists};
use crate::ir::{
    Arithmetic, BlockId, DATA_START, Exit, FuncId, Function, Instruction, Kind, Num, Op, Operand, Prim, Site, TextId,
    Width,
};

/// What WebAssembly engines allow in one function.
const MOST_LOCALS: u32 = 50_000;
const MOST_BYTES: usize = 7_000_000;

pub(super) struct Written {
    pub bytes: Vec<u8>,
    /// With the sites and causes numbered as in the module.
    pub points: Vec<trace::Point>,
    pub hints: Vec<BranchHint>,
}

pub(super) struct Writer<'f> {
    pub function: &'f Function,
    functions: &'f [Function],
    index: u32,
    /// Each function's index in the module.
    indices: &'f [u32],
    pub locals: Locals<'f>,
    out: Written,
    /// How many constructs are open.
    depth: u32,
    /// How many were open outside the `block` that ends at each block, and outside the `loop` that starts at it.
    ends_at: Vec<u32>,
    starts_at: Vec<u32>,
    /// A `br` that is only needed if anything but its construct's `end` comes next.
    pending: Option<u32>,
}

enum Task {
    Block(BlockId),
    End,
}

/// None if the function is past WebAssembly's limits.
pub(super) fn write(functions: &[Function], id: FuncId, indices: &[u32]) -> Option<Written> {
    let (function, index) = (&functions[id.index()], indices[id.index()]);
    let flow = (!function.is_machine).then(|| Flow::new(function));
    let locals = flow.as_ref().map_or_else(|| Locals::unshared(function), |flow| Locals::shared(function, flow));
    let kinds = [Num::I32, Num::I64, Num::F32, Num::F64].map(Kind::Num);
    let mut declared: Vec<_> =
        locals.counts.into_iter().zip(kinds.map(value_type)).filter(|(count, _)| *count > 0).collect();
    let next_local = locals.passed + declared.iter().map(|(count, _)| count).sum::<u32>();
    // A machine has one more, for where it goes next.
    declared.extend(function.is_machine.then_some((1, value_type(Kind::I32))));
    let out =
        Written { bytes: wasm_encoder::Function::new(declared).into_raw_body(), points: Vec::new(), hints: Vec::new() };
    let labels = vec![0; function.blocks.len()];
    let mut writer = Writer {
        function,
        functions,
        index,
        indices,
        locals,
        out,
        depth: 0,
        ends_at: labels.clone(),
        starts_at: labels,
        pending: None,
    };
    // Running out of stack is reported at the very start.
    writer.point(function.instructions().find_map(|instruction| instruction.site), None);
    writer.out.points.iter_mut().for_each(|point| point.offset = 0);
    writer.unpack();
    match flow {
        Some(flow) => writer.structured(&flow),
        None => writer.machine(next_local),
    }
    writer.put(W::Unreachable);
    writer.put(W::End);
    (next_local < MOST_LOCALS && writer.out.bytes.len() < MOST_BYTES).then_some(writer.out)
}

impl Writer<'_> {
    pub fn put(&mut self, instruction: W) {
        if let Some(label) = self.pending.take().filter(|label| !(matches!(instruction, W::End) && *label == 0)) {
            W::Br(label).encode(&mut self.out.bytes);
        }
        instruction.encode(&mut self.out.bytes);
    }

    /// Says which way the `if` or `br_if` that comes next is likely to go.
    pub fn hint(&mut self, is_taken: bool) {
        self.out
            .hints
            .push(BranchHint { branch_func_offset: self.out.bytes.len() as u32, branch_hint_value: is_taken.into() });
    }

    fn point(&mut self, site: Site, cause: Option<TextId>) {
        let (site, cause) = (site.map(|site| site.get() - 1), cause.map(|cause| cause.0));
        if self.out.points.last().map_or((None, None), |last| (last.site, last.cause)) != (site, cause) {
            self.out.points.push(trace::Point {
                function_index: self.index,
                offset: self.out.bytes.len() as u32,
                site,
                cause,
            });
        }
    }

    fn open(&mut self, construct: W) -> u32 {
        self.put(construct);
        self.depth += 1;
        self.depth - 1
    }

    fn close(&mut self) {
        self.put(W::End);
        self.depth -= 1;
    }

    fn label(&self, from: BlockId, to: BlockId) -> u32 {
        self.depth - 1 - if to > from { self.ends_at[to.index()] } else { self.starts_at[to.index()] }
    }

    fn structured(&mut self, flow: &Flow) {
        let function = self.function;
        let ids = (1..function.blocks.len() as u32).map(BlockId);
        let is_merge = |block: &BlockId| flow.predecessors(*block).iter().filter(|from| *from < block).count() > 1;
        let merges = Lists::new(
            function.blocks.len(),
            &ids.filter(is_merge).map(|block| (flow.parent(block).index(), block)).collect::<Vec<_>>(),
        );
        // Where a block that does nothing leads, if that has a label.
        let shortcut = |block: BlockId| match &function.blocks[block.index()] {
            crate::ir::Block { instructions, exit: Exit::Jump(to, args), .. }
                if instructions.is_empty() && args.is_empty() =>
            {
                Some(*to).filter(|to| *to < block || is_merge(to))
            }
            _ => None,
        };
        let (cold, mut tasks) = (flow.cold(function), vec![Task::Block(BlockId(0))]);
        while let Some(task) = tasks.pop() {
            let Task::Block(id) = task else {
                self.close();
                continue;
            };
            let block = &function.blocks[id.index()];
            if flow.is_loop_header(id) {
                // Running out of time is reported at a loop's start.
                let sites = function.blocks[id.index()..]
                    .iter()
                    .take(4)
                    .flat_map(|block| &block.instructions)
                    .find_map(|instruction| instruction.site);
                self.point(sites, None);
                self.starts_at[id.index()] = self.open(W::Loop(BlockType::Empty));
                tasks.push(Task::End);
            }
            let mut followers = merges.of(id.index()).to_vec();
            if let Exit::Switch(_, targets) = &block.exit {
                followers.extend(targets.iter().filter(|target| shortcut(**target).is_none()));
                followers.sort_unstable();
                followers.dedup();
            }
            for follower in followers.into_iter().rev() {
                self.ends_at[follower.index()] = self.open(W::Block(BlockType::Empty));
                tasks.extend([Task::Block(follower), Task::End]);
            }
            block.instructions.iter().for_each(|instruction| self.instruction(instruction));
            match &block.exit {
                Exit::Jump(to, args) => {
                    self.pass(*to, args);
                    match *to > id {
                        true if is_merge(to) => self.jump_forward(self.label(id, *to)),
                        true => tasks.push(Task::Block(*to)),
                        false => self.put(W::Br(self.label(id, *to))),
                    }
                }
                Exit::Branch(condition, targets) => {
                    // One side goes in the `if`, or is a `br_if`; the other follows.
                    let inner = usize::from(
                        (shortcut(targets[1]).is_some(), cold[targets[1].index()])
                            > (shortcut(targets[0]).is_some(), cold[targets[0].index()]),
                    );
                    self.operand(*condition);
                    if inner == 1 {
                        self.put(W::I32Eqz);
                    }
                    let (inner, outer) = (targets[inner], targets[1 - inner]);
                    if cold[inner.index()] != cold[outer.index()] {
                        self.hint(cold[outer.index()]);
                    }
                    tasks.push(Task::Block(outer));
                    match shortcut(inner) {
                        Some(to) => self.put(W::BrIf(self.label(inner, to))),
                        None => {
                            self.open(W::If(BlockType::Empty));
                            tasks.extend([Task::End, Task::Block(inner)]);
                        }
                    }
                }
                Exit::Switch(value, targets) => {
                    let label = |target: &BlockId| {
                        shortcut(*target).map_or_else(|| self.label(id, *target), |to| self.label(*target, to))
                    };
                    self.table(*value, targets.iter().map(label).collect());
                }
                other => self.leave(other),
            }
        }
    }

    fn jump_forward(&mut self, label: u32) {
        if let Some(earlier) = self.pending.replace(label) {
            W::Br(earlier).encode(&mut self.out.bytes);
        }
    }

    fn table(&mut self, value: Operand, mut labels: Vec<u32>) {
        self.operand(value);
        let default = labels.pop().unwrap_or_default();
        self.put(W::BrTable(labels.into(), default));
    }

    /// Any control flow at all: each block follows the end of a `block`, and a jump backward goes through a table.
    fn machine(&mut self, next: u32) {
        let blocks = &self.function.blocks;
        let top = self.open(W::Loop(BlockType::Empty));
        (0..blocks.len()).rev().for_each(|id| self.ends_at[id] = self.open(W::Block(BlockType::Empty)));
        self.put(W::LocalGet(next));
        self.put(W::BrTable((0..blocks.len() as u32).collect(), 0));
        for (id, block) in (0..).map(BlockId).zip(blocks) {
            self.close();
            block.instructions.iter().for_each(|instruction| self.instruction(instruction));
            match &block.exit {
                Exit::Jump(to, args) => {
                    self.pass(*to, args);
                    if *to > id {
                        self.jump_forward(self.label(id, *to));
                    } else {
                        [W::I32Const(to.0 as i32), W::LocalSet(next), W::Br(self.depth - 1 - top)]
                            .into_iter()
                            .for_each(|step| self.put(step));
                    }
                }
                Exit::Branch(condition, [yes, no]) => {
                    self.operand(*condition);
                    self.put(W::BrIf(self.label(id, *yes)));
                    self.jump_forward(self.label(id, *no));
                }
                Exit::Switch(value, targets) => {
                    self.table(*value, targets.iter().map(|target| self.label(id, *target)).collect())
                }
                other => self.leave(other),
            }
        }
        self.close();
    }

    /// Sets a block's parameters. All are read before any is written.
    fn pass(&mut self, to: BlockId, args: &[Operand]) {
        let params = &self.function.blocks[to.index()].params;
        let moves = || params.iter().zip(args).filter(|(param, arg)| arg.value() != Some(**param));
        moves().for_each(|(_, arg)| self.operand(*arg));
        moves().rev().for_each(|(param, _)| self.put(W::LocalSet(self.locals.index(*param))));
    }

    fn leave(&mut self, exit: &Exit) {
        exit.args().iter().for_each(|arg| self.operand(*arg));
        if let Exit::Trap(cause, site) = exit {
            // Cranelift folds a block that only traps into each branch to it, where the trace table would not find it.
            let spare =
                MemArg { offset: (DATA_START - 4).into(), align: 0, target: Default::default(), ordering: None };
            [W::I32Const(0), W::I32Const(0), W::I32Store(spare)].into_iter().for_each(|step| self.put(step));
            self.point(*site, Some(*cause));
        }
        self.put(if matches!(exit, Exit::Return(_)) { W::Return } else { W::Unreachable });
    }

    pub fn operand(&mut self, operand: Operand) {
        match operand {
            Operand::Const(Num::I32, bits) => self.put(W::I32Const(bits as i32)),
            Operand::Const(Num::I64, bits) => self.put(W::I64Const(bits as i64)),
            Operand::Const(Num::F32, bits) => self.put(W::F32Const(f32::from_bits(bits as u32).into())),
            Operand::Const(Num::F64, bits) => self.put(W::F64Const(f64::from_bits(bits).into())),
            Operand::Value(value) => match self.locals.deferred[value.index()] {
                Some(Instruction { op: Op::Prim(prim), args, .. }) => self.prim(*prim, args),
                _ => self.put(W::LocalGet(self.locals.index(value))),
            },
        }
    }

    fn instruction(&mut self, instruction: &Instruction) {
        let Instruction { op, args, results, site } = instruction;
        if results.first().is_some_and(|result| self.locals.deferred[result.index()].is_some()) {
            return;
        }
        let skipped = match op {
            Op::Prim(_) | Op::Guard(_) | Op::Call(_) => args.len(),
            Op::Load(..) | Op::Store(..) => 1,
            _ => 0,
        };
        args[skipped..].iter().for_each(|arg| self.operand(*arg));
        let at =
            |offset: &u32| MemArg { offset: (*offset).into(), align: 0, target: Default::default(), ordering: None };
        match op {
            Op::Prim(prim) => self.prim(*prim, args),
            Op::Guard(cause) => self.guard(args[0], *site, *cause),
            Op::Load(width, offset) => self.put(match width {
                Width::U8 => W::I32Load8U,
                Width::I8 => W::I32Load8S,
                Width::U16 => W::I32Load16U,
                Width::I16 => W::I32Load16S,
                Width::Whole => [W::I32Load, W::I64Load, W::F32Load, W::F64Load]
                    [self.function.values[results[0].index()].num() as usize],
            }(at(offset))),
            Op::Store(width, offset) => self.put(match width {
                Width::U8 | Width::I8 => W::I32Store8,
                Width::U16 | Width::I16 => W::I32Store16,
                Width::Whole => {
                    [W::I32Store, W::I64Store, W::F32Store, W::F64Store][self.function.kind(args[2]).num() as usize]
                }
            }(at(offset))),
            Op::Copy => self.put(W::MemoryCopy { src_mem: 0, dst_mem: 0 }),
            Op::Fill => self.put(W::MemoryFill(0)),
            Op::Call(callee) => {
                self.arguments(&self.functions[callee.index()], args);
                self.point(*site, None);
                self.put(W::Call(self.indices[callee.index()]));
            }
            other => unreachable!("{other:?} is gone once counts are explicit"),
        }
        results.iter().rev().for_each(|result| self.put(W::LocalSet(self.locals.index(*result))));
    }

    fn guard(&mut self, failed: Operand, site: Site, cause: TextId) {
        // A product of small factors then takes one branch, not two.
        let product = failed.value().and_then(|value| self.locals.deferred[value.index()]).and_then(|test| {
            let (Op::Prim(prim), &[a, b @ Operand::Value(_)]) = (test.op, &test.args[..]) else { return None };
            let Some((Arithmetic::Mul, of @ (Integer::I64 | Integer::U64))) = prim.overflows() else { return None };
            Some((prim, of.is_signed(), a, b))
        });
        match product {
            Some((prim, is_signed, a, b)) => {
                if matches!(prim, Prim::OverflowsNatural(_)) {
                    self.has_large_natural(a, b)
                } else {
                    self.has_large_factor(is_signed, a, b)
                }
                self.hint(false);
                self.put(W::If(BlockType::Empty));
                self.product_overflows(is_signed, a, b);
            }
            None => self.operand(failed),
        }
        self.point(site, Some(cause));
        [W::If(BlockType::Empty), W::Unreachable, W::End]
            .into_iter()
            .chain(product.map(|_| W::End))
            .for_each(|step| self.put(step));
    }
}
