//! Source files, and places in them.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use hanki_abi::{Manifest, ModuleSettings};

/// The most source that one program may have, over all its files.
pub const MAX_SOURCE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Tells files apart, and is what traces show. It is written into the component, so it is never absolute:
    /// `main.hk`, `lib/text.hk`.
    pub path: String,
    /// What error messages call the file: a path that its author can open.
    pub shown_as: String,
    pub text: String,
}

impl Source {
    pub fn new(path: impl Into<String>, text: impl Into<String>) -> Source {
        let path = path.into();
        Source { shown_as: path.clone(), path, text: text.into() }
    }
}

/// Finds the files that `use` and `require!` name.
pub trait Sources {
    /// Reads `relative` (`lib/text.hk` for `use lib.text`) for the file whose [`Source::path`] is `user`.
    fn read(&self, user: &str, relative: &str) -> Result<Source, SourceError>;

    /// Finds what `require!(path)` names in that file.
    fn require(&self, _user: &str, _path: &str) -> Result<Required, SourceError> {
        Err(SourceError::no_directory())
    }

    /// What `hanki.toml` says.
    fn settings(&self) -> ModuleSettings {
        ModuleSettings::default()
    }
}

/// A module that `require!` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Required {
    /// The same for every path to one file.
    pub identity: u32,
    /// Its own, or for source, the [outline](crate::outline).
    pub manifest: Arc<Manifest>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SourceError {
    #[error("it is not in any of these places: {}", tried.join(", "))]
    NotFound { tried: Vec<String> },
    /// The text completes "cannot use FILE: …".
    #[error("{0}")]
    Unreadable(String),
}

/// For a program of one file.
pub struct NoSources;

impl Sources for NoSources {
    fn read(&self, _user: &str, _relative: &str) -> Result<Source, SourceError> {
        Err(SourceError::no_directory())
    }
}

impl SourceError {
    pub fn no_directory() -> SourceError {
        SourceError::Unreadable("this program is a single source, with no directory to look in".into())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FileId(pub u32);

/// A range of bytes in a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end.max(self.end), ..self }
    }
}

/// A source as the compiler holds it: with no byte-order mark, and `\n` for every line ending.
#[derive(Debug)]
pub(crate) struct File {
    pub source: Source,
    line_starts: OnceLock<Vec<u32>>,
}

/// With no byte-order mark, and no `\r` at the end of a line. Doing it again moves no offset, whatever line follows.
pub(crate) fn cleaned(text: &str) -> String {
    Vec::from_iter(text.trim_start_matches('\u{feff}').split('\n').map(|line| line.trim_end_matches('\r'))).join("\n")
}

impl File {
    pub fn new(mut source: Source) -> File {
        if source.text.starts_with('\u{feff}') || source.text.contains('\r') {
            source.text = cleaned(&source.text);
        }
        File { source, line_starts: OnceLock::new() }
    }

    /// The line that holds this offset, counted from 1.
    pub fn line(&self, offset: u32) -> u32 {
        self.line_starts().partition_point(|&start| start <= offset) as u32
    }

    /// The bytes of a line, with its ending.
    pub fn line_range(&self, line: u32) -> Range<u32> {
        let starts = self.line_starts();
        starts[line as usize - 1]..starts.get(line as usize).copied().unwrap_or(self.source.text.len() as u32)
    }

    /// The offset of a line, and its text.
    pub fn line_text(&self, line: u32) -> (u32, &str) {
        let Range { start, end } = self.line_range(line);
        (start, self.source.text[start as usize..end as usize].trim_end_matches('\n'))
    }

    fn line_starts(&self) -> &[u32] {
        self.line_starts.get_or_init(|| {
            let breaks = self.source.text.match_indices('\n').map(|(at, _)| at as u32 + 1);
            std::iter::once(0).chain(breaks).collect()
        })
    }
}
