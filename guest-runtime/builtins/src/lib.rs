//! What Hanki's standard library calls with `@builtin`. The compiler copies into a plugin only what it reaches.
//!
//! A plugin has one thread and nothing here calls back into it, so no two exports ever run at once. The callers are
//! all in `guest-runtime/stdlib`, and every export trusts them: an address and a length name live memory, which is
//! UTF-8 where it is called text, and an output has the room that the export asks for.

#![no_std]
#![allow(clippy::missing_safety_doc, reason = "every export has the one contract above")]

extern crate alloc;

mod case;
mod digest;
mod float;
mod heap;
mod matcher;
mod maths;
mod regex;
mod text;

use core::arch::wasm32::{v128, v128_load};
use core::cell::UnsafeCell;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    core::arch::wasm32::unreachable()
}

/// A mutable static.
struct Global<T>(UnsafeCell<T>);

// SAFETY: a plugin has one thread.
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    const fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    /// # Safety
    /// No earlier result may still be in use.
    #[allow(clippy::mut_from_ref)]
    unsafe fn get(&self) -> &mut T {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.0.get() }
    }
}

/// The address of bytes that Hanki passes, followed in the parameters by their length.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Input(*const u8);

impl Input {
    /// # Safety
    /// The bytes must be in a plugin's heap or static data, and outlive the result.
    unsafe fn of(bytes: &[u8]) -> Self {
        Self(core::ptr::with_exposed_provenance(bytes.as_ptr().expose_provenance()))
    }

    fn skip(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }

    /// The bytes from an offset within the input, with whatever follows its end.
    fn sixteen(self, at: usize) -> v128 {
        // SAFETY: memory goes on for 16 bytes after the heap's last block, and the heap comes after all static data.
        unsafe { v128_load(self.skip(at).0.cast()) }
    }

    fn bytes<'call>(self, length: usize) -> &'call [u8] {
        // An empty value may be at address 0, where a slice may not.
        let start = self.0.map_addr(|address| address.max(1));
        // SAFETY: whoever made the `Input` keeps the bytes alive for the call.
        unsafe { core::slice::from_raw_parts(start, length) }
    }

    fn text<'call>(self, length: usize) -> &'call str {
        // SAFETY: a Hanki string is UTF-8.
        unsafe { core::str::from_utf8_unchecked(self.bytes(length)) }
    }
}

/// The address of room that Hanki has made for a result.
#[repr(transparent)]
struct Output(*mut u8);

impl Output {
    fn room<'call>(self, length: usize) -> &'call mut [u8] {
        // SAFETY: only a caller of an export can make an `Output`, from a buffer that it alone holds.
        unsafe { core::slice::from_raw_parts_mut(self.0, length) }
    }
}
