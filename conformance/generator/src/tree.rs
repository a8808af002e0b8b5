//! Generated programs, as trees. Every node has the same shape, so that the shrinker needs no case for each.

use crate::generate::Member;
use crate::types::{Abilities, Declaration, Head, Throws, Ty};

/// One source file: many independent programs over shared types and helpers.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub declarations: Vec<Declaration>,
    /// The types that may be thrown.
    pub errors: Vec<Ty>,
    pub functions: Vec<Function>,
    pub programs: Vec<Program>,
}

/// An entry function `(int, int, string) -> string`, with all that it calls, and the inputs to try it on.
#[derive(Clone, Debug)]
pub struct Program {
    pub entry: usize,
    pub inputs: Vec<Input>,
}

pub type Input = (i64, i64, String);

/// A local. Two share a name only where a `var` hides another of the same type.
pub type Name = usize;

#[derive(Clone, Debug)]
pub struct Function {
    pub home: Home,
    pub signature: Signature,
    pub names: Vec<Name>,
    pub body: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    Free,
    /// In an `impl` of its first parameter's type.
    Method,
    /// A `const`, which is pure and so can be evaluated as a call.
    Constant,
    /// That method of the trait, for its first parameter's type.
    Implements(&'static str),
    /// The trait's own body for that method.
    Default(&'static str),
}

#[derive(Clone, Debug)]
pub struct Signature {
    /// What each type parameter must be able to do.
    pub bounds: Vec<Abilities>,
    pub parameters: Vec<(Mode, Ty)>,
    pub result: Ty,
    pub throws: Throws,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Value,
    Var,
    /// A function whose effects pass through: `[..]`.
    Through,
    /// The `var` string in which a program records what it sees.
    Log,
    /// A small `int`: a position, a count, or the depth left to a recursion.
    Small,
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub ty: Ty,
    pub op: Op,
    pub args: Vec<Expr>,
}

/// Comments give the node's `args`.
#[derive(Clone, Debug)]
pub enum Op {
    Literal(Literal),
    Local(Name),
    Function(usize),
    /// The parts of the tuple, list, set, bytes or interpolated string that `ty` names; for a map, keys and values.
    Build,
    /// The values of these fields, in the order written.
    Struct(Vec<usize>),
    Variant(usize),
    /// body
    Closure(Vec<Name>),
    /// a struct or a tuple
    Field(usize),
    /// container, index
    Index,
    /// map, key, default
    Entry,
    /// a place, as an argument or a receiver that is changed
    Var,
    Negate,
    Not,
    Binary(Operator),
    /// an option or a result, and what to do without its value
    Otherwise,
    Call(usize),
    /// A member of the standard library or of the trait; the receiver comes first.
    Member(&'static Member),
    /// function, arguments
    Apply,
    /// Statements. Unless `ty` is `()`, the last is the value.
    Block,
    /// value
    Let {
        pattern: Pattern,
        mutable: bool,
    },
    /// place, value
    Assign(Option<Operator>),
    /// a tuple
    AssignEach(Vec<Name>),
    /// condition and branch, any number of times, then perhaps the `else`
    If,
    /// subject, then a guard and a body for each pattern; the guard `true` is not printed
    Match(Vec<Pattern>),
    /// condition, body
    While,
    /// collection, body; or from, to, body
    For(Pattern),
    /// body, then a handler for each name and error
    Try(Vec<(Name, usize)>),
    Break,
    Continue,
    Return,
    Throw,
    Panic,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Literal {
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    BitOr,
    BitXor,
    BitAnd,
    ShiftLeft,
    ShiftRight,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Any,
    Bind(Name),
    Literal(Literal),
    Tuple(Vec<Pattern>),
    /// declaration, variant, fields
    Variant(usize, usize, Vec<Pattern>),
    Either(Vec<Pattern>),
}

impl Operator {
    pub fn compares(self) -> bool {
        use Operator::*;
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }

    pub fn shifts(self) -> bool {
        matches!(self, Operator::ShiftLeft | Operator::ShiftRight)
    }
}

impl Mode {
    pub fn is_var(self) -> bool {
        matches!(self, Mode::Var | Mode::Log)
    }
}

impl Expr {
    pub const UNIT: Expr = Expr { ty: Ty::UNIT, op: Op::Build, args: Vec::new() };

    pub fn new(ty: &Ty, op: Op, args: impl Into<Vec<Expr>>) -> Expr {
        Expr { ty: ty.clone(), op, args: args.into() }
    }

    pub fn statement(op: Op, args: impl Into<Vec<Expr>>) -> Expr {
        Expr::new(&Ty::UNIT, op, args)
    }

    pub fn literal(ty: &Ty, literal: Literal) -> Expr {
        Expr::new(ty, Op::Literal(literal), [])
    }

    pub fn int(n: i128) -> Expr {
        Expr::literal(&Ty::INT, Literal::Int(n))
    }

    pub fn bool(value: bool) -> Expr {
        Expr::literal(&Ty::BOOL, Literal::Bool(value))
    }

    pub fn text(text: &str) -> Expr {
        Expr::literal(&Ty::TEXT, Literal::Text(text.into()))
    }

    pub fn local(ty: &Ty, name: Name) -> Expr {
        Expr::new(ty, Op::Local(name), [])
    }

    pub fn binary(self, operator: Operator, right: Expr) -> Expr {
        let ty = if operator.compares() { Ty::BOOL } else { self.ty.clone() };
        Expr::new(&ty, Op::Binary(operator), [self, right])
    }

    pub fn bind(self, name: Name, mutable: bool) -> Expr {
        Expr::statement(Op::Let { pattern: Pattern::Bind(name), mutable }, [self])
    }

    /// As a statement.
    pub fn dropped(self) -> Expr {
        if self.ty.is_unit() {
            self
        } else {
            Expr::statement(Op::Let { pattern: Pattern::Any, mutable: false }, [self])
        }
    }

    pub fn var(self) -> Expr {
        Expr { ty: self.ty.clone(), op: Op::Var, args: vec![self] }
    }

    pub fn is_true(&self) -> bool {
        matches!(self.op, Op::Literal(Literal::Bool(true)))
    }

    /// The local that a place starts from.
    pub fn root(&self) -> Option<Name> {
        match self.op {
            Op::Local(name) => Some(name),
            Op::Field(_) | Op::Index | Op::Entry | Op::Var => self.args[0].root(),
            _ => None,
        }
    }

    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Expr)) {
        visitor(self);
        self.args.iter().for_each(|arg| arg.visit(visitor));
    }

    pub fn size(&self) -> usize {
        1 + self.args.iter().map(Expr::size).sum::<usize>()
    }
}

impl Module {
    /// The types of the parts of a tuple, or of one variant.
    pub fn fields(&self, ty: &Ty, variant: usize) -> Vec<Ty> {
        match ty.head {
            Head::Declared(id) => {
                self.declarations[id].variants[variant].fields.iter().map(|field| field.substitute(&ty.args)).collect()
            }
            _ => ty.args.clone(),
        }
    }

    /// Whether the type is a struct or a tuple.
    pub fn has_fields(&self, ty: &Ty) -> bool {
        ty.head == Head::Tuple || matches!(ty.head, Head::Declared(id) if self.declarations[id].is_struct)
    }
}
