//! How much each plugin stores. Each server adds what it has written to a shared count, about once a second. What a
//! server that dies had not added is made good by the next sweep.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::RwLock;

use super::cells::Cells;
use super::format;
use super::stream::ATTEMPT;
use crate::lock;
use crate::storage::{PluginId, Result, StorageError, now};

const HOUR: u64 = 60 * 60;

pub struct Usage {
    data: Cells,
    unsent: Mutex<HashMap<PluginId, Count>>,
    /// Held while counts are on their way, when they would be missed or counted twice.
    sending: RwLock<()>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Count {
    actors: i64,
    /// By the hour since 1970 in which they expire.
    receipts: BTreeMap<u64, u64>,
}

fn name_of(plugin: PluginId) -> String {
    format!("{plugin}.usage")
}

impl Usage {
    pub fn new(data: Cells) -> Self {
        Self { data, unsent: Mutex::default(), sending: RwLock::new(()) }
    }

    pub fn add_actors(&self, plugin: PluginId, bytes: i64) {
        lock(&self.unsent).entry(plugin).or_default().actors += bytes;
    }

    pub fn add_receipt(&self, plugin: PluginId, expires: u64, bytes: u64) {
        *lock(&self.unsent).entry(plugin).or_default().receipts.entry(expires / HOUR).or_default() += bytes;
    }

    pub async fn total(&self, plugin: PluginId) -> Result<u64> {
        // While NATS is away, sending takes long, and a call should not wait to hear that.
        let _settled = tokio::time::timeout(ATTEMPT / 4, self.sending.read()).await;
        let mut count = self.data.decoded::<Count>(&name_of(plugin)).await?.1.unwrap_or_default();
        count.add(&lock(&self.unsent).get(&plugin).cloned().unwrap_or_default());
        Ok(count.actors.max(0) as u64 + count.receipts.values().sum::<u64>())
    }

    pub async fn forget(&self, plugin: PluginId) {
        let _settled = self.sending.read().await;
        lock(&self.unsent).remove(&plugin);
    }

    pub async fn send(&self) {
        let _sending = self.sending.write().await;
        let unsent = std::mem::take(&mut *lock(&self.unsent));
        let send = |(plugin, more): (PluginId, Count)| async move {
            match self.change(plugin, |count| count.add(&more)).await {
                Ok(()) | Err(StorageError::Unknown(_)) => {}
                Err(_) => lock(&self.unsent).entry(plugin).or_default().add(&more),
            }
        };
        stream::iter(unsent).for_each_concurrent(64, send).await;
    }

    /// Sets what the plugin's actors take, after they have been counted.
    pub async fn correct(&self, plugin: PluginId, actors: u64) -> Result<()> {
        self.change(plugin, |count| count.actors = actors as i64).await
    }

    async fn change(&self, plugin: PluginId, change: impl FnOnce(&mut Count)) -> Result<()> {
        let name = name_of(plugin);
        let (sequence, count) = self.data.decoded::<Count>(&name).await?;
        let mut count = count.unwrap_or_default();
        let before = format::encode(&count);
        change(&mut count);
        match format::encode(&count) {
            after if after == before => Ok(()),
            after => self.data.set(&name, sequence, Vec::new(), Some(after)).await.map(drop),
        }
    }
}

impl Count {
    fn add(&mut self, more: &Self) {
        self.actors += more.actors;
        for (&hour, bytes) in &more.receipts {
            *self.receipts.entry(hour).or_default() += bytes;
        }
        self.receipts = self.receipts.split_off(&(now() / HOUR));
    }
}
