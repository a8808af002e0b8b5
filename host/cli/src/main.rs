//! The `hanki` executable.

mod build;
mod call;
mod check;
mod client;
mod executable;
mod meta;
mod new;
mod options;
mod progress;
mod repl;
mod run;
mod serve;
mod source;
mod standalone;
mod status;
mod test;
mod upgrades;
mod wit;

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use options::{Libraries, Sandbox, Shares};
use status::{Status, complain};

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
        hackable: options::Hackable,
        #[command(flatten)]
        sandbox: Sandbox,
        #[command(flatten)]
        shares: Shares,
        /// The program
        file: PathBuf,
        /// What `sys.args!()` gives, after `--`
        #[arg(last = true)]
        arguments: Vec<String>,
    },
    /// Call one exported function, always sandboxed, and print its result as JSON
    Call {
        #[command(flatten)]
        sandbox: Sandbox,
        #[command(flatten)]
        shares: Shares,
        /// A .hk file, or a component from any language
        file: PathBuf,
        /// The function, or `-` to answer each input line `["name", arguments…]`
        name: String,
        /// One JSON value for each argument
        #[arg(value_name = "JSON", allow_negative_numbers = true)]
        arguments: Vec<String>,
        #[command(flatten)]
        remote: client::Remote,
    },
    /// Open a hackable, sandboxed prompt in a module's scope
    Repl {
        #[command(flatten)]
        sandbox: Sandbox,
        #[command(flatten)]
        shares: Shares,
        /// A .hk file, or a component built with --hackable
        file: Option<PathBuf>,
    },
    /// Report errors without running anything
    Check {
        #[command(flatten)]
        libraries: Libraries,
        /// A .hk file, or a component from any language
        file: PathBuf,
        /// Also match the file against a host's trait, or against a world: FILE.wit, or FILE.wit:WORLD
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
    /// Build a component, a standalone executable or a WASI command
    Build(build::Build),
    /// Print the WIT world of a trait or a module; or, given WIT, the Hanki that a plugin starts from
    Wit {
        #[command(flatten)]
        libraries: Libraries,
        /// A .hk file or a component; or a .wit file or a directory of them
        file: PathBuf,
        /// A trait of the .hk file, or a world of the WIT
        #[arg(value_name = "TRAIT")]
        interface: Option<String>,
    },
    /// Show what a plugin imports, exports and keeps as state, without running it
    Meta {
        #[command(flatten)]
        libraries: Libraries,
        /// A .hk file, or a component from any language
        file: PathBuf,
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Make a folder with a program, a plugin and a test
    New {
        /// The folder, which must be empty or missing
        name: PathBuf,
    },
    #[command(flatten)]
    Server(serve::Command),
}

fn main() -> ExitCode {
    if let Some(status) = standalone::start(|| hanki::Host::builder().default_disk_cache()) {
        return status;
    }
    let command = Arguments::parse_from(arguments()).command;
    // The server keeps a log instead.
    if std::env::args_os().nth(1).is_some_and(|name| name != "serve") {
        progress::show();
    }
    let outcome = match command {
        Command::Run { is_sandboxed, watch, hackable, sandbox, shares, file, arguments } => {
            run::run(is_sandboxed, watch, hackable.mode, &sandbox, &shares, &file, arguments)
        }
        Command::Call { remote, file, name, arguments, .. } if remote.server.is_some() => {
            remote.call(&file, &name, &arguments)
        }
        Command::Call { sandbox, shares, file, name, arguments, .. } => {
            call::call(&sandbox, &shares, &file, &name, &arguments)
        }
        Command::Repl { sandbox, shares, file } => repl::repl(&sandbox, &shares, file.as_deref()),
        Command::Check { libraries, file, against, upgrades } => check::check(&libraries, &file, against.as_deref())
            .and_then(|status| match upgrades {
                Some(old) => Ok(status.max(upgrades::check(&libraries, &file, &old)?)),
                None => Ok(status),
            }),
        Command::Test { sandbox, shares, paths } => test::test(&sandbox, &shares, &paths),
        Command::Build(build) => build.run(),
        Command::Wit { libraries, file, interface } => wit::wit(&libraries, &file, interface.as_deref()),
        Command::Meta { libraries, file, json } => meta::meta(&libraries, &file, json),
        Command::Completions { shell } => completions(shell),
        Command::New { name } => new::new(&name),
        Command::Server(command) => command.run(),
    };
    outcome.unwrap_or_else(report).into()
}

/// Clap would take a number such as `-1e-5` for flags. With a space before it, it is the same JSON.
fn arguments() -> impl Iterator<Item = OsString> {
    let is_call = std::env::args_os().nth(1).is_some_and(|command| command == "call");
    std::env::args_os().map(move |argument| match argument.as_encoded_bytes() {
        [b'-', b'0'..=b'9', rest @ ..] if is_call && (rest.contains(&b'e') || rest.contains(&b'E')) => {
            OsString::from_iter([" ".into(), argument])
        }
        _ => argument,
    })
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<Status> {
    // Given the output itself, it would panic when that is closed.
    let mut script = Vec::new();
    let all = Arguments::command();
    // It would offer hidden commands too.
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("hanki").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments()).subcommands(shown);
    clap_complete::generate(shell, &mut command, "hanki", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Status::Success)
}

fn report(error: anyhow::Error) -> Status {
    let rejected = match error.downcast_ref() {
        Some(hanki::CheckError::Rejected(diagnostics)) => Some(diagnostics),
        _ => error.downcast_ref(),
    };
    let Some(diagnostics) = rejected else { return Status::of_error(error) };
    source::show(diagnostics);
    Status::Refused
}
