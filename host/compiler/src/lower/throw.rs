//! Throwing and catching.
//!
//! A throw returns a tag that stands for its type. The value waits in a static slot for that type, so the path that
//! does not throw carries nothing for it. No user code runs between the throw and the catch.

use super::Static;
use super::function::{Flow, FunctionLowerer};
use super::join::Join;
use super::layout::Record;
use super::value::Spot;
use crate::check::tree::{Catch, Expr};
use crate::ir::{Exit, Kind, Op, Operand, Operands, Prim};
use crate::resolve::types::Ty;
use crate::source::Span;

impl<'a> FunctionLowerer<'_, 'a> {
    fn slot(&mut self, ty: &Ty) -> (u32, Spot, Record) {
        let (tag, record) = (self.cx.type_number(ty), Record::new([&self.layout(ty).words[..]], 0));
        (tag, [Operand::NULL, Operand::u32(self.cx.address_of(Static::Thrown(tag), record.size))], record)
    }

    pub fn throw<T>(&mut self, ty: &Ty, words: &[Operand]) -> Option<T> {
        let (tag, spot, record) = self.slot(ty);
        self.code.mark_cold();
        self.store(spot, &record.cells, words);
        self.unwind(Operand::u32(tag));
        None
    }

    /// Goes to the innermost handler, or out of the function.
    fn unwind(&mut self, tag: Operand) {
        if let Some(mut handler) = self.handlers.pop() {
            self.jump(&mut handler, &[tag]);
            self.handlers.push(handler);
        } else if self.throws() {
            let nothing: Operands = self.result.iter().map(|kind| kind.zero()).collect();
            self.leave(tag, &nothing);
        } else {
            self.code.exit(Exit::Unreachable);
        }
    }

    /// Goes on only if a call did not throw. If it did, its result is all zeros.
    pub fn propagate(&mut self, tag: Option<Operand>, result: &[Operand]) {
        let Some(tag) = tag else { return };
        let fine = self.code.branch(tag);
        self.code.mark_cold();
        self.code.each_ref(Op::Forget, result);
        self.unwind(tag);
        self.code.enter(fine);
    }

    /// Lowers `body` with a handler for these types; `handle` gets a type's position and the value. All end at `done`.
    pub fn catching(
        &mut self,
        span: Span,
        types: &[Ty],
        mut done: Join,
        body: impl FnOnce(&mut Self) -> Flow,
        mut handle: impl FnMut(&mut Self, usize, Operands) -> Flow,
    ) -> Flow {
        let handler = self.join(span, [Kind::I32]);
        self.handlers.push(handler);
        let flow = body(self);
        let handler = self.handlers.pop()?;
        self.arrive(&mut done, flow);
        if let Some(thrown) = self.resume(&handler) {
            for (position, ty) in types.iter().enumerate() {
                let ((tag, spot, record), length) = (self.slot(ty), self.undo.len());
                let is_this = self.code.prim(Prim::Eq, &[thrown[0], Operand::u32(tag)]);
                let next = self.code.branch(is_this);
                let value = self.take(spot, &record.cells);
                let flow = handle(self, position, value);
                self.arrive(&mut done, flow);
                self.rewind(length);
                self.code.enter(next);
            }
            self.unwind(thrown[0]);
        }
        self.resume(&done)
    }

    pub fn attempt(&mut self, body: &'a Expr, catches: &'a [Catch], expr: &Expr, is_tail: bool) -> Flow {
        let types: Vec<Ty> = catches.iter().map(|catch| self.concrete(&catch.pattern.ty)).collect();
        let layout = self.layout_of(&expr.ty);
        let done = self.join(expr.span, layout.kinds());
        self.catching(
            Span { end: body.span.end, ..expr.span },
            &types,
            done,
            |lowerer| lowerer.expr(body),
            |lowerer, position, value| {
                lowerer.bind(&catches[position].pattern, value)?;
                lowerer.lower_expr(&catches[position].value, is_tail)
            },
        )
    }

    pub fn pass_fault(&mut self, call: &'a Expr) -> Flow {
        let layout = self.layout_of(&call.ty);
        let done = self.join(call.span, layout.kinds());
        if !self.cx.has_wired_externs
            && matches!(call.kind, crate::check::tree::ExprKind::Call(id, ..) if self.cx.is_extern(id))
        {
            return self.expr(call);
        }
        self.catching(
            call.span,
            &[self.cx.program.known.fault()],
            done,
            |lowerer| lowerer.expr(call),
            |lowerer, _, _| {
                lowerer.library("module", "pass_on_fault", &[], &[]);
                None
            },
        )
    }

    /// The text for a throw that nothing caught.
    pub fn describe_thrown(&mut self, ty: &Ty, value: &[Operand]) -> Operands {
        let program = self.cx.program;
        let name = ty.data_id().map_or("", |id| program.data(id).name());
        if program.structural_gap(ty, program.known.text).is_some() {
            return self.text(name);
        }
        let start = self.text(&if program.is_sum(ty) { format!("{name}.") } else { String::new() });
        self.write_text(ty, value, &start)
    }

    /// The types that a test, a constant or a default may throw, each once.
    pub fn escaping(&self, body: &crate::check::tree::Body) -> Vec<Ty> {
        let mut seen = foldhash::HashSet::default();
        let concrete = |ty: &Ty| ty.solved_by(&body.solved).with(&self.args);
        body.escaping.iter().map(concrete).filter(|ty| ty.data_id().is_some() && seen.insert(ty.clone())).collect()
    }
}
