//! Small appends, on their way to their actors' entries.
//!
//! Each actor's entries lie on pages of their own, so a transaction that appended to many would write a page for each.
//! It adds one row to the table `log` instead: a list of [`Append`] in postcard's encoding. Now and then all that an
//! actor has there becomes one entry, and the log is emptied.

use std::collections::HashMap;

use bytes::Bytes;
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};

use super::changes::number;
use crate::storage::{ActorId, Sequence};

/// An append of more than this many bytes fills pages of its own anyway.
pub(super) const SMALL: usize = 2048;
/// Past either, the log is emptied. Other changes wait for that, so it may take no longer than a heavy transaction.
const MOST_BYTES: usize = 256 << 10;
const MOST_ACTORS: usize = 96;

/// It counts only while `after` is the actor's last sequence, so whatever else changes the actor voids it.
#[derive(Serialize, Deserialize)]
pub(super) struct Append {
    pub actor: ActorId,
    pub after: Sequence,
    pub bytes: Bytes,
}

/// What the table holds, as of the last commit.
#[derive(Default)]
pub(super) struct Log {
    pub tails: HashMap<ActorId, Tail>,
    /// Of all its rows.
    pub bytes: usize,
    /// A transaction has failed, and the table could not be read again.
    pub is_in_doubt: bool,
}

/// One actor's appends.
#[derive(Clone)]
pub(super) struct Tail {
    /// The sequence of the entry that it follows.
    pub after: Sequence,
    pub last: Sequence,
    pub bytes: Vec<u8>,
}

impl Log {
    pub fn read(connection: &Connection) -> rusqlite::Result<Log> {
        let mut statement = connection.prepare_cached("SELECT appends FROM log ORDER BY number")?;
        let (mut rows, mut log) = (statement.query(())?, Log::default());
        while let Some(row) = rows.next()? {
            let bytes = row.get_ref(0)?.as_blob()?;
            let appends: Vec<Append> = postcard::from_bytes(bytes)
                .map_err(|error| rusqlite::Error::FromSqlConversionFailure(0, Type::Blob, error.into()))?;
            for append in appends {
                let last = match log.tails.get(&append.actor) {
                    Some(tail) => Some(tail.last),
                    None => last_entry(connection, &append.actor)?.map(|(sequence, _)| sequence),
                };
                if last == Some(append.after) {
                    log.add(append);
                }
            }
            log.bytes += bytes.len();
        }
        Ok(log)
    }

    pub fn add(&mut self, Append { actor, after, bytes }: Append) {
        let tail = self.tails.entry(actor).or_insert(Tail { after, last: after, bytes: Vec::new() });
        tail.last += 1;
        tail.bytes.extend_from_slice(&bytes);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES || self.tails.len() >= MOST_ACTORS
    }
}

/// Its sequence and its version.
pub(super) fn last_entry(connection: &Connection, actor: &ActorId) -> rusqlite::Result<Option<(Sequence, i64)>> {
    let sql = "SELECT sequence, version FROM entries WHERE plugin = ? AND key = ? ORDER BY sequence DESC LIMIT 1";
    let entry = |row: &rusqlite::Row| Ok((row.get::<_, i64>(0)?.cast_unsigned(), row.get(1)?));
    connection.prepare_cached(sql)?.query_row((number(actor.plugin), &*actor.key), entry).optional()
}
