//! Actors and their receipts. Each write to an actor replaces its head, which has the end of the journal and names
//! the parts with the rest.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use super::cells::Cells;
use super::format::{self, Cell, Head, Rope, State, StoredReceipt, damaged, token};
use super::usage::Usage;
use crate::lock;
use crate::storage::{
    ActorId, Change, NOTHING, PluginId, Receipt, ReceiptId, Result, Sequence, StorageError, StoredActor, now,
};

/// A head has up to this much of the snapshot, and of the journal. All of it is sent again with each write.
const INLINE: usize = 1 << 10;
const INLINE_RECEIPTS: usize = 8 << 10;
/// Small parts of a journal are joined when they come to this much.
const SETTLE_AT: u64 = 64 << 10;
/// Twice this many bytes of heads are remembered, so that a write need not read first.
const GENERATION: usize = 16 << 20;
const RECEIPTS_AT_ONCE: usize = 64;

pub struct Actors {
    data: Cells,
    pub receipts: Receipts,
    usage: Arc<Usage>,
    known: Mutex<Generations>,
}

#[derive(Clone)]
pub struct Receipts {
    pub cells: Cells,
    usage: Arc<Usage>,
}

/// A head as it was last read or written.
struct Known {
    sequence: Sequence,
    head: Head,
    receipts: Vec<Receipt>,
    /// Whether this server wrote it. If not, its receipts have most likely been filed.
    is_new: bool,
    filed: OnceCell<()>,
}

#[derive(Default)]
struct Generations {
    young: HashMap<ActorId, Arc<Known>>,
    young_bytes: usize,
    old: HashMap<ActorId, Arc<Known>>,
}

fn name_of(actor: &ActorId) -> String {
    format!("{}.actor.{}", actor.plugin, token(&actor.key))
}

impl Actors {
    pub fn new(data: Cells, receipts: Cells, usage: Arc<Usage>) -> Self {
        Self { data, receipts: Receipts { cells: receipts, usage: usage.clone() }, usage, known: Mutex::default() }
    }

    pub async fn read(&self, actor: &ActorId) -> Result<(Sequence, Option<StoredActor>)> {
        let name = name_of(actor);
        loop {
            let known = self.read_head(actor).await?;
            let Some(state) = &known.head.state else { return Ok((known.sequence, None)) };
            let fetch = |rope| self.data.fetch(&name, known.sequence, rope);
            let ropes = tokio::try_join!(fetch(&state.snapshot), fetch(&state.settled), fetch(&state.recent))?;
            if let (Some(snapshot), Some(settled), Some(recent)) = ropes {
                let journal = [format::entries(&settled)?, format::entries(&recent)?].concat();
                return Ok((known.sequence, Some(StoredActor { version: state.version, snapshot, journal })));
            }
        }
    }

    pub async fn write(
        &self,
        actor: &ActorId,
        expected: Sequence,
        change: Change,
        receipts: Vec<Receipt>,
    ) -> Result<Sequence> {
        let old = match self.remembered(actor) {
            Some(known) if known.sequence == expected => known,
            _ => self.read_head(actor).await?,
        };
        if old.sequence != expected {
            return Err(StorageError::Conflict);
        }
        let name = name_of(actor);
        let listed = match receipts.is_empty() {
            true => Bytes::new(),
            false => format::encode(&receipts.iter().map(StoredReceipt::from).collect::<Vec<_>>()),
        };
        let (state, listed, ()) = tokio::try_join!(
            self.changed(&name, &old, change),
            self.data.rope(&name, listed, INLINE_RECEIPTS),
            old.file(&self.receipts, actor.plugin),
        )?;
        let head = Head { state, receipts: listed };
        let sequence = self.data.swap(&name, expected, old.head.parts(), &Cell::Actor(head.clone())).await?;
        self.usage.add_actors(actor.plugin, head.size() as i64 - old.head.size() as i64);
        let new = self.remember(actor, Known { sequence, head, receipts, is_new: true, filed: OnceCell::new() });
        if !new.receipts.is_empty() {
            // If this fails, the next write does it.
            let (receipts, plugin) = (self.receipts.clone(), actor.plugin);
            tokio::spawn(async move { new.file(&receipts, plugin).await });
        }
        Ok(sequence)
    }

    pub async fn receipt(&self, actor: &ActorId, id: &ReceiptId) -> Result<Option<Receipt>> {
        // The head comes first: a receipt leaves it only after it has been filed.
        let known = match self.remembered(actor) {
            None if !actor.key.is_empty() => Some(self.read_head(actor).await?),
            other => other,
        };
        let in_head = known.iter().flat_map(|known| &known.receipts).filter(|receipt| receipt.id == *id).cloned();
        let (_, filed) = self.receipts.read(actor.plugin, id).await?;
        Ok(filed.into_iter().chain(in_head).find(|receipt| receipt.expires > now()))
    }

    /// Puts the receipts that are only in the actor's head with the others.
    pub async fn file_receipts(&self, actor: &ActorId) -> Result<()> {
        self.read_head(actor).await?.file(&self.receipts, actor.plugin).await
    }

    pub fn forget(&self, plugin: PluginId) {
        let Generations { young, old, .. } = &mut *lock(&self.known);
        [young, old].into_iter().for_each(|heads| heads.retain(|actor, _| actor.plugin != plugin));
    }

    async fn changed(&self, name: &str, old: &Known, change: Change) -> Result<Option<State>> {
        let (mut state, entry) = match change {
            Change::None => return Ok(old.head.state.clone()),
            Change::Forget => return Ok(None),
            Change::Append(entry) => (old.head.state.clone().ok_or(StorageError::Conflict)?, entry),
            Change::Replace { version, snapshot, journal } => {
                let snapshot = self.data.rope(name, snapshot, INLINE).await?;
                (State { version, snapshot, settled: Rope::default(), recent: Rope::default() }, journal)
            }
        };
        let State { settled, recent, .. } = &mut state;
        if !entry.is_empty() {
            recent.tail = format::encode_after(recent.tail.to_vec(), &entry);
        }
        let (longer, bytes) = if recent.size() >= SETTLE_AT {
            let all = self.data.fetch(name, old.sequence, &std::mem::take(recent)).await?;
            (settled, all.ok_or(StorageError::Conflict)?)
        } else if recent.tail.len() > INLINE {
            let tail = std::mem::take(&mut recent.tail);
            (recent, tail)
        } else {
            return Ok(Some(state));
        };
        let more = self.data.rope(name, bytes, 0).await?;
        longer.parts.extend(more.parts);
        longer.in_parts += more.in_parts;
        Ok(Some(state))
    }

    async fn read_head(&self, actor: &ActorId) -> Result<Arc<Known>> {
        let name = name_of(actor);
        loop {
            let (sequence, head) = match self.data.cell(&name).await? {
                (sequence, Cell::Actor(head)) => (sequence, head),
                (sequence, Cell::Removed) => (sequence, Head::default()),
                (_, Cell::Value(_)) => return Err(damaged(format!("{name} is no actor"))),
            };
            let Some(listed) = self.data.fetch(&name, sequence, &head.receipts).await? else { continue };
            let listed: Vec<StoredReceipt> = if listed.is_empty() { Vec::new() } else { format::decode(&listed)? };
            let receipts = listed.into_iter().map(Receipt::from).collect();
            return Ok(self.remember(actor, Known { sequence, head, receipts, is_new: false, filed: OnceCell::new() }));
        }
    }

    fn remembered(&self, actor: &ActorId) -> Option<Arc<Known>> {
        let known = lock(&self.known);
        known.young.get(actor).or_else(|| known.old.get(actor)).cloned()
    }

    fn remember(&self, actor: &ActorId, new: Known) -> Arc<Known> {
        let mut known = lock(&self.known);
        // A slow read must not undo a write, whose receipts would then be missed.
        let before = known.young.get(actor).or_else(|| known.old.get(actor));
        if let Some(before) = before.filter(|before| before.sequence >= new.sequence && new.sequence != NOTHING) {
            return if before.sequence == new.sequence { before.clone() } else { Arc::new(new) };
        }
        let new = Arc::new(new);
        let replaced = known.young.insert(actor.clone(), new.clone());
        known.young_bytes = known.young_bytes + new.weight(actor) - replaced.map_or(0, |old| old.weight(actor));
        if known.young_bytes > GENERATION {
            (known.old, known.young_bytes) = (std::mem::take(&mut known.young), 0);
        }
        new
    }
}

impl Known {
    async fn file(&self, receipts: &Receipts, plugin: PluginId) -> Result<()> {
        self.filed.get_or_try_init(|| receipts.keep(plugin, &self.receipts, self.is_new)).await.map(drop)
    }

    /// About how much memory it takes.
    fn weight(&self, actor: &ActorId) -> usize {
        let state = self.head.state.iter().flat_map(|state| [&state.snapshot, &state.settled, &state.recent]);
        let state: usize = state.map(|rope| rope.tail.len() + 8 * rope.parts.len()).sum();
        512 + actor.key.len() + state + 2 * self.head.receipts.size() as usize
    }
}

impl Receipts {
    /// Of two with the same id, the first stays until it expires. Those that are likely to be new are not looked for.
    pub async fn keep(&self, plugin: PluginId, receipts: &[Receipt], are_new: bool) -> Result<()> {
        let keeping: Vec<_> = receipts.iter().map(|receipt| self.keep_one(plugin, receipt, are_new)).collect();
        let kept = stream::iter(keeping).buffer_unordered(RECEIPTS_AT_ONCE).try_collect().await;
        kept.map_err(|error| match error {
            // Keeping a receipt twice is the same as keeping it once.
            StorageError::Unknown(why) => StorageError::Unavailable(why),
            other => other,
        })
    }

    pub async fn read(&self, plugin: PluginId, id: &ReceiptId) -> Result<(Sequence, Option<Receipt>)> {
        let (sequence, found) = self.cells.decoded::<StoredReceipt>(&format!("{plugin}.{}", token(id))).await?;
        Ok((sequence, found.map(Receipt::from)))
    }

    async fn keep_one(&self, plugin: PluginId, receipt: &Receipt, mut is_new: bool) -> Result<()> {
        let (name, bytes) = (format!("{plugin}.{}", token(receipt.id)), format::encode(&StoredReceipt::from(receipt)));
        while receipt.expires > now() {
            let expected = match if is_new { (NOTHING, None) } else { self.read(plugin, &receipt.id).await? } {
                (_, Some(first)) if first.expires > now() => break,
                (sequence, _) => sequence,
            };
            // The parts of one that it replaces expire by themselves.
            match self.cells.set(&name, expected, Vec::new(), Some(bytes.clone())).await {
                Ok(_) => self.usage.add_receipt(plugin, receipt.expires, (name.len() + bytes.len()) as u64),
                Err(StorageError::Conflict) if is_new => {
                    is_new = false;
                    continue;
                }
                Err(error) => return Err(error),
            }
            break;
        }
        Ok(())
    }
}
