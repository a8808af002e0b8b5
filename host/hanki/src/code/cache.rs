//! Compiled code, kept in memory and perhaps on disk, under the hash of all that went into it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use wasmtime::component::Component;

use super::disk::Disk;
use super::sources::Used;
use super::{Code, Facts};
use crate::{ModuleLoadError, lock};

/// Each piece of code takes mappings, and some a descriptor, however small it is.
const MOST_IN_MEMORY: usize = 128;

/// The version, and a hash of the sources that it was built from.
pub const BUILD: &str = env!("HANKI_BUILD");

pub(crate) type Key = [u8; 32];

pub(crate) struct Cache {
    memory: Mutex<HashMap<Key, Kept>>,
    most_bytes: u64,
    disk: Option<Disk>,
}

/// What is cached beside machine code.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub facts: Facts,
    pub used: Vec<Used>,
}

struct Kept {
    code: Arc<Code>,
    used: Arc<[Used]>,
    last_found: Instant,
}

pub(super) fn key(parts: &[&[u8]]) -> Key {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&part.len().to_le_bytes());
        hash.update(part);
    }
    hash.finish().as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

impl Entry {
    pub fn into_code(self, key: &Key, name: &str, component: &Component) -> Result<Code, ModuleLoadError> {
        let digests = self.used.iter().map(|used| &used.digest[..]);
        let identity = self::key(&Vec::from_iter([&key[..]].into_iter().chain(digests)));
        let mut used: Vec<String> = self.used.into_iter().filter_map(|used| used.path).collect();
        used.sort_unstable();
        used.dedup();
        Code::new(name, component, self.facts, identity, used)
    }
}

impl Cache {
    pub fn new(most_bytes: u64, directory: Option<PathBuf>, most_disk_bytes: u64) -> Cache {
        Cache {
            memory: Mutex::default(),
            most_bytes,
            disk: directory.map(|directory| Disk::new(directory, most_disk_bytes)),
        }
    }

    pub(super) fn find(&self, key: &Key, name: &str, is_current: impl Fn(&[Used]) -> bool) -> Option<Arc<Code>> {
        let kept = lock(&self.memory).get_mut(key).map(|kept| {
            kept.last_found = Instant::now();
            (kept.code.clone(), kept.used.clone())
        });
        if let Some((code, _)) = kept.filter(|(_, used)| is_current(used)) {
            tracing::debug!("found in memory");
            return Some(code);
        }
        let (component, entry) = self.disk.as_ref()?.read(key, |entry| is_current(&entry.used))?;
        tracing::debug!("found on disk");
        self.make(key, name, &component, entry).ok()
    }

    pub(super) fn keep(
        &self,
        key: &Key,
        name: &str,
        component: &Component,
        entry: Entry,
    ) -> Result<Arc<Code>, ModuleLoadError> {
        if let Some(Err(error)) = self.disk.as_ref().map(|disk| disk.write(key, component, &entry)) {
            tracing::warn!("cannot write to the cache of compiled code: {error:#}");
        }
        self.make(key, name, component, entry)
    }

    fn make(&self, key: &Key, name: &str, component: &Component, entry: Entry) -> Result<Arc<Code>, ModuleLoadError> {
        let used = entry.used.clone();
        let code = Arc::new(entry.into_code(key, name, component)?);
        self.remember(key, &code, used);
        Ok(code)
    }

    pub(super) fn remember(&self, key: &Key, code: &Arc<Code>, used: Vec<Used>) {
        if code.size <= self.most_bytes {
            let mut memory = lock(&self.memory);
            memory.insert(*key, Kept { code: code.clone(), used: used.into(), last_found: Instant::now() });
            while memory.len() > MOST_IN_MEMORY
                || memory.values().map(|kept| kept.code.size).sum::<u64>() > self.most_bytes
            {
                let oldest = memory.iter().min_by_key(|(_, kept)| kept.last_found).map(|(key, _)| *key);
                memory.remove(&oldest.unwrap_or(*key));
            }
        }
    }
}
