//! Compiling, in a child process that can be killed.
//!
//! The child reads a name and the code, and writes an error, a component and machine code, each after its length. It
//! ends when its input does, so it never outlives the server.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use hanki::compiler::{BuildOptions, Checked, Diagnostics, Purpose, Target};
use hanki::{CheckError, Host, Module, Origin};
use rustix::process::{Resource, Rlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{Code, Diagnostic, Error, Result};

/// The most memory that a child may take.
const MEMORY: u64 = 4 << 30;
/// Calls come first.
const NICENESS: i32 = 10;

/// Where code is compiled.
#[derive(Clone, Debug)]
pub enum Compiler {
    /// In this process, with no limit on time or memory: for code that the application trusts that far.
    InProcess,
    /// By this program with these arguments. It has to call [`compile_for_parent`], and be the same build of Hanki.
    Child(PathBuf, Vec<OsString>),
}

pub(crate) struct Built {
    /// What is stored. Every later release runs it.
    pub component: Vec<u8>,
    /// What [`Origin::precompiled`] takes.
    pub machine_code: Vec<u8>,
}

/// All that a [`Compiler::Child`] does.
pub fn compile_for_parent() -> io::Result<()> {
    let limit =
        |resource, most| rustix::process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) });
    // Each fails only where the process is held tighter already.
    let _ = (limit(Resource::Data, MEMORY), limit(Resource::Core, 0), rustix::process::nice(NICENESS));
    let mut input = io::stdin();
    let name = String::from_utf8(read_part(&mut input)?).map_err(io::Error::other)?;
    let code = read_part(&mut input)?;
    std::thread::spawn(move || {
        let _ = input.read(&mut [0]);
        std::process::exit(1);
    });
    let parts = match build(&Host::new()?, &name, code) {
        Ok(built) => [Vec::new(), built.component, built.machine_code],
        Err(error) => [serde_json::to_vec(&error)?, Vec::new(), Vec::new()],
    };
    let mut output = io::stdout().lock();
    for part in parts {
        output.write_all(&(part.len() as u64).to_le_bytes())?;
        output.write_all(&part)?;
    }
    output.flush()
}

impl Compiler {
    /// `code` is source or a component.
    pub(crate) async fn build(&self, host: &Host, name: String, code: &[u8], time: Duration) -> Result<Built> {
        let Compiler::Child(program, arguments) = self else {
            let (host, code) = (host.clone(), code.to_vec());
            return crate::blocking(move || build(&host, &name, code)).await;
        };
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).env_clear().stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        // Ctrl-C is for the server, which finishes what it has in hand.
        command.process_group(0).kill_on_drop(true);
        let started = crate::blocking(move || command.spawn()).await;
        let mut child =
            started.map_err(|error| Code::Overloaded.because(format!("cannot start the compiler: {error}")))?;
        let (mut input, mut output) = child.stdin.take().zip(child.stdout.take()).expect("both are piped");
        let exchange = async {
            for part in [name.as_bytes(), code] {
                input.write_u64_le(part.len() as u64).await?;
                input.write_all(part).await?;
            }
            let mut parts: [Vec<u8>; 3] = Default::default();
            for part in &mut parts {
                *part = vec![0; output.read_u64_le().await?.min(MEMORY) as usize];
                output.read_exact(part).await?;
            }
            let [error, component, machine_code] = parts;
            io::Result::Ok(if error.is_empty() {
                Ok(Built { component, machine_code })
            } else {
                Err(serde_json::from_slice(&error)?)
            })
        };
        let outcome = tokio::time::timeout(time, exchange).await;
        let _ = child.start_kill();
        let ending = child.wait().await;
        match outcome {
            Ok(Ok(built)) => built,
            Ok(Err(error)) => {
                tracing::warn!(%error, ?ending, "the compiler ended early");
                let most = MEMORY >> 30;
                Err(Code::TooLarge.because(format!("the compiler gave up; it may take at most {most} GiB of memory")))
            }
            Err(_) => Err(Code::TooLarge.because(format!(
                "compiling it takes longer than the limit of {} ms (`compile_ms`)",
                time.as_millis()
            ))),
        }
    }
}

fn build(host: &Host, name: &str, code: Vec<u8>) -> Result<Built> {
    let component = if hanki::abi::is_wasm(&code) { code } else { build_source(host, name, code)? };
    let machine_code = host.plugin::<Module>().precompile(Origin::bytes(name, component.clone()))?;
    Ok(Built { component, machine_code })
}

fn build_source(host: &Host, name: &str, source: Vec<u8>) -> Result<Vec<u8>> {
    let checked =
        hanki::check(host, Origin::bytes(name, source), &[], Purpose::Module).map_err(|error| match error {
            CheckError::Unreadable(error) => error.into(),
            CheckError::Rejected(diagnostics) => rejected(&diagnostics),
        })?;
    component_of(&checked).map_err(|diagnostics| rejected(&diagnostics))
}

/// The component that the server makes of a source. It is stored, so it has only the ways in that every release keeps.
pub fn component_of(checked: &Checked) -> Result<Vec<u8>, Diagnostics> {
    Ok(checked.build(&BuildOptions { target: Target::Stored, ..BuildOptions::default() })?.component)
}

fn rejected(diagnostics: &Diagnostics) -> Error {
    let each = diagnostics.list.iter().map(|found| Diagnostic {
        code: found.code.as_str().into(),
        message: found.message.clone(),
        line: found.location.line,
        column: found.location.column,
    });
    Error::Rejected(format!("it does not compile\n\n{diagnostics}"), each.collect())
}

fn read_part(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut part = vec![0; u64::from_le_bytes(length).min(MEMORY) as usize];
    input.read_exact(&mut part).map(|()| part)
}
