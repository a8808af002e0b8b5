//! The server's log: JSON lines on standard error, written by a thread of their own so that a reader who falls behind
//! never holds up a request.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

const BACKLOG: usize = 10_000;
const LAST_WORDS: Duration = Duration::from_secs(1);

static DROPPED: AtomicU64 = AtomicU64::new(0);

/// Dropping it waits a little for the lines that are left.
pub struct Log(Lines, Receiver<()>);

/// `None` ends the thread.
#[derive(Clone)]
struct Lines(SyncSender<Option<Vec<u8>>>);

pub fn start(level: tracing::Level) -> io::Result<Log> {
    let ((sender, lines), (done, ended)) = (mpsc::sync_channel::<Option<Vec<u8>>>(BACKLOG), mpsc::channel());
    std::thread::Builder::new().name("hanki-log".into()).spawn(move || {
        for line in lines.iter().map_while(|line| line) {
            let _ = io::stderr().write_all(&line);
            if let lines @ 1.. = DROPPED.swap(0, Relaxed) {
                tracing::warn!(lines, "the log was not read in time, and lines were dropped");
            }
        }
        let _ = done.send(());
    })?;
    let writer = Lines(sender.clone());
    tracing_subscriber::fmt()
        .json()
        .flatten_event(true)
        .with_max_level(level)
        .with_writer(move || writer.clone())
        .init();
    Ok(Log(Lines(sender), ended))
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Some(line.into())).is_err() {
            DROPPED.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.0.0.try_send(None);
        let _ = self.1.recv_timeout(LAST_WORDS);
    }
}
