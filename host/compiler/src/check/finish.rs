//! What can only be decided once a whole body has been seen.

use smol_str::SmolStr;

use super::Checker;
use super::coverage::coverage;
use super::infer::Leaning;
use super::scope::Binding;
use super::tree::{Body, Expr, LocalId, Operator, Pattern};
use super::uses::Uses;
use crate::diagnostic::{Code, Problem};
use crate::resolve::bounds::Required;
use crate::resolve::program::TraitKind;
use crate::resolve::types::{MAX_TYPE_SIZE, Ty};
use crate::source::Span;

pub(super) enum Deferred {
    Integer(i128, Ty, Span),
    Float(SmolStr, Ty, Span),
    /// None is unary `-`.
    Operand(Option<Operator>, Ty, Span),
    /// Patterns, each with whether it has a guard, that must cover a type. The flag tells a `match` from a binding.
    Cases(Vec<(Pattern, bool)>, Ty, Span, bool),
    /// The result of a generic call, which something must decide.
    Result(Ty, Span),
    /// A value whose type was needed before it was known.
    Unknown(Ty, Span),
    /// Part of this body depends on an error elsewhere.
    Tainted,
}

impl Checker<'_> {
    /// The types of bindings that this pass found and the last did not.
    pub fn lessons(&mut self) -> Vec<(u32, Ty)> {
        let mut found = Vec::new();
        for (local, binding) in self.locals.iter().zip(&self.bindings) {
            if local.ty.has_vars() && *binding != Binding::Hidden && !self.learned.contains_key(&local.span.start) {
                let ty = self.types.settle(&local.ty, Leaning::Integer);
                found.extend((!ty.has_vars() && !ty.has_error()).then_some((local.span.start, ty)));
            }
        }
        found
    }

    pub fn finish(mut self, value: Expr, problems: &mut Vec<Problem>) -> (Body, Uses) {
        let deferred = std::mem::take(&mut self.deferred);
        let has_errors = |checker: &Self| checker.problems.iter().any(Problem::is_error);
        self.types.settle_all(Leaning::Diverging);
        let is_clean = !has_errors(&self) && !self.types.overflowed;
        let is_tainted = deferred.iter().any(|check| matches!(check, Deferred::Tainted));
        if is_clean && (self.is_stuck || !is_tainted) {
            let problem = self.first_unknown(&deferred);
            self.problems.extend(problem);
        }
        if !has_errors(&self) && !is_tainted {
            self.types.settle_all(Leaning::None);
        }
        for check in deferred {
            self.decide(check);
        }
        for Required { ty, bound, span } in std::mem::take(&mut self.required) {
            let required = Required { ty: self.types.deep(&ty), bound, span };
            self.problems.extend(self.program.unmet(&required, &self.types.generics));
            if required.ty.has_params() && self.program.trait_def(bound).kind == TraitKind::Structural {
                self.uses.needs.push((required.ty, bound));
            }
        }
        let solved = self.types.solution();
        self.uses.instantiates.iter_mut().flat_map(|(_, types, _)| types).for_each(|ty| *ty = ty.solved_by(&solved));
        if self.types.overflowed {
            let message = format!("a type in `{}` has more than {MAX_TYPE_SIZE} parts", self.function.name());
            self.problems = vec![
                Problem::new(Code::TooLarge, self.function.span(), message).help("give its parts names, as structs"),
            ];
        }
        if !has_errors(&self) && !is_tainted {
            self.warn_of_unused();
        }
        problems.append(&mut self.problems);
        self.writes.sort_unstable();
        let Checker { locals, closures, writes, escaping, meets_extern_fault, required_effects, uses, .. } = self;
        (Body { locals, value, closures, solved, writes, escaping, meets_extern_fault, required_effects }, uses)
    }

    /// One type that nothing decided: later ones mostly follow from it.
    fn first_unknown(&mut self, deferred: &[Deferred]) -> Option<Problem> {
        let stuck = deferred
            .iter()
            .find_map(|check| if let Deferred::Unknown(ty, span) = check { Some((ty, *span)) } else { None });
        for at in 0..self.locals.len() {
            let ty = self.types.deep(&self.locals[at].ty);
            let is_cause = stuck.is_none_or(|(unknown, _)| {
                let unknown = self.types.shallow(unknown);
                ty.any(&mut |part| *part == unknown)
            });
            if ty.has_vars() && is_cause && self.locals[at].name != "_" {
                let (shown, local) = (self.show(&ty), &self.locals[at]);
                let so_far = if shown == "_" { String::new() } else { format!(" beyond `{shown}`") };
                let written = if shown == "_" { "T".into() } else { shown.replace("<_", "<T").replace(" _", " T") };
                let help = match self.bindings[at] {
                    Binding::ClosureParam => format!("write its type: `|{}: {written}|`", local.name),
                    Binding::Var => format!("write its type: `var {}: {written} = …`", local.name),
                    Binding::Plain => format!("write its type: `{}: {written} = …`", local.name),
                    _ => "write the type of the value that it comes from".into(),
                };
                return Some(
                    Problem::new(
                        Code::CannotInfer,
                        local.span,
                        format!("cannot infer the type of `{}`{so_far}", local.name),
                    )
                    .help(help),
                );
            }
        }
        self.types.settle_all(Leaning::Unit);
        let open = || {
            deferred.iter().find_map(|check| match check {
                Deferred::Result(ty, span) if self.types.deep(ty).has_vars() => Some(*span),
                _ => None,
            })
        };
        let problem = Problem::new(
            Code::CannotInfer,
            stuck.map(|(_, span)| span).or_else(open)?,
            "cannot infer the type of this value",
        );
        Some(problem.help("bind it to a name with its type: `value: T = …`"))
    }

    fn decide(&mut self, check: Deferred) {
        match check {
            Deferred::Integer(value, ty, span) => {
                if let Ty::Int(integer) = self.types.shallow(&ty)
                    && !(integer.lowest()..=integer.highest()).contains(&value)
                {
                    let (name, lowest, highest) = (integer.name(), integer.lowest(), integer.highest());
                    let problem = Problem::new(Code::LiteralRange, span, format!("{value} does not fit in `{name}`"));
                    self.report(problem.help(format!("`{name}` holds {lowest} to {highest}")));
                }
            }
            Deferred::Float(written, ty, span) => {
                let is_f32 = self.types.shallow(&ty) == Ty::F32;
                if if is_f32 {
                    written.parse().is_ok_and(f32::is_infinite)
                } else {
                    written.parse().is_ok_and(f64::is_infinite)
                } {
                    let message = format!("this number is too large for `{}`", self.show(&ty));
                    self.report(Problem::new(Code::LiteralRange, span, message));
                }
            }
            Deferred::Operand(operator, ty, span) => {
                let ty = self.types.deep(&ty);
                let problem = self.misapplied(operator, &ty, span);
                self.problems.extend(problem);
            }
            Deferred::Cases(rows, ty, span, is_match) => {
                let ty = self.types.deep(&ty);
                if !ty.has_error() && !self.types.overflowed {
                    self.check_cases(&rows, &ty, span, is_match);
                }
            }
            Deferred::Result(..) | Deferred::Unknown(..) | Deferred::Tainted => {}
        }
    }

    fn check_cases(&mut self, rows: &[(Pattern, bool)], ty: &Ty, span: Span, is_match: bool) {
        let Some(found) = coverage(self.program, rows, ty) else {
            let problem = Problem::new(Code::TooLarge, span, "this `match` has too many cases to check");
            return self.report(problem.help("split it into several, each on fewer values"));
        };
        if let Some(first) = found.missing.first() {
            let missing = found.missing.iter().map(|case| format!("`{case}`")).collect::<Vec<_>>().join(", ");
            let guards =
                if rows.iter().any(|(_, guarded)| *guarded) { "; an arm with a guard covers nothing" } else { "" };
            self.report(match is_match {
                true => Problem::new(Code::MissingCase, span, format!("this `match` does not cover {missing}"))
                    .help(format!("add the arm `{first} -> …`{guards}")),
                false => Problem::new(Code::MissingCase, span, format!("this pattern does not cover {missing}"))
                    .help("use a `match`, or `or`"),
            });
        }
        for ((pattern, _), _) in rows.iter().zip(found.reached).filter(|(_, reached)| !reached) {
            self.report(
                Problem::new(Code::Unreachable, pattern.span, "this arm is never reached")
                    .help("earlier arms take all that it would"),
            );
        }
    }

    fn warn_of_unused(&mut self) {
        for (at, (local, binding)) in self.locals.iter().zip(&self.bindings).enumerate() {
            let is_chosen = matches!(binding, Binding::Plain | Binding::Var | Binding::Pattern | Binding::Loop);
            if is_chosen && !local.name.starts_with('_') && !self.used.contains(&LocalId(at as u32)) {
                let problem = Problem::new(Code::Unused, local.span, format!("`{}` is never used", local.name));
                self.problems.push(problem.help(format!("remove it, or call it `_` or `_{}`", local.name)));
            }
        }
    }
}
