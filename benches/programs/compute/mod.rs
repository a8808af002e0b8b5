//! The compute suite. Each program has the same algorithm as the `.hk` and `.luau` files of its name.

pub mod fannkuch;
pub mod interpreter;
pub mod logs;
pub mod lru;
pub mod nbody;
pub mod orders;
pub mod recursion;
pub mod sieve;
pub mod sorting;
pub mod spectral;
pub mod strings;
pub mod trees;
pub mod words;
