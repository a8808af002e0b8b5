//! Writes the old state of an actor as Hanki declarations, with a `migrate` hook to fill in.

use std::collections::{HashMap, HashSet};

use hanki::abi::actor::{Actor, Change, Layout, Part, classes};
use hanki::abi::{Interface, Shape};
use hanki::compiler::Purpose;

/// No type that the compiler accepts is spelled longer.
const LONGEST_TYPE: usize = 1 << 16;

/// No name that it declares occurs in `taken`.
pub fn write(was: &Actor, now: &Actor, changes: &[Change], taken: &str) -> String {
    let (file, actor) = now.name.rsplit_once('.').unwrap_or(("", &now.name));
    let words = taken.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').map(String::from).collect();
    let mut names = Names { file, words, given: unchanged(&was.state, now), pending: Vec::new() };
    let mut layout = was.state.clone();
    let (state, mut declarations) = (names.declare(0, actor), Vec::new());
    while let Some(&part) = names.pending.get(declarations.len()) {
        declarations.push(declaration(&mut layout, part, &mut names));
    }
    let steps = String::from_iter(changes.iter().map(|change| match change {
        Change::Removed { field, .. } => format!("    # {change}: `old.{field}` is lost unless it is used here\n"),
        Change::Added { field, .. } => format!("    # {change}: `state.{field}` has its starting value\n"),
        Change::Retyped { field, .. } => format!("    # {change}: set `state.{field}` from `old.{field}`\n"),
    }));
    let place = if file.is_empty() { String::new() } else { format!(", in {file}.hk") };
    format!(
        "\n# Add this beside `actor {actor}`{place}:\n{}\n# Add this inside `actor {actor}`, and fill it in:\n  \
         migrate(old: {state})\n{steps}  end\n",
        declarations.join("\n")
    )
}

/// The old types that the new version still has, or that are standard. Using them lets a hook copy their values.
fn unchanged(old: &Layout, now: &Actor) -> HashMap<u32, String> {
    let words =
        old.parts.iter().filter_map(name_of).filter(|name| name.chars().all(char::is_alphanumeric) && *name != "Probe");
    let standard = Vec::from_iter(words.filter_map(standard_type));
    let messages = now.handlers.iter().flat_map(|handler| [&handler.message, &handler.reply]);
    let layouts = Vec::from_iter([old, &now.state].into_iter().chain(messages).chain(&standard));
    let classes = classes(&layouts);
    // The first part of a state is the actor itself, which is no type to use.
    let named = |layout: usize| {
        let parts = (0..).zip(layouts[layout].parts.iter().zip(&classes[layout])).skip(usize::from(layout < 2));
        parts.filter_map(|(at, (part, class))| Some((at, (name_of(part)?, *class))))
    };
    let known = HashSet::<_>::from_iter((1..layouts.len()).flat_map(named).map(|(_, key)| key));
    named(0).filter(|(_, key)| known.contains(key)).map(|(at, (name, _))| (at, name.to_owned())).collect()
}

/// A message that holds the standard type of that name, if there is one.
fn standard_type(name: &str) -> Option<Layout> {
    let source = hanki::Origin::source("probe.hk", format!("actor Probe\n  on take!(_: {name})\n  end\nend\n"));
    let checked = hanki::check(&hanki::Host::new().ok()?, source, &[], Purpose::Module).ok()?;
    Some(checked.manifest().actors.pop()?.handlers.pop()?.message)
}

fn name_of(part: &Part) -> Option<&str> {
    match part {
        Part::Struct { name, .. } | Part::Sum { name, .. } | Part::Module(Interface { name, .. }) => Some(name),
        _ => None,
    }
}

struct Names<'a> {
    /// The actor's file, without `.hk`; empty for the entry file.
    file: &'a str,
    words: HashSet<String>,
    given: HashMap<u32, String>,
    /// The parts to declare.
    pending: Vec<u32>,
}

impl Names<'_> {
    /// `Pair<int>` becomes `PairV1`, or `PairV2` if that is taken.
    fn declare(&mut self, part: u32, written: &str) -> String {
        let stem = written.split('<').next().and_then(|path| path.rsplit('.').next()).unwrap_or_default();
        let name =
            (1..).map(|n| format!("{stem}V{n}")).find(|name| self.words.insert(name.clone())).unwrap_or_default();
        self.given.insert(part, name.clone());
        self.pending.push(part);
        name
    }

    /// A manifest names things as the entry file would, and the actor's own file needs no prefix.
    fn local(&self, name: &str) -> String {
        let prefix = format!("{}.", self.file.rsplit('/').next().unwrap_or_default());
        let words = name.split_inclusive(['<', ' ', '(']);
        words.map(|word| word.trim_prefix(&prefix)).collect()
    }

    fn spell(&mut self, layout: &Layout, part: u32) -> String {
        layout.spell(part, LONGEST_TYPE, |at| {
            let part = &layout.parts[at as usize];
            let name = match (part, self.given.get(&at)) {
                (Part::ActorRef(actor), _) => self.local(actor.rsplit('/').next().unwrap_or_default()),
                (_, Some(name)) => self.local(name),
                _ => self.declare(at, name_of(part).unwrap_or_default()),
            };
            match part {
                Part::ActorRef(_) => format!("ActorRef<{name}>"),
                Part::Module(_) => format!("Module<{name}>"),
                _ => name,
            }
        })
    }
}

fn declaration(layout: &mut Layout, part: u32, names: &mut Names) -> String {
    let mut body = String::new();
    let keyword = match layout.parts[part as usize].clone() {
        Part::Struct { fields, .. } => {
            body.extend(fields.iter().map(|(field, part)| format!("  {field}: {}\n", names.spell(layout, *part))));
            "struct"
        }
        Part::Sum { variants, .. } => {
            for (variant, payload) in variants {
                let payload = Vec::from_iter(payload.iter().map(|part| names.spell(layout, *part))).join(", ");
                body +=
                    &if payload.is_empty() { format!("  {variant}\n") } else { format!("  {variant}({payload})\n") };
            }
            "type"
        }
        Part::Module(interface) => {
            for mut method in interface.methods {
                let signature = &mut method.signature;
                let shapes = signature.params.iter_mut().map(|param| &mut param.shape);
                for shape in shapes.chain([&mut signature.result]).chain(&mut signature.throws) {
                    if *shape != Shape::Unit {
                        // A signature prints a struct as its name, so this one stands for any type.
                        let part = add(layout, shape);
                        *shape = Shape::Struct { name: names.spell(layout, part), fields: Vec::new() };
                    }
                }
                body += &match method.has_default {
                    true => format!("  default {signature}\n    panic(\"the module has no such method\")\n  end\n"),
                    false => format!("  {signature}\n"),
                };
            }
            "trait"
        }
        _ => "",
    };
    format!("{keyword} {}\n{body}end\n", names.given[&part])
}

/// Adds a type from a module's signature to the layout, and gives its position.
fn add(layout: &mut Layout, shape: &Shape) -> u32 {
    let inner = Vec::from_iter(shape.parts().map(|part| add(layout, part)));
    let part = Part::of(shape, inner);
    layout.parts.iter().position(|known| *known == part).unwrap_or_else(|| {
        layout.parts.push(part);
        layout.parts.len() - 1
    }) as u32
}
