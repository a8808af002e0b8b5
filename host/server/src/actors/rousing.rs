//! Going on with the mail that actors have sent themselves, after a restart, an upgrade or a change of owner.
//!
//! Storage lists an actor as restless before it has any such mail. The list is gone through now and then: an actor that
//! nothing drives is brought into memory, and taken off the list if it turns out to be at rest.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::task::JoinHandle;

use super::{Driver, Live};
use crate::plugin::{AtGate, Deployed, Version};
use crate::service::Shared;
use crate::storage::{ActorId, PluginId};
use crate::{Error, Result, Tenant, lock};

const EVERY: Duration = Duration::from_secs(2);
/// After failures, the wait for the next try doubles up to this.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
/// How many of one plugin's actors are woken at once.
const AT_ONCE: usize = 16;

/// Ends when the service is dropped. Each plugin has a task of its own, so that none waits for another's slow actors.
pub(crate) async fn keep_rousing(shared: Weak<Shared>) {
    let mut rounds = HashMap::<PluginId, JoinHandle<()>>::new();
    while let Some(shared) = shared.upgrade() {
        rounds.retain(|_, round| !round.is_finished());
        let mut listed = HashMap::<PluginId, Vec<ActorId>>::new();
        for actor in shared.storage.restless().await.unwrap_or_default() {
            listed.entry(actor.plugin).or_default().push(actor);
        }
        for state in if listed.is_empty() { Vec::new() } else { shared.registry.all() } {
            for deployed in state.view().plugins.values() {
                let Some(actors) = listed.remove(&deployed.plugin.id) else { continue };
                let round = || {
                    tokio::spawn(
                        Tenant { shared: shared.clone(), state: state.clone() }.rouse(deployed.clone(), actors),
                    )
                };
                rounds.entry(deployed.plugin.id).or_insert_with(round);
            }
        }
        drop(shared);
        tokio::time::sleep(EVERY).await;
    }
}

impl Tenant {
    async fn rouse(self, deployed: Arc<Deployed>, actors: Vec<ActorId>) {
        let rouse = async |id: ActorId| {
            if let Some(live) = self.may_rouse(&deployed, &id).then(|| self.state.actors.add(&id, None)).flatten() {
                let (mut driver, version) =
                    (Driver::new(&self, &deployed.plugin, id, live), deployed.current().clone());
                driver.is_roused = true;
                let woken = driver.prepare().await;
                driver.is_roused = false;
                tokio::spawn(driver.go_on(woken, version));
            }
        };
        stream::iter(actors).for_each_concurrent(AT_ONCE, rouse).await;
    }

    fn may_rouse(&self, deployed: &Deployed, id: &ActorId) -> bool {
        let (shared, version) = (&self.shared, deployed.current());
        !shared.load.is_closing.load(Relaxed)
            && lock(&version.unroused).get(&id.key).is_none_or(|(tried, wait)| tried.elapsed() >= *wait)
            && self.state.view().sandbox.group.over_quota(Instant::now()).is_none()
            && self.missing_volume(version).is_none()
            && self.owns(deployed, id)
    }
}

impl Driver {
    async fn go_on(mut self, woken: Result<Option<(Box<Live>, Option<AtGate>)>>, version: Arc<Version>) {
        let settled = async {
            let Some((live, _entering)) = woken? else { return Ok(()) };
            self.run(live, 0, false).await?;
            if let Some(live) = self.live.as_mut().filter(|live| !live.is_restless) {
                live.is_listed = false;
                self.tenant.shared.storage.set_restless(&self.id, false).await?;
            }
            Ok::<(), Error>(())
        };
        match settled.await {
            Ok(()) => _ = lock(&version.unroused).remove(&self.id.key),
            // It stays on the list. Each try costs its tenant, and a state that does not fit needs another version.
            Err(error) => {
                self.live = None;
                let mut unroused = lock(&version.unroused);
                let last = unroused.get(&self.id.key).map_or(EVERY / 2, |(_, wait)| *wait);
                let wait =
                    if error.code().status() == 409 { Duration::MAX } else { last.saturating_mul(2).min(LONGEST_WAIT) };
                unroused.insert(self.id.key.clone(), (Instant::now(), wait));
            }
        }
        drop(version);
        self.drive().await;
    }
}
