//! What a call demands of the function or closure that makes it.

use std::collections::BTreeSet;

use hanki_abi::Effects;
use smol_str::SmolStr;

use super::Checker;
use super::tree::{Expr, ExprKind, LocalId};
use crate::diagnostic::{Code, Problem};
use crate::resolve::program::Role;
use crate::resolve::types::{EffectSet, Ty};
use crate::source::Span;

/// The function in hand, or a closure inside it.
pub(super) struct Frame {
    pub result: Ty,
    /// The throws of the signature, or of the type that a closure is expected to have.
    pub declared: Vec<Ty>,
    /// What the enclosing `try`s catch.
    pub caught: Vec<Ty>,
    /// For each enclosing loop, whether it has a `break`.
    pub loops: Vec<bool>,
    pub first_local: u32,
    pub captures: BTreeSet<LocalId>,
    /// A closure's effects are inferred from these.
    pub demands: Vec<Demand>,
}

pub(super) struct Demand {
    pub effects: EffectSet,
    pub is_action: bool,
    /// What is called; empty for a `throw`.
    pub by: SmolStr,
    pub span: Span,
}

impl Frame {
    pub fn new(result: Ty, declared: Vec<Ty>, first_local: u32) -> Frame {
        Frame {
            result,
            declared,
            caught: Vec::new(),
            loops: Vec::new(),
            first_local,
            captures: BTreeSet::new(),
            demands: Vec::new(),
        }
    }
}

impl Demand {
    pub fn throw(ty: Ty, by: &str, span: Span) -> Demand {
        Demand {
            effects: EffectSet { throws: vec![ty], ..EffectSet::default() },
            is_action: false,
            by: by.into(),
            span,
        }
    }
}

impl Checker<'_> {
    pub fn frame(&self) -> &Frame {
        &self.frames[self.frames.len() - 1]
    }

    pub fn frame_mut(&mut self) -> &mut Frame {
        let last = self.frames.len() - 1;
        &mut self.frames[last]
    }

    pub fn demand(&mut self, mut demand: Demand) {
        if !demand.effects.throws.is_empty() {
            let caught = self.frame().caught.clone();
            demand.effects.throws.retain(|thrown| !self.covers(&caught, thrown));
        }
        if !demand.is_action && demand.effects == EffectSet::default() {
            return;
        }
        if self.frames.len() > 1 {
            return self.frame_mut().demands.push(demand);
        }
        self.demand_effects(&demand);
        for thrown in &demand.effects.throws {
            self.demand_throw(thrown, &demand);
        }
    }

    /// Whether a list of throws has that type.
    pub fn covers(&mut self, list: &[Ty], thrown: &Ty) -> bool {
        let thrown = self.types.deep(thrown);
        thrown == Ty::Error || list.contains(&thrown) || list.iter().any(|listed| self.types.unify(listed, &thrown))
    }

    fn demand_effects(&mut self, demand: &Demand) {
        let (function, by) = (self.function, &demand.by);
        let (name, missing) = (function.name(), demand.effects.named.without(function.effects.named));
        let list = |effects: Effects| effects.names().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(" and ");
        // A pure name with effects has its error at the signature.
        if function.role == Role::Test || !function.is_action() && !function.effects.named.is_empty() {
            return;
        }
        if !function.is_action() && (demand.is_action || !missing.is_empty()) {
            let what = if demand.is_action {
                format!("the action `{by}`")
            } else {
                format!("`{by}`, which needs {}", list(missing))
            };
            let problem =
                |subject: String| Problem::new(Code::NotPure, demand.span, format!("{subject} cannot call {what}"));
            let and_effects =
                if missing.is_empty() { String::new() } else { format!(", and add {} to its effects", list(missing)) };
            self.report(match function.role {
                Role::Const => {
                    problem(format!("the constant `{name}`")).help("a constant is pure; work this out in an action")
                }
                Role::Migration(_) => problem("`migrate` is pure, so it".into()),
                Role::FieldDefault => problem(format!("the starting value of `{name}`")).help("a default is pure"),
                _ => problem(format!("`{name}` is pure, so it")).help(format!("call it `{name}!`{and_effects}")),
            });
        } else if !missing.is_empty() {
            let message = format!("`{by}` needs {}, which `{name}` does not declare", list(missing));
            let help = format!("add {} to the effects of `{name}`", list(missing));
            self.report(Problem::new(Code::MissingEffect, demand.span, message).help(help));
        }
    }

    fn demand_throw(&mut self, thrown: &Ty, demand: &Demand) {
        if matches!(self.function.role, Role::Test | Role::Const | Role::FieldDefault) {
            return self.escaping.push(thrown.clone());
        }
        // An open type here is the error of a callee that was given nothing that throws.
        if self.types.leaning(thrown).is_some() && self.types.unify(thrown, &Ty::Never)
            || self.types.shallow(thrown) == Ty::Never
        {
            return;
        }
        let declared = self.frame().declared.clone();
        if !self.covers(&declared, thrown) {
            let (name, shown) = (self.function.name(), self.show(thrown));
            let what = if demand.by.is_empty() { "this throws".into() } else { format!("`{}` may throw", demand.by) };
            let message = format!("{what} `{shown}`, which `{name}` neither catches nor declares");
            let help = format!("add `throws {shown}` to the effects of `{name}`, or use `try` with `catch e: {shown}`");
            self.report(Problem::new(Code::Uncaught, demand.span, message).help(help));
        }
    }

    /// Wraps a call into another instance: its `Fault` is thrown where that is caught or declared.
    pub fn meet_fault(&mut self, call: Expr, by: &str) -> Expr {
        let (fault, frame) = (self.program.known.fault(), self.frame());
        if frame.caught.contains(&fault) || frame.declared.contains(&fault) {
            self.demand(Demand::throw(fault, by, call.span));
            return call;
        }
        Expr { ty: call.ty.clone(), span: call.span, kind: ExprKind::PassFault(Box::new(call)) }
    }

    /// The effects of a closure that makes these demands.
    pub fn effects_of(&mut self, demands: &mut [Demand]) -> EffectSet {
        if demands.iter().all(|demand| demand.effects.named.is_empty()) {
            demands.iter_mut().filter(|demand| demand.is_action).for_each(|demand| demand.effects.named = Effects::IO);
        }
        let mut effects = EffectSet::default();
        for demand in demands {
            effects.named = effects.named.union(demand.effects.named);
            effects.passes |= demand.effects.passes;
            for thrown in &demand.effects.throws {
                let thrown = self.types.deep(thrown);
                if !effects.throws.contains(&thrown) {
                    effects.throws.push(thrown);
                }
            }
        }
        effects
    }

    /// The first effect that a function type does not allow, as it would be written.
    pub fn excess(&mut self, effects: &EffectSet, allowed: &EffectSet) -> Option<String> {
        let named = effects.named.without(allowed.named).names().next().map(String::from);
        named.or_else(|| {
            let thrown = effects.throws.iter().find(|thrown| !self.covers(&allowed.throws, thrown))?;
            Some(format!("throws {}", self.show(thrown)))
        })
    }
}
