//! Finds the reads of a place that is sure to be assigned before anything looks at it again, as in
//! `m[k] = (m.get(k) or []) + [x]`. Such a read moves the value out, so that it has one holder and changes in place.

use foldhash::HashSet;

use super::function::{Flow, FunctionLowerer};
use super::layout::Form;
use super::{Lowerer, Source};
use crate::check::tree::{Argument, Arm, Body, Expr, ExprKind, LocalId, PatternKind};
use crate::ir::{FuncId, Kind, Operand, Operands};
use crate::resolve::program::{FunctionId, Program, Role};
use crate::resolve::types::Ty;

/// How many different places of one body are followed, each with a walk of all of it.
const MOST_PLACES: usize = 32;
/// How many expressions are looked at, for each field of a new struct, to find the one that it is made from.
const MOST_SEARCHED: usize = 8;

#[derive(Default)]
pub(super) struct Moves {
    searched: HashSet<FunctionId>,
    reads: HashSet<*const Expr>,
    /// Boxes whose fields have all been read, with those.
    originals: Vec<(Ty, Operand, Vec<Operands>)>,
}

impl Lowerer<'_> {
    /// Looks through the body of a user's function that is about to be lowered.
    pub(super) fn find_moves(&mut self, id: FuncId) {
        let (Some(Source::Function(context)), program) = (&self.instances[id.index()].source, self.program) else {
            return;
        };
        let def = program.function(context.function);
        let Some(body) = def.body.get().filter(|_| !program.is_library(def.module)) else { return };
        let Some(moves) = &mut self.moves else { return };
        if body.writes.is_empty() || !moves.searched.insert(context.function) {
            return;
        }
        for code in body.closures.iter().map(|closure| &closure.value).chain([&body.value]) {
            let mut targets = Vec::new();
            find_targets(program, code, &mut targets);
            for target in targets {
                let mut keys = Vec::new();
                target.keys().for_each(|key| find_locals(key, &mut keys));
                let mut search = Search { program, body, target, keys, key_changes: 0, found: Vec::new() };
                search.walk(code, false);
                moves.reads.extend(search.found);
            }
        }
    }
}

impl<'a> FunctionLowerer<'_, 'a> {
    pub fn is_moved(&mut self, read: &Expr) -> bool {
        self.cx.moves.as_ref().is_some_and(|moves| moves.reads.contains(&std::ptr::from_ref(read)))
            && self.layout_of(&read.ty).kinds().any(Kind::is_ref)
    }

    /// Gives the value, and leaves a blank in its place.
    pub fn move_out(&mut self, read: &'a Expr) -> Flow {
        let (container, key) = got(self.cx.program, read).unzip();
        let place = self.place(container.unwrap_or(read))?;
        let key = key.map_or(Some(Operands::new()), |key| self.expr(key))?;
        self.at(read.span);
        let (mut words, opened) = self.open(place);
        let left = match container {
            Some(container) => {
                let count = words.len();
                words = self.method(&self.concrete(&container.ty), "move_out", &[&words[..], &key].concat());
                words.drain(words.len() - count..).collect()
            }
            None => self.blank(&self.concrete(&read.ty)),
        };
        self.close(opened, left);
        Some(words)
    }

    /// Starts a boxed struct that is made from the fields of another of its type. Reading them all first lets that one
    /// go before any is changed. Says whether there is one.
    pub fn open_original(&mut self, construct: &Expr) -> bool {
        let ty = self.concrete(&construct.ty);
        if self.cx.moves.is_none() || self.cx.program.is_sum(&ty) || !matches!(self.layout(&ty).form, Form::Boxed(_)) {
            return false;
        }
        let (mut waiting, mut boxes) = (construct.parts(), Vec::new());
        for _ in 0..MOST_SEARCHED * waiting.len() {
            let Some(expr) = waiting.pop() else { break };
            match expr.kind {
                ExprKind::Local(local) if self.concrete(&expr.ty) == ty => {
                    boxes.extend(self.locals.get(&local).map(|words| words[0]))
                }
                _ => waiting.append(&mut expr.parts()),
            }
        }
        let Some(original) = boxes.pop().filter(|original| original.value().is_some()) else { return false };
        let fields = self.fields(&ty, &[original], 0);
        self.cx.moves.iter_mut().for_each(|moves| moves.originals.push((ty.clone(), original, fields.clone())));
        true
    }

    pub fn close_original(&mut self, has_opened: bool) {
        self.cx.moves.as_mut().filter(|_| has_opened).and_then(|moves| moves.originals.pop());
    }

    pub fn read_already(&self, ty: &Ty, words: &[Operand], position: u32) -> Option<Operands> {
        let (.., fields) =
            self.cx.moves.as_ref()?.originals.last().filter(|(of, original, _)| words == [*original] && of == ty)?;
        fields.get(position as usize).cloned()
    }
}

/// A variable, and the steps into it.
struct Path<'a> {
    root: LocalId,
    steps: Vec<Step<'a>>,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(u32),
    Key(&'a Expr),
}

impl<'a> Path<'a> {
    fn of(expr: &'a Expr) -> Option<Path<'a>> {
        let step = match &expr.kind {
            ExprKind::Local(root) => return Some(Path { root: *root, steps: Vec::new() }),
            ExprKind::Field(_, position) => Step::Field(*position),
            ExprKind::Index(_, key) => Step::Key(key),
            _ => return None,
        };
        Some(Path::of(expr.base()?)?.then(step))
    }

    fn then(mut self, step: Step<'a>) -> Path<'a> {
        self.steps.push(step);
        self
    }

    fn keys(&self) -> impl DoubleEndedIterator<Item = &'a Expr> {
        self.steps.iter().filter_map(|step| if let Step::Key(key) = step { Some(*key) } else { None })
    }

    /// Whether it is surely that place or a part of it, as long as no variable of a key changes.
    fn is_within(&self, other: &Path, program: &Program) -> bool {
        let is_same_step = |steps| match steps {
            (&Step::Field(a), &Step::Field(b)) => a == b,
            (&Step::Key(a), &Step::Key(b)) => is_same(program, a, b),
            _ => false,
        };
        self.root == other.root
            && self.steps.len() >= other.steps.len()
            && self.steps.iter().zip(&other.steps).all(is_same_step)
            && self.keys().all(|key| is_same(program, key, key))
    }

    fn may_overlap(&self, other: &Path) -> bool {
        let is_apart = |steps| matches!(steps, (&Step::Field(a), &Step::Field(b)) if a != b);
        self.root == other.root && !self.steps.iter().zip(&other.steps).any(is_apart)
    }
}

/// The name and the arguments of a call of a list's or a map's own method.
fn collection_call<'a>(program: &'a Program, expr: &'a Expr) -> Option<(&'a str, &'a [Argument])> {
    let ExprKind::Call(id, _, arguments) = &expr.kind else { return None };
    let (def, known) = (program.function(*id), &program.known);
    let is_collection = def.self_ty.as_ref().is_some_and(|ty| ty.is(known.list) || ty.is(known.map));
    (is_collection && program.is_library(def.module)).then(|| (def.name(), &arguments[..]))
}

/// The two sides of `container.get(key)`.
fn got<'a>(program: &'a Program, expr: &'a Expr) -> Option<(&'a Expr, &'a Expr)> {
    let Some(("get", [container, key])) = collection_call(program, expr) else { return None };
    Some((container.expr(), key.expr()))
}

/// Whether both are the same function of their variables, and change nothing.
fn is_same(program: &Program, a: &Expr, b: &Expr) -> bool {
    use ExprKind::*;
    let is_alike = match (&a.kind, &b.kind) {
        (Bool(a), Bool(b)) => a == b,
        (Integer(a), Integer(b)) => a == b,
        (Text(a), Text(b)) => a == b,
        (Local(a), Local(b)) => a == b,
        (Field(_, a), Field(_, b)) => a == b,
        (Binary(a, ..), Binary(b, ..)) => a == b,
        (Construct(a, first), Construct(b, second)) => {
            a == b && first.iter().map(|it| it.0).eq(second.iter().map(|it| it.0))
        }
        (Call(a, types, arguments), Call(b, ..)) => {
            let def = program.function(*a);
            let is_pure = program.is_library(def.module) && !def.is_action() && def.effects == Default::default();
            // A number's type may be settled by the context, and not by the variables.
            a == b
                && is_pure
                && arguments.iter().all(|it| matches!(it, Argument::Value(_)))
                && (types.is_empty() || def.name() == "len")
        }
        (Index(..), Index(..)) | (Negate(_), Negate(_)) | (Interpolation(_), Interpolation(_)) => true,
        _ => false,
    };
    is_alike && {
        let (first, second) = (a.parts(), b.parts());
        first.len() == second.len() && first.iter().zip(&second).all(|(a, b)| is_same(program, a, b))
    }
}

fn find_locals(expr: &Expr, found: &mut Vec<LocalId>) {
    if let ExprKind::Local(local) = expr.kind {
        found.push(local);
    }
    expr.parts().into_iter().for_each(|part| find_locals(part, found));
}

/// The places that are assigned, but for whole variables: those are moved at their last use in any case.
fn find_targets<'a>(program: &Program, expr: &'a Expr, found: &mut Vec<Path<'a>>) {
    if let ExprKind::Assign(place, None, _) = &expr.kind
        && found.len() < MOST_PLACES
        && let Some(path) = Path::of(place).filter(|path| !path.steps.is_empty() && path.is_within(path, program))
        && !found.iter().any(|other| other.steps.len() == path.steps.len() && other.is_within(&path, program))
    {
        found.push(path);
    }
    expr.parts().into_iter().for_each(|part| find_targets(program, part, found));
}

/// What some code does with the value that is in the place before it. The worst way through it counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Overwrites,
    Ignores,
    /// It may `break` or `continue`.
    Leaves,
    /// It may read it, or change which place is meant, or throw or return with the value still in place.
    Needs,
}

impl Fate {
    fn then(self, later: Fate) -> Fate {
        match self {
            Fate::Ignores => later,
            Fate::Leaves => later.max(self),
            _ => self,
        }
    }

    /// Whether the value is spent before this code, given whether it is after.
    fn spends(self, is_spent: bool) -> bool {
        self == Fate::Overwrites || self == Fate::Ignores && is_spent
    }
}

/// Follows one place backward through a body. Its value is *spent* where it will be overwritten unread.
struct Search<'a> {
    program: &'a Program,
    body: &'a Body,
    target: Path<'a>,
    /// The variables in the target's keys, and how many changes to them have been met.
    keys: Vec<LocalId>,
    key_changes: usize,
    found: Vec<*const Expr>,
}

impl<'a> Search<'a> {
    /// These in order, and then something with that fate.
    fn sequence(&mut self, exprs: impl DoubleEndedIterator<Item = &'a Expr>, last: Fate, is_spent: bool) -> Fate {
        exprs.rfold(last, |later, expr| self.walk(expr, later.spends(is_spent)).then(later))
    }

    /// Code that may not run. A move in it needs its assignment there too, since lowering joins only the variables
    /// that the source changes.
    fn optional(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Fate {
        exprs.into_iter().map(|expr| self.walk(expr, false)).fold(Fate::Ignores, Fate::max)
    }

    fn walk(&mut self, expr: &'a Expr, is_spent: bool) -> Fate {
        use ExprKind::*;
        if let Some(fate) = self.read(expr, is_spent, is_spent) {
            return fate;
        }
        let last = match &expr.kind {
            Break | Continue => Fate::Leaves,
            Return(_) | Throw(_) | PassFault(_) => Fate::Needs,
            Closure(index) if self.body.closures[*index as usize].captures.contains(&self.target.root) => Fate::Needs,
            Entry(parts) => self.change(&parts[0]),
            Call(id, _, arguments) => {
                let places =
                    arguments.iter().filter_map(|it| if let Argument::Var(place) = it { Some(place) } else { None });
                let throws = if self.may_throw(*id, arguments) { Fate::Needs } else { Fate::Ignores };
                places.map(|place| self.change(place)).fold(throws, Fate::max)
            }
            Apply(function, _) if !self.is_quiet(function) => Fate::Needs,
            Assign(place, operator, value) => {
                match Path::of(place).filter(|path| operator.is_none() && self.is_target(path)) {
                    Some(path) => return self.assignment(&path, value),
                    None => self.change(place),
                }
            }
            If(branches, otherwise) => {
                let conditions = self.optional(branches.iter().map(|(condition, _)| condition));
                let bodies = branches.iter().map(|(_, body)| body).chain([&**otherwise]);
                return conditions.then(bodies.map(|body| self.walk(body, false)).fold(Fate::Overwrites, Fate::max));
            }
            Match(subject, arms) => return self.matching(subject, arms, is_spent),
            Try(..) => return self.optional(expr.parts()),
            While(..) | For(..) => {
                let mut before = expr.parts();
                let repeated = before.split_off(if matches!(expr.kind, For(..)) { before.len() - 1 } else { 0 });
                let last = if self.optional(repeated) == Fate::Needs { Fate::Needs } else { Fate::Ignores };
                return self.sequence(before.into_iter(), last, is_spent);
            }
            _ => Fate::Ignores,
        };
        self.sequence(expr.parts().into_iter(), last, is_spent)
    }

    fn is_target(&self, path: &Path) -> bool {
        path.steps.len() == self.target.steps.len() && path.is_within(&self.target, self.program)
    }

    /// None unless it reads a place. `may_move` is whether the value is spent if there is one to read.
    fn read(&mut self, expr: &'a Expr, may_move: bool, is_spent: bool) -> Option<Fate> {
        let (path, is_length) = match collection_call(self.program, expr) {
            Some(("get", [container, key])) => (Path::of(container.expr())?.then(Step::Key(key.expr())), false),
            Some(("len" | "is_empty", [container])) => (Path::of(container.expr())?, true),
            _ => (Path::of(expr)?, false),
        };
        let overlaps = path.may_overlap(&self.target) && !(is_length && path.steps.len() < self.target.steps.len());
        if may_move && !is_length && path.is_within(&self.target, self.program) {
            self.found.push(expr);
        }
        Some(self.sequence(path.keys(), if overlaps { Fate::Needs } else { Fate::Ignores }, is_spent))
    }

    fn assignment(&mut self, path: &Path<'a>, value: &'a Expr) -> Fate {
        let (found, key_changes) = (self.found.len(), self.key_changes);
        let mut fate = self.walk(value, true).then(Fate::Overwrites);
        // The keys are worked out before the value, so it may be another place that is assigned.
        if self.key_changes != key_changes {
            self.found.truncate(found);
            fate = Fate::Needs;
        }
        self.key_changes += usize::from(self.keys.contains(&path.root));
        self.sequence(path.keys(), fate, false)
    }

    /// Of the change itself, which comes after all that is evaluated for it.
    fn change(&mut self, place: &'a Expr) -> Fate {
        let ExprKind::Local(root) = place.root().kind else { return Fate::Needs };
        let is_key = self.keys.contains(&root);
        self.key_changes += usize::from(is_key);
        let known = std::iter::successors(Some(place), |place| place.base()).find_map(Path::of);
        if is_key || known.is_none_or(|path| path.may_overlap(&self.target)) { Fate::Needs } else { Fate::Ignores }
    }

    fn matching(&mut self, subject: &'a Expr, arms: &'a [Arm], is_spent: bool) -> Fate {
        // A `get` that gives `None` has moved nothing.
        let (mut all, mut if_some, mut has_some) = (Fate::Overwrites, Fate::Overwrites, true);
        let guards = self.optional(arms.iter().filter_map(|arm| arm.guard.as_ref()));
        for arm in arms {
            let fate = guards.then(self.walk(&arm.value, false));
            all = all.max(fate);
            if has_some && !matches!(arm.pattern.kind, PatternKind::Variant(0, _)) {
                if_some = if_some.max(fate);
            }
            let takes_any = |parts: &[_]| {
                matches!(parts, [crate::check::tree::Pattern { kind: PatternKind::Any | PatternKind::Bind(_), .. }])
            };
            has_some &= !(arm.guard.is_none()
                && matches!(&arm.pattern.kind, PatternKind::Variant(1, parts) if takes_any(parts)));
        }
        let got =
            got(self.program, subject).and_then(|_| self.read(subject, if_some.spends(is_spent), all.spends(is_spent)));
        got.unwrap_or_else(|| self.walk(subject, all.spends(is_spent))).then(all)
    }

    fn may_throw(&self, id: FunctionId, arguments: &[Argument]) -> bool {
        let def = self.program.function(id);
        let mut passed = arguments.iter().zip(&def.params).filter(|(_, param)| param.ty.passes_effects());
        !matches!(def.role, Role::Free | Role::Method(_) | Role::TraitMethod(_) | Role::Helper(_) | Role::FieldDefault)
            || !def.effects.throws.is_empty()
            || passed.any(|(function, _)| !self.is_quiet(function.expr()))
    }

    /// Whether a call of that function value cannot throw.
    fn is_quiet(&self, function: &Expr) -> bool {
        if let ExprKind::Closure(index) = function.kind {
            let closure = &self.body.closures[index as usize];
            return !closure.throws && !closure.passes;
        }
        let declared = if let ExprKind::Local(local) = function.kind {
            &self.body.locals[local.0 as usize].ty
        } else {
            &function.ty
        };
        let ty = declared.solved_by(&self.body.solved);
        ty.as_function().is_some_and(|function| function.effects.throws.is_empty() && !function.effects.passes)
    }
}
