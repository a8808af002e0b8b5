//! Errors and warnings, and how they are drawn.

use std::fmt;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::source::{File, Span};

/// Past this many, more errors only bury the first.
pub(crate) const MOST_SHOWN: usize = 100;
/// How much of a long line is kept on each side of an error.
const CONTEXT_BYTES: usize = 200;

/// All the errors and warnings of one run, in source order. `Display` draws them without colour.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Diagnostics {
    pub list: Vec<Diagnostic>,
    /// How many more there were.
    pub left_out: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub code: Code,
    pub message: String,
    /// How to mend it.
    pub help: Option<String>,
    pub location: Location,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: String,
    pub line: u32,
    /// In characters, from 1.
    pub column: u32,
    excerpt: String,
    marked: std::ops::Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

macro_rules! codes {
    ($($name:ident = $text:literal,)*) => {
        /// The kind of a diagnostic. Its text, such as `E0301`, never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Code { $($name,)* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$name,)*];

            pub fn as_str(self) -> &'static str {
                match self { $(Code::$name => $text,)* }
            }
        }
    };
}

codes! {
    BadToken = "E0101",
    Syntax = "E0102",
    MissingEnd = "E0103",
    OtherLanguage = "E0104",
    Naming = "E0105",
    Attribute = "E0106",
    UnknownName = "E0201",
    Duplicate = "E0202",
    Private = "E0203",
    CannotUse = "E0204",
    Cycle = "E0205",
    UnknownMember = "E0206",
    BadImpl = "E0207",
    Mismatch = "E0301",
    Arguments = "E0302",
    CannotInfer = "E0303",
    Operator = "E0304",
    Bound = "E0305",
    LiteralRange = "E0306",
    NotAssignable = "E0307",
    VarArgument = "E0308",
    Misplaced = "E0309",
    MissingCase = "E0310",
    Pattern = "E0311",
    MissingEffect = "E0401",
    NotPure = "E0402",
    Uncaught = "E0403",
    BadEffect = "E0404",
    NotPortable = "E0501",
    TooLarge = "E0601",
    Endless = "E0602",
    Internal = "E0999",
    Unused = "W0001",
    Unreachable = "W0002",
}

impl Code {
    pub fn severity(self) -> Severity {
        if self.as_str().starts_with('W') { Severity::Warning } else { Severity::Error }
    }
}

impl Diagnostics {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn render(&self, colour: bool) -> String {
        let mut parts: Vec<String> = self.list.iter().map(|diagnostic| diagnostic.render(colour)).collect();
        if self.left_out > 0 {
            parts.push(format!("… and {} more", self.left_out));
        }
        parts.join("\n\n")
    }

    pub(crate) fn locate(mut problems: Vec<Problem>, files: &[Arc<File>]) -> Diagnostics {
        problems.sort_by_key(|problem| (problem.code.severity(), problem.span.file, problem.span.start));
        problems.dedup();
        let left_out = problems.len().saturating_sub(MOST_SHOWN);
        let list = problems.into_iter().take(MOST_SHOWN).map(|Problem { code, span, message, help }| Diagnostic {
            code,
            message,
            help,
            location: Location::of(span, &files[span.file.0 as usize]),
        });
        Diagnostics { list: list.collect(), left_out }
    }
}

impl fmt::Display for Diagnostics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Diagnostics {}

impl Diagnostic {
    pub fn render(&self, colour: bool) -> String {
        let at = &self.location;
        let level = if self.code.severity() == Severity::Error { Level::ERROR } else { Level::WARNING };
        let snippet = Snippet::source(&at.excerpt)
            .line_start(at.line as usize)
            .path(&at.file)
            .annotation(AnnotationKind::Primary.span(at.marked.clone()));
        let help = self.help.as_ref().map(|help| Level::HELP.message(printable(help)));
        let group = level.primary_title(&self.message).id(self.code.as_str()).element(snippet).elements(help);
        let drawn = if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group]);
        // The renderer counts columns in the excerpt, which may have lost its start.
        let counted = at.excerpt[..at.marked.start].chars().count() + 1;
        drawn.replacen(&format!(":{}:{counted}\n", at.line), &format!(":{}:{}\n", at.line, at.column), 1)
    }
}

/// The renderer passes help through as it is, and help may quote the source.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

impl Location {
    fn of(span: Span, file: &File) -> Location {
        let line = file.line(span.start);
        let (line_start, text) = file.line_text(line);
        let start = text.floor_char_boundary((span.start - line_start) as usize);
        let from = text.floor_char_boundary(start.saturating_sub(CONTEXT_BYTES));
        let to = text.floor_char_boundary(start + CONTEXT_BYTES);
        let end = text.floor_char_boundary((span.end - line_start) as usize).clamp(start, to);
        Location {
            file: file.source.shown_as.clone(),
            line,
            column: text[..start].chars().count() as u32 + 1,
            excerpt: text[from..to].to_owned(),
            marked: start - from..end - from,
        }
    }
}

/// A diagnostic while its place is still a [`Span`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub code: Code,
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    pub fn new(code: Code, span: Span, message: impl Into<String>) -> Problem {
        Problem { code, span, message: message.into(), help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Problem {
        Problem { help: Some(help.into()), ..self }
    }

    pub fn help_if(self, help: Option<String>) -> Problem {
        Problem { help: help.or(self.help), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.code.severity() == Severity::Error
    }
}
