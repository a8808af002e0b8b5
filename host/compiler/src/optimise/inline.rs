//! Inlining. A call costs a stack check and an epoch check, and each function costs Cranelift a fixed time, so small
//! functions and those called once go inline. Larger ones do only in loops.

use std::sync::{Mutex, PoisonError};

use super::Summary;
use crate::graph::Component;
use crate::ir::flow::{Flow, order};
use crate::ir::{
    Block, BlockId, Exit, FuncId, Function, Inlining, Instruction, Module, Operand, Replacements, Site, Sites, ValueId,
    replace,
};
use crate::threads::Earlier;

/// No larger than the call, with its arguments and results.
pub(super) const TINY: usize = 6;
const SMALL: usize = 16;
const IN_A_LOOP: usize = 64;
/// For a call that came into a loop with an inlined callee.
const BROUGHT_INTO_A_LOOP: usize = 40;
const CALLED_ONCE: usize = 240;
/// A function this small is inlined into itself once, which halves its calls.
const INTO_ITSELF: usize = 32;
/// Past this size a caller takes only tiny functions, since Cranelift's time grows faster than size.
const LARGE_CALLER: usize = 2_000;

/// The same for a function that is called once, which saves no code by moving.
const BUSY_CALLER: usize = 600;
/// What a call adds to a function's size, for its arguments and the releases that will follow it.
const CALL_WEIGHT: usize = 2;

pub(super) struct Inliner {
    calls: Vec<u32>,
    is_recursive: Vec<bool>,
    is_cold: Vec<bool>,
}

/// What an optimised function would add to a caller. None if it is never inlined.
pub(super) fn weight(function: &Function, id: FuncId) -> Option<usize> {
    let calls = function.callees().try_fold(0, |calls, callee| (callee != id).then_some(calls + 1))?;
    (function.foreign.is_none() && function.inlining != Inlining::Cold).then(|| function.size() + CALL_WEIGHT * calls)
}

impl Inliner {
    pub fn new(module: &Module, groups: &[Component]) -> Inliner {
        let count = module.functions.len();
        let is_cold = module.functions.iter().map(|function| function.inlining == Inlining::Cold).collect();
        let mut inliner = Inliner { calls: vec![0; count], is_recursive: vec![false; count], is_cold };
        for (group, &id) in groups.iter().flat_map(|group| group.nodes.iter().map(move |id| (group, id))) {
            inliner.is_recursive[id] = group.is_cycle;
            module.functions[id].callees().for_each(|callee| inliner.calls[callee.index()] += 1);
        }
        module.exports.iter().for_each(|(_, id)| inliner.calls[id.index()] += 1);
        inliner
    }

    pub fn is_recursive(&self, id: FuncId) -> bool {
        self.is_recursive[id.index()]
    }

    /// The function's blocks must be in order.
    pub fn inline_into(
        &self,
        function: &mut Function,
        id: FuncId,
        earlier: &Earlier<Summary>,
        sites: &Mutex<&mut Sites>,
    ) {
        // What a callee calls is now in a loop too, and worth more.
        if function.callees().next().is_some() && self.round(function, id, true, earlier, sites) {
            order(function);
            self.round(function, id, false, earlier, sites);
        }
    }

    /// Says whether it brought more calls into a loop. Any round but the first looks only at loops.
    fn round(
        &self,
        function: &mut Function,
        id: FuncId,
        is_first: bool,
        earlier: &Earlier<Summary>,
        sites: &Mutex<&mut Sites>,
    ) -> bool {
        for block in &mut function.blocks[1..] {
            let calls_cold = block.callees().any(|callee| self.is_cold[callee.index()]);
            block.is_cold |= calls_cold;
        }
        let flow = Flow::new(function);
        let (cold, loops) = (flow.cold(function), flow.loops());
        // About half of the blocks that lowering makes are about to be joined to others.
        let mut size = function.size() - function.blocks.len() / 2;
        let original = (is_first
            && function.size() <= INTO_ITSELF
            && !function.is_deep
            && function.callees().any(|callee| callee == id))
        .then(|| function.clone());
        let (mut replaced, mut has_more) = (Replacements::new(function), false);
        for (block, is_cold) in cold.into_iter().enumerate() {
            let (mut current, is_in_loop) =
                (BlockId(block as u32), loops.innermost[block].is_some() || self.is_recursive(id));
            let is_cold = is_cold || function.inlining == Inlining::Cold;
            let mut chosen = |callee_id: FuncId| {
                let (callee, weight) = match &original {
                    Some(original) if callee_id == id && !is_cold => (original, 0),
                    _ if self.is_cold[callee_id.index()] => return None,
                    _ => {
                        let (callee, known) = earlier.get(callee_id)?;
                        (callee, known.map_or_else(|| weight(callee, callee_id), |known| known.weight)?)
                    }
                };
                let most = match callee.inlining {
                    _ if !is_first && (is_cold || !is_in_loop) => return None,
                    _ if size > LARGE_CALLER => TINY,
                    _ if !is_first => BROUGHT_INTO_A_LOOP,
                    _ if self.calls[callee_id.index()] == 1 && size <= BUSY_CALLER => CALLED_ONCE,
                    _ if is_cold => TINY,
                    Inlining::Always => LARGE_CALLER,
                    _ if is_in_loop => IN_A_LOOP,
                    _ => SMALL,
                };
                (weight <= most).then(|| {
                    size += callee.size();
                    has_more |= is_in_loop && !is_cold && callee.callees().any(|inner| !self.is_cold[inner.index()]);
                    callee
                })
            };
            let code = &mut function.blocks[block];
            if code.callees().next().is_none() {
                code.replace_uses(|value| replaced.of(value));
                continue;
            }
            let room = Vec::with_capacity(code.instructions.len() * 2);
            let (instructions, mut exit) =
                (std::mem::replace(&mut code.instructions, room), std::mem::take(&mut code.exit));
            for mut instruction in instructions {
                replaced.resolve(&mut instruction.args);
                match instruction.callee().and_then(&mut chosen) {
                    Some(callee) => current = inline(function, current, &instruction, callee, &mut replaced, sites),
                    None => function.blocks[current.index()].instructions.push(instruction),
                }
            }
            replaced.resolve(exit.args_mut());
            function.blocks[current.index()].exit = exit;
        }
        has_more
    }
}

/// Adds the callee's code to the end of a block, and gives the block to go on in. The callee's values must be numbered
/// with its parameters first.
fn inline(
    function: &mut Function,
    block: BlockId,
    call: &Instruction,
    callee: &Function,
    replaced: &mut Replacements,
    sites: &Mutex<&mut Sites>,
) -> BlockId {
    let (params, first_value, first_block) = (call.args.len(), function.values.len(), function.blocks.len() - 1);
    function.values.extend(&callee.values[params..]);
    let renamed = |value: ValueId| ValueId((value.index() - params + first_value) as u32);
    let operand =
        |value: ValueId| call.args.get(value.index()).copied().unwrap_or_else(|| Operand::Value(renamed(value)));
    let mut last = (None, call.site);
    let mut moved = |site: Site| {
        if site != last.0 {
            last = (site, sites.lock().unwrap_or_else(PoisonError::into_inner).inlined(site, call.site));
        }
        last.1
    };
    let rest = BlockId((first_block + callee.blocks.len()) as u32);
    for (position, original) in callee.blocks.iter().enumerate() {
        let params = || original.params.iter().copied().map(renamed).collect();
        let target =
            if position == 0 { block } else { function.add_block(Block { params: params(), ..Block::default() }) };
        let copy = &mut function.blocks[target.index()];
        copy.is_cold |= original.is_cold;
        copy.instructions.extend(original.instructions.iter().map(|original| {
            let mut instruction =
                Instruction::new(original.op, &original.args, &original.results, moved(original.site));
            replace(&mut instruction.args, operand);
            instruction.results.iter_mut().for_each(|result| *result = renamed(*result));
            instruction
        }));
        if let (Exit::Return(results), 1) = (&original.exit, callee.blocks.len()) {
            call.results
                .iter()
                .zip(results)
                .for_each(|(own, result)| replaced.set(*own, result.value().map_or(*result, operand)));
            return block;
        }
        copy.exit = original.exit.clone();
        replace(copy.exit.args_mut(), operand);
        copy.exit.targets_mut().iter_mut().for_each(|target| target.0 += first_block as u32);
        match &mut copy.exit {
            Exit::Return(results) => copy.exit = Exit::Jump(rest, std::mem::take(results)),
            Exit::Trap(_, site) => *site = moved(*site),
            _ => {}
        }
    }
    function.add_block(Block { params: call.results.to_vec(), ..Block::default() })
}
