//! What a plugin may use, and what it has used.

use std::time::Duration;

/// The limits of one plugin. Each is a total over the plugin and all that it loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// For each call: computing, sleeping and waiting alike.
    pub timeout: Option<Duration>,
    /// Bytes of memories and tables, and of what the host holds for the plugin.
    pub memory: u64,
    /// Actors and modules under the plugin.
    pub instances: u64,
    /// Bytes by which its files may grow. Each file or directory that it makes counts as 4 KiB more.
    pub disk: u64,
    /// Open network connections.
    pub connections: u64,
    /// Bytes of captured console output for each call.
    pub console: u64,
    /// Messages that may wait in each actor's mailbox. A `send` to a full one waits for room.
    pub mailbox: u64,
    /// An actor that has had no message for this long hibernates.
    pub idle: Option<Duration>,
}

impl Limits {
    /// Snapshots, journals, and instances that are being restored or migrated draw on a reserve of this many times
    /// [`memory`](Self::memory), so that an actor which has filled its memory can still recover and be reloaded.
    pub const RESERVE: u64 = 4;

    /// What a file or a directory counts as against [`disk`](Self::disk), besides its content.
    pub const ENTRY_BYTES: u64 = 4096;

    /// The defaults for a loaded module.
    pub const MODULE: Limits = Limits {
        timeout: Some(Duration::from_secs(5)),
        memory: 64 << 20,
        instances: 256,
        disk: 256 << 20,
        connections: 64,
        console: 1 << 20,
        mailbox: 10_000,
        idle: Some(Duration::from_secs(60)),
    };

    /// The defaults for a sandboxed program.
    pub const PROGRAM: Limits = Limits {
        timeout: Some(Duration::from_secs(60)),
        memory: 256 << 20,
        instances: 2048,
        disk: 1 << 30,
        connections: 256,
        ..Limits::MODULE
    };

    /// No limits but WebAssembly's and the host's. Mailboxes stay bounded, which only makes a sender wait.
    pub const NONE: Limits = Limits {
        timeout: None,
        memory: u64::MAX,
        instances: u64::MAX,
        disk: u64::MAX,
        connections: u64::MAX,
        console: u64::MAX,
        ..Limits::MODULE
    };
}

impl Default for Limits {
    fn default() -> Limits {
        Limits::MODULE
    }
}

/// What a plugin has used since it was loaded, across reloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    pub calls: u64,
    pub faults: u64,
    /// Time spent running the plugin's own code. It is sampled every 2 ms, so it is only right over many short calls.
    pub compute: Duration,
    /// Bytes counted against [`Limits::memory`] now.
    pub memory: u64,
    pub peak_memory: u64,
    /// Bytes counted against [`Limits::disk`].
    pub disk: u64,
    /// Live WebAssembly instances, those of what it loaded included.
    pub instances: u64,
    pub connections: u64,
}
