//! `hanki wit`, and reading WIT for `hanki check --against`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use hanki::abi::Interface;
use hanki::abi::wit::{Requirements, World};
use hanki::compiler::Purpose;

use crate::Status;
use crate::options::Libraries;
use crate::source::{checked, is_wasm};

pub fn wit(libraries: &Libraries, file: &Path, name: Option<&str>) -> Result<Status> {
    let text = match name {
        _ if is_wit(file) => world(file, name)?.starter(),
        None if is_wasm(file) => {
            // It gives the messages that loading would.
            hanki::describe(&hanki::Host::new()?, file, &[])?;
            of_component(file).with_context(|| format!("cannot read the world of {}", file.display()))?
        }
        None => {
            let manifest = checked(libraries, file, Purpose::Module)?.manifest();
            let mut world = World::new(&file.file_stem().unwrap_or_default().to_string_lossy());
            for Interface { name, methods } in &manifest.externs {
                methods.iter().for_each(|method| _ = world.import(name, &method.signature));
            }
            manifest.exports.iter().for_each(|export| _ = world.export(&export.signature));
            if manifest.exports.is_empty() && manifest.actors.iter().any(|actor| actor.public) {
                crate::complain("note: an actor's handlers are not WIT exports; `hanki meta` lists them");
            }
            printed(&world, file)?
        }
        Some(name) => printed(&World::of(&checked(libraries, file, Purpose::Module)?.interface(name)?), file)?,
    };
    write!(io::stdout(), "{}", hanki::printable(&text))?;
    Ok(Status::Success)
}

/// A `.wit` file, or the directory of a package.
pub fn is_wit(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "wit") || path.is_dir()
}

/// The world of that name, or the only one.
pub fn world(path: &Path, name: Option<&str>) -> Result<Requirements> {
    let read = || {
        let mut resolve = wit_parser::Resolve::default();
        let beside = Path::new(".").join(path.parent().unwrap_or(path));
        let package = match path.is_dir() {
            true => resolve.push_dir(path).map(|(package, _)| package),
            false if beside.join("deps").is_dir() && path.exists() => {
                resolve.push_dir(beside).map(|(package, _)| package)
            }
            false => resolve.push_str(path, fs::read_to_string(path)?.trim_start_matches('\u{feff}')),
        };
        let package = package.map_err(|error| anyhow!("{}", resolve.render_error(&error)))?;
        anyhow::Ok(Requirements::of(&resolve, resolve.select_world(&[package], name)?)?)
    };
    read().with_context(|| format!("cannot use the WIT in {}", path.display()))
}

fn printed(world: &World, file: &Path) -> Result<String> {
    world.check().map_err(|error| anyhow!("{}: {error}", file.display()))?;
    Ok(world.text())
}

fn of_component(file: &Path) -> Result<String> {
    let decoded = wit_component::decode_reader(File::open(file)?.take(hanki::abi::MAX_COMPONENT_BYTES as u64))?;
    let others: Vec<_> =
        decoded.resolve().packages.iter().map(|(id, _)| id).filter(|&id| id != decoded.package()).collect();
    let mut printer = wit_component::WitPrinter::default();
    printer.print(decoded.resolve(), decoded.package(), &others)?;
    Ok(printer.output.to_string())
}
