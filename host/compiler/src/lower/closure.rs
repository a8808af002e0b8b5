//! Closures.
//!
//! One that is passed to a `[..]` parameter costs nothing: the callee is instantiated for it, and takes its captures as
//! parameters. Any other is a box of its captures, tagged among the closures of its type, and calling it is a switch.

use std::rc::Rc;

use super::function::{Flow, FunctionLowerer};
use super::layout::{HEADER, Heap, Record, Word, without_effects};
use super::value::Words;
use super::{Context, Lowerer, Source};
use crate::check::tree::{Expr, ExprKind, LocalId};
use crate::ir::{FuncId, HeapId, Kind, Operand, Operands};
use crate::resolve::program::FunctionId;
use crate::resolve::types::Ty;

/// How many functions in a row may wrap a closure in another and still be instantiated for it.
const MOST_WRAPPED: usize = 4;

impl Lowerer<'_> {
    pub(super) fn closure_record(&self, closure: FuncId) -> Record {
        Record::new([&self.instances[closure.index()].captures[..]], HEADER)
    }

    /// Whether instantiating `callee` for a closure made in that context might go on for ever.
    fn wraps_endlessly(&self, context: &Context, callee: FunctionId, depth: usize) -> bool {
        let inner = |passed: &FuncId| match &self.instances[passed.index()].source {
            Some(Source::Closure(context, _)) => self.wraps_endlessly(context, callee, depth + 1),
            _ => false,
        };
        !context.passed.is_empty()
            && (context.function == callee || depth == MOST_WRAPPED || context.passed.iter().any(inner))
    }
}

impl<'a> FunctionLowerer<'_, 'a> {
    /// The function of one of this body's closures, and the words that it captures now.
    fn capture(&mut self, index: u32) -> (FuncId, Operands) {
        let (closure, body) = (&self.body.closures[index as usize], self.body);
        let captures = closure
            .captures
            .iter()
            .flat_map(|local| self.words_of(*local, &body.locals[local.0 as usize].ty))
            .collect();
        let mut passed = closure.captures.iter().filter_map(|local| self.passed(*local));
        let throws = closure.throws || closure.passes && passed.any(|passed| self.cx.instances[passed.index()].throws);
        let context =
            self.context.as_ref().map(|context| Context { args: self.args.clone(), ..Context::clone(context) });
        let source = Source::Closure(Rc::new(context.expect("only a function with source has closures")), index);
        let function = self.cx.instance_of(source, self.origin, |_| (throws, captures));
        (function, closure.captures.iter().flat_map(|local| &self.locals[local]).copied().collect())
    }

    pub fn closure_body(&mut self, index: u32) -> Flow {
        let (closure, body) = (&self.body.closures[index as usize], self.body);
        let locals = closure.captures.iter().chain(&closure.params);
        let params: Vec<(LocalId, Vec<Word>)> =
            locals.map(|local| (*local, self.words_of(*local, &body.locals[local.0 as usize].ty))).collect();
        self.begin_with(&params, &self.concrete(&closure.result));
        self.at(closure.value.span);
        self.expr(&closure.value)
    }

    pub fn closure_value(&mut self, index: u32, expr: &Expr) -> Operands {
        self.at(expr.span);
        let (function, captures) = self.capture(index);
        let heap = self.closure_heap(&self.concrete(&expr.ty));
        let tag = *self.cx.closure_tags.entry(function).or_insert_with(|| {
            let closures = self.cx.closures.entry(heap).or_default();
            closures.push(function);
            closures.len() as u32 - 1
        });
        Operands::from([if captures.is_empty() {
            self.cx.bare(tag)
        } else {
            self.new_box(heap, tag, &self.cx.closure_record(function), &captures)
        }])
    }

    fn closure_heap(&mut self, ty: &Ty) -> HeapId {
        self.cx.layouts.heap(Heap::Closure(without_effects(ty)))
    }

    /// What to call for a function value, and the words to pass it first.
    fn callable(&mut self, function: &'a Expr) -> Option<(FuncId, Operands)> {
        let words = self.expr(function)?;
        if let ExprKind::Local(local) = function.kind
            && let Some(passed) = self.passed(local)
        {
            return Some((passed, words));
        }
        let ty = self.concrete(&function.ty);
        let throws = match function.kind {
            ExprKind::Closure(index) => {
                let (closure, _) = self.capture(index);
                self.cx.instances[closure.index()].throws
            }
            _ => ty.as_function().is_some_and(|function| !function.effects.throws.is_empty()),
        };
        let captures = self.layout(&ty).words.clone();
        Some((
            self.cx.instance_of(Source::Apply(without_effects(&ty), throws), self.origin, |_| (throws, captures)),
            words,
        ))
    }

    /// An argument for a `[..]` parameter of `callee`.
    pub fn pass(&mut self, function: &'a Expr, callee: FunctionId) -> Option<(FuncId, Operands)> {
        match (&function.kind, &self.context) {
            (ExprKind::Closure(index), Some(context)) if !self.cx.wraps_endlessly(context, callee, 1) => {
                Some(self.capture(*index))
            }
            _ => self.callable(function),
        }
    }

    pub fn apply(&mut self, function: &'a Expr, arguments: &'a [Expr], expr: &Expr) -> Flow {
        let (callee, mut words) = self.callable(function)?;
        words.extend(self.all(arguments)?.concat_words());
        self.at(expr.span);
        let kinds: Vec<Kind> = self.layout_of(&expr.ty).kinds().collect();
        let (tag, results) = self.invoke(callee, &words, &kinds);
        self.propagate(tag, &results);
        Some(results)
    }

    pub fn apply_body(&mut self, ty: &Ty) -> Flow {
        let (function, heap) = (ty.as_function()?, self.closure_heap(ty));
        let mut params = vec![Kind::Ref(heap)];
        function.params.iter().for_each(|param| params.extend(self.layout(param).kinds()));
        let kinds: Vec<Kind> = self.layout(function.result).kinds().collect();
        let params = self.begin(params, kinds.clone());
        let closures = self.cx.closures.get(&heap).cloned().unwrap_or_default();
        let tag = if closures.len() == 1 { Operand::u32(0) } else { self.box_tag(params[0]) };
        let done = self.join_with(&[], kinds.iter().copied());
        self.cases(tag, closures.len() as u32, done, |lowerer, tag| {
            let closure = closures[tag as usize];
            // A value whose type has no `throws` is never such a closure.
            if lowerer.cx.instances[closure.index()].throws && !lowerer.throws() {
                return None;
            }
            let captures = lowerer.load([params[0]; 2], &lowerer.cx.closure_record(closure).cells);
            let (tag, results) = lowerer.invoke(closure, &[&captures[..], &params[1..]].concat(), &kinds);
            lowerer.propagate(tag, &results);
            Some(results)
        })
    }
}
