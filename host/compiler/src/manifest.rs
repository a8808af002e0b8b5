//! What a program offers and needs, as its declarations show, and the wire entry of each part that is built.

use foldhash::HashMap;
use hanki_abi::actor::{Actor, Handler, Layout, Migration};
use hanki_abi::{
    self as abi, ABI_VERSION, Effects, Export, Hackable, Manifest, Signature, TARGET, Unexported, Visibility, wit,
};

use crate::resolve::program::{DataId, FunctionId, Program, Role, TraitId, TraitKind};
use crate::resolve::required::Requirement;
use crate::resolve::types::{Head, Ty};
use crate::{Purpose, Target};

/// What a number passed to `hanki:plugin/calls` stands for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Entry {
    /// A `pub` function, or a field's default at those type arguments.
    Function(FunctionId, Vec<Ty>),
    Constant(FunctionId),
    /// A replaced binding, for older code to call.
    Replacement(FunctionId),
    /// `main!`, a test, or text to evaluate.
    Run(FunctionId),
    Actor(DataId, ActorEntry),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ActorEntry {
    Start,
    Save,
    Restore,
    Discard,
    Handler(FunctionId),
    Migration(FunctionId),
}

pub(crate) struct Outline {
    pub manifest: Manifest,
    pub entries: Vec<Entry>,
    /// The functions that have a typed export, each with its position among the manifest's exports.
    pub typed: Vec<(FunctionId, usize)>,
    /// Whether anything that it offers has an effect.
    pub has_effects: bool,
    /// The entry of the text to evaluate, and the one that restores the state that it reads.
    pub probe: Option<(u32, Option<u32>)>,
}

#[derive(Default)]
struct Entries {
    list: Vec<Entry>,
    numbers: HashMap<Entry, u32>,
}

impl Entries {
    fn number(&mut self, entry: Entry) -> u32 {
        *self.numbers.entry(entry).or_insert_with_key(|entry| {
            self.list.push(entry.clone());
            self.list.len() as u32 - 1
        })
    }

    /// With entries for the defaults of its parameters' fields, if it is `wired`.
    fn signature(&mut self, program: &Program, id: FunctionId, wired: bool) -> Result<Signature, String> {
        let mut default = |default, args: &[Ty]| wired.then(|| self.number(Entry::Function(default, args.to_vec())));
        program.signature(id, &mut default).map_err(Option::unwrap_or_default)
    }
}

impl Outline {
    pub fn of(program: &Program, purpose: Purpose, target: &Target, hackable: Option<Hackable>) -> Outline {
        let externs =
            program.traits.own_ids().map(TraitId).filter(|id| program.trait_def(*id).kind == TraitKind::Extern);
        let mut entries = Entries::default();
        // Evaluated text with no effects can neither spawn an actor nor reach one.
        let actors =
            program.actors.iter().filter(|_| program.probe.is_none_or(|(id, _)| program.function(id).is_action()));
        let mut manifest = Manifest {
            abi: ABI_VERSION,
            target: TARGET.into(),
            exports: Vec::new(),
            constants: Vec::new(),
            unexported: Vec::new(),
            requires: requirements(program),
            modules: program.settings.clone(),
            externs: externs.filter_map(|id| program.interface(id).ok()).collect(),
            // These come first, so that their numbers are the same whatever the target.
            actors: actors.map(|id| actor(program, *id, &mut entries)).collect(),
            main: None,
            tests: Vec::new(),
            hackable: hackable.map(|mode| crate::hack::picture(program, mode)),
        };
        let replacements = manifest.hackable.iter_mut().flat_map(|picture| &mut picture.replacements);
        for (replacement, &id) in replacements.zip(&program.replaced) {
            let is_wired = *target == Target::Replacements && program.can_be_hooked(id);
            replacement.entry = is_wired.then(|| entries.number(Entry::Replacement(id)));
        }
        let probe = program.probe.map(|(id, reads_state)| {
            let actor = program.function(id).role.actor().filter(|_| reads_state);
            (
                entries.number(Entry::Run(id)),
                actor.map(|actor| entries.number(Entry::Actor(actor, ActorEntry::Restore))),
            )
        });
        let wanted = match target {
            Target::Hosted { typed, wire, main } => {
                Some(([typed, wire].map(foldhash::HashSet::<&String>::from_iter), *main))
            }
            Target::Replacements | Target::Probe => Some((Default::default(), false)),
            Target::Portable | Target::Stored | Target::Wasi => None,
        };
        let (mut typed, mut wit_names, mut has_effects) = (Vec::new(), HashMap::default(), !manifest.actors.is_empty());
        for (id, def) in program.functions.own_ids().map(|id| (FunctionId(id), program.function(FunctionId(id)))) {
            if def.module == program.entry && def.role == Role::Const && def.ast.head.public {
                let name = def.name().to_owned();
                match program.shape(&def.result) {
                    Ok(shape) => {
                        let is_wired = wanted.as_ref().is_none_or(|([_, wire], _)| wire.contains(&name));
                        let entry = is_wired.then(|| entries.number(Entry::Constant(id)));
                        manifest.constants.push(abi::Constant { name, shape, entry });
                    }
                    Err(reason) => manifest.unexported.push(Unexported { name, reason: reason.unwrap_or_default() }),
                }
            }
            if def.module != program.entry || def.role != Role::Free {
                continue;
            }
            if def.name() == "main!" && wanted.as_ref().is_none_or(|(_, main)| *main) {
                manifest.main =
                    Some(abi::Program { entry: entries.number(Entry::Run(id)), effects: def.effects.named });
                has_effects = true;
            }
            if !def.ast.head.public {
                continue;
            }
            let (name, wit_name) = (def.name().to_owned(), wit::name(def.name()));
            let [is_typed, is_wired] =
                [0, 1].map(|door| wanted.as_ref().is_none_or(|(names, _)| names[door].contains(&name)));
            let signature = entries.signature(program, id, is_wired).and_then(|signature| {
                wit::World::new("one").export(&signature).check().map_err(|error| error.to_string())?;
                match *wit_names.entry(wit_name.clone()).or_insert(def.name()) {
                    first if first == name => Ok(signature),
                    first => Err(format!("it has the same name in WIT as `{first}`")),
                }
            });
            match signature {
                Ok(signature) => {
                    has_effects |= !def.effects.named.is_empty();
                    typed.extend(is_typed.then_some((id, manifest.exports.len())));
                    let entry = is_wired.then(|| entries.number(Entry::Function(id, Vec::new())));
                    manifest.exports.push(Export { signature, typed: is_typed.then_some(wit_name), entry });
                }
                Err(reason) => manifest.unexported.push(Unexported { name, reason }),
            }
        }
        for &id in program.tests.iter().filter(|_| purpose == Purpose::Tests) {
            let (def, entry) = (program.function(id), entries.number(Entry::Run(id)));
            let file = program.file(def.span().file);
            manifest.tests.push(abi::Test {
                name: def.name().into(),
                file: file.source.path.clone(),
                line: file.line(def.span().start),
                entry,
            });
        }
        manifest.tests.sort_by_key(|test| test.line);
        Outline { manifest, entries: entries.list, typed, has_effects, probe }
    }
}

fn requirements(program: &Program) -> Vec<abi::Requirement> {
    // Every path to one file leads to one module, which gets the grants for all that is used of it.
    let mut used = HashMap::<u32, Effects>::default();
    let bodies = program.functions.own_ids().filter_map(|id| program.function(FunctionId(id)).body.get());
    for (position, effects) in bodies.flat_map(|body| &body.required_effects) {
        let all = used.entry(program.requirements[*position as usize].module.identity).or_default();
        *all = all.union(*effects);
    }
    let describe = |of: &Requirement| {
        let manifest = &of.module.manifest;
        let functions: Vec<Signature> = manifest.exports.iter().map(|export| export.signature.clone()).collect();
        let effects = match program.settings.visibility {
            Visibility::Local => used.get(&of.module.identity).copied().unwrap_or_default(),
            Visibility::Global => functions.iter().fold(Effects::NONE, |all, function| all.union(function.effects)),
        };
        let origin = program.file(program.module(of.from).file).source.path.clone();
        abi::Requirement { path: of.path.clone(), origin, functions, constants: manifest.constants.clone(), effects }
    };
    program.requirements.iter().map(describe).collect()
}

fn actor(program: &Program, id: DataId, entries: &mut Entries) -> Actor {
    let data = program.data(id);
    // Each part was found to have one when the actor was declared.
    let layout = |ty: &Ty| program.layout(ty).unwrap_or(Layout { parts: Vec::new() });
    let [start, save, restore, discard] =
        [ActorEntry::Start, ActorEntry::Save, ActorEntry::Restore, ActorEntry::Discard]
            .map(|entry| entries.number(Entry::Actor(id, entry)));
    let (public, functions) = (data.ast.head.public && data.module == program.entry, data.actor.iter());
    let mut handler = |function: &FunctionId| {
        let def = program.function(*function);
        Handler {
            name: def.name().into(),
            entry: entries.number(Entry::Actor(id, ActorEntry::Handler(*function))),
            effects: def.effects.named,
            message: layout(&Ty::node(
                Head::Tuple,
                def.written_params().iter().map(|param| param.ty.clone()).collect::<Vec<_>>(),
            )),
            reply: layout(&program.reply_type(def)),
            signature: entries.signature(program, *function, public).ok(),
        }
    };
    let handlers = functions.clone().flat_map(|actor| &actor.handlers).map(&mut handler).collect();
    let migration = |hook: &FunctionId| {
        let old = &program.function(*hook).params[0].ty;
        let carried = carried(program, id, old)
            .map(|(position, _)| data.ast.variants[0].fields[position as usize].name.text.to_string());
        Migration {
            old: layout(old),
            carried: carried.collect(),
            entry: entries.number(Entry::Actor(id, ActorEntry::Migration(*hook))),
        }
    };
    let migrations = functions.flat_map(|actor| &actor.migrations).map(migration).collect();
    Actor {
        name: program.actor_name(id),
        public,
        state: layout(&Ty::data(id, [])),
        handlers,
        migrations,
        start,
        save,
        restore,
        discard,
    }
}

/// The state's fields that an old struct has with the very same type: the position of each in both.
pub(crate) fn carried(program: &Program, actor: DataId, old: &Ty) -> impl Iterator<Item = (u32, u32)> {
    let state = program.data(actor);
    (0..).zip(state.variants[0].iter().zip(&state.ast.variants[0].fields)).filter_map(
        move |(position, (field, written))| {
            let from = *program.data(old.data_id()?).positions.get(&written.name.text)?;
            (program.field_type(old, 0, from) == field.ty).then_some((position, from))
        },
    )
}
