//! The syntax tree.

use std::sync::Arc;

use smol_str::SmolStr;

use crate::source::Span;

#[derive(Debug, Default)]
pub(crate) struct Module {
    pub docs: Vec<Span>,
    pub items: Vec<Item>,
    /// Every comment, in order.
    pub comments: Vec<Span>,
    /// The names in text that was skipped after an error, any of which it may have declared.
    pub skipped: foldhash::HashSet<SmolStr>,
    /// The end of the file was not read at all.
    pub is_cut: bool,
    /// It ends inside a block, a bracket or a string.
    pub is_unfinished: bool,
}

impl Module {
    /// Whether an earlier error may be why this name is unknown.
    pub fn may_have_lost(&self, name: &str) -> bool {
        self.is_cut || self.skipped.contains(name)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Name {
    pub text: SmolStr,
    pub span: Span,
}

impl Name {
    pub fn is_capital(&self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_uppercase())
    }

    pub fn is_action(&self) -> bool {
        self.text.ends_with('!')
    }
}

/// What comes before a declaration.
#[derive(Clone, Debug, Default)]
pub(crate) struct Head {
    /// Each `##` line.
    pub docs: Vec<Span>,
    pub attributes: Vec<Attribute>,
    pub public: bool,
}

impl Head {
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name.text == name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.attribute(name).is_some()
    }

    /// The first argument of that attribute.
    pub fn argument(&self, name: &str) -> Option<&str> {
        self.attribute(name)?.arguments.first().map(String::as_str)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Attribute {
    pub name: Name,
    pub arguments: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) enum Item {
    Use(Vec<Name>),
    Function(Arc<Function>),
    /// A function with no parameters.
    Const(Arc<Function>),
    /// A function whose name is the test's.
    Test(Arc<Function>),
    Data(Arc<Data>),
    Trait(Arc<Trait>),
    Extern(Arc<Trait>),
    Impl(Arc<Impl>),
    Actor(Arc<Actor>),
}

impl Item {
    /// What a later declaration must have in order to stand in for it.
    pub fn name(&self) -> Option<String> {
        let name = match self {
            Item::Use(parts) => return Some(format!("use {}", parts.last()?.text)),
            Item::Function(function) | Item::Const(function) => &function.name,
            Item::Data(data) => &data.name,
            Item::Trait(of) | Item::Extern(of) => &of.name,
            Item::Actor(actor) => &actor.state.name,
            Item::Test(_) | Item::Impl(_) => return None,
        };
        Some(name.text.to_string())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Function {
    pub head: Head,
    pub name: Name,
    pub generics: Vec<Generic>,
    pub params: Vec<Param>,
    pub result: Option<Type>,
    pub effects: Effects,
    pub body: Option<Expr>,
    /// From the name to the end of the effects.
    pub signature: Span,
    /// The signature has a syntax error, so calls cannot be checked against it.
    pub bad_signature: bool,
    /// It has a syntax error, so that more errors from its body would only mislead.
    pub damaged: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Generic {
    pub name: Name,
    pub bounds: Vec<Type>,
}

#[derive(Debug)]
pub(crate) struct Param {
    pub name: Name,
    pub is_var: bool,
    /// Left out of `self`, and perhaps of a closure's.
    pub ty: Option<Type>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Effects {
    pub named: Vec<Name>,
    pub throws: Vec<Type>,
    /// The `..`.
    pub passes: Option<Span>,
}

/// A sum type, or a struct, which has one variant named as it is.
#[derive(Debug)]
pub(crate) struct Data {
    pub head: Head,
    pub name: Name,
    pub generics: Vec<Generic>,
    pub is_struct: bool,
    pub variants: Vec<Variant>,
    pub damaged: bool,
}

#[derive(Debug)]
pub(crate) struct Variant {
    pub head: Head,
    pub name: Name,
    pub fields: Vec<Field>,
}

#[derive(Debug)]
pub(crate) struct Field {
    pub head: Head,
    /// Empty in a sum type.
    pub name: Name,
    pub ty: Type,
    pub default: Option<Arc<Function>>,
}

#[derive(Debug)]
pub(crate) struct Trait {
    pub head: Head,
    pub name: Name,
    pub methods: Vec<Arc<Function>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Impl {
    pub generics: Vec<Generic>,
    pub of_trait: Option<Type>,
    pub target: Type,
    pub methods: Vec<Arc<Function>>,
}

impl Impl {
    /// The names of its trait, if any, and of its type.
    pub fn subject(&self) -> (&str, &str) {
        fn name(ty: &Type) -> &str {
            if let TypeKind::Named { name, .. } = &ty.kind { &name.text } else { "" }
        }
        (self.of_trait.as_ref().map_or("", name), name(&self.target))
    }
}

#[derive(Debug)]
pub(crate) struct Actor {
    /// The state, as a struct with the actor's name.
    pub state: Arc<Data>,
    pub handlers: Vec<Arc<Function>>,
    pub helpers: Vec<Arc<Function>>,
    pub migrations: Vec<Arc<Function>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Type {
    pub kind: TypeKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum TypeKind {
    Named { module: Option<Name>, name: Name, arguments: Vec<Type> },
    Tuple(Vec<Type>),
    Function { params: Vec<Type>, result: Box<Type>, effects: Effects },
    Error,
}

#[derive(Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

/// Statements are expressions of type `()`; the parser decides where they may stand.
#[derive(Debug)]
pub(crate) enum ExprKind {
    Bool(bool),
    Integer(i128),
    Byte(u8),
    /// Kept as written, so that an `f32` is rounded once.
    Float(SmolStr),
    Text(String),
    Interpolation(Vec<Expr>),
    Name(Name),
    Tuple(Vec<Expr>),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    /// A field, a tuple's part, a method, or an item of a module or type.
    Member(Box<Expr>, Name),
    Index(Box<Expr>, Box<Expr>),
    Call(Box<Expr>, Vec<Argument>),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    And(Box<Expr>, Box<Expr>),
    Or(Box<Expr>, Box<Expr>),
    Range(Box<Expr>, Box<Expr>),
    Closure(Vec<Param>, Box<Expr>),
    Block(Vec<Expr>),
    If(Vec<(Expr, Expr)>, Option<Box<Expr>>),
    Match(Box<Expr>, Vec<Arm>),
    Try(Box<Expr>, Vec<Catch>),
    While(Box<Expr>, Box<Expr>),
    For(Pattern, Box<Expr>, Box<Expr>),
    Break,
    Continue,
    Return(Option<Box<Expr>>),
    Throw(Box<Expr>),
    Spawn(Box<Expr>),
    Send(Box<Expr>),
    Await(Box<Expr>),
    Require(String),
    /// The value of a required module's constant, by the positions of both. No source spells it.
    RequiredConstant(u32, u32),
    /// A value as the bytes of a message. No source spells it.
    Message(Box<Expr>),
    /// `var x = e`, `var x: T = e` or `x: T = e`.
    Declare {
        is_var: bool,
        pattern: Pattern,
        ty: Option<Box<Type>>,
        value: Box<Expr>,
    },
    /// `x = e`, which may bind, or `x += e`.
    Assign {
        target: Box<Expr>,
        operator: Option<Operator>,
        value: Box<Expr>,
    },
    /// A doctest's `expr => value`.
    Expect(Box<Expr>, Box<Expr>),
    Error,
}

#[derive(Debug)]
pub(crate) struct Argument {
    pub label: Option<Name>,
    pub is_var: bool,
    pub value: Expr,
}

#[derive(Debug)]
pub(crate) struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub body: Expr,
}

#[derive(Debug)]
pub(crate) struct Catch {
    pub name: Name,
    pub ty: Type,
    pub body: Expr,
}

#[derive(Debug)]
pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum PatternKind {
    /// `_` too.
    Name(Name),
    Literal(Box<Expr>),
    Tuple(Vec<Pattern>),
    /// `Leaf`, `Tree.Leaf` or `tree.Tree.Node(l, v, r)`.
    Variant(Vec<Name>, Option<Vec<Pattern>>),
    Either(Vec<Pattern>),
    Error,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    BitAnd,
    BitOr,
    BitXor,
    ShiftLeft,
    ShiftRight,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Operator {
    pub fn text(self) -> &'static str {
        ["+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">="][self as usize]
    }

    pub fn compares(self) -> bool {
        self as usize >= Operator::Equal as usize
    }

    pub fn shifts(self) -> bool {
        matches!(self, Operator::ShiftLeft | Operator::ShiftRight)
    }
}
