//! `hanki check`.

use std::path::Path;

use anyhow::{Context, Result};
use hanki::compiler::Purpose;
use hanki::{Module, ModuleLoadError};

use crate::options::{Libraries, host};
use crate::source::{checked, is_wasm, show};
use crate::{Status, complain, progress, wit};

pub fn check(libraries: &Libraries, file: &Path, against: Option<&str>) -> Result<Status> {
    let module = libraries.paths.iter().fold(host()?.plugin::<Module>(), hanki::Builder::lib_path);
    if is_wasm(file) {
        module.compile(file)?;
    } else {
        let checked = checked(libraries, file, Purpose::Module)?;
        progress::compiling(file).in_scope(|| checked.verify())?;
        show(checked.warnings());
    }
    let Some(against) = against else { return Ok(Status::Success) };
    let (other, name) = match against.rsplit_once(':').filter(|_| !wit::is_wit(against.as_ref())) {
        Some((other, name)) => (Path::new(other), Some(name)),
        None => (Path::new(against), None),
    };
    let mismatches = if wit::is_wit(other) {
        let world = wit::world(other, name)?;
        let found = module.compile(file)?.mismatches(&world);
        found.into_iter().map(|(name, why)| format!("`{name}` does not match: in {}, {why}", file.display())).collect()
    } else {
        let name = name.context("--against takes FILE:TRAIT, such as host.hk:Greeter, or a .wit file")?;
        match module.against(checked(libraries, other, Purpose::Module)?.interface(name)?).compile(file) {
            Err(mismatch @ ModuleLoadError::IncompatibleInterface(..)) => vec![mismatch.to_string()],
            other => other.map(|_| Vec::new())?,
        }
    };
    mismatches.iter().for_each(|mismatch| complain(format_args!("error: {}", hanki::printable(mismatch))));
    Ok(if mismatches.is_empty() { Status::Success } else { Status::Failed })
}
