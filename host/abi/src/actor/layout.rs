//! Checking a layout that anyone may have written, and reading it.

use std::collections::HashSet;

use super::{Actor, Layout, Part};
use crate::Shape;

impl Part {
    pub fn is_handle(&self) -> bool {
        matches!(self, Part::ActorRef(_) | Part::Future(_) | Part::Module(_) | Part::Conn)
    }

    /// The positions of the parts directly inside this one, in order.
    pub fn inner(&self) -> Vec<u32> {
        match self {
            Part::List(inner) | Part::Set(inner) | Part::Future(inner) => vec![*inner],
            Part::Map(key, value) => vec![*key, *value],
            Part::Tuple(parts) => parts.clone(),
            Part::Struct { fields, .. } => fields.iter().map(|(_, part)| *part).collect(),
            Part::Sum { variants, .. } => variants.iter().flat_map(|(_, parts)| parts).copied().collect(),
            _ => Vec::new(),
        }
    }
}

impl Layout {
    /// Refuses what no compiler writes. Afterwards every position is in range, and the names in a part are distinct.
    /// A struct may still hold itself, as a type with no values does: a reader must bound its own depth.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=Shape::MAX_PARTS).contains(&self.parts.len()) {
            return Err(format!("a layout has {} parts, and may have 1 to {}", self.parts.len(), Shape::MAX_PARTS));
        }
        self.parts.iter().try_for_each(|part| match part {
            _ if part.inner().iter().any(|&inner| inner as usize >= self.parts.len()) => {
                Err("a layout refers to a part that it does not have".into())
            }
            Part::Struct { fields, .. } => distinct(fields.iter().map(|(name, _)| name)),
            Part::Sum { variants, .. } => distinct(variants.iter().map(|(name, _)| name)),
            Part::Module(interface) => interface.methods.iter().try_for_each(|method| method.signature.check()),
            _ => Ok(()),
        })
    }

    /// [`Layout::check`], for the layout of a state, which is a struct.
    pub fn check_state(&self) -> Result<(), String> {
        self.check()?;
        if matches!(self.parts[0], Part::Struct { .. }) { Ok(()) } else { Err("a state is not a struct".into()) }
    }

    /// The names and parts of a state's fields.
    pub fn fields(&self) -> &[(String, u32)] {
        match self.parts.first() {
            Some(Part::Struct { fields, .. }) => fields,
            _ => &[],
        }
    }

    /// A part as a type in source, such as `Map<string, Row>`. `named` spells each declared type, actor and module.
    /// Parts can be shared, so the text might be endless: past `most` bytes it ends in `…`.
    pub fn spell(&self, part: u32, most: usize, mut named: impl FnMut(u32) -> String) -> String {
        let (mut text, mut pending) = (String::new(), vec![Ok(part)]);
        while let Some(next) = pending.pop() {
            if text.len() > most {
                return text + "…";
            }
            let at = match next {
                Ok(at) => at,
                Err(punctuation) => {
                    text += punctuation;
                    continue;
                }
            };
            let part = &self.parts[at as usize];
            let (open, close) = match part {
                Part::Bool => ("bool", ""),
                Part::Integer(integer) => (integer.name(), ""),
                Part::F32 => ("f32", ""),
                Part::F64 => ("float", ""),
                Part::String => ("string", ""),
                Part::Bytes => ("bytes", ""),
                Part::Regex => ("Regex", ""),
                Part::Conn => ("Conn", ""),
                Part::List(_) => ("List<", ">"),
                Part::Set(_) => ("Set<", ">"),
                Part::Map(..) => ("Map<", ">"),
                Part::Future(_) => ("Future<", ">"),
                Part::Tuple(_) => ("(", ")"),
                Part::Sum { name, variants } if is_standard(name, variants, "Option<", ["None", "Some"]) => {
                    ("Option<", ">")
                }
                Part::Sum { name, variants } if is_standard(name, variants, "Result<", ["Ok", "Err"]) => {
                    ("Result<", ">")
                }
                Part::Struct { .. } | Part::Sum { .. } | Part::ActorRef(_) | Part::Module(_) => {
                    text += &named(at);
                    continue;
                }
            };
            text += open;
            pending.push(Err(close));
            pending.extend(part.inner().into_iter().take(most).rev().flat_map(|inner| [Err(", "), Ok(inner)]).skip(1));
        }
        text
    }

    /// A part as its own source wrote it, for a message.
    pub fn show(&self, part: u32) -> String {
        self.spell(part, 200, |at| match &self.parts[at as usize] {
            Part::Struct { name, .. } | Part::Sum { name, .. } => name.chars().take(200).collect(),
            Part::ActorRef(name) => format!("ActorRef<{name:.200}>"),
            Part::Module(interface) => format!("Module<{:.200}>", interface.name),
            _ => String::new(),
        })
    }
}

impl Actor {
    /// Checks each of its layouts and signatures.
    pub fn check(&self) -> Result<(), String> {
        let mut states = self.migrations.iter().map(|hook| &hook.old).chain([&self.state]);
        let checked = states.try_for_each(Layout::check_state).and_then(|()| {
            self.handlers.iter().try_for_each(|handler| {
                handler.message.check()?;
                handler.reply.check()?;
                handler.signature.iter().try_for_each(|signature| signature.check())
            })
        });
        checked.map_err(|reason| format!("in the actor `{}`, {reason}", self.name))
    }
}

fn is_standard(name: &str, variants: &[(String, Vec<u32>)], start: &str, names: [&str; 2]) -> bool {
    name.starts_with(start) && variants.iter().map(|(name, _)| name).eq(names)
}

fn distinct<'a>(mut names: impl Iterator<Item = &'a String>) -> Result<(), String> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| Err(format!("a layout has `{name}` twice")))
}
