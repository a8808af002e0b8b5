//! Compiling, by way of the cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hanki_abi::{Hackable, Manifest, Sections};
use hanki_compiler::{BuildOptions, Checked, Diagnostics, Purpose, Source, Target};
use wasmtime::Engine;
use wasmtime::component::Component;

use super::cache::{self, BUILD, Entry, Key};
use super::sources::Tree;
use super::tier::{self, Tier};
use super::{Compiled, Facts, Wanted, precompiled, required, scan};
use crate::grants::Files;
use crate::module::Bound;
use crate::origin::{Input, MAX_COMPONENT_BYTES, is_wasm, source_text};
use crate::reflection::Tools;
use crate::{CheckError, Host, ModuleLoadError, Origin, engine, text};

/// Validating and translating a component recurse, and the calling thread may have little stack.
pub(super) const STACK: usize = 8 << 20;

/// Reads and checks a source file and all that it uses, for tools that go on with the [compiler](crate::compiler).
pub fn check(
    host: &Host,
    origin: impl Into<Origin>,
    lib_paths: &[PathBuf],
    purpose: Purpose,
) -> Result<Checked, CheckError> {
    let not_source = |name| ModuleLoadError::cannot_load(name, "it is a built component, and source is needed here");
    match origin.into().read()? {
        Ok(compiled) => Err(not_source(compiled.name()).into()),
        Err(input) if is_wasm(&input.bytes) => Err(not_source(&input.name).into()),
        Err(mut input) => {
            // A file is the tool's user's own, and may require whatever they can read.
            if input.path.is_some() {
                input.manner.reach = Files::everything().clone();
            }
            let source = entry_source(&input.name, std::mem::take(&mut input.bytes))?;
            let tree = tree(host, &input, lib_paths);
            tree.settings().map_err(|why| ModuleLoadError::cannot_load(&input.name, why))?;
            Ok(hanki_compiler::check(source, &tree, purpose)?)
        }
    }
}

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
        Err(input) => prepare_input_for(host, input, lib_paths, wanted, tier),
    }
}

pub(crate) fn prepare_input(
    host: &Host,
    input: Input,
    lib_paths: &[PathBuf],
    wanted: &Wanted,
) -> Result<Compiled, ModuleLoadError> {
    prepare_input_for(host, input, lib_paths, wanted, Tier::Optimised)
}

pub(crate) fn prepare_input_for(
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
        let may_stand_in = matches!((tier, &job.form), (Tier::Any(_), Form::Source(_)));
        if let Some(code) = host.0.cache.find(&key, name, |used| tree.still_has(used)) {
            return Ok(code);
        }
        let (wasm, entry) = job.finish(host, name, &tree, wanted)?;
        if let Some(code) = may_stand_in.then(|| tier::first(host, &key, name, &wasm, &entry, true)).flatten() {
            return Ok(code);
        }
        let component = translate(engine::engine(entry.facts.fits_pool), name, &wasm)?;
        host.0.cache.keep(&key, name, &component, entry)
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
        let entry = Entry { facts: inspect(name, wasm, false)?, used: Vec::new() };
        if let Some(code) =
            matches!(tier, Tier::Any(_)).then(|| tier::first(host, &key, name, wasm, &entry, false)).flatten()
        {
            return tier::settle(code, tier);
        }
        let component = translate(engine::engine(entry.facts.fits_pool), name, wasm)?;
        entry.into_code(&key, name, &component).map(Arc::new)
    })?;
    Ok(Compiled { bound: Bound::new(name, &code, wanted)?, code, ..old.clone() })
}

pub(crate) fn tree<'a>(host: &'a Host, input: &'a Input, lib_paths: &'a [PathBuf]) -> Tree<'a> {
    Tree::new(host, input.directory.as_deref(), lib_paths, input.within.as_ref(), &input.manner)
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
        let facts = inspect(name, &wasm, is_from_outside)?;
        if let Some(section) = facts.manifest.as_ref().filter(|_| is_from_outside) {
            super::describe::refuse_lies(name, &wasm, section)?;
        }
        Ok((wasm, Entry { facts, used: tree.used() }))
    }
}

/// The one way from loading to the Hanki compiler. An executable that never makes one leaves the compiler out.
#[derive(Clone, Copy)]
pub(crate) struct Compiler {
    build: Build,
    pub(super) outline: fn(Source, &Tree) -> Result<Manifest, ModuleLoadError>,
    pub reflection: &'static Tools,
}

type Build = fn(&Host, Source, &Tree, &Wanted) -> Result<Vec<u8>, ModuleLoadError>;

impl Compiler {
    pub const HANKI: Compiler = Compiler { build: build_source, outline: required::outline, reflection: &Tools::HANKI };
}

pub(crate) fn compiler(host: &Host, name: &str) -> Result<Compiler, ModuleLoadError> {
    host.0
        .settings
        .compiler
        .ok_or_else(|| ModuleLoadError::cannot_load(name, "it is source, and this host has no compiler"))
}

pub(super) fn entry_source(name: &str, bytes: Vec<u8>) -> Result<Source, ModuleLoadError> {
    let refused = |why: &str| ModuleLoadError::cannot_load(name, why);
    if bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii().is_empty() {
        return Err(refused("the file is empty"));
    }
    if bytes.starts_with(precompiled::MAGIC) {
        return Err(refused("it is machine code, which runs outside the sandbox's checks; load what it was made from"));
    }
    if name.ends_with(".wasm") {
        return Err(refused("it is not a WebAssembly component: it does not start as one"));
    }
    let text = source_text(bytes).map_err(|why| refused(&why))?;
    let path = Path::new(name).file_name().map_or(name.into(), |file| file.to_string_lossy().into_owned());
    Ok(Source { path, shown_as: name.into(), text })
}

fn build_source(host: &Host, source: Source, tree: &Tree, wanted: &Wanted) -> Result<Vec<u8>, ModuleLoadError> {
    let name = source.shown_as.clone();
    let checked = hanki_compiler::check(source, tree, purpose(wanted)).map_err(|why| rejected(&name, &why))?;
    let options = options(host, target(&checked, wanted), tree.manner.hackable);
    Ok(checked.build(&options).map_err(|why| rejected(&name, &why))?.component)
}

pub(super) fn rejected(name: &str, diagnostics: &Diagnostics) -> ModuleLoadError {
    ModuleLoadError::cannot_load(name, format!("it does not compile\n\n{diagnostics}"))
}

pub(crate) fn options(host: &Host, target: Target, hackable: Option<Hackable>) -> BuildOptions {
    let settings = &host.0.settings;
    BuildOptions { target, check_leaks: settings.check_leaks, unoptimised: settings.unoptimised, hackable }
}

pub(crate) fn target(checked: &Checked, wanted: &Wanted) -> Target {
    known_target(wanted).unwrap_or_else(|| {
        let Manifest { exports, constants, .. } = checked.manifest();
        let wire =
            exports.into_iter().map(|export| export.signature.name).chain(constants.into_iter().map(|it| it.name));
        Target::Hosted { typed: Vec::new(), wire: wire.collect(), main: false }
    })
}

fn purpose(wanted: &Wanted) -> Purpose {
    if matches!(wanted, Wanted::Tests) { Purpose::Tests } else { Purpose::Module }
}

/// The ways in to ask for. `None` if that is every export, which only the compiler can list.
fn known_target(wanted: &Wanted) -> Option<Target> {
    let either = |name: &str| [name.trim_end_matches('!').to_owned(), format!("{}!", name.trim_end_matches('!'))];
    let (mut typed, mut wire) = (Vec::new(), Vec::new());
    match wanted {
        Wanted::Contract(contract) => {
            for (method, &is_direct) in contract.interface.methods.iter().zip(&contract.direct) {
                if is_direct { &mut typed } else { &mut wire }.extend(either(&method.signature.name));
            }
        }
        Wanted::Functions(only) => wire.extend(either(&only.as_ref()?.replace('-', "_"))),
        Wanted::Members => return None,
        Wanted::Main | Wanted::Tests => {}
    }
    Some(Target::Hosted { typed, wire, main: matches!(wanted, Wanted::Main) })
}

pub(super) fn check_size(name: &str, component: &[u8]) -> Result<(), ModuleLoadError> {
    if component.len() <= MAX_COMPONENT_BYTES {
        return Ok(());
    }
    let limit = text::size(MAX_COMPONENT_BYTES as u64);
    Err(ModuleLoadError::cannot_load(name, format!("it is larger than the limit of {limit} for a component")))
}

/// Looks a component over before it is translated. One from outside is held to the budget for compiling.
pub(super) fn inspect(name: &str, bytes: &[u8], is_from_outside: bool) -> Result<Facts, ModuleLoadError> {
    let refused = |why: String| ModuleLoadError::cannot_load(name, text::excerpt(&why, 1000));
    let survey = scan::survey(bytes, is_from_outside).map_err(|why| refused(why.to_string()))?;
    let sections = Sections::of(bytes).map_err(|error| refused(scan::Refusal::from(error).to_string()))?;
    if let (None, Some(other)) = (sections.manifest, sections.other_manifest) {
        let other = text::excerpt(other, 100);
        let why = format!(
            "cannot load {name}: its manifest is `{other}`, and this host reads `{}`",
            hanki_abi::MANIFEST_SECTION
        );
        return Err(ModuleLoadError::ManifestVersionUnsupported(why));
    }
    let fits_pool = survey.fits_pool && sections.manifest.is_some();
    let trace = sections.trace.unwrap_or_default().to_vec();
    Ok(Facts { fits_pool, manifest: sections.manifest.map(Vec::from), trace })
}

/// Turns a component into machine code.
pub(super) fn translate(engine: &Engine, name: &str, bytes: &[u8]) -> Result<Component, ModuleLoadError> {
    Component::from_binary(engine, bytes).map_err(|error| {
        let why = format!("it is not a valid WebAssembly component: {error:#}");
        ModuleLoadError::cannot_load(name, text::excerpt(&why, 1000))
    })
}
