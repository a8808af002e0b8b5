//! What both sides of `hanki:plugin/direct-calls` know of the guest's memory. Only code that a host compiles for
//! itself has that interface, so this may change in any release.

use std::ops::Range;

pub const INTERFACE: &str = "hanki:plugin/direct-calls@1.0.0";
/// Each argument of a typed call has this many bytes, from the start of the inbox.
pub const WORD: u32 = 8;
pub const MOST_WORDS: usize = 6;

/// Where the host may write. An actor's is small, so that all its data can lie in one page.
pub const fn inbox(has_actors: bool) -> Range<u32> {
    16..if has_actors { 144 } else { 8 << 10 }
}
