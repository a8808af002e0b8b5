//! A loaded module: a handle that outlives its instances and its versions.

mod asynchronous;
mod bind;
mod direct;
mod externs;
mod instance;
mod json;
mod link;
mod slots;
mod trap;
mod turn;
mod typed;
mod values;

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

pub(crate) use bind::Bound;
pub use externs::Provider;
pub(crate) use externs::call_extern;
pub(crate) use instance::{Buffer, Instance, State};
pub(crate) use link::link;

use crate::budget::{Budget, Hold, Idle, Resource, lock};
use crate::call::Frame;
use crate::code::{self, Wanted};
use crate::engine::{stack, ticker};
use crate::error::Stop;
use crate::owner::{Owner, Terms};
use crate::sys::Loader;
use crate::{Compiled, ModuleLoadError, Origin, Usage};

/// A loaded plugin. Clones are the same plugin, and dropping the last one unloads it.
///
/// The handle that [`interface`](crate::interface) makes derefs to this. Loaded as itself, it takes any module and is
/// called by name.
///
/// ```
/// use hanki::{Module, Origin, json};
///
/// let scale = |by| Origin::source("scale.hk", format!("pub def scale(xs: List<int>) -> List<int>\n xs.map(|x| x * {by})\n end"));
/// let module: Module = hanki::Host::new()?.load(scale(2))?;
/// assert_eq!(module.call_json("scale", &[json!([1, 2])])?, json!([2, 4]));
/// module.reload(scale(10))?;
/// assert_eq!(module.call_json("scale", &[json!([1, 2])])?, json!([10, 20]));
/// assert_eq!(module.usage().calls, 2);
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone)]
pub struct Module(Arc<Inner>);

struct Inner {
    owner: Arc<Owner>,
    wanted: Wanted,
    /// `None` once it is unloaded.
    current: Mutex<Option<Arc<Version>>>,
    /// That of the current version, so that a call sees that its instance is stale without taking a lock.
    generation: AtomicU64,
    /// It has one instance, which may hold state, so calls take turns.
    is_single: AtomicBool,
    /// A pure async call may be tried on its caller's thread: none has been too slow for that yet.
    is_quick: AtomicBool,
    turn: turn::Turn,
    slots: slots::Slots,
    /// Its place among the modules under its loader.
    counted: Mutex<Option<Hold>>,
}

/// One load or reload: code, and what its imports are bound to.
pub(crate) struct Version {
    pub compiled: Compiled,
    /// For each method of each of the code's externs.
    pub links: Vec<Vec<externs::Link>>,
    pub loader: Option<Loader>,
    providers: Vec<Provider>,
    generation: u64,
    /// The code's size, where a plugin had it compiled.
    _charge: Option<Hold>,
}

impl Module {
    /// Points this handle, and every clone of it, at new code. Grants, limits and host functions stay.
    ///
    /// It is atomic: on any failure the old code goes on. Calls are served meanwhile, and those in progress finish on
    /// the old code.
    pub fn reload(&self, origin: impl Into<Origin>) -> Result<(), ModuleLoadError> {
        self.version().ok_or_else(unloaded)?;
        let terms = &self.0.owner.terms;
        self.replace(code::prepare(&terms.host, origin.into(), &terms.lib_paths, &self.0.wanted)?, Vec::new(), None)
    }

    /// Frees the plugin. Calls in progress finish; later ones, through any clone, give `Released`.
    pub fn unload(&self) {
        let mut current = lock(&self.0.current);
        let old = current.take();
        self.0.generation.store(0, Release);
        drop(current);
        drop((old, lock(&self.0.counted).take()));
        self.0.shed();
    }

    /// Ends every call in progress with [`Fault::Cancelled`](crate::Fault::Cancelled). Later calls are not affected.
    pub fn cancel(&self) {
        self.0.owner.cancellations.cancel();
    }

    pub fn usage(&self) -> Usage {
        let Owner { budget, faults, ticks, .. } = &*self.0.owner;
        Usage {
            calls: self.0.slots.calls(),
            faults: faults.load(Relaxed),
            compute: ticker::TICK.mul_f64(ticks.load(Relaxed) as f64),
            memory: budget.used(Resource::Memory),
            peak_memory: budget.peak_memory(),
            disk: budget.used(Resource::Disk),
            instances: budget.used(Resource::Instances),
            connections: budget.used(Resource::Connections),
        }
    }

    /// The interface that it was loaded against, or with none, its own exports. `None` once it is unloaded.
    pub fn signatures(&self) -> Option<Arc<hanki_abi::Interface>> {
        self.version().map(|version| version.compiled.bound.interface.clone())
    }

    pub(crate) fn new(
        terms: Terms,
        wanted: Wanted,
        compiled: Compiled,
        providers: Vec<Provider>,
        charge: Option<Hold>,
    ) -> Result<Module, ModuleLoadError> {
        let counted =
            terms.above.hold(Resource::Modules, 1).map_err(|why| ModuleLoadError::cannot_load(compiled.name(), why))?;
        let owner = Owner::new(terms);
        let version = Version::new(&owner, compiled, providers, charge)?;
        let first = start(&owner, &version, &owner.budget)?;
        let inner = Arc::new(Inner {
            wanted,
            generation: version.generation.into(),
            is_single: (!version.compiled.code.is_hanki).into(),
            is_quick: version.compiled.code.is_pure.into(),
            current: Mutex::new(Some(version)),
            turn: turn::Turn::default(),
            slots: slots::Slots::new(first),
            counted: Mutex::new(Some(counted)),
            owner,
        });
        inner.owner.budget.idle.get_or_init(|| Arc::downgrade(&inner) as Weak<dyn Idle>);
        Ok(Module(inner))
    }

    /// Switches to code that is compiled and matched. `providers` come before those that it had.
    pub(crate) fn replace(
        &self,
        compiled: Compiled,
        providers: Vec<Provider>,
        charge: Option<Hold>,
    ) -> Result<(), ModuleLoadError> {
        let Inner { owner, current, generation, is_single, is_quick, .. } = &*self.0;
        let mut all = self.version().ok_or_else(unloaded)?.providers.clone();
        all.retain(|old| providers.iter().all(|new| new.name() != old.name()));
        all.extend(providers);
        let version = Version::new(owner, compiled, all, charge)?;
        // The trial has a budget of its own, since the old code may have all but filled the module's.
        drop(start(owner, &version, &owner.terms.host.0.budget.child(&owner.terms.limits))?);
        let mut current = lock(current);
        let old = std::mem::replace(current.as_mut().ok_or_else(unloaded)?, version.clone());
        is_single.store(!version.compiled.code.is_hanki, Relaxed);
        is_quick.store(version.compiled.code.is_pure, Relaxed);
        generation.store(version.generation, Release);
        drop((current, old));
        self.0.shed();
        Ok(())
    }

    /// Makes one call, on an instance that nothing else is using. Every way into a module comes through here.
    #[inline]
    pub(crate) fn enter<R>(&self, call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>) -> Result<R, Stop> {
        let inner = &*self.0;
        let _span = tracing::level_enabled!(tracing::Level::DEBUG).then(|| self.span());
        let frame = Frame::new(&inner.owner.cancellations, inner.owner.terms.limits.timeout);
        let outcome = stack::with_room(|| {
            frame.admit()?;
            frame.run(|| {
                let turn = if inner.is_single.load(Relaxed) { Some(inner.turn.wait()?) } else { None };
                let mut slot = inner.slots.claim(turn.is_some());
                let held = slot.instance();
                let instance = match held {
                    Some(instance) if instance.generation == inner.generation.load(Acquire) => instance,
                    _ => self.refill(held)?,
                };
                let outcome = instance.run(call);
                // A fault ruins an instance, and one that a reload overtook should not wait to be found.
                if outcome.is_err() || instance.generation != inner.generation.load(Relaxed) {
                    *held = None;
                }
                outcome
            })
        });
        if let Err(stop) = &outcome {
            self.note_failure(stop);
        }
        outcome
    }

    pub(crate) fn version(&self) -> Option<Arc<Version>> {
        lock(&self.0.current).clone()
    }

    pub(crate) fn wanted(&self) -> &Wanted {
        &self.0.wanted
    }

    pub(crate) fn drop_idle_instances(&self) {
        self.0.shed();
    }

    #[cold]
    fn refill<'a>(&self, slot: &'a mut Option<Box<Instance>>) -> Result<&'a mut Box<Instance>, Stop> {
        *slot = None;
        let version = self.version().ok_or(Stop::Released)?;
        Ok(slot.insert(Instance::new(&self.0.owner, &version, &self.0.owner.budget)?))
    }

    #[cold]
    fn note_failure(&self, stop: &Stop) {
        if let Stop::Fault(report) = stop {
            self.0.owner.faults.fetch_add(1, Relaxed);
            tracing::debug!("fault: {report}");
        }
    }

    #[cold]
    fn span(&self) -> tracing::span::EnteredSpan {
        tracing::debug_span!("call", plugin = self.version().as_ref().map(|version| version.compiled.name())).entered()
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = self.version();
        f.debug_tuple("Module").field(&version.as_ref().map_or("unloaded", |version| version.compiled.name())).finish()
    }
}

impl Idle for Inner {
    fn shed(&self) {
        let kept = self.is_single.load(Relaxed).then(|| self.generation.load(Acquire));
        self.slots.clear_idle(|instance| Some(instance.generation) != kept);
    }
}

impl Version {
    fn new(
        owner: &Owner,
        compiled: Compiled,
        providers: Vec<Provider>,
        charge: Option<Hold>,
    ) -> Result<Arc<Version>, ModuleLoadError> {
        /// 0 is no version's.
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let refused = |why| ModuleLoadError::cannot_load(compiled.name(), why);
        let links = externs::link_all(&compiled.code.externs, &providers).map_err(refused)?;
        let loader = if compiled.code.loads_modules {
            Loader::new(owner, compiled.directory.as_deref()).map_err(refused)?
        } else {
            None
        };
        Ok(Arc::new(Version {
            compiled,
            links,
            loader,
            providers,
            generation: NEXT.fetch_add(1, Relaxed),
            _charge: charge,
        }))
    }
}

/// Makes an instance outside any call, under the module's own time limit.
fn start(owner: &Arc<Owner>, version: &Arc<Version>, budget: &Arc<Budget>) -> Result<Box<Instance>, ModuleLoadError> {
    let frame = Frame::new(&owner.cancellations, owner.terms.limits.timeout);
    let started = stack::with_room(|| frame.run(|| Instance::new(owner, version, budget)));
    started.map_err(|stop| ModuleLoadError::cannot_load(version.compiled.name(), format!("it faults on start: {stop}")))
}

pub(crate) fn unloaded() -> ModuleLoadError {
    ModuleLoadError::InvalidHandle("the module was unloaded".into())
}
