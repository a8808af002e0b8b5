//! The general allocator, under `stdlib/internal/heap.hk` and under Rust's own collections.
//!
//! One pool runs from the end of the static data. It reaches only as far as it has been needed, even inside memory
//! that is already there, because its end marker dirties a page.

use alloc::string::String;
use core::alloc::{GlobalAlloc, Layout};
use core::arch::wasm32;
use core::ptr::{self, NonNull};

use crate::Global;

const WASM_PAGE: usize = 1 << 16;
const HUGE_PAGE: usize = 2 << 20;
const SYSTEM_PAGE: usize = 1 << 12;
const ALIGN: usize = 8;
/// The free lists for each power of two.
const LISTS: usize = 16;
/// Before each block, rlsf keeps its whole size with `USED` in the low bit, then the address of the header before.
const HEADER: usize = 8;
const USED: usize = 1;
/// The size of the marker at the end of the pool, which has such a header too.
const MARKER: usize = rlsf::GRANULARITY;

static POOL: Global<rlsf::Tlsf<'static, u32, u16, 28, LISTS>> = Global::new(rlsf::Tlsf::new());
/// 0 until the first growth.
static END: Global<usize> = Global::new(0);
static HELD_BY_RUST: Global<usize> = Global::new(0);

unsafe extern "C" {
    static __heap_base: u8;
}

fn layout(size: usize) -> Layout {
    // SAFETY: `ALIGN` is a power of two, and callers refuse sizes near 2 GiB.
    unsafe { Layout::from_size_align_unchecked(size, ALIGN) }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn heap_allocate(size: usize) -> Option<NonNull<u8>> {
    // SAFETY: nothing else is using the pool.
    unsafe { POOL.get().allocate(layout(size)) }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn heap_free(block: NonNull<u8>) {
    // SAFETY: the block came from the pool, with that alignment.
    unsafe { POOL.get().deallocate(block, ALIGN) }
}

#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn heap_resize(block: NonNull<u8>, size: usize) -> Option<NonNull<u8>> {
    // SAFETY: the block came from the pool, with that alignment.
    unsafe { POOL.get().reallocate(block, layout(size)) }
}

/// Lengthens the pool so that `size` fits at its end, counting `block` toward that if it is the last in use.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn heap_grow(block: usize, size: usize) -> bool {
    // SAFETY: the headers read are the marker's, the last block's and `block`'s; what joins the pool is unused memory.
    unsafe {
        let word = |address: usize| *(address as *const usize);
        let end = END.get();
        if *end == 0 {
            // Starting from a pool with nothing free, a spent block and a marker, saves linking a second way to add to it.
            let start = &raw const __heap_base as usize;
            *(start as *mut usize) = USED;
            *((start + MARKER + 4) as *mut usize) = start;
            *end = start + 2 * MARKER;
        }
        let marker = *end - MARKER;
        let last = word(marker + 4);
        let mut from = if word(last) & USED == 0 { last } else { marker };
        let mut wanted = size + HEADER;
        if block != 0 && block - HEADER + word(block - HEADER) - USED == from {
            from = block - HEADER;
        } else {
            // A search looks only in the lists whose every block is large enough.
            let slack = (usize::MAX >> wanted.leading_zeros()) / (2 * LISTS);
            wanted = (wanted + slack) & !slack;
        }
        let Some(needed) = from.checked_add(wanted + MARKER + WASM_PAGE) else { return false };
        let needed = (needed - WASM_PAGE + SYSTEM_PAGE - 1) & !(SYSTEM_PAGE - 1);

        // A quarter more, or as much of that as the limit allows.
        let mut extra = *end / 4;
        if *end >= 2 * HUGE_PAGE {
            // A large heap ends on a huge page, so that the host can back all of it with those.
            extra += needed.max(end.wrapping_add(extra)).wrapping_neg() % HUGE_PAGE
                + needed.saturating_sub(end.wrapping_add(extra));
        }
        let new_end = loop {
            let new_end = needed.max(end.wrapping_add(extra) & !(SYSTEM_PAGE - 1));
            let missing = new_end.div_ceil(WASM_PAGE).saturating_sub(wasm32::memory_size::<0>());
            if missing == 0 || wasm32::memory_grow::<0>(missing) != usize::MAX {
                break new_end;
            }
            if new_end == needed {
                return false;
            }
            extra /= 4;
        };
        let added = NonNull::slice_from_raw_parts(NonNull::new_unchecked(*end as *mut u8), new_end - *end);
        POOL.get().append_free_block_ptr(added);
        *end = new_end;
        true
    }
}

/// A trap in this function is reported as the fault "out of memory".
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn out_of_memory() -> ! {
    // The store keeps it from being merged with other functions that only trap.
    // SAFETY: nothing else is using the count.
    unsafe { ptr::write_volatile(HELD_BY_RUST.get(), 0) };
    wasm32::unreachable()
}

/// The bytes in Rust's own allocations.
pub(crate) fn held() -> usize {
    // SAFETY: nothing else is using the count.
    unsafe { *HELD_BY_RUST.get() }
}

/// Leaves room before each allocation for the two words that begin a Hanki buffer, so that text can change hands.
struct Allocator;

const BUFFER_HEADER: usize = 8;
const TOO_LARGE: usize = 0x7fff_0000;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn block_size(size: usize) -> usize {
    ((size + BUFFER_HEADER + 7) & !15) + 8
}

/// Resizes an allocation, or makes one from null.
#[inline(never)]
unsafe fn resize(old: *mut u8, old_size: usize, size: usize) -> *mut u8 {
    // SAFETY: `old` lies `BUFFER_HEADER` into a block of the pool.
    unsafe {
        let block = NonNull::new(old).map(|old| old.sub(BUFFER_HEADER));
        *HELD_BY_RUST.get() = held() + size - old_size;
        if size > TOO_LARGE {
            out_of_memory();
        }
        let size = block_size(size);
        loop {
            if let Some(found) = block.map_or_else(|| heap_allocate(size), |block| heap_resize(block, size)) {
                return found.as_ptr().add(BUFFER_HEADER);
            }
            if !heap_grow(block.map_or(0, |block| block.addr().get()), size) {
                out_of_memory();
            }
        }
    }
}

// SAFETY: blocks come from the pool, which never hands out one twice. Their data is aligned to 16, the most that any
// type here needs.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: null asks for a new block.
        unsafe { resize(ptr::null_mut(), 0, layout.size()) }
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: `old` came from `resize`.
        unsafe { resize(old, layout.size(), size) }
    }

    #[inline(never)]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        // SAFETY: `old` came from `resize`.
        unsafe {
            *HELD_BY_RUST.get() -= layout.size();
            heap_free(NonNull::new_unchecked(old.sub(BUFFER_HEADER)));
        }
    }
}

/// Text for `scan.received` in the library: its length above the address of a Hanki buffer, or 0 if it has none.
#[repr(transparent)]
pub(crate) struct Handed(u64);

impl From<String> for Handed {
    fn from(text: String) -> Self {
        let mut text = core::mem::ManuallyDrop::new(text);
        if text.capacity() == 0 {
            return Self(0);
        }
        // SAFETY: the text came from `resize`, which left room for these two words: the count, and the room.
        unsafe {
            let block = text.as_mut_ptr().sub(BUFFER_HEADER);
            block.cast::<[usize; 2]>().write([1, block_size(text.capacity()) - BUFFER_HEADER]);
            *HELD_BY_RUST.get() -= text.capacity();
            Self((text.len() as u64) << 32 | block as u64)
        }
    }
}
