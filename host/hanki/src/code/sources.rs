//! The files that `use` may read, and a record of all that the compiler was told.

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

use cap_std::fs::OpenOptions;
use hanki_abi::ModuleSettings;
use hanki_compiler::{Required, Source, SourceError, Sources};
use serde::{Deserialize, Serialize};

use super::cache::{self, Key};
use super::required::{self, Requirements};
use crate::Host;
use crate::grants::{Access, FileError, Files, Follow};
use crate::origin::{Manner, read_code, source_text};

/// How a [`Source::path`] starts in the lib path of that number: `@lib1/text.hk`.
const LIB: &str = "@lib";

/// The entry file's directory tree and the lib paths.
pub(crate) struct Tree<'a> {
    pub(super) host: &'a Host,
    pub(super) directory: Option<&'a Path>,
    pub(super) lib_paths: &'a [PathBuf],
    pub(super) within: Option<&'a Files>,
    pub(super) manner: &'a Manner,
    pub(super) requirements: Requirements,
    settings: OnceCell<Result<ModuleSettings, String>>,
    /// Opened on the first `use`.
    opened: OnceCell<Result<Files, String>>,
    used: RefCell<Vec<Used>>,
}

/// One answer that the compiler got. Cached code holds only while the same questions get the same answers.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Used {
    user: String,
    relative: String,
    /// The answer's [`Source::path`]. `None` for a `require!`.
    pub path: Option<String>,
    pub digest: Key,
}

/// The directory that holds the file with that [`Source::path`].
pub(crate) fn directory_of(source_path: &str, directory: Option<&Path>, lib_paths: &[PathBuf]) -> Option<PathBuf> {
    let in_lib = source_path.strip_prefix(LIB).and_then(|rest| rest.split_once('/'));
    let (root, rest) = match in_lib {
        Some((number, rest)) => (&**lib_paths.get(number.parse::<usize>().ok()?.checked_sub(1)?)?, rest),
        None => (directory?, source_path),
    };
    Some(root.join(Path::new(rest).parent()?))
}

impl<'a> Tree<'a> {
    pub fn new(
        host: &'a Host,
        directory: Option<&'a Path>,
        lib_paths: &'a [PathBuf],
        within: Option<&'a Files>,
        manner: &'a Manner,
    ) -> Self {
        let (requirements, settings, opened, used) = Default::default();
        Tree { host, directory, lib_paths, within, manner, requirements, settings, opened, used }
    }

    /// What the `hanki.toml` beside the entry file says.
    pub(super) fn settings(&self) -> Result<ModuleSettings, String> {
        let read =
            || self.directory.map_or(Ok(Default::default()), |directory| required::settings(directory, self.within));
        self.settings.get_or_init(read).clone()
    }

    pub(super) fn used(&self) -> Vec<Used> {
        self.used.take()
    }

    pub(super) fn still_has(&self, used: &[Used]) -> bool {
        used.iter().all(|old| {
            Ok(old.digest)
                == match old.path {
                    Some(_) => self.find(&old.user, &old.relative).map(|source| digest(&source)),
                    None => self.required(&old.user, &old.relative).map(|required| digest_of_members(&required)),
                }
        })
    }

    /// All that it may `use`.
    pub(super) fn files(&self) -> Result<&Files, SourceError> {
        let roots = || Vec::from_iter(self.roots().map(|(root, _)| root));
        let opened = self.opened.get_or_init(|| Files::everything().narrowed(&roots(), &[], self.host));
        opened.as_ref().map_err(|why| SourceError::Unreadable(why.clone()))
    }

    /// Each root, with what the paths of its files start with.
    fn roots(&self) -> impl Iterator<Item = (PathBuf, String)> {
        let own = self.directory.map(|directory| (Path::new(".").join(directory), String::new()));
        own.into_iter()
            .chain(self.lib_paths.iter().zip(1..).map(|(path, number)| (path.clone(), format!("{LIB}{number}/"))))
    }

    fn find(&self, user: &str, relative: &str) -> Result<Source, SourceError> {
        let (files, mut tried) = (self.files()?, Vec::new());
        for directory in directory_of(user, self.directory, self.lib_paths).iter().chain(self.lib_paths) {
            let candidate = directory.join(relative);
            match self.open(files, &candidate) {
                Err(error) if error.is_not_found() => tried.push(candidate.display().to_string()),
                Err(FileError::Denied(_)) => {
                    let why = "it lies outside the directories that this program may use files from";
                    return Err(SourceError::Unreadable(why.into()));
                }
                Err(error) => return Err(SourceError::Unreadable(error.to_string())),
                Ok((path, bytes)) => {
                    let text = source_text(bytes).map_err(SourceError::Unreadable)?;
                    return Ok(Source { path, shown_as: candidate.display().to_string(), text });
                }
            }
        }
        Err(if tried.is_empty() { SourceError::no_directory() } else { SourceError::NotFound { tried } })
    }

    /// The file's [`Source::path`] and its bytes.
    fn open(&self, files: &Files, candidate: &Path) -> Result<(String, Vec<u8>), FileError> {
        let place = files.locate(candidate, Access::Read, Follow::Yes)?;
        if let Some(within) = self.within {
            within.locate(&place.path, Access::Read, Follow::Yes)?;
        }
        let named = |(root, prefix): (PathBuf, String)| {
            Some(format!("{prefix}{}", place.path.strip_prefix(root.canonicalize().ok()?).ok()?.display()))
        };
        // An error would quote the file, so a link must not lead to one that is not source.
        let path =
            self.roots().find_map(named).filter(|path| path.ends_with(".hk")).ok_or(FileError::Denied(Access::Read))?;
        Ok((path, read_code(place.open(OpenOptions::new().read(true))?)?))
    }
}

impl Sources for Tree<'_> {
    fn read(&self, user: &str, relative: &str) -> Result<Source, SourceError> {
        let source = self.find(user, relative)?;
        self.used.borrow_mut().push(Used {
            user: user.into(),
            relative: relative.into(),
            path: Some(source.path.clone()),
            digest: digest(&source),
        });
        Ok(source)
    }

    fn require(&self, user: &str, path: &str) -> Result<Required, SourceError> {
        let required = self.required(user, path)?;
        let (user, relative, digest) = (user.into(), path.into(), digest_of_members(&required));
        self.used.borrow_mut().push(Used { user, relative, path: None, digest });
        Ok(required)
    }

    fn settings(&self) -> ModuleSettings {
        Tree::settings(self).unwrap_or_default()
    }
}

fn digest_of_members(required: &Required) -> Key {
    cache::key(&[&required.identity.to_le_bytes(), &serde_json::to_vec(&*required.manifest).unwrap_or_default()])
}

fn digest(source: &Source) -> Key {
    cache::key(&[source.path.as_bytes(), source.text.as_bytes()])
}
