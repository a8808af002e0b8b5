//! What each server does in the background: renews its lease, follows the records, moves partitions, and sweeps.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::{HeaderMap, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};

use super::format::{self, damaged, text_from_token};
use super::member::Member;
use super::ownership::{Claim, Owners, PARTITIONS, ServerId, partition};
use super::store::JetStream;
use super::stream::ATTEMPT;
use crate::peers::{Local, Volume};
use crate::storage::{ActorId, Result, Sequence, StorageError};

const RENEW_EVERY: Duration = Duration::from_millis(400);
/// However often it is asked to look.
const LEAST_PAUSE: Duration = Duration::from_millis(25);
/// A lease is not put at risk for one tenant whose record is slow to take effect.
const WAIT_FOR_TENANTS: Duration = Duration::from_millis(250);
/// A call that runs longer does not hold up the other actors that are changing hands. Its write is fenced.
const WAIT_FOR_CALLS: Duration = Duration::from_secs(2);

/// How far this server has got with the records.
struct Following {
    reached: Sequence,
    owners: Option<Owners>,
    changed: HashSet<String>,
    /// Each gives its tenant's name if it has to be done again.
    refreshing: JoinSet<Option<String>>,
}

pub async fn read_owners(store: &JetStream) -> Result<Owners> {
    match store.records.decoded::<Vec<Claim>>("owners").await? {
        (sequence, None) => Ok(Owners { sequence, ..Owners::default() }),
        (sequence, Some(claims)) if claims.len() == PARTITIONS => Ok(Owners { sequence, claims }),
        (_, Some(claims)) => Err(damaged(format!("there are {} partitions", claims.len()))),
    }
}

/// Writes the claims in place of those at that sequence.
pub async fn write_owners(store: &JetStream, owners: &Owners) -> Result<Sequence> {
    store.records.set("owners", owners.sequence, Vec::new(), Some(format::encode(&owners.claims))).await
}

/// The fields are as in a [`View`](super::ownership::View).
pub struct Leases {
    pub live: Vec<ServerId>,
    staying: Vec<ServerId>,
    volumes: Vec<(Volume, ServerId)>,
}

pub async fn leaseholders(store: &JetStream) -> Result<Leases> {
    let (names, number) = (store.leases.names("*.*").await?, |hex| u64::from_str_radix(hex, 16).ok());
    let under = |kind| names.iter().filter_map(move |name| number(name.strip_prefix(kind)?));
    let staying = Vec::from_iter(under("live.").filter(|&server| !under("leaving.").any(|leaving| leaving == server)));
    let volumes = names.iter().filter_map(|name| name.split_once('.').and_then(|(it, at)| number(it).zip(number(at))));
    let mut volumes = Vec::from_iter(volumes.filter(|(_, server)| staying.contains(server)));
    volumes.sort_unstable();
    Ok(Leases { live: under("live.").collect(), staying, volumes })
}

pub async fn keep_lease(member: Arc<Member>, local: Arc<dyn Local>, mut nudges: Subscriber) {
    let mut following =
        Following { reached: member.start, owners: None, changed: HashSet::new(), refreshing: JoinSet::new() };
    let mut is_cut_off = false;
    loop {
        // Reads are patient, but this has to get back to the lease.
        let outcome = timeout(2 * ATTEMPT, renew(&member, &local, &mut following)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(StorageError::Unavailable("NATS is too slow".into())));
        member.view.send_modify(|_| {});
        let has_lease = member.view.borrow().has_lease();
        match &outcome {
            Err(error) if !has_lease && !is_cut_off => tracing::error!(%error, "cut off from the service"),
            Ok(()) if has_lease && is_cut_off => tracing::info!("back in the service"),
            _ => {}
        }
        is_cut_off = !has_lease && (is_cut_off || outcome.is_err());
        sleep(LEAST_PAUSE).await;
        tokio::select! {
            () = sleep(if outcome.is_ok() { RENEW_EVERY } else { 4 * LEAST_PAUSE }) => {}
            () = member.look.notified() => {}
            Some(_) = nudges.next() => {}
        }
    }
}

/// The lease counts only once the records have been read, so a server that holds one is never far behind them.
async fn renew(member: &Member, local: &Arc<dyn Local>, following: &mut Following) -> Result<()> {
    let (store, began) = (&member.store, Instant::now());
    let leaving = member.is_leaving.load(Ordering::Relaxed).then_some("leaving");
    let volumes = Vec::from_iter(member.volumes.iter().map(|volume| format!("{volume:016x}")));
    for kind in Vec::from_iter(volumes.iter().map(String::as_str).chain(leaving).chain(["live"])) {
        store.leases.publish(&format!("{kind}.{:016x}", member.id), HeaderMap::new(), Bytes::new()).await?;
    }
    while let Some(record) = store.records.after(following.reached).await? {
        if record.name == "owners" {
            following.owners = Some(read_owners(store).await?);
        }
        following.changed.extend(record.name.strip_prefix("tenant.").and_then(text_from_token));
        following.reached = record.sequence;
    }
    following.refresh_tenants(local).await;
    let Leases { live, staying, volumes } = leaseholders(store).await?;
    if !live.contains(&member.id) {
        return Err(StorageError::Unavailable("the lease ran out as soon as it was taken".into()));
    }
    let (mut lost, mut has_moved) = ([false; PARTITIONS], false);
    member.view.send_modify(|view| {
        if let Some(owners) = following.owners.take().filter(|owners| owners.sequence > view.owners.sequence) {
            lost = view.lost_by(&owners.claims);
            (view.owners, has_moved) = (owners, true);
            tracing::info!(owned = view.owned(), servers = live.len(), "partitions have moved");
        }
        has_moved |= view.volumes != volumes;
        (view.live, view.staying, view.volumes) = (live, staying, volumes);
        view.renew(began);
    });
    disown(local, lost);
    if has_moved {
        let local = local.clone();
        tokio::task::spawn_blocking(move || local.reroute());
    }
    Ok(())
}

impl Following {
    async fn refresh_tenants(&mut self, local: &Arc<dyn Local>) {
        while let Some(done) = self.refreshing.try_join_next() {
            self.changed.extend(done.ok().flatten());
        }
        if self.changed.is_empty() {
            return;
        }
        for tenant in self.changed.drain() {
            let local = local.clone();
            self.refreshing.spawn(async move {
                let error = local.refresh(Some(&tenant)).await.err()?;
                tracing::warn!(tenant, %error, "cannot read a tenant that has changed");
                (!matches!(error, StorageError::Unreadable(_))).then_some(tenant)
            });
        }
        let all = async {
            while let Some(done) = self.refreshing.join_next().await {
                self.changed.extend(done.ok().flatten());
            }
        };
        let _ = timeout(WAIT_FOR_TENANTS, all).await;
    }
}

fn disown(local: &Arc<dyn Local>, lost: [bool; PARTITIONS]) -> Option<JoinHandle<()>> {
    let (local, is_lost) = (local.clone(), move |actor: &ActorId| lost[usize::from(partition(actor))]);
    lost.contains(&true).then(|| tokio::spawn(async move { local.disown(&is_lost).await }))
}

/// Carries out [`View::plan`](super::ownership::View::plan) whenever the view changes.
pub async fn balance(member: Arc<Member>, local: Arc<dyn Local>) {
    let mut changes = member.view.subscribe();
    changes.mark_changed();
    while changes.changed().await.is_ok() {
        let (mut planned, mut releasing) = (None, [false; PARTITIONS]);
        member.view.send_if_modified(|view| {
            let claims = view.plan();
            releasing = view.lost_by(&claims);
            view.releasing = releasing;
            planned = (claims != view.owners.claims).then_some(Owners { sequence: view.owners.sequence, claims });
            false
        });
        let Some(Owners { sequence, claims }) = planned else { continue };
        if let Some(calls) = disown(&local, releasing) {
            let _ = timeout(WAIT_FOR_CALLS, calls).await;
        }
        // Whoever wins, every server learns of it from the records, this one included.
        if write_owners(&member.store, &Owners { sequence, claims }).await.is_ok() {
            member.nudge().await;
        }
        member.look.notify_one();
        let _ = timeout(RENEW_EVERY, changes.wait_for(|view| view.owners.sequence != sequence)).await;
        changes.mark_changed();
    }
}

pub async fn sweep(store: Arc<JetStream>) {
    loop {
        sleep(Duration::from_secs(rand::random_range(300..600))).await;
        if let Err(error) = store.sweep_if_due().await {
            tracing::warn!(%error, "a sweep was cut short");
        }
    }
}
