//! Embeds the standard library, and indexes the builtins so that linking has nothing to parse.

#![allow(clippy::disallowed_methods, reason = "only the compiler itself is free of I/O")]

#[path = "src/link/format.rs"]
#[allow(dead_code, reason = "reading is the linker's half")]
mod format;
#[path = "src/link/indexer.rs"]
mod indexer;
#[path = "src/resolve/outline.rs"]
mod outline;

use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> Result<(), Box<dyn Error>> {
    // Both are links into `guest-runtime/`, which `cargo package` turns into copies.
    let runtime = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);

    let stdlib = runtime.join("stdlib");
    println!("cargo::rerun-if-changed={}", stdlib.display());
    let mut names = Vec::new();
    find_sources(&stdlib, "", &mut names)?;
    names.sort();
    let mut table = String::from("&[\n");
    for name in names {
        let path = stdlib.join(&name);
        let split = outline::split(&fs::read_to_string(&path)?);
        writeln!(table, "    File {{ path: {name:?}, whole: include_str!({path:?}), {split} }},")?;
    }
    fs::write(out.join("stdlib.rs"), table + "]\n")?;

    let builtins = runtime.join("builtins.wasm");
    println!("cargo::rerun-if-changed={}", builtins.display());
    let index = indexer::index(&fs::read(builtins)?)?;
    fs::write(out.join("builtins.rs"), index.tables)?;
    fs::write(out.join("pieces.bin"), index.pieces)?;
    fs::write(out.join("references.bin"), index.references)?;
    fs::write(out.join("contents.bin"), index.contents)?;
    Ok(())
}

fn find_sources(directory: &Path, prefix: &str, names: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        let name = format!("{prefix}{}", path.file_name().unwrap_or_default().display());
        if path.is_dir() {
            find_sources(&path, &format!("{name}/"), names)?;
        } else if name.ends_with(".hk") {
            names.push(name);
        }
    }
    Ok(())
}
