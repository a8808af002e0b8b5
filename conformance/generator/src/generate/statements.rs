//! Statements, blocks and control flow, and the recording that carries what a program computes to its result.

use super::Generator;
use super::members::member;
use super::places::{Access, Path};
use crate::tree::{Expr, Literal, Mode, Op, Operator, Pattern};
use crate::types::{Head, Ty, can};

type Form = fn(&mut Generator, i32) -> Option<Vec<Expr>>;

/// The first `FLAT` hold no other statements.
const FORMS: [(u32, Form); 18] = [
    (10, |g, depth| Some(vec![g.binding(depth)])),
    (6, |g, _| Some(vec![g.new_variable()])),
    (24, |g, depth| Some(vec![g.change(depth)?])),
    (8, Generator::hold_and_change),
    (2, |g, depth| Some(vec![g.assign_each(depth)?])),
    (4, |g, depth| g.member_call(None, depth).map(|call| vec![g.keep(call)])),
    (7, |g, depth| g.known_call(None, depth).map(|call| vec![g.keep(call)])),
    (9, |g, depth| g.apply(None, depth).map(|call| vec![g.keep(call)])),
    (4, Generator::look),
    (5, |g, depth| {
        let ty = g.type_that(can::INTEGER)?;
        g.operation(&ty, depth).map(|sum| vec![g.keep(sum)])
    }),
    (12, |g, depth| Some(vec![g.jump_if(depth)?])),
    (9, |g, depth| {
        let ty = if g.chance(30) { Ty::UNIT } else { g.interesting_type(0) };
        g.new_call(&ty, depth).map(|call| vec![g.keep(call)])
    }),
    (24, |g, depth| Some(vec![g.branching(&Ty::UNIT, depth)?])),
    (11, |g, depth| Some(vec![g.for_loop(depth)])),
    (3, Generator::while_loop),
    (22, Generator::take_and_put_back),
    (8, Generator::guarded_index),
    (5, Generator::guarded_arithmetic),
];
const FLAT: usize = 11;

impl Generator {
    pub(super) fn statement(&mut self, depth: i32) -> Vec<Expr> {
        self.nodes_left -= 1;
        let forms = &FORMS[..if depth > 1 && self.nodes_left > 0 { FORMS.len() } else { FLAT }];
        loop {
            if let Some(made) = self.weighted(forms.iter().copied()).and_then(|form| form(self, depth)) {
                return made;
            }
        }
    }

    pub(super) fn block(&mut self, ty: &Ty, depth: i32) -> Expr {
        self.block_ending(ty, depth, |generator| generator.value(ty, depth - 1))
    }

    pub(super) fn block_ending(&mut self, ty: &Ty, depth: i32, last: impl FnOnce(&mut Self) -> Expr) -> Expr {
        self.block_from(ty, self.scope.locals.len(), depth, last)
    }

    /// A block that answers for the locals from `first` on: it records those that nothing has read.
    fn block_from(&mut self, ty: &Ty, first: usize, depth: i32, last: impl FnOnce(&mut Self) -> Expr) -> Expr {
        self.nested(|generator| {
            let least = u32::from(ty.is_unit() || depth > 2);
            let most = if generator.nodes_left > 0 { depth.clamp(1, 3) as u32 } else { least };
            let count = generator.rng.u32(least..=most);
            let mut statements: Vec<Expr> = (0..count).flat_map(|_| generator.statement(depth)).collect();
            if generator.scope.throws != 0 && depth > 1 && generator.chance(35) {
                statements.extend(generator.jump_if(1));
            }
            let last = last(generator);
            let last = generator.depend_on_unread(last, first);
            for local in generator.worth_recording(first) {
                statements.extend(generator.record(local, 1));
            }
            if !(matches!(last.op, Op::Build) && last.ty.is_unit()) {
                statements.push(last);
            }
            match &statements[..] {
                [only] if only.ty == *ty && !matches!(only.op, Op::Let { .. }) => only.clone(),
                _ => Expr::new(ty, Op::Block, statements),
            }
        })
    }

    /// Code with no log lets what it has not read bear on its value.
    fn depend_on_unread(&mut self, value: Expr, first: usize) -> Expr {
        let ty = &value.ty.clone();
        let locals = self.scope.locals[first..].iter().map(|local| Expr::local(&local.ty, local.name));
        let is_lost = |local: &Expr| local.root().is_some_and(|name| self.unread.contains(&name));
        let lost: Vec<Expr> =
            locals.filter(|local| is_lost(local) && self.abilities(&local.ty) & can::SHOW != 0).collect();
        if self.scope.log.is_some() || ty.is_unit() || lost.is_empty() {
            return value;
        }
        let text = Expr::new(&Ty::TEXT, Op::Build, lost);
        if *ty == Ty::TEXT {
            return text.binary(Operator::Add, value);
        }
        let length = Expr::new(&Ty::INT, Op::Member(member("len", &Ty::TEXT)), [text]);
        let condition = length.binary(Operator::Remainder, Expr::int(3)).binary(Operator::Greater, Expr::int(0));
        let other = self.unlike(&value, 0);
        Expr::new(ty, Op::If, [condition, value, other])
    }

    /// One way of an `if`, a `match` or a `try`.
    pub(super) fn branch(&mut self, ty: &Ty, first: usize, depth: i32) -> Expr {
        self.block_from(ty, first, depth, |g| g.jump_or(12, ty, |g| g.value(ty, depth)))
    }

    pub(super) fn branching(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        let first = self.scope.locals.len();
        Some(match self.rng.u32(..10) {
            0..3 => {
                let mut args = Vec::new();
                for _ in 0..self.one_of(&[1, 1, 1, 2]) {
                    args.extend([self.condition(depth - 1), self.branch(ty, first, depth - 1)]);
                }
                if !ty.is_unit() || self.chance(50) {
                    args.push(self.branch(ty, first, depth - 1));
                }
                Expr::new(ty, Op::If, args)
            }
            3..7 => self.matching(ty, depth),
            _ => self.attempting(ty, depth)?,
        })
    }

    fn attempting(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        let mut errors: Vec<usize> = (0..self.module.errors.len()).collect();
        self.rng.shuffle(&mut errors);
        errors.truncate(self.one_of(&[1, 1, 2]));
        errors.first()?;
        let body = self.nested(|generator| {
            errors.iter().for_each(|error| generator.scope.throws |= 1 << error);
            generator.block_ending(ty, depth.max(2), |generator| match generator.rng.u32(..4) {
                0 => generator.jump_or(100, ty, |generator| generator.value(ty, depth - 1)),
                1 | 2 => generator.new_call(ty, depth).unwrap_or_else(|| generator.value(ty, depth - 1)),
                _ => generator.value(ty, depth - 1),
            })
        });
        Some(self.catching(body, &errors, |generator, first| generator.branch(ty, first, depth - 2)))
    }

    fn catching(&mut self, body: Expr, errors: &[usize], handler: impl Fn(&mut Self, usize) -> Expr) -> Expr {
        let ty = body.ty.clone();
        let (mut catches, mut args) = (Vec::new(), vec![body]);
        for &error in errors {
            self.nested(|generator| {
                let first = generator.scope.locals.len();
                catches.push((generator.declare(&generator.module.errors[error].clone(), Mode::Value), error));
                args.push(handler(generator, first));
            });
        }
        Expr::new(&ty, Op::Try(catches), args)
    }

    /// Leaves by any way that is open here.
    pub(super) fn jump(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        let (in_loop, throws) = (u32::from(self.scope.in_loop), self.scope.throws);
        // An entry function returns its log.
        let log = self.scope.log.map(|log| Expr::local(&Ty::TEXT, log));
        let op = self.weighted([
            (30 * in_loop, Some(Op::Break)),
            (30 * in_loop, Some(Op::Continue)),
            (if throws == 0 { 0 } else { 70 }, Some(Op::Throw)),
            (if self.scope.result.is_some() { 30 } else { 4 * u32::from(log.is_some()) }, Some(Op::Return)),
            (1, Some(Op::Panic)),
            (15, None),
        ])??;
        let value = match (&op, self.scope.result.clone()) {
            (Op::Return, Some(result)) => Some(self.expression(&result, depth - 1)),
            (Op::Return, None) => log,
            (Op::Throw, _) => {
                let error =
                    self.weighted((0..self.module.errors.len()).map(|bit| (u32::from(throws >> bit & 1), bit)))?;
                Some(self.expression(&self.module.errors[error].clone(), depth - 1))
            }
            _ => None,
        };
        Some(Expr::new(ty, op, Vec::from_iter(value)))
    }

    pub(super) fn jump_if(&mut self, depth: i32) -> Option<Expr> {
        let jump = self.jump(&Ty::UNIT, depth)?;
        Some(Expr::statement(Op::If, [self.condition(depth - 1), jump]))
    }

    fn binding(&mut self, depth: i32) -> Expr {
        let ty = if self.chance(12) { self.function_type() } else { self.interesting_type(0) };
        let value = self.expression(&ty, depth);
        let mutable = self.chance(40);
        let mode = if mutable { Mode::Var } else { Mode::Value };
        if ty.head == Head::Tuple && !ty.is_unit() && self.chance(50) {
            let pattern = Pattern::Tuple(ty.args.iter().map(|part| self.sure_pattern(part, mode, 1)).collect());
            return Expr::statement(Op::Let { pattern, mutable }, [value]);
        }
        let name = match value.op {
            // `var x = x` hides the old one. The first local may be `self`.
            Op::Local(name) if mutable && name != self.scope.locals[0].name && self.chance(30) => name,
            _ => self.fresh(),
        };
        self.introduce(name, &ty, mode);
        value.bind(name, mutable)
    }

    /// A `var`, mostly of a type with something inside.
    pub(super) fn new_variable(&mut self) -> Expr {
        let mut ty = self.any_type();
        for _ in 0..2 {
            if self.steps(&ty).is_empty() && self.variants(&ty).is_none() {
                ty = self.any_type();
            }
        }
        let value = if self.chance(50) { self.construct(&ty, 1) } else { self.expression(&ty, 0) };
        self.focus = self.declare(&ty, Mode::Var);
        value.bind(self.focus, true)
    }

    /// Binds the result of a call, or now and then drops it.
    fn keep(&mut self, call: Expr) -> Expr {
        if call.ty.is_unit() || self.chance(10) {
            call.dropped()
        } else {
            let mutable = self.chance(25);
            let name = self.declare(&call.ty, if mutable { Mode::Var } else { Mode::Value });
            call.bind(name, mutable)
        }
    }

    /// A statement that changes a place, and binds nothing.
    pub(super) fn change(&mut self, depth: i32) -> Option<Expr> {
        let collection = self.path(Access::Change, &[], is_collection).filter(|_| self.chance(45));
        let path = collection.or_else(|| self.path(Access::Change, &[], |_| true))?;
        Some(self.change_at(&path, depth))
    }

    pub(super) fn change_at(&mut self, path: &Path, depth: i32) -> Expr {
        if self.chance(55)
            && let Some(call) = self.changing_call(path, depth)
        {
            let can_log = self.scope.log.is_some() && self.abilities(&call.ty) & can::SHOW != 0;
            return if !call.ty.is_unit() && can_log && self.chance(70) { self.log(call) } else { call.dropped() };
        }
        let place = self.follow(path, Access::Change, depth - 1);
        let (operator, value) = match self.chance(60).then(|| self.arithmetic(path.ty(), depth)).flatten() {
            Some((operator, right)) => (Some(operator), right),
            None => (None, self.unlike(&place, depth - 1)),
        };
        let value = self.or_leaving(value, depth - 1);
        self.unread.insert(path.root.name);
        Expr::statement(Op::Assign(operator), [place, value])
    }

    /// Takes a value out of a variable, then changes it there, or changes or replaces what held it.
    fn hold_and_change(&mut self, depth: i32) -> Option<Vec<Expr>> {
        let path = self.path(Access::Change, &[], |ty| !matches!(ty.head, Head::Bool | Head::Int(_)))?;
        let (held, changed) = match (self.rng.usize(..3), self.rng.bool()) {
            (by, true) => (path.shortened(by), path),
            (by, false) => (path.shortened(0), path.shortened(by)),
        };
        let value = self.follow(&held, Access::Read, depth - 1);
        let name = self.declare(held.ty(), Mode::Value);
        let change = self.change_at(&changed, depth);
        self.unread.insert(name);
        Some(vec![value.bind(name, false), change])
    }

    fn assign_each(&mut self, depth: i32) -> Option<Expr> {
        let first = self.path(Access::Change, &[], |_| true)?.root;
        let second = self.path(Access::Change, &[first.name], |_| true)?.root;
        let value = self.construct(&Ty::new(Head::Tuple, [first.ty, second.ty]), depth);
        self.unread.extend([first.name, second.name]);
        Some(Expr::statement(Op::AssignEach(vec![first.name, second.name]), [value]))
    }

    fn for_loop(&mut self, depth: i32) -> Expr {
        let collection = match self.rng.u32(..10) {
            0..5 => self.path(Access::Read, &[], is_collection).map(|path| self.follow(&path, Access::Read, 1)),
            5..7 => (0..4).find_map(|_| Some(self.any_type()).filter(is_collection)).map(|ty| self.expression(&ty, 2)),
            7 => {
                let text = self.expression(&Ty::TEXT, 1);
                let method = member(self.one_of(&["words", "chars", "lines"]), &Ty::TEXT);
                Some(Expr::new(&Ty::TEXT.list(), Op::Member(method), [text]))
            }
            _ => None,
        };
        let mut args = collection.map_or_else(|| self.range(), |collection| vec![collection]);
        let over = &args[0].ty;
        let element = match over.head {
            Head::Map => Ty::new(Head::Tuple, over.args.clone()),
            Head::Bytes => Ty::BYTE,
            _ => over.args.first().unwrap_or(over).clone(),
        };
        self.nested(|generator| {
            let first = generator.scope.locals.len();
            let pattern = generator.sure_pattern(&element, Mode::Value, 2);
            generator.scope.in_loop = true;
            args.push(generator.block_from(&Ty::UNIT, first, depth - 1, |_| Expr::UNIT));
            Expr::statement(Op::For(pattern), args)
        })
    }

    fn range(&mut self) -> Vec<Expr> {
        let ty = self.interesting_type(can::INTEGER);
        match ty.head {
            Head::Int(width) if self.chance(40) => {
                let from = self.integer(width);
                let to = (from + self.rng.i128(0..5)).min(width.most());
                [from, to].map(|n| Expr::literal(&ty, Literal::Int(n))).to_vec()
            }
            _ => vec![Expr::int(self.one_of(&[0, 0, -1, -2])), self.small(2)],
        }
    }

    fn while_loop(&mut self, depth: i32) -> Option<Vec<Expr>> {
        // Other code sees the counter as a plain binding, so only this loop changes it.
        let name = self.declare(&Ty::INT, Mode::Value);
        let counter = Expr::local(&Ty::INT, name);
        let mut goes_on = counter.clone().binary(Operator::Less, Expr::int(self.rng.i128(1..5)));
        let mut body = vec![Expr::statement(Op::Assign(Some(Operator::Add)), [counter, Expr::int(1)])];
        self.nested(|generator| {
            generator.scope.in_loop = false;
            if generator.chance(30) {
                goes_on = goes_on.binary(Operator::And, generator.condition(1));
            }
            if generator.chance(35) {
                let is_done = Expr::new(&Ty::BOOL, Op::Not, [std::mem::replace(&mut goes_on, Expr::bool(true))]);
                body.insert(0, Expr::statement(Op::If, [is_done, Expr::statement(Op::Break, [])]));
            }
            generator.scope.in_loop = true;
            match generator.block(&Ty::UNIT, depth - 1) {
                Expr { op: Op::Block, args, .. } => body.extend(args),
                only => body.push(only),
            }
            let repeat = Expr::statement(Op::While, [goes_on, Expr::statement(Op::Block, body)]);
            Some(vec![Expr::int(0).bind(name, true), repeat])
        })
    }

    fn look(&mut self, depth: i32) -> Option<Vec<Expr>> {
        self.scope.log?;
        let ty = self.interesting_type(0);
        let value = self.expression(&ty, depth);
        Some(self.record(value, 1))
    }

    /// The locals from `first` on that nothing has read, and a few that something has. To record them all would
    /// keep every value alive, and then none would be moved or changed in place.
    pub(super) fn worth_recording(&mut self, first: usize) -> Vec<Expr> {
        let locals = self.scope.locals[first..].iter().filter(|_| self.scope.log.is_some());
        let chosen = locals.filter(|local| self.unread.remove(&local.name) || self.rng.u32(..100) < 15);
        chosen.map(|local| Expr::local(&local.ty, local.name)).collect()
    }

    fn log(&mut self, value: Expr) -> Expr {
        let log = Expr::local(&Ty::TEXT, self.scope.log.expect("only code with a log records"));
        Expr::statement(
            Op::Assign(Some(Operator::Add)),
            [log, Expr::new(&Ty::TEXT, Op::Build, [value, Expr::text(";")])],
        )
    }

    /// Adds a value to the log: its text, or where it holds functions, what they return.
    pub(super) fn record(&mut self, value: Expr, depth: i32) -> Vec<Expr> {
        if self.abilities(&value.ty) & can::SHOW != 0 {
            return vec![self.log(value)];
        }
        let ty = value.ty.clone();
        let part = |generator: &mut Self, ty: &Ty| {
            let name = generator.fresh();
            (Pattern::Bind(name), generator.record(Expr::local(ty, name), depth - 1))
        };
        match (ty.head, self.variants(&ty)) {
            _ if depth < 0 => Vec::new(),
            (Head::Function(throws), _) => {
                let call = self.call_value(value, 0);
                let body = self.record(call, depth - 1);
                if throws == 0 {
                    return body;
                }
                let errors: Vec<usize> = (0..self.module.errors.len()).filter(|bit| throws >> bit & 1 == 1).collect();
                vec![self.catching(Expr::statement(Op::Block, body), &errors, |g, _| g.log(Expr::text("threw")))]
            }
            (Head::List | Head::Map, _) => {
                let (element, body) = part(self, &ty.args[ty.args.len() - 1]);
                let pattern = if ty.head == Head::Map { Pattern::Tuple(vec![Pattern::Any, element]) } else { element };
                vec![Expr::statement(Op::For(pattern), [value, Expr::statement(Op::Block, body)])]
            }
            (_, Some((id, count))) => {
                let (mut patterns, mut args) = (Vec::new(), vec![value]);
                for variant in 0..count {
                    let fields = self.module.fields(&ty, variant);
                    let (parts, bodies): (_, Vec<_>) = fields.iter().map(|field| part(self, field)).unzip();
                    patterns.push(Pattern::Variant(id, variant, parts));
                    args.extend([Expr::bool(true), Expr::statement(Op::Block, bodies.concat())]);
                }
                vec![Expr::statement(Op::Match(patterns), args)]
            }
            _ => {
                let name = self.fresh();
                let fields = self.steps(&ty).into_iter().enumerate().flat_map(|(position, (_, field))| {
                    self.record(Expr::new(&field, Op::Field(position), [Expr::local(&ty, name)]), depth - 1)
                });
                std::iter::once(value.bind(name, false)).chain(fields).collect()
            }
        }
    }
}

fn is_collection(ty: &Ty) -> bool {
    matches!(ty.head, Head::List | Head::Map | Head::Set | Head::Bytes)
}
