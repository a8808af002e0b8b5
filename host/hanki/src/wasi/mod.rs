//! WASI 0.2, for components from other languages. Whatever reaches outside goes through the same grants and budget as
//! `hanki:sys`; the rest is `wasmtime-wasi`'s own.

mod filesystem;
mod http;
mod sockets;
mod streams;

use std::sync::{Arc, Mutex};

use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::{WasiHttpCtx, WasiHttpCtxView, WasiHttpView};

use crate::error::Stop;
use crate::lock;
use crate::module::{State, Version};
use crate::owner::Owner;
use crate::sys::{Output, Stream};

/// The version that `wasmtime-wasi` defines. Functions defined here take the place of its own.
const VERSION: &str = "0.2.12";
/// With the sizes below, this bounds what the host holds for an instance's resources.
const MOST_RESOURCES: usize = 1024;
const LARGEST_HEADERS: usize = 32 << 10;
const LARGEST_RANDOM: u64 = 4 << 20;

pub(crate) struct Wasi {
    context: WasiCtx,
    table: ResourceTable,
    http: WasiHttpCtx,
    hooks: http::Hooks,
    sockets: sockets::Sockets,
    output: Arc<Mutex<Output>>,
}

impl Wasi {
    pub fn new(owner: &Arc<Owner>, version: &Version) -> Wasi {
        let output = Arc::<Mutex<Output>>::default();
        let console = |stream| streams::Console { owner: owner.clone(), output: output.clone(), stream };
        let mut builder = WasiCtx::builder();
        builder.stdout(console(Stream::Out)).stderr(console(Stream::Error));
        let variables = version.granted.clone().unwrap_or_else(|| owner.authority()).variables();
        builder.envs(&variables).max_random_size(LARGEST_RANDOM);
        if let Some(arguments) = &owner.terms.arguments {
            builder.arg(version.compiled.name()).args(arguments).inherit_stdin();
        }
        let sockets = sockets::Sockets::new(owner, &mut builder);
        let (mut table, mut http) = (ResourceTable::new(), WasiHttpCtx::new());
        table.set_max_capacity(MOST_RESOURCES);
        http.set_field_size_limit(LARGEST_HEADERS);
        Wasi { context: builder.build(), table, http, hooks: http::Hooks(owner.clone()), sockets, output }
    }

    pub fn finish_call(&self, owner: &Owner) -> Result<(), Stop> {
        lock(&self.output).finish(owner)
    }
}

pub(crate) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi::p2::add_to_linker_async(linker)?;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    filesystem::link(linker)?;
    http::link(linker)?;
    sockets::link(linker)
}

impl State {
    fn wasi(&mut self) -> &mut Wasi {
        self.wasi.as_mut().expect("WASI is linked only into code that imports it")
    }
}

impl WasiView for State {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        let Wasi { context, table, .. } = self.wasi();
        WasiCtxView { ctx: context, table }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let Wasi { table, http, hooks, .. } = self.wasi();
        WasiHttpCtxView { hooks, table, ctx: http }
    }
}
