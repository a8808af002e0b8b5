//! `hanki run`.

use std::path::Path;

use anyhow::Result;
use hanki::{Builder, Ending};

use crate::options::{Sandbox, Shares, host};
use crate::{Status, complain};

pub fn run(
    is_sandboxed: bool,
    sandbox: &Sandbox,
    shares: &Shares,
    file: &Path,
    arguments: Vec<String>,
) -> Result<Status> {
    let host = host()?;
    // A shared module is a plugin like any other, and never has the program's authority.
    let shared = shares.load(sandbox.apply(host.plugin().terminal()))?;
    let program = shared.iter().fold(host.program().terminal(), Builder::share);
    let program = sandbox.apply(if is_sandboxed { program } else { program.trusted() });
    Ok(match program.run(file, arguments)? {
        // The system keeps only a byte, and would make a success of 256.
        Ending::Exited(status) => Status::Chosen(status.try_into().unwrap_or(u8::MAX)),
        Ending::Threw(thrown) => {
            complain(format_args!("error: uncaught throw: {thrown}"));
            Status::Failed
        }
        Ending::Faulted(report) => {
            complain(format_args!("fault: {report}"));
            Status::Faulted
        }
    })
}
