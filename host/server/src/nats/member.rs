//! One server among the others: joining, routing to owners, and leaving.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::join_all;
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::ownership::{Claim, Route, ServerId, View, partition};
use super::post::{Outcome, Post, Purpose};
use super::store::JetStream;
use super::stream::{ATTEMPT, Failure};
use super::upkeep;
use crate::peers::{Local, Peers, Volume};
use crate::storage::{ActorId, Result, Sequence, StorageError};

/// How long a call waits for its actor to have an owner. It is long enough to see out one's death.
const WAIT_FOR_OWNER: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(50);
/// The longest that a server which is leaving waits for calls that were forwarded to it.
const LAST_CALLS: Duration = Duration::from_secs(60);

/// This server's place in a service. Make it before the service, which reads its tenants at start, and then
/// [`join`](Self::join).
pub struct Member {
    pub(super) store: Arc<JetStream>,
    pub(super) id: ServerId,
    pub(super) volumes: Vec<Volume>,
    pub(super) view: watch::Sender<View>,
    /// Has the view brought up to date now.
    pub(super) look: Notify,
    pub(super) is_leaving: AtomicBool,
    /// The records' stream up to here is in what the service reads at start.
    pub(super) start: Sequence,
    post: Arc<Post>,
    tasks: Mutex<JoinSet<()>>,
}

impl Member {
    pub async fn new(store: Arc<JetStream>, volumes: Vec<Volume>) -> Result<Arc<Self>> {
        let (id, start) = (rand::random(), store.records.mark("mark").await?);
        let view = watch::Sender::new(View::new(id, upkeep::read_owners(&store).await?));
        let post = Post::new(store.records.client.clone(), &store.name, id);
        let (look, is_leaving, tasks) = (Notify::new(), AtomicBool::new(false), Mutex::default());
        Ok(Arc::new(Self { store, id, volumes, view, look, is_leaving, start, post, tasks }))
    }

    /// Takes a lease, and from then on a share of the actors. It returns once it has the lease.
    pub async fn join(self: &Arc<Self>, local: Arc<dyn Local>) -> Result<()> {
        let subscribe = async |subject| self.store.records.client.subscribe(subject).await;
        let inbox = subscribe(self.post.address(self.id)).await.map_err(|_| Failure::Unanswered)?;
        let nudges = subscribe(self.nudges()).await.map_err(|_| Failure::Unanswered)?;
        let (member, service) = (self.clone(), local.clone());
        let run = move |purpose, body| {
            let (member, service) = (member.clone(), service.clone());
            async move {
                let (partition, volume) = match purpose {
                    Purpose::Notice => return Some(service.hear(body).await),
                    Purpose::Call(partition) => (partition, None),
                    Purpose::CallOn(partition, volume) => (partition, Some(volume)),
                };
                if member.view.borrow().route(partition, volume) != Route::Here {
                    member.look.notify_one();
                    return None;
                }
                Some(service.serve(body).await)
            }
        };
        let mut tasks = self.tasks.lock().await;
        tasks.spawn(self.post.clone().receive(inbox, run));
        tasks.spawn(upkeep::keep_lease(self.clone(), local.clone(), nudges));
        tasks.spawn(upkeep::balance(self.clone(), local));
        tasks.spawn(upkeep::sweep(self.store.clone()));
        drop(tasks);
        self.until(View::has_lease).await;
        self.nudge().await;
        tracing::info!(server = format!("{:016x}", self.id), "joined the service");
        Ok(())
    }

    /// Hands this server's actors to the others, if there are any. Calls that come to it are still passed on.
    pub async fn drain(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        self.look.notify_one();
        let is_drained = |view: &View| {
            !view.has_lease() || !view.staying.contains(&self.id) && (view.owned() == 0 || view.staying.is_empty())
        };
        let _ = timeout(WAIT_FOR_OWNER, self.until(is_drained)).await;
    }

    /// Finishes the calls that others have passed on, and gives up the lease, so that nobody waits for it to expire.
    pub async fn leave(&self) {
        let finished = async {
            while self.post.is_busy() && self.is_healthy() {
                sleep(RETRY).await;
            }
        };
        let _ = timeout(LAST_CALLS, finished).await;
        self.tasks.lock().await.shutdown().await;
        let tidy = async {
            self.store.flush().await;
            let mut owners = upkeep::read_owners(&self.store).await?;
            let mut mine = owners.claims.iter_mut().filter(|claim| claim.owner == Some(self.id)).peekable();
            if mine.peek().is_some() {
                mine.for_each(|claim| *claim = Claim { owner: None, turn: claim.turn + 1 });
                // If another got in first, these are taken as a dead server's are.
                let _ = upkeep::write_owners(&self.store, &owners).await;
            }
            self.store.leases.purge(&format!("*.{:016x}", self.id)).await
        };
        if self.is_healthy() {
            let _ = timeout(2 * ATTEMPT, tidy).await;
            self.nudge().await;
            let _ = timeout(ATTEMPT, self.store.records.client.flush()).await;
        }
    }

    /// Has every server look at the leases and the owners now, which it would within half a second.
    pub(super) async fn nudge(&self) {
        let _ = timeout(ATTEMPT, self.store.records.client.publish(self.nudges(), Bytes::new())).await;
    }

    fn nudges(&self) -> String {
        format!("{}.post.all", self.store.name)
    }

    async fn until(&self, holds: impl Fn(&View) -> bool) {
        // The view is touched after each attempt at renewal, so a lease that has run out is noticed too.
        let _ = self.view.subscribe().wait_for(holds).await;
    }

    /// Gives up if the other server loses its lease, or this one does.
    async fn send(&self, to: ServerId, purpose: Purpose, body: Bytes) -> Outcome {
        let is_gone = async {
            // Most answers come before anything needs watching. A server that has just joined is in view by then.
            sleep(ATTEMPT).await;
            self.until(|view| !view.has_lease() || !view.live.contains(&to)).await;
        };
        tokio::select! {
            biased;
            outcome = self.post.send(to, purpose, body) => outcome,
            () = is_gone => Outcome::Lost,
        }
    }

    /// A server that cannot be reached may still be serving, until its lease ends.
    async fn tell(&self, server: ServerId, notice: Bytes) -> Option<Bytes> {
        loop {
            if let Outcome::Answered(reply) = self.send(server, Purpose::Notice, notice.clone()).await {
                return Some(reply);
            }
            if !upkeep::leaseholders(&self.store).await.ok()?.live.contains(&server) {
                return None;
            }
            sleep(RETRY).await;
        }
    }
}

#[async_trait]
impl Peers for Member {
    fn is_here(&self, actor: &ActorId, volume: Option<Volume>) -> bool {
        self.view.borrow().route(partition(actor), volume) == Route::Here
    }

    fn volumes(&self) -> &[Volume] {
        &self.volumes
    }

    async fn forward(
        &self,
        actor: &ActorId,
        volume: Option<Volume>,
        request: Bytes,
        is_repeatable: bool,
        patience: Duration,
    ) -> Result<Option<Bytes>> {
        let (partition, deadline) = (partition(actor), Instant::now() + WAIT_FOR_OWNER);
        let (mut changes, mut failed): (_, fn(String) -> StorageError) = (None, StorageError::Unavailable);
        loop {
            let route = self.view.borrow().route(partition, volume);
            match route {
                Route::Here => return Ok(None),
                Route::CutOff => return Err(failed("NATS cannot be reached, or has no quorum".into())),
                Route::Wait => {}
                Route::To(owner) => {
                    let purpose = volume.map_or(Purpose::Call(partition), |volume| Purpose::CallOn(partition, volume));
                    let sending = self.send(owner, purpose, request.clone());
                    match timeout(patience.saturating_add(WAIT_FOR_OWNER), sending).await {
                        Ok(Outcome::Answered(reply)) => return Ok(Some(reply)),
                        Ok(Outcome::NotRun) => {}
                        Ok(Outcome::Lost) if is_repeatable => failed = StorageError::Unknown,
                        _ => return Err(StorageError::Unknown("the actor's owner did not answer".into())),
                    }
                }
            }
            if Instant::now() >= deadline {
                return Err(failed("the actor has no owner that answers".into()));
            }
            self.look.notify_one();
            let _ = timeout(RETRY, changes.get_or_insert_with(|| self.view.subscribe()).changed()).await;
        }
    }

    async fn tell_all(&self, notice: Bytes, patience: Duration) -> Vec<Bytes> {
        // One that takes its lease after this has yet to read the records, so it needs no telling.
        let live = match upkeep::leaseholders(&self.store).await {
            Ok(leases) => leases.live,
            Err(_) => self.view.borrow().live.clone(),
        };
        let others = live.into_iter().filter(|&server| server != self.id);
        let replies = join_all(others.map(|server| timeout(patience, self.tell(server, notice.clone())))).await;
        replies.into_iter().flatten().flatten().collect()
    }

    fn is_healthy(&self) -> bool {
        self.view.borrow().has_lease()
    }
}
