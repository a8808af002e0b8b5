//! Taking turns at a module that has one instance, without ever closing a cycle of waiting.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Fault;
use crate::budget::lock;
use crate::call::block_on;
use crate::error::Stop;

/// Each waiting thread, and what it waits for.
static WAITING: Mutex<Vec<(usize, Arc<Gate>)>> = Mutex::new(Vec::new());

/// Most modules never need one, so it is made on first use.
#[derive(Default)]
pub(super) struct Turn(OnceLock<Arc<Gate>>);

struct Gate {
    permit: Semaphore,
    /// The thread that has the permit, or 0.
    holder: AtomicUsize,
}

pub(super) struct Taken<'a> {
    gate: &'a Gate,
    _permit: SemaphorePermit<'a>,
}

impl Turn {
    pub fn wait(&self) -> Result<Taken<'_>, Stop> {
        let gate = self.0.get_or_init(|| Arc::new(Gate { permit: Semaphore::new(1), holder: 0.into() }));
        let permit = match gate.permit.try_acquire() {
            Ok(permit) => permit,
            Err(_) => queue(gate)?,
        };
        gate.holder.store(this_thread(), SeqCst);
        Ok(Taken { gate, _permit: permit })
    }
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.gate.holder.store(0, SeqCst);
    }
}

fn queue(gate: &Arc<Gate>) -> Result<SemaphorePermit<'_>, Stop> {
    let me = this_thread();
    let mut waiting = lock(&WAITING);
    let awaited =
        |thread: &usize| waiting.iter().find(|(waiter, _)| waiter == thread).map(|(_, gate)| gate.holder.load(SeqCst));
    if std::iter::successors(Some(gate.holder.load(SeqCst)), awaited).take(waiting.len() + 1).any(|thread| thread == me)
    {
        return Err(Fault::Deadlock.into());
    }
    waiting.push((me, gate.clone()));
    drop(waiting);
    let permit = block_on(gate.permit.acquire());
    lock(&WAITING).retain(|(waiter, _)| *waiter != me);
    permit?.map_err(|_| Fault::Stopped.into())
}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark).addr())
}
