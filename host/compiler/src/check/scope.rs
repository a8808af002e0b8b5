//! Locals: making them, finding them, and capturing them.

use super::Checker;
use super::tree::{Expr, ExprKind, Local, LocalId};
use crate::resolve::attributes::{Spelling, misspelled};
use crate::resolve::types::Ty;
use crate::source::Span;
use crate::syntax::ast::Name;

/// How a local came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Binding {
    Plain,
    Var,
    Param,
    VarParam,
    ClosureParam,
    Pattern,
    Loop,
    Caught,
    /// Made by the checker.
    Hidden,
}

impl Checker<'_> {
    pub fn declare(&mut self, name: &Name, ty: Ty, binding: Binding) -> LocalId {
        if !matches!(binding, Binding::Param | Binding::VarParam) {
            self.problems.extend(misspelled(name, Spelling::Value));
        }
        if let Some(learned) = self.learned.get(&name.span.start) {
            self.types.unify(&ty, learned);
        }
        let id = self.add_local(name, ty, binding);
        if name.text != "_" {
            self.names.entry(name.text.clone()).or_default().push(id);
            self.in_scope.push(id);
        }
        id
    }

    /// A local that no name reaches.
    pub fn hidden(&mut self, ty: Ty, span: Span) -> LocalId {
        self.add_local(&Name { text: "_".into(), span }, ty, Binding::Hidden)
    }

    fn add_local(&mut self, name: &Name, ty: Ty, binding: Binding) -> LocalId {
        let is_var = matches!(binding, Binding::Var | Binding::VarParam);
        self.locals.push(Local { name: name.text.clone(), span: name.span, ty, is_var });
        self.bindings.push(binding);
        LocalId(self.locals.len() as u32 - 1)
    }

    pub fn scoped<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.in_scope.len();
        let checked = check(self);
        for id in self.in_scope.drain(outer..) {
            self.names.get_mut(&self.locals[id.0 as usize].name).and_then(Vec::pop);
        }
        checked
    }

    pub fn find_local(&self, name: &str) -> Option<LocalId> {
        self.names.get(name)?.last().copied()
    }

    pub fn local(&self, id: LocalId) -> &Local {
        &self.locals[id.0 as usize]
    }

    /// Reads a local, which every closure between here and its binding then captures.
    pub fn use_local(&mut self, id: LocalId, span: Span) -> Expr {
        self.used.insert(id);
        for frame in self.frames.iter_mut().rev().take_while(|frame| id.0 < frame.first_local) {
            frame.captures.insert(id);
        }
        Expr { kind: ExprKind::Local(id), ty: self.local(id).ty.clone(), span }
    }

    pub fn is_captured(&self, id: LocalId) -> bool {
        id.0 < self.frame().first_local
    }
}
