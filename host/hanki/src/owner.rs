//! What belongs to a loaded module whatever code it runs: it outlives every instance and every reload.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

use hanki_abi::{Effects, Hackable};

use crate::actors::Tree;
use crate::actors::scheduler::Share;
use crate::budget::Budget;
use crate::call::Cancellations;
use crate::error::Stop;
use crate::grants::{Authority, Files};
use crate::module::Backoff;
use crate::sys::Console;
use crate::sys::socket::Connection;
use crate::{Grants, Host, Limits, Module, WeakModule, lock};

pub(crate) type OnLoad = Arc<dyn Fn(&Module) + Send + Sync>;

pub(crate) struct Owner {
    pub terms: Terms,
    pub budget: Arc<Budget>,
    pub cancellations: Cancellations,
    pub faults: AtomicU64,
    /// How often a tick found its code running.
    pub ticks: AtomicU64,
    pub tree: Tree,
    pub share: Share,
    pub backoff: Backoff,
    pub reloads: AtomicU64,
    pub restarts: AtomicU64,
    /// Someone has the turn to replace one of its bindings.
    pub is_being_edited: AtomicBool,
    dependents: Mutex<Dependents>,
}

/// All that a module's loader decides.
pub(crate) struct Terms {
    pub host: Host,
    pub limits: Limits,
    /// The budget that its own comes out of.
    pub above: Arc<Budget>,
    /// What it was handed, and so may hand on.
    pub granted: Mutex<Arc<Authority>>,
    /// The plugin that loaded it, if the application did not.
    pub loader: Option<(Arc<Owner>, Handed)>,
    pub on_load: Option<OnLoad>,
    /// It has the user's whole authority besides, which it hands on only through `load_with!`.
    pub is_trusted: bool,
    pub console: Console,
    /// Only a program has arguments, input and an exit status.
    pub arguments: Option<Vec<String>>,
    pub lib_paths: Vec<PathBuf>,
    /// `None` if it may load nothing.
    pub loading: Option<Loading>,
    /// How its source is compiled, and the most that reflection may do.
    pub hackable: Option<Hackable>,
}

/// Where a module may load others from, besides its lib paths and its read grants.
pub(crate) struct Loading {
    pub roots: Files,
    /// Its own directory is a root too, if it lies within these.
    pub within: Files,
}

/// Which of its loader's grants a module was handed.
pub(crate) enum Handed {
    ForEffects(Effects),
    Listed(Grants),
}

/// What has to hear of a change of grants.
#[derive(Default)]
struct Dependents {
    modules: Vec<WeakModule>,
    connections: Vec<Weak<Connection>>,
    have_changed: bool,
}

impl Owner {
    pub fn new(terms: Terms) -> Arc<Owner> {
        let (cancellations, faults, ticks, tree, share, backoff, reloads, restarts, dependents) = Default::default();
        let budget = terms.above.child(&terms.limits);
        Arc::new(Owner {
            budget,
            terms,
            cancellations,
            faults,
            ticks,
            tree,
            share,
            backoff,
            reloads,
            restarts,
            is_being_edited: false.into(),
            dependents,
        })
    }

    /// What its own operations are checked against.
    pub fn authority(&self) -> Arc<Authority> {
        if self.terms.is_trusted { Authority::whole().clone() } else { self.granted() }
    }

    pub fn granted(&self) -> Arc<Authority> {
        lock(&self.terms.granted).clone()
    }

    /// What its loader would hand it now.
    pub fn inherited(&self) -> Option<Arc<Authority>> {
        Some(Arc::new(match self.terms.loader.as_ref()? {
            (loader, Handed::ForEffects(effects)) => loader.granted().for_effects(*effects),
            (loader, Handed::Listed(listed)) => loader.authority().cut_down(listed, &self.terms.host),
        }))
    }

    /// Replaces its grants and cuts the connections that those lack. Gives the modules that it loaded, which have to follow.
    pub fn regrant(&self, granted: Arc<Authority>, uses_wasi: bool) -> Vec<Module> {
        let mut dependents = lock(&self.dependents);
        dependents.have_changed = true;
        let old = std::mem::replace(&mut *lock(&self.terms.granted), granted.clone());
        let open = dependents.connections.iter().filter_map(Weak::upgrade);
        open.filter(|connection| !connection.is_granted_by(&granted.hosts)).for_each(|connection| connection.cut());
        if uses_wasi && !granted.covers(&old) {
            self.cancellations.cancel();
        }
        let modules = dependents.modules.clone();
        drop(dependents);
        modules.iter().filter_map(WeakModule::upgrade).collect()
    }

    pub fn add_connection(&self, connection: &Arc<Connection>) {
        let mut dependents = lock(&self.dependents);
        push_pruned(&mut dependents.connections, Arc::downgrade(connection), |old| old.strong_count() == 0);
        // The grants may have changed while it was being made.
        if dependents.have_changed && !connection.is_granted_by(&self.authority().hosts) {
            connection.cut();
        }
    }

    pub fn add_dependent(&self, module: &Module) {
        let mut dependents = lock(&self.dependents);
        push_pruned(&mut dependents.modules, module.downgrade(), WeakModule::is_dropped);
        let have_changed = dependents.have_changed;
        drop(dependents);
        if have_changed {
            module.follow_grants();
        }
    }

    /// The plugin that the application loaded, of which this is a part.
    pub fn head(&self) -> &Owner {
        self.lineage().last().unwrap_or(self)
    }

    /// Itself, its loader, and so on.
    pub fn lineage(&self) -> impl Iterator<Item = &Owner> {
        std::iter::successors(Some(self), |owner| owner.terms.loader.as_ref().map(|(loader, _)| &**loader))
    }

    #[cold]
    pub fn note_failure(&self, stop: &Stop) {
        if let Stop::Fault(report) = stop {
            self.faults.fetch_add(1, Relaxed);
            tracing::debug!("fault: {report}");
        }
    }

    /// The most that the host allocates for one value that the module hands it.
    #[inline]
    pub fn room(&self) -> usize {
        usize::try_from(self.terms.limits.memory).unwrap_or(usize::MAX)
    }
}

/// Clears out what is gone whenever the list would have to grow.
fn push_pruned<T>(list: &mut Vec<T>, item: T, is_gone: impl Fn(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(|old| !is_gone(old));
        list.reserve(list.len());
    }
    list.push(item);
}
