//! What a plugin is and may do, found without making machine code.

use std::path::PathBuf;

use hanki_abi::describe::lies;
use hanki_abi::{Description, is_wasm};
use hanki_compiler::{BuildOptions, Purpose};

use super::compiler::check;
use super::component::{STACK, check_size, inspect, invalid};
use super::read_manifest;
use crate::{CheckError, Host, ModuleLoadError, Origin, text};

/// Describes a component, or the one that source builds to, as `hanki meta` does. None of it runs.
///
/// ```
/// let source = hanki::Origin::source("clock.hk", "pub def now!() -> int [io]\n  time.now_ms!()\nend");
/// let description = hanki::describe(&hanki::Host::new()?, source, &[])?;
/// assert_eq!((&*description.exports[0].name, &*description.imports[0].purpose), ("now!", "the clock"));
/// # Ok::<(), anyhow::Error>(())
/// ```
pub fn describe(host: &Host, origin: impl Into<Origin>, lib_paths: &[PathBuf]) -> Result<Description, CheckError> {
    let origin = origin.into();
    let input = match origin.clone().read()? {
        Ok(compiled) => Err(ModuleLoadError::cannot_load(compiled.name(), "describe it before it is compiled"))?,
        Err(input) => input,
    };
    let name = &input.name;
    stacker::grow(STACK, || {
        let (component, manifest) = if is_wasm(&input.bytes) {
            check_size(name, &input.bytes)?;
            let section = inspect(name, &input.bytes, true)?.manifest;
            (input.bytes, section.map(|section| read_manifest(name, &section)).transpose()?)
        } else {
            let built = check(host, origin, lib_paths, Purpose::Module)?.build(&BuildOptions::default())?;
            (built.component, Some(built.manifest))
        };
        Ok(Description::of(&component, manifest.as_ref()).map_err(|error| invalid(name, error))?)
    })
}

/// Refuses a component whose manifest is malformed, or is at odds with its real imports and exports.
pub(super) fn refuse_lies(name: &str, component: &[u8], section: &[u8]) -> Result<(), ModuleLoadError> {
    let lies = lies(component, &read_manifest(name, section)?).map_err(|error| invalid(name, error))?;
    let Some(lie) = lies.first() else { return Ok(()) };
    Err(ModuleLoadError::ManifestMalformed(text::excerpt(&format!("cannot load {name}: {lie}"), 2000)))
}
