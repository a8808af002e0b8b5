//! Types, effects and type parameters.

use super::ast::{Effects, Generic, Type, TypeKind};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::{Code, Problem};

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Type {
        self.nested(|parser| {
            let start = parser.span();
            let kind = parser.type_kind();
            if parser.kind() == Kind::Question && !parser.at_line_end() {
                parser.error(parser.foreign_problem("a value that may be missing is an `Option<T>`"));
            }
            Type { kind, span: parser.since(start) }
        })
    }

    fn type_kind(&mut self) -> TypeKind {
        match self.kind() {
            Kind::Name => self.named_type(),
            Kind::OpenParen => {
                self.advance();
                let mut parts = self.list(Kind::CloseParen, Self::ty);
                if self.eat_on_line(Kind::Arrow) {
                    let result = Box::new(self.ty());
                    TypeKind::Function { params: parts, result, effects: self.effects() }
                } else if parts.len() == 1 {
                    parts.swap_remove(0).kind
                } else {
                    TypeKind::Tuple(parts)
                }
            }
            Kind::Ampersand => {
                self.foreign("there are no references: pass the value, or write `var name: T` to change the caller's");
                self.advance();
                if self.at_word("mut") {
                    self.advance();
                }
                self.ty().kind
            }
            other => {
                self.expected_with("a type", (other == Kind::OpenBracket).then_some("a list's type is `List<T>`"));
                TypeKind::Error
            }
        }
    }

    fn named_type(&mut self) -> TypeKind {
        let (mut module, mut name) = (None, self.take_name());
        if !self.token(0).starts_line && self.eat(Kind::Dot) {
            module = Some(std::mem::replace(&mut name, self.name("a type's name")));
        }
        let arguments = if self.eat_on_line(Kind::Less) { self.angled(Self::ty) } else { Vec::new() };
        if self.kind() == Kind::OpenBracket && self.token(0).start == name.span.end && !self.at_effects() {
            self.error(self.foreign_problem("type arguments go in angle brackets: `List<int>`, `Map<string, int>`"));
            return TypeKind::Error;
        }
        TypeKind::Named { module, name, arguments }
    }

    fn at_effects(&self) -> bool {
        matches!(self.text_of(self.token(1)), "io" | "fs" | "net" | "throws" | "..")
    }

    /// Parses `a, b>`, where the `>` may be the start of a longer token.
    fn angled<T>(&mut self, mut element: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let mut elements = Vec::new();
        self.with_brackets(true, |parser| {
            loop {
                elements.push(element(parser));
                if !parser.eat(Kind::Comma) || parser.word().starts_with('>') {
                    break;
                }
            }
        });
        let rest = match self.kind() {
            Kind::ShiftRight => Kind::Greater,
            Kind::GreaterEqual => Kind::Equal,
            Kind::ShiftRightEqual => Kind::GreaterEqual,
            _ => {
                self.expect(Kind::Greater);
                return elements;
            }
        };
        let token = &mut self.lexed.tokens[self.at];
        (token.kind, token.start, token.starts_line) = (rest, token.start + 1, false);
        elements
    }

    pub(super) fn generics(&mut self) -> Vec<Generic> {
        if !self.eat_on_line(Kind::Less) {
            return Vec::new();
        }
        self.angled(|parser| {
            let name = parser.name("a type parameter");
            let mut bounds = Vec::new();
            while parser.eat(if bounds.is_empty() { Kind::Colon } else { Kind::Plus }) {
                bounds.push(parser.ty());
            }
            Generic { name, bounds }
        })
    }

    /// `[io, throws E]`, if it is there.
    pub(super) fn effects(&mut self) -> Effects {
        let mut effects = Effects::default();
        if self.at_word("throws") && !self.at_line_end() {
            let problem = Problem::new(Code::Syntax, self.advance(), "effects go in square brackets");
            self.report(problem.help("write `[throws E]`"));
            effects.throws.push(self.ty());
        } else if self.eat_on_line(Kind::OpenBracket) {
            self.list(Kind::CloseBracket, |parser| {
                if parser.kind() == Kind::DotDot {
                    effects.passes = Some(parser.advance());
                } else if parser.at_word("throws") {
                    parser.advance();
                    effects.throws.push(parser.ty());
                } else {
                    effects.named.push(parser.name("an effect"));
                }
            });
        }
        effects
    }
}
