//! `hanki serve`, and the commands that go with it.

mod log;
mod nats;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use hanki_server::storage::Sqlite;
use hanki_server::{Compiler, Config, Service};
use rustix::process::{Resource, Rlimit, Signal};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{SignalKind, signal};

use crate::{Status, client};

pub const ADMIN_TOKEN: &str = "HANKI_ADMIN_TOKEN";
pub const ADDRESS: &str = "127.0.0.1:7878";
const BACKLOG: u32 = 4096;

#[derive(Subcommand)]
pub enum Command {
    /// Host many tenants' plugins behind HTTP, with actors that outlive the process
    Serve(Serve),
    /// Add, show, change or delete a server's tenants
    Tenant(client::Tenants),
    /// Upload a plugin to a server, or upgrade it there
    Deploy(client::Deploy),
    /// Copy a server's data, while it runs, to a directory that a server can start on
    Backup {
        #[command(flatten)]
        data: Data,
        /// The directory to make
        target: PathBuf,
    },
    /// Copy the data of a single server that has stopped into a service on NATS
    Import(nats::Import),
    /// What `hanki serve` starts to compile a plugin
    #[command(hide = true)]
    ServeCompiler,
}

#[derive(Args)]
#[command(after_help = "The admin's token is $HANKI_ADMIN_TOKEN, or else one that is made in DIR/admin-token.")]
pub struct Serve {
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = ADDRESS)]
    listen: String,
    #[command(flatten)]
    data: Data,
    /// Memory for all tenants together, such as 4GiB
    #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = crate::options::size)]
    memory: u64,
    /// The least that is logged, as JSON lines on standard error: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log: tracing::Level,
    #[command(flatten)]
    nats: nats::Nats,
}

#[derive(Args)]
pub struct Data {
    /// The server's data directory
    #[arg(id = "data", long = "data", value_name = "DIR", default_value = "hanki-data", global = true)]
    pub path: PathBuf,
}

impl Command {
    pub fn run(self) -> Result<Status> {
        match self {
            Command::Serve(serve) => {
                let _log = log::start(serve.log)?;
                tokio::runtime::Builder::new_multi_thread().enable_all().build()?.block_on(serve.run())?;
            }
            Command::Tenant(tenants) => return tenants.run(),
            Command::Deploy(deploy) => return deploy.run(),
            Command::Backup { data, target } => hanki_server::back_up(&data.path, &target).context("cannot back up")?,
            Command::Import(import) => import.run()?,
            Command::ServeCompiler => hanki_server::compile_for_parent()?,
        }
        Ok(Status::Success)
    }
}

impl Serve {
    async fn run(self) -> Result<()> {
        let stop = take_signals()?;
        let most = rustix::process::getrlimit(Resource::Nofile).maximum;
        // Each connection takes a descriptor, and the usual soft limit is 1,024.
        let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let mut config = Config::new(&self.data.path);
        config.host = config.host.memory(self.memory);
        config.compiler = Compiler::Child(this_program()?, vec!["serve-compiler".into()]);
        config.admin = given_admin_token()?.map(|token| hanki_server::hash_token(token.as_bytes()));

        let nats = self.nats.options();
        let storage = nats.is_none().then(|| Sqlite::open(&self.data.path)).transpose()?;
        let listener = listen(&self.listen).await.with_context(|| format!("cannot listen on {}", self.listen))?;
        let address = listener.local_addr()?;
        let is_ready = || {
            tracing::info!(%address, data = %self.data.path.display(), "listening");
            // Nobody has to be reading.
            let _ = writeln!(std::io::stdout(), "listening on {address}");
        };
        if let Some(storage) = storage {
            if config.admin.is_none() {
                let token = hanki_server::admin_token(&self.data.path).context("cannot keep the admin's token")?;
                config.admin = Some(hanki_server::hash_token(token.as_bytes()));
            }
            let service = Service::start(config, Arc::new(storage), None).await?;
            is_ready();
            hanki_server::http::serve(service, listener, stop).await;
        } else if let Some(nats) = nats {
            hanki_server::nats::serve(config, &nats, listener, is_ready, stop).await?;
        }
        tracing::info!("stopped");
        Ok(())
    }
}

pub fn given_admin_token() -> Result<Option<String>> {
    let Some(token) = std::env::var_os(ADMIN_TOKEN) else { return Ok(None) };
    let token = token.to_string_lossy().trim().to_owned();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
        "{ADMIN_TOKEN} has to be printable ASCII, and not empty; unset it to have a token made"
    );
    Ok(Some(token))
}

/// Ready at the first SIGTERM or Ctrl-C. A second ends the process, which loses nothing that was answered.
fn take_signals() -> Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // With a handler, a file that reaches `ulimit -f` is an error and not the end of the process.
    drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw()))?);
    let (asked, stop) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let mut next = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
        next().await;
        tracing::info!("stopping, once the calls in hand are answered");
        let _ = asked.send(());
        next().await;
        std::process::exit(1);
    });
    Ok(async { _ = stop.await })
}

async fn listen(address: &str) -> Result<TcpListener> {
    let address = tokio::net::lookup_host(address).await?.next().context("it has no address")?;
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(BACKLOG)?)
}

/// On Linux, this very build, even after another has been installed in its place.
fn this_program() -> std::io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
