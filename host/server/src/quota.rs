//! What a tenant has in hand and has used, and refusing it more.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use hanki::Keyed;
use tokio::sync::Semaphore;

use crate::metrics::Counts;
use crate::service::{Load, Shared};
use crate::tenant::{TenantState, View};
use crate::{Code, Error, Result, Tenant};

/// Requests of all tenants together.
const MOST_IN_HAND: usize = 32_768;
/// How many of a tenant's calls may have a thread at once.
const THREADS: usize = 128;
/// How many of its actors may be read from storage at once. A local read takes a thread, and is mostly computing.
const LOCAL_READS: usize = 2;
const REMOTE_READS: usize = 64;
/// About what a parsed JSON value takes besides its text.
const VALUE_BYTES: usize = 96;
/// A call runs on the thread that read its request, since changing threads costs more than most calls. There it holds
/// up other tenants, so time past this much for each is rationed:
const FREE: Duration = Duration::from_micros(20);
/// to one part in this many,
const RATION: u64 = 5;
/// with this much saved up at most.
const SAVED: Duration = Duration::from_millis(10);
/// After a call that had to be begun again on another thread, none is tried in place for this long.
const LESSON: Duration = Duration::from_millis(250);
/// How long a measure of stored bytes is trusted, with what was written since added to it.
const FRESH: Duration = Duration::from_secs(1);

pub(crate) struct Meter {
    pub counts: Counts,
    load: Arc<Load>,
    start: Instant,
    calls: AtomicU64,
    uploads: AtomicU64,
    /// Of requests and answers.
    bytes: AtomicU64,
    /// Refusals that are being held back.
    pub refusals: AtomicU64,
    threads: Semaphore,
    pub reads: Semaphore,
    /// In nanoseconds since `start`: from when calls may run in place again.
    in_place_from: AtomicU64,
    /// Time on the cores under limits that have been replaced, in nanoseconds.
    earlier_compute: AtomicU64,
    stored: AtomicI64,
    /// In nanoseconds since `start`: until when `stored` is trusted.
    fresh_until: AtomicU64,
    is_measured: AtomicBool,
    measuring: tokio::sync::Mutex<()>,
}

/// A request's place among those that its tenant has in hand. It goes with the work, and not with the connection.
pub(crate) struct Ticket {
    tenant: Arc<TenantState>,
    place: Option<fn(&Meter) -> &AtomicU64>,
    bytes: u64,
    room: u64,
    pub began: Instant,
}

impl Meter {
    pub fn new(shared: &Shared) -> Meter {
        Meter {
            counts: Counts::default(),
            load: shared.load.clone(),
            start: Instant::now(),
            calls: 0.into(),
            uploads: 0.into(),
            bytes: 0.into(),
            refusals: 0.into(),
            threads: Semaphore::new(THREADS),
            reads: Semaphore::new(if shared.peers.is_some() { REMOTE_READS } else { LOCAL_READS }),
            in_place_from: 0.into(),
            earlier_compute: 0.into(),
            stored: 0.into(),
            fresh_until: 0.into(),
            is_measured: false.into(),
            measuring: Default::default(),
        }
    }

    pub fn follow(&self, old: &View, new: &View) {
        if old.record.terms.limits != new.record.terms.limits {
            self.earlier_compute.fetch_add(old.sandbox.group.compute().as_nanos() as u64, Relaxed);
        }
        self.storage_has_changed();
    }

    pub fn compute(&self, view: &View) -> Duration {
        Duration::from_nanos(self.earlier_compute.load(Relaxed)) + view.sandbox.group.compute()
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(Relaxed)
    }

    /// As last measured. 0 until then.
    pub fn stored(&self) -> u64 {
        self.stored.load(Relaxed).max(0).cast_unsigned()
    }

    pub fn add_stored(&self, bytes: i64) {
        self.stored.fetch_add(bytes, Relaxed);
    }

    pub fn storage_has_changed(&self) {
        self.fresh_until.store(0, Relaxed);
    }

    /// Tries work on this thread, if the tenant has not had more than its ration of that. `work` gives `None` if it
    /// needs a thread of its own.
    pub fn in_place<R>(&self, group: &hanki::Group, work: impl FnOnce() -> Option<R>) -> Option<R> {
        let started = Instant::now();
        let now = self.since_start(started + SAVED);
        if self.in_place_from.load(Relaxed) > now {
            return None;
        }
        let (answer, took) = (work(), started.elapsed());
        group.charge(took, started);
        if let Some(over) = took.checked_sub(FREE) {
            // Work that was cut short has taken at least a tick.
            let lesson = if answer.is_none() && took > Duration::from_millis(1) { LESSON } else { Duration::ZERO };
            let (cost, floor) = (RATION * over.as_nanos() as u64 + lesson.as_nanos() as u64, self.since_start(started));
            self.in_place_from.update(Relaxed, Relaxed, |from| from.max(floor) + cost);
        }
        answer
    }

    /// Does work on one of Hanki's workers, within the tenant's share of the cores.
    pub async fn on_worker<R: Send + 'static>(&self, keyed: &Keyed, work: impl FnOnce() -> R + Send + 'static) -> R {
        let _thread = self.threads.acquire().await;
        keyed.run(work).await
    }

    fn since_start(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.start).as_nanos() as u64
    }
}

impl Tenant {
    pub(crate) fn admit(&self) -> Result<Ticket> {
        let view = self.state.view();
        let limits = &view.record.terms.limits;
        let ticket =
            self.take_place(&view, |meter| &meter.calls, limits.queued_calls, "calls at once (`queued_calls`)")?;
        match view.sandbox.group.over_quota(ticket.began) {
            None => Ok(ticket),
            Some(rest) => {
                let why = format!(
                    "the quota of {} ms of CPU a second (`cpu_ms_per_second`) is used up",
                    limits.cpu_ms_per_second
                );
                Err(self.state.meter.counts.refused(Error::OverQuota(why, rest)))
            }
        }
    }

    pub(crate) fn admit_upload(&self) -> Result<Ticket> {
        let view = self.state.view();
        let most = view.record.terms.limits.compilations;
        self.take_place(&view, |meter| &meter.uploads, most, "uploads at once (`compilations`)")
    }

    /// Counts an answer against the tenant's memory until its client has read it.
    pub(crate) fn hold_answer(&self, bytes: usize) -> Ticket {
        self.state.meter.bytes.fetch_add(bytes as u64, Relaxed);
        Ticket { tenant: self.state.clone(), place: None, bytes: bytes as u64, room: 0, began: Instant::now() }
    }

    /// Refuses if the tenant has no room to store that much more.
    pub(crate) async fn check_storage(&self, more: u64) -> Result<()> {
        let (meter, limits) = (&self.state.meter, self.state.view().record.terms.limits);
        let has_room = || meter.stored() + more < limits.storage();
        let is_stale = || meter.since_start(Instant::now()) >= meter.fresh_until.load(Relaxed);
        if is_stale() {
            // While one measures, the rest go on, unless the old figure would refuse them or there is none.
            let measuring = match meter.measuring.try_lock() {
                Err(_) if has_room() && meter.is_measured.load(Relaxed) => return Ok(()),
                Err(_) => meter.measuring.lock().await,
                Ok(measuring) => measuring,
            };
            if is_stale() {
                self.measure_storage().await?;
            }
            drop(measuring);
        }
        if has_room() {
            return Ok(());
        }
        let why = format!(
            "the limit of {} MiB stored (`storage_mb`) is reached; delete actors or plugins",
            limits.storage_mb
        );
        Err(Error::OverQuota(why, Duration::from_secs(60)))
    }

    pub(crate) async fn measure_storage(&self) -> Result<u64> {
        let (meter, view) = (&self.state.meter, self.state.view());
        let (before, mut total) = (meter.stored.load(Relaxed), view.record.code_bytes());
        for plugin in view.record.plugins.values() {
            total += self.shared.storage.stored_bytes(plugin.id).await?;
        }
        meter.stored.store(total.cast_signed() + (meter.stored.load(Relaxed) - before).max(0), Relaxed);
        meter.fresh_until.store(meter.since_start(Instant::now() + FRESH), Relaxed);
        meter.is_measured.store(true, Relaxed);
        Ok(total)
    }

    fn take_place(&self, view: &View, place: fn(&Meter) -> &AtomicU64, most: u32, what: &str) -> Result<Ticket> {
        let meter = &self.state.meter;
        let (own, all) = (place(meter).fetch_add(1, Relaxed), meter.load.in_hand.fetch_add(1, Relaxed));
        let (tenant, room) = (self.state.clone(), view.record.terms.limits.memory());
        let ticket = Ticket { tenant, place: Some(place), bytes: 0, room, began: Instant::now() };
        let refusal = if own >= most.into() {
            Error::over_quota(format!("the limit of {most} {what} is reached"))
        } else if all >= MOST_IN_HAND {
            Code::Overloaded.because("the server has too many requests in hand")
        } else if meter.load.is_closing.load(Relaxed) {
            Code::Unavailable.because("the server is stopping")
        } else {
            return Ok(ticket);
        };
        Err(meter.counts.refused(refusal))
    }
}

impl Ticket {
    /// Counts a piece of its body against the tenant's memory.
    pub fn add_bytes(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes as u64;
        let all = self.tenant.meter.bytes.fetch_add(bytes as u64, Relaxed) + bytes as u64;
        let limit = || format!("the limit of {} MiB of memory (`memory_mb`)", self.room >> 20);
        if self.bytes > self.room {
            Err(Code::TooLarge.because(format!("reading the body would take more than {}", limit())))
        } else if all > self.room {
            Err(self
                .tenant
                .meter
                .counts
                .refused(Error::over_quota(format!("the requests in hand have reached {}", limit()))))
        } else {
            Ok(())
        }
    }

    /// As [`add_bytes`](Self::add_bytes), with what it will take once it is parsed. Each value follows one of these.
    pub fn add_json(&mut self, text: &[u8]) -> Result<()> {
        let values = text.iter().filter(|byte| matches!(byte, b',' | b'[' | b':')).count();
        self.add_bytes(2 * text.len() + VALUE_BYTES * values)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let meter = &self.tenant.meter;
        meter.bytes.fetch_sub(self.bytes, Relaxed);
        if let Some(place) = self.place {
            place(meter).fetch_sub(1, Relaxed);
            meter.load.in_hand.fetch_sub(1, Relaxed);
        }
    }
}
