//! Code for a program that may replace its own bindings while it runs. New code cannot join an instance, so a replaced
//! function passes its arguments by value to an instance that has it. The library's `replaced.hk` is the other half.

use super::Source;
use super::function::{Flow, FunctionLowerer};
use super::value::Words;
use crate::ir::{Inlining, Kind, Op, Operand, Operands, Prim};
use crate::resolve::program::{Function, FunctionId, Program};
use crate::resolve::types::{Head, Ty};

impl Program {
    /// Whether it could call `reflect.set!`. If not, its bindings change only by a reload, and it needs no hooks.
    pub fn may_replace_its_own(&self) -> bool {
        let files = &self.files[self.library().files.len()..];
        files.iter().any(|file| file.source.text.contains("reflect") && file.source.text.contains("set!"))
    }

    pub fn can_be_hooked(&self, id: FunctionId) -> bool {
        self.binding_of(id).is_some() && !self.function(id).has("caller") && self.why_not_by_value(id).is_none()
    }

    /// The result, and then each `Result` around it: one for each `throws`.
    fn replies(&self, def: &Function) -> Vec<Ty> {
        let around = def.effects.throws.iter().scan(def.result.clone(), |inner, error| {
            *inner = Ty::data(self.known.result, [inner.clone(), error.clone()]);
            Some(inner.clone())
        });
        [def.result.clone()].into_iter().chain(around).collect()
    }
}

impl FunctionLowerer<'_, '_> {
    /// Starts a call from outside.
    pub fn catch_up(&mut self, starts_message: bool) {
        if self.cx.hooks.is_some() {
            self.library("replaced", "catch_up", &[], &[Operand::u32(starts_message.into())]);
        }
    }

    /// Starts a function's body: if the function has been replaced, this returns what the replacement gives.
    pub fn hook(&mut self, def: &Function, values: &[Operands]) {
        let (program, id) = (self.cx.program, self.context.as_ref().map(|context| context.function));
        let (Some(hooks), Some(id)) = (&mut self.cx.hooks, id) else { return };
        if !program.can_be_hooked(id) {
            return;
        }
        hooks.push(id);
        let hook = Operand::u32(hooks.len() as u32 - 1);
        let is_flagged = self.library("replaced", "is_flagged", &[], &[hook])[0];
        let (unflagged, own) = (self.code.branch(is_flagged), self.code.block([]));
        self.code.mark_cold();
        let (types, replies) =
            (Ty::node(Head::Tuple, Vec::from_iter(def.params.iter().map(|it| it.ty.clone()))), program.replies(def));
        let (arguments, reply) = (self.construct(&types, 0, values), replies[replies.len() - 1].clone());
        let answer = self.library("replaced", "call", &[types, reply.clone()], &[&[hook], &arguments[..]].concat());
        let unreplaced = self.code.branch(answer[0]);
        let mut words = self.field(&Ty::data(program.known.option, [reply]), &answer, 1, 0);
        for (ty, error) in replies[1..].iter().zip(&def.effects.throws).rev() {
            words = self.result_or_throw(ty, error, &words);
        }
        self.give(&words);
        for block in [unreplaced, unflagged] {
            self.code.enter(block);
            self.code.jump(own, &[]);
        }
        self.code.enter(own);
    }

    /// The entry by which older code calls a replacement.
    pub fn replacement_entry(&mut self, id: FunctionId, message: &[Operand]) -> Flow {
        let def = self.cx.program.function(id);
        let (types, replies) =
            (Vec::from_iter(def.params.iter().map(|it| it.ty.clone())), self.cx.program.replies(def));
        let words = self.read_message(&types, message).concat_words();
        let reply = self.call_inside(id, &words, &replies[1..])?;
        Some(self.library("handle", "message", &replies[replies.len() - 1..], &reply))
    }

    fn call_inside(&mut self, id: FunctionId, words: &[Operand], results: &[Ty]) -> Flow {
        let Some((outer, inner)) = results.split_last() else { return Some(self.call_plainly(id, &[], words)) };
        self.as_result(outer, &outer.args()[1..], |lowerer| lowerer.call_inside(id, words, inner), |_, _, error| error)
    }

    /// Any constant may depend on one that is replaced, so each is kept only until the next replacement.
    pub fn changing_constant(&mut self, id: FunctionId) -> Operands {
        let current = self.cx.instance_of(Source::Current(id), self.origin, |cx| {
            cx.stored.push(id);
            (false, Vec::new())
        });
        let kinds = self.result_kinds(id, &[]);
        self.code.push(Op::Call(current), &[], &kinds)
    }

    pub fn current_body(&mut self, id: FunctionId) -> Flow {
        let kinds = self.result_kinds(id, &[]);
        // A caller has to hold a count of its own, since the stored value can go at any time.
        let inlining = if kinds.iter().copied().any(Kind::is_ref) { Inlining::Cold } else { Inlining::IfWorthwhile };
        self.begin([], kinds);
        self.code.function.inlining = inlining;
        let (stamp, (spot, record)) = (self.library("replaced", "stamp", &[], &[])[0], self.storage(id));
        let stored = self.load(spot, record.field(0))[0];
        let is_fresh = self.code.prim(Prim::Eq, &[stored, stamp]);
        let (stale, ready) = (self.code.branch(is_fresh), self.code.block([]));
        self.code.jump(ready, &[]);
        self.code.enter(stale);
        self.code.mark_cold();
        let value = self.call_plainly(id, &[], &[]);
        self.take(spot, &record.cells);
        self.store(spot, &record.cells, &[&[stamp], &value[..]].concat());
        self.code.jump(ready, &[]);
        self.code.enter(ready);
        Some(self.load(spot, record.field(1)))
    }
}
