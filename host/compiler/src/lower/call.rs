//! Calls of named functions.

use super::function::{Flow, FunctionLowerer};
use super::place::Place;
use crate::check::tree::{Argument, ExprKind};
use crate::ir::{BlockId, FuncId, Kind, Op, Operand, Operands};
use crate::resolve::program::{FunctionId, TraitId};
use crate::resolve::types::Ty;
use crate::source::Span;

/// An argument once it is evaluated. A place is opened only after all the others have been.
enum Evaluated {
    Value(Operands),
    Place(Place),
}

impl<'a> FunctionLowerer<'_, 'a> {
    pub fn call(&mut self, id: FunctionId, types: &[Ty], arguments: &'a [Argument], span: Span, is_tail: bool) -> Flow {
        let def = self.cx.program.function(id);
        let types: Vec<Ty> = types.iter().map(|ty| self.concrete(ty)).collect();
        if let ([Argument::Value(message)], "panic") = (arguments, def.name())
            && let ExprKind::Text(message) = &message.kind
            && self.cx.program.is_library(def.module)
        {
            self.at(span);
            return self.trap(&format!("panic: {message}"));
        }
        let (mut evaluated, mut passed) = (Vec::new(), Vec::new());
        for (argument, param) in arguments.iter().zip(&def.params) {
            evaluated.push(match argument {
                Argument::Var(place) => Evaluated::Place(self.place(place)?),
                Argument::Value(function) if param.ty.passes_effects() => {
                    let (function, captures) = self.pass(function, id)?;
                    passed.push(function);
                    Evaluated::Value(captures)
                }
                Argument::Value(value) => Evaluated::Value(self.expr(value)?),
            });
        }
        // A chain of calls may span lines, and each call ends on its own.
        self.at(arguments
            .first()
            .filter(|_| def.takes_self())
            .map_or(span, |receiver| self.after(receiver.expr().span, span)));
        let own_places = evaluated
            .iter()
            .filter_map(|argument| if let Evaluated::Place(place) = argument { Some(place.whole()) } else { None });
        let may_loop = is_tail && self.handlers.is_empty() && own_places.eq(self.var_params.iter().copied().map(Some));
        let (mut values, mut opened) = (Vec::new(), Vec::new());
        for argument in evaluated {
            values.push(match argument {
                Evaluated::Value(words) => words,
                Evaluated::Place(place) => {
                    let (words, mut open) = self.open(place);
                    self.vacate(&mut open);
                    opened.push((open, words.len()));
                    words
                }
            });
        }
        let (tag, mut results) = if def.has("intrinsic") {
            (None, self.intrinsic(def, &types, &values)?)
        } else {
            let (words, kinds): (Operands, _) = (values.into_iter().flatten().collect(), self.result_kinds(id, &types));
            let callee = self.cx.instance(id, types, passed, self.origin);
            if may_loop && callee == self.id {
                self.code.jump(BlockId(0), &words);
                return None;
            }
            self.invoke(callee, &words, &kinds)
        };
        for (open, count) in opened.into_iter().rev() {
            let words = results.drain(results.len() - count..).collect();
            self.close(open, words);
        }
        self.propagate(tag, &results);
        (def.result != Ty::Never).then_some(results)
    }

    /// The first thing after `inner` in `outer`.
    fn after(&self, inner: Span, outer: Span) -> Span {
        let rest = self
            .cx
            .program
            .file(outer.file)
            .source
            .text
            .get(inner.end as usize..outer.end as usize)
            .unwrap_or_default();
        rest.find('.').map_or(outer, |dot| Span { start: inner.end + dot as u32 + 1, ..outer })
    }

    /// What a function gives after its tag: its result, then its `var` parameters.
    pub fn result_kinds(&mut self, id: FunctionId, types: &[Ty]) -> Vec<Kind> {
        let def = self.cx.program.function(id);
        let changed = def.params.iter().filter(|param| param.is_var).map(|param| &param.ty);
        let mut kinds = Vec::new();
        for ty in std::iter::once(&def.result).chain(changed) {
            kinds.extend(self.layout(&ty.with(types)).kinds());
        }
        kinds
    }

    /// Gives the tag, if the callee may throw, and the rest of its results.
    pub fn invoke(&mut self, callee: FuncId, words: &[Operand], kinds: &[Kind]) -> (Option<Operand>, Operands) {
        if !self.cx.instances[callee.index()].throws {
            return (None, self.code.push(Op::Call(callee), words, kinds));
        }
        let mut results = self.code.push(Op::Call(callee), words, &[&[Kind::I32], kinds].concat());
        (Some(results.remove(0)), results)
    }

    /// Calls a function that has no `[..]` parameter, and passes on what it throws.
    pub fn call_plainly(&mut self, id: FunctionId, types: &[Ty], words: &[Operand]) -> Operands {
        let (kinds, callee) =
            (self.result_kinds(id, types), self.cx.instance(id, types.to_vec(), Vec::new(), self.origin));
        let (tag, results) = self.invoke(callee, words, &kinds);
        self.propagate(tag, &results);
        results
    }

    pub fn library(&mut self, module: &str, name: &str, types: &[Ty], words: &[Operand]) -> Operands {
        self.call_plainly(self.cx.program.library_function(module, name), types, words)
    }

    /// Calls one of the library's methods of a type.
    pub fn method(&mut self, ty: &Ty, name: &str, words: &[Operand]) -> Operands {
        let program = self.cx.program.library();
        let found = program
            .methods(ty, &name.into())
            .into_iter()
            .find_map(|method| Some((method.function, self.cx.program.impl_arguments(method.through?, ty, &[])?)));
        let (function, types) = found.unwrap_or_else(|| panic!("the library has no method {name}"));
        self.call_plainly(function, &types, words)
    }

    pub fn trait_method(&mut self, of: TraitId, name: &str, ty: &Ty, words: &[Operand]) -> Operands {
        self.call_plainly(self.cx.program.trait_def(of).by_name[name], std::slice::from_ref(ty), words)
    }
}
