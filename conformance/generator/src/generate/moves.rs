//! Code that reads a place and later assigns it, which the compiler may turn into a move.

use super::Generator;
use super::members::member;
use super::places::Access;
use crate::tree::{Expr, Mode, Op, Operator};
use crate::types::{Head, Ty};

impl Generator {
    /// Between the two comes anything at all, so that a move is often wrong.
    pub(super) fn take_and_put_back(&mut self, depth: i32) -> Option<Vec<Expr>> {
        let is_counted = |ty: &Ty| !matches!(ty.head, Head::Bool | Head::Int(_) | Head::Function(_)) && !ty.is_unit();
        let path = (0..4).find_map(|_| self.path(Access::Change, &[], is_counted).filter(|path| !path.is_whole()))?;
        let (mut place, ty, mut statements) = (self.follow(&path, Access::Read, 0), path.ty(), Vec::new());
        // A key in a variable can change on the way.
        if matches!(place.op, Op::Index) && self.chance(50) {
            let key = place.args[1].clone();
            place.args[1] = Expr::local(&key.ty, self.declare(&key.ty, Mode::Var));
            statements.push(key.bind(place.args[1].root()?, true));
        }
        let read = match &place.args[..] {
            [container, _] if container.ty.head != Head::Bytes && self.chance(50) => {
                let get = member("get", &container.ty);
                let got =
                    Expr::new(&Ty::new(get.signature.result.head, [ty.clone()]), Op::Member(get), place.args.clone());
                let fallback = self.jump_or(25, ty, |generator| generator.expression(ty, 0));
                Expr::new(ty, Op::Otherwise, [got, fallback])
            }
            _ => place.clone(),
        };
        let value = if (ty.head == Head::List || *ty == Ty::TEXT) && self.chance(50) {
            let more = self.expression(ty, depth - 1);
            read.binary(Operator::Add, self.or_leaving(more, depth - 1))
        } else {
            self.focus = self.declare(ty, Mode::Var);
            let held = self.focus;
            statements.push(read.bind(held, true));
            for _ in 0..self.rng.u32(..3) {
                match self.rng.u32(..4) {
                    0 => statements.extend(self.jump_if(depth - 1)),
                    1 => statements.extend(self.statement(depth - 1)),
                    _ => statements.extend(self.change(depth - 1)),
                }
            }
            Expr::local(ty, held)
        };
        self.unread.insert(path.root.name);
        statements.push(Expr::statement(Op::Assign(None), [place, value]));
        Some(statements)
    }
}
