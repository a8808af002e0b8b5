//! How a command ends.

use std::io::{self, Write};
use std::process::ExitCode;

use hanki::Ending;

/// An error from a command is `Refused`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Success,
    Failed,
    Refused,
    Faulted,
    /// What a program gave `sys.exit!`.
    Chosen(u8),
}

impl Status {
    /// Says why a program ended, unless that was its own choice.
    pub fn of_program(ending: Ending) -> Status {
        match ending {
            // The system keeps only a byte, and would make a success of 256.
            Ending::Exited(status) => Status::Chosen(status.try_into().unwrap_or(u8::MAX)),
            Ending::Threw(thrown) => Status::of_throw(&thrown),
            Ending::Faulted(report) => Status::of_fault(&report.to_string()),
        }
    }

    pub fn of_throw(thrown: &str) -> Status {
        complain(format_args!("error: uncaught throw: {}", hanki::printable(thrown)));
        Status::Failed
    }

    pub fn of_fault(report: &str) -> Status {
        complain(format_args!("fault: {}", hanki::printable(report)));
        Status::Faulted
    }

    pub fn of_error(error: anyhow::Error) -> Status {
        // Whoever was reading has had enough, as `head` does.
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return Status::Chosen(141);
        }
        complain(format_args!("error: {}", hanki::printable(&format!("{error:#}"))));
        Status::Refused
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> ExitCode {
        ExitCode::from(match status {
            Status::Success => 0,
            Status::Failed => 1,
            Status::Refused => 2,
            Status::Faulted => 3,
            Status::Chosen(status) => status,
        })
    }
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
pub fn complain(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}
