//! A large stack for each thread that calls plugins. Wasmtime never checks the thread's own, so a guest that recursed
//! on a small one would abort the process.

use std::cell::Cell;
use std::mem::DropGuard;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};

use crate::Fault;
use crate::error::Stop;

/// What one call's WebAssembly frames may take.
pub(crate) const FOR_GUEST: usize = 16 << 20;
/// What is left, at the least, for an import or a host function.
pub(crate) const FOR_HOST: usize = 2 << 20;
/// Nested calls share a stack, each going on where its caller stands.
const SIZE: usize = 32 << 20;
const GUARD: usize = 64 << 10;

thread_local! {
    /// The thread's stack, while no call is on it.
    static SPARE: Cell<Option<Stack>> = const { Cell::new(None) };
    /// The lowest address of the stack that the innermost call is on, or 0.
    static IN_USE: Cell<usize> = const { Cell::new(0) };
}

/// Runs `call` with room for a guest's frames and the host's.
#[inline]
pub(crate) fn with_room<R>(call: impl FnOnce() -> Result<R, Stop>) -> Result<R, Stop> {
    let outer = IN_USE.get();
    if outer != 0 {
        let room = (psm::stack_pointer() as usize).wrapping_sub(outer);
        if room < FOR_GUEST + FOR_HOST {
            return Err(Fault::Overloaded.into());
        } else if room < SIZE {
            return call();
        }
    }
    let stack = match SPARE.try_with(Cell::take) {
        Ok(Some(stack)) => stack,
        _ => Stack::new()?,
    };
    IN_USE.set(stack.0 as usize);
    // SAFETY: the stack is a page-aligned mapping of that size with a guard below, nothing else runs on it, and no
    // panic unwinds across the switch.
    let outcome = unsafe { psm::on_stack(stack.0, SIZE, || catch_unwind(AssertUnwindSafe(call))) };
    IN_USE.set(outer);
    // After an overflow the stack goes, and with it all the pages that were touched.
    if !matches!(&outcome, Ok(Err(Stop::Fault(report))) if report.fault == Fault::StackOverflow) {
        let _ = SPARE.try_with(|spare| spare.set(Some(stack)));
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

/// As [`with_room`], on another stack if this one is too full: the host's own upkeep is never nested too deep.
pub(crate) fn with_fresh_room<R>(call: impl FnOnce() -> Result<R, Stop>) -> Result<R, Stop> {
    let is_short = (psm::stack_pointer() as usize).wrapping_sub(IN_USE.get()) < FOR_GUEST + 2 * FOR_HOST;
    let _back = is_short.then(|| DropGuard::new(IN_USE.replace(0), |outer| IN_USE.set(outer)));
    with_room(call)
}

/// The lowest usable address of a mapping.
struct Stack(*mut u8);

impl Stack {
    #[cold]
    fn new() -> Result<Stack, Fault> {
        let (length, flags) = (GUARD + SIZE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: a new mapping, at an address that the kernel picks, overlaps nothing.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), length, ProtFlags::empty(), flags) };
        let stack = Stack(start.map_err(|_| Fault::Overloaded)?.cast::<u8>().wrapping_add(GUARD));
        // SAFETY: the range lies in the mapping just made.
        unsafe { mprotect(stack.0.cast(), SIZE, MprotectFlags::READ | MprotectFlags::WRITE) }
            .map_err(|_| Fault::Overloaded)?;
        Ok(stack)
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping that `new` made, and no call is on a stack that can be dropped.
        let _ = unsafe { munmap(self.0.wrapping_sub(GUARD).cast(), GUARD + SIZE) };
    }
}
