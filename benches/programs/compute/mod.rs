//! The compute suite. Each program has the same algorithm as the `.hk` file of its name, and any `.luau`.

pub mod diff;
pub mod fannkuch;
pub mod interpreter;
pub mod logs;
pub mod lru;
pub mod nbody;
pub mod orders;
pub mod recursion;
pub mod routes;
pub mod sales;
pub mod search;
pub mod sieve;
pub mod sorting;
pub mod spectral;
pub mod strings;
pub mod template;
pub mod trees;
pub mod words;
