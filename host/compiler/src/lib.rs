//! Compiles Hanki source to a WebAssembly component. It does no I/O: files come in through [`Sources`].
//!
//! `syntax → resolve → check → lower → optimise → counts → emit`; `docs/architecture.md` walks through them.

mod check;
mod counts;
mod diagnostic;
mod emit;
mod graph;
pub mod hack;
mod ir;
mod link;
mod lower;
mod manifest;
mod optimise;
mod passes;
mod pipeline;
mod reference;
mod resolve;
mod source;
mod syntax;
mod threads;

use hanki_abi::{Hackable, Interface, Manifest};

use diagnostic::Problem;
pub use diagnostic::{Code, Diagnostic, Diagnostics, Location, Severity};
pub use passes::{Pass, Passes};
pub use reference::{ReferenceItem, ReferenceModule, library_reference};
use resolve::program::{Item, Program, TraitKind};
pub use source::{MAX_SOURCE_BYTES, NoSources, Required, Source, SourceError, Sources};

/// The stages recurse on trees whose height is limited; this holds the tallest, whatever thread calls.
const STACK_BYTES: usize = 128 << 20;

/// Parses and checks a file and all that it uses.
pub fn check(entry: Source, sources: &dyn Sources, purpose: Purpose) -> Result<Checked, Diagnostics> {
    on_large_stack(|| {
        let mut problems = Vec::new();
        let program = resolve::resolve(entry, sources, purpose, &mut problems);
        Checked::new(program, problems, purpose)
    })
}

/// What a file offers, from its declarations alone. So two files may require each other.
pub fn outline(entry: Source, sources: &dyn Sources) -> Result<Manifest, Diagnostics> {
    on_large_stack(|| {
        let mut problems = Vec::new();
        let program = resolve::declarations(entry, sources, &mut problems);
        if problems.iter().any(Problem::is_error) {
            return Err(Diagnostics::locate(problems, &program.files));
        }
        Ok(manifest::Outline::of(&program, Purpose::Module, &Target::NO_WAY_IN, None).manifest)
    })
}

fn on_large_stack<T>(work: impl FnOnce() -> T) -> T {
    // The caller may be on a stack that `stacker` does not know, where it cannot tell how much is left.
    stacker::grow(STACK_BYTES, work)
}

/// What the checked source is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Its `pub` functions and its `main!`.
    #[default]
    Module,
    /// The `test` blocks and doctests of the entry file, which become [`Manifest::tests`].
    Tests,
}

/// A program with no errors in its names, types or effects.
pub struct Checked {
    /// Always there until it is dropped.
    program: Option<Program>,
    purpose: Purpose,
    warnings: Diagnostics,
}

impl Checked {
    pub fn warnings(&self) -> &Diagnostics {
        &self.warnings
    }

    /// The exports, externs and actors of the entry file. No export has a way in yet.
    pub fn manifest(&self) -> Manifest {
        on_large_stack(|| manifest::Outline::of(self.program(), Purpose::Module, &Target::NO_WAY_IN, None).manifest)
    }

    /// The module interface of that name in the entry file.
    pub fn interface(&self, name: &str) -> Result<Interface, Diagnostics> {
        self.stage(|program| {
            let entry = program.module(program.entry);
            let is_interface = |item: &Item| {
                matches!(item, Item::Trait(id) if matches!(program.trait_def(*id).kind, TraitKind::Interface | TraitKind::Extern))
            };
            if let Some(Item::Trait(id)) = entry.scope.items.get(name).filter(|item| is_interface(item)) {
                return program.interface(*id).map_err(|mut problems| problems.swap_remove(0));
            }
            let others = entry.scope.items.iter().filter(|(_, item)| is_interface(item)).map(|(name, _)| name.as_str());
            let help = resolve::names::suggest(name, others).unwrap_or("it must be a trait whose methods take no `self`".into());
            let start = source::Span { file: entry.file, ..Default::default() };
            Err(Problem::new(Code::UnknownName, start, format!("this file has no module interface `{name}`")).help(help))
        })
    }

    /// Finds the errors that only show once generic code is instantiated, in every function, without making code.
    pub fn verify(&self) -> Result<(), Diagnostics> {
        self.stage(lower::doors::verify)
    }

    pub fn build(&self, options: &BuildOptions) -> Result<Built, Diagnostics> {
        self.stage(|program| pipeline::build(program, self.purpose, options))
    }

    /// The low-level form of what [`Checked::build`] would write, for people who work on the compiler.
    pub fn listing(&self, options: &BuildOptions) -> Result<String, Diagnostics> {
        self.stage(|program| pipeline::listing(program, options))
    }

    fn new(program: Program, mut problems: Vec<Problem>, purpose: Purpose) -> Result<Checked, Diagnostics> {
        check::check_program(&program, &mut problems);
        if problems.iter().any(Problem::is_error) {
            return Err(Diagnostics::locate(problems, &program.files));
        }
        Ok(Checked { warnings: Diagnostics::locate(problems, &program.files), program: Some(program), purpose })
    }

    fn program(&self) -> &Program {
        self.program.as_ref().expect("it is taken only when dropped")
    }

    fn stage<T>(&self, run: impl FnOnce(&Program) -> Result<T, Problem>) -> Result<T, Diagnostics> {
        on_large_stack(|| run(self.program()))
            .map_err(|problem| Diagnostics::locate(vec![problem], &self.program().files))
    }
}

impl Drop for Checked {
    /// Dropping a tree recurses too.
    fn drop(&mut self) {
        on_large_stack(|| drop(self.program.take()));
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BuildOptions {
    pub target: Target,
    /// Counts allocated blocks, spoils freed ones, and exports `hanki:plugin/leaks`.
    pub check_leaks: bool,
    /// Leaves out every optimisation, to compare answers with.
    pub unoptimised: bool,
    /// Keeps the source in the manifest, for reflection.
    pub hackable: Option<Hackable>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Target {
    /// A file for any host: each function has a typed export and a wire entry, externs are typed imports,
    /// and a module with no effects imports nothing.
    #[default]
    Portable,
    /// As `Portable`, but for a Hanki host of any release, so even a module with no effects reports its faults' messages.
    Stored,
    /// Code for a Hanki host that is about to run it, with only these ways in, so that it loads sooner. A name that
    /// the module does not export is ignored. Externs are called through `hanki:plugin/modules`, and
    /// the ways in are `hanki:plugin/direct-calls`.
    Hosted { typed: Vec<String>, wire: Vec<String>, main: bool },
    /// A `wasi:cli` command that runs `main!`, for hosts that do not know `wit/`.
    Wasi,
    /// For a Hanki host, with a way into each binding that a hackable module has had replaced, and into nothing else.
    Replacements,
    /// For a Hanki host, with a way into the text of a [`hack::Probe`] alone.
    Probe,
}

impl Target {
    const NO_WAY_IN: Target = Target::Hosted { typed: Vec::new(), wire: Vec::new(), main: false };
}

pub struct Built {
    /// It holds the manifest and the trace table as custom sections.
    pub component: Vec<u8>,
    pub manifest: Manifest,
}
