//! The files that source would use, whether or not it compiles.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hanki_compiler::{Source, SourceError, Sources};

use super::sources::{Tree, directory_of};
use crate::Host;
use crate::origin::{read_code, source_text};

/// Each place where a `use` in `file`, or in a file that it uses, is looked for.
pub(crate) fn places_used(host: &Host, file: &Path, lib_paths: &[PathBuf]) -> Vec<PathBuf> {
    // Opening a pipe would never return.
    let bytes = file.is_file().then(|| std::fs::File::open(file).and_then(read_code).ok()).flatten();
    let Some(text) = bytes.and_then(|bytes| source_text(bytes).ok()) else { return Vec::new() };
    let (directory, path) = (file.parent(), file.file_name().unwrap_or_default().display().to_string());
    let manner = Default::default();
    let tree = Tree::new(host, directory, lib_paths, None, &manner);
    let recorder = Recorder { tree, directory, lib_paths, places: RefCell::default() };
    let _ = hanki_compiler::outline(Source { shown_as: path.clone(), path, text }, &recorder);
    recorder.places.take().into_iter().collect()
}

struct Recorder<'a> {
    tree: Tree<'a>,
    directory: Option<&'a Path>,
    lib_paths: &'a [PathBuf],
    places: RefCell<BTreeSet<PathBuf>>,
}

impl Sources for Recorder<'_> {
    fn read(&self, user: &str, relative: &str) -> Result<Source, SourceError> {
        let beside = directory_of(user, self.directory, self.lib_paths);
        let places = beside.iter().chain(self.lib_paths).flat_map(|place| std::path::absolute(place.join(relative)));
        self.places.borrow_mut().extend(places);
        self.tree.read(user, relative)
    }
}
