//! Resolves and checks the signatures of functions.

use std::sync::{Arc, OnceLock};

use foldhash::HashSet;

use super::attributes::{Spelling, misspelled};
use super::declare::{Declarer, duplicate};
use super::program::{Function, FunctionId, Generic, ModuleId, Param, Program, Role};
use super::types::{EffectSet, Ty};
use super::written::Reader;
use crate::diagnostic::{Code, Problem};
use crate::syntax::ast::{self, Name};
use crate::syntax::required::REQUIRE;

const MAX_GENERICS: usize = 64;

/// What a method has from its `impl` or its trait.
#[derive(Clone, Default)]
pub(super) struct Owner {
    pub generics: Vec<Generic>,
    pub self_ty: Option<Ty>,
}

impl Program {
    pub(super) fn add_value(
        &mut self,
        ast: &Arc<ast::Function>,
        module: ModuleId,
        role: Role,
        generics: Vec<Generic>,
        result: Ty,
    ) -> FunctionId {
        let (ast, self_ty, params, effects, body) =
            (ast.clone(), None, Vec::new(), EffectSet::default(), OnceLock::new());
        self.add_function(Function { ast, module, role, generics, self_ty, params, result, effects, body })
    }
}

impl Reader<'_> {
    /// The outer type parameters, followed by the written ones.
    fn with_generics(&mut self, outer: &[Generic], written: &[ast::Generic]) -> Vec<Generic> {
        let mut generics = outer.to_vec();
        if let Some(extra) = written.get(MAX_GENERICS) {
            let message = format!("a declaration has at most {MAX_GENERICS} type parameters");
            self.problems.push(Problem::new(Code::TooLarge, extra.name.span, message));
        }
        for generic in written.iter().take(MAX_GENERICS) {
            self.problems.extend(misspelled(&generic.name, Spelling::Type));
            if generics.iter().any(|earlier| earlier.name == generic.name.text) {
                self.problems.extend(duplicate(&generic.name));
            }
            let bounds = generic.bounds.iter().filter_map(|bound| self.bound(bound)).collect();
            generics.push(Generic { name: generic.name.text.clone(), bounds });
        }
        generics
    }

    pub(super) fn function(&mut self, ast: &Arc<ast::Function>, role: Role, owner: Owner) -> Function {
        let generics = self.with_generics(&owner.generics, &ast.generics);
        let is_module_method = matches!(role, Role::ModuleMethod(..));
        let self_ty = owner.self_ty.as_ref().filter(|_| !is_module_method);
        let (mut params, result, effects) = {
            let reader =
                &mut Reader { generics: &generics, self_ty, problems: self.problems, required: self.required, ..*self };
            let mut param = |(position, param): (usize, &ast::Param)| {
                let ty = match (&param.ty, self_ty) {
                    (Some(ty), _) => reader.parameter(ty),
                    (None, Some(ty)) if position == 0 => ty.clone(),
                    (None, _) => {
                        let message = "`self` is the first parameter of a method in an `impl` or a trait, and stands nowhere else";
                        reader.problems.push(Problem::new(Code::Misplaced, param.name.span, message));
                        Ty::Error
                    }
                };
                Param { name: param.name.clone(), ty, is_var: param.is_var }
            };
            let params: Vec<Param> = ast.params.iter().enumerate().map(&mut param).collect();
            (params, ast.result.as_ref().map_or_else(Ty::unit, |ty| reader.ty(ty)), reader.effects(&ast.effects))
        };
        if let Some(handle) = owner.self_ty.clone().filter(|_| is_module_method) {
            params.insert(
                0,
                Param { name: Name { text: "self".into(), span: ast.name.span }, ty: handle, is_var: false },
            );
        }
        if let Some(actor) = role.actor() {
            let is_var = ast.name.is_action() || !matches!(role, Role::Helper(_));
            params.push(Param {
                name: Name { text: "state".into(), span: ast.name.span },
                ty: Ty::data(actor, []),
                is_var,
            });
        }
        let (module, self_ty, body) = (self.module, self_ty.cloned(), OnceLock::new());
        Function { ast: ast.clone(), module, role, generics, self_ty, params, result, effects, body }
    }
}

impl Declarer<'_> {
    pub fn generics(&mut self, outer: &[Generic], written: &[ast::Generic]) -> Vec<Generic> {
        self.read(&[], None, |reader| reader.with_generics(outer, written))
    }

    /// A constant, a field's default or a test.
    pub fn value(&mut self, ast: &Arc<ast::Function>, role: Role, generics: Vec<Generic>, result: Ty) -> FunctionId {
        self.program.add_value(ast, self.module, role, generics, result)
    }

    pub fn function(&mut self, ast: &Arc<ast::Function>, role: Role, owner: Owner) -> FunctionId {
        self.check_head(&ast.head, &ast.name, Spelling::Function, false);
        if ast.name.text == REQUIRE && matches!(role, Role::Free | Role::Helper(_)) {
            self.problems
                .push(Problem::new(Code::Naming, ast.name.span, "`require!` is reserved").help("choose another name"));
        }
        let mut required = Vec::new();
        let (program, module, problems) = (&*self.program, self.module, &mut *self.problems);
        let function = Reader { program, module, generics: &[], self_ty: None, problems, required: &mut required }
            .function(ast, role, owner);
        self.require(required, &function.generics);
        if !self.in_library() && !ast.bad_signature {
            self.check_signature(&function);
        }
        self.program.add_function(function)
    }

    fn check_signature(&mut self, function: &Function) {
        let (ast, name) = (&function.ast, function.name());
        let mut seen = HashSet::default();
        for param in &function.params {
            self.problems.extend(misspelled(&param.name, Spelling::Value));
            if !seen.insert(&param.name.text) {
                self.duplicate(&param.name);
            }
            if param.ty.passes_effects() && (param.is_var || !function.effects.passes) {
                let problem = match param.is_var {
                    true => {
                        Problem::new(Code::BadEffect, param.name.span, "a parameter marked `[..]` cannot be a `var`")
                    }
                    false => Problem::new(
                        Code::BadEffect,
                        param.name.span,
                        format!("`{}` passes its effects through, but `{name}` does not", param.name.text),
                    )
                    .help(format!("add `[..]` to the effects of `{name}`")),
                };
                self.problems.push(problem);
            }
        }
        if let Some(span) = ast.effects.passes
            && !function.params.iter().any(|param| param.ty.passes_effects() || param.ty == Ty::Error)
        {
            let problem = Problem::new(Code::BadEffect, span, "no parameter has effects to pass through");
            self.problems.push(problem.help("mark the parameter's type too: `f: (int) -> int [..]`"));
        }
        if let Some(effect) = function
            .effects
            .named
            .names()
            .next()
            .filter(|_| !function.is_action() && !matches!(function.role, Role::Migration(_)))
        {
            let problem = Problem::new(
                Code::NotPure,
                function.span(),
                format!("`{name}` is pure, so it cannot have the effect `{effect}`"),
            );
            self.problems.push(problem.help(format!("call it `{name}!`: the name of an action ends in `!`")));
        }
        match function.role {
            Role::TraitMethod(_) if !function.takes_self() => {
                let problem = Problem::new(
                    Code::BadImpl,
                    function.span(),
                    format!("`{name}` takes no `self`, and other methods of this trait do"),
                );
                self.problems
                    .push(problem.help("in a bound every method takes `self`; in a module interface none does"));
            }
            Role::ExternMethod(..) if ast.body.is_some() => {
                self.problems.push(Problem::new(
                    Code::BadImpl,
                    function.span(),
                    "the method of an `extern` has no default",
                ));
            }
            _ => {}
        }
    }
}
