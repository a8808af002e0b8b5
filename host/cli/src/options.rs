//! The flags that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use hanki::{Builder, Host, Module};
use serde::{Deserialize, Serialize};

#[derive(Args, Default, PartialEq, Serialize, Deserialize)]
pub struct Libraries {
    /// Another directory for `use` and `module.load!` to look in
    #[arg(id = "lib-path", long = "lib-path", value_name = "DIR", value_parser = directory)]
    pub paths: Vec<PathBuf>,
}

#[derive(Args, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sandbox {
    #[command(flatten)]
    pub libraries: Libraries,
    /// Allow reading that directory tree, or that one file
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    allow_read: Vec<PathBuf>,
    /// Allow reading and writing there
    #[arg(long, value_name = "PATH", help_heading = "Grants")]
    allow_write: Vec<PathBuf>,
    /// Allow outgoing HTTP, HTTPS and TCP; *.example.com covers subdomains
    #[arg(long, value_name = "HOST[:PORT]", help_heading = "Grants")]
    allow_net: Vec<String>,
    /// Allow reading one environment variable
    #[arg(long, value_name = "NAME", help_heading = "Grants")]
    allow_env: Vec<String>,
    /// Time for a call or a program, such as 500ms or 2m, or none [default: 5s; 60s for a sandboxed program]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Limits")]
    timeout: Option<Timeout>,
    /// Memory, such as 64MiB, or none [default: 64MiB; 256MiB for a sandboxed program]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Limits")]
    memory: Option<u64>,
    /// How much files may grow, or none [default: 256MiB; 1GiB for a sandboxed program]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Limits")]
    disk: Option<u64>,
    /// Modules loaded at once [default: 256; 2048 for a sandboxed program]
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    instances: Option<u64>,
    /// Open connections [default: 64; 256 for a sandboxed program]
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    connections: Option<u64>,
}

#[derive(Args)]
pub struct Hackable {
    /// Keep the source, so that `reflect` can list, evaluate and replace; with =read, not replace
    #[arg(id = "hackable", long = "hackable", value_name = "read", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "full", value_parser = hackable)]
    pub mode: Option<hanki::Hackable>,
}

#[derive(Args)]
pub struct Shares {
    /// A module whose functions meet `extern`s
    #[arg(long = "share", value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Timeout {
    limit: Option<Duration>,
}

pub fn host() -> Result<Host> {
    Ok(Host::builder().default_disk_cache().build()?)
}

impl Sandbox {
    /// Adds the flags to a builder that has the command's defaults.
    pub fn apply(&self, builder: Builder<Module>) -> Builder<Module> {
        let builder = self.libraries.paths.iter().fold(builder.allow_load_beside(), Builder::lib_path);
        let builder = self.allow_read.iter().fold(builder, Builder::allow_read);
        let builder = self.allow_write.iter().fold(builder, Builder::allow_write);
        let builder = self.allow_net.iter().fold(builder, Builder::allow_net);
        let builder = self.allow_env.iter().fold(builder, Builder::allow_env);
        let builder = self.timeout.iter().fold(builder, |builder, timeout| builder.timeout(timeout.limit));
        let builder = self.memory.into_iter().fold(builder, Builder::memory);
        let builder = self.disk.into_iter().fold(builder, Builder::disk);
        let builder = self.instances.into_iter().fold(builder, Builder::instances);
        self.connections.into_iter().fold(builder, Builder::connections)
    }

    /// Whether any flag was given but `--lib-path`.
    pub fn grants_or_limits(&self) -> bool {
        *self != Sandbox { libraries: Libraries { paths: self.libraries.paths.clone() }, ..Sandbox::default() }
    }

    /// Refuses hosts and variables that could be granted nowhere, by starting an empty module with them.
    pub fn check_names(&self, host: &Host) -> Result<()> {
        let names =
            Sandbox { allow_net: self.allow_net.clone(), allow_env: self.allow_env.clone(), ..Sandbox::default() };
        Ok(names.apply(host.plugin()).load_source("the program", "# Nothing.").map(drop)?)
    }
}

impl Shares {
    /// Loads each shared module as the builder stands, so that it has the same grants and those shared before it.
    pub fn load(&self, builder: Builder<Module>) -> Result<Vec<Module>> {
        let mut loaded = Vec::new();
        for file in &self.files {
            loaded.push(loaded.iter().fold(builder.clone(), Builder::share).load(file)?);
        }
        Ok(loaded)
    }

    pub fn apply(&self, builder: Builder<Module>) -> Result<Builder<Module>> {
        Ok(self.load(builder.clone())?.iter().fold(builder, Builder::share))
    }
}

fn directory(text: &str) -> Result<PathBuf> {
    ensure!(Path::new(text).is_dir(), "there is no such directory");
    Ok(text.into())
}

fn hackable(text: &str) -> Result<hanki::Hackable> {
    ensure!(text == "full" || text == "read", "write --hackable, or --hackable=read");
    Ok(if text == "read" { hanki::Hackable::Read } else { hanki::Hackable::Full })
}

fn time(text: &str) -> Result<Timeout> {
    let units = [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("min", 60.0), ("h", 3600.0)];
    let timeout = quantity(text, &units).and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    ensure!(
        timeout.is_some() || text == "none",
        "write a time above 0 with its unit, such as 500ms, 5s or 2m, or none"
    );
    Ok(Timeout { limit: timeout })
}

pub fn size(text: &str) -> Result<u64> {
    let (binary, decimal) = (|power| 1024f64.powi(power), |power| 1000f64.powi(power));
    let units = [
        ("b", 1.0),
        ("kib", binary(1)),
        ("mib", binary(2)),
        ("gib", binary(3)),
        ("tib", binary(4)),
        ("kb", decimal(1)),
        ("mb", decimal(2)),
        ("gb", decimal(3)),
    ];
    let bytes = quantity(text, &units).map(|bytes| bytes as u64).or((text == "0").then_some(0));
    ensure!(bytes.is_some() || text == "none", "write a size with its unit, such as 512KiB, 64MiB or 1GiB, or none");
    Ok(bytes.unwrap_or(u64::MAX))
}

/// A number above 0 and one of the units, in any case.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic())?);
    let (_, scale) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    number.trim().parse::<f64>().ok().filter(|&number| number > 0.0).map(|number| number * scale)
}
