//! Turns references into plain addresses, and counting into loads, stores and calls.

use crate::graph::Component;
use crate::ir::flow::Flow;
use crate::ir::{
    Block, BlockId, Exit, Function, Instruction, Kind, Module, Op, Operand, Prim, Release, ValueId, Width,
};

/// In a loop or a function that does more than this each time, a call for each release is lost in the rest.
const MOST_EXPANDED: usize = 160;

/// Which functions may run many times in one call: those that recurse, or are reached from a loop.
pub(super) fn repeated(module: &Module, groups: &[Component]) -> Vec<bool> {
    let mut repeated = vec![false; module.functions.len()];
    for group in groups.iter().rev() {
        for &id in &group.nodes {
            let function = &module.functions[id];
            repeated[id] |= group.is_cycle;
            for (block, _) in
                function.blocks.iter().zip(hot_blocks(function, repeated[id])).filter(|(_, is_hot)| *is_hot)
            {
                for instruction in &block.instructions {
                    if let Op::Call(callee) = instruction.op {
                        repeated[callee.index()] = true;
                    }
                }
            }
        }
    }
    repeated
}

fn hot_blocks(function: &Function, is_repeated: bool) -> Vec<bool> {
    let flow = Flow::new(function);
    flow.cold(function)
        .into_iter()
        .zip(flow.loops().innermost)
        .map(|(is_cold, inside)| !is_cold && (is_repeated || inside.is_some()))
        .collect()
}

/// With `inlines`, a release in a hot block only makes its call for the last count.
pub(super) fn expand(function: &mut Function, heaps: &[Release], is_repeated: bool, inlines: bool) {
    let (loops, mut sizes) = (Flow::new(function).loops().innermost, vec![0; function.blocks.len()]);
    let body = |block: usize| loops[block].map_or(0, BlockId::index);
    function.blocks.iter().enumerate().for_each(|(id, block)| sizes[body(id)] += 1 + block.instructions.len());
    let hot = hot_blocks(function, is_repeated)
        .into_iter()
        .enumerate()
        .map(|(id, is_hot)| is_hot && sizes[body(id)] <= MOST_EXPANDED);
    let mut same: Vec<Option<Operand>> = vec![None; function.values.len()];
    for (id, is_hot) in hot.enumerate() {
        let (old, exit) =
            (std::mem::take(&mut function.blocks[id].instructions), std::mem::take(&mut function.blocks[id].exit));
        let mut current = BlockId(id as u32);
        for mut instruction in old {
            let (address, site) = (instruction.args.first().copied().unwrap_or(Operand::NULL), instruction.site);
            let load =
                |count: ValueId| Instruction::new(Op::Load(Width::Whole, 0), &[Operand::NULL, address], &[count], site);
            let change = |prim: Prim, count: ValueId, changed: ValueId| {
                let sum = Instruction::new(Op::Prim(prim), &[Operand::Value(count), Operand::u32(1)], &[changed], site);
                [
                    sum,
                    Instruction::new(
                        Op::Store(Width::Whole, 0),
                        &[Operand::NULL, address, Operand::Value(changed)],
                        &[],
                        site,
                    ),
                ]
            };
            match instruction.op {
                Op::Forget | Op::Keep => continue,
                Op::Own | Op::Adopt | Op::Address => {
                    same[instruction.results[0].index()] = Some(address);
                    continue;
                }
                Op::Take(offset) => {
                    (instruction.op, instruction.args[0]) = (Op::Load(Width::Whole, offset), Operand::NULL)
                }
                Op::Load(..) | Op::Store(..) => instruction.args[0] = Operand::NULL,
                Op::Retain => {
                    let [count, more] = [(); 2].map(|()| function.add_value(Kind::I32));
                    function.blocks[current.index()].instructions.extend([load(count)].into_iter().chain(change(
                        Prim::Add,
                        count,
                        more,
                    )));
                    continue;
                }
                Op::Release(heap) => {
                    let Release { function: release, selector } = heaps[heap.index()];
                    instruction.op = Op::Call(release);
                    instruction.args.extend(selector.map(Operand::u32));
                    if is_hot && inlines {
                        let [count, is_last, fewer] = [(); 3].map(|()| function.add_value(Kind::I32));
                        let test = Instruction::new(
                            Op::Prim(Prim::Eq),
                            &[Operand::Value(count), Operand::u32(1)],
                            &[is_last],
                            site,
                        );
                        let rest = function.add_block(Block::default());
                        let last = function.add_block(Block {
                            instructions: vec![instruction],
                            is_cold: true,
                            ..Block::jumping(rest, Vec::new())
                        });
                        let shared = function.add_block(Block {
                            instructions: change(Prim::Sub, count, fewer).into(),
                            ..Block::jumping(rest, Vec::new())
                        });
                        let block = &mut function.blocks[std::mem::replace(&mut current, rest).index()];
                        block.instructions.extend([load(count), test]);
                        block.exit = Exit::Branch(Operand::Value(is_last), [last, shared]);
                        continue;
                    }
                }
                _ => {}
            }
            function.blocks[current.index()].instructions.push(instruction);
        }
        function.blocks[current.index()].exit = exit;
    }
    for operand in function.blocks.iter_mut().flat_map(Block::operands_mut) {
        while let Some(next) = operand.value().and_then(|value| *same.get(value.index())?) {
            *operand = next;
        }
    }
    function.values.iter_mut().chain(&mut function.results).for_each(|kind| *kind = Kind::Num(kind.num()));
}
