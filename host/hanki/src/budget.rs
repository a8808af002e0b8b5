//! Limits that are totals. Budgets form a tree (process, host, plugin, what it loaded), and whatever one takes is
//! taken from all above it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, Weak};

use rustix::process::{Resource as Rlimit, getrlimit};
use slab::Slab;

use crate::group::Pace;
use crate::{Fault, Limits, engine, lock, text};

/// How many files a plugin may hold open.
const OPEN_FILES: u64 = 256;
/// How many compilations a plugin may have running, those that outlived their call included.
const COMPILATIONS: u64 = 16;
/// How often to make room again in a shared budget, where others may take it first.
const RETRIES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Resource {
    Memory,
    /// Loaded modules, whether or not they have an instance just now.
    Modules,
    /// Live instances, or rather their memories: each takes address space.
    Instances,
    Disk,
    Connections,
    Files,
    /// Memory for snapshots, journals and restoring.
    Reserve,
    /// Letters that are queued or being handled. They are only counted.
    Mail,
    Compilations,
}

const RESOURCES: usize = Resource::Compilations as usize + 1;

/// Something that holds instances which it can make again.
pub(crate) trait Idle: Send + Sync {
    fn shed(&self);
}

pub(crate) struct Budget {
    limits: [u64; RESOURCES],
    used: [AtomicU64; RESOURCES],
    peak_memory: AtomicU64,
    /// Whether this is the budget of a host or of the process, and so not any one plugin's to fill.
    is_shared: bool,
    /// The budget above, and this one's key among its children.
    parent: Option<(Arc<Budget>, usize)>,
    children: Mutex<Slab<Weak<Budget>>>,
    measuring: Mutex<()>,
    pub idle: OnceLock<Weak<dyn Idle>>,
    /// Set in a group's budget.
    pub pace: OnceLock<Box<Pace>>,
}

/// The limit that a request ran into.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("{}", self.describe())]
pub(crate) struct Exhausted {
    resource: Resource,
    limit: u64,
    is_shared: bool,
}

/// An amount that goes back to its budget when dropped.
pub(crate) struct Hold {
    budget: Arc<Budget>,
    resource: Resource,
    amount: u64,
}

impl Budget {
    pub fn for_host(memory: u64, instances: u64, compilations: u64) -> Arc<Budget> {
        static PROCESS: LazyLock<Arc<Budget>> = LazyLock::new(|| {
            // A quarter of the descriptors is left for the application.
            let share = getrlimit(Rlimit::Nofile).current.map_or(u64::MAX, |most| most / 8 * 3);
            let limits =
                [(Resource::Instances, engine::capacity()), (Resource::Connections, share), (Resource::Files, share)];
            Arc::new(Budget::new(&limits, true, None))
        });
        let limits = [
            (Resource::Memory, memory),
            (Resource::Reserve, memory.saturating_mul(Limits::RESERVE)),
            (Resource::Instances, instances),
            (Resource::Compilations, compilations),
        ];
        PROCESS.adopt(&limits, true)
    }

    pub fn child(self: &Arc<Budget>, limits: &Limits) -> Arc<Budget> {
        let is_limited = limits.memory != u64::MAX;
        let mut limits = [
            (Resource::Memory, limits.memory),
            (Resource::Reserve, limits.memory.saturating_mul(Limits::RESERVE)),
            (Resource::Modules, limits.instances),
            (Resource::Disk, limits.disk),
            (Resource::Connections, limits.connections),
            (Resource::Files, if is_limited { OPEN_FILES } else { u64::MAX }),
            (Resource::Compilations, COMPILATIONS),
        ];
        // Where the group's limit is no higher, that is the one to run into: the group can make room.
        for (resource, limit) in &mut limits {
            if self.pace.get().is_some() && *limit >= self.limits[*resource as usize] {
                *limit = u64::MAX;
            }
        }
        self.adopt(&limits, false)
    }

    /// That of the group that it is in.
    pub fn pace(&self) -> Option<&Pace> {
        self.ancestry().find_map(|budget| budget.pace.get().map(|pace| &**pace))
    }

    pub fn hold(self: &Arc<Budget>, resource: Resource, amount: u64) -> Result<Hold, Exhausted> {
        self.take(resource, amount)?;
        Ok(Hold { budget: self.clone(), resource, amount })
    }

    pub fn empty_hold(self: &Arc<Budget>, resource: Resource) -> Hold {
        Hold { budget: self.clone(), resource, amount: 0 }
    }

    /// Takes all or nothing. Idle instances make way first, so that they never cost a running call its memory.
    /// Actors make way only in a host's budget: in a plugin's own, their states are what the limit is for.
    pub fn take(&self, resource: Resource, amount: u64) -> Result<(), Exhausted> {
        let mut shed: Vec<*const Budget> = Vec::new();
        while let Err(full) = self.try_take(resource, amount) {
            let limit = full.limits[resource as usize];
            let could_help = matches!(resource, Resource::Memory | Resource::Instances) && amount <= limit;
            if !could_help
                || shed.iter().filter(|&&tried| std::ptr::eq(tried, full)).count()
                    > usize::from(full.is_shared) * RETRIES
            {
                return Err(Exhausted { resource, limit, is_shared: full.is_shared });
            }
            // Making some room to spare keeps the next request from having to look again.
            let has_room = || full.used(resource).saturating_add(amount) <= limit - limit / 64;
            if full.is_shared {
                crate::actors::relieve(full, has_room);
            }
            if !full.is_shared || !has_room() {
                full.shed_idle();
            }
            shed.push(full);
        }
        Ok(())
    }

    /// Gives back that much, or all that this budget has taken if that is less.
    pub fn give(&self, resource: Resource, amount: u64) {
        let (whole, mut amount) = (amount, amount);
        for budget in self.ancestry() {
            // A group counts files that its plugins of today did not write.
            if resource == Resource::Disk && budget.pace.get().is_some() {
                amount = whole;
            }
            let before = budget.used[resource as usize].update(Relaxed, Relaxed, |used| used.saturating_sub(amount));
            amount = amount.min(before);
        }
    }

    /// Held from measuring a file until it is changed, by all that share a disk limit, so that the limit is exact.
    pub fn measuring(&self) -> MutexGuard<'_, ()> {
        lock(&self.ancestry().take_while(|budget| !budget.is_shared).last().unwrap_or(self).measuring)
    }

    pub fn used(&self, resource: Resource) -> u64 {
        self.used[resource as usize].load(Relaxed)
    }

    pub fn is_under(&self, other: &Budget) -> bool {
        self.ancestry().any(|budget| std::ptr::eq(budget, other))
    }

    pub fn peak_memory(&self) -> u64 {
        self.peak_memory.load(Relaxed)
    }

    fn new(limits: &[(Resource, u64)], is_shared: bool, parent: Option<(Arc<Budget>, usize)>) -> Budget {
        let mut all = [u64::MAX; RESOURCES];
        limits.iter().for_each(|&(resource, limit)| all[resource as usize] = limit);
        let (used, peak_memory, children, measuring, idle, pace) = Default::default();
        Budget { limits: all, used, peak_memory, is_shared, parent, children, measuring, idle, pace }
    }

    fn adopt(self: &Arc<Budget>, limits: &[(Resource, u64)], is_shared: bool) -> Arc<Budget> {
        Arc::new_cyclic(|child| {
            Budget::new(limits, is_shared, Some((self.clone(), lock(&self.children).insert(child.clone()))))
        })
    }

    fn ancestry(&self) -> impl Iterator<Item = &Budget> {
        std::iter::successors(Some(self), |budget| budget.parent.as_ref().map(|(parent, _)| &**parent))
    }

    /// On failure, gives the budget that has no room.
    fn try_take(&self, resource: Resource, amount: u64) -> Result<(), &Budget> {
        let at = resource as usize;
        for (taken, budget) in self.ancestry().enumerate() {
            let add = |used: u64| used.checked_add(amount).filter(|&total| total <= budget.limits[at]);
            if budget.used[at].try_update(Relaxed, Relaxed, add).is_err() {
                self.ancestry().take(taken).for_each(|below| _ = below.used[at].fetch_sub(amount, Relaxed));
                return Err(budget);
            }
        }
        if resource == Resource::Memory {
            let plugins = self.ancestry().take_while(|budget| !budget.is_shared);
            plugins.for_each(|budget| _ = budget.peak_memory.fetch_max(budget.used(resource), Relaxed));
        }
        Ok(())
    }

    fn shed_idle(&self) {
        if let Some(idle) = self.idle.get().and_then(Weak::upgrade) {
            idle.shed();
        }
        // Dropping a child takes this lock, so none is dropped under it.
        let children: Vec<Weak<Budget>> = lock(&self.children).iter().map(|(_, child)| child.clone()).collect();
        children.iter().filter_map(Weak::upgrade).for_each(|child| child.shed_idle());
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        if let Some((parent, key)) = &self.parent {
            lock(&parent.children).remove(*key);
        }
    }
}

impl Hold {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// Takes over another hold on the same budget and resource.
    pub fn absorb(&mut self, mut other: Hold) {
        self.amount += std::mem::take(&mut other.amount);
    }

    pub fn resize(&mut self, amount: u64) -> Result<(), Exhausted> {
        match amount.checked_sub(self.amount) {
            Some(0) => {}
            Some(more) => self.budget.take(self.resource, more)?,
            None => self.budget.give(self.resource, self.amount - amount),
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}

impl Exhausted {
    pub fn fault(self) -> Fault {
        if matches!(self.resource, Resource::Memory | Resource::Reserve) && !self.is_shared {
            Fault::OutOfMemory
        } else {
            Fault::Overloaded
        }
    }

    fn describe(&self) -> String {
        let (whose, limit) = (if self.is_shared { "the host's" } else { "the" }, self.limit);
        match self.resource {
            Resource::Memory => format!("{whose} memory limit of {} is reached", text::size(limit)),
            Resource::Reserve => {
                format!("{whose} reserve of {} for snapshots and journals is used up", text::size(limit))
            }
            Resource::Mail => format!("{whose} limit of {limit} messages is reached"),
            Resource::Disk => format!("{whose} disk limit of {} is reached", text::size(limit)),
            Resource::Instances if limit == engine::capacity() && engine::is_address_space_short() => {
                format!("the limit on address space (ulimit -v) has room for only {limit} instances")
            }
            Resource::Modules | Resource::Instances => format!("{whose} limit of {limit} instances is reached"),
            Resource::Connections => format!("{whose} limit of {limit} open connections is reached"),
            Resource::Files => format!("{whose} limit of {limit} open files is reached"),
            Resource::Compilations => format!("{whose} limit of {limit} compilations at once is reached"),
        }
    }
}

impl From<Exhausted> for crate::error::Stop {
    fn from(exhausted: Exhausted) -> Self {
        let trace = vec![exhausted.to_string()];
        Self::Fault(Box::new(crate::FaultReport { fault: exhausted.fault(), trace }))
    }
}
