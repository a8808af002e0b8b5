//! One round of an actor's driver: run what has come, write once, answer.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hanki::{Changes, KeyedTurn};

use super::{Driver, Live, Mail, Stored};
use crate::plugin::{AtGate, Sandbox};
use crate::storage::{Change, Receipt};
use crate::tenant::TenantState;
use crate::{Code, Error, Result};

/// No message is added to a batch that has run for this long, so that answers do not wait for those behind them.
const LONGEST: Duration = Duration::from_millis(2);
/// A snapshot is due after this many appends, and one more for each KiB of the last, so that waking reads few entries.
const APPENDS: usize = 1000;
/// About what storage takes for a write or a receipt besides its bytes.
const OVERHEAD: usize = 64;

/// Messages on their way through an actor. It owns all that it needs, so that it can go to another thread.
struct Batch {
    live: Box<Live>,
    waiting: VecDeque<Mail>,
    answered: Vec<(Mail, Result<String>)>,
    changes: Changes,
    /// The actor is about to leave memory.
    is_last: bool,
    /// There if its plugin uses files.
    tenant: Option<Arc<TenantState>>,
    /// It may have met the guard on files, unheard, in mail that it sent itself. That has to run again where they are.
    is_spoilt: bool,
}

impl Driver {
    /// Answers some of its mail. With none, it stores what the actor has done by itself. After an error nothing in
    /// memory can be trusted, and the mail that is left has not been answered.
    pub(super) async fn step(&mut self) -> Result<()> {
        let Some((live, _entering)) = self.prepare().await? else { return Ok(()) };
        let mut seen = HashSet::new();
        // A repeat of a message in this batch has to wait for that one's receipt.
        let fits = |mail: &&Mail| mail.call.name.is_some() && mail.call.once.is_none_or(|once| seen.insert(once.id));
        let count = self.mail.iter().take_while(fits).count();
        self.run(live, count, false).await
    }

    /// Has the actor handle up to that many of the mail.
    async fn run(&mut self, mut live: Box<Live>, count: usize, is_last: bool) -> Result<()> {
        if !live.is_restless {
            live.guarded = self.tenant.state.guarded.load(SeqCst);
        }
        let (waiting, sandbox) = (self.mail.drain(..count).collect(), live.version.sandbox.clone());
        let tenant = live.version.record.uses_files.then(|| self.tenant.state.clone());
        let mut batch =
            Batch { live, waiting, answered: Vec::new(), changes: Changes::None, is_last, tenant, is_spoilt: false };
        let meter = &self.tenant.state.meter;
        if meter.in_place(&sandbox.group, || batch.run(&sandbox, true)).is_none() {
            let keyed = batch.live.actor.plugin().clone();
            batch = meter.on_worker(&keyed, move || (batch.run(&sandbox, false), batch).1).await;
        }
        let Batch { mut live, waiting, answered, changes, is_spoilt, .. } = batch;
        waiting.into_iter().rev().for_each(|mail| self.mail.push_front(mail));
        let receipts = answered.iter().filter_map(|(mail, answer)| mail.call.once?.receipt(answer)).collect();
        let change = match changes {
            Changes::None => Change::None,
            Changes::Journal(journal) => Change::Append(journal.into()),
            Changes::Whole { snapshot, journal } => Change::Replace {
                version: live.version.record.number,
                snapshot: snapshot.into(),
                journal: journal.into(),
            },
        };
        // Even a fault tells of the state, so it is answered only once storage has shown that state to be the last.
        let has_run = answered.iter().any(|(_, answer)| !matches!(answer, Err(Error::Refused(..))));
        let written = match has_run || change != Change::None {
            _ if is_spoilt => Err(Code::Overloaded.because("the tenant's files cannot be reached; nothing was stored")),
            true => self.store(&mut live, change, receipts).await,
            false => Ok(()),
        };
        for (mail, answer) in answered {
            let _ = mail.reply.send(written.clone().and(answer));
        }
        self.live = Some(live);
        written
    }

    /// The actor, on the current version, and what keeps that version current if it is not stored at it yet. `None`
    /// if mail has been answered without it, or there is nothing to do.
    async fn prepare(&mut self) -> Result<Option<(Box<Live>, Option<AtGate>)>> {
        let view = self.tenant.state.view();
        let old = self
            .live
            .take_if(|live| !live.runs(&view) || live.actor.has_ended() || (self.is_leaving && live.is_restless));
        // What it has sent to itself so far is handled by the code that sent it.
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
        while let Some(mail) = self.mail.pop_front_if(|mail| mail.call.name.is_some()) {
            let _ = mail.reply.send(Err(refusal.clone()));
        }
        Ok(None)
    }

    async fn store(&self, live: &mut Live, change: Change, receipts: Vec<Receipt>) -> Result<()> {
        if live.is_restless && !live.is_listed {
            self.tenant.shared.storage.set_restless(&self.id, true).await?;
            live.is_listed = true;
        }
        self.write(&mut live.stored, change, receipts).await
    }

    async fn write(&self, stored: &mut Stored, change: Change, receipts: Vec<Receipt>) -> Result<()> {
        let (storage, mut next) = (&self.tenant.shared.storage, *stored);
        let length = |bytes: &Bytes| bytes.len() + OVERHEAD;
        match &change {
            Change::None => {}
            Change::Append(journal) => {
                (next.journal_bytes, next.appends) = (next.journal_bytes + length(journal), next.appends + 1)
            }
            Change::Replace { version, snapshot, journal } => {
                let (version, snapshot_bytes, journal_bytes) = (Some(*version), snapshot.len(), length(journal));
                next = Stored { version, snapshot_bytes, journal_bytes, ..Stored::default() };
            }
            Change::Forget => next = Stored::default(),
        }
        let kept: usize = receipts.iter().map(|receipt| length(&receipt.bytes)).sum();
        next.sequence = storage.write(&self.id, stored.sequence, change, receipts).await?;
        let size = |stored: &Stored| (stored.snapshot_bytes + stored.journal_bytes) as i64;
        self.tenant.state.meter.add_stored(kept as i64 + size(&next) - size(stored));
        // Nothing fences a first write, so it may have come after the plugin was purged.
        if stored.version.is_none() && self.deployed().is_err() {
            storage.purge(self.id.plugin).await?;
        }
        *stored = next;
        Ok(())
    }
}

impl Batch {
    /// Runs at least one message, if there is one, and takes the changes. With `is_in_place` it gives up, having
    /// taken none, on whatever might hold up the thread.
    fn run(&mut self, sandbox: &Sandbox, is_in_place: bool) -> Option<()> {
        let Live { actor, stored, is_restless, guarded, .. } = &mut *self.live;
        let mut turn = match if is_in_place { Ok(actor.turn_if_quick()?) } else { actor.turn() } {
            Ok(turn) => turn,
            Err(why) => {
                // The next message reads it from storage again.
                *is_restless = false;
                let lost = Code::Unavailable.because(format!("the actor cannot go on: {why}"));
                self.answered.iter_mut().for_each(|(_, answer)| *answer = Err(lost.clone()));
                self.answered.extend(self.waiting.drain(..).map(|mail| (mail, Err(lost.clone()))));
                return Some(());
            }
        };
        let (started, was_restless) = (Instant::now(), *is_restless);
        while let Some(mail) = self.waiting.front().filter(|_| self.answered.is_empty() || started.elapsed() < LONGEST)
        {
            let answer = deliver(&mut turn, mail, sandbox, is_in_place)?;
            self.answered.extend(self.waiting.pop_front().map(|mail| (mail, answer)));
        }
        *is_restless = turn.is_restless();
        if was_restless || self.answered.iter().any(|(_, answer)| matches!(answer, Ok(_) | Err(Error::Thrown(_)))) {
            if stored.appends >= APPENDS + (stored.snapshot_bytes >> 10) && turn.compact().is_err() {
                // Its journal holds it all the same.
                stored.appends = 0;
            }
            self.changes = turn.changes();
        }
        self.is_spoilt = self.tenant.as_ref().is_some_and(|tenant| tenant.guarded.load(SeqCst) != *guarded);
        if self.is_last {
            turn.close();
        }
        Some(())
    }
}

fn deliver(turn: &mut KeyedTurn, mail: &Mail, sandbox: &Sandbox, is_in_place: bool) -> Option<Result<String>> {
    if is_in_place && !mail.call.is_short() {
        return None;
    }
    let outcome = mail.call.with(&sandbox.group, |handler, arguments| match is_in_place {
        true => turn.call_if_quick(handler, arguments),
        false => Some(turn.call(handler, arguments)),
    });
    outcome.transpose().map(|outcome| Ok(outcome??))
}
