//! The `calls` plugin, through each interface.

use std::fmt::Debug;

use anyhow::Result;
use hanki::{Host, Value, json};
use harness::inputs::{self, ADDENDS};
use harness::{Call, Interface, Sample, Work, program, repeat, repeated, timed};

#[derive(hanki::Data)]
struct Request {
    method: String,
    path: String,
    headers: Vec<(String, String)>,
    body_size: i64,
}

#[derive(hanki::Data)]
struct Decision {
    status: i64,
    reason: String,
}

#[hanki::interface]
trait Calls {
    fn add(a: i64, b: i64) -> i64;
    fn echo(text: &str) -> String;
    fn decide(request: &Request) -> Decision;
    fn count_allowed(requests: &[Request]) -> i64;
}

#[hanki::interface]
trait Relay {
    #[hanki(io)]
    fn add(times: i64, a: i64, b: i64) -> (i64, i64);
    #[hanki(io)]
    fn echo(times: i64, text: &str) -> (i64, String);
    #[hanki(io)]
    fn decide(times: i64, request: &Request) -> (i64, Decision);
    #[hanki(io)]
    fn count_allowed(times: i64, requests: &[Request]) -> (i64, i64);
}

pub fn through(interface: Interface, call: Call) -> Result<Work> {
    match interface {
        Interface::Typed => Ok(typed(load()?, call)),
        Interface::Json => Ok(by_name(load()?, call)),
        Interface::Async => awaited(load()?, call),
        Interface::Module => relayed("plugins/relay.hk", call),
        Interface::Required => relayed("plugins/required.hk", call),
    }
}

pub fn instantiate() -> Result<Work> {
    let host = Host::new()?;
    let compiled = host.compile::<Calls>(program("plugins/calls.hk"))?;
    Ok(repeated(move || Ok(host.load::<Calls>(&compiled)?.add(ADDENDS.0, ADDENDS.1)?)))
}

pub fn from_threads(threads: u64) -> Result<Work> {
    let (plugin, request) = (load()?, inputs::request().into());
    Ok(timed(move |times| {
        let share = || repeat(times.div_ceil(threads), || Ok(plugin.decide(&request)?.pair()));
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|_| scope.spawn(share)).collect();
            let answer = share()?;
            for other in others {
                anyhow::ensure!(other.join().expect("a call never panics")? == answer, "the threads' answers differ");
            }
            Ok(answer)
        })
    }))
}

fn load() -> Result<Calls> {
    Ok(crate::optimised(Host::new()?.load(program("plugins/calls.hk"))?))
}

fn typed(plugin: Calls, call: Call) -> Work {
    match call {
        Call::Add => repeated(move || Ok(plugin.add(ADDENDS.0, ADDENDS.1)?)),
        Call::Echo(bytes) => {
            let text = inputs::text(bytes);
            repeated(move || Ok(plugin.echo(&text)?))
        }
        Call::Policy => {
            let request = inputs::request().into();
            repeated(move || Ok(plugin.decide(&request)?.pair()))
        }
        Call::Batch(count) => {
            let requests = requests(count);
            repeated(move || Ok(plugin.count_allowed(&requests)?))
        }
    }
}

fn by_name(plugin: Calls, call: Call) -> Work {
    let (name, arguments) = match call {
        Call::Add => ("add", vec![json!(ADDENDS.0), json!(ADDENDS.1)]),
        Call::Echo(bytes) => ("echo", vec![json!(inputs::text(bytes))]),
        Call::Policy => ("decide", vec![json!(inputs::request())]),
        Call::Batch(count) => ("count_allowed", vec![json!(inputs::requests(count))]),
    };
    repeated(move || Ok(JsonAnswer(plugin.call_json(name, &arguments)?)))
}

/// Prints as the typed call's answer does.
struct JsonAnswer(Value);

impl Debug for JsonAnswer {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.0 {
            decision @ Value::Object(_) => write!(formatter, "({}, {})", decision["status"], decision["reason"]),
            other => write!(formatter, "{other}"),
        }
    }
}

fn awaited(plugin: Calls, call: Call) -> Result<Work> {
    match call {
        Call::Add => on_runtime(async move || Ok(plugin.add_async(ADDENDS.0, ADDENDS.1).await?)),
        Call::Echo(bytes) => {
            let text = inputs::text(bytes);
            on_runtime(async move || Ok(plugin.echo_async(&text).await?))
        }
        Call::Policy => {
            let request = inputs::request().into();
            on_runtime(async move || Ok(plugin.decide_async(&request).await?.pair()))
        }
        Call::Batch(count) => {
            let requests = requests(count);
            on_runtime(async move || Ok(plugin.count_allowed_async(&requests).await?))
        }
    }
}

fn on_runtime<T: Debug>(step: impl AsyncFn() -> Result<T> + 'static) -> Result<Work> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(timed(move |times| {
        runtime.block_on(async {
            for _ in 1..times {
                std::hint::black_box(step().await?);
            }
            step().await
        })
    }))
}

fn relayed(relay: &str, call: Call) -> Result<Work> {
    let relay = Host::new()?.plugin::<Relay>().allow_load_beside().load(program(relay))?;
    Ok(match call {
        Call::Add => self_timed(move |times| Ok(relay.add(times, ADDENDS.0, ADDENDS.1)?)),
        Call::Echo(bytes) => self_timed(move |times| Ok(relay.echo(times, &inputs::text(bytes))?)),
        Call::Policy => self_timed(move |times| {
            let (nanoseconds, decision) = relay.decide(times, &inputs::request().into())?;
            Ok((nanoseconds, decision.pair()))
        }),
        Call::Batch(count) => self_timed(move |times| Ok(relay.count_allowed(times, &requests(count))?)),
    })
}

/// Work that gives its own nanoseconds with its answer.
fn self_timed<T: Debug>(run: impl Fn(i64) -> Result<(i64, T)> + 'static) -> Work {
    Box::new(move |times| {
        let (nanoseconds, answer) = run(times.try_into()?)?;
        let seconds = nanoseconds as f64 / 1e9;
        Ok(Sample { wall_seconds: seconds, cpu_seconds: seconds, answer: format!("{answer:?}") })
    })
}

fn requests(count: usize) -> Vec<Request> {
    inputs::requests(count).into_iter().map(Into::into).collect()
}

impl From<inputs::Request> for Request {
    fn from(inputs::Request { method, path, headers, body_size }: inputs::Request) -> Self {
        Self { method, path, headers, body_size }
    }
}

impl Decision {
    /// The form in which every contestant answers.
    fn pair(self) -> (i64, String) {
        (self.status, self.reason)
    }
}
