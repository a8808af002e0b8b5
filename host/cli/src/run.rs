//! `hanki run`.

use std::path::Path;

use anyhow::Result;
use hanki::Ending;

use crate::options::{Sandbox, host};
use crate::{Status, complain};

pub fn run(is_sandboxed: bool, sandbox: &Sandbox, file: &Path, arguments: Vec<String>) -> Result<Status> {
    let program = host()?.program().terminal();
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
