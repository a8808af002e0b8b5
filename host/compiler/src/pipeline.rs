//! The stages from a checked program to a component.

use crate::diagnostic::{Code, Problem};
use crate::emit::{self, EmitError};
use crate::graph::{Component, components};
use crate::ir::validate::validate;
use crate::ir::{FuncId, Kind, Module};
use crate::lower::{Lowered, doors};
use crate::resolve::program::Program;
use crate::source::Span;
use crate::{BuildOptions, Built, Checked, Diagnostics, Pass, Passes, Purpose, check, counts, optimise, threads};

impl Checked {
    /// Like [`Checked::build`], with just these optimisations.
    pub fn build_with(&self, options: &BuildOptions, passes: Passes) -> Result<Built, Diagnostics> {
        self.stage(|program| build_with(program, self.purpose, options, passes))
    }
}

fn passes_of(options: &BuildOptions) -> Passes {
    if options.unoptimised { Passes::NONE } else { Passes::ALL }
}

pub(crate) fn build(program: &Program, purpose: Purpose, options: &BuildOptions) -> Result<Built, Problem> {
    build_with(program, purpose, options, passes_of(options))
}

fn build_with(program: &Program, purpose: Purpose, options: &BuildOptions, passes: Passes) -> Result<Built, Problem> {
    let (mut lowered, manifest) = check::ahead::beside(program, || doors::lower(program, purpose, options, passes))?;
    let finish = |lowered: &mut Lowered| {
        let reached = prepare(lowered, options, passes)?;
        if passes.has(Pass::Pack) {
            emit::choose_pairs(&mut lowered.module, &reached);
        }
        let (core, table) = emit::core_module(&lowered.module, &reached)?;
        emit::component(core, &lowered.world, &manifest, &table)
    };
    let entry = Span { file: program.module(program.entry).file, ..Span::default() };
    let component = finish(&mut lowered).map_err(|error| match error {
        EmitError::TooLarge(id) => {
            let message = format!("`{}` is too large to compile", lowered.module.functions[id.index()].name);
            Problem::new(Code::TooLarge, lowered.origins[id.index()], message)
                .help("split it into smaller functions, with fewer variables each")
        }
        EmitError::Internal(what) => Problem::new(Code::Internal, entry, format!("the compiler has a fault: {what}")),
    })?;
    Ok(Built { component, manifest })
}

/// The low-level form as it is about to be written.
pub(crate) fn listing(program: &Program, options: &BuildOptions) -> Result<String, Problem> {
    let (mut lowered, _) = doors::lower(program, Purpose::Module, options, passes_of(options))?;
    Ok(match prepare(&mut lowered, options, passes_of(options)) {
        Ok(reached) => reached.iter().map(|id| format!("f{} {}", id.0, lowered.module.functions[id.index()])).collect(),
        Err(error) => format!("{error:?}"),
    })
}

/// Optimises and counts all that the exports reach, and gives the functions that are left.
fn prepare(lowered: &mut Lowered, options: &BuildOptions, passes: Passes) -> Result<Vec<FuncId>, EmitError> {
    let Lowered { module, frames, budget, .. } = lowered;
    let check = |module: &Module, groups: &[Component], stage: &str| {
        let ids = groups.iter().flat_map(|group| &group.nodes).filter(|_| options.check_leaks);
        ids.into_iter()
            .try_for_each(|id| validate(module, &module.functions[*id]))
            .map_err(|rule| EmitError::Internal(format!("after {stage}, {rule}")))
    };
    let (mut is_done, mut signatures, mut has_machines) =
        (vec![false; module.functions.len()], counts::Signatures::new(module), false);
    // Counting adds calls of the functions that release blocks, so it goes round until nothing new is reached.
    loop {
        // Those call each other in chains as long as the chains of types, and are taken all at once.
        let releases = is_done.contains(&true);
        let groups = call_groups(module, &reach(module, &is_done, releases));
        if groups.is_empty() && std::mem::replace(&mut has_machines, true) {
            return Ok(reach(module, &[], false));
        } else if groups.is_empty() {
            emit::keep_frames_on_heap(module, &call_groups(module, &reach(module, &[], false)), *frames, *budget)
                .map_err(EmitError::TooLarge)?;
            continue;
        }
        check(module, &groups, "lowering")?;
        for group in groups.iter().filter(|group| group.is_cycle) {
            let is_deep = group.nodes.iter().any(|id| module.functions[*id].is_deep);
            group.nodes.iter().for_each(|id| module.functions[*id].is_deep = is_deep);
        }
        optimise::optimise(module, &groups, frames, passes);
        let groups = call_groups(module, &reach(module, &is_done, releases));
        check(module, &groups, "optimising")?;
        counts::count(module, &groups, &mut signatures, *budget * 4, passes).map_err(EmitError::TooLarge)?;
        let mut is_new = vec![false; is_done.len()];
        groups.iter().flat_map(|group| &group.nodes).for_each(|id| (is_done[*id], is_new[*id]) = (true, true));
        let counted: Vec<_> = module.functions.iter_mut().zip(is_new).filter(|(_, is_new)| *is_new).collect();
        let size = counted.iter().map(|(function, _)| function.size()).sum();
        threads::each(counted.into_iter(), size, |(function, _)| optimise::finish(function, passes));
        check(module, &groups, "counting")?;
    }
}

/// The functions that the exports reach, but for those marked. With `releases`, also those that counting may call.
fn reach(module: &Module, skipped: &[bool], releases: bool) -> Vec<FuncId> {
    let mut seen = vec![false; module.functions.len()];
    let mut stack: Vec<FuncId> = module.exports.iter().map(|(_, id)| *id).collect();
    while let Some(id) = stack.pop() {
        if !std::mem::replace(&mut seen[id.index()], true) {
            let function = &module.functions[id.index()];
            function.callees().for_each(|callee| stack.push(callee));
            for kind in function.values.iter().filter(|_| releases) {
                if let Kind::Ref(heap) = kind {
                    stack.push(module.heaps[heap.index()].function);
                }
            }
        }
    }
    (0..seen.len()).filter(|id| seen[*id] && skipped.get(*id) != Some(&true)).map(|id| FuncId(id as u32)).collect()
}

/// These functions, grouped by their cycles of calls, callees first. `ids` are sorted.
fn call_groups(module: &Module, ids: &[FuncId]) -> Vec<Component> {
    let callees = |node: usize| {
        module.functions[ids[node].index()].callees().filter_map(|callee| ids.binary_search(&callee).ok()).collect()
    };
    let mut groups = components(ids.len(), callees);
    groups.iter_mut().flat_map(|group| &mut group.nodes).for_each(|node| *node = ids[*node].index());
    groups
}
