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

use super::Driver;
use crate::plugin::Deployed;
use crate::service::Shared;
use crate::storage::{ActorId, PluginId};
use crate::{Result, Tenant};

const EVERY: Duration = Duration::from_secs(2);
/// Of one plugin's actors.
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
                let mut driver = Driver::new(&self, &deployed.plugin, id, live);
                // After a failure it is still on the list.
                if driver.rouse().await.is_err() {
                    driver.live = None;
                }
                tokio::spawn(driver.drive());
            }
        };
        stream::iter(actors).for_each_concurrent(AT_ONCE, rouse).await;
    }

    fn may_rouse(&self, deployed: &Deployed, id: &ActorId) -> bool {
        let (shared, volume) = (&self.shared, self.volume_for(deployed.current()));
        !shared.load.is_closing.load(Relaxed)
            && self.state.view().sandbox.group.over_quota(Instant::now()).is_none()
            && volume.is_none_or(|volume| shared.has_volume(volume))
            && shared.peers.as_ref().is_none_or(|peers| peers.is_here(id, volume))
    }
}

impl Driver {
    async fn rouse(&mut self) -> Result<()> {
        self.is_roused = true;
        let stepped = self.step().await;
        self.is_roused = false;
        stepped?;
        if let Some(live) = self.live.as_mut().filter(|live| !live.is_restless) {
            live.is_listed = false;
            self.tenant.shared.storage.set_restless(&self.id, false).await?;
        }
        Ok(())
    }
}
