//! Taking the instances of idle actors away. The next message restores one from its snapshot.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::body::retire;
use super::mailbox::Chore;
use super::{Actor, Tree, Turn};
use crate::budget::Budget;
use crate::{call, lock};

/// The sweeper looks this many times in the shortest idle time that it knows of, within these bounds.
const LOOKS: u32 = 4;
const SHORTEST_REST: Duration = Duration::from_millis(2);
const LONGEST_REST: Duration = Duration::from_secs(5);
/// Among more actors than this, whoever wakes one looks at a few others, so that waking never outruns the sweeper.
const CROWD: usize = 1024;
const FEW: usize = 4;

static AWAKE: Mutex<Awake> = Mutex::new(Awake { actors: VecDeque::new(), kept: 0, rest: None });
static SOONER: Condvar = Condvar::new();

/// The actors of all hosts that have an instance, so that no search passes over the far greater number that may have none.
struct Awake {
    /// Those that woke or were seen at work longest ago come first.
    actors: VecDeque<Listed>,
    /// How many were left when those that are gone were last cleared out.
    kept: usize,
    /// How long the sweeper rests. `None` while there is no sweeper.
    rest: Option<Duration>,
}

struct Listed {
    actor: Weak<Actor>,
    /// Its count of messages, which has not changed since then.
    messages: u64,
    since: Instant,
}

/// Notes that an actor has an instance.
pub(super) fn list(turn: &mut Turn) {
    let actor = turn.actor;
    if turn.as_mut().is_none_or(|body| std::mem::replace(&mut body.is_listed, true)) {
        return;
    }
    let mut awake = lock(&AWAKE);
    if awake.actors.len() > 2 * awake.kept + 64 {
        awake.actors.retain(|listed| listed.actor.strong_count() > 0);
        awake.kept = awake.actors.len();
    }
    awake.actors.push_back(Listed { actor: Arc::downgrade(actor), messages: actor.messages(), since: Instant::now() });
    match (awake.rest, rest_for(actor)) {
        (None, rest) => {
            let started = std::thread::Builder::new().name("hanki-sweeper".into()).spawn(sweep);
            awake.rest = started.is_ok().then_some(rest);
        }
        (Some(old), rest) if rest < old => {
            awake.rest = Some(rest);
            SOONER.notify_one();
        }
        _ => {}
    }
    let is_crowded = awake.actors.len() > CROWD;
    drop(awake);
    if is_crowded {
        let is_ours = |other: &Actor| Arc::ptr_eq(&other.owner, &actor.owner);
        without_relief(|| go_round(Reach::Few, || false, |other, idle| is_ours(other) && is_overdue(other, idle)));
    }
}

/// Hibernates actors under a budget that is full, those idle longest first, until there is room.
pub(crate) fn relieve(budget: &Budget, has_room: impl Fn() -> bool) {
    // One that has worked since it was last seen is passed over once.
    without_relief(|| {
        for _ in 0..2 {
            go_round(
                Reach::All,
                || has_room() || call::check().is_err(),
                |actor, idle| idle.is_some() && actor.owner.budget.is_under(budget),
            );
        }
    });
}

/// Taking a snapshot may itself ask for memory, and must not start on others for it.
fn without_relief<R>(work: impl FnOnce() -> R) -> Option<R> {
    thread_local!(static IS_RELIEVING: Cell<bool> = const { Cell::new(false) });
    (!IS_RELIEVING.replace(true)).then(work).inspect(|_| IS_RELIEVING.set(false))
}

impl Tree {
    /// How many actors gave up their instances.
    pub fn hibernate(&self) -> usize {
        self.actors().iter().filter(|actor| actor.idle_turn().is_some_and(|mut turn| turn.hibernate())).count()
    }
}

impl Turn<'_> {
    /// Whether it had an instance or memory for one, and now has neither.
    fn hibernate(&mut self) -> bool {
        let actor = self.actor;
        if actor.is_hibernating.load(Relaxed) || actor.owner.tree.upkeep(|| self.save()).is_err() {
            return false;
        }
        let Ok(body) = self.body() else { return false };
        if let Some(instance) = body.uninstall() {
            retire(instance, &body.program);
        }
        body.reserved = None;
        body.record().journal.clear(0);
        self.fall_asleep();
        self.actor.is_hibernating.store(true, Relaxed);
        true
    }

    /// For an actor that is left with only a snapshot.
    pub(super) fn fall_asleep(&mut self) {
        let is_small = self.as_ref().is_none_or(|body| body.is_small());
        self.set_chore(if is_small { Chore::None } else { Chore::BeforeNextMessage });
    }
}

fn rest_for(actor: &Actor) -> Duration {
    actor.owner.terms.limits.idle.map_or(LONGEST_REST, |idle| (idle / LOOKS).clamp(SHORTEST_REST, LONGEST_REST))
}

fn is_overdue(actor: &Actor, idle: Option<Duration>) -> bool {
    idle.zip(actor.owner.terms.limits.idle).is_some_and(|(idle, most)| idle >= most)
}

fn sweep() {
    loop {
        let mut awake = lock(&AWAKE);
        let Some(rest) = awake.rest.filter(|_| !awake.actors.is_empty()) else {
            awake.rest = None;
            return;
        };
        awake = SOONER.wait_timeout(awake, rest).unwrap_or_else(PoisonError::into_inner).0;
        awake.rest = Some(LONGEST_REST);
        drop(awake);
        let mut rest = LONGEST_REST;
        let is_due = |actor: &Actor, idle: Option<Duration>| {
            rest = rest.min(rest_for(actor));
            is_overdue(actor, idle)
        };
        go_round(Reach::All, || false, is_due);
        let mut awake = lock(&AWAKE);
        awake.rest = awake.rest.min(Some(rest));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    All,
    /// The first few, of which only the small are hibernated, since a caller is waiting.
    Few,
}

/// Looks at each listed actor once. `is_due` is told how long it has been idle, or `None` if it has worked since the
/// last look.
fn go_round(reach: Reach, is_done: impl Fn() -> bool, mut is_due: impl FnMut(&Actor, Option<Duration>) -> bool) {
    let (count, now) = (if reach == Reach::Few { FEW } else { lock(&AWAKE).actors.len() }, Instant::now());
    for _ in (0..count).take_while(|_| !is_done()) {
        let Some(mut listed) = lock(&AWAKE).actors.pop_front() else { return };
        let Some(actor) = listed.actor.upgrade().filter(|actor| !actor.has_ended()) else { continue };
        let is_idle = actor.messages() == listed.messages && actor.holder().is_none();
        if !is_idle {
            (listed.messages, listed.since) = (actor.messages(), Instant::now());
        }
        let is_due = is_due(&actor, is_idle.then(|| now.saturating_duration_since(listed.since)));
        if let Some(mut turn) = (is_due || actor.is_hibernating.load(Relaxed)).then(|| actor.idle_turn()).flatten() {
            if is_due && (reach == Reach::All || turn.as_ref().is_some_and(|body| body.is_small())) {
                listed.since = now;
                // Taking a snapshot heeds no deadline, and a large one would carry a call past its own.
                if call::deadline().is_some() && turn.as_ref().is_some_and(|body| !body.is_small()) {
                    drop(turn);
                    lock(&AWAKE).actors.push_back(listed);
                    let actor = actor.clone();
                    let _ =
                        call::detached(move || actor.idle_turn().map(|mut turn| without_relief(|| turn.hibernate())));
                    continue;
                }
                turn.hibernate();
            }
            if let Some(body) = turn.as_mut().filter(|_| actor.is_hibernating.load(Relaxed)) {
                body.is_listed = false;
                continue;
            }
        }
        lock(&AWAKE).actors.push_back(listed);
    }
}
