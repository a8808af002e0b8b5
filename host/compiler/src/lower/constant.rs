//! Constants. A small one made of literals is folded in where it is used; any other is worked out on first use and
//! kept in memory.

use super::function::{Flow, FunctionLowerer};
use super::layout::{Record, Word};
use super::value::Spot;
use super::{Lowerer, Source, Static};
use crate::check::tree::{Expr, ExprKind};
use crate::ir::{FuncId, Inlining, Op, Operand, Operands};
use crate::resolve::program::{Function, FunctionId};
use crate::source::Span;

/// How many nodes a constant may have and still be folded in.
const MOST_FOLDED: usize = 24;

impl Lowerer<'_> {
    fn can_change(&self, id: FunctionId) -> bool {
        self.hooks.is_some() && (self.program.functions.own_ids().contains(&id.0) || self.program.can_be_hooked(id))
    }

    /// How many nodes the constant has, if it is to be folded in.
    fn simple_size(&mut self, id: FunctionId, depth: usize) -> Option<usize> {
        if let Some(size) = self.simple_constants.get(&id) {
            return *size;
        }
        let body = crate::check::body(self.program, id).filter(|_| depth < MOST_FOLDED && !self.can_change(id));
        let size =
            body.and_then(|body| self.node_count(&body.value, &body.solved, depth)).filter(|size| *size <= MOST_FOLDED);
        *self.simple_constants.entry(id).or_insert(size)
    }

    fn node_count(&mut self, expr: &Expr, solved: &[crate::resolve::types::Ty], depth: usize) -> Option<usize> {
        let parts: Vec<&Expr> = match &expr.kind {
            ExprKind::Bool(_) | ExprKind::Integer(_) | ExprKind::Float(_) | ExprKind::Text(_) => Vec::new(),
            ExprKind::Const(id) => return Some(1 + self.simple_size(*id, depth + 1)?),
            ExprKind::Negate(operand) | ExprKind::Not(operand) => vec![operand],
            ExprKind::Binary(_, left, right) if Word::of_scalar(&left.ty.solved_by(solved)).is_some() => {
                vec![left, right]
            }
            ExprKind::Construct(_, fields)
                if matches!(self.layouts.of(&expr.ty.solved_by(solved)).form, super::layout::Form::Flat(_)) =>
            {
                fields.iter().map(|(_, value)| value).collect()
            }
            _ => return None,
        };
        parts.into_iter().try_fold(1, |sum, part| Some(sum + self.node_count(part, solved, depth)?))
    }

    /// A function that lets go of every stored constant, for the leak check.
    pub(super) fn forget_constants(&mut self, origin: Span) -> FuncId {
        self.glue("forget_constants", (&[], &[]), origin, |lowerer, _| {
            for id in lowerer.cx.stored.clone() {
                let (spot, record) = lowerer.storage(id);
                lowerer.take(spot, &record.cells);
                let zeros: Operands = record.cells.iter().map(|cell| cell.word.kind.zero()).collect();
                lowerer.store(spot, &record.cells, &zeros);
            }
            Some(Operands::new())
        })
    }
}

impl FunctionLowerer<'_, '_> {
    /// Where a constant is kept: first whether it has been worked out, then its value.
    pub fn storage(&mut self, id: FunctionId) -> (Spot, Record) {
        let layout = self.layout(&self.cx.program.function(id).result);
        let record = Record::new([&[Word::U32][..], &layout.words], 0);
        ([Operand::NULL, Operand::u32(self.cx.address_of(Static::Constant(id), record.size))], record)
    }

    pub fn constant(&mut self, id: FunctionId, span: Span) -> Flow {
        self.at(span);
        if self.cx.can_change(id) {
            return Some(self.changing_constant(id));
        } else if self.cx.simple_size(id, 0).is_some() {
            // With no `def`, its faults belong to the line that uses it, and its arithmetic is checked.
            let body = crate::check::body(self.cx.program, id)?;
            let outer = (std::mem::replace(&mut self.body, body), self.def.take());
            let words = self.expr(&body.value);
            (self.body, self.def) = outer;
            return words;
        }
        let (spot, record) = self.storage(id);
        let initialise = self.cx.instance_of(Source::Initialise(id), self.origin, |cx| {
            cx.stored.push(id);
            (false, Vec::new())
        });
        let is_ready = self.load(spot, record.field(0))[0];
        let (first_use, ready) = (self.code.branch(is_ready), self.code.block([]));
        self.code.jump(ready, &[]);
        self.code.enter(first_use);
        self.code.push(Op::Call(initialise), &[], &[]);
        self.code.jump(ready, &[]);
        self.code.enter(ready);
        Some(self.load(spot, record.field(1)))
    }

    pub fn initialise_body(&mut self, id: FunctionId) -> Flow {
        self.begin([], Vec::new());
        self.code.function.inlining = Inlining::Cold;
        let (value, (spot, record)) = (self.call_plainly(id, &[], &[]), self.storage(id));
        self.store(spot, &record.cells, &[&[Operand::u32(1)], &value[..]].concat());
        Some(Operands::new())
    }

    /// The body of a constant or a default, where a throw is a fault.
    pub fn unthrowing_value(&mut self, def: &Function) -> Flow {
        let (body, types) = (self.body, self.escaping(self.body));
        let done = self.join_with(&[], self.result.clone());
        self.catching(
            body.value.span,
            &types,
            done,
            |lowerer| lowerer.expr(&body.value),
            |lowerer, position, value| {
                lowerer.at(def.span());
                if lowerer.cx.has_host {
                    let text = lowerer.describe_thrown(&types[position], &value);
                    lowerer.library("prelude", "note", &[], &text);
                }
                lowerer.trap("uncaught throw")
            },
        )
    }
}
