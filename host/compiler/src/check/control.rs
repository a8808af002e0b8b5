//! Blocks, branches, loops and jumps.

use super::Checker;
use super::effects::Demand;
use super::finish::Deferred;
use super::infer::Leaning;
use super::scope::Binding;
use super::tree::{Argument, Arm, Catch, Expr, ExprKind, Pattern, PatternKind, Walk};
use crate::diagnostic::{Code, Problem};
use crate::resolve::program::{Generic, Param, Role};
use crate::resolve::types::Ty;
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast, Name};

impl Checker<'_> {
    pub fn block(&mut self, statements: &[ast::Expr], expected: &Ty, span: Span) -> Expr {
        let Some((last, earlier)) = statements.split_last() else { return Expr::unit(span) };
        self.scoped(|checker| {
            let mut checked: Vec<Expr> = earlier.iter().map(|statement| checker.statement(statement)).collect();
            let diverges = checked.iter().any(Expr::diverges);
            checked.iter().for_each(|statement| checker.warn_if_lost(statement));
            // What follows a jump may be a statement, whatever is expected.
            let is_statement = matches!(
                last.kind,
                Ast::Assign { .. } | Ast::Declare { .. } | Ast::While(..) | Ast::For(..) | Ast::If(_, None)
            );
            checked.push(if diverges && is_statement {
                checker.statement(last)
            } else {
                checker.branch(last, expected)
            });
            let ty = if diverges && is_statement { Ty::Never } else { outcome(&checked[earlier.len()..], expected) };
            Expr { kind: ExprKind::Block(checked), ty, span }
        })
    }

    /// A statement such as `xs.sorted()` or `n == 1` is meant to change something, and does not.
    fn warn_if_lost(&mut self, statement: &Expr) {
        let help = match &statement.kind {
            ExprKind::Binary(..) if statement.ty != Ty::Error => "to change a variable, write `=` or `+=`",
            ExprKind::Call(id, ..) => {
                let (called, is_plain) = (self.program.function(*id), |param: &Param| !param.is_var);
                let gives_changed =
                    called.takes_self() && called.params[0].ty == called.result && called.params.iter().all(is_plain);
                if !gives_changed || called.is_action() || called.effects != Default::default() {
                    return;
                }
                "this gives a new value and changes nothing: assign it"
            }
            _ => return,
        };
        self.report(Problem::new(Code::Unused, statement.span, "this value is never used").help(help));
    }

    pub fn conditional(
        &mut self,
        branches: &[(ast::Expr, ast::Expr)],
        otherwise: Option<&ast::Expr>,
        expected: &Ty,
        span: Span,
    ) -> Expr {
        let gives_value = otherwise.is_some() || self.types.unify(expected, &Ty::unit());
        if !gives_value {
            let message = format!("expected `{}`, but an `if` with no `else` is `()`", self.show(expected));
            self.report(
                Problem::new(Code::Mismatch, span, message).help("add an `else` with the value for every other case"),
            );
        }
        let expected = if otherwise.is_some() { expected } else { &Ty::unit() };
        let branches: Vec<(Expr, Expr)> = branches
            .iter()
            .map(|(condition, body)| (self.check(condition, &Ty::Bool), self.branch(body, expected)))
            .collect();
        let otherwise = otherwise.map_or_else(|| Expr::unit(span), |body| self.branch(body, expected));
        let ty = if gives_value {
            outcome(branches.iter().map(|(_, body)| body).chain([&otherwise]), expected)
        } else {
            Ty::Error
        };
        Expr { kind: ExprKind::If(branches, Box::new(otherwise)), ty, span }
    }

    pub fn matching(&mut self, subject: &ast::Expr, arms: &[ast::Arm], expected: &Ty, span: Span) -> Expr {
        let subject = self.infer(subject);
        let ty = if subject.diverges() { Ty::Error } else { subject.ty.clone() };
        let mut has_bad_pattern = false;
        let mut arm = |arm: &ast::Arm| {
            self.scoped(|checker| {
                let errors = checker.problems.len();
                let pattern = checker.pattern(&arm.pattern, &ty, Binding::Pattern);
                has_bad_pattern |= checker.problems.len() > errors;
                let guard = arm.guard.as_ref().map(|guard| checker.check(guard, &Ty::Bool));
                Arm { pattern, guard, value: checker.branch(&arm.body, expected) }
            })
        };
        let arms: Vec<Arm> = arms.iter().map(&mut arm).collect();
        if !has_bad_pattern {
            let rows = arms.iter().map(|arm| (arm.pattern.clone(), arm.guard.is_some())).collect();
            self.deferred.push(Deferred::Cases(rows, ty, Span { end: subject.span.end, ..span }, true));
        }
        let ty = outcome(arms.iter().map(|arm| &arm.value), expected);
        if subject.diverges() { subject } else { Expr { kind: ExprKind::Match(Box::new(subject), arms), ty, span } }
    }

    pub fn attempt(&mut self, body: &ast::Expr, catches: &[ast::Catch], expected: &Ty, span: Span) -> Expr {
        let outer = self.frame().caught.len();
        for catch in catches {
            let ty = self.read(|reader| reader.throwable(&catch.ty));
            if ty != Ty::Error && self.frame().caught[outer..].contains(&ty) {
                let message = format!("`{}` is caught twice", self.show(&ty));
                self.report(Problem::new(Code::Duplicate, catch.ty.span, message));
            }
            self.frame_mut().caught.push(ty);
        }
        let body = self.branch(body, expected);
        let types = self.frame_mut().caught.split_off(outer);
        let mut catch = |(catch, ty): (&ast::Catch, Ty)| {
            self.scoped(|checker| {
                let kind = PatternKind::Bind(checker.declare(&catch.name, ty.clone(), Binding::Caught));
                Catch {
                    pattern: Pattern { kind, ty, span: catch.name.span },
                    value: checker.branch(&catch.body, expected),
                }
            })
        };
        let catches: Vec<Catch> = catches.iter().zip(types).map(&mut catch).collect();
        let ty = outcome(catches.iter().map(|catch| &catch.value).chain([&body]), expected);
        Expr { kind: ExprKind::Try(Box::new(body), catches), ty, span }
    }

    pub fn repeat(&mut self, condition: &ast::Expr, body: &ast::Expr, span: Span) -> Expr {
        let ((condition, body), breaks) =
            self.in_loop(|checker| (checker.check(condition, &Ty::Bool), checker.statement(body)));
        let ty = if matches!(condition.kind, ExprKind::Bool(true)) && !breaks { Ty::Never } else { Ty::unit() };
        Expr { kind: ExprKind::While(Box::new(condition), Box::new(body)), ty, span }
    }

    pub fn walk(&mut self, pattern: &ast::Pattern, subject: &ast::Expr, body: &ast::Expr, span: Span) -> Expr {
        let mut stepped = None;
        let (walk, ty) = match &subject.kind {
            Ast::Range(from, to) => {
                let ty = self.types.fresh(Leaning::Integer);
                (Some(Walk::Range(self.check(from, &ty), self.check(to, &ty))), ty)
            }
            _ => match self.infer(subject) {
                subject if subject.diverges() => return subject,
                subject if matches!(subject.kind, ExprKind::Call(id, ..) if self.program.function(id).has("stepped")) => {
                    (None, stepped.insert(subject).ty.args()[0].clone())
                }
                subject => self.steps(subject, false).map_or((None, Ty::Error), |(walk, ty)| (Some(walk), ty)),
            },
        };
        let (ty, earlier_writes) = (self.types.settle(&ty, Leaning::Integer), self.writes.len());
        let ((pattern, body), _) = self.scoped(|checker| {
            checker.in_loop(|checker| (checker.whole_pattern(pattern, &ty, Binding::Loop), checker.statement(body)))
        });
        let walk = walk.or_else(|| {
            // Stepping holds on to the whole value, so a body that changes it would copy it: `for k in m.keys()`.
            let subject = stepped?;
            let is_changed = |argument: &Argument| {
                let written = &self.writes[earlier_writes..];
                matches!(argument.expr().root().kind, ExprKind::Local(root) if written.iter().any(|(_, local)| *local == root))
            };
            let may_step = !matches!(&subject.kind, ExprKind::Call(_, _, arguments) if arguments.iter().any(is_changed));
            Some(self.steps(subject, may_step)?.0)
        });
        let kind = walk.map_or(ExprKind::Error, |walk| ExprKind::For(Box::new(walk), pattern, Box::new(body)));
        Expr { kind, ty: Ty::unit(), span }
    }

    /// How to go through a value, and the type of what that gives.
    fn steps(&mut self, subject: Expr, may_step: bool) -> Option<(Walk, Ty)> {
        let (program, span) = (self.program, subject.span);
        let ty = self.known_type(&subject);
        let callee = if let ExprKind::Call(id, ..) = subject.kind { Some(program.function(id)) } else { None };
        let stepped = callee.and_then(|callee| callee.ast.head.argument("stepped")).filter(|_| may_step);
        let reflects =
            callee.filter(|callee| callee.has("intrinsic") && callee.role == Role::Free).map(|callee| callee.name());
        let mut values: Vec<Expr> = match subject.kind {
            ExprKind::Call(_, _, arguments) if stepped.or(reflects).is_some() => {
                arguments.into_iter().map(|(Argument::Value(value) | Argument::Var(value))| value).collect()
            }
            _ => vec![subject],
        };
        if let Some(name) = reflects {
            let (value, item) = (values.pop()?, ty.args().first()?.clone());
            let index = self.types.generics.len() as u32;
            let walk = match name {
                "variants" => Walk::Variants(value),
                "variant_of" => Walk::VariantOf(value),
                _ => {
                    self.types.generics.push(Generic { name: "F".into(), bounds: Vec::new() });
                    let field = self.types.shallow(&item);
                    self.types.unify(&field.args()[1], &Ty::Param(index));
                    Walk::Fields(value, index)
                }
            };
            return Some((walk, item));
        }
        let of = self.types.deep(&values[0].ty);
        let methods = program.methods(&of, &stepped.unwrap_or("step").into());
        let Some(step) = methods
            .iter()
            .find(|method| program.is_library(program.function(method.function).module) && self.applies(method, &of))
        else {
            let help = match ty {
                Ty::Error => return None,
                Ty::Int(_) => "to count, write `for i in 0..n`",
                _ if ty.is(program.known.string) => {
                    "walk `text.chars()`, `text.words()`, `text.lines()` or `text.to_bytes()`"
                }
                _ => "`for` walks a range, a list, a map, a set or bytes",
            };
            let message = format!("`for` cannot walk `{}`", self.show(&ty));
            self.report(Problem::new(Code::Mismatch, span, message).help(help));
            return None;
        };
        let function = program.function(step.function);
        let type_args = self.types.fresh_many(function.generics.len(), Leaning::None);
        for (value, param) in values.iter().zip(&function.params) {
            self.types.unify(&value.ty, &param.ty.with(&type_args));
        }
        let item = function.result.args().first()?.with(&type_args);
        Some((Walk::Steps(step.function, type_args, values), item))
    }

    /// Also says whether the loop has a `break`.
    fn in_loop<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> (T, bool) {
        self.frame_mut().loops.push(false);
        let checked = check(self);
        (checked, self.frame_mut().loops.pop() == Some(true))
    }

    pub fn leave_loop(&mut self, is_break: bool, span: Span) -> Expr {
        let Some(breaks) = self.frame_mut().loops.last_mut() else {
            let problem = Problem::new(Code::Misplaced, span, format!("`{}` is outside a loop", self.source(span)));
            let in_closure = self.frames.iter().any(|frame| !frame.loops.is_empty());
            return self.fail(problem.help_if(in_closure.then(|| "a closure cannot leave the loop around it".into())));
        };
        *breaks |= is_break;
        Expr { kind: if is_break { ExprKind::Break } else { ExprKind::Continue }, ty: Ty::Never, span }
    }

    pub fn give_back(&mut self, value: Option<&ast::Expr>, span: Span) -> Expr {
        if self.frames.len() == 1 && matches!(self.function.role, Role::Const | Role::FieldDefault) {
            return self.fail(Problem::new(Code::Misplaced, span, "`return` is outside a function"));
        }
        let result = self.frame().result.clone();
        let value = match value {
            Some(value) => self.check(value, &result),
            None => self.fit(Expr::unit(span), &result),
        };
        Expr { kind: ExprKind::Return(Box::new(value)), ty: Ty::Never, span }
    }

    pub fn throw(&mut self, value: &ast::Expr, span: Span) -> Expr {
        let expected = match &value.kind {
            Ast::Call(callee, arguments) if arguments.iter().all(|argument| argument.label.is_none()) => {
                self.thrown_owner(callee)
            }
            _ => self.thrown_owner(value),
        };
        let value = match expected {
            Some(expected) => self.check(value, &expected),
            None => self.infer(value),
        };
        let ty = self.known_type(&value);
        match self.program.unthrowable(&self.types.for_show(&ty), &self.types.generics, value.span) {
            Some(problem) => self.report(problem),
            None if ty == Ty::Never => {}
            None => self.demand(Demand::throw(ty, "", span)),
        }
        Expr { kind: ExprKind::Throw(Box::new(value)), ty: Ty::Never, span }
    }

    /// The type, of those caught or declared here, that has a variant of this name.
    fn thrown_owner(&self, expr: &ast::Expr) -> Option<Ty> {
        let Ast::Name(Name { text, .. }) = &expr.kind else { return None };
        let mut types = self.frames.iter().rev().flat_map(|frame| frame.caught.iter().rev().chain(&frame.declared));
        types.find(|ty| ty.data_id().is_some_and(|id| self.variant_of(id, text).is_some())).cloned()
    }
}

/// The type of something that ends in one of these branches, each of which fits what is expected.
fn outcome<'a>(branches: impl IntoIterator<Item = &'a Expr>, expected: &Ty) -> Ty {
    let mut finishing = branches.into_iter().filter(|branch| !branch.diverges()).peekable();
    if finishing.peek().is_none() {
        return Ty::Never;
    }
    if finishing.any(|branch| branch.ty != Ty::Error) { expected.clone() } else { Ty::Error }
}
