//! Machine code on disk, a file for each version. Whatever is here runs as the server, and nothing else writes here.

use std::collections::HashSet;
use std::path::PathBuf;

use hanki::{Compiled, Module, ModuleLoadError, Origin};

use crate::record::Blob;
use crate::service::Shared;
use crate::{Result, blocking, directory, token};

pub(crate) async fn read(shared: &Shared, plugin: &str, component: &Blob) -> Option<Compiled> {
    let (host, name, path) = (shared.host.clone(), plugin.to_owned(), path(shared, component));
    blocking(move || from_machine_code(&host, &name, std::fs::read(path).ok()?).ok()).await
}

/// Loads machine code that was just built, and caches it if there is room.
pub(crate) async fn keep(shared: &Shared, plugin: &str, component: &Blob, machine_code: Vec<u8>) -> Result<Compiled> {
    let (host, name, cache, path) = (shared.host.clone(), plugin.to_owned(), cache(shared), path(shared, component));
    blocking(move || {
        if let Err(error) = directory::make(&cache).and_then(|()| directory::publish(&path, &machine_code, false)) {
            tracing::warn!(%error, "cannot cache machine code");
        }
        Ok(from_machine_code(&host, &name, machine_code)?)
    })
    .await
}

pub(crate) fn remove(shared: &Shared, component: &Blob) {
    let path = path(shared, component);
    tokio::task::spawn_blocking(|| std::fs::remove_file(path));
}

/// Removes the machine code that an earlier process left behind.
pub(crate) fn sweep(shared: &Shared) {
    let views = Vec::from_iter(shared.registry.all().iter().map(|tenant| tenant.view()));
    let versions = views.iter().flat_map(|view| view.record.plugins.values()).flat_map(|plugin| &plugin.versions);
    let wanted: HashSet<_> = versions.map(|version| path(shared, &version.component)).collect();
    for file in std::fs::read_dir(cache(shared)).into_iter().flatten().flatten() {
        let is_old = || file.metadata().and_then(|found| found.modified()).is_ok_and(|at| at < shared.started);
        if !wanted.contains(&file.path()) && is_old() {
            let _ = std::fs::remove_file(file.path());
        }
    }
}

fn cache(shared: &Shared) -> PathBuf {
    shared.config.data.join("cache")
}

fn path(shared: &Shared, component: &Blob) -> PathBuf {
    cache(shared).join(token::text(&component.id))
}

fn from_machine_code(host: &hanki::Host, name: &str, bytes: Vec<u8>) -> Result<Compiled, ModuleLoadError> {
    // SAFETY: the bytes come from `precompile`, straight or by way of the cache, which is private to this user and
    // outside every tenant's directory. Their checksum finds a file that a crash left unfinished.
    host.compile::<Module>(unsafe { Origin::precompiled(name, bytes) })
}
