//! Makes code smaller and quicker before Cranelift sees it. Each pass keeps the answer, the faults and their order.

mod dead;
mod inline;
mod merge;
mod ranges;
mod simplify;
mod thread;

use crate::graph::Component;
use crate::ir::flow::order;
use crate::ir::{FuncId, Function, Module};

/// Each round can open up more for the next, but few functions gain past this many.
const MOST_ROUNDS: usize = 5;

/// Optimises these groups of functions, callees first.
pub(crate) fn optimise(module: &mut Module, groups: &[Component]) {
    let mut inliner = inline::Inliner::new(module, groups);
    for group in groups {
        for &id in &group.nodes {
            let mut function = std::mem::take(&mut module.functions[id]);
            tidy(&mut function);
            if inliner.inline_into(&mut function, FuncId(id as u32), module) {
                tidy(&mut function);
            }
            if ranges::narrow(&mut function) {
                tidy(&mut function);
            }
            module.functions[id] = function;
            inliner.finished(FuncId(id as u32));
        }
    }
}

/// The passes that look at one function alone. They leave its blocks in order.
pub(crate) fn tidy(function: &mut Function) {
    order(function);
    merge::merge_blocks(function);
    for round in 1.. {
        let mut changed = simplify::simplify(function);
        if changed {
            order(function);
        }
        dead::remove_dead(function);
        changed |= merge::merge_blocks(function);
        if round < MOST_ROUNDS && thread::thread_jumps(function) {
            order(function);
        } else if round == MOST_ROUNDS || !changed {
            break;
        }
    }
    function.renumber();
}
