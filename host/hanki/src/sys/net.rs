//! `hanki:sys/net`, and the one way out to the network that it shares with WASI.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use url::Host;

use super::socket::{Connection, Socket};
use super::wit::net::NetError;
use super::{Context, Imports, http};
use crate::actors::Thing;
use crate::budget::{Exhausted, Resource};
use crate::call::block_on;
use crate::error::Stop;
use crate::grants::parse_host;
use crate::lock;
use crate::owner::Owner;
use crate::text::{describe, excerpt};

/// The most that one read gives.
const LARGEST_READ: i64 = 256 << 10;

/// A Hanki `Conn`. Closing it closes every copy, whichever actor has that.
pub(crate) struct Conn(Mutex<Option<Socket>>);

impl Conn {
    pub fn close(&self) {
        // The last copy closes it by going. Any other is in the middle of a read or a write.
        lock(&self.0).take().filter(|socket| Arc::strong_count(&socket.0) > 1).inspect(|socket| socket.0.cut());
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum NetFailure {
    #[error("{0}")]
    Denied(String),
    #[error("cannot look up {0}: {why}", why = describe(.1))]
    Lookup(String, io::Error),
    #[error("cannot connect to {0}: {why}", why = describe(.1))]
    Connect(String, io::Error),
    #[error("TLS with {0} failed: {1}")]
    Tls(String, io::Error),
    #[error(transparent)]
    Exhausted(#[from] Exhausted),
    #[error("{0}")]
    Failed(String),
    /// Not for the guest to catch.
    #[error(transparent)]
    Stop(#[from] Stop),
}

/// Connects to a granted host, at an address that was checked.
pub(crate) async fn dial(owner: &Owner, host: &Host, port: u16) -> Result<Socket, NetFailure> {
    let hosts = &owner.authority().hosts;
    if !hosts.allows(host, port) {
        return Err(NetFailure::Denied(format!(
            "{host}:{port} is not granted; allow it with --allow-net {host}:{port}"
        )));
    }
    let found = look_up(owner, host).await?;
    let counted = owner.budget.hold(Resource::Connections, 1)?;
    let addresses = || found.iter().map(|address| SocketAddr::new(address.to_canonical(), port));
    let mut failure = match addresses().next() {
        Some(first) => {
            NetFailure::Denied(format!("{host} is at {first}, which is not public; allow it with --allow-net {first}"))
        }
        None => NetFailure::Lookup(host.to_string(), io::Error::other("it has no address")),
    };
    for address in addresses().filter(|address| hosts.admits(address.ip(), port)) {
        match owner.terms.host.0.settings.network.connect(address).await {
            Ok(stream) => {
                let _ = stream.set_nodelay(true);
                let target = (host.clone(), address.ip(), port);
                let connection = Arc::new(Connection { stream, target, is_cut: false.into(), _counted: counted });
                owner.add_connection(&connection);
                return Ok(Socket(connection));
            }
            Err(error) => failure = NetFailure::Connect(format!("{host}:{port}"), error),
        }
    }
    Err(failure)
}

/// The addresses of a host that is known to be granted.
pub(crate) async fn look_up(owner: &Owner, host: &Host) -> Result<Vec<IpAddr>, NetFailure> {
    match host {
        Host::Domain(name) if name == "localhost" => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        Host::Domain(name) => {
            // The system's resolver cannot be stopped, so it counts as a connection until it ends, even after its call.
            let counted = owner.budget.hold(Resource::Connections, 1)?;
            let found = owner.terms.host.0.settings.network.resolve(name);
            let found = tokio::spawn(async move { (found.await, drop(counted)).0 }).await;
            found.map_err(io::Error::other).flatten().map_err(|error| NetFailure::Lookup(name.clone(), error))
        }
        Host::Ipv4(address) => Ok(vec![(*address).into()]),
        Host::Ipv6(address) => Ok(vec![(*address).into()]),
    }
}

pub(crate) fn host_of(text: &str) -> Result<Host, NetFailure> {
    let host = Some(text).filter(|text| text.len() <= 1024).and_then(parse_host);
    host.ok_or_else(|| NetFailure::Failed(format!("{:?} is not a host name", excerpt(text, 100))))
}

pub(super) fn link(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.slow("fetch", |store, (request,)| {
        answer(block_on(http::fetch(&store.data().owner, request, store.data().buffer()))?)
    })?;
    imports.slow("connect", |store, (host, port): (String, i64)| answer(connect(store, &host, port)))?;
    imports.slow("write", |store, (handle, data): (u32, Vec<u8>)| {
        with_stream(store, handle, async |stream| stream.write_all(&data).await)
    })?;
    imports.slow("read", |store, (handle, most): (u32, i64)| {
        with_stream(store, handle, async |stream| {
            // An empty answer means that the peer has finished, so it cannot be asked for.
            if most < 1 {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "a read has to ask for at least 1 byte"));
            }
            let mut bytes = vec![0; most.min(LARGEST_READ) as usize];
            let count = stream.read(&mut bytes).await?;
            bytes.truncate(count);
            Ok(bytes)
        })
    })?;
    imports.quick("close", |store, (handle,): (u32,)| {
        if let Thing::Conn(connection) = store.data().thing(handle) {
            connection.close();
        }
        Ok(())
    })
}

fn connect(store: &mut Context, host: &str, port: i64) -> Result<u32, NetFailure> {
    let port = u16::try_from(port).map_err(|_| NetFailure::Failed(format!("{port} is not a port")))?;
    let connection = block_on(dial(&store.data().owner, &host_of(host)?, port))??;
    Ok(store.data_mut().add(Thing::Conn(Arc::new(Conn(Mutex::new(Some(connection))))))?)
}

fn with_stream<T>(
    store: &mut Context,
    handle: u32,
    operation: impl AsyncFnOnce(&Connection) -> io::Result<T>,
) -> Result<(Result<T, NetError>,), Stop> {
    let socket =
        if let Thing::Conn(connection) = store.data().thing(handle) { lock(&connection.0).clone() } else { None };
    let Some(Socket(connection)) = socket else { return Ok((Err(NetError::Closed),)) };
    let failure = |error: io::Error| match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => NetError::Closed,
        _ => NetError::Failed(describe(&error)),
    };
    Ok((block_on(operation(&connection))?.map_err(failure),))
}

fn answer<T>(outcome: Result<T, NetFailure>) -> Result<(Result<T, NetError>,), Stop> {
    match outcome {
        Ok(value) => Ok((Ok(value),)),
        Err(NetFailure::Stop(stop)) => Err(stop),
        Err(NetFailure::Denied(why)) => Ok((Err(NetError::Denied(why)),)),
        Err(other) => Ok((Err(NetError::Failed(other.to_string())),)),
    }
}
