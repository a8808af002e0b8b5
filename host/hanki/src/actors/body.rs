//! An actor's instance, and what it takes to make that again: handling a message, undoing one, and recovering.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::handles::Things;
use super::letter::report_unheard;
use super::mailbox::Chore;
use super::upkeep::{self, Base, Counts};
use super::{Actor, Handles, Journal, Parcel, Program, Turn, hibernation, journal, stored};
use crate::budget::Hold;
use crate::call::Frame;
use crate::engine::ticker::TICK;
use crate::error::Stop;
use crate::module::{Funding, Instance, State};
use crate::owner::Owner;
use crate::{Fault, Remains};

/// A snapshot is due when the journal is longer than the last one and than this,
const SHORT_JOURNAL: usize = 32 << 10;
/// or when replaying it would take this many times as long as the last one did, and longer than `SHORT_REPLAY`.
const REPLAY_RATIO: u32 = 16;
const SHORT_REPLAY: Duration = Duration::from_millis(10);
/// The upkeep of an actor with more memory than this is left to a worker.
const SMALL: u64 = 1 << 20;
/// Upkeep is code that has run before, or the compiler's own, so its time limit is there only for a hostile component.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Body {
    pub(super) instance: Option<Box<Instance>>,
    /// The record, while there is no instance to keep it.
    parked: Option<Box<Record>>,
    pub(super) program: Program,
    /// `None` while the journal goes back to the actor's start.
    pub(super) base: Option<Base>,
    /// The memory of an instance that is gone, kept for the next.
    pub(super) reserved: Option<Hold>,
    /// The sweeper knows of it.
    pub(super) is_listed: bool,
    _counted: Option<Hold>,
}

/// The part of an actor that its imports reach.
pub(crate) struct Record {
    pub handles: Handles,
    pub journal: Journal,
    /// How many ticks the journal's messages took.
    pub ticks: u32,
    /// Its position in the manifest, if it is Hanki's.
    pub kind: Option<usize>,
    /// What the instance had before the message in hand.
    memory: u64,
    /// Past either of these, a snapshot is due.
    most_bytes: usize,
    most_ticks: u32,
}

/// Undoes the message in hand if the application's own code panics in the middle of it.
struct Unwinding<'a, 'b>(&'a mut Turn<'b>);

impl Body {
    pub(super) fn new(owner: &Owner, me: Weak<Actor>, program: Program, counted: Option<Hold>) -> Box<Body> {
        let (handles, journal) = (Handles::of_actor(me), Journal::new(&owner.budget, owner.room()));
        let record = Record { handles, journal, ticks: 0, kind: None, memory: 0, most_bytes: 0, most_ticks: 0 };
        let (instance, parked, base, reserved) = (None, Some(Box::new(record)), None, None);
        let mut body =
            Box::new(Body { instance, parked, program, base, reserved, is_listed: false, _counted: counted });
        body.set_base(None);
        body
    }

    pub(super) fn record(&mut self) -> &mut Record {
        let record = self.instance.as_mut().map_or(&mut self.parked, |instance| &mut instance.state_mut().record);
        record.as_mut().expect("the record is in one place or the other")
    }

    /// Starts the journal afresh.
    pub(super) fn set_base(&mut self, base: Option<Base>) {
        let (size, took) = base.as_ref().map_or((0, Duration::ZERO), |base| (base.image.bytes.len(), base.image.took));
        let (kind, is_awake) = (self.program.kind, self.instance.is_some());
        let record = self.record();
        record.most_bytes = if kind.is_some() { size.max(SHORT_JOURNAL).min(record.journal.most() / 2) } else { 0 };
        record.most_ticks = (took * REPLAY_RATIO).max(SHORT_REPLAY).div_duration_f32(TICK) as u32;
        record.journal.clear(if is_awake { 2 * record.most_bytes } else { 0 });
        (record.ticks, record.kind, self.base) = (0, kind, base);
    }

    /// Takes an instance that has the actor's state, and the counts of the handles in it.
    pub(super) fn install(&mut self, mut instance: Box<Instance>, counts: &Counts) {
        let state = instance.state_mut();
        state.limiter.settle(self.reserved.take());
        state.record = self.parked.take();
        self.instance = Some(instance);
        self.note_memory();
        self.record().handles.recount(counts);
    }

    fn note_memory(&mut self) {
        self.record().memory = self.instance.as_ref().map_or(0, |instance| instance.state().limiter.used());
    }

    /// Gives up the instance but not its memory.
    pub(super) fn uninstall(&mut self) -> Option<Box<Instance>> {
        let mut instance = self.instance.take()?;
        let state = instance.state_mut();
        (self.parked, self.reserved) = (state.record.take(), Some(state.limiter.give_up()));
        Some(instance)
    }

    /// Whether the base alone is the state, in the layout of the code that it runs.
    pub(super) fn is_saved(&mut self) -> bool {
        let restore = self.program.kind().map(|kind| kind.declared.restore);
        self.base.as_ref().is_some_and(|base| base.plan.as_ref().map(|plan| plan.entry) == restore)
            && self.record().journal.len() == 0
    }

    pub(super) fn is_small(&self) -> bool {
        let awake = self.instance.as_ref().map(|instance| instance.state().limiter.used());
        let asleep = self.base.as_ref().map_or(0, |base| 4 * base.image.bytes.len() as u64);
        awake.unwrap_or(asleep) <= SMALL
    }

    fn snapshot(&mut self) -> Result<(), Stop> {
        let instance = self.instance.as_mut().expect("it is awake");
        let (base, held) = upkeep::save(instance, &self.program)?;
        instance.state_mut().limiter.settle(None);
        let handles = &mut self.record().handles;
        handles.commit();
        handles.sweep(&held);
        self.set_base(Some(base));
        Ok(())
    }

    fn allowance(&mut self, owner: &Owner) -> Option<Duration> {
        let memory = self.instance.as_ref().map_or(0, |instance| instance.state().limiter.used());
        let image = self.base.as_ref().map_or(0, |base| base.image.bytes.len());
        let Record { journal, ticks, .. } = self.record();
        let time = upkeep::time_to_move(owner, memory + (image + journal.len()) as u64)?;
        Some(time.saturating_add(TICK * *ticks).saturating_mul(4).saturating_add(PATIENCE))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if let Some(instance) = self.uninstall() {
            retire(instance, &self.program);
        }
    }
}

/// Drops an instance that is between messages. Under the leak check, its blocks are counted first.
pub(super) fn retire(mut instance: Box<Instance>, program: &Program) {
    let Some(kind) = program.kind().filter(|_| instance.checks_leaks()) else { return };
    let discard = |instance: &mut Instance| {
        instance.call_entry(kind.declared.discard, &[])?;
        instance.check_leaks()
    };
    if let Err(stop) = upkeep::apart(Some(PATIENCE), || upkeep::with(&mut instance, None, discard).map(drop)) {
        report_unheard(&instance.state().owner, &stop.into_report());
    }
}

impl Turn<'_> {
    /// Handles one message. After an error the state is as it was before.
    #[inline]
    pub fn handle<R>(
        &mut self,
        frame: &Frame,
        call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>,
    ) -> Result<R, Stop> {
        self.actor.messages.store(self.actor.messages() + 1, Relaxed);
        let guard = Unwinding(self);
        let instance = match guard.0.as_deref_mut() {
            Some(Body { instance: Some(instance), .. }) => instance,
            _ => guard.0.wake()?,
        };
        let outcome = frame.run(|| instance.run(call));
        if let (Ok(_), State { record: Some(record), limiter, .. }) = (&outcome, instance.state_mut())
            && !record.is_due()
            && !record.handles.has_changes()
        {
            record.journal.commit();
            record.memory = limiter.used();
            std::mem::forget(guard);
            return outcome;
        }
        std::mem::forget(guard);
        outcome.and_then(|answer| self.commit(frame).map(|()| answer)).inspect_err(|stop| {
            self.actor.owner.note_failure(stop);
            self.undo();
        })
    }

    /// Whether a message can be handled with no upkeep before it.
    pub(super) fn is_ready(&self) -> bool {
        self.as_ref().is_some_and(|body| body.instance.is_some())
    }

    pub(super) fn start(&mut self, fields: Parcel) -> Result<(), Stop> {
        let (actor, body) = (self.actor, self.body()?);
        let instance = Instance::new(&actor.owner, &body.program.version, Funding::Limit(&actor.owner.budget))?;
        body.install(instance, &Counts::default());
        let entry = body.program.kind().map(|kind| kind.declared.start);
        let started = body.instance.as_mut().expect("it was just installed").run(|instance| match entry {
            Some(entry) => instance.call_with_handles(entry, &fields.bytes, &fields.things, false).map(drop),
            None => Ok(()),
        });
        match started.and_then(|()| self.commit(&actor.frame())) {
            Ok(()) => hibernation::list(self),
            Err(stop) => {
                self.body()?.uninstall();
                return Err(stop);
            }
        }
        Ok(())
    }

    /// Recovers after a fault, or takes the snapshot that is due.
    pub(super) fn do_chores(&mut self) {
        // A failure that passes is met again by the next message, and one that does not has killed the actor.
        let tree = &self.actor.owner.tree;
        if !tree.is_closed() {
            let _ = tree.upkeep(|| self.wake().map(drop).and_then(|()| self.save()));
        }
    }

    /// Makes the base the whole state.
    pub(super) fn save(&mut self) -> Result<(), Stop> {
        if self.body()?.is_saved() {
            return Ok(());
        }
        self.wake()?;
        let (actor, body) = (self.actor, self.body()?);
        upkeep::apart(body.allowance(&actor.owner), || body.snapshot()).inspect_err(|stop| {
            tracing::warn!("cannot snapshot the actor {}: {stop}", body.program.name());
            body.uninstall();
            // Trying again after each message would cost a recovery each time.
            let record = body.record();
            record.most_bytes = record.most_bytes.max(record.journal.len()).saturating_mul(2);
            record.most_ticks = record.most_ticks.max(record.ticks).saturating_mul(2);
        })
    }

    pub(super) fn body(&mut self) -> Result<&mut Body, Stop> {
        let actor = self.actor;
        self.as_deref_mut().filter(|_| actor.death.get().is_none()).ok_or_else(|| actor.refusal())
    }

    /// Its instance, made again from the snapshot and the journal if need be.
    #[cold]
    fn wake(&mut self) -> Result<&mut Box<Instance>, Stop> {
        let (actor, body) = (self.actor, self.body()?);
        if body.instance.is_none() {
            let (owner, time) = (&actor.owner, body.allowance(&actor.owner));
            let mut instance = owner.backoff.attempt(owner.terms.limits.timeout, || {
                let funding = Funding::Reserve(&mut body.reserved);
                upkeep::apart(owner.terms.limits.timeout, || Instance::new(owner, &body.program.version, funding))
            })?;
            let base = body.base.clone();
            match upkeep::apart(time, || upkeep::restore(&mut instance, base.as_ref(), body.record().journal.lend())) {
                Ok(counts) => body.install(instance, &counts),
                Err(stop) => {
                    body.reserved = Some(instance.state_mut().limiter.give_up());
                    return Err(self.fail_to_recover(stop));
                }
            }
            actor.is_hibernating.store(false, Relaxed);
            hibernation::list(self);
        }
        Ok(self.body()?.instance.as_mut().expect("it is awake"))
    }

    /// A shortage may pass. Anything else would only happen again.
    fn fail_to_recover(&mut self, stop: Stop) -> Stop {
        let (actor, cause) = (self.actor, stop.into_report());
        if matches!(cause.fault, Fault::OutOfMemory | Fault::Overloaded) {
            return Stop::Fault(Box::new(cause));
        }
        if let Ok(body) = self.body() {
            tracing::error!("the actor {} is dead, because its recovery failed: {cause}", body.program.name());
            let remains = Remains { snapshot: stored::of_one(body), journal: body.record().journal.bytes().into() };
            let _ = actor.death.set(Box::new((cause, remains)));
        }
        actor.close();
        Fault::Stopped.into()
    }

    /// The end of a message that changed handles, or after which a snapshot is due.
    #[cold]
    fn commit(&mut self, frame: &Frame) -> Result<(), Stop> {
        let (actor, body) = (self.actor, self.body()?);
        body.note_memory();
        let record = body.record();
        let gains: Vec<u8> = record.handles.gains().flat_map(u32::to_le_bytes).collect();
        if !gains.is_empty() {
            record.journal.add(journal::GAINS, &gains);
        }
        // Only a snapshot keeps such a message, so if that fails, the message does.
        if record.kind.is_none() {
            return frame.run(|| body.snapshot());
        } else if record.journal.has_overflowed() {
            return upkeep::apart(body.allowance(&actor.owner), || body.snapshot());
        }
        record.journal.commit();
        record.handles.commit();
        match (record.is_due(), body.is_small()) {
            (false, _) => {}
            (true, true) => _ = self.save(),
            (true, false) => self.set_chore(Chore::Now),
        }
        Ok(())
    }

    /// Recovery is a worker's, so that the fault is reported first.
    #[cold]
    fn undo(&mut self) {
        let Ok(body) = self.body() else { return };
        if body.uninstall().is_some() {
            let record = body.record();
            record.journal.undo();
            record.handles.undo();
            let before = record.memory;
            // Giving some back cannot fail.
            body.reserved.iter_mut().for_each(|reserved| _ = reserved.resize(reserved.amount().min(before)));
            self.actor.owner.restarts.fetch_add(1, Relaxed);
            self.set_chore(Chore::Now);
        }
    }
}

impl Drop for Unwinding<'_, '_> {
    fn drop(&mut self) {
        self.0.undo();
    }
}

impl Record {
    #[inline]
    fn is_due(&self) -> bool {
        self.journal.len() >= self.most_bytes || self.ticks > self.most_ticks || self.journal.has_overflowed()
    }
}

impl Instance {
    /// Hands a message from the actor's own tree to one of its handlers.
    pub fn call_handler(&mut self, handler: usize, message: &[u8], things: &Things) -> wasmtime::Result<Parcel> {
        let state = self.state();
        let kind = state.record.as_ref().and_then(|record| state.version.compiled.code.actors.get(record.kind?));
        let found = kind.and_then(|kind| Some((kind.declared.handlers.get(handler)?.entry, kind.handles[handler].1)));
        let (entry, replies_with_handles) = found.ok_or_else(|| Stop::trap("a message for no handler"))?;
        self.call_with_handles(entry, message, things, replies_with_handles)
    }

    pub fn call_with_handles(
        &mut self,
        entry: u32,
        message: &[u8],
        things: &Things,
        replies_with_handles: bool,
    ) -> wasmtime::Result<Parcel> {
        let message = self.state_mut().import(message, things)?;
        let mut bytes = self.call_entry(entry, &message)?.to_vec();
        let (reply, things) = self.state().export(&bytes, replies_with_handles)?;
        bytes.truncate(reply.len());
        Ok(Parcel { bytes, things })
    }
}
