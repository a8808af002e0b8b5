//! Changing a program after its files are read: declarations that stand in for others, and new values for bindings.

use std::sync::{Arc, OnceLock};

use hanki_abi::{Binding, Replacement};

use super::load::add_file;
use super::program::{Function, FunctionId, Item, Module, ModuleId, Param, Program, Role, Scope};
use super::required;
use super::types::Ty;
use super::written::{Reader, count};
use crate::diagnostic::{Code, Problem};
use crate::source::{FileId, Source, Sources, Span};
use crate::syntax::ast::{self, ExprKind, Name};
use crate::syntax::snippet;

/// Puts later declarations in the place of those with the same names.
pub(super) fn merge(items: &mut Vec<ast::Item>, later: Vec<ast::Item>) {
    for item in later {
        match (&item, item.name()) {
            (ast::Item::Impl(new), _) => items.iter_mut().for_each(|old| {
                if let ast::Item::Impl(old) = old
                    && old.subject() == new.subject()
                {
                    let is_kept =
                        |method: &&Arc<ast::Function>| new.methods.iter().all(|it| it.name.text != method.name.text);
                    *old = Arc::new(ast::Impl {
                        methods: old.methods.iter().filter(is_kept).cloned().collect(),
                        ..(**old).clone()
                    });
                }
            }),
            (_, name) => items.retain(|old| name.is_none() || old.name() != name),
        }
        items.retain(|old| !matches!((old, &item), (ast::Item::Impl(old), ast::Item::Impl(new)) if old.methods.is_empty() && old.subject() == new.subject()));
        items.push(item);
    }
}

impl Program {
    pub fn path_of(&self, module: ModuleId) -> &str {
        &self.file(self.module(module).file).source.path
    }

    pub fn module_at(&self, path: &str) -> Option<ModuleId> {
        (0..self.modules.len()).map(ModuleId).find(|module| self.path_of(*module) == path)
    }

    /// All that can be replaced in a module, by name. Only the standard library's own code can use its private parts safely.
    pub fn bindings(&self, module: ModuleId) -> Vec<(String, FunctionId)> {
        let of = self.module(module);
        let free = of.scope.items.iter().filter_map(|(name, item)| match item {
            Item::Function(id) if !of.is_library || self.is_public(*item) => Some((name.to_string(), *id)),
            _ => None,
        });
        let members = self.functions.own_ids().map(FunctionId).filter_map(|id| {
            let def = Some(self.function(id)).filter(|def| def.module == module)?;
            let owner = match def.role {
                Role::Method(of) => self.impl_def(of).target.data_id()?,
                Role::Handler(actor, _) | Role::Helper(actor) => actor,
                _ => return None,
            };
            Some((format!("{}.{}", self.data(owner).name(), def.name()), id))
        });
        let mut all: Vec<(String, FunctionId)> = free.chain(members).collect();
        all.sort_unstable();
        all
    }

    /// The constant or the free function that this is.
    pub fn binding_of(&self, id: FunctionId) -> Option<Binding> {
        let is_library = !self.functions.own_ids().contains(&id.0);
        let def = if is_library { self.library() } else { self }.function(id);
        let is_named = self.module(def.module).scope.items.get(def.name()) == Some(&Item::Function(id));
        let is_open = !is_library || def.ast.head.public && self.has_public_functions(def.module);
        (is_named && is_open).then(|| Binding { module: self.path_of(def.module).into(), name: def.name().into() })
    }

    /// Why code that is running cannot call a replacement of this in another instance. It completes "because …".
    pub fn why_not_by_value(&self, id: FunctionId) -> Option<String> {
        let def = self.function(id);
        let reason = match def.role {
            Role::Free | Role::Const if !def.generics.is_empty() => "it is generic",
            Role::Free | Role::Const if def.params.iter().any(|param| param.is_var) => "it has a `var` parameter",
            Role::Free | Role::Const if def.result == Ty::Never => "it never returns",
            Role::Free | Role::Const => {
                let types = def.params.iter().map(|param| &param.ty).chain([&def.result]).chain(&def.effects.throws);
                return types.into_iter().find_map(|ty| self.layout(ty).err()).map(Option::unwrap_or_default);
            }
            _ => "it belongs to a type",
        };
        Some(reason.into())
    }

    /// Adds text that is to be checked in a module's scope, and gives the module that stands for that scope.
    pub fn add_snippet(
        &mut self,
        mut module: ModuleId,
        label: &str,
        text: String,
        sources: &dyn Sources,
        problems: &mut Vec<Problem>,
    ) -> (ModuleId, FileId) {
        let file = add_file(self, Source::new(label, text));
        if self.is_library(module) {
            let items = self.bindings(module).into_iter().map(|(name, id)| (name.into(), Item::Function(id))).collect();
            let (name, scope) = (self.module(module).name.clone(), Scope { items, ..Scope::default() });
            module = self.add_module(Module { name, file, ast: Arc::default(), is_library: false, scope });
        }
        required::read(self, module, file, sources, problems);
        required::declare(self);
        (module, file)
    }

    /// Adds a function that no name reaches.
    pub fn add_hidden(&mut self, function: Function) -> FunctionId {
        self.add_function(function)
    }

    pub fn apply(
        &mut self,
        Replacement { binding, source, .. }: &Replacement,
        sources: &dyn Sources,
        problems: &mut Vec<Problem>,
    ) {
        let found = self.module_at(&binding.module).and_then(|module| {
            Some((module, self.bindings(module).into_iter().find(|(name, _)| *name == binding.name)?.1))
        });
        let Some((module, id)) = found.filter(|(_, id)| !self.function(*id).has("caller")) else {
            let start = Span { file: self.module(self.entry).file, ..Span::default() };
            return problems.push(Problem::new(
                Code::UnknownName,
                start,
                format!("`{}` cannot be replaced", binding.name),
            ));
        };
        let (module, file) =
            self.add_snippet(module, &format!("<new {}>", binding.name), source.to_string(), sources, problems);
        let (text, earlier) = (&self.file(file).source.text, problems.len());
        let span = Span { file, start: 0, end: text.len() as u32 };
        let mut statements = snippet::statements(file, text, 0..text.len(), problems);
        let value = match statements.len() {
            1 => statements.swap_remove(0),
            _ => ast::Expr { kind: ExprKind::Block(statements), span },
        };
        if problems.len() > earlier {
            return;
        }
        let old = self.function(id);
        let mut new = Function {
            ast: old.ast.clone(),
            module,
            role: old.role,
            generics: old.generics.clone(),
            self_ty: old.self_ty.clone(),
            params: old.params.clone(),
            result: old.result.clone(),
            effects: old.effects.clone(),
            body: OnceLock::new(),
        };
        let body = Some(if old.role == Role::Const { value } else { self.body_of(&mut new, value, problems) });
        let head = ast::Head { public: old.ast.head.public, ..ast::Head::default() };
        let (name, damaged) = (Name { text: old.ast.name.text.clone(), span }, problems.len() > earlier);
        new.ast = Arc::new(ast::Function { head, name, body, signature: span, damaged, ..ast::Function::default() });
        self.functions.replace(id.0, new);
        self.replaced.push(id);
    }

    /// The body that makes a function do as a function value does. `self` and `state` stay in scope, unlisted.
    fn body_of(&self, function: &mut Function, value: ast::Expr, problems: &mut Vec<Problem>) -> ast::Expr {
        let (span, listed) = (value.span, usize::from(function.takes_self())..function.written_params().len());
        let ExprKind::Closure(written, body) = value.kind else {
            let pass_on = |(position, param): (usize, &mut Param)| {
                // No source can spell this name, so it hides nothing that the value mentions.
                param.name = Name { text: format!("({position})").into(), span };
                let value = ast::Expr { kind: ExprKind::Name(param.name.clone()), span };
                ast::Argument { label: None, is_var: param.is_var, value }
            };
            let arguments = function.params[listed].iter_mut().enumerate().map(pass_on).collect();
            return ast::Expr { kind: ExprKind::Call(Box::new(value), arguments), span };
        };
        if written.len() != listed.len() {
            let message =
                format!("`{}` takes {}, not {}", function.name(), count(listed.len(), "parameter"), written.len());
            problems.push(Problem::new(Code::Arguments, span, message));
        }
        let Function { params, generics, self_ty, module, .. } = function;
        for (param, written) in params[listed].iter_mut().zip(written) {
            let required = &mut Vec::new();
            let mut reader =
                Reader { program: self, module: *module, generics, self_ty: self_ty.as_ref(), problems, required };
            if let Some(ty) = written.ty.filter(|ty| reader.parameter(ty) != param.ty) {
                let message = format!("this parameter is `{}`", self.show(&param.ty, generics));
                problems.push(Problem::new(Code::Mismatch, ty.span, message));
            }
            param.name = written.name;
        }
        *body
    }
}
