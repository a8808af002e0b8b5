//! From files to a [`Program`]: follows `use`, declares every item, and resolves the types in signatures.

mod actors;
pub(crate) mod attributes;
pub(crate) mod bounds;
mod declare;
mod edits;
mod impls;
pub(crate) mod library;
mod load;
pub(crate) mod names;
pub(crate) mod program;
pub(crate) mod required;
pub(crate) mod shape;
mod show;
mod signature;
pub(crate) mod types;
pub(crate) mod written;

use crate::Purpose;
use crate::diagnostic::Problem;
use crate::source::{FileId, Source, Sources};
use library::library;
pub(crate) use load::relative_path;
use program::{Layered, ModuleId, Program};

pub(crate) fn resolve(entry: Source, sources: &dyn Sources, purpose: Purpose, problems: &mut Vec<Problem>) -> Program {
    resolve_with(entry, &[], sources, purpose, problems)
}

/// `declarations` stand in for the entry file's of the same names, or add to them.
pub(crate) fn resolve_with(
    entry: Source,
    declarations: &[String],
    sources: &dyn Sources,
    purpose: Purpose,
    problems: &mut Vec<Problem>,
) -> Program {
    let mut program = loaded(entry, declarations, sources, problems);
    program.settings = sources.settings();
    for file in (library().files.len() as u32..program.files.len() as u32).map(FileId) {
        let own = program.modules.own.partition_point(|module| module.file <= file) - 1;
        let module = ModuleId(program.modules.own_ids().start + own as u32);
        required::read(&mut program, module, file, sources, problems);
    }
    let doctests = if purpose == Purpose::Tests { load::doctests(&mut program, sources, problems) } else { Vec::new() };
    declare::declare(&mut program, doctests, problems);
    program
}

/// A program whose bodies will not be checked, so that nothing it requires need be read.
pub(crate) fn declarations(entry: Source, sources: &dyn Sources, problems: &mut Vec<Problem>) -> Program {
    let mut program = loaded(entry, &[], sources, problems);
    declare::declare(&mut program, Vec::new(), problems);
    program
}

fn loaded(entry: Source, declarations: &[String], sources: &dyn Sources, problems: &mut Vec<Problem>) -> Program {
    fn over<T>(layer: &'static Layered<T>) -> Layered<T> {
        Layered { first: layer.first, library: &layer.own, own: Vec::new(), moved: Vec::new() }
    }
    let library = library();
    let mut program = Program {
        base: Some(library),
        files: library.files.clone(),
        modules: over(&library.modules),
        datas: over(&library.datas),
        functions: over(&library.functions),
        traits: over(&library.traits),
        impls: over(&library.impls),
        known: library.known,
        declarations: declarations.into(),
        ..Program::default()
    };
    program.entry = load::program(&mut program, entry, sources, problems);
    program
}
