//! Which types implement which traits.

use super::program::{DataId, Generic, Holds, ImplId, Program, TraitId, TraitKind, TypeKey};
use super::types::{Head, Ty};
use crate::diagnostic::{Code, Problem};
use crate::source::Span;

/// A type that must implement a trait.
pub(crate) struct Required {
    pub ty: Ty,
    pub bound: TraitId,
    pub span: Span,
}

impl Holds {
    fn union(self, other: Holds) -> Holds {
        Holds {
            function: self.function || other.function,
            float: self.float || other.float,
            map: self.map || other.map,
            handle: self.handle || other.handle,
        }
    }
}

impl Program {
    /// `generics` are the type parameters that `ty` may mention.
    pub fn implements(&self, ty: &Ty, bound: TraitId, generics: &[Generic]) -> bool {
        let known = &self.known;
        let declared = |wanted: TraitId| match ty {
            Ty::Param(index) => generics.get(*index as usize).is_some_and(|generic| generic.bounds.contains(&wanted)),
            _ => false,
        };
        if matches!(ty, Ty::Error | Ty::Never | Ty::Var(_)) || declared(bound) {
            return true;
        }
        match self.trait_def(bound).kind {
            TraitKind::Structural => self.structural_gap(ty, bound).is_none(),
            TraitKind::Builtin if bound == known.integer => matches!(ty, Ty::Int(_)),
            TraitKind::Builtin if bound == known.float => ty.is_float(),
            TraitKind::Builtin if bound == known.number => {
                self.implements(ty, known.integer, generics) || self.implements(ty, known.float, generics)
            }
            TraitKind::Builtin => matches!(ty.head(), Some(Head::Interface(_))) || matches!(ty, Ty::Param(_)),
            _ => self.find_impl(ty, bound, generics).is_some(),
        }
    }

    /// The `impl` of a trait for a type, with its type arguments.
    pub fn find_impl(&self, ty: &Ty, of_trait: TraitId, generics: &[Generic]) -> Option<(ImplId, Vec<Ty>)> {
        let candidates = self.impls_of(of_trait, TypeKey::of(ty)).chain(self.impls_of(of_trait, TypeKey::Any));
        candidates.into_iter().find_map(|id| Some((id, self.impl_arguments(id, ty, generics)?)))
    }

    /// The type arguments with which an `impl` is one for that type.
    pub fn impl_arguments(&self, id: ImplId, ty: &Ty, generics: &[Generic]) -> Option<Vec<Ty>> {
        let def = self.impl_def(id);
        let mut found = vec![None; def.generics.len()];
        if !def.target.matches(ty, &mut found) {
            return None;
        }
        let args: Vec<Ty> = found.into_iter().map(|arg| arg.unwrap_or(Ty::Error)).collect();
        // What a structural trait lacks is reported where it is used, with the reason.
        let decides = |bound: &&TraitId| self.trait_def(**bound).kind != TraitKind::Structural;
        let holds = |(generic, arg): (&Generic, &Ty)| {
            generic.bounds.iter().filter(decides).all(|&bound| self.implements(arg, bound, generics))
        };
        def.generics.iter().zip(&args).all(holds).then_some(args)
    }

    pub fn unmet(&self, required: &Required, generics: &[Generic]) -> Option<Problem> {
        let Required { ty, bound, span } = required;
        if self.implements(ty, *bound, generics) {
            return None;
        }
        let (shown, def) = (self.show(ty, generics), self.trait_def(*bound));
        let name = &def.ast.name.text;
        let problem = |message: String| Problem::new(Code::Bound, *span, message);
        Some(match (self.structural_gap(ty, *bound), ty) {
            (Some(gap), _) if def.kind == TraitKind::Structural => problem(format!("`{shown}` {gap}")),
            (_, Ty::Param(_)) => problem(format!("`{shown}` may not implement `{name}`"))
                .help(format!("add the bound: `<{shown}: {name}>`")),
            _ if *bound == self.known.interface => problem(format!("`{shown}` is not a module interface")),
            _ if def.kind == TraitKind::Builtin => {
                let article = if *bound == self.known.integer { "an" } else { "a" };
                problem(format!("`{shown}` is not {article} {}", name.to_lowercase()))
            }
            _ => {
                problem(format!("`{shown}` does not implement `{name}`")).help(format!("add `impl {name} for {shown}`"))
            }
        })
    }

    /// Why a type lacks a structural trait; it completes "`T` …".
    pub fn structural_gap(&self, ty: &Ty, bound: TraitId) -> Option<String> {
        let (holds, known) = (self.holds(ty), &self.known);
        let lack = match bound {
            _ if bound == known.equal => "cannot be compared",
            _ if bound == known.order => "has no order",
            _ if bound == known.hash => "cannot be a key",
            _ if bound == known.text => "has no text form",
            _ => "cannot be written as data",
        };
        let (is_itself, what) = match holds {
            Holds { function: true, .. } => (ty.as_function().is_some(), "a function"),
            Holds { float: true, .. } if bound == known.hash => (ty.is_float(), "a float"),
            Holds { map: true, .. } if bound == known.order => (ty.is(known.map) || ty.is(known.set), "a map or a set"),
            _ => return None,
        };
        Some(format!("{lack}, because it {} {what}", if is_itself { "is" } else { "holds" }))
    }

    pub fn holds(&self, ty: &Ty) -> Holds {
        let own = match ty.head() {
            Some(Head::Data(id)) => self.data(id).holds,
            Some(Head::Function { .. }) => return Holds { function: true, ..Holds::default() },
            _ => Holds { float: ty.is_float(), ..Holds::default() },
        };
        ty.args().iter().fold(own, |holds, arg| holds.union(self.holds(arg)))
    }

    /// Works out `Data::holds` for this layer, spreading each finding to the types that mention its type.
    pub(super) fn find_holdings(&mut self) {
        let own = self.datas.own_ids();
        let mut mentioned_by = vec![Vec::new(); own.len()];
        let mut changed = Vec::new();
        // An `ActorRef` names an actor's state, and holds none of it.
        for id in own.clone().map(DataId).filter(|id| self.data(*id).actor.is_none()) {
            let (map, handle) =
                (id == self.known.map || id == self.known.set, id == self.known.handle || id == self.known.lease);
            let mut holds = Holds { map, handle, ..Holds::default() };
            for field in self.data(id).variants.iter().flatten() {
                holds = holds.union(self.holds(&field.ty));
                field.ty.any(&mut |part| {
                    if let Some(part) = part.data_id().filter(|part| own.contains(&part.0)) {
                        mentioned_by[(part.0 - own.start) as usize].push(id);
                    }
                    false
                });
            }
            changed.push((id, holds));
        }
        while let Some((id, found)) = changed.pop() {
            let holds = &mut self.datas.get_mut(id.0).holds;
            if holds.union(found) != *holds {
                *holds = holds.union(found);
                changed.extend(mentioned_by[(id.0 - own.start) as usize].iter().map(|&user| (user, *holds)));
            }
        }
    }
}
