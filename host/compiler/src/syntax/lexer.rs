//! Text to tokens. A line break is a flag on the next token, since the parser decides what it means.

use std::ops::Range;

use super::token::{Kind, Token};
use crate::diagnostic::{Code, Problem};
use crate::source::{FileId, Span};

/// Past this many problems the text is hardly Hanki, and the rest is not read.
pub(super) const MOST_PROBLEMS: usize = 200;

pub(super) struct Lexed {
    /// Ends with `EndOfFile`.
    pub tokens: Vec<Token>,
    pub comments: Vec<Span>,
    /// Where text was not understood, in order.
    pub damage: Vec<u32>,
    /// The rest of the text was not read.
    pub is_cut: bool,
    /// The text ends inside a string, or as the parser finds, inside a block or a bracket.
    pub is_unfinished: bool,
}

pub(super) fn lex(file: FileId, text: &str, range: Range<usize>, problems: &mut Vec<Problem>) -> Lexed {
    let mut lexer = Lexer {
        file,
        text: &text[..range.end],
        at: range.start,
        starts_line: true,
        holes: Vec::new(),
        out: Lexed {
            tokens: Vec::with_capacity(range.len() / 6),
            comments: Vec::new(),
            damage: Vec::new(),
            is_cut: false,
            is_unfinished: false,
        },
        problems,
    };
    while lexer.at < range.end && lexer.problems.len() < MOST_PROBLEMS {
        lexer.token();
    }
    lexer.out.is_cut |= lexer.at < range.end;
    if let Some(hole) = lexer.holes.first() {
        lexer.unclosed(hole.quote, "\"");
    }
    // The end sits after the last token, so that an error there shows a line with something on it.
    lexer.at = lexer.out.tokens.last().map_or(range.start, |last| last.end as usize);
    lexer.starts_line = true;
    lexer.push(Kind::EndOfFile, lexer.at);
    lexer.out.damage.sort_unstable();
    lexer.out
}

struct Lexer<'a> {
    file: FileId,
    text: &'a str,
    at: usize,
    starts_line: bool,
    /// The `#{` that are open.
    holes: Vec<Hole>,
    out: Lexed,
    problems: &'a mut Vec<Problem>,
}

struct Hole {
    quote: usize,
    open_braces: u32,
}

impl Lexer<'_> {
    fn token(&mut self) {
        let start = self.at;
        match (self.peek(0), self.peek(1)) {
            (b' ' | b'\t' | b'\r', _) => self.skip(|b| matches!(b, b' ' | b'\t' | b'\r')),
            (b'\n', _) => {
                self.starts_line = true;
                self.at += 1;
            }
            (b'#', _) => {
                self.skip_line();
                self.out.comments.push(self.span(start, self.at));
            }
            (b'/', b'/' | b'*') => self.foreign_comment(),
            (b'b', b'\'') => self.byte(),
            (b'a'..=b'z' | b'A'..=b'Z' | b'_', _) => self.word(),
            (b'0'..=b'9', _) => self.number(),
            (b'"', _) => {
                self.at += 1;
                self.push(Kind::StringStart, start);
                self.string_text(start);
            }
            (b'\'', _) => match self.text[start + 1..].find('\'') {
                Some(length) => {
                    self.at += length + 2;
                    self.push(Kind::RawString, start);
                }
                None => self.unclosed(start, "'"),
            },
            _ => self.mark(),
        }
    }

    fn word(&mut self) {
        let start = self.at;
        self.skip(|b| b.is_ascii_alphanumeric() || b == b'_');
        if self.text[self.at..].starts_with(char::is_alphabetic) {
            return self.foreign_name(start);
        }
        if self.peek(0) == b'!' && self.peek(1) != b'=' {
            self.at += 1;
        }
        let kind = Kind::of_word(&self.text[start..self.at]);
        self.push(kind, start);
    }

    fn foreign_name(&mut self, start: usize) {
        let rest = &self.text[start..];
        self.at = start + rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
        let problem = Problem::new(Code::BadToken, self.span(start, self.at), "a name must be ASCII");
        self.problems.push(problem.help("use only the letters a to z, digits and `_`"));
        self.push(Kind::Name, start);
    }

    fn number(&mut self) {
        let start = self.at;
        let is_field = self.out.tokens.last().is_some_and(|last| last.kind == Kind::Dot);
        let digits = |b: u8| b.is_ascii_digit() || b == b'_';
        let mut kind = Kind::Integer;
        self.skip(digits);
        if !is_field && self.peek(0) == b'.' && self.peek(1).is_ascii_digit() {
            kind = Kind::Float;
            self.at += 1;
            self.skip(digits);
        }
        let sign = usize::from(matches!(self.peek(1), b'+' | b'-'));
        if !is_field && matches!(self.peek(0), b'e' | b'E') && self.peek(1 + sign).is_ascii_digit() {
            kind = Kind::Float;
            self.at += 1 + sign;
        }
        // Takes in `0xff`, and a wrong suffix too, which is reported when the literal is read.
        self.skip(|b| b.is_ascii_alphanumeric() || b == b'_');
        self.push(kind, start);
    }

    fn byte(&mut self) {
        let start = self.at;
        self.at += if self.peek(2) == b'\\' && self.peek(3) == b'\'' { 4 } else { 2 };
        self.skip(|b| b != b'\'' && b != b'\n');
        if self.peek(0) == b'\'' {
            self.at += 1;
            self.push(Kind::Byte, start);
        } else {
            self.damaged(Problem::new(Code::BadToken, self.span(start, self.at), "this byte has no closing `'`"));
        }
    }

    /// Reads up to the closing quote or the next `#{`.
    fn string_text(&mut self, quote: usize) {
        let start = self.at;
        loop {
            self.skip(|b| !matches!(b, b'"' | b'\\' | b'#'));
            match (self.peek(0), self.peek(1)) {
                _ if self.at >= self.text.len() => return self.unclosed(quote, "\""),
                (b'"', _) | (b'#', b'{') => break,
                (b'\\', b'"' | b'\\' | b'#') => self.at += 2,
                _ => self.at += 1,
            }
        }
        if self.at > start {
            self.push(Kind::StringText, start);
        }
        let mark = self.at;
        if self.peek(0) == b'"' {
            self.at += 1;
            self.push(Kind::StringEnd, mark);
        } else {
            self.at += 2;
            self.push(Kind::HoleStart, mark);
            self.holes.push(Hole { quote, open_braces: 0 });
        }
    }

    fn mark(&mut self) {
        let start = self.at;
        let Some((kind, length)) = Kind::of_mark(&self.text.as_bytes()[start..]) else { return self.stray() };
        self.at += length;
        match (kind, self.holes.last_mut()) {
            (Kind::OpenBrace, Some(hole)) => hole.open_braces += 1,
            (Kind::CloseBrace, Some(hole)) if hole.open_braces > 0 => hole.open_braces -= 1,
            (Kind::CloseBrace, Some(hole)) => {
                let quote = hole.quote;
                self.holes.pop();
                self.push(Kind::HoleEnd, start);
                return self.string_text(quote);
            }
            _ => {}
        }
        self.push(kind, start);
    }

    fn stray(&mut self) {
        let start = self.at;
        let found = self.text[start..].chars().next().unwrap_or_default();
        if found.is_alphabetic() {
            return self.foreign_name(start);
        }
        self.at += found.len_utf8();
        if found == '`' {
            self.skip(|b| b != b'`' && b != b'\n');
            self.at += usize::from(self.peek(0) == b'`');
        }
        let help = match found {
            '`' => Some("a string is written between plain quotes, and can hold values: \"hi #{name}\""),
            '“' | '”' | '‘' | '’' => Some("a string is written between plain quotes: \"text\""),
            '~' => Some("to flip every bit, use `^` with a value of all ones"),
            '\\' => Some("a line continues by itself after an operator or inside brackets"),
            '$' => Some("a name has no sigil; in a string, a value is written `#{name}`"),
            _ if found.is_whitespace() => Some("this only looks like a space: type a plain one"),
            _ => None,
        };
        let shown = if found.is_ascii_graphic() { format!("`{found}`") } else { format!("U+{:04X}", found as u32) };
        let problem = Problem::new(Code::BadToken, self.span(start, self.at), format!("unexpected character {shown}"));
        self.damaged(problem.help_if(help.map(String::from)));
    }

    fn foreign_comment(&mut self) {
        let start = self.at;
        let after_value = !self.starts_line && self.peek(1) == b'/';
        match self.text[start..].strip_prefix("/*").and_then(|rest| rest.find("*/")) {
            Some(length) => self.at += length + 4,
            None => self.skip_line(),
        }
        let help = if after_value {
            "a comment starts with `#`; and `/` already divides integers to an integer"
        } else {
            "a comment starts with `#`, and a doc comment with `##`"
        };
        let message = format!("Hanki has no `{}`", &self.text[start..start + 2]);
        self.problems.push(Problem::new(Code::OtherLanguage, self.span(start, start + 2), message).help(help));
    }

    fn unclosed(&mut self, quote: usize, mark: &str) {
        // Strings may span lines, so the quote left over is the file's last. The first string to span is the likely one.
        let spans_lines = |t: &&Token| {
            matches!(t.kind, Kind::StringText | Kind::RawString)
                && self.text[t.start as usize..t.end as usize].contains('\n')
        };
        let first = self.out.tokens.iter().find(spans_lines).map(|t| t.start - u32::from(t.kind == Kind::StringText));
        let quote = first.map_or(quote, |first| quote.min(first as usize));
        self.out.tokens.truncate(self.out.tokens.partition_point(|token| (token.start as usize) < quote));
        let problem = Problem::new(Code::BadToken, self.span(quote, quote + 1), "this string is never closed");
        self.damaged(problem.help(format!("end it with `{mark}`")));
        self.at = self.text.len();
        self.holes.clear();
        (self.out.is_cut, self.out.is_unfinished) = (true, true);
    }

    fn damaged(&mut self, problem: Problem) {
        self.out.damage.push(problem.span.start);
        self.problems.push(problem);
    }

    fn push(&mut self, kind: Kind, start: usize) {
        let starts_line = std::mem::take(&mut self.starts_line);
        self.out.tokens.push(Token { kind, starts_line, start: start as u32, end: self.at as u32 });
    }

    fn peek(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn skip(&mut self, wanted: impl Fn(u8) -> bool) {
        self.at += self.text.as_bytes()[self.at..].iter().take_while(|&&b| wanted(b)).count();
    }

    fn skip_line(&mut self) {
        self.at = self.text[self.at..].find('\n').map_or(self.text.len(), |length| self.at + length);
    }

    fn span(&self, start: usize, end: usize) -> Span {
        Span { file: self.file, start: start as u32, end: end as u32 }
    }
}
