//! What the compiler learns of modules at compile time: `hanki.toml`, and the members of what is required.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::fs::OpenOptions;
use hanki_abi::{Manifest, ModuleSettings, is_wasm};
use hanki_compiler::{Required, SourceError};
use serde::Deserialize;

use super::sources::{Tree, directory_of};
use super::{compiler, component};
use crate::grants::{Access, FileError, Files, Follow};
use crate::origin::{Input, read_code, source_text};
use crate::{ModuleLoadError, sys, text};

const SETTINGS_FILE: &str = "hanki.toml";
/// How much one program may have the compiler read for its `require!`s.
const MOST_READ: usize = 256 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SettingsFile {
    #[serde(default)]
    modules: ModuleSettings,
}

/// The files that one program has required, by their real paths.
#[derive(Default)]
pub(super) struct Requirements {
    known: RefCell<Vec<(PathBuf, Arc<Manifest>)>>,
    bytes_read: Cell<usize>,
}

/// Reads the `hanki.toml` of a directory, if it has one that whoever asks may read.
pub(super) fn settings(directory: &Path, within: Option<&Files>) -> Result<ModuleSettings, String> {
    let path = directory.join(SETTINGS_FILE);
    let refused =
        |why: &dyn std::fmt::Display| format!("{}: {}", path.display(), text::excerpt(&why.to_string(), 2000));
    let read = within.unwrap_or(Files::everything()).locate(&path, Access::Read, Follow::Yes).and_then(|place| {
        // An error would quote the file, so a link must not lead to one of another kind.
        if place.path.extension().is_none_or(|ending| ending != "toml") {
            return Err(std::io::Error::other("it is a link to a file that is not TOML").into());
        }
        Ok(read_code(place.open(OpenOptions::new().read(true))?)?)
    });
    let text = match read {
        Ok(bytes) => source_text(bytes).map_err(|why| refused(&why))?,
        Err(error) if error.is_not_found() || matches!(error, FileError::Denied(_)) => return Ok(Default::default()),
        Err(error) => return Err(refused(&error)),
    };
    toml::from_str(&text).map(|file: SettingsFile| file.modules).map_err(|error| refused(&error.to_string().trim_end()))
}

/// The directories that a relative path is looked for in, for the source file `origin`.
pub(crate) fn places(
    origin: &str,
    directory: Option<&Path>,
    settings: &ModuleSettings,
    lib_paths: &[PathBuf],
) -> Vec<PathBuf> {
    let searched = settings.search_paths.iter().map(|path| directory.unwrap_or(Path::new("")).join(path));
    let beside = directory_of(origin, directory, lib_paths);
    beside.into_iter().chain([PathBuf::new()]).chain(searched).chain(lib_paths.iter().cloned()).collect()
}

impl Tree<'_> {
    pub(super) fn required(&self, user: &str, path: &str) -> Result<Required, SourceError> {
        let Requirements { known, bytes_read } = &self.requirements;
        let mut files = self.within.unwrap_or(self.files()?).clone();
        files.extend(&self.manner.reach);
        let places = places(user, self.directory, &self.settings().unwrap_or_default(), self.lib_paths);
        let input = sys::find_code(&files, path, places.into_iter()).map_err(SourceError::Unreadable)?;
        if bytes_read.replace(bytes_read.get() + input.bytes.len()) > MOST_READ {
            return Err(SourceError::Unreadable(format!(
                "this program requires over {}",
                text::size(MOST_READ as u64)
            )));
        }
        let real = input.real_path();
        let position = known.borrow().iter().position(|(path, _)| *path == real);
        let identity = match position {
            Some(position) => position,
            None => {
                let why = |error: ModuleLoadError| SourceError::Unreadable(error.to_string());
                let manifest = self.manifest_of(input).map_err(why)?.members();
                known.borrow_mut().push((real, Arc::new(manifest)));
                known.borrow().len() - 1
            }
        };
        Ok(Required { identity: identity as u32, manifest: known.borrow()[identity].1.clone() })
    }

    fn manifest_of(&self, mut input: Input) -> Result<Manifest, ModuleLoadError> {
        let (bytes, name) = (std::mem::take(&mut input.bytes), &input.name);
        if is_wasm(&bytes) {
            let section = component::inspect(name, &bytes, true)?.manifest;
            return super::read_manifest(name, &section.ok_or(ModuleLoadError::ManifestMissing)?);
        }
        let outline = compiler::compiler(self.host, name)?.outline;
        outline(compiler::entry_source(name, bytes)?, &compiler::tree(self.host, &input, self.lib_paths))
    }
}

pub(super) fn outline(source: hanki_compiler::Source, tree: &Tree) -> Result<Manifest, ModuleLoadError> {
    let name = source.shown_as.clone();
    hanki_compiler::outline(source, tree).map_err(|diagnostics| compiler::rejected(&name, &diagnostics))
}
