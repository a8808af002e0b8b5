//! Turns references into plain addresses, and counting into loads, stores and calls.

use crate::graph::Component;
use crate::ir::flow::Flow;
use crate::ir::{
    Block, BlockId, Exit, Function, Instruction, Kind, Module, Op, Operand, Prim, Release, Replacements, Site, Width,
};

/// In a loop or a function that does more than this each time, a call for each release is lost in the rest.
const MOST_EXPANDED: usize = 150;

/// For each function, which blocks belong to a small body that may run many times in one call: a loop, or a function
/// that recurses or is reached from a loop.
pub(super) fn hot_blocks(module: &Module, groups: &[Component]) -> Vec<Vec<bool>> {
    let (mut is_repeated, mut hot) = (vec![false; module.functions.len()], vec![Vec::new(); module.functions.len()]);
    for (group, &id) in groups.iter().rev().flat_map(|group| group.nodes.iter().map(move |id| (group, id))) {
        let function = &module.functions[id];
        let flow = Flow::new(function);
        let (cold, loops, mut sizes) = (flow.cold(function), flow.loops().innermost, vec![0; function.blocks.len()]);
        let body = |block: usize| loops[block].map_or(0, BlockId::index);
        function.blocks.iter().enumerate().for_each(|(at, block)| sizes[body(at)] += 1 + block.instructions.len());
        for (at, block) in function.blocks.iter().enumerate() {
            let repeats = !cold[at] && (group.is_cycle || is_repeated[id] || loops[at].is_some());
            block.callees().for_each(|callee| is_repeated[callee.index()] |= repeats);
            hot[id].push(repeats && sizes[body(at)] <= MOST_EXPANDED);
        }
    }
    hot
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
