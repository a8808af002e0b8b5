//! Bindings, assignments and places.

use foldhash::HashSet;

use super::Checker;
use super::infer::Leaning;
use super::scope::Binding;
use super::tree::{Expr, ExprKind, LocalId, Operator, Pattern, PatternKind};
use crate::diagnostic::{Code, Problem};
use crate::resolve::program::{Item, Role};
use crate::resolve::types::{Head, Ty};
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast, Name};

/// The left side of an `=`.
enum Target<'a> {
    New(&'a Name),
    Place(Expr),
    Tuple(Vec<(Target<'a>, Ty)>, Span),
}

impl Checker<'_> {
    pub fn declaration(
        &mut self,
        is_var: bool,
        pattern: &ast::Pattern,
        written: Option<&ast::Type>,
        value: &ast::Expr,
        span: Span,
    ) -> Expr {
        let ty = match written {
            Some(written) => self.read(|reader| reader.ty(written)),
            None => self.learned.get(&pattern.span.start).cloned().unwrap_or_else(|| self.fresh()),
        };
        let (value, ty) = self.bound_value(value, ty);
        if !is_var {
            self.refuse_locals(pattern);
        }
        let pattern = self.whole_pattern(pattern, &ty, if is_var { Binding::Var } else { Binding::Plain });
        statement(ExprKind::Bind(pattern, Box::new(value)), span)
    }

    /// The value of a binding, and the binding's type. A number that nothing has decided is an `int` from here on.
    fn bound_value(&mut self, value: &ast::Expr, ty: Ty) -> (Expr, Ty) {
        let value = self.check(value, &ty);
        if value.diverges() {
            let unit = self.types.fresh(Leaning::Diverging);
            self.types.unify(&ty, &unit);
        }
        let ty =
            if value.ty == Ty::Error && ty.has_vars() { Ty::Error } else { self.types.settle(&ty, Leaning::Integer) };
        (value, ty)
    }

    fn refuse_locals(&mut self, pattern: &ast::Pattern) {
        match &pattern.kind {
            ast::PatternKind::Tuple(parts) => parts.iter().for_each(|part| self.refuse_locals(part)),
            ast::PatternKind::Name(name)
                if self.find_local(&name.text).is_some_and(|local| !self.is_from_earlier_line(local)) =>
            {
                let problem = Problem::new(Code::NotAssignable, name.span, format!("`{}` is already bound", name.text));
                self.report(problem.help(
                    "`name: Type = …` only binds: choose another name, or leave out the type to assign to a `var`",
                ));
            }
            _ => {}
        }
    }

    pub fn assignment(
        &mut self,
        target: &ast::Expr,
        operator: Option<Operator>,
        value: &ast::Expr,
        span: Span,
    ) -> Expr {
        if let Some(operator) = operator {
            let place = self.infer(target);
            let place = self.place(place);
            let value = self.right_operand(operator, &place, value, span);
            return statement(ExprKind::Assign(Box::new(place), Some(operator), Box::new(value)), span);
        }
        let writes = self.writes.len();
        let (mut target, ty) = self.target(target);
        if let Target::Place(place) = target {
            let value = self.check(value, &ty);
            return statement(ExprKind::Assign(Box::new(place), None, Box::new(value)), span);
        }
        // The places' indexes and the whole value are bound first, and then its parts go to their places.
        let (value, ty) = self.bound_value(value, ty);
        let (changed, mut indexes) = (self.writes[writes..].iter().map(|(_, local)| *local).collect(), Vec::new());
        self.hold_indexes(&mut target, &changed, &mut indexes);
        let (first_new, mut steps) = (self.locals.len(), Vec::new());
        let pattern = self.take_apart(target, ty, first_new, &mut steps);
        let bind = statement(ExprKind::Bind(pattern, Box::new(value)), span);
        if steps.is_empty() {
            return bind;
        }
        statement(ExprKind::Block(indexes.into_iter().chain([bind]).chain(steps).collect()), span)
    }

    /// Moves each index that could come out differently later to a binding of its own, from left to right.
    fn hold_indexes(&mut self, target: &mut Target, changed: &HashSet<LocalId>, bindings: &mut Vec<Expr>) {
        let (mut place, mut indexes) = match target {
            Target::New(_) => return,
            Target::Place(place) => (place, Vec::new()),
            Target::Tuple(parts, _) => {
                return parts.iter_mut().for_each(|(part, _)| self.hold_indexes(part, changed, bindings));
            }
        };
        loop {
            place = match &mut place.kind {
                ExprKind::Field(base, _) => base,
                ExprKind::Index(base, index) => (indexes.push(&mut **index), base).1,
                ExprKind::Entry(parts) => {
                    let [base, key, default] = &mut **parts;
                    (indexes.extend([default, key]), base).1
                }
                _ => break,
            };
        }
        for index in indexes.into_iter().rev() {
            let is_fixed = match index.kind {
                ExprKind::Local(local) => !changed.contains(&local),
                _ => matches!(index.kind, ExprKind::Integer(_) | ExprKind::Text(_)),
            };
            if !is_fixed {
                let (ty, span) = (index.ty.clone(), index.span);
                let held = self.hidden(ty.clone(), span);
                let value = Box::new(std::mem::replace(index, self.use_local(held, span)));
                bindings
                    .push(statement(ExprKind::Bind(Pattern { kind: PatternKind::Bind(held), ty, span }, value), span));
            }
        }
    }

    fn target<'a>(&mut self, written: &'a ast::Expr) -> (Target<'a>, Ty) {
        let can_be_rebound = |local: LocalId| !self.local(local).is_var && self.is_from_earlier_line(local);
        match &written.kind {
            Ast::Name(name) if self.find_local(&name.text).is_none_or(can_be_rebound) && !self.is_constant(name) => {
                (Target::New(name), self.learned.get(&name.span.start).cloned().unwrap_or_else(|| self.fresh()))
            }
            Ast::Tuple(parts) => {
                let parts: Vec<(Target, Ty)> = parts.iter().map(|part| self.target(part)).collect();
                let ty = Ty::node(Head::Tuple, parts.iter().map(|(_, ty)| ty.clone()).collect::<Vec<_>>());
                (Target::Tuple(parts, written.span), ty)
            }
            _ => {
                // Being assigned is not being used.
                let unused = self.local_named(written).filter(|local| !self.used.contains(local));
                let place = self.infer(written);
                let place = self.place(place);
                unused.filter(|_| place.ty != Ty::Error).map(|local| self.used.remove(&local));
                let ty = place.ty.clone();
                (Target::Place(place), ty)
            }
        }
    }

    fn is_constant(&self, name: &Name) -> bool {
        name.is_capital() && matches!(self.program.item(self.function.module, &name.text), Some(Item::Function(_)))
    }

    fn take_apart(&mut self, target: Target, ty: Ty, first_new: usize, steps: &mut Vec<Expr>) -> Pattern {
        let (kind, span) = match target {
            Target::New(name) => {
                if self.find_local(&name.text).is_some_and(|local| local.0 as usize >= first_new) {
                    self.report(Problem::new(Code::Duplicate, name.span, format!("`{}` is bound twice", name.text)));
                }
                (PatternKind::Bind(self.declare(name, ty.clone(), Binding::Plain)), name.span)
            }
            Target::Place(place) => {
                let (span, held) = (place.span, self.hidden(ty.clone(), place.span));
                steps.push(statement(
                    ExprKind::Assign(Box::new(place), None, Box::new(self.use_local(held, span))),
                    span,
                ));
                (PatternKind::Bind(held), span)
            }
            Target::Tuple(parts, span) => {
                let mut part = |(part, own): (Target, Ty)| {
                    self.take_apart(part, if ty == Ty::Error { Ty::Error } else { own }, first_new, steps)
                };
                (PatternKind::Variant(0, parts.into_iter().map(&mut part).collect()), span)
            }
        };
        Pattern { kind, ty, span }
    }

    /// Holds a checked expression to being a place, and notes that its variable changes here.
    pub fn place(&mut self, value: Expr) -> Expr {
        let root = match &value.root().kind {
            // A required module's constant.
            ExprKind::Block(steps) if let [_, kept @ Expr { kind: ExprKind::Const(_), .. }] = &steps[..] => kept,
            _ => value.root(),
        };
        let problem = match root.kind {
            ExprKind::Error => return value,
            ExprKind::Local(local) if self.local(local).is_var && !self.is_captured(local) => {
                self.writes.push((root.span.start, local));
                return value;
            }
            ExprKind::Local(local) => self.unchangeable(local, value.span, value.base().is_none()),
            ExprKind::Const(id) => {
                let message = format!("`{}` is a constant, so it cannot change", self.program.function(id).name());
                Problem::new(Code::NotAssignable, value.span, message).help("copy it to a `var` first")
            }
            _ => Problem::new(
                Code::NotAssignable,
                value.span,
                "this value is in no variable, so a change to it would be lost",
            )
            .help("only a `var` can change, through any fields, indexes and `.entry(key, default)`"),
        };
        self.fail(problem)
    }

    fn unchangeable(&self, id: LocalId, span: Span, is_whole: bool) -> Problem {
        let name = &self.local(id).name;
        if self.is_captured(id) {
            let problem = Problem::new(
                Code::NotAssignable,
                span,
                format!("a closure cannot change `{name}`, which it captured by value"),
            );
            return problem.help("use a `for` loop, or give the new value back, as with `fold`");
        }
        let help = match self.bindings[id.0 as usize] {
            Binding::Plain if is_whole => format!("bind it with `var {name} = …`, or choose a new name here"),
            Binding::Plain => format!("bind it with `var {name} = …`"),
            _ if Some(id) == self.state_local() && matches!(self.function.role, Role::Probe(_)) => {
                "this is a copy of the state: only a handler changes the real one".into()
            }
            _ if Some(id) == self.state_local() => "a helper that changes the state has a name that ends in `!`".into(),
            Binding::Param if name == "self" => "declare the method with `var self`".into(),
            Binding::Param => {
                format!("declare it `var {name}` to change the caller's value, or copy it with `var {name} = {name}`")
            }
            Binding::Loop => "it is a copy; to change the list, walk `0..xs.len()` and assign `xs[i]`".into(),
            Binding::Pattern => format!("it is a copy of a part: change a `var {name} = {name}`, then store that back"),
            _ => format!("copy it with `var {name} = {name}`"),
        };
        Problem::new(Code::NotAssignable, span, format!("`{name}` is not a `var`, so it cannot change")).help(help)
    }
}

fn statement(kind: ExprKind, span: Span) -> Expr {
    let diverges = matches!(&kind, ExprKind::Bind(_, value) | ExprKind::Assign(_, _, value) if value.diverges());
    Expr { kind, ty: if diverges { Ty::Never } else { Ty::unit() }, span }
}
