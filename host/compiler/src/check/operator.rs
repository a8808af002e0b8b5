//! Operators.

use super::Checker;
use super::finish::Deferred;
use super::infer::Leaning;
use super::tree::{Arm, Expr, ExprKind, Operator, Pattern, PatternKind};
use crate::diagnostic::{Code, Problem};
use crate::resolve::types::Ty;
use crate::source::Span;
use crate::syntax::ast;

impl Checker<'_> {
    pub fn negate(&mut self, operand: &ast::Expr, expected: &Ty, span: Span) -> Expr {
        let operand = self.guided(operand, expected);
        self.deferred.push(Deferred::Operand(None, operand.ty.clone(), span));
        Expr { ty: operand.ty.clone(), kind: ExprKind::Negate(Box::new(operand)), span }
    }

    pub fn binary(
        &mut self,
        operator: Operator,
        left: &ast::Expr,
        right: &ast::Expr,
        expected: &Ty,
        span: Span,
    ) -> Expr {
        let joins_lists = operator == Operator::Add && self.types.shallow(expected).is(self.program.known.list);
        // In `Leaf == tree`, the right side says which type's variant is meant.
        let is_bare = matches!(&left.kind, ast::ExprKind::Name(name) if name.is_capital() && self.program.item(self.function.module, &name.text).is_none());
        let (left, right) =
            if is_bare && operator.compares() && !matches!(&right.kind, ast::ExprKind::Name(name) if name.is_capital())
            {
                let right = self.infer(right);
                (if right.diverges() { self.infer(left) } else { self.check(left, &right.ty) }, right)
            } else {
                let left = if joins_lists { self.check(left, expected) } else { self.infer(left) };
                let right = self.right_operand(operator, &left, right, span);
                (left, right)
            };
        if operator.compares() {
            let is_equality = matches!(operator, Operator::Equal | Operator::NotEqual);
            self.require(&left.ty, if is_equality { self.program.known.equal } else { self.program.known.order }, span);
        }
        let ty = if operator.compares() {
            Ty::Bool
        } else if right.ty == Ty::Error {
            Ty::Error
        } else {
            left.ty.clone()
        };
        Expr { kind: ExprKind::Binary(operator, Box::new(left), Box::new(right)), ty, span }
    }

    pub fn right_operand(&mut self, operator: Operator, left: &Expr, right: &ast::Expr, span: Span) -> Expr {
        let ty = self.types.shallow(&left.ty);
        let right = if operator.shifts() {
            let count = self.types.fresh(Leaning::Integer);
            self.check(right, &count)
        } else if ty == Ty::Never {
            self.infer(right)
        } else {
            let right = self.guided(right, &ty);
            let is_scalar = |checker: &mut Self, ty: &Ty| {
                checker.types.for_show(ty).head().is_none() || ty.is(checker.program.known.string)
            };
            if right.diverges() || self.types.unify(&ty, &right.ty) {
                right
            } else if ty.is_unit() && !operator.compares() {
                let problem = Problem::new(
                    Code::Operator,
                    left.span,
                    format!("this gives `()`, so `{}` does not apply", operator.text()),
                );
                return self
                    .fail(problem.help("a function with no `->` gives nothing: declare its result, as in `-> int`"));
            } else if is_scalar(self, &ty) && is_scalar(self, &right.ty) {
                return self.mixed_operands(operator, left, &right, span);
            } else {
                return self.mismatch(&right, &ty);
            }
        };
        if !operator.compares() {
            self.deferred.push(Deferred::Operand(Some(operator), ty, span));
        }
        right
    }

    /// What is wrong with using an operator on a type; none stands for unary `-`.
    pub fn misapplied(&mut self, operator: Option<Operator>, ty: &Ty, span: Span) -> Option<Problem> {
        let (program, known) = (self.program, &self.program.known);
        let has = |bound| program.implements(ty, bound, &self.types.generics);
        let (fits, bound) = match operator {
            None => (has(known.number) && !matches!(ty, Ty::Int(integer) if !integer.is_signed()), "Number"),
            Some(Operator::Add) => {
                (has(known.number) || [known.string, known.bytes, known.list].iter().any(|id| ty.is(*id)), "Number")
            }
            Some(Operator::Subtract | Operator::Multiply | Operator::Divide | Operator::Remainder) => {
                (has(known.number), "Number")
            }
            Some(operator) => (has(known.integer) || *ty == Ty::Bool && !operator.shifts(), "Integer"),
        };
        if fits {
            return None;
        }
        let shown = self.show(ty);
        let help = match operator {
            _ if matches!(ty, Ty::Param(_)) => Some(format!("add the bound: `<{shown}: {bound}>`")),
            _ if ty.is(known.option) => Some("take the value out first, as in `(x or 0)`".into()),
            _ if ty.is(known.set) => Some("use `union`, `intersection` or `difference`".into()),
            Some(Operator::Multiply) if ty.is(known.string) => Some("write `text.repeat(n)`".into()),
            Some(Operator::BitXor) if ty.is_float() => Some("for a power, write `x.pow(y)`".into()),
            None if matches!(ty, Ty::Int(_)) => Some("convert it to a signed type first, with `to_int()`".into()),
            _ => None,
        };
        let message = format!("`{}` does not apply to `{shown}`", operator.map_or("-", Operator::text));
        Some(Problem::new(Code::Operator, span, message).help_if(help))
    }

    pub fn and(&mut self, left: &ast::Expr, right: &ast::Expr, span: Span) -> Expr {
        let (left, right) = (self.check(left, &Ty::Bool), self.check(right, &Ty::Bool));
        let no = Expr { kind: ExprKind::Bool(false), ty: Ty::Bool, span };
        Expr { kind: ExprKind::If(vec![(left, right)], Box::new(no)), ty: Ty::Bool, span }
    }

    pub fn or(&mut self, left: &ast::Expr, right: &ast::Expr, expected: &Ty, span: Span) -> Expr {
        let (left, known) = (self.infer(left), &self.program.known);
        let of = self.known_type(&left);
        if of == Ty::Bool {
            let (yes, right) = (Expr { kind: ExprKind::Bool(true), ty: Ty::Bool, span }, self.check(right, &Ty::Bool));
            return Expr { kind: ExprKind::If(vec![(left, yes)], Box::new(right)), ty: Ty::Bool, span };
        }
        if of == Ty::Never {
            self.infer(right);
            return left;
        }
        if !of.is(known.option) && !of.is(known.result) {
            if of != Ty::Error {
                let message =
                    format!("`or` needs a `bool`, an `Option` or a `Result` on its left, not `{}`", self.show(&of));
                self.report(
                    Problem::new(Code::Operator, left.span, message).help("no value counts as false: compare it"),
                );
            }
            self.guided(right, &Ty::Error);
            return self.fail_quietly(span);
        }
        let ty = of.args()[0].clone();
        if self.types.leaning(&ty).is_some() {
            self.types.unify(&ty, expected);
        }
        let gives_option = matches!(&right.kind, ast::ExprKind::Call(callee, _) if self.source(callee.span) == "Some");
        if gives_option && self.types.leaning(&ty).is_none() && !self.types.shallow(&ty).is(known.option) {
            let problem = Problem::new(
                Code::Mismatch,
                right.span,
                "`or` gives the value inside, so its right side is no `Option`",
            );
            return self.fail(problem.help("leave out the `Some`; to stay in an `Option`, write `a.or_else(|| …)`"));
        }
        let otherwise = self.branch(right, &ty);
        let inside = self.hidden(ty.clone(), span);
        let pattern = |kind, ty: &Ty| Pattern { kind, ty: ty.clone(), span };
        let present =
            PatternKind::Variant(u32::from(of.is(known.option)), vec![pattern(PatternKind::Bind(inside), &ty)]);
        let arms = vec![
            Arm { pattern: pattern(present, &of), guard: None, value: self.use_local(inside, span) },
            Arm { pattern: pattern(PatternKind::Any, &of), guard: None, value: otherwise },
        ];
        Expr { kind: ExprKind::Match(Box::new(left), arms), ty, span }
    }
}
