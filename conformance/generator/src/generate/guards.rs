//! Code in which a comparison or a loop's bounds nearly prove that a check cannot fail. The optimiser drops the checks
//! that it can prove needless, so these keep values within one of the bound, and change it in between.

use super::Generator;
use super::members::member;
use super::places::Access;
use crate::tree::{Expr, Literal, Mode, Op, Operator, Pattern};
use crate::types::{Head, Ty, can};

impl Generator {
    fn order(&mut self) -> Operator {
        use Operator::*;
        self.one_of(&[Less, Less, LessOrEqual, Greater, GreaterOrEqual, Equal, NotEqual])
    }

    /// From -1 to 2, mostly, and unknown until the program runs.
    fn offset(&mut self) -> Option<Expr> {
        let source = self.scope.locals.iter().find(|local| local.ty == Ty::INT)?;
        let source = Expr::local(&Ty::INT, source.name);
        let source = if self.chance(40) { source.binary(Operator::BitAnd, Expr::int(3)) } else { source };
        Some(source.binary(Operator::Subtract, Expr::int(1)))
    }

    pub(super) fn guarded_index(&mut self, depth: i32) -> Option<Vec<Expr>> {
        self.scope.log?;
        let path = self.path(Access::Change, &[], |ty| matches!(ty.head, Head::List | Head::Bytes))?;
        let (start, list) = (self.offset()?, self.follow(&path, Access::Read, -1));
        let length = Expr::new(&Ty::INT, Op::Member(member("len", &list.ty)), [list.clone()]);
        let element = self.steps(&list.ty).remove(0).1;
        self.nested(|generator| {
            let name = generator.declare(&Ty::INT, Mode::Value);
            let position = Expr::local(&Ty::INT, name);
            let mut body = Vec::from_iter(generator.chance(40).then(|| generator.change_at(&path, depth.min(2))));
            let index = match generator.one_of(&[0, 0, 0, 1, -1]) {
                0 => position.clone(),
                step => position.clone().binary(Operator::Add, Expr::int(step)),
            };
            let place = Expr::new(&element, Op::Index, [list, index]);
            if generator.chance(40) {
                body.push(Expr::statement(Op::Assign(None), [place, generator.expression(&element, 1)]));
                generator.unread.insert(path.root.name);
            } else {
                body.extend(generator.record(place, 1));
            }
            let body = Expr::statement(Op::Block, body);
            if generator.chance(50) {
                let from = if generator.chance(30) { start } else { Expr::int(generator.one_of(&[0, 0, 1])) };
                return Some(vec![Expr::statement(Op::For(Pattern::Bind(name)), [from, length, body])]);
            }
            let mut guard = position.clone().binary(generator.order(), length);
            if generator.chance(60) {
                guard = position.binary(Operator::GreaterOrEqual, Expr::int(0)).binary(Operator::And, guard);
            }
            Some(vec![start.bind(name, false), Expr::statement(Op::If, [guard, body])])
        })
    }

    pub(super) fn guarded_arithmetic(&mut self, depth: i32) -> Option<Vec<Expr>> {
        use Operator::*;
        self.scope.log?;
        let ty = &self.type_that(can::INTEGER)?;
        let Head::Int(width) = ty.head else { return None };
        let literal = |n: i128| Expr::literal(ty, Literal::Int(width.wrap(n)));
        let step = self.one_of(&[1, 1, 2, 3, -1]);
        let bounds = [width.most(), width.most() - step, width.most() / step, width.least(), width.least() + step, 0];
        let bound = if self.chance(20) { self.integer(width) } else { self.one_of(&bounds) };
        let offset = Expr::new(ty, Op::Member(member(&format!("wrap_{}", width.name()), &Ty::INT)), [self.offset()?]);
        let near = Expr::new(ty, Op::Member(member("wrapping_add", ty)), [offset, literal(bound)]);
        let name = self.declare(ty, Mode::Value);
        let x = Expr::local(ty, name);
        let mut args = vec![match self.chance(70) {
            true => x.clone().binary(self.order(), literal(bound)),
            false => literal(bound).binary(self.order(), x.clone()),
        }];
        for _ in 0..self.rng.u32(1..=2) {
            self.focus = name;
            let operator = self.one_of(&[Add, Add, Subtract, Subtract, Multiply, Divide, Remainder]);
            let value = match self.rng.u32(..6) {
                0 => literal(step).binary(operator, x.clone()),
                1 => self.operation(ty, depth.min(2))?,
                _ => x.clone().binary(operator, literal(step)),
            };
            args.extend(self.record(value, 1));
        }
        Some(vec![near.bind(name, false), Expr::statement(Op::If, args)])
    }
}
