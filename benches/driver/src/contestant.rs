//! Builds the contestants, and talks to one that is running.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use harness::{Job, Sample, benches_directory};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Contestant {
    Hanki,
    Floor,
    Extism,
    /// Luau with its interrupt, which a time limit needs
    Luau,
    /// Luau without it
    LuauUnlimited,
    Erlang,
}

impl Contestant {
    pub fn label(self) -> &'static str {
        match self {
            Self::Hanki => "Hanki",
            Self::Floor => "floor",
            Self::Extism => "Extism",
            Self::Luau => "Luau",
            Self::LuauUnlimited => "Luau, no interrupt",
            Self::Erlang => "Erlang",
        }
    }

    fn executable(self) -> PathBuf {
        benches_directory().join(match self {
            Self::Hanki => "target/release/contestant-hanki",
            Self::Floor => "target/release/contestant-floor",
            Self::Extism => "target/extism/release/contestant-extism",
            Self::Luau | Self::LuauUnlimited => "target/release/contestant-luau",
            Self::Erlang => "contestants/erlang/contestant.escript",
        })
    }
}

pub fn build(contestants: &[Contestant]) -> Result<()> {
    use Contestant::*;
    let any = |wanted: &[Contestant]| wanted.iter().any(|one| contestants.contains(one));
    if any(&[Hanki, Floor]) {
        // Always both: alone, each would choose other features, and so build Wasmtime again.
        cargo_build(Command::new("cargo"), "--target-dir target -p contestant-hanki -p contestant-floor")?;
    }
    if any(&[Luau, LuauUnlimited]) {
        cargo_build(Command::new("cargo"), "--target-dir target -p contestant-luau")?;
    }
    if any(&[Extism]) {
        cargo_build(Command::new("cargo"), "--target-dir target/extism --manifest-path contestants/extism/Cargo.toml")?;
    }
    if any(&[Floor, Extism]) {
        let arguments = "--manifest-path programs/Cargo.toml --examples --target wasm32-unknown-unknown";
        let guest_cargo = Command::new(benches_directory().join("../scripts/guest-cargo"));
        cargo_build(guest_cargo, &format!("--target-dir target/programs {arguments}"))?;
    }
    if any(&[Erlang]) && !erlang().join("bin/escript").exists() {
        let mut install = Command::new("micromamba");
        install.args(["create", "-q", "-y", "-c", "conda-forge", "erlang=29", "-p"]).arg(erlang());
        ensure!(install.status().context("cannot run micromamba to fetch Erlang")?.success(), "cannot fetch Erlang");
    }
    Ok(())
}

fn erlang() -> PathBuf {
    benches_directory().join("target/erlang")
}

fn cargo_build(mut cargo: Command, arguments: &str) -> Result<()> {
    // `cargo run` describes the driver in these. Build scripts that watch them (ring's does) would run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_MANIFEST_", "CARGO_PKG_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(benches_directory()).args(["build", "--release"]).args(arguments.split(' '));
    let status = cargo.status().with_context(|| format!("cannot run {:?}", cargo.get_program()))?;
    ensure!(status.success(), "`cargo build --release {arguments}` failed");
    Ok(())
}

/// A contestant at one job.
pub struct Process {
    child: Child,
    counts: ChildStdin,
    samples: BufReader<ChildStdout>,
}

impl Process {
    pub fn start(contestant: Contestant, job: &Job, scratch: &Path) -> Result<Process> {
        let mut command = Command::new(contestant.executable());
        if contestant == Contestant::Erlang {
            command = Command::new(erlang().join("bin/escript"));
            command.arg(contestant.executable());
        }
        command.arg(serde_json::to_string(job)?).arg(scratch).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.args((contestant == Contestant::Luau).then_some("--interrupt"));
        let mut child = command.spawn().with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let (counts, samples) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        Ok(Process { child, counts, samples: BufReader::new(samples) })
    }

    pub fn sample(&mut self, times: u64) -> Result<Sample> {
        let mut line = String::new();
        let answered = writeln!(self.counts, "{times}").is_ok() && self.samples.read_line(&mut line)? > 0;
        ensure!(answered, "it ended without an answer ({})", self.child.wait()?);
        Ok(serde_json::from_str(&line)?)
    }

    /// The most memory that has been resident, in bytes.
    pub fn peak_memory(&self) -> Result<f64> {
        self.status("VmHWM")
    }

    /// What is resident now, and its page tables, in bytes.
    pub fn memory(&self) -> Result<f64> {
        Ok(self.status("VmRSS")? + self.status("VmPTE")?)
    }

    fn status(&self, name: &str) -> Result<f64> {
        let size = crate::machine::proc_field(&format!("{}/status", self.child.id()), name);
        Ok(size.context("memory is read from Linux's /proc")?.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the process has ended already.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
