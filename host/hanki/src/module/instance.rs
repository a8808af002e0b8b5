//! One live WebAssembly instance, in a store of its own.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use wasmtime::component::{self, ComponentExportIndex, ComponentNamedList, Func, Lift, Lower, TypedFunc, WasmList};
use wasmtime::{Store, UpdateDeadline};

use super::direct::Way;
use super::inbox::Inbox;
use super::{Funding, Limiter, Version, trap};
use crate::FaultReport;
use crate::actors::{Handles, Record, Thing, Things, Upkeep, scheduler};
use crate::budget::{Hold, Resource};
use crate::call::{self, block_on};
use crate::engine::{memory, ticker};
use crate::error::Stop;
use crate::owner::Owner;
use crate::sys::Output;
use crate::wasi::Wasi;

type WireEntry = TypedFunc<(u32, &'static [u8]), (WasmList<u8>,)>;
type ShortEntry = TypedFunc<(u32, u32, u64, u64, u64, u64), (WasmList<u8>,)>;

pub(crate) struct Instance {
    /// That of its version.
    pub generation: u64,
    pub(super) store: Store<State>,
    /// Dropped after the store, so that nobody is given this place while its address space is still taken.
    _place: Hold,
    component: component::Instance,
    /// Its imports may wait, so it runs on a fiber.
    is_async: bool,
    entry: Option<WireEntry>,
    short_entry: Option<ShortEntry>,
    leaks: Option<TypedFunc<(), (u32,)>>,
    pub(super) inbox: Inbox,
    /// For each method with a plain signature, once it has been called.
    pub(super) ways: Vec<Option<Way>>,
    /// The last reply that had to be put into wire form, if it was not large.
    pub(super) reply: Vec<u8>,
}

/// What imports can reach.
pub(crate) struct State {
    pub owner: Arc<Owner>,
    pub version: Arc<Version>,
    pub limiter: Limiter,
    /// Whatever runs from now on is a call.
    is_started: bool,
    /// Made by the first import that needs it, and dropped when the call ends.
    pub scratch: Option<Box<Scratch>>,
    pub wasi: Option<Box<Wasi>>,
    /// An actor's handles and journal.
    pub record: Option<Box<Record>>,
    /// There while an actor's state is being saved, restored or replayed.
    pub upkeep: Option<Box<Upkeep>>,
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
    /// Where its replaced bindings last ran.
    pub companion: Option<Box<Instance>>,
}

impl Instance {
    pub fn new(owner: &Arc<Owner>, version: &Arc<Version>, funding: Funding) -> Result<Box<Instance>, Stop> {
        let code = &version.compiled.code;
        let (limiter, _place) = Limiter::new(owner, funding, code)?;
        let wasi = code.uses_wasi.then(|| Box::new(Wasi::new(owner, version)));
        let state = State {
            owner: owner.clone(),
            version: version.clone(),
            limiter,
            is_started: false,
            scratch: None,
            wasi,
            record: None,
            upkeep: None,
        };
        let mut store = Store::new(code.pre.engine(), state);
        store.limiter(|state| &mut state.limiter);
        store.set_hostcall_fuel(owner.room());
        store.epoch_deadline_callback(|mut store| {
            ticker::keep_awake();
            store.data().owner.ticks.fetch_add(1, Relaxed);
            if let State { record: Some(record), upkeep: None, .. } = store.data_mut() {
                record.ticks = record.ticks.saturating_add(1);
            }
            call::tick()?;
            if store.data().version.is_outdone() && store.data().is_started {
                return Err(Stop::Unoptimised.into());
            }
            store.data().flush_console()?;
            scheduler::tick()?;
            Ok(UpdateDeadline::Continue(1))
        });
        store.set_epoch_deadline(1);
        ticker::keep_awake();
        let (made, memory) = if code.uses_wasi {
            (block_on(code.pre.instantiate_async(&mut store))?, None)
        } else {
            memory::noting(|| code.pre.instantiate(&mut store))
        };
        let component = made.map_err(|error| trap::explain(error, store.data_mut()))?;
        let (generation, is_async) = (version.generation, code.uses_wasi);
        let mut instance = Box::new(Instance {
            generation,
            store,
            _place,
            component,
            is_async,
            entry: None,
            short_entry: None,
            leaks: None,
            inbox: Inbox { memory, end: hanki_abi::direct::inbox(!code.actors.is_empty()).end, ..Inbox::default() },
            ways: Vec::new(),
            reply: Vec::new(),
        });
        instance.run(|instance| {
            if let Some(seed) = instance.export::<(u64,), ()>(code.seed)? {
                instance.call(seed, (rand::random(),))?;
            }
            instance.entry = instance.export(code.calls)?;
            instance.short_entry = instance.export(code.short_calls)?;
            instance.inbox.call = instance.export(code.direct_calls.call)?;
            instance.inbox.call_typed = instance.export(code.direct_calls.call_typed)?;
            Ok(())
        })?;
        instance.leaks =
            instance.export(code.leaks).map_err(|error| trap::explain(error, instance.store.data_mut()))?;
        instance.state_mut().is_started = true;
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
        if let State { record: Some(record), upkeep: None, .. } = self.store.data_mut() {
            record.journal.add(entry, arguments);
        }
        match self.inbox.call {
            Some(door) => self.call_with_message(door, entry, arguments),
            None => self.call_built_entry(entry, arguments),
        }
    }

    /// For a component that was built for any host.
    fn call_built_entry(&mut self, entry: u32, arguments: &[u8]) -> wasmtime::Result<&[u8]> {
        let function = self.entry.ok_or_else(|| Stop::trap("the manifest names an entry that the component lacks"))?;
        let mut words = [[0; 8]; 4];
        let (reply,) = match (self.short_entry, words.as_flattened_mut().get_mut(..arguments.len())) {
            (Some(short), Some(start)) => {
                start.copy_from_slice(arguments);
                let [first, second, third, fourth] = words.map(u64::from_le_bytes);
                self.call(short, (entry, arguments.len() as u32, first, second, third, fourth))?
            }
            _ => self.call(function, (entry, arguments))?,
        };
        Ok(reply.as_le_slice(&self.store))
    }

    /// The state of an actor from another language.
    pub fn take_snapshot(&mut self) -> wasmtime::Result<Vec<u8>> {
        let snapshot =
            self.export::<(), (Vec<u8>,)>(self.state().version.compiled.code.snapshots.map(|both| both.0))?;
        Ok(self.call(snapshot.ok_or_else(|| Stop::trap("the component has no snapshots"))?, ())?.0)
    }

    pub fn restore_snapshot(&mut self, state: &[u8]) -> wasmtime::Result<()> {
        let index = self.state().version.compiled.code.snapshots.map(|both| both.1);
        let restore = self.export::<(&[u8],), (Result<(), String>,)>(index)?;
        let (outcome,) = self.call(restore.ok_or_else(|| Stop::trap("the component has no snapshots"))?, (state,))?;
        Ok(outcome.map_err(|why| Stop::trap(crate::text::excerpt(&why, crate::text::LONGEST_CAUSE)))?)
    }

    pub fn checks_leaks(&self) -> bool {
        self.leaks.is_some()
    }

    pub fn check_leaks(&mut self) -> wasmtime::Result<()> {
        match self.leaks.map(|leaks| self.call(leaks, ())).transpose()? {
            None | Some((0,)) => Ok(()),
            Some((blocks,)) => Err(Stop::trap(format!(
                "LEAK: {blocks} blocks are still allocated after the call; this is a bug in Hanki"
            ))
            .into()),
        }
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

    #[inline]
    pub fn state_mut(&mut self) -> &mut State {
        self.store.data_mut()
    }

    pub(super) fn function(&mut self, index: Option<ComponentExportIndex>) -> Option<Func> {
        self.component.get_func(&mut self.store, index?)
    }

    pub(super) fn export<P, R>(
        &mut self,
        index: Option<ComponentExportIndex>,
    ) -> wasmtime::Result<Option<TypedFunc<P, R>>>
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
        // An actor's blocks are counted when its instance goes.
        let has_state = self.state().record.is_some() || self.state().upkeep.is_some();
        let outcome = outcome.and_then(|()| if has_state { Ok(()) } else { self.check_leaks() });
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

    pub fn handles(&mut self) -> &mut Handles {
        match &mut self.record {
            Some(record) => &mut record.handles,
            None => &mut self.scratch.get_or_insert_default().handles,
        }
    }

    pub fn thing(&self, number: u32) -> Thing {
        self.table().map_or(Thing::Gone, |handles| handles.get(number))
    }

    /// Gives a number to something that the guest has just made.
    pub fn add(&mut self, thing: Thing) -> Result<u32, Stop> {
        let budget = self.owner.budget.clone();
        self.handles().add(thing, &budget)
    }

    /// See [`Handles::export`].
    pub fn export<'a>(&self, message: &'a [u8], has_handles: bool) -> Result<(&'a [u8], Things), Stop> {
        self.table().unwrap_or(&Handles::default()).export(message, has_handles)
    }

    /// See [`Handles::import`].
    pub fn import<'a>(&mut self, bytes: impl Into<Cow<'a, [u8]>>, things: &Things) -> Result<Cow<'a, [u8]>, Stop> {
        if things.is_empty() {
            return Ok(bytes.into());
        }
        let budget = self.owner.budget.clone();
        self.handles().import(bytes, things, &budget)
    }

    pub fn upkeep(&mut self) -> Result<&mut Upkeep, Stop> {
        self.upkeep.as_deref_mut().ok_or_else(|| Stop::trap("no state is being saved or restored"))
    }

    fn table(&self) -> Option<&Handles> {
        self.record.as_ref().map(|record| &record.handles).or(self.scratch.as_ref().map(|scratch| &scratch.handles))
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
            credit: self.limiter.used(),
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
