//! Who waits for whom. A thread waits for one thing at a time and each thing has one holder, so following the holders
//! finds any cycle at the moment that it would close.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use super::mailbox::Ticket;
use super::{Actor, Promise};
use crate::call::block_on;
use crate::error::Stop;
use crate::{Fault, lock};

/// A few microseconds.
const SPINS: usize = 100;

/// A thread that is listed here lets go of nothing until it has taken itself off.
static WAITING: Mutex<BTreeMap<usize, Edge>> = Mutex::new(BTreeMap::new());
/// Wakes those who are pausing a tree, to look at it again.
pub(super) static STIRRED: Notify = Notify::const_new();

/// What a thread waits for.
pub(crate) enum Edge {
    Turn(Arc<Actor>, Arc<Ticket>),
    Answer(Arc<Actor>, Arc<Promise>),
    Room(Arc<Actor>),
    /// The one instance of a module, whose holder is that thread, or 0.
    Instance(Arc<AtomicUsize>),
}

/// A flag that is set once, and can be waited for.
#[derive(Default)]
pub(crate) struct Latch {
    is_set: AtomicBool,
    changed: Notify,
}

/// Blocks on a future that is done when the edge is met, unless that would never be.
pub(crate) fn wait<F: Future>(edge: Edge, future: F) -> Result<F::Output, Stop> {
    if spin(|| edge.is_met()) {
        return block_on(future);
    }
    let me = this_thread();
    let mut waiting = lock(&WAITING);
    if chain(&waiting, &edge).any(|edge| edge.holder() == Some(me)) {
        drop(waiting);
        return Err(Fault::Deadlock.into());
    }
    waiting.insert(me, edge);
    drop(waiting);
    stir();
    let output = block_on(future);
    let edge = lock(&WAITING).remove(&me);
    // It may hold the last reference to an actor, so it is dropped with the lock free.
    drop(edge);
    output
}

/// The actors that those threads are waiting for, through however many others, and whose turn nobody has.
/// Fails if one of them is, or waits for, this thread.
pub(super) fn awaited_by(threads: &[usize]) -> Result<Vec<Arc<Actor>>, Fault> {
    let (waiting, me) = (lock(&WAITING), this_thread());
    let last = |thread| chain(&waiting, waiting.get(thread)?).last();
    if threads.contains(&me) || threads.iter().filter_map(last).any(|edge| edge.holder() == Some(me)) {
        return Err(Fault::Deadlock);
    }
    Ok(threads
        .iter()
        .filter_map(last)
        .filter(|edge| edge.holder().is_none())
        .filter_map(Edge::actor)
        .cloned()
        .collect())
}

pub(super) fn stir() {
    STIRRED.notify_waiters();
}

/// Whether it comes true within a moment.
pub(super) fn spin(is_true: impl Fn() -> bool) -> bool {
    (0..SPINS).any(|_| {
        is_true() || {
            std::hint::spin_loop();
            false
        }
    })
}

/// A number for this thread: a multiple of 8, and not 0.
#[inline]
pub(crate) fn this_thread() -> usize {
    thread_local!(static MARK: u64 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}

fn chain<'a>(waiting: &'a BTreeMap<usize, Edge>, first: &'a Edge) -> impl Iterator<Item = &'a Edge> {
    let edges = std::iter::successors(Some(first), |edge| waiting.get(&edge.holder()?));
    edges.take_while(|edge| !edge.is_met()).take(waiting.len() + 1)
}

impl Edge {
    /// Its thread is about to wake, and is no longer part of any cycle.
    fn is_met(&self) -> bool {
        match self {
            Edge::Turn(_, ticket) => ticket.called.is_set(),
            Edge::Answer(_, promise) => promise.is_answered(),
            Edge::Room(actor) => !actor.is_full(),
            Edge::Instance(_) => false,
        }
    }

    /// Asks twice, so that a holder which came only because the edge was met is not taken for one that it waits for.
    fn holder(&self) -> Option<usize> {
        let holder = match self {
            Edge::Instance(holder) => Some(holder.load(SeqCst)).filter(|&holder| holder != 0),
            other => other.actor()?.holder(),
        };
        holder.filter(|_| !self.is_met())
    }

    fn actor(&self) -> Option<&Arc<Actor>> {
        match self {
            Edge::Turn(actor, _) | Edge::Answer(actor, _) | Edge::Room(actor) => Some(actor),
            Edge::Instance(_) => None,
        }
    }
}

impl Latch {
    pub fn is_set(&self) -> bool {
        self.is_set.load(Acquire)
    }

    pub fn set(&self) {
        self.is_set.store(true, Release);
        self.changed.notify_waiters();
    }

    pub async fn wait(&self) {
        let changed = pin!(self.changed.notified());
        if !self.is_set() {
            changed.await;
        }
    }
}
