//! What servers tell each other.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::Service;
use crate::peers::Local;
use crate::service::Shared;
use crate::storage::{self, ActorId};

const PATIENCE: Duration = Duration::from_secs(5);
/// A hold has to be asked for again this often. It soon ends by itself if the server that asked has died.
pub(crate) const HOLD_AGAIN: Duration = Duration::from_secs(1);

/// New kinds go at the end.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// That tenant's record.
    Changed(String),
    /// See [`Plugin::hold`](crate::plugin::Plugin::hold).
    Hold {
        tenant: String,
        plugin: String,
        hold: u64,
    },
    Release(u64),
    /// Asks for the lines of that tenant's plugin.
    Console(String, String),
}

impl Shared {
    /// `more` is how long the notice itself may take.
    pub async fn tell_all(&self, notice: &Notice, more: Option<Duration>) -> Vec<Bytes> {
        let Some(peers) = &self.peers else { return Vec::new() };
        let notice = postcard::to_vec(notice).expect("a notice is plain data");
        peers.tell_all(notice.into(), PATIENCE + more.unwrap_or_default()).await
    }
}

#[async_trait]
impl Local for Service {
    async fn serve(&self, request: Bytes) -> Bytes {
        postcard::to_vec(&self.answer_forwarded(request).await).expect("an answer is plain data").into()
    }

    async fn hear(&self, notice: Bytes) -> Bytes {
        let find = |tenant: &str, plugin: &str| self.tenant(tenant).and_then(|tenant| tenant.plugin(plugin)).ok();
        match postcard::from_bytes(&notice) {
            // After a failure the record is read again until that works.
            Ok(Notice::Changed(tenant)) => _ = self.0.refresh(&tenant).await,
            Ok(Notice::Hold { tenant, plugin, hold }) => {
                let (Some(deployed), mut released) = (find(&tenant, &plugin), self.0.releases.subscribe()) else {
                    return Bytes::new();
                };
                let held = deployed.plugin.hold().await;
                tokio::spawn(tokio::time::timeout(3 * HOLD_AGAIN, async move {
                    while released.recv().await.is_ok_and(|other| other != hold) {}
                    drop(held);
                }));
            }
            Ok(Notice::Release(hold)) => _ = self.0.releases.send(hold),
            Ok(Notice::Console(tenant, plugin)) => {
                let lines = find(&tenant, &plugin).map(|deployed| deployed.plugin.console()).unwrap_or_default();
                return postcard::to_vec(&lines).expect("lines are plain data").into();
            }
            Err(error) => tracing::warn!(%error, "another server's notice cannot be read"),
        }
        Bytes::new()
    }

    async fn refresh(&self, tenant: Option<&str>) -> storage::Result<()> {
        match tenant {
            Some(name) => self.0.refresh(name).await,
            None => self.0.refresh_all().await,
        }
    }

    fn reroute(&self) {
        self.0.registry.all().iter().for_each(|tenant| tenant.reroute(&self.0));
    }

    async fn disown(&self, is_lost: &(dyn for<'a> Fn(&'a ActorId) -> bool + Send + Sync)) {
        let tenants = self.0.registry.all();
        let mut busy: Vec<_> = tenants.iter().filter(|tenant| tenant.actors.disown(is_lost)).collect();
        while !busy.is_empty() {
            tokio::time::sleep(Duration::from_millis(2)).await;
            busy.retain(|tenant| tenant.actors.has_disowned());
        }
    }
}
