//! A loaded module: a handle that outlives its instances and its versions.

mod actor;
mod asynchronous;
mod backoff;
mod bind;
mod direct;
mod externs;
mod inbox;
mod instance;
mod json;
mod keyed;
mod limiter;
mod link;
mod reload;
mod slots;
mod trap;
mod turn;
mod typed;
mod values;

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

pub use actor::Pending;
pub(crate) use backoff::Backoff;
pub(crate) use bind::{Bound, Target};
pub use externs::Provider;
pub(crate) use externs::call_extern;
pub(crate) use instance::{Buffer, Instance, State};
pub(crate) use json::call as call_by_name;
pub use keyed::{Keyed, KeyedState};
pub(crate) use limiter::{Funding, Limiter};
pub(crate) use link::link;
pub(crate) use reload::Change;
pub(crate) use typed::with_arguments;

use crate::actors::{Actor, Program, Tree, stored};
use crate::budget::{Hold, Idle, Resource};
use crate::call::Frame;
use crate::code::{Code, Wanted};
use crate::engine::{stack, ticker};
use crate::error::Stop;
use crate::grants::Authority;
use crate::owner::{Owner, Terms};
use crate::reflection::Revisions;
use crate::sys::{Loader, Required};
use crate::{Compiled, Fault, ModuleLoadError, Usage, lock};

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

/// See [`Module::downgrade`].
#[derive(Clone, Debug)]
pub struct WeakModule(Weak<Inner>);

/// How calls of its functions get along.
#[derive(Clone, Copy)]
enum Mode {
    Parallel,
    /// It has one instance, which may hold state, so they take turns.
    Single,
    /// They may hold actors, so a reload waits for them.
    Spawning,
    /// They run in parallel on the first tier, until the optimised code is ready.
    Provisional,
}

struct Inner {
    owner: Arc<Owner>,
    wanted: Wanted,
    /// `None` once it is unloaded.
    current: Mutex<Option<Arc<Version>>>,
    /// That of the current version, so that a call sees that its instance is stale without taking a lock.
    generation: AtomicU64,
    /// A [`Mode`].
    mode: AtomicU8,
    /// Its own actor, if it is one. A reload never changes that.
    root: Option<Arc<Actor>>,
    /// Which methods of the interface that it was first loaded with go to that actor.
    messages: Box<[bool]>,
    pace: asynchronous::Pace,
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
    pub required: Required,
    pub revisions: Revisions,
    providers: Vec<Provider>,
    pub generation: u64,
    /// The code's size, where a plugin had it compiled.
    charge: Option<Arc<Hold>>,
    /// The grants that it comes with, if they change.
    pub granted: Option<Arc<Authority>>,
}

impl Module {
    /// Frees the plugin. Calls in progress finish; later ones, through any clone, give `Released`, as does mail that
    /// is still waiting. [`drain`](Self::drain) first to have that handled.
    pub fn unload(&self) {
        let mut current = lock(&self.0.current);
        let old = current.take();
        self.0.generation.store(0, Release);
        drop(current);
        drop((old, lock(&self.0.counted).take()));
        self.0.shed();
        self.0.owner.tree.close();
    }

    /// Ends every call in progress with [`Fault::Cancelled`](crate::Fault::Cancelled). Later calls are not affected.
    pub fn cancel(&self) {
        self.0.owner.cancellations.cancel();
    }

    pub fn usage(&self) -> Usage {
        let Owner { budget, faults, ticks, .. } = &*self.0.owner;
        Usage {
            calls: self.0.slots.calls() + self.0.root.as_ref().map_or(0, |root| root.messages()),
            faults: faults.load(Relaxed),
            compute: ticker::TICK.mul_f64(ticks.load(Relaxed) as f64),
            memory: budget.used(Resource::Memory),
            peak_memory: budget.peak_memory(),
            disk: budget.used(Resource::Disk),
            instances: budget.used(Resource::Instances),
            connections: budget.used(Resource::Connections),
        }
    }

    /// Whether calls from now on run on optimised code. Just after a load or a reload, a module with no effects may be on
    /// code that was quicker to make; only its speed differs.
    pub fn is_optimised(&self) -> bool {
        self.version().is_none_or(|version| version.compiled.code.successor.is_none() || version.is_outdone())
    }

    /// The interface that it was loaded against, or with none, its own exports. `None` once it is unloaded.
    pub fn signatures(&self) -> Option<Arc<hanki_abi::Interface>> {
        self.version().map(|version| version.compiled.bound.interface.clone())
    }

    /// A handle that does not keep it loaded.
    pub fn downgrade(&self) -> WeakModule {
        WeakModule(Arc::downgrade(&self.0))
    }

    /// `stored` is a snapshot to start from.
    pub(crate) fn new(
        terms: Terms,
        wanted: Wanted,
        compiled: Compiled,
        change: Change,
        stored: Option<&[u8]>,
    ) -> Result<Module, ModuleLoadError> {
        let counted =
            terms.above.hold(Resource::Modules, 1).map_err(|why| ModuleLoadError::cannot_load(compiled.name(), why))?;
        let owner = Owner::new(terms);
        let version = Version::new(&owner, compiled, change.providers, change.charge, None)?;
        let Compiled { code, bound, .. } = &version.compiled;
        let (first, root) = match (bound.actor, stored) {
            (None, None) => (Some(start(&owner, &version, Funding::Limit(&owner.budget))?), None),
            (None, Some(_)) => {
                let why = format!(
                    "cannot load {}: a snapshot is of an actor, and this has functions",
                    version.compiled.name()
                );
                return Err(ModuleLoadError::ModeMismatch(why));
            }
            (Some(kind), None) => {
                let program = Program { version: version.clone(), kind };
                let fields = program.no_fields();
                let root = Actor::spawn(&owner, program, fields, true);
                (None, Some(root.map_err(|stop| faults_on_start(&version, &stop))?))
            }
            (Some(_), Some(bytes)) => {
                let first = start(&owner, &version, Funding::Reserve(&mut None))?;
                (None, Some(stored::restore(&owner, &version, first, bytes).inspect_err(|_| owner.tree.close())?))
            }
        };
        let methods = bound.interface.methods.iter().filter(|_| root.is_some());
        let inner = Arc::new(Inner {
            wanted,
            generation: version.generation.into(),
            mode: (Mode::of(code) as u8).into(),
            pace: asynchronous::Pace::new(code.is_self_contained),
            messages: methods.map(|method| !code.is_hanki || bound.is_for_handler(&method.signature.name)).collect(),
            current: Mutex::new(Some(version)),
            root,
            turn: turn::Turn::default(),
            slots: slots::Slots::new(first),
            counted: Mutex::new(Some(counted)),
            owner,
        });
        inner.owner.budget.idle.get_or_init(|| Arc::downgrade(&inner) as Weak<dyn Idle>);
        let module = Module(inner);
        module.0.owner.terms.loader.iter().for_each(|(loader, _)| loader.add_dependent(&module));
        module.announce();
        Ok(module)
    }

    /// Calls a method of its interface, as a message if it is one.
    #[inline]
    pub(crate) fn enter_method<R>(
        &self,
        method: usize,
        call: impl FnMut(&mut Instance) -> wasmtime::Result<R>,
    ) -> Result<R, Stop> {
        match self.actor_for(method) {
            Some(root) => root.call(call),
            None => self.enter(call),
        }
    }

    /// Makes one call, on an instance that nothing else is using. Every call of a function comes through here.
    /// One that meets the first tier may be begun again.
    #[inline]
    pub(crate) fn enter<R>(&self, mut call: impl FnMut(&mut Instance) -> wasmtime::Result<R>) -> Result<R, Stop> {
        let _span = tracing::level_enabled!(tracing::Level::DEBUG).then(|| self.span());
        let seen = self.0.owner.cancellations.count();
        loop {
            match self.attempt(seen, &mut call) {
                Ok(answer) => return Ok(answer),
                Err(stop) => self.after_failure(stop, seen)?,
            }
        }
    }

    #[inline]
    fn attempt<R>(&self, seen: u64, call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>) -> Result<R, Stop> {
        let inner = &*self.0;
        let frame = Frame::new(&inner.owner.cancellations, inner.owner.terms.limits.timeout).first_begun_at(seen);
        stack::with_room(|| {
            frame.admit()?;
            let mode = inner.mode.load(Relaxed);
            if mode == Mode::Provisional as u8 && self.version().is_some_and(|now| now.is_outdone()) {
                return Err(Stop::Unoptimised);
            }
            let _joined = if mode == Mode::Spawning as u8 { Some(Tree::join(&inner.owner)?) } else { None };
            frame.run(|| {
                let turn = if mode == Mode::Single as u8 { Some(inner.turn.wait()?) } else { None };
                let mut slot = inner.slots.claim(turn.is_some());
                let held = slot.instance();
                let instance = match held {
                    Some(instance) if instance.generation == inner.generation.load(Acquire) => instance,
                    _ => self.refill(held)?,
                };
                match instance.run(call) {
                    Ok(answer) if instance.generation == inner.generation.load(Relaxed) => Ok(answer),
                    // An instance that a reload overtook should not wait to be found.
                    Ok(answer) => {
                        *held = None;
                        Ok(answer)
                    }
                    Err(stop) => Err(self.discard(held, stop)),
                }
            })
        })
    }

    /// A fault ruins an instance. One on the first tier is left for the optimised code to confirm, unless time is up.
    #[cold]
    fn discard(&self, held: &mut Option<Box<Instance>>, stop: Stop) -> Stop {
        let is_first_tier =
            held.take().is_some_and(|instance| instance.state().version.compiled.code.successor.is_some());
        let stop = match stop {
            Stop::Fault(report) if is_first_tier && !matches!(report.fault, Fault::Timeout | Fault::Cancelled) => {
                Stop::Unoptimised
            }
            stop => stop,
        };
        if matches!(stop, Stop::Unoptimised | Stop::TooSlow) {
            self.0.slots.uncount();
        }
        stop
    }

    /// `Ok` if the call is to be begun again.
    #[cold]
    fn after_failure(&self, stop: Stop, seen: u64) -> Result<(), Stop> {
        let outcome = if matches!(stop, Stop::Unoptimised) { self.optimise(seen) } else { Err(stop) };
        outcome.inspect_err(|stop| self.0.owner.note_failure(stop))
    }

    pub(crate) fn version(&self) -> Option<Arc<Version>> {
        lock(&self.0.current).clone()
    }

    pub(crate) fn owner(&self) -> &Arc<Owner> {
        &self.0.owner
    }

    /// Its own actor.
    pub(crate) fn root(&self) -> Option<&Arc<Actor>> {
        self.0.root.as_ref()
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
        let (owner, timeout) = (&self.0.owner, self.0.owner.terms.limits.timeout);
        Ok(slot
            .insert(owner.backoff.attempt(timeout, || Instance::new(owner, &version, Funding::Limit(&owner.budget)))?))
    }

    fn announce(&self) {
        if let (Some(on_load), None) = (&self.0.owner.terms.on_load, &self.0.owner.terms.arguments) {
            on_load(self);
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
        let mut shown = f.debug_tuple("Module");
        shown.field(&version.as_ref().map_or("unloaded", |version| version.compiled.name()));
        if version.is_some_and(|version| version.compiled.code.successor.is_some()) {
            shown.field(&"first tier");
        }
        shown.finish()
    }
}

/// The same plugin, not merely the same code.
impl PartialEq for Module {
    fn eq(&self, other: &Module) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Module {}

impl WeakModule {
    /// `None` once it is dropped or unloaded.
    pub fn upgrade(&self) -> Option<Module> {
        self.0.upgrade().map(Module).filter(|module| module.0.generation.load(Acquire) != 0)
    }

    pub(crate) fn is_dropped(&self) -> bool {
        self.0.strong_count() == 0
    }
}

impl Mode {
    fn of(code: &Code) -> Mode {
        let may_spawn =
            || code.functions.iter().any(|function| function.actor.is_none() && function.signature.effects.io);
        match code.is_hanki {
            false => Mode::Single,
            true if code.successor.is_some() => Mode::Provisional,
            true if !code.actors.is_empty() && may_spawn() => Mode::Spawning,
            true => Mode::Parallel,
        }
    }
}

impl Inner {
    fn is_single(&self) -> bool {
        self.mode.load(Relaxed) == Mode::Single as u8
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.owner.tree.close();
    }
}

impl Idle for Inner {
    fn shed(&self) {
        let kept = self.is_single().then(|| self.generation.load(Acquire));
        self.slots.clear_idle(|instance| Some(instance.generation) != kept);
    }
}

impl Version {
    /// Other code that works beside `base`, as a part of it: it has the same actors, so it can address those of `base`.
    pub fn companion(
        base: &Arc<Version>,
        owner: &Owner,
        compiled: Compiled,
        charge: Arc<Hold>,
    ) -> Result<Arc<Version>, ModuleLoadError> {
        let mut version = Version::new(owner, compiled, base.providers.clone(), Some(charge), None)?;
        let own = Arc::get_mut(&mut version).expect("it was just made");
        own.required = Required::new(&own.compiled.code.requires, Some(&base.required));
        (own.generation, own.revisions) = (base.generation, Revisions::of_companion(base));
        Ok(version)
    }

    /// Whether it is the first tier, and the optimised code is ready.
    pub fn is_outdone(&self) -> bool {
        self.compiled.code.successor.as_ref().is_some_and(|successor| successor.is_ready())
    }

    fn new(
        owner: &Owner,
        compiled: Compiled,
        providers: Vec<Provider>,
        charge: Option<Arc<Hold>>,
        granted: Option<Arc<Authority>>,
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
            required: Required::new(&compiled.code.requires, None),
            revisions: Revisions::default(),
            compiled,
            links,
            loader,
            providers,
            generation: NEXT.fetch_add(1, Relaxed),
            charge,
            granted,
        }))
    }
}

/// Makes an instance outside any call, under the module's own time limit.
fn start(owner: &Arc<Owner>, version: &Arc<Version>, funding: Funding) -> Result<Box<Instance>, ModuleLoadError> {
    let frame = Frame::new(&owner.cancellations, owner.terms.limits.timeout);
    let started = stack::with_room(|| frame.run(|| Instance::new(owner, version, funding)));
    started.map_err(|stop| faults_on_start(version, &stop))
}

fn faults_on_start(version: &Version, stop: &Stop) -> ModuleLoadError {
    ModuleLoadError::cannot_load(version.compiled.name(), format!("it faults on start: {stop}"))
}

pub(crate) fn unloaded() -> ModuleLoadError {
    ModuleLoadError::InvalidHandle("the module was unloaded".into())
}
