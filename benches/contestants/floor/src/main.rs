//! The floor: bare Wasmtime with Rust guests on `wit-bindgen`, under the same engine settings and limits as Hanki.

use anyhow::{Result, bail};
use harness::inputs::{self, Input};
use harness::{Call, Interface, Job, Work, repeated, timed};
use wasmtime::component::{Component, HasSelf, Linker};
use wasmtime::{Enabled, Engine, PoolingAllocationConfig, Store, StoreLimits, StoreLimitsBuilder};

const POOLED_INSTANCES: u32 = 100;

mod calls {
    wasmtime::component::bindgen!({
        path: "../../programs/guests/floor.wit",
        world: "calls",
    });
}

mod compute {
    wasmtime::component::bindgen!({ path: "../../programs/guests/floor.wit", world: "compute" });
}

mod lookups {
    wasmtime::component::bindgen!({ path: "../../programs/guests/floor.wit", world: "lookups" });
}

fn main() -> Result<()> {
    harness::serve(|job, _| {
        let engine = engine(&job)?;
        match job {
            Job::Compute(program) => compute(&engine, program),
            Job::Call(call, Interface::Typed) => calls(&engine, call),
            Job::Instantiate => instantiate(engine),
            Job::HostCall => host_call(&engine),
            Job::Reload(bytes) => Ok(write_and_read(bytes)),
            _ => bail!("the floor does not enter {job:?}"),
        }
    })
}

/// The least that moving a state could cost: natively, through `postcard`.
fn write_and_read(bytes: usize) -> Work {
    let rows =
        Vec::from_iter((0..(bytes / inputs::ROW_BYTES) as i64).map(|id| (id, "x".repeat(inputs::ROW_BYTES - 8))));
    repeated(move || Ok(postcard::from_bytes::<Vec<(i64, String)>>(&postcard::to_vec(&rows)?)?.len()))
}

/// Hanki's settings. Instances that come and go are quickest from Wasmtime's pool, given the size of a Rust guest's stack.
fn engine(job: &Job) -> Result<Engine> {
    let mut config = hanki::__private::engine_config(true);
    if matches!(job, Job::Instantiate) {
        let mut pool = PoolingAllocationConfig::new();
        pool.total_memories(POOLED_INSTANCES).total_stacks(0).pagemap_scan(Enabled::Auto);
        pool.linear_memory_keep_resident(256 << 10).table_keep_resident(4 << 10);
        config.allocation_strategy(pool);
    }
    Ok(Engine::new(&config)?)
}

fn component(engine: &Engine, guest: &str) -> Result<Component> {
    let module = std::fs::read(harness::guest(guest))?;
    Ok(Component::new(engine, wit_component::ComponentEncoder::default().module(&module)?.encode()?)?)
}

fn store<T: Send>(engine: &Engine, data: T) -> Store<(StoreLimits, T)> {
    let mut store = Store::new(engine, (StoreLimitsBuilder::new().memory_size(inputs::MEMORY).build(), data));
    store.limiter(|(limits, _)| limits);
    armed(&mut store);
    store
}

/// Sets the deadline, as a host does before each call. Nothing advances the epoch, so it never strikes.
fn armed<T>(store: &mut Store<T>) -> &mut Store<T> {
    store.set_epoch_deadline(1);
    store
}

fn compute(engine: &Engine, program: String) -> Result<Work> {
    let mut store = store(engine, ());
    let plugin = compute::Compute::instantiate(&mut store, &component(engine, "floor_compute")?, &Linker::new(engine))?;
    Ok(match inputs::for_program(&program)? {
        Input::Number(number) => {
            repeated(move || Ok(plugin.call_run_on_number(armed(&mut store), &program, number)?))
        }
        Input::Text(text) => repeated(move || Ok(plugin.call_run_on_text(armed(&mut store), &program, &text)?)),
    })
}

impl From<inputs::Request> for calls::Request {
    fn from(inputs::Request { method, path, headers, body_size }: inputs::Request) -> Self {
        Self { method, path, headers, body_size }
    }
}

fn calls(engine: &Engine, call: Call) -> Result<Work> {
    let mut store = store(engine, ());
    let plugin = calls::Calls::instantiate(&mut store, &component(engine, "floor_calls")?, &Linker::new(engine))?;
    Ok(match call {
        Call::Add => {
            let (a, b) = inputs::ADDENDS;
            repeated(move || Ok(plugin.call_add(armed(&mut store), a, b)?))
        }
        Call::Echo(bytes) => {
            let text = inputs::text(bytes);
            repeated(move || Ok(plugin.call_echo(armed(&mut store), &text)?))
        }
        Call::Policy => {
            let request = inputs::request().into();
            repeated(move || {
                let decision = plugin.call_decide(armed(&mut store), &request)?;
                Ok((decision.status, decision.reason))
            })
        }
        Call::Batch(count) => {
            let requests: Vec<_> = inputs::requests(count).into_iter().map(Into::into).collect();
            repeated(move || Ok(plugin.call_count_allowed(armed(&mut store), &requests)?))
        }
    })
}

fn instantiate(engine: Engine) -> Result<Work> {
    let component = component(&engine, "floor_calls")?;
    let prepared = Linker::new(&engine).instantiate_pre(&component)?;
    let add = component.get_export_index(None, "add").expect("the world exports `add`");
    Ok(repeated(move || {
        let mut store = store(&engine, ());
        let add = prepared.instantiate(&mut store)?.get_typed_func::<_, (i64,)>(&mut store, add)?;
        Ok(add.call(&mut store, inputs::ADDENDS)?.0)
    }))
}

impl lookups::LookupsImports for inputs::Table {
    fn get(&mut self, key: String) -> String {
        inputs::Table::get(self, &key)
    }
}

fn host_call(engine: &Engine) -> Result<Work> {
    let mut store = store(engine, inputs::Table::default());
    let mut linker = Linker::new(engine);
    lookups::Lookups::add_to_linker::<_, HasSelf<_>>(&mut linker, |(_, table): &mut (_, inputs::Table)| table)?;
    let plugin = lookups::Lookups::instantiate(&mut store, &component(engine, "floor_lookups")?, &linker)?;
    Ok(timed(move |times| harness::look_up(times, |count| Ok(plugin.call_look_up(armed(&mut store), count)?))))
}
