//! Signatures as a WIT world.

mod read;

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use wit_parser::{Resolve, WorldId};

pub use crate::spelling::{camel_name, is_built_in, is_unit, name, short_name, snake_name};
pub use read::{RESERVED, Requirements};

use crate::{Integer, Interface, Shape, Signature};

/// The version of every package in `wit/`.
pub const VERSION: &str = "1.0.0";

#[rustfmt::skip]
const KEYWORDS: &[&str] = &[
    "as", "async", "bool", "borrow", "char", "constructor", "enum", "error-context", "export", "f32", "f64", "flags",
    "from", "func", "future", "import", "include", "interface", "list", "map", "option", "own", "package", "record",
    "resource", "result", "s16", "s32", "s64", "s8", "static", "stream", "string", "tuple", "type", "u16", "u32", "u64",
    "u8", "use", "variant", "with", "world",
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WitError {
    #[error("the {kind} `{first}` and `{second}` would both be `{name}` in WIT; rename one")]
    Collision { kind: String, first: String, second: String, name: String },
    #[error("not valid WIT: {0}")]
    Invalid(String),
    /// A world asks for an export that Hanki cannot write.
    #[error("{0}")]
    Unsupported(String),
}

/// A world under construction. Adding the same function twice adds it once.
#[derive(Clone, Debug)]
pub struct World {
    name: String,
    functions: Vec<Signature>,
    groups: Vec<Group>,
    group_positions: HashMap<String, usize>,
    /// The text of a world that is written out, and not made from signatures.
    written: Option<&'static str>,
}

/// An interface of the world. Its path is `hanki:sys/fs`, or a plain name for an inline one.
#[derive(Clone, Debug)]
struct Group {
    path: String,
    direction: &'static str,
    functions: Vec<Signature>,
}

impl World {
    pub fn new(name: &str) -> World {
        let (functions, groups, group_positions) = Default::default();
        World { name: self::name(name), functions, groups, group_positions, written: None }
    }

    /// What a `wasi:cli` command may import, and must export.
    pub fn wasi_command() -> World {
        World { written: Some(include_str!("wit/command.wit")), ..World::new("command") }
    }

    /// The world of a module that implements this interface.
    pub fn of(interface: &Interface) -> World {
        let mut world = World::new(&interface.name);
        world.functions = interface.methods.iter().map(|method| method.signature.clone()).collect();
        world
    }

    /// Exports a function of the world itself.
    pub fn export(&mut self, function: &Signature) -> &mut World {
        self.functions.push(function.clone());
        self
    }

    /// Exports a function of an interface, such as `hanki:plugin/calls`.
    pub fn export_from(&mut self, interface: &str, function: &Signature) -> &mut World {
        self.add("export", interface, function)
    }

    /// Imports a function of `hanki:sys/fs`, say, or of the inline interface that a plain name stands for.
    pub fn import(&mut self, interface: &str, function: &Signature) -> &mut World {
        self.add("import", interface, function)
    }

    /// The world as a WIT file. It parses unless [`World::check`] fails.
    pub fn text(&self) -> String {
        self.print().0
    }

    /// Finds names that WIT cannot tell apart.
    pub fn check(&self) -> Result<(), WitError> {
        self.print().1.map_or(Ok(()), Err)
    }

    pub fn resolve(&self) -> Result<(Resolve, WorldId), WitError> {
        let (text, collision) = self.print();
        if let Some(collision) = collision {
            return Err(collision);
        }
        let mut resolve = Resolve::default();
        let package = resolve.push_str("world.wit", &text).map_err(|error| WitError::Invalid(format!("{error:#}")))?;
        let world = resolve.packages[package].worlds[&self.name];
        Ok((resolve, world))
    }

    fn add(&mut self, direction: &'static str, path: &str, function: &Signature) -> &mut World {
        let position = *self.group_positions.entry(format!("{direction} {path}")).or_insert(self.groups.len());
        if position == self.groups.len() {
            self.groups.push(Group { path: path.to_owned(), direction, functions: Vec::new() });
        }
        self.groups[position].functions.push(function.clone());
        self
    }

    fn print(&self) -> (String, Option<WitError>) {
        if let Some(text) = self.written {
            return (text.into(), None);
        }
        let mut collision = None;
        let inline = self.groups.iter().map(|group| group.path.as_str()).filter(|path| !path.contains('/'));
        let taken = distinct("externs", inline, &mut collision);
        let mut items = String::new();
        let mut packages: Vec<(&str, String)> = Vec::new();
        for Group { path, direction, functions } in &self.groups {
            let body = Scope::print(functions, "", "", Vec::new(), "    ", &mut collision);
            let Some((package, interface)) = path.split_once('/') else {
                let _ = writeln!(items, "  {direction} {}: interface {{\n{body}  }}", escaped(&name(path)));
                continue;
            };
            let _ = writeln!(items, "  {direction} {package}/{}@{VERSION};", escaped(interface));
            let text = format!("  interface {} {{\n{body}  }}\n", escaped(interface));
            match packages.iter_mut().find(|(known, _)| *known == package) {
                Some((_, interfaces)) => interfaces.push_str(&text),
                None => packages.push((package, text)),
            }
        }
        let body = Scope::print(&self.functions, "export ", &items, taken, "  ", &mut collision);
        let mut text = format!("package hanki:module;\n\nworld {} {{\n{body}}}\n", escaped(&self.name));
        for (package, interfaces) in packages {
            let _ = write!(text, "\npackage {package}@{VERSION} {{\n{interfaces}}}\n");
        }
        (text, collision)
    }
}

/// The names and type definitions of one world or interface.
struct Scope<'a> {
    names: Names,
    /// The name given to each definition, by its kind, its Hanki name and its members.
    defined: HashMap<(&'static str, String, Vec<String>), String>,
    definitions: String,
    indent: &'a str,
    collision: &'a mut Option<WitError>,
}

impl Scope<'_> {
    /// Type definitions, then `items`, then the functions.
    fn print(
        functions: &[Signature],
        prefix: &str,
        items: &str,
        taken: Vec<String>,
        indent: &str,
        collision: &mut Option<WitError>,
    ) -> String {
        let mut seen = HashSet::new();
        let functions: Vec<&Signature> = functions.iter().filter(|function| seen.insert(*function)).collect();
        let function_names = distinct("functions", functions.iter().map(|function| &*function.name), collision);
        let names = Names { taken: taken.into_iter().chain(function_names.clone()).collect(), ..Names::default() };
        let mut scope = Scope { names, defined: HashMap::new(), definitions: String::new(), indent, collision };
        let mut lines = items.to_owned();
        for (function, name) in functions.into_iter().zip(function_names) {
            let _ = writeln!(lines, "{indent}{prefix}{}: {};", escaped(&name), scope.function(function));
        }
        scope.definitions + &lines
    }

    fn function(&mut self, function: &Signature) -> String {
        // Names of parameters do not count in a match, so ones that collide are renamed and not refused.
        let mut names = Names::default();
        let params = function.params.iter().map(|p| format!("{}: {}", names.fresh(&p.name), self.shape(&p.shape)));
        let params = params.collect::<Vec<_>>().join(", ");
        match (&function.result, &function.throws) {
            (Shape::Unit, None) => format!("func({params})"),
            (result, None) => format!("func({params}) -> {}", self.shape(result)),
            (result, Some(error)) => format!("func({params}) -> {}", self.result(result, error)),
        }
    }

    fn shape(&mut self, shape: &Shape) -> String {
        match shape {
            Shape::Unit => self.define("enum", "unit", vec!["unit".into()]),
            Shape::Bool => "bool".into(),
            Shape::Integer(integer) => integer_name(*integer),
            Shape::F32 => "f32".into(),
            Shape::F64 => "f64".into(),
            Shape::String => "string".into(),
            Shape::Bytes => "list<u8>".into(),
            Shape::List(element) | Shape::Set(element) => format!("list<{}>", self.shape(element)),
            Shape::Map(key, value) => format!("list<tuple<{}, {}>>", self.shape(key), self.shape(value)),
            Shape::Option(inner) => format!("option<{}>", self.shape(inner)),
            Shape::Result(ok, error) => self.result(ok, error),
            Shape::Tuple(parts) => self.tuple(parts),
            Shape::Struct { name, fields } if fields.is_empty() => self.define("enum", name, vec!["unit".into()]),
            Shape::Struct { name, fields } => {
                let names = distinct(&format!("`{name}` fields"), fields.iter().map(|f| &*f.name), self.collision);
                let members =
                    fields.iter().zip(names).map(|(f, name)| format!("{}: {}", escaped(&name), self.shape(&f.shape)));
                let members = members.collect();
                self.define("record", name, members)
            }
            Shape::Sum { name, variants } => {
                let names = distinct(&format!("`{name}` variants"), variants.iter().map(|v| &*v.name), self.collision);
                let members = variants.iter().zip(names).map(|(variant, name)| match &variant.payload[..] {
                    [] => escaped(&name),
                    [only] => format!("{}({})", escaped(&name), self.shape(only)),
                    several => format!("{}({})", escaped(&name), self.tuple(several)),
                });
                let members = members.collect();
                let is_enum = variants.iter().all(|variant| variant.payload.is_empty());
                self.define(if is_enum { "enum" } else { "variant" }, name, members)
            }
        }
    }

    fn tuple(&mut self, parts: &[Shape]) -> String {
        format!("tuple<{}>", parts.iter().map(|part| self.shape(part)).collect::<Vec<_>>().join(", "))
    }

    fn result(&mut self, ok: &Shape, error: &Shape) -> String {
        match (ok, error) {
            (Shape::Unit, Shape::Unit) => "result".into(),
            (Shape::Unit, error) => format!("result<_, {}>", self.shape(error)),
            (ok, Shape::Unit) => format!("result<{}>", self.shape(ok)),
            (ok, error) => format!("result<{}, {}>", self.shape(ok), self.shape(error)),
        }
    }

    fn define(&mut self, kind: &'static str, name: &str, members: Vec<String>) -> String {
        let Scope { names, defined, definitions, indent, .. } = self;
        let given = defined.entry((kind, name.to_owned(), members)).or_insert_with_key(|(_, _, members)| {
            let given = names.fresh(name);
            let _ = writeln!(definitions, "{indent}{kind} {given} {{");
            for member in members {
                let _ = writeln!(definitions, "{indent}  {member},");
            }
            let _ = writeln!(definitions, "{indent}}}\n");
            given
        });
        given.clone()
    }
}

#[derive(Default)]
struct Names {
    taken: HashSet<String>,
    /// The last number tried after each name, so that many types of one name take linear time.
    suffixes: HashMap<String, u32>,
}

impl Names {
    /// A name like this one that is not taken yet, ready to print.
    fn fresh(&mut self, wanted: &str) -> String {
        let base = name(wanted);
        let mut candidate = base.clone();
        while !self.taken.insert(candidate.clone()) {
            let suffix = self.suffixes.entry(base.clone()).or_insert(1);
            *suffix += 1;
            candidate = format!("{base}-{suffix}");
        }
        escaped(&candidate)
    }
}

/// The WIT names for names that have to stay apart.
fn distinct<'a>(kind: &str, names: impl Iterator<Item = &'a str>, collision: &mut Option<WitError>) -> Vec<String> {
    let mut seen = HashMap::new();
    let convert = |second: &'a str| {
        let name = name(second);
        if let Some(first) = seen.insert(name.clone(), second) {
            let (kind, first, second, name) = (kind.into(), first.into(), second.into(), name.clone());
            collision.get_or_insert(WitError::Collision { kind, first, second, name });
        }
        name
    };
    names.map(convert).collect()
}

fn escaped(name: &str) -> String {
    if KEYWORDS.binary_search(&name).is_ok() { format!("%{name}") } else { name.to_owned() }
}

fn integer_name(integer: Integer) -> String {
    format!("{}{}", if integer.is_signed() { 's' } else { 'u' }, integer.bits())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{INT, function, record, sum};

    #[test]
    fn names_are_valid_wit() {
        let pairs = [("add_up!", "add-up"), ("_x", "x"), ("a__b", "a-b"), ("x_1", "x-1"), ("_1", "n1"), ("_", "n")];
        for (hanki, wit) in pairs.into_iter().chain([("NotFound", "not-found"), ("HTTPError", "http-error")]) {
            assert_eq!(name(hanki), wit);
            wit_parser::validate_id(wit).unwrap();
        }
        assert!(KEYWORDS.is_sorted());
    }

    #[test]
    fn prints_a_world() {
        let row = record("Row", [("word", Shape::String), ("type", INT)]);
        let mut top = function("top!", [Shape::Bytes], Shape::List(Box::new(row)));
        top.throws = Some(sum("Problem", [("Empty", vec![]), ("TooMany", vec![INT, INT])]));
        let expected = "package hanki:module;\n\nworld ranker {\n  record row {\n    word: string,\n    %type: s64,\n  }\n\n  \
            variant problem {\n    empty,\n    too-many(tuple<s64, s64>),\n  }\n\n  \
            export top: func(p0: list<u8>) -> result<list<row>, problem>;\n}\n";
        assert_eq!(World::new("Ranker").export(&top).text(), expected);
    }

    #[test]
    fn awkward_worlds_resolve() {
        let boxed = |shape| record("Box", [("value", shape)]);
        let clash = function("box", [boxed(INT), boxed(Shape::Unit), record("Store", [])], Shape::Unit);
        let list = function("list!", [Shape::String], Shape::Result(Box::new(Shape::Unit), Box::new(boxed(INT))));
        let mut world = World::new("world");
        world.export(&clash).export_from("hanki:plugin/calls", &clash).import("hanki:plugin/faults", &list);
        world.import("hanki:sys/fs", &list).import("hanki:sys/fs", &list).import("store", &clash);
        let (resolve, id) = world.resolve().unwrap();
        let imports: Vec<_> = resolve.worlds[id].imports.keys().map(|key| resolve.name_world_key(key)).collect();
        assert!(imports.contains(&"hanki:sys/fs@1.0.0".into()) && imports.contains(&"store".into()));
        assert_eq!(resolve.worlds[id].exports.len(), 2);
    }

    #[test]
    fn colliding_names_are_refused() {
        let fields = function("f", [record("P", [("a_b", INT), ("a__b", INT)])], INT);
        let error = World::new("w").export(&fields).resolve().unwrap_err();
        assert_eq!(error.to_string(), "the `P` fields `a_b` and `a__b` would both be `a-b` in WIT; rename one");
        assert!(World::new("w").export(&function("f", [], INT)).export(&function("f!", [], INT)).check().is_err());
    }
}
