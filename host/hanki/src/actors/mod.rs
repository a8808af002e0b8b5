//! Actors. Each is an instance and a mailbox, not a thread.
//!
//! Whoever has an actor's [`Turn`] runs it: a blocking caller on its own thread, or one of the scheduler's workers for
//! what was sent. Its state is known to the host only as a snapshot and a journal, which is all that recovery,
//! hibernation, reloading and storing use.

mod body;
mod copy;
mod handles;
mod hibernation;
mod journal;
pub(crate) mod keyed;
mod keyed_mail;
mod kind;
mod letter;
mod mailbox;
pub(crate) mod reload;
pub(crate) mod scheduler;
pub(crate) mod stored;
mod tree;
mod unshown;
mod upkeep;
pub(crate) mod waiting;

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

pub(crate) use body::Record;
pub(crate) use handles::{Handles, MYSELF, Parcel, Thing, Things};
pub(crate) use hibernation::relieve;
pub(crate) use journal::Journal;
pub(crate) use kind::{Kind, Program};
pub(crate) use letter::{Answer, Letter, Promise, Work};
pub(crate) use mailbox::Turn;
pub(crate) use tree::Tree;
pub(crate) use upkeep::Upkeep;

use crate::budget::{Hold, Resource};
use crate::call::Frame;
use crate::engine::stack;
use crate::error::Stop;
use crate::module::{Instance, Version};
use crate::owner::Owner;
use crate::{Fault, FaultReport, Remains};
use body::Body;
use mailbox::Mailbox;

pub(crate) struct Actor {
    pub owner: Arc<Owner>,
    mailbox: Mailbox,
    /// Only for whoever has the turn. `None` once the actor has ended.
    body: UnsafeCell<Option<Box<Body>>>,
    /// The code that it runs, for those who address it. Only written with the turn, while its tree is at a halt.
    generation: AtomicU64,
    kind: AtomicUsize,
    /// Its place in its tree.
    key: usize,
    /// Only written with the turn.
    messages: AtomicU64,
    is_hibernating: AtomicBool,
    has_ended: AtomicBool,
    /// A handle to it has been put in a message or a reply.
    is_known: AtomicBool,
    /// It is keyed, so its next call would only bring it back.
    is_unstoppable: AtomicBool,
    death: OnceLock<Box<(FaultReport, Remains)>>,
}

// SAFETY: `body` is reached only through a `Turn`, and the mailbox hands out one at a time, with acquire and release.
unsafe impl Sync for Actor where Body: Send {}

impl Actor {
    /// Makes an actor and gives it its starting state. `fields` is the message for its kind's `start` entry.
    pub fn spawn(owner: &Arc<Owner>, program: Program, fields: Parcel, is_root: bool) -> Result<Arc<Actor>, Stop> {
        let counted = if is_root { None } else { Some(owner.budget.hold(Resource::Modules, 1)?) };
        let actor = Actor::new(owner, program, counted)?;
        let mut turn = actor.first_turn();
        let started = stack::with_room(|| actor.frame().run(|| turn.start(fields)));
        if started.is_err() {
            actor.stop();
        }
        drop(turn);
        started.map(|()| actor)
    }

    /// An actor with no state yet. The caller has its first turn.
    fn new(owner: &Arc<Owner>, program: Program, counted: Option<Hold>) -> Result<Arc<Actor>, Stop> {
        owner.tree.adopt(|key, is_paused| {
            Arc::new_cyclic(|me| Actor {
                owner: owner.clone(),
                mailbox: Mailbox::new(is_paused),
                generation: program.version.generation.into(),
                kind: program.kind.unwrap_or(usize::MAX).into(),
                body: UnsafeCell::new(Some(Body::new(owner, me.clone(), program, counted))),
                key,
                messages: 0.into(),
                is_hibernating: false.into(),
                has_ended: false.into(),
                is_known: false.into(),
                is_unstoppable: false.into(),
                death: OnceLock::new(),
            })
        })
    }

    /// Waits for the actor's turn and handles one message on this thread. Its time starts with its turn.
    #[inline]
    pub fn call<R>(self: &Arc<Actor>, call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>) -> Result<R, Stop> {
        let frame = self.frame();
        stack::with_room(|| {
            frame.admit()?;
            let mut turn = self.wait_for_turn()?;
            turn.handle(&frame, call)
        })
    }

    /// As [`call`](Self::call), if the actor is idle and awake.
    pub fn call_if_ready<R>(
        self: &Arc<Actor>,
        call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>,
    ) -> Option<Result<R, Stop>> {
        let mut turn = self.try_turn()?;
        turn.is_ready().then(|| stack::with_room(|| turn.handle(&self.frame(), call)))
    }

    /// Its kind, if it runs that code.
    pub fn kind_in<'a>(&self, version: &'a Version) -> Option<&'a Kind> {
        version
            .compiled
            .code
            .actors
            .get(self.kind.load(Relaxed))
            .filter(|_| self.generation.load(Relaxed) == version.generation)
    }

    pub fn messages(&self) -> u64 {
        self.messages.load(Relaxed)
    }

    /// It was stopped, and has handled its last message.
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Why its recovery failed, and what is left of it.
    pub fn death(&self) -> Option<&(FaultReport, Remains)> {
        self.death.get().map(|death| &**death)
    }

    #[inline]
    fn frame(&self) -> Frame<'_> {
        Frame::new(&self.owner.cancellations, self.owner.terms.limits.timeout)
    }

    /// What a message meets once the actor takes no more.
    fn refusal(&self) -> Stop {
        if self.owner.tree.is_closed() { Stop::Released } else { Fault::Stopped.into() }
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        if self.body.get_mut().is_some() {
            self.owner.tree.forget(self.key);
        }
    }
}
