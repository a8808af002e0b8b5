//! Actors, one test for each thing that the manual promises of them.

mod foreign;
mod messages;
mod recovery;
mod reload;
mod snapshots;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hanki::{Builder, Ending, JsonCallError, Module, Value};

use crate::{host, source};

const COUNTER: &str = r##"
pub actor Counter
  state count: int = 0

  on add!(n: int) -> int
    state.count += n
    assert(n != 13)
    state.count
  end

  on nap!(ms: int) [io]
    state.count += 1000
    io.println!("napping")
    time.sleep!(ms)
  end
end
"##;

#[hanki::interface]
trait Counter {
    #[hanki(action)]
    fn add(n: i64) -> i64;
    #[hanki(io)]
    fn nap(ms: i64);
}

/// What a plugin has printed.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn of<P: hanki::Plugin>(builder: Builder<P>) -> (Builder<P>, Log) {
        let log = Log::default();
        let lines = log.clone();
        (builder.on_output(move |line| lines.0.lock().unwrap().push(line.into())), log)
    }

    fn lines(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    fn wait_for(&self, line: &str) {
        until(|| self.lines().iter().any(|printed| printed == line));
    }
}

fn until(is_so: impl Fn() -> bool) {
    let started = Instant::now();
    while !is_so() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never came about");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Loads a module to call by name. Its console shows any leak.
fn start(builder: Builder<Module>, text: &str) -> (Module, Log) {
    let (builder, log) = Log::of(builder);
    (builder.load(source(text)).unwrap_or_else(|error| panic!("{error}")), log)
}

/// The answer as JSON, or `fault: ` and the first line of the cause.
fn ask(module: &Module, name: &str, arguments: Value) -> String {
    match module.call_json_text(name, arguments.as_array().unwrap()) {
        Ok(answer) => answer,
        Err(JsonCallError::Fault(report)) => format!("fault: {}", report.fault),
        Err(other) => other.to_string(),
    }
}

/// What a program prints.
fn run(builder: Builder<Module>, text: &str) -> Vec<String> {
    let (builder, log) = Log::of(builder);
    let ending = builder.run(source(text), Vec::new()).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(ending, Ending::Exited(0), "{:?}", log.lines());
    log.lines()
}

fn printed(text: &str) -> Vec<String> {
    run(host().program(), text)
}
