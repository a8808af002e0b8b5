//! How a saved state gets into an actor whose code may have changed since.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

use super::structure::classes;
use super::{Actor, Layout};

/// The entry that reads a saved state, and what to tell it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// [`Actor::restore`], or the entry of a hook.
    pub entry: u32,
    /// The hook's position among [`Actor::migrations`], if the state goes through one.
    pub migration: Option<usize>,
    /// For each argument, a field's position in the struct being read and in the old state.
    lists: Vec<Vec<(u32, usize)>>,
}

/// The state's fields have changed, and no hook takes the old ones.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct NeedsMigration {
    pub actor: String,
    pub changes: Vec<Change>,
}

/// How one field differs. Types are as in source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Removed { field: String, was: String },
    Added { field: String, now: String },
    Retyped { field: String, was: String, now: String },
}

/// Finds the way from a state saved with the layout `old` into `new`. Both must have been checked.
pub fn plan(old: &Layout, new: &Actor) -> Result<Plan, NeedsMigration> {
    let as_it_is = |fields| Plan { entry: new.restore, migration: None, lists: vec![fields] };
    if *old == new.state {
        return Ok(as_it_is((0..).zip(0..old.fields().len()).collect()));
    }
    let layouts = Vec::from_iter([old, &new.state].into_iter().chain(new.migrations.iter().map(|hook| &hook.old)));
    let classes = classes(&layouts);
    let old_fields = old.fields().iter().enumerate();
    let saved = HashMap::<_, _>::from_iter(old_fields.map(|(at, (name, part))| (name, (at, *part))));
    // The fields of one of the layouts that the old state has too, with the same structure.
    let kept = |layout: usize| {
        Vec::from_iter((0..).zip(layouts[layout].fields()).filter_map(|(position, (name, part))| {
            let (at, was) = *saved.get(name)?;
            (classes[0][was as usize] == classes[layout][*part as usize]).then_some((position, at))
        }))
    };
    let exactly = |layout: usize| {
        Some(kept(layout)).filter(|kept| kept.len() == saved.len() && kept.len() == layouts[layout].fields().len())
    };
    if let Some(fields) = exactly(1) {
        return Ok(as_it_is(fields));
    }
    let (mut kept, fields) = (kept(1), new.state.fields());
    if let Some((at, all)) = (0..new.migrations.len()).find_map(|at| Some((at, exactly(at + 2)?))) {
        let carried = HashSet::<_>::from_iter(&new.migrations[at].carried);
        kept.retain(|(position, _)| !carried.contains(&fields[*position as usize].0));
        return Ok(Plan { entry: new.migrations[at].entry, migration: Some(at), lists: vec![all, kept] });
    }
    let kept = HashSet::<_>::from_iter(kept.iter().map(|(position, _)| &fields[*position as usize].0));
    let names = HashSet::<_>::from_iter(fields.iter().map(|(name, _)| name));
    let removed = old.fields().iter().filter(|(name, _)| !names.contains(name));
    let removed = removed.map(|(name, part)| Change::Removed { field: name.clone(), was: old.show(*part) });
    let others = fields.iter().filter(|(name, _)| !kept.contains(name)).map(|(name, part)| {
        let (field, now) = (name.clone(), new.state.show(*part));
        match saved.get(name) {
            Some((_, was)) => Change::Retyped { field, was: old.show(*was), now },
            None => Change::Added { field, now },
        }
    });
    Err(NeedsMigration { actor: new.name.clone(), changes: removed.chain(others).collect() })
}

impl Plan {
    /// The entry's arguments, given where each of the old state's fields starts. A field with no offset is put past the
    /// end, so that reading it faults: it never silently gets its starting value.
    pub fn arguments(&self, offsets: &[u32]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for list in &self.lists {
            let located = |&(position, old): &(u32, usize)| [position, offsets.get(old).copied().unwrap_or(u32::MAX)];
            let mut list = Vec::from_iter(list.iter().map(located));
            list.sort_unstable_by_key(|[_, offset]| *offset);
            bytes.extend((list.len() as u32).to_le_bytes());
            bytes.extend(list.as_flattened().iter().flat_map(|word| word.to_le_bytes()));
        }
        bytes
    }
}

impl Display for NeedsMigration {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let changes = Vec::from_iter(self.changes.iter().map(Change::to_string)).join("; ");
        write!(f, "the state of `{}` has changed, and no `migrate` hook takes the old fields: {changes}", self.actor)
    }
}

impl Display for Change {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Change::Removed { field, was } => write!(f, "`{field}: {was}` is gone"),
            Change::Added { field, now } => write!(f, "`{field}: {now}` is new"),
            Change::Retyped { field, was, now } if was == now => {
                write!(f, "`{field}` is still {now}, but a type in that has changed")
            }
            Change::Retyped { field, was, now } => write!(f, "`{field}` was {was} and is now {now}"),
        }
    }
}
