//! Tests the compiler on programs that nobody wrote. `README.md` says how, and what is counted.

mod campaign;
mod compare;
mod engine;
mod evaluate;
pub mod extremes;
mod generate;
pub mod mutate;
mod print;
mod shrink;
mod tree;
mod types;

pub use campaign::{Campaign, PROGRAMS_IN_A_MODULE};
pub use engine::Engine;

/// The source of the module of that seed.
pub fn source(seed: u64, programs: usize) -> String {
    print::source(&generate::module(seed, programs))
}
