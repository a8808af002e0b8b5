//! One tenant: what it can do, and what this server holds for it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};

use hanki::{Group, Origin, Value};
use serde::{Deserialize, Serialize};

use crate::actors::Table;
use crate::calls::Call;
use crate::functions::Running;
use crate::http::Turnstile;
use crate::notices::Notice;
use crate::plugin::{Deployed, Sandbox};
use crate::quota::Meter;
use crate::record::{Doomed, TenantRecord, check_name};
use crate::service::Shared;
use crate::storage::{ActorId, Sequence};
use crate::{Code, Error, Grants, Limits, Result, directory, lock};

/// A tenant of a [`Service`](crate::Service). Clones are the same tenant.
///
/// A request with an idempotency key runs once, and gets its first answer again for 24 hours. Dropping a future
/// loses only the answer.
#[derive(Clone)]
pub struct Tenant {
    pub(crate) shared: Arc<Shared>,
    pub(crate) state: Arc<TenantState>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TenantInfo {
    pub name: String,
    pub limits: Limits,
    pub grants: Grants,
    pub plugins: Vec<PluginInfo>,
    pub stored_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PluginInfo {
    pub name: String,
    pub version: u64,
}

/// A line that a plugin printed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ConsoleLine {
    /// Since 1970.
    pub time_ms: u64,
    pub text: String,
}

/// What lasts from one of a tenant's records to the next.
pub(crate) struct TenantState {
    pub name: String,
    pub id: u64,
    view: Mutex<Arc<View>>,
    pub meter: Meter,
    pub turnstile: Turnstile,
    pub actors: Arc<Table>,
    pub running: Running,
    /// How often a plugin has reached for files that are on another server.
    pub guarded: AtomicU64,
    /// The actors whose own mail did so. They are not woken here again while those files are away.
    pub held_back: Mutex<HashSet<ActorId>>,
    /// Each is held by one at a time, so that a tenant takes at most one thread for it.
    pub deploying: tokio::sync::Mutex<()>,
    pub rebuilding: tokio::sync::Mutex<()>,
    pub loading: tokio::sync::Mutex<()>,
    pub deleted: tokio::sync::SetOnce<()>,
}

/// A tenant as of one record.
pub(crate) struct View {
    pub sequence: Sequence,
    pub record: TenantRecord,
    pub sandbox: Arc<Sandbox>,
    pub plugins: HashMap<String, Arc<Deployed>>,
}

impl Tenant {
    pub fn name(&self) -> &str {
        &self.state.name
    }

    pub async fn info(&self) -> Result<TenantInfo> {
        let (stored_bytes, terms) = (self.measure_storage().await?, self.state.view().record.terms.clone());
        Ok(TenantInfo {
            name: self.name().into(),
            limits: terms.limits,
            grants: terms.grants,
            plugins: self.plugins(),
            stored_bytes,
        })
    }

    /// In order of name.
    pub fn plugins(&self) -> Vec<PluginInfo> {
        let view = self.state.view();
        let info =
            |name: &String| PluginInfo { name: name.clone(), version: view.plugins[name].current().record.number };
        view.record.plugins.keys().map(info).collect()
    }

    /// Loads source or a component, or upgrades the plugin of that name to it, and gives its version. An upgrade is
    /// refused unless every stored actor's state can migrate.
    pub async fn deploy(&self, plugin: &str, code: impl Into<Vec<u8>>, idempotency_key: Option<&str>) -> Result<u64> {
        let (mut ticket, code) = (self.admit_upload()?, code.into());
        ticket.add_bytes(code.len())?;
        self.upload(ticket, plugin, code, idempotency_key.map(str::as_bytes)).await
    }

    /// The plugin's version, and what `hanki meta` shows of it.
    pub async fn describe(&self, plugin: &str) -> Result<(u64, hanki::abi::Description)> {
        let _loading = self.state.loading.lock().await;
        let (version, host) = (self.plugin(plugin)?.current().clone(), self.shared.host.clone());
        let origin = Origin::bytes(plugin, version.component(&self.shared).await?);
        let described = crate::blocking(move || hanki::describe(&host, origin, &[])).await;
        Ok((version.record.number, described.map_err(|why| Code::BadPlugin.because(why))?))
    }

    /// The last lines that the plugin printed. They are kept in memory only.
    pub async fn console(&self, plugin: &str) -> Result<Vec<ConsoleLine>> {
        let mut lines = self.plugin(plugin)?.plugin.console();
        for reply in self.shared.tell_all(&Notice::Console(self.name().into(), plugin.into()), None).await {
            lines.extend(postcard::from_bytes::<Vec<ConsoleLine>>(&reply).unwrap_or_default());
        }
        lines.sort_by_key(|line| line.time_ms);
        Ok(lines)
    }

    /// Ends the plugin's calls, and removes it and its actors.
    pub async fn delete_plugin(&self, plugin: &str) -> Result<()> {
        check_name("plugin", plugin)?;
        let (id, name) = (self.state.id, plugin.to_owned());
        let deleted = self.shared.change(self.name(), move |entry| {
            let found = entry.tenant.as_mut().filter(|tenant| tenant.id == id).and_then(|it| it.plugins.remove(&name));
            found.map(|plugin| entry.doomed.push(Doomed::Plugin(plugin.id))).ok_or_else(|| no_plugin(&name))
        });
        deleted.await.inspect(|()| tracing::info!(tenant = self.name(), plugin, "deleted a plugin"))
    }

    /// Calls a function, whose `!` is optional, with one JSON value for each argument.
    pub async fn call(
        &self,
        plugin: &str,
        function: &str,
        arguments: &[Value],
        idempotency_key: Option<&str>,
    ) -> Result<Value> {
        self.call_with_values(plugin, None, function, arguments, idempotency_key).await
    }

    /// Calls a handler of the actor with that key, which is made if it is new. The answer comes once the message is
    /// on disk.
    pub async fn call_actor(
        &self,
        plugin: &str,
        key: &str,
        handler: &str,
        arguments: &[Value],
        idempotency_key: Option<&str>,
    ) -> Result<Value> {
        self.call_with_values(plugin, Some(key), handler, arguments, idempotency_key).await
    }

    /// Removes the actor's state. The next call with its key makes a new one.
    pub async fn forget_actor(&self, plugin: &str, key: &str, idempotency_key: Option<&str>) -> Result<()> {
        let (ticket, call) = (self.admit()?, Call::forget(key, idempotency_key.map(str::as_bytes))?);
        self.answer(ticket, plugin, call).await.map(drop)
    }

    pub(crate) fn plugin(&self, name: &str) -> Result<Arc<Deployed>> {
        let found = lock(&self.state.view).plugins.get(name).cloned();
        found.ok_or_else(|| check_name("plugin", name).err().unwrap_or_else(|| no_plugin(name)))
    }

    async fn call_with_values(
        &self,
        plugin: &str,
        key: Option<&str>,
        name: &str,
        arguments: &[Value],
        idempotency_key: Option<&str>,
    ) -> Result<Value> {
        let (mut ticket, body) = (self.admit()?, serde_json::to_vec(arguments).expect("values are plain data"));
        ticket.add_json(&body)?;
        let call = Call::new(key, name.into(), body.into(), idempotency_key.map(str::as_bytes))?;
        let result = self.answer(ticket, plugin, call).await?;
        serde_json::from_str(&result)
            .map_err(|why| Code::TooLarge.because(format!("it ran, but its result cannot be read: {why}")))
    }
}

impl TenantState {
    pub fn new(shared: &Shared, name: &str, sequence: Sequence, record: TenantRecord) -> Arc<TenantState> {
        let (id, actors) = (record.id, Table::new(shared));
        let view = View::new(shared, Arc::downgrade(&actors), sequence, record, None);
        let (meter, (running, deploying, rebuilding, loading, deleted)) = (Meter::new(shared), Default::default());
        let view = Mutex::new(Arc::new(view));
        Arc::new(TenantState {
            name: name.into(),
            id,
            view,
            meter,
            turnstile: Turnstile::default(),
            actors,
            running,
            guarded: 0.into(),
            held_back: Mutex::default(),
            deploying,
            rebuilding,
            loading,
            deleted,
        })
    }

    pub fn view(&self) -> Arc<View> {
        lock(&self.view).clone()
    }

    pub fn update(self: Arc<Self>, shared: &Shared, sequence: Sequence, record: TenantRecord) -> Arc<TenantState> {
        let old = self.view();
        let new = Arc::new(View::new(shared, Arc::downgrade(&self.actors), sequence, record, Some(&old)));
        *lock(&self.view) = new.clone();
        self.meter.follow(&old, &new);
        old.plugins.iter().for_each(|(name, deployed)| deployed.give_way_to(new.plugins.get(name), shared));
        // Code under old terms goes with its last actor, and with it whatever that code had started.
        self.actors.evict(|live| !live.runs(&new));
        if old.record.volume != new.record.volume {
            self.reroute(shared);
        }
        self
    }

    /// Drops the actors that follow the tenant's files, if another server now runs them.
    pub fn reroute(&self, shared: &Shared) {
        let view = self.view();
        lock(&self.held_back).clear();
        if let (Some(peers), volume @ Some(_)) = (&shared.peers, view.record.volume) {
            let following = view.plugins.values().filter(|deployed| deployed.current().record.uses_files);
            let following = Vec::from_iter(following.map(|deployed| deployed.plugin.id));
            self.actors.disown(|actor| following.contains(&actor.plugin) && !peers.is_here(actor, volume));
        }
    }

    /// The tenant is deleted.
    pub fn retire(self: Arc<Self>, shared: &Shared) {
        let (record, home) = (self.view().record.clone(), directory::home(&shared.config.data, self.id));
        let _ = self.deleted.set(());
        self.update(shared, 0, TenantRecord { plugins: Default::default(), ..record });
        tokio::task::spawn_blocking(|| std::fs::remove_dir_all(home));
    }
}

impl View {
    fn new(shared: &Shared, actors: Weak<Table>, sequence: Sequence, record: TenantRecord, old: Option<&View>) -> View {
        let sandbox = match old.map(|old| &old.sandbox) {
            Some(old) if old.terms == record.terms => old.clone(),
            Some(old) if old.terms.limits == record.terms.limits => old.with_grants(record.terms.clone()),
            _ => Sandbox::new(record.terms.clone(), group(shared, actors, &record.terms.limits)),
        };
        let deployed = |(name, plugin): (&String, _)| {
            (name.clone(), Deployed::new(name, plugin, &sandbox, old.and_then(|old| old.plugins.get(name))))
        };
        let plugins = record.plugins.iter().map(deployed).collect();
        View { sequence, record, sandbox, plugins }
    }
}

fn group(shared: &Shared, actors: Weak<Table>, limits: &Limits) -> Group {
    let mut totals = limits.for_plugin();
    // Each version that is loaded counts as an instance too.
    totals.instances += 4 * u64::from(limits.plugins);
    let make_room = move || actors.upgrade().iter().for_each(|actors| actors.evict(|_| true));
    shared.host.group(&totals, f64::from(limits.cpu_ms_per_second) / 1000.0, make_room)
}

pub(crate) fn no_plugin(name: &str) -> Error {
    Code::NotFound.because(format!("there is no plugin `{name}`"))
}
