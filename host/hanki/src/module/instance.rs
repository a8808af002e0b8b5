//! One live WebAssembly instance, in a store of its own.

use std::any::TypeId;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wasmtime::component::{self, ComponentExportIndex, ComponentNamedList, Func, Lift, Lower, TypedFunc, WasmList};
use wasmtime::{ResourceLimiter, Store, UpdateDeadline};

use super::{Version, trap};
use crate::FaultReport;
use crate::budget::{Budget, Exhausted, Hold, Resource};
use crate::call::{self, block_on};
use crate::engine::ticker;
use crate::error::Stop;
use crate::owner::Owner;
use crate::sys::{Handles, Output};
use crate::wasi::Wasi;

/// Each takes 4 GiB of address space, however little of it is used.
const MOST_MEMORIES: usize = 8;

type WireEntry = TypedFunc<(u32, &'static [u8]), (WasmList<u8>,)>;

pub(crate) struct Instance {
    /// That of its version.
    pub generation: u64,
    pub(super) store: Store<State>,
    component: component::Instance,
    /// Its imports may wait, so it runs on a fiber.
    is_async: bool,
    entry: Option<WireEntry>,
    leaks: Option<TypedFunc<(), (u32,)>>,
    /// For each method called directly: the Rust types that it was checked against, and its export if they fit.
    pub(super) direct: Vec<Option<(TypeId, Option<Func>)>>,
}

/// What imports can reach.
pub(crate) struct State {
    pub owner: Arc<Owner>,
    pub version: Arc<Version>,
    pub limiter: Limiter,
    /// Made by the first import that needs it, and dropped when the call ends.
    pub scratch: Option<Box<Scratch>>,
    pub wasi: Option<Box<Wasi>>,
}

/// What lasts for one call.
#[derive(Default)]
pub(crate) struct Scratch {
    /// A function keeps no state, so nothing can refer to these once its call has ended.
    pub handles: Handles,
    pub output: Output,
    /// The message of the trap that is about to come.
    pub note: Option<String>,
    /// The last fault that the guest met in another instance.
    pub met: Option<FaultReport>,
}

/// Charges all of a store's memories and tables to one budget.
pub(crate) struct Limiter {
    memory: Hold,
    /// Why growth was last refused, in this call.
    pub refusal: Option<Exhausted>,
    _instances: Hold,
}

impl Instance {
    pub fn new(owner: &Arc<Owner>, version: &Arc<Version>, budget: &Arc<Budget>) -> Result<Box<Instance>, Stop> {
        let code = &version.compiled.code;
        let instances = budget.hold(Resource::Instances, code.memories.min(MOST_MEMORIES as u64))?;
        let limiter = Limiter { memory: budget.empty_hold(Resource::Memory), refusal: None, _instances: instances };
        let wasi = code.uses_wasi.then(|| Box::new(Wasi::new(owner, version.compiled.name())));
        let state = State { owner: owner.clone(), version: version.clone(), limiter, scratch: None, wasi };
        let mut store = Store::new(code.pre.engine(), state);
        store.limiter(|state| &mut state.limiter);
        store.set_hostcall_fuel(owner.room());
        store.epoch_deadline_callback(|store| {
            ticker::keep_awake();
            store.data().owner.ticks.fetch_add(1, Relaxed);
            call::tick()?;
            store.data().flush_console()?;
            Ok(UpdateDeadline::Continue(1))
        });
        store.set_epoch_deadline(1);
        ticker::keep_awake();
        let made = if code.uses_wasi {
            block_on(code.pre.instantiate_async(&mut store))?
        } else {
            code.pre.instantiate(&mut store)
        };
        let component = made.map_err(|error| trap::explain(error, store.data_mut()))?;
        let (generation, is_async) = (version.generation, code.uses_wasi);
        let mut instance =
            Box::new(Instance { generation, store, component, is_async, entry: None, leaks: None, direct: Vec::new() });
        instance.run(|instance| {
            if let Some(seed) = instance.export::<(u64,), ()>(code.seed)? {
                instance.call(seed, (rand::random(),))?;
            }
            instance.entry = instance.export(code.calls)?;
            Ok(())
        })?;
        instance.leaks =
            instance.export(code.leaks).map_err(|error| trap::explain(error, instance.store.data_mut()))?;
        Ok(instance)
    }

    /// Wraps whatever enters the guest. After an error the instance is of no more use.
    #[inline]
    pub fn run<R>(&mut self, call: impl FnOnce(&mut Instance) -> wasmtime::Result<R>) -> Result<R, Stop> {
        self.store.set_epoch_deadline(1);
        ticker::keep_awake();
        let outcome = call(self);
        let state = self.store.data();
        match outcome {
            Ok(answer)
                if state.scratch.is_none()
                    && state.limiter.refusal.is_none()
                    && !self.is_async
                    && self.leaks.is_none() =>
            {
                Ok(answer)
            }
            Ok(answer) => self.finish(Ok(())).map(|()| answer),
            Err(error) => Err(self.finish(Err(error)).expect_err("an error stays one")),
        }
    }

    #[inline]
    pub fn call<P, R>(&mut self, function: TypedFunc<P, R>, params: P) -> wasmtime::Result<R>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift + 'static,
    {
        if self.is_async { self.call_on_fiber(function, params) } else { function.call(&mut self.store, params) }
    }

    pub fn call_dynamic(
        &mut self,
        function: Func,
        params: &[component::Val],
        results: &mut [component::Val],
    ) -> wasmtime::Result<()> {
        if self.is_async {
            block_on(function.call_async(&mut self.store, params, results))?
        } else {
            function.call(&mut self.store, params, results)
        }
    }

    /// Calls a wire entry. The reply is unchecked, and lies in the guest's memory until the next call.
    #[inline]
    pub fn call_entry(&mut self, entry: u32, arguments: &[u8]) -> wasmtime::Result<&[u8]> {
        let function = self.entry.ok_or_else(|| Stop::trap("the manifest names an entry that the component lacks"))?;
        let (reply,) = self.call(function, (entry, arguments))?;
        Ok(reply.as_le_slice(&self.store))
    }

    /// Runs `wasi:cli/run`, and says whether it succeeded.
    pub fn run_command(&mut self) -> wasmtime::Result<bool> {
        let run = self.export::<(), (Result<(), ()>,)>(self.state().version.compiled.code.command)?;
        Ok(self.call(run.ok_or_else(|| Stop::trap("the component is not a command"))?, ())?.0.is_ok())
    }

    #[inline]
    pub fn state(&self) -> &State {
        self.store.data()
    }

    pub(super) fn function(&mut self, index: Option<ComponentExportIndex>) -> Option<Func> {
        self.component.get_func(&mut self.store, index?)
    }

    fn export<P, R>(&mut self, index: Option<ComponentExportIndex>) -> wasmtime::Result<Option<TypedFunc<P, R>>>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift,
    {
        self.function(index).map(|function| function.typed(&self.store)).transpose()
    }

    #[cold]
    fn call_on_fiber<P, R>(&mut self, function: TypedFunc<P, R>, params: P) -> wasmtime::Result<R>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift + 'static,
    {
        block_on(function.call_async(&mut self.store, params))?
    }

    /// The end of a call that used imports, failed, or is being checked for leaks.
    #[cold]
    fn finish(&mut self, outcome: wasmtime::Result<()>) -> Result<(), Stop> {
        let outcome = outcome.and_then(|()| match self.leaks.map(|leaks| self.call(leaks, ())).transpose()? {
            None | Some((0,)) => Ok(()),
            Some((blocks,)) => Err(Stop::trap(format!(
                "LEAK: {blocks} blocks are still allocated after the call; this is a bug in Hanki"
            ))
            .into()),
        });
        let state = self.store.data_mut();
        let outcome = outcome.map_err(|error| trap::explain(error, state));
        state.limiter.refusal = None;
        let printed = state.scratch.take().map_or(Ok(()), |mut scratch| scratch.output.finish(&state.owner));
        let printed_by_wasi = state.wasi.as_ref().map_or(Ok(()), |wasi| wasi.finish_call(&state.owner));
        outcome.and(printed).and(printed_by_wasi)
    }
}

impl State {
    pub fn scratch(&mut self) -> &mut Scratch {
        self.scratch.get_or_insert_default()
    }

    /// Writes out what it has printed, before it waits or goes on computing.
    pub fn flush_console(&self) -> Result<(), Stop> {
        self.scratch.as_ref().map_or(Ok(()), |scratch| scratch.output.flush())
    }

    /// Charges for a buffer that is on its way into the guest. As much as the guest's own memory goes uncharged, since
    /// the guest may have that much free: memory never shrinks.
    pub fn buffer(&self) -> Buffer {
        Buffer {
            hold: self.owner.budget.empty_hold(Resource::Memory),
            credit: self.limiter.memory.amount(),
            most: self.owner.room() as u64,
        }
    }
}

/// See [`State::buffer`].
pub(crate) struct Buffer {
    hold: Hold,
    credit: u64,
    most: u64,
}

impl Buffer {
    pub fn grow_to(&mut self, bytes: u64) -> Result<(), Stop> {
        if bytes > self.most.min(u32::MAX.into()) {
            return Err(crate::Fault::OutOfMemory.into());
        }
        Ok(self.hold.resize(bytes.saturating_sub(self.credit))?)
    }
}

impl Limiter {
    /// Refuses with `false` and not an error, so that the guest's allocator can ask again for less.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.refusal = self.memory.resize(self.memory.amount().saturating_add(bytes as u64)).err();
        Ok(self.refusal.is_none())
    }
}

impl ResourceLimiter for Limiter {
    fn memory_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        if most.is_some_and(|most| desired > most) { Ok(false) } else { self.grow(desired - current) }
    }

    fn table_growing(&mut self, current: usize, desired: usize, most: Option<usize>) -> wasmtime::Result<bool> {
        if most.is_some_and(|most| desired > most) {
            Ok(false)
        } else {
            self.grow((desired - current).saturating_mul(size_of::<usize>()))
        }
    }

    fn instances(&self) -> usize {
        1000
    }

    fn tables(&self) -> usize {
        1000
    }

    fn memories(&self) -> usize {
        MOST_MEMORIES
    }
}
