//! Operators, calls and the other expressions that hold no block.

use super::ast::{Argument, Arm, Expr, ExprKind, Name, Operator, Param};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::{Code, Problem};
use crate::source::Span;

const AND: u8 = 1;
const NOT: u8 = 2;
const COMPARE: u8 = 3;
const RANGE: u8 = 4;

fn binary_operator(kind: Kind) -> Option<(Operator, u8)> {
    Some(match kind {
        Kind::EqualEqual => (Operator::Equal, COMPARE),
        Kind::BangEqual => (Operator::NotEqual, COMPARE),
        Kind::Less => (Operator::Less, COMPARE),
        Kind::LessEqual => (Operator::LessOrEqual, COMPARE),
        Kind::Greater => (Operator::Greater, COMPARE),
        Kind::GreaterEqual => (Operator::GreaterOrEqual, COMPARE),
        Kind::Bar => (Operator::BitOr, 5),
        Kind::Caret => (Operator::BitXor, 6),
        Kind::Ampersand => (Operator::BitAnd, 7),
        Kind::ShiftLeft => (Operator::ShiftLeft, 8),
        Kind::ShiftRight => (Operator::ShiftRight, 8),
        Kind::Plus => (Operator::Add, 9),
        Kind::Minus => (Operator::Subtract, 9),
        Kind::Star => (Operator::Multiply, 10),
        Kind::Slash => (Operator::Divide, 10),
        Kind::Percent => (Operator::Remainder, 10),
        _ => return None,
    })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Expr {
        self.nested(|parser| {
            let mut last = parser.binary(AND);
            let mut earlier = Vec::new();
            while !parser.at_line_end() && matches!(parser.kind(), Kind::Or | Kind::BarBar) {
                if parser.kind() == Kind::BarBar {
                    parser.foreign("write `or`");
                }
                parser.advance();
                earlier.push(std::mem::replace(&mut last, parser.apart(|parser| parser.binary(AND))));
                parser.link();
            }
            earlier.into_iter().rfold(last, |right, left| Expr {
                span: left.span.to(right.span),
                kind: ExprKind::Or(Box::new(left), Box::new(right)),
            })
        })
    }

    /// Parses operators that bind at least as tightly as `level`.
    fn binary(&mut self, level: u8) -> Expr {
        let start = self.span();
        let mut left = if self.kind() == Kind::Not && level <= NOT {
            self.advance();
            let operand = self.nested(|parser| parser.binary(NOT));
            self.finish(start, ExprKind::Not(Box::new(operand)))
        } else {
            self.unary()
        };
        let mut compared = false;
        while !self.at_line_end() {
            let (operator, tightness) = match self.kind() {
                Kind::And | Kind::AndAnd => (None, AND),
                Kind::DotDot => (None, RANGE),
                kind => match binary_operator(kind) {
                    Some((operator, tightness)) => (Some(operator), tightness),
                    None => break,
                },
            };
            if tightness < level {
                break;
            }
            if tightness == COMPARE && std::mem::replace(&mut compared, true) {
                let help = "write `a < b and b < c`; and a call takes no type arguments: annotate its result";
                self.error(Problem::new(Code::Syntax, self.span(), "comparisons do not chain").help(help));
            }
            self.take_operator();
            let (a, b) = (Box::new(left), Box::new(self.apart(|parser| parser.binary(tightness + 1))));
            self.link();
            left = match operator {
                Some(operator) => self.finish(start, ExprKind::Binary(operator, a, b)),
                None if tightness == AND => self.finish(start, ExprKind::And(a, b)),
                None => self.finish(start, ExprKind::Range(a, b)),
            };
        }
        left
    }

    fn take_operator(&mut self) {
        if self.kind() == Kind::AndAnd {
            self.foreign("write `and`");
        }
        let (first, second) = (self.token(0), self.token(1));
        let joined = &self.text[first.start as usize..second.end.max(first.end) as usize];
        let help = match joined {
            "++" => "write `x += 1`; `+` joins strings and lists",
            "--" if self.token(2).starts_line => "write `x -= 1`",
            "**" => "write `a.pow(b)`",
            "===" => "write `==`, which compares by structure",
            "!==" => "write `!=`, which compares by structure",
            "..=" | "..." => "a range leaves out its end: write `a..b + 1`",
            "<>" => "write `!=`",
            _ => {
                self.advance();
                return;
            }
        };
        let span = Span { end: second.end, ..self.span() };
        self.error(Problem::new(Code::OtherLanguage, span, format!("Hanki has no `{joined}`")).help(help));
        self.advance();
        self.advance();
    }

    /// What to say of a token that follows a whole expression, as it might in another language.
    pub(super) fn foreign_operator(&self) -> Option<Problem> {
        let help = match self.word() {
            _ if self.token(0).starts_line => return None,
            "?" => {
                "a throw passes up by itself; for an `Option`, write `x or return None`; to choose, `if c then a else b end`"
            }
            "as" => "convert with a method: `x.to_float()`, `x.to_u8()`, `x.wrap_u8()`",
            "in" => "write `xs.contains(x)`",
            "not" => "write `not xs.contains(x)`",
            "is" => "write `==`, or `x.is_none()`",
            "if" => "write `if condition then … end`",
            "unless" => "write `if not condition then … end`",
            "for" => "build a list with `xs.map(|x| …)` and `xs.filter(|x| …)`",
            "=>" => "a closure is `|x| x + 1`, and a match arm is `pattern -> value`",
            "{" => "a struct is built as `Point(x: 1.0)`, and a closure is passed as `xs.map(|x| …)`",
            "do" => {
                "a closure goes inside the parentheses: `xs.map(|x| do … end)`; to walk a list, `for x in xs … end`"
            }
            _ => return None,
        };
        Some(self.foreign_problem(help))
    }

    pub(super) fn unary(&mut self) -> Expr {
        let start = self.span();
        let next = self.token(1);
        let wrap: fn(Box<Expr>) -> ExprKind = match self.kind() {
            Kind::Minus => |operand| match operand.kind {
                ExprKind::Integer(value) if value > 0 => ExprKind::Integer(-value),
                _ => ExprKind::Negate(operand),
            },
            Kind::Await => ExprKind::Await,
            Kind::Spawn => ExprKind::Spawn,
            Kind::Name
                if self.at_word("send") && matches!(next.kind, Kind::Name | Kind::SelfValue) && !next.starts_line =>
            {
                ExprKind::Send
            }
            Kind::Bang => {
                self.foreign("write `not x`");
                ExprKind::Not
            }
            Kind::Not => {
                let problem = Problem::new(Code::Syntax, start, "`not` binds more loosely than this operator");
                self.report(problem.help("put it in parentheses: `(not x)`"));
                ExprKind::Not
            }
            Kind::Ampersand => {
                self.foreign("there are no references: pass the value, or `var x` to let the function change it");
                if self.text_of(next) == "mut" {
                    self.advance();
                }
                |_| ExprKind::Error
            }
            _ => return self.postfix(),
        };
        self.advance();
        let operand = self.nested(Self::unary);
        self.finish(start, wrap(Box::new(operand)))
    }

    pub(super) fn eat_dot(&mut self) -> bool {
        if self.kind() == Kind::ColonColon {
            self.foreign("write `.`, as in `Shape.Circle` and `List.filled(…)`");
        }
        self.eat(Kind::Dot) || self.eat(Kind::ColonColon)
    }

    fn postfix(&mut self) -> Expr {
        let start = self.span();
        let mut value = self.primary();
        while !self.has_given_up() {
            let kind = if self.eat_dot() {
                let name = match self.kind() {
                    next if matches!(value.kind, ExprKind::Integer(_))
                        && (self.token(0).starts_line || !next.is_word()) =>
                    {
                        self.expected_with("a method", Some("a float has digits on both sides of its point: `5.0`"));
                        Name::default()
                    }
                    _ if self.token(0).starts_line => self.name("a field or a method"),
                    Kind::Integer => self.take_name(),
                    _ => self.any_word("a field or a method"),
                };
                ExprKind::Member(Box::new(value), name)
            } else if self.eat_on_line(Kind::OpenParen) {
                ExprKind::Call(Box::new(value), self.list(Kind::CloseParen, Self::argument))
            } else if self.eat_on_line(Kind::OpenBracket) {
                ExprKind::Index(Box::new(value), Box::new(self.index()))
            } else {
                break;
            };
            self.link();
            value = self.finish(start, kind);
        }
        value
    }

    fn index(&mut self) -> Expr {
        let opened = self.at;
        self.with_brackets(true, |parser| {
            let slices = |parser: &mut Self| {
                if parser.kind() == Kind::Colon {
                    parser.error(parser.foreign_problem("take a part with `xs.slice(from, to)`"));
                }
            };
            slices(parser);
            let index = parser.expression();
            slices(parser);
            parser.close(opened, Kind::CloseBracket);
            index
        })
    }

    fn argument(&mut self) -> Argument {
        let mut label = None;
        if self.kind().is_word() && matches!(self.token(1).kind, Kind::Colon | Kind::Equal) {
            label = Some(self.take_name());
            if self.kind() == Kind::Equal {
                self.foreign("a field is given as `name: value`; a function's arguments go by position");
            }
            self.advance();
        }
        Argument { label, is_var: self.eat(Kind::Var), value: self.expression() }
    }

    fn primary(&mut self) -> Expr {
        let start = self.span();
        let kind = match self.kind() {
            Kind::Name | Kind::SelfValue => self.name_expression(),
            Kind::Integer => self.integer(),
            Kind::Float => self.float(),
            Kind::Byte => self.byte(),
            Kind::StringStart | Kind::RawString => self.string(),
            Kind::True | Kind::False => ExprKind::Bool(self.take_name().text == "true"),
            Kind::OpenParen => {
                self.advance();
                let mut parts = self.list(Kind::CloseParen, Self::expression);
                if parts.len() == 1 { parts.swap_remove(0).kind } else { ExprKind::Tuple(parts) }
            }
            Kind::OpenBracket => {
                self.advance();
                ExprKind::List(self.list(Kind::CloseBracket, Self::expression))
            }
            Kind::OpenBrace => {
                self.advance();
                ExprKind::Map(self.list(Kind::CloseBrace, Self::map_entry))
            }
            Kind::Bar | Kind::BarBar => self.closure(),
            Kind::If | Kind::Match | Kind::Try | Kind::While | Kind::For => self.with_brackets(false, Self::compound),
            Kind::Break | Kind::Continue | Kind::Return | Kind::Throw => self.jump(),
            other => {
                let is_operator =
                    binary_operator(other).is_some() || matches!(other, Kind::And | Kind::Or | Kind::AndAnd);
                let help = match other {
                    Kind::Do => Some("`do` opens only the body of a closure or of a match arm"),
                    Kind::Dot if self.token(1).kind == Kind::Integer => {
                        Some("a float has digits on both sides of its point: `0.5`")
                    }
                    _ if is_operator && self.token(0).starts_line => {
                        Some("to go on over two lines, put the operator at the end of the first")
                    }
                    _ => None,
                };
                self.expected_with("an expression", help);
                ExprKind::Error
            }
        };
        self.finish(start, kind)
    }

    fn name_expression(&mut self) -> ExprKind {
        let next = self.token(1);
        let help = match (self.word(), next.kind) {
            (super::required::REQUIRE, _) => return self.require(),
            ("f", Kind::StringStart) if next.start == self.token(0).end => "any string can hold values: \"total #{n}\"",
            ("r", Kind::StringStart | Kind::RawString) if next.start == self.token(0).end => "a raw string is 'text'",
            ("b", Kind::StringStart) if next.start == self.token(0).end => "write `\"text\".to_bytes()`",
            ("vec!", Kind::OpenBracket) => "a list is `[1, 2]`",
            ("lambda", Kind::Name | Kind::Colon) if !next.starts_line => "a closure is `|x| x + 1`",
            ("new", Kind::Name) if !next.starts_line => "a struct is built as `Point(x: 1.0)`",
            _ => return ExprKind::Name(self.take_name()),
        };
        self.error(self.foreign_problem(help));
        self.advance();
        ExprKind::Error
    }

    fn map_entry(&mut self) -> (Expr, Expr) {
        let key = self.expression();
        if self.kind() == Kind::FatArrow {
            self.foreign("a map is `{\"key\": value}`");
            self.advance();
        } else if !self.eat(Kind::Colon) {
            self.expected_with("`:`", Some("a map is `{\"key\": value}`, and a set is `Set.from([1, 2])`"));
        }
        (key, self.expression())
    }

    fn closure(&mut self) -> ExprKind {
        let mut tuples = Vec::new();
        let params = if self.eat(Kind::BarBar) {
            Vec::new()
        } else {
            self.advance();
            self.list(Kind::Bar, |parser| {
                let name = if parser.kind() == Kind::OpenParen {
                    let pattern = parser.nested(Self::single_pattern);
                    // No source can spell this name.
                    let name = Name { text: format!("({})", tuples.len()).into(), span: pattern.span };
                    tuples.push((name.clone(), pattern));
                    name
                } else {
                    parser.name("a parameter")
                };
                Param { name, is_var: false, ty: parser.eat(Kind::Colon).then(|| parser.ty()) }
            })
        };
        if self.kind() == Kind::Arrow {
            self.error(self.foreign_problem("a closure's result is inferred: `|x: int| x + 1`"));
        }
        // `|(a, b)| body` is a `match` of one arm.
        let mut body = self.body();
        for (name, pattern) in tuples.into_iter().rev() {
            self.link();
            if self.has_given_up() {
                break;
            }
            let (span, subject) = (name.span.to(body.span), Expr { span: name.span, kind: ExprKind::Name(name) });
            body = Expr { kind: ExprKind::Match(Box::new(subject), vec![Arm { pattern, guard: None, body }]), span };
        }
        ExprKind::Closure(params, Box::new(body))
    }

    fn jump(&mut self) -> ExprKind {
        let kind = self.kind();
        self.advance();
        let ends = self.token(0).starts_line
            || self.at_block_end()
            || matches!(
                self.kind(),
                Kind::CloseParen
                    | Kind::CloseBracket
                    | Kind::CloseBrace
                    | Kind::HoleEnd
                    | Kind::Comma
                    | Kind::Semicolon
            );
        match kind {
            Kind::Break => ExprKind::Break,
            Kind::Continue => ExprKind::Continue,
            Kind::Return => ExprKind::Return((!ends).then(|| Box::new(self.expression()))),
            _ if ends => {
                self.expected("a value to throw");
                ExprKind::Error
            }
            _ => ExprKind::Throw(Box::new(self.expression())),
        }
    }

    pub(super) fn finish(&self, start: Span, kind: ExprKind) -> Expr {
        Expr { kind, span: self.since(start) }
    }
}
