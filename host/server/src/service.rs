//! The service, and what its admin does.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, SystemTime};

use hanki::{Builder, Host, HostBuilder, Module};
use tokio::sync::{Notify, Semaphore, broadcast};

use crate::peers::{Local, Peers};
use crate::record::{Doomed, TenantRecord, check_name, random_id};
use crate::registry::{Registry, no_tenant};
use crate::storage::{Digest, Sqlite, Storage};
use crate::{Code, Compiler, Result, Tenant, Terms, directory, hash_token, token, upkeep};

type Customise = dyn Fn(&str, Builder<Module>) -> Builder<Module> + Send + Sync;

/// How a [`Service`] is set up.
#[derive(Clone)]
#[non_exhaustive]
pub struct Config {
    /// It is made if missing, and one service at a time may use it.
    pub data: PathBuf,
    /// The [hash](crate::hash_token) of the admin's token. With none, no request is the admin's.
    pub admin: Option<Digest>,
    /// In this process unless set.
    pub compiler: Compiler,
    /// The limits on all tenants together, and how they reach the network.
    pub host: HostBuilder,
    /// Is given a tenant's name and each of its plugins that is about to be loaded, to provide host functions.
    pub customise: Arc<Customise>,
    /// Past this many keyed actors in memory, those that have been idle longest leave it: 8,192 unless set.
    pub live_actors: usize,
    /// An actor leaves memory when it has had no message for this long, and a plugin after five times as long:
    /// a minute unless set.
    pub idle: Duration,
}

/// Many tenants' plugins, and their durable actors. Clones are the same service. It needs a Tokio runtime.
#[derive(Clone)]
pub struct Service(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub config: Config,
    pub host: Host,
    pub storage: Arc<dyn Storage>,
    pub peers: Option<Arc<dyn Peers>>,
    pub registry: Registry,
    /// Of the holds that other servers have asked for.
    pub releases: broadcast::Sender<u64>,
    pub compilers: Semaphore,
    pub load: Arc<Load>,
    pub started: SystemTime,
    _lock: File,
}

/// What all tenants add up to.
#[derive(Default)]
pub(crate) struct Load {
    /// Requests that are waiting or running.
    pub in_hand: AtomicUsize,
    /// Tasks that are running an actor.
    pub drivers: AtomicUsize,
    pub live_actors: AtomicUsize,
    pub connections: AtomicUsize,
    pub is_crowded: Notify,
    pub is_closing: AtomicBool,
}

impl Config {
    pub fn new(data: impl Into<PathBuf>) -> Config {
        Config {
            data: data.into(),
            admin: None,
            compiler: Compiler::InProcess,
            host: Host::builder(),
            customise: Arc::new(|_, plugin| plugin),
            live_actors: 8192,
            idle: Duration::from_secs(60),
        }
    }
}

impl Service {
    /// A service on its own, with SQLite in its data directory.
    pub async fn open(config: Config) -> io::Result<Service> {
        let data = config.data.clone();
        Service::start(config, Arc::new(crate::blocking(move || Sqlite::open(&data)).await?), None).await
    }

    /// A service on any back end. It reads the tenants' records now, and the rest as it is needed.
    pub async fn start(
        mut config: Config,
        storage: Arc<dyn Storage>,
        peers: Option<Arc<dyn Peers>>,
    ) -> io::Result<Service> {
        config.data = std::path::absolute(&config.data)?;
        let data = config.data.clone();
        let _lock = crate::blocking(move || directory::claim(&data, "lock")).await?;
        let (host, cores) = (config.host.clone().build()?, std::thread::available_parallelism().map_or(1, usize::from));
        let ((registry, load), releases) = (Default::default(), broadcast::Sender::new(1024));
        let compilers = Semaphore::new(cores.max(4));
        let shared = Arc::new(Shared {
            config,
            host,
            storage,
            peers,
            registry,
            releases,
            compilers,
            load,
            started: SystemTime::now(),
            _lock,
        });
        for (name, record) in shared.storage.tenants().await.map_err(io::Error::other)? {
            shared.apply(&name, Some(record)).map_err(io::Error::other)?;
        }
        upkeep::start(&shared);
        Ok(Service(shared))
    }

    /// What its [`Peers`] may ask of it.
    pub fn local(&self) -> Arc<dyn Local> {
        Arc::new(self.clone())
    }

    /// Whether it can take requests now.
    pub fn is_healthy(&self) -> bool {
        self.0.peers.as_ref().is_none_or(|peers| peers.is_healthy())
    }

    pub fn tenant(&self, name: &str) -> Result<Tenant> {
        check_name("tenant", name)?;
        let state = self.0.registry.by_name(name).ok_or_else(|| no_tenant(name))?;
        Ok(Tenant { shared: self.0.clone(), state })
    }

    /// The tenant whose token that is.
    pub fn tenant_with_token(&self, token: &[u8]) -> Option<Tenant> {
        Some(Tenant { state: self.0.registry.by_token(&hash_token(token))?, shared: self.0.clone() })
    }

    /// In order.
    pub fn tenant_names(&self) -> Vec<String> {
        let mut names: Vec<String> = self.0.registry.all().iter().map(|tenant| tenant.name.clone()).collect();
        names.sort_unstable();
        names
    }

    /// Makes a tenant and gives its token, or replaces the terms of one that is there. They hold from its next call.
    pub async fn put_tenant(&self, name: &str, terms: Terms) -> Result<Option<String>> {
        check_name("tenant", name)?;
        terms.limits.check()?;
        terms.grants.for_plugin().check(&self.0.host).map_err(|why| Code::BadRequest.because(why))?;
        let token = token::make();
        let made = self.0.change(name, move |entry| {
            if let Some(tenant) = &mut entry.tenant {
                tenant.terms = terms.clone();
                return Ok(None);
            }
            let (id, terms, plugins) = (random_id(), terms.clone(), Default::default());
            entry.tenant = Some(TenantRecord { id, token: hash_token(token.as_bytes()), terms, plugins, volume: None });
            Ok(Some(token.clone()))
        });
        made.await.inspect(|token| tracing::info!(tenant = name, is_new = token.is_some(), "set a tenant's terms"))
    }

    /// Gives the tenant a new token. The old one stops working at once.
    pub async fn replace_token(&self, name: &str) -> Result<String> {
        check_name("tenant", name)?;
        let (token, missing) = (token::make(), no_tenant(name));
        let hash = hash_token(token.as_bytes());
        let replaced = self.0.change(name, move |entry| {
            entry.tenant.as_mut().map(|tenant| tenant.token = hash).ok_or_else(|| missing.clone())
        });
        replaced.await?;
        tracing::info!(tenant = name, "replaced a tenant's token");
        Ok(token)
    }

    /// Ends the tenant's calls, and removes its plugins, actors and files.
    pub async fn delete_tenant(&self, name: &str) -> Result<()> {
        check_name("tenant", name)?;
        let missing = no_tenant(name);
        let deleted = self.0.change(name, move |entry| {
            let tenant = entry.tenant.take().ok_or_else(|| missing.clone())?;
            entry.doomed.extend(tenant.plugins.values().map(|plugin| Doomed::Plugin(plugin.id)));
            entry.doomed.push(Doomed::Files(tenant.id));
            entry.doomed_on.extend(tenant.volume.map(|volume| (tenant.id, volume)));
            Ok(())
        });
        deleted.await.inspect(|()| tracing::info!(tenant = name, "deleted a tenant"))
    }

    /// Each tenant's calls, latency, faults, CPU, memory and live actors, as Prometheus text.
    pub fn metrics(&self) -> String {
        crate::metrics::text(self.0.registry.all())
    }

    /// Refuses further calls, and waits for those in hand. Nothing that was answered needs this to be kept.
    pub async fn close(&self) {
        let load = &self.0.load;
        load.is_closing.store(true, Relaxed);
        let none_left = async |count: &AtomicUsize| {
            while count.load(Relaxed) > 0 {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        none_left(&load.in_hand).await;
        // An actor with mail from itself ends the message in hand, and is stored with the rest.
        let longest = self.0.registry.all().iter().map(|tenant| tenant.view().record.terms.limits.timeout()).max();
        let _ =
            tokio::time::timeout(longest.unwrap_or_default() + Duration::from_secs(2), none_left(&load.drivers)).await;
    }
}
