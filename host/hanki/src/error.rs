//! How loading and calling fail.

use std::convert::Infallible;
use std::fmt;

use hanki_abi::wire::WireError;
use hanki_compiler::Diagnostics;

/// Why a module could not be loaded or reloaded. Hanki code sees the same variants, in the same order.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ModuleLoadError {
    #[error("the component was built for an ABI that this host does not run; build it again from its source")]
    VersionMismatch,
    /// The method's name as in the trait; what was expected and what was found.
    #[error("`{0}` does not match: {1}")]
    IncompatibleInterface(String, String),
    /// Not found, not allowed, does not compile, not a component, an import unmet, or faults on start.
    #[error("{0}")]
    DlopenFailed(String),
    #[error("the component has no `hanki.meta.v1` section")]
    ManifestMissing,
    #[error("{0}")]
    ManifestMalformed(String),
    #[error("{0}")]
    StateMigrationRequired(String),
    #[error("{0}")]
    ManifestVersionUnsupported(String),
    /// A reload of an unloaded or dead handle.
    #[error("{0}")]
    InvalidHandle(String),
    #[error("{0}")]
    ModeMismatch(String),
}

impl ModuleLoadError {
    pub(crate) fn cannot_load(name: &str, why: impl fmt::Display) -> ModuleLoadError {
        ModuleLoadError::DlopenFailed(crate::printable(&format!("cannot load {name}: {why}")).into_owned())
    }
}

/// Why [`check`](crate::check) has no program to give.
#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error(transparent)]
    Unreadable(#[from] ModuleLoadError),
    #[error(transparent)]
    Rejected(#[from] Diagnostics),
}

/// A bug or a limit that ended a call. The handle still works afterwards.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The cause and its `file:line` trace.
    #[error("{0}")]
    Trap(String),
    #[error("timeout")]
    Timeout,
    #[error("out of memory")]
    OutOfMemory,
    #[error("stack overflow")]
    StackOverflow,
    #[error("cancelled")]
    Cancelled,
    /// Too many instances, or calls nested too deep.
    #[error("overloaded")]
    Overloaded,
    /// This call would close a cycle of waiting.
    #[error("deadlock")]
    Deadlock,
    /// What was called is gone.
    #[error("stopped")]
    Stopped,
}

/// A fault, and where it struck. `Display` gives the cause and then the trace.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FaultReport {
    /// A [`Fault::Trap`] here holds only the cause.
    pub fault: Fault,
    /// Lines such as `at top (ranker.hk:12)`, innermost first.
    pub trace: Vec<String>,
}

impl fmt::Display for FaultReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.fault)?;
        self.trace.iter().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

/// How the cause of a fault starts when a host function has given an error.
pub(crate) const HOST_FUNCTION: &str = "host function ";

impl FaultReport {
    /// Leaves out the text of a host function's error, which may tell of the application's secrets.
    pub(crate) fn hide_host_error(&mut self) {
        if let Fault::Trap(cause) = &mut self.fault
            && cause.starts_with(HOST_FUNCTION)
        {
            cause.truncate(cause.find(": ").unwrap_or(cause.len()));
        }
    }
}

impl From<FaultReport> for Fault {
    fn from(report: FaultReport) -> Fault {
        if matches!(report.fault, Fault::Trap(_)) { Fault::Trap(report.to_string()) } else { report.fault }
    }
}

/// Why a typed call has no result. `E` is what the method throws.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CallError<E = Infallible> {
    #[error("the plugin threw {0:?}")]
    Thrown(E),
    #[error("fault: {0}")]
    Fault(Fault),
    #[error("the module was unloaded")]
    Released,
}

/// Why a call by name has no result. `T` is a [`Value`](crate::Value) or JSON text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JsonCallError<T = serde_json::Value> {
    #[error("{0}")]
    UnknownFunction(String),
    /// Too many, too few, or one that does not fit its type.
    #[error("{0}")]
    Arguments(String),
    #[error("the plugin threw {0}")]
    Thrown(T),
    #[error("fault: {0}")]
    Fault(FaultReport),
    #[error("the module was unloaded")]
    Released,
}

/// Why there is no [snapshot](crate::Module::snapshot).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    #[error("the module is not an actor, so it has no state")]
    NotAnActor,
    #[error("the module was unloaded")]
    Released,
    /// Its actors did not come to rest in time, or it is stopped or dead.
    #[error("fault: {0}")]
    Fault(Fault),
}

/// Whatever ends a call short of its answer. An import returns one as its error, to unwind the guest.
#[derive(Debug, thiserror::Error)]
pub enum Stop {
    #[error(transparent)]
    Fault(Box<FaultReport>),
    #[error("the module was unloaded")]
    Released,
    /// Only a program's call ends so.
    #[error("exit with status {0}")]
    Exit(i64),
    /// A pure call that was tried on an async caller's thread needs a thread of its own.
    #[error("too slow to run in place")]
    TooSlow,
    /// A call on the first tier has to begin again on optimised code.
    #[error("the code is not optimised yet")]
    Unoptimised,
}

impl Stop {
    pub(crate) fn trap(cause: impl Into<String>) -> Stop {
        Fault::Trap(cause.into()).into()
    }

    pub(crate) fn into_report(self) -> FaultReport {
        match self {
            Stop::Fault(report) => *report,
            _ => FaultReport { fault: Fault::Stopped, trace: Vec::new() },
        }
    }
}

impl From<Fault> for Stop {
    #[cold]
    fn from(fault: Fault) -> Stop {
        Stop::Fault(Box::new(FaultReport { fault, trace: Vec::new() }))
    }
}

impl From<WireError> for Stop {
    fn from(error: WireError) -> Stop {
        if error == WireError::TooLarge { Fault::OutOfMemory.into() } else { Stop::trap(error.to_string()) }
    }
}

impl<E> From<Stop> for CallError<E> {
    #[cold]
    fn from(stop: Stop) -> CallError<E> {
        match stop {
            Stop::Released => CallError::Released,
            other => CallError::Fault(other.into_report().into()),
        }
    }
}

impl<T> From<Stop> for JsonCallError<T> {
    fn from(stop: Stop) -> JsonCallError<T> {
        match stop {
            Stop::Released => JsonCallError::Released,
            other => JsonCallError::Fault(other.into_report()),
        }
    }
}
