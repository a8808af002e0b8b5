//! Makes code smaller and quicker before Cranelift sees it. Each pass keeps the answer, the faults and their order.

mod dead;
mod inline;
mod merge;
mod ranges;
mod region;
mod select;
mod signature;
mod simplify;
mod thread;
mod unroll;

use std::sync::Mutex;

use crate::graph::Component;
use crate::ir::flow::{Flow, order};
use crate::ir::{FuncId, Function, Module};
use crate::passes::{Pass, Passes};
use crate::threads;
pub(crate) use unroll::peel;

/// Each round can open up more for the next, but few functions gain past this many.
const MOST_ROUNDS: usize = 5;

/// What the callers of an optimised function need to know.
struct Summary {
    /// What it would add to a caller. None if it is never inlined.
    weight: Option<usize>,
    trimmed: Option<signature::Trimmed>,
}

/// Optimises these groups of functions, callees first. Calls of the `pinned` ones may be added later.
pub(crate) fn optimise(module: &mut Module, groups: &[Component], pinned: &[FuncId], passes: Passes) {
    let mut is_changeable = signature::changeable(module, groups);
    pinned.iter().for_each(|id| is_changeable[id.index()] = false);
    let (inliner, sites) = (inline::Inliner::new(module, groups), Mutex::new(&mut module.sites));
    threads::callees_first(&mut module.functions, groups, |id, function, earlier| {
        signature::fit_calls(function, |callee| {
            earlier.get(callee).and_then(|(_, summary): (_, Option<&Summary>)| summary?.trimmed.as_ref())
        });
        if passes.has(Pass::Inline) {
            // It may be copied into itself, so it is made small first.
            if inliner.is_recursive(id) {
                tidy(function, passes)
            } else {
                order(function)
            }
            inliner.inline_into(function, id, &earlier, &sites);
        }
        tidy(function, passes);
        if passes.has(Pass::Ranges) && ranges::narrow(function) {
            tidy(function, passes);
        }
        let may_trim = passes.has(Pass::Trim) && is_changeable[id.index()] && function.size() > inline::TINY;
        let trimmed = may_trim.then(|| signature::trim(function, id)).flatten();
        if trimmed.is_some() {
            if inliner.is_recursive(id) { tidy(function, passes) } else { function.renumber() }
        }
        Summary { weight: inline::weight(function, id), trimmed }
    });
}

/// The last passes, once counts are explicit.
pub(crate) fn finish(function: &mut Function, passes: Passes) {
    tidy(function, passes);
    if passes.has(Pass::Select) && select::pick(function) {
        sweep(function, passes);
    }
    if passes.has(Pass::Unroll) && unroll::unroll(function) {
        sweep(function, passes);
    }
}

/// Clears up after a pass that leaves nothing to simplify.
fn sweep(function: &mut Function, passes: Passes) {
    order(function);
    shrink(function, &Flow::new(function), passes);
    function.renumber();
}

/// Says whether it opened up more to simplify.
fn shrink(function: &mut Function, flow: &Flow, passes: Passes) -> bool {
    let uses = if passes.has(Pass::Dead) { dead::remove_dead(function, flow) } else { function.use_counts() };
    let has_more = passes.has(Pass::Merge) && merge::merge_blocks(function, &uses);
    order(function);
    has_more
}

/// The passes that look at one function alone. They leave its blocks in order, and its values numbered in order.
fn tidy(function: &mut Function, passes: Passes) {
    order(function);
    for round in 1..=MOST_ROUNDS {
        let flow = Flow::new(function);
        let mut goes_on = passes.has(Pass::Simplify) && simplify::simplify(function, &flow);
        goes_on |= shrink(function, &flow, passes);
        if round < MOST_ROUNDS && passes.has(Pass::Thread) && thread::thread_jumps(function) {
            order(function);
        } else if !goes_on {
            break;
        }
    }
    function.renumber();
}
