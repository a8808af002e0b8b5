//! `hanki run`.

use std::path::Path;

use anyhow::{Context, Result};
use hanki::{Builder, Watcher};

use crate::options::{Sandbox, Shares, host};
use crate::{Status, complain};

pub fn run(
    is_sandboxed: bool,
    watch: bool,
    hackable: Option<hanki::Hackable>,
    sandbox: &Sandbox,
    shares: &Shares,
    file: &Path,
    arguments: Vec<String>,
) -> Result<Status> {
    let host = host()?;
    let watcher = watch.then(|| Watcher::new(complain)).transpose().context("cannot watch files")?;
    let prepared = |builder: Builder<_>| watcher.iter().fold(builder.terminal(), Builder::watch);
    // A shared module is a plugin like any other, and never has the program's authority.
    let shared = shares.load(sandbox.apply(prepared(host.plugin())))?;
    let program = shared.iter().fold(prepared(host.program().hackable(hackable)), Builder::share);
    let program = sandbox.apply(if is_sandboxed { program } else { program.trusted() });
    Ok(Status::of_program(program.run(file, arguments)?))
}
