//! Reading and checking a file, for the commands that run nothing.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::Result;
use hanki::compiler::{Checked, Diagnostics, Purpose};

use crate::options::Libraries;
use crate::{complain, progress};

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
