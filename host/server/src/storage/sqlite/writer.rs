//! The one thread that writes. All that waits goes into one transaction, and so shares one sync.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rusqlite::Connection;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::changes::Batch;
use super::log::Log;
use super::{Outcome, failure};
use crate::lock;
use crate::storage::{PluginId, Result, StorageError};

/// A transaction takes no more once it is to write about this many bytes, which bounds the wait for the next.
const HEAVIEST: usize = 256 << 10;
/// The least that a change costs.
const PAGE: usize = 4096;
/// How often to look for what has expired, and how soon to go on if there was some.
const REST: Duration = Duration::from_secs(1);
const BREATH: Duration = Duration::from_millis(10);
const LARGEST_WAL: u64 = 16 << 20;
/// For a lock that another process holds.
const PATIENCE: Duration = Duration::from_secs(5);

type Work = Box<dyn FnOnce(&mut Batch) -> Outcome<u64> + Send>;

pub(super) struct Writer {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    thread: Option<JoinHandle<()>>,
}

/// Plugins take turns, so that one's many changes do not hold up another's few.
#[derive(Default)]
struct Queue {
    lines: HashMap<PluginId, VecDeque<Job>>,
    turns: VecDeque<PluginId>,
    is_waited_on: bool,
    is_closed: bool,
}

struct Job {
    work: Work,
    bytes: usize,
    done: Done,
}

/// Where a job's answer goes, and the runtime that waits for it.
struct Done(oneshot::Sender<Result<u64>>, Handle);

impl Writer {
    pub fn start(connection: Connection, log: Arc<Mutex<Log>>) -> std::io::Result<Writer> {
        let shared = Arc::<(Mutex<Queue>, Condvar)>::default();
        let its_own = shared.clone();
        let thread =
            std::thread::Builder::new().name("hanki-store".into()).spawn(move || run(&connection, &log, &its_own))?;
        Ok(Writer { shared, thread: Some(thread) })
    }

    /// Answers once the change is on disk. Work that refuses has to do so before it changes anything.
    pub async fn change(
        &self,
        plugin: PluginId,
        bytes: usize,
        work: impl FnOnce(&mut Batch) -> Outcome<u64> + Send + 'static,
    ) -> Result<u64> {
        let (done, outcome) = oneshot::channel();
        if lock(&self.shared.0).push(plugin, Job { work: Box::new(work), bytes, done: Done(done, Handle::current()) }) {
            self.shared.1.notify_one();
        }
        outcome.await.unwrap_or_else(|_| Err(StorageError::Unknown("the writer has stopped".into())))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        lock(&self.shared.0).is_closed = true;
        self.shared.1.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Queue {
    /// Whether the writer has to be woken.
    fn push(&mut self, plugin: PluginId, job: Job) -> bool {
        let line = self.lines.entry(plugin).or_default();
        if line.is_empty() {
            self.turns.push_back(plugin);
        }
        line.push_back(job);
        std::mem::take(&mut self.is_waited_on)
    }

    fn pop(&mut self) -> Option<Job> {
        let Entry::Occupied(mut line) = self.lines.entry(self.turns.pop_front()?) else { return None };
        let job = line.get_mut().pop_front();
        if line.get().is_empty() {
            line.remove();
        } else {
            self.turns.push_back(*line.key());
        }
        job
    }
}

fn run(connection: &Connection, log: &Mutex<Log>, (queue, stirred): &(Mutex<Queue>, Condvar)) {
    let (mut next_sweep, mut next_cut) = (Instant::now() + REST, Instant::now() + REST);
    loop {
        let mut waiting = lock(queue);
        if waiting.turns.is_empty() {
            if waiting.is_closed {
                return;
            }
            waiting.is_waited_on = true;
            let rest = next_sweep.saturating_duration_since(Instant::now());
            waiting = stirred.wait_timeout(waiting, rest).unwrap_or_else(PoisonError::into_inner).0;
            waiting.is_waited_on = false;
        }
        drop(waiting);
        let mut answers = Vec::new();
        let committed = transact(connection, log, |batch| {
            let mut weight = 0;
            while let Some(job) = (weight < HEAVIEST).then(|| lock(queue).pop()).flatten() {
                weight += job.bytes + PAGE;
                let (_, answer) = answers.push_mut((job.done, Ok(0)));
                *answer = (job.work)(batch)?;
            }
            Ok(())
        });
        answer(answers, committed.map_err(|error| failure(&error)));
        // What cannot be moved or removed now is still there for the next look.
        let is_due = Instant::now() >= next_sweep;
        if is_due || lock(log).is_full() {
            let _ = transact(connection, log, Batch::empty_log);
        }
        if is_due {
            let has_more = transact(connection, log, Batch::sweep).unwrap_or(false);
            next_sweep = Instant::now() + if has_more { BREATH } else { REST };
        }
        if Instant::now() >= next_cut {
            // During a backup it fails, and is tried again.
            let _ = cut_wal(connection);
            next_cut = Instant::now() + REST;
        }
    }
}

/// SQLite starts its WAL over only at a moment when nobody reads, which never comes while reads overlap. This waits for
/// those in progress, and later ones do not use the WAL.
fn cut_wal(connection: &Connection) -> rusqlite::Result<()> {
    let wal = connection.path().and_then(|path| std::fs::metadata(format!("{path}-wal")).ok());
    if wal.is_none_or(|wal| wal.len() <= LARGEST_WAL) {
        return Ok(());
    }
    connection.busy_timeout(BREATH)?;
    connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").and(connection.busy_timeout(PATIENCE))
}

/// A busy runtime takes in tasks that were woken from outside only now and then, so one task there wakes the rest.
fn answer(mut answers: Vec<(Done, Result<u64>)>, committed: Result<()>) {
    while let Some((Done(_, runtime), _)) = answers.first() {
        let (runtime, committed) = (runtime.clone(), committed.clone());
        let its_own = Vec::from_iter(answers.extract_if(.., |(Done(_, other), _)| other.id() == runtime.id()));
        runtime.spawn(async move {
            its_own.into_iter().for_each(|(Done(done, _), answer)| _ = done.send(committed.clone().and(answer)));
        });
    }
}

fn transact<'a, R>(
    connection: &'a Connection,
    log: &'a Mutex<Log>,
    work: impl FnOnce(&mut Batch<'a>) -> rusqlite::Result<R>,
) -> rusqlite::Result<R> {
    let mut batch = Batch::new(connection, log);
    let outcome = work(&mut batch).and_then(|answer| batch.commit().map(|()| answer));
    if !connection.is_autocommit() {
        let _ = connection.execute_batch("ROLLBACK");
    }
    // A commit that failed may have been made all the same.
    if outcome.is_err() || batch.has_voided_log || lock(log).is_in_doubt {
        match Log::read(connection) {
            Ok(read) => *lock(log) = read,
            Err(_) => lock(log).is_in_doubt = true,
        }
    }
    outcome
}
