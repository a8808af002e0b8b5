//! Clears away what servers that died left behind, and counts again what each plugin stores.

use std::collections::HashMap;
use std::time::Duration;

use super::cells::Cells;
use super::format::{self, Summary};
use super::store::{JetStream, plugin_in};
use crate::storage::{NOTHING, PluginId, Receipt, Result, Sequence, StorageError, now};

const EVERY: Duration = Duration::from_secs(60 * 60);
/// By this age no write can still be on its way to a removed cell, and the receipts in it have expired.
const LONG_GONE: Duration = Receipt::LIFETIME.saturating_add(EVERY);

/// What a scan saw under one cell's name.
#[derive(Default)]
struct Found {
    summary: Summary,
    /// More than one if it was written during the scan, or while a backup held the older one in place.
    sequences: Vec<Sequence>,
    parts: Vec<Sequence>,
    /// When the newest of all those was written.
    written: u64,
}

impl JetStream {
    /// Sweeps, unless some server has done so in the last hour.
    pub(super) async fn sweep_if_due(&self) -> Result<()> {
        let (sequence, swept) = self.records.decoded::<u64>("swept").await?;
        if swept.is_some_and(|at| now().abs_diff(at) < EVERY.as_secs()) {
            return Ok(());
        }
        match self.records.set("swept", sequence, Vec::new(), Some(format::encode(&now()))).await {
            Ok(_) => self.sweep(now() - LONG_GONE.as_secs()).await,
            Err(StorageError::Conflict) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Deletes the parts that nothing names and what was removed before `cutoff`, in seconds since 1970, and corrects
    /// the count of each plugin's bytes. Servers do this by themselves, once an hour between them.
    pub async fn sweep(&self, cutoff: u64) -> Result<()> {
        // A removed tenant's cell stays, for a server that was cut off has yet to learn from it.
        for (name, found) in survey(&self.records).await? {
            delete_orphans(&self.records, &name, &found).await?;
        }
        let cells = survey(&self.data).await?;
        let mut sizes: HashMap<PluginId, u64> = HashMap::new();
        for (name, found) in &cells {
            if let Some((plugin, _)) = plugin_in(name) {
                *sizes.entry(plugin).or_default() += found.summary.bytes;
            }
        }
        for (plugin, bytes) in sizes {
            match self.usage.correct(plugin, bytes).await {
                Ok(()) | Err(StorageError::Conflict) => {}
                Err(error) => return Err(error),
            }
        }
        for (name, found) in cells {
            if found.summary.is_present || found.written >= cutoff {
                delete_orphans(&self.data, &name, &found).await?;
            } else {
                // Oldest first, or an older one would be the last for a while.
                for &sequence in found.sequences.iter().chain(&found.parts) {
                    self.data.delete(sequence).await?;
                }
            }
        }
        Ok(())
    }
}

async fn survey(cells: &Cells) -> Result<HashMap<String, Found>> {
    let mut all: HashMap<String, Found> = HashMap::new();
    let scanning = cells.scan("", ">", |seen| {
        let cell = seen.name.rsplit_once('.').filter(|_| seen.summary.is_none()).map_or(seen.name, |(cell, _)| cell);
        let found = all.entry(cell.to_owned()).or_default();
        found.written = seen.written;
        match seen.summary {
            Some(summary) => {
                found.summary = summary;
                found.sequences.push(seen.sequence);
            }
            None => found.parts.push(seen.sequence),
        }
    });
    scanning.await?;
    Ok(all)
}

/// A part that is older than its cell and not named by it never will be: the write that it was for is fenced.
async fn delete_orphans(cells: &Cells, name: &str, found: &Found) -> Result<()> {
    if found.parts.len() <= found.summary.parts {
        return Ok(());
    }
    let (sequence, cell) = cells.cell(name).await?;
    if sequence != NOTHING {
        let mut named = cell.parts();
        named.sort_unstable();
        for &part in found.parts.iter().filter(|&&part| part < sequence && named.binary_search(&part).is_err()) {
            cells.delete(part).await?;
        }
    }
    Ok(())
}
