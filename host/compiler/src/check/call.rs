//! Calls of functions, methods and function values.

use super::Checker;
use super::actor::Reply;
use super::effects::Demand;
use super::finish::Deferred;
use super::infer::Leaning;
use super::path::{Named, Wanted};
use super::tree::{Argument, Expr, ExprKind, LocalId};
use crate::diagnostic::{Code, Problem};
use crate::resolve::program::{Function, FunctionId, Role};
use crate::resolve::types::Ty;
use crate::resolve::written::count;
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast, Name};

/// The arguments of a call: a receiver and others that are checked already, then those still to check.
pub(super) struct Given<'a> {
    pub checked: Vec<Expr>,
    pub written: &'a [ast::Argument],
    pub span: Span,
    /// Where effects and bounds are reported.
    pub name_span: Span,
}

impl Checker<'_> {
    pub fn call(&mut self, callee: &ast::Expr, written: &[ast::Argument], expected: &Ty, span: Span) -> Expr {
        let has_labels = written.iter().any(|argument| argument.label.is_some());
        let given = Given { checked: Vec::new(), written, span, name_span: callee.span };
        let given = match self.own_message(callee, given) {
            Ok(message) => return message,
            Err(given) => given,
        };
        let value = match (
            self.path(callee, if has_labels { Wanted::Struct } else { Wanted::Value(expected) }),
            &callee.kind,
        ) {
            (Some(Named::Function(id, through)), _) if self.program.function(id).role != Role::Const => {
                return self.call_function(id, through.as_ref(), given, expected);
            }
            (Some(Named::Variant(id, position)), _) => return self.variant(id, position, given, expected),
            (Some(Named::Type(ty)), _) => return self.structure(&ty, given, expected),
            (Some(named), _) => self.value_of(named, &Ty::Error, callee.span),
            (None, Ast::Member(receiver, name)) => return self.call_method(receiver, name, given, expected),
            (None, _) => match self.local_named(callee) {
                Some(local) => self.use_local(local, callee.span),
                None => self.infer(callee),
            },
        };
        self.apply(value, given)
    }

    fn call_method(&mut self, receiver: &ast::Expr, name: &Name, mut given: Given, expected: &Ty) -> Expr {
        let receiver = self.infer(receiver);
        let ty = self.known_type(&receiver);
        if ty.is(self.program.known.module) {
            self.known_type(&Expr { kind: ExprKind::Error, ty: ty.args()[0].clone(), span: receiver.span });
        }
        given.name_span = name.span;
        let method = match ty {
            Ty::Never => return receiver,
            Ty::Error => return self.abandon(given),
            _ if let Some(of) = self.program.requirement_of(&ty) => {
                return self.required_call(receiver, of, name, given);
            }
            _ if name.text == "entry" && ty.is(self.program.known.map) => return self.entry(receiver, &ty, given),
            _ if name.text != "to_string" && ty.is(self.program.known.actor_ref) => {
                return self.message(receiver, name, given, Reply::Awaited);
            }
            _ => self.find_method(&ty, name),
        };
        let method = method.filter(|method| self.program.function(*method).takes_self());
        match (method, self.field_position(&ty, name)) {
            (None, Some(position)) => {
                let span = receiver.span.to(name.span);
                let value = self.field_at(receiver, &ty, position, span);
                self.apply(value, given)
            }
            (None, _) if name.text != "to_string" => {
                let hidden = self.program.module_named(self.function.module, self.source(receiver.span)).flatten();
                let hides =
                    hidden.is_some_and(|module| self.program.module(module).scope.items.contains_key(&name.text));
                let help = hides.then(|| {
                    format!("the local `{}` hides the module of that name: rename it", self.source(receiver.span))
                });
                let problem = self.no_member(&ty, name, false).map(|problem| problem.help_if(help));
                self.problems.extend(problem);
                self.abandon(given)
            }
            _ => {
                given.checked.push(receiver);
                let method = method.unwrap_or_else(|| self.program.library_function("structure", "to_string"));
                self.call_function(method, None, given, expected)
            }
        }
    }

    /// A call that the compiler itself makes, by module and name. Its effects are the caller's to demand.
    pub fn library_call(
        &mut self,
        (module, name): (&str, &str),
        types: Vec<Ty>,
        arguments: Vec<Expr>,
        span: Span,
    ) -> Expr {
        let id = self.program.library_function(module, name);
        let ty = self.program.function(id).result.with(&types);
        Expr { kind: ExprKind::Call(id, types, arguments.into_iter().map(Argument::Value).collect()), ty, span }
    }

    /// Looks for errors in the arguments of a call that cannot be checked.
    pub fn abandon(&mut self, given: Given) -> Expr {
        for argument in given.written {
            self.guided(&argument.value, &Ty::Error);
        }
        self.fail_quietly(given.span)
    }

    /// Reports a wrong number of arguments, and any that has a name.
    pub fn count_arguments(
        &mut self,
        given: &Given,
        wanted: usize,
        describe: impl FnOnce(&mut Self) -> (String, Option<String>),
    ) -> bool {
        if let Some(label) = given.written.iter().find_map(|argument| argument.label.as_ref()) {
            let problem =
                Problem::new(Code::Arguments, label.span, "arguments go by position; only a struct's fields are named");
            self.report(problem.help(format!("remove `{}:`", label.text)));
        }
        let fits = given.checked.len() + given.written.len() == wanted;
        if !fits {
            let (name, help) = describe(self);
            let wanted = count(wanted.saturating_sub(given.checked.len()), "argument");
            let message = format!("`{name}` takes {wanted}, not {}", given.written.len());
            self.report(Problem::new(Code::Arguments, given.name_span.to(given.span), message).help_if(help));
        }
        fits
    }

    pub fn call_function(&mut self, id: FunctionId, through: Option<&Ty>, mut given: Given, expected: &Ty) -> Expr {
        let (function, span) = (self.program.function(id), given.span);
        if matches!(function.role, Role::ModuleMethod(..)) && given.checked.is_empty() {
            // A default method calls a sibling, on the same module.
            given.checked.push(self.use_local(LocalId(0), span));
        }
        let params = function.written_params();
        let describe = |checker: &mut Self| (function.name().to_owned(), Some(checker.signature_hint(function)));
        if function.ast.bad_signature || !self.count_arguments(&given, params.len(), describe) {
            return self.abandon(given);
        }
        let type_args = self.types.fresh_many(function.generics.len(), Leaning::None);
        if let Some((own, through)) = function.self_ty.as_ref().zip(through) {
            self.types.unify(&own.with(&type_args), through);
        }
        let mut arguments: Vec<Option<Argument>> = Vec::new();
        for (value, param) in std::mem::take(&mut given.checked).into_iter().zip(params) {
            let value = self.fit(value, &param.ty.with(&type_args));
            arguments.push(Some(if param.is_var { Argument::Var(self.place(value)) } else { Argument::Value(value) }));
        }
        let result = function.result.with(&type_args);
        if result.has_vars() && result.as_function().is_none() && self.types.shallow(expected).as_function().is_none() {
            self.types.unify(&result, expected);
        }
        let first = arguments.len();
        arguments.resize_with(params.len(), || None);
        // Closures come last, so that the other arguments have shown what their parameters are.
        for closures in [false, true] {
            for (position, argument) in given.written.iter().enumerate() {
                if matches!(argument.value.kind, Ast::Closure(..)) == closures {
                    let param = &params[first + position];
                    arguments[first + position] =
                        Some(self.argument(argument, &param.ty.with(&type_args), param.is_var));
                }
            }
        }
        let mut arguments: Vec<Argument> = arguments.into_iter().flatten().collect();
        self.check_var_roots(&arguments);
        arguments.extend(self.state_argument(function, &arguments, span));
        if function.has("caller") {
            // Text that was set or evaluated speaks for the file that it is in the scope of.
            let span = Span { file: self.program.module(self.function.module).file, ..Span::default() };
            arguments.push(Argument::Value(Expr { kind: ExprKind::Origin, ty: self.program.known.string(), span }));
        }
        self.runs(id);
        if !type_args.is_empty() && !self.program.is_library(function.module) {
            self.uses.instantiates.push((id, type_args.clone(), given.name_span));
        }
        self.demand_of_call(function, &type_args, &result, given.name_span);
        let call = Expr { kind: ExprKind::Call(id, type_args, arguments), ty: result, span };
        let is_extern = matches!(function.role, Role::ExternMethod(..));
        if !is_extern && !function.has("faults") && !matches!(function.role, Role::ModuleMethod(..)) {
            return call;
        }
        let call = self.meet_fault(call, function.name());
        self.meets_extern_fault |= is_extern && !matches!(call.kind, ExprKind::PassFault(_));
        call
    }

    fn demand_of_call(&mut self, function: &Function, type_args: &[Ty], result: &Ty, span: Span) {
        for (generic, ty) in function.generics.iter().zip(type_args) {
            generic.bounds.iter().for_each(|bound| self.require(ty, *bound, span));
        }
        if result.has_vars() {
            self.deferred.push(Deferred::Result(result.clone(), span));
        }
        let mut effects = function.effects.with(type_args);
        effects.passes = false;
        if function.has("faults") {
            effects.throws.retain(|thrown| *thrown != self.program.known.fault());
        }
        if matches!(function.role, Role::ModuleMethod(..)) {
            effects.throws.push(Ty::data(self.program.known.handle_invalid, []));
        }
        self.demand(Demand { effects, is_action: function.is_action(), by: function.ast.name.text.clone(), span });
    }

    pub fn argument(&mut self, argument: &ast::Argument, ty: &Ty, is_var: bool) -> Argument {
        let span = argument.value.span;
        if argument.is_var != is_var {
            let (message, help) = match is_var {
                true => ("the function changes this argument", format!("pass it as `var {}`", self.source(span))),
                false => ("the function does not change this argument", "remove `var`".into()),
            };
            self.report(Problem::new(Code::VarArgument, span, message).help(help));
        }
        if ty.passes_effects() {
            return Argument::Value(self.passed_function(&argument.value, ty));
        }
        let value = self.check(&argument.value, ty);
        if !(is_var && argument.is_var) {
            return Argument::Value(value);
        }
        // The callee may store anything of its parameter's type there, so a function's effects must be the same.
        if !self.types.unify(&value.ty, ty) && !value.diverges() {
            return Argument::Value(self.mismatch(&value, ty));
        }
        Argument::Var(self.place(value))
    }

    fn check_var_roots(&mut self, arguments: &[Argument]) {
        let mut seen = foldhash::HashSet::default();
        for argument in arguments {
            if let Argument::Var(place) = argument
                && let ExprKind::Local(local) = place.root().kind
                && !seen.insert(local)
            {
                let message = format!("two `var` arguments of this call start from `{}`", self.local(local).name);
                self.report(
                    Problem::new(Code::VarArgument, place.span, message)
                        .help("copy one part to a `var` first, and put it back after"),
                );
            }
        }
    }

    fn apply(&mut self, value: Expr, given: Given) -> Expr {
        let ty = self.known_type(&value);
        let name = self.source(value.span);
        let name = if name.len() < 40 && !name.contains('\n') { name } else { "this function" };
        let Some(function) = ty.as_function() else {
            if !matches!(ty, Ty::Error | Ty::Never) {
                let problem = Problem::new(
                    Code::Mismatch,
                    value.span,
                    format!("`{name}` has the type `{}`, and is not a function", self.show(&ty)),
                );
                let hides =
                    matches!(value.kind, ExprKind::Local(_)) && self.program.item(self.function.module, name).is_some();
                self.report(problem.help(if hides {
                    "a local hides the function of that name: rename it"
                } else {
                    "remove the parentheses"
                }));
            }
            return if ty == Ty::Never { value } else { self.abandon(given) };
        };
        if !self.count_arguments(&given, function.params.len(), |checker| {
            (name.into(), Some(format!("it is `{}`", checker.show(&ty))))
        }) {
            return self.abandon(given);
        }
        let arguments = self.plain_arguments(given.written, function.params);
        self.demand(Demand { effects: function.effects, is_action: false, by: name.into(), span: value.span });
        Expr { kind: ExprKind::Apply(Box::new(value), arguments), ty: function.result.clone(), span: given.span }
    }

    /// Arguments of which none is a `var` or marked `[..]`.
    pub fn plain_arguments(&mut self, written: &[ast::Argument], types: &[Ty]) -> Vec<Expr> {
        let check = |(argument, ty)| {
            let (Argument::Value(value) | Argument::Var(value)) = self.argument(argument, ty, false);
            value
        };
        written.iter().zip(types).map(check).collect()
    }

    fn entry(&mut self, map: Expr, ty: &Ty, given: Given) -> Expr {
        if !self.count_arguments(&given, 2, |_| ("entry".into(), Some("it is `entry(key, default)`".into()))) {
            return self.abandon(given);
        }
        let mut parts = vec![self.place(map)];
        parts.extend(self.plain_arguments(given.written, ty.args()));
        let Ok(parts) = parts.try_into() else { return Expr::error(given.span) };
        Expr { kind: ExprKind::Entry(parts), ty: ty.args()[1].clone(), span: given.span }
    }

    /// A doctest's `actual => wanted`.
    pub fn expectation(&mut self, actual: &ast::Expr, wanted: &ast::Expr, span: Span) -> Expr {
        let actual = self.infer(actual);
        let wanted = self.check(wanted, &actual.ty);
        let given = Given { checked: vec![actual, wanted], written: &[], span, name_span: span };
        self.call_function(self.program.library_function("prelude", "assert_eq"), None, given, &Ty::unit())
    }
}
