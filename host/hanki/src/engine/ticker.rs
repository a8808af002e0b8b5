//! The thread that interrupts running guests, so that they look at their deadlines.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, Thread};
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_millis(2);
/// The ticker dozes after this many ticks in which no guest ran.
const TICKS_AWAKE: u32 = 100;
/// Even dozing it ticks, in case a guest was off its core for all of that time.
const DOZE: Duration = Duration::from_secs(1);

static WANTED: AtomicBool = AtomicBool::new(false);
static THREAD: OnceLock<Thread> = OnceLock::new();

pub(crate) fn start() -> std::io::Result<()> {
    if THREAD.get().is_none() {
        // Of two that race to here, the loser's thread ends at once.
        let is_the_one = || THREAD.get_or_init(thread::current).id() == thread::current().id();
        let spawned = thread::Builder::new().name("hanki-ticker".into()).spawn(move || is_the_one().then(run))?;
        THREAD.get_or_init(|| spawned.thread().clone());
    }
    Ok(())
}

/// Says that a guest is running. It only reads, but for five times a second.
#[inline]
pub(crate) fn keep_awake() {
    if !WANTED.load(Relaxed) {
        wake();
    }
}

#[cold]
fn wake() {
    WANTED.store(true, Relaxed);
    THREAD.get().inspect(|thread| thread.unpark());
}

fn run() {
    loop {
        let was_wanted = WANTED.swap(false, Relaxed);
        if !was_wanted {
            thread::park_timeout(DOZE);
        }
        for _ in 0..if was_wanted { TICKS_AWAKE } else { 1 } {
            thread::sleep(TICK);
            super::increment_epochs();
            crate::actors::scheduler::take_back_stalled_seats();
        }
    }
}
