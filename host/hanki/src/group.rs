//! Plugins that share one budget and one part of the cores, as those of one tenant do.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::actors::scheduler::Share;
use crate::budget::{Budget, Idle, Resource};
use crate::{Host, Limits};

/// How much of its quota a group that has rested may use at once, as the time that the quota takes to give it.
const BURST: Duration = Duration::from_secs(10);
/// A group with less than this much of its burst left is over its quota.
const LOW: Duration = Duration::from_millis(250);

/// Limits on several plugins together. See [`Builder::group`](crate::Builder::group). Clones are the same group.
///
/// ```
/// use hanki::{Limits, Module};
///
/// let host = hanki::Host::new()?;
/// let tenant = host.group(&Limits::MODULE, 0.5, || ());
/// let source = "pub def one() -> int\n 1\n end";
/// let plugin: Module = host.plugin().group(&tenant).load_source("one.hk", source)?;
/// assert_eq!(tenant.memory(), plugin.usage().memory);
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone)]
pub struct Group(Arc<Inner>);

struct Inner {
    budget: Arc<Budget>,
    make_room: Box<dyn Fn() + Send + Sync>,
}

/// A group's use of the cores. Times are nanoseconds.
pub(crate) struct Pace {
    pub share: Share,
    cores: f64,
    start: Instant,
    /// When the quota will have made up for all that was used, since `start`.
    paid_at: AtomicU64,
    used: AtomicU64,
}

impl Host {
    /// A group whose memory, instances, disk and connections are held to `limits`.
    ///
    /// What Hanki's workers do for it, which is all that is sent and all of [`Keyed::run`](crate::Keyed::run), gets
    /// the share of one plugin. It is slowed to `cores` once it has used ten seconds' worth more than that.
    ///
    /// `make_room` is called before memory is refused, on the thread that wants it.
    pub fn group(&self, limits: &Limits, cores: f64, make_room: impl Fn() + Send + Sync + 'static) -> Group {
        let inner = Arc::new(Inner { budget: self.0.budget.child(limits), make_room: Box::new(make_room) });
        let (share, paid_at, used) = Default::default();
        let (cores, start) = (cores.max(1e-6), Instant::now());
        inner.budget.pace.get_or_init(|| Box::new(Pace { share, cores, start, paid_at, used }));
        inner.budget.idle.get_or_init(|| Arc::downgrade(&inner) as Weak<dyn Idle>);
        Group(inner)
    }
}

impl Group {
    /// Bytes counted against its limit now.
    pub fn memory(&self) -> u64 {
        self.budget().used(Resource::Memory)
    }

    /// Bytes counted against its limit for files.
    pub fn disk(&self) -> u64 {
        self.budget().used(Resource::Disk)
    }

    /// Counts files that were there before. `false`, and nothing is counted, if they do not fit.
    pub fn add_disk(&self, bytes: u64) -> bool {
        self.budget().take(Resource::Disk, bytes).is_ok()
    }

    /// All the time that it has had on the cores.
    pub fn compute(&self) -> Duration {
        Duration::from_nanos(self.pace().used.load(Relaxed))
    }

    /// Counts time that was spent for it on a thread of the application's.
    pub fn charge(&self, time: Duration, now: Instant) {
        self.pace().charge(time.as_nanos() as u64, now);
    }

    /// If it has all but used up its time on the cores, how long it has to rest.
    pub fn over_quota(&self, now: Instant) -> Option<Duration> {
        self.pace().debt(now).checked_sub(BURST - LOW)
    }

    pub(crate) fn budget(&self) -> &Arc<Budget> {
        &self.0.budget
    }

    fn pace(&self) -> &Pace {
        self.budget().pace.get().expect("it is set when the group is made")
    }
}

impl Idle for Inner {
    fn shed(&self) {
        (self.make_room)();
    }
}

impl Pace {
    pub fn charge(&self, used: u64, now: Instant) {
        let (cost, now) = ((used as f64 / self.cores) as u64, self.since_start(now));
        self.used.fetch_add(used, Relaxed);
        self.paid_at.update(Relaxed, Relaxed, |paid_at| paid_at.max(now).saturating_add(cost));
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        self.debt(now) > BURST
    }

    fn debt(&self, now: Instant) -> Duration {
        Duration::from_nanos(self.paid_at.load(Relaxed).saturating_sub(self.since_start(now)))
    }

    fn since_start(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.start).as_nanos() as u64
    }
}
