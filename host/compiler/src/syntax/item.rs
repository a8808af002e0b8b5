//! Declarations.

use std::sync::Arc;

use super::ast::{
    Actor, Attribute, Data, Field, Function, Head, Impl, Item, Module, Name, Param, Trait, Type, TypeKind, Variant,
};
use super::cursor::Parser;
use super::token::Kind;
use crate::diagnostic::{Code, Problem};
use crate::source::Span;

impl Parser<'_> {
    pub(super) fn module(mut self) -> Module {
        let mut module = Module { docs: self.module_docs(), ..Module::default() };
        while self.kind() != Kind::EndOfFile {
            let before = self.at;
            let mut head = self.head();
            head.docs.retain(|line| module.docs.last().is_none_or(|last| line.start > last.start));
            self.margin = self.indentation(self.token(0).start);
            let mut read = before;
            if let Some(item) = self.item(head) {
                module.items.push(item);
                self.end_line();
                read = self.at;
            }
            if self.at == before {
                self.advance();
            }
            // A declaration that got to its own `end` has left nothing behind.
            let last = self.lexed.tokens[self.at.saturating_sub(1)];
            if self.damaged
                && !(read == self.at
                    && last.kind == Kind::End
                    && last.starts_line
                    && self.indentation(last.start) == Some(0))
            {
                self.skip_to_declaration();
                module.skipped.extend(self.lexed.tokens[read..self.at].iter().map(|token| self.text_of(*token).into()));
            }
            (self.damaged, self.recovering, self.suspect) = (false, false, None);
        }
        module.is_cut = self.has_given_up() || self.lexed.is_cut;
        module.is_unfinished = self.lexed.is_unfinished;
        module.comments = self.lexed.comments;
        module
    }

    /// A `##` block at the top of the file, if a blank line sets it apart.
    fn module_docs(&self) -> Vec<Span> {
        let mut docs = self.docs();
        let apart = docs.iter().position(|line| self.text[line.end as usize..].starts_with("\n\n"));
        docs.truncate(apart.map_or(0, |last| last + 1));
        docs
    }

    /// Whether a declaration starts here, as it cannot inside a function.
    pub(super) fn at_declaration(&self) -> bool {
        let (first, next) = (self.token(0), self.token(1));
        let before = |kind: Kind| next.kind == kind && !next.starts_line;
        match first.kind {
            _ if !first.starts_line => false,
            Kind::Def | Kind::Pub | Kind::Struct | Kind::Trait | Kind::Impl | Kind::Use => next.kind != Kind::Colon,
            Kind::At => true,
            Kind::Const => next.kind != Kind::Colon && self.indentation(first.start) == Some(0),
            Kind::Name => match self.word() {
                "type" | "actor" | "extern" | "on" | "state" => before(Kind::Name),
                "test" => before(Kind::StringStart) || before(Kind::RawString),
                "default" => before(Kind::Def),
                "migrate" => before(Kind::OpenParen) && self.token(3).kind == Kind::Colon,
                _ => false,
            },
            _ => false,
        }
    }

    fn skip_to_declaration(&mut self) {
        let at_margin = |parser: &Self| parser.indentation(parser.token(0).start) == Some(0);
        let at_function = |parser: &Self| parser.token(0).starts_line && parser.at_foreign_def();
        while self.kind() != Kind::EndOfFile && !((self.at_declaration() || at_function(self)) && at_margin(self)) {
            self.advance();
        }
    }

    fn head(&mut self) -> Head {
        let mut head = Head { docs: self.docs(), ..Head::default() };
        while self.eat(Kind::At) {
            let name = self.any_word("an attribute");
            let has_arguments = self.eat_on_line(Kind::OpenParen);
            let arguments = if has_arguments { self.list(Kind::CloseParen, Self::plain_string) } else { Vec::new() };
            head.attributes.push(Attribute { name, arguments });
            head.docs.extend(self.docs());
        }
        head.public = self.token(1).kind != Kind::Colon && self.eat(Kind::Pub);
        head
    }

    fn item(&mut self, head: Head) -> Option<Item> {
        if matches!(self.word(), "use" | "impl" | "test") {
            self.refuse_head(&head);
        }
        let help = match self.word() {
            "def" => return Some(Item::Function(self.function(head, true))),
            _ if self.at_foreign_def() => return Some(Item::Function(self.function(head, true))),
            "const" => return Some(Item::Const(self.constant(head))),
            "use" => return Some(self.import()),
            "struct" => return Some(Item::Data(self.data(head, true))),
            "type" => return Some(Item::Data(self.data(head, false))),
            "enum" => {
                self.foreign("a sum type is declared with `type`");
                return Some(Item::Data(self.data(head, false)));
            }
            "trait" => return Some(Item::Trait(self.interface(head))),
            "extern" => return Some(Item::Extern(self.interface(head))),
            "impl" => return Some(Item::Impl(self.implementation())),
            "actor" => return Some(Item::Actor(self.actor(head))),
            "test" => return Some(Item::Test(self.test(head))),
            "class" => "declare a `struct`, and its methods in an `impl`",
            "interface" => "declare a `trait`",
            "import" | "from" | "require" | "mod" | "include" => {
                "`use util` reads util.hk; the standard modules need no `use`"
            }
            "export" => "write `pub`",
            "let" | "var" | "static" => "there are no global variables; a constant is `const NAME: int = 1`",
            "end" => {
                let problem = Problem::new(Code::Syntax, self.span(), "this `end` closes nothing");
                self.error(problem.help("remove it, or look above for a block that was closed early"));
                return None;
            }
            _ => {
                let help = match self.token(1).kind {
                    Kind::Equal | Kind::Colon => "a constant is `const NAME: int = 1`",
                    _ => "code runs inside a function; a program starts at `def main!() [io]`",
                };
                let message =
                    format!("expected a declaration such as `def`, `struct` or `const`, found {}", self.found());
                self.error(Problem::new(Code::Syntax, self.span(), message).help(help));
                return None;
            }
        };
        self.error(self.foreign_problem(help));
        None
    }

    fn refuse_head(&mut self, head: &Head) {
        if head.public || !head.attributes.is_empty() {
            let message = format!("`{}` takes neither `pub` nor an attribute", self.word());
            self.report(Problem::new(Code::Attribute, self.span(), message));
        }
    }

    fn at_foreign_def(&self) -> bool {
        matches!(self.word(), "fn" | "func" | "function" | "fun") && self.token(1).kind == Kind::Name
    }

    fn import(&mut self) -> Item {
        self.advance();
        let mut path = vec![self.name("a file's name")];
        while self.eat_dot() {
            path.push(self.name("a file's name"));
        }
        Item::Use(path)
    }

    /// Parses from `def` or `on`.
    fn function(&mut self, head: Head, wants_body: bool) -> Arc<Function> {
        if self.at_foreign_def() {
            self.foreign("a function is `def name(x: int) -> int`, then its body, then `end`");
        }
        let opener = self.advance();
        let name = self.any_word("a function's name");
        self.rest_of_function(opener, head, name, wants_body)
    }

    fn rest_of_function(&mut self, opener: Span, head: Head, name: Name, wants_body: bool) -> Arc<Function> {
        let was_damaged = std::mem::take(&mut self.damaged);
        let generics = self.generics();
        let params = if self.eat_on_line(Kind::OpenParen) {
            self.list(Kind::CloseParen, Self::param)
        } else {
            self.expected_with("`(`", Some("a function has parentheses even with no parameters"));
            Vec::new()
        };
        if self.kind() == Kind::Colon && !self.token(1).starts_line {
            // This comes first, since one error too many moves on to the end of the file.
            self.lexed.tokens[self.at].kind = Kind::Arrow;
            self.foreign("the result's type follows an arrow: `-> int`");
        }
        let result = self.eat_on_line(Kind::Arrow).then(|| self.ty());
        let effects = self.effects();
        if self.kind() == Kind::Arrow && !self.at_line_end() {
            let problem = Problem::new(Code::Syntax, self.span(), "the result comes before the effects");
            self.error(problem.help("write `-> int [io]`"));
        }
        let (signature, bad_signature) = (self.since(name.span), self.damaged);
        let is_declared = ["intrinsic", "builtin", "import"].iter().any(|attribute| head.has(attribute));
        let body = (wants_body && !is_declared).then(|| {
            self.open_block("a new line");
            let indentation = self.indentation(opener.start);
            let outer = std::mem::replace(&mut self.margin, indentation);
            let body = self.block();
            self.end(opener);
            self.margin = outer;
            body
        });
        let damaged = self.damaged || self.lexer_failed_since(opener.start);
        self.damaged |= was_damaged;
        Arc::new(Function { head, name, generics, params, result, effects, body, signature, bad_signature, damaged })
    }

    fn param(&mut self) -> Param {
        let mut is_var = self.eat(Kind::Var);
        if self.kind() == Kind::Ampersand || self.at_word("mut") && self.token(1).kind != Kind::Colon {
            self.foreign("write `self` or `name: T`; with `var` before it, the function changes the caller's value");
            self.eat(Kind::Ampersand);
            is_var = self.at_word("mut");
            if is_var {
                self.advance();
            }
        }
        if self.kind() == Kind::SelfValue {
            return Param { name: self.take_name(), is_var, ty: None };
        }
        let name = self.name("a parameter");
        let ty = if self.eat(Kind::Colon) {
            self.ty()
        } else {
            self.untyped(&name, "parameter", format!("write `{}: int`, or whichever type it has", name.text))
        };
        if self.kind() == Kind::Equal {
            self.error(self.foreign_problem("a parameter has no default; take a struct whose fields have defaults"));
        }
        Param { name, is_var, ty: Some(ty) }
    }

    fn untyped(&mut self, name: &Name, what: &str, help: String) -> Type {
        if !self.recovering {
            self.report(
                Problem::new(Code::Syntax, name.span, format!("the {what} `{}` needs a type", name.text)).help(help),
            );
        }
        Type { kind: TypeKind::Error, span: name.span }
    }

    fn constant(&mut self, head: Head) -> Arc<Function> {
        self.advance();
        let name = self.name("a constant's name");
        let ty = if self.eat(Kind::Colon) {
            self.ty()
        } else {
            self.untyped(&name, "constant", format!("write `const {}: int = …`, or whichever type it has", name.text))
        };
        self.expect(Kind::Equal);
        self.value_of(head, name, ty)
    }

    /// A constant's value or a field's default, as a function of nothing.
    fn value_of(&mut self, head: Head, name: Name, ty: Type) -> Arc<Function> {
        let signature = name.span.to(ty.span);
        let body = Some(self.expression());
        let damaged = self.damaged || self.lexer_failed_since(signature.start);
        Arc::new(Function { head, name, result: Some(ty), body, signature, damaged, ..Function::default() })
    }

    fn test(&mut self, head: Head) -> Arc<Function> {
        let opener = self.advance();
        let name = Name { text: self.plain_string().into(), span: self.since(opener) };
        self.open_block("a new line");
        let body = Some(self.block());
        self.end(opener);
        let damaged = self.damaged || self.lexer_failed_since(opener.start);
        Arc::new(Function { head, signature: name.span, name, body, damaged, ..Function::default() })
    }

    /// Parses the lines of a declaration and its `end`. `belongs` says whether a line that could start another
    /// declaration is one of this one's.
    fn members(&mut self, opener: Span, belongs: fn(&str) -> bool, mut member: impl FnMut(&mut Self, Head)) {
        self.open_block("a new line");
        loop {
            let closes = self.kind() == Kind::End && self.token(1).kind != Kind::Colon;
            if closes || self.kind() == Kind::EndOfFile || self.damaged && self.kind() == Kind::CloseBrace {
                break;
            }
            let (before, is_declaration) = (self.at, self.at_declaration());
            let at_margin = self.indentation(self.token(0).start) == Some(0);
            let head = self.head();
            let is_member = self.token(1).kind == Kind::Colon || self.at_capital() || belongs(self.word());
            if is_declaration
                && !is_member
                && self.skip_nested_function("methods go in an `impl`, after the type's `end`")
            {
                continue;
            }
            if is_declaration && (!is_member || self.damaged && at_margin) {
                self.at = before;
                break;
            }
            member(self, head);
            if self.at == before {
                self.advance();
            }
            self.end_line();
        }
        self.end(opener);
    }

    /// Reports and skips a `def` that its indentation shows to be meant inside the declaration in hand.
    pub(super) fn skip_nested_function(&mut self, help: &str) -> bool {
        let indentation = self.indentation(self.token(0).start);
        let is_nested =
            self.kind() == Kind::Def && self.suspect.is_none() && !self.damaged && indentation > self.margin;
        if is_nested {
            self.report(Problem::new(Code::Misplaced, self.span(), "a function cannot be declared here").help(help));
            self.nested(|parser| parser.function(Head::default(), true));
            self.damaged = true;
        }
        is_nested
    }

    fn at_capital(&self) -> bool {
        self.word().starts_with(|c: char| c.is_ascii_uppercase())
    }

    fn data(&mut self, head: Head, is_struct: bool) -> Arc<Data> {
        let opener = self.advance();
        let name = self.name("a type's name");
        let generics = self.generics();
        if self.kind() == Kind::Equal {
            self.error(
                self.foreign_problem("a `type` lists its variants, one on each line, then `end`; it is never an alias"),
            );
        }
        let (mut fields, mut variants) = (Vec::new(), Vec::new());
        self.members(
            opener,
            |_| false,
            |parser, head| {
                if is_struct {
                    fields.push(parser.field(head))
                } else {
                    variants.push(parser.variant(head))
                }
                if parser.kind() == Kind::Comma {
                    parser.foreign("each goes on a line of its own, with no comma");
                    parser.advance();
                }
            },
        );
        if is_struct {
            variants.push(Variant { head: Head::default(), name: name.clone(), fields });
        }
        Arc::new(Data { head, name, generics, is_struct, variants, damaged: self.damaged })
    }

    fn field(&mut self, head: Head) -> Field {
        if head.public {
            let problem = Problem::new(Code::Attribute, self.span(), "a field takes no `pub`");
            self.report(problem.help("the fields of a `pub` type are public"));
        }
        let name = self.any_word("a field");
        self.expect(Kind::Colon);
        let ty = self.ty();
        let default = self.eat_on_line(Kind::Equal).then(|| self.value_of(Head::default(), name.clone(), ty.clone()));
        Field { head, name, ty, default }
    }

    fn variant(&mut self, head: Head) -> Variant {
        let name = self.with_brackets(true, |parser| parser.name("a variant"));
        let field = |parser: &mut Self| {
            if parser.token(1).kind == Kind::Colon {
                let problem = Problem::new(Code::Syntax, parser.advance(), "a variant's values have no names");
                parser.report(problem.help("give only the types, or let it hold a struct"));
                parser.advance();
            }
            Field { head: Head::default(), name: Name::default(), ty: parser.ty(), default: None }
        };
        let fields = if self.eat_on_line(Kind::OpenParen) { self.list(Kind::CloseParen, field) } else { Vec::new() };
        Variant { head, name, fields }
    }

    fn interface(&mut self, head: Head) -> Arc<Trait> {
        let opener = self.advance();
        let name = self.name("a name");
        if self.kind() == Kind::Less {
            self.error(
                Problem::new(Code::Syntax, self.span(), "a trait has no type parameters").help("its methods may"),
            );
        }
        let mut methods = Vec::new();
        self.members(opener, is_method, |parser, head| {
            let has_default = parser.at_word("default");
            if has_default {
                parser.advance();
            }
            if parser.kind() == Kind::Def || parser.at_foreign_def() {
                methods.push(parser.function(head, has_default));
            } else {
                let help = "a method with a body is marked `default def`; any other has no body and no `end`";
                parser.error(Problem::new(Code::Syntax, parser.span(), "expected a method").help(help));
            }
        });
        Arc::new(Trait { head, name, methods })
    }

    fn implementation(&mut self) -> Arc<Impl> {
        let opener = self.advance();
        let generics = self.generics();
        let (mut of_trait, mut target) = (None, self.ty());
        if self.eat_on_line(Kind::For) {
            of_trait = Some(std::mem::replace(&mut target, self.ty()));
        }
        let mut methods = Vec::new();
        self.members(opener, is_method, |parser, head| {
            if parser.kind() == Kind::Def || parser.at_foreign_def() {
                methods.push(parser.function(head, true));
            } else {
                parser.error(Problem::new(Code::Syntax, parser.span(), "an `impl` holds only `def`s"));
            }
        });
        Arc::new(Impl { generics, of_trait, target, methods })
    }

    fn actor(&mut self, head: Head) -> Arc<Actor> {
        let opener = self.advance();
        let name = self.name("an actor's name");
        let (mut fields, mut handlers, mut helpers, mut migrations) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let belongs = |word: &str| matches!(word, "state" | "on" | "def" | "migrate");
        self.members(opener, belongs, |parser, head| match parser.word() {
            "state" => {
                parser.advance();
                fields.push(parser.field(head));
            }
            "on" => handlers.push(parser.function(head, true)),
            "def" => helpers.push(parser.function(head, true)),
            "migrate" => {
                let name = parser.take_name();
                migrations.push(parser.rest_of_function(name.span, head, name, true));
            }
            _ => {
                let message = format!("expected `state`, `on`, `def` or `migrate`, found {}", parser.found());
                parser.error(Problem::new(Code::Syntax, parser.span(), message));
            }
        });
        let variants = vec![Variant { head: Head::default(), name: name.clone(), fields }];
        let state = Data { head, name, generics: Vec::new(), is_struct: true, variants, damaged: self.damaged };
        Arc::new(Actor { state: Arc::new(state), handlers, helpers, migrations })
    }
}

fn is_method(word: &str) -> bool {
    matches!(word, "def" | "default" | "fn")
}
