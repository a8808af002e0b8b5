//! Work in the background: looking over new tenants, dropping what is idle, and removing what was deleted.

use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::record::{Arriving, Doomed};
use crate::service::Shared;
use crate::{Code, Result, Tenant, cache, directory, lock};

/// Each takes a few mappings, and some a descriptor.
const MOST_LOADED: usize = 2048;
/// How many rounds there are in the time that an actor may be idle.
const ROUNDS: u32 = 12;
const RETRY: Duration = Duration::from_secs(2);

/// The tasks end when the service is dropped.
pub(crate) fn start(shared: &Arc<Shared>) {
    tokio::spawn(drop_what_is_idle(Arc::downgrade(shared)));
    tokio::spawn(remove_what_is_doomed(Arc::downgrade(shared)));
    tokio::spawn(look_over_new_tenants(Arc::downgrade(shared)));
    tokio::spawn(crate::actors::rousing::keep_rousing(Arc::downgrade(shared)));
}

/// Finds what each tenant had stored before this server knew of it.
async fn look_over_new_tenants(shared: Weak<Shared>) {
    let mut done = HashSet::new();
    while let Some(shared) = shared.upgrade() {
        let earlier = std::mem::take(&mut done);
        for state in shared.registry.all() {
            let (id, tenant) = (state.id, Tenant { shared: shared.clone(), state });
            if earlier.contains(&id) || tenant.claim_what_is_here().await.and(tenant.measure_storage().await).is_ok() {
                done.insert(id);
            }
        }
        drop(shared);
        tokio::time::sleep(RETRY / 2).await;
    }
}

pub(crate) fn middle(mut times: Vec<Instant>) -> Option<Instant> {
    let at = times.len().checked_sub(1)? / 2;
    Some(*times.select_nth_unstable(at).1)
}

async fn drop_what_is_idle(shared: Weak<Shared>) {
    let Some((load, idle)) = shared.upgrade().map(|shared| (shared.load.clone(), shared.config.idle)) else { return };
    let mut has_swept = false;
    let mut next_round = tokio::time::Instant::now() + idle / ROUNDS;
    loop {
        let is_round = tokio::time::timeout_at(next_round, load.is_crowded.notified()).await.is_err()
            || tokio::time::Instant::now() >= next_round;
        let Some(shared) = shared.upgrade() else { return };
        let sweeps = is_round && !std::mem::replace(&mut has_swept, true);
        crate::blocking(move || {
            drop_actors(&shared);
            if is_round {
                drop_plugins(&shared);
            }
            if sweeps {
                cache::sweep(&shared);
            }
        })
        .await;
        if is_round {
            next_round = tokio::time::Instant::now() + idle / ROUNDS;
        }
        // When all are busy, there is no use in looking again at once.
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

fn drop_actors(shared: &Shared) {
    let tenants = shared.registry.all();
    let is_crowded = shared.load.live_actors.load(Relaxed) > shared.config.live_actors;
    let times = || tenants.iter().flat_map(|tenant| tenant.actors.idle_times()).collect();
    let cutoff = is_crowded.then(|| middle(times())).flatten().max(Instant::now().checked_sub(shared.config.idle));
    tenants.iter().for_each(|tenant| tenant.actors.evict(|live| Some(live.idle_since) <= cutoff));
}

fn drop_plugins(shared: &Shared) {
    let views: Vec<_> = shared.registry.all().iter().map(|tenant| tenant.view()).collect();
    let versions = views.iter().flat_map(|view| view.plugins.values()).flat_map(|deployed| &deployed.versions);
    let mut loaded: Vec<_> =
        versions.filter(|version| version.is_loaded()).map(|it| (it.idle_rounds.fetch_add(1, Relaxed), it)).collect();
    loaded.sort_unstable_by_key(|(rounds, _)| *rounds);
    for (at, (rounds, version)) in loaded.into_iter().enumerate() {
        if at >= MOST_LOADED || rounds >= 5 * u64::from(ROUNDS) {
            version.unload();
        }
    }
}

async fn remove_what_is_doomed(shared: Weak<Shared>) {
    let Some(is_untidy) = shared.upgrade().map(|shared| shared.registry.is_untidy.clone()) else { return };
    loop {
        let _ = tokio::time::timeout(RETRY, is_untidy.notified()).await;
        let Some(shared) = shared.upgrade() else { return };
        let (names, mut has_failed) = (std::mem::take(&mut *lock(&shared.registry.untidy)), false);
        for name in names {
            if tidy(&shared, &name).await.is_err() {
                shared.registry.mark_untidy(&name);
                has_failed = true;
            }
        }
        drop(shared);
        if has_failed {
            tokio::time::sleep(RETRY).await;
        }
    }
}

async fn tidy(shared: &Arc<Shared>, name: &str) -> Result<()> {
    shared.refresh(name).await?;
    let entry = shared.entry(name).await?.1;
    if !entry.arriving.is_empty() {
        // The next round looks whether they are overdue.
        lock(&shared.registry.untidy).insert(name.into());
    }
    let (is_overdue, mut done) = (entry.arriving.iter().any(Arriving::is_overdue), entry.doomed);
    let here = Vec::from_iter(entry.doomed_on.into_iter().filter(|&(_, volume)| shared.has_volume(volume)));
    done.extend(here.iter().map(|&(tenant, _)| Doomed::Files(tenant)));
    for doomed in &done {
        match *doomed {
            Doomed::Plugin(plugin) => shared.storage.purge(plugin).await?,
            Doomed::Blob(plugin, blob) => shared.storage.remove_blob(plugin, &blob).await?,
            Doomed::Files(tenant) => {
                match tokio::fs::remove_dir_all(directory::home(&shared.config.data, tenant)).await {
                    Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                        tracing::warn!(%error, tenant = name, "cannot remove a deleted tenant's files");
                        return Err(Code::Unavailable.because(error));
                    }
                    _ => {}
                }
            }
        }
    }
    if done.is_empty() && !is_overdue {
        return Ok(());
    }
    shared
        .change(name, move |entry| {
            entry.doomed.retain(|doomed| !done.contains(doomed));
            entry.doomed_on.retain(|doomed| !here.contains(doomed));
            entry.give_up(Arriving::is_overdue);
            Ok(())
        })
        .await
}
