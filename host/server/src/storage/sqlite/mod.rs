//! The store of a server on its own: one SQLite file, written ahead and synced at each commit.

mod changes;
mod log;
mod writer;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row};
use tokio::sync::Semaphore;

use super::{
    ActorId, BlobId, Change, Item, NOTHING, PluginId, Receipt, ReceiptId, Record, Result, Sequence, Storage,
    StorageError, StoredActor, now,
};
use crate::{directory, lock};
use changes::{Value, number};
use log::Log;
use writer::Writer;

const FILE: &str = "store.sqlite";
const APPLICATION: i32 = i32::from_be_bytes(*b"HNKI");
/// Each makes its format from the one before.
const FORMATS: [&str; 3] = [include_str!("format-1.sql"), include_str!("format-2.sql"), include_str!("format-3.sql")];
const FORMAT: i32 = FORMATS.len() as i32;
/// The most of a value that is written in one go.
const PART: usize = 256 << 10;
const READERS: usize = 32;
/// The line that changes to tenants wait in.
const NO_PLUGIN: PluginId = PluginId(0);

/// The outer error fails the whole transaction, and the inner one is a refusal.
type Outcome<T> = rusqlite::Result<Result<T>>;

pub struct Sqlite {
    readers: Arc<Readers>,
    reading: Semaphore,
    log: Arc<Mutex<Log>>,
    writer: Writer,
    _lock: File,
}

struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Connection>>,
}

impl Sqlite {
    /// Opens the store in that directory, and makes either if it is missing. Only one process may have it open.
    pub fn open(data: &Path) -> io::Result<Sqlite> {
        let _lock = directory::claim(data, "store.lock")?;
        let path = std::path::absolute(data.join(FILE))?;
        let unopened = |why: String| io::Error::other(format!("cannot open {}: {why}", path.display()));
        // SQLite gives its other files the mode of this one.
        directory::private_file().create(true).open(&path)?;
        let connection = Connection::open(&path).map_err(|error| unopened(error.to_string()))?;
        let unprepared = |error: rusqlite::Error| match error.sqlite_error().map(|error| error.extended_code.get()) {
            Some(rusqlite::ffi::SQLITE_IOERR_SHMSIZE) => unopened("its disk is full; free 32 KiB".into()),
            _ => unopened(error.to_string()),
        };
        prepare(&connection).map_err(unprepared)?.map_err(|why| unopened(why.to_string()))?;
        File::open(data)?.sync_all()?;
        let log = Arc::new(Mutex::new(Log::read(&connection).map_err(|error| unopened(error.to_string()))?));
        let (readers, writer) =
            (Arc::new(Readers { path, idle: Mutex::default() }), Writer::start(connection, log.clone())?);
        Ok(Sqlite { readers, reading: Semaphore::new(READERS), log, writer, _lock })
    }

    /// Copies the store of one directory into another, as it is at one moment. A server may be using it.
    pub fn back_up(data: &Path, target: &Path) -> io::Result<()> {
        let (path, copy) = (data.join(FILE), std::path::absolute(target.join(FILE))?);
        let failed = |error| io::Error::other(format!("cannot copy {}: {error}", path.display()));
        let source = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE).map_err(failed)?;
        directory::private_file().create_new(true).open(&copy)?;
        let mut copy = Connection::open(copy).map_err(failed)?;
        // All in one step: a copy made in several starts again at each write.
        match rusqlite::backup::Backup::new(&source, &mut copy).and_then(|backup| backup.step(-1)).map_err(failed)? {
            rusqlite::backup::StepResult::Done => Ok(()),
            _ => Err(io::Error::other(format!("cannot copy {}: it is locked", path.display()))),
        }
    }

    /// Whether that directory has a store.
    pub fn exists(data: &Path) -> bool {
        data.join(FILE).is_file()
    }

    /// Reads on a thread that may block, and sees the store as it is at one moment.
    async fn read<R: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection) -> rusqlite::Result<R> + Send + 'static,
    ) -> Result<R> {
        let (_permit, readers) = (self.reading.acquire().await, self.readers.clone());
        let at_one_moment = |connection: &Connection| read(&*connection.unchecked_transaction()?);
        let outcome = tokio::task::spawn_blocking(move || readers.with(at_one_moment)).await;
        outcome.map_err(|error| StorageError::Unavailable(error.to_string()))?
    }

    /// Writes the parts of a value, if it is large, and adds its number to `written`.
    async fn stash(&self, plugin: PluginId, bytes: Bytes, written: &mut Vec<i64>) -> Result<Value> {
        let length = bytes.len();
        if length <= PART {
            return Ok(Value { bytes, large: None, length });
        }
        let large = rand::random_range(1..i64::MAX);
        written.push(large);
        let parts = (0..).zip(bytes.chunks(PART).map(|part| bytes.slice_ref(part))).collect::<Vec<(i64, Bytes)>>();
        for few in parts.chunks(4) {
            let put = |(at, part): (i64, Bytes)| {
                self.writer.change(plugin, PART, move |batch| batch.put_part(large, at, &part).map(|()| Ok(0)))
            };
            futures_util::future::join_all(few.iter().cloned().map(put))
                .await
                .into_iter()
                .collect::<Result<Vec<_>>>()?;
        }
        Ok(Value { bytes: Bytes::new(), large: Some(large), length })
    }

    async fn stash_receipts(
        &self,
        plugin: PluginId,
        receipts: Vec<Receipt>,
        written: &mut Vec<i64>,
    ) -> Result<(Vec<changes::Receipt>, usize)> {
        let (mut ready, mut weight) = (Vec::with_capacity(receipts.len()), 0);
        for Receipt { id, expires, bytes } in receipts {
            let value = self.stash(plugin, bytes, written).await?;
            weight += value.bytes.len();
            ready.push(changes::Receipt { id, expires: expires.cast_signed(), value });
        }
        Ok((ready, weight))
    }

    /// After a failure, frees the room of what was stashed. If that fails too, the sweep finds it later.
    async fn tidy<R>(&self, plugin: PluginId, outcome: Result<R>, written: Vec<i64>) -> Result<R> {
        for large in written.into_iter().filter(|_| outcome.is_err()).collect::<Vec<_>>() {
            let _ = self.writer.change(plugin, 0, move |batch| batch.abandon(large).map(|()| Ok(0))).await;
        }
        outcome
    }
}

#[async_trait]
impl Storage for Sqlite {
    async fn tenants(&self) -> Result<Vec<(String, Record)>> {
        self.read(|connection| {
            let mut all = connection.prepare("SELECT sequence, record, name FROM tenants")?;
            all.query_map((), |row| Ok((row.get(2)?, record(row)?)))?.collect()
        })
        .await
    }

    async fn tenant(&self, name: &str) -> Result<Option<Record>> {
        let (sql, name) = ("SELECT sequence, record FROM tenants WHERE name = ?", name.to_owned());
        self.read(move |connection| connection.prepare_cached(sql)?.query_row([name], record).optional()).await
    }

    async fn put_tenant(&self, name: &str, expected: Sequence, bytes: Option<Bytes>) -> Result<Sequence> {
        let (name, weight) = (name.to_owned(), bytes.as_ref().map_or(0, Bytes::len));
        self.writer.change(NO_PLUGIN, weight, move |batch| batch.put_tenant(&name, expected, bytes.as_deref())).await
    }

    async fn put_blob(&self, plugin: PluginId, id: &BlobId, bytes: Bytes) -> Result<()> {
        let (id, mut written) = (*id, Vec::new());
        let put = async {
            let value = self.stash(plugin, bytes, &mut written).await?;
            let weight = value.bytes.len();
            self.writer.change(plugin, weight, move |batch| batch.put_blob(plugin, &id, &value).map(|()| Ok(0))).await
        };
        let outcome = put.await.map(drop);
        self.tidy(plugin, outcome, written).await
    }

    async fn blob(&self, plugin: PluginId, id: &BlobId) -> Result<Option<Bytes>> {
        let (sql, id) = ("SELECT bytes, large FROM blobs WHERE plugin = ? AND id = ?", *id);
        self.read(move |connection| {
            connection.prepare_cached(sql)?.query_row((number(plugin), id), |row| value(connection, row)).optional()
        })
        .await
    }

    async fn remove_blob(&self, plugin: PluginId, id: &BlobId) -> Result<()> {
        let id = *id;
        self.writer.change(plugin, 0, move |batch| batch.remove_blob(plugin, &id).map(|()| Ok(0))).await.map(drop)
    }

    async fn actor(&self, actor: &ActorId) -> Result<(Sequence, Option<StoredActor>)> {
        let (plugin, key) = (number(actor.plugin), actor.key.clone());
        // It is taken first, so entries that have changed since then hold it already, or have replaced it.
        let tail = lock(&self.log).tails.get(actor).cloned();
        self.read(move |connection| {
            let mut entries = connection.prepare_cached(
                "SELECT bytes, large, sequence, version, snapshot FROM entries
                 WHERE plugin = ? AND key = ? ORDER BY sequence",
            )?;
            let (mut rows, mut sequence, mut found) = (entries.query((plugin, key))?, NOTHING, None);
            while let Some(row) = rows.next()? {
                let (mut bytes, version) = (value(connection, row)?, row.get::<_, i64>(3)?.cast_unsigned());
                let snapshot = bytes.split_to(bytes.len().min(row.get::<_, i64>(4)? as usize));
                let stored = found.get_or_insert(StoredActor { version, snapshot, journal: Vec::new() });
                stored.journal.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
                sequence = row.get::<_, i64>(2)?.cast_unsigned();
            }
            if let Some((stored, tail)) = found.as_mut().zip(tail.filter(|tail| tail.after == sequence)) {
                stored.journal.push(tail.bytes.into());
                sequence = tail.last;
            }
            Ok((sequence, found))
        })
        .await
    }

    async fn write(
        &self,
        actor: &ActorId,
        expected: Sequence,
        change: Change,
        receipts: Vec<Receipt>,
    ) -> Result<Sequence> {
        let (plugin, actor, mut written) = (actor.plugin, actor.clone(), Vec::new());
        let write = async {
            let (receipts, mut weight) = self.stash_receipts(plugin, receipts, &mut written).await?;
            let change = match change {
                Change::None => changes::Change::None,
                Change::Forget => changes::Change::Forget,
                Change::Append(journal) => changes::Change::Append(self.stash(plugin, journal, &mut written).await?),
                Change::Replace { version, snapshot, journal } => {
                    let (version, length) = (version.cast_signed(), snapshot.len());
                    let both = if journal.is_empty() { snapshot } else { [snapshot, journal].concat().into() };
                    let value = self.stash(plugin, both, &mut written).await?;
                    changes::Change::Replace { version, snapshot: length, value }
                }
            };
            if let changes::Change::Append(value) | changes::Change::Replace { value, .. } = &change {
                weight += value.bytes.len();
            }
            self.writer.change(plugin, weight, move |batch| batch.write(actor, expected, change, &receipts)).await
        };
        let outcome = write.await;
        self.tidy(plugin, outcome, written).await
    }

    async fn receipt(&self, actor: &ActorId, id: &ReceiptId) -> Result<Option<Receipt>> {
        let sql = "SELECT bytes, large, expires FROM receipts WHERE plugin = ? AND id = ? AND expires > ?";
        let (id, wanted) = (*id, (number(actor.plugin), *id, now().cast_signed()));
        // Nearly always there is none, and finding that out takes less time than changing threads.
        if !self.readers.with(|connection| connection.prepare_cached(sql)?.exists(wanted))? {
            return Ok(None);
        }
        self.read(move |connection| {
            connection.prepare_cached(sql)?.query_row(wanted, |row| receipt(connection, row, id)).optional()
        })
        .await
    }

    async fn keep_receipts(&self, plugin: PluginId, receipts: Vec<Receipt>) -> Result<()> {
        let mut written = Vec::new();
        let keep = async {
            let (receipts, weight) = self.stash_receipts(plugin, receipts, &mut written).await?;
            self.writer
                .change(plugin, weight, move |batch| batch.keep_receipts(plugin, &receipts).map(|()| Ok(0)))
                .await
        };
        let outcome = keep.await.map(drop);
        self.tidy(plugin, outcome, written).await
    }

    async fn set_restless(&self, actor: &ActorId, is_restless: bool) -> Result<()> {
        let (plugin, actor) = (actor.plugin, actor.clone());
        self.writer
            .change(plugin, 0, move |batch| batch.set_restless(&actor, is_restless).map(|()| Ok(0)))
            .await
            .map(drop)
    }

    async fn restless(&self) -> Result<Vec<ActorId>> {
        self.read(|connection| {
            connection.prepare_cached("SELECT plugin, key FROM restless")?.query_map((), actor_id)?.collect()
        })
        .await
    }

    async fn versions_in_use(&self, plugin: PluginId) -> Result<Vec<u64>> {
        self.read(move |connection| {
            let sql = "SELECT version FROM tallies WHERE plugin = ? AND actors > 0 ORDER BY version";
            let mut versions = connection.prepare_cached(sql)?;
            versions.query_map([number(plugin)], |row| row.get(0).map(i64::cast_unsigned))?.collect()
        })
        .await
    }

    async fn stored_bytes(&self, plugin: PluginId) -> Result<u64> {
        let sql = "SELECT max(total(size), 0.0) FROM tallies WHERE plugin = ?";
        self.read(move |connection| connection.prepare_cached(sql)?.query_one([number(plugin)], |row| row.get(0)))
            .await
            .map(|size: f64| size as u64)
    }

    async fn purge(&self, plugin: PluginId) -> Result<()> {
        while self
            .writer
            .change(plugin, PART, move |batch| batch.purge_some(plugin).map(|rows| Ok(rows as u64)))
            .await?
            > 0
        {}
        Ok(())
    }

    async fn list(&self, each: tokio::sync::mpsc::Sender<Item>) -> Result<()> {
        self.read(move |connection| {
            let plugin = |row: &Row, at| row.get(at).map(|number: i64| PluginId(number.cast_unsigned()));
            let tell = |sql, item: &dyn Fn(&Row) -> rusqlite::Result<Item>| {
                let mut statement = connection.prepare(sql)?;
                let mut items = statement.query_map((), item)?;
                while items.next().transpose()?.is_some_and(|item| each.blocking_send(item).is_ok()) {}
                Ok::<_, rusqlite::Error>(())
            };
            tell("SELECT plugin, id FROM blobs", &|row| Ok(Item::Blob(plugin(row, 0)?, row.get(1)?)))?;
            tell("SELECT DISTINCT plugin, key FROM entries", &|row| actor_id(row).map(Item::Actor))?;
            tell("SELECT bytes, large, expires, plugin, id FROM receipts WHERE expires > unixepoch()", &|row| {
                Ok(Item::Receipt(plugin(row, 3)?, receipt(connection, row, row.get(4)?)?))
            })
        })
        .await
    }
}

impl Readers {
    fn with<R>(&self, read: impl FnOnce(&Connection) -> rusqlite::Result<R>) -> Result<R> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let idle = lock(&self.idle).pop();
        let outcome = idle.map_or_else(|| Connection::open_with_flags(&self.path, flags), Ok).and_then(|connection| {
            let answer = read(&connection);
            lock(&self.idle).push(connection);
            answer
        });
        outcome.map_err(|error| match failure(&error) {
            StorageError::Unknown(why) => StorageError::Unavailable(why),
            other => other,
        })
    }
}

fn prepare(connection: &Connection) -> Outcome<()> {
    let header = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    let is_new = header("schema_version")? == 0;
    if !is_new && header("application_id")? != APPLICATION {
        return Ok(Err(StorageError::Unreadable("it is some other program's database".into())));
    } else if header("user_version")? > FORMAT {
        let why =
            format!("it is in format {}, from a newer Hanki; this one reads up to {FORMAT}", header("user_version")?);
        return Ok(Err(StorageError::Unreadable(why)));
    }
    connection.set_prepared_statement_cache_capacity(64);
    // All changes wait for a checkpoint, so each is kept short.
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 8388608; PRAGMA wal_autocheckpoint = 256",
    )?;
    let steps = FORMATS[header("user_version")?.max(0) as usize..].concat();
    if !steps.is_empty() {
        connection.execute_batch(&format!(
            "BEGIN; {steps} PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT}; COMMIT"
        ))?;
    }
    // Whoever was writing these is gone. A full disk must not keep the store from opening.
    let _ = connection.execute("UPDATE loose SET after = 0 WHERE after > 0", ());
    Ok(Ok(()))
}

fn failure(error: &rusqlite::Error) -> StorageError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => StorageError::Full,
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => StorageError::Unreadable(error.to_string()),
        _ => StorageError::Unknown(error.to_string()),
    }
}

fn actor_id(row: &Row) -> rusqlite::Result<ActorId> {
    Ok(ActorId { plugin: PluginId(row.get::<_, i64>(0)?.cast_unsigned()), key: row.get(1)? })
}

fn record(row: &Row) -> rusqlite::Result<Record> {
    Ok(Record { sequence: row.get::<_, i64>(0)?.cast_unsigned(), bytes: row.get::<_, Vec<u8>>(1)?.into() })
}

fn receipt(connection: &Connection, row: &Row, id: ReceiptId) -> rusqlite::Result<Receipt> {
    Ok(Receipt { id, expires: row.get::<_, i64>(2)?.cast_unsigned(), bytes: value(connection, row)? })
}

/// From a row that starts with `bytes` and `large`.
fn value(connection: &Connection, row: &Row) -> rusqlite::Result<Bytes> {
    let mut bytes: Vec<u8> = row.get(0)?;
    if let Some(large) = row.get::<_, Option<i64>>(1)? {
        let mut parts = connection.prepare_cached("SELECT bytes FROM parts WHERE large = ? ORDER BY part")?;
        let mut rows = parts.query([large])?;
        while let Some(part) = rows.next()? {
            bytes.extend_from_slice(part.get_ref(0)?.as_blob()?);
        }
    }
    Ok(bytes.into())
}
