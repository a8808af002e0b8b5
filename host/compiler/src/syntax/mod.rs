//! Text to a tree. Parsing always gives a tree and a list of problems, and keeps every comment and span.

pub(crate) mod ast;
mod cursor;
pub(crate) mod doctest;
mod expression;
mod item;
mod lexer;
mod literal;
mod pattern;
pub(crate) mod required;
pub(crate) mod snippet;
mod statement;
mod token;
mod types;

use crate::diagnostic::Problem;
use crate::source::{FileId, Span};

/// How deep brackets, blocks and types may nest.
pub(crate) const MAX_NESTING: u32 = 256;
/// How tall an expression may be, where each link of `a + b + c` or `a.f().g()` is a level. Later stages recurse on it.
pub(crate) const MAX_HEIGHT: u32 = 4096;

/// What to do with the bodies of functions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bodies {
    Parsed,
    /// Left for [`parse_body`]. A plugin needs few of the library's, and their indentation shows where each ends.
    Skipped,
}

pub(crate) fn parse_body(text: &str, body: Span, problems: &mut Vec<Problem>) -> ast::Expr {
    let mut parser =
        cursor::Parser::new(body.file, text, body.start as usize..body.end as usize, Bodies::Parsed, problems);
    let block = parser.block();
    parser.expect(token::Kind::EndOfFile);
    block
}

pub(crate) fn parse(file: FileId, text: &str, bodies: Bodies, problems: &mut Vec<Problem>) -> ast::Module {
    cursor::Parser::new(file, text, 0..text.len(), bodies, problems).module()
}
