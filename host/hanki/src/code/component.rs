//! Looking a component over, and handing it to Wasmtime.

use hanki_abi::{MAX_COMPONENT_BYTES, Sections};
use wasmtime::Engine;
use wasmtime::component::Component;

use super::foreign::Typed;
use super::{Facts, deadlines, scan};
use crate::{ModuleLoadError, text};

/// Validating and translating a component recurse, and the calling thread may have little stack.
pub(super) const STACK: usize = 8 << 20;

pub(super) fn check_size(name: &str, component: &[u8]) -> Result<(), ModuleLoadError> {
    if component.len() <= MAX_COMPONENT_BYTES {
        return Ok(());
    }
    let limit = text::size(MAX_COMPONENT_BYTES as u64);
    Err(ModuleLoadError::cannot_load(name, format!("it is larger than the limit of {limit} for a component")))
}

/// Looks a component over before it is translated. One from outside is held to the budget for compiling.
pub(super) fn inspect(name: &str, bytes: &[u8], is_from_outside: bool) -> Result<Facts, ModuleLoadError> {
    let survey = scan::survey(bytes, is_from_outside).map_err(|why| invalid(name, why))?;
    let sections = Sections::of(bytes).map_err(|error| invalid(name, error))?;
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
    let manifest = sections.manifest.map(Vec::from);
    let typed = (manifest.is_none() || survey.has_typed_imports).then(|| Typed::of(bytes, manifest.is_some()));
    let typed = typed.transpose().map_err(|error| invalid(name, error))?.unwrap_or_default();
    Ok(Facts { fits_pool, hidden_bytes: survey.hidden_bytes, manifest, trace, typed })
}

pub(super) fn invalid(name: &str, why: impl Into<scan::Refusal>) -> ModuleLoadError {
    ModuleLoadError::cannot_load(name, text::excerpt(&why.into().to_string(), 1000))
}

/// The component as it is to be translated. `facts` are those of `bytes`, and are changed to match.
pub(super) fn bound_in_time(name: &str, bytes: &[u8], facts: &mut Facts) -> Result<Vec<u8>, ModuleLoadError> {
    deadlines::add_looks(bytes, &mut facts.trace).map_err(|error| invalid(name, error))
}

/// Turns a component into machine code.
pub(super) fn translate(engine: &Engine, name: &str, bytes: &[u8]) -> Result<Component, ModuleLoadError> {
    Component::from_binary(engine, bytes).map_err(|error| {
        let why = format!("it is not a valid WebAssembly component: {error:#}");
        ModuleLoadError::cannot_load(name, text::excerpt(&why, 1000))
    })
}
