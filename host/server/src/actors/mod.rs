//! Keyed actors. Each that is in memory has a queue, and while that holds mail, a task that drives it: the task takes
//! what has come, runs it, makes one write for all of it, and only then answers.

mod batch;
mod preparing;
pub(crate) mod rousing;
mod waking;

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hanki::KeyedActor;
use tokio::sync::{Notify, oneshot};

use crate::calls::Call;
use crate::peers::Peers;
use crate::plugin::{Deployed, Plugin, Version};
use crate::quota::Ticket;
use crate::service::{Load, Shared};
use crate::storage::{ActorId, Sequence};
use crate::tenant::View;
use crate::{Code, Result, Tenant, lock};

/// How often the changes of an actor that has mail from itself are stored.
const SETTLING: Duration = Duration::from_millis(20);
/// Each such write holds all the mail that waits, so after a large one the next is put off by this much for each byte.
const SETTLING_BYTE: Duration = Duration::from_micros(5);
/// More calls than this in hand are a flood.
const FLOOD: u64 = 96;

/// One tenant's actors that are in memory.
pub(crate) struct Table {
    slots: Mutex<HashMap<ActorId, Slot>>,
    load: Arc<Load>,
    most_live: usize,
    peers: Option<Arc<dyn Peers>>,
}

enum Slot {
    /// All of its state is stored, so it may be dropped at any time.
    Idle(Box<Live>),
    Driven {
        queue: VecDeque<Mail>,
        is_disowned: bool,
        has_mail: Option<Arc<Notify>>,
    },
}

struct Mail {
    call: Call,
    /// Storage has no receipt for it.
    is_first: bool,
    reply: oneshot::Sender<Result<String>>,
    _ticket: Ticket,
}

/// An actor in memory.
pub(crate) struct Live {
    actor: KeyedActor,
    version: Arc<Version>,
    stored: Stored,
    /// See [`hanki::KeyedTurn::is_restless`].
    is_restless: bool,
    /// Storage is known to list it as restless.
    is_listed: bool,
    /// The tenant's count of that name, from before anything that is not stored yet had run.
    guarded: u64,
    /// What it does by itself is not stored before then.
    settles_at: Instant,
    pub idle_since: Instant,
}

/// What storage has of an actor.
#[derive(Clone, Copy, Default)]
struct Stored {
    sequence: Sequence,
    /// `None` if it has no state there.
    version: Option<u64>,
    snapshot_bytes: usize,
    journal_bytes: usize,
    appends: usize,
}

/// The task that has an actor's queue.
struct Driver {
    tenant: Tenant,
    plugin: Arc<Plugin>,
    id: ActorId,
    live: Option<Box<Live>>,
    mail: VecDeque<Mail>,
    /// Its next round is to bring the actor into memory, though there be no mail.
    is_roused: bool,
    /// The actor is going to another server, or this one is stopping.
    is_leaving: bool,
    /// It has given up the slot.
    is_done: bool,
}

impl Tenant {
    fn owns(&self, deployed: &Deployed, actor: &ActorId) -> bool {
        self.shared.peers.as_ref().is_none_or(|peers| peers.is_here(actor, self.volume_for(deployed.current())))
    }

    pub(crate) async fn post(&self, ticket: Ticket, plugin: &Arc<Plugin>, mut call: Call) -> Result<String> {
        let (reply, answer) = oneshot::channel();
        let id = ActorId { plugin: plugin.id, key: std::mem::take(&mut call.key) };
        if let Some(live) = self.state.actors.add(&id, Some(Mail { call, is_first: false, reply, _ticket: ticket })) {
            tokio::spawn(Driver::new(self, plugin, id, live).drive());
        }
        answer.await.unwrap_or_else(|_| Err(Code::Unavailable.because("the server failed; the message may have run")))
    }
}

impl Table {
    pub fn new(shared: &Shared) -> Arc<Table> {
        let (load, most_live, peers) = (shared.load.clone(), shared.config.live_actors, shared.peers.clone());
        Arc::new(Table { slots: Mutex::default(), load, most_live, peers })
    }

    pub fn len(&self) -> usize {
        lock(&self.slots).len()
    }

    /// Since when each idle actor has been so.
    pub fn idle_times(&self) -> Vec<Instant> {
        let since = |slot: &Slot| if let Slot::Idle(live) = slot { Some(live.idle_since) } else { None };
        lock(&self.slots).values().filter_map(since).collect()
    }

    /// Drops the idle actors that are due.
    pub fn evict(&self, is_due: impl Fn(&Live) -> bool) {
        self.remove(|_, slot| matches!(slot, Slot::Idle(live) if is_due(live)));
    }

    /// Drops those of these that are idle, and says whether any other is left to go after the mail that it has.
    pub fn disown(&self, is_lost: impl Fn(&ActorId) -> bool) -> bool {
        self.remove(|id, slot| match slot {
            Slot::Idle(_) => is_lost(id),
            Slot::Driven { is_disowned, .. } => {
                *is_disowned |= is_lost(id);
                false
            }
        });
        self.has_disowned()
    }

    pub fn has_disowned(&self) -> bool {
        lock(&self.slots).values().any(|slot| matches!(slot, Slot::Driven { is_disowned: true, .. }))
    }

    /// Queues mail. If the actor needs a driver, gives what that starts with.
    fn add(&self, id: &ActorId, mail: Option<Mail>) -> Option<Option<Box<Live>>> {
        let mut slots = lock(&self.slots);
        let driven = |mail| Slot::Driven { queue: VecDeque::from_iter(mail), is_disowned: false, has_mail: None };
        match slots.get_mut(id) {
            Some(Slot::Driven { queue, has_mail, .. }) => {
                queue.extend(mail);
                has_mail.take().inspect(|has_mail| has_mail.notify_one());
                None
            }
            Some(idle) => match std::mem::replace(idle, driven(mail)) {
                Slot::Idle(live) => Some(Some(live)),
                Slot::Driven { .. } => None,
            },
            None => {
                slots.insert(id.clone(), driven(mail));
                if self.load.live_actors.fetch_add(1, Relaxed) >= self.most_live {
                    self.load.is_crowded.notify_one();
                }
                Some(None)
            }
        }
    }

    fn remove(&self, is_due: impl FnMut(&ActorId, &mut Slot) -> bool) {
        let mut slots = lock(&self.slots);
        let gone: Vec<_> = slots.extract_if(is_due).collect();
        let kept = slots.len();
        slots.shrink_to(4 * kept);
        gone.iter().for_each(|(id, _)| self.note_gone(id));
        // Giving an instance back takes a system call.
        drop(slots);
    }

    fn note_gone(&self, id: &ActorId) {
        self.load.live_actors.fetch_sub(1, Relaxed);
        self.peers.iter().for_each(|peers| peers.release(id));
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.remove(|_, _| true);
    }
}

impl Live {
    /// Whether it runs a plugin's current version, under the current terms.
    pub fn runs(&self, view: &View) -> bool {
        view.plugins
            .get(&self.version.plugin.name)
            .is_some_and(|deployed| Arc::ptr_eq(deployed.current(), &self.version))
    }
}

impl Driver {
    fn new(tenant: &Tenant, plugin: &Arc<Plugin>, id: ActorId, live: Option<Box<Live>>) -> Driver {
        tenant.shared.load.drivers.fetch_add(1, Relaxed);
        let (tenant, plugin, mail) = (tenant.clone(), plugin.clone(), VecDeque::new());
        Driver { tenant, plugin, id, live, mail, is_roused: false, is_leaving: false, is_done: false }
    }

    async fn drive(mut self) {
        while let Some(pause) = self.take_mail() {
            if let Some(has_mail) = pause
                && (tokio::time::timeout(SETTLING, has_mail.notified()).await.is_ok() || self.is_settling())
            {
                continue;
            }
            if let Err(error) = self.step().await {
                // What is in memory may be ahead of what is stored, or behind it.
                self.live = None;
                self.mail.drain(..).for_each(|mail| _ = mail.reply.send(Err(error.clone())));
            }
        }
    }

    /// Storage ends many waits at once. With a flood in hand they go on in rounds, as its requests came in.
    async fn give_way(&self) {
        if self.tenant.state.meter.calls() > FLOOD {
            self.tenant.state.turnstile.pass().await;
        }
    }

    fn is_settling(&self) -> bool {
        self.live.as_ref().is_some_and(|live| Instant::now() < live.settles_at && live.runs(&self.tenant.state.view()))
    }

    /// `None` once there is nothing to do. With no mail but a restless actor, it gives what tells of the next.
    fn take_mail(&mut self) -> Option<Option<Arc<Notify>>> {
        let table = &self.tenant.state.actors;
        let mut slots = lock(&table.slots);
        let slot = slots.get_mut(&self.id).expect("only its driver removes it");
        let Slot::Driven { queue, is_disowned, has_mail } = slot else { unreachable!("only its driver makes it idle") };
        // A disowned actor is read again for mail that came after all. A restless one is stored first, by the next round.
        let stale = self.live.take_if(|live| *is_disowned && !live.is_restless);
        let is_restless = self.live.as_ref().is_some_and(|live| live.is_restless);
        if *is_disowned && self.live.is_none() && self.deployed().is_ok_and(|it| self.tenant.owns(&it, &self.id)) {
            // It has come back.
            *is_disowned = false;
        }
        self.is_leaving = *is_disowned || table.load.is_closing.load(Relaxed);
        if self.mail.is_empty() {
            std::mem::swap(&mut self.mail, queue);
        }
        if !self.mail.is_empty() || (is_restless && self.is_leaving) {
            drop((slots, stale));
            return Some(None);
        } else if is_restless {
            return Some(Some(has_mail.insert(Arc::default()).clone()));
        }
        // This is under the lock so that a change of terms either finds the actor idle, or is seen here.
        match self.live.take_if(|live| live.runs(&self.tenant.state.view())) {
            Some(mut live) => {
                live.idle_since = Instant::now();
                *slot = Slot::Idle(live);
            }
            None => {
                slots.remove(&self.id);
                table.note_gone(&self.id);
            }
        }
        drop((slots, stale));
        self.is_done = true;
        None
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A host function has panicked, or the runtime is ending.
        if !self.is_done {
            self.tenant.state.actors.remove(|id, _| *id == self.id);
        }
        self.tenant.shared.load.drivers.fetch_sub(1, Relaxed);
    }
}
