//! Uploading a plugin, and upgrading it.

use bytes::Bytes;
use hanki::{Keyed, ModuleLoadError};

use crate::notices::{HOLD_AGAIN, Notice};
use crate::plugin::{Plugin, stored_state};
use crate::quota::Ticket;
use crate::receipt::{Once, reused};
use crate::record::{
    Arriving, Blob, Doomed, Entry, PluginRecord, TenantRecord, Upload, VersionRecord, check_name, random_id,
};
use crate::registry::{TRIES, contended, no_tenant};
use crate::storage::{PluginId, now};
use crate::{Code, Error, Result, Tenant, cache, token};

/// How many uploads with idempotency keys a tenant may make in a day. Each lengthens its record for that long.
const MOST_REMEMBERED: usize = 1000;

/// Code that has compiled and started.
struct Candidate {
    keyed: Keyed,
    uses_files: bool,
    component: (Blob, Bytes),
    state: Option<(Blob, Bytes)>,
    /// Its blobs as they have been written, for the plugin that had its name then.
    written: Vec<Arriving>,
}

impl Tenant {
    pub(crate) async fn upload(&self, ticket: Ticket, plugin: &str, code: Vec<u8>, key: Option<&[u8]>) -> Result<u64> {
        check_name("plugin", plugin)?;
        let (tenant, name, key) = (self.clone(), plugin.to_owned(), key.map(Vec::from));
        crate::detached(async move {
            let _held = (ticket, tenant.state.deploying.lock().await);
            let (code, once) = crate::blocking(move || {
                key.map(|key| Once::new("", &key, "", &code)).transpose().map(|once| (code, once))
            })
            .await?;
            let view = tenant.state.view();
            if let Some(version) = first_answer(view.record.plugins.get(&name), once)? {
                return Ok(version);
            }
            check_count(&view.record, &name, once)?;
            let built = tenant.build(&name, &code).await?;
            let component = blob(built.component);
            let cached = component.0;
            let outcome = async {
                let mut candidate = tenant.try_out(&name, component, built.machine_code).await?;
                let outcome = tenant.install(&name, &mut candidate, once).await;
                tenant.withdraw(candidate).await;
                outcome
            };
            let outcome = outcome.await;
            match &outcome {
                Ok(version) => tracing::info!(tenant = tenant.name(), plugin = name, version, "deployed a plugin"),
                Err(_) => cache::remove(&tenant.shared, &cached),
            }
            outcome
        })
        .await
    }

    /// Loads the code and starts an actor, to see that both can be done.
    async fn try_out(&self, name: &str, component: (Blob, Bytes), machine_code: Vec<u8>) -> Result<Candidate> {
        let compiled = cache::keep(&self.shared, name, &component.0, machine_code).await?;
        let (tenant, plugin, uses_files) = (self.clone(), Plugin::new(PluginId(0), name), compiled.uses_files());
        let keyed = crate::blocking(move || tenant.state.view().sandbox.load(&tenant, &plugin, &compiled)).await?;
        let trial = keyed.clone();
        let state = keyed.run(move || {
            let Some(state) = trial.state() else { return Ok(None) };
            trial.start().map_err(|why| Code::BadPlugin.because(format!("its actor cannot start: {why}")))?;
            Ok::<_, Error>(Some(blob(serde_json::to_vec(&state).expect("a layout is plain data"))))
        });
        Ok(Candidate { state: state.await?, keyed, uses_files, component, written: Vec::new() })
    }

    /// Makes it the plugin's current version.
    async fn install(&self, name: &str, candidate: &mut Candidate, once: Option<Once>) -> Result<u64> {
        let (shared, mut new_id) = (&self.shared, PluginId(random_id()));
        self.state.meter.storage_has_changed();
        self.check_storage(candidate.blobs().map(|(blob, _)| blob.size).sum()).await?;
        for _ in 0..TRIES {
            shared.refresh(self.name()).await?;
            let (expected, mut entry) = shared.entry(self.name()).await?;
            let record = entry.tenant.as_mut().filter(|record| record.id == self.state.id);
            let record = record.ok_or_else(|| no_tenant(self.name()))?;
            if let Some(version) = first_answer(record.plugins.get(name), once)? {
                return Ok(version);
            }
            check_count(record, name, once)?;
            record.plugins.values_mut().for_each(|plugin| plugin.uploads.retain(|upload| upload.expires > now()));
            let fresh = PluginRecord { id: new_id, versions: Vec::new(), uploads: Vec::new() };
            let plugin = record.plugins.entry(name.into()).or_insert(fresh);
            let (id, has_actors) = (plugin.id, plugin.versions.iter().any(|version| version.state.is_some()));
            if candidate.written.first().is_none_or(|written| written.plugin != id) {
                // What is given up must never be written again.
                new_id = if id == new_id { id } else { PluginId(random_id()) };
                self.write_blobs(id, candidate).await?;
                continue;
            }
            if entry.arriving.extract_if(.., |it| candidate.written.contains(it)).count() < candidate.written.len() {
                return Err(Code::Unavailable.because("the upload took too long to store, and was given up"));
            }
            let switch = async {
                let in_use = if has_actors { shared.storage.versions_in_use(id).await? } else { Vec::new() };
                let plugin =
                    entry.tenant.as_mut().and_then(|it| it.plugins.get_mut(name)).expect("it was just put there");
                self.check_migration(&candidate.keyed, plugin, &in_use).await?;
                let (number, unused) = add_version(plugin, candidate, once, &in_use);
                entry.doomed.extend(unused.iter().flat_map(VersionRecord::blobs).map(|blob| Doomed::Blob(id, blob.id)));
                Ok(shared.commit(self.name(), expected, &entry).await?.then_some(number))
            };
            if let Some(version) = if has_actors { self.while_held(name, switch).await? } else { switch.await? } {
                candidate.written.clear();
                return Ok(version);
            }
        }
        Err(contended())
    }

    /// Does work while no actor of the plugin, on any server, moves to a version that it was not at.
    async fn while_held<R>(&self, plugin: &str, work: impl Future<Output = Result<R>>) -> Result<R> {
        let (deployed, hold) = (self.plugin(plugin).ok(), rand::random());
        let notice = Notice::Hold { tenant: self.name().into(), plugin: plugin.into(), hold };
        let patience = self.state.view().record.terms.limits.timeout();
        let held = async {
            let here = async { Some(deployed.as_ref()?.plugin.hold().await) };
            let _held = tokio::join!(here, self.shared.tell_all(&notice, Some(patience)));
            work.await
        };
        let keep_asking = async {
            let mut asking = tokio::task::JoinSet::new();
            loop {
                tokio::time::sleep(HOLD_AGAIN).await;
                let (shared, notice) = (self.shared.clone(), notice.clone());
                asking.spawn(async move { shared.tell_all(&notice, Some(patience)).await });
            }
        };
        let outcome = tokio::select! {
            outcome = held => outcome,
            never = keep_asking => never,
        };
        self.shared.tell_all(&Notice::Release(hold), None).await;
        outcome
    }

    async fn check_migration(&self, keyed: &Keyed, plugin: &PluginRecord, in_use: &[u64]) -> Result<()> {
        for version in plugin.versions.iter().filter(|version| in_use.binary_search(&version.number).is_ok()) {
            let Some(state) = &version.state else { continue };
            let (old, new) = (stored_state(&self.shared, plugin.id, state).await?, keyed.clone());
            keyed.run(move || new.can_adopt(&old)).await.map_err(|error| {
                let code = match error {
                    ModuleLoadError::ModeMismatch(_) => Code::ModeMismatch,
                    _ => Code::StateMigrationRequired,
                };
                code.because(format!("actors are stored at version {}, and {error}", version.number))
            })?;
        }
        Ok(())
    }

    /// The record lists them first, so that none is left behind if this server dies.
    async fn write_blobs(&self, plugin: PluginId, candidate: &mut Candidate) -> Result<()> {
        let arriving = Vec::from_iter(candidate.blobs().map(|&(blob, _)| Arriving { plugin, blob, since: now() }));
        let earlier = std::mem::replace(&mut candidate.written, arriving.clone());
        let list = move |entry: &mut Entry| {
            // Those were for a plugin that has been deleted since, or that another upload made first.
            entry.give_up(|it| earlier.contains(it));
            entry.arriving.extend(&arriving);
            Ok(())
        };
        self.shared.change(self.name(), list).await?;
        for (blob, bytes) in candidate.blobs() {
            self.shared.storage.put_blob(plugin, &blob.id, bytes.clone()).await?;
        }
        Ok(())
    }

    /// If its version was stored in spite of an error, its blobs are no longer listed, and stay.
    async fn withdraw(&self, Candidate { written, .. }: Candidate) {
        if !written.is_empty() {
            let give_up = move |entry: &mut Entry| {
                entry.give_up(|it| written.contains(it));
                Ok(())
            };
            // After a failure they go once they are overdue.
            let _ = self.shared.change(self.name(), give_up).await;
        }
    }
}

impl Candidate {
    fn blobs(&self) -> impl Iterator<Item = &(Blob, Bytes)> {
        [&self.component].into_iter().chain(&self.state)
    }
}

/// Gives its number, and the versions that are no longer needed. The one that it replaces stays, for the calls in hand.
fn add_version(
    plugin: &mut PluginRecord,
    candidate: &Candidate,
    once: Option<Once>,
    in_use: &[u64],
) -> (u64, Vec<VersionRecord>) {
    let number = plugin.versions.last().map_or(0, |last| last.number) + 1;
    let is_unused = |old: &mut VersionRecord| old.number + 1 < number && in_use.binary_search(&old.number).is_err();
    let unused = plugin.versions.extract_if(.., is_unused).collect();
    let (component, state) = (candidate.component.0, candidate.state.as_ref().map(|(blob, _)| *blob));
    plugin.versions.push(VersionRecord { number, component, state, uses_files: candidate.uses_files });
    let upload = |once: Once| Upload {
        key: token::text(&once.id),
        request: token::text(&once.request),
        version: number,
        expires: Upload::expiry(),
    };
    plugin.uploads.extend(once.map(upload));
    (number, unused)
}

fn first_answer(plugin: Option<&PluginRecord>, once: Option<Once>) -> Result<Option<u64>> {
    let Some((plugin, once)) = plugin.zip(once) else { return Ok(None) };
    let first = plugin.uploads.iter().find(|upload| upload.key == token::text(&once.id) && upload.expires > now());
    first
        .map(|first| if first.request == token::text(&once.request) { Ok(first.version) } else { Err(reused()) })
        .transpose()
}

fn check_count(record: &TenantRecord, name: &str, once: Option<Once>) -> Result<()> {
    let remembered = record.plugins.values().flat_map(|plugin| &plugin.uploads).filter(|upload| upload.expires > now());
    if once.is_some() && remembered.count() >= MOST_REMEMBERED {
        let why = format!("the limit of {MOST_REMEMBERED} uploads a day with idempotency keys is reached");
        return Err(Error::OverQuota(why, std::time::Duration::from_secs(3600)));
    }
    let most = record.terms.limits.plugins;
    if record.plugins.len() < most as usize || record.plugins.contains_key(name) {
        return Ok(());
    }
    Err(Error::over_quota(format!("the limit of {most} plugins (`plugins`) is reached; delete one first")))
}

fn blob(bytes: Vec<u8>) -> (Blob, Bytes) {
    (Blob { id: rand::random(), size: bytes.len() as u64 }, bytes.into())
}
