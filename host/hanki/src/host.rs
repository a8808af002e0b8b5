//! The host: what all the plugins of an application share.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::budget::Budget;
use crate::code::{Cache, Compiler, default_cache_directory};
use crate::{Builder, Compiled, Limits, Module, ModuleLoadError, Origin, Plugin, engine};

/// Loads plugins. It holds the cache of compiled code and the limits on all its plugins together. Clones are cheap.
#[derive(Clone)]
pub struct Host(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub settings: HostBuilder,
    pub budget: Arc<Budget>,
    pub cache: Cache,
    pub tls: OnceLock<TlsConnector>,
}

impl Host {
    /// A host with the default settings, which keeps compiled code in memory only.
    pub fn new() -> io::Result<Host> {
        Host::builder().build()
    }

    pub fn builder() -> HostBuilder {
        HostBuilder { compiler: Some(Compiler::HANKI), ..Host::builder_without_compiler() }
    }

    /// Starts on a host that loads only components and [precompiled](Origin::precompiled) code. An executable that
    /// makes no other host leaves the Hanki compiler out.
    pub fn builder_without_compiler() -> HostBuilder {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| value == "1");
        HostBuilder {
            compiler: None,
            memory: 16 << 30,
            instances: u64::MAX,
            compilations: 64,
            memory_cache: 128 << 20,
            disk_cache: None,
            disk_cache_size: 512 << 20,
            check_leaks: is_set("HANKI_CHECK_LEAKS"),
            unoptimised: is_set("HANKI_UNOPTIMISED"),
            lingers_on_first_tier: is_set("HANKI_FIRST_TIER"),
            network: Arc::new(SystemNetwork),
            certificates: Vec::new(),
        }
    }

    /// Loads a plugin with no grants and the default limits.
    pub fn load<P: Plugin>(&self, origin: impl Into<Origin>) -> Result<P, ModuleLoadError> {
        self.plugin().load(origin)
    }

    /// Compiles and matches a plugin, to be loaded any number of times.
    pub fn compile<P: Plugin>(&self, origin: impl Into<Origin>) -> Result<Compiled, ModuleLoadError> {
        self.plugin::<P>().compile(origin)
    }

    /// Starts on a plugin that needs grants, limits or host functions. `P` is an interface, or [`Module`] for none.
    pub fn plugin<P: Plugin>(&self) -> Builder<P> {
        Builder::new(self.clone())
    }

    /// Starts on a program: as a plugin, but with [`Limits::PROGRAM`], and able to load the modules beside it.
    pub fn program(&self) -> Builder<Module> {
        self.plugin().limits(Limits::PROGRAM).allow_load_beside()
    }
}

/// The settings of a [`Host`].
#[derive(Clone)]
#[must_use]
pub struct HostBuilder {
    pub(crate) compiler: Option<Compiler>,
    memory: u64,
    instances: u64,
    compilations: u64,
    memory_cache: u64,
    pub(crate) disk_cache: Option<PathBuf>,
    disk_cache_size: u64,
    pub(crate) check_leaks: bool,
    pub(crate) unoptimised: bool,
    pub(crate) lingers_on_first_tier: bool,
    pub(crate) network: Arc<dyn Network>,
    pub(crate) certificates: Vec<Vec<u8>>,
}

impl HostBuilder {
    /// Bytes of memory for all plugins together: 16 GiB unless set. Past it calls are [`Overloaded`](crate::Fault::Overloaded).
    pub fn memory(self, bytes: u64) -> Self {
        Self { memory: bytes, ..self }
    }

    /// Live instances for all plugins together. The process as a whole has room for 20,800.
    pub fn instances(self, instances: u64) -> Self {
        Self { instances, ..self }
    }

    /// Compilations at once that plugins may start by loading others: 64 unless set.
    pub fn compilations(self, compilations: u64) -> Self {
        Self { compilations, ..self }
    }

    /// Bytes of compiled code kept in memory for later loads: 128 MiB unless set. 0 keeps none.
    pub fn memory_cache(self, bytes: u64) -> Self {
        Self { memory_cache: bytes, ..self }
    }

    /// Keeps compiled code in this directory too. It is made if missing, and used only if nobody else can enter it.
    pub fn disk_cache(self, directory: impl Into<PathBuf>) -> Self {
        Self { disk_cache: Some(directory.into()), ..self }
    }

    /// Keeps compiled code in `$XDG_CACHE_HOME/hanki`, or else `~/.cache/hanki`.
    pub fn default_disk_cache(self) -> Self {
        Self { disk_cache: default_cache_directory(), ..self }
    }

    /// Bytes that the disk cache may take: 512 MiB unless set.
    pub fn disk_cache_size(self, bytes: u64) -> Self {
        Self { disk_cache_size: bytes, ..self }
    }

    /// Makes it a fault when Hanki code leaves memory allocated after a call, which would be a bug in the compiler.
    /// `HANKI_CHECK_LEAKS=1` turns it on too.
    pub fn check_leaks(self, check_leaks: bool) -> Self {
        Self { check_leaks, ..self }
    }

    /// Gives a first tier to all code that can have one, and optimises none until a call faults, to compare answers with.
    /// `HANKI_FIRST_TIER=1` does too.
    #[doc(hidden)]
    pub fn linger_on_first_tier(self, lingers_on_first_tier: bool) -> Self {
        Self { lingers_on_first_tier, ..self }
    }

    /// Trusts this DER certificate for HTTPS, besides those that the system trusts.
    pub fn root_certificate(mut self, der: impl Into<Vec<u8>>) -> Self {
        self.certificates.push(der.into());
        self
    }

    /// Looks names up and connects through this. Grants are checked before and between the two.
    pub fn network(self, network: impl Network) -> Self {
        Self { network: Arc::new(network), ..self }
    }

    /// Fails only if no thread can be started.
    pub fn build(mut self) -> io::Result<Host> {
        engine::ticker::start()?;
        self.disk_cache = self.disk_cache.map(std::path::absolute).transpose()?;
        let budget = Budget::for_host(self.memory, self.instances, self.compilations);
        let cache = Cache::new(self.memory_cache, self.disk_cache.clone(), self.disk_cache_size);
        Ok(Host(Arc::new(Shared { settings: self, budget, cache, tls: OnceLock::new() })))
    }
}

pub type NetworkFuture<T> = Pin<Box<dyn Future<Output = io::Result<T>> + Send>>;

/// How a host reaches the network: a resolver of its own, say, or a stand-in for tests.
/// A WASI component's raw sockets use only [`Network::resolve`].
pub trait Network: Send + Sync + 'static {
    fn resolve(&self, name: &str) -> NetworkFuture<Vec<IpAddr>> {
        let name = name.to_owned();
        Box::pin(async move { Ok(tokio::net::lookup_host((name, 0)).await?.map(|found| found.ip()).collect()) })
    }

    fn connect(&self, address: SocketAddr) -> NetworkFuture<TcpStream> {
        Box::pin(TcpStream::connect(address))
    }
}

struct SystemNetwork;

impl Network for SystemNetwork {}
