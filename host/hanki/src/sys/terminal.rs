//! This process's standard streams, read and written without ever blocking past a call's deadline.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{LazyLock, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::Stream;
use crate::error::Stop;
use crate::module::State;
use crate::{call, lock};

/// A pipe that is ready takes this much without blocking.
const SAFE_WRITE: usize = 4096;
/// Standard output is written when this much has gathered, at each tick, and before the guest waits.
const BUFFERED: usize = 16 << 10;
const AT_ONCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };
const A_MOMENT: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// The status of a process that a closed pipe ended.
const BROKEN_PIPE: i64 = 141;

/// What is yet to be written to each stream.
static PENDING: [Mutex<VecDeque<u8>>; 2] = [const { Mutex::new(VecDeque::new()) }; 2];
static INPUT: Mutex<Input> = Mutex::new(Input { unread: VecDeque::new(), has_begun: false });

struct Input {
    unread: VecDeque<u8>,
    has_begun: bool,
}

pub(super) fn is_terminal(stream: Stream) -> bool {
    static TERMINALS: LazyLock<[bool; 2]> = LazyLock::new(|| [io::stdout().is_terminal(), io::stderr().is_terminal()]);
    TERMINALS[stream as usize]
}

pub(super) fn write(stream: Stream, bytes: &[u8]) -> Result<(), Stop> {
    let mut pending = lock(&PENDING[stream as usize]);
    pending.extend(bytes);
    let is_due = stream == Stream::Error || pending.len() >= BUFFERED;
    drop(pending);
    if is_due { flush() } else { Ok(()) }
}

pub(super) fn flush() -> Result<(), Stop> {
    drain(&PENDING[Stream::Out as usize], io::stdout().as_fd())?;
    drain(&PENDING[Stream::Error as usize], io::stderr().as_fd())
}

/// Standard input up to that byte, or to its end. `None` if nothing was left. Only a program has any.
pub(super) fn read(state: &State, until: Option<u8>) -> Result<Option<String>, Stop> {
    if state.owner.terms.arguments.is_none() {
        return Ok(None);
    }
    let (mut input, mut buffer, mut searched) = (lock(&INPUT), state.buffer(), 0);
    let length = loop {
        if let Some(found) = until.and_then(|end| input.unread.range(searched..).position(|&byte| byte == end)) {
            break searched + found + 1;
        }
        searched = input.unread.len();
        buffer.grow_to(searched as u64)?;
        let mut chunk = [0; 64 << 10];
        while !is_ready(io::stdin().as_fd(), PollFlags::IN, &A_MOMENT) {
            call::check()?;
        }
        match rustix::io::read(io::stdin(), &mut chunk) {
            Ok(0) => break searched,
            Ok(count) => input.unread.extend(&chunk[..count]),
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(error) => return Err(Stop::trap(format!("cannot read standard input: {error}"))),
        }
        call::check()?;
    };
    let mut text = String::from_utf8(input.unread.drain(..length).collect())
        .map_err(|_| Stop::trap("standard input is not UTF-8"))?;
    if !std::mem::replace(&mut input.has_begun, true) && text.starts_with('\u{feff}') {
        text.remove(0);
    }
    if let (Some(_), Some(line)) = (until, text.strip_suffix('\n')) {
        text.truncate(line.trim_suffix('\r').len());
    }
    Ok((length > 0).then_some(text))
}

/// No lock is held while waiting, so each caller keeps to its own deadline.
fn drain(pending: &Mutex<VecDeque<u8>>, to: BorrowedFd) -> Result<(), Stop> {
    loop {
        let mut pending = lock(pending);
        if pending.is_empty() {
            return Ok(());
        } else if !is_ready(to, PollFlags::OUT, &AT_ONCE) {
            drop(pending);
            is_ready(to, PollFlags::OUT, &A_MOMENT);
            call::check()?;
            continue;
        }
        let (front, _) = pending.as_slices();
        match rustix::io::write(to, &front[..front.len().min(SAFE_WRITE)]) {
            Ok(count) => _ = pending.drain(..count),
            Err(Errno::INTR | Errno::AGAIN) => {}
            Err(error) => {
                pending.clear();
                return Err(if error == Errno::PIPE {
                    Stop::Exit(BROKEN_PIPE)
                } else {
                    Stop::trap(format!("cannot print: {error}"))
                });
            }
        }
    }
}

fn is_ready(stream: BorrowedFd, flags: PollFlags, patience: &Timespec) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(stream, flags)], Some(patience)).is_ok_and(|ready| ready > 0)
}
