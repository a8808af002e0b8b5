//! Checks the library's bodies on a second thread, ahead of the lowering that will need them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use foldhash::HashSet;

use super::tree::{Body, Expr, ExprKind, Walk};
use crate::resolve::program::{FunctionId, Program};
use crate::threads;

/// Only the first program of a process gains from it: later ones find most of what they need checked.
pub(crate) fn beside<T>(program: &Program, lower: impl FnOnce() -> T) -> T {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    if HAS_RUN.swap(true, Relaxed) {
        return lower();
    }
    let is_done = AtomicBool::new(false);
    let check = || {
        let (mut seen, mut waiting) =
            (HashSet::default(), Vec::from_iter(program.functions.own_ids().rev().map(FunctionId)));
        while let Some(id) = waiting.pop().filter(|_| !is_done.load(Relaxed)) {
            let mut calls = super::body(program, id).map(calls).unwrap_or_default();
            calls.retain(|id| !program.functions.own_ids().contains(&id.0) && seen.insert(*id));
            waiting.append(&mut calls);
        }
    };
    threads::beside(check, || (lower(), is_done.store(true, Relaxed)).0)
}

/// It needs no deep stack.
fn calls(body: &Body) -> Vec<FunctionId> {
    let mut waiting: Vec<&Expr> = body.closures.iter().map(|closure| &closure.value).chain([&body.value]).collect();
    let mut found = Vec::new();
    while let Some(expr) = waiting.pop() {
        match &expr.kind {
            ExprKind::Call(id, ..) => found.push(*id),
            ExprKind::For(walk, ..) if let Walk::Steps(id, ..) = **walk => found.push(id),
            _ => {}
        }
        waiting.append(&mut expr.parts());
    }
    found
}
