//! The values of number, byte and string literals.

use super::ast::{Expr, ExprKind};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::{Code, Problem};
use crate::source::Span;

impl Parser<'_> {
    pub(super) fn integer(&mut self) -> ExprKind {
        let written = self.word().replace('_', "");
        let (digits, radix) = match written.split_at_checked(2) {
            Some(("0x", digits)) => (digits, 16),
            Some(("0b", digits)) => (digits, 2),
            Some(("0o", digits)) => (digits, 8),
            _ => (written.as_str(), 10),
        };
        match u64::from_str_radix(digits, radix) {
            Ok(value) => {
                self.advance();
                ExprKind::Integer(value.into())
            }
            Err(error) if *error.kind() == std::num::IntErrorKind::PosOverflow => {
                let span = self.advance();
                self.report(Problem::new(Code::LiteralRange, span, "this number is too large for any integer type"));
                ExprKind::Error
            }
            Err(_) => self.bad_number(),
        }
    }

    pub(super) fn float(&mut self) -> ExprKind {
        let written = self.word().replace('_', "");
        if written.parse::<f64>().is_err() {
            return self.bad_number();
        }
        self.advance();
        ExprKind::Float(written.into())
    }

    fn bad_number(&mut self) -> ExprKind {
        let problem = Problem::new(Code::BadToken, self.span(), format!("{} is not a number", self.found()));
        self.report(problem.help("a number has no suffix: it takes the type expected of it, as in `n: u8 = 1`"));
        self.advance();
        ExprKind::Error
    }

    pub(super) fn byte(&mut self) -> ExprKind {
        let inside = &self.word()[2..self.word().len() - 1];
        let span = self.advance();
        let hex = inside.strip_prefix("\\x").filter(|hex| hex.len() == 2);
        if let Some(value) = hex.and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
            return ExprKind::Byte(value);
        }
        match self.unescape(inside, Span { start: span.start + 2, ..span }).as_bytes() {
            [byte] => ExprKind::Byte(*byte),
            _ => {
                let problem = Problem::new(Code::BadToken, span, "a byte literal holds one ASCII character");
                self.report(problem.help("for several bytes, write `\"text\".to_bytes()`"));
                ExprKind::Error
            }
        }
    }

    pub(super) fn string(&mut self) -> ExprKind {
        if self.kind() == Kind::RawString {
            let text = self.word()[1..self.word().len() - 1].to_owned();
            self.advance();
            return ExprKind::Text(text);
        }
        self.advance();
        let (mut parts, mut has_holes) = (Vec::new(), false);
        loop {
            if self.kind() == Kind::StringText {
                let (text, span) = (self.word(), self.advance());
                parts.push(Expr { kind: ExprKind::Text(self.unescape(text, span)), span });
            } else if self.eat(Kind::HoleStart) {
                has_holes = true;
                let opened = self.at;
                self.with_brackets(true, |parser| {
                    parts.push(parser.expression());
                    parser.close(opened, Kind::HoleEnd);
                });
            } else {
                break;
            }
        }
        if !self.eat(Kind::StringEnd) {
            self.expected("the end of the string");
        }
        if has_holes {
            return ExprKind::Interpolation(parts);
        }
        parts.pop().map_or(ExprKind::Text(String::new()), |only| only.kind)
    }

    /// A string with no `#{}`, where a declaration needs one.
    pub(super) fn plain_string(&mut self) -> String {
        let span = self.span();
        if !matches!(self.kind(), Kind::StringStart | Kind::RawString) {
            self.expected("a string");
            return String::new();
        }
        let ExprKind::Text(text) = self.string() else {
            self.report(Problem::new(Code::Syntax, self.since(span), "this string cannot have a `#{}` in it"));
            return String::new();
        };
        text
    }

    fn unescape(&mut self, written: &str, span: Span) -> String {
        let mut text = String::with_capacity(written.len());
        let mut rest = written;
        while let Some((plain, after)) = rest.split_once('\\') {
            text.push_str(plain);
            match escape(after) {
                Some((character, length)) => {
                    text.push(character);
                    rest = &after[length..];
                }
                None => {
                    let start = span.start + (written.len() - after.len() - 1) as u32;
                    let help = "the escapes are \\n \\t \\r \\0 \\\\ \\\" \\# and \\u{1F600}; a 'raw' string has none";
                    let span = Span { start, end: start + 2, ..span };
                    self.report(Problem::new(Code::BadToken, span, "unknown escape").help(help));
                    rest = after;
                }
            }
        }
        text + rest
    }
}

/// The character that the text after a backslash stands for, and how much of that text it takes.
fn escape(text: &str) -> Option<(char, usize)> {
    let character = match text.chars().next()? {
        'n' => '\n',
        't' => '\t',
        'r' => '\r',
        '0' => '\0',
        plain @ ('\\' | '"' | '\'' | '#') => plain,
        _ => {
            let inside = text.strip_prefix("u{")?;
            let digits = inside.bytes().take(7).take_while(u8::is_ascii_hexdigit).count();
            inside[digits..].strip_prefix('}')?;
            return Some((char::from_u32(u32::from_str_radix(&inside[..digits], 16).ok()?)?, digits + 3));
        }
    };
    Some((character, 1))
}
