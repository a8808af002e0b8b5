//! All the actors of one module, and bringing them to a halt together.

use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use slab::Slab;

use super::Actor;
use super::mailbox::SCHEDULED;
use super::waiting::{self, STIRRED, this_thread};
use crate::call::{self, Frame, block_on};
use crate::error::Stop;
use crate::lock;
use crate::owner::Owner;

/// A handler that began just before a pause still has time to run out of its own.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Tree {
    members: Mutex<Members>,
    is_closed: AtomicBool,
    /// How many of its actors are being recovered, snapshotted or hibernated between messages.
    in_upkeep: AtomicUsize,
}

#[derive(Default)]
struct Members {
    /// Those that have not ended. An actor that nothing refers to, and that has no mail, is simply dropped.
    actors: Slab<Weak<Actor>>,
    /// The threads in calls of functions, which may hold actors too.
    calls: Vec<usize>,
    /// During a pause, every actor: one with mail has no worker then to keep it alive.
    paused: Option<Vec<Arc<Actor>>>,
}

/// A call of a function that may spawn. A reload waits for it, as it does for a handler.
pub(crate) struct Joined<'a>(&'a Tree);

/// While this lives, no message of the tree's is handled.
pub(super) struct Pause<'a> {
    tree: &'a Tree,
    pub actors: Vec<Arc<Actor>>,
}

impl Tree {
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Acquire)
    }

    /// Ends every actor. Messages in hand finish, and the rest are turned away.
    pub fn close(&self) {
        self.is_closed.store(true, Release);
        self.actors().iter().for_each(Actor::close);
    }

    pub fn has_actors(&self) -> bool {
        !lock(&self.members).actors.is_empty()
    }

    /// How many actors there are, and how many of them hibernate.
    pub fn census(&self) -> (u64, u64) {
        let actors = self.actors();
        (actors.len() as u64, actors.iter().filter(|actor| actor.is_hibernating.load(Relaxed)).count() as u64)
    }

    #[cold]
    pub fn join(owner: &Owner) -> Result<Joined<'_>, Stop> {
        loop {
            let stirred = pin!(STIRRED.notified());
            let mut members = lock(&owner.tree.members);
            if members.paused.is_none() || call::is_inside(&owner.cancellations) {
                members.calls.push(this_thread());
                return Ok(Joined(&owner.tree));
            }
            drop(members);
            Frame::new(&owner.cancellations, None).run(|| block_on(stirred))?;
        }
    }

    /// Holds back new messages, but for those that a running handler waits for, until none is running. The time
    /// limit is on the plugin's own code, and not on the host's upkeep or on waiting for a worker.
    pub(super) fn pause(&self, limit: Option<Duration>) -> Result<Pause<'_>, Stop> {
        let mut pause = self.begin_pause()?;
        pause.actors.iter().for_each(|actor| actor.set_paused(true));
        let mut since = None;
        loop {
            let stirred = pin!(STIRRED.notified());
            // A handler has its actor's turn for as long as it has any other's, so it cannot slip between two looks.
            let mut busy: Vec<usize> = pause.actors.iter().filter_map(|actor| actor.holder()).collect();
            let members = lock(&self.members);
            let newcomers = &members.paused.as_deref().unwrap_or_default()[pause.actors.len()..];
            if !newcomers.is_empty() {
                pause.actors.extend_from_slice(newcomers);
                continue;
            }
            busy.extend(&members.calls);
            drop(members);
            if busy.is_empty() {
                return Ok(pause);
            }
            let awaited = waiting::awaited_by(&busy)?;
            awaited.iter().filter(|actor| std::ptr::eq(&actor.owner.tree, self)).for_each(Actor::let_one_through);
            let is_running = busy.iter().filter(|&&holder| holder != SCHEDULED).count() > self.in_upkeep.load(Relaxed);
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            let left = limit.filter(|_| is_running).map(|limit| limit.saturating_add(GRACE).saturating_sub(waited));
            Frame::uncancelled(left).run(|| call::check().and_then(|()| block_on(stirred)))?;
        }
    }

    pub(super) fn upkeep<R>(&self, work: impl FnOnce() -> R) -> R {
        self.in_upkeep.fetch_add(1, Relaxed);
        let done = work();
        self.in_upkeep.fetch_sub(1, Relaxed);
        done
    }

    pub(super) fn actors(&self) -> Vec<Arc<Actor>> {
        lock(&self.members).alive()
    }

    /// `make` is told the new actor's key, and whether it starts paused.
    pub(super) fn adopt(&self, make: impl FnOnce(usize, bool) -> Arc<Actor>) -> Result<Arc<Actor>, Stop> {
        let mut members = lock(&self.members);
        if self.is_closed() {
            return Err(Stop::Released);
        }
        let actor = make(members.actors.vacant_key(), members.paused.is_some());
        members.actors.insert(Arc::downgrade(&actor));
        members.paused.iter_mut().for_each(|paused| paused.push(actor.clone()));
        Ok(actor)
    }

    pub(super) fn forget(&self, key: usize) {
        lock(&self.members).actors.remove(key);
    }

    /// Waits for any other pause to end.
    fn begin_pause(&self) -> Result<Pause<'_>, Stop> {
        loop {
            let stirred = pin!(STIRRED.notified());
            let mut members = lock(&self.members);
            if members.paused.is_none() {
                let actors = members.alive();
                members.paused = Some(actors.clone());
                return Ok(Pause { tree: self, actors });
            }
            drop(members);
            block_on(stirred)?;
        }
    }
}

impl Members {
    fn alive(&self) -> Vec<Arc<Actor>> {
        self.actors.iter().filter_map(|(_, actor)| actor.upgrade()).collect()
    }
}

impl Drop for Joined<'_> {
    fn drop(&mut self) {
        let mut members = lock(&self.0.members);
        if let Some(at) = members.calls.iter().position(|&thread| thread == this_thread()) {
            members.calls.swap_remove(at);
        }
        if members.paused.is_some() {
            waiting::stir();
        }
    }
}

impl Drop for Pause<'_> {
    fn drop(&mut self) {
        // The next pause may begin only when this one has let go of every actor, those spawned meanwhile too.
        let mut resumed = 0;
        loop {
            self.actors[resumed..].iter().for_each(|actor| actor.set_paused(false));
            resumed = self.actors.len();
            let mut members = lock(&self.tree.members);
            self.actors.extend_from_slice(&members.paused.as_deref().unwrap_or_default()[resumed..]);
            if self.actors.len() == resumed {
                members.paused = None;
                break;
            }
        }
        waiting::stir();
    }
}
