//! Which server of a cluster has a tenant's files.
//!
//! A *volume* is a random number that names the directory `files`, so servers that share one have the same. A tenant's
//! first write enters the volume in its record. From then on, its plugins that use files run where that volume is, and
//! anywhere else a call ends as soon as it reaches for a file.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::plugin::Version;
use crate::record::{Entry, random_id};
use crate::service::Shared;
use crate::{Code, Error, Result, Tenant, directory};

pub type Volume = u64;

/// For the first write's change to the record.
const PATIENCE: Duration = Duration::from_secs(10);

/// The volumes of this data directory, of which there are more than one if others' files have been copied in. Each is
/// an empty file in `files/volumes`, named by 16 hex digits.
pub(crate) fn find_or_make(data: &Path) -> io::Result<Vec<Volume>> {
    let files = data.join(directory::FILES);
    let list = || {
        let names = std::fs::read_dir(files.join("volumes")).into_iter().flatten().flatten();
        Vec::from_iter(names.filter_map(|name| Volume::from_str_radix(name.file_name().to_str()?, 16).ok()))
    };
    if list().is_empty() {
        directory::make(&files)?;
        let draft = tempfile::tempdir_in(&files)?;
        std::fs::File::create(draft.path().join(format!("{:016x}", random_id())))?;
        std::fs::File::open(draft.path())?.sync_all()?;
        // It fails if another server on this filesystem was quicker.
        let renamed = std::fs::rename(draft.path(), files.join("volumes"));
        renamed.or_else(|error| if list().is_empty() { Err(error) } else { Ok(()) })?;
        std::fs::File::open(&files)?.sync_all()?;
    }
    Ok(list())
}

/// [`Tenant::explain`] says more, once the files are known to be on another server.
pub(crate) fn files_away() -> Error {
    Code::Overloaded.because("the tenant's files cannot be reached; nothing was stored")
}

impl Shared {
    /// A server on its own has all the files that there are.
    pub fn has_volume(&self, volume: Volume) -> bool {
        self.peers.as_ref().is_none_or(|peers| peers.volumes().contains(&volume))
    }
}

impl Tenant {
    /// Where calls to that version have to run, if that matters.
    pub(crate) fn volume_for(&self, version: &Version) -> Option<Volume> {
        version.record.uses_files.then(|| self.state.view().record.volume).flatten()
    }

    /// That volume, if this server does not have it.
    pub(crate) fn missing_volume(&self, version: &Version) -> Option<Volume> {
        self.volume_for(version).filter(|&volume| !self.shared.has_volume(volume))
    }

    /// Says whether a plugin may read, or write, its tenant's files on this server. `None` if it always may.
    pub(crate) fn file_guard(&self) -> Option<impl Fn(bool) -> bool + Send + Sync + 'static> {
        self.shared.peers.as_ref()?;
        // The tenant holds the plugin, which holds this.
        let (shared, state) = (Arc::downgrade(&self.shared), Arc::downgrade(&self.state));
        let runtime = tokio::runtime::Handle::current();
        Some(move |is_write: bool| {
            let Some((shared, state)) = shared.upgrade().zip(state.upgrade()) else { return false };
            let (volume, tenant) = (state.view().record.volume, Tenant { shared, state });
            let is_allowed = if volume.is_none() && is_write {
                let ((done, claimed), tenant) = (mpsc::channel(), tenant.clone());
                runtime.spawn(async move { done.send(tenant.claim().await) });
                claimed.recv_timeout(PATIENCE).is_ok_and(|claimed| claimed.unwrap_or(false))
            } else {
                volume.is_none_or(|volume| tenant.shared.has_volume(volume))
            };
            tenant.state.guarded.fetch_add((!is_allowed).into(), SeqCst);
            is_allowed
        })
    }

    /// Puts the cause in place of the fault that the guard gives.
    pub(crate) fn explain(&self, version: &Version, error: Error) -> Error {
        match self.missing_volume(version) {
            Some(volume) if error.code() == Code::Overloaded => Code::Unavailable
                .because(format!("the tenant's files are on another server, which has the volume {volume:016x}")),
            _ => error,
        }
    }

    /// Files that an import or an earlier release has left here are the tenant's, unless another server was quicker.
    pub(crate) async fn claim_what_is_here(&self) -> Result<()> {
        let home = directory::home(&self.shared.config.data, self.state.id);
        let has_files = move || home.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        if self.shared.peers.is_some() && crate::blocking(has_files).await && !self.claim().await? {
            tracing::warn!(tenant = self.name(), "its files are on another server, and those here are not used");
        }
        Ok(())
    }

    /// Whether the files are on this server afterwards.
    async fn claim(&self) -> Result<bool> {
        let (id, own) = (self.state.id, self.shared.peers.as_ref().and_then(|peers| peers.volumes().first().copied()));
        let enter = move |entry: &mut Entry| {
            Ok(entry.tenant.as_mut().filter(|record| record.id == id).and_then(|record| {
                record.volume = record.volume.or(own);
                record.volume
            }))
        };
        let volume = match self.state.view().record.volume {
            None => self.shared.change(self.name(), enter).await?,
            known => known,
        };
        Ok(volume.is_some_and(|volume| self.shared.has_volume(volume)))
    }
}
