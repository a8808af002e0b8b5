//! What is stored of a tenant, as JSON. Every later release has to read it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::storage::{BlobId, Digest, PluginId, Receipt, StorageError, now};
use crate::token;
use crate::volume::Volume;
use crate::{Code, Result};

const FORMAT: u32 = 1;
const LONGEST_NAME: usize = 64;
/// An upload that has not become a version after this many seconds is given up.
const LONGEST_ARRIVAL: u64 = 3600;

/// All that the admin decides about a tenant.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Terms {
    pub limits: Limits,
    pub grants: Grants,
}

/// Each is a total over the tenant's plugins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// For each call.
    pub timeout_ms: u32,
    /// 1,000 is one core.
    pub cpu_ms_per_second: u32,
    pub memory_mb: u32,
    /// Components, actors and the answers kept for idempotency keys.
    pub storage_mb: u32,
    /// The files in its private directory.
    pub disk_mb: u32,
    /// Calls that are waiting or running.
    pub queued_calls: u32,
    /// Uploads that are waiting or compiling. One compiles at a time.
    pub compilations: u32,
    /// For each upload.
    pub compile_ms: u32,
    pub plugins: u32,
    /// Open outgoing connections.
    pub connections: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Grants {
    /// Each is `HOST` or `HOST:PORT`.
    pub net: Vec<String>,
    /// Variables of the server's environment.
    pub env: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    format: u32,
    /// `None` once it is deleted, until all that it had is gone.
    pub tenant: Option<TenantRecord>,
    /// What has been deleted, and may still take up room.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doomed: Vec<Doomed>,
    /// The blobs of uploads that are under way, or whose server died.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arriving: Vec<Arriving>,
    /// The ids of deleted tenants whose files are on a volume, from which only a server that has it can remove them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doomed_on: Vec<(u64, Volume)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Arriving {
    pub plugin: PluginId,
    pub blob: Blob,
    /// In seconds since 1970.
    pub since: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Doomed {
    Plugin(PluginId),
    Blob(PluginId, #[serde(with = "token::as_text")] BlobId),
    /// The private directory of the tenant with that id.
    Files(u64),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TenantRecord {
    /// Random, so that a namesake gets nothing of its.
    pub id: u64,
    #[serde(with = "token::as_text")]
    pub token: Digest,
    pub terms: Terms,
    pub plugins: BTreeMap<String, PluginRecord>,
    /// Where its files are, once it has written any in a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume: Option<Volume>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PluginRecord {
    pub id: PluginId,
    /// The current one is last. Before it are the one that it replaced, and those that stored actors are at.
    pub versions: Vec<VersionRecord>,
    /// The uploads of the last day that had an idempotency key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uploads: Vec<Upload>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VersionRecord {
    pub number: u64,
    pub component: Blob,
    /// A [`hanki::KeyedState`] as JSON, if it has an actor.
    pub state: Option<Blob>,
    /// One that was stored without saying may do so.
    #[serde(default = "yes")]
    pub uses_files: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Blob {
    #[serde(with = "token::as_text")]
    pub id: BlobId,
    pub size: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub key: String,
    pub request: String,
    pub version: u64,
    /// In seconds since 1970. One that was stored with none starts afresh.
    #[serde(default = "Upload::expiry")]
    pub expires: u64,
}

impl Upload {
    pub fn expiry() -> u64 {
        now() + Receipt::LIFETIME.as_secs()
    }
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            timeout_ms: 5000,
            cpu_ms_per_second: 1000,
            memory_mb: 256,
            storage_mb: 1024,
            disk_mb: 256,
            queued_calls: 512,
            compilations: 8,
            compile_ms: 120_000,
            plugins: 100,
            connections: 64,
        }
    }
}

impl Limits {
    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    pub(crate) fn memory(&self) -> u64 {
        u64::from(self.memory_mb) << 20
    }

    pub(crate) fn storage(&self) -> u64 {
        u64::from(self.storage_mb) << 20
    }

    pub(crate) fn for_plugin(&self) -> hanki::Limits {
        let mut limits = hanki::Limits::MODULE;
        (limits.timeout, limits.memory) = (Some(self.timeout()), self.memory());
        (limits.disk, limits.connections) = (u64::from(self.disk_mb) << 20, self.connections.into());
        // An idle actor is on disk already, so the service just drops it.
        limits.idle = None;
        limits
    }

    pub(crate) fn check(&self) -> Result<()> {
        let needed = [
            ("timeout_ms", self.timeout_ms),
            ("cpu_ms_per_second", self.cpu_ms_per_second),
            ("memory_mb", self.memory_mb),
            ("compile_ms", self.compile_ms),
        ];
        let zero = needed.iter().find(|(_, limit)| *limit == 0);
        zero.map_or(Ok(()), |(name, _)| Err(Code::BadRequest.because(format!("`limits.{name}` has to be above 0"))))
    }
}

impl Grants {
    pub(crate) fn for_plugin(&self) -> hanki::Grants {
        let grants = self.net.iter().fold(hanki::Grants::new(), hanki::Grants::allow_net);
        self.env.iter().fold(grants, hanki::Grants::allow_env)
    }
}

impl Entry {
    pub fn empty() -> Entry {
        Entry { format: FORMAT, tenant: None, doomed: Vec::new(), arriving: Vec::new(), doomed_on: Vec::new() }
    }

    pub fn read(bytes: &[u8]) -> Result<Entry, StorageError> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let unreadable = |error| StorageError::Unreadable(format!("a tenant's record is malformed: {error}"));
        match serde_json::from_slice::<Versioned>(bytes).map_err(unreadable)?.format {
            FORMAT => serde_json::from_slice(bytes).map_err(unreadable),
            newer => {
                Err(StorageError::Unreadable(format!("a tenant's record is in format {newer}, from a newer Hanki")))
            }
        }
    }

    pub fn is_untidy(&self) -> bool {
        !self.doomed.is_empty() || !self.arriving.is_empty() || !self.doomed_on.is_empty()
    }

    pub fn give_up(&mut self, is_due: impl Fn(&Arriving) -> bool) {
        let given_up = self.arriving.extract_if(.., |arriving| is_due(arriving));
        self.doomed.extend(given_up.map(|Arriving { plugin, blob, .. }| Doomed::Blob(plugin, blob.id)));
    }

    /// `None` if there is nothing to keep.
    pub fn to_bytes(&self) -> Option<Bytes> {
        let is_needed = self.tenant.is_some() || self.is_untidy();
        is_needed.then(|| serde_json::to_vec(self).expect("a record is plain data").into())
    }
}

impl Arriving {
    pub fn is_overdue(&self) -> bool {
        now() > self.since + LONGEST_ARRIVAL
    }
}

impl TenantRecord {
    pub fn code_bytes(&self) -> u64 {
        self.plugins
            .values()
            .flat_map(|plugin| &plugin.versions)
            .flat_map(VersionRecord::blobs)
            .map(|blob| blob.size)
            .sum()
    }
}

impl VersionRecord {
    pub fn blobs(&self) -> impl Iterator<Item = Blob> + use<> {
        [self.component].into_iter().chain(self.state)
    }
}

fn yes() -> bool {
    true
}

pub(crate) fn random_id() -> u64 {
    rand::random_range(1..1 << 63)
}

/// `what` is "tenant" or "plugin".
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if (1..=LONGEST_NAME).contains(&name.len()) && name.bytes().all(is_plain) && !name.starts_with('.') {
        return Ok(());
    }
    Err(Code::BadRequest.because(format!(
        "a {what}'s name has 1 to {LONGEST_NAME} ASCII letters, digits, `-`, `_` and `.`, and does not start with `.`"
    )))
}
