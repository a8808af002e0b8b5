//! Messages that wait in a mailbox, and their answers.

use std::any::Any;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use tokio::sync::Notify;

use super::waiting::{self, Edge, Latch};
use super::{Actor, Parcel, Turn};
use crate::budget::{Budget, Hold, Resource};
use crate::call::{Frame, block_on};
use crate::engine::stack;
use crate::error::Stop;
use crate::module::Instance;
use crate::owner::Owner;
use crate::sys::{Output, Stream};
use crate::{Fault, FaultReport, Module};

/// What the host keeps for a letter or an answer, besides its bytes.
const OVERHEAD: usize = 256;

/// Tells those who wait for empty mailboxes to look again.
static EMPTIED: Notify = Notify::const_new();

pub(crate) struct Letter {
    pub work: Work,
    reply: Reply,
}

type Outside = dyn FnOnce(&mut Instance) -> wasmtime::Result<Box<dyn Any + Send>> + Send;

pub(crate) enum Work {
    /// From the actor's own tree, for the handler at that position.
    Handler(usize, Parcel),
    /// From Rust, for the handler of that name. `cancelled_after` is for a call, which `Module::cancel` ends even while
    /// it waits. The letter keeps the module loaded, so dropping the last handle loses no message.
    Outside { name: String, cancelled_after: Option<u64>, call: Box<Outside>, module: Module },
}

/// Where a letter's answer goes. Until it is dropped, the letter counts as mail.
struct Reply {
    promise: Option<Arc<Promise>>,
    owner: Arc<Owner>,
    _charge: Hold,
}

/// The answer to a letter, now or later.
pub(crate) struct Promise {
    actor: Weak<Actor>,
    owner: Arc<Owner>,
    outcome: OnceLock<Result<Answer, Option<FaultReport>>>,
    answered: Latch,
    is_awaited: AtomicBool,
}

pub(crate) enum Answer {
    Parcel(Parcel, #[allow(dead_code, reason = "it is given back when dropped")] Hold),
    Value(Mutex<Option<Box<dyn Any + Send>>>),
}

impl Letter {
    /// `size` is that of the message, which is charged to the actor's plugin while it waits.
    pub fn new(to: &Actor, work: Work, size: usize, promise: Option<Arc<Promise>>) -> Result<Box<Letter>, Stop> {
        let owner = to.owner.clone();
        let charge = owner.budget.hold(Resource::Memory, (size + OVERHEAD) as u64)?;
        owner.budget.take(Resource::Mail, 1)?;
        Ok(Box::new(Letter { work, reply: Reply { promise, owner, _charge: charge } }))
    }

    /// Where its answer goes, if anywhere.
    pub(super) fn promise(&self) -> Option<&Arc<Promise>> {
        self.reply.promise.as_ref()
    }

    pub(super) fn deliver(self, turn: &mut Turn) {
        let (Letter { work, reply }, actor) = (self, turn.actor);
        let outcome = stack::with_room(|| match work {
            Work::Handler(handler, message) => turn.handle(&actor.frame(), |instance| {
                let parcel = instance.call_handler(handler, &message.bytes, &message.things)?;
                Ok(reply.promise.is_some().then(|| Answer::parcel(&actor.owner, parcel)).transpose()?)
            }),
            Work::Outside { cancelled_after, call, module: _module, .. } => {
                let cancellations = &actor.owner.cancellations;
                Frame::since(cancellations, cancelled_after.unwrap_or_else(|| cancellations.count())).run(|| {
                    let frame = actor.frame();
                    frame.admit()?;
                    turn.handle(&frame, call).map(|value| Some(Answer::Value(Mutex::new(Some(value)))))
                })
            }
        });
        match (outcome.transpose(), &reply.promise) {
            (Some(outcome), Some(promise)) => promise.settle(outcome),
            (Some(Err(Stop::Fault(report))), None) => report_unheard(&actor.owner, &report),
            _ => {}
        }
    }

    pub(super) fn refuse(self, why: Stop) {
        if let Some(promise) = &self.reply.promise {
            promise.settle(Err(why));
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        // A fault that nobody awaits is reported as its promise goes, which has to be before the mail counts as done.
        if let Some(promise) = self.promise.take().filter(|promise| !promise.is_answered()) {
            promise.is_awaited.store(true, Relaxed);
            promise.settle(Err(Fault::Stopped.into()));
        }
        self.owner.budget.give(Resource::Mail, 1);
        if self.owner.budget.used(Resource::Mail) == 0 {
            EMPTIED.notify_waiters();
        }
    }
}

impl Budget {
    /// Waits until no letter is queued or being handled anywhere under this budget.
    pub fn drain(&self) -> Result<(), Stop> {
        loop {
            let emptied = pin!(EMPTIED.notified());
            if self.used(Resource::Mail) == 0 {
                return Ok(());
            }
            block_on(emptied)?;
        }
    }
}

impl Answer {
    pub fn parcel(owner: &Owner, parcel: Parcel) -> Result<Answer, Stop> {
        let charge = owner.budget.hold(Resource::Memory, (parcel.size() + OVERHEAD) as u64)?;
        Ok(Answer::Parcel(parcel, charge))
    }
}

impl Promise {
    pub fn new(actor: &Arc<Actor>) -> Arc<Promise> {
        let (outcome, answered, is_awaited) = Default::default();
        Arc::new(Promise { actor: Arc::downgrade(actor), owner: actor.owner.clone(), outcome, answered, is_awaited })
    }

    pub fn is_answered(&self) -> bool {
        self.answered.is_set()
    }

    pub fn wait(self: &Arc<Promise>) -> Result<&Answer, Stop> {
        if !self.is_answered() {
            match self.actor.upgrade() {
                Some(actor) => waiting::wait(Edge::Answer(actor, self.clone()), self.answered.wait())?,
                None => block_on(self.answered.wait())?,
            }
        }
        self.outcome()
    }

    pub async fn wait_async(&self) -> Result<&Answer, Stop> {
        self.answered.wait().await;
        self.outcome()
    }

    /// Its answer, if it has one that is not a fault.
    pub(super) fn answer(&self) -> Option<&Answer> {
        self.outcome.get()?.as_ref().ok()
    }

    pub(super) fn fault(&self) -> Option<&FaultReport> {
        self.outcome.get()?.as_ref().err()?.as_ref()
    }

    pub(super) fn settle(&self, outcome: Result<Answer, Stop>) {
        let failure = |stop| if let Stop::Released = stop { None } else { Some(Stop::into_report(stop)) };
        let _ = self.outcome.set(outcome.map_err(failure));
        self.answered.set();
    }

    fn outcome(&self) -> Result<&Answer, Stop> {
        self.is_awaited.store(true, Relaxed);
        let outcome = self.outcome.get().expect("it is answered").as_ref();
        outcome.map_err(|report| report.clone().map_or(Stop::Released, |report| Stop::Fault(Box::new(report))))
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if let (Some(Err(Some(report))), false) = (self.outcome.get(), *self.is_awaited.get_mut()) {
            report_unheard(&self.owner, report);
        }
    }
}

/// Tells the plugin's console, as standard error, of a fault that no caller will hear of.
pub(super) fn report_unheard(owner: &Owner, report: &FaultReport) {
    if report.fault == Fault::Cancelled && owner.tree.is_closed() {
        return;
    }
    let (mut output, text) = (Output::default(), format!("fault: {report}\n  in a message that nobody awaits\n"));
    // The console itself is all there is to tell of its failing.
    let _ = output.write(owner, Stream::Error, text.as_bytes()).and_then(|()| output.finish(owner));
}
