//! Calls from async code. They are the blocking calls, on a thread of Hanki's own unless they are known to be quick.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

use super::{Instance, Module};
use crate::call::{self, ASYNC_THREADS, Frame};
use crate::code::Wanted;
use crate::error::Stop;
use crate::{CallError, CancelToken, Data};

static THREADS: Semaphore = Semaphore::const_new(ASYNC_THREADS);

/// After a call that was too slow for its caller's thread, this many in a row must be quick before another is tried there.
/// It may only have lost its core for a while.
const PROBATION: u32 = 256;
const QUICK: Duration = Duration::from_micros(500);
const NEVER: u32 = u32::MAX;

/// How many quick calls a module has yet to make, before one may be tried on its caller's thread.
pub(super) struct Pace(AtomicU32);

impl Pace {
    pub fn new(is_pure: bool) -> Pace {
        Pace(if is_pure { 0 } else { NEVER }.into())
    }

    pub fn reset(&self, is_pure: bool) {
        self.0.store(if is_pure { 0 } else { NEVER }, Relaxed);
    }

    pub fn is_quick(&self) -> bool {
        self.0.load(Relaxed) == 0
    }

    pub fn note(&self, took: Duration) {
        let next = |left: u32| if took < QUICK { left.saturating_sub(1) } else { PROBATION };
        let _ = self.0.try_update(Relaxed, Relaxed, |left| (left != NEVER).then(|| next(left)));
    }
}

impl Module {
    /// As `__call`.
    #[doc(hidden)]
    pub async fn __call_async<R: Data + Send + 'static, E>(
        &self,
        method: usize,
        arguments: Vec<u8>,
    ) -> Result<Option<R>, CallError<E>> {
        let size = arguments.len();
        let call = move |instance: &mut Instance| instance.call_reading(method, &arguments);
        Ok(match (self.actor_for(method), &self.0.wanted) {
            (Some(root), Wanted::Contract(contract)) => {
                self.message_async(root, &contract.interface.methods[method].signature.name, size, call).await
            }
            _ => self.enter_async(call).await,
        }?)
    }

    /// As `enter`. Dropping the future cancels a pure call, and lets any other run to its end, so that nothing is lost.
    pub(super) async fn enter_async<R: Send + 'static>(
        &self,
        call: impl Fn(&mut Instance) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> Result<R, Stop> {
        // In a host function the thread is a call's already, and staying on it keeps that call's deadline.
        if call::is_nested() {
            return self.enter(call);
        }
        // Changing threads costs a hundred short calls. A pure call can be tried here, and begun again if it takes long.
        if self.0.pace.is_quick() {
            let if_pure = |instance: &mut Instance| if_self_contained(instance, &call);
            match Frame::uncancelled(None).impatient().run(|| self.enter(if_pure)) {
                Err(Stop::TooSlow) => self.0.pace.note(Duration::MAX),
                outcome => return outcome,
            }
        }
        // A call that is still waiting for a thread is in progress too, as far as `cancel` goes.
        let seen = self.0.owner.cancellations.count();
        let (module, token) = (self.clone(), CancelToken::new());
        let mut on_drop = CancelOnDrop(
            self.version().is_some_and(|version| version.compiled.code.is_self_contained).then(|| token.clone()),
        );
        let thread = THREADS.acquire().await;
        let task = call::runtime()?.spawn_blocking(move || {
            let (_thread, started) = (thread, Instant::now());
            let outcome = Frame::since(&module.0.owner.cancellations, seen).run(|| token.run(|| module.enter(call)));
            module.0.pace.note(started.elapsed());
            outcome
        });
        let outcome = task.await;
        on_drop.0 = None;
        outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}

struct CancelOnDrop(Option<CancelToken>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(CancelToken::cancel);
    }
}

/// Makes a call only if its code touches nothing outside, so that it can be begun again on another thread.
#[inline]
pub(super) fn if_self_contained<R>(
    instance: &mut Instance,
    call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>,
) -> wasmtime::Result<R> {
    if instance.state().version.compiled.code.is_self_contained { call(instance) } else { Err(Stop::TooSlow.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_run_of_quick_calls_earns_the_callers_thread_back() {
        let (pure, effectful) = (Pace::new(true), Pace::new(false));
        assert!(pure.is_quick());
        for _ in 0..2 {
            pure.note(QUICK);
            (1..PROBATION).for_each(|_| pure.note(Duration::ZERO));
            assert!(!pure.is_quick());
        }
        pure.note(Duration::ZERO);
        effectful.note(QUICK);
        (0..PROBATION).for_each(|_| effectful.note(Duration::ZERO));
        assert!(pure.is_quick() && !effectful.is_quick());
    }
}
