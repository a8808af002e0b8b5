//! The typed tree of a function's body: every name is resolved, and sugar is gone.

use smol_str::SmolStr;

use crate::resolve::program::FunctionId;
use crate::resolve::types::Ty;
use crate::source::Span;
pub(crate) use crate::syntax::ast::Operator;

#[derive(Debug)]
pub(crate) struct Body {
    /// The function's parameters come first.
    pub locals: Vec<Local>,
    pub value: Expr,
    pub closures: Vec<Closure>,
    /// What each [`Ty::Var`] in the tree turned out to be.
    pub solved: Vec<Ty>,
    /// Where in the source each `var` is changed, in order.
    pub writes: Vec<(u32, LocalId)>,
    /// What a test, a constant or a default throws, since they declare nothing.
    pub escaping: Vec<Ty>,
    /// It catches or declares the `Fault` of a call to an extern, which a typed import cannot report.
    pub meets_extern_fault: bool,
    /// For each call into a required module, the position of the requirement and the function's effects.
    pub required_effects: Vec<(u32, hanki_abi::Effects)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LocalId(pub u32);

#[derive(Debug)]
pub(crate) struct Local {
    pub name: SmolStr,
    pub span: Span,
    pub ty: Ty,
    pub is_var: bool,
}

#[derive(Debug)]
pub(crate) struct Closure {
    pub params: Vec<LocalId>,
    pub captures: Vec<LocalId>,
    pub value: Expr,
    pub result: Ty,
    pub throws: bool,
    /// It calls a `[..]` parameter, so it throws if that does.
    pub passes: bool,
}

#[derive(Debug)]
pub(crate) struct Expr {
    pub kind: ExprKind,
    pub ty: Ty,
    pub span: Span,
}

#[derive(Debug)]
pub(crate) enum ExprKind {
    Bool(bool),
    Integer(i128),
    Float(SmolStr),
    Text(String),
    /// The path of the file that this is written in.
    Origin,
    Interpolation(Vec<Expr>),
    Local(LocalId),
    Const(FunctionId),
    /// A tuple, a struct or a variant. The fields have their positions, and are in the order of evaluation.
    Construct(u32, Vec<(u32, Expr)>),
    List(Vec<Expr>),
    Map(Vec<(Expr, Expr)>),
    Field(Box<Expr>, u32),
    Index(Box<Expr>, Box<Expr>),
    /// `map.entry(key, default)`, on a place.
    Entry(Box<[Expr; 3]>),
    Call(FunctionId, Vec<Ty>, Vec<Argument>),
    /// A call of a function value, or of a `[..]` parameter.
    Apply(Box<Expr>, Vec<Expr>),
    /// A call into another instance, whose `Fault` is to end this one too.
    PassFault(Box<Expr>),
    Closure(u32),
    Negate(Box<Expr>),
    Not(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    /// Its value is the last one's.
    Block(Vec<Expr>),
    If(Vec<(Expr, Expr)>, Box<Expr>),
    Match(Box<Expr>, Vec<Arm>),
    Try(Box<Expr>, Vec<Catch>),
    While(Box<Expr>, Box<Expr>),
    For(Box<Walk>, Pattern, Box<Expr>),
    Break,
    Continue,
    Return(Box<Expr>),
    Throw(Box<Expr>),
    Bind(Pattern, Box<Expr>),
    Assign(Box<Expr>, Option<Operator>, Box<Expr>),
    /// Only in a tree with errors, which goes no further.
    Error,
}

#[derive(Debug)]
pub(crate) enum Argument {
    Value(Expr),
    /// A place, for a `var` parameter.
    Var(Expr),
}

impl Argument {
    pub fn expr(&self) -> &Expr {
        let (Argument::Value(expr) | Argument::Var(expr)) = self;
        expr
    }
}

/// What a `for` goes through.
#[derive(Debug)]
pub(crate) enum Walk {
    Range(Expr, Expr),
    /// Calls the function with these values and a position, until it gives `None`.
    Steps(FunctionId, Vec<Ty>, Vec<Expr>),
    /// The reflection loops of the library's `raw.hk`. `Fields` sets that type parameter to each field's type.
    Variants(Expr),
    VariantOf(Expr),
    Fields(Expr, u32),
}

#[derive(Debug)]
pub(crate) struct Arm {
    pub pattern: Pattern,
    pub guard: Option<Expr>,
    pub value: Expr,
}

#[derive(Debug)]
pub(crate) struct Catch {
    pub pattern: Pattern,
    pub value: Expr,
}

#[derive(Clone, Debug)]
pub(crate) struct Pattern {
    pub kind: PatternKind,
    pub ty: Ty,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub(crate) enum PatternKind {
    Any,
    Bind(LocalId),
    /// A `bool` too, as 0 or 1.
    Integer(i128),
    Text(String),
    /// A tuple too.
    Variant(u32, Vec<Pattern>),
    /// Each choice binds the same locals.
    Either(Vec<Pattern>),
}

impl Expr {
    pub fn unit(span: Span) -> Expr {
        Expr { kind: ExprKind::Construct(0, Vec::new()), ty: Ty::unit(), span }
    }

    pub fn error(span: Span) -> Expr {
        Expr { kind: ExprKind::Error, ty: Ty::Error, span }
    }

    pub fn diverges(&self) -> bool {
        self.ty == Ty::Never
    }

    /// What this is a part of, if it is a step of a place.
    pub fn base(&self) -> Option<&Expr> {
        match &self.kind {
            ExprKind::Field(base, _) | ExprKind::Index(base, _) => Some(base),
            ExprKind::Entry(parts) => Some(&parts[0]),
            _ => None,
        }
    }

    pub fn root(&self) -> &Expr {
        std::iter::successors(Some(self), |expr| expr.base()).last().unwrap_or(self)
    }
}

impl Pattern {
    pub fn each_local(&self, visit: &mut impl FnMut(LocalId)) {
        match &self.kind {
            PatternKind::Bind(local) => visit(*local),
            PatternKind::Variant(_, parts) => parts.iter().for_each(|part| part.each_local(visit)),
            PatternKind::Either(choices) => choices[0].each_local(visit),
            _ => {}
        }
    }
}
