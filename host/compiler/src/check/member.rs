//! Fields, indexes and the methods of a type.

use super::Checker;
use super::infer::Leaning;
use super::tree::{Expr, ExprKind};
use crate::diagnostic::{Code, Problem};
use crate::resolve::program::{FunctionId, Item, Method, Role};
use crate::resolve::types::{Head, Ty};
use crate::source::Span;
use crate::syntax::ast::{self, Name};

impl Checker<'_> {
    pub fn field(&mut self, base: &ast::Expr, name: &Name, span: Span) -> Expr {
        let base = match self.local_named(base).filter(|local| Some(*local) == self.state_local()) {
            Some(state) => self.use_local(state, base.span),
            None => self.infer(base),
        };
        let ty = self.known_type(&base);
        match self.field_position(&ty, name) {
            Some(position) => self.field_at(base, &ty, position, span),
            None if ty == Ty::Never => base,
            None if let Some(of) = self.program.requirement_of(&ty) => self.required_constant(base, of, name, span),
            None => {
                let problem = self.no_member(&ty, name, false);
                self.problems.extend(problem);
                self.fail_quietly(span)
            }
        }
    }

    pub fn field_at(&mut self, base: Expr, of: &Ty, position: u32, span: Span) -> Expr {
        Expr { kind: ExprKind::Field(Box::new(base), position), ty: self.program.field_type(of, 0, position), span }
    }

    pub fn field_position(&self, ty: &Ty, name: &Name) -> Option<u32> {
        match ty.head()? {
            Head::Tuple => name.text.parse().ok().filter(|position| (*position as usize) < ty.args().len()),
            Head::Data(id) => {
                let data = self.program.data(id);
                data.positions
                    .get(&name.text)
                    .copied()
                    .filter(|_| data.ast.is_struct && (self.in_library() || !data.is_opaque()))
            }
            _ => None,
        }
    }

    pub fn index(&mut self, base: &ast::Expr, index: &ast::Expr, span: Span) -> Expr {
        let (base, known) = (self.infer(base), &self.program.known);
        let of = self.known_type(&base);
        let (index, ty) = if of.is(known.map) {
            (self.check(index, &of.args()[0]), of.args()[1].clone())
        } else if of.is(known.list) || of.is(known.bytes) {
            let position = self.types.fresh(Leaning::Integer);
            if let ast::ExprKind::Integer(..0) = index.kind {
                let problem = Problem::new(Code::LiteralRange, index.span, "an index is never negative");
                self.report(problem.help("for the last element, write `xs.last()` or `xs[xs.len() - 1]`"));
            }
            (self.check(index, &position), of.args().first().cloned().unwrap_or(Ty::U8))
        } else if of == Ty::Never {
            return base;
        } else if of == Ty::Error {
            self.infer(index);
            return self.fail_quietly(span);
        } else {
            let help = match of.head() {
                _ if of.is(known.string) => Some("use `s.slice(from, to)`, `s.byte_at(i)` or `s.chars()`"),
                _ if of.is(known.set) => Some("use `set.contains(x)` or `set.to_list()`"),
                _ if of.is(known.option) => Some("take the value out first, with `or`, `match` or `unwrap()`"),
                Some(Head::Tuple) => Some("a tuple's parts are `t.0` and `t.1`"),
                _ => None,
            };
            let message = format!("`{}` has no `[]`", self.show(&of));
            return self.fail(Problem::new(Code::Operator, span, message).help_if(help.map(String::from)));
        };
        Expr { kind: ExprKind::Index(Box::new(base), Box::new(index)), ty, span }
    }

    /// The method of that name, whether or not it takes `self`. A type's own comes before a trait's.
    pub fn find_method(&mut self, ty: &Ty, name: &Name) -> Option<FunctionId> {
        let program = self.program;
        let ty = self.types.deep(ty);
        if let (true, Some(Head::Interface(id))) = (ty.is(program.known.module), ty.args().first().and_then(Ty::head)) {
            return program.trait_def(id).by_name.get(&name.text).copied();
        }
        if let Ty::Param(index) = ty {
            let mut bounds = self.types.generics[index as usize].bounds.iter();
            let declared = bounds.find_map(|bound| program.trait_def(*bound).by_name.get(&name.text).copied());
            if declared.is_some_and(|function| self.can_see(function)) {
                return declared;
            }
        }
        let mut candidates = program.methods(&ty, &name.text);
        candidates.retain(|method| self.can_see(method.function));
        candidates.sort_by_key(|method| matches!(program.function(method.function).role, Role::TraitMethod(_)));
        let shown = self.types.for_show(&ty);
        let mut fitting = candidates.iter().filter(|method| self.applies(method, &shown));
        let Some(found) = fitting.next() else {
            // One that is filed for this very type, so that the mismatch of its type arguments is what gets reported.
            let is_generic =
                |method: &&Method| method.through.is_some_and(|id| !program.impl_def(id).target.args().is_empty());
            return candidates.iter().find(is_generic).map(|method| method.function);
        };
        if let Role::TraitMethod(first) = program.function(found.function).role
            && let Some(Role::TraitMethod(second)) = fitting.next().map(|other| program.function(other.function).role)
            && first != second
        {
            let [first, second] = [first, second].map(|id| &program.trait_def(id).ast.name.text);
            let problem = Problem::new(
                Code::Duplicate,
                name.span,
                format!("both `{first}` and `{second}` have a method `{}`", name.text),
            );
            self.report(problem.help(format!("write `{first}.{}(value)`", name.text)));
        }
        Some(found.function)
    }

    pub fn applies(&self, method: &Method, ty: &Ty) -> bool {
        method.through.is_none_or(|id| self.program.impl_arguments(id, ty, &self.types.generics).is_some())
    }

    pub fn can_see(&self, function: FunctionId) -> bool {
        self.program.is_visible(Item::Function(function), self.function.module)
    }
}
