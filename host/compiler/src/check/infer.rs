//! Type variables and unification.

use crate::resolve::program::{Generic, Known};
use crate::resolve::types::{Head, MAX_TYPE_SIZE, Ty};

/// What a variable may become, and what it does become if nothing decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Leaning {
    None,
    /// `()`, unless a binding's type holds it: the elements of a lone `[]`.
    Unit,
    /// `()`, even in a binding: the result of a closure that never returns.
    Diverging,
    Integer,
    Float,
}

#[derive(Clone)]
enum State {
    Open(Leaning),
    Solved(Ty),
}

pub(super) struct Inference {
    vars: Vec<State>,
    /// What to put back if a unification fails half-way.
    undo: Vec<(u32, State)>,
    known: Known,
    pub generics: Vec<Generic>,
    /// Some type grew past [`MAX_TYPE_SIZE`].
    pub overflowed: bool,
}

impl Inference {
    pub fn new(known: Known, generics: Vec<Generic>) -> Inference {
        Inference { vars: Vec::new(), undo: Vec::new(), known, generics, overflowed: false }
    }

    pub fn fresh(&mut self, leaning: Leaning) -> Ty {
        self.vars.push(State::Open(leaning));
        Ty::Var(self.vars.len() as u32 - 1)
    }

    pub fn fresh_many(&mut self, count: usize, leaning: Leaning) -> Vec<Ty> {
        (0..count).map(|_| self.fresh(leaning)).collect()
    }

    /// The type with its outermost variable replaced, if that is solved.
    pub fn shallow(&mut self, ty: &Ty) -> Ty {
        let mut found = ty;
        while let Ty::Var(var) = found
            && let State::Solved(next) = &self.vars[*var as usize]
        {
            found = next;
        }
        let found = found.clone();
        // Shortens the chain for next time, unless a unification that may be undone is under way.
        let mut at = ty.clone();
        while let Ty::Var(var) = at
            && self.undo.is_empty()
            && let State::Solved(next) = &mut self.vars[var as usize]
        {
            at = std::mem::replace(next, found.clone());
        }
        found
    }

    pub fn leaning(&mut self, ty: &Ty) -> Option<Leaning> {
        let Ty::Var(var) = self.shallow(ty) else { return None };
        if let State::Open(leaning) = self.vars[var as usize] { Some(leaning) } else { None }
    }

    /// The type with every solved variable replaced.
    pub fn deep(&mut self, ty: &Ty) -> Ty {
        let mut fuel = MAX_TYPE_SIZE;
        let whole = self.deep_within(ty, &mut fuel);
        self.overflowed |= fuel == 0;
        if fuel == 0 { Ty::Error } else { whole }
    }

    fn deep_within(&mut self, ty: &Ty, fuel: &mut u32) -> Ty {
        let ty = self.shallow(ty);
        let is_done = !ty.has_vars() || *fuel == 0;
        *fuel = fuel.saturating_sub(if is_done { ty.size() } else { 1 });
        if is_done { ty } else { ty.map_args(|arg| self.deep_within(arg, fuel)) }
    }

    /// Gives the open variables in a type, of at least that leaning, what they lean to.
    pub fn settle(&mut self, ty: &Ty, least: Leaning) -> Ty {
        let whole = self.deep(ty);
        if !whole.has_vars() {
            return whole;
        }
        whole.any(&mut |part| {
            if let Ty::Var(var) = part {
                self.settle_var(*var, least);
            }
            false
        });
        self.deep(&whole)
    }

    pub fn settle_all(&mut self, least: Leaning) {
        (0..self.vars.len() as u32).for_each(|var| self.settle_var(var, least));
    }

    fn settle_var(&mut self, var: u32, least: Leaning) {
        if let State::Open(leaning) = self.vars[var as usize]
            && leaning >= least
        {
            self.vars[var as usize] = State::Solved(leaning.default());
        }
    }

    /// The type as a message should show it: a number whose type is open is an `int` or a `float`.
    pub fn for_show(&mut self, ty: &Ty) -> Ty {
        match self.leaning(ty) {
            Some(leaning) if leaning >= Leaning::Integer => leaning.default(),
            _ => self.deep(ty).map_args(|arg| self.for_show(arg)),
        }
    }

    pub fn solution(&mut self) -> Vec<Ty> {
        (0..self.vars.len() as u32).map(|var| self.deep(&Ty::Var(var))).collect()
    }

    /// Makes two types the same, or changes nothing.
    pub fn unify(&mut self, a: &Ty, b: &Ty) -> bool {
        let mut fuel = 2 * MAX_TYPE_SIZE;
        let (a, b) = (self.shallow(a), self.shallow(b));
        let same = self.unify_within(&a, &b, &mut fuel);
        self.overflowed |= fuel == 0;
        while let Some((var, state)) = self.undo.pop() {
            if !same {
                self.vars[var as usize] = state;
            }
        }
        same || fuel == 0
    }

    fn unify_within(&mut self, a: &Ty, b: &Ty, fuel: &mut u32) -> bool {
        *fuel = fuel.saturating_sub(1);
        match (self.shallow(a), self.shallow(b)) {
            _ if *fuel == 0 => false,
            (a, b) if a == b => true,
            (Ty::Error, _) | (_, Ty::Error) => true,
            (Ty::Var(a), Ty::Var(b)) => self.join(a.max(b), a.min(b)),
            (Ty::Var(var), ty) | (ty, Ty::Var(var)) => self.solve(var, &ty),
            (Ty::Node(a), Ty::Node(b)) if a.head == b.head && a.args.len() == b.args.len() => {
                let in_order =
                    if let Head::Function { params, .. } = a.head { params as usize + 1 } else { a.args.len() };
                let (a_throws, b_throws) = (&a.args[in_order..], &b.args[in_order..]);
                // Throws are a set.
                let b_throws_sorted =
                    a_throws.iter().zip(b_throws).map(|(x, y)| b_throws.iter().find(|y| *y == x).unwrap_or(y));
                let b_args: Vec<&Ty> = b.args[..in_order].iter().chain(b_throws_sorted).collect();
                b_throws.iter().all(|thrown| b_args[in_order..].contains(&thrown))
                    && a.args.iter().zip(b_args).all(|(a, b)| self.unify_within(a, b, fuel))
            }
            _ => false,
        }
    }

    fn join(&mut self, newer: u32, older: u32) -> bool {
        let (State::Open(a), State::Open(b)) = (&self.vars[newer as usize], &self.vars[older as usize]) else {
            return false;
        };
        let (weaker, stronger) = (*a.min(b), *a.max(b));
        if (weaker, stronger) == (Leaning::Integer, Leaning::Float) {
            return false;
        }
        self.set(older, State::Open(stronger));
        self.set(newer, State::Solved(Ty::Var(older)));
        true
    }

    fn solve(&mut self, var: u32, ty: &Ty) -> bool {
        let ty = self.deep(ty);
        let has = |bound| matches!(ty, Ty::Param(index) if self.generics[index as usize].bounds.contains(&bound));
        let fits = match self.vars[var as usize] {
            State::Open(Leaning::Integer) => {
                matches!(ty, Ty::Int(_)) || has(self.known.integer) || has(self.known.number)
            }
            State::Open(Leaning::Float) => ty.is_float() || has(self.known.float),
            _ => !(ty.has_vars() && ty.any(&mut |part| *part == Ty::Var(var))),
        };
        if fits {
            self.set(var, State::Solved(ty));
        }
        fits
    }

    fn set(&mut self, var: u32, state: State) {
        self.undo.push((var, std::mem::replace(&mut self.vars[var as usize], state)));
    }
}

impl Leaning {
    fn default(self) -> Ty {
        match self {
            Leaning::Integer => Ty::INT,
            Leaning::Float => Ty::F64,
            _ => Ty::unit(),
        }
    }
}
