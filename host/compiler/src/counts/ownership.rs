//! Decides which references are owned and which are borrowed.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};

use crate::graph::Component;
use crate::ir::flow::{Flow, Lists, ValueSet};
use crate::ir::{Exit, FuncId, Function, Instruction, Module, Op, Operand, ValueId};

/// What some use does with a reference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Want {
    #[default]
    Look,
    /// It stores or returns it, so it needs a count.
    Keep,
    /// It changes it, so it is best if no other count is left.
    Change,
}

/// What each function wants of each parameter. The caller gives a count with any that is more than looked at.
pub(crate) struct Signatures(Vec<Vec<Want>>);

/// How a value is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// Not a reference, or one that something outside this function keeps alive.
    Lasting,
    Owned,
    /// Read out of another value, and given a count at once.
    Copied,
    /// Read out of that owned value, at some depth, which is kept alive for it.
    Inside(ValueId),
}

impl Signatures {
    pub fn new(module: &Module) -> Signatures {
        Signatures(vec![Vec::new(); module.functions.len()])
    }

    pub(super) fn infer(&mut self, module: &Module, group: &Component) {
        let mut callers = HashMap::<usize, Vec<usize>>::default();
        for &id in group.nodes.iter().filter(|_| group.is_cycle) {
            for instruction in module.functions[id].instructions() {
                if let Op::Call(callee) = instruction.op {
                    callers.entry(callee.index()).or_default().push(id);
                }
            }
        }
        let (mut waiting, mut is_waiting) = (VecDeque::from(group.nodes.clone()), HashSet::from_iter(&group.nodes));
        while let Some(id) = waiting.pop_front() {
            is_waiting.remove(&id);
            let function = &module.functions[id];
            if function.params().iter().any(|param| function.is_ref(*param)) {
                let wants = self.wants(function);
                let params: Vec<Want> = function.params().iter().map(|param| wants[param.index()]).collect();
                if params != self.0[id] {
                    waiting.extend(callers.get(&id).into_iter().flatten().filter(|caller| is_waiting.insert(caller)));
                }
                self.0[id] = params;
            }
        }
    }

    fn of_param(&self, function: FuncId, position: usize) -> Want {
        self.0[function.index()].get(position).copied().unwrap_or_default()
    }

    fn of_arg(&self, instruction: &Instruction, position: usize) -> Want {
        match (instruction.op, position) {
            (Op::Own, _) => Want::Change,
            (Op::Forget, _) | (Op::Store(..), 2) => Want::Keep,
            (Op::Call(callee), _) => self.of_param(callee, position),
            _ => Want::Look,
        }
    }

    /// Whether an instruction takes over a count of that argument.
    pub(super) fn consumes(&self, instruction: &Instruction, position: usize) -> bool {
        self.of_arg(instruction, position) != Want::Look
    }

    /// The most that is wanted of each value, there or wherever it flows.
    fn wants(&self, function: &Function) -> Vec<Want> {
        let (mut found, mut sources) = (Vec::new(), Vec::new());
        let reference = |operand: &Operand| operand.value().filter(|value| function.is_ref(*value));
        for block in &function.blocks {
            for instruction in &block.instructions {
                if matches!(instruction.op, Op::Prim(_) | Op::Guard(_)) {
                    continue;
                }
                for (position, arg) in instruction.args.iter().enumerate() {
                    let want = reference(arg).map(|value| (value, self.of_arg(instruction, position)));
                    found.extend(want.filter(|(_, want)| *want != Want::Look));
                }
                found.extend(rewritten(function, instruction).map(|owner| (owner, Want::Change)));
                if let (Op::Load(..), Some(owner)) = (instruction.op, instruction.args.first().and_then(reference)) {
                    sources.push((instruction.results[0].index(), (owner, Want::Change)));
                }
            }
            match &block.exit {
                Exit::Return(args) => found.extend(args.iter().filter_map(reference).map(|value| (value, Want::Keep))),
                Exit::Jump(target, args) => {
                    let pairs = function.blocks[target.index()].params.iter().zip(args);
                    sources
                        .extend(pairs.filter_map(|(param, arg)| Some((param.index(), (reference(arg)?, Want::Keep)))));
                }
                _ => {}
            }
        }
        let (sources, mut wants) =
            (Lists::new(function.values.len(), &sources), vec![Want::Look; function.values.len()]);
        while let Some((value, want)) = found.pop() {
            if want > wants[value.index()] {
                wants[value.index()] = want;
                found.extend(
                    sources
                        .of(value.index())
                        .iter()
                        .filter(|(_, least)| want >= *least)
                        .map(|(source, _)| (*source, want)),
                );
            }
        }
        wants
    }
}

/// The reference whose own references this instruction moves in or out.
fn rewritten(function: &Function, instruction: &Instruction) -> Option<ValueId> {
    let moves = matches!(instruction.op, Op::Take(_))
        || matches!(instruction.op, Op::Store(..)) && function.kind(instruction.args[2]).is_ref();
    instruction.args.first().filter(|_| moves)?.value()
}

/// None if it is past the budget.
pub(super) fn holds(
    function: &Function,
    id: FuncId,
    flow: &Flow,
    signatures: &Signatures,
    budget: usize,
) -> Option<Vec<Hold>> {
    // A value is lasting unless it comes, by any path of loads and jumps, from one that is owned.
    let (mut parents, mut flows, mut owned) = (vec![None; function.values.len()], Vec::new(), Vec::new());
    owned.extend(
        (0..)
            .zip(function.params())
            .filter(|(at, _)| signatures.of_param(id, *at) != Want::Look)
            .map(|(_, param)| *param),
    );
    for block in &function.blocks {
        for instruction in &block.instructions {
            let references = instruction.results.iter().copied().filter(|result| function.is_ref(*result));
            match (instruction.op, instruction.args.first().and_then(|owner| owner.value())) {
                (Op::Load(..), Some(owner)) => references.for_each(|result| {
                    parents[result.index()] = Some(owner);
                    flows.push((owner.index(), result));
                }),
                (Op::Load(..), None) => {}
                _ => owned.extend(references),
            }
        }
        if let Exit::Jump(target, args) = &block.exit {
            let pairs =
                function.blocks[target.index()].params.iter().zip(args).filter(|(param, _)| function.is_ref(**param));
            flows.extend(pairs.filter_map(|(param, arg)| Some((arg.value()?.index(), *param))));
        }
    }
    let (flows, mut holds) = (Lists::new(function.values.len(), &flows), vec![Hold::Lasting; function.values.len()]);
    while let Some(value) = owned.pop() {
        if std::mem::replace(&mut holds[value.index()], Hold::Owned) == Hold::Lasting {
            owned.extend(flows.of(value.index()));
        }
    }
    (0..parents.len()).filter(|value| holds[*value] == Hold::Lasting).for_each(|value| parents[value] = None);
    if parents.iter().all(Option::is_none) {
        return Some(holds);
    }
    let (wants, exposed) = (signatures.wants(function), exposed(function, flow, signatures, &parents, budget)?);
    // A part is only unique once its container has gone, so no other part may keep that alive.
    let mut is_dissolved = vec![false; parents.len()];
    parents
        .iter()
        .zip(&wants)
        .filter_map(|(parent, want)| parent.filter(|_| *want == Want::Change))
        .for_each(|parent| is_dissolved[parent.index()] = true);
    for value in function.instructions().filter_map(|instruction| instruction.results.first()) {
        let Some(parent) = parents[value.index()] else { continue };
        holds[value.index()] = match holds[parent.index()] {
            _ if is_dissolved[parent.index()] || exposed[value.index()] => Hold::Copied,
            Hold::Inside(root) => Hold::Inside(root),
            _ => Hold::Inside(parent),
        };
    }
    Some(holds)
}

/// Which loaded references are still in use when something that they were read from is given away or rewritten.
fn exposed(
    function: &Function,
    flow: &Flow,
    signatures: &Signatures,
    parents: &[Option<ValueId>],
    mut budget: usize,
) -> Option<Vec<bool>> {
    let loaded = |operand: Operand| operand.value().filter(|value| parents[value.index()].is_some());
    let live_in = flow.live_in(function, budget, |operand, used| used.extend(loaded(operand)))?;
    let (mut exposed, mut live, mut is_parent) =
        (vec![false; parents.len()], ValueSet::new(function), vec![false; parents.len()]);
    parents.iter().flatten().for_each(|parent| is_parent[parent.index()] = true);
    let mut give_away = |given: Option<ValueId>, live: &ValueSet| {
        if let Some(given) = given.filter(|given| is_parent[given.index()]) {
            budget = budget.checked_sub(live.members().len())?;
            let is_inside = |value: &ValueId| {
                std::iter::successors(parents[value.index()], |above| parents[above.index()])
                    .any(|above| above == given)
            };
            live.members().iter().filter(|value| is_inside(value)).for_each(|value| exposed[value.index()] = true);
        }
        Some(())
    };
    for block in &function.blocks {
        live.start_at_end(&block.exit, &live_in);
        block.exit.args().iter().try_for_each(|arg| give_away(arg.value(), &live))?;
        block.exit.args().iter().copied().filter_map(loaded).for_each(|value| _ = live.insert(value));
        for instruction in block.instructions.iter().rev() {
            instruction.results.iter().for_each(|result| _ = live.remove(*result));
            instruction.args.iter().copied().filter_map(loaded).for_each(|value| _ = live.insert(value));
            give_away(rewritten(function, instruction), &live)?;
            for (_, arg) in
                instruction.args.iter().enumerate().filter(|(position, _)| signatures.consumes(instruction, *position))
            {
                give_away(arg.value(), &live)?;
            }
        }
    }
    Some(exposed)
}
