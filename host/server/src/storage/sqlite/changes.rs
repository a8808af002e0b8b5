//! The statements that change the store.

use std::collections::HashMap;

use bytes::Bytes;
use rusqlite::{CachedStatement, Connection, OptionalExtension, Params, params};

use super::Outcome;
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
    pub fn new(connection: &'a Connection) -> Batch<'a> {
        Batch { connection, tallies: HashMap::new() }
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
        if self.connection.is_autocommit() { Ok(()) } else { self.run("COMMIT", ()).map(drop) }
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
        actor: &ActorId,
        expected: Sequence,
        change: &Change,
        receipts: &[Receipt],
    ) -> Outcome<Sequence> {
        let (plugin, key) = (number(actor.plugin), &*actor.key);
        let last: Option<(i64, i64)> = self
            .statement(
                "SELECT sequence, version FROM entries WHERE plugin = ? AND key = ? ORDER BY sequence DESC LIMIT 1",
            )?
            .query_row((plugin, key), |row| row.try_into())
            .optional()?;
        if last.map_or(NOTHING, |(sequence, _)| sequence.cast_unsigned()) != expected
            || (last.is_none() && matches!(change, Change::Append(_)))
        {
            return Ok(Err(StorageError::Conflict));
        }
        if let (Some((_, version)), Change::Replace { .. } | Change::Forget) = (last, change) {
            let mut removal = self.statement("DELETE FROM entries WHERE plugin = ? AND key = ? RETURNING size")?;
            let size = removal.query_map((plugin, key), |row| row.get::<_, i64>(0))?.sum::<Result<i64, _>>()?;
            self.tally(plugin, version, -1, -size);
        }
        self.keep_receipts(actor.plugin, receipts)?;
        let (version, snapshot, value, actors) = match change {
            Change::None => return Ok(Ok(expected)),
            Change::Forget => return Ok(Ok(NOTHING)),
            Change::Append(value) => (last.map_or(0, |(_, version)| version), 0, value, 0),
            Change::Replace { version, snapshot, value } => (*version, *snapshot as i64, value, 1),
        };
        let (sequence, size) = (after(expected), (ROW + key.len() + value.length) as i64);
        self.run(
            "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![plugin, key, sequence.cast_signed(), version, snapshot, size, &value.bytes[..], value.large],
        )?;
        self.tally(plugin, version, actors, size);
        self.settle(value, true).map(|()| Ok(sequence))
    }

    pub fn keep_receipts(&mut self, plugin: PluginId, receipts: &[Receipt]) -> rusqlite::Result<()> {
        let plugin = number(plugin);
        for Receipt { id, expires, value } in receipts {
            let size = (2 * (ROW + id.len()) + value.length) as i64;
            let row = (plugin, &id[..], expires, size, &value.bytes[..], value.large);
            let insert = |batch: &Batch| batch.run("INSERT OR IGNORE INTO receipts VALUES (?, ?, ?, ?, ?, ?)", row);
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
        )? + self.run("DELETE FROM blobs WHERE plugin = ?", [some.0])?;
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
        if self.connection.is_autocommit() {
            self.connection.prepare_cached("BEGIN IMMEDIATE")?.execute(())?;
        }
        self.connection.prepare_cached(sql)
    }
}

pub(super) fn number(plugin: PluginId) -> i64 {
    plugin.0.cast_signed()
}

/// A first sequence is random, so that one from before a removal does not come again.
fn after(sequence: Sequence) -> Sequence {
    if sequence == NOTHING { rand::random_range(1..1 << 46) } else { sequence + 1 }
}
