//! Compiling, by way of the cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hanki_abi::Sections;
use hanki_compiler::{BuildOptions, Checked, Purpose, Source, Target};
use wasmtime::component::Component;

use super::cache::{self, Entry};
use super::sources::Tree;
use super::{Code, Compiled, Facts, Wanted, scan};
use crate::module::Bound;
use crate::origin::{Input, MAX_COMPONENT_BYTES, SourceFile, is_wasm, source_text};
use crate::{CheckError, Host, ModuleLoadError, Origin, engine, text};

/// Validating and translating a component recurse, and the calling thread may have little stack.
const STACK: usize = 8 << 20;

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
        Err(Input { name, bytes, directory, within, .. }) => {
            let tree = Tree::new(host, directory.as_deref(), lib_paths, within.as_ref());
            Ok(hanki_compiler::check(entry_source(&name, bytes)?, &tree, purpose)?)
        }
    }
}

pub(crate) fn prepare(
    host: &Host,
    origin: Origin,
    lib_paths: &[PathBuf],
    wanted: &Wanted,
) -> Result<Compiled, ModuleLoadError> {
    match origin.read()? {
        Ok(compiled) if compiled.bound.is_for(wanted) => Ok(compiled),
        Ok(compiled) => Ok(Compiled { bound: Bound::new(compiled.name(), &compiled.code, wanted)?, ..compiled }),
        Err(input) => prepare_input(host, input, lib_paths, wanted),
    }
}

pub(crate) fn prepare_input(
    host: &Host,
    input: Input,
    lib_paths: &[PathBuf],
    wanted: &Wanted,
) -> Result<Compiled, ModuleLoadError> {
    let Input { name, bytes, path, directory, within } = input;
    let _span = tracing::debug_span!("compile", plugin = name).entered();
    let code = stacker::grow(STACK, || {
        if is_wasm(&bytes) {
            from_component(host, &name, &bytes)
        } else {
            let tree = Tree::new(host, directory.as_deref(), lib_paths, within.as_ref());
            from_source(host, entry_source(&name, bytes)?, &tree, wanted)
        }
    })?;
    let directory = directory.and_then(|directory| std::path::absolute(Path::new(".").join(directory)).ok());
    let file = path.and_then(|path| std::path::absolute(path).ok()).map(|path| Arc::new(SourceFile { path, within }));
    Ok(Compiled { bound: Bound::new(&name, &code, wanted)?, name: name.into(), directory, file, code })
}

fn entry_source(name: &str, bytes: Vec<u8>) -> Result<Source, ModuleLoadError> {
    let refused = |why: &str| ModuleLoadError::cannot_load(name, why);
    if bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii().is_empty() {
        return Err(refused("the file is empty"));
    }
    if name.ends_with(".wasm") {
        return Err(refused("it is not a WebAssembly component: it does not start as one"));
    }
    let text = source_text(bytes).map_err(|why| refused(&why))?;
    let path = Path::new(name).file_name().map_or(name.into(), |file| file.to_string_lossy().into_owned());
    Ok(Source { path, shown_as: name.into(), text })
}

fn from_source(host: &Host, source: Source, tree: &Tree, wanted: &Wanted) -> Result<Arc<Code>, ModuleLoadError> {
    let (settings, name) = (&host.0.settings, source.shown_as.clone());
    let purpose = if matches!(wanted, Wanted::Tests) { Purpose::Tests } else { Purpose::Module };
    let target = known_target(wanted);
    let recipe = format!("{target:?} {purpose:?} {} {}", settings.check_leaks, settings.unoptimised);
    let key = cache::key(&[
        cache::compiler_identity().as_bytes(),
        recipe.as_bytes(),
        source.path.as_bytes(),
        source.text.as_bytes(),
    ]);
    if let Some(code) = host.0.cache.find(&key, &name, |used| tree.still_has(used)) {
        return Ok(code);
    }
    let rejected = |diagnostics| ModuleLoadError::cannot_load(&name, format!("it does not compile\n\n{diagnostics}"));
    let checked = hanki_compiler::check(source, tree, purpose).map_err(rejected)?;
    let target = target.unwrap_or_else(|| {
        let wire = checked.manifest().exports.into_iter().map(|export| export.signature.name).collect();
        Target::Hosted { typed: Vec::new(), wire, main: false }
    });
    let options = BuildOptions { target, check_leaks: settings.check_leaks, unoptimised: settings.unoptimised };
    let built = checked.build(&options).map_err(rejected)?;
    let (component, facts) = translate(&name, &built.component, false)?;
    host.0.cache.keep(&key, &name, &component, Entry { facts, used: tree.used() })
}

fn from_component(host: &Host, name: &str, bytes: &[u8]) -> Result<Arc<Code>, ModuleLoadError> {
    if bytes.len() > MAX_COMPONENT_BYTES {
        let limit = text::size(MAX_COMPONENT_BYTES as u64);
        return Err(ModuleLoadError::cannot_load(
            name,
            format!("it is larger than the limit of {limit} for a component"),
        ));
    }
    let key = cache::key(&[bytes]);
    if let Some(code) = host.0.cache.find(&key, name, |_| true) {
        return Ok(code);
    }
    let (component, facts) = translate(name, bytes, true)?;
    host.0.cache.keep(&key, name, &component, Entry { facts, used: Vec::new() })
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
        Wanted::Main | Wanted::Tests => {}
    }
    Some(Target::Hosted { typed, wire, main: matches!(wanted, Wanted::Main) })
}

/// Turns a component into machine code. One from outside is first held to the budget for compiling.
fn translate(name: &str, bytes: &[u8], is_from_outside: bool) -> Result<(Component, Facts), ModuleLoadError> {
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
    if let Some(section) = sections.manifest.filter(|_| is_from_outside) {
        super::read_manifest(name, section)?;
    }
    let fits_pool = survey.fits_pool && sections.manifest.is_some();
    let component = Component::from_binary(engine::engine(fits_pool), bytes)
        .map_err(|error| refused(format!("it is not a valid WebAssembly component: {error:#}")))?;
    let trace = sections.trace.unwrap_or_default().to_vec();
    Ok((component, Facts { fits_pool, manifest: sections.manifest.map(Vec::from), trace }))
}
