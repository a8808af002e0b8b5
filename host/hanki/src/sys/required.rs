//! `hanki:plugin/required`: the modules of `require!`, each loaded once and bound a member at a time.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use hanki_abi::{Fit, Interface, Requirement, Resolve, Shape, Signature, Visibility, wire};
use wasmtime::component::WasmList;

use super::modules::{self, Loaded, met};
use super::wit::plugin::hanki::plugin::required as wit;
use super::{Context, Imports, loader};
use crate::budget::{Hold, Resource};
use crate::code::Wanted;
use crate::error::Stop;
use crate::module::{Instance, State, Version};
use crate::{ModuleLoadError, call, lock, text};

/// What one version of a program has required.
pub(crate) struct Required {
    /// Its companions have the same.
    modules: Option<Arc<Mutex<ByRealPath>>>,
    /// For each requirement of its code.
    slots: Box<[Slot]>,
}

type ByRealPath = Vec<(PathBuf, Arc<Loaded>)>;
/// In wire form, once it has been fetched.
type Constant = OnceLock<(Vec<u8>, Hold)>;

struct Slot {
    binding: Mutex<Option<Arc<Binding>>>,
    constants: Box<[Constant]>,
}

/// A requirement, matched against one version of its module. A watched module may be reloaded.
struct Binding {
    loaded: Arc<Loaded>,
    generation: u64,
    functions: Vec<Result<Member, ModuleLoadError>>,
    constants: Vec<Result<Member, ModuleLoadError>>,
}

struct Member {
    way: Way,
    fit: Fit,
    reply: Shape,
}

#[derive(Clone, Copy)]
enum Way {
    /// By its position in the code's functions.
    Function(usize),
    Entry(u32),
}

/// Why a use of a member has no value.
enum Failure {
    Unloadable(ModuleLoadError),
    Faulted(Stop),
}

type Outcome<T> = Result<Result<T, Failure>, Stop>;

impl Required {
    /// `base` is that of the version that this one is a companion of.
    pub fn new(requires: &[Requirement], base: Option<&Required>) -> Required {
        let slot = |of: &Requirement| Slot {
            binding: Mutex::default(),
            constants: of.constants.iter().map(|_| OnceLock::new()).collect(),
        };
        let modules = base.and_then(|base| base.modules.clone()).or_else(|| (!requires.is_empty()).then(Arc::default));
        Required { modules, slots: requires.iter().map(slot).collect() }
    }

    pub(super) fn modules(&self) -> Vec<Arc<Loaded>> {
        self.modules
            .iter()
            .flat_map(|modules| lock(modules).iter().map(|(_, loaded)| loaded.clone()).collect::<Vec<_>>())
            .collect()
    }
}

pub(super) fn link(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.slow("open", |store, (position,): (u32,)| {
        let opened = open(store.data_mut(), position as usize)?;
        Ok((opened.map_err(super::wit::modules::ModuleLoadError::from),))
    })?;
    imports.slow("call", |store, (position, function, arguments): (u32, u32, WasmList<u8>)| {
        let (position, function) = (position as usize, function as usize);
        let binding = binding(store.data_mut(), position)?;
        let (version, arguments) = (&store.data().version, arguments.as_le_slice(&*store));
        let expected = requirement(version, position)?.functions.get(function).ok_or_else(no_such_member)?;
        wire::validate(arguments, expected.params.iter().map(|param| &param.shape))?;
        let outcome = binding
            .map_err(Failure::Unloadable)
            .and_then(|it| call(version, position, it, |it| &it.functions[function], arguments));
        answer(store, outcome)
    })?;
    imports.slow("prepare", |store, (position, constant): (u32, u32)| {
        let outcome = read_constant(store.data_mut(), position as usize, constant as usize, |_| ())?;
        answer(store, outcome)
    })?;
    imports.unrecorded("constant", |store, (position, constant): (u32, u32)| {
        match read_constant(store.data_mut(), position as usize, constant as usize, <[u8]>::to_vec)? {
            Ok(value) => Ok((value,)),
            Err(Failure::Unloadable(error)) => Err(Stop::trap(error.to_string())),
            Err(Failure::Faulted(stop)) => Err(stop),
        }
    })
}

fn answer<T>(store: &mut Context, outcome: Result<T, Failure>) -> Result<(Result<T, wit::RequiredFailure>,), Stop> {
    Ok((match outcome {
        Ok(value) => Ok(value),
        Err(Failure::Unloadable(error)) => Err(wit::RequiredFailure::Unloadable(error.into())),
        Err(Failure::Faulted(stop)) => Err(wit::RequiredFailure::MemberFaulted(met(store, stop)?)),
    },))
}

fn open(state: &mut State, position: usize) -> Result<Result<(), ModuleLoadError>, Stop> {
    let settings = &state.version.compiled.code.settings;
    match (settings.resolve, settings.visibility) {
        (Resolve::Lazy, Visibility::Local) => Ok(Ok(())),
        // It has to be there for what is loaded next. A failure waits for the first use of a member.
        (Resolve::Lazy, Visibility::Global) => binding(state, position).map(|_| Ok(())),
        (Resolve::Now, _) => Ok(binding(state, position)?.and_then(|binding| {
            binding
                .functions
                .iter()
                .chain(&binding.constants)
                .find_map(|member| member.as_ref().err())
                .cloned()
                .map_or(Ok(()), Err)
        })),
    }
}

fn read_constant<T>(state: &mut State, position: usize, constant: usize, take: impl FnOnce(&[u8]) -> T) -> Outcome<T> {
    let version = state.version.clone();
    let kept = version
        .required
        .slots
        .get(position)
        .and_then(|slot| slot.constants.get(constant))
        .ok_or_else(no_such_member)?;
    if kept.get().is_none() {
        let binding = binding(state, position)?.map_err(Failure::Unloadable);
        let value = match binding.and_then(|it| call(&version, position, it, |it| &it.constants[constant], &[])) {
            Ok(value) => value,
            Err(failure) => return Ok(Err(failure)),
        };
        let charge = state.owner.budget.hold(Resource::Memory, value.len() as u64)?;
        kept.get_or_init(|| (value, charge));
    }
    Ok(Ok(take(&kept.get().expect("it was just read").0)))
}

/// Gives a reply that is valid for the member as the program knows it.
fn call(
    version: &Version,
    position: usize,
    mut binding: Arc<Binding>,
    choose: impl Fn(&Binding) -> &Result<Member, ModuleLoadError>,
    arguments: &[u8],
) -> Result<Vec<u8>, Failure> {
    let loaded = binding.loaded.clone();
    let outcome = loaded.module.enter(|instance: &mut Instance| {
        if instance.generation != binding.generation {
            binding = Binding::new(requirement(version, position)?, loaded.clone(), &instance.state().version);
            *lock(&version.required.slots[position].binding) = Some(binding.clone());
        }
        let Member { way, fit, reply: shape } = match choose(&binding) {
            Ok(member) => member,
            Err(error) => return Ok(Err(error.clone())),
        };
        let reply = match *way {
            Way::Function(function) => instance.call_function(function, arguments)?,
            Way::Entry(entry) => instance.call_entry(entry, arguments)?.into(),
        };
        wire::validate(&reply, [shape]).map_err(Stop::from)?;
        Ok(Ok([fit.prefix(), &reply].concat()))
    });
    outcome.map_err(Failure::Faulted)?.map_err(Failure::Unloadable)
}

/// Loads the module if need be. A failure is not kept, since the file may yet come back.
fn binding(state: &mut State, position: usize) -> Result<Result<Arc<Binding>, ModuleLoadError>, Stop> {
    if let Some(binding) = state.version.required.slots.get(position).and_then(|slot| lock(&slot.binding).clone()) {
        return Ok(Ok(binding));
    }
    let version = state.version.clone();
    let of = requirement(&version, position)?;
    let loaded = load(state, of)?;
    call::check()?;
    Ok(loaded.and_then(|loaded| {
        let current = loaded.module.version().ok_or_else(crate::module::unloaded)?;
        let binding = Binding::new(of, loaded, &current);
        Ok(lock(&version.required.slots[position].binding).get_or_insert(binding).clone())
    }))
}

fn load(state: &mut State, of: &Requirement) -> Result<Result<Arc<Loaded>, ModuleLoadError>, Stop> {
    let input = match loader::read(state, &of.path, &of.origin)? {
        Ok(input) => input,
        Err(error) => return Ok(Err(error)),
    };
    let (path, modules) = (input.real_path(), state.version.required.modules.clone().unwrap_or_default());
    let known =
        |modules: &[(PathBuf, Arc<Loaded>)]| modules.iter().find(|(own, _)| *own == path).map(|(_, it)| it.clone());
    if let Some(loaded) = known(&lock(&modules)) {
        return Ok(Ok(loaded));
    }
    let interface = Arc::new(Interface { name: String::new(), methods: Vec::new() });
    let loaded = modules::start(state, input, Wanted::Members, of.effects, None, interface, 0)?;
    Ok(loaded.map(|loaded| {
        // Another actor may have got there first.
        let mut modules = lock(&modules);
        known(&modules).unwrap_or_else(|| {
            modules.push((path.clone(), loaded.clone()));
            loaded
        })
    }))
}

impl Binding {
    fn new(of: &Requirement, loaded: Arc<Loaded>, version: &Version) -> Arc<Binding> {
        let (file, code) = (version.compiled.name(), &version.compiled.code);
        let functions: foldhash::HashMap<&str, _> = code
            .callable(None)
            .map(|(at, found)| (&*found.signature.name, (Way::Function(at), found.signature.clone())))
            .collect();
        let constants: foldhash::HashMap<&str, _> =
            code.constants.iter().filter_map(|it| Some((&*it.name, (Way::Entry(it.entry?), it.signature())))).collect();
        let member = |expected: &Signature, found: Option<&(Way, Signature)>| {
            let matched = found.ok_or_else(|| "it is no longer there".to_owned()).and_then(|(way, found)| {
                Ok(Member {
                    way: *way,
                    fit: expected.served_by(found).map_err(|why| why.to_string())?,
                    reply: found.reply(),
                })
            });
            matched.map_err(|why| {
                let why = format!("{file} has changed since this program was compiled: {why}");
                ModuleLoadError::IncompatibleInterface(text::excerpt(&expected.name, 200), text::excerpt(&why, 4000))
            })
        };
        Arc::new(Binding {
            loaded,
            generation: version.generation,
            functions: of.functions.iter().map(|expected| member(expected, functions.get(&*expected.name))).collect(),
            constants: of
                .constants
                .iter()
                .map(|expected| member(&expected.signature(), constants.get(&*expected.name)))
                .collect(),
        })
    }
}

fn requirement(version: &Version, position: usize) -> Result<&Requirement, Stop> {
    version.compiled.code.requires.get(position).ok_or_else(no_such_member)
}

fn no_such_member() -> Stop {
    Stop::trap("a use of a requirement or a member that the manifest does not have")
}
