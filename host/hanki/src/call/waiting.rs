//! Waiting for I/O or another thread, for only as long as the calls in progress may last.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, Runtime};

use super::{CANCELLED, check, deadline};
use crate::error::Stop;

/// How many async calls may have a thread at once. As many threads again are left for look-ups and compiling.
pub(crate) const ASYNC_THREADS: usize = 512;

/// Hanki's own runtime, which does all I/O. It starts on first use.
pub(crate) fn runtime() -> Result<&'static Handle, Stop> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4)))
            .max_blocking_threads(2 * ASYNC_THREADS)
            .thread_name("hanki")
            .enable_all()
            .build()
    });
    RUNTIME.as_ref().map(Runtime::handle).map_err(|error| Stop::trap(format!("the host cannot start I/O: {error}")))
}

/// Blocks this thread on a future, until the calls in progress are cancelled or out of time. Unlike Tokio's own
/// `block_on`, it may be used on a thread of the application's runtime.
pub fn block_on<F: Future>(future: F) -> Result<F::Output, Stop> {
    let runtime = runtime()?;
    // Under another runtime, `yield_now` leaves its waking to a scheduler that we are holding up.
    let is_guest_here = Handle::try_current().is_ok_and(|current| current.id() != runtime.id());
    let look_again = is_guest_here.then_some(Duration::from_millis(5));
    let _entered = runtime.enter();
    let signal = Arc::new(Signal { thread: thread::current(), is_set: AtomicBool::new(false) });
    let waker = Waker::from(signal.clone());
    let mut context = Context::from_waker(&waker);
    let mut future = pin!(tokio::task::unconstrained(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut context) {
            return Ok(output);
        }
        let mut cancelled = pin!(CANCELLED.notified());
        let is_stale = cancelled.as_mut().poll(&mut context).is_ready();
        check()?;
        if !is_stale && !signal.is_set.swap(false, Acquire) {
            crate::actors::scheduler::stand_aside();
            let left = deadline().map(|deadline| deadline.saturating_duration_since(Instant::now()));
            left.into_iter().chain(look_again).min().map_or_else(thread::park, thread::park_timeout);
        }
    }
}

/// Runs work that cannot be interrupted. Under a deadline it gets another thread, and goes on there if the call ends.
pub(crate) fn detached<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Result<R, Stop> {
    if deadline().is_none() {
        return Ok(work());
    }
    block_on(runtime()?.spawn_blocking(work))?.map_err(|error| Stop::trap(format!("the host failed: {error}")))
}

/// The flag keeps a wake-up from being lost to a nested `block_on` on the same thread.
struct Signal {
    thread: Thread,
    is_set: AtomicBool,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Release);
        self.thread.unpark();
    }
}
