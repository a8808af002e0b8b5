//! Where paths of control meet. The source shows which variables a construct changes, so SSA needs no search.

use smallvec::SmallVec;

use super::function::{Flow, FunctionLowerer};
use crate::check::tree::LocalId;
use crate::ir::{BlockId, Kind, Operand, Operands};
use crate::source::Span;

/// A block that takes some values, and then the variables that may differ between the ways to it. Every other variable
/// is as it was when the join was made.
pub(super) struct Join {
    /// Made when something first jumps there.
    block: Option<BlockId>,
    kinds: SmallVec<Kind, 4>,
    /// Each with how many words it has.
    locals: Vec<(LocalId, usize)>,
    undo_length: usize,
}

impl Join {
    pub fn is_reached(&self) -> bool {
        self.block.is_some()
    }
}

impl FunctionLowerer<'_, '_> {
    pub fn set(&mut self, local: LocalId, value: Operands) {
        self.undo.push((local, self.locals.insert(local, value)));
    }

    /// The variables from before a span of source that it changes.
    pub fn changed_in(&mut self, span: Span) -> Vec<LocalId> {
        let writes = &self.body.writes[self.body.writes.partition_point(|(at, _)| *at < span.start)..];
        let writes = &writes[..writes.partition_point(|(at, _)| *at < span.end)];
        self.code.work += writes.len() / 16;
        // The parameters of a replaced function are in another file, and the variables of a prompt follow its line.
        let is_param = |local: &LocalId| self.def.is_some_and(|def| (local.0 as usize) < def.params.len());
        let is_outer = |local: &LocalId| {
            let is_inside = (span.start..span.end).contains(&self.body.locals[local.0 as usize].span.start);
            (is_param(local) || !is_inside) && self.locals.contains_key(local)
        };
        let mut changed: Vec<LocalId> = writes.iter().map(|(_, local)| *local).filter(is_outer).collect();
        changed.sort_unstable();
        changed.dedup();
        changed
    }

    /// A join for the paths through that span of source.
    pub fn join(&mut self, span: Span, kinds: impl IntoIterator<Item = Kind>) -> Join {
        let changed = self.changed_in(span);
        self.join_with(&changed, kinds)
    }

    pub fn join_with(&mut self, locals: &[LocalId], kinds: impl IntoIterator<Item = Kind>) -> Join {
        let mut join =
            Join { block: None, kinds: kinds.into_iter().collect(), locals: Vec::new(), undo_length: self.undo.len() };
        for &local in locals {
            let layout = self.layout_of(&self.body.locals[local.0 as usize].ty);
            join.kinds.extend(layout.kinds());
            join.locals.push((local, layout.words.len()));
        }
        join
    }

    pub fn jump(&mut self, join: &mut Join, values: &[Operand]) {
        let block = *join.block.get_or_insert_with(|| self.code.block(join.kinds.iter().copied()));
        let changed = join.locals.iter().flat_map(|(local, _)| &self.locals[local]);
        self.code.exit(crate::ir::Exit::Jump(block, values.iter().chain(changed).copied().collect()));
    }

    /// Jumps with the value of a branch, if control gets to its end.
    pub fn arrive(&mut self, join: &mut Join, flow: Flow) {
        if let Some(values) = flow {
            self.jump(join, &values);
        }
    }

    /// Goes on only if the condition is `wanted`, and otherwise jumps.
    pub fn unless(&mut self, condition: Operand, wanted: bool, otherwise: &mut Join) -> Option<()> {
        if let Some(constant) = condition.constant() {
            if (constant != 0) != wanted {
                self.jump(otherwise, &[]);
                return None;
            }
            return Some(());
        }
        let no = self.code.branch(condition);
        let (stay, leave) = if wanted { (self.code.current, no) } else { (no, self.code.current) };
        self.code.enter(leave);
        self.jump(otherwise, &[]);
        self.code.enter(stay);
        Some(())
    }

    /// Goes on at a join, and gives its values; none if nothing jumps there.
    pub fn resume(&mut self, join: &Join) -> Flow {
        self.rewind(join.undo_length);
        let mut params = self.code.enter(join.block?);
        for &(local, words) in join.locals.iter().rev() {
            let value = params.drain(params.len() - words..).collect();
            self.set(local, value);
        }
        Some(params)
    }

    /// Puts every variable back as it was when `undo` had that length.
    pub fn rewind(&mut self, length: usize) {
        for (local, earlier) in self.undo.drain(length.min(self.undo.len())..).rev() {
            match earlier {
                Some(earlier) => self.locals.insert(local, earlier),
                None => self.locals.remove(&local),
            };
        }
    }

    /// Lowers each of `count` cases of a value, and joins what they give.
    pub fn cases(
        &mut self,
        value: Operand,
        count: u32,
        mut done: Join,
        mut case: impl FnMut(&mut Self, u32) -> Flow,
    ) -> Flow {
        if let Some(constant) = value.constant() {
            return case(self, constant as u32);
        }
        let length = self.undo.len();
        for (block, position) in self.code.switch(value, count as usize).into_iter().zip(0..) {
            self.rewind(length);
            self.code.enter(block);
            let flow = self.check_limits().and_then(|()| case(self, position));
            self.arrive(&mut done, flow);
        }
        self.resume(&done)
    }
}
