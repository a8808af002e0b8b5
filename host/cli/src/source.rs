//! The commands that run nothing: `hanki check`, `hanki build` and `hanki wit`.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use hanki::abi::{Interface, wit};
use hanki::compiler::{BuildOptions, Checked, Diagnostics, Purpose};
use hanki::{Module, ModuleLoadError};

use crate::options::{Libraries, host};
use crate::{Status, complain};

pub fn check(libraries: &Libraries, file: &Path, against: Option<&str>) -> Result<Status> {
    let module = libraries.paths.iter().fold(host()?.plugin::<Module>(), hanki::Builder::lib_path);
    if is_wasm(file) {
        module.compile(file)?;
    } else {
        let checked = checked(libraries, file, Purpose::Module)?;
        checked.verify()?;
        show(checked.warnings());
    }
    let Some(against) = against else { return Ok(Status::Success) };
    let (host_file, name) = against.rsplit_once(':').context("--against takes FILE:TRAIT, such as host.hk:Greeter")?;
    let interface = checked(libraries, host_file.as_ref(), Purpose::Module)?.interface(name)?;
    match module.against(interface).compile(file) {
        Err(mismatch @ ModuleLoadError::IncompatibleInterface(..)) => {
            complain(format_args!("error: {mismatch}"));
            Ok(Status::Failed)
        }
        other => Ok(other.map(|_| Status::Success)?),
    }
}

pub fn build(libraries: &Libraries, file: &Path, output: Option<PathBuf>) -> Result<Status> {
    let output = output.unwrap_or_else(|| file.with_extension("wasm"));
    let is_input = file.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|output| output == input));
    ensure!(!is_input, "the output would overwrite {}; name another with -o", file.display());
    ensure!(
        output.extension().is_none_or(|ending| ending != "hk"),
        "{} names a source file; name another with -o",
        output.display()
    );
    let component = if is_wasm(file) {
        let encoder = wit_component::ComponentEncoder::default().validate(true).module(&fs::read(file)?);
        encoder
            .and_then(|mut encoder| encoder.encode())
            .with_context(|| format!("cannot make a component of {}", file.display()))?
    } else {
        let checked = checked(libraries, file, Purpose::Module)?;
        let built = checked.build(&BuildOptions::default())?;
        show(checked.warnings());
        built.component
    };
    replace(&output, &component).with_context(|| format!("cannot write {}", output.display()))?;
    Ok(Status::Success)
}

pub fn wit(libraries: &Libraries, file: &Path, interface: Option<&str>) -> Result<Status> {
    let text = match interface {
        None if is_wasm(file) => {
            wit_of_component(file).with_context(|| format!("cannot read the world of {}", file.display()))?
        }
        None => {
            let manifest = checked(libraries, file, Purpose::Module)?.manifest();
            let mut world = wit::World::new(&file.file_stem().unwrap_or_default().to_string_lossy());
            for Interface { name, methods } in &manifest.externs {
                methods.iter().for_each(|method| _ = world.import(name, &method.signature));
            }
            manifest.exports.iter().for_each(|export| _ = world.export(&export.signature));
            printed(&world, file)?
        }
        Some(name) => printed(&wit::World::of(&checked(libraries, file, Purpose::Module)?.interface(name)?), file)?,
    };
    write!(io::stdout(), "{}", hanki::printable(&text))?;
    Ok(Status::Success)
}

pub fn checked(libraries: &Libraries, file: &Path, purpose: Purpose) -> Result<Checked> {
    Ok(hanki::check(&hanki::Host::new()?, file, &libraries.paths, purpose)?)
}

/// Draws errors or warnings on standard error.
pub fn show(diagnostics: &Diagnostics) {
    if !diagnostics.is_empty() {
        let in_colour = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        complain(diagnostics.render(in_colour));
    }
}

fn printed(world: &wit::World, file: &Path) -> Result<String> {
    world.check().map_err(|error| anyhow!("{}: {error}", file.display()))?;
    Ok(world.text())
}

fn wit_of_component(file: &Path) -> Result<String> {
    let decoded = wit_component::decode_reader(File::open(file)?.take(64 << 20))?;
    let others: Vec<_> =
        decoded.resolve().packages.iter().map(|(id, _)| id).filter(|&id| id != decoded.package()).collect();
    let mut printer = wit_component::WitPrinter::default();
    printer.print(decoded.resolve(), decoded.package(), &others)?;
    Ok(printer.output.to_string())
}

/// Only a regular file is looked into, since reading a pipe would use it up.
pub fn is_wasm(file: &Path) -> bool {
    let mut magic = [0; 4];
    file.is_file()
        && File::open(file).and_then(|mut opened| opened.read_exact(&mut magic)).is_ok()
        && magic == *b"\0asm"
}

/// Writes a file whole or not at all, so that a host that is watching it never loads half.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, content);
    }
    let draft = path.with_added_extension(format!("{}.draft", std::process::id()));
    fs::write(&draft, content).and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))
}
