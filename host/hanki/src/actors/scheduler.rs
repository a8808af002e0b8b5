//! The threads that handle what was sent, and the sharing of the cores between plugins.
//!
//! A handler keeps its thread while it waits, so there may be many threads, but only those with one of the seats (one
//! for each core) compute. A worker gives up its seat when it waits, and at a tick when its slice is over. The next seat
//! goes to the plugin that has had the least time, however many actors it has. The plugins of a group count as one, and get
//! no seat while the group is over its quota.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::Actor;
use super::waiting::{self, Latch};
use crate::call::block_on;
use crate::engine::ticker;
use crate::error::Stop;
use crate::lock;
use crate::owner::Owner;

const SLICE: Duration = Duration::from_millis(3);
/// A seat whose worker has not been heard of for this long is taken back: it is held up in a host function or a file.
const STALLED: Duration = Duration::from_millis(10);
/// For each core, how many of a plugin's handlers may be part way through before its other mail starts only at the pace
/// below. Starting all at once would have them use up their time limits on waiting for each other.
const CROWD: usize = 16;
const CROWDED_PACE: Duration = Duration::from_millis(100);
const MOST_THREADS: usize = 4096;
/// A thread with nothing to do ends after this long.
const LINGER: Duration = Duration::from_secs(2);

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
static SCHEDULER: LazyLock<Mutex<Scheduler>> = LazyLock::new(Mutex::default);

thread_local! {
    /// On a worker: itself, and the plugin that it is working for.
    static WORKING: RefCell<Option<(Arc<Worker>, Arc<Owner>)>> = const { RefCell::new(None) };
}

/// Nanoseconds on a seat. One that comes back after a rest starts level with those that are there.
#[derive(Default)]
pub(crate) struct Share {
    own: AtomicU64,
    /// For a group, or a plugin that the application loaded: with all under it, which share one part between them.
    family: AtomicU64,
    /// The `own` of whichever of that family was last given a seat.
    level: AtomicU64,
}

#[derive(Default)]
struct Scheduler {
    /// The plugins that want a seat.
    lines: Vec<Line>,
    seats: Vec<Seat>,
    /// The `family` of the plugin that was last given a seat.
    level: u64,
    idle: Vec<Arc<Worker>>,
    threads: usize,
}

struct Line {
    owner: Arc<Owner>,
    /// What needs a thread, and since when.
    unstarted: VecDeque<(Instant, Job)>,
    interrupted: VecDeque<(Instant, Arc<Worker>, Arc<Latch>)>,
    last_start: Instant,
}

enum Job {
    Actor(Arc<Actor>),
    Other(Arc<Owner>, Box<dyn FnOnce() + Send>),
}

struct Seat {
    worker: Arc<Worker>,
    owner: Arc<Owner>,
    taken: Instant,
    /// Its time is charged up to here.
    heard: Instant,
}

#[derive(Default)]
struct Worker {
    thread: std::sync::OnceLock<Thread>,
    job: Mutex<Option<Job>>,
    has_job: AtomicBool,
}

/// Has a worker take the actor's turn, which is kept for it.
pub(super) fn schedule(actor: Arc<Actor>) {
    let (mut scheduler, now) = (lock(&SCHEDULER), Instant::now());
    scheduler.line(&actor.owner, now).unstarted.push_back((now, Job::Actor(actor)));
    fill_seats(scheduler, now);
}

/// Has a worker do something on the plugin's share of the cores.
pub(crate) fn run_for(owner: &Arc<Owner>, work: Box<dyn FnOnce() + Send>) {
    let (mut scheduler, now) = (lock(&SCHEDULER), Instant::now());
    scheduler.line(owner, now).unstarted.push_back((now, Job::Other(owner.clone(), work)));
    fill_seats(scheduler, now);
}

/// Whether this worker may go on to another letter, rather than queue for a seat again.
pub(super) fn may_go_on() -> bool {
    working().is_none_or(|(worker, _)| lock(&SCHEDULER).renew(&worker, Instant::now()))
}

/// What a guest that is running does at each tick. On a worker, it may wait for a seat.
pub(crate) fn tick() -> Result<(), Stop> {
    let Some((worker, owner)) = working() else { return Ok(()) };
    let (mut scheduler, now) = (lock(&SCHEDULER), Instant::now());
    if scheduler.renew(&worker, now) {
        return Ok(());
    }
    scheduler.vacate(&worker, now);
    let seated = Arc::new(Latch::default());
    scheduler.line(&owner, now).interrupted.push_back((now, worker.clone(), seated.clone()));
    fill_seats(scheduler, now);
    // It is no worker while it waits, or waiting would give up the very seat that it is handed.
    let working = WORKING.take();
    let outcome = block_on(seated.wait());
    WORKING.set(working);
    if outcome.is_err() {
        lock(&SCHEDULER).line(&owner, now).interrupted.retain(|(_, other, _)| !Arc::ptr_eq(other, &worker));
    }
    outcome
}

/// Gives up this thread's seat, if it has one, because it is about to sleep. It asks for another at its next tick.
pub(crate) fn stand_aside() {
    if let Some((worker, _)) = working() {
        let (mut scheduler, now) = (lock(&SCHEDULER), Instant::now());
        scheduler.vacate(&worker, now);
        fill_seats(scheduler, now);
    }
}

/// The ticker calls this, so that a worker that is held up never holds up the rest.
pub(crate) fn take_back_stalled_seats() {
    let mut scheduler = lock(&SCHEDULER);
    if !scheduler.lines.is_empty() {
        let now = Instant::now();
        while let Some(stalled) = scheduler.seats.iter().find(|seat| now - seat.heard > STALLED) {
            let worker = stalled.worker.clone();
            scheduler.vacate(&worker, now);
        }
        fill_seats(scheduler, now);
    }
}

fn working() -> Option<(Arc<Worker>, Arc<Owner>)> {
    WORKING.try_with(|working| working.borrow().clone()).ok().flatten()
}

fn fill_seats(mut scheduler: MutexGuard<Scheduler>, now: Instant) {
    // Whoever is woken wants this lock next, and an owner's last reference may run the application's code.
    let (mut started, mut resumed) = (Vec::new(), Vec::new());
    let mut may_start = true;
    while scheduler.seats.len() < 2 * *CORES {
        may_start &= !scheduler.idle.is_empty() || scheduler.threads < MOST_THREADS;
        let lines = scheduler.lines.iter().enumerate().filter(|(_, line)| !is_held(&line.owner, now));
        let wanting =
            lines.filter(|(_, line)| !line.interrupted.is_empty() || (may_start && !line.unstarted.is_empty()));
        let Some((at, _)) = wanting.min_by_key(|(_, line)| times(&line.owner)) else { break };
        if scheduler.seats.len() >= *CORES && !scheduler.may_stand(&scheduler.lines[at]) {
            break;
        }
        let owner = scheduler.lines[at].owner.clone();
        let worker = if may_start && scheduler.lines[at].starts_next(now) {
            let Some(worker) = scheduler.idle.pop().or_else(|| scheduler.hire()) else {
                may_start = false;
                continue;
            };
            scheduler.lines[at].last_start = now;
            *lock(&worker.job) = scheduler.lines[at].unstarted.pop_front().map(|(_, job)| job);
            worker.has_job.store(true, Release);
            started.push(worker.clone());
            worker
        } else {
            let (_, worker, seated) = scheduler.lines[at].interrupted.pop_front().expect("it wants a seat");
            resumed.push(seated);
            worker
        };
        let (family, own) = times(&owner);
        scheduler.level = family;
        family_of(&owner).level.store(own, Relaxed);
        scheduler.seats.push(Seat { worker, owner, taken: now, heard: now });
    }
    let is_done = |line: &mut Line| line.unstarted.is_empty() && line.interrupted.is_empty();
    let done: Vec<Line> = scheduler.lines.extract_if(.., is_done).collect();
    if !scheduler.lines.is_empty() {
        ticker::keep_awake();
    }
    drop((scheduler, done));
    started.iter().filter_map(|worker| worker.thread.get()).for_each(Thread::unpark);
    resumed.iter().for_each(|seated| seated.set());
}

fn times(owner: &Owner) -> (u64, u64) {
    (family_of(owner).family.load(Relaxed), owner.share.own.load(Relaxed))
}

fn family_of(owner: &Owner) -> &Share {
    owner.budget.pace().map_or_else(|| &owner.head().share, |pace| &pace.share)
}

fn is_held(owner: &Owner, now: Instant) -> bool {
    owner.budget.pace().is_some_and(|pace| pace.is_spent(now))
}

impl Scheduler {
    fn line(&mut self, owner: &Arc<Owner>, now: Instant) -> &mut Line {
        let at = self.lines.iter().position(|line| Arc::ptr_eq(&line.owner, owner)).unwrap_or_else(|| {
            let (head, lead) = (family_of(owner), SLICE.as_nanos() as u64);
            head.family.fetch_max(self.level.saturating_sub(lead), Relaxed);
            owner.share.own.fetch_max(head.level.load(Relaxed).saturating_sub(lead), Relaxed);
            let (unstarted, interrupted) = Default::default();
            self.lines.push(Line { owner: owner.clone(), unstarted, interrupted, last_start: now });
            self.lines.len() - 1
        });
        &mut self.lines[at]
    }

    /// Whether a plugin that has been resting may start on a seat too many, rather than wait for the tick at which one
    /// that has had more time gives way.
    fn may_stand(&self, line: &Line) -> bool {
        let is_seated = self.seats.iter().any(|seat| Arc::ptr_eq(&seat.owner, &line.owner));
        let ahead = self.seats.iter().filter(|seat| times(&seat.owner).0 > times(&line.owner).0).count();
        line.interrupted.is_empty() && !is_seated && ahead > self.seats.len() - *CORES
    }

    /// Whether the worker has a seat and may keep it.
    fn renew(&mut self, worker: &Arc<Worker>, now: Instant) -> bool {
        // With a seat too many, whoever has had the most time gives way.
        if self.seats.len() > *CORES
            && let Some(own) = self.seats.iter().find(|seat| Arc::ptr_eq(&seat.worker, worker))
            && self.seats.iter().all(|other| times(&other.owner) <= times(&own.owner))
        {
            return false;
        }
        let Some(seat) = self.seats.iter_mut().find(|seat| Arc::ptr_eq(&seat.worker, worker)) else { return false };
        seat.charge(now);
        let is_owed = |line: &Line| times(&line.owner) < times(&seat.owner) && !Arc::ptr_eq(&line.owner, &seat.owner);
        !is_held(&seat.owner, now)
            && (self.lines.is_empty() || (now - seat.taken < SLICE && !self.lines.iter().any(is_owed)))
    }

    fn vacate(&mut self, worker: &Arc<Worker>, now: Instant) {
        if let Some(at) = self.seats.iter().position(|seat| Arc::ptr_eq(&seat.worker, worker)) {
            // The worker holds its owner too, so this is never the last reference.
            self.seats.swap_remove(at).charge(now);
        }
    }

    fn hire(&mut self) -> Option<Arc<Worker>> {
        let worker = Arc::new(Worker::default());
        let its_own = worker.clone();
        let spawned = thread::Builder::new().name("hanki-actors".into()).spawn(move || its_own.run()).ok()?;
        worker.thread.get_or_init(|| spawned.thread().clone());
        self.threads += 1;
        Some(worker)
    }
}

impl Line {
    /// Whether an actor that has not started is next, rather than a handler that was interrupted.
    fn starts_next(&self, now: Instant) -> bool {
        match (self.unstarted.front(), self.interrupted.front()) {
            (Some(_), Some(_)) if self.interrupted.len() >= CROWD * *CORES => now - self.last_start >= CROWDED_PACE,
            (Some((unstarted, _)), Some((interrupted, ..))) => unstarted <= interrupted,
            (unstarted, _) => unstarted.is_some(),
        }
    }
}

impl Seat {
    fn charge(&mut self, now: Instant) {
        let used = (now - std::mem::replace(&mut self.heard, now)).as_nanos() as u64;
        self.owner.share.own.fetch_add(used, Relaxed);
        family_of(&self.owner).family.fetch_add(used, Relaxed);
        self.owner.budget.pace().inspect(|pace| pace.charge(used, now));
    }
}

impl Worker {
    fn run(self: Arc<Worker>) {
        while let Some(job) = self.next_job() {
            let owner = match &job {
                Job::Actor(actor) => actor.owner.clone(),
                Job::Other(owner, _) => owner.clone(),
            };
            WORKING.set(Some((self.clone(), owner)));
            // Only the application's own code can panic here. Its message is undone, and the mailbox goes on.
            let _ = catch_unwind(AssertUnwindSafe(move || match job {
                Job::Actor(actor) => actor.work(),
                Job::Other(_, work) => work(),
            }));
            let _working = WORKING.take();
            let (mut scheduler, now) = (lock(&SCHEDULER), Instant::now());
            scheduler.vacate(&self, now);
            scheduler.idle.push(self.clone());
            fill_seats(scheduler, now);
        }
    }

    fn next_job(self: &Arc<Worker>) -> Option<Job> {
        let (has_job, since) = (|| self.has_job.load(Acquire), Instant::now());
        while !waiting::spin(has_job) {
            thread::park_timeout(LINGER);
            if !has_job() && since.elapsed() >= LINGER {
                let mut scheduler = lock(&SCHEDULER);
                if !has_job() {
                    scheduler.idle.retain(|other| !Arc::ptr_eq(other, self));
                    scheduler.threads -= 1;
                    return None;
                }
            }
        }
        self.has_job.store(false, Relaxed);
        lock(&self.job).take()
    }
}
