//! Paths into locals, to read or to change.

use std::rc::Rc;

use super::members::member;
use super::{Generator, Local};
use crate::tree::{Expr, Mode, Name, Op, Operator};
use crate::types::{Head, Ty};

const MOST_STEPS: usize = 3;

/// A way into a value: each step is a field, or else an index, with the type that it leads to.
pub type Route = Vec<(Option<usize>, Ty)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Change,
}

/// A path whose indexes are not made yet.
pub struct Path {
    pub root: Local,
    route: Route,
}

impl Path {
    pub fn ty(&self) -> &Ty {
        self.route.last().map_or(&self.root.ty, |step| &step.1)
    }

    pub fn is_whole(&self) -> bool {
        self.route.is_empty()
    }

    /// The path to something that holds this one, or this one itself.
    pub fn shortened(&self, by: usize) -> Path {
        Path { root: self.root.clone(), route: self.route[..self.route.len().saturating_sub(by)].to_vec() }
    }
}

impl Generator {
    pub(super) fn steps(&self, ty: &Ty) -> Route {
        match ty.head {
            Head::List | Head::Map => vec![(None, ty.args[ty.args.len() - 1].clone())],
            Head::Bytes => vec![(None, Ty::BYTE)],
            _ if self.module.has_fields(ty) => (0..).map(Some).zip(self.module.fields(ty, 0)).collect(),
            _ => Vec::new(),
        }
    }

    fn routes(&mut self, ty: &Ty) -> Rc<[Route]> {
        if let Some(known) = self.routes.get(ty) {
            return known.clone();
        }
        let mut routes = vec![Route::new()];
        let mut next = 0;
        while let Some(route) = routes.get(next).filter(|route| route.len() < MOST_STEPS).cloned() {
            let steps = self.steps(route.last().map_or(ty, |step| &step.1));
            routes.extend(steps.into_iter().map(|step| route.iter().cloned().chain([step]).collect()));
            next += 1;
        }
        self.routes.entry(ty.clone()).or_insert(routes.into()).clone()
    }

    /// Chooses a path to a wanted type that starts from none of `taken`.
    pub(super) fn path(&mut self, access: Access, taken: &[Name], wanted: impl Fn(&Ty) -> bool) -> Option<Path> {
        let mut found = Vec::new();
        for position in 0..self.scope.locals.len() {
            let local = self.scope.locals[position].clone();
            let allowed = local.mode == Mode::Var || access == Access::Read && local.mode != Mode::Through;
            if !allowed || taken.contains(&local.name) {
                continue;
            }
            let routes = self.routes(&local.ty);
            let fitting = routes.iter().filter(|route| wanted(route.last().map_or(&local.ty, |step| &step.1)));
            if let Some(route) = self.weighted(fitting.map(|route| (if route.is_empty() { 2 } else { 1 }, route))) {
                let is_waiting = access == Access::Read && self.unread.contains(&local.name);
                let weight = 1 + 2 * u32::from(is_waiting) + 4 * u32::from(local.name == self.focus);
                found.push((weight, Path { root: local, route: route.clone() }));
            }
        }
        self.weighted(found)
    }

    pub(super) fn follow(&mut self, path: &Path, access: Access, depth: i32) -> Expr {
        self.focus = path.root.name;
        let mut expr = Expr::local(&path.root.ty, path.root.name);
        for step in &path.route {
            expr = self.step(expr, step, access, depth);
        }
        if access == Access::Change {
            self.unread.insert(path.root.name);
        } else if path.route.is_empty() {
            self.unread.remove(&path.root.name);
        }
        expr
    }

    pub(super) fn read(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        let path = self.path(Access::Read, &[], |found| found == ty)?;
        Some(self.follow(&path, Access::Read, depth))
    }

    pub(super) fn step(&mut self, base: Expr, (field, ty): &(Option<usize>, Ty), access: Access, depth: i32) -> Expr {
        if let Some(position) = field {
            return Expr::new(ty, Op::Field(*position), [base]);
        }
        // A short base may be repeated inside its own index.
        let mut can_repeat = base.size() < 4 && base.root().is_some();
        base.visit(&mut |part| can_repeat &= !matches!(part.op, Op::Entry));
        let ask = |name, result: &Ty| Expr::new(result, Op::Member(member(name, &base.ty)), [base.clone()]);
        let index = if base.ty.head != Head::Map {
            if can_repeat && self.chance(15) {
                ask("len", &Ty::INT).binary(Operator::Subtract, Expr::int(1))
            } else if self.chance(50) {
                Expr::int(0)
            } else {
                self.small(depth)
            }
        } else if access == Access::Change && self.chance(60) {
            let (key, default) = (self.expression(&base.ty.args[0], depth - 1), self.expression(ty, depth - 2));
            return Expr::new(ty, Op::Entry, [base, key, default]);
        } else if can_repeat && self.chance(60) {
            let key = &base.ty.args[0];
            Expr::new(key, Op::Index, [ask("keys", &key.clone().list()), Expr::int(0)])
        } else if depth < -2 {
            // A key may itself be found only in this map.
            self.construct(&base.ty.args[0], depth - 1)
        } else {
            self.expression(&base.ty.args[0], depth - 1)
        };
        Expr::new(ty, Op::Index, [base, index])
    }

    /// An `int` that is likely to be a valid position.
    pub(super) fn small(&mut self, depth: i32) -> Expr {
        if depth < 0 || self.chance(55) {
            return Expr::int(self.one_of(&[0, 0, 1, 1, 1, 2, 2, 3]));
        }
        let any = self.expression(&Ty::INT, depth - 1);
        match self.rng.u32(..6) {
            // The compiler refuses a negative literal as an index.
            0 if !matches!(any.op, Op::Literal(_) | Op::Negate) => any,
            1 => any.binary(Operator::Remainder, Expr::int(3)),
            _ => any.binary(Operator::BitAnd, Expr::int(self.one_of(&[1, 1, 3]))),
        }
    }
}
