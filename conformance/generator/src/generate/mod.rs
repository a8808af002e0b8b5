//! Makes well-typed programs from a seed.
//!
//! An entry function grows one statement at a time, and each is tried in the evaluator before it is kept. So code
//! can index freely and work at the edges of its integers, and still most programs run to their end.

mod calls;
mod expressions;
mod guards;
mod members;
mod moves;
mod patterns;
mod places;
mod statements;
mod universe;

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use fastrand::Rng;

use crate::evaluate::{self, Frame, Stop, Trial};
use crate::tree::{Expr, Function, Home, Input, Mode, Module, Name, Op, Program, Signature};
use crate::types::{Abilities, Throws, Ty, Width};
pub use members::Member;

/// About how many nodes a program has, with the helpers made for it.
const PROGRAM_NODES: usize = 130;
/// A larger statement would leave no room for others to work on what it did.
const LARGEST_STATEMENT: usize = 160;
/// How many nodes one statement of an entry function may make before all that is left become leaves.
const STATEMENT_NODES: i32 = 24;
const INPUTS: usize = 4;
const WORDS: [&str; 10] = ["", "a", "b", "a", "b a", "12", "é😀", "q\"\\\n", " ab,b ", "longer than sixteen bytes"];

/// A module of that many programs.
pub fn module(seed: u64, programs: usize) -> Module {
    let mut generator = Generator { rng: Rng::with_seed(seed), ..Generator::default() };
    generator.universe();
    while generator.module.programs.len() < programs {
        generator.program();
    }
    generator.module
}

#[derive(Default)]
struct Generator {
    rng: Rng,
    module: Module,
    /// The types that this module's programs use.
    types: Vec<Ty>,
    /// Those that implement the trait.
    measured: Vec<Ty>,
    /// For each of `types` that is costly to write out, a function that makes one from an `int`.
    makers: HashMap<Ty, usize>,
    /// The functions that are finished, and so can be called without a cycle.
    callable: Vec<usize>,
    routes: HashMap<Ty, Rc<[places::Route]>>,
    scope: Scope,
    names: Name,
    /// Locals that were written and not read since. Each is recorded before it goes out of scope.
    unread: HashSet<Name>,
    /// The local used last. It is the likeliest to be used next, so that reads and changes of one value collide.
    focus: Name,
    nodes_left: i32,
    /// Whether this program is mostly about numbers.
    is_numeric: bool,
}

/// What the code being made may refer to and do.
#[derive(Clone, Default)]
struct Scope {
    locals: Vec<Local>,
    /// The type that `return` takes.
    result: Option<Ty>,
    throws: Throws,
    in_loop: bool,
    log: Option<Name>,
    bounds: Vec<Abilities>,
    /// Types made of the type parameters.
    types: Vec<Ty>,
    /// How many more levels of helpers may be made from here.
    helpers_left: u32,
}

#[derive(Clone)]
struct Local {
    name: Name,
    ty: Ty,
    mode: Mode,
}

impl Generator {
    fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> Option<T> {
        self.rng.choice(choices).cloned()
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        self.pick(choices).expect("there is a choice")
    }

    fn weighted<T>(&mut self, choices: impl IntoIterator<Item = (u32, T)>) -> Option<T> {
        let mut total = 0;
        choices.into_iter().filter(|choice| choice.0 > 0).fold(None, |kept, (weight, choice)| {
            total += weight;
            if self.rng.u32(..total) < weight { Some(choice) } else { kept }
        })
    }

    fn fresh(&mut self) -> Name {
        self.names += 1;
        self.names
    }

    fn declare(&mut self, ty: &Ty, mode: Mode) -> Name {
        let name = self.fresh();
        self.introduce(name, ty, mode);
        name
    }

    fn introduce(&mut self, name: Name, ty: &Ty, mode: Mode) {
        if mode == Mode::Log {
            self.scope.log = Some(name);
        } else {
            self.scope.locals.push(Local { name, ty: ty.clone(), mode });
            self.unread.insert(name);
        }
    }

    /// Forgets the locals declared inside, and any change to what is allowed.
    fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let Scope { throws, in_loop, .. } = self.scope;
        let locals = self.scope.locals.len();
        let made = inside(self);
        self.scope.locals.truncate(locals);
        (self.scope.throws, self.scope.in_loop) = (throws, in_loop);
        made
    }

    fn within<T>(&mut self, scope: Scope, inside: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.scope, scope);
        let made = inside(self);
        self.scope = outer;
        made
    }

    fn input(&mut self) -> Input {
        (self.rng.i64(0..4), self.integer(Width::INT) as i64, self.one_of(&WORDS).into())
    }

    fn program(&mut self) {
        self.scope = Scope { helpers_left: 2, ..Scope::default() };
        let parameters = [Ty::INT, Ty::INT, Ty::TEXT].map(|ty| (Mode::Value, ty)).to_vec();
        let names: Vec<Name> = parameters.iter().map(|(mode, ty)| self.declare(ty, *mode)).collect();
        self.unread.clear();
        let input = self.input();
        let mut frame: Frame = names.iter().copied().zip(evaluate::arguments(&input)).collect();
        let log = self.declare(&Ty::TEXT, Mode::Log);
        let mut body = vec![Expr::text("").bind(log, true)];
        frame.push((log, evaluate::Value::text("")));

        let may_fault = self.chance(8);
        self.is_numeric = self.chance(20);
        let mut size = 0;
        while size < PROGRAM_NODES {
            let (is_opening, first_new) = (body.len() < 3, self.module.functions.len());
            let made = self.attempt(&mut frame, may_fault && size > PROGRAM_NODES / 2, |generator| {
                if is_opening { vec![generator.new_variable()] } else { generator.statement(3) }
            });
            size += self.size_with_helpers(&made, first_new) / if is_opening { 4 } else { 1 };
            body.extend(made);
        }
        for local in self.worth_recording(0) {
            body.extend(self.attempt(&mut frame, false, |generator| generator.record(local, 2)));
        }
        body.push(Expr::local(&Ty::TEXT, log));

        let entry = self.module.functions.len();
        let signature = Signature { bounds: Vec::new(), parameters, result: Ty::TEXT, throws: 0 };
        let body = Expr::new(&Ty::TEXT, Op::Block, body);
        self.module.functions.push(Function { home: Home::Free, signature, names, body });
        if evaluate::outcome(&self.module, entry, &input).is_some() {
            let inputs = std::iter::once(input).chain((1..INPUTS).map(|_| self.input())).collect();
            self.module.programs.push(Program { entry, inputs });
        }
    }

    fn with_helpers<'a>(&'a self, statements: &'a [Expr], first_helper: usize) -> impl Iterator<Item = &'a Expr> {
        statements.iter().chain(self.module.functions[first_helper..].iter().map(|function| &function.body))
    }

    fn size_with_helpers(&self, statements: &[Expr], first_helper: usize) -> usize {
        self.with_helpers(statements, first_helper).map(Expr::size).sum()
    }

    /// Code that never runs takes as long to compile, and shows nothing.
    fn mostly_ran(&self, statements: &[Expr], first_helper: usize, trial: &Trial) -> bool {
        fn skipped(expr: &Expr, trial: &Trial) -> usize {
            // A place is not evaluated as a whole, and a closure may be called later.
            let is_place = expr.root().is_some();
            match expr.op {
                _ if !is_place && trial.reached.binary_search(&std::ptr::from_ref(expr)).is_err() => expr.size(),
                Op::Closure(_) => 0,
                _ => expr.args.iter().map(|arg| skipped(arg, trial)).sum(),
            }
        }
        let skipped: usize = self.with_helpers(statements, first_helper).map(|expr| skipped(expr, trial)).sum();
        skipped * 2 <= self.size_with_helpers(statements, first_helper)
    }

    /// Makes statements, and keeps them only if most of them runs from `frame`, to the end, or fault where that is wanted.
    fn attempt(&mut self, frame: &mut Frame, may_fault: bool, make: impl FnOnce(&mut Self) -> Vec<Expr>) -> Vec<Expr> {
        let (locals, functions, unread) = (self.scope.locals.len(), self.module.functions.len(), self.unread.clone());
        self.nodes_left = STATEMENT_NODES;
        let made = make(self);
        let is_modest = self.size_with_helpers(&made, functions) <= LARGEST_STATEMENT;
        match evaluate::trial(&self.module, frame, &made) {
            Ok(trial) if is_modest && self.mostly_ran(&made, functions, &trial) || self.chance(8) => {
                *frame = trial.frame
            }
            Err(Stop::Fault(_)) if may_fault => self.scope.locals.truncate(locals),
            _ => {
                self.scope.locals.truncate(locals);
                self.module.functions.truncate(functions);
                self.callable.retain(|&id| id < functions);
                self.unread = unread;
                return Vec::new();
            }
        }
        made
    }
}
