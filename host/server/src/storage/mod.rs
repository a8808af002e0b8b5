//! Where tenants, code and actors are kept. A back end stores bytes, and knows nothing of what is in them.
//!
//! What every back end promises:
//!
//! - `Ok` from a change means that it is on disk, and every change is all or nothing.
//! - A read sees every change that was answered before it began.
//! - Any value may be as large as a tenant's memory. One that is large does not hold up the small ones of others.
//! - Names and keys are any text, of up to [`LONGEST_KEY`] bytes. Escaping them is the back end's job.

mod copy;
mod sqlite;

use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
pub use copy::copy;
use serde::{Deserialize, Serialize};
pub use sqlite::Sqlite;

/// The most bytes in an actor's key.
pub const LONGEST_KEY: usize = 512;

pub type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Names one write to a record or an actor, to fence the next. Only equality means anything, and one that was current
/// before a removal is not current again after it.
pub type Sequence = u64;

/// What is expected where nothing is stored.
pub const NOTHING: Sequence = 0;

/// A SHA-256.
pub type Digest = [u8; 32];

/// Names a component or a layout. It is random, and never used for other bytes.
pub type BlobId = [u8; 32];

#[async_trait]
pub trait Storage: Send + Sync + 'static {
    /// Every tenant's name and record.
    async fn tenants(&self) -> Result<Vec<(String, Record)>>;

    async fn tenant(&self, name: &str) -> Result<Option<Record>>;

    /// Replaces a tenant's record, or with `None` removes it and gives [`NOTHING`].
    async fn put_tenant(&self, name: &str, expected: Sequence, bytes: Option<Bytes>) -> Result<Sequence>;

    /// Keeps a component or a layout under its id. Doing so again changes nothing.
    async fn put_blob(&self, plugin: PluginId, id: &BlobId, bytes: Bytes) -> Result<()>;

    async fn blob(&self, plugin: PluginId, id: &BlobId) -> Result<Option<Bytes>>;

    /// It is no error if there is none.
    async fn remove_blob(&self, plugin: PluginId, id: &BlobId) -> Result<()>;

    /// An actor as of its last write. What a later write has to expect is there even if it has no state.
    async fn actor(&self, actor: &ActorId) -> Result<(Sequence, Option<StoredActor>)>;

    /// Changes an actor and keeps the receipts, as one, if nothing has been written to it since `expected`. Gives what
    /// the next write has to expect. Writes that are made at the same time should share one sync.
    async fn write(
        &self,
        actor: &ActorId,
        expected: Sequence,
        change: Change,
        receipts: Vec<Receipt>,
    ) -> Result<Sequence>;

    /// A receipt that was written with that actor, or by [`keep_receipts`](Self::keep_receipts), and has not expired.
    /// It outlives snapshots and [`Change::Forget`]. Only the actor's owner asks, after it has read the actor, but for
    /// the empty key, which stands for the plugin's functions and is never read or written.
    async fn receipt(&self, actor: &ActorId, id: &ReceiptId) -> Result<Option<Receipt>>;

    /// Keeps receipts that go with no write. Of two with the same id, the first stays until it expires.
    async fn keep_receipts(&self, plugin: PluginId, receipts: Vec<Receipt>) -> Result<()>;

    /// Puts an actor on the list of those that may have mail from themselves, or takes it off. Either may be done twice.
    async fn set_restless(&self, actor: &ActorId, is_restless: bool) -> Result<()>;

    /// That list, in any order. It is asked every few seconds.
    async fn restless(&self) -> Result<Vec<ActorId>>;

    /// Exactly the versions that the plugin's stored actors are at, in order. It is asked at each upload.
    async fn versions_in_use(&self, plugin: PluginId) -> Result<Vec<u64>>;

    /// About how many bytes the plugin's actors and receipts take. It is asked up to once a second while the plugin is
    /// being called, and may lag by a few seconds.
    async fn stored_bytes(&self, plugin: PluginId) -> Result<u64>;

    /// Removes all that a plugin has. If it fails part way, it is called again.
    async fn purge(&self, plugin: PluginId) -> Result<()>;

    /// Tells `each` of all that is stored, but for tenants, in any order. Nothing is being written meanwhile.
    async fn list(&self, each: tokio::sync::mpsc::Sender<Item>) -> Result<()>;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StorageError {
    /// Nothing was changed.
    #[error("it was changed by another writer")]
    Conflict,
    /// Nothing was changed.
    #[error("the disk is full")]
    Full,
    /// The change may have been made, or may yet be. The service forgets what it had in memory, answers 503, and reads
    /// again. If the change lands after that read, the next write meets [`Conflict`](Self::Conflict).
    #[error("storage did not answer: {0}")]
    Unknown(String),
    /// Nothing was changed, and it may work later.
    #[error("storage is unavailable: {0}")]
    Unavailable(String),
    /// Damaged, or from a newer release.
    #[error("what is stored cannot be read: {0}")]
    Unreadable(String),
}

/// A tenant's token hash, limits, grants and list of plugins: about 200 bytes for each version that is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub sequence: Sequence,
    pub bytes: Bytes,
}

/// A random number below 2^63. A plugin that is deleted and uploaded again gets another. It shows as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PluginId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ActorId {
    pub plugin: PluginId,
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredActor {
    /// The version of the plugin that wrote the journal, and the only one that may replay it.
    pub version: u64,
    /// Empty if the journal goes back to the actor's start.
    pub snapshot: Bytes,
    /// That of the last [`Change::Replace`] unless it is empty, and then what was appended, in one piece or more.
    pub journal: Vec<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The state stays, or stays absent. The write is fenced all the same.
    None,
    /// More journal, never empty, for an actor that has a state. About 1,000 come between two snapshots, and one more
    /// for each KiB of the snapshot.
    Append(Bytes),
    /// A whole state, in place of any other.
    Replace {
        version: u64,
        snapshot: Bytes,
        journal: Bytes,
    },
    Forget,
}

/// Stands for an actor's key and an idempotency key together, so it is unique within a plugin.
pub type ReceiptId = [u8; 16];

/// The answer to a request that had an idempotency key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub id: ReceiptId,
    /// In seconds since 1970, and at most [`Receipt::LIFETIME`] ahead. After that the back end removes it by itself.
    pub expires: u64,
    pub bytes: Bytes,
}

impl Receipt {
    pub const LIFETIME: std::time::Duration = std::time::Duration::from_secs(24 * 60 * 60);
}

/// See [`Storage::list`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item {
    Blob(PluginId, BlobId),
    Actor(ActorId),
    Receipt(PluginId, Receipt),
}

impl fmt::Display for PluginId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Seconds since 1970.
pub fn now() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}
