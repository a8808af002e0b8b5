//! What both sides of `hanki:plugin/direct-calls` know of the guest's memory. Only code that a host compiles for
//! itself has that world, so this may change in any release.

use std::ops::Range;

pub use crate::spelling::MOST_WORDS;

/// What the names of its functions start with. No name of a user's has capitals in WIT. They are not in an interface,
/// since Wasmtime would write its members in no fixed order, and so the same source would give other machine code.
pub const PREFIX: &str = "DIRECT-";
/// Each argument of a typed call has this many bytes, from the start of the inbox.
pub const WORD: u32 = 8;

/// Where the host may write. An actor's is small, so that all its data can lie in one page.
pub const fn inbox(has_actors: bool) -> Range<u32> {
    16..if has_actors { 144 } else { 8 << 10 }
}
