//! Taking turns at a module that has one instance, without ever closing a cycle of waiting.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::Fault;
use crate::actors::waiting::{self, Edge, this_thread};
use crate::error::Stop;

/// Most modules never need one, so it is made on first use.
#[derive(Default)]
pub(super) struct Turn(OnceLock<Box<Gate>>);

struct Gate {
    permit: Semaphore,
    /// The thread that has the permit, or 0.
    holder: Arc<AtomicUsize>,
}

pub(super) struct Taken<'a> {
    gate: &'a Gate,
    _permit: SemaphorePermit<'a>,
}

impl Turn {
    pub fn wait(&self) -> Result<Taken<'_>, Stop> {
        let gate = self.0.get_or_init(|| Box::new(Gate { permit: Semaphore::new(1), holder: Arc::default() }));
        let permit = match gate.permit.try_acquire() {
            Ok(permit) => permit,
            Err(_) => {
                waiting::wait(Edge::Instance(gate.holder.clone()), gate.permit.acquire())?.or(Err(Fault::Stopped))?
            }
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
