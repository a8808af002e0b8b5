//! Machine code as bytes, for another process to load without compiling.
//!
//! The bytes are [`MAGIC`], the name of the build and a newline, a checksum, and a [`Package`].

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wasmtime::component::Component;

use super::cache::{self, BUILD, Entry, Key};
use super::component::{STACK, translate};
use super::{Code, Compiled, Wanted};
use super::{compile, compiler};
use crate::{Host, ModuleLoadError, Origin, engine, text};

pub(super) const MAGIC: &[u8] = b"\0hanki machine code ";

#[derive(Serialize, Deserialize)]
struct Package {
    key: Key,
    entry: Entry,
    /// The component comes next, for a machine that the machine code does not suit, and then Wasmtime's artifact.
    component_bytes: usize,
}

/// Compiles and matches. It makes no pool, so it works in a process with little address space.
pub(crate) fn precompile(
    host: &Host,
    origin: Origin,
    lib_paths: &[PathBuf],
    wanted: &Wanted,
) -> Result<(Compiled, Vec<u8>), ModuleLoadError> {
    let mut input = match origin.read()? {
        Ok(compiled) => return Err(ModuleLoadError::cannot_load(compiled.name(), "it is compiled already")),
        Err(input) => input,
    };
    let (name, bytes) = (input.name.clone(), std::mem::take(&mut input.bytes));
    let failed = |error: wasmtime::Error| ModuleLoadError::cannot_load(&name, format!("{error:#}"));
    stacker::grow(STACK, || {
        let tree = compiler::tree(host, &input, lib_paths);
        let job = compile::Job::new(&tree, &name, bytes, wanted)?;
        let key = job.key;
        let (wasm, entry) = job.finish(host, &name, &tree, wanted)?;
        let engine = engine::for_export(entry.facts.fits_pool, matches!(wanted, Wanted::Main)).map_err(failed)?;
        let component = translate(&engine, &name, &wasm)?;
        let code = Arc::new(entry.clone().into_code(&key, &name, &component)?);
        let package = postcard::to_vec(&Package { key, entry, component_bytes: wasm.len() });
        let content = [package.map_err(|error| failed(error.into()))?, wasm, component.serialize().map_err(failed)?];
        let content = content.concat();
        let bytes = [MAGIC, this_build().as_bytes(), b"\n", &cache::key(&[&content]), &content].concat();
        Ok((Compiled::new(&input, code, wanted)?, bytes))
    })
}

/// # Safety
///
/// As for [`Origin::precompiled`].
pub(super) unsafe fn load(name: &str, bytes: &[u8]) -> Result<Code, ModuleLoadError> {
    let refused = |why: &str| ModuleLoadError::cannot_load(name, why);
    let damaged = || refused("its machine code is damaged or cut short");
    let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| refused("it is not machine code that Hanki precompiled"))?;
    let (build, rest) = rest.split_at(rest.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?);
    let this = this_build();
    if build != this.as_bytes() {
        let build = text::excerpt(&String::from_utf8_lossy(build), 60);
        return Err(refused(&format!("it was precompiled by Hanki {build}, and this is {this}; precompile it again")));
    }
    let checked = rest[1..].split_first_chunk().filter(|(sum, content)| cache::key(&[content]) == **sum);
    let (package, rest) =
        postcard::take_from_bytes::<Package>(checked.ok_or_else(damaged)?.1).map_err(|_| damaged())?;
    let (wasm, artifact) = rest.split_at_checked(package.component_bytes).ok_or_else(damaged)?;
    let engine = engine::engine(package.entry.facts.fits_pool);
    // SAFETY: the caller vouches that `precompile` wrote this, and the checksum shows that it is whole.
    let component = unsafe { Component::deserialize(engine, artifact) }.or_else(|error| {
        // This processor lacks a feature, or `ulimit -v` calls for bounds checks.
        tracing::debug!("compiling {name} again for this machine: {error:#}");
        translate(engine, name, wasm)
    })?;
    package.entry.into_code(&package.key, name, &component)
}

/// Wasmtime refuses the machine code of any other release, even of a patch.
fn this_build() -> String {
    format!("{BUILD} on Wasmtime {}", wasmtime::ModuleVersionStrategy::WasmtimeVersion.as_str())
}
