//! Compiling a hackable module again from its [`Picture`]: with other bindings, or with text to evaluate in its scope.

mod directory;
mod probe;
mod variables;

use hanki_abi::{Hackable, Manifest, ModuleSettings, Picture};

pub use directory::{Directory, Scope};
pub use probe::{Asked, Probe, Probed};
pub use variables::{Value, Variable};

use crate::diagnostic::{Diagnostics, Problem};
use crate::resolve::program::{ModuleId, Program};
use crate::source::{Required, Source, SourceError, Sources};
use crate::syntax::{ast, snippet};
use crate::{Checked, Purpose, on_large_stack, resolve};

/// Checks a module as its picture now has it. `others` finds what its changes use or require besides.
pub fn revise(picture: &Picture, others: &dyn Sources) -> Result<Checked, Diagnostics> {
    on_large_stack(|| {
        let mut problems = Vec::new();
        Checked::new(resolved(picture, others, &mut problems), problems, Purpose::Module)
    })
}

/// What is typed at a prompt.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Input {
    /// A block, a bracket or a string is still open.
    Unfinished,
    /// With the names that it declares: `rate`, `Point`, `Point.length`.
    Declarations(Vec<String>),
    Statements,
}

impl Input {
    pub fn of(text: &str) -> Input {
        on_large_stack(|| match snippet::survey(&crate::source::cleaned(text)) {
            (true, _) => Input::Unfinished,
            (_, Some(items)) => Input::Declarations(items.iter().flat_map(names).collect()),
            (_, None) => Input::Statements,
        })
    }
}

fn names(item: &ast::Item) -> Vec<String> {
    match item {
        ast::Item::Impl(of) => {
            of.methods.iter().map(|method| format!("{}.{}", of.subject().1, method.name.text)).collect()
        }
        _ => item.name().into_iter().collect(),
    }
}

fn resolved(picture: &Picture, others: &dyn Sources, problems: &mut Vec<Problem>) -> Program {
    let sources = Remembered { picture, others };
    let entry = picture.files.first().map_or(Source::new("", ""), |(path, text)| Source::new(path, &**text));
    let mut program = resolve::resolve_with(entry, &picture.declarations, &sources, Purpose::Module, problems);
    if !problems.iter().any(Problem::is_error) {
        picture.replacements.iter().for_each(|replacement| program.apply(replacement, &sources, problems));
    }
    program.replacements = picture.replacements.clone();
    program
}

/// All that it takes to compile a program again. Hooks and entries are for the stages that make them to fill in.
pub(crate) fn picture(program: &Program, mode: Hackable) -> Picture {
    let modules = program.used_modules();
    let file = |module: &ModuleId| &program.file(program.module(*module).file).source;
    let uses = modules.iter().flat_map(|user| {
        program.module(*user).ast.items.iter().filter_map(|item| {
            let ast::Item::Use(parts) = item else { return None };
            let used = (*program.module(*user).scope.modules.get(&parts.last()?.text)?)?;
            Some((file(user).path.clone(), resolve::relative_path(parts), file(&used).path.clone()))
        })
    });
    let mut identities: Vec<&Required> = program.requirements.iter().map(|of| &of.module).collect();
    identities.sort_by_key(|module| module.identity);
    identities.dedup_by_key(|module| module.identity);
    let requires = program.required_paths.iter().filter_map(|((user, path), position)| {
        let identity = program.requirements[(*position)? as usize].module.identity;
        Some((file(user).path.clone(), path.clone(), identities.iter().position(|it| it.identity == identity)? as u32))
    });
    let mut requires: Vec<_> = requires.collect();
    requires.sort_unstable();
    Picture {
        mode,
        files: modules.iter().map(file).map(|source| (source.path.clone(), source.text.as_str().into())).collect(),
        uses: uses.collect(),
        requires,
        required: identities.iter().map(|module| Manifest::clone(&module.manifest)).collect(),
        settings: program.settings.clone(),
        declarations: program.declarations.clone(),
        replacements: program.replacements.clone(),
        hooks: Vec::new(),
    }
}

struct Remembered<'a> {
    picture: &'a Picture,
    others: &'a dyn Sources,
}

impl Sources for Remembered<'_> {
    fn read(&self, user: &str, relative: &str) -> Result<Source, SourceError> {
        let used = self.picture.uses.iter().find(|(from, written, _)| from == user && written == relative);
        let file = used.and_then(|(_, _, used)| self.picture.files.iter().find(|(path, _)| path == used));
        file.map_or_else(|| self.others.read(user, relative), |(path, text)| Ok(Source::new(path, &**text)))
    }

    fn require(&self, user: &str, path: &str) -> Result<Required, SourceError> {
        let Picture { requires, required, .. } = self.picture;
        let known = requires.iter().find(|(from, written, _)| from == user && written == path);
        match known.and_then(|(_, _, identity)| Some((*identity, required.get(*identity as usize)?.clone()))) {
            Some((identity, manifest)) => Ok(Required { identity, manifest: manifest.into() }),
            None => self
                .others
                .require(user, path)
                .map(|new| Required { identity: new.identity + required.len() as u32, ..new }),
        }
    }

    fn settings(&self) -> ModuleSettings {
        self.picture.settings.clone()
    }
}
