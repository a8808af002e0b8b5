//! Holding off a plugin that faults each time that it starts, so that it cannot keep the host busy starting it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::error::Stop;
use crate::{Fault, FaultReport, Health, lock};

/// The wait after a second failure in a row. It doubles with each.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Backoff(Mutex<Option<Box<Failing>>>);

struct Failing {
    failures: u32,
    until: Instant,
    cause: FaultReport,
}

impl Backoff {
    /// Starts an instance, or gives the last fault again at once if it is too soon. `timeout` is the plugin's own.
    pub fn attempt<R>(&self, timeout: Option<Duration>, start: impl FnOnce() -> Result<R, Stop>) -> Result<R, Stop> {
        let began = Instant::now();
        if let Some(Failing { failures, cause, .. }) = lock(&self.0).as_deref().filter(|failing| began < failing.until)
        {
            let mut report = cause.clone();
            report
                .trace
                .push(format!("it has faulted on its last {failures} starts, and is not started again just yet"));
            return Err(Stop::Fault(Box::new(report)));
        }
        let outcome = start();
        // A shortage, a cancelling or a caller's short deadline is not the plugin's doing.
        let is_its_own = |fault: &Fault| match fault {
            Fault::Timeout => timeout.is_some_and(|timeout| began.elapsed() >= timeout / 2),
            other => matches!(other, Fault::Trap(_) | Fault::StackOverflow),
        };
        match &outcome {
            Ok(_) => self.reset(),
            Err(Stop::Fault(cause)) if is_its_own(&cause.fault) => {
                let mut failing = lock(&self.0);
                let failures = failing.as_ref().map_or(1, |failing| failing.failures.saturating_add(1));
                let wait =
                    failures.checked_sub(2).map_or(Duration::ZERO, |doublings| FIRST_WAIT * (1 << doublings.min(16)));
                let until = Instant::now() + wait.min(LONGEST_WAIT);
                *failing = Some(Box::new(Failing { failures, until, cause: FaultReport::clone(cause) }));
            }
            Err(_) => {}
        }
        outcome
    }

    pub fn reset(&self) {
        *lock(&self.0) = None;
    }

    pub fn health(&self) -> Health {
        lock(&self.0).as_deref().map_or(Health::Running, |Failing { failures, until, cause }| Health::BackingOff {
            failures: *failures,
            retry_in: until.saturating_duration_since(Instant::now()),
            cause: cause.clone(),
        })
    }
}
