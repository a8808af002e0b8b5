//! Where a plugin's code comes from.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use hanki_abi::{Hackable, MAX_COMPONENT_BYTES, is_wasm};
use hanki_compiler::MAX_SOURCE_BYTES;
use ring::digest::{SHA256, digest};

use crate::grants::Files;
use crate::owner::Owner;
use crate::{Compiled, ModuleLoadError, text};

/// Hanki source or a built component. A path, as a string or a [`Path`], and a [`&Compiled`](Compiled) convert into one.
///
/// ```
/// use hanki::{Module, Origin};
///
/// let host = hanki::Host::new()?;
/// let answer = Origin::source("answer.hk", "pub def answer() -> int\n  42\nend");
/// let error = host.load::<Module>(answer.sha256("0".repeat(64))).unwrap_err();
/// assert!(error.to_string().contains("its SHA-256 is"));
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone)]
pub struct Origin {
    pub(crate) kind: Kind,
    pin: Option<String>,
    /// Its bytes are machine code that somebody has vouched for.
    is_precompiled: bool,
    /// For bytes: where `use` and `load!` look first.
    directory: Option<PathBuf>,
    pub(crate) manner: Manner,
}

/// What the one who loads some source decides about its compiling.
#[derive(Clone, Default)]
pub(crate) struct Manner {
    /// Where it may `require!` from, besides where it may `use` from.
    pub reach: Files,
    pub hackable: Option<Hackable>,
}

impl Manner {
    /// That of new code for a module that is loaded.
    pub fn of(owner: &Owner) -> Manner {
        let mut reach = Files::default();
        if let Some(loading) = &owner.terms.loading {
            reach.extend(&loading.roots);
            reach.extend(&owner.authority().files);
        }
        Manner { reach, hackable: owner.terms.hackable }
    }
}

#[derive(Clone)]
pub(crate) enum Kind {
    Path(PathBuf),
    Bytes { name: String, bytes: Vec<u8> },
    Compiled(Compiled),
}

/// A file that has been read.
pub(crate) struct Input {
    /// What messages call it.
    pub name: String,
    pub bytes: Vec<u8>,
    pub path: Option<PathBuf>,
    /// Where `use` and `load!` look first.
    pub directory: Option<PathBuf>,
    /// All that whoever asked for it may read, which bounds what it may `use`.
    pub within: Option<Files>,
    pub manner: Manner,
}

impl Input {
    /// The same for every path to its file.
    pub fn real_path(&self) -> PathBuf {
        let path = self.path.clone().unwrap_or_default();
        path.canonicalize().unwrap_or(path)
    }
}

/// The file that some code came from, to read it again.
pub(crate) struct SourceFile {
    /// Absolute, as it was written.
    pub path: PathBuf,
    /// See [`Input::within`].
    pub within: Option<Files>,
}

impl Origin {
    /// A `.hk` or `.wasm` file. The source may `use` the files in its directory tree.
    pub fn path(path: impl Into<PathBuf>) -> Origin {
        Origin::new(Kind::Path(path.into()))
    }

    /// Source text. `name` is what errors and traces call it. It may `use` only what is in a lib path.
    pub fn source(name: &str, text: impl Into<String>) -> Origin {
        Origin::bytes(name, text.into())
    }

    /// A component, or source as UTF-8.
    pub fn bytes(name: &str, bytes: impl Into<Vec<u8>>) -> Origin {
        Origin::new(Kind::Bytes { name: name.into(), bytes: bytes.into() })
    }

    /// What [`Builder::precompile`](crate::Builder::precompile) gave. It loads without compiling, and bytes that are
    /// damaged or from another build of Hanki are refused.
    ///
    /// # Safety
    ///
    /// The bytes are run as machine code, so they must come from `precompile` by a way that no attacker can write to.
    /// The code that was precompiled need not be trusted.
    pub unsafe fn precompiled(name: &str, bytes: impl Into<Vec<u8>>) -> Origin {
        Origin { is_precompiled: true, ..Origin::bytes(name, bytes) }
    }

    /// Treats code in memory as if its file were in that directory, which is where `use` and `load!` look first.
    pub fn in_directory(self, directory: impl Into<PathBuf>) -> Origin {
        Origin { directory: Some(directory.into()), ..self }
    }

    /// Refuses the code unless its SHA-256, in hex, is this. The pin covers one file, so a pinned source may `use` only
    /// what is in a lib path.
    pub fn sha256(self, hex: impl Into<String>) -> Origin {
        Origin { pin: Some(hex.into()), ..self }
    }

    fn new(kind: Kind) -> Origin {
        Origin { kind, pin: None, is_precompiled: false, directory: None, manner: Manner::default() }
    }

    pub(crate) fn in_manner_of(self, owner: &Owner) -> Origin {
        Origin { manner: Manner::of(owner), ..self }
    }

    pub(crate) fn is_precompiled(&self) -> bool {
        self.is_precompiled
    }

    /// The code itself if it is compiled already, and else what there is to compile.
    pub(crate) fn read(self) -> Result<Result<Compiled, Input>, ModuleLoadError> {
        let mut input = match self.kind {
            Kind::Compiled(compiled) if self.pin.is_none() => return Ok(Ok(compiled)),
            Kind::Compiled(compiled) => {
                return Err(ModuleLoadError::cannot_load(compiled.name(), "pin it when it is compiled"));
            }
            Kind::Bytes { name, bytes } => {
                Input { name, bytes, path: None, directory: self.directory, within: None, manner: self.manner }
            }
            Kind::Path(path) => {
                let name = path.display().to_string();
                let read = File::open(&path).and_then(read_code);
                let bytes = read.map_err(|error| ModuleLoadError::cannot_load(&name, text::describe(&error)))?;
                Input {
                    name,
                    bytes,
                    directory: path.parent().map(Path::to_owned),
                    path: Some(path),
                    within: None,
                    manner: self.manner,
                }
            }
        };
        if let Some(pin) = self.pin {
            let found = text::hex(digest(&SHA256, &input.bytes).as_ref());
            if !found.eq_ignore_ascii_case(pin.trim()) {
                return Err(ModuleLoadError::cannot_load(&input.name, format!("its SHA-256 is {found}, not {pin}")));
            }
            (input.directory, input.path) = (None, None);
        }
        Ok(Err(input))
    }
}

impl<T: AsRef<Path>> From<T> for Origin {
    fn from(path: T) -> Origin {
        Origin::path(path.as_ref())
    }
}

impl From<&Compiled> for Origin {
    fn from(compiled: &Compiled) -> Origin {
        Origin::new(Kind::Compiled(compiled.clone()))
    }
}

/// Reads source or a component, and no further than one byte past its limit.
pub(crate) fn read_code(file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (&file).take(4).read_to_end(&mut bytes)?;
    let most = if is_wasm(&bytes) { MAX_COMPONENT_BYTES } else { MAX_SOURCE_BYTES } as u64;
    bytes.reserve(file.metadata()?.len().min(most) as usize);
    file.take(most + 1 - bytes.len() as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The text of a source file, or what is wrong with it.
pub(crate) fn source_text(bytes: Vec<u8>) -> Result<String, String> {
    if bytes.starts_with(b"\x7fELF") {
        return Err("it is a native executable, and neither source nor a component".into());
    } else if bytes.len() > MAX_SOURCE_BYTES {
        return Err(format!("it is larger than the limit of {} of source", text::size(MAX_SOURCE_BYTES as u64)));
    }
    String::from_utf8(bytes).map_err(|error| {
        let line = error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n').count();
        format!("it is not UTF-8 text (see line {line}); save it as UTF-8")
    })
}
