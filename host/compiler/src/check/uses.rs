//! What shows only across functions: constants that depend on themselves, and what generic code needs of its types.

use foldhash::{HashMap, HashSet};

use crate::diagnostic::{Code, Problem};
use crate::resolve::bounds::Required;
use crate::resolve::program::{FunctionId, Program, Role, TraitId};
use crate::resolve::types::Ty;
use crate::source::Span;

/// What one body uses.
#[derive(Default)]
pub(super) struct Uses {
    /// The constants and functions that it may run itself, which leaves out those in its closures.
    pub runs: Vec<FunctionId>,
    /// Its calls of the user's generic functions, with their type arguments.
    pub instantiates: Vec<(FunctionId, Vec<Ty>, Span)>,
    /// The types, with parameters in them, that it compares, hashes or shows.
    pub needs: Vec<(Ty, TraitId)>,
}

/// `uses` has an element for each of the user's functions.
pub(super) fn check(program: &Program, uses: &[Uses], problems: &mut Vec<Problem>) {
    report_cycles(program, uses, problems);
    report_needs(program, uses, problems);
}

fn report_cycles(program: &Program, uses: &[Uses], problems: &mut Vec<Problem>) {
    let first = program.functions.own_ids().start;
    let edges = |node: usize| uses[node].runs.iter().filter_map(|id| Some(id.0.checked_sub(first)? as usize)).collect();
    for group in crate::graph::components(uses.len(), edges).iter().filter(|group| group.is_cycle) {
        let members = group.nodes.iter().map(|node| program.function(FunctionId(first + *node as u32)));
        if let Some(constant) = members.filter(|member| member.role == Role::Const).min_by_key(|member| member.span()) {
            problems.push(Problem::new(
                Code::Cycle,
                constant.span(),
                format!("the value of `{}` depends on itself", constant.name()),
            ));
        }
    }
}

/// A type parameter needs no bound for a structural trait, so the need passes up to the call that supplies the type.
fn report_needs(program: &Program, uses: &[Uses], problems: &mut Vec<Problem>) {
    let mut callers: HashMap<FunctionId, Vec<_>> = HashMap::default();
    let mut waiting = Vec::new();
    for (caller, uses) in program.functions.own_ids().map(FunctionId).zip(uses) {
        uses.instantiates
            .iter()
            .for_each(|(callee, types, span)| callers.entry(*callee).or_default().push((caller, types, *span)));
        waiting.extend(uses.needs.iter().map(|(ty, bound)| (caller, ty, *bound)));
    }
    let mut seen = HashSet::default();
    while let Some((function, ty, bound)) = waiting.pop() {
        ty.any(&mut |part| {
            if let Ty::Param(index) = *part
                && seen.insert((function, index, bound))
            {
                for &(caller, types, span) in callers.get(&function).into_iter().flatten() {
                    let Some(given) = types.get(index as usize) else { continue };
                    problems.extend(
                        program.unmet(&Required { ty: given.clone(), bound, span }, &program.function(caller).generics),
                    );
                    waiting.push((caller, given, bound));
                }
            }
            false
        });
    }
}
