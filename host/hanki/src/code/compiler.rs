//! The ways into the Hanki compiler.

use std::path::{Path, PathBuf};

use hanki_abi::{Hackable, Manifest, is_wasm};
use hanki_compiler::{BuildOptions, Checked, Diagnostics, Purpose, Source, Target};

use super::sources::Tree;
use super::{Wanted, precompiled, required};
use crate::grants::Files;
use crate::origin::{Input, source_text};
use crate::reflection::Tools;
use crate::{CheckError, Host, ModuleLoadError, Origin};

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

pub(crate) fn tree<'a>(host: &'a Host, input: &'a Input, lib_paths: &'a [PathBuf]) -> Tree<'a> {
    Tree::new(host, input.directory.as_deref(), lib_paths, input.within.as_ref(), &input.manner)
}

/// The one way from loading to the Hanki compiler. An executable that never makes one leaves the compiler out.
#[derive(Clone, Copy)]
pub(crate) struct Compiler {
    pub(super) build: Build,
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
    if bytes.trim_prefix("\u{feff}".as_bytes()).trim_ascii().is_empty() {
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

pub(super) fn purpose(wanted: &Wanted) -> Purpose {
    if matches!(wanted, Wanted::Tests) { Purpose::Tests } else { Purpose::Module }
}

/// The ways in to ask for. `None` if that is every export, which only the compiler can list.
pub(super) fn known_target(wanted: &Wanted) -> Option<Target> {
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
