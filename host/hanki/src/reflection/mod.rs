//! Hackable mode. It has no evaluator of its own: a change is compiled into the module's source and reloaded, and text to
//! evaluate is compiled into a companion of the module, which runs on a copy of its state.

mod environment;
mod prompt;
pub(crate) mod running;
mod tools;

use std::sync::Arc;

use hanki_abi::{Hackable, Picture};
use hanki_compiler::hack::{Asked, Directory};
use hanki_compiler::{Diagnostics, MAX_SOURCE_BYTES};

pub use environment::{Environment, ReflectError};
pub use prompt::{Prompt, PromptError};
pub(crate) use running::Revisions;
pub(crate) use tools::Tools;

use crate::actors::Actor;
use crate::budget::{Hold, Resource};
use crate::call::{self, Frame};
use crate::code::{self, Tier, Wanted};
use crate::engine::stack;
use crate::error::Stop;
use crate::module::{Change, Funding, Instance, State, Version};
use crate::owner::Owner;
use crate::{Compiled, Module, ModuleLoadError};
use tools::{Built, Question};

/// A hackable module, as it is just now.
pub(crate) struct Mirror {
    owner: Arc<Owner>,
    /// What it was loaded or last reloaded with.
    base: Arc<Version>,
    /// That, or the companion that has its latest replacements.
    latest: Arc<Version>,
    /// `None` for the caller's own program, which cannot be reloaded under it.
    module: Option<Module>,
}

/// Why reflection did nothing.
pub(crate) enum Refusal {
    NotHackable,
    Unknown(String),
    Rejected(Diagnostics),
    Unloadable(ModuleLoadError),
    Stopped(Stop),
}

impl Refusal {
    pub fn unloaded() -> Refusal {
        Refusal::Unknown("the module was unloaded".into())
    }
}

impl From<Stop> for Refusal {
    fn from(stop: Stop) -> Refusal {
        Refusal::Stopped(stop)
    }
}

impl From<ModuleLoadError> for Refusal {
    fn from(error: ModuleLoadError) -> Refusal {
        Refusal::Unloadable(error)
    }
}

impl Mirror {
    pub fn of(module: &Module) -> Result<Mirror, Refusal> {
        Mirror::new(module.owner().clone(), module.version().ok_or_else(Refusal::unloaded)?, Some(module.clone()))
    }

    /// A component can bring a picture of its own, which would let it run the compiler in a host that never meant it to.
    pub fn of_running(state: &State) -> Result<Mirror, Refusal> {
        let terms = &state.owner.terms;
        if terms.hackable.is_none() && terms.loading.is_none() {
            return Err(Refusal::NotHackable);
        }
        Mirror::new(state.owner.clone(), Revisions::base(&state.version), None)
    }

    fn new(owner: Arc<Owner>, base: Arc<Version>, module: Option<Module>) -> Result<Mirror, Refusal> {
        let latest = base.revisions.latest().unwrap_or_else(|| base.clone());
        latest.compiled.code.hackable.as_ref().ok_or(Refusal::NotHackable)?;
        Ok(Mirror { owner, base, latest, module })
    }

    pub fn directory(&self) -> Result<&Directory, Refusal> {
        let known = &self.kept().directory;
        if known.get().is_none() {
            let latest = self.latest.clone();
            let directory =
                self.compiling(move |tools| (tools.directory)(picture(&latest)).map_err(Refusal::Rejected))?;
            known.get_or_init(|| directory);
        }
        Ok(known.get().expect("it was just made"))
    }

    pub fn bindings(&self, path: &str) -> Result<Vec<String>, Refusal> {
        Ok(self.directory()?.at(path).map_err(Refusal::Unknown)?.bindings.clone())
    }

    /// The wire form of an expression's value, or of its text.
    pub fn eval(&self, path: &str, source: &str, asked: Asked) -> Result<Vec<u8>, Refusal> {
        let path = self.directory()?.at(path).map_err(Refusal::Unknown)?.path.clone();
        let (built, version) = self.probe(Question::new(path, self.within_limit(source)?, self.actor(), asked))?;
        self.run(&built, &version, |instance| {
            Ok(instance.call_entry(built.entry, &[])?[hanki_abi::wire::OK.len()..].to_vec())
        })
    }

    pub fn set(&self, path: &str, name: &str, source: &str) -> Result<(), Refusal> {
        self.change(|mirror, picture| {
            let directory = mirror.directory()?;
            let scope = directory.at(path).map_err(Refusal::Unknown)?;
            let (binding, obstacle) = directory.binding(scope, name).map_err(Refusal::Unknown)?;
            if let (Some(obstacle), None) = (obstacle, &mirror.module) {
                let why = format!("a running program cannot replace its own `{name}`, because {obstacle}; in a module that it loads, it can");
                return Err(ModuleLoadError::DlopenFailed(why).into());
            }
            picture.replace(binding, mirror.within_limit(source)?);
            Ok(())
        })
    }

    /// Compiles an edited picture and puts it to work. Edits take turns, so that none is lost.
    fn change(&self, edit: impl FnOnce(&Mirror, &mut Picture) -> Result<(), Refusal>) -> Result<(), Refusal> {
        if self.mode() != Hackable::Full {
            return Err(Refusal::NotHackable);
        }
        let _turn = running::Editing::begin(&self.owner)?;
        let now = match &self.module {
            Some(module) => Mirror::of(module)?,
            None => Mirror::new(self.owner.clone(), self.base.clone(), None)?,
        };
        let mut edited = picture(&now.latest).clone();
        edit(&now, &mut edited)?;
        now.adopt(edited)
    }

    fn adopt(&self, picture: Picture) -> Result<(), Refusal> {
        let (owner, old) = (self.owner.clone(), self.base.compiled.clone());
        let wanted = self.module.as_ref().map(|module| module.wanted().clone());
        // Only a module's calls can be begun again.
        let tier = if wanted.is_some() { Tier::Any(owner.terms.limits.timeout) } else { Tier::Optimised };
        let compiled = self.compiling(move |tools| {
            let wasm = (tools.revise)(&owner.terms.host, &picture, &old.sources(&owner), wanted.as_ref())?;
            Ok(code::derive(&owner.terms.host, &old, &wasm, &wanted.unwrap_or(Wanted::Main), tier)?)
        })?;
        let Some(module) = &self.module else {
            self.base.revisions.advance(self.companion(compiled)?);
            return Ok(());
        };
        if module.version().is_none_or(|current| !current.compiled.is_same_as(&self.base.compiled)) {
            return Err(ModuleLoadError::cannot_load(compiled.name(), "it was reloaded meanwhile; try again").into());
        }
        let charge = Some(self.charge(&compiled)?);
        Ok(module.replace(compiled, Change { charge, ..Change::default() }).map(drop)?)
    }

    fn probe(&self, question: Question) -> Result<(Built, Arc<Version>), Refusal> {
        let (owner, latest) = (self.owner.clone(), self.latest.clone());
        let (built, compiled) = self.compiling(move |tools| {
            let (host, old) = (&owner.terms.host, &latest.compiled);
            let (built, wasm) = (tools.probe)(host, picture(&latest), &old.sources(&owner), &question)?;
            Ok((built, code::derive(host, old, &wasm, &Wanted::Main, Tier::Optimised)?))
        })?;
        Ok((built, self.companion(compiled)?))
    }

    /// Runs a probe on an instance that is thrown away. It has the module's limits, beside the module's own use of them.
    fn run<R>(
        &self,
        built: &Built,
        version: &Arc<Version>,
        call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>,
    ) -> Result<R, Refusal> {
        let (owner, terms) = (&self.owner, &self.owner.terms);
        let frame = Frame::new(&owner.cancellations, terms.limits.timeout);
        Ok(stack::with_room(|| {
            frame.admit()?;
            frame.run(|| {
                let mut instance = Instance::new(owner, version, Funding::Limit(&terms.above.child(&terms.limits)))?;
                if let (Some(entry), Some(root), Some(kind)) = (built.restore, self.root(), self.actor()) {
                    root.copy_state(&mut instance, entry, &self.base.compiled.code.actors[kind].layout)?;
                }
                instance.run(call)
            })
        })?)
    }

    fn companion(&self, compiled: Compiled) -> Result<Arc<Version>, Refusal> {
        let charge = self.charge(&compiled)?;
        Ok(Version::companion(&self.base, &self.owner, compiled, charge)?)
    }

    fn charge(&self, compiled: &Compiled) -> Result<Arc<Hold>, ModuleLoadError> {
        let payer = if self.module.is_some() { &self.owner.terms.above } else { &self.owner.budget };
        payer
            .hold(Resource::Memory, compiled.code.size)
            .map(Arc::new)
            .map_err(|why| ModuleLoadError::cannot_load(compiled.name(), why))
    }

    /// Compiling cannot be interrupted, so it counts against the module and leaves the caller free to meet its deadline.
    fn compiling<R: Send + 'static>(
        &self,
        work: impl FnOnce(&Tools) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        let name = self.base.compiled.name();
        let tools = code::compiler(&self.owner.terms.host, name)?.reflection;
        let place =
            self.owner.budget.hold(Resource::Compilations, 1).map_err(|why| ModuleLoadError::cannot_load(name, why))?;
        call::detached(move || (work(tools), drop(place)).0)?
    }

    fn within_limit<'a>(&self, source: &'a str) -> Result<&'a str, Refusal> {
        let picture = picture(&self.latest);
        let files = picture.files.iter().map(|(_, text)| text);
        let texts = files.chain(&picture.declarations).chain(picture.replacements.iter().map(|it| &it.source));
        if texts.map(String::len).sum::<usize>() + source.len() > MAX_SOURCE_BYTES {
            let why =
                format!("with this text, the module would have more than {} MiB of source", MAX_SOURCE_BYTES >> 20);
            return Err(ModuleLoadError::DlopenFailed(why).into());
        }
        Ok(source)
    }

    fn mode(&self) -> Hackable {
        picture(&self.latest).mode.min(self.owner.terms.hackable.unwrap_or(Hackable::Full))
    }

    fn kept(&self) -> &Kept {
        self.latest.compiled.code.hackable.as_ref().expect("only hackable code has a mirror")
    }

    fn root(&self) -> Option<&Arc<Actor>> {
        self.module.as_ref()?.root()
    }

    /// The position in the manifest of the module's own actor.
    fn actor(&self) -> Option<usize> {
        self.root().and(self.base.compiled.bound.actor?)
    }
}

/// What hackable code has besides.
pub(crate) struct Kept {
    pub picture: Picture,
    /// Made on first use.
    directory: std::sync::OnceLock<Directory>,
}

impl From<Picture> for Kept {
    fn from(picture: Picture) -> Kept {
        Kept { picture, directory: Default::default() }
    }
}

fn picture(version: &Version) -> &Picture {
    &version.compiled.code.hackable.as_ref().expect("only hackable code has a mirror").picture
}
