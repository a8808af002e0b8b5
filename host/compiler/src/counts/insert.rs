//! Puts in each `Retain` and `Release`.

use std::collections::BTreeSet;

use super::ownership::{Hold, Signatures};
use crate::ir::flow::Flow;
use crate::ir::{BlockId, Exit, Function, Instruction, Kind, Op, Operand, Site, ValueId};

/// A block this short that ends in a trap releases nothing, since the instance is about to end.
const MOST_BEFORE_TRAP: usize = 4;

/// None if it is past the budget.
pub(super) fn insert(
    function: &mut Function,
    flow: &Flow,
    holds: &[Hold],
    signatures: &Signatures,
    mut budget: usize,
) -> Option<()> {
    let live_in = flow.live_in(function, budget, |operand, used| used.extend(keeper(holds, operand)))?;
    // Which blocks lead straight to a trap. What ends on the way into those is left, since the instance ends too.
    let mut traps = vec![false; function.blocks.len()];
    for (id, block) in function.blocks.iter().enumerate().rev() {
        traps[id] =
            !matches!(block.exit, Exit::Return(_)) && block.exit.targets().iter().all(|target| traps[target.index()]);
    }
    let mut at_branches: foldhash::HashMap<BlockId, BTreeSet<ValueId>> = Default::default();
    for id in 0..function.blocks.len() {
        let mut block = std::mem::take(&mut function.blocks[id]);
        let live_out = |exit: &Exit| {
            exit.targets().iter().flat_map(|target| live_in.of(target.index())).copied().collect::<BTreeSet<_>>()
        };
        let is_doomed =
            matches!(block.exit, Exit::Trap(..) | Exit::Unreachable) && block.instructions.len() <= MOST_BEFORE_TRAP;
        // The block is rebuilt from its end.
        let mut walk =
            Walk { kinds: &function.values, holds, live: live_out(&block.exit), reversed: Vec::new(), is_doomed };
        if block.exit.targets().len() > 1 {
            at_branches.insert(BlockId(id as u32), walk.live.clone());
        }
        let takes = |position: usize| match &block.exit {
            Exit::Jump(target, _) => {
                let params = if target.index() == id { &block.params } else { &function.blocks[target.index()].params };
                holds[params[position].index()] == Hold::Owned
            }
            _ => true,
        };
        let site = block.instructions.last().and_then(|last| last.site);
        walk.uses(block.exit.args(), takes, None, site);
        for instruction in block.instructions.into_iter().rev() {
            let (args, site) = (instruction.args.clone(), instruction.site);
            instruction.results.iter().for_each(|result| walk.define(*result, site, &args));
            let taken: Vec<bool> =
                (0..args.len()).map(|position| signatures.consumes(&instruction, position)).collect();
            walk.uses(&args, |position| taken[position], Some(instruction), site);
        }
        block.params.iter().for_each(|param| walk.define(*param, None, &[]));
        // What was alive for another side of a branch ends here.
        if let [from] = flow.predecessors.of(id)
            && (!traps[id] || traps[from.index()])
        {
            let ended: Vec<ValueId> =
                at_branches.get(from).map(|live| live.difference(&walk.live).copied().collect()).unwrap_or_default();
            budget = budget.checked_sub(ended.len() * 4)?;
            ended.into_iter().for_each(|value| walk.release(value, None));
        }
        walk.reversed.reverse();
        block.instructions = walk.reversed;
        function.blocks[id] = block;
    }
    Some(())
}

/// The owned value that must be alive for an operand to be used.
fn keeper(holds: &[Hold], operand: Operand) -> Option<ValueId> {
    let value = operand.value()?;
    match holds[value.index()] {
        Hold::Lasting => None,
        Hold::Owned | Hold::Copied => Some(value),
        Hold::Inside(root) => Some(root),
    }
}

struct Walk<'a> {
    kinds: &'a [Kind],
    holds: &'a [Hold],
    /// The owned values that are used after this point.
    live: BTreeSet<ValueId>,
    reversed: Vec<Instruction>,
    is_doomed: bool,
}

impl Walk<'_> {
    fn retain(&mut self, value: ValueId, site: Site) {
        self.reversed.push(Instruction::new(Op::Retain, &[Operand::Value(value)], &[], site));
    }

    fn release(&mut self, value: ValueId, site: Site) {
        if let (Kind::Ref(heap), false) = (self.kinds[value.index()], self.is_doomed) {
            self.reversed.push(Instruction::new(Op::Release(heap), &[Operand::Value(value)], &[], site));
        }
    }

    /// `args` are those of the instruction that gives the value.
    fn define(&mut self, value: ValueId, site: Site, args: &[Operand]) {
        match (self.holds[value.index()], self.live.remove(&value)) {
            (Hold::Owned, false) => self.release(value, site),
            (Hold::Copied, true) => {
                // What it was read from may end here, but only after it has its own count.
                if let Some(source) = keeper(self.holds, args[0]).filter(|source| self.live.insert(*source)) {
                    self.release(source, site);
                }
                self.retain(value, site);
            }
            _ => {}
        }
    }

    /// Adds an instruction, or stands for the exit, with the counting that its arguments need.
    fn uses(&mut self, args: &[Operand], takes: impl Fn(usize) -> bool, instruction: Option<Instruction>, site: Site) {
        let references = || {
            args.iter()
                .enumerate()
                .filter_map(|(position, arg)| Some((position, arg.value()?)))
                .filter(|(_, value)| self.kinds[value.index()].is_ref())
        };
        let (moved, looked): (Vec<_>, Vec<_>) = references().partition(|(position, value)| {
            takes(*position) && keeper(self.holds, Operand::Value(*value)) == Some(*value)
        });
        let mut retained = Vec::new();
        for (position, value) in looked {
            if let Some(ending) = keeper(self.holds, Operand::Value(value)).filter(|keeper| self.live.insert(*keeper)) {
                self.release(ending, site);
            }
            retained.extend(takes(position).then_some(value));
        }
        retained.extend(moved.into_iter().map(|(_, value)| value).filter(|value| !self.live.insert(*value)));
        self.reversed.extend(instruction);
        retained.into_iter().for_each(|value| self.retain(value, site));
    }
}
