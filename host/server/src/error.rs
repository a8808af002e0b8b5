//! Why a request has no result.

use std::time::Duration;

use hanki::{Fault, JsonCallError, ModuleLoadError};
use serde::{Deserialize, Serialize};

use crate::storage::StorageError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The plugin's own error, as JSON text. Changes that it made before stay.
    #[error("the plugin threw {0}")]
    Thrown(String),
    /// The cause and its trace. The state is as it was before.
    #[error("fault: {0}")]
    Fault(String),
    /// Source that does not compile: the diagnostics as they are shown, and one by one.
    #[error("{0}")]
    Rejected(String, Vec<Diagnostic>),
    /// Which quota, and how long to wait.
    #[error("{0}")]
    OverQuota(String, Duration),
    #[error("{1}")]
    Refused(Code, String),
}

/// The `error` of an answer. Its name never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Code {
    BadRequest,
    BadArguments,
    CompileError,
    BadPlugin,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    TooSlow,
    StateMigrationRequired,
    ModeMismatch,
    IncompatibleInterface,
    IdempotencyKeyReused,
    TooLarge,
    Thrown,
    OverQuota,
    Fault,
    Overloaded,
    DiskFull,
    Unavailable,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnostic {
    pub code: String,
    pub message: String,
    pub line: u32,
    pub column: u32,
}

impl Error {
    pub fn code(&self) -> Code {
        match self {
            Error::Thrown(_) => Code::Thrown,
            Error::Fault(_) => Code::Fault,
            Error::Rejected(..) => Code::CompileError,
            Error::OverQuota(..) => Code::OverQuota,
            Error::Refused(code, _) => *code,
        }
    }

    pub(crate) fn over_quota(why: impl Into<String>) -> Error {
        Error::OverQuota(why.into(), Duration::from_secs(1))
    }
}

impl Code {
    /// The HTTP status.
    pub fn status(self) -> u16 {
        match self {
            Code::BadRequest | Code::BadArguments | Code::CompileError | Code::BadPlugin => 400,
            Code::Unauthorized => 401,
            Code::Forbidden => 403,
            Code::NotFound => 404,
            Code::MethodNotAllowed => 405,
            Code::TooSlow => 408,
            Code::StateMigrationRequired
            | Code::ModeMismatch
            | Code::IncompatibleInterface
            | Code::IdempotencyKeyReused => 409,
            Code::TooLarge => 413,
            Code::Thrown => 422,
            Code::OverQuota => 429,
            Code::Fault => 500,
            Code::Overloaded | Code::DiskFull | Code::Unavailable => 503,
        }
    }

    pub(crate) fn because(self, why: impl ToString) -> Error {
        Error::Refused(self, why.to_string())
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Error {
        tracing::warn!(%error, "storage failed");
        match error {
            StorageError::Full => Code::DiskFull.because("the server's disk or store is full; nothing was changed"),
            StorageError::Conflict => Code::Unavailable.because("another server has taken over; nothing was changed"),
            other => Code::Unavailable.because(other),
        }
    }
}

impl From<ModuleLoadError> for Error {
    fn from(error: ModuleLoadError) -> Error {
        let code = match error {
            ModuleLoadError::StateMigrationRequired(_) => Code::StateMigrationRequired,
            ModuleLoadError::ModeMismatch(_) => Code::ModeMismatch,
            ModuleLoadError::IncompatibleInterface(..) => Code::IncompatibleInterface,
            _ => Code::BadPlugin,
        };
        code.because(error)
    }
}

impl From<JsonCallError<String>> for Error {
    fn from(error: JsonCallError<String>) -> Error {
        match error {
            JsonCallError::UnknownFunction(why) => Error::Refused(Code::NotFound, why),
            JsonCallError::Arguments(why) => Error::Refused(Code::BadArguments, why),
            JsonCallError::Thrown(thrown) => Error::Thrown(thrown),
            JsonCallError::Fault(report) => match report.fault {
                Fault::Overloaded => Code::Overloaded.because(report),
                Fault::Cancelled => Code::NotFound.because("the plugin was deleted"),
                _ => Error::Fault(report.to_string()),
            },
            other => Code::Unavailable.because(other),
        }
    }
}
