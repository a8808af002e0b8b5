//! Makes reference counts explicit, in the manner of Perceus (Reinking and others, 2021): an owned reference is released
//! right after its last use, and is moved rather than copied where that use takes ownership. Parameters, and what is
//! read out of other values, are borrowed wherever they can be.
//!
//! Afterwards no value is a reference: there are only addresses, loads, stores and calls.

mod expand;
mod insert;
mod ownership;
mod unique;

use crate::graph::Component;
use crate::ir::flow::{Flow, order};
use crate::ir::{FuncId, Module};
use crate::passes::{Pass, Passes};
use crate::{optimise, threads};
pub(crate) use ownership::Signatures;

/// The functions' blocks must be in order. Fails with one that keeps too many references alive at once for the budget.
pub(crate) fn count(
    module: &mut Module,
    groups: &[Component],
    signatures: &mut Signatures,
    budget: usize,
    passes: Passes,
) -> Result<(), FuncId> {
    groups.iter().for_each(|group| signatures.infer(module, group));
    let is_repeated = expand::repeated(module, groups);
    let results = threads::callees_first(&mut module.functions, groups, |id, function, earlier| {
        let mut unique = Vec::new();
        if function.values.iter().any(|kind| kind.is_ref()) {
            let flow = Flow::new(function);
            let holds = ownership::holds(function, id, &flow, signatures, budget)?;
            insert::insert(function, &flow, &holds, signatures, budget)?;
            if passes.has(Pass::Unique) {
                let results = |callee| earlier.get(callee).and_then(|(_, found)| Option::as_deref(found?));
                let results = |callee| results(callee).unwrap_or_default();
                unique = unique::answer_tests(function, &flow, signatures, &results);
                if passes.has(Pass::Peel) && optimise::peel(function) {
                    order(function);
                    let flow = Flow::new(function);
                    unique = unique::answer_tests(function, &flow, signatures, &results);
                }
            }
        }
        let hot =
            if passes.has(Pass::Release) { expand::hot_blocks(function, is_repeated[id.index()]) } else { Vec::new() };
        expand::expand(function, &module.heaps, &hot);
        Some(unique)
    });
    results.into_iter().try_for_each(|(id, unique)| unique.map(drop).ok_or(id))
}
