//! Where a module keeps its instances between calls. Each thread settles on a slot, so parallel calls share no cache line.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, TryLockError};

use super::Instance;

/// How many slots a module gets once two calls overlap. A call that finds them all busy has an instance made for it.
static MORE: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).clamp(8, 256) * 2);

thread_local! {
    /// The slot that this thread last settled on, in whatever module.
    static FAVOURITE: Cell<usize> = const { Cell::new(0) };
}

pub(super) struct Slots {
    first: Slot,
    more: OnceLock<Box<[Slot]>>,
    /// Calls that had no slot, less those that were begun again. It may wrap.
    other_calls: AtomicU64,
}

#[derive(Default)]
#[repr(align(128))]
struct Slot {
    instance: Mutex<Option<Box<Instance>>>,
    /// Only written under the lock above.
    calls: AtomicU64,
}

/// A place for one call's instance.
pub(super) enum Claim<'a> {
    Slot(MutexGuard<'a, Option<Box<Instance>>>),
    Passing(Option<Box<Instance>>),
}

impl Slots {
    pub fn new(first: Option<Box<Instance>>) -> Slots {
        let first = Slot { instance: Mutex::new(first), calls: 0.into() };
        Slots { first, more: OnceLock::new(), other_calls: 0.into() }
    }

    /// With `only_first` the caller has the module's turn, so nothing else holds that slot for long.
    #[inline]
    pub fn claim(&self, only_first: bool) -> Claim<'_> {
        let favourite = match (FAVOURITE.get().checked_sub(1), self.more.get()) {
            (Some(at), Some(more)) if !only_first => &more[at],
            _ => &self.first,
        };
        match favourite.try_lock().filter(|held| held.is_some()) {
            Some(held) => favourite.claimed(held),
            None => self.search(only_first),
        }
    }

    pub fn calls(&self) -> u64 {
        let other = self.other_calls.load(Acquire);
        self.all().map(|slot| slot.calls.load(Relaxed)).sum::<u64>().wrapping_add(other)
    }

    /// Takes back the count of a call that will be begun again.
    pub fn uncount(&self) {
        self.other_calls.fetch_sub(1, Release);
    }

    pub fn clear_idle(&self, may_go: impl Fn(&Instance) -> bool) {
        for mut held in self.all().filter_map(Slot::try_lock) {
            held.take_if(|instance| may_go(instance));
        }
    }

    fn all(&self) -> impl Iterator<Item = &Slot> {
        [&self.first].into_iter().chain(self.more.get().into_iter().flatten())
    }

    /// An idle instance if there is one, since a new one would take more of the module's memory; else an empty slot.
    #[cold]
    fn search(&self, only_first: bool) -> Claim<'_> {
        if only_first {
            loop {
                match self.first.try_lock() {
                    Some(held) => return self.first.claimed(held),
                    // A call that began before a reload made the module single may still be there.
                    None if crate::call::check().is_err() => return Claim::Passing(None),
                    None => std::thread::yield_now(),
                }
            }
        }
        let free = || self.all().enumerate().filter_map(|(at, slot)| Some((at, slot, slot.try_lock()?)));
        let found = free().find(|(_, _, held)| held.is_some()).or_else(|| free().next()).or_else(|| {
            self.more.get_or_init(|| (0..*MORE).map(|_| Slot::default()).collect());
            free().next()
        });
        let Some((at, slot, held)) = found else {
            self.other_calls.fetch_add(1, Relaxed);
            return Claim::Passing(None);
        };
        FAVOURITE.set(at);
        slot.claimed(held)
    }
}

impl Slot {
    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, Option<Box<Instance>>>> {
        match self.instance.try_lock() {
            Ok(held) => Some(held),
            Err(TryLockError::WouldBlock) => None,
            // The application's own code panicked in the middle of a call.
            Err(TryLockError::Poisoned(poisoned)) => {
                let mut held = poisoned.into_inner();
                *held = None;
                self.instance.clear_poison();
                Some(held)
            }
        }
    }

    #[inline]
    fn claimed<'a>(&self, held: MutexGuard<'a, Option<Box<Instance>>>) -> Claim<'a> {
        self.calls.store(self.calls.load(Relaxed) + 1, Relaxed);
        Claim::Slot(held)
    }
}

impl Claim<'_> {
    #[inline]
    pub fn instance(&mut self) -> &mut Option<Box<Instance>> {
        match self {
            Claim::Slot(held) => held,
            Claim::Passing(instance) => instance,
        }
    }
}
