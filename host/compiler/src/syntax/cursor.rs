//! The parser's place in the tokens, and how it reports and recovers.

use std::ops::Range;

use super::ast::Name;
use super::lexer::{Lexed, MOST_PROBLEMS, lex};
use super::token::{Kind, Token};
use super::{MAX_HEIGHT, MAX_NESTING};
use crate::diagnostic::{Code, Problem};
use crate::source::{FileId, Span};

pub(super) struct Parser<'a> {
    file: FileId,
    pub text: &'a str,
    pub lexed: Lexed,
    pub at: usize,
    problems: &'a mut Vec<Problem>,
    /// Line breaks mean nothing here.
    pub in_brackets: bool,
    /// `expr => value` is a statement.
    pub in_doctest: bool,
    /// This line has had its error.
    pub recovering: bool,
    /// This declaration has had an error, so its `end`s may not pair up.
    pub damaged: bool,
    /// Where in this declaration an `end` seems to be missing, should one turn out to be.
    pub suspect: Option<Problem>,
    /// The indentation of the function or other declaration in hand.
    pub margin: Option<usize>,
    /// The token that the statement in hand starts with.
    pub statement_start: usize,
    /// Some bracket is open, if only outside the block in hand.
    pub under_brackets: bool,
    depth: u32,
    /// The height of the tallest expression finished at this depth.
    height: u32,
    gave_up: bool,
}

impl<'a> Parser<'a> {
    pub fn new(file: FileId, text: &'a str, range: Range<usize>, problems: &'a mut Vec<Problem>) -> Parser<'a> {
        Parser {
            file,
            text,
            lexed: lex(file, text, range, problems),
            at: 0,
            problems,
            in_brackets: false,
            in_doctest: false,
            recovering: false,
            damaged: false,
            suspect: None,
            margin: None,
            statement_start: 0,
            under_brackets: false,
            depth: 0,
            height: 0,
            gave_up: false,
        }
    }

    pub fn token(&self, ahead: usize) -> Token {
        self.lexed.tokens[(self.at + ahead).min(self.lexed.tokens.len() - 1)]
    }

    pub fn kind(&self) -> Kind {
        self.token(0).kind
    }

    pub fn text_of(&self, token: Token) -> &'a str {
        &self.text[token.start as usize..token.end as usize]
    }

    pub fn word(&self) -> &'a str {
        self.text_of(self.token(0))
    }

    pub fn span(&self) -> Span {
        let token = self.token(0);
        Span { file: self.file, start: token.start, end: token.end }
    }

    /// From `start` to the end of the last token taken.
    pub fn since(&self, start: Span) -> Span {
        Span { end: self.previous_end().max(start.start), ..start }
    }

    pub fn previous_end(&self) -> u32 {
        self.at.checked_sub(1).map_or(0, |previous| self.lexed.tokens[previous].end)
    }

    pub fn advance(&mut self) -> Span {
        let span = self.span();
        self.at = (self.at + 1).min(self.lexed.tokens.len() - 1);
        span
    }

    pub fn eat(&mut self, kind: Kind) -> bool {
        let found = self.kind() == kind;
        if found {
            self.advance();
        }
        found
    }

    pub fn at_word(&self, word: &str) -> bool {
        self.kind() == Kind::Name && self.word() == word
    }

    pub fn at_line_end(&self) -> bool {
        self.token(0).starts_line && !self.in_brackets
    }

    /// Takes the token unless a line break has ended the statement.
    pub fn eat_on_line(&mut self, kind: Kind) -> bool {
        !self.at_line_end() && self.eat(kind)
    }

    pub fn expect(&mut self, kind: Kind) -> bool {
        let found = self.eat(kind);
        if !found {
            self.expected(&format!("`{}`", kind.text()));
        }
        found
    }

    pub fn take_name(&mut self) -> Name {
        Name { text: self.word().into(), span: self.advance() }
    }

    pub fn name(&mut self, what: &str) -> Name {
        if self.kind() == Kind::Name && !self.at_line_end() {
            return self.take_name();
        }
        if self.kind().is_word() && !self.at_line_end() {
            let message = format!("`{}` is a reserved word, so it cannot be {what}", self.word());
            self.error(Problem::new(Code::Syntax, self.span(), message).help(format!("call it `{}_`", self.word())));
            return self.take_name();
        }
        self.expected(what);
        Name { text: "_".into(), span: self.span() }
    }

    /// A field's or a method's name, which may be any word.
    pub fn any_word(&mut self, what: &str) -> Name {
        if self.kind().is_word() { self.take_name() } else { self.name(what) }
    }

    pub fn expected(&mut self, what: &str) {
        self.expected_with(what, None);
    }

    pub fn expected_with(&mut self, what: &str, help: Option<&str>) {
        let token = self.token(0);
        self.lexed.is_unfinished |= token.kind == Kind::EndOfFile && !self.recovering;
        let (found, span) = if token.starts_line
            && self.at != self.statement_start
            && (!self.in_brackets || token.kind == Kind::EndOfFile)
        {
            let end = self.previous_end();
            let place = if token.kind == Kind::EndOfFile { "the end of the file" } else { "the end of the line" };
            (place.to_owned(), Span { file: self.file, start: end, end })
        } else {
            (self.found(), self.span())
        };
        let problem = Problem::new(Code::Syntax, span, format!("expected {what}, found {found}"));
        self.error(problem.help_if(help.map(String::from)));
    }

    pub fn found(&self) -> String {
        match self.kind() {
            Kind::StringStart | Kind::RawString | Kind::StringText => "a string".into(),
            Kind::EndOfFile => "the end of the file".into(),
            _ => format!("`{}`", &self.word()[..self.word().floor_char_boundary(60)]),
        }
    }

    /// A mistake after which the tree is not what its author meant.
    pub fn error(&mut self, problem: Problem) {
        if !self.recovering && !self.lexer_failed_nearby() {
            self.report(problem);
        }
        self.recovering = true;
        self.damaged = true;
    }

    /// A mistake whose meaning is plain, so that parsing and checking go on as if it were mended.
    pub fn report(&mut self, problem: Problem) {
        if self.problems.len() >= MOST_PROBLEMS {
            self.stop();
        } else if !self.gave_up {
            self.problems.push(problem);
        }
    }

    /// Reports the current token as another language's, with the Hanki way.
    pub fn foreign(&mut self, help: &str) {
        let problem = self.foreign_problem(help);
        if !self.recovering {
            self.report(problem);
        }
    }

    pub fn foreign_problem(&self, help: &str) -> Problem {
        Problem::new(Code::OtherLanguage, self.span(), format!("Hanki has no `{}` here", self.word())).help(help)
    }

    /// Whether the lexer dropped text between the start of this line and the next token.
    fn lexer_failed_nearby(&self) -> bool {
        if self.lexed.damage.is_empty() {
            return false;
        }
        let line = self.lexed.tokens[..self.at].iter().rev().find(|token| token.starts_line);
        self.lexer_failed_since(line.map_or(0, |token| token.start))
    }

    pub fn lexer_failed_since(&self, start: u32) -> bool {
        let end = if self.kind() == Kind::EndOfFile { u32::MAX } else { self.token(0).start };
        let damage = &self.lexed.damage;
        damage.get(damage.partition_point(|&at| at < start)).is_some_and(|&at| at <= end)
    }

    pub fn skip_line(&mut self) {
        while !self.token(0).starts_line {
            self.advance();
        }
        self.recovering = false;
    }

    /// Parses something one level further in.
    pub fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth > MAX_NESTING {
            self.give_up(format!("this is nested more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        let parsed = self.apart(|parser| {
            let parsed = parse(parser);
            parser.link();
            parsed
        });
        self.depth -= 1;
        parsed
    }

    /// Parses something whose height does not build on that of its siblings.
    pub fn apart<T>(&mut self, parse: impl FnOnce(&mut Self) -> T) -> T {
        let beside = std::mem::take(&mut self.height);
        let parsed = parse(self);
        self.height = self.height.max(beside);
        parsed
    }

    /// Counts a node put on top of all that was parsed at this depth.
    pub fn link(&mut self) {
        self.height += 1;
        if self.height > MAX_HEIGHT {
            self.give_up(format!("this expression chains more than {MAX_HEIGHT} operations"));
        }
    }

    pub fn give_up(&mut self, message: String) {
        self.report(Problem::new(Code::TooLarge, self.span(), message).help("bind its parts to names"));
        self.stop();
    }

    fn stop(&mut self) {
        (self.gave_up, self.damaged, self.recovering) = (true, true, true);
        self.at = self.lexed.tokens.len() - 1;
    }

    pub fn has_given_up(&self) -> bool {
        self.gave_up
    }

    pub fn with_brackets<T>(&mut self, in_brackets: bool, parse: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.in_brackets, in_brackets);
        let was_under = self.under_brackets;
        self.under_brackets |= in_brackets;
        let parsed = parse(self);
        (self.in_brackets, self.under_brackets) = (outer, was_under);
        parsed
    }

    /// Parses `a, b, c` up to and with `close`. The opening bracket has been taken.
    pub fn list<T>(&mut self, close: Kind, mut element: impl FnMut(&mut Self) -> T) -> Vec<T> {
        let opened = self.at;
        let mut elements = Vec::new();
        self.with_brackets(true, |parser| {
            while !matches!(parser.kind(), kind if kind == close || kind == Kind::EndOfFile) {
                elements.push(element(parser));
                if parser.recovering || !parser.eat(Kind::Comma) {
                    break;
                }
            }
            parser.close(opened, close);
        });
        elements
    }

    /// Takes the bracket that closes the one before the token `opened`.
    pub fn close(&mut self, opened: usize, close: Kind) {
        if self.eat(close) {
            return;
        }
        self.lexed.is_unfinished |= self.kind() == Kind::EndOfFile;
        let closer = self.find_closer(opened, close);
        let bracket = self.lexed.tokens[opened.saturating_sub(1)];
        match (closer, self.foreign_operator()) {
            (_, Some(problem)) => self.error(problem),
            (Some(_), _) if close == Kind::HoleEnd => {
                let help = "`#{}` has no formats: write `#{x.fixed(2)}` or `#{text.pad_start(8, \" \")}`";
                self.expected_with("`}`", (self.kind() == Kind::Colon).then_some(help));
            }
            (Some(_), _) => self.expected(&format!("`,` or `{}`", close.text())),
            (None, _) => {
                let span = Span { file: self.file, start: bracket.start, end: bracket.end };
                let problem =
                    Problem::new(Code::Syntax, span, format!("this `{}` is never closed", self.text_of(bracket)));
                self.error(problem.help(format!("add `{}`", if close == Kind::HoleEnd { "}" } else { close.text() })));
            }
        }
        if let Some(closer) = closer.filter(|_| !self.gave_up) {
            self.at = self.at.max(closer + 1);
        }
    }

    fn find_closer(&self, opened: usize, close: Kind) -> Option<usize> {
        let mut open = 0;
        for (at, token) in self.lexed.tokens.iter().enumerate().skip(opened).take_while(|_| !self.gave_up) {
            match token.kind {
                kind if kind == close && open == 0 => return Some(at),
                Kind::OpenParen | Kind::OpenBracket | Kind::OpenBrace | Kind::HoleStart => open += 1,
                Kind::CloseParen | Kind::CloseBracket | Kind::CloseBrace | Kind::HoleEnd if open == 0 => return None,
                Kind::CloseParen | Kind::CloseBracket | Kind::CloseBrace | Kind::HoleEnd => open -= 1,
                Kind::Def | Kind::Pub if token.starts_line => return None,
                _ => {}
            }
        }
        None
    }

    /// How far the line that holds this offset is indented. Only ever a hint for an error.
    pub fn indentation(&self, offset: u32) -> Option<usize> {
        let before = &self.text.as_bytes()[..offset as usize];
        let near = &before[before.len().saturating_sub(200)..];
        let line = near.iter().rposition(|&b| b == b'\n').map(|at| &near[at + 1..]);
        let line = line.or((near.len() == before.len()).then_some(near))?;
        Some(line.iter().take_while(|b| b.is_ascii_whitespace()).count())
    }

    /// The `##` lines between the last token and the next.
    pub fn docs(&self) -> Vec<Span> {
        let comments = &self.lexed.comments;
        let first = comments.partition_point(|comment| comment.start < self.previous_end());
        let last = comments.partition_point(|comment| comment.start < self.token(0).start);
        let is_doc = |comment: &Span| self.text[comment.start as usize..].starts_with("##");
        comments[first..last.max(first)].iter().copied().filter(is_doc).collect()
    }
}
