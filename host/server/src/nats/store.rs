//! [`Storage`] on JetStream.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc::Sender;

use super::actors::Actors;
use super::cells::Cells;
use super::connect::{self, Options, StartError, Streams};
use super::format::{Cell, Rope, Summary, damaged, from_token, text_from_token, token};
use super::usage::Usage;
use crate::storage::{
    ActorId, BlobId, Change, Digest, Item, NOTHING, PluginId, Receipt, ReceiptId, Record, Result, Sequence, Storage,
    StorageError, StoredActor, now,
};

const AT_ONCE: usize = 64;

/// A service's streams.
pub struct JetStream {
    pub(super) name: String,
    pub(super) leases: Cells,
    pub(super) records: Cells,
    pub(super) data: Cells,
    pub(super) usage: Arc<Usage>,
    actors: Actors,
}

impl JetStream {
    /// Connects, checks NATS's version and settings, and makes the streams if this is the service's first start.
    /// If the error [may pass](StartError::may_pass), it is worth trying again.
    pub async fn open(options: &Options) -> Result<Arc<Self>, StartError> {
        let Streams { leases, records, data, receipts } = connect::open(options).await?;
        let usage = Arc::new(Usage::new(data.clone()));
        tokio::spawn(send_usage(Arc::downgrade(&usage)));
        let actors = Actors::new(data.clone(), receipts, usage.clone());
        Ok(Arc::new(Self { name: options.name.clone(), leases, records, data, usage, actors }))
    }

    /// The hash of the service's admin token, if it keeps one.
    pub async fn admin(&self) -> Result<Option<Digest>> {
        Ok(self.records.decoded("admin").await?.1)
    }

    /// Keeps that as the hash of the admin token unless there is one, and gives the one that is kept.
    pub(super) async fn offer_admin(&self, hash: Digest) -> Result<Digest> {
        match self.records.set("admin", NOTHING, Vec::new(), Some(Bytes::copy_from_slice(&hash))).await {
            Err(StorageError::Conflict) => self.admin().await?.ok_or(StorageError::Conflict),
            other => other.map(|_| hash),
        }
    }

    /// Tells the other servers how much this one has written. It is for the end: otherwise that is done each second.
    pub async fn flush(&self) {
        self.usage.send().await;
    }
}

async fn send_usage(usage: Weak<Usage>) {
    loop {
        // Out of step with the other servers, which add to the same counts.
        tokio::time::sleep(Duration::from_millis(rand::random_range(750..1250))).await;
        let Some(usage) = usage.upgrade() else { return };
        usage.send().await;
    }
}

fn blob_name(plugin: PluginId, id: &BlobId) -> String {
    format!("{plugin}.blob.{}", token(id))
}

pub(super) fn plugin_in(name: &str) -> Option<(PluginId, &str)> {
    let (plugin, rest) = name.split_once('.')?;
    Some((PluginId(u64::from_str_radix(plugin, 16).ok()?), rest))
}

/// The cells that a scan finds, each as it last saw it.
async fn summaries(cells: &Cells, start: &str, wildcard: &str) -> Result<HashMap<String, Summary>> {
    let mut found = HashMap::new();
    cells
        .scan(start, wildcard, |seen| found.extend(seen.summary.map(|it| (seen.name[start.len()..].into(), it))))
        .await?;
    Ok(found)
}

#[async_trait]
impl Storage for JetStream {
    async fn tenants(&self) -> Result<Vec<(String, Record)>> {
        let names = self.records.names("tenant.*").await?;
        let mut names: Vec<_> =
            names.iter().filter_map(|name| text_from_token(name.strip_prefix("tenant.")?)).collect();
        names.sort();
        let read = |name: String| async move { Ok(self.tenant(&name).await?.map(|record| (name, record))) };
        stream::iter(names).map(read).buffered(AT_ONCE).try_filter_map(async |found| Ok(found)).try_collect().await
    }

    async fn tenant(&self, name: &str) -> Result<Option<Record>> {
        let (sequence, bytes) = self.records.value(&format!("tenant.{}", token(name))).await?;
        Ok(bytes.map(|bytes| Record { sequence, bytes }))
    }

    async fn put_tenant(&self, name: &str, expected: Sequence, bytes: Option<Bytes>) -> Result<Sequence> {
        let (name, is_removal) = (format!("tenant.{}", token(name)), bytes.is_none());
        let (sequence, old) = self.records.cell(&name).await?;
        if expected != if matches!(old, Cell::Removed) { NOTHING } else { sequence } {
            return Err(StorageError::Conflict);
        }
        let sequence = self.records.set(&name, sequence, old.parts(), bytes).await?;
        Ok(if is_removal { NOTHING } else { sequence })
    }

    async fn put_blob(&self, plugin: PluginId, id: &BlobId, bytes: Bytes) -> Result<()> {
        let name = blob_name(plugin, id);
        while let (sequence, Cell::Removed) = self.data.cell(&name).await? {
            match self.data.set(&name, sequence, Vec::new(), Some(bytes.clone())).await {
                Err(StorageError::Conflict) => {}
                other => return other.map(drop),
            }
        }
        Ok(())
    }

    async fn blob(&self, plugin: PluginId, id: &BlobId) -> Result<Option<Bytes>> {
        Ok(self.data.value(&blob_name(plugin, id)).await?.1)
    }

    async fn remove_blob(&self, plugin: PluginId, id: &BlobId) -> Result<()> {
        let name = blob_name(plugin, id);
        let (sequence, Cell::Value(old)) = self.data.cell(&name).await? else { return Ok(()) };
        match self.data.set(&name, sequence, old.parts, None).await {
            Ok(_) | Err(StorageError::Conflict) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn actor(&self, actor: &ActorId) -> Result<(Sequence, Option<StoredActor>)> {
        self.actors.read(actor).await
    }

    async fn write(
        &self,
        actor: &ActorId,
        expected: Sequence,
        change: Change,
        receipts: Vec<Receipt>,
    ) -> Result<Sequence> {
        self.actors.write(actor, expected, change, receipts).await
    }

    async fn receipt(&self, actor: &ActorId, id: &ReceiptId) -> Result<Option<Receipt>> {
        self.actors.receipt(actor, id).await
    }

    async fn keep_receipts(&self, plugin: PluginId, receipts: Vec<Receipt>) -> Result<()> {
        self.actors.receipts.keep(plugin, &receipts, true).await
    }

    async fn set_restless(&self, actor: &ActorId, is_restless: bool) -> Result<()> {
        let name = format!("restless.{}.{}", actor.plugin, token(&actor.key));
        if is_restless {
            let cell = Cell::Value(Rope::default());
            return self.data.put(&name, None, Some(cell.summary()), cell.encode()).await.map(drop);
        }
        match self.data.last(&name).await? {
            Some(listed) => self.data.delete(listed.sequence).await,
            None => Ok(()),
        }
    }

    async fn restless(&self) -> Result<Vec<ActorId>> {
        let actor = |name: &String| {
            let (plugin, key) = plugin_in(name.strip_prefix("restless.")?)?;
            Some(ActorId { plugin, key: text_from_token(key)? })
        };
        Ok(self.data.names("restless.*.*").await?.iter().filter_map(actor).collect())
    }

    async fn versions_in_use(&self, plugin: PluginId) -> Result<Vec<u64>> {
        let actors = summaries(&self.data, &format!("{plugin}.actor."), "*").await?;
        let versions: BTreeSet<_> = actors.values().filter(|it| it.is_present).map(|it| it.version).collect();
        Ok(versions.into_iter().collect())
    }

    async fn stored_bytes(&self, plugin: PluginId) -> Result<u64> {
        self.usage.total(plugin).await
    }

    async fn purge(&self, plugin: PluginId) -> Result<()> {
        self.actors.forget(plugin);
        self.usage.forget(plugin).await;
        let all = format!("{plugin}.>");
        self.data.purge(&all).await?;
        self.data.purge(&format!("restless.{all}")).await?;
        self.actors.receipts.cells.purge(&all).await
    }

    async fn list(&self, each: Sender<Item>) -> Result<()> {
        let unknown = |name: &str| damaged(format!("nothing is kept under a name such as {name}"));
        let tell = async |item| each.send(item).await.map_err(|_| StorageError::Unavailable("nobody listens".into()));
        for (name, summary) in summaries(&self.data, "", ">").await? {
            let Some((plugin, rest)) = plugin_in(&name) else { continue };
            if let Some(key) = rest.strip_prefix("actor.").and_then(text_from_token) {
                let actor = ActorId { plugin, key };
                self.actors.file_receipts(&actor).await?;
                if summary.is_present {
                    tell(Item::Actor(actor)).await?;
                }
            } else if let Some(id) = rest.strip_prefix("blob.").and_then(from_token).filter(|_| summary.is_present) {
                tell(Item::Blob(plugin, id.try_into().map_err(|_| unknown(&name))?)).await?;
            }
        }
        for name in summaries(&self.actors.receipts.cells, "", ">").await?.into_keys() {
            let Some((plugin, id)) = plugin_in(&name) else { continue };
            let id = from_token(id).and_then(|id| id.try_into().ok()).ok_or_else(|| unknown(&name))?;
            if let Some(receipt) = self.actors.receipts.read(plugin, &id).await?.1.filter(|it| it.expires > now()) {
                tell(Item::Receipt(plugin, receipt)).await?;
            }
        }
        Ok(())
    }
}
