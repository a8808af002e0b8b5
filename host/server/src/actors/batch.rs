//! One round of an actor's driver: run what has come, write once, answer.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hanki::{Changes, KeyedTurn};

use super::{Driver, Live, Mail, SETTLING_BYTE, Stored};
use crate::plugin::Sandbox;
use crate::storage::{Change, Receipt};
use crate::tenant::TenantState;
use crate::volume::files_away;
use crate::{Code, Error, Result, lock};

/// No message is added to a batch that has run for this long, so that answers do not wait for those behind them.
const LONGEST: Duration = Duration::from_millis(2);
/// A snapshot is due after this many appends, and one more for each KiB of the last, so that waking reads few entries.
const APPENDS: usize = 1000;
/// Or once a restless actor's journal is this much longer than the last, since lists of its mail pile up only in storage.
const JOURNAL_BYTES: usize = 4 << 20;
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
    /// Its turn goes ahead of the mail that the actor has from itself.
    is_ahead: bool,
    /// There if its plugin uses files.
    tenant: Option<Arc<TenantState>>,
    /// What met the guard on files, if anything may have. The fault can go unheard, so nothing is stored.
    guarded: Option<Guarded>,
}

#[derive(PartialEq)]
enum Guarded {
    OwnMail,
    Calls,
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
    pub(super) async fn run(&mut self, mut live: Box<Live>, count: usize, is_last: bool) -> Result<()> {
        if !live.is_restless {
            live.guarded = self.tenant.state.guarded.load(SeqCst);
        }
        let (waiting, sandbox) = (self.mail.drain(..count).collect(), live.version.sandbox.clone());
        let tenant = live.version.record.uses_files.then(|| self.tenant.state.clone());
        // On an upgrade, what it has sent to itself so far is handled by the code that sent it.
        let is_ahead = count == 0 && (!is_last || self.is_leaving);
        let mut batch = Batch {
            live,
            waiting,
            answered: Vec::new(),
            changes: Changes::None,
            is_last,
            is_ahead,
            tenant,
            guarded: None,
        };
        let meter = &self.tenant.state.meter;
        if meter.in_place(&sandbox.group, || batch.run(&sandbox, true)).is_none() {
            let keyed = batch.live.actor.plugin().clone();
            batch = meter.on_worker(&keyed, move || (batch.run(&sandbox, false), batch).1).await;
        }
        let Batch { mut live, waiting, answered, changes, guarded, .. } = batch;
        if guarded == Some(Guarded::OwnMail) {
            lock(&self.tenant.state.held_back).insert(self.id.clone());
        }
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
            _ if guarded.is_some() => Err(files_away()),
            true => self.store(&mut live, change, receipts).await,
            false => Ok(()),
        };
        self.give_way().await;
        for (mail, answer) in answered {
            let _ = mail.reply.send(written.clone().and(answer));
        }
        self.live = Some(live);
        written
    }

    async fn store(&self, live: &mut Live, change: Change, receipts: Vec<Receipt>) -> Result<()> {
        if live.is_restless && !live.is_listed {
            self.tenant.shared.storage.set_restless(&self.id, true).await?;
            live.is_listed = true;
        }
        if live.is_restless
            && let Change::Append(journal) | Change::Replace { journal, .. } = &change
        {
            live.settles_at = Instant::now() + SETTLING_BYTE * journal.len() as u32;
        }
        self.write(&mut live.stored, change, receipts).await
    }

    pub(super) async fn write(&self, stored: &mut Stored, change: Change, receipts: Vec<Receipt>) -> Result<()> {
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
        let turn = match (is_in_place, self.is_ahead) {
            (true, _) => Ok(actor.turn_if_quick()?),
            (false, true) => actor.next_turn(),
            (false, false) => actor.turn(),
        };
        let mut turn = match turn {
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
        let is_guarded = || self.tenant.as_ref().is_some_and(|tenant| tenant.guarded.load(SeqCst) != *guarded);
        self.guarded = (was_restless && is_guarded()).then_some(Guarded::OwnMail);
        while let Some(mail) = self.waiting.front().filter(|_| self.answered.is_empty() || started.elapsed() < LONGEST)
        {
            let answer = deliver(&mut turn, mail, sandbox, is_in_place)?;
            self.answered.extend(self.waiting.pop_front().map(|mail| (mail, answer)));
        }
        *is_restless = turn.is_restless();
        if was_restless || self.answered.iter().any(|(_, answer)| matches!(answer, Ok(_) | Err(Error::Thrown(_)))) {
            let is_long = was_restless && stored.journal_bytes > JOURNAL_BYTES + stored.snapshot_bytes;
            if (is_long || stored.appends >= APPENDS + (stored.snapshot_bytes >> 10)) && turn.compact().is_err() {
                // Its journal holds it all the same.
                stored.appends = 0;
            }
            self.changes = turn.changes();
        }
        self.guarded = self.guarded.take().or(is_guarded().then_some(Guarded::Calls));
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
