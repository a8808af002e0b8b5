//! Patterns, and `match`.

use super::Generator;
use crate::tree::{Expr, Mode, Name, Op, Pattern};
use crate::types::{Head, Ty};

impl Generator {
    /// The declaration of a sum type, and how many variants it has.
    pub(super) fn variants(&self, ty: &Ty) -> Option<(usize, usize)> {
        let Head::Declared(id) = ty.head else { return None };
        let declaration = &self.module.declarations[id];
        (!declaration.is_struct).then_some((id, declaration.variants.len()))
    }

    /// Declares the names that it binds.
    pub(super) fn sure_pattern(&mut self, ty: &Ty, mode: Mode, depth: i32) -> Pattern {
        if ty.head == Head::Tuple && !ty.is_unit() && depth > 0 && self.chance(70) {
            Pattern::Tuple(ty.args.iter().map(|part| self.sure_pattern(part, mode, depth - 1)).collect())
        } else if self.chance(40) {
            Pattern::Any
        } else {
            Pattern::Bind(self.declare(ty, mode))
        }
    }

    /// A pattern that may fail. It binds names only if `binds`.
    fn pattern(&mut self, ty: &Ty, binds: bool, depth: i32) -> Pattern {
        let can_fail =
            matches!(ty.head, Head::Bool | Head::Int(_) | Head::Text | Head::Tuple) || self.variants(ty).is_some();
        if can_fail && depth > 0 && self.chance(18) {
            self.alternatives(ty, binds, depth)
        } else {
            self.single_pattern(ty, binds, depth)
        }
    }

    fn single_pattern(&mut self, ty: &Ty, binds: bool, depth: i32) -> Pattern {
        let parts = |generator: &mut Self, variant| {
            let fields = generator.module.fields(ty, variant);
            let each = fields.iter().map(|field| {
                let depth = if generator.chance(55) { depth - 1 } else { 0 };
                generator.pattern(field, binds, depth)
            });
            each.collect()
        };
        match (ty.head, self.variants(ty)) {
            (_, Some((id, count))) if depth > 0 => {
                let variant = self.rng.usize(..count);
                Pattern::Variant(id, variant, parts(self, variant))
            }
            (Head::Tuple, _) if depth > 0 && !ty.is_unit() => Pattern::Tuple(parts(self, 0)),
            (Head::Bool | Head::Int(_) | Head::Text, _) if depth > 0 => {
                self.literal(ty).map_or(Pattern::Any, Pattern::Literal)
            }
            _ if binds => self.sure_pattern(ty, Mode::Value, 0),
            _ => Pattern::Any,
        }
    }

    /// `a | b`, where each binds the same name, or none.
    fn alternatives(&mut self, ty: &Ty, binds: bool, depth: i32) -> Pattern {
        let variant = self.variants(ty).map_or(0, |(_, count)| self.rng.usize(..count));
        let can_open = binds && (ty.head == Head::Tuple || self.variants(ty).is_some());
        let options = match self.pick(&self.module.fields(ty, variant)).filter(|_| can_open) {
            Some(bound) => {
                let name = self.declare(&bound, Mode::Value);
                (0..self.rng.u32(2..=3)).map(|_| self.binding_one(ty, name, &bound)).collect()
            }
            None => (0..self.rng.u32(2..=3)).map(|_| self.single_pattern(ty, false, depth)).collect(),
        };
        Pattern::Either(options)
    }

    /// Binds `name` to some field of type `bound`, which `ty` has.
    fn binding_one(&mut self, ty: &Ty, name: Name, bound: &Ty) -> Pattern {
        let variants = self.variants(ty);
        loop {
            let variant = variants.map_or(0, |(_, count)| self.rng.usize(..count));
            let fields = self.module.fields(ty, variant);
            let Some(chosen) = self.rng.choice(0..fields.len()).filter(|&field| fields[field] == *bound) else {
                continue;
            };
            let parts = fields.iter().enumerate().map(|(position, field)| match position == chosen {
                true => Pattern::Bind(name),
                false => {
                    let depth = self.rng.i32(0..=1);
                    self.pattern(field, false, depth)
                }
            });
            let parts = parts.collect();
            return match variants {
                Some((id, _)) => Pattern::Variant(id, variant, parts),
                None => Pattern::Tuple(parts),
            };
        }
    }

    fn subject(&mut self, depth: i32) -> Expr {
        let mut ty = self.interesting_type(0);
        for _ in 0..4 {
            if self.variants(&ty).is_none() && ty.head != Head::Tuple {
                ty = self.interesting_type(0);
            }
        }
        if self.chance(20) {
            let pair = Ty::new(Head::Tuple, [ty, self.interesting_type(0)]);
            return self.construct(&pair, 1);
        }
        let depth = if self.chance(50) { 0 } else { depth - 1 };
        self.expression(&ty, depth)
    }

    pub(super) fn matching(&mut self, ty: &Ty, depth: i32) -> Expr {
        let subject = self.subject(depth);
        let (on, variants) = (subject.ty.clone(), self.variants(&subject.ty));
        let (mut patterns, mut args) = (Vec::new(), vec![subject]);
        let mut arm = |generator: &mut Self, guarded: bool, pattern: &dyn Fn(&mut Self) -> Pattern| {
            generator.nested(|generator| {
                let first = generator.scope.locals.len();
                patterns.push(pattern(generator));
                args.push(if guarded { generator.condition(depth - 1) } else { Expr::bool(true) });
                args.push(generator.branch(ty, first, depth - 1));
            });
        };
        let lists_all = variants.filter(|(_, count)| *count < 4 && self.chance(50));
        for _ in 0..self.rng.u32(0..=1) + u32::from(lists_all.is_none()) {
            let guarded = self.chance(35);
            arm(self, guarded, &|generator| generator.pattern(&on, true, 3));
        }
        match lists_all {
            Some((id, count)) => (0..count).for_each(|variant| {
                arm(self, false, &|generator| {
                    let fields = generator.module.fields(&on, variant);
                    let parts = fields.iter().map(|field| generator.sure_pattern(field, Mode::Value, 1));
                    Pattern::Variant(id, variant, parts.collect())
                });
            }),
            None => arm(self, false, &|generator| generator.sure_pattern(&on, Mode::Value, 1)),
        }
        Expr::new(ty, Op::Match(patterns), args)
    }
}
