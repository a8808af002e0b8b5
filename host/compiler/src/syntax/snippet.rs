//! Text that stands by itself: what is evaluated, set, or typed at the prompt.

use std::ops::Range;

use super::ast::{Expr, ExprKind, Item};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::Problem;
use crate::source::FileId;

/// The statements of that part of a file.
pub(crate) fn statements(file: FileId, text: &str, part: Range<usize>, problems: &mut Vec<Problem>) -> Vec<Expr> {
    let mut parser = Parser::new(file, text, part, problems);
    let block = parser.block();
    if parser.kind() != Kind::EndOfFile {
        parser.with_brackets(true, |parser| parser.expected("an expression"));
    }
    if let ExprKind::Block(statements) = block.kind { statements } else { Vec::new() }
}

/// Whether a line at the prompt needs more text, and if it is declarations, what they are.
pub(crate) fn survey(text: &str) -> (bool, Option<Vec<Item>>) {
    let problems = &mut Vec::new();
    let mut parser = Parser::new(FileId(0), text, 0..text.len(), problems);
    if parser.at_declaration() || parser.kind() == Kind::Const {
        let module = parser.module();
        return (module.is_unfinished, Some(module.items));
    }
    parser.block();
    (parser.lexed.is_unfinished, None)
}
