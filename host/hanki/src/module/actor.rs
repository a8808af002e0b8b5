//! A module as an actor, from Rust: sending without waiting, snapshots, hibernation and status.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::asynchronous::if_self_contained;
use super::{Instance, Module};
use crate::actors::{Actor, Answer, Letter, Promise, Work, stored};
use crate::budget::Resource;
use crate::call::{self, Frame};
use crate::error::Stop;
use crate::{CallError, Data, Fault, Health, Remains, SnapshotError, Status, lock};

/// The answer to a message that was sent without waiting. [`wait`](Pending::wait) for it, `.await` it, or drop it: the
/// message is handled all the same, and a fault that nobody hears of goes to the plugin's console.
///
/// A module that is no actor has no mailbox, so there the call has been made already.
pub struct Pending<T, E = Infallible>(Progress<T, E>);

enum Progress<T, E> {
    Answered(Result<T, E>),
    Failed(Stop),
    Sent(Module, Arc<Promise>),
}

impl Module {
    /// Whether it has a state, and its `!` methods are messages.
    pub fn is_actor(&self) -> bool {
        self.0.root.is_some()
    }

    /// The state of its actors and the mail between them, at one moment, for [`Builder::restore`](crate::Builder::restore).
    /// What was sent to it before this call has been handled by then.
    ///
    /// ```
    /// #[hanki::interface]
    /// trait Counter {
    ///     #[hanki(action)]
    ///     fn add(n: i64) -> i64;
    /// }
    ///
    /// let source = "pub actor Counter\n state count: int = 0\n on add!(n: int) -> int\n state.count += n\n state.count\n end\nend";
    /// let host = hanki::Host::new()?;
    /// let counter = host.plugin::<Counter>().load_source("counter.hk", source)?;
    /// counter.add(40)?;
    /// let twin = host.plugin::<Counter>().restore(counter.snapshot()?).load_source("counter.hk", source)?;
    /// assert_eq!(twin.add(2)?, 42);
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn snapshot(&self) -> Result<Vec<u8>, SnapshotError> {
        let root = self.0.root.as_ref().ok_or(SnapshotError::NotAnActor)?;
        // Writing grows its stack as it needs, which `stacker` can judge only on one that it knows.
        stacker::grow(crate::engine::stack::FOR_HOST, || stored::snapshot(root)).map_err(|stop| match stop {
            Stop::Released => SnapshotError::Released,
            other => SnapshotError::Fault(other.into_report().into()),
        })
    }

    /// Has each of its idle actors give up its instance, and says how many did. The next message to one restores it.
    /// The host does this by itself after [`Limits::idle`](crate::Limits::idle), and when it is short of room.
    pub fn hibernate(&self) -> usize {
        self.0.owner.tree.hibernate()
    }

    /// Waits until all that was sent has been handled, in what it loaded too. [`cancel`](Self::cancel) ends the wait.
    pub fn drain(&self) -> Result<(), Fault> {
        let owner = &self.0.owner;
        if call::is_inside(&owner.cancellations) {
            return Err(Fault::Deadlock);
        }
        Frame::new(&owner.cancellations, None).run(|| owner.budget.drain()).map_err(|stop| stop.into_report().into())
    }

    pub fn status(&self) -> Status {
        let (owner, root) = (&self.0.owner, self.0.root.as_ref());
        let health = match (self.version(), root.and_then(|root| root.death())) {
            (None, _) => Health::Unloaded,
            (_, Some((cause, _))) => Health::Dead(cause.clone()),
            _ if root.is_some_and(|root| root.has_ended()) => Health::Stopped,
            _ => owner.backoff.health(),
        };
        let ((actors, hibernating), queued) = (owner.tree.census(), self.mail());
        let (reloads, restarts) = (owner.reloads.load(Relaxed), owner.restarts.load(Relaxed));
        Status { health, actors, hibernating, queued, reloads, restarts }
    }

    /// What is left of its actor, if that is [dead](Health::Dead).
    pub fn remains(&self) -> Option<Remains> {
        self.0.root.as_ref()?.death().map(|(_, remains)| remains.clone())
    }

    /// Sends to a method from Rust. `None` if the module left it out, so that its default is due.
    #[doc(hidden)]
    pub fn __send<R: Data, T: Send + 'static, E: Send + 'static>(
        &self,
        method: usize,
        arguments: Vec<u8>,
        split: impl FnOnce(R) -> Result<T, E> + Send + 'static,
    ) -> Result<Option<Pending<T, E>>, CallError<E>> {
        let version = self.version().ok_or(CallError::Released)?;
        let Some(target) = &version.compiled.bound.targets[method] else { return Ok(None) };
        let Some(root) = self.actor_for(method) else {
            let outcome = self.enter(|instance| instance.call_reading(method, &arguments)).transpose();
            let progress =
                |outcome: Result<R, Stop>| outcome.map(split).map_or_else(Progress::Failed, Progress::Answered);
            return Ok(outcome.map(progress).map(Pending));
        };
        let (name, size) = (&version.compiled.code.functions[target.function].signature.name, arguments.len());
        let call = move |instance: &mut Instance| {
            Ok(split(instance.call_reading(method, &arguments)?.ok_or(Stop::from(Fault::Stopped))?))
        };
        let promise = Promise::new(root);
        root.send(self.letter(root, name, size, None, Some(promise.clone()), call)?)?;
        Ok(Some(Pending(Progress::Sent(self.clone(), promise))))
    }

    pub(crate) fn mail(&self) -> u64 {
        self.0.owner.budget.used(Resource::Mail)
    }

    /// The actor, if that method of its interface is a message.
    #[inline]
    pub(super) fn actor_for(&self, method: usize) -> Option<&Arc<Actor>> {
        self.0.root.as_ref().filter(|_| self.0.messages.get(method) == Some(&true))
    }

    /// One message from async code. Dropping the future loses nothing.
    pub(super) async fn message_async<R: Send + 'static>(
        &self,
        root: &Arc<Actor>,
        name: &str,
        size: usize,
        call: impl Fn(&mut Instance) -> wasmtime::Result<R> + Send + Sync + 'static,
    ) -> Result<R, Stop> {
        if call::is_nested() {
            return root.call(call);
        }
        // Changing threads costs a hundred short calls. A message that touches nothing outside can be tried here, and if
        // it takes long, be undone and sent.
        if self.0.pace.is_quick() {
            let if_contained = |instance: &mut Instance| if_self_contained(instance, &call);
            match Frame::uncancelled(None).impatient().run(|| root.call_if_ready(if_contained)) {
                Some(Err(Stop::TooSlow)) => self.0.pace.note(Duration::MAX),
                Some(outcome) => return outcome,
                None => {}
            }
        }
        let (promise, seen) = (Promise::new(root), self.0.owner.cancellations.count());
        let started = Instant::now();
        root.send_async(self.letter(root, name, size, Some(seen), Some(promise.clone()), call)?).await?;
        let outcome = promise.wait_async().await;
        self.0.pace.note(started.elapsed());
        outcome.map(value)
    }

    pub(super) fn letter<R: Send + 'static>(
        &self,
        root: &Actor,
        name: &str,
        size: usize,
        cancelled_after: Option<u64>,
        promise: Option<Arc<Promise>>,
        call: impl FnOnce(&mut Instance) -> wasmtime::Result<R> + Send + 'static,
    ) -> Result<Box<Letter>, Stop> {
        let call = Box::new(|instance: &mut Instance| Ok(Box::new(call(instance)?) as _));
        Letter::new(
            root,
            Work::Outside { name: name.into(), cancelled_after, call, module: self.clone() },
            size,
            promise,
        )
    }
}

impl<T: 'static, E: 'static> Pending<T, E> {
    #[doc(hidden)]
    pub fn __answered(answer: Result<T, E>) -> Pending<T, E> {
        Pending(Progress::Answered(answer))
    }

    /// Blocks until the message has been handled.
    pub fn wait(self) -> Result<T, CallError<E>> {
        match self.0 {
            Progress::Answered(answer) => answer,
            Progress::Failed(stop) => return Err(stop.into()),
            Progress::Sent(_module, promise) => value(promise.wait()?),
        }
        .map_err(CallError::Thrown)
    }

    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_answered(&self) -> bool {
        !matches!(&self.0, Progress::Sent(_, promise) if !promise.is_answered())
    }
}

impl<T: Send + 'static, E: Send + 'static> IntoFuture for Pending<T, E> {
    type Output = Result<T, CallError<E>>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            // In a host function the thread is a call's already, and waiting on it is what finds a deadlock.
            if let (Progress::Sent(_, promise), false) = (&self.0, call::is_nested()) {
                let _ = promise.wait_async().await;
            }
            self.wait()
        })
    }
}

impl<T, E> std::fmt::Debug for Pending<T, E> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}

fn value<R: 'static>(answer: &Answer) -> R {
    let taken = if let Answer::Value(value) = answer { lock(value).take() } else { None };
    *taken.and_then(|value| value.downcast().ok()).expect("a letter from Rust is answered once, with its own type")
}
