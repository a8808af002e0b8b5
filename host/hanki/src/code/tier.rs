//! The first tier: machine code that takes a fifth of the time to make, and stands in until Cranelift's is ready.
//!
//! Only code whose calls touch nothing outside their instance has one. Such a call can be begun again, so one that faults,
//! or is still running when the optimised code is ready, is. The first tier gives answers and nothing else.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use rayon::{ThreadPool, ThreadPoolBuilder};
use tokio::sync::Notify;
use wasmparser::{Parser, Payload};
use wasmtime::component::Component;

use super::Code;
use super::cache::{Entry, Key};
use super::component::{STACK, translate};
use crate::error::Stop;
use crate::host::Shared;
use crate::{Host, ModuleLoadError, call, engine, lock};

/// Cranelift is done with a smaller component about as soon as a second engine and a thread are set up.
const SMALLEST: usize = 4 << 10;
/// A call's time limit must be this many times what the first tier took to make. Cranelift takes five to ten times
/// that, so a call that is begun again ends a tenth of its limit late at most.
const LIMIT_RATIO: u32 = 100;
/// Past this many compilations in the background, a load waits for its own.
const MOST_AT_ONCE: usize = 4;
const MOST_THREADS: usize = 4;

static AT_ONCE: AtomicUsize = AtomicUsize::new(0);
/// Wasmtime works on the pool that it is called from, and the global one may be busy optimising.
static THREADS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    ThreadPoolBuilder::new()
        .num_threads(threads)
        .stack_size(STACK)
        .thread_name(|_| "hanki-first-tier".into())
        .build()
        .ok()
});

/// What a load will put up with.
#[derive(Clone, Copy)]
pub(crate) enum Tier {
    Optimised,
    /// The first tier too, for calls with this time limit.
    Any(Option<Duration>),
}

/// The optimised code that is on its way.
pub(crate) struct Successor {
    /// Until it is started.
    job: Mutex<Option<Job>>,
    code: OnceLock<Result<Arc<Code>, ModuleLoadError>>,
    made: Notify,
    shortest_limit: Duration,
}

struct Job {
    /// Whose cache the code goes into.
    host: Weak<Shared>,
    key: Key,
    name: String,
    wasm: Vec<u8>,
    entry: Entry,
    _place: Option<Place>,
}

/// One of the places for a compilation in the background.
struct Place(());

/// Gives first-tier code and starts on its successor, if the component is of the kind for that. With `is_cached`, each
/// goes into the host's cache in its turn.
pub(super) fn first(
    host: &Host,
    key: &Key,
    name: &str,
    wasm: &[u8],
    entry: &Entry,
    is_cached: bool,
) -> Option<Arc<Code>> {
    let lingers = host.0.settings.lingers_on_first_tier;
    // A process that ended before the optimised code was ready would leave nothing on disk for the next.
    let is_worth_it = wasm.len() >= SMALLEST && !(is_cached && host.0.settings.disk_cache.is_some());
    if !(is_worth_it || lingers) || has_imports_with_effects(wasm) {
        return None;
    }
    let _place = if lingers { None } else { Some(Place::take()?) };
    let (engine, started) = (engine::first_tier()?, Instant::now());
    // It does without some instructions, on some processors.
    let component = THREADS
        .as_ref()?
        .install(|| Component::from_binary(engine, wasm))
        .inspect_err(|why| tracing::debug!("no first tier: {why:#}"))
        .ok()?;
    let shortest_limit = if lingers { Duration::ZERO } else { started.elapsed() * LIMIT_RATIO };
    let job = Job {
        host: if is_cached { Arc::downgrade(&host.0) } else { Weak::new() },
        key: *key,
        name: name.into(),
        wasm: wasm.into(),
        entry: entry.clone(),
        _place,
    };
    let successor =
        Arc::new(Successor { job: Some(job).into(), code: OnceLock::new(), made: Notify::new(), shortest_limit });
    let code =
        Arc::new(Code { successor: Some(successor.clone()), ..entry.clone().into_code(key, name, &component).ok()? });
    if is_cached {
        host.0.cache.remember(key, &code, entry.used.clone());
    }
    if !lingers {
        successor.start();
    }
    Some(code)
}

/// The code itself if it will do, and else its successor, once that is ready.
pub(super) fn settle(code: Arc<Code>, tier: Tier) -> Result<Arc<Code>, ModuleLoadError> {
    match (&code.successor, tier) {
        (None, _) => Ok(code),
        (Some(successor), Tier::Any(limit))
            if !successor.is_ready() && limit.is_none_or(|limit| limit >= successor.shortest_limit) =>
        {
            Ok(code)
        }
        (Some(successor), _) => {
            successor.work();
            successor.code.wait().clone()
        }
    }
}

impl Successor {
    pub fn is_ready(&self) -> bool {
        self.code.get().is_some()
    }

    /// Waits as a call does.
    pub fn wait(self: &Arc<Successor>) -> Result<Arc<Code>, Stop> {
        let made = pin!(self.made.notified());
        if !self.is_ready() {
            self.start();
            if call::is_impatient() {
                return Err(Stop::TooSlow);
            }
            call::block_on(made)?;
        }
        self.code.wait().clone().map_err(|error| Stop::trap(error.to_string()))
    }

    fn start(self: &Arc<Successor>) {
        let (its_own, thread) = (self.clone(), std::thread::Builder::new().name("hanki-optimiser".into()));
        let is_waiting = lock(&self.job).is_some();
        if is_waiting && thread.spawn(move || its_own.work()).is_err() {
            self.work();
        }
    }

    /// Does the job, unless another thread has taken it.
    fn work(&self) {
        let Some(Job { host, key, name, wasm, entry, _place }) = lock(&self.job).take() else { return };
        let make = || {
            let component = translate(engine::engine(true), &name, &wasm)?;
            match host.upgrade() {
                Some(host) => host.cache.keep(&key, &name, &component, entry),
                None => entry.into_code(&key, &name, &component).map(Arc::new),
            }
        };
        let made = catch_unwind(AssertUnwindSafe(|| stacker::grow(STACK, make)));
        self.code
            .get_or_init(|| made.unwrap_or_else(|_| Err(ModuleLoadError::cannot_load(&name, "optimising it failed"))));
        self.made.notify_waiters();
    }
}

impl Place {
    fn take() -> Option<Place> {
        AT_ONCE.try_update(Relaxed, Relaxed, |now| (now < MOST_AT_ONCE).then_some(now + 1)).ok().map(|_| Place(()))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        AT_ONCE.fetch_sub(1, Relaxed);
    }
}

/// Code with actors has some, for their state.
fn has_imports_with_effects(wasm: &[u8]) -> bool {
    let mut depth = 0;
    Parser::new(0).parse_all(wasm).any(|payload| {
        match payload {
            Ok(Payload::Version { .. }) => depth += 1,
            Ok(Payload::End(_)) => depth -= 1,
            Ok(Payload::ComponentImportSection(imports)) if depth == 1 => {
                let is_inert = |name: &str| name.starts_with("hanki:plugin/faults@");
                return !imports.into_iter().all(|import| import.is_ok_and(|import| is_inert(import.name.name)));
            }
            _ => {}
        }
        false
    })
}
