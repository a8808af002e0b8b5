//! The `hanki` executable.

mod call;
mod new;
mod options;
mod run;
mod source;
mod test;
mod upgrades;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use options::{Libraries, Sandbox, Shares};

/// Runs Hanki programs and plugins in a WebAssembly sandbox.
#[derive(Parser)]
#[command(name = "hanki", version, after_help = EXIT_STATUS)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

const EXIT_STATUS: &str = "Exit status: 0 success; 1 an uncaught throw, a failed test or a failed --against or --upgrades; \
    2 wrong usage, or input that cannot be read or compiled; 3 a fault.";

#[derive(Subcommand)]
enum Command {
    /// Run the `main!` of a .hk file or a built .wasm, or a wasi:cli command
    Run {
        /// Give the program only what is granted, and limit its time and memory
        #[arg(long = "sandbox")]
        is_sandboxed: bool,
        /// Reload each loaded module when its source is saved
        #[arg(long)]
        watch: bool,
        #[command(flatten)]
        sandbox: Sandbox,
        #[command(flatten)]
        shares: Shares,
        file: PathBuf,
        /// What `sys.args!()` gives
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Call one exported function, always sandboxed, and print its result as JSON
    Call {
        #[command(flatten)]
        sandbox: Sandbox,
        #[command(flatten)]
        shares: Shares,
        file: PathBuf,
        /// The function, or `-` to answer each input line `["name", arguments…]`
        name: String,
        /// One JSON value for each argument
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        arguments: Vec<String>,
    },
    /// Report errors without running anything
    Check {
        #[command(flatten)]
        libraries: Libraries,
        file: PathBuf,
        /// Also match the file against a host's trait
        #[arg(long, value_name = "FILE:TRAIT")]
        against: Option<String>,
        /// Also say whether a reload from OLD would keep its state, and what more this version asks for
        #[arg(long, value_name = "OLD")]
        upgrades: Option<PathBuf>,
    },
    /// Run tests and doctests, sandboxed
    Test {
        #[command(flatten)]
        sandbox: Sandbox,
        #[command(flatten)]
        shares: Shares,
        /// Files, or directories to look through
        #[arg(default_value = ".")]
        paths: Vec<PathBuf>,
    },
    /// Build a component from a .hk file, or from a core module made with wit-bindgen
    Build {
        #[command(flatten)]
        libraries: Libraries,
        file: PathBuf,
        /// Where to write it [default: FILE with .wasm]
        #[arg(short, long, value_name = "OUT")]
        output: Option<PathBuf>,
    },
    /// Print the WIT world of a trait, or of the module
    Wit {
        #[command(flatten)]
        libraries: Libraries,
        file: PathBuf,
        #[arg(value_name = "TRAIT")]
        interface: Option<String>,
    },
    /// Make a folder with a program, a plugin and a test
    New { name: PathBuf },
}

/// How a command ended. An error from one is `Refused`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success,
    Failed,
    Refused,
    Faulted,
    /// What a program gave `sys.exit!`.
    Chosen(u8),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Run { is_sandboxed, watch, sandbox, shares, file, arguments } => {
            run::run(is_sandboxed, watch, &sandbox, &shares, &file, arguments)
        }
        Command::Call { sandbox, shares, file, name, arguments } => {
            call::call(&sandbox, &shares, &file, &name, &arguments)
        }
        Command::Check { libraries, file, against, upgrades } => source::check(&libraries, &file, against.as_deref())
            .and_then(|status| match upgrades {
                Some(old) => Ok(status.max(upgrades::check(&libraries, &file, &old)?)),
                None => Ok(status),
            }),
        Command::Test { sandbox, shares, paths } => test::test(&sandbox, &shares, &paths),
        Command::Build { libraries, file, output } => source::build(&libraries, &file, output),
        Command::Wit { libraries, file, interface } => source::wit(&libraries, &file, interface.as_deref()),
        Command::New { name } => new::new(&name),
    };
    ExitCode::from(match outcome.unwrap_or_else(report) {
        Status::Success => 0,
        Status::Failed => 1,
        Status::Refused => 2,
        Status::Faulted => 3,
        Status::Chosen(status) => status,
    })
}

fn report(error: anyhow::Error) -> Status {
    let rejected = match error.downcast_ref() {
        Some(hanki::CheckError::Rejected(diagnostics)) => Some(diagnostics),
        _ => error.downcast_ref(),
    };
    match (rejected, error.downcast_ref::<std::io::Error>()) {
        (Some(diagnostics), _) => source::show(diagnostics),
        // Whoever was reading has had enough, as `head` does.
        (_, Some(error)) if error.kind() == std::io::ErrorKind::BrokenPipe => return Status::Chosen(141),
        _ => complain(format_args!("error: {}", hanki::printable(&format!("{error:#}")))),
    }
    Status::Refused
}

/// Writes a line to standard error. Unlike `eprintln!`, it does not panic if that is closed.
fn complain(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "{message}");
}
