//! Closures, and named functions used as values, which become closures.

use super::Checker;
use super::call::Given;
use super::effects::{Demand, Frame};
use super::infer::Leaning;
use super::path::{Named, Wanted};
use super::scope::Binding;
use super::tree::{Closure, Expr, ExprKind, LocalId};
use crate::diagnostic::{Code, Problem};
use crate::resolve::program::Role;
use crate::resolve::types::Ty;
use crate::resolve::written::count;
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast};

/// A closure, and what calling it demands.
type Made = (Expr, Vec<Demand>);

impl Checker<'_> {
    pub fn closure_value(&mut self, params: &[ast::Param], body: &ast::Expr, expected: &Ty, span: Span) -> Expr {
        let (value, demands) = self.closure(params, body, expected, span);
        self.keep_closure(value, demands, expected)
    }

    /// Holds a closure's demands against the type expected, so that an error points at the call inside it.
    pub fn keep_closure(&mut self, mut value: Expr, demands: Vec<Demand>, expected: &Ty) -> Expr {
        let expected = self.types.shallow(expected);
        if let Some(demand) = demands.iter().find(|demand| demand.effects.passes) {
            let message = format!(
                "`{}` is marked `[..]`, so a closure that calls it can only be passed to another `[..]`",
                demand.by
            );
            return self.fail(Problem::new(Code::BadEffect, demand.span, message));
        }
        if let Some(wanted) = expected.as_function().filter(|_| self.same_signature(&value.ty, &expected)) {
            for demand in demands {
                let Some(effect) = self.excess(&demand.effects, &wanted.effects) else { continue };
                let code = if effect.starts_with("throws") { Code::Uncaught } else { Code::MissingEffect };
                let message = format!(
                    "this has the effect `{effect}`, but the function expected here is `{}`",
                    self.show(&expected)
                );
                self.report(Problem::new(code, demand.span, message).help(format!("add `{effect}` to that type")));
            }
            value.ty = expected.clone();
        }
        value
    }

    /// An argument for a `[..]` parameter: its effects become those of the call.
    pub fn passed_function(&mut self, written: &ast::Expr, expected: &Ty) -> Expr {
        let span = written.span;
        let (value, demands) = match (&written.kind, self.local_named(written)) {
            (Ast::Closure(params, body), _) => self.closure(params, body, expected, span),
            (_, Some(local)) => (self.use_local(local, span), Vec::new()),
            _ => match self.path(written, Wanted::Value(expected)) {
                Some(Named::Function(id, _)) if self.program.function(id).role == Role::Const => {
                    (self.infer(written), Vec::new())
                }
                Some(named @ (Named::Function(..) | Named::Variant(..))) => self.function_value(named, expected, span),
                Some(named) => (self.value_of(named, expected, span), Vec::new()),
                None => (self.infer(written), Vec::new()),
            },
        };
        let found = self.known_type(&value);
        match found.as_function() {
            Some(function) if self.same_signature(&found, expected) => {
                if !matches!(value.kind, ExprKind::Closure(_)) {
                    self.demand(Demand {
                        effects: function.effects,
                        is_action: false,
                        by: self.source(span).into(),
                        span,
                    });
                }
                demands.into_iter().for_each(|demand| self.demand(demand));
                value
            }
            _ if matches!(found, Ty::Error | Ty::Never) => value,
            _ => self.mismatch(&value, expected),
        }
    }

    fn closure(&mut self, params: &[ast::Param], body: &ast::Expr, expected: &Ty, span: Span) -> Made {
        let wanted = self.types.shallow(expected);
        let arity = wanted.as_function().map(|function| function.params.len()).filter(|arity| *arity != params.len());
        if let Some(arity) = arity {
            let message =
                format!("this closure takes {}, but {arity} will be passed", count(params.len(), "parameter"));
            let help = (arity == 1 && params.len() > 1)
                .then(|| "a tuple is one parameter: take it apart with `|(a, b)|`".into());
            self.report(Problem::new(Code::Arguments, span, message).help_if(help));
        }
        let wanted = if arity.is_some() { Ty::Error } else { wanted };
        let made = self.in_closure(params.len(), &wanted, span, |checker, types, result| {
            let mut seen = foldhash::HashSet::default();
            let mut declare = |(param, ty): (&ast::Param, &Ty)| {
                let written = param.ty.as_ref().map(|written| checker.read(|reader| reader.ty(written)));
                if param.name.text != "_" && !seen.insert(param.name.text.clone()) {
                    checker.report(Problem::new(
                        Code::Duplicate,
                        param.name.span,
                        format!("`{}` is declared twice", param.name.text),
                    ));
                }
                written.iter().for_each(|written| _ = checker.types.unify(written, ty));
                checker.declare(&param.name, written.unwrap_or_else(|| ty.clone()), Binding::ClosureParam)
            };
            let locals = params.iter().zip(types).map(&mut declare).collect();
            (locals, checker.branch(body, result))
        });
        if arity.is_some() { (Expr::error(span), Vec::new()) } else { made }
    }

    pub fn function_value(&mut self, named: Named, expected: &Ty, span: Span) -> Made {
        let arity = match named {
            Named::Function(id, _) => {
                let function = self.program.function(id);
                let what = match function.role {
                    Role::ModuleMethod(..) => Some("is a method of a module"),
                    _ if function.written_params().iter().any(|param| param.is_var) => Some("has a `var` parameter"),
                    _ if function.params.iter().any(|param| param.ty.passes_effects()) => {
                        Some("has a `[..]` parameter")
                    }
                    _ => None,
                };
                if let Some(what) = what {
                    let message = format!("`{}` {what}, so it cannot be a value", function.name());
                    return (
                        self.fail(Problem::new(Code::Misplaced, span, message).help("call it from a closure")),
                        Vec::new(),
                    );
                }
                function.written_params().len()
            }
            Named::Variant(id, position) => self.program.data(id).variants[position as usize].len(),
            _ => 0,
        };
        // The function's own types come first, so that a mismatch is told of the whole.
        let wanted = self.types.shallow(expected);
        let drops_result = wanted.as_function().is_some_and(|function| self.types.shallow(function.result).is_unit());
        let open = Ty::function(&self.types.fresh_many(arity, Leaning::None), self.fresh(), Default::default());
        let is_generic = !matches!(named, Named::Function(id, _) if self.program.function(id).generics.is_empty());
        if is_generic && !drops_result {
            self.same_signature(&open, &wanted);
        }
        self.in_closure(arity, &open, span, |checker, types, result| {
            checker.frame_mut().declared =
                wanted.as_function().map(|function| function.effects.throws).unwrap_or_default();
            let locals: Vec<LocalId> = types.iter().map(|ty| checker.hidden(ty.clone(), span)).collect();
            let checked = locals.iter().map(|local| checker.use_local(*local, span)).collect();
            let given = Given { checked, written: &[], span, name_span: span };
            let call = match named {
                Named::Function(id, through) => checker.call_function(id, through.as_ref(), given, result),
                Named::Variant(id, position) => checker.variant(id, position, given, result),
                _ => Expr::error(span),
            };
            let value = if drops_result {
                Expr { kind: ExprKind::Block(vec![call, Expr::unit(span)]), ty: Ty::unit(), span }
            } else {
                call
            };
            (locals, checker.fit(value, result))
        })
    }

    /// Makes a closure; `fill` gets the types of its parameters and result, and gives its parameters and its value.
    fn in_closure(
        &mut self,
        arity: usize,
        wanted: &Ty,
        span: Span,
        fill: impl FnOnce(&mut Self, &[Ty], &Ty) -> (Vec<LocalId>, Expr),
    ) -> Made {
        let (types, result, declared) = match wanted.as_function() {
            Some(function) => (function.params.to_vec(), function.result.clone(), function.effects.throws),
            None if *wanted == Ty::Error => (vec![Ty::Error; arity], Ty::Error, Vec::new()),
            None => (self.types.fresh_many(arity, Leaning::None), self.fresh(), Vec::new()),
        };
        self.frames.push(Frame::new(result.clone(), declared, self.locals.len() as u32));
        let (params, value) = self.scoped(|checker| fill(checker, &types, &result));
        let Some(Frame { captures, mut demands, .. }) = self.frames.pop() else { return (value, Vec::new()) };
        if value.diverges() {
            let unit = self.types.fresh(Leaning::Diverging);
            self.types.unify(&result, &unit);
        }
        let effects = self.effects_of(&mut demands);
        let types: Vec<Ty> = params.iter().map(|param| self.local(*param).ty.clone()).collect();
        let (throws, passes) = (!effects.throws.is_empty(), effects.passes);
        let ty = Ty::function(&types, result.clone(), effects);
        self.closures.push(Closure { params, captures: captures.into_iter().collect(), value, result, throws, passes });
        (Expr { kind: ExprKind::Closure(self.closures.len() as u32 - 1), ty, span }, demands)
    }
}
