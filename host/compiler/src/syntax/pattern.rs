//! Patterns.

use super::ast::{Pattern, PatternKind};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::{Code, Problem};

impl Parser<'_> {
    pub(super) fn pattern(&mut self) -> Pattern {
        self.nested(|parser| {
            let first = parser.single_pattern();
            if parser.kind() != Kind::Bar {
                return first;
            }
            let start = first.span;
            let mut choices = vec![first];
            while parser.eat(Kind::Bar) {
                choices.push(parser.single_pattern());
            }
            Pattern { kind: PatternKind::Either(choices), span: parser.since(start) }
        })
    }

    pub(super) fn single_pattern(&mut self) -> Pattern {
        let start = self.span();
        let kind = match self.kind() {
            Kind::Name => self.named_pattern(),
            Kind::OpenParen => {
                self.advance();
                let mut parts = self.list(Kind::CloseParen, Self::pattern);
                if parts.len() == 1 { parts.swap_remove(0).kind } else { PatternKind::Tuple(parts) }
            }
            Kind::Integer
            | Kind::Float
            | Kind::Byte
            | Kind::True
            | Kind::False
            | Kind::Minus
            | Kind::StringStart
            | Kind::RawString => PatternKind::Literal(Box::new(self.unary())),
            Kind::Else => {
                self.error(self.foreign_problem("the arm for everything else is `_ -> …`"));
                PatternKind::Error
            }
            Kind::OpenBracket => {
                let problem = Problem::new(Code::Pattern, start, "a list has no pattern");
                self.error(problem.help("match on `xs.len()`, `xs.first()` or `xs.get(i)`"));
                PatternKind::Error
            }
            word if word.is_word() => PatternKind::Name(self.with_brackets(true, |parser| parser.name("a name"))),
            _ => {
                self.expected("a pattern");
                PatternKind::Error
            }
        };
        if self.kind() == Kind::DotDot {
            let problem = Problem::new(Code::Pattern, self.span(), "a range is not a pattern");
            self.error(problem.help("use a guard: `n if n >= 1 and n < 10 -> …`"));
        }
        Pattern { kind, span: self.since(start) }
    }

    fn named_pattern(&mut self) -> PatternKind {
        let mut path = vec![self.take_name()];
        while self.eat_dot() {
            path.push(self.name("a variant's name"));
        }
        let parts = self.eat_on_line(Kind::OpenParen).then(|| {
            self.list(Kind::CloseParen, |parser| {
                if parser.token(1).kind == Kind::Colon {
                    let problem = Problem::new(Code::Pattern, parser.span(), "a pattern has no field names");
                    parser
                        .error(problem.help("bind the struct to a name, and read its fields or test them in a guard"));
                }
                parser.pattern()
            })
        });
        if parts.is_none() && path.len() == 1 && !path[0].is_capital() {
            return PatternKind::Name(path.swap_remove(0));
        }
        PatternKind::Variant(path, parts)
    }
}
