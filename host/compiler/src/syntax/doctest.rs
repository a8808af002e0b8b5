//! Finds the fenced blocks of doc comments, and parses them as tests.

use std::ops::Range;
use std::sync::Arc;

use super::ast::{Function, Name};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::Problem;
use crate::source::{FileId, Span};

/// The doctests of one file.
pub(crate) struct Extracted {
    /// Their code on its own lines, with every other line blank, so that line numbers carry over.
    pub text: String,
    pub blocks: Vec<Range<usize>>,
}

/// A doc line without its `## `.
pub(crate) fn doc_line(text: &str, line: Span) -> &str {
    let line = &text[line.start as usize + 2..line.end as usize];
    line.trim_prefix(' ')
}

/// A fence with no language, or with `hanki`, holds a test.
pub(crate) fn extract(text: &str, comments: &[Span]) -> Extracted {
    let mut out = Extracted { text: String::new(), blocks: Vec::new() };
    // Whether the open fence holds a test, and where its code starts.
    let mut open: Option<(bool, usize)> = None;
    let mut read = 0;
    for &comment in comments.iter().filter(|comment| text[comment.start as usize..].starts_with("##")) {
        let between = &text[read..comment.start as usize];
        if !between.trim().is_empty()
            && let Some((true, start)) = open.take()
        {
            out.blocks.push(start..out.text.len());
        }
        out.text.extend(between.matches('\n'));
        read = comment.end as usize;
        let line = doc_line(text, comment);
        match (line.trim().strip_prefix("```"), open) {
            (Some(language), None) => open = Some((matches!(language.trim(), "" | "hanki"), out.text.len())),
            (Some(_), Some((is_test, start))) => {
                out.blocks.extend(is_test.then_some(start..out.text.len()));
                open = None;
            }
            (None, Some((true, _))) => out.text.push_str(line),
            (None, _) => {}
        }
    }
    if let Some((true, start)) = open {
        out.blocks.push(start..out.text.len());
    }
    out
}

/// Parses one of [`Extracted::blocks`]; `file` is the one made from [`Extracted::text`].
pub(crate) fn parse(file: FileId, text: &str, block: Range<usize>, problems: &mut Vec<Problem>) -> Arc<Function> {
    let mut parser = Parser::new(file, text, block, problems);
    parser.in_doctest = true;
    let span = parser.span();
    let body = Some(parser.block());
    if parser.kind() != Kind::EndOfFile {
        parser
            .with_brackets(true, |parser| parser.expected_with("a statement", Some("a doctest holds only statements")));
    }
    let damaged = parser.damaged || parser.lexer_failed_since(0);
    let name = Name { text: "doctest".into(), span };
    Arc::new(Function { name, signature: span, body, damaged, ..Function::default() })
}
