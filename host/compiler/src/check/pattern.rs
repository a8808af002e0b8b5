//! Patterns.

use foldhash::HashMap;
use smol_str::SmolStr;

use super::Checker;
use super::finish::Deferred;
use super::path::{Named, Wanted};
use super::scope::Binding;
use super::tree::{ExprKind, LocalId, Pattern, PatternKind};
use crate::diagnostic::{Code, Problem};
use crate::resolve::program::Role;
use crate::resolve::types::{Head, Ty};
use crate::resolve::written::count;
use crate::source::Span;
use crate::syntax::ast::{self, Name, PatternKind as Ast};

/// The names that one pattern binds.
struct Names {
    binding: Binding,
    /// Each name's local, which the choices of an `a | b` share.
    locals: HashMap<SmolStr, LocalId>,
    /// Those bound on the way to the part in hand.
    bound: std::collections::BTreeSet<SmolStr>,
}

impl Checker<'_> {
    /// A pattern that must match every value.
    pub fn whole_pattern(&mut self, written: &ast::Pattern, ty: &Ty, binding: Binding) -> Pattern {
        let errors = self.problems.len();
        let pattern = self.pattern(written, ty, binding);
        if !matches!(pattern.kind, PatternKind::Bind(_) | PatternKind::Any) && self.problems.len() == errors {
            self.deferred.push(Deferred::Cases(vec![(pattern.clone(), false)], ty.clone(), written.span, false));
        }
        pattern
    }

    pub fn pattern(&mut self, written: &ast::Pattern, ty: &Ty, binding: Binding) -> Pattern {
        self.part(written, ty, &mut Names { binding, locals: HashMap::default(), bound: Default::default() })
    }

    fn part(&mut self, written: &ast::Pattern, ty: &Ty, names: &mut Names) -> Pattern {
        let span = written.span;
        let kind = match &written.kind {
            Ast::Name(name) if name.text == "_" => PatternKind::Any,
            Ast::Name(name) => PatternKind::Bind(self.bind(name, ty, names)),
            Ast::Literal(literal) => match self.check(literal, ty).kind {
                ExprKind::Integer(value) => PatternKind::Integer(value),
                ExprKind::Bool(value) => PatternKind::Integer(value.into()),
                ExprKind::Text(text) => PatternKind::Text(text),
                ExprKind::Error => PatternKind::Any,
                _ if self.source(span) == "-0" => PatternKind::Integer(0),
                _ => self.bad_pattern(
                    span,
                    "only an integer, a `bool` or a plain string is a literal pattern",
                    "use a guard: `x if x == … ->`",
                ),
            },
            Ast::Tuple(parts) => {
                let types = self.expected_args(Head::Tuple, parts.len(), ty);
                let fits = self.pattern_fits(&Ty::node(Head::Tuple, types.clone()), ty, span);
                PatternKind::Variant(0, self.parts(parts, fits.then_some(types), names))
            }
            Ast::Variant(path, parts) => self.variant_pattern(path, parts.as_deref(), ty, span, names),
            Ast::Either(choices) => self.either(choices, ty, names),
            Ast::Error => PatternKind::Any,
        };
        Pattern { kind, ty: ty.clone(), span }
    }

    /// With no types, the names are still bound, so that their uses raise no more errors.
    fn parts(&mut self, parts: &[ast::Pattern], types: Option<Vec<Ty>>, names: &mut Names) -> Vec<Pattern> {
        let types = types.unwrap_or_else(|| vec![Ty::Error; parts.len()]);
        parts.iter().zip(&types).map(|(part, ty)| self.part(part, ty, names)).collect()
    }

    fn bind(&mut self, name: &Name, ty: &Ty, names: &mut Names) -> LocalId {
        if !names.bound.insert(name.text.clone()) {
            self.report(Problem::new(
                Code::Duplicate,
                name.span,
                format!("`{}` is bound twice in this pattern", name.text),
            ));
        } else if let Some(&shared) = names.locals.get(&name.text) {
            let first = self.local(shared).ty.clone();
            if !self.types.unify(&first, ty) {
                let message = format!(
                    "`{}` is `{}` here, and `{}` in the first choice",
                    name.text,
                    self.show(ty),
                    self.show(&first)
                );
                self.report(Problem::new(Code::Pattern, name.span, message));
            }
            return shared;
        }
        let local = self.declare(name, ty.clone(), names.binding);
        names.locals.insert(name.text.clone(), local);
        local
    }

    fn either(&mut self, choices: &[ast::Pattern], ty: &Ty, names: &mut Names) -> PatternKind {
        let before = names.bound.clone();
        let mut checked = vec![self.part(&choices[0], ty, names)];
        let wanted = names.bound.clone();
        for choice in &choices[1..] {
            names.bound = before.clone();
            checked.push(self.part(choice, ty, names));
            if let Some(name) = wanted.symmetric_difference(&names.bound).next() {
                self.bad_pattern(
                    choice.span,
                    &format!("`{name}` is bound in only some of the choices"),
                    "bind it in each, or write `_`",
                );
            }
        }
        names.bound = wanted;
        PatternKind::Either(checked)
    }

    fn variant_pattern(
        &mut self,
        path: &[Name],
        parts: Option<&[ast::Pattern]>,
        ty: &Ty,
        span: Span,
        names: &mut Names,
    ) -> PatternKind {
        let path: Vec<&Name> = path.iter().collect();
        let name = &path[path.len() - 1].text;
        let (position, types) = match self.path_of(&path, Wanted::Value(ty)) {
            Some(Named::Variant(id, position)) => {
                let own = self.open_type(id, ty);
                let types = self.program.field_types(&own, position);
                let fits = self.pattern_fits(&own, ty, span);
                let counts = parts.map_or(types.is_empty(), |parts| parts.len() == types.len() && !parts.is_empty());
                if fits && !counts {
                    let shape = if types.is_empty() {
                        name.to_string()
                    } else {
                        format!("{name}({})", vec!["_"; types.len()].join(", "))
                    };
                    self.bad_pattern(
                        span,
                        &format!("`{name}` holds {}", count(types.len(), "value")),
                        &format!("write `{shape}`"),
                    );
                }
                (position, (fits && counts).then_some(types))
            }
            Some(Named::Error) => (0, None),
            other => {
                let help = match other {
                    Some(Named::Function(id, _)) if self.program.function(id).role == Role::Const => {
                        format!("use a guard: `x if x == {name} ->`")
                    }
                    _ => "bind the value to a name, and test its fields in a guard".into(),
                };
                self.bad_pattern(span, &format!("`{name}` is not a variant"), &help);
                (0, None)
            }
        };
        let is_valid = types.is_some();
        let parts = self.parts(parts.unwrap_or_default(), types, names);
        if is_valid { PatternKind::Variant(position, parts) } else { PatternKind::Any }
    }

    fn pattern_fits(&mut self, own: &Ty, subject: &Ty, span: Span) -> bool {
        if self.types.shallow(subject) == Ty::Error {
            return false;
        }
        let fits = self.types.unify(own, subject);
        if !fits {
            let message =
                format!("this pattern is for `{}`, but the value is `{}`", self.show(own), self.show(subject));
            self.report(Problem::new(Code::Mismatch, span, message));
        }
        fits
    }

    fn bad_pattern(&mut self, span: Span, message: &str, help: &str) -> PatternKind {
        self.report(Problem::new(Code::Pattern, span, message).help(help));
        PatternKind::Any
    }
}
