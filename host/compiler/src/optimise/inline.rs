//! Inlining. A call costs a stack check and an epoch check, and each function costs Cranelift a fixed time, so small
//! functions and those called once go inline. Larger ones do only in loops.

use crate::graph::Component;
use crate::ir::flow::Flow;
use crate::ir::{BlockId, Exit, FuncId, Function, Inlining, Module, Op, Sites};

/// No larger than the call, with its arguments and results.
const TINY: usize = 6;
const SMALL: usize = 16;
const IN_A_LOOP: usize = 64;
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
    /// The size of each function that may be inlined: one that is optimised and does not call itself.
    sizes: Vec<Option<usize>>,
    is_finished: Vec<bool>,
    is_recursive: Vec<bool>,
}

impl Inliner {
    pub fn new(module: &Module, groups: &[Component]) -> Inliner {
        let count = module.functions.len();
        let mut inliner = Inliner {
            calls: vec![0; count],
            sizes: vec![None; count],
            is_finished: vec![true; count],
            is_recursive: vec![false; count],
        };
        for (group, &id) in groups.iter().flat_map(|group| group.nodes.iter().map(move |id| (group, id))) {
            (inliner.is_finished[id], inliner.is_recursive[id]) = (false, group.is_cycle);
            module.functions[id].callees().for_each(|callee| inliner.calls[callee.index()] += 1);
        }
        module.exports.iter().for_each(|(_, id)| inliner.calls[id.index()] += 1);
        inliner
    }

    pub fn finished(&mut self, id: FuncId) {
        self.is_finished[id.index()] = true;
    }

    fn size(&mut self, id: FuncId, callee: &Function) -> Option<usize> {
        if self.sizes[id.index()].is_none() && self.is_finished[id.index()] {
            let can_inline = callee.foreign.is_none()
                && callee.inlining != Inlining::Cold
                && callee.callees().all(|other| other != id);
            self.sizes[id.index()] =
                Some(if can_inline { callee.size() + CALL_WEIGHT * callee.callees().count() } else { usize::MAX });
        }
        self.sizes[id.index()].filter(|size| *size != usize::MAX)
    }

    /// Says whether it inlined anything. `function` has been taken out of the module.
    pub fn inline_into(&mut self, function: &mut Function, id: FuncId, module: &mut Module) -> bool {
        let is_cold =
            |op: Op| matches!(op, Op::Call(callee) if module.functions[callee.index()].inlining == Inlining::Cold);
        for block in &mut function.blocks[1..] {
            block.is_cold |= block.instructions.iter().any(|instruction| is_cold(instruction.op));
        }
        let flow = Flow::new(function);
        let (cold, loops, mut size) = (flow.cold(function), flow.loops(), function.size());
        let original = (size <= INTO_ITSELF && !function.is_deep && function.callees().any(|callee| callee == id))
            .then(|| function.clone());
        let mut changed = false;
        for (block, is_cold) in cold.into_iter().enumerate() {
            let repeats = loops.innermost[block].is_some() || self.is_recursive[id.index()];
            // From the last call, so that each split moves only what is after it.
            for position in (0..function.blocks[block].instructions.len()).rev() {
                let Op::Call(callee_id) = function.blocks[block].instructions[position].op else { continue };
                let (callee, callee_size) = match &original {
                    Some(original) if callee_id == id && !is_cold => (original, Some(0)),
                    _ => (
                        &module.functions[callee_id.index()],
                        self.size(callee_id, &module.functions[callee_id.index()]),
                    ),
                };
                let most = match callee.inlining {
                    _ if size > LARGE_CALLER => TINY,
                    _ if self.calls[callee_id.index()] == 1 && size <= BUSY_CALLER => CALLED_ONCE,
                    _ if is_cold || function.inlining == Inlining::Cold => TINY,
                    Inlining::Always => LARGE_CALLER,
                    _ if repeats => IN_A_LOOP,
                    _ => SMALL,
                };
                if callee_size.is_some_and(|callee_size| callee_size <= most) {
                    size += callee.size();
                    inline(function, BlockId(block as u32), position, callee, &mut module.sites);
                    changed = true;
                }
            }
        }
        changed
    }
}

fn inline(function: &mut Function, block: BlockId, position: usize, callee: &Function, sites: &mut Sites) {
    let (call, rest) = function.split(block, position);
    let entry = function.absorb(callee);
    function.blocks[block.index()].exit = Exit::Jump(entry, call.args.to_vec());
    let mut last = (None, call.site);
    let mut moved = |site: &mut crate::ir::Site| {
        if *site != last.0 {
            last = (*site, sites.inlined(*site, call.site));
        }
        *site = last.1;
    };
    for copied in &mut function.blocks[entry.index()..] {
        copied.instructions.iter_mut().for_each(|instruction| moved(&mut instruction.site));
        match &mut copied.exit {
            Exit::Return(results) => copied.exit = Exit::Jump(rest, std::mem::take(results)),
            Exit::Trap(_, site) => moved(site),
            _ => {}
        }
    }
}
