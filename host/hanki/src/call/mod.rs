//! The calls in progress on a thread: their deadlines and their cancellation.
//!
//! A call reads no clock on its way in. Its time starts at its first import or its first tick, whichever is sooner.

mod waiting;

use std::cell::Cell;
use std::mem::DropGuard;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
pub use waiting::block_on;
pub(crate) use waiting::{ASYNC_THREADS, detached, runtime};

use crate::Fault;
use crate::error::Stop;

/// How deep calls between instances may nest.
const MOST_NESTED: u32 = 64;

/// Wakes every waiting call to see whether it was the one cancelled.
static CANCELLED: Notify = Notify::const_new();

thread_local! {
    static INNERMOST: Cell<*const Frame<'static>> = const { Cell::new(std::ptr::null()) };
}

/// Cancels chosen calls from another thread. [`Module::cancel`](crate::Module::cancel) cancels all of one plugin's.
///
/// ```
/// # #[hanki::interface]
/// # trait Job { #[hanki(io)] fn work(); }
/// # let source = "pub def work!() [io]\n time.sleep!(60_000)\n end";
/// # let job = hanki::Host::new()?.plugin::<Job>().load_source("job.hk", source)?;
/// let token = hanki::CancelToken::new();
/// let other = token.clone();
/// std::thread::spawn(move || other.cancel());
/// assert_eq!(token.run(|| job.work()), Err(hanki::CallError::Fault(hanki::Fault::Cancelled)));
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<Cancellations>);

impl CancelToken {
    pub fn new() -> CancelToken {
        CancelToken::default()
    }

    /// Ends the calls under this token with [`Fault::Cancelled`], now and from now on.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Puts the blocking calls that `calls` makes on this thread under this token.
    pub fn run<R>(&self, calls: impl FnOnce() -> R) -> R {
        Frame::since(&self.0, 0).run(calls)
    }
}

/// Counts requests to cancel. A call is cancelled when the count is no longer what it was at the start.
#[derive(Debug, Default)]
pub(crate) struct Cancellations(AtomicU64);

impl Cancellations {
    #[inline]
    pub fn count(&self) -> u64 {
        self.0.load(Acquire)
    }

    pub fn cancel(&self) {
        self.0.fetch_add(1, Release);
        CANCELLED.notify_waiters();
    }
}

/// One call, or one scope of calls, on this thread's stack.
pub(crate) struct Frame<'a> {
    outer: *const Frame<'static>,
    depth: u32,
    /// Rather than a scope of calls.
    is_call: bool,
    cancellations: &'a Cancellations,
    seen: u64,
    /// The time limit, until the clock starts.
    timeout: Cell<Option<Duration>>,
    deadline: Cell<Option<Instant>>,
    /// How many more ticks a call may take before it is [`Stop::TooSlow`].
    patience: Cell<Option<u8>>,
    /// Bytes that this call, and those of the same plugin inside it, have printed or tried to.
    printed: Cell<u64>,
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn new(cancellations: &'a Cancellations, timeout: Option<Duration>) -> Frame<'a> {
        Frame {
            outer: INNERMOST.get(),
            depth: innermost(|outer| outer.map_or(0, |outer| outer.depth + 1)),
            is_call: true,
            cancellations,
            seen: cancellations.count(),
            timeout: Cell::new(timeout),
            deadline: Cell::new(None),
            patience: Cell::new(None),
            printed: Cell::new(0),
        }
    }

    /// A scope with no time limit, which is cancelled by any request after the count was `seen`.
    pub fn since(cancellations: &'a Cancellations, seen: u64) -> Frame<'a> {
        Frame { seen, is_call: false, ..Frame::new(cancellations, None) }
    }

    /// A call that is begun again: any request after the count was `seen` cancels it.
    #[inline]
    pub fn first_begun_at(self, seen: u64) -> Frame<'a> {
        Frame { seen, ..self }
    }

    /// A scope that only the calls outside it can cancel.
    pub fn uncancelled(timeout: Option<Duration>) -> Frame<'static> {
        static NEVER: Cancellations = Cancellations(AtomicU64::new(0));
        Frame::new(&NEVER, timeout)
    }

    /// A scope that has nothing to do with the calls in progress.
    pub fn apart(timeout: Option<Duration>) -> Frame<'static> {
        Frame { outer: std::ptr::null(), depth: 0, ..Frame::uncancelled(timeout) }
    }

    /// Gives up on the second tick. The first may come at once.
    pub fn impatient(self) -> Frame<'a> {
        Frame { patience: Cell::new(Some(1)), ..self }
    }

    /// Refuses a call that is nested too deep, or made under one that is cancelled.
    #[inline]
    pub fn admit(&self) -> Result<(), Fault> {
        match self.depth {
            0 => Ok(()),
            MOST_NESTED.. => Err(Fault::Overloaded),
            _ if innermost(|outer| chain(outer).any(Frame::is_cancelled)) => Err(Fault::Cancelled),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn run<R>(&self, call: impl FnOnce() -> R) -> R {
        let _leave = DropGuard::new(INNERMOST.replace(std::ptr::from_ref(self).cast()), |outer| INNERMOST.set(outer));
        call()
    }

    fn is_call_of(&self, cancellations: &Cancellations) -> bool {
        self.is_call && std::ptr::eq(self.cancellations, cancellations)
    }

    fn is_cancelled(&self) -> bool {
        self.cancellations.count() != self.seen
    }
}

/// Whether this thread is inside a call, as it is in a host function.
pub(crate) fn is_nested() -> bool {
    !INNERMOST.get().is_null()
}

/// Whether this thread is an async caller's, which must not be kept waiting.
pub(crate) fn is_impatient() -> bool {
    innermost(|frame| chain(frame).any(|frame| frame.patience.get().is_some()))
}

/// Whether this thread is inside a call of the module that these cancel.
pub(crate) fn is_inside(cancellations: &Cancellations) -> bool {
    innermost(|frame| chain(frame).any(|frame| frame.is_call_of(cancellations)))
}

/// Counts bytes against the outermost call of the module that these cancel, and gives how many it had before.
pub(crate) fn count_printed(cancellations: &Cancellations, bytes: u64) -> Option<u64> {
    innermost(|frame| {
        let outermost = chain(frame).filter(|frame| frame.is_call_of(cancellations)).last()?;
        Some(outermost.printed.replace(outermost.printed.get().saturating_add(bytes)))
    })
}

/// The earliest deadline of the calls in progress. Starts any clock that has not started.
pub(crate) fn deadline() -> Option<Instant> {
    let started = |frame: &Frame| {
        if let Some(timeout) = frame.timeout.take() {
            frame.deadline.set(Instant::now().checked_add(timeout));
        }
        frame.deadline.get()
    };
    innermost(|frame| chain(frame).filter_map(started).min())
}

/// Fails if a call in progress is cancelled or out of time.
pub(crate) fn check() -> Result<(), Stop> {
    if innermost(|frame| chain(frame).any(Frame::is_cancelled)) {
        Err(Fault::Cancelled.into())
    } else if deadline().is_some_and(|deadline| Instant::now() >= deadline) {
        Err(Fault::Timeout.into())
    } else {
        Ok(())
    }
}

/// What a running guest does at each tick.
pub(crate) fn tick() -> Result<(), Stop> {
    let has_run_out =
        |frame: &Frame| frame.patience.replace(frame.patience.get().map(|left| left.saturating_sub(1))) == Some(0);
    if innermost(|frame| chain(frame).any(has_run_out)) { Err(Stop::TooSlow) } else { check() }
}

#[inline]
fn innermost<R>(look: impl FnOnce(Option<&Frame>) -> R) -> R {
    // SAFETY: the pointer is only set while `Frame::run` borrows the frame, further up this thread's calls.
    look(unsafe { INNERMOST.get().as_ref() })
}

fn chain<'a>(innermost: Option<&'a Frame<'a>>) -> impl Iterator<Item = &'a Frame<'a>> {
    // SAFETY: a frame is run in the scope that it was made in, so the frame outside it outlives it.
    std::iter::successors(innermost, |frame| unsafe { frame.outer.as_ref() })
}
