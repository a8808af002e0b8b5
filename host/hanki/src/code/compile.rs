//! Compiling, by way of the cache.

use std::path::PathBuf;
use std::sync::Arc;

use hanki_abi::is_wasm;
use hanki_compiler::Source;

use super::cache::{self, BUILD, Entry, Key};
use super::compiler::{compiler, entry_source, known_target, purpose, tree};
use super::component::{STACK, bound_in_time, check_size, inspect, translate};
use super::sources::Tree;
use super::tier::{self, Tier};
use super::{Code, Compiled, Wanted, precompiled};
use crate::module::Bound;
use crate::origin::Input;
use crate::{Host, ModuleLoadError, Origin, engine};

pub(crate) fn prepare(
    host: &Host,
    origin: Origin,
    lib_paths: &[PathBuf],
    wanted: &Wanted,
    tier: Tier,
) -> Result<Compiled, ModuleLoadError> {
    let is_precompiled = origin.is_precompiled();
    match origin.read()? {
        Ok(compiled) if compiled.bound.is_for(wanted) => Ok(compiled),
        Ok(compiled) => Ok(Compiled { bound: Bound::new(compiled.name(), &compiled.code, wanted)?, ..compiled }),
        Err(input) if is_precompiled => {
            // SAFETY: only `Origin::precompiled` makes such an origin, and its caller has vouched for the bytes.
            let code = stacker::grow(STACK, || unsafe { precompiled::load(&input.name, &input.bytes) })?;
            Compiled::new(&input, Arc::new(code), wanted)
        }
        Err(input) => prepare_input(host, input, lib_paths, wanted, tier),
    }
}

pub(crate) fn prepare_input(
    host: &Host,
    mut input: Input,
    lib_paths: &[PathBuf],
    wanted: &Wanted,
    tier: Tier,
) -> Result<Compiled, ModuleLoadError> {
    let bytes = std::mem::take(&mut input.bytes);
    let (name, tree) = (&input.name, tree(host, &input, lib_paths));
    let _span = tracing::debug_span!("compile", plugin = name).entered();
    let code = stacker::grow(STACK, || {
        let job = Job::new(&tree, name, bytes, wanted)?;
        let key = job.key;
        let tier = if matches!(job.form, Form::Source(_)) { tier } else { Tier::Optimised };
        if let Some(code) = host.0.cache.find(&key, name, |used| tree.still_has(used)) {
            return Ok(code);
        }
        let (wasm, entry) = job.finish(host, name, &tree, wanted)?;
        machine_code(host, &key, name, &wasm, entry, tier, true)
    })?;
    Compiled::new(&input, tier::settle(code, tier)?, wanted)
}

/// Code that the compiler has made from other code, in whose place it stands.
pub(crate) fn derive(
    host: &Host,
    old: &Compiled,
    wasm: &[u8],
    wanted: &Wanted,
    tier: Tier,
) -> Result<Compiled, ModuleLoadError> {
    let (name, key) = (old.name(), cache::key(&[wasm]));
    let code = stacker::grow(STACK, || {
        let mut entry = Entry { facts: inspect(name, wasm, false)?, used: Vec::new() };
        let wasm = bound_in_time(name, wasm, &mut entry.facts)?;
        tier::settle(machine_code(host, &key, name, &wasm, entry, tier, false)?, tier)
    })?;
    Ok(Compiled { bound: Bound::new(name, &code, wanted)?, code, ..old.clone() })
}

/// From the first tier, if that will do and can make it.
fn machine_code(
    host: &Host,
    key: &Key,
    name: &str,
    wasm: &[u8],
    entry: Entry,
    tier: Tier,
    is_cached: bool,
) -> Result<Arc<Code>, ModuleLoadError> {
    if let Tier::Any(_) = tier
        && let Some(code) = tier::first(host, key, name, wasm, &entry, is_cached)
    {
        return Ok(code);
    }
    let component = translate(engine::engine(entry.facts.fits_pool), name, wasm)?;
    match is_cached {
        true => host.0.cache.keep(key, name, &component, entry),
        false => entry.into_code(key, name, &component).map(Arc::new),
    }
}

/// A file that is on its way to being a checked component.
pub(super) struct Job {
    /// What it is cached under.
    pub key: Key,
    form: Form,
}

enum Form {
    Source(Source),
    Component(Vec<u8>),
}

impl Job {
    pub fn new(tree: &Tree, name: &str, bytes: Vec<u8>, wanted: &Wanted) -> Result<Job, ModuleLoadError> {
        if !is_wasm(&bytes) {
            let (source, settings) = (entry_source(name, bytes)?, &tree.host.0.settings);
            let chosen =
                (tree.settings().map_err(|why| ModuleLoadError::cannot_load(name, why))?, tree.manner.hackable);
            let (target, purpose) = (known_target(wanted), purpose(wanted));
            let recipe =
                format!("{BUILD} {target:?} {purpose:?} {chosen:?} {} {}", settings.check_leaks, settings.unoptimised);
            let key = cache::key(&[recipe.as_bytes(), source.path.as_bytes(), source.text.as_bytes()]);
            Ok(Job { key, form: Form::Source(source) })
        } else {
            check_size(name, &bytes)?;
            Ok(Job { key: cache::key(&[&bytes]), form: Form::Component(bytes) })
        }
    }

    pub fn finish(
        self,
        host: &Host,
        name: &str,
        tree: &Tree,
        wanted: &Wanted,
    ) -> Result<(Vec<u8>, Entry), ModuleLoadError> {
        let (wasm, is_from_outside) = match self.form {
            Form::Component(wasm) => (wasm, true),
            Form::Source(source) => ((compiler(host, name)?.build)(host, source, tree, wanted)?, false),
        };
        let mut facts = inspect(name, &wasm, is_from_outside)?;
        if let Some(section) = facts.manifest.as_ref().filter(|_| is_from_outside) {
            super::describe::refuse_lies(name, &wasm, section)?;
        }
        Ok((bound_in_time(name, &wasm, &mut facts)?, Entry { facts, used: tree.used() }))
    }
}
