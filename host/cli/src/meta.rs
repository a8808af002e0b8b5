//! `hanki meta`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::Result;

use crate::options::Libraries;
use crate::{Status, progress};

pub fn meta(libraries: &Libraries, file: &Path, as_json: bool) -> Result<Status> {
    let host = hanki::Host::new()?;
    let description = progress::compiling(file).in_scope(|| hanki::describe(&host, file, &libraries.paths))?;
    let text = if as_json { serde_json::to_string_pretty(&description)? + "\n" } else { description.to_string() };
    // JSON escapes most control characters itself, and only a terminal is spared the rest.
    let is_verbatim = as_json && !io::stdout().is_terminal();
    write!(io::stdout(), "{}", if is_verbatim { (&text).into() } else { hanki::printable(&text) })?;
    Ok(Status::Success)
}
