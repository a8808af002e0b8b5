//! Compiles source, and runs the component on bare Wasmtime.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Context;
use hanki_abi::trace::{self, Table};
use hanki_compiler::{BuildOptions, Checked, Diagnostics, NoSources, Passes, Purpose, Source, Target};
use wasmtime::component::{Component, Instance, InstancePre, Linker};
use wasmtime::{Config, OptLevel, RegallocAlgorithm, Store, StoreLimits, StoreLimitsBuilder, Strategy, WasmBacktrace};

use crate::print::EXPORT;
use crate::tree::Input;

const MOST_MEMORY: usize = 64 << 20;
/// The instructions that a careful engine allows a call: far more than any that the evaluator has seen through.
const FUEL: u64 = 50_000_000;

/// Why there is no component.
#[derive(Debug)]
pub enum Refusal {
    Diagnostics(Diagnostics),
    Panic(String),
}

pub fn check(source: &str) -> Result<Checked, Refusal> {
    guarded(|| hanki_compiler::check(Source::new("main.hk", source), &NoSources, Purpose::Module))
}

/// With the leak check on.
pub fn build(checked: &Checked, passes: Passes) -> Result<Vec<u8>, Refusal> {
    let options = BuildOptions { target: Target::Portable, check_leaks: true, ..BuildOptions::default() };
    guarded(|| checked.build_with(&options, passes)).map(|built| built.component)
}

pub fn guarded<T>(compile: impl FnOnce() -> Result<T, Diagnostics>) -> Result<T, Refusal> {
    match catch_unwind(AssertUnwindSafe(compile)) {
        Ok(result) => result.map_err(Refusal::Diagnostics),
        Err(panic) => {
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(Refusal::Panic(message.unwrap_or_default().into()))
        }
    }
}

pub struct Engine {
    inner: wasmtime::Engine,
}

pub struct Loaded {
    ready: InstancePre<StoreLimits>,
    table: Table,
}

/// How a call of compiled code ended.
#[derive(Debug)]
pub enum Ending {
    Returned { text: String, leaked: u32 },
    Trapped { cause: String },
}

impl Engine {
    /// Compiles as quickly as Cranelift can. Nothing stops a call that never ends.
    pub fn quick() -> Engine {
        Engine::new(Config::new().cranelift_regalloc_algorithm(RegallocAlgorithm::SinglePass))
    }

    /// Has the usual register allocator, and stops a call that takes too long.
    pub fn careful() -> Engine {
        Engine::new(Config::new().consume_fuel(true))
    }

    /// Winch, which is a host's first tier. It stops a call that takes too long.
    pub fn first_tier() -> Engine {
        Engine::new(Config::new().strategy(Strategy::Winch).consume_fuel(true))
    }

    fn new(config: &mut Config) -> Engine {
        config.cranelift_opt_level(OptLevel::None).parallel_compilation(false).native_unwind_info(false);
        Engine { inner: wasmtime::Engine::new(config).expect("the settings are valid") }
    }

    /// Validates the component, which must import nothing, and compiles it.
    pub fn load(&self, component: &[u8]) -> anyhow::Result<Loaded> {
        let ready = Linker::new(&self.inner).instantiate_pre(&Component::from_binary(&self.inner, component)?)?;
        let table = wasmparser::Parser::new(0).parse_all(component).find_map(|payload| match payload {
            Ok(wasmparser::Payload::CustomSection(section)) if section.name() == trace::SECTION => {
                Table::from_bytes(section.data())
            }
            _ => None,
        });
        Ok(Loaded { ready, table: table.context("it has no trace table")? })
    }
}

impl Loaded {
    /// Calls one program in an instance of its own.
    pub fn call(&self, program: usize, (small, large, text): &Input) -> anyhow::Result<Ending> {
        let mut store = Store::new(self.ready.engine(), StoreLimitsBuilder::new().memory_size(MOST_MEMORY).build());
        store.limiter(|limits| limits);
        if store.get_fuel().is_ok() {
            store.set_fuel(FUEL)?;
        }
        let instance = self.ready.instantiate(&mut store)?;
        if let Some(seed) = member(&instance, &mut store, "hashing", "seed") {
            seed.typed::<(u64,), ()>(&store)?.call(&mut store, (large.cast_unsigned(),))?;
        }
        let run = instance.get_typed_func::<(i64, i64, i64, &str), (String,)>(&mut store, EXPORT)?;
        let live_blocks = member(&instance, &mut store, "leaks", "live-blocks").context("it has no leak check")?;
        let live_blocks = live_blocks.typed::<(), (u32,)>(&store)?;
        let ending = run
            .call(&mut store, (program as i64, *small, *large, text))
            .and_then(|(text,)| Ok(Ending::Returned { text, leaked: live_blocks.call(&mut store, ())?.0 }));
        Ok(ending.unwrap_or_else(|error| Ending::Trapped { cause: self.cause(&error) }))
    }

    fn cause(&self, error: &wasmtime::Error) -> String {
        let frame = error.downcast_ref::<WasmBacktrace>().and_then(|trace| trace.frames().first());
        let cause = frame.and_then(|frame| self.table.cause(frame.func_index(), frame.func_offset()? as u32));
        cause.map_or_else(|| format!("no cause given ({})", error.root_cause()), String::from)
    }
}

fn member(
    instance: &Instance,
    store: &mut Store<StoreLimits>,
    interface: &str,
    name: &str,
) -> Option<wasmtime::component::Func> {
    let interface = instance.get_export_index(&mut *store, None, &format!("hanki:plugin/{interface}@1.0.0"))?;
    let function = instance.get_export_index(&mut *store, Some(&interface), name)?;
    instance.get_func(store, function)
}
