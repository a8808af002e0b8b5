//! `require!("path")`. What it names has to be read before any body is checked.

use super::ast::ExprKind;
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::{Code, Problem};
use crate::source::{FileId, Span};

pub(crate) const REQUIRE: &str = "require!";

/// The path and the place of each `require!` in a text. Errors are left for the parsing proper to find.
pub(crate) fn paths(file: FileId, text: &str) -> Vec<(String, Span)> {
    let (mut found, mut problems) = (Vec::new(), Vec::new());
    if !text.contains(REQUIRE) {
        return found;
    }
    let mut parser = Parser::new(file, text, 0..text.len(), &mut problems);
    let mut previous = Kind::EndOfFile;
    while parser.kind() != Kind::EndOfFile {
        let start = parser.span();
        if !parser.at_word(REQUIRE) || previous == Kind::Dot {
            previous = parser.kind();
            parser.advance();
        } else if let ExprKind::Require(path) = parser.require() {
            found.push((path, parser.since(start)));
        }
    }
    found
}

impl Parser<'_> {
    pub(super) fn require(&mut self) -> ExprKind {
        let start = self.advance();
        let is_literal =
            self.eat_on_line(Kind::OpenParen) && matches!(self.kind(), Kind::StringStart | Kind::RawString);
        let path = is_literal.then(|| self.string());
        let message = match (path, self.eat(Kind::CloseParen)) {
            (Some(ExprKind::Text(path)), true) if path.ends_with(".wasm") || path.ends_with(".hk") => {
                return ExprKind::Require(path);
            }
            (Some(ExprKind::Text(_)), true) => "the path of a `require!` ends in `.wasm` or `.hk`",
            _ => "`require!` takes one string literal, since the module's types are read at compile time",
        };
        let help = "write `require!(\"math.wasm\")`; to choose a file at run time, use `module.load!` and a trait";
        self.error(Problem::new(Code::Syntax, self.since(start), message).help(help));
        ExprKind::Error
    }
}
