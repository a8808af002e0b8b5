//! The cache on disk. An entry is native code, so one runs only if it bears the mark of this directory's secret.
//!
//! An entry is its HMAC, then an [`Entry`], then Wasmtime's artifact.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::SystemTime;

use anyhow::{Context, ensure};
use ring::hmac;
use tempfile::NamedTempFile;
use wasmtime::component::Component;

use super::cache::{self, Entry, Key};
use crate::engine;
use crate::text::hex;

const SECRET: &str = "secret";
const TAG_BYTES: usize = 32;
/// The directory is trimmed about once for each such fraction of its limit that is written.
const TRIMS: u64 = 128;

pub(super) struct Disk {
    directory: PathBuf,
    most_bytes: u64,
    /// `None` if the directory cannot be used.
    secret: OnceLock<Option<hmac::Key>>,
}

pub(crate) fn default_cache_directory() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("hanki"))
}

impl Disk {
    pub fn new(directory: PathBuf, most_bytes: u64) -> Disk {
        Disk { directory, most_bytes, secret: OnceLock::new() }
    }

    pub fn read(&self, key: &Key, is_current: impl Fn(&Entry) -> bool) -> Option<(Component, Entry)> {
        let (secret, mut file) = (self.secret()?, File::open(self.path(key)).ok()?);
        let mut bytes =
            Vec::with_capacity(file.metadata().ok().filter(|found| found.len() <= self.most_bytes)?.len() as usize);
        file.read_to_end(&mut bytes).ok()?;
        let (tag, content) = bytes.split_at_checked(TAG_BYTES)?;
        hmac::verify(secret, &marked(key, content), tag).ok()?;
        let (entry, artifact) =
            postcard::take_from_bytes::<Entry>(content).ok().filter(|(entry, _)| is_current(entry))?;
        let _ = file.set_modified(SystemTime::now());
        // SAFETY: the HMAC shows that these are the very bytes that `write` had from `Component::serialize` for this
        // key. Wasmtime itself refuses those of another version or of other settings.
        let component = unsafe { Component::deserialize(engine::engine(entry.facts.fits_pool), artifact) }.ok()?;
        Some((component, entry))
    }

    pub fn write(&self, key: &Key, component: &Component, entry: &Entry) -> anyhow::Result<()> {
        let Some(secret) = self.secret() else { return Ok(()) };
        let content = [postcard::to_vec(entry)?, component.serialize()?].concat();
        let size = (TAG_BYTES + content.len()) as u64;
        if size > self.most_bytes {
            return Ok(());
        }
        let tag = hmac::sign(secret, &marked(key, &content));
        self.draft(&[tag.as_ref(), &content])?.persist(self.path(key))?;
        // Listing the directory can take longer than compiling, so small entries do it only now and then.
        if rand::random_range(0..=self.most_bytes / TRIMS) <= size {
            self.trim()?;
        }
        Ok(())
    }

    /// Code for small reservations has bounds checks, so it is another entry.
    fn path(&self, key: &Key) -> PathBuf {
        self.directory.join(hex(key) + if engine::is_address_space_short() { ".checked" } else { "" })
    }

    fn secret(&self) -> Option<&hmac::Key> {
        let warn = |error: &_| tracing::warn!("not caching compiled code in {}: {error:#}", self.directory.display());
        self.secret.get_or_init(|| self.open().inspect_err(warn).ok()).as_ref()
    }

    fn open(&self) -> anyhow::Result<hmac::Key> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        let found = fs::metadata(&self.directory)?;
        ensure!(found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o077 == 0, "others can enter it");
        let path = self.directory.join(SECRET);
        match fs::metadata(&path).map(|secret| secret.len()) {
            Ok(32) => {}
            Ok(_) => _ = self.draft(&[&rand::random::<[u8; 32]>()])?.persist(&path)?,
            // The secret of a process that was quicker stays.
            Err(_) => _ = self.draft(&[&rand::random::<[u8; 32]>()])?.persist_noclobber(&path),
        }
        Ok(hmac::Key::new(hmac::HMAC_SHA256, &fs::read(&path).context("cannot keep a secret there")?))
    }

    /// A private file that no reader sees yet. Its name is like an entry's, so one that is left behind is trimmed.
    fn draft(&self, parts: &[&[u8]]) -> io::Result<NamedTempFile> {
        let mut file = NamedTempFile::with_prefix_in(hex(&Key::default()) + ".", &self.directory)?;
        parts.iter().try_for_each(|part| file.write_all(part)).map(|()| file)
    }

    /// Removes the entries that were used longest ago. Files that are not named as ours are left alone.
    fn trim(&self) -> io::Result<()> {
        let is_ours = |name: &str| {
            name.split('.').next().is_some_and(|stem| stem.len() == 64 && stem.bytes().all(|b| b.is_ascii_hexdigit()))
        };
        let files =
            fs::read_dir(&self.directory)?.flatten().filter(|file| file.file_name().to_str().is_some_and(is_ours));
        let mut files: Vec<_> = files.filter_map(|file| Some((file.metadata().ok()?, file.path()))).collect();
        files.sort_by_key(|(found, _)| std::cmp::Reverse(found.modified().ok()));
        let mut total = 0;
        for (found, path) in files {
            total += found.len();
            if total > self.most_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// What the HMAC covers. The key is part of it, so that one entry cannot stand in for another.
fn marked(key: &Key, content: &[u8]) -> Key {
    cache::key(&[cache::BUILD.as_bytes(), key, content])
}
