//! The way into checking any expression, and the literals.

use super::Checker;
use super::actor::Reply;
use super::finish::Deferred;
use super::infer::Leaning;
use super::tree::{Expr, ExprKind};
use crate::diagnostic::{Code, Problem};
use crate::resolve::bounds::Required;
use crate::resolve::program::TraitId;
use crate::resolve::types::{Head, Ty};
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast};

impl Checker<'_> {
    pub fn check(&mut self, expr: &ast::Expr, expected: &Ty) -> Expr {
        let checked = self.guided(expr, expected);
        self.fit(checked, expected)
    }

    pub fn infer(&mut self, expr: &ast::Expr) -> Expr {
        let open = self.fresh();
        let mut checked = self.guided(expr, &open);
        checked.ty = self.types.shallow(&checked.ty);
        checked
    }

    /// Checks what a block or an arm ends with: where `()` is expected, any value is dropped.
    pub fn branch(&mut self, expr: &ast::Expr, expected: &Ty) -> Expr {
        if !self.types.shallow(expected).is_unit() {
            return self.check(expr, expected);
        }
        let checked = self.statement(expr);
        if checked.diverges() || self.types.shallow(&checked.ty).is_unit() {
            return checked;
        }
        let span = checked.span;
        Expr { kind: ExprKind::Block(vec![checked, Expr::unit(span)]), ty: Ty::unit(), span }
    }

    /// Checks an expression whose value is unused.
    pub fn statement(&mut self, expr: &ast::Expr) -> Expr {
        match &expr.kind {
            Ast::Send(message) => self.send(message, Reply::Ignored, expr.span),
            Ast::Block(_) | Ast::If(..) | Ast::Match(..) | Ast::Try(..) => self.guided(expr, &Ty::unit()),
            _ => self.infer(expr),
        }
    }

    /// `expected` guides inference, but the caller has yet to hold the result against it.
    pub fn guided(&mut self, expr: &ast::Expr, expected: &Ty) -> Expr {
        let (span, known) = (expr.span, &self.program.known);
        let (kind, ty) = match &expr.kind {
            _ if self.types.overflowed => return Expr::error(span),
            Ast::Bool(value) => (ExprKind::Bool(*value), Ty::Bool),
            Ast::Byte(value) => (ExprKind::Integer((*value).into()), Ty::U8),
            Ast::Integer(value) => {
                let ty = self.types.fresh(Leaning::Integer);
                self.deferred.push(Deferred::Integer(*value, ty.clone(), span));
                (ExprKind::Integer(*value), ty)
            }
            Ast::Float(written) => {
                let ty = self.types.fresh(Leaning::Float);
                self.deferred.push(Deferred::Float(written.clone(), ty.clone(), span));
                (ExprKind::Float(written.clone()), ty)
            }
            Ast::Text(text) => (ExprKind::Text(text.clone()), known.string()),
            Ast::Interpolation(parts) => {
                let parts: Vec<Expr> = parts.iter().map(|part| self.infer(part)).collect();
                parts.iter().for_each(|part| self.require(&part.ty, known.text, part.span));
                (ExprKind::Interpolation(parts), known.string())
            }
            Ast::Tuple(parts) => {
                let types = self.expected_args(Head::Tuple, parts.len(), expected);
                let parts = parts.iter().zip(&types).zip(0..).map(|((part, ty), at)| (at, self.check(part, ty)));
                (ExprKind::Construct(0, parts.collect()), Ty::node(Head::Tuple, types))
            }
            Ast::List(elements) => {
                let types = self.expected_args(Head::Data(known.list), 1, expected);
                let elements = elements.iter().map(|element| self.check(element, &types[0])).collect();
                (ExprKind::List(elements), Ty::data(known.list, types))
            }
            Ast::Map(entries) => {
                let types = self.expected_args(Head::Data(known.map), 2, expected);
                self.require(&types[0], known.hash, span);
                let entries =
                    entries.iter().map(|(key, value)| (self.check(key, &types[0]), self.check(value, &types[1])));
                (ExprKind::Map(entries.collect()), Ty::data(known.map, types))
            }
            Ast::Name(_) | Ast::Member(..) => return self.named_value(expr, expected),
            Ast::Index(base, index) => return self.index(base, index, span),
            Ast::Call(callee, arguments) => return self.call(callee, arguments, expected, span),
            Ast::Negate(operand) => return self.negate(operand, expected, span),
            Ast::Not(operand) => (ExprKind::Not(Box::new(self.check(operand, &Ty::Bool))), Ty::Bool),
            Ast::Binary(operator, left, right) => return self.binary(*operator, left, right, expected, span),
            Ast::And(left, right) => return self.and(left, right, span),
            Ast::Or(left, right) => return self.or(left, right, expected, span),
            Ast::Closure(params, body) => return self.closure_value(params, body, expected, span),
            Ast::Block(statements) => return self.block(statements, expected, span),
            Ast::If(branches, otherwise) => return self.conditional(branches, otherwise.as_deref(), expected, span),
            Ast::Match(subject, arms) => return self.matching(subject, arms, expected, span),
            Ast::Try(body, catches) => return self.attempt(body, catches, expected, span),
            Ast::While(condition, body) => return self.repeat(condition, body, span),
            Ast::For(pattern, subject, body) => return self.walk(pattern, subject, body, span),
            Ast::Break | Ast::Continue => return self.leave_loop(matches!(expr.kind, Ast::Break), span),
            Ast::Return(value) => return self.give_back(value.as_deref(), span),
            Ast::Throw(value) => return self.throw(value, span),
            Ast::Declare { is_var, pattern, ty, value } => {
                return self.declaration(*is_var, pattern, ty.as_deref(), value, span);
            }
            Ast::Assign { target, operator, value } => return self.assignment(target, *operator, value, span),
            Ast::Expect(actual, wanted) => return self.expectation(actual, wanted, span),
            Ast::Range(..) => {
                let problem = Problem::new(Code::Misplaced, span, "a range exists only in `for i in from..to`");
                return self
                    .fail(problem.help("for a list, write `List.range(from, to)`; for a part, `xs.slice(from, to)`"));
            }
            Ast::Spawn(actor) => return self.spawn(actor, span),
            Ast::Send(message) => return self.send(message, Reply::Future, span),
            Ast::Await(future) => return self.wait(future, span),
            Ast::Require(path) => return self.required_module(path, span),
            Ast::RequiredConstant(requirement, position) => return self.read_required(*requirement, *position, span),
            Ast::Message(value) => {
                let value = self.infer(value);
                return self.library_call(("handle", "message"), vec![value.ty.clone()], vec![value], span);
            }
            Ast::Error => return self.fail_quietly(span),
        };
        Expr { kind, ty, span }
    }

    /// For an error that was reported elsewhere: it keeps this body from reporting what follows from it.
    pub fn fail_quietly(&mut self, span: Span) -> Expr {
        self.deferred.push(Deferred::Tainted);
        Expr::error(span)
    }

    /// The type arguments of what is expected, if that has this head; else open ones.
    pub fn expected_args(&mut self, head: Head, count: usize, expected: &Ty) -> Vec<Ty> {
        match self.types.shallow(expected) {
            ty if ty.head() == Some(head) && ty.args().len() == count => ty.args().to_vec(),
            _ => self.types.fresh_many(count, Leaning::Unit),
        }
    }

    pub fn require(&mut self, ty: &Ty, bound: TraitId, span: Span) {
        self.required.push(Required { ty: ty.clone(), bound, span });
    }

    /// Holds a value against the type expected. A function fits a type that allows more effects than it has.
    pub fn fit(&mut self, value: Expr, expected: &Ty) -> Expr {
        let (found, expected) = (self.types.shallow(&value.ty), self.types.shallow(expected));
        if found == Ty::Error || expected == Ty::Error {
            self.deferred.push(Deferred::Tainted);
        }
        let fits = match (found.as_function(), expected.as_function()) {
            (Some(given), Some(wanted)) if self.same_signature(&found, &expected) => {
                if let Some(effect) = self.excess(&given.effects, &wanted.effects) {
                    let message = format!(
                        "this function has the effect `{effect}`, which `{}` does not allow",
                        self.show(&expected)
                    );
                    self.report(
                        Problem::new(Code::MissingEffect, value.span, message)
                            .help(format!("add `{effect}` to that type")),
                    );
                }
                true
            }
            _ => found == Ty::Never || self.types.unify(&found, &expected),
        };
        if fits { value } else { self.mismatch(&value, &expected) }
    }

    /// Unifies two function types but for their effects.
    pub fn same_signature(&mut self, a: &Ty, b: &Ty) -> bool {
        let plain = |ty: &Ty| ty.as_function().map(|f| Ty::function(f.params, f.result.clone(), Default::default()));
        plain(a).zip(plain(b)).is_some_and(|(a, b)| self.types.unify(&a, &b))
    }

    /// The type of a value that something is asked of, which must be known by now.
    pub fn known_type(&mut self, value: &Expr) -> Ty {
        match self.types.leaning(&value.ty) {
            None => self.types.shallow(&value.ty),
            Some(Leaning::Integer | Leaning::Float) => self.types.settle(&value.ty, Leaning::Integer),
            Some(_) => {
                self.is_stuck = true;
                self.deferred.push(Deferred::Unknown(value.ty.clone(), value.span));
                Ty::Error
            }
        }
    }
}
