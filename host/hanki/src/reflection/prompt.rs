//! A session at a prompt: declarations change the module, and each other line is a program of its own.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use hanki_abi::wire::Reader;
use hanki_abi::{Hackable, Picture};
use hanki_compiler::Diagnostics;
use hanki_compiler::hack::{self, Asked, Input, Value, Variable};

use super::tools::{Built, Question};
use super::{Mirror, Refusal, picture};
use crate::actors::{Handles, Parcel};
use crate::code::{self, Wanted};
use crate::error::Stop;
use crate::module::Instance;
use crate::sys::Loaded;
use crate::{Builder, Data, FaultReport, Module, ModuleLoadError, Origin, ReflectError, text};

/// A line's text and the values of its variables, or what it threw.
type Ending = Result<(Option<String>, Vec<Parcel>), String>;

/// Runs lines in the scope of a hackable plugin, under its grants and limits. A line that fails changes no variable.
///
/// ```
/// let source = hanki::Origin::source("area.hk", "def area(side: int) -> int\n side * side\n end");
/// let mut prompt = hanki::Host::new()?.plugin().prompt(source)?;
/// prompt.run("sides = [2, 3]")?;
/// assert_eq!(prompt.run("sides.map(area)")?.as_deref(), Some("[4, 9]"));
/// assert_eq!(prompt.type_of("area")?, "(int) -> int");
/// # Ok::<(), anyhow::Error>(())
/// ```
pub struct Prompt {
    module: Module,
    variables: Vec<Variable>,
    values: HashMap<u64, Parcel>,
    next_value: u64,
    /// What `module.share!` has offered.
    shared: Vec<Arc<Loaded>>,
}

/// Why a line did not run to its end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PromptError {
    #[error(transparent)]
    Rejected(Diagnostics),
    /// The module cannot take the change.
    #[error("{0}")]
    Refused(String),
    #[error("uncaught throw: {0}")]
    Threw(String),
    #[error("fault: {0}")]
    Fault(FaultReport),
}

impl From<Refusal> for PromptError {
    fn from(refusal: Refusal) -> PromptError {
        match refusal {
            Refusal::Rejected(diagnostics) => PromptError::Rejected(diagnostics),
            Refusal::Stopped(stop) => PromptError::Fault(stop.into_report()),
            other => PromptError::Refused(ReflectError::from(other).to_string()),
        }
    }
}

impl Builder<Module> {
    /// Loads a plugin as hackable, for a prompt. If it has just one `pub actor`, lines can call that.
    pub fn prompt(self, origin: impl Into<Origin>) -> Result<Prompt, ModuleLoadError> {
        let builder = self.hackable(Hackable::Full);
        let compiled = builder.compile(origin)?;
        if compiled.code.hackable.is_none() {
            return Err(ModuleLoadError::cannot_load(compiled.name(), "it holds no source; build it with --hackable"));
        }
        // An actor that is declared later is one to spawn, and does not change what the module is.
        let wanted = if compiled.bound.actor.is_some() { Wanted::Functions(None) } else { Wanted::Members };
        let module = builder.settings.load(compiled, wanted, None)?;
        Ok(Prompt { module, variables: Vec::new(), values: HashMap::new(), next_value: 0, shared: Vec::new() })
    }
}

impl Prompt {
    /// Whether a block, a bracket or a string is still open at its end.
    pub fn is_unfinished(text: &str) -> bool {
        Input::of(text) == Input::Unfinished
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Declares, or runs statements. It gives the text form of the last one's value, unless that is `()`.
    pub fn run(&mut self, text: &str) -> Result<Option<String>, PromptError> {
        let mirror = Mirror::of(&self.module)?;
        if let Input::Declarations(names) = Input::of(text) {
            mirror.change(|mirror, picture| mirror.within_limit(text).map(|text| declare(picture, text, &names)))?;
            return Ok(None);
        }
        let (built, version) = mirror.probe(self.question(&mirror, text)?)?;
        let outcome = mirror.run(&built, &version, |instance| self.call(&mirror, &built, instance));
        // What a line replaced with `reflect.set!` has to reach the module's actor too.
        if mirror.base.revisions.has_any() {
            mirror.change(|_, _| Ok(()))?;
        }
        let (shown, values) =
            outcome?.map_err(|thrown| PromptError::Threw(text::excerpt(&thrown, text::LONGEST_CAUSE)))?;
        self.values.extend((self.next_value..).zip(values));
        self.next_value += built.variables.len() as u64;
        self.variables.retain(|old| built.variables.iter().all(|new| new.name != old.name));
        self.variables.extend(built.variables);
        let needed: HashSet<u64> = self.variables.iter().flat_map(Variable::stored).collect();
        self.values.retain(|number, _| needed.contains(number));
        Ok(built.textless.map(|ty| format!("<{ty}>")).or(shown.filter(|_| built.has_text)))
    }

    /// The type of an expression, with its effects. Nothing runs.
    pub fn type_of(&self, text: &str) -> Result<String, PromptError> {
        let mirror = Mirror::of(&self.module)?;
        let (host, others) = (&mirror.owner.terms.host, mirror.base.compiled.sources(&mirror.owner));
        Ok(self.question(&mirror, text)?.check(host, picture(&mirror.latest), &others)?.type_name)
    }

    /// Reloads the module from its file, which takes the place of what the prompt declared under the same names. The
    /// rest stays if it still compiles. It gives the names of what does not.
    pub fn reload(&mut self) -> Result<Vec<String>, PromptError> {
        let mirror = Mirror::of(&self.module)?;
        let (terms, old) = (&mirror.owner.terms, &mirror.base.compiled);
        let Some(file) = &old.file else { return Err(PromptError::Refused("there is no file to reload".into())) };
        let origin = Origin::path(&file.path).in_manner_of(&mirror.owner);
        let fresh = code::prepare(&terms.host, origin, &terms.lib_paths, self.module.wanted(), code::Tier::Optimised)
            .map_err(Refusal::from)?;
        let mut kept = fresh.code.hackable.as_ref().ok_or(Refusal::NotHackable)?.picture.clone();
        let (in_file, mut dropped) = (kept.files.first().map_or(Vec::new(), |(_, text)| declared_by(text)), Vec::new());
        let others = fresh.sources(&mirror.owner);
        let mut waiting: Vec<&String> = picture(&mirror.latest).declarations.iter().collect();
        waiting.retain(|text| !declared_by(text).iter().any(|name| in_file.contains(name)));
        kept.declarations.extend(waiting.iter().copied().cloned());
        let compiles = |picture: &Picture| others.with(&terms.host, |sources| hack::revise(picture, sources).is_ok());
        if !compiles(&kept) {
            kept.declarations.truncate(kept.declarations.len() - waiting.len());
            for text in waiting {
                kept.declarations.push(text.clone());
                if !compiles(&kept) {
                    dropped.extend(kept.declarations.pop().iter().flat_map(|text| declared_by(text)));
                }
            }
        }
        mirror.change(|_, picture| {
            *picture = kept;
            Ok(())
        })?;
        Ok(dropped)
    }

    /// The names in scope that start so. A name may have a module, a type, `state` or `self` before it.
    pub fn completions(&self, start: &str) -> Vec<String> {
        let Ok(mirror) = Mirror::of(&self.module) else { return Vec::new() };
        let Ok((directory, Ok(own))) = mirror.directory().map(|directory| (directory, directory.at(""))) else {
            return Vec::new();
        };
        let actor = mirror.actor().and_then(|kind| mirror.base.compiled.code.actors.get(kind));
        let handlers = actor.iter().flat_map(|kind| &kind.declared.handlers).map(|handler| handler.name.clone());
        let fields = actor.iter().flat_map(|kind| kind.layout.fields()).map(|(name, _)| name.clone());
        let (before, names): (&str, BTreeSet<String>) = match start.rsplit_once('.') {
            Some(("state", _)) => ("state.", fields.collect()),
            Some(("self", _)) => ("self.", handlers.collect()),
            Some((owner, _)) => {
                let members = own.types.iter().filter(|(name, _)| name == owner).flat_map(|(_, members)| members);
                let bindings = directory.named(owner).into_iter().flat_map(|scope| &scope.bindings);
                (&start[..=owner.len()], members.chain(bindings).cloned().collect())
            }
            None => {
                let variables = self.variables.iter().map(|variable| &variable.name);
                let declared = own.types.iter().map(|(name, _)| name).chain(&own.bindings).chain(variables).cloned();
                ("", declared.chain(directory.names()).chain(handlers).chain(actor.map(|_| "state".into())).collect())
            }
        };
        names.into_iter().map(|name| format!("{before}{name}")).filter(|name| name.starts_with(start)).collect()
    }

    fn question(&self, mirror: &Mirror, text: &str) -> Result<Question, Refusal> {
        let asked = Asked::Line(&self.variables, self.next_value);
        Ok(Question::new(String::new(), mirror.within_limit(text)?, mirror.actor(), asked))
    }

    /// Gives the text of the line's value and each value to store, or what the line threw.
    fn call(&mut self, mirror: &Mirror, built: &Built, instance: &mut Instance) -> wasmtime::Result<Ending> {
        // `self` is then the module's actor, and what the reply holds is not let go before it has been read.
        let mut handles = Handles::of_actor(mirror.root().map(Arc::downgrade).unwrap_or_default());
        handles.shared().clone_from(&self.shared);
        instance.state_mut().scratch().handles = handles;
        let mut message = Vec::new();
        for Parcel { bytes, things } in built.inputs.iter().map(|number| &self.values[number]) {
            message.extend_from_slice(&instance.state_mut().import(bytes, things)?);
        }
        let reply = Reader::new(instance.call_entry(built.entry, &message)?, usize::MAX);
        let reply = reply.whole(Result::<Vec<Vec<u8>>, String>::read).map_err(Stop::from)?;
        self.shared.clone_from(instance.state_mut().handles().shared());
        let mut messages = match reply {
            Ok(messages) => messages.into_iter(),
            Err(thrown) => return Ok(Err(thrown)),
        };
        let shown = messages.next().and_then(|text| Reader::new(&text, usize::MAX).whole(String::read).ok());
        let stored =
            built.variables.iter().filter(|variable| matches!(variable.value, Value::Stored(..))).zip(messages);
        let values = stored
            .map(|(variable, message)| instance.state().export(&message, variable.holds_handle()).map(Parcel::new));
        Ok(Ok((shown, values.collect::<Result<_, _>>()?)))
    }
}

/// Adds declarations, and forgets the earlier changes that they make void.
fn declare(picture: &mut Picture, text: &str, names: &[String]) {
    let is_void = |name: &String| names.iter().any(|new| new == name);
    picture.declarations.retain(|earlier| !declared_by(earlier).iter().all(is_void));
    let entry = picture.files.first().map(|(path, _)| path);
    picture.replacements.retain(|it| {
        let owner = it.binding.name.split('.').next().unwrap_or_default().to_owned();
        Some(&it.binding.module) != entry || !is_void(&it.binding.name) && !is_void(&owner)
    });
    picture.declarations.push(text.into());
}

fn declared_by(text: &str) -> Vec<String> {
    if let Input::Declarations(names) = Input::of(text) { names } else { Vec::new() }
}
