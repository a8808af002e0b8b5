//! Tells someone at a terminal that a long compile is under way.

use std::fmt::Debug;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use tracing::field::Field;
use tracing::span::{Attributes, Id, Span};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::Registry;

const PATIENCE: Duration = Duration::from_secs(1);

/// Follows the library's `compile` spans from now on, if standard error is a terminal.
pub fn show() {
    if io::stderr().is_terminal() {
        let only_compiles = filter_fn(|about| about.is_span() && about.name() == "compile");
        let _ = tracing::subscriber::set_global_default(Registry::default().with(Progress).with(only_compiles));
    }
}

/// The same span, for a command that drives the compiler itself. It shows for as long as it lives.
pub fn compiling(file: &Path) -> Span {
    tracing::debug_span!("compile", plugin = %file.display())
}

struct Progress;

/// Prints until its span closes and drops it.
struct Dots {
    done: mpsc::Sender<()>,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl Layer<Registry> for Progress {
    fn on_new_span(&self, fields: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let mut name = String::new();
        fields.record(&mut |_: &Field, value: &dyn Debug| name = format!("{value:?}"));
        let (done, waiting) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || print(name.trim_matches('"'), &waiting)).ok();
        context.span(id).inspect(|span| span.extensions_mut().insert(Dots { done, thread }));
    }
}

impl Drop for Dots {
    fn drop(&mut self) {
        let _ = (self.done.send(()), self.thread.take().map(JoinHandle::join));
    }
}

/// Only adds to the line, since erasing it could take a program's own output along.
fn print(name: &str, done: &mpsc::Receiver<()>) -> io::Result<()> {
    static LINE: Mutex<()> = Mutex::new(());
    let (start, goes_on) = (Instant::now(), || done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout));
    let Some(_line) = goes_on().then(|| LINE.try_lock().ok()).flatten() else { return Ok(()) };
    write!(io::stderr(), "Compiling {} .", hanki::printable(name))?;
    while goes_on() {
        write!(io::stderr(), ".")?;
    }
    writeln!(io::stderr(), " {:.1} s", start.elapsed().as_secs_f32())
}
