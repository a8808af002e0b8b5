//! Expressions of a wanted type. `depth` bounds their nesting: from 0 down they are leaves, ever plainer.

use super::members::member;
use super::places::Access;
use super::{Generator, Scope, WORDS};
use crate::tree::{Expr, Literal, Mode, Op, Operator};
use crate::types::{Head, RESULT, Throws, Ty, Width, can};

type Form = fn(&mut Generator, &Ty, i32) -> Option<Expr>;

const FORMS: [(u32, Form); 12] = [
    (22, Generator::read),
    (14, |g, ty, depth| Some(g.construct(ty, depth))),
    (30, Generator::operation),
    (20, |g, ty, depth| g.member_call(Some(ty), depth)),
    (6, |g, ty, depth| g.new_call(ty, depth)),
    (6, |g, ty, depth| g.known_call(Some(ty), depth)),
    (10, |g, ty, depth| g.apply(Some(ty), depth)),
    (6, Generator::otherwise),
    (4, Generator::projection),
    (10, |g, ty, depth| g.branching(ty, depth)),
    (5, |g, ty, depth| Some(g.interfering(ty, depth))),
    (1, |g, ty, depth| g.constant(ty, depth)),
];

impl Generator {
    pub(super) fn expression(&mut self, ty: &Ty, depth: i32) -> Expr {
        self.nodes_left -= 1;
        while depth > 0 && self.nodes_left > 0 {
            if self.is_numeric
                && self.chance(40)
                && let Some(made) = self.operation(ty, depth)
            {
                return made;
            }
            if let Some(made) = self.weighted(FORMS).and_then(|form| form(self, ty, depth)) {
                return made;
            }
        }
        self.leaf(ty, depth.min(0))
    }

    /// As [`Generator::expression`], where leaving early is also of any type.
    fn operand(&mut self, ty: &Ty, depth: i32) -> Expr {
        let jump = if depth > 0 && self.chance(1) { self.jump(ty, depth) } else { None };
        jump.unwrap_or_else(|| self.expression(ty, depth))
    }

    /// Now and then leaves, on a condition, in place of the value. A statement that is sure to leave would make its block
    /// fit any type, and then nothing could be inferred from that block.
    pub(super) fn or_leaving(&mut self, value: Expr, depth: i32) -> Expr {
        let ty = value.ty.clone();
        match (depth > 0 && self.chance(3)).then(|| self.jump(&ty, depth)).flatten() {
            Some(jump) => Expr::new(&ty, Op::If, [self.condition(0), value, jump]),
            None => value,
        }
    }

    fn leaf(&mut self, ty: &Ty, depth: i32) -> Expr {
        if depth > -3
            && self.chance(70)
            && let Some(found) = self.read(ty, depth - 1)
        {
            return found;
        }
        let maker = self.makers.get(ty).copied().filter(|_| self.chance(if *ty == Ty::TEXT { 50 } else { 80 }));
        let wraps = matches!(ty.head, Head::Int(width) if width != Width::INT) && self.chance(35);
        if maker.is_none() && !wraps {
            return self.construct(ty, depth);
        }
        // A value made from an `int` is on the heap, and unknown until the program runs.
        let ints = self.scope.locals.iter().filter(|local| local.ty == Ty::INT).map(|local| local.name);
        let n = match self.pick(&ints.collect::<Vec<_>>()) {
            Some(name) if wraps || self.chance(60) => Expr::local(&Ty::INT, name),
            _ => self.small(-1),
        };
        match (maker, ty.head) {
            (Some(id), _) => Expr::new(ty, Op::Call(id), [n]),
            (_, Head::Int(width)) => Expr::new(ty, Op::Member(member(&format!("wrap_{}", width.name()), &n.ty)), [n]),
            _ => unreachable!("only an integer wraps"),
        }
    }

    pub(super) fn integer(&mut self, width: Width) -> i128 {
        let near = self.rng.i128(-1..=1);
        width.wrap(match self.rng.u32(..20) {
            0..9 => self.rng.i128(0..5),
            9..11 => self.rng.i128(-9..100),
            11..15 => width.most() + 1 + near - self.rng.i128(0..=1),
            15..18 => ((1 << self.rng.u32(..width.bits)) + near) * self.one_of(&[1, 1, -1]),
            _ => self.rng.i128(..),
        })
    }

    pub(super) fn literal(&mut self, ty: &Ty) -> Option<Literal> {
        const BOTH: [f64; 12] = [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, -3.5, 0.1, 1e-7, 16777216.0, 1e16, 3e38];
        const WIDE: [f64; 4] = [1e308, 5e-324, 9223372036854775808.0, -9223372036854775808.0];
        Some(match ty.head {
            Head::Bool => Literal::Bool(self.rng.bool()),
            Head::Int(width) => Literal::Int(self.integer(width)),
            Head::F64 if self.chance(20) => Literal::Float(self.one_of(&WIDE)),
            Head::F32 | Head::F64 => Literal::Float(self.one_of(&BOTH)),
            Head::Text => Literal::Text(self.one_of(&WORDS).into()),
            _ => return None,
        })
    }

    /// A literal, or a value built from its parts.
    pub(super) fn construct(&mut self, ty: &Ty, depth: i32) -> Expr {
        if (ty.head != Head::Text || depth <= 0)
            && let Some(literal) = self.literal(ty)
        {
            return Expr::literal(ty, literal);
        }
        let count = if depth < -1 { 0 } else { self.one_of(&[0, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 5]) };
        let (op, parts) = match ty.head {
            Head::Text => (Op::Build, (0..count.min(3)).map(|_| self.interesting_type(can::SHOW)).collect()),
            Head::Bytes => (Op::Build, vec![Ty::BYTE; count]),
            Head::List | Head::Set | Head::Map => (Op::Build, vec![ty.args.clone(); count].concat()),
            Head::Function(throws) => return self.function_value(ty, throws, depth),
            Head::Parameter(_) => {
                let held = self.scope.locals.iter().find(|local| local.ty == *ty);
                return Expr::local(ty, held.expect("a generic function takes a value of each type parameter").name);
            }
            Head::Declared(id) if self.module.declarations[id].is_struct => {
                let mut written: Vec<usize> = (0..self.module.declarations[id].defaults.len()).collect();
                written.retain(|&field| self.module.declarations[id].defaults[field].is_none() || self.rng.bool());
                if self.chance(30) {
                    self.rng.shuffle(&mut written);
                }
                let fields = self.module.fields(ty, 0);
                let parts = written.iter().map(|&field| fields[field].clone()).collect();
                (Op::Struct(written), parts)
            }
            Head::Declared(id) => {
                let variants = self.module.declarations[id].variants.len();
                let variant = if depth < -1 { 0 } else { self.rng.usize(..variants).max(self.rng.usize(..2)) };
                (Op::Variant(variant), self.module.fields(ty, variant))
            }
            _ => (Op::Build, ty.args.clone()),
        };
        let part = if ty.head == Head::Text { Self::expression } else { Self::operand };
        Expr::new(ty, op, parts.iter().map(|ty| part(self, ty, depth - 1)).collect::<Vec<_>>())
    }

    fn function_value(&mut self, ty: &Ty, throws: Throws, depth: i32) -> Expr {
        let named = if depth > 0 && self.chance(20) { self.named_function(ty, throws) } else { None };
        named.unwrap_or_else(|| self.closure(ty, throws, depth))
    }

    pub(super) fn closure(&mut self, ty: &Ty, throws: Throws, depth: i32) -> Expr {
        let (parameters, result) = ty.signature();
        let mut scope = Scope { result: Some(result.clone()), throws, in_loop: false, log: None, ..self.scope.clone() };
        scope.locals.retain(|local| local.mode != Mode::Through);
        scope.locals.iter_mut().for_each(|local| local.mode = Mode::Value);
        self.within(scope, |generator| {
            let names = parameters.iter().map(|ty| generator.declare(ty, Mode::Value)).collect();
            let body = match depth > 0 && generator.chance(40) {
                true => generator.block(result, depth),
                false => generator.expression(result, if depth >= 0 { depth.max(1) } else { depth - 1 }),
            };
            Expr::new(ty, Op::Closure(names), [body])
        })
    }

    /// A type that some local has or holds, mostly.
    pub(super) fn interesting_type(&mut self, needed: u8) -> Ty {
        let held = if self.chance(70) { self.path(Access::Read, &[], |_| true) } else { None };
        let held = held.map(|path| path.ty().clone()).filter(|ty| self.abilities(ty) & needed == needed);
        held.or_else(|| self.type_that(needed)).unwrap_or(Ty::INT)
    }

    /// An operator that gives this type from a left side of the same, with a right side for it.
    pub(super) fn arithmetic(&mut self, ty: &Ty, depth: i32) -> Option<(Operator, Expr)> {
        use Operator::*;
        let all = [Add, Add, Subtract, Multiply, Divide, Remainder, BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight];
        let operator = self.one_of(match ty.head {
            Head::Int(_) => &all,
            Head::F32 | Head::F64 => &all[..6],
            Head::Text | Head::Bytes | Head::List => &all[..1],
            _ => return None,
        });
        let (true, Head::Int(width)) = (operator.shifts(), ty.head) else {
            return Some((operator, self.expression(ty, depth - 1)));
        };
        let count = self.interesting_type(can::INTEGER);
        let bits = |n: u32| Expr::literal(&count, Literal::Int(n.into()));
        let right = match self.rng.u32(..4) {
            0 => self.expression(&count, depth - 1),
            1 => self.expression(&count, depth - 1).binary(BitAnd, bits(width.bits - 1)),
            _ => bits(self.one_of(&[0, 1, 2, 5, width.bits / 2, width.bits - 1, width.bits - 1, width.bits])),
        };
        Some((operator, right))
    }

    pub(super) fn operation(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        use Operator::*;
        match ty.head {
            Head::Bool if self.chance(10) => Some(Expr::new(ty, Op::Not, [self.expression(ty, depth - 1)])),
            Head::Bool if self.chance(25) => {
                Some(self.condition(depth - 1).binary(self.one_of(&[And, Or]), self.condition(depth - 1)))
            }
            Head::Bool => Some(self.comparison(depth)),
            Head::Int(Width { signed: true, .. }) | Head::F32 | Head::F64 if self.chance(8) => {
                Some(Expr::new(ty, Op::Negate, [self.expression(ty, depth - 1)]))
            }
            _ => {
                let (operator, right) = self.arithmetic(ty, depth)?;
                Some(self.expression(ty, depth - 1).binary(operator, right))
            }
        }
    }

    fn comparison(&mut self, depth: i32) -> Expr {
        use Operator::*;
        let needed = self.one_of(&[can::SHOW, can::ORDER, can::INTEGER]);
        let ty = self.interesting_type(needed);
        let all = [Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual];
        let operator = self.one_of(&all[..if needed == can::SHOW { 2 } else { 6 }]);
        let left = self.read(&ty, depth - 1).filter(|_| depth < 2).unwrap_or_else(|| self.expression(&ty, depth - 1));
        let right = self.unlike(&left, depth - 1);
        left.binary(operator, right)
    }

    /// An expression of the same type. The local in focus is so likely that `x = x` and `x == x` would abound.
    pub(super) fn unlike(&mut self, other: &Expr, depth: i32) -> Expr {
        for _ in 0..4 {
            let made = self.expression(&other.ty, depth);
            if made.root().is_none() || (made.root(), made.size()) != (other.root(), other.size()) {
                return made;
            }
        }
        self.expression(&other.ty, depth)
    }

    /// A `bool` that is seldom a literal.
    pub(super) fn condition(&mut self, depth: i32) -> Expr {
        let any = (depth > 0 && self.chance(50)).then(|| self.expression(&Ty::BOOL, depth));
        any.filter(|any| !matches!(any.op, Op::Literal(_))).unwrap_or_else(|| self.comparison(depth))
    }

    fn otherwise(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        let is_result = |known: &&Ty| known.head == Head::Declared(RESULT) && known.args[0] == *ty;
        let result = self.types.iter().find(is_result).cloned().filter(|_| self.rng.bool());
        let wrapped = result.unwrap_or_else(|| ty.clone().option());
        let left = (self.member_call(Some(&wrapped), depth).or_else(|| self.read(&wrapped, depth)))
            .or_else(|| self.chance(30).then(|| self.expression(&wrapped, depth - 1)))?;
        Some(Expr::new(
            ty,
            Op::Otherwise,
            [left, self.jump_or(50, ty, |generator| generator.expression(ty, depth - 1))],
        ))
    }

    pub(super) fn jump_or(&mut self, percent: u32, ty: &Ty, other: impl FnOnce(&mut Self) -> Expr) -> Expr {
        let jump = if self.chance(percent) { self.jump(ty, 1) } else { None };
        jump.unwrap_or_else(|| other(self))
    }

    /// A part of a value that nothing else may hold.
    fn projection(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        let whole = self.any_type();
        let steps: Vec<_> = self.steps(&whole).into_iter().filter(|step| step.1 == *ty).collect();
        let step = self.pick(&steps)?;
        let base = self.expression(&whole, depth - 1);
        Some(self.step(base, &step, Access::Read, depth - 1))
    }

    /// Changes a variable in the middle of an expression, while what was read before is still to be used.
    fn interfering(&mut self, ty: &Ty, depth: i32) -> Expr {
        let statements = self.change(depth - 1).into_iter().chain([self.value(ty, depth - 1)]);
        Expr::new(ty, Op::Block, statements.collect::<Vec<_>>())
    }

    /// What ends a block.
    pub(super) fn value(&mut self, ty: &Ty, depth: i32) -> Expr {
        if ty.is_unit() { Expr::UNIT } else { self.expression(ty, depth) }
    }
}
