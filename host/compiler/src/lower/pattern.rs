//! `match`, and binding a pattern. Arms are tried in order, after a switch that skips to the first that might apply.

use super::function::{Flow, FunctionLowerer};
use super::join::Join;
use super::number::num_of;
use crate::check::tree::{Arm, Expr, Operator, Pattern, PatternKind};
use crate::ir::{Exit, Num, Operand, Operands, Prim};
use crate::resolve::types::Ty;

/// With fewer cases than this, tests are as quick as a table.
const LEAST_SWITCHED: usize = 3;
/// How many slots a table may have for each case.
const MOST_SPARSE: usize = 16;

/// Adds the variants or integers that a pattern can match. False if it may match any.
fn cases_of(pattern: &Pattern, found: &mut Vec<i128>) -> bool {
    match &pattern.kind {
        PatternKind::Variant(position, _) => found.push((*position).into()),
        PatternKind::Integer(value) => found.push(*value),
        PatternKind::Either(choices) => return choices.iter().all(|choice| cases_of(choice, found)),
        _ => return false,
    }
    true
}

impl<'a> FunctionLowerer<'_, 'a> {
    /// Binds a pattern that matches every value.
    pub fn bind(&mut self, pattern: &Pattern, words: Operands) -> Flow {
        let mut never = self.join_with(&[], []);
        self.match_pattern(pattern, words, false, &mut never).map(|()| Operands::new())
    }

    pub fn matching(&mut self, subject: &'a Expr, arms: &'a [Arm], expr: &Expr, is_tail: bool) -> Flow {
        let (words, layout) = (self.expr(subject)?, self.layout_of(&expr.ty));
        let mut done = self.join(crate::source::Span { start: subject.span.end, ..expr.span }, layout.kinds());
        arms.iter().try_for_each(|arm| self.check_literals(&arm.pattern))?;
        let mut entries = self.switch_to_arms(&self.concrete(&subject.ty), &words, arms);
        let mut is_reached = entries.is_empty();
        for (position, arm) in arms.iter().enumerate() {
            let mut next = self.join(arm.guard.as_ref().map_or(arm.pattern.span, |guard| guard.span), []);
            // The arms cover every value, so the last needs no test.
            let mut is_case_known = position + 1 == arms.len() && arm.guard.is_none();
            if let Some(entry) = entries.get_mut(position).filter(|entry| entry.is_reached()) {
                if is_reached {
                    let holds = self.match_case(&arm.pattern, &words, &mut next);
                    self.arrive(entry, holds.map(|()| Operands::new()));
                }
                (is_reached, is_case_known) = (self.resume(entry).is_some(), true);
            }
            if is_reached {
                let matches = self.match_pattern(&arm.pattern, words.clone(), is_case_known, &mut next);
                let holds = matches
                    .and_then(|()| arm.guard.as_ref().map_or(Some(()), |guard| self.test(guard, true, &mut next)));
                let flow = holds.and_then(|()| self.lower_expr(&arm.value, is_tail));
                self.arrive(&mut done, flow);
            }
            is_reached = self.resume(&next).is_some();
        }
        self.resume(&done)
    }

    fn check_literals(&mut self, pattern: &Pattern) -> Option<()> {
        match &pattern.kind {
            PatternKind::Integer(value) => self.check_literal(*value, &self.concrete(&pattern.ty), pattern.span),
            PatternKind::Variant(_, parts) | PatternKind::Either(parts) => {
                parts.iter().try_for_each(|part| self.check_literals(part))
            }
            _ => Some(()),
        }
    }

    /// Jumps to the first arm for each case. Gives each arm's join, or nothing if a switch would not pay.
    fn switch_to_arms(&mut self, ty: &Ty, words: &[Operand], arms: &[Arm]) -> Vec<Join> {
        let (mut cases, mut found, mut other) = (Vec::new(), Vec::new(), None);
        for (position, arm) in arms.iter().enumerate() {
            if !cases_of(&arm.pattern, &mut found) {
                other = Some(position);
                break;
            }
            cases.extend(found.drain(..).map(|case| (case, position)));
        }
        cases.sort_unstable();
        cases.dedup_by_key(|(case, _)| *case);
        let (Some(&(lowest, _)), Some(&(highest, last))) = (cases.first(), cases.last()) else { return Vec::new() };
        let guards_write =
            arms.iter().filter_map(|arm| arm.guard.as_ref()).any(|guard| !self.changed_in(guard.span).is_empty());
        // An arm's entry assumes that its outermost test holds, which is not so for `A | _`.
        let has_open_choice = other.is_some_and(|other| matches!(arms[other].pattern.kind, PatternKind::Either(_)));
        if cases.len() < LEAST_SWITCHED
            || highest - lowest > (cases.len() * MOST_SPARSE) as i128
            || guards_write
            || has_open_choice
            || ty.is_float()
        {
            return Vec::new();
        }
        let slots = (highest - lowest + 1) as usize;
        let value = if matches!(ty, Ty::Int(_)) { words[0] } else { self.tag(ty, words) };
        let mut slot = self.code.prim(Prim::Sub, &[value, num_of(ty).of(lowest)]);
        if num_of(ty) == Num::I64 {
            let (limit, inside) =
                (Num::I64.of(slots as i128), self.code.prim(Prim::LtU, &[slot, Num::I64.of(slots as i128)]));
            let clamped = self.code.prim(Prim::Select, &[slot, limit, inside]);
            slot = self.code.prim(Prim::ConvertU(Num::I32), &[clamped]);
        }
        let mut table = vec![other.unwrap_or(last); slots + 1];
        cases.iter().for_each(|(case, arm)| table[(case - lowest) as usize] = *arm);
        let mut entries: Vec<Join> = arms.iter().map(|_| self.join_with(&[], [])).collect();
        let (from, mut edges) = (self.code.current, vec![None; arms.len()]);
        let mut edge = |arm: usize| {
            *edges[arm].get_or_insert_with(|| {
                self.code.current = self.code.block([]);
                self.jump(&mut entries[arm], &[]);
                self.code.current
            })
        };
        let targets = table.into_iter().map(&mut edge).collect();
        self.code.enter(from);
        self.code.exit(Exit::Switch(slot, targets));
        entries
    }

    /// Tests only the outermost variant or literal.
    fn match_case(&mut self, pattern: &Pattern, words: &[Operand], otherwise: &mut Join) -> Option<()> {
        let ty = self.concrete(&pattern.ty);
        let holds = match &pattern.kind {
            PatternKind::Variant(position, _) => self.is_variant(&ty, words, *position),
            PatternKind::Integer(value) => {
                let value = self.whole_number(*value, &ty);
                self.code.prim(Prim::Eq, &[words[0], value])
            }
            PatternKind::Text(text) => {
                let text = self.text(text);
                self.operate(Operator::Equal, [&ty; 2], words, &text)[0]
            }
            PatternKind::Either(choices) => {
                return self.any_choice(choices, &[], otherwise, |lowerer, choice, next| {
                    lowerer.match_case(choice, words, next)
                });
            }
            _ => return Some(()),
        };
        self.unless(holds, true, otherwise)
    }

    /// Goes on, with the pattern's names bound, if the value matches.
    fn match_pattern(
        &mut self,
        pattern: &Pattern,
        words: Operands,
        is_case_known: bool,
        otherwise: &mut Join,
    ) -> Option<()> {
        match &pattern.kind {
            PatternKind::Bind(local) => self.set(*local, words),
            PatternKind::Either(choices) => {
                let mut bound = Vec::new();
                pattern.each_local(&mut |local| bound.push(local));
                let is_bare = |choice: &Pattern| match &choice.kind {
                    PatternKind::Variant(_, parts) => parts.iter().all(|part| matches!(part.kind, PatternKind::Any)),
                    other => matches!(other, PatternKind::Integer(_)),
                };
                if !(is_case_known && choices.iter().all(is_bare)) {
                    self.any_choice(choices, &bound, otherwise, |lowerer, choice, next| {
                        lowerer.match_pattern(choice, words.clone(), false, next)
                    })?;
                }
            }
            kind => {
                if !is_case_known {
                    self.match_case(pattern, &words, otherwise)?;
                }
                let PatternKind::Variant(variant, parts) = kind else { return Some(()) };
                let ty = self.concrete(&pattern.ty);
                for (part, position) in parts.iter().zip(0..).filter(|(part, _)| !matches!(part.kind, PatternKind::Any))
                {
                    let field = self.field(&ty, &words, *variant, position);
                    self.match_pattern(part, field, false, otherwise)?;
                }
            }
        }
        Some(())
    }

    fn any_choice(
        &mut self,
        choices: &[Pattern],
        bound: &[crate::check::tree::LocalId],
        otherwise: &mut Join,
        mut attempt: impl FnMut(&mut Self, &Pattern, &mut Join) -> Option<()>,
    ) -> Option<()> {
        let mut matched = self.join_with(bound, []);
        let all_failed = choices.iter().try_for_each(|choice| {
            let mut next = self.join_with(&[], []);
            let holds = attempt(self, choice, &mut next);
            self.arrive(&mut matched, holds.map(|()| Operands::new()));
            self.resume(&next).map(drop)
        });
        self.arrive(otherwise, all_failed.map(|()| Operands::new()));
        self.resume(&matched).map(drop)
    }
}
