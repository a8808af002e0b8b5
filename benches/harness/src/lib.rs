//! What the driver and the contestants share.
//!
//! A contestant is an executable that is started with a [`Job`] as JSON and a scratch directory. For each line of its
//! input, a count, it does the job that many times and writes a [`Sample`] as a line of JSON.

pub mod inputs;

use std::fmt::Debug;
use std::hint::black_box;
use std::io::stdin;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Job {
    /// One run of a program of the compute suite.
    Compute(String),
    /// One call into the `calls` plugin.
    Call(Call, Interface),
    /// From the `markdown` plugin's file to its first answer.
    Load(Load),
    /// Makes another instance of the `calls` plugin, adds two integers in it and drops it.
    Instantiate,
    /// One policy call, with the calls divided among this many threads on one handle.
    Threads(u64),
    /// One call from a plugin to a function of its host.
    HostCall,
    /// One call in which the plugin reads a file of this many bytes.
    ReadFile(usize),
    /// Compiles a program of this many lines to a component.
    Compile(usize),
    /// Adds two integers in an idle actor whose state has this many bytes.
    ActorCall(usize),
    /// The pause that one reload causes, with a state of this many bytes.
    Reload(usize),
    /// Makes this many more small actors, calls each once, and keeps them.
    Idle { count: usize, hibernates: bool },
    /// Something that only a hackable plugin does, or pays for.
    Hack(Hack),
    /// One request, of many that come over 64 connections.
    Server(Served),
    /// The 99th percentile of messages to an actor, while this many of another plugin spin.
    Beside { spinning: usize, is_sent: bool },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Call {
    Add,
    /// A string of this many bytes, there and back.
    Echo(usize),
    Policy,
    /// The policy over a list of this many requests.
    Batch(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Interface {
    Typed,
    Json,
    Async,
    /// From another Hanki module, which has it from `load!`.
    Module,
    /// The same, from `require!`.
    Required,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Served {
    /// A function that gives back a string of this many bytes.
    Function(usize),
    /// The same request, given back by bare `axum`.
    Echo(usize),
    /// A message that changes one of this many durable actors.
    Actors { keys: usize, is_idempotent: bool },
    /// No request: such a message from each of 64 tasks of a Rust host, to an actor of its own.
    Tasks,
    /// No request: one synced SQLite commit.
    Commit,
}

/// All but the last are on the `markdown` plugin.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Hack {
    Eval,
    Set,
    Render {
        is_hackable: bool,
    },
    /// The `recursion` program, with a hook in each function.
    Hooked,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Load {
    Uncached,
    /// With a cache on disk, in the scratch directory.
    Cached,
    /// In a host that has loaded the source before one function was changed.
    Edited,
    /// As `Uncached` and `Edited`, with no first tier, as for a plugin that has effects or actors.
    Optimised,
    EditedOptimised,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub wall_seconds: f64,
    /// Of all the process's threads.
    pub cpu_seconds: f64,
    /// The last answer, as `{:?}` writes it.
    pub answer: String,
}

/// Does a job the given number of times.
pub type Work = Box<dyn FnMut(u64) -> Result<Sample>>;

/// A contestant's `main`.
pub fn serve(prepare: impl FnOnce(Job, &Path) -> Result<Work>) -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (job, scratch) = arguments.next().zip(arguments.next()).context("expected a job and a scratch directory")?;
    let mut work = prepare(serde_json::from_str(&job)?, Path::new(&scratch))?;
    for line in stdin().lines() {
        println!("{}", serde_json::to_string(&work(line?.parse()?)?)?);
    }
    Ok(())
}

/// Work whose whole loop is the contestant's own.
pub fn timed<T: Debug>(mut run: impl FnMut(u64) -> Result<T> + 'static) -> Work {
    Box::new(move |times| {
        let (cpu, wall) = (ProcessTime::now(), Instant::now());
        let answer = run(times)?;
        let (wall_seconds, cpu_seconds) = (wall.elapsed().as_secs_f64(), cpu.elapsed().as_secs_f64());
        Ok(Sample { wall_seconds, cpu_seconds, answer: format!("{answer:?}") })
    })
}

/// Work that is one step, over and over.
pub fn repeated<T: Debug>(mut step: impl FnMut() -> Result<T> + 'static) -> Work {
    timed(move |times| repeat(times, &mut step))
}

/// Gives the last of `times` answers.
pub fn repeat<T>(times: u64, mut step: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 1..times {
        black_box(step()?);
    }
    step()
}

/// Has a plugin call its host `times` times, in calls of up to 1,000 each. Gives the length of one reply.
pub fn look_up(times: u64, mut call: impl FnMut(i64) -> Result<i64>) -> Result<i64> {
    let counts = (0..times).step_by(1000).map(|done| (times - done).min(1000) as i64);
    Ok(counts.map(&mut call).sum::<Result<i64>>()? / times as i64)
}

/// An answer, with what gave it. Dropping a host is no part of the time to its first answer.
pub struct FirstAnswer<H>(pub String, pub H);

impl<H> Debug for FirstAnswer<H> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

pub fn benches_directory() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the harness lies in benches/")
}

/// A file under `programs/`.
pub fn program(path: &str) -> PathBuf {
    benches_directory().join("programs").join(path)
}

/// One of the plugins that the driver built from `programs/guests`.
pub fn guest(name: &str) -> PathBuf {
    benches_directory().join(format!("target/programs/wasm32-unknown-unknown/release/examples/{name}.wasm"))
}
