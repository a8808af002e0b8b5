//! A tenant's plugin and its versions, each loaded when it is needed and dropped when it is not.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use hanki::{Builder, Compiled, Group, Keyed, KeyedState, Module};
use tokio::sync::watch;

use crate::compile::Built;
use crate::record::{Blob, PluginRecord, VersionRecord};
use crate::service::Shared;
use crate::storage::{PluginId, StorageError};
use crate::{Code, ConsoleLine, Error, Result, Tenant, Terms, cache, directory, lock};

/// What is kept of a plugin's console.
const CONSOLE_BYTES: usize = 64 << 10;
const LONGEST_LINE: usize = 4 << 10;

/// What a tenant's code runs under.
pub(crate) struct Sandbox {
    pub terms: Terms,
    pub group: Group,
    /// Set once the group has been told of the files that the tenant has already.
    has_counted_files: Arc<OnceLock<()>>,
}

/// What lasts from one version to the next.
pub(crate) struct Plugin {
    pub id: PluginId,
    pub name: String,
    /// The lines, and their size.
    console: Mutex<(VecDeque<ConsoleLine>, usize)>,
    gate: watch::Sender<Gate>,
}

/// An upgrade has to know every version that actors are stored at, so while it looks, none may move to one.
#[derive(Default)]
struct Gate {
    holds: usize,
    entering: usize,
}

/// Keeps the gate held, or keeps it from being held.
pub(crate) struct AtGate(Arc<Plugin>, fn(&mut Gate) -> &mut usize);

/// A plugin as of one record.
pub(crate) struct Deployed {
    pub plugin: Arc<Plugin>,
    pub versions: Vec<Arc<Version>>,
}

/// One version under one set of terms.
pub(crate) struct Version {
    pub plugin: Arc<Plugin>,
    pub record: VersionRecord,
    pub sandbox: Arc<Sandbox>,
    loaded: Mutex<Option<Keyed>>,
    compiling: tokio::sync::Mutex<()>,
    /// How many rounds of upkeep have passed since it was last used.
    pub idle_rounds: AtomicU64,
    /// By key, the actors that could not be roused on it: when the last try was, and how long to wait for the next.
    pub unroused: Mutex<HashMap<String, (Instant, Duration)>>,
}

impl Sandbox {
    pub fn new(terms: Terms, group: Group) -> Arc<Sandbox> {
        Arc::new(Sandbox { terms, group, has_counted_files: Arc::default() })
    }

    pub fn with_grants(&self, terms: Terms) -> Arc<Sandbox> {
        Arc::new(Sandbox { terms, group: self.group.clone(), has_counted_files: self.has_counted_files.clone() })
    }

    /// Starts the code under these terms. It blocks, and may run the plugin's own start-up.
    pub fn load(&self, tenant: &Tenant, plugin: &Arc<Plugin>, compiled: &Compiled) -> Result<Keyed> {
        let (Terms { limits, grants }, shared, console) = (&self.terms, &tenant.shared, plugin.clone());
        let mut builder: Builder<Module> =
            shared.host.plugin().grants(grants.for_plugin()).limits(limits.for_plugin()).group(&self.group);
        // A grant takes a descriptor, which most plugins have no use for.
        if compiled.uses_files() {
            let home = directory::home(&shared.config.data, tenant.state.id);
            self.count_files(&home, shared.started)
                .map_err(|error| Code::Unavailable.because(format!("cannot make its directory: {error}")))?;
            builder = tenant.file_guard().into_iter().fold(builder.home(home), Builder::guard_files);
        }
        let builder = (shared.config.customise)(tenant.name(), builder.on_output(move |line| console.print(line)));
        let started = Instant::now();
        let loaded = builder.load_keyed(compiled);
        self.group.charge(started.elapsed(), started);
        Ok(loaded?)
    }

    fn count_files(&self, home: &Path, started: SystemTime) -> std::io::Result<()> {
        directory::make(home)?;
        if self.has_counted_files.get().is_none() {
            let size = directory::size_within(home, started)?.min(self.terms.limits.for_plugin().disk);
            self.has_counted_files.get_or_init(|| _ = self.group.add_disk(size));
        }
        Ok(())
    }
}

impl Plugin {
    pub fn new(id: PluginId, name: &str) -> Arc<Plugin> {
        Arc::new(Plugin { id, name: name.into(), console: Mutex::default(), gate: watch::Sender::default() })
    }

    pub fn console(&self) -> Vec<ConsoleLine> {
        lock(&self.console).0.iter().cloned().collect()
    }

    /// For an actor that is about to be stored at a version that it was not at.
    pub async fn enter(self: &Arc<Self>) -> AtGate {
        loop {
            let mut is_in = false;
            self.gate.send_if_modified(|gate| {
                is_in = gate.holds == 0;
                gate.entering += usize::from(is_in);
                false
            });
            if is_in {
                return AtGate(self.clone(), |gate| &mut gate.entering);
            }
            let _ = self.gate.subscribe().wait_for(|gate| gate.holds == 0).await;
        }
    }

    /// Waits for the actors that are entering a version, and lets no other.
    pub async fn hold(self: &Arc<Self>) -> AtGate {
        self.gate.send_modify(|gate| gate.holds += 1);
        let held = AtGate(self.clone(), |gate| &mut gate.holds);
        let _ = self.gate.subscribe().wait_for(|gate| gate.entering == 0).await;
        held
    }

    fn print(&self, line: &str) {
        let time_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64);
        let line = ConsoleLine { time_ms, text: line[..line.floor_char_boundary(LONGEST_LINE)].into() };
        let size_of = |line: &ConsoleLine| size_of::<ConsoleLine>() + line.text.len();
        let (lines, size) = &mut *lock(&self.console);
        *size += size_of(&line);
        lines.push_back(line);
        while *size > CONSOLE_BYTES {
            *size -= lines.pop_front().as_ref().map_or(*size, size_of);
        }
    }
}

impl Drop for AtGate {
    fn drop(&mut self) {
        self.0.gate.send_if_modified(|gate| {
            *self.1(gate) -= 1;
            *self.1(gate) == 0
        });
    }
}

impl Deployed {
    /// Keeps what it can of the plugin that had this name before.
    pub fn new(
        name: &str,
        record: &PluginRecord,
        sandbox: &Arc<Sandbox>,
        old: Option<&Arc<Deployed>>,
    ) -> Arc<Deployed> {
        let old = old.filter(|old| old.plugin.id == record.id);
        let plugin = old.map_or_else(|| Plugin::new(record.id, name), |old| old.plugin.clone());
        let version = |record: &VersionRecord| {
            let kept = old.and_then(|old| old.version(record.number)).filter(|old| Arc::ptr_eq(&old.sandbox, sandbox));
            kept.cloned().unwrap_or_else(|| {
                let (plugin, record, sandbox) = (plugin.clone(), record.clone(), sandbox.clone());
                let (loaded, compiling, idle_rounds, unroused) = Default::default();
                Arc::new(Version { plugin, record, sandbox, loaded, compiling, idle_rounds, unroused })
            })
        };
        Arc::new(Deployed { versions: record.versions.iter().map(version).collect(), plugin })
    }

    pub fn current(&self) -> &Arc<Version> {
        self.versions.last().expect("a plugin has a version")
    }

    pub fn version(&self, number: u64) -> Option<&Arc<Version>> {
        self.versions.binary_search_by_key(&number, |version| version.record.number).ok().map(|at| &self.versions[at])
    }

    /// Lets go of what the plugin that has its name now has no use for.
    pub fn give_way_to(&self, new: Option<&Arc<Deployed>>, shared: &Shared) {
        let new = new.filter(|new| new.plugin.id == self.plugin.id);
        for version in &self.versions {
            if new.is_none() {
                version.unload().inspect(Keyed::unload);
            }
            if new.and_then(|new| new.version(version.record.number)).is_none() {
                cache::remove(shared, &version.record.component);
            }
        }
    }
}

impl Version {
    pub async fn keyed(self: &Arc<Self>, tenant: &Tenant) -> Result<Keyed> {
        if self.idle_rounds.load(Relaxed) != 0 {
            self.idle_rounds.store(0, Relaxed);
        }
        if let Some(keyed) = lock(&self.loaded).clone() {
            return Ok(keyed);
        }
        let (version, tenant) = (self.clone(), tenant.clone());
        crate::detached(async move { version.load(&tenant).await }).await.map_err(|error| match error {
            Error::Refused(Code::Unavailable | Code::Overloaded, _) => error,
            // It loaded when it was uploaded, so this is no fault of the request.
            other => Code::Unavailable.because(other),
        })
    }

    pub fn is_loaded(&self) -> bool {
        lock(&self.loaded).is_some()
    }

    /// Its calls and actors keep it for as long as they last.
    pub fn unload(&self) -> Option<Keyed> {
        lock(&self.loaded).take()
    }

    pub async fn component(&self, shared: &Shared) -> Result<Bytes> {
        blob(shared, self.plugin.id, &self.record.component).await
    }

    async fn load(self: &Arc<Self>, tenant: &Tenant) -> Result<Keyed> {
        let _compiling = self.compiling.lock().await;
        if let Some(keyed) = lock(&self.loaded).clone() {
            return Ok(keyed);
        }
        let (shared, name) = (&tenant.shared, &self.plugin.name);
        let compiled = match cache::read(shared, name, &self.record.component).await {
            Some(compiled) => compiled,
            None => {
                let _rebuilding = tenant.state.rebuilding.lock().await;
                let built = tenant.build(name, &self.component(shared).await?).await?;
                cache::keep(shared, name, &self.record.component, built.machine_code).await?
            }
        };
        let _loading = tenant.state.loading.lock().await;
        let (version, tenant) = (self.clone(), tenant.clone());
        let keyed = crate::blocking(move || version.sandbox.load(&tenant, &version.plugin, &compiled)).await?;
        Ok(lock(&self.loaded).insert(keyed).clone())
    }
}

impl Tenant {
    /// Only for whoever holds `deploying` or `rebuilding`.
    pub(crate) async fn build(&self, plugin: &str, code: &[u8]) -> Result<Built> {
        let name = format!("{plugin}.{}", if hanki::abi::is_wasm(code) { "wasm" } else { "hk" });
        let time = std::time::Duration::from_millis(self.state.view().record.terms.limits.compile_ms.into());
        let built = async {
            let _compiler = self.shared.compilers.acquire().await;
            self.shared.config.compiler.build(&self.shared.host, name, code, time).await
        };
        tokio::select! {
            biased;
            _ = self.state.deleted.wait() => Err(crate::registry::no_tenant(self.name())),
            built = built => built,
        }
    }
}

pub(crate) async fn stored_state(shared: &Shared, plugin: PluginId, state: &Blob) -> Result<KeyedState> {
    let bytes = blob(shared, plugin, state).await?;
    Ok(serde_json::from_slice(&bytes)
        .map_err(|why| StorageError::Unreadable(format!("a layout is malformed: {why}")))?)
}

async fn blob(shared: &Shared, plugin: PluginId, blob: &Blob) -> Result<Bytes> {
    let found = shared.storage.blob(plugin, &blob.id).await?;
    found.ok_or_else(|| Code::Unavailable.because("that version of the plugin has just been replaced"))
}
