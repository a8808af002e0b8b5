//! Blocks, statements, and the expressions that hold blocks.

use super::ast::{Arm, Catch, Expr, ExprKind, Operator, Pattern, PatternKind};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::{Code, Problem};
use crate::source::Span;

fn assigning_operator(kind: Kind) -> Option<Operator> {
    Some(match kind {
        Kind::PlusEqual => Operator::Add,
        Kind::MinusEqual => Operator::Subtract,
        Kind::StarEqual => Operator::Multiply,
        Kind::SlashEqual => Operator::Divide,
        Kind::PercentEqual => Operator::Remainder,
        Kind::AmpersandEqual => Operator::BitAnd,
        Kind::BarEqual => Operator::BitOr,
        Kind::CaretEqual => Operator::BitXor,
        Kind::ShiftLeftEqual => Operator::ShiftLeft,
        Kind::ShiftRightEqual => Operator::ShiftRight,
        _ => return None,
    })
}

impl Parser<'_> {
    /// Statements up to, but without, the word that ends them.
    pub(super) fn block(&mut self) -> Expr {
        let start = self.span();
        let mut statements = Vec::new();
        self.lines(|parser| statements.push(parser.statement()));
        self.finish(start, ExprKind::Block(statements))
    }

    /// Parses one thing on each line until the block ends.
    fn lines(&mut self, mut parse: impl FnMut(&mut Self)) {
        while !self.at_block_end() {
            if self.at_declaration()
                && self.skip_nested_function("a local function is a closure: `double = |x: int| x * 2`")
            {
                continue;
            } else if self.at_declaration() {
                break;
            }
            let before = self.at;
            self.statement_start = before;
            if !(self.damaged && self.eat(Kind::CloseBrace)) {
                parse(self);
            }
            if self.at == before {
                self.advance();
            }
            self.end_line();
        }
    }

    pub(super) fn end_line(&mut self) {
        if self.kind() == Kind::Semicolon {
            self.foreign("a statement ends at the end of its line: remove the `;`");
            self.advance();
            return;
        }
        if !self.token(0).starts_line && !self.at_block_end() {
            match self.foreign_operator() {
                Some(problem) => self.error(problem),
                None if self.kind() == Kind::Comma => {
                    let help = "lines need no comma between them; a tuple goes in parentheses: `(a, b)`";
                    self.expected_with("the end of the line", Some(help));
                }
                None => {
                    let help = match (self.lexed.tokens[self.at - 1].kind, self.kind()) {
                        (Kind::StringEnd, Kind::StringStart) => {
                            Some("one pair of quotes is enough: any string may span lines")
                        }
                        (Kind::Name, Kind::StringStart | Kind::RawString | Kind::Integer | Kind::Name) => {
                            Some("a call has parentheses: `f(x)`")
                        }
                        _ => None,
                    };
                    self.expected_with("the end of the line", help);
                }
            }
        }
        if self.recovering {
            self.skip_line();
        }
    }

    pub(super) fn at_block_end(&self) -> bool {
        matches!(self.kind(), Kind::End | Kind::Else | Kind::Elsif | Kind::Catch | Kind::EndOfFile)
            || self.at_foreign_elsif()
            || self.under_brackets && matches!(self.kind(), Kind::CloseParen | Kind::CloseBracket | Kind::HoleEnd)
    }

    fn at_foreign_elsif(&self) -> bool {
        (self.at_word("elif") || self.at_word("elseif")) && !matches!(self.token(1).kind, Kind::Equal | Kind::Dot)
    }

    /// Takes the `end` of the block that `opener` began.
    pub(super) fn end(&mut self, opener: Span) {
        self.lexed.is_unfinished |= self.kind() == Kind::EndOfFile;
        let word = &self.text[opener.start as usize..opener.end as usize];
        let missing = || {
            let problem = Problem::new(Code::MissingEnd, opener, format!("this `{word}` has no `end`"));
            problem.help("every block is closed by `end`, also one on a single line")
        };
        if self.kind() == Kind::End {
            let outdented = self.token(0).starts_line
                && self.indentation(self.span().start).zip(self.indentation(opener.start)).is_some_and(|(a, b)| a < b);
            if outdented && self.suspect.is_none() {
                self.suspect = Some(missing());
            }
            self.advance();
        } else if !self.damaged {
            let stray = matches!(self.kind(), Kind::Else | Kind::Elsif | Kind::Catch) && self.suspect.is_none();
            let problem = if stray && self.indentation(self.span().start) >= self.indentation(opener.start) {
                Problem::new(Code::Syntax, self.span(), format!("`{}` cannot stand here in a `{word}`", self.word()))
            } else {
                self.suspect.take().unwrap_or_else(missing)
            };
            self.error(problem);
        }
    }

    /// What follows a closure's parameters or an arm's `->`.
    pub(super) fn body(&mut self) -> Expr {
        if self.kind() == Kind::OpenBrace && self.token(1).starts_line && !self.looks_like_map() {
            self.error(self.foreign_problem("a body of several lines is `do … end`"));
        }
        if self.kind() != Kind::Do {
            return self.statement();
        }
        let opener = self.advance();
        self.with_brackets(false, |parser| {
            let block = parser.block();
            parser.end(opener);
            Expr { span: parser.since(opener), ..block }
        })
    }

    /// Whether the line after a `{` is an entry, or closes it.
    fn looks_like_map(&self) -> bool {
        let line = (2..40).map(|ahead| self.token(ahead)).take_while(|token| !token.starts_line);
        self.token(1).kind == Kind::CloseBrace || line.into_iter().any(|token| token.kind == Kind::Colon)
    }

    fn statement(&mut self) -> Expr {
        let start = self.span();
        if let Some(recovered) = self.foreign_statement() {
            return self.finish(start, recovered);
        }
        if self.eat(Kind::Var) {
            let declared = self.declaration(true);
            return self.finish(start, declared);
        }
        let target = self.expression();
        let kind = match self.kind() {
            _ if self.at_line_end() || self.recovering => return target,
            Kind::Colon if !self.in_brackets => {
                let pattern = self.as_pattern(target);
                self.rest_of_declaration(false, pattern)
            }
            Kind::FatArrow if self.in_doctest => {
                self.advance();
                ExprKind::Expect(Box::new(target), Box::new(self.expression()))
            }
            kind if kind == Kind::Equal || assigning_operator(kind).is_some() => {
                self.advance();
                let value = Box::new(self.expression());
                ExprKind::Assign { target: Box::new(target), operator: assigning_operator(kind), value }
            }
            _ => return target,
        };
        self.finish(start, kind)
    }

    fn declaration(&mut self, is_var: bool) -> ExprKind {
        let pattern = self.pattern();
        self.rest_of_declaration(is_var, pattern)
    }

    fn rest_of_declaration(&mut self, is_var: bool, pattern: Pattern) -> ExprKind {
        let ty = self.eat_on_line(Kind::Colon).then(|| Box::new(self.ty()));
        if !self.eat_on_line(Kind::Equal) {
            self.expected_with("`=`", Some("a name gets its first value where it is bound"));
            return ExprKind::Error;
        }
        ExprKind::Declare { is_var, pattern, ty, value: Box::new(self.expression()) }
    }

    fn as_pattern(&mut self, target: Expr) -> Pattern {
        let kind = match target.kind {
            ExprKind::Name(name) => PatternKind::Name(name),
            ExprKind::Tuple(parts) => PatternKind::Tuple(parts.into_iter().map(|part| self.as_pattern(part)).collect()),
            _ => {
                self.error(Problem::new(Code::Syntax, self.span(), "only a name that is being bound takes a `: Type`"));
                PatternKind::Error
            }
        };
        Pattern { kind, span: target.span }
    }

    /// Statements that begin as another language's do.
    fn foreign_statement(&mut self) -> Option<ExprKind> {
        let next = self.token(1);
        let before_value = !next.starts_line
            && matches!(next.kind, Kind::Name | Kind::StringStart | Kind::RawString | Kind::Integer | Kind::SelfValue);
        let binds_tuple = next.kind == Kind::OpenParen && next.start > self.token(0).end;
        if self.kind() == Kind::Const || matches!(self.word(), "let" | "val" | "local") && (before_value || binds_tuple)
        {
            self.foreign("write `x = 1` to bind a name, or `var x = 1` for one that can be assigned");
            self.advance();
            let is_var = self.at_word("mut") && self.token(1).kind == Kind::Name;
            if is_var {
                self.advance();
            }
            return Some(self.declaration(is_var));
        }
        if self.at_word("loop")
            && next.starts_line
            && self.indentation(next.start) > self.indentation(self.token(0).start)
        {
            self.foreign("write `while true … end`");
            let opener = self.advance();
            let body = self.with_brackets(false, |parser| parser.nested(Self::block));
            self.end(opener);
            return Some(ExprKind::While(Box::new(Expr { kind: ExprKind::Bool(true), span: opener }), Box::new(body)));
        }
        let opens = next.starts_line || matches!(next.kind, Kind::Do | Kind::OpenBrace);
        let help = match self.word() {
            "loop" if matches!(next.kind, Kind::Do | Kind::OpenBrace) => "write `while true … end`",
            "begin" if opens && next.kind != Kind::End => "write `try … catch e: SomeError … end`",
            _ if !before_value => return None,
            "puts" | "print" | "echo" => "write `io.println!(\"text\")`",
            "raise" => "write `throw SomeError(…)`, or `panic(\"why\")` for a bug",
            "unless" => "write `if not condition`",
            "until" => "write `while not condition`",
            "switch" | "case" | "when" => "write `match value`, then arms such as `1 -> \"one\"`, then `end`",
            "except" | "rescue" => "write `catch e: SomeError`",
            "assert" => "a call has parentheses: `assert(condition)`",
            "fn" | "function" | "func" => "a local function is a closure: `double = |x: int| x * 2`",
            _ => return None,
        };
        self.error(self.foreign_problem(help));
        Some(ExprKind::Error)
    }

    /// `if`, `match`, `try`, `while` or `for`, with its `end`.
    pub(super) fn compound(&mut self) -> ExprKind {
        let (kind, opener) = (self.kind(), self.advance());
        let compound = match kind {
            Kind::If => self.conditional(),
            Kind::Match => self.matching(),
            Kind::Try => self.attempt(),
            Kind::While => ExprKind::While(Box::new(self.header(false)), Box::new(self.block())),
            _ => self.walk(),
        };
        self.end(opener);
        compound
    }

    /// The expression that a block's first line ends with.
    fn header(&mut self, takes_then: bool) -> Expr {
        if self.at_word("let") && self.token(1).kind == Kind::Name {
            self.error(self.foreign_problem("write a `match`, or `x = option or return …`"));
        }
        let value = self.expression();
        if self.kind() == Kind::Equal && !self.at_line_end() {
            self.error(Problem::new(Code::Syntax, self.span(), "a condition cannot assign").help("compare with `==`"));
        }
        if !(takes_then && self.eat(Kind::Then)) {
            self.open_block(if takes_then { "`then` or a new line" } else { "a new line" });
        }
        value
    }

    /// Ends the first line of a block.
    pub(super) fn open_block(&mut self, expected: &str) {
        if !self.token(0).starts_line {
            let help = "a block starts on the next line, and is closed by `end`";
            match self.kind() {
                Kind::Do | Kind::Then => {
                    self.foreign(help);
                    self.advance();
                }
                Kind::Colon | Kind::OpenBrace => self.error(self.foreign_problem(help)),
                Kind::End => {}
                _ => match self.foreign_operator() {
                    Some(problem) => self.error(problem),
                    None => self.expected(expected),
                },
            }
        }
        if self.recovering {
            self.skip_line();
        }
    }

    /// After `else` or `try`, whose block may start on the same line.
    fn open_bare_block(&mut self) {
        if self.kind() == Kind::Colon || self.kind() == Kind::OpenBrace && self.token(1).starts_line && self.damaged {
            self.open_block("a new line");
        }
    }

    fn conditional(&mut self) -> ExprKind {
        let mut branches = Vec::new();
        loop {
            branches.push((self.header(true), self.block()));
            if self.at_foreign_elsif() {
                self.foreign("write `elsif`");
            } else if self.kind() != Kind::Elsif {
                break;
            }
            self.advance();
        }
        let word = self.span();
        let otherwise = self.eat(Kind::Else).then(|| {
            if self.kind() == Kind::If && !self.at_line_end() && self.suspect.is_none() {
                let message = "`else if` opens a second `if`, which needs an `end` of its own";
                self.suspect =
                    Some(Problem::new(Code::OtherLanguage, word.to(self.span()), message).help("write `elsif`"));
            }
            self.open_bare_block();
            Box::new(self.block())
        });
        ExprKind::If(branches, otherwise)
    }

    fn matching(&mut self) -> ExprKind {
        let subject = Box::new(self.header(false));
        let mut arms = Vec::new();
        self.lines(|parser| {
            if matches!(parser.word(), "case" | "when") && !matches!(parser.token(1).kind, Kind::Arrow | Kind::If) {
                return parser.error(parser.foreign_problem("an arm is `pattern -> value`"));
            }
            let pattern = parser.pattern();
            let guard = parser.eat_on_line(Kind::If).then(|| parser.expression());
            if parser.kind() == Kind::FatArrow {
                parser.foreign("an arm is `pattern -> value`");
                parser.advance();
            } else if !parser.eat_on_line(Kind::Arrow) {
                let help = "an arm is `pattern -> value`; for several statements, `pattern -> do … end`";
                return parser.expected_with("`->`", Some(help));
            }
            arms.push(Arm { pattern, guard, body: parser.body() });
            if parser.kind() == Kind::Comma {
                parser.foreign("an arm ends at the end of its line: remove the `,`");
                parser.advance();
            }
        });
        if self.kind() == Kind::Else && self.token(1).kind == Kind::Arrow {
            self.pattern();
        }
        ExprKind::Match(subject, arms)
    }

    fn attempt(&mut self) -> ExprKind {
        if self.kind() == Kind::OpenBrace && self.token(1).starts_line {
            self.open_block("a new line");
        }
        self.open_bare_block();
        let body = Box::new(self.block());
        let mut catches = Vec::new();
        while self.eat(Kind::Catch) {
            let help = "write `catch e: SomeError`; a catch takes throws of exactly that type";
            if self.at_line_end() || self.token(1).kind != Kind::Colon {
                self.expected_with("a name and the type to catch", Some(help));
                self.skip_line();
                self.block();
                continue;
            }
            let name = self.name("a name");
            self.advance();
            let ty = self.ty();
            // A short catch may follow on the same line.
            self.eat_on_line(Kind::Then);
            catches.push(Catch { name, ty, body: self.block() });
        }
        if catches.is_empty() && self.kind() == Kind::End && !self.damaged {
            self.report(
                Problem::new(Code::Syntax, self.span(), "this `try` has no `catch`").help("add `catch e: SomeError`"),
            );
        }
        ExprKind::Try(body, catches)
    }

    fn walk(&mut self) -> ExprKind {
        if self.kind() == Kind::OpenParen && (2..4).any(|ahead| self.token(ahead).kind == Kind::Equal) {
            self.error(self.foreign_problem("write `for i in 0..n`, or a `while`"));
        }
        let pattern = self.pattern();
        if !self.eat(Kind::In) {
            self.expected_with("`in`", Some("write `for i in 0..n`, `for x in xs` or `for (key, value) in map`"));
        }
        let subject = self.header(false);
        ExprKind::For(pattern, Box::new(subject), Box::new(self.block()))
    }
}
