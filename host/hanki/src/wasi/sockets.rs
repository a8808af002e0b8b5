//! `wasi:sockets`: outgoing TCP to granted hosts, and look-ups of granted names only.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use url::Host;
use wasmtime::component::{Linker, Resource, ResourceType};
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::ResolveAddressStream;
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpAddress, IpAddressFamily};
use wasmtime_wasi::p2::bindings::sockets::tcp::HostTcpSocket;
use wasmtime_wasi::p2::bindings::sockets::tcp_create_socket::Host as _;
use wasmtime_wasi::p2::{Network, Pollable, TcpSocket, subscribe};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSocketsView};
use wasmtime_wasi::{WasiCtxBuilder, async_trait};

use super::VERSION;
use crate::budget::{self, Hold};
use crate::call::block_on;
use crate::lock;
use crate::module::State;
use crate::owner::Owner;
use crate::sys::net::{host_of, look_up};

const MOST_REMEMBERED: usize = 4096;

pub(super) struct Sockets {
    /// The addresses that granted names have led to.
    found: Arc<Mutex<HashSet<(Host, IpAddr)>>>,
    /// For each open socket, by its number in the table.
    counted: HashMap<u32, Hold>,
}

/// The answer to a look-up, which is there from the start.
struct Addresses(std::vec::IntoIter<IpAddr>);

#[async_trait]
impl Pollable for Addresses {
    async fn ready(&mut self) {}
}

impl Sockets {
    pub fn new(owner: &Arc<Owner>, builder: &mut WasiCtxBuilder) -> Sockets {
        let sockets = Sockets { found: Arc::default(), counted: HashMap::new() };
        let (owner, found) = (owner.clone(), sockets.found.clone());
        builder.allow_tcp(true).socket_addr_check(move |address: SocketAddr, purpose| {
            let (hosts, ip, port) = (&owner.authority().hosts, address.ip().to_canonical(), address.port());
            let is_of_a_granted_name = || lock(&found).iter().any(|(host, at)| *at == ip && hosts.allows(host, port));
            Box::pin(std::future::ready(match purpose {
                // Connecting asks about this first. Listening stays refused.
                SocketAddrUse::TcpBind => ip.is_unspecified() && port == 0,
                SocketAddrUse::TcpConnect => {
                    hosts.allows_address(ip, port) || (hosts.admits(ip, port) && is_of_a_granted_name())
                }
                _ => false,
            }))
        });
        sockets
    }
}

pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    let mut creating = linker.instance(&format!("wasi:sockets/tcp-create-socket@{VERSION}"))?;
    creating.func_wrap("create-tcp-socket", |mut store, (family,): (IpAddressFamily,)| {
        let state = store.data_mut();
        let Ok(counted) = state.owner.budget.hold(budget::Resource::Connections, 1) else {
            return Ok((Err(ErrorCode::NewSocketLimit),));
        };
        Ok((match state.sockets().create_tcp_socket(family) {
            Ok(socket) => {
                state.wasi().sockets.counted.insert(socket.rep(), counted);
                Ok(socket)
            }
            Err(error) => Err(error.downcast()?),
        },))
    })?;
    let mut tcp = linker.instance(&format!("wasi:sockets/tcp@{VERSION}"))?;
    tcp.resource("tcp-socket", ResourceType::host::<TcpSocket>(), |mut store, socket| {
        HostTcpSocket::drop(&mut store.data_mut().sockets(), Resource::new_own(socket))?;
        store.data_mut().wasi().sockets.counted.remove(&socket);
        Ok(())
    })?;

    // The guest's handles keep the type that `wasmtime-wasi` gave them; the table holds our own under the same numbers.
    type Handle = Resource<ResolveAddressStream>;
    let ours = |handle: Handle| Resource::<Addresses>::new_borrow(handle.rep());
    let mut names = linker.instance(&format!("wasi:sockets/ip-name-lookup@{VERSION}"))?;
    names.func_wrap("resolve-addresses", |mut store, (_, name): (Resource<Network>, String)| {
        let state = store.data_mut();
        Ok((match resolve(state, &name)? {
            Ok(addresses) => Ok(Handle::new_own(state.wasi().table.push(Addresses(addresses.into_iter()))?.rep())),
            Err(code) => Err(code),
        },))
    })?;
    names.func_wrap("[method]resolve-address-stream.resolve-next-address", move |mut store, (handle,)| {
        Ok((Ok::<_, ErrorCode>(store.data_mut().wasi().table.get_mut(&ours(handle))?.0.next().map(IpAddress::from)),))
    })?;
    names.func_wrap("[method]resolve-address-stream.subscribe", move |mut store, (handle,)| {
        Ok((subscribe(&mut store.data_mut().wasi().table, ours(handle))?,))
    })?;
    names.resource("resolve-address-stream", ResourceType::host::<ResolveAddressStream>(), |mut store, handle| {
        store.data_mut().wasi().table.delete(Resource::<Addresses>::new_own(handle))?;
        Ok(())
    })
}

fn resolve(state: &mut State, name: &str) -> wasmtime::Result<Result<Vec<IpAddr>, ErrorCode>> {
    let Ok(host) = host_of(name) else { return Ok(Err(ErrorCode::InvalidArgument)) };
    if matches!(host, Host::Domain(_)) && !state.owner.authority().hosts.knows(&host) {
        return Ok(Err(ErrorCode::AccessDenied));
    }
    let Ok(addresses) = block_on(look_up(&state.owner, &host))? else { return Ok(Err(ErrorCode::NameUnresolvable)) };
    let mut found = lock(&state.wasi().sockets.found);
    if found.len() > MOST_REMEMBERED {
        found.clear();
    }
    found.extend(addresses.iter().map(|address| (host.clone(), address.to_canonical())));
    Ok(Ok(addresses))
}
