//! `hanki check` and `hanki meta`, and what the other commands that run nothing share with them.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result};
use hanki::compiler::{Checked, Diagnostics, Purpose};
use hanki::{Module, ModuleLoadError};

use crate::options::{Libraries, host};
use crate::{Status, complain, progress, wit};

pub fn check(libraries: &Libraries, file: &Path, against: Option<&str>) -> Result<Status> {
    let module = libraries.paths.iter().fold(host()?.plugin::<Module>(), hanki::Builder::lib_path);
    let manifest = if is_wasm(file) {
        module.compile(file)?;
        None
    } else {
        let checked = checked(libraries, file, Purpose::Module)?;
        progress::compiling(file).in_scope(|| checked.verify())?;
        show(checked.warnings());
        against.map(|_| checked.manifest())
    };
    let Some(against) = against else { return Ok(Status::Success) };
    let (other, name) = match against.rsplit_once(':').filter(|_| !wit::is_wit(against.as_ref())) {
        Some((other, name)) => (Path::new(other), Some(name)),
        None => (Path::new(against), None),
    };
    let mismatches = if wit::is_wit(other) {
        let world = wit::world(other, name)?;
        let found = match manifest {
            Some(manifest) => world.mismatches(&manifest),
            None => world.mismatches_of_component(&fs::read(file)?)?,
        };
        found.into_iter().map(|(name, why)| format!("`{name}` does not match: in {}, {why}", file.display())).collect()
    } else {
        let name = name.context("--against takes FILE:TRAIT, such as host.hk:Greeter, or a .wit file")?;
        match module.against(checked(libraries, other, Purpose::Module)?.interface(name)?).compile(file) {
            Err(mismatch @ ModuleLoadError::IncompatibleInterface(..)) => vec![mismatch.to_string()],
            other => other.map(|_| Vec::new())?,
        }
    };
    mismatches.iter().for_each(|mismatch| complain(format_args!("error: {}", hanki::printable(mismatch))));
    Ok(if mismatches.is_empty() { Status::Success } else { Status::Failed })
}

pub fn meta(libraries: &Libraries, file: &Path, as_json: bool) -> Result<Status> {
    let host = hanki::Host::new()?;
    let description = progress::compiling(file).in_scope(|| hanki::describe(&host, file, &libraries.paths))?;
    let text = if as_json { serde_json::to_string_pretty(&description)? + "\n" } else { description.to_string() };
    // JSON escapes most control characters itself, and only a terminal is spared the rest.
    let is_verbatim = as_json && !io::stdout().is_terminal();
    write!(io::stdout(), "{}", if is_verbatim { (&text).into() } else { hanki::printable(&text) })?;
    Ok(Status::Success)
}

pub fn checked(libraries: &Libraries, file: &Path, purpose: Purpose) -> Result<Checked> {
    let _shown = progress::compiling(file);
    Ok(hanki::check(&hanki::Host::new()?, file, &libraries.paths, purpose)?)
}

/// Draws errors or warnings on standard error.
pub fn show(diagnostics: &Diagnostics) {
    if !diagnostics.is_empty() {
        let variable = |name| std::env::var_os(name).unwrap_or_default();
        let in_colour = io::stderr().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb";
        complain(diagnostics.render(in_colour));
    }
}

/// Only a regular file is looked into, since reading a pipe would use it up.
pub fn is_wasm(file: &Path) -> bool {
    let mut magic = [0; 4];
    file.is_file()
        && File::open(file).and_then(|mut opened| opened.read_exact(&mut magic)).is_ok()
        && hanki::abi::is_wasm(&magic)
}
