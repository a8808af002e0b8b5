//! Turns references into plain addresses, and counting into loads, stores and calls.

use crate::graph::Component;
use crate::ir::flow::Flow;
use crate::ir::{
    Block, BlockId, Exit, Function, Instruction, Kind, Module, Op, Operand, Prim, Release, Replacements, Site, Width,
};

/// In a loop or a function that does more than this each time, a call for each release is lost in the rest.
const MOST_EXPANDED: usize = 160;

/// Which functions may run many times in one call: those that recurse, or are reached from a loop.
pub(super) fn repeated(module: &Module, groups: &[Component]) -> Vec<bool> {
    let mut is_repeated = vec![false; module.functions.len()];
    for (group, &id) in groups.iter().rev().flat_map(|group| group.nodes.iter().map(move |id| (group, id))) {
        let function = &module.functions[id];
        is_repeated[id] |= group.is_cycle;
        for (block, _) in function.blocks.iter().zip(bodies(function, is_repeated[id])).filter(|(_, body)| body.1) {
            block.callees().for_each(|callee| is_repeated[callee.index()] = true);
        }
    }
    is_repeated
}

/// For each block: the header of its loop, or else the entry; and whether it may run many times.
fn bodies(function: &Function, is_repeated: bool) -> Vec<(usize, bool)> {
    let flow = Flow::new(function);
    let body = |(is_cold, header): (bool, Option<BlockId>)| {
        (header.map_or(0, BlockId::index), !is_cold && (is_repeated || header.is_some()))
    };
    flow.cold(function).into_iter().zip(flow.loops().innermost).map(body).collect()
}

/// Which blocks belong to a small body that may run many times.
pub(super) fn hot_blocks(function: &Function, is_repeated: bool) -> Vec<bool> {
    if !function.instructions().any(|instruction| matches!(instruction.op, Op::Release(_))) {
        return Vec::new();
    }
    let (bodies, mut sizes) = (bodies(function, is_repeated), vec![0; function.blocks.len()]);
    function.blocks.iter().zip(&bodies).for_each(|(block, (body, _))| sizes[*body] += 1 + block.instructions.len());
    bodies.into_iter().map(|(body, repeats)| repeats && sizes[body] <= MOST_EXPANDED).collect()
}

/// A release in a `hot` block only makes its call for the last count.
pub(super) fn expand(function: &mut Function, heaps: &[Release], hot: &[bool]) {
    let mut same = Replacements::new(function);
    for id in 0..function.blocks.len() {
        let (block, mut counts) = (&mut function.blocks[id], false);
        block.instructions.retain_mut(|instruction| {
            same.resolve(&mut instruction.args);
            match instruction.op {
                Op::Forget | Op::Keep => return false,
                Op::Own | Op::Adopt | Op::Address => {
                    same.set(instruction.results[0], instruction.args[0]);
                    return false;
                }
                Op::Take(offset) => {
                    (instruction.op, instruction.args[0]) = (Op::Load(Width::Whole, offset), Operand::NULL)
                }
                Op::Load(..) | Op::Store(..) => instruction.args[0] = Operand::NULL,
                Op::Retain | Op::Release(_) => counts = true,
                _ => {}
            }
            true
        });
        same.resolve(block.exit.args_mut());
        if counts {
            write_counts(function, BlockId(id as u32), heaps, hot.get(id) == Some(&true));
        }
    }
    function.values.iter_mut().chain(&mut function.results).for_each(|kind| *kind = Kind::Num(kind.num()));
}

fn write_counts(function: &mut Function, block: BlockId, heaps: &[Release], is_hot: bool) {
    let code = &mut function.blocks[block.index()];
    let room = Vec::with_capacity(code.instructions.len() + 4);
    let (instructions, exit) = (std::mem::replace(&mut code.instructions, room), std::mem::take(&mut code.exit));
    let mut out = Counting { function, block, site: None };
    for mut instruction in instructions {
        out.site = instruction.site;
        match instruction.op {
            Op::Retain => {
                let count = out.read(instruction.args[0]);
                out.change(instruction.args[0], Prim::Add, count);
            }
            Op::Release(heap) => {
                let Release { function: release, selector } = heaps[heap.index()];
                instruction.op = Op::Call(release);
                instruction.args.extend(selector.map(Operand::u32));
                if is_hot { out.release_if_last(instruction) } else { out.push(instruction) }
            }
            _ => out.push(instruction),
        }
    }
    out.code().exit = exit;
}

/// Adds to the end of a block.
struct Counting<'f> {
    function: &'f mut Function,
    block: BlockId,
    site: Site,
}

impl Counting<'_> {
    fn code(&mut self) -> &mut Block {
        &mut self.function.blocks[self.block.index()]
    }

    fn push(&mut self, instruction: Instruction) {
        self.code().instructions.push(instruction);
    }

    fn value(&mut self, op: Op, args: [Operand; 2]) -> Operand {
        let result = self.function.add_value(Kind::I32);
        self.push(Instruction::new(op, &args, &[result], self.site));
        Operand::Value(result)
    }

    fn read(&mut self, address: Operand) -> Operand {
        self.value(Op::Load(Width::Whole, 0), [Operand::NULL, address])
    }

    fn change(&mut self, address: Operand, prim: Prim, count: Operand) {
        let changed = self.value(Op::Prim(prim), [count, Operand::u32(1)]);
        self.push(Instruction::new(Op::Store(Width::Whole, 0), &[Operand::NULL, address, changed], &[], self.site));
    }

    fn release_if_last(&mut self, call: Instruction) {
        let address = call.args[0];
        let count = self.read(address);
        let is_last = self.value(Op::Prim(Prim::Eq), [count, Operand::u32(1)]);
        let rest = self.function.add_block(Block::default());
        let last = Block { instructions: vec![call], is_cold: true, ..Block::jumping(rest, Vec::new()) };
        let targets = [last, Block::jumping(rest, Vec::new())].map(|block| self.function.add_block(block));
        self.code().exit = Exit::Branch(is_last, targets);
        self.block = targets[1];
        self.change(address, Prim::Sub, count);
        self.block = rest;
    }
}
