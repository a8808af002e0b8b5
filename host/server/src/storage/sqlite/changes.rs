//! The statements that change the store.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::SystemTime;

use bytes::Bytes;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, params};

use super::Outcome;
use super::log::{Append, Log, SMALL, Tail, last_entry};
use crate::lock;
use crate::storage::{ActorId, BlobId, NOTHING, PluginId, ReceiptId, Sequence, StorageError, now};

/// About what a row takes besides its key and its value.
const ROW: usize = 40;
/// How many rows are removed in one go.
const HANDFUL: i64 = 500;
/// A large value that has no row after this many seconds never will.
const ABANDONED: i64 = 3600;

/// One transaction, which begins with its first statement.
pub(super) struct Batch<'a> {
    connection: &'a Connection,
    log: &'a Mutex<Log>,
    /// The actors that it has written to, each with the sequence and the bytes of its append if that is for the log.
    changed: HashMap<ActorId, Option<(Sequence, Bytes)>>,
    /// It has done more to the log than `changed` tells.
    pub has_voided_log: bool,
    /// What is to be added to the actors and the size of each plugin and version.
    tallies: HashMap<(i64, i64), (i64, i64)>,
}

/// A value that is ready for its row.
pub(super) struct Value {
    /// Empty if it is large.
    pub bytes: Bytes,
    pub large: Option<i64>,
    pub length: usize,
}

pub(super) enum Change {
    None,
    Append(Value),
    Replace { version: i64, snapshot: usize, value: Value },
    Forget,
}

pub(super) struct Receipt {
    pub id: ReceiptId,
    pub expires: i64,
    pub value: Value,
}

impl<'a> Batch<'a> {
    pub fn new(connection: &'a Connection, log: &'a Mutex<Log>) -> Batch<'a> {
        Batch { connection, log, changed: HashMap::new(), has_voided_log: false, tallies: HashMap::new() }
    }

    pub fn commit(&mut self) -> rusqlite::Result<()> {
        for ((plugin, version), (actors, size)) in std::mem::take(&mut self.tallies) {
            self.run(
                "INSERT INTO tallies VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET actors = actors + ?3, size = size + ?4",
                (plugin, version, actors, size),
            )?;
            if size < 0 {
                self.run("DELETE FROM tallies WHERE plugin = ? AND version = ? AND size <= 0", (plugin, version))?;
            }
        }
        let (mut appends, mut voided, mut row) = (Vec::new(), Vec::new(), Vec::new());
        for (actor, logged) in self.changed.drain() {
            match logged {
                Some((after, bytes)) => appends.push(Append { actor, after, bytes }),
                None => voided.push(actor),
            }
        }
        if !appends.is_empty() {
            row = postcard::to_vec(&appends).expect("an append is plain data");
            self.run("INSERT INTO log (appends) VALUES (?)", [&row])?;
        }
        if !self.connection.is_autocommit() {
            self.run("COMMIT", ())?;
        }
        let mut log = lock(self.log);
        log.bytes += row.len();
        voided.iter().for_each(|actor| _ = log.tails.remove(actor));
        appends.into_iter().for_each(|append| log.add(append));
        Ok(())
    }

    pub fn put_tenant(&mut self, name: &str, expected: Sequence, bytes: Option<&[u8]>) -> Outcome<Sequence> {
        let found = self.statement("SELECT sequence FROM tenants WHERE name = ?")?.query_row([name], |row| row.get(0));
        if found.optional()?.map_or(NOTHING, i64::cast_unsigned) != expected {
            return Ok(Err(StorageError::Conflict));
        }
        let Some(bytes) = bytes else {
            return self.run("DELETE FROM tenants WHERE name = ?", [name]).map(|_| Ok(NOTHING));
        };
        let sequence = after(expected);
        self.run("INSERT OR REPLACE INTO tenants VALUES (?, ?, ?)", (name, sequence.cast_signed(), bytes))?;
        Ok(Ok(sequence))
    }

    pub fn put_part(&mut self, large: i64, part: i64, bytes: &[u8]) -> rusqlite::Result<()> {
        self.run("INSERT OR IGNORE INTO loose VALUES (?, ?)", (large, now().cast_signed() + ABANDONED))?;
        self.run("INSERT INTO parts VALUES (?, ?, ?)", (large, part, bytes)).map(drop)
    }

    pub fn abandon(&mut self, large: i64) -> rusqlite::Result<()> {
        self.run("UPDATE loose SET after = 0 WHERE large = ?", [large]).map(drop)
    }

    pub fn put_blob(&mut self, plugin: PluginId, id: &BlobId, value: &Value) -> rusqlite::Result<()> {
        let row = (number(plugin), &id[..], &value.bytes[..], value.large);
        let added = self.run("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?, ?)", row)?;
        self.settle(value, added > 0)
    }

    pub fn remove_blob(&mut self, plugin: PluginId, id: &BlobId) -> rusqlite::Result<()> {
        self.run("DELETE FROM blobs WHERE plugin = ? AND id = ?", (number(plugin), &id[..])).map(drop)
    }

    pub fn write(
        &mut self,
        actor: ActorId,
        expected: Sequence,
        change: Change,
        receipts: &[Receipt],
    ) -> Outcome<Sequence> {
        let logged = match &*lock(self.log) {
            Log { is_in_doubt: true, .. } => return Ok(Err(StorageError::Unavailable("it cannot be read".into()))),
            log => log.tails.get(&actor).map(|tail| tail.last),
        };
        let last = match logged {
            Some(last) => last,
            None => last_entry(self.begin()?, &actor)?.map_or(NOTHING, |(sequence, _)| sequence),
        };
        // Nobody has been told the sequence of an earlier change in this transaction, so nobody can rightly expect it.
        let is_stale = last != expected || self.changed.contains_key(&actor);
        if is_stale || (last == NOTHING && matches!(change, Change::Append(_))) {
            return Ok(Err(StorageError::Conflict));
        }
        self.keep_receipts(actor.plugin, receipts)?;
        let (mut sequence, mut logged) = (after(expected), None);
        match change {
            Change::None => return Ok(Ok(expected)),
            Change::Append(value) if value.length <= SMALL => logged = Some((expected, value.bytes)),
            Change::Append(value) => {
                let tail = lock(self.log).tails.get(&actor).cloned();
                tail.map(|tail| self.enter(&actor, tail)).transpose()?;
                self.append(&actor, expected, sequence, &value)?;
            }
            Change::Replace { version, snapshot, value } => {
                self.forget(&actor)?;
                self.add_entry(&actor, sequence, version, snapshot, &value)?;
                self.tally(number(actor.plugin), version, 1, 0);
            }
            Change::Forget => sequence = self.forget(&actor).map(|()| NOTHING)?,
        }
        self.changed.insert(actor, logged);
        Ok(Ok(sequence))
    }

    pub fn set_restless(&mut self, actor: &ActorId, is_restless: bool) -> rusqlite::Result<()> {
        let sql = match is_restless {
            true => "INSERT OR IGNORE INTO restless VALUES (?, ?)",
            false => "DELETE FROM restless WHERE plugin = ? AND key = ?",
        };
        self.run(sql, (number(actor.plugin), &*actor.key)).map(drop)
    }

    /// Moves all that the log has to the entries. It takes a transaction of its own.
    pub fn empty_log(&mut self) -> rusqlite::Result<()> {
        let tails = match &*lock(self.log) {
            Log { bytes: 0, .. } | Log { is_in_doubt: true, .. } => return Ok(()),
            log => log.tails.clone(),
        };
        tails.into_iter().try_for_each(|(actor, tail)| self.enter(&actor, tail))?;
        self.has_voided_log = true;
        self.run("DELETE FROM log", ()).map(drop)
    }

    pub fn keep_receipts(&mut self, plugin: PluginId, receipts: &[Receipt]) -> rusqlite::Result<()> {
        let plugin = number(plugin);
        for Receipt { id, expires, value } in receipts {
            let microsecond = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.subsec_micros());
            let size = (2 * (ROW + id.len()) + value.length) as i64;
            let row = (plugin, &id[..], expires, size, &value.bytes[..], value.large, microsecond);
            let insert = |batch: &Batch| batch.run("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?)", row);
            let mut added = insert(self)?;
            if added == 0 {
                let expired =
                    "DELETE FROM receipts WHERE plugin = ? AND id = ? AND expires <= ? RETURNING plugin, size";
                self.remove_receipts(expired, (plugin, &id[..], now().cast_signed()))?;
                added = insert(self)?;
            }
            self.tally(plugin, 0, 0, size * added as i64);
            self.settle(value, added > 0)?;
        }
        Ok(())
    }

    /// Removes some of what a plugin has, and says how many rows that was.
    pub fn purge_some(&mut self, plugin: PluginId) -> rusqlite::Result<usize> {
        let some = (number(plugin), HANDFUL);
        let removed = self.run(
            "DELETE FROM entries WHERE plugin = ?1
             AND (key, sequence) IN (SELECT key, sequence FROM entries WHERE plugin = ?1 LIMIT ?2)",
            some,
        )? + self.run(
            "DELETE FROM receipts WHERE plugin = ?1 AND id IN (SELECT id FROM receipts WHERE plugin = ?1 LIMIT ?2)",
            some,
        )? + self.run(
            "DELETE FROM restless WHERE plugin = ?1 AND key IN (SELECT key FROM restless WHERE plugin = ?1 LIMIT ?2)",
            some,
        )? + self.run("DELETE FROM blobs WHERE plugin = ?", [some.0])?;
        self.has_voided_log = true;
        self.tallies.retain(|(other, _), _| *other != some.0);
        self.run("DELETE FROM tallies WHERE plugin = ?", [some.0]).map(|_| removed)
    }

    /// Removes some of what has expired or is loose, and says whether there was any.
    pub fn sweep(&mut self) -> rusqlite::Result<bool> {
        let now = now().cast_signed();
        let expired = self.remove_receipts(
            "DELETE FROM receipts WHERE (plugin, id) IN (SELECT plugin, id FROM receipts WHERE expires <= ? LIMIT ?)
             RETURNING plugin, size",
            (now, HANDFUL),
        )?;
        let found =
            self.statement("SELECT large FROM loose WHERE after <= ? LIMIT 1")?.query_row([now], |row| row.get(0));
        let Some(large) = found.optional()? else { return Ok(expired > 0) };
        self.abandon(large)?;
        if self.run("DELETE FROM parts WHERE rowid IN (SELECT rowid FROM parts WHERE large = ? LIMIT 16)", [large])?
            < 16
        {
            self.run("DELETE FROM loose WHERE large = ?", [large])?;
        }
        Ok(true)
    }

    fn enter(&mut self, actor: &ActorId, Tail { after, last, bytes }: Tail) -> rusqlite::Result<()> {
        self.append(actor, after, last, &Value { length: bytes.len(), bytes: bytes.into(), large: None })
    }

    /// Does nothing for an actor that has been purged since.
    fn append(&mut self, actor: &ActorId, after: Sequence, sequence: Sequence, value: &Value) -> rusqlite::Result<()> {
        match last_entry(self.begin()?, actor)? {
            Some((last, version)) if last == after => self.add_entry(actor, sequence, version, 0, value),
            _ => self.settle(value, false),
        }
    }

    fn add_entry(
        &mut self,
        actor: &ActorId,
        sequence: Sequence,
        version: i64,
        snapshot: usize,
        value: &Value,
    ) -> rusqlite::Result<()> {
        let (plugin, key, size) = (number(actor.plugin), &*actor.key, (ROW + actor.key.len() + value.length) as i64);
        self.run(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![plugin, key, sequence.cast_signed(), version, snapshot as i64, size, &value.bytes[..], value.large],
        )?;
        self.tally(plugin, version, 0, size);
        self.settle(value, true)
    }

    fn forget(&mut self, actor: &ActorId) -> rusqlite::Result<()> {
        let (plugin, sql) =
            (number(actor.plugin), "DELETE FROM entries WHERE plugin = ? AND key = ? RETURNING version, size");
        let removed: Vec<(i64, i64)> =
            self.statement(sql)?.query_map((plugin, &*actor.key), |row| row.try_into())?.collect::<Result<_, _>>()?;
        if let Some(&(version, _)) = removed.first() {
            self.tally(plugin, version, -1, -removed.iter().map(|(_, size)| size).sum::<i64>());
        }
        Ok(())
    }

    fn remove_receipts(&mut self, sql: &str, parameters: impl Params) -> rusqlite::Result<usize> {
        let removed: Vec<(i64, i64)> =
            self.statement(sql)?.query_map(parameters, |row| row.try_into())?.collect::<Result<_, _>>()?;
        removed.iter().for_each(|&(plugin, size)| self.tally(plugin, 0, 0, -size));
        Ok(removed.len())
    }

    /// Notes whether a value has found its row.
    fn settle(&mut self, value: &Value, is_kept: bool) -> rusqlite::Result<()> {
        match value.large {
            None => Ok(()),
            // No row comes back if the sweep has begun on it, which fails the transaction.
            Some(large) if is_kept => self
                .statement("DELETE FROM loose WHERE large = ? AND after > 0 RETURNING large")?
                .query_one([large], |_| Ok(())),
            Some(large) => self.abandon(large),
        }
    }

    fn tally(&mut self, plugin: i64, version: i64, actors: i64, size: i64) {
        let tally = self.tallies.entry((plugin, version)).or_default();
        *tally = (tally.0 + actors, tally.1 + size);
    }

    fn run(&self, sql: &str, parameters: impl Params) -> rusqlite::Result<usize> {
        self.statement(sql)?.execute(parameters)
    }

    fn statement(&self, sql: &str) -> rusqlite::Result<CachedStatement<'a>> {
        self.begin()?.prepare_cached(sql)
    }

    fn begin(&self) -> rusqlite::Result<&'a Connection> {
        if self.connection.is_autocommit() {
            self.connection.prepare_cached("BEGIN IMMEDIATE")?.execute(())?;
        }
        Ok(self.connection)
    }
}

pub(super) fn number(plugin: PluginId) -> i64 {
    plugin.0.cast_signed()
}

/// A first sequence is random, so that one from before a removal does not come again.
fn after(sequence: Sequence) -> Sequence {
    if sequence == NOTHING { rand::random_range(1..1 << 46) } else { sequence + 1 }
}
