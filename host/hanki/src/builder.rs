//! The grants, limits and host functions of one plugin.

use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::code::{self, Tier, Wanted};
use crate::grants::{Authority, Files};
use crate::interface::Contract;
use crate::module::{Change, Provider};
use crate::owner::{Loading, OnLoad, Terms};
use crate::sys::Console;
use crate::{Compiled, Extern, Grants, Group, Hackable, Host, Limits, Module, ModuleLoadError, Origin, Plugin};

/// Sets up a plugin, one line for each grant. Clone it to load several alike; each gets limits of its own.
///
/// ```
/// use std::time::Duration;
///
/// #[hanki::interface]
/// trait Store {
///     #[hanki(action)]
///     fn get(key: &str) -> Option<String>;
/// }
///
/// struct Tenant(&'static str);
///
/// impl StoreProvider for Tenant {
///     fn get(&self, key: &str) -> hanki::HostResult<Option<String>> {
///         Ok(Some(format!("{}'s {key}", self.0)))
///     }
/// }
///
/// #[hanki::interface]
/// trait Greeter {
///     #[hanki(action)]
///     fn greet() -> String;
/// }
///
/// let source = r#"
///     extern Store
///       def get!(key: string) -> Option<string>
///     end
///
///     pub def greet!() -> string
///       "Hello, #{Store.get!("guest") or "stranger"}"
///     end
/// "#;
/// let greeter = hanki::Host::new()?
///     .plugin::<Greeter>()
///     .timeout(Duration::from_secs(1))
///     .provide::<Store>(Tenant("Ada"))
///     .on_output(|line| println!("greeter: {line}"))
///     .load_source("greeter.hk", source)?;
/// assert_eq!(greeter.greet()?, "Hello, Ada's guest");
/// # Ok::<(), anyhow::Error>(())
/// ```
#[must_use]
pub struct Builder<P> {
    pub(crate) settings: Settings,
    plugin: PhantomData<fn() -> P>,
}

#[derive(Clone)]
pub(crate) struct Settings {
    host: Host,
    limits: Limits,
    grants: Grants,
    console: Console,
    lib_paths: Vec<PathBuf>,
    load_roots: Vec<PathBuf>,
    loads_beside: bool,
    hackable: Option<Hackable>,
    pub is_trusted: bool,
    pub providers: Vec<Provider>,
    /// What an untyped module is loaded for.
    untyped: Wanted,
    on_load: Option<OnLoad>,
    group: Option<Group>,
    /// A snapshot to start from.
    stored: Option<Arc<Vec<u8>>>,
}

impl<P> Clone for Builder<P> {
    fn clone(&self) -> Self {
        Builder { settings: self.settings.clone(), plugin: PhantomData }
    }
}

impl<P: Plugin> Builder<P> {
    pub(crate) fn new(host: Host) -> Self {
        let (limits, grants, console, lib_paths, load_roots, providers) = Default::default();
        let (loads_beside, is_trusted, untyped) = (false, false, Wanted::Functions(None));
        let settings = Settings {
            host,
            limits,
            grants,
            console,
            lib_paths,
            load_roots,
            loads_beside,
            is_trusted,
            providers,
            untyped,
            hackable: None,
            on_load: None,
            group: None,
            stored: None,
        };
        Builder { settings, plugin: PhantomData }
    }

    /// Gives it these grants, in place of any so far.
    pub fn grants(self, grants: Grants) -> Self {
        self.with(|settings| settings.grants = grants)
    }

    /// Lets it read that directory tree, or that one file.
    pub fn allow_read(self, path: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.grants.read.push(path.into()))
    }

    /// Lets it read and write there. The path need not exist yet.
    pub fn allow_write(self, path: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.grants.write.push(path.into()))
    }

    /// Lets it read and write in that directory, and starts its relative paths there.
    pub fn home(self, directory: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.grants = std::mem::take(&mut settings.grants).home(directory))
    }

    /// Asks `allows` before each use of a granted path, with `true` if that is to write. On `false` the call ends with
    /// [`Fault::Overloaded`](crate::Fault::Overloaded). It is for files that are not always there to be had.
    pub fn guard_files(self, allows: impl Fn(bool) -> bool + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.grants = std::mem::take(&mut settings.grants).guard_files(allows))
    }

    /// Lets it reach `HOST` or `HOST:PORT` by HTTP, HTTPS and TCP. `*.example.com` covers subdomains.
    pub fn allow_net(self, host: impl Into<String>) -> Self {
        self.with(|settings| settings.grants.net.push(host.into()))
    }

    /// Lets it read one environment variable.
    pub fn allow_env(self, name: impl Into<String>) -> Self {
        self.with(|settings| settings.grants.env.push(name.into()))
    }

    /// Lets it load modules from that directory tree, and so from its lib paths and its read grants too.
    pub fn allow_load(self, directory: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.load_roots.push(directory.into()))
    }

    /// As [`allow_load`](Self::allow_load), for the directory that its own file is in.
    pub fn allow_load_beside(self) -> Self {
        self.with(|settings| settings.loads_beside = true)
    }

    /// Adds a directory that `use` looks in, which is how a host shares its types with plugins.
    pub fn lib_path(self, directory: impl Into<PathBuf>) -> Self {
        self.with(|settings| settings.lib_paths.push(directory.into()))
    }

    /// Keeps its source with its code, for [`Module::reflect`] and for its own `reflect` module. It can then have the
    /// host compile text of its choosing, within its limits.
    pub fn hackable(self, mode: impl Into<Option<Hackable>>) -> Self {
        self.with(|settings| settings.hackable = mode.into())
    }

    /// Replaces all its limits.
    pub fn limits(self, limits: Limits) -> Self {
        self.with(|settings| settings.limits = limits)
    }

    /// Counts it against the limits of a group too.
    pub fn group(self, group: &Group) -> Self {
        self.with(|settings| settings.group = Some(group.clone()))
    }

    /// The time for each call, or `None` for no limit.
    pub fn timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        self.with(|settings| settings.limits.timeout = timeout.into())
    }

    /// Sets [`Limits::memory`].
    pub fn memory(self, bytes: u64) -> Self {
        self.with(|settings| settings.limits.memory = bytes)
    }

    /// Sets [`Limits::disk`].
    pub fn disk(self, bytes: u64) -> Self {
        self.with(|settings| settings.limits.disk = bytes)
    }

    /// Sets [`Limits::instances`].
    pub fn instances(self, instances: u64) -> Self {
        self.with(|settings| settings.limits.instances = instances)
    }

    /// Sets [`Limits::connections`].
    pub fn connections(self, connections: u64) -> Self {
        self.with(|settings| settings.limits.connections = connections)
    }

    /// Sets [`Limits::mailbox`].
    pub fn mailbox(self, messages: u64) -> Self {
        self.with(|settings| settings.limits.mailbox = messages)
    }

    /// Sets [`Limits::idle`].
    pub fn hibernate_after(self, idle: impl Into<Option<Duration>>) -> Self {
        self.with(|settings| settings.limits.idle = idle.into())
    }

    /// Starts its actor from a [snapshot](Module::snapshot), through `migrate` if the state's layout has changed since.
    /// Connections in it are closed, and modules are released. Mail that was waiting is handled.
    pub fn restore(self, snapshot: impl Into<Vec<u8>>) -> Self {
        self.with(|settings| settings.stored = Some(Arc::new(snapshot.into())))
    }

    /// Calls this after each load and each reload, of the plugin and of whatever it loads. A program itself is left out.
    pub fn on_load(self, each_module: impl Fn(&Module) + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.on_load = Some(Arc::new(each_module)))
    }

    /// Meets its `extern` of that name with a value that implements the interface's `…Provider` trait.
    pub fn provide<E: Extern>(self, provider: impl Into<E::Provider>) -> Self {
        self.with(|settings| settings.providers.push(provider.into().into()))
    }

    /// Meets an `extern` with another plugin: the one named as that plugin's interface is, or for an untyped module,
    /// any whose methods it exports.
    pub fn share(self, module: &Module) -> Self {
        self.with(|settings| settings.providers.push(Provider::Module(module.clone())))
    }

    /// Hands over each line that it prints, made [printable](crate::printable). Without this, lines are `tracing`
    /// events with the target `hanki::console`.
    pub fn on_output(self, each_line: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.with(|settings| settings.console = Console::Lines(Arc::new(each_line)))
    }

    /// Drops what it prints.
    pub fn no_console(self) -> Self {
        self.with(|settings| settings.console = Console::Withheld)
    }

    /// Lets it print to this process's standard output and standard error.
    pub fn terminal(self) -> Self {
        self.with(|settings| settings.console = Console::Terminal { has_stdout: true })
    }

    /// Sends all that it prints to this process's standard error.
    pub fn terminal_stderr(self) -> Self {
        self.with(|settings| settings.console = Console::Terminal { has_stdout: false })
    }

    /// Compiles the code if need be, matches it against `P`, and starts an instance to see that it can.
    pub fn load(self, origin: impl Into<Origin>) -> Result<P, ModuleLoadError> {
        let (wanted, Settings { host, lib_paths, limits, .. }) = (self.wanted(), &self.settings);
        let compiled = code::prepare(
            host,
            self.settings.in_own_manner(origin.into()),
            lib_paths,
            &wanted,
            Tier::Any(limits.timeout),
        )?;
        self.settings.load(compiled, wanted, None).map(P::wrap)
    }

    /// Loads source text. `name` is what errors and traces call it.
    pub fn load_source(self, name: &str, source: impl Into<String>) -> Result<P, ModuleLoadError> {
        self.load(Origin::source(name, source))
    }

    /// Loads a component, or source as UTF-8.
    pub fn load_bytes(self, name: &str, bytes: impl Into<Vec<u8>>) -> Result<P, ModuleLoadError> {
        self.load(Origin::bytes(name, bytes))
    }

    /// Compiles and matches the code without running any, for [`load`](Self::load) to take any number of times.
    pub fn compile(&self, origin: impl Into<Origin>) -> Result<Compiled, ModuleLoadError> {
        self.settings.compile(origin.into(), &self.wanted())
    }

    /// Compiles and matches the code, and gives it as machine code for [`Origin::precompiled`] to load in any process
    /// of this build of Hanki. It runs none of it, and needs little address space.
    ///
    /// ```
    /// use hanki::{Module, Origin, json};
    ///
    /// let host = hanki::Host::new()?;
    /// let bytes = host.plugin::<Module>().precompile(Origin::source("one.hk", "pub def one() -> int\n 1\n end"))?;
    /// // SAFETY: the bytes come straight from `precompile`.
    /// let module: Module = host.load(unsafe { Origin::precompiled("one.hk", bytes) })?;
    /// assert_eq!(module.call_json("one", &[])?, json!(1));
    /// # Ok::<(), anyhow::Error>(())
    /// ```
    pub fn precompile(&self, origin: impl Into<Origin>) -> Result<Vec<u8>, ModuleLoadError> {
        Ok(self.settings.precompile(origin.into(), &self.wanted())?.1)
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    fn wanted(&self) -> Wanted {
        P::contract().map_or_else(|| self.settings.untyped.clone(), |contract| Wanted::Contract(contract.clone()))
    }
}

impl Builder<Module> {
    /// Compiles only the function of that name, and what it needs, so that a large module loads sooner.
    pub fn only(self, function: &str) -> Self {
        self.with(|settings| settings.untyped = Wanted::Functions(Some(function.into())))
    }

    /// Matches the module against an interface that is known only at run time, and compiles only its methods.
    pub fn against(self, interface: hanki_abi::Interface) -> Self {
        self.with(|settings| settings.untyped = Wanted::Contract(Contract::dynamic(interface.into())))
    }
}

impl Settings {
    pub fn compile(&self, origin: Origin, wanted: &Wanted) -> Result<Compiled, ModuleLoadError> {
        code::prepare(&self.host, self.in_own_manner(origin), &self.lib_paths, wanted, Tier::Optimised)
    }

    pub fn precompile(&self, origin: Origin, wanted: &Wanted) -> Result<(Compiled, Vec<u8>), ModuleLoadError> {
        code::precompile(&self.host, self.in_own_manner(origin), &self.lib_paths, wanted)
    }

    /// It may require what it will be able to load. A grant that cannot be made is reported when it is loaded.
    fn in_own_manner(&self, mut origin: Origin) -> Origin {
        origin.manner.hackable = self.hackable;
        if self.is_trusted {
            origin.manner.reach = Files::everything().clone();
        } else if self.loads_beside || !self.load_roots.is_empty() {
            let paths = [&self.load_roots[..], &self.grants.read, &self.grants.write].concat();
            origin.manner.reach = Files::everything().narrowed(&paths, &[], &self.host).unwrap_or_default();
        }
        origin
    }

    pub fn load(
        self,
        compiled: Compiled,
        wanted: Wanted,
        arguments: Option<Vec<String>>,
    ) -> Result<Module, ModuleLoadError> {
        let refused = |why| ModuleLoadError::cannot_load(compiled.name(), why);
        let granted = Authority::whole().narrowed(&self.grants, &self.host).map_err(refused)?;
        let roots = Files::everything().narrowed(&self.load_roots, &[], &self.host).map_err(refused)?;
        let within = if self.loads_beside { Files::everything().clone() } else { Files::default() };
        let loading = (self.loads_beside || !self.load_roots.is_empty()).then_some(Loading { roots, within });
        let above = self.group.as_ref().map_or(&self.host.0.budget, Group::budget).clone();
        let Settings { host, limits, console, lib_paths, is_trusted, providers, on_load, stored, hackable, .. } = self;
        let granted = Mutex::new(Arc::new(granted));
        let terms = Terms {
            host,
            limits,
            above,
            granted,
            loader: None,
            on_load,
            is_trusted,
            console,
            arguments,
            lib_paths,
            loading,
            hackable,
        };
        Module::new(
            terms,
            wanted,
            compiled,
            Change { providers, ..Change::default() },
            stored.as_deref().map(Vec::as_slice),
        )
    }
}
