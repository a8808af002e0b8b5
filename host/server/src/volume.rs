//! Which server of a cluster has a tenant's files.
//!
//! A *volume* is a random number that names the directory `files`, so servers that share one have the same. A tenant's
//! first write enters the volume in its record. From then on, its plugins that use files run where that volume is, and
//! anywhere else a call ends as soon as it reaches for a file.

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::plugin::Version;
use crate::record::random_id;
use crate::service::Shared;
use crate::{Code, Error, Tenant, directory};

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

    /// Says whether a plugin may read, or write, its tenant's files on this server. `None` if it always may.
    pub(crate) fn file_guard(&self) -> Option<impl Fn(bool) -> bool + Send + Sync + 'static> {
        let own = *self.shared.peers.as_ref()?.volumes().first()?;
        // The tenant holds the plugin, which holds this.
        let (shared, state) = (Arc::downgrade(&self.shared), Arc::downgrade(&self.state));
        let runtime = tokio::runtime::Handle::current();
        Some(move |is_write: bool| {
            let Some((shared, state)) = shared.upgrade().zip(state.upgrade()) else { return false };
            let volume = state.view().record.volume;
            if volume.is_some() || !is_write {
                return volume.is_none_or(|volume| shared.has_volume(volume));
            }
            let (done, claimed) = mpsc::channel();
            runtime.spawn(async move { done.send(Tenant { shared, state }.claim(own).await) });
            claimed.recv_timeout(PATIENCE).unwrap_or(false)
        })
    }

    /// Puts the cause in place of the fault that the guard gives.
    pub(crate) fn explain(&self, version: &Version, error: Error) -> Error {
        match self.volume_for(version).filter(|&volume| !self.shared.has_volume(volume)) {
            Some(volume) if error.code() == Code::Overloaded => Code::Unavailable
                .because(format!("the tenant's files are on the volume {volume:016x}, whose server cannot be reached")),
            _ => error,
        }
    }

    /// Whether the files are on this server afterwards.
    async fn claim(self, own: Volume) -> bool {
        let id = self.state.id;
        let claimed = self.shared.change(self.name(), move |entry| {
            let record = entry.tenant.as_mut().filter(|record| record.id == id);
            Ok(record.map(|record| *record.volume.get_or_insert(own)))
        });
        matches!(claimed.await, Ok(Some(volume)) if self.shared.has_volume(volume))
    }
}
