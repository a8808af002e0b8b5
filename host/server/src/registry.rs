//! The tenants as this server knows them. A change is made in storage, and reaches memory only by being read back, so
//! one that was made here takes the same way as one that was made on another server.

use std::collections::{HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};

use tokio::sync::Notify;

use crate::notices::Notice;
use crate::record::Entry;
use crate::service::Shared;
use crate::storage::{Digest, NOTHING, Record, Sequence, StorageError};
use crate::tenant::TenantState;
use crate::{Code, Error, Result, lock};

/// How often a change is tried again when others get in first.
pub(crate) const TRIES: usize = 32;

#[derive(Default)]
pub(crate) struct Registry {
    tenants: RwLock<Tenants>,
    /// Held from reading a record until it is applied, so that an older one never follows a newer.
    reading: [tokio::sync::Mutex<()>; 16],
    hasher: std::hash::RandomState,
    /// The names whose records have to be read again, or list something doomed.
    pub untidy: Mutex<HashSet<String>>,
    pub is_untidy: Arc<Notify>,
}

#[derive(Default)]
struct Tenants {
    by_name: HashMap<String, Arc<TenantState>>,
    by_token: HashMap<Digest, Arc<TenantState>>,
}

impl Registry {
    pub fn by_name(&self, name: &str) -> Option<Arc<TenantState>> {
        self.read().by_name.get(name).cloned()
    }

    pub fn by_token(&self, hash: &Digest) -> Option<Arc<TenantState>> {
        self.read().by_token.get(hash).cloned()
    }

    pub fn all(&self) -> Vec<Arc<TenantState>> {
        self.read().by_name.values().cloned().collect()
    }

    pub fn mark_untidy(&self, name: &str) {
        lock(&self.untidy).insert(name.into());
        self.is_untidy.notify_one();
    }

    fn read(&self) -> RwLockReadGuard<'_, Tenants> {
        self.tenants.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Shared {
    pub async fn entry(&self, name: &str) -> Result<(Sequence, Entry)> {
        Ok(match self.storage.tenant(name).await? {
            Some(record) => (record.sequence, Entry::read(&record.bytes)?),
            None => (NOTHING, Entry::empty()),
        })
    }

    /// Edits a tenant's record, again if another writer gets in between.
    pub async fn change<R: Send + 'static>(
        self: &Arc<Self>,
        name: &str,
        mut edit: impl FnMut(&mut Entry) -> Result<R> + Send + 'static,
    ) -> Result<R> {
        let (shared, name) = (self.clone(), name.to_owned());
        crate::detached(async move {
            for _ in 0..TRIES {
                let (expected, mut entry) = shared.entry(&name).await?;
                let answer = edit(&mut entry)?;
                if shared.commit(&name, expected, &entry).await? {
                    return Ok(answer);
                }
            }
            Err(contended())
        })
        .await
    }

    /// Writes a record, and has it hold on every server. `false` if another writer got in first.
    pub async fn commit(&self, name: &str, expected: Sequence, entry: &Entry) -> Result<bool> {
        match self.storage.put_tenant(name, expected, entry.to_bytes()).await {
            Ok(_) => {}
            Err(StorageError::Conflict) => return Ok(false),
            Err(error) => {
                self.registry.mark_untidy(name);
                return Err(error.into());
            }
        }
        let notice = Notice::Changed(name.into());
        let (refreshed, _) = tokio::join!(self.refresh(name), self.tell_all(&notice, None));
        refreshed.map(|()| true).map_err(Error::from)
    }

    pub async fn refresh(&self, name: &str) -> Result<(), StorageError> {
        let Registry { reading, hasher, .. } = &self.registry;
        let _reading = reading[hasher.hash_one(name) as usize % reading.len()].lock().await;
        let applied = self.storage.tenant(name).await.and_then(|record| self.apply(name, record));
        applied.inspect_err(|_| self.registry.mark_untidy(name))
    }

    pub async fn refresh_all(&self) -> Result<(), StorageError> {
        let known = self.registry.all().into_iter().map(|tenant| (tenant.name.clone(), tenant.view().sequence));
        let mut known: HashMap<String, Sequence> = known.collect();
        for (name, record) in self.storage.tenants().await? {
            if known.remove(&name) != Some(record.sequence) {
                self.refresh(&name).await?;
            }
        }
        for name in known.keys() {
            self.refresh(name).await?;
        }
        Ok(())
    }

    pub fn apply(&self, name: &str, record: Option<Record>) -> Result<(), StorageError> {
        let (old, sequence) = (self.registry.by_name(name), record.as_ref().map_or(NOTHING, |record| record.sequence));
        if old.as_ref().is_some_and(|old| old.view().sequence == sequence) {
            return Ok(());
        }
        let entry = record.map_or(Ok(Entry::empty()), |record| Entry::read(&record.bytes))?;
        let is_untidy = entry.is_untidy();
        let old_token = old.as_ref().map(|old| old.view().record.token);
        let new = entry.tenant.map(|record| match old.clone().filter(|old| old.id == record.id) {
            Some(same) => (record.token, same.update(self, sequence, record)),
            None => (record.token, TenantState::new(self, name, sequence, record)),
        });
        let mut tenants = self.registry.tenants.write().unwrap_or_else(PoisonError::into_inner);
        old_token.map(|token| tenants.by_token.remove(&token));
        tenants.by_name.remove(name);
        if let Some((token, new)) = &new {
            tenants.by_token.insert(*token, new.clone());
            tenants.by_name.insert(name.into(), new.clone());
        }
        drop(tenants);
        if let Some(gone) = old.filter(|old| new.is_none_or(|(_, new)| new.id != old.id)) {
            gone.retire(self);
        }
        if is_untidy {
            self.registry.mark_untidy(name);
        }
        Ok(())
    }
}

pub(crate) fn no_tenant(name: &str) -> Error {
    Code::NotFound.because(format!("there is no tenant `{name}`"))
}

pub(crate) fn contended() -> Error {
    Code::Overloaded.because("the tenant is being changed by too many requests at once")
}
