//! Puts in each `Retain` and `Release`.

use smallvec::SmallVec;

use super::ownership::{Hold, Signatures};
use crate::ir::flow::{Flow, ValueSet};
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
    let mut at_branches = vec![Vec::new(); function.blocks.len()];
    let (live, added) = (ValueSet::new(function), Vec::new());
    let mut walk = Walk { kinds: &function.values, holds, live, added, is_doomed: false };
    for id in 0..function.blocks.len() {
        // The block is followed from its end.
        let block = &function.blocks[id];
        walk.is_doomed =
            matches!(block.exit, Exit::Trap(..) | Exit::Unreachable) && block.instructions.len() <= MOST_BEFORE_TRAP;
        walk.live.start_at_end(&block.exit, &live_in);
        if block.exit.targets().len() > 1 {
            at_branches[id] = walk.live.members().to_vec();
        }
        let takes = |position: usize| match &block.exit {
            Exit::Jump(target, _) => holds[function.blocks[target.index()].params[position].index()] == Hold::Owned,
            _ => true,
        };
        let (end, site) = (block.instructions.len(), block.instructions.last().and_then(|last| last.site));
        walk.uses(block.exit.args(), takes, [end; 2], site);
        for (at, instruction) in block.instructions.iter().enumerate().rev() {
            let Instruction { args, results, site, .. } = instruction;
            results.iter().for_each(|result| walk.define(*result, args, at + 1, *site));
            walk.uses(args, |position| signatures.consumes(instruction, position), [at, at + 1], *site);
        }
        block.params.iter().for_each(|param| walk.define(*param, &[], 0, None));
        // What was alive for another side of a branch ends here.
        if let [from] = flow.predecessors(BlockId(id as u32))
            && (!traps[id] || traps[from.index()])
        {
            for &value in &at_branches[from.index()] {
                if !walk.live.contains(value) {
                    budget = budget.checked_sub(4)?;
                    walk.release(value, 0, None);
                }
            }
        }
        walk.add_to(&mut function.blocks[id].instructions);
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
    live: ValueSet,
    /// The counting so far, last first, each with the position that it goes before.
    added: Vec<(usize, Op, ValueId, Site)>,
    is_doomed: bool,
}

impl Walk<'_> {
    fn release(&mut self, value: ValueId, at: usize, site: Site) {
        if let (Kind::Ref(heap), false) = (self.kinds[value.index()], self.is_doomed) {
            self.added.push((at, Op::Release(heap), value, site));
        }
    }

    /// `args` are those of the instruction that gives the value.
    fn define(&mut self, value: ValueId, args: &[Operand], after: usize, site: Site) {
        match (self.holds[value.index()], self.live.remove(value)) {
            (Hold::Owned, false) => self.release(value, after, site),
            (Hold::Copied, true) => {
                // What it was read from may end here, but only after it has its own count.
                if let Some(source) = keeper(self.holds, args[0]).filter(|source| self.live.insert(*source)) {
                    self.release(source, after, site);
                }
                self.added.push((after, Op::Retain, value, site));
            }
            _ => {}
        }
    }

    /// Adds the counting that the arguments of an instruction or an exit need.
    fn uses(&mut self, args: &[Operand], takes: impl Fn(usize) -> bool, [before, after]: [usize; 2], site: Site) {
        let (mut moved, mut retained) = (SmallVec::<ValueId, 4>::new(), SmallVec::<ValueId, 4>::new());
        for (position, &arg) in args.iter().enumerate() {
            let Some(value) = arg.value().filter(|value| self.kinds[value.index()].is_ref()) else { continue };
            let (is_taken, keeper) = (takes(position), keeper(self.holds, arg));
            if is_taken && keeper == Some(value) {
                moved.push(value);
                continue;
            }
            if let Some(ending) = keeper.filter(|keeper| self.live.insert(*keeper)) {
                self.release(ending, after, site);
            }
            if is_taken {
                retained.push(value);
            }
        }
        moved.retain(|value| !self.live.insert(*value));
        self.added.extend(retained.iter().chain(&moved).map(|value| (before, Op::Retain, *value, site)));
    }

    fn add_to(&mut self, instructions: &mut Vec<Instruction>) {
        if self.added.is_empty() {
            return;
        }
        let room = Vec::with_capacity(instructions.len() + self.added.len());
        let (mut old, mut done) = (std::mem::replace(instructions, room).into_iter(), 0);
        for (at, op, value, site) in self.added.drain(..).rev() {
            instructions.extend(old.by_ref().take(at - std::mem::replace(&mut done, at)));
            instructions.push(Instruction::new(op, &[Operand::Value(value)], &[], site));
        }
        instructions.extend(old);
    }
}
