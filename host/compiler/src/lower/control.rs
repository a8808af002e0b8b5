//! Conditions and loops.

use super::function::{Flow, FunctionLowerer};
use super::join::Join;
use super::number::num_of;
use super::value::Words;
use crate::check::tree::{Expr, ExprKind, Operator, Pattern, Walk};
use crate::ir::{Kind, Operand, Operands, Prim};
use crate::source::Span;

impl<'a> FunctionLowerer<'_, 'a> {
    /// Goes on if the condition is `wanted`, and otherwise jumps. `and`, `or` and `not` become jumps.
    pub fn test(&mut self, condition: &'a Expr, wanted: bool, otherwise: &mut Join) -> Option<()> {
        let literal = |expr: &Expr| if let ExprKind::Bool(value) = expr.kind { Some(value) } else { None };
        let (left, right, decides) = match &condition.kind {
            ExprKind::Not(operand) => return self.test(operand, !wanted, otherwise),
            ExprKind::If(branches, no) if branches.len() == 1 && literal(no) == Some(false) => {
                (&branches[0].0, &branches[0].1, false)
            }
            ExprKind::If(branches, no) if branches.len() == 1 && literal(&branches[0].1) == Some(true) => {
                (&branches[0].0, &**no, true)
            }
            _ => {
                let value = self.expr(condition)?[0];
                return self.unless(value, wanted, otherwise);
            }
        };
        // When the left side is `decides`, so is the whole.
        if decides != wanted {
            self.test(left, !decides, otherwise)?;
            return self.test(right, wanted, otherwise);
        }
        let mut holds = self.join(condition.span, []);
        let rest = self.test(left, !decides, &mut holds).and_then(|()| self.test(right, wanted, otherwise));
        self.arrive(&mut holds, rest.map(|()| Operands::new()));
        self.resume(&holds).map(drop)
    }

    pub fn conditional(
        &mut self,
        branches: &'a [(Expr, Expr)],
        otherwise: &'a Expr,
        expr: &Expr,
        is_tail: bool,
    ) -> Flow {
        let layout = self.layout_of(&expr.ty);
        let mut done = self.join(expr.span, layout.kinds());
        for (condition, body) in branches {
            let mut next = self.join(condition.span, []);
            let holds = self.test(condition, true, &mut next);
            // A branch that is certain is the whole value, so that a constant stays one.
            if holds.is_some() && !next.is_reached() && !done.is_reached() {
                return self.lower_expr(body, is_tail);
            }
            let flow = holds.and_then(|()| self.lower_expr(body, is_tail));
            self.arrive(&mut done, flow);
            if self.resume(&next).is_none() {
                return self.resume(&done);
            }
        }
        let flow = self.lower_expr(otherwise, is_tail);
        if !done.is_reached() {
            return flow;
        }
        self.arrive(&mut done, flow);
        self.resume(&done)
    }

    pub fn repeat(&mut self, condition: &'a Expr, body: &'a Expr, span: Span) -> Flow {
        self.run_loop(span, &[], |lowerer, _| {
            // A `break` in the condition needs the loop's own join, so the test has another.
            let mut over = lowerer.join(condition.span, []);
            let flow = lowerer.test(condition, true, &mut over).and_then(|()| lowerer.expr(body));
            flow.and_then(|_| lowerer.leave_loop(false));
            lowerer.resume(&over).and_then(|_| lowerer.leave_loop(true));
            Operands::new()
        })
    }

    pub fn walk(&mut self, walk: &'a Walk, pattern: &'a Pattern, body: &'a Expr, span: Span) -> Flow {
        let round = |lowerer: &mut Self, item: Operands| {
            lowerer.bind(pattern, item).and_then(|_| lowerer.expr(body)).and_then(|_| lowerer.leave_loop(false));
        };
        match walk {
            Walk::Range(from, to) => {
                let (ty, from, to) = (self.concrete(&from.ty), self.expr(from)?, self.expr(to)?[0]);
                self.run_loop(span, &from, |lowerer, counter| {
                    let more = lowerer.compare(Operator::Less, &ty, counter[0], to);
                    lowerer.break_unless(more);
                    let next = lowerer.code.prim(Prim::Add, &[counter[0], num_of(&ty).of(1)]);
                    round(lowerer, counter.into());
                    [next].into_iter().collect()
                })
            }
            Walk::Steps(step, types, values) => {
                let (step, values) = (*step, self.all(values)?.concat_words());
                let types: Vec<_> = types.iter().map(|ty| self.concrete(ty)).collect();
                let option = self.cx.program.function(step).result.with(&types);
                self.run_loop(span, &[Operand::u32(0)], |lowerer, at| {
                    let mut found = lowerer.call_plainly(step, &types, &[&values[..], at].concat());
                    let next = found.pop().into_iter().collect();
                    lowerer.break_unless(found[0]);
                    let item = lowerer.field(&option, &found, 1, 0);
                    round(lowerer, item);
                    next
                })
            }
            _ => self.unroll(walk, pattern, body, span),
        }
    }

    /// `round` gets the values carried round the loop, lowers one round, and gives the values for the next.
    fn run_loop(
        &mut self,
        span: Span,
        first: &[Operand],
        round: impl FnOnce(&mut Self, &[Operand]) -> Operands,
    ) -> Flow {
        let kinds: Vec<Kind> = first.iter().map(|value| self.code.function.kind(*value)).collect();
        let (changed, _) = (self.changed_in(span), self.at(span));
        let (mut header, done) = (self.join_with(&changed, kinds), self.join_with(&changed, []));
        self.jump(&mut header, first);
        let carried = self.resume(&header)?;
        let again = self.join_with(&changed, []);
        self.loops.push([again, done]);
        let next = round(self, &carried);
        let [again, done] = self.loops.pop()?;
        if self.resume(&again).is_some() {
            self.jump(&mut header, &next);
        }
        self.resume(&done)
    }

    fn break_unless(&mut self, condition: Operand) {
        let over = self.code.branch(condition);
        let more = std::mem::replace(&mut self.code.current, over);
        self.leave_loop(true);
        self.code.enter(more);
    }

    pub fn leave_loop(&mut self, is_break: bool) -> Flow {
        let mut joins = self.loops.pop()?;
        self.jump(&mut joins[usize::from(is_break)], &[]);
        self.loops.push(joins);
        None
    }
}
