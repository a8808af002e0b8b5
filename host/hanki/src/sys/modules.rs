//! `hanki:plugin/modules`: a guest loading and calling other modules.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hanki_abi::{Effects, Hackable, Interface, Visibility, wire};
use wasmtime::component::WasmList;

use super::wit::modules as wit;
use super::{Console, Context, Imports, loader};
use crate::actors::Thing;
use crate::budget::{Hold, Resource};
use crate::code::Wanted;
use crate::error::Stop;
use crate::interface::Contract;
use crate::module::{Change, Provider, State, call_extern, unloaded};
use crate::origin::{Input, Manner};
use crate::owner::{Handed, Loading, Terms};
use crate::text::excerpt;
use crate::{Fault, Grants, Limits, Module, ModuleLoadError, call};

const LARGEST_INTERFACE: usize = 4 << 20;

/// A module that a guest loaded.
pub(crate) struct Loaded {
    pub module: Module,
    interface: Arc<Interface>,
    /// What was shared when it was loaded, which it may call for as long as it lives.
    _shared: Vec<Arc<Loaded>>,
    /// What the host keeps for it besides its code.
    _charge: Hold,
}

impl Loaded {
    pub fn has_mail(&self) -> bool {
        self.module.mail() > 0
    }
}

/// Modules that were shared with each other would otherwise keep each other loaded.
impl Drop for Loaded {
    fn drop(&mut self) {
        self.module.unload();
    }
}

type Reply = (Result<Vec<u8>, wit::NoReply>,);

pub(super) fn link(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.slow("load", |store, (path, origin, expected, options): (String, String, String, _)| {
        let loaded = load(store.data_mut(), &path, &origin, &expected, options)?;
        call::check()?;
        Ok((loaded.map_err(wit::ModuleLoadError::from),))
    })?;
    imports.slow("reload", |store, (handle, path, origin): (u32, String, String)| {
        let reloaded = reload(store.data_mut(), handle, &path, &origin)?;
        call::check()?;
        Ok((reloaded.map_err(wit::ModuleLoadError::from),))
    })?;
    imports.quick("unload", |store, (handle,): (u32,)| {
        if let Thing::Module(loaded) = store.data().thing(handle) {
            loaded.module.unload();
            store.data_mut().handles().remove(handle);
        }
        Ok(())
    })?;
    imports.quick("share", |store, (handle,): (u32,)| {
        if let Thing::Module(loaded) = store.data().thing(handle) {
            let shared = store.data_mut().handles().shared();
            shared.retain(|old| !Arc::ptr_eq(old, &loaded) && old.module.version().is_some());
            shared.push(loaded);
        }
        Ok(())
    })?;
    imports.slow("call", |store, (handle, method, arguments): (u32, u32, WasmList<u8>)| {
        let Thing::Module(loaded) = store.data().thing(handle) else { return Ok((Err(wit::NoReply::Released),)) };
        let called = loaded
            .interface
            .methods
            .get(method as usize)
            .ok_or_else(|| Stop::trap("a call of a method that does not exist"))?;
        let arguments = arguments.as_le_slice(&*store);
        wire::validate(arguments, called.signature.params.iter().map(|param| &param.shape))?;
        let outcome = loaded.module.call_for_guest(&loaded.interface, method as usize, arguments);
        reply(store, outcome)
    })?;
    imports.slow("call-extern", |store, (position, method, arguments): (u32, u32, WasmList<u8>)| {
        let outcome = call_extern(store.data(), position as usize, method as usize, arguments.as_le_slice(&*store))?;
        reply(store, outcome.map(Some))
    })
}

fn reply(store: &mut Context, outcome: Result<Option<Vec<u8>>, Stop>) -> Result<Reply, Stop> {
    Ok((match outcome {
        Ok(reply) => reply.ok_or(wit::NoReply::LeftOut),
        Err(Stop::Released) => Err(wit::NoReply::Released),
        Err(stop) => Err(wit::NoReply::Faulted(met(store, stop)?)),
    },))
}

/// A fault in another instance, for the guest to catch or pass on.
pub(super) fn met(store: &mut Context, stop: Stop) -> Result<wit::Fault, Stop> {
    // The caller's own deadline is not its to catch.
    call::check()?;
    let mut report = stop.into_report();
    store.data_mut().scratch().met = Some(report.clone());
    // Only a program is the host's own code.
    if !store.data().owner.terms.is_trusted {
        report.hide_host_error();
    }
    Ok(Fault::from(report).into())
}

fn load(
    state: &mut State,
    path: &str,
    origin: &str,
    expected: &str,
    options: Option<wit::LoadOptions>,
) -> Result<Result<u32, ModuleLoadError>, Stop> {
    let interface = Some(expected)
        .filter(|text| text.len() <= LARGEST_INTERFACE)
        .and_then(|text| serde_json::from_str::<Interface>(text).ok());
    let interface =
        interface.filter(|interface| interface.methods.iter().all(|method| method.signature.check().is_ok()));
    let interface =
        Arc::new(interface.ok_or_else(|| Stop::trap("the interface to load against is malformed or too large"))?);
    let grants = options
        .as_ref()
        .map_or(0usize, |options| [&options.net, &options.env].into_iter().flatten().map(|text| text.len() + 64).sum());
    let effects = interface.methods.iter().fold(Effects::NONE, |all, method| all.union(method.signature.effects));
    let wanted = Wanted::Contract(Contract::dynamic(interface.clone()));
    let loaded = match loader::read(state, path, origin)? {
        Ok(input) => start(state, input, wanted, effects, options, interface, 4 * expected.len() + grants)?,
        Err(error) => Err(error),
    };
    match loaded {
        Ok(loaded) => state.add(Thing::Module(loaded)).map(Ok),
        Err(error) => Ok(Err(error)),
    }
}

/// Loads a file for a guest. `size` is about what the host keeps for it besides its code.
pub(super) fn start(
    state: &mut State,
    mut input: Input,
    wanted: Wanted,
    effects: Effects,
    options: Option<wit::LoadOptions>,
    interface: Arc<Interface>,
    size: usize,
) -> Result<Result<Arc<Loaded>, ModuleLoadError>, Stop> {
    let _charge = state.owner.budget.hold(Resource::Memory, size as u64)?;
    let terms = match terms(state, effects, options) {
        Ok(terms) => terms,
        Err(why) => return Ok(Err(ModuleLoadError::cannot_load(&excerpt(&input.name, 500), excerpt(&why, 10_000)))),
    };
    input.manner.hackable = terms.hackable;
    let compiled = loader::compile(state, input, &wanted)?;
    let module = compiled.and_then(|(compiled, code)| Module::new(terms, wanted, compiled, offered(state, code), None));
    Ok(module.map(|module| Arc::new(Loaded { module, interface, _shared: shared(state), _charge })))
}

fn reload(state: &mut State, handle: u32, path: &str, origin: &str) -> Result<Result<(), ModuleLoadError>, Stop> {
    let Thing::Module(loaded) = state.thing(handle) else { return Ok(Err(unloaded())) };
    if loaded.module.version().is_none() {
        return Ok(Err(unloaded()));
    }
    let compiled = match loader::read(state, path, origin)? {
        Ok(input) => loader::compile(
            state,
            Input { manner: Manner::of(loaded.module.owner()), ..input },
            loaded.module.wanted(),
        )?,
        Err(error) => Err(error),
    };
    Ok(compiled.and_then(|(compiled, code)| loaded.module.replace(compiled, offered(state, code)).map(drop)))
}

/// What this guest has shared. That includes what it has required, if `hanki.toml` said so.
fn shared(state: &mut State) -> Vec<Arc<Loaded>> {
    let is_global = state.version.compiled.code.settings.visibility == Visibility::Global;
    let mut shared = if is_global { state.version.required.modules() } else { Vec::new() };
    shared.extend(state.handles().shared().iter().cloned());
    shared
}

/// What this guest has shared, and its charge for some code.
fn offered(state: &mut State, code: Hold) -> Change {
    let providers = shared(state).into_iter().map(|shared| Provider::Module(shared.module.clone()));
    Change { providers: providers.filter(Provider::is_alive).collect(), charge: Some(Arc::new(code)), granted: None }
}

/// What a module that this guest loads is handed. Its budget and its deadlines come out of the guest's own, so nothing
/// here can raise those.
fn terms(state: &State, effects: Effects, options: Option<wit::LoadOptions>) -> Result<Terms, String> {
    let (owner, own) = (&state.owner, &state.owner.terms);
    let mut limits = Limits::MODULE;
    let mut hackable = own.hackable.or(state.version.compiled.code.hackable.as_ref().map(|kept| kept.picture.mode));
    let (granted, handed, has_console) = match options {
        None => (owner.granted().for_effects(effects), Handed::ForEffects(effects), true),
        Some(wit::LoadOptions { read, write, net, env, timeout_ms, memory_mb, console, hackable: is_hackable }) => {
            hackable = is_hackable.then_some(Hackable::Full);
            let positive = |name, number: i64| {
                u64::try_from(number).ok().filter(|&n| n > 0).ok_or(format!("`{name}` has to be above 0, not {number}"))
            };
            limits.timeout = Some(Duration::from_millis(positive("timeout_ms", timeout_ms)?));
            limits.memory = positive("memory_mb", memory_mb)?.saturating_mul(1 << 20).min(u64::MAX - 1);
            let paths = |paths: Vec<String>| paths.into_iter().map(Into::into).collect();
            let listed = Grants { read: paths(read), write: paths(write), net, env, ..Grants::new() };
            (owner.authority().narrowed(&listed, &own.host)?, Handed::Listed(listed), console)
        }
    };
    limits.memory = limits.memory.min(own.limits.memory);
    limits.console = limits.console.min(own.limits.console);
    let loading = own.loading.as_ref().zip(state.version.loader.as_ref());
    Ok(Terms {
        host: own.host.clone(),
        limits,
        above: owner.budget.clone(),
        granted: Mutex::new(Arc::new(granted)),
        loader: Some((owner.clone(), handed)),
        on_load: own.on_load.clone(),
        is_trusted: false,
        console: if has_console { own.console.clone() } else { Console::Withheld },
        arguments: None,
        lib_paths: own.lib_paths.clone(),
        hackable,
        loading: loading.map(|(loading, loader)| Loading { roots: loading.roots.clone(), within: loader.files(owner) }),
    })
}

impl From<ModuleLoadError> for wit::ModuleLoadError {
    fn from(error: ModuleLoadError) -> Self {
        match error {
            ModuleLoadError::VersionMismatch => Self::VersionMismatch,
            ModuleLoadError::IncompatibleInterface(method, why) => Self::IncompatibleInterface((method, why)),
            ModuleLoadError::DlopenFailed(why) => Self::DlopenFailed(why),
            ModuleLoadError::ManifestMissing => Self::ManifestMissing,
            ModuleLoadError::ManifestMalformed(why) => Self::ManifestMalformed(why),
            ModuleLoadError::StateMigrationRequired(why) => Self::StateMigrationRequired(why),
            ModuleLoadError::ManifestVersionUnsupported(why) => Self::ManifestVersionUnsupported(why),
            ModuleLoadError::InvalidHandle(why) => Self::InvalidHandle(why),
            ModuleLoadError::ModeMismatch(why) => Self::ModeMismatch(why),
        }
    }
}

impl From<Fault> for wit::Fault {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Trap(cause) => Self::Trap(cause),
            Fault::Timeout => Self::Timeout,
            Fault::OutOfMemory => Self::OutOfMemory,
            Fault::StackOverflow => Self::StackOverflow,
            Fault::Cancelled => Self::Cancelled,
            Fault::Overloaded => Self::Overloaded,
            Fault::Deadlock => Self::Deadlock,
            Fault::Stopped => Self::Stopped,
        }
    }
}
