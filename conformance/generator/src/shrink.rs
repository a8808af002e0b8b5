//! Makes a module smaller for as long as it still shows the same kind of disagreement.
//!
//! An edit keeps types but not scopes. One that breaks the program is refused for another reason, and so is undone.

use crate::compare::{Disagreement, compare, expected};
use crate::engine::Engine;
use crate::print;
use crate::tree::{Expr, Literal, Module, Op};
use crate::types::{Head, Ty};

pub fn shrink(engine: &Engine, module: Module, found: Disagreement) -> (Module, Disagreement) {
    let mut shrinker = Shrinker { engine, module, found };
    shrinker.drop_programs();
    let mut before = usize::MAX;
    while shrinker.size() < before {
        before = shrinker.size();
        for id in print::reached(&shrinker.module).into_iter().rev() {
            if print::reached(&shrinker.module).contains(&id) {
                shrinker.simplify(id, &mut Vec::new());
            }
        }
    }
    (shrinker.module, shrinker.found)
}

struct Shrinker<'a> {
    engine: &'a Engine,
    module: Module,
    found: Disagreement,
}

impl Shrinker<'_> {
    fn size(&self) -> usize {
        print::reached(&self.module).into_iter().map(|id| self.module.functions[id].body.size()).sum()
    }

    /// Puts `candidate` in the slot, and leaves it there only if the disagreement stays.
    fn keeps<T>(&mut self, candidate: T, slot: impl Fn(&mut Module) -> &mut T) -> bool {
        let old = std::mem::replace(slot(&mut self.module), candidate);
        let found = compare(self.engine, &self.module, &expected(&self.module), &[self.found.passes]);
        match found.into_iter().find(|found| found.kind == self.found.kind) {
            Some(found) => self.found = found,
            None => {
                *slot(&mut self.module) = old;
                return false;
            }
        }
        true
    }

    fn drop_programs(&mut self) {
        if let Some(position) = self.found.program {
            self.keeps(vec![self.module.programs[position].clone()], |module| &mut module.programs);
        }
        let mut count = self.module.programs.len() / 2;
        while count > 0 {
            let mut at = 0;
            while at + count <= self.module.programs.len() && count < self.module.programs.len() {
                let mut fewer = self.module.programs.clone();
                fewer.drain(at..at + count);
                if !self.keeps(fewer, |module| &mut module.programs) {
                    at += count;
                }
            }
            count = if count == 1 { 0 } else { count.div_ceil(2) };
        }
    }

    /// Simplifies the node that `path` leads to in a function's body, then its parts, last first.
    fn simplify(&mut self, id: usize, path: &mut Vec<usize>) {
        let mut tried = 0;
        loop {
            let expr = node(&mut self.module, id, path).clone();
            let Some(candidate) = candidates(&self.module, &expr).into_iter().nth(tried) else { break };
            if self.keeps(candidate, |module| node(module, id, path)) {
                // What failed to go from a block will fail again, and the rest have moved up.
                tried = if let Op::Block = expr.op { tried } else { 0 };
            } else {
                tried += 1;
            }
        }
        for position in (0..node(&mut self.module, id, path).args.len()).rev() {
            path.push(position);
            self.simplify(id, path);
            path.pop();
        }
    }
}

fn node<'a>(module: &'a mut Module, id: usize, path: &[usize]) -> &'a mut Expr {
    path.iter().fold(&mut module.functions[id].body, |expr, &position| &mut expr.args[position])
}

/// Smaller expressions of the same type.
fn candidates(module: &Module, expr: &Expr) -> Vec<Expr> {
    let count = expr.args.len();
    let without = |from: usize, length: usize| {
        let mut smaller = expr.clone();
        smaller.args.drain(from..from + length);
        smaller
    };
    let mut all = Vec::from_iter(plainest(module, &expr.ty));
    match &expr.op {
        Op::Var => return Vec::new(),
        Op::Block => all.extend((0..count - usize::from(!expr.ty.is_unit())).rev().map(|at| without(at, 1))),
        Op::Build if expr.ty.head == Head::Map => all.extend((0..count).step_by(2).map(|at| without(at, 2))),
        Op::Build if expr.ty.head != Head::Tuple => all.extend((0..count).map(|at| without(at, 1))),
        Op::If if count > 3 => all.extend([without(0, 2), without(2, 2)]),
        Op::Match(patterns) if patterns.len() > 1 => all.extend((0..patterns.len()).map(|arm| {
            let others = [&patterns[..arm], &patterns[arm + 1..]].concat();
            Expr { op: Op::Match(others), ..without(1 + 2 * arm, 2) }
        })),
        Op::Assign(Some(_)) if expr.args[1].ty == Ty::TEXT => {
            all.extend(
                expr.args[1].args.first().filter(|part| !matches!(part.op, Op::Var)).cloned().map(Expr::dropped),
            );
        }
        _ => {}
    }
    let is_long_block = matches!(expr.op, Op::Block) && count > 2;
    let parts = expr.args.iter().filter(|_| !is_long_block).flat_map(|part| std::iter::once(part).chain(&part.args));
    all.extend(parts.filter(|part| part.ty == expr.ty && !matches!(part.op, Op::Var)).cloned());
    // A call costs its function too.
    let size = |expr: &Expr| {
        let mut size = 0;
        expr.visit(&mut |part| size += if let Op::Call(_) | Op::Function(_) = part.op { 8 } else { 1 });
        size
    };
    all.retain(|candidate| size(candidate) < size(expr));
    all
}

fn plainest(module: &Module, ty: &Ty) -> Option<Expr> {
    let parts = |op| {
        let parts: Option<Vec<Expr>> = module.fields(ty, 0).iter().map(|field| plainest(module, field)).collect();
        Some(Expr::new(ty, op, parts?))
    };
    match ty.head {
        Head::Bool => Some(Expr::bool(true)),
        Head::Int(_) => Some(Expr::literal(ty, Literal::Int(0))),
        Head::F32 | Head::F64 => Some(Expr::literal(ty, Literal::Float(0.0))),
        Head::Text => Some(Expr::text("")),
        Head::Bytes | Head::List | Head::Map | Head::Set => Some(Expr::new(ty, Op::Build, [])),
        Head::Tuple => parts(Op::Build),
        Head::Declared(_) if module.has_fields(ty) => parts(Op::Struct((0..module.fields(ty, 0).len()).collect())),
        Head::Declared(_) => parts(Op::Variant(0)),
        // Generated names never come near these.
        Head::Function(_) => {
            let (parameters, result) = ty.signature();
            Some(Expr::new(
                ty,
                Op::Closure((9_000_000..).take(parameters.len()).collect()),
                [plainest(module, result)?],
            ))
        }
        Head::Parameter(_) => None,
    }
}
