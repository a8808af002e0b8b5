//! Whose turn it is at an actor, and who is next.
//!
//! One word names the thread that has the turn, so a call to an idle actor costs two atomic operations. Anything more,
//! such as mail or a pause, sets [`SLOW`] in it, and then the word changes only under the queue's lock.

use std::collections::VecDeque;
use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio::sync::Notify;

use super::waiting::{self, Edge, Latch, this_thread};
use super::{Actor, Letter, scheduler};
use crate::call::{self, Frame};
use crate::error::Stop;
use crate::lock;

const SLOW: usize = 1;
const NOBODY: usize = 0;
/// The turn is kept for a worker that has not come yet.
pub(super) const SCHEDULED: usize = 2;
/// How many letters a worker handles between looks at who else wants its core.
const BATCH: usize = 32;

pub(super) struct Mailbox {
    word: AtomicUsize,
    queue: Mutex<Queue>,
    /// How many of the queue are letters. Only written under its lock.
    letters: AtomicUsize,
    room: Notify,
}

#[derive(Default)]
struct Queue {
    mail: VecDeque<Mail>,
    chore: Chore,
    is_stopped: bool,
    is_paused: bool,
    /// Though it is paused, the next of its mail may go.
    has_pass: bool,
}

enum Mail {
    Letter(Box<Letter>),
    Caller(Arc<Ticket>),
}

/// Upkeep that may take too long for a caller's thread, whose deadline would not hold meanwhile.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Chore {
    #[default]
    None,
    BeforeNextMessage,
    Now,
}

/// A blocking caller's place in the queue.
pub(crate) struct Ticket {
    thread: usize,
    pub called: Latch,
    is_refused: AtomicBool,
}

/// The sole right to an actor's body.
pub(crate) struct Turn<'a> {
    pub(super) actor: &'a Arc<Actor>,
    holder: usize,
}

impl Mailbox {
    /// The turn starts with this thread.
    pub fn new(is_paused: bool) -> Mailbox {
        Mailbox {
            word: AtomicUsize::new(this_thread() | if is_paused { SLOW } else { 0 }),
            queue: Mutex::new(Queue { is_paused, ..Queue::default() }),
            letters: 0.into(),
            room: Notify::new(),
        }
    }
}

impl Actor {
    /// Only for whoever made the actor.
    pub(super) fn first_turn(self: &Arc<Actor>) -> Turn<'_> {
        Turn { actor: self, holder: this_thread() }
    }

    /// The turn, if nothing else is going on.
    #[inline]
    pub(super) fn try_turn(self: &Arc<Actor>) -> Option<Turn<'_>> {
        let holder = this_thread();
        self.mailbox.word.compare_exchange(NOBODY, holder, Acquire, Relaxed).ok().map(|_| Turn { actor: self, holder })
    }

    #[inline]
    pub(super) fn wait_for_turn(self: &Arc<Actor>) -> Result<Turn<'_>, Stop> {
        self.try_turn().map_or_else(|| self.queue_for_turn(false), Ok)
    }

    /// The turn after the one in progress, ahead of the mail that waits.
    pub(super) fn next_turn(self: &Arc<Actor>) -> Result<Turn<'_>, Stop> {
        self.queue_for_turn(true)
    }

    /// The turn, if nobody has it or is about to.
    pub(super) fn idle_turn(self: &Arc<Actor>) -> Option<Turn<'_>> {
        self.seize_if(|queue| !queue.is_paused)
    }

    /// The turn, even in a pause, if nobody has it.
    pub(super) fn seize(self: &Arc<Actor>) -> Option<Turn<'_>> {
        self.seize_if(|_| true)
    }

    fn seize_if(self: &Arc<Actor>, may: impl FnOnce(&Queue) -> bool) -> Option<Turn<'_>> {
        let (queue, holder) = self.lock();
        (holder == NOBODY && may(&queue)).then(|| self.give_turn_to_this_thread())
    }

    /// The thread that has the turn, or a number that is no thread's if a worker is on its way.
    pub(super) fn holder(&self) -> Option<usize> {
        Some(self.mailbox.word.load(Acquire) & !SLOW).filter(|&holder| holder != NOBODY)
    }

    pub(super) fn has_letters(&self) -> bool {
        self.mailbox.letters.load(Acquire) > 0
    }

    pub(super) fn is_full(&self) -> bool {
        self.mailbox.letters.load(Acquire) as u64 >= self.owner.terms.limits.mailbox.max(1)
    }

    /// Queues a letter, waiting for room if need be.
    pub fn send(self: &Arc<Actor>, mut letter: Box<Letter>) -> Result<(), Stop> {
        while let Some(back) = self.try_send(letter)? {
            letter = back;
            let waiting = Frame::new(&self.owner.cancellations, None);
            waiting.run(|| waiting::wait(Edge::Room(self.clone()), self.room()))?;
        }
        Ok(())
    }

    pub async fn send_async(self: &Arc<Actor>, mut letter: Box<Letter>) -> Result<(), Stop> {
        while let Some(back) = self.try_send(letter)? {
            letter = back;
            self.room().await;
        }
        Ok(())
    }

    /// What is queued is still handled, and nothing more is taken.
    pub fn stop(self: &Arc<Actor>) {
        self.change(|queue| queue.is_stopped |= !self.is_unstoppable.load(Relaxed));
        drop(self.seize());
    }

    pub(super) fn is_stopped(&self) -> bool {
        lock(&self.mailbox.queue).is_stopped
    }

    /// Queues a letter that was in a stored mailbox, whatever room this one has.
    pub(super) fn put_back(self: &Arc<Actor>, letter: Box<Letter>) {
        self.change(|queue| self.push(queue, letter));
    }

    /// Stops it and turns away what is queued.
    pub(super) fn close(self: &Arc<Actor>) {
        let mail = self.change(|queue| {
            queue.is_stopped = true;
            self.mailbox.letters.store(0, Release);
            std::mem::take(&mut queue.mail)
        });
        self.mailbox.room.notify_waiters();
        for mail in mail {
            match mail {
                Mail::Letter(letter) => letter.refuse(self.refusal()),
                Mail::Caller(ticket) => {
                    ticket.is_refused.store(true, Relaxed);
                    ticket.called.set();
                }
            }
        }
        drop(self.seize());
    }

    pub(super) fn set_paused(self: &Arc<Actor>, is_paused: bool) {
        self.change(|queue| (queue.is_paused, queue.has_pass) = (is_paused, false));
    }

    /// Lets the next of its mail through a pause.
    pub(super) fn let_one_through(self: &Arc<Actor>) {
        let (mut queue, holder) = self.lock();
        queue.has_pass |= holder == NOBODY && !queue.mail.is_empty();
        self.unlock(queue, holder);
    }

    /// Looks at each letter that waits, in order, until one is refused.
    pub(super) fn each_letter<E>(&self, mut look: impl FnMut(&mut Letter) -> Result<(), E>) -> Result<(), E> {
        lock(&self.mailbox.queue).mail.iter_mut().try_for_each(|mail| match mail {
            Mail::Letter(letter) => look(letter),
            Mail::Caller(_) => Ok(()),
        })
    }

    /// What a worker does with the turn that was kept for it.
    pub(super) fn work(self: &Arc<Actor>) {
        let mut turn = {
            let _queue = self.lock();
            self.give_turn_to_this_thread()
        };
        for done in 1.. {
            let (mut queue, _) = self.lock();
            if queue.is_paused && !queue.has_pass {
                break;
            } else if queue.has_chore_due() {
                queue.chore = Chore::None;
                drop(queue);
                turn.do_chores();
            } else if let Some(Mail::Letter(letter)) = queue.mail.pop_front_if(|mail| matches!(mail, Mail::Letter(_))) {
                let was_full = self.is_full();
                self.mailbox.letters.store(self.mailbox.letters.load(Relaxed) - 1, Release);
                queue.has_pass = false;
                drop(queue);
                if was_full {
                    self.mailbox.room.notify_waiters();
                }
                letter.deliver(&mut turn);
            } else {
                break;
            }
            if done % BATCH == 0 && !scheduler::may_go_on() {
                break;
            }
        }
    }

    #[cold]
    fn queue_for_turn(self: &Arc<Actor>, is_ahead: bool) -> Result<Turn<'_>, Stop> {
        // Most turns are far shorter than a sleep and a waking.
        if let Some(turn) = waiting::spin(|| self.holder().is_none()).then(|| self.try_turn()).flatten() {
            return Ok(turn);
        }
        let waiting = Frame::new(&self.owner.cancellations, None);
        let (mut queue, holder) = self.lock();
        if queue.is_stopped {
            return Err(self.refusal());
        }
        let may_start = !queue.is_paused || call::is_inside(&self.owner.cancellations);
        if may_start && holder == NOBODY && queue.mail.is_empty() && queue.chore == Chore::None {
            return Ok(self.give_turn_to_this_thread());
        }
        let ticket = Arc::new(Ticket { thread: this_thread(), called: Latch::default(), is_refused: false.into() });
        let at = if is_ahead { 0 } else { queue.mail.len() };
        queue.mail.insert(at, Mail::Caller(ticket.clone()));
        self.unlock(queue, holder);
        let edge = Edge::Turn(self.clone(), ticket.clone());
        if let Err(stop) = waiting.run(|| waiting::wait(edge, ticket.called.wait())) {
            let (mut queue, holder) = self.lock();
            queue.mail.retain(|mail| !matches!(mail, Mail::Caller(other) if Arc::ptr_eq(other, &ticket)));
            // The turn may have come meanwhile. Only `unlock` calls a ticket without refusing it, and it had this lock.
            let has_turn = ticket.called.is_set() && !ticket.is_refused.load(Relaxed);
            self.unlock(queue, holder);
            drop(has_turn.then(|| Turn { actor: self, holder: ticket.thread }));
            return Err(stop);
        }
        if ticket.is_refused.load(Relaxed) {
            Err(self.refusal())
        } else {
            Ok(Turn { actor: self, holder: ticket.thread })
        }
    }

    /// Gives the letter back if there is no room for it.
    fn try_send(self: &Arc<Actor>, letter: Box<Letter>) -> Result<Option<Box<Letter>>, Stop> {
        let (mut queue, holder) = self.lock();
        if queue.is_stopped {
            return Err(self.refusal());
        }
        let mut back = None;
        if self.is_full() {
            back = Some(letter);
        } else {
            self.push(&mut queue, letter);
        }
        self.unlock(queue, holder);
        Ok(back)
    }

    fn push(&self, queue: &mut Queue, letter: Box<Letter>) {
        queue.mail.push_back(Mail::Letter(letter));
        self.mailbox.letters.store(self.mailbox.letters.load(Relaxed) + 1, Release);
    }

    async fn room(&self) {
        let freed = pin!(self.mailbox.room.notified());
        if self.is_full() {
            freed.await;
        }
    }

    fn change<R>(self: &Arc<Actor>, change: impl FnOnce(&mut Queue) -> R) -> R {
        let (mut queue, holder) = self.lock();
        let changed = change(&mut queue);
        self.unlock(queue, holder);
        changed
    }

    /// The queue and the turn's holder, which stays the same until the queue is unlocked.
    fn lock(&self) -> (MutexGuard<'_, Queue>, usize) {
        let queue = lock(&self.mailbox.queue);
        (queue, self.mailbox.word.fetch_or(SLOW, AcqRel) & !SLOW)
    }

    /// Hands the turn to whoever is next, if nobody has it.
    fn unlock(self: &Arc<Actor>, mut queue: MutexGuard<Queue>, mut holder: usize) {
        let (mut called, mut needs_worker) = (None, false);
        if holder == NOBODY && (!queue.is_paused || queue.has_pass) {
            if queue.has_chore_due() || matches!(queue.mail.front(), Some(Mail::Letter(_))) {
                (holder, needs_worker) = (SCHEDULED, true);
            } else if let Some(Mail::Caller(ticket)) = queue.mail.pop_front() {
                (holder, queue.has_pass) = (ticket.thread, false);
                called = Some(ticket);
            } else if queue.mail.capacity() > BATCH {
                queue.mail = VecDeque::new();
            }
        }
        let is_plain = queue.mail.is_empty() && queue.chore == Chore::None && !queue.is_stopped && !queue.is_paused;
        // The ticket comes first, or its thread could find that it holds the very turn that it waits for: a deadlock.
        // Until the word is stored it is `SLOW`, so that thread cannot give the turn back without this lock.
        if let Some(ticket) = called {
            ticket.called.set();
        }
        self.mailbox.word.store(holder | if is_plain { 0 } else { SLOW }, Release);
        let is_paused = queue.is_paused;
        drop(queue);
        if needs_worker {
            scheduler::schedule(self.clone());
        } else if is_paused && holder == NOBODY {
            waiting::stir();
        }
    }

    /// Under the queue's lock.
    fn give_turn_to_this_thread(self: &Arc<Actor>) -> Turn<'_> {
        let holder = this_thread();
        self.mailbox.word.store(holder | SLOW, Release);
        Turn { actor: self, holder }
    }
}

impl Queue {
    fn has_chore_due(&self) -> bool {
        self.chore == Chore::Now || (self.chore == Chore::BeforeNextMessage && !self.mail.is_empty())
    }
}

impl Turn<'_> {
    pub(super) fn set_chore(&mut self, chore: Chore) {
        self.actor.change(|queue| queue.chore = chore);
    }

    #[cold]
    fn hand_on(&mut self) {
        let (mut queue, _) = self.actor.lock();
        if queue.is_stopped && queue.mail.is_empty() && self.is_some() {
            queue.chore = Chore::None;
            drop(queue);
            self.actor.has_ended.store(true, Relaxed);
            self.actor.owner.tree.forget(self.actor.key);
            drop(self.take());
            (queue, _) = self.actor.lock();
        }
        self.actor.unlock(queue, NOBODY);
    }
}

impl Deref for Turn<'_> {
    type Target = Option<Box<super::Body>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        // SAFETY: an actor has one `Turn` at a time.
        unsafe { &*self.actor.body.get() }
    }
}

impl DerefMut for Turn<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        // SAFETY: as above.
        unsafe { &mut *self.actor.body.get() }
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.actor.mailbox.word.compare_exchange(self.holder, NOBODY, Release, Relaxed).is_err() {
            self.hand_on();
        }
    }
}
