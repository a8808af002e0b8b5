//! The one table of the error types whose order is part of the ABI. Tests hold every copy against it.

/// A variant's name, and how many strings it carries.
pub type Case = (&'static str, usize);

pub const MODULE_LOAD_ERROR: &[Case] = &[
    ("VersionMismatch", 0),
    ("IncompatibleInterface", 2),
    ("DlopenFailed", 1),
    ("ManifestMissing", 0),
    ("ManifestMalformed", 1),
    ("StateMigrationRequired", 1),
    ("ManifestVersionUnsupported", 1),
    ("InvalidHandle", 1),
    ("ModeMismatch", 1),
];

pub const FAULT: &[Case] = &[
    ("Trap", 1),
    ("Timeout", 0),
    ("OutOfMemory", 0),
    ("StackOverflow", 0),
    ("Cancelled", 0),
    ("Overloaded", 0),
    ("Deadlock", 0),
    ("Stopped", 0),
];
