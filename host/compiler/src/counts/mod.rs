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
pub(crate) use ownership::Signatures;

/// Fails with a function that keeps too many references alive at once for the budget.
pub(crate) fn count(
    module: &mut Module,
    groups: &[Component],
    signatures: &mut Signatures,
    budget: usize,
    optimises: bool,
) -> Result<(), FuncId> {
    let ids = || groups.iter().flat_map(|group| &group.nodes).copied();
    ids().for_each(|id| order(&mut module.functions[id]));
    groups.iter().for_each(|group| signatures.infer(module, group));
    let repeated = expand::repeated(module, groups);
    let mut unique_results = vec![Vec::new(); module.functions.len()];
    for id in ids() {
        let function = &mut module.functions[id];
        if function.values.iter().any(|kind| kind.is_ref()) {
            let flow = Flow::new(function);
            let holds =
                ownership::holds(function, FuncId(id as u32), &flow, signatures, budget).ok_or(FuncId(id as u32))?;
            insert::insert(function, &flow, &holds, signatures, budget).ok_or(FuncId(id as u32))?;
            if optimises {
                unique_results[id] = unique::answer_tests(function, &flow, signatures, &unique_results);
            }
        }
        expand::expand(function, &module.heaps, optimises && repeated[id], optimises);
    }
    Ok(())
}
