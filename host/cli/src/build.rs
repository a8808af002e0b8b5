//! `hanki build`.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use hanki::compiler::{BuildOptions, Purpose, Target};

use crate::options::{Hackable, Sandbox};
use crate::source::{checked, is_wasm, show};
use crate::standalone::Terms;
use crate::{Status, executable, progress};

/// One byte more than a host loads, so that it is the host that refuses a larger file.
const MOST_READ: u64 = hanki::abi::MAX_COMPONENT_BYTES as u64 + 1;

#[derive(Args)]
pub struct Build {
    /// A .hk file; a core module made with wit-bindgen; or, with --exe, a built program
    file: PathBuf,
    /// Where to write it [default: FILE with .wasm, or with no ending for --exe]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// Make an executable that needs nothing installed, with its grants and limits fixed now
    #[arg(long)]
    exe: bool,
    /// Make a WASI 0.2 command, for hosts that do not know Hanki
    #[arg(long, conflicts_with_all = ["exe", "hackable"])]
    wasi: bool,
    /// Give the executable only what is granted, and limit its time and memory
    #[arg(long = "sandbox")]
    is_sandboxed: bool,
    #[command(flatten)]
    hackable: Hackable,
    #[command(flatten)]
    sandbox: Sandbox,
}

impl Build {
    pub fn run(self) -> Result<Status> {
        ensure!(
            self.exe || !(self.is_sandboxed || self.sandbox.grants_or_limits()),
            "--sandbox, grants and limits need --exe: a component has none, and gets them from whoever runs it"
        );
        let (output, component) = (self.output()?, self.component()?);
        let (content, mode) = if self.exe {
            let name = self.file.file_name().unwrap_or_default().display().to_string();
            let terms = Terms { name, is_sandboxed: self.is_sandboxed, sandbox: self.sandbox };
            let _shown = progress::compiling(&self.file);
            (executable::make(component, &terms)?, 0o777)
        } else {
            (component, 0o666)
        };
        replace(&output, &content, mode).with_context(|| format!("cannot write {}", output.display()))?;
        Ok(Status::Success)
    }

    fn output(&self) -> Result<PathBuf> {
        let Build { file, output, exe, .. } = self;
        let output = output.clone().unwrap_or_else(|| file.with_extension(if *exe { "" } else { "wasm" }));
        let is_input = file.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|output| output == input));
        ensure!(!is_input, "the output would overwrite {}; name another with -o", file.display());
        let shown = output.display();
        ensure!(
            output.extension().is_none_or(|ending| ending != "hk"),
            "{shown} names a source file; name another with -o"
        );
        ensure!(!output.is_dir(), "{shown} is a directory; name a file with -o");
        Ok(output)
    }

    fn component(&self) -> Result<Vec<u8>> {
        if is_wasm(&self.file) {
            return self.wrapped().with_context(|| format!("cannot make a component of {}", self.file.display()));
        }
        let checked = checked(&self.sandbox.libraries, &self.file, Purpose::Module)?;
        let mut options = BuildOptions { hackable: self.hackable.mode, ..BuildOptions::default() };
        if self.exe {
            options.target = Target::Hosted { typed: Vec::new(), wire: Vec::new(), main: true };
            options.check_leaks = std::env::var_os("HANKI_CHECK_LEAKS").is_some_and(|value| value == "1");
        } else if self.wasi {
            options.target = Target::Wasi;
        }
        let built = progress::compiling(&self.file).in_scope(|| checked.build(&options))?;
        show(checked.warnings());
        Ok(built.component)
    }

    fn wrapped(&self) -> Result<Vec<u8>> {
        ensure!(!self.wasi && self.hackable.mode.is_none(), "--wasi and --hackable need Hanki source");
        let mut bytes = Vec::new();
        File::open(&self.file)?.take(MOST_READ).read_to_end(&mut bytes)?;
        if !wasmparser::Parser::is_core_wasm(&bytes) {
            ensure!(self.exe, "it is one already");
            return Ok(bytes);
        }
        wit_component::ComponentEncoder::default().validate(true).module(&bytes)?.encode()
    }
}

/// Writes a file whole or not at all, so that a host that is watching it never loads half.
fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, content);
    }
    // A link stays, and what it leads to is replaced.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    draft.write_all(content)?;
    Ok(draft.persist(path).map(drop)?)
}
