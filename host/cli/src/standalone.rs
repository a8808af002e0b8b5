//! The start of an executable that `hanki build --exe` made.
//!
//! One is a copy of `hanki` or of `hanki-runner`, then a line of JSON that is its [`Terms`], then its program as machine
//! code. The last bytes of [`MARK`] in that copy say where the line starts.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use hanki::{HostBuilder, Origin};
use serde::{Deserialize, Serialize};

use crate::options::Sandbox;
use crate::status::Status;

/// How many bytes at the end of the mark are an offset in the file, little-endian. They are 0 in a copy with no program.
pub const OFFSET_BYTES: usize = 8;

/// It names the build, so that a runner from another is never paired with machine code from this one.
static MARK: [u8; 80] = {
    let (mut mark, kind, build) = ([0; 80], b"hanki executable 1, of build ", hanki::__private::BUILD.as_bytes());
    let (start, rest) = mark.split_at_mut(kind.len());
    start.copy_from_slice(kind);
    assert!(build.len() + OFFSET_BYTES <= rest.len());
    rest.split_at_mut(build.len()).0.copy_from_slice(build);
    mark
};

/// What was fixed when the executable was built.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Terms {
    /// What messages call the program.
    pub name: String,
    pub is_sandboxed: bool,
    pub sandbox: Sandbox,
}

/// The mark as this process's file has it, which may not be as it was compiled.
pub fn mark() -> [u8; 80] {
    // SAFETY: it is a reference to a static, so it is valid and aligned.
    unsafe { std::ptr::read_volatile(&MARK) }
}

/// Runs the program that this executable holds. `None` if it holds none.
pub fn start(host: impl FnOnce() -> HostBuilder) -> Option<ExitCode> {
    let offset = u64::from_le_bytes(*mark().last_chunk()?);
    (offset != 0).then(|| run(host(), offset).unwrap_or_else(Status::of_error).into())
}

fn run(host: HostBuilder, offset: u64) -> Result<Status> {
    let path = std::env::current_exe().and_then(|path| path.canonicalize()).context("cannot find this executable")?;
    let (Terms { name, is_sandboxed, mut sandbox }, code) =
        read(&path, offset).with_context(|| format!("cannot read the program in {}", path.display()))?;
    let arguments = std::env::args_os().skip(1).map(|argument| argument.into_string());
    let arguments = arguments.collect::<Result<_, _>>().map_err(|odd| anyhow!("the argument {odd:?} is not UTF-8"))?;
    let directory = path.parent().unwrap_or(&path);
    // Libraries travel with the executable, or else are where `hanki run` would look.
    for library in sandbox.libraries.paths.iter_mut().filter(|library| directory.join(library).is_dir()) {
        *library = directory.join(&library);
    }
    let program = host.build()?.program().terminal();
    let program = sandbox.apply(if is_sandboxed { program } else { program.trusted() });
    // SAFETY: the bytes are part of this executable, and whoever can change them can change all its other code too.
    let origin = unsafe { Origin::precompiled(&name, code) };
    Ok(Status::of_program(program.run(origin.in_directory(directory), arguments)?))
}

fn read(path: &Path, offset: u64) -> Result<(Terms, Vec<u8>)> {
    let (mut file, mut line, mut code) = (BufReader::new(File::open(path)?), String::new(), Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.read_line(&mut line)?;
    file.read_to_end(&mut code)?;
    Ok((serde_json::from_str(&line).context("the file is cut short or damaged")?, code))
}
