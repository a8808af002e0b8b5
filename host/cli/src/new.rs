//! `hanki new`.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::Status;

const FILES: [(&str, &str); 2] =
    [("main.hk", include_str!("../template/main.hk")), ("greeter.hk", include_str!("../template/greeter.hk"))];

pub fn new(folder: &Path) -> Result<Status> {
    let shown = folder.display();
    let is_free = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_free, "{shown} already exists, and is not an empty folder");
    let write = |(name, text)| fs::File::create_new(folder.join(name))?.write_all(str::as_bytes(text));
    fs::create_dir_all(folder)
        .and_then(|()| FILES.into_iter().try_for_each(write))
        .with_context(|| format!("cannot make {shown}"))?;
    writeln!(io::stdout(), "Made {shown}. In it, try:\n  hanki run --sandbox main.hk -- Ada\n  hanki test")?;
    Ok(Status::Success)
}
