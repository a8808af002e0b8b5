//! Whether the arms of a `match` cover every value, and whether each can be reached.
//!
//! The values are split one column at a time, by the cases that the patterns name (Maranget, 2007). That can take
//! exponential time, so it runs on a budget.

use std::collections::BTreeMap;

use super::tree::{Pattern, PatternKind};
use crate::resolve::program::Program;
use crate::resolve::types::Ty;

const BASE_BUDGET: usize = 200_000;
const BUDGET_FOR_EACH_PART: usize = 200;
const MOST_EXAMPLES: usize = 3;
/// Splitting recurses once for each column.
const MOST_DEPTH: usize = 2_000;

pub(super) struct Coverage {
    /// Patterns for a few values that no arm takes.
    pub missing: Vec<String>,
    /// For each arm, whether some value gets to it.
    pub reached: Vec<bool>,
}

/// Each row is an arm's pattern, and whether it has a guard. None if the budget runs out.
pub(super) fn coverage(program: &Program, rows: &[(Pattern, bool)], ty: &Ty) -> Option<Coverage> {
    fn size(pattern: &Pattern) -> usize {
        let (PatternKind::Variant(_, parts) | PatternKind::Either(parts)) = &pattern.kind else { return 1 };
        1 + parts.iter().map(size).sum::<usize>()
    }
    let budget = BASE_BUDGET + BUDGET_FOR_EACH_PART * rows.iter().map(|(pattern, _)| size(pattern)).sum::<usize>();
    let mut splitter = Splitter { program, budget, reached: vec![false; rows.len()] };
    let rows = rows.iter().enumerate().map(|(arm, (pattern, guarded))| Row {
        arm,
        guarded: *guarded,
        cells: vec![Some(pattern)],
    });
    let missing = splitter.split(rows.collect(), vec![ty.clone()], 0)?;
    Some(Coverage { missing: missing.into_iter().flatten().collect(), reached: splitter.reached })
}

/// The last cell is the next column; none stands for `_`.
#[derive(Clone)]
struct Row<'a> {
    arm: usize,
    guarded: bool,
    cells: Vec<Option<&'a Pattern>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Case<'a> {
    Variant(u32),
    Integer(i128),
    Text(&'a str),
}

struct Splitter<'a> {
    program: &'a Program,
    budget: usize,
    reached: Vec<bool>,
}

impl Splitter<'_> {
    /// Gives examples that no row takes, each with a pattern for every column.
    fn split(&mut self, mut rows: Vec<Row>, mut types: Vec<Ty>, depth: usize) -> Option<Vec<Vec<String>>> {
        self.budget = self.budget.checked_sub(1 + rows.len() * (1 + types.len() / 8)).filter(|_| depth < MOST_DEPTH)?;
        let takes_all = |row: &Row| row.cells.iter().all(|cell| cell.is_none_or(is_wild));
        let open = rows.iter().take_while(|row| takes_all(row)).count();
        for row in rows.drain(..open) {
            self.reached[row.arm] = true;
            if !row.guarded {
                return Some(Vec::new());
            }
        }
        if rows.is_empty() {
            return Some(vec![vec!["_".to_owned(); types.len()]]);
        }
        let ty = types.pop()?;
        let (mut cases, mut others) = (BTreeMap::new(), Vec::new());
        for mut row in rows {
            let cell = row.cells.pop()?;
            self.file(row, cell, &ty, &mut cases, &mut others)?;
        }
        let mut missing = Vec::new();
        let unnamed = self.unnamed(&ty, &cases);
        for (case, rows) in cases {
            let parts = self.parts(&ty, case);
            let inner = types.iter().cloned().chain(parts.iter().rev().cloned()).collect();
            for mut example in self.split(rows, inner, depth + 1)? {
                let held = example.split_off(types.len()).into_iter().rev().collect();
                example.push(self.show(&ty, case, held));
                missing.push(example);
            }
            missing.truncate(MOST_EXAMPLES);
        }
        if !unnamed.is_empty() {
            for example in self.split(others, types, depth + 1)? {
                missing.extend(unnamed.iter().map(|case| example.iter().chain([case]).cloned().collect()));
            }
        }
        missing.truncate(MOST_EXAMPLES);
        Some(missing)
    }

    /// Puts a row under each case that its cell takes.
    fn file<'p>(
        &mut self,
        row: Row<'p>,
        cell: Option<&'p Pattern>,
        ty: &Ty,
        cases: &mut BTreeMap<Case<'p>, Vec<Row<'p>>>,
        others: &mut Vec<Row<'p>>,
    ) -> Option<()> {
        let widened =
            |row: &Row<'p>, parts: usize| Row { cells: [&row.cells[..], &vec![None; parts]].concat(), ..*row };
        let (case, parts) = match cell.map(|pattern| &pattern.kind) {
            Some(PatternKind::Either(choices)) => {
                return choices.iter().try_for_each(|choice| self.file(row.clone(), Some(choice), ty, cases, others));
            }
            Some(PatternKind::Variant(position, parts)) => (Case::Variant(*position), &parts[..]),
            Some(PatternKind::Integer(value)) => (Case::Integer(*value), &[][..]),
            Some(PatternKind::Text(text)) => (Case::Text(text), &[][..]),
            _ => {
                self.budget = self.budget.checked_sub(cases.len())?;
                cases.iter_mut().for_each(|(case, rows)| rows.push(widened(&row, self.parts(ty, *case).len())));
                others.push(row);
                return Some(());
            }
        };
        if !cases.contains_key(&case) {
            self.budget = self.budget.checked_sub(others.len())?;
        }
        let rows =
            cases.entry(case).or_insert_with(|| others.iter().map(|other| widened(other, parts.len())).collect());
        rows.push(Row { cells: row.cells.into_iter().chain(parts.iter().rev().map(Some)).collect(), ..row });
        Some(())
    }

    fn parts(&self, ty: &Ty, case: Case) -> Vec<Ty> {
        if let Case::Variant(position) = case { self.program.field_types(ty, position) } else { Vec::new() }
    }

    /// A few patterns for the values that none of these cases is.
    fn unnamed<T>(&self, ty: &Ty, cases: &BTreeMap<Case, T>) -> Vec<String> {
        let all: &mut dyn Iterator<Item = Case> = match ty {
            _ if cases.is_empty() => return vec!["_".into()],
            Ty::Bool => &mut (0..2).map(Case::Integer),
            Ty::Int(integer) if cases.len() as i128 > integer.highest() - integer.lowest() => return Vec::new(),
            _ if matches!(cases.keys().next(), Some(Case::Variant(_))) => {
                &mut (0..self.program.variant_count(ty)).map(Case::Variant)
            }
            _ => return vec!["_".into()],
        };
        let show = |case| self.show(ty, case, vec!["_".into(); self.parts(ty, case).len()]);
        all.filter(|case| !cases.contains_key(case)).take(MOST_EXAMPLES).map(show).collect()
    }

    fn show(&self, ty: &Ty, case: Case, held: Vec<String>) -> String {
        match (case, ty.data_id()) {
            (Case::Integer(value), _) if *ty == Ty::Bool => (value != 0).to_string(),
            (Case::Integer(value), _) => value.to_string(),
            (Case::Text(text), _) => format!("{text:?}"),
            (Case::Variant(_), None) => format!("({})", held.join(", ")),
            (Case::Variant(position), Some(id)) => {
                let name = &self.program.data(id).ast.variants[position as usize].name.text;
                if held.is_empty() { name.to_string() } else { format!("{name}({})", held.join(", ")) }
            }
        }
    }
}

fn is_wild(pattern: &Pattern) -> bool {
    matches!(pattern.kind, PatternKind::Any | PatternKind::Bind(_))
}
