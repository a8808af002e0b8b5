//! Drops the results that only hand a parameter back, and the parameters that nothing reads. A `var self` goes in and
//! out word by word, and most functions change few of its words.

use crate::graph::Component;
use crate::ir::{Exit, FuncId, Function, Instruction, Module, Operand, Replacements};

/// A loop or a recursion settles in two or three.
const MOST_PASSES: usize = 6;

/// How a call must change to fit its callee.
pub(super) struct Trimmed {
    /// For each result that is gone, the argument that stands for it.
    results: Vec<Option<usize>>,
    is_read: Vec<bool>,
}

/// What a value is on every path, as far as has been seen.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Same {
    Unseen,
    Param(usize),
    Other,
}

impl Same {
    /// Says whether that changed it.
    fn meet(&mut self, other: Same) -> bool {
        let met = match (*self, other) {
            (Same::Unseen, only) | (only, Same::Unseen) => only,
            (a, b) => {
                if a == b {
                    a
                } else {
                    Same::Other
                }
            }
        };
        std::mem::replace(self, met) != met
    }
}

/// The functions whose every caller is themselves or is optimised after them, so that their signatures may change.
pub(super) fn changeable(module: &Module, groups: &[Component]) -> Vec<bool> {
    let mut is_here = vec![false; module.functions.len()];
    groups.iter().flat_map(|group| &group.nodes).for_each(|id| is_here[*id] = true);
    let mut is_free = vec![false; is_here.len()];
    for group in groups.iter().filter(|group| group.nodes.len() == 1) {
        is_free[group.nodes[0]] = module.functions[group.nodes[0]].foreign.is_none();
    }
    let others =
        module.functions.iter().zip(is_here).filter(|(_, is_here)| !is_here).flat_map(|(other, _)| other.callees());
    let named = module.exports.iter().map(|(_, id)| *id).chain(module.heaps.iter().map(|heap| heap.function));
    others.chain(named).for_each(|id| is_free[id.index()] = false);
    is_free
}

/// Its values must be numbered in order, and have to be numbered again if anything is dropped.
pub(super) fn trim(function: &mut Function, id: FuncId) -> Option<Trimmed> {
    let results = unchanged(function, id).unwrap_or_else(|| vec![None; function.results.len()]);
    let mut trimmed = Trimmed { results, is_read: vec![true; function.params().len()] };
    if trimmed.results.iter().any(Option::is_some) {
        retain(&mut function.results, trimmed.results.iter().map(Option::is_none));
        for block in &mut function.blocks {
            if let Exit::Return(args) = &mut block.exit {
                retain(args, trimmed.results.iter().map(Option::is_none));
            }
        }
        fit_calls(function, |callee| (callee == id).then_some(&trimmed));
    }
    if function.callees().all(|callee| callee != id) {
        let uses = function.use_counts();
        trimmed.is_read = function.params().iter().map(|param| uses[param.index()] > 0).collect();
        retain(&mut function.blocks[0].params, trimmed.is_read.iter().copied());
    }
    (trimmed.results.iter().any(Option::is_some) || trimmed.is_read.contains(&false)).then_some(trimmed)
}

fn retain<T>(items: &mut Vec<T>, mut is_kept: impl Iterator<Item = bool>) {
    items.retain(|_| is_kept.next() == Some(true));
}

/// For each result, the parameter that it always is. Calls of the function itself are taken to agree, until they do not.
fn unchanged(function: &Function, id: FuncId) -> Option<Vec<Option<usize>>> {
    let (mut values, mut results) =
        (vec![Same::Other; function.values.len()], vec![Same::Unseen; function.results.len()]);
    function.blocks.iter().flat_map(|block| &block.params).for_each(|param| values[param.index()] = Same::Unseen);
    function.params().iter().enumerate().for_each(|(position, param)| values[param.index()] = Same::Param(position));
    let of = |values: &[Same], operand: Operand| operand.value().map_or(Same::Other, |value| values[value.index()]);
    for _ in 0..MOST_PASSES {
        let (mut is_settled, mut recurses) = (true, false);
        for (at, block) in function.blocks.iter().enumerate() {
            for call in block.instructions.iter().filter(|instruction| instruction.callee() == Some(id)) {
                recurses = true;
                for (result, same) in call.results.iter().zip(&results) {
                    values[result.index()] =
                        if let Same::Param(position) = same { of(&values, call.args[*position]) } else { *same };
                }
            }
            match &block.exit {
                Exit::Jump(target, args) => {
                    for (param, arg) in function.blocks[target.index()].params.iter().zip(args) {
                        let given = of(&values, *arg);
                        is_settled &= !(values[param.index()].meet(given) && target.index() <= at);
                    }
                }
                Exit::Return(args) => {
                    results
                        .iter_mut()
                        .zip(args)
                        .for_each(|(same, arg)| is_settled &= !(same.meet(of(&values, *arg)) && recurses));
                }
                _ => {}
            }
        }
        if results.iter().all(|same| *same == Same::Other) {
            break;
        } else if is_settled {
            let fitting = |(same, kind): (Same, _)| match same {
                Same::Param(position) if function.values[function.params()[position].index()] == kind => Some(position),
                _ => None,
            };
            return Some(results.into_iter().zip(function.results.iter().copied()).map(fitting).collect());
        }
    }
    None
}

/// Changes the calls of functions that have been trimmed.
pub(super) fn fit_calls<'a>(function: &mut Function, trimmed: impl Fn(FuncId) -> Option<&'a Trimmed>) {
    let mut replaced = Replacements::new(function);
    for block in &mut function.blocks {
        for call in &mut block.instructions {
            let Some(Trimmed { results, is_read }) = call.callee().and_then(&trimmed) else { continue };
            let (Instruction { args, results: own, .. }, mut results, mut is_read) =
                (call, results.iter(), is_read.iter());
            own.retain(|own| {
                results.next().copied().flatten().map(|position| replaced.set(*own, args[position])).is_none()
            });
            args.retain(|_| is_read.next() == Some(&true));
        }
    }
    replaced.apply(function);
}
