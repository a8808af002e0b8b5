//! What comes before a batch: getting the actor ready, and answering the mail that does not need it.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Driver, Live};
use crate::plugin::AtGate;
use crate::storage::Change;
use crate::volume::files_away;
use crate::{Error, Result, lock};

impl Driver {
    /// The actor, on the current version, and what keeps that version current if it is not stored at it yet. `None`
    /// if mail has been answered without it, or there is nothing to do.
    pub(super) async fn prepare(&mut self) -> Result<Option<(Box<Live>, Option<AtGate>)>> {
        let view = self.tenant.state.view();
        let old = self
            .live
            .take_if(|live| !live.runs(&view) || live.actor.has_ended() || (self.is_leaving && live.is_restless));
        if let Some(old) = old.filter(|old| old.is_restless && old.stored.version == Some(old.version.record.number)) {
            self.run(old, 0, true).await?;
            self.live = None;
        }
        let (mut stored, found) = match &self.live {
            Some(live) => (live.stored, None),
            None if self.mail.is_empty() && !self.is_roused => return Ok(None),
            None => {
                self.mail.iter_mut().for_each(|mail| mail.is_first = false);
                self.read().await?
            }
        };
        if self.is_roused && stored.version.is_none() {
            // It has been forgotten.
            return self.tenant.shared.storage.set_restless(&self.id, false).await.map(|()| None).map_err(Error::from);
        } else if self.answer_repeats().await? {
            return Ok(None);
        } else if let Some(mail) = self.mail.pop_front_if(|mail| mail.call.name.is_none()) {
            self.live = None;
            let answer = Ok("null".into());
            let receipts = mail.call.once.and_then(|once| once.receipt(&answer)).into_iter().collect();
            let written = self.write(&mut stored, Change::Forget, receipts).await;
            self.tenant.state.meter.storage_has_changed();
            let _ = mail.reply.send(written.clone().and(answer));
            return written.map(|()| None);
        }
        if let Err(refusal) = self.tenant.check_storage(0).await {
            return self.refuse_calls(refusal);
        }
        let mut deployed = self.deployed()?;
        let is_away = self.tenant.missing_volume(deployed.current()).is_some();
        if is_away && lock(&self.tenant.state.held_back).contains(&self.id) {
            return self.refuse_calls(files_away());
        }
        let mut entering = None;
        if stored.version != Some(deployed.current().record.number) {
            entering = Some(self.plugin.enter().await);
            deployed = self.deployed()?;
        }
        match self.live.take() {
            Some(live) if Arc::ptr_eq(&live.version, deployed.current()) => Ok(Some((live, entering))),
            // The plugin has changed meanwhile, which the next round deals with.
            Some(live) => Ok(self.live.replace(live).and(None)),
            None => match self.wake(&deployed, stored, found).await {
                Ok(live) => Ok(Some((live, entering))),
                Err(refusal) => self.refuse_calls(refusal),
            },
        }
    }

    /// Answers the mail that has been answered before, and says whether there was any.
    async fn answer_repeats(&mut self) -> Result<bool> {
        let (storage, id, mut seen) = (&self.tenant.shared.storage, &self.id, HashSet::new());
        let mut unknown = Vec::new();
        for (at, mail) in self.mail.iter_mut().enumerate() {
            // The second of two alike is looked up in every round, until the first has been answered.
            let Some(once) = mail.call.once else { continue };
            if seen.insert(once.id) && !std::mem::replace(&mut mail.is_first, true) {
                unknown.push(async move { storage.receipt(id, &once.id).await.map(|receipt| (at, once, receipt)) });
            }
        }
        let mut has_repeats = false;
        for (at, once, receipt) in futures_util::future::try_join_all(unknown).await?.into_iter().rev() {
            if let Some((receipt, mail)) = receipt.and_then(|receipt| Some((receipt, self.mail.remove(at)?))) {
                let _ = mail.reply.send(once.answer(&receipt));
                has_repeats = true;
            }
        }
        Ok(has_repeats)
    }

    /// Turns away the calls up to the next request to forget the actor, which needs neither room nor a state that wakes.
    fn refuse_calls<R>(&mut self, refusal: Error) -> Result<Option<R>> {
        self.live.take_if(|live| live.is_restless);
        if self.is_roused {
            return Err(refusal);
        }
        while let Some(mail) = self.mail.pop_front_if(|mail| mail.call.name.is_some()) {
            let _ = mail.reply.send(Err(refusal.clone()));
        }
        Ok(None)
    }
}
