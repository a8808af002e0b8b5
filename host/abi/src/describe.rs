//! What a component is and may do, for someone who has yet to run it.

mod honesty;
mod text;

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

pub use honesty::lies;

use crate::actor::{self, Layout, Part};
use crate::component::{Item, Surface};
use crate::{Effects, Hackable, MANIFEST_SECTION, Manifest, Shape, Signature, wit};

/// What `hanki meta` shows: `Display` is for people, and the serialized form is its `--json`. Types are as in source.
///
/// `effects` and `imports` come from the component itself. The rest of a Hanki module is its manifest's word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Description {
    /// This and the next two are `None` without a manifest, as for a component from another language.
    pub schema: Option<String>,
    pub abi: Option<u32>,
    pub target: Option<String>,
    /// Those of `io`, `fs` and `net` that its imports let it ask for.
    pub effects: Vec<String>,
    pub imports: Vec<Import>,
    /// Its `main!`, or the `run` of a WASI command from another language.
    pub main: Option<Function>,
    pub exports: Vec<Function>,
    pub constants: Vec<Typed>,
    pub unexported: Vec<crate::Unexported>,
    pub externs: Vec<Extern>,
    pub requires: Vec<Required>,
    pub actors: Vec<Actor>,
    /// The structs and sum types that the rest names.
    pub types: Vec<Type>,
    /// Set if it holds its own source, for reflection.
    pub hackable: Option<Hackable>,
    /// Where the component gives its manifest the lie. No host loads one that has any.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    pub name: String,
    pub effect: Option<String>,
    /// What it is for, in a few words.
    pub purpose: String,
    pub functions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub params: Vec<Typed>,
    pub result: String,
    pub throws: Option<String>,
    pub effects: Vec<String>,
}

/// A parameter, a field or a constant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Typed {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extern {
    pub name: String,
    pub methods: Vec<Function>,
}

/// A module that it names in a `require!`, and the effects whose grants it hands that module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Required {
    pub path: String,
    pub effects: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Actor {
    pub name: String,
    pub public: bool,
    pub state: Vec<Typed>,
    pub handlers: Vec<Function>,
    pub migrations: Vec<Migration>,
}

/// A `migrate` hook, and the old state that it takes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Migration {
    pub from: String,
    pub state: Vec<Typed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Type {
    Struct { name: String, fields: Vec<Typed> },
    Sum { name: String, variants: Vec<Case> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub values: Vec<String>,
}

impl Description {
    /// Reads a component's types, and none of its code. `manifest` is the one that it holds.
    pub fn of(component: &[u8], manifest: Option<&Manifest>) -> Result<Description, wasmparser::BinaryReaderError> {
        let (surface, mut types) = (Surface::of_component(component, manifest.is_some())?, Types::default());
        let mut made = manifest.map_or_else(Description::default, |manifest| claimed(manifest, &mut types));
        made.warnings = manifest.map_or(Vec::new(), |manifest| honesty::compare(manifest, &surface));
        made.effects = names(surface.imports.iter().fold(Effects::NONE, |all, item| all.union(purpose(item).0)));
        made.imports = surface.imports.iter().map(import).collect();
        made.imports.sort_by(|a, b| a.name.cmp(&b.name));

        let declared: HashSet<String> = made.externs.iter().map(|found| wit::name(&found.name)).collect();
        for item in surface.imports.iter().filter(|item| !wit::is_built_in(&item.name) && !item.functions.is_empty()) {
            if !declared.contains(&item.name) {
                let signatures = item.functions.iter().flat_map(|function| &function.signature);
                let methods = signatures.map(|signature| types.function(signature)).collect();
                made.externs.push(Extern { name: wit::camel_name(item.short_name()), methods });
            }
        }
        let exports = manifest.iter().flat_map(|manifest| &manifest.exports);
        let listed: BTreeSet<&String> = exports.flat_map(|export| &export.typed).collect();
        for (item, function, name) in surface.callable().filter(|(item, ..)| !listed.contains(&item.name)) {
            match function.signature.clone() {
                Ok(run) if item.name.starts_with("wasi:cli/run@") => {
                    made.main.get_or_insert_with(|| types.function(&run.as_declared()));
                }
                Ok(signature) => made.exports.push(types.function(&Signature { name, ..signature })),
                Err(reason) => made.unexported.push(crate::Unexported { name, reason }),
            }
        }
        Ok(Description { types: types.list, ..made })
    }
}

fn claimed(manifest: &Manifest, types: &mut Types) -> Description {
    let main =
        |effects| Signature { name: "main!".into(), params: Vec::new(), result: Shape::Unit, throws: None, effects };
    let exports = manifest.exports.iter().map(|export| types.function(&export.signature)).collect();
    manifest.constants.iter().for_each(|constant| types.shape(&constant.shape));
    let required = |module: &crate::Requirement| Required { path: module.path.clone(), effects: names(module.effects) };
    let externs = manifest.externs.iter().map(|interface| Extern {
        name: interface.name.clone(),
        methods: interface.methods.iter().map(|method| types.function(&method.signature)).collect(),
    });
    Description {
        schema: Some(MANIFEST_SECTION.into()),
        abi: Some(manifest.abi),
        target: Some(manifest.target.clone()),
        exports,
        constants: manifest.constants.iter().map(|constant| typed(&constant.name, &constant.shape)).collect(),
        unexported: manifest.unexported.clone(),
        requires: manifest.requires.iter().map(required).collect(),
        hackable: manifest.hackable.as_ref().map(|picture| picture.mode),
        externs: externs.collect(),
        main: manifest.main.as_ref().map(|program| types.function(&main(program.effects))),
        actors: manifest.actors.iter().map(|actor| types.actor(actor)).collect(),
        ..Description::default()
    }
}

fn import(item: &Item) -> Import {
    let (effects, purpose) = purpose(item);
    let mut functions = Vec::from_iter(item.functions.iter().map(|function| function.name.clone()));
    functions.sort();
    Import { name: item.name.clone(), effect: names(effects).pop(), purpose: purpose.into(), functions }
}

/// The effect that an import gives, and what it is for.
fn purpose(import: &Item) -> (Effects, &'static str) {
    let has = |wanted: &[&str]| import.functions.iter().any(|function| wanted.contains(&&*function.name));
    let path = import.name.split('@').next().unwrap_or_default();
    let (package, interface) = path.split_once('/').unwrap_or_default();
    match (package, interface) {
        ("hanki:sys", "fs") | ("wasi:filesystem", _) => (Effects::FS, "files"),
        ("hanki:sys", "net") | ("wasi:sockets" | "wasi:http", _) => (Effects::NET, "the network"),
        ("hanki:sys", "process") | ("wasi:cli", "environment" | "exit") => {
            (Effects::IO, "arguments, variables and exit")
        }
        ("hanki:sys", "time") | ("wasi:clocks", _) => (Effects::IO, "the clock"),
        ("hanki:sys", "random") | ("wasi:random", _) => (Effects::IO, "randomness"),
        ("hanki:sys", "io") | ("wasi:cli", _) => (Effects::IO, "the console"),
        ("hanki:plugin", "modules") if has(&["load", "reload"]) => (Effects::IO, "loading other modules"),
        ("hanki:plugin", "required") => (Effects::IO, "loading the modules that it requires"),
        ("hanki:plugin", "actors") if has(&["spawn"]) => (Effects::IO, "starting actors"),
        ("hanki:plugin", "reflection") => (Effects::IO, "evaluating and replacing code"),
        ("hanki:plugin", "modules") => (Effects::NONE, "calling other modules"),
        ("hanki:plugin", "actors" | "handles") => (Effects::NONE, "calling actors"),
        ("hanki:plugin", "state") => (Effects::NONE, "saving its state"),
        ("hanki:plugin", "faults") => (Effects::NONE, "reporting faults"),
        ("wasi:io", _) => (Effects::NONE, "streams"),
        _ if wit::is_built_in(path) => (Effects::NONE, "unknown to this version of Hanki"),
        _ if import.functions.is_empty() => (Effects::NONE, "no functions"),
        _ => (Effects::NONE, "functions of the host"),
    }
}

fn names(effects: Effects) -> Vec<String> {
    effects.names().map(String::from).collect()
}

/// Gathers each declared type once, while the things that name them are described.
#[derive(Default)]
struct Types {
    list: Vec<Type>,
    seen: HashSet<Type>,
}

impl Types {
    fn add(&mut self, declared: Type) {
        if self.seen.insert(declared.clone()) {
            self.list.push(declared);
        }
    }

    fn function(&mut self, signature: &Signature) -> Function {
        signature.shapes().for_each(|shape| self.shape(shape));
        Function {
            name: signature.name.clone(),
            params: signature.params.iter().map(|param| typed(&param.name, &param.shape)).collect(),
            result: signature.result.to_string(),
            throws: signature.throws.as_ref().map(Shape::to_string),
            effects: names(signature.effects),
        }
    }

    fn shape(&mut self, shape: &Shape) {
        match shape {
            Shape::Struct { name, fields } => {
                let fields = fields.iter().map(|field| typed(&field.name, &field.shape)).collect();
                self.add(Type::Struct { name: name.clone(), fields });
            }
            Shape::Sum { name, variants } => {
                let case = |variant: &crate::Variant| Case {
                    name: variant.name.clone(),
                    values: variant.payload.iter().map(Shape::to_string).collect(),
                };
                self.add(Type::Sum { name: name.clone(), variants: variants.iter().map(case).collect() });
            }
            _ => {}
        }
        shape.parts().for_each(|part| self.shape(part));
    }

    fn actor(&mut self, actor: &actor::Actor) -> Actor {
        let state = self.state(&actor.state);
        let migration = |hook: &actor::Migration| Migration { from: hook.old.show(0), state: self.state(&hook.old) };
        let migrations = actor.migrations.iter().map(migration).collect();
        let handlers = actor.handlers.iter().map(|handler| self.handler(handler)).collect();
        Actor { name: actor.name.clone(), public: actor.public, state, handlers, migrations }
    }

    fn handler(&mut self, handler: &actor::Handler) -> Function {
        if let Some(signature) = &handler.signature {
            return self.function(signature);
        }
        // It takes or gives a handle or a recursive type, so only its layouts are known, and no names of parameters.
        let actor::Handler { name, effects, message, reply, .. } = handler;
        self.layout(message, 0);
        self.layout(reply, 0);
        let params = message.parts[0].inner().into_iter().map(|part| typed("_", message.show(part))).collect();
        Function { name: name.clone(), params, result: reply.show(0), throws: None, effects: names(*effects) }
    }

    fn state(&mut self, layout: &Layout) -> Vec<Typed> {
        self.layout(layout, 1);
        fields(layout, layout.fields())
    }

    fn layout(&mut self, layout: &Layout, from: usize) {
        for part in &layout.parts[from..] {
            match part {
                Part::Struct { name, fields: own } => {
                    self.add(Type::Struct { name: name.clone(), fields: fields(layout, own) });
                }
                Part::Sum { name, variants } if !name.starts_with("Option<") && !name.starts_with("Result<") => {
                    let case = |(name, parts): &(String, Vec<u32>)| Case {
                        name: name.clone(),
                        values: parts.iter().map(|part| layout.show(*part)).collect(),
                    };
                    self.add(Type::Sum { name: name.clone(), variants: variants.iter().map(case).collect() });
                }
                _ => {}
            }
        }
    }
}

fn fields(layout: &Layout, fields: &[(String, u32)]) -> Vec<Typed> {
    fields.iter().map(|(name, part)| typed(name, layout.show(*part))).collect()
}

fn typed(name: &str, ty: impl ToString) -> Typed {
    Typed { name: name.into(), ty: ty.to_string() }
}
