//! Bringing an actor into memory, on the plugin's current version.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use hanki::{Handover, Keyed, KeyedActor, ModuleLoadError};

use super::{Driver, Live, Stored};
use crate::plugin::{Deployed, Version};
use crate::storage::{StorageError, StoredActor};
use crate::tenant::no_plugin;
use crate::{Code, Error, Result};

impl Driver {
    pub(super) fn deployed(&self) -> Result<Arc<Deployed>> {
        let found = self.tenant.plugin(&self.plugin.name).ok().filter(|found| found.plugin.id == self.id.plugin);
        found.ok_or_else(|| no_plugin(&self.plugin.name))
    }

    pub(super) async fn read(&self) -> Result<(Stored, Option<StoredActor>)> {
        let reading = self.tenant.state.meter.reads.acquire().await;
        let (sequence, found) = self.tenant.shared.storage.actor(&self.id).await?;
        drop(reading);
        let Some(actor) = &found else { return Ok((Stored { sequence, ..Stored::default() }, None)) };
        // Another server may have heard of a version before this one.
        if actor.version > self.deployed()?.current().record.number {
            self.tenant.shared.refresh(self.tenant.name()).await?;
        }
        let (snapshot_bytes, journal_bytes) = (actor.snapshot.len(), actor.journal.iter().map(|part| part.len()).sum());
        let (version, appends) = (Some(actor.version), actor.journal.len());
        Ok((Stored { sequence, version, snapshot_bytes, journal_bytes, appends }, found))
    }

    /// Nothing is written: an actor whose hook faults keeps the state that it had.
    pub(super) async fn wake(
        &self,
        deployed: &Deployed,
        stored: Stored,
        found: Option<StoredActor>,
    ) -> Result<Box<Live>> {
        let (version, meter) = (deployed.current().clone(), &self.tenant.state.meter);
        let keyed = version.keyed(&self.tenant).await?;
        // It may have had mail waiting.
        let (is_restless, guarded) = (found.is_some(), self.tenant.state.guarded.load(SeqCst));
        type Make = dyn FnOnce(&Keyed) -> Result<KeyedActor> + Send;
        let make: Box<Make> = match found {
            None => Box::new(|keyed| Ok(keyed.start()?)),
            Some(found) if found.version == version.record.number => {
                Box::new(move |keyed| keyed.resume(&found.snapshot, &found.journal.concat()).map_err(unrestored))
            }
            Some(found) => {
                let old = self.last_state(deployed, found).await?;
                Box::new(move |keyed| keyed.adopt(&old).map_err(unrestored))
            }
        };
        let (its_own, actors, sandbox) = (keyed.clone(), self.tenant.state.actors.clone(), version.sandbox.clone());
        let actor = meter.on_worker(&keyed, move || {
            // Leaving some room keeps the actors that are busy from being dropped with the rest when there is none.
            if sandbox.group.memory() > sandbox.terms.limits.memory() / 4 * 3
                && let Some(middle) = crate::upkeep::middle(actors.idle_times())
            {
                actors.evict(|live| live.idle_since <= middle);
            }
            make(&its_own)
        });
        Ok(Box::new(Live {
            actor: actor.await?,
            version,
            stored,
            is_restless,
            is_listed: false,
            guarded,
            settles_at: Instant::now(),
            idle_since: Instant::now(),
        }))
    }

    /// The state of an actor that is stored at an earlier version. Only that version may replay its journal.
    async fn last_state(&self, deployed: &Deployed, found: StoredActor) -> Result<Handover> {
        if found.journal.is_empty() {
            return Ok(Handover::of_snapshot(found.snapshot.into()));
        }
        let missing = || StorageError::Unreadable(format!("the actor is at version {}, which is gone", found.version));
        let old: &Arc<Version> = deployed.version(found.version).ok_or_else(missing)?;
        let keyed = old.keyed(&self.tenant).await?;
        let its_own = keyed.clone();
        let hand_over = move || its_own.hand_over(&found.snapshot, &found.journal.concat()).map_err(unrestored);
        self.tenant.state.meter.on_worker(&keyed, hand_over).await
    }
}

/// A hook that faults is the tenant's to mend. Anything else is a shortage, which may pass.
fn unrestored(error: ModuleLoadError) -> Error {
    match error {
        ModuleLoadError::DlopenFailed(why) => Code::Overloaded.because(why),
        other => other.into(),
    }
}
