//! How a plugin is doing.

use std::time::Duration;

use crate::FaultReport;

/// See [`Module::status`](crate::Module::status).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    pub health: Health,
    /// Its own actor and those that it spawned, but for those that have stopped.
    pub actors: u64,
    /// How many of those have only a snapshot just now.
    pub hibernating: u64,
    /// Messages that were sent and are not yet handled, in what it loaded too.
    pub queued: u64,
    pub reloads: u64,
    /// How often a fault has cost one of its actors its instance.
    pub restarts: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Health {
    Running,
    /// It faulted on its last starts. Until it is tried again, calls meet the same fault at once. A reload ends this.
    BackingOff {
        failures: u32,
        retry_in: Duration,
        cause: FaultReport,
    },
    /// Its actor stopped itself.
    Stopped,
    /// Its actor could not be recovered after a fault. Calls give `Stopped`; see [`Module::remains`](crate::Module::remains).
    Dead(FaultReport),
    Unloaded,
}

/// All that the host knew of a dead actor's state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remains {
    /// Its last snapshot, as [`Builder::restore`](crate::Builder::restore) takes it. Empty if it never had one.
    pub snapshot: Vec<u8>,
    /// The messages that it answered since. Each record is a little-endian `u32` entry of the manifest, a `u32` length
    /// and the arguments in wire form. The two greatest numbers in place of an entry mark the host's own notes.
    pub journal: Vec<u8>,
}
