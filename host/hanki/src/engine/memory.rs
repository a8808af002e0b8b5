//! The linear memories of Hanki code.
//!
//! Wasmtime's own pool takes milliseconds to set up, gives each table a page, and belongs to one engine. This one starts
//! empty and serves both tiers. It also lets the host write a call's arguments straight into the guest.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::{ptr, slice};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use wasmtime::{LinearMemory, MemoryCreator, MemoryRequest};

use crate::lock;

/// A larger memory is quicker to map again than to clear.
const LARGEST_SPARE: usize = 1 << 20;
const MOST_SPARE_BYTES: usize = 16 << 20;
/// From this size on, the faults that huge pages save are worth the memory that they waste.
pub(crate) const LARGE: usize = 4 << 20;
const PAGE: usize = 4096;

/// Memories that are all zeros, and the sum of their sizes.
static SPARE: Mutex<(Vec<Mapping>, usize)> = Mutex::new((Vec::new(), 0));

thread_local! {
    static LAST_MADE: Cell<Option<Arc<Extent>>> = const { Cell::new(None) };
}

pub(super) struct Memories;

/// Where a memory is now. Its length is 0 once it is gone.
#[derive(Default)]
pub(crate) struct Extent {
    start: AtomicPtr<u8>,
    length: AtomicUsize,
}

struct Memory {
    /// Taken only when it is dropped.
    mapping: Option<Mapping>,
    extent: Arc<Extent>,
}

/// A guard, then `reserved` bytes of which the first `length` can be reached, then a guard.
struct Mapping {
    start: *mut u8,
    length: usize,
    reserved: usize,
    guard: usize,
}

// SAFETY: a mapping is the only owner of its range, as a `Vec` is.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

/// Also gives the last memory that `instantiate` made on this thread.
pub(crate) fn noting<R>(instantiate: impl FnOnce() -> R) -> (R, Option<Arc<Extent>>) {
    // A start function may call the host, which may make another instance.
    let outer = LAST_MADE.try_with(Cell::take).ok().flatten();
    let made = instantiate();
    (made, LAST_MADE.try_with(|last| last.replace(outer)).ok().flatten())
}

/// Asks for huge pages under a large range that is about to be filled.
pub(crate) fn prefer_huge_pages(_start: *const u8, _length: usize) {
    #[cfg(target_os = "linux")]
    {
        let skipped = _start.addr() % PAGE;
        let (start, advice) = (_start.wrapping_sub(skipped).cast_mut().cast(), rustix::mm::Advice::LinuxHugepage);
        // SAFETY: this advice changes neither what a range holds nor who may reach it.
        let _ = unsafe { rustix::mm::madvise(start, skipped + _length, advice) };
    }
}

impl Extent {
    /// # Safety
    ///
    /// The memory's store must be borrowed exclusively, and not entered, for as long as the bytes are used.
    #[inline]
    pub unsafe fn bytes<'a>(&self) -> &'a mut [u8] {
        // SAFETY: `Memory` keeps these to a range that it can write, and only its store changes them or reaches it.
        unsafe { slice::from_raw_parts_mut(self.start.load(Relaxed), self.length.load(Relaxed)) }
    }
}

// SAFETY: each memory is zeros, is nobody else's, and has the reservation and the guards that were asked for.
unsafe impl MemoryCreator for Memories {
    fn new_memory(&self, request: &MemoryRequest) -> wasmtime::Result<Box<dyn LinearMemory>> {
        Ok(make(request.minimum(), request.reserved_size_in_bytes(), request.guard_size_in_bytes())?)
    }
}

fn make(minimum: usize, reserved: usize, guard: usize) -> std::io::Result<Box<dyn LinearMemory>> {
    let reserved = reserved.max(minimum);
    let mut mapping = match take_spare(reserved, guard) {
        Some(spare) => spare,
        None => Mapping::new(reserved, guard)?,
    };
    mapping.resize(minimum)?;
    let memory = Memory { mapping: Some(mapping), extent: Arc::default() };
    memory.publish();
    let _ = LAST_MADE.try_with(|last| last.set(Some(memory.extent.clone())));
    Ok(Box::new(memory))
}

fn take_spare(reserved: usize, guard: usize) -> Option<Mapping> {
    let (spare, bytes) = &mut *lock(&SPARE);
    spare.pop_if(|last| (last.reserved, last.guard) == (reserved, guard)).inspect(|taken| *bytes -= taken.cost())
}

impl Memory {
    fn mapping(&self) -> &Mapping {
        self.mapping.as_ref().expect("it is not being dropped")
    }

    fn publish(&self) {
        self.extent.start.store(self.mapping().start, Relaxed);
        self.extent.length.store(self.mapping().length, Relaxed);
    }
}

// SAFETY: `length` bytes from `start` can be read and written, and they move only to grow past the reservation.
// The host reaches them through `Extent` only while their store is not entered.
unsafe impl LinearMemory for Memory {
    fn byte_size(&self) -> usize {
        self.mapping().length
    }

    fn byte_capacity(&self) -> usize {
        self.mapping().reserved
    }

    fn grow_to(&mut self, length: usize) -> wasmtime::Result<()> {
        let mapping = self.mapping.as_mut().expect("it is not being dropped");
        if length <= mapping.reserved {
            mapping.resize(length)?;
        } else {
            // Only where address space is short: otherwise all that 32 bits can reach is reserved.
            let mut larger = Mapping::new(length + super::SMALL_RESERVATION as usize, mapping.guard)?;
            larger.resize(length)?;
            larger.bytes()[..mapping.length].copy_from_slice(mapping.bytes());
            *mapping = larger;
        }
        self.publish();
        Ok(())
    }

    fn as_ptr(&self) -> *mut u8 {
        self.mapping().start
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.extent.length.store(0, Relaxed);
        let has_room = |mapping: &Mapping, bytes: usize| bytes + mapping.cost() <= MOST_SPARE_BYTES;
        let is_kept = |mapping: &Mapping| {
            mapping.length <= LARGEST_SPARE && !super::is_address_space_short() && has_room(mapping, lock(&SPARE).1)
        };
        let Some(mut mapping) = self.mapping.take().filter(is_kept) else { return };
        // Clearing a page would make it resident, and the next to have this memory may be an actor that lives for long.
        for page in mapping.bytes().chunks_mut(PAGE).filter(|page| **page != [0; PAGE]) {
            page.fill(0);
        }
        let (spare, bytes) = &mut *lock(&SPARE);
        if has_room(&mapping, *bytes) {
            *bytes += mapping.cost();
            spare.push(mapping);
        }
    }
}

impl Mapping {
    fn new(reserved: usize, guard: usize) -> std::io::Result<Mapping> {
        let (whole, flags) = (guard + reserved + guard, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: a new mapping, at an address that the kernel picks, overlaps nothing.
        let first = unsafe { mmap_anonymous(ptr::null_mut(), whole, ProtFlags::empty(), flags) }?;
        Ok(Mapping { start: first.cast::<u8>().wrapping_add(guard), length: 0, reserved, guard })
    }

    /// `length` is a whole number of pages, within the reservation. What is cut off must be zeros.
    fn resize(&mut self, length: usize) -> std::io::Result<()> {
        assert!(length <= self.reserved, "a memory would outgrow its reservation");
        if self.length < LARGE && length >= LARGE {
            prefer_huge_pages(self.start, self.reserved);
        }
        if length != self.length {
            let flags =
                if length > self.length { MprotectFlags::READ | MprotectFlags::WRITE } else { MprotectFlags::empty() };
            let from = self.start.wrapping_add(length.min(self.length));
            // SAFETY: the range lies in the reservation, and nothing refers to a part that is cut off.
            unsafe { mprotect(from.cast(), length.abs_diff(self.length), flags) }?;
            self.length = length;
        }
        Ok(())
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: that many bytes can be written, and the borrow of the mapping keeps its guest from running.
        unsafe { slice::from_raw_parts_mut(self.start, self.length) }
    }

    /// What keeping it counts for. Even an empty one has page tables and address space.
    fn cost(&self) -> usize {
        self.length.max(64 << 10)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole range that `new` mapped, and its memory is gone or has moved.
        let _ = unsafe { munmap(self.start.wrapping_sub(self.guard).cast(), self.guard + self.reserved + self.guard) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WASM_PAGE: usize = 64 << 10;

    fn memory(pages: usize, reserved: usize) -> (Box<dyn LinearMemory>, Arc<Extent>) {
        let (memory, extent) = noting(|| make(pages * WASM_PAGE, reserved, WASM_PAGE));
        (memory.unwrap(), extent.unwrap())
    }

    fn bytes(extent: &Extent) -> &'static mut [u8] {
        // SAFETY: these memories have no store, and each test uses one slice at a time.
        unsafe { extent.bytes() }
    }

    #[test]
    fn a_memory_never_shows_what_another_held() {
        for (first, grown) in [(1, 4), (1, 2), (3, 20), (2, 5), (0, 16), (1, 16)] {
            let (mut memory, extent) = memory(first, 8 << 20);
            assert_eq!(bytes(&extent).len(), first * WASM_PAGE);
            memory.grow_to(grown * WASM_PAGE).unwrap();
            assert_eq!(*bytes(&extent), vec![0; grown * WASM_PAGE]);
            bytes(&extent).iter_mut().rev().step_by(PAGE + 1).for_each(|byte| *byte = 1);
            drop(memory);
            assert!(bytes(&extent).is_empty());
        }
    }

    #[test]
    fn a_memory_that_outgrows_its_reservation_moves_whole() {
        let (mut memory, extent) = memory(1, 2 * WASM_PAGE);
        bytes(&extent).fill(7);
        memory.grow_to(3 * WASM_PAGE).unwrap();
        assert_eq!(*bytes(&extent), [vec![7; WASM_PAGE], vec![0; 2 * WASM_PAGE]].concat());
        assert_eq!(bytes(&extent).as_mut_ptr(), memory.as_ptr());
    }
}
