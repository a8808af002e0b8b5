//! Calls through `hanki:plugin/direct-calls`. The host writes the arguments into the guest's memory itself, which saves
//! entering the guest to allocate them, and reads the reply where it lies.

use std::sync::Arc;

use hanki_abi::direct::{MOST_WORDS, WORD, inbox};
use hanki_abi::wire::{Reader, WireError, copy, write_bytes};
use hanki_abi::{Shape, Signature};
use wasmtime::component::TypedFunc;

use super::Instance;
use crate::Fault;
use crate::engine::memory::Extent;
use crate::error::Stop;

/// Where a call's words lie, and where the room for its strings starts.
const WORDS: usize = inbox(false).start as usize;
const TEXTS: usize = WORDS + MOST_WORDS * WORD as usize;

/// An instance's ends of the interface.
#[derive(Default)]
pub(super) struct Inbox {
    pub memory: Option<Arc<Extent>>,
    pub end: u32,
    pub call: Option<TypedFunc<(u32, u64), (u64,)>>,
    pub call_typed: Option<TypedFunc<(u32,), (u64,)>>,
}

/// The arguments of one call, as they are written.
pub struct Arguments<'a> {
    instance: &'a mut Instance,
    next_word: usize,
    next_text: usize,
}

impl Arguments<'_> {
    #[inline]
    pub(super) fn word(&mut self, word: u64) -> wasmtime::Result<()> {
        let place = self.instance.memory().get_mut(self.next_word..).and_then(<[u8]>::first_chunk_mut);
        *place.ok_or_else(outside)? = word.to_le_bytes();
        self.next_word += WORD as usize;
        Ok(())
    }

    #[inline]
    pub(super) fn text(&mut self, bytes: &[u8]) -> wasmtime::Result<()> {
        let word = self.instance.place(bytes, &mut self.next_text)?;
        self.word(word)
    }
}

impl Instance {
    /// Calls a typed export by its position among those that the manifest lists, and gives the word of its reply.
    #[inline]
    pub(super) fn call_with_words(
        &mut self,
        export: u32,
        write: impl FnOnce(&mut Arguments) -> wasmtime::Result<()>,
    ) -> wasmtime::Result<u64> {
        let door = self.inbox.call_typed.ok_or_else(lacking)?;
        write(&mut Arguments { instance: self, next_word: WORDS, next_text: TEXTS })?;
        Ok(door.call(&mut self.store, (export,))?.0)
    }

    #[inline]
    pub(super) fn call_with_message(
        &mut self,
        door: TypedFunc<(u32, u64), (u64,)>,
        entry: u32,
        message: &[u8],
    ) -> wasmtime::Result<&[u8]> {
        let message = self.place(message, &mut { WORDS })?;
        let (reply,) = door.call(&mut self.store, (entry, message))?;
        self.text(reply)
    }

    /// Calls a typed export with arguments in wire form, and appends its reply in wire form, unchecked.
    pub(super) fn call_with_wire_form(
        &mut self,
        export: u32,
        signature: &Signature,
        arguments: &[u8],
        reply: &mut Vec<u8>,
    ) -> wasmtime::Result<()> {
        let mut reader = Reader::new(arguments, 0);
        let word = self.call_with_words(export, |arguments| {
            signature.params.iter().try_for_each(|param| match scalar_size(&param.shape) {
                None => arguments.text(reader.bytes().map_err(Stop::from)?),
                Some(size) => {
                    let mut word = [0; WORD as usize];
                    word[..size].copy_from_slice(reader.take(size).map_err(Stop::from)?);
                    arguments.word(u64::from_le_bytes(word))
                }
            })
        })?;
        match scalar_size(&signature.result) {
            None => write_bytes(self.text(word)?, reply),
            Some(size) => reply.extend_from_slice(&word.to_le_bytes()[..size]),
        }
        Ok(())
    }

    /// The bytes that a word stands for: their length lies above their address.
    #[inline]
    pub(super) fn text(&mut self, word: u64) -> wasmtime::Result<&[u8]> {
        let (start, length) = (word as u32 as usize, (word >> 32) as usize);
        self.memory().get(start..start + length).ok_or_else(outside)
    }

    /// Copies bytes into the inbox from `free` on, or if they do not fit, into a buffer that the guest will own.
    #[inline]
    fn place(&mut self, bytes: &[u8], free: &mut usize) -> wasmtime::Result<u64> {
        let start = if *free + bytes.len() <= self.inbox.end as usize {
            std::mem::replace(free, *free + bytes.len())
        } else {
            self.allocate(bytes.len())?
        };
        copy(bytes, self.memory().get_mut(start..start + bytes.len()).ok_or_else(outside)?);
        Ok((bytes.len() as u64) << 32 | start as u64)
    }

    #[inline(never)]
    fn allocate(&mut self, size: usize) -> wasmtime::Result<usize> {
        let size = u32::try_from(size).map_err(|_| Stop::from(Fault::OutOfMemory))?;
        let index = self.state().version.compiled.code.direct_calls.allocate;
        let allocate = self.export::<(u32,), (u32,)>(index)?.ok_or_else(lacking)?;
        Ok(allocate.call(&mut self.store, (size,))?.0 as usize)
    }

    #[inline]
    fn memory(&mut self) -> &mut [u8] {
        // SAFETY: the memory is this instance's, whose store cannot be entered while the instance is borrowed.
        self.inbox.memory.as_ref().map_or(&mut [], |extent| unsafe { extent.bytes() })
    }
}

/// Its size in wire form. `None` for a string or bytes.
fn scalar_size(shape: &Shape) -> Option<usize> {
    match shape {
        Shape::String | Shape::Bytes => None,
        other => hanki_abi::wire::number_size(other).or(Some(1)),
    }
}

#[cold]
fn outside() -> wasmtime::Error {
    Stop::from(WireError::Malformed("it lies outside the guest's memory")).into()
}

#[cold]
fn lacking() -> wasmtime::Error {
    Stop::trap("the manifest names a function that the component lacks").into()
}
