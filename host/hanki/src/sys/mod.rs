//! The imports of `wit/`: the seam between a guest and everything else.

mod console;
pub(crate) mod disk;
mod files;
pub(crate) mod http;
mod loader;
mod modules;
pub(crate) mod net;
mod terminal;

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use rand::RngExt;
use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower, WasmStr};

pub(crate) use console::{Console, Output, Stream};
pub(crate) use loader::Loader;

use crate::call::{self, block_on};
use crate::error::Stop;
use crate::module::{Provider, State};
use crate::{Module, text};

/// The types of `wit/`. Functions are linked by hand, so that each goes through [`import`] and can borrow its arguments.
#[allow(dead_code)]
mod wit {
    pub mod sys {
        wasmtime::component::bindgen!({ path: "../../wit/sys.wit", world: "sys" });
    }
    pub mod plugin {
        wasmtime::component::bindgen!({ path: "../../wit/plugin.wit", world: "plugin" });
    }
    pub use plugin::hanki::plugin::modules;
    pub use sys::hanki::sys::{fs, net};
}

type Context<'a> = StoreContextMut<'a, State>;

/// What a guest refers to by number. A number is never used twice, so a stale one finds nothing.
#[derive(Default)]
pub(crate) struct Handles {
    last: u32,
    modules: HashMap<u32, modules::Loaded>,
    connections: HashMap<u32, net::Connection>,
    /// What `module.share!` has offered to modules loaded later.
    shared: Vec<Provider>,
}

impl Handles {
    fn next(&mut self) -> Result<u32, Stop> {
        self.last = self.last.checked_add(1).ok_or(crate::Fault::Overloaded)?;
        Ok(self.last)
    }

    fn module(&self, handle: u32) -> Option<&Module> {
        self.modules.get(&handle).map(|loaded| &loaded.module)
    }
}

/// Modules that were shared with each other would otherwise keep each other loaded.
impl Drop for Handles {
    fn drop(&mut self) {
        self.modules.values().for_each(|loaded| loaded.module.unload());
    }
}

/// Every import is answered through here. `may_wait` says that what was printed should be seen first.
#[inline]
pub(crate) fn import<R>(
    store: &mut Context,
    may_wait: bool,
    answer: impl FnOnce(&mut Context) -> Result<R, Stop>,
) -> Result<R, Stop> {
    call::deadline();
    if may_wait {
        store.data().flush_console()?;
    }
    answer(store)
}

/// One interface that is being linked.
struct Imports<'a>(LinkerInstance<'a, State>);

impl Imports<'_> {
    /// Defines a function that may wait. `R` is `()` or a tuple of one.
    fn slow<P, R>(
        &mut self,
        name: &str,
        answer: impl Fn(&mut Context, P) -> Result<R, Stop> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: ComponentNamedList + Lower + 'static,
    {
        self.0.func_wrap(name, move |mut store, params| Ok(import(&mut store, true, |store| answer(store, params))?))
    }

    /// Defines a function that answers at once.
    fn quick<P, R>(
        &mut self,
        name: &str,
        answer: impl Fn(&mut Context, P) -> Result<R, Stop> + Send + Sync + 'static,
    ) -> wasmtime::Result<()>
    where
        P: ComponentNamedList + Lift + 'static,
        R: ComponentNamedList + Lower + 'static,
    {
        self.0.func_wrap(name, move |mut store, params| Ok(import(&mut store, false, |store| answer(store, params))?))
    }
}

/// Defines the interface that an import names, if it is one of `wit/`.
pub(crate) fn link(linker: &mut Linker<State>, import: &str) -> wasmtime::Result<()> {
    let interface = import.split('@').next().unwrap_or(import);
    let define: fn(&mut Imports) -> _ = match interface {
        "hanki:sys/io" => link_io,
        "hanki:sys/process" => link_process,
        "hanki:sys/time" => link_time,
        "hanki:sys/random" => link_random,
        "hanki:sys/fs" => files::link,
        "hanki:sys/net" => net::link,
        "hanki:plugin/faults" => link_faults,
        "hanki:plugin/modules" => modules::link,
        _ => return Ok(()),
    };
    define(&mut Imports(linker.instance(&format!("{interface}@{}", hanki_abi::wit::VERSION))?))
}

fn link_io(imports: &mut Imports) -> wasmtime::Result<()> {
    for (name, stream) in [("print", Stream::Out), ("eprint", Stream::Error)] {
        imports.quick(name, move |store, (text,): (WasmStr,)| {
            // The text is borrowed from the store, so the output leaves the store while it is written.
            let mut output = std::mem::take(&mut store.data_mut().scratch().output);
            let text = text.to_str(&*store).map_err(|error| Stop::trap(error.to_string()));
            let written = text.and_then(|text| output.write(&store.data().owner, stream, text.as_bytes()));
            store.data_mut().scratch().output = output;
            written
        })?;
    }
    imports.slow("read-line", |store, ()| Ok((terminal::read(store.data(), Some(b'\n'))?,)))?;
    imports.slow("read-all", |store, ()| Ok((terminal::read(store.data(), None)?.unwrap_or_default(),)))
}

fn link_process(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.quick("args", |store, ()| Ok((store.data().owner.terms.arguments.clone().unwrap_or_default(),)))?;
    imports.quick("env", |store, (name,): (String,)| Ok((store.data().owner.authority().variable(&name),)))?;
    imports.slow("exit", |_, (status,)| Err::<(), _>(Stop::Exit(status)))
}

fn link_time(imports: &mut Imports) -> wasmtime::Result<()> {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    imports
        .quick("now-ms", |_, ()| Ok((SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64),)))?;
    imports.quick("monotonic-ns", |_, ()| Ok((START.elapsed().as_nanos() as i64,)))?;
    imports.slow("sleep", |_, (ms,): (i64,)| match u64::try_from(ms) {
        Ok(ms @ 1..) => block_on(async { tokio::time::sleep(Duration::from_millis(ms)).await }),
        _ => Ok(()),
    })
}

fn link_random(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.quick("next", |_, ()| Ok((rand::random::<u64>(),)))?;
    imports.quick("bytes", |store, (count,): (u32,)| {
        let mut buffer = store.data().buffer();
        buffer.grow_to(count.into())?;
        let mut bytes = vec![0u8; count as usize];
        for chunk in bytes.chunks_mut(1 << 20) {
            call::check()?;
            rand::rng().fill(chunk);
        }
        Ok((bytes,))
    })
}

fn link_faults(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.quick("note", |store, (message,): (WasmStr,)| {
        let message = message.to_str(&*store).map_err(|error| Stop::trap(error.to_string()))?;
        let kept = message[..message.floor_char_boundary(text::LONGEST_CAUSE + 4)].to_owned();
        store.data_mut().scratch().note = Some(kept);
        Ok(())
    })?;
    imports.quick("raise", |store, ()| {
        let met = store.data_mut().scratch().met.take();
        Err::<(), _>(met.map_or_else(
            || Stop::trap("a fault was raised that was never met"),
            |report| Stop::Fault(Box::new(report)),
        ))
    })
}
