//! Pointing a module at new code, or at new grants.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::{Funding, Inner, Mode, Module, Provider, Version, start, unloaded};
use crate::budget::{Hold, Resource};
use crate::call::Frame;
use crate::code::{self, Tier, directory_of};
use crate::error::Stop;
use crate::grants::Authority;
use crate::origin::{Input, Manner};
use crate::sys::read_again;
use crate::{Compiled, Grants, ModuleLoadError, Origin, actors, lock};

/// What a reload changes besides the code.
#[derive(Default)]
pub(crate) struct Change {
    /// These come before those that it had.
    pub providers: Vec<Provider>,
    /// The code's size, where a plugin had it compiled.
    pub charge: Option<Arc<Hold>>,
    pub granted: Option<Arc<Authority>>,
}

impl Module {
    /// Points this handle, and every clone of it, at new code. Grants, limits and host functions stay.
    ///
    /// It is atomic: on any failure the old code and state go on. Calls are served while the code compiles, and those in
    /// progress finish on the old code. Every actor keeps its state and its mailbox, through a `migrate` hook if the
    /// state's layout has changed. Hanki code that is the same as before reloads nothing.
    pub fn reload(&self, origin: impl Into<Origin>) -> Result<(), ModuleLoadError> {
        self.replace(self.prepare(origin.into())?, Change::default()).map(drop)
    }

    /// As [`reload`](Self::reload), and replaces all its grants. What is withdrawn stops at once, in what it loaded too:
    /// connections that are no longer granted are closed.
    ///
    /// A WASI component may hold files and sockets open, so withdrawing anything cancels its call in progress.
    pub fn reload_with(&self, origin: impl Into<Origin>, grants: Grants) -> Result<(), ModuleLoadError> {
        let compiled = self.prepare(origin.into())?;
        let granted = Authority::whole().narrowed(&grants, &self.0.owner.terms.host);
        let granted = granted.map_err(|why| ModuleLoadError::cannot_load(compiled.name(), why))?;
        self.replace(compiled, Change { granted: Some(Arc::new(granted)), ..Change::default() }).map(drop)
    }

    /// Reloads it from its own file, under the rules that it was loaded by. `false` if the code is the same.
    pub fn reload_sources(&self) -> Result<bool, ModuleLoadError> {
        let (old, terms) = (self.version().ok_or_else(unloaded)?, &self.0.owner.terms);
        let refused = |why: &dyn std::fmt::Display| ModuleLoadError::cannot_load(old.compiled.name(), why);
        let file = old.compiled.file.as_ref().ok_or_else(|| refused(&"it was not loaded from a file"))?;
        let input = read_again(old.compiled.name(), file).map_err(|why| refused(&why))?;
        let compiled = code::prepare_input(
            &terms.host,
            Input { manner: Manner::of(&self.0.owner), ..input },
            &terms.lib_paths,
            &self.0.wanted,
            self.tier(),
        )?;
        if compiled.code.identity == old.compiled.code.identity {
            return Ok(false);
        }
        let charge = old.charge.as_ref().map(|_| terms.above.hold(Resource::Memory, compiled.code.size).map(Arc::new));
        self.replace(compiled, Change { charge: charge.transpose().map_err(|why| refused(&why))?, ..Change::default() })
    }

    /// Its own file and then each that it uses, as absolute paths. Empty if it came from no file.
    pub fn sources(&self) -> Vec<PathBuf> {
        let Some(version) = self.version() else { return Vec::new() };
        let (compiled, Some(file)) = (&version.compiled, &version.compiled.file) else { return Vec::new() };
        let used = compiled.code.used.iter().filter_map(|used| {
            let directory = directory_of(used, compiled.directory.as_deref(), &self.0.owner.terms.lib_paths)?;
            std::path::absolute(directory.join(std::path::Path::new(used).file_name()?)).ok()
        });
        [file.path.clone()].into_iter().chain(used).collect()
    }

    /// Where the source that is now in `file` would look for what it uses.
    pub(crate) fn files_wanted_by(&self, file: &std::path::Path) -> Vec<PathBuf> {
        code::places_used(&self.0.owner.terms.host, file, &self.0.owner.terms.lib_paths)
    }

    /// The same for every clone, for as long as a strong or a weak one is left.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// Switches to code that is compiled and matched. `false` if that would change nothing.
    pub(crate) fn replace(&self, compiled: Compiled, change: Change) -> Result<bool, ModuleLoadError> {
        let Inner { owner, root, .. } = &*self.0;
        let old = self.version().ok_or_else(unloaded)?;
        if root.as_ref().is_some_and(|root| root.has_ended() || root.death().is_some()) {
            return Err(ModuleLoadError::InvalidHandle("the module's actor is stopped or dead".into()));
        } else if compiled.bound.actor.is_some() != root.is_some() {
            let modes = if root.is_some() {
                "is an actor, and this has functions"
            } else {
                "has functions, and this is an actor"
            };
            return Err(ModuleLoadError::ModeMismatch(format!("cannot load {}: the module {modes}", compiled.name())));
        }
        // Any other component starts afresh, which is a change.
        let keeps_state = compiled.code.is_hanki || root.is_some();
        if keeps_state
            && compiled.is_same_as(&old.compiled)
            && !old.revisions.has_any()
            && change.providers.is_empty()
            && change.granted.is_none()
        {
            return Ok(false);
        }
        let Change { providers, charge, granted } = change;
        let mut all = old.providers.clone();
        all.retain(|old| providers.iter().all(|new| new.name() != old.name()));
        all.extend(providers);
        let version = Version::new(owner, compiled, all, charge, granted.clone())?;
        // The old code may have all but filled the module's budget.
        let first = match root {
            Some(_) => start(owner, &version, Funding::Reserve(&mut None))?,
            None => start(owner, &version, Funding::Limit(&owner.terms.host.0.budget.child(&owner.terms.limits)))?,
        };
        let mut dependents = Vec::new();
        let mut switch = || {
            self.switch(&version)?;
            dependents =
                granted.clone().map_or(Vec::new(), |granted| owner.regrant(granted, old.compiled.code.uses_wasi));
            Ok(())
        };
        if root.is_some() || !old.compiled.code.actors.is_empty() || owner.tree.has_actors() {
            actors::reload::reload(owner, root.as_ref(), &version, first, switch)?;
        } else {
            drop(first);
            switch()?;
        }
        self.drop_idle_instances();
        dependents.iter().for_each(Module::follow_grants);
        self.announce();
        Ok(true)
    }

    /// Cuts what it was handed down to what its loader still holds.
    pub(crate) fn follow_grants(&self) {
        let (owner, Some(version)) = (&self.0.owner, self.version()) else { return };
        let Some(granted) = owner.inherited() else { return };
        if version.compiled.code.uses_wasi && !granted.covers(&owner.granted()) {
            // Only a new instance is sure to hold nothing that was withdrawn.
            let dependents = owner.regrant(granted.clone(), true);
            let change = Change { providers: Vec::new(), charge: version.charge.clone(), granted: Some(granted) };
            if self.replace(version.compiled.clone(), change).is_err() {
                self.unload();
            }
            dependents.iter().for_each(Module::follow_grants);
        } else {
            owner.regrant(granted, false).iter().for_each(Module::follow_grants);
        }
    }

    fn prepare(&self, origin: Origin) -> Result<Compiled, ModuleLoadError> {
        self.version().ok_or_else(unloaded)?;
        let terms = &self.0.owner.terms;
        code::prepare(&terms.host, origin.in_manner_of(&self.0.owner), &terms.lib_paths, &self.0.wanted, self.tier())
    }

    fn tier(&self) -> Tier {
        Tier::Any(self.0.owner.terms.limits.timeout)
    }

    /// Moves from the first tier to optimised code, once that is ready. `seen` is the count of cancellations when the
    /// call that needs it began.
    #[cold]
    pub(super) fn optimise(&self, seen: u64) -> Result<(), Stop> {
        let old = self.version().ok_or(Stop::Released)?;
        let Some(successor) = &old.compiled.code.successor else { return Ok(()) };
        let compiled =
            old.compiled.succeeded_by(Frame::since(&self.0.owner.cancellations, seen).run(|| successor.wait())?);
        let version =
            Version::new(&self.0.owner, compiled, old.providers.clone(), old.charge.clone(), old.granted.clone());
        let version = version.map_err(|error| Stop::trap(error.to_string()))?;
        let mut current = lock(&self.0.current);
        // Another call, a reload or an unload may have been quicker.
        if let Some(current) = current.as_mut().filter(|current| Arc::ptr_eq(current, &old)) {
            self.point_at(current, &version);
        }
        drop(current);
        self.drop_idle_instances();
        Ok(())
    }

    /// Gives the version that was current.
    fn point_at(&self, current: &mut Arc<Version>, version: &Arc<Version>) -> Arc<Version> {
        self.0.mode.store(Mode::of(&version.compiled.code) as u8, Relaxed);
        self.0.pace.reset(version.compiled.code.is_self_contained);
        self.0.generation.store(version.generation, Release);
        std::mem::replace(current, version.clone())
    }

    fn switch(&self, version: &Arc<Version>) -> Result<(), ModuleLoadError> {
        let Inner { owner, current, .. } = &*self.0;
        let mut current = lock(current);
        let _old = self.point_at(current.as_mut().ok_or_else(unloaded)?, version);
        drop(current);
        owner.backoff.reset();
        owner.reloads.fetch_add(1, Relaxed);
        Ok(())
    }
}
