//! Finding and compiling the files that a guest asks to load.

use std::path::{Path, PathBuf};

use cap_std::fs::OpenOptions;

use crate::budget::{Hold, Resource};
use crate::code::{self, Wanted};
use crate::error::Stop;
use crate::grants::{Access, FileError, Files, Follow};
use crate::module::State;
use crate::origin::{Input, Manner, SourceFile, read_code};
use crate::owner::Owner;
use crate::text::{describe, excerpt, quoted};
use crate::{Compiled, ModuleLoadError, call};

/// Where one version of a module may load from, besides its read grants.
pub(crate) struct Loader {
    roots: Files,
}

impl Loader {
    /// `None` if the module may load nothing. `directory` is that of its own file.
    pub fn new(owner: &Owner, directory: Option<&Path>) -> Result<Option<Loader>, String> {
        let (terms, Some(loading)) = (&owner.terms, &owner.terms.loading) else { return Ok(None) };
        let own = directory.filter(|directory| loading.within.locate(directory, Access::Read, Follow::Yes).is_ok());
        let roots: Vec<PathBuf> = own.map(Path::to_owned).into_iter().chain(terms.lib_paths.iter().cloned()).collect();
        let mut files = Files::everything().narrowed(&roots, &[], &terms.host)?;
        files.extend(&loading.roots);
        Ok(Some(Loader { roots: files }))
    }

    /// All that it may load from just now.
    pub fn files(&self, owner: &Owner) -> Files {
        let mut files = self.roots.clone();
        files.extend(&owner.authority().files);
        files
    }
}

/// Reads a module's own file as whoever loaded it did.
pub(crate) fn read_again(name: &str, file: &SourceFile) -> Result<Input, String> {
    let input = match &file.within {
        Some(files) => find(files, &file.path.to_string_lossy(), [PathBuf::new()].into_iter())?,
        None => {
            let bytes = std::fs::File::open(&file.path).and_then(read_code).map_err(|error| describe(&error))?;
            let (path, directory) = (Some(file.path.clone()), file.path.parent().map(Path::to_owned));
            Input { name: String::new(), bytes, path, directory, within: None, manner: Manner::default() }
        }
    };
    Ok(Input { name: name.into(), ..input })
}

/// Reads the file that `path` names in the source file `origin`.
pub(super) fn read(state: &State, path: &str, origin: &str) -> Result<Result<Input, ModuleLoadError>, Stop> {
    let (owner, version) = (state.owner.clone(), state.version.clone());
    let (path, origin) =
        (path[..path.floor_char_boundary(8192)].to_owned(), origin[..origin.floor_char_boundary(8192)].to_owned());
    call::detached(move || {
        let refused = |why: &str| ModuleLoadError::cannot_load(&excerpt(&path, 500), why);
        let loader = version.loader.as_ref().ok_or_else(|| refused("the host has not let this plugin load others"))?;
        let (directory, settings) = (version.compiled.directory.as_deref(), &version.compiled.code.settings);
        let places = code::places(&origin, directory, settings, &owner.terms.lib_paths);
        find(&loader.files(&owner), &path, places.into_iter()).map_err(|why| refused(&why))
    })
}

/// The code is charged to the guest that asked.
pub(super) fn compile(
    state: &State,
    input: Input,
    wanted: &Wanted,
) -> Result<Result<(Compiled, Hold), ModuleLoadError>, Stop> {
    let (owner, wanted, name) = (state.owner.clone(), wanted.clone(), excerpt(&input.name, 500));
    let compiling = match owner.budget.hold(Resource::Compilations, 1) {
        Ok(compiling) => compiling,
        Err(why) => return Ok(Err(ModuleLoadError::cannot_load(&name, why))),
    };
    call::detached(move || {
        let (_compiling, terms) = (compiling, &owner.terms);
        let compiled = code::prepare_input(&terms.host, input, &terms.lib_paths, &wanted, code::Tier::Optimised)?;
        let charge = owner.budget.hold(Resource::Memory, compiled.code.size);
        Ok((compiled, charge.map_err(|why| ModuleLoadError::cannot_load(&name, why))?))
    })
}

pub(crate) fn find(files: &Files, path: &str, places: impl Iterator<Item = PathBuf>) -> Result<Input, String> {
    // An error would quote the file, so sandboxed code gets none but these, by their own names or through a link.
    let is_code = |path: &Path| {
        files.is_everything() || path.extension().is_some_and(|ending| ending == "hk" || ending == "wasm")
    };
    if !is_code(path.as_ref()) {
        return Err("only .hk and .wasm files can be loaded".into());
    }
    let working = std::env::current_dir().unwrap_or_default();
    let mut tried: Vec<String> = Vec::new();
    for candidate in places.map(|place| place.join(path)) {
        let name = candidate.strip_prefix(&working).unwrap_or(&candidate).display().to_string();
        let place = files.locate(&candidate, Access::Read, Follow::Yes);
        let place =
            place.and_then(|place| if is_code(&place.path) { Ok(place) } else { Err(FileError::Denied(Access::Read)) });
        let read = place.and_then(|place| Ok((read_code(place.open(OpenOptions::new().read(true))?)?, place)));
        let failure = match read {
            Ok((bytes, place)) => {
                return Ok(Input {
                    name,
                    bytes,
                    path: Some(candidate),
                    directory: place.path.parent().map(Path::to_owned),
                    within: Some(files.clone()),
                    manner: Manner::default(),
                });
            }
            Err(error) if error.is_not_found() => format!("{name} (not found)"),
            Err(FileError::Io(error)) => return Err(describe(&error)),
            Err(error @ FileError::Guarded) => return Err(error.to_string()),
            Err(_) => format!("{name} (not allowed; allow it with --allow-read {})", quoted(&name)),
        };
        if !tried.contains(&failure) {
            tried.push(failure);
        }
    }
    Err(format!("tried {}", tried.join(", ")))
}
