//! The imports of `wit/`: the seam between a guest and everything else.

mod actors;
mod console;
pub(crate) mod disk;
mod files;
mod fingerprint;
pub(crate) mod http;
mod loader;
mod modules;
pub(crate) mod net;
mod reflection;
mod required;
pub(crate) mod socket;
mod terminal;

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use rand::RngExt;
use wasmtime::StoreContextMut;
use wasmtime::component::{ComponentNamedList, Lift, Linker, LinkerInstance, Lower, WasmStr};

pub(crate) use console::{Console, Output, Stream};
use fingerprint::Arguments;
pub(crate) use loader::{Loader, find as find_code, read_again};
pub(crate) use modules::Loaded;
pub(crate) use required::Required;

use crate::call::{self, block_on};
use crate::error::Stop;
use crate::module::State;
use crate::{Data, text};

/// The types of `wit/`. Functions are linked by hand, so that each goes through [`import`] and can borrow its arguments.
#[allow(dead_code, reason = "only the types are used, of all that is generated")]
mod wit {
    pub mod sys {
        wasmtime::component::bindgen!({ path: "wit/sys.wit", world: "sys", additional_derives: [hanki_macros::Data] });
    }
    pub mod plugin {
        wasmtime::component::bindgen!({ path: "wit/plugin.wit", world: "plugin", additional_derives: [hanki_macros::Data] });
    }
    pub use plugin::hanki::plugin::modules;
    pub use sys::hanki::sys::{fs, net};
}

type Context<'a> = StoreContextMut<'a, State>;

/// Every import that tells a guest anything, or has an effect, is answered through here. An actor's journal keeps the
/// answer, and gives it again in a replay. `name` stands for the import, and `may_wait` says that what was printed should
/// be seen first.
#[inline]
pub(crate) fn import<P: Arguments, R: Data>(
    store: &mut Context,
    name: u64,
    may_wait: bool,
    arguments: P,
    answer: impl FnOnce(&mut Context, P) -> Result<R, Stop>,
) -> Result<R, Stop> {
    call::deadline();
    let State { record, upkeep, version, .. } = store.data();
    let is_journaled = (record.is_some() || upkeep.is_some()) && version.compiled.code.is_hanki;
    let fingerprint = is_journaled.then(|| fingerprint::of(name, &arguments, store));
    if let (Some(fingerprint), Some(upkeep)) = (fingerprint, &mut store.data_mut().upkeep) {
        return upkeep.answer(fingerprint);
    }
    if may_wait {
        store.data().flush_console()?;
    }
    let answer = answer(store, arguments)?;
    if let (Some(fingerprint), Some(record)) = (fingerprint, &mut store.data_mut().record) {
        record.journal.add_import(fingerprint, &answer);
    }
    Ok(answer)
}

/// One interface that is being linked.
struct Imports<'a>(LinkerInstance<'a, State>, &'a str);

/// What an import takes, and what it gives, which is `()` or a tuple of one.
trait Params: ComponentNamedList + Lift + 'static {}
trait Results: ComponentNamedList + Lower + 'static {}

impl<T: ComponentNamedList + Lift + 'static> Params for T {}
impl<T: ComponentNamedList + Lower + 'static> Results for T {}

impl Imports<'_> {
    /// Defines a function that may wait.
    fn slow<P: Params + Arguments, R: Results + Data>(
        &mut self,
        name: &str,
        answer: impl Fn(&mut Context, P) -> Result<R, Stop> + Send + Sync + 'static,
    ) -> wasmtime::Result<()> {
        let number = fingerprint::of_name(self.1, name);
        self.unrecorded(name, move |store, params| import(store, number, true, params, &answer))
    }

    /// Defines a function that answers at once.
    fn quick<P: Params + Arguments, R: Results + Data>(
        &mut self,
        name: &str,
        answer: impl Fn(&mut Context, P) -> Result<R, Stop> + Send + Sync + 'static,
    ) -> wasmtime::Result<()> {
        let number = fingerprint::of_name(self.1, name);
        self.unrecorded(name, move |store, params| import(store, number, false, params, &answer))
    }

    /// Defines a function that works just the same in a replay.
    fn unrecorded<P: Params, R: Results>(
        &mut self,
        name: &str,
        answer: impl Fn(&mut Context, P) -> Result<R, Stop> + Send + Sync + 'static,
    ) -> wasmtime::Result<()> {
        self.0.func_wrap(name, move |mut store, params| Ok(answer(&mut store, params)?))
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
        "hanki:plugin/required" => required::link,
        "hanki:plugin/reflection" => reflection::link,
        "hanki:plugin/actors" => actors::link,
        "hanki:plugin/handles" => actors::link_handles,
        "hanki:plugin/state" => actors::link_state,
        _ => return Ok(()),
    };
    define(&mut Imports(linker.instance(&format!("{interface}@{}", hanki_abi::wit::VERSION))?, interface))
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
    imports.unrecorded("note", |store, (message,): (WasmStr,)| {
        let message = message.to_str(&*store).map_err(|error| Stop::trap(error.to_string()))?;
        let kept = message[..message.floor_char_boundary(text::LONGEST_CAUSE + 4)].to_owned();
        store.data_mut().scratch().note = Some(kept);
        Ok(())
    })?;
    imports.unrecorded("raise", |store, ()| {
        let met = store.data_mut().scratch().met.take();
        Err::<(), _>(met.map_or_else(
            || Stop::trap("a fault was raised that was never met"),
            |report| Stop::Fault(Box::new(report)),
        ))
    })
}
