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
use crate::source::FileId;

/// How deep brackets, blocks and types may nest.
pub(crate) const MAX_NESTING: u32 = 256;
/// How tall an expression may be, where each link of `a + b + c` or `a.f().g()` is a level. Later stages recurse on it.
pub(crate) const MAX_HEIGHT: u32 = 4096;

pub(crate) fn parse(file: FileId, text: &str, problems: &mut Vec<Problem>) -> ast::Module {
    parse_part(file, text, 0..text.len(), problems)
}

pub(crate) fn parse_part(
    file: FileId,
    text: &str,
    range: std::ops::Range<usize>,
    problems: &mut Vec<Problem>,
) -> ast::Module {
    cursor::Parser::new(file, text, range, problems).module()
}
