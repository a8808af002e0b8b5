//! Makes the functions that walk recursive values keep their frames on the heap, so that a value may be of any depth.
//!
//! Functions that call each other become one machine. A call saves what is live and jumps; a return looks at the top
//! frame to see where to go on.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::graph::Component;
use crate::ir::flow::Flow;
use crate::ir::{Block, BlockId, Exit, FuncId, Function, Instruction, Kind, Module, Op, Operand, Prim, ValueId, Width};

/// Frames start after the block's count and room.
const FIRST_FRAME: u32 = 8;
const ROOM_OFFSET: u32 = 4;
/// Each frame ends with the number of the call that made it.
const MARK: u32 = 4;

/// `frames` are the library's functions that grow and free a stack. Fails with a function that is past the budget.
pub(crate) fn keep_frames_on_heap(
    module: &mut Module,
    groups: &[Component],
    frames: [FuncId; 2],
    budget: usize,
) -> Result<(), FuncId> {
    let mut group_of = vec![usize::MAX; module.functions.len()];
    groups.iter().enumerate().for_each(|(at, group)| group.nodes.iter().for_each(|id| group_of[*id] = at));
    let mut is_entry = vec![false; module.functions.len()];
    for &id in groups.iter().flat_map(|group| &group.nodes) {
        module.functions[id]
            .callees()
            .filter(|callee| group_of[callee.index()] != group_of[id])
            .for_each(|callee| is_entry[callee.index()] = true);
    }
    let mut left = budget;
    let is_deep = |group: &&Component| group.is_cycle && group.nodes.iter().any(|id| module.functions[*id].is_deep);
    for group in groups.iter().filter(is_deep).collect::<Vec<_>>() {
        let members: Vec<(FuncId, Function)> =
            group.nodes.iter().map(|id| (FuncId(*id as u32), module.functions[*id].clone())).collect();
        for (id, _) in members.iter().filter(|(id, _)| is_entry[id.index()]) {
            let machine = Machine::build(&members, *id, frames, left).ok_or(*id)?;
            left = left.checked_sub(machine.size()).ok_or(*id)?;
            module.functions[id.index()] = machine;
        }
    }
    Ok(())
}

struct Machine {
    function: Function,
    /// The stack's block, how many of its bytes are used, and how many it has. They start as 0, like any local.
    stack: [ValueId; 3],
    frames: [FuncId; 2],
}

/// A call between members: the block that it ended, the call, where to go on, and what must be saved.
struct Call {
    from: BlockId,
    instruction: Instruction,
    rest: BlockId,
    saved: Vec<ValueId>,
}

impl Machine {
    fn build(members: &[(FuncId, Function)], entry: FuncId, frames: [FuncId; 2], budget: usize) -> Option<Function> {
        let original = &members.iter().find(|(id, _)| *id == entry)?.1;
        let mut function = Function {
            name: original.name.clone(),
            results: original.results.clone(),
            is_machine: true,
            ..Function::default()
        };
        let params: Vec<ValueId> =
            original.params().iter().map(|param| function.add_value(original.values[param.index()])).collect();
        function.add_block(Block { params: params.clone(), ..Block::default() });
        let stack = [(); 3].map(|()| function.add_value(Kind::I32));
        let mut machine = Machine { function, stack, frames };
        let mut calls: HashMap<FuncId, Vec<Call>> = members.iter().map(|(id, _)| (*id, Vec::new())).collect();
        let mut placed = Vec::new();
        for (_, member) in members {
            let first = machine.absorb(member, &mut calls, budget)?;
            placed.push(first.index()..machine.function.blocks.len());
        }
        for ((id, member), blocks) in members.iter().zip(placed) {
            let (first, calls) = (BlockId(blocks.start as u32), calls.remove(id)?);
            if *id == entry {
                machine.function.blocks[0].exit =
                    Exit::Jump(first, params.iter().copied().map(Operand::Value).collect());
            }
            let returned = machine.returning(member, &calls, *id == entry);
            for block in &mut machine.function.blocks[blocks] {
                if let Exit::Return(results) = &mut block.exit {
                    block.exit = Exit::Jump(returned, std::mem::take(results));
                }
            }
            calls.iter().zip(0..).for_each(|(call, number)| machine.calling(call, number, first));
        }
        Some(machine.function)
    }

    /// Adds a member, cut at each of its calls to a member, and gives its entry.
    fn absorb(&mut self, member: &Function, calls: &mut HashMap<FuncId, Vec<Call>>, budget: usize) -> Option<BlockId> {
        let mut member = member.clone();
        let mut cuts = Vec::new();
        for block in (0..member.blocks.len() as u32).map(BlockId) {
            for position in (0..member.blocks[block.index()].instructions.len()).rev() {
                if matches!(member.blocks[block.index()].instructions[position].op, Op::Call(callee) if calls.contains_key(&callee))
                {
                    // For now the call stays, as the last thing in its block.
                    let (mut call, rest) = member.split(block, position);
                    call.results =
                        call.results.iter().map(|result| member.add_value(member.values[result.index()])).collect();
                    member.blocks[block.index()].exit =
                        Exit::Jump(rest, call.results.iter().copied().map(Operand::Value).collect());
                    member.blocks[block.index()].instructions.push(call);
                }
            }
        }
        crate::ir::flow::order(&mut member);
        let live_in = Flow::new(&member).live_in(&member, budget, |operand, used| used.extend(operand.value()))?;
        let (first_value, first) = (self.function.values.len() as u32, self.function.absorb(&member));
        for (from, block) in (first.0..).map(BlockId).zip(&mut self.function.blocks[first.index()..]) {
            let is_cut = |call: &mut Instruction| matches!(call.op, Op::Call(callee) if calls.contains_key(&callee));
            if let (Some(instruction), Exit::Jump(rest, _)) = (block.instructions.pop_if(is_cut), &block.exit) {
                let saved: BTreeSet<ValueId> = live_in
                    .of(rest.index() - first.index())
                    .iter()
                    .map(|value| ValueId(value.0 + first_value))
                    .collect();
                cuts.push(Call { from, instruction, rest: *rest, saved: saved.into_iter().collect() });
            }
        }
        for call in cuts {
            let Op::Call(callee) = call.instruction.op else { continue };
            calls.get_mut(&callee)?.push(call);
        }
        Some(first)
    }

    /// Adds an instruction that sets `result`, or a new `i32`.
    fn set(&mut self, block: BlockId, result: Option<ValueId>, op: Op, args: &[Operand]) -> Operand {
        let result = result.unwrap_or_else(|| self.function.add_value(Kind::I32));
        self.function.blocks[block.index()].instructions.push(Instruction::new(op, args, &[result], None));
        Operand::Value(result)
    }

    /// Each saved value with its offset in the frame, and the frame's size.
    fn frame(&self, call: &Call) -> (Vec<(ValueId, u32)>, u32) {
        let mut size = 0;
        let place = |value: &ValueId| {
            let offset = FIRST_FRAME + size;
            size += self.function.values[value.index()].num().bytes();
            (*value, offset)
        };
        (call.saved.iter().map(place).collect(), size + MARK)
    }

    fn calling(&mut self, call: &Call, number: u32, callee: BlockId) {
        let ([base, used, room], (cells, size)) = (self.stack.map(Operand::Value), self.frame(call));
        let [full, roomy, save] = [(); 3].map(|()| self.function.add_block(Block::default()));
        let needed = self.set(call.from, None, Op::Prim(Prim::Add), &[used, Operand::u32(size)]);
        let is_full = self.set(call.from, None, Op::Prim(Prim::LtU), &[room, needed]);
        self.set(full, base.value(), Op::Call(self.frames[0]), &[base, Operand::u32(size)]);
        self.set(full, room.value(), Op::Load(Width::Whole, ROOM_OFFSET), &[Operand::NULL, base]);
        let frame = self.set(save, None, Op::Prim(Prim::Add), &[base, used]);
        self.set(save, used.value(), Op::Prim(Prim::Add), &[used, Operand::u32(size)]);
        let words = cells
            .into_iter()
            .map(|(value, offset)| (Operand::Value(value), offset))
            .chain([(Operand::u32(number), FIRST_FRAME + size - MARK)]);
        let blocks = &mut self.function.blocks;
        blocks[save.index()].instructions.extend(words.map(|(word, offset)| {
            Instruction::new(Op::Store(Width::Whole, offset), &[Operand::NULL, frame, word], &[], None)
        }));
        blocks[call.from.index()].exit = Exit::Branch(is_full, [full, roomy]);
        [full, roomy].iter().for_each(|block| blocks[block.index()].exit = Exit::Jump(save, Vec::new()));
        blocks[save.index()].exit = Exit::Jump(callee, call.instruction.args.to_vec());
    }

    /// The block that a member's returns go to.
    fn returning(&mut self, member: &Function, calls: &[Call], is_entry: bool) -> BlockId {
        let [base, used, _] = self.stack.map(Operand::Value);
        let params: Vec<ValueId> = member.results.iter().map(|kind| self.function.add_value(*kind)).collect();
        let results: Vec<Operand> = params.iter().copied().map(Operand::Value).collect();
        let returned = self.function.add_block(Block { params, ..Block::default() });
        let [resume, finished] = [(); 2].map(|()| self.function.add_block(Block::default()));
        self.function.blocks[returned.index()].exit = Exit::Branch(used, [resume, finished]);
        if is_entry {
            self.function.blocks[finished.index()].instructions.push(Instruction::new(
                Op::Call(self.frames[1]),
                &[base],
                &[],
                None,
            ));
            self.function.blocks[finished.index()].exit = Exit::Return(results.clone());
        }
        let top = self.set(resume, None, Op::Prim(Prim::Add), &[base, used]);
        let number = self.set(resume, None, Op::Load(Width::Whole, FIRST_FRAME - MARK), &[Operand::NULL, top]);
        let mut restore = |call: &Call| {
            let (block, (cells, size)) =
                (self.function.add_block(Block::jumping(call.rest, results.clone())), self.frame(call));
            self.set(block, used.value(), Op::Prim(Prim::Sub), &[used, Operand::u32(size)]);
            let frame = self.set(block, None, Op::Prim(Prim::Add), &[base, used]);
            cells.into_iter().for_each(|(value, offset)| {
                _ = self.set(block, Some(value), Op::Load(Width::Whole, offset), &[Operand::NULL, frame])
            });
            block
        };
        let targets = calls.iter().map(&mut restore).collect();
        self.function.blocks[resume.index()].exit = Exit::Switch(number, targets);
        returned
    }
}
