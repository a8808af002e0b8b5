//! Names this build by a hash of all that compiled code depends on. A version number stays the same between builds.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

/// In a package there are only the first two, and its version then fixes the crates that hold the rest.
const PARTS: [&str; 6] =
    ["src", "wit", "../abi/src", "../compiler/src", "../compiler/stdlib", "../compiler/builtins.wasm"];

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    for part in PARTS.into_iter().filter(|part| Path::new(part).exists()) {
        println!("cargo::rerun-if-changed={part}");
        feed(Path::new(part), &mut hasher)?;
    }
    println!("cargo::rustc-env=HANKI_BUILD={}+{:016x}", env!("CARGO_PKG_VERSION"), hasher.finish());
    Ok(())
}

fn feed(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if !path.is_dir() {
        (path, fs::read(path)?).hash(hasher);
        return Ok(());
    }
    let mut paths = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    // Editors keep their locks and drafts in hidden files.
    paths.retain(|path| path.file_name().is_some_and(|name| !name.as_encoded_bytes().starts_with(b".")));
    paths.sort();
    paths.iter().try_for_each(|path| feed(path, hasher))
}
