//! All that an actor has been told since its last snapshot: its messages, and the answers to its imports.
//!
//! A record is a `u32` tag, a `u32` length and that many bytes. The tag is the wire entry that was called, or one of
//! those below. Only the code that wrote a journal ever replays it. Those of keyed actors are stored, so every later
//! release has to read this form.

use std::sync::Arc;

use crate::Encode;
use crate::budget::{Budget, Hold, Resource};
use crate::module::with_arguments;

/// A `u64` that stands for the import and its arguments, then its answer in wire form.
pub(super) const IMPORT: u32 = u32::MAX;
/// The counted handles that the message gained, each a `u32`.
pub(super) const GAINS: u32 = u32::MAX - 1;
/// In a stored journal, this stands for every import: another build of the host would work out other numbers.
pub(super) const UNCHECKED: [u8; 8] = [0; 8];
const HEAD: usize = 8;
const SMALLEST: usize = 64;
const LARGEST: usize = 1 << 30;

pub(crate) struct Journal {
    bytes: Vec<u8>,
    /// The end of the last message that was answered.
    committed: u32,
    /// The message in hand did not fit, so only a snapshot can keep it.
    has_overflowed: bool,
    most: u32,
    charge: Hold,
}

impl Journal {
    /// `room` is the plugin's memory limit.
    pub(super) fn new(budget: &Arc<Budget>, room: usize) -> Journal {
        let (most, charge) = ((room / 2).min(LARGEST) as u32, budget.empty_hold(Resource::Reserve));
        Journal { bytes: Vec::new(), committed: 0, has_overflowed: false, most, charge }
    }

    #[inline]
    pub fn add(&mut self, tag: u32, contents: &[u8]) {
        let size = HEAD + contents.len();
        if self.bytes.capacity() - self.bytes.len() >= size || self.make_room(size) {
            self.bytes.extend_from_slice(&(u64::from(tag) | (contents.len() as u64) << 32).to_le_bytes());
            self.bytes.extend_from_slice(contents);
        }
    }

    pub fn add_import(&mut self, fingerprint: u64, answer: &impl Encode) {
        if !self.has_overflowed {
            with_arguments(|out| (fingerprint, answer).write(out), |contents| self.add(IMPORT, contents));
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// How long it can get.
    pub(super) fn most(&self) -> usize {
        self.most as usize
    }

    #[inline]
    pub(super) fn has_overflowed(&self) -> bool {
        self.has_overflowed
    }

    #[inline]
    pub(super) fn commit(&mut self) {
        self.committed = self.bytes.len() as u32;
    }

    /// Forgets the message in hand.
    pub(super) fn undo(&mut self) {
        self.bytes.truncate(self.committed as usize);
        self.has_overflowed = false;
    }

    /// Forgets all, and keeps no more than that much room.
    pub(super) fn clear(&mut self, room: usize) {
        self.committed = 0;
        self.undo();
        self.bytes.shrink_to(room);
        let _ = self.charge.resize(self.bytes.capacity() as u64);
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Lends its bytes out for a replay, which puts them back.
    pub(super) fn lend(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    #[cold]
    fn make_room(&mut self, size: usize) -> bool {
        let needed = self.bytes.len() + size;
        let capacity = needed.max(self.bytes.capacity() * 2).max(SMALLEST).min(self.most());
        self.has_overflowed |= needed > capacity || self.charge.resize(capacity as u64).is_err();
        if !self.has_overflowed {
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
        !self.has_overflowed
    }
}

/// The tag and the contents of the record at that offset, which moves past it.
pub(super) fn next<'a>(journal: &'a [u8], at: &mut usize) -> Option<(u32, &'a [u8])> {
    let (head, rest) = journal.get(*at..)?.split_first_chunk::<HEAD>()?;
    let head = u64::from_le_bytes(*head);
    let contents = rest.get(..(head >> 32) as usize)?;
    *at += HEAD + contents.len();
    Some((head as u32, contents))
}
