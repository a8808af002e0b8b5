//! `hanki:plugin/actors`, `handles` and `state`.

use std::sync::Arc;

use wasmtime::component::WasmList;

use super::modules::met;
use super::wit::modules as wit;
use super::{Context, Imports};
use crate::Fault;
use crate::actors::{Actor, Answer, Letter, MYSELF, Parcel, Program, Promise, Thing, Work};
use crate::error::Stop;
use crate::module::State;

pub(super) fn link(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.slow("spawn", |store, (kind, fields): (u32, WasmList<u8>)| {
        let (state, kind) = (store.data(), kind as usize);
        let declared = state.version.compiled.code.actors.get(kind);
        let has_handles = declared.ok_or_else(|| Stop::trap("a spawn of no actor"))?.state_has_handles;
        let fields = Parcel::new(state.export(fields.as_le_slice(&*store), has_handles)?);
        let spawned =
            Actor::spawn(&state.owner, Program { version: state.version.clone(), kind: Some(kind) }, fields, false);
        let number = spawned.and_then(|actor| store.data_mut().add(Thing::Actor(actor)));
        answer(store, number)
    })?;
    imports.slow("call", |store, (number, handler, message): (u32, u32, WasmList<u8>)| {
        let (state, handler) = (store.data(), handler as usize);
        let reply = match addressee(state, number, handler)? {
            Some((actor, has_handles)) => {
                let (message, things) = state.export(message.as_le_slice(&*store), has_handles)?;
                actor.call(|instance| instance.call_handler(handler, message, &things))
            }
            None => Err(Fault::Stopped.into()),
        };
        // By now the message is answered, so a failure to take the reply is the caller's own.
        let reply = match reply {
            Ok(Parcel { bytes, things }) => Ok(store.data_mut().import(bytes, &things)?.into_owned()),
            Err(stop) => Err(stop),
        };
        answer(store, reply)
    })?;
    imports.slow("send", |store, (number, handler, message, wants_future): (u32, u32, WasmList<u8>, bool)| {
        let (state, handler) = (store.data(), handler as usize);
        let Some((actor, has_handles)) = addressee(state, number, handler)? else {
            return answer(store, Err(Fault::Stopped.into()));
        };
        let message = Parcel::new(state.export(message.as_le_slice(&*store), has_handles)?);
        let (size, promise) = (message.size(), wants_future.then(|| Promise::new(&actor)));
        let sent = Letter::new(&actor, Work::Handler(handler, message), size, promise.clone())
            .and_then(|letter| actor.send(letter));
        let future = match (sent, promise) {
            (Ok(()), Some(promise)) => Ok(store.data_mut().add(Thing::Future(promise))?),
            (sent, _) => sent.map(|()| 0),
        };
        answer(store, future)
    })?;
    imports.slow("await", |store, (number,): (u32,)| {
        let Thing::Future(promise) = store.data().thing(number) else {
            return answer(store, Err(Fault::Stopped.into()));
        };
        let reply = match promise.wait() {
            Ok(Answer::Parcel(reply, _)) => Ok(store.data_mut().import(&reply.bytes, &reply.things)?.into_owned()),
            Ok(Answer::Value(_)) => Err(Fault::Stopped.into()),
            Err(stop) => Err(stop),
        };
        answer(store, reply)
    })?;
    imports.quick("stop", |store, (number,): (u32,)| {
        if let Thing::Actor(actor) = store.data().thing(number) {
            actor.stop();
        }
        Ok(())
    })?;
    imports.unrecorded("myself", |_, ()| Ok((MYSELF,)))
}

pub(super) fn link_handles(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.unrecorded("release", |store, (number,): (u32,)| match &mut store.data_mut().upkeep {
        Some(upkeep) => upkeep.count(number, -1),
        None => {
            store.data_mut().handles().release(number);
            Ok(())
        }
    })
}

pub(super) fn link_state(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.unrecorded("write", |store, (data,): (WasmList<u8>,)| {
        // The bytes are borrowed from the store, so the snapshot leaves the store while they are added.
        store.data_mut().upkeep()?;
        let mut upkeep = store.data_mut().upkeep.take().expect("it was just seen");
        let written = upkeep.write(data.as_le_slice(&*store));
        store.data_mut().upkeep = Some(upkeep);
        written
    })?;
    imports.unrecorded("seen", |store, (kind, address, length, at): (u32, u32, u32, u32)| {
        Ok((store.data_mut().upkeep()?.seen((kind, address, length), at)?,))
    })?;
    imports.unrecorded("seen-part", |store, (address, room, at, offset, length): (u32, u32, u32, u32, u32)| {
        Ok((store.data_mut().upkeep()?.seen_part(address, room, at, offset, length)?,))
    })?;
    imports.unrecorded("hold", |store, (number,): (u32,)| store.data_mut().upkeep()?.count(number, 1))?;
    imports.unrecorded("read", |store, (at, most): (u32, u32)| Ok((store.data_mut().upkeep()?.read(at, most),)))?;
    imports.unrecorded("remember", |store, (kind, at, words): (u32, u32, (u32, u32, u32))| {
        store.data_mut().upkeep()?.remember((kind, at), words)
    })?;
    imports.unrecorded("recall", |store, key: (u32, u32)| Ok((store.data_mut().upkeep()?.recall(key),)))
}

/// The actor with that number if it is still there, and whether that handler's message can hold handles.
fn addressee(state: &State, number: u32, handler: usize) -> Result<Option<(Arc<Actor>, bool)>, Stop> {
    let Thing::Actor(actor) = state.thing(number) else { return Ok(None) };
    // An actor that ended before a reload is of a kind that may be gone.
    let Some(kind) = actor.kind_in(&state.version) else { return Ok(None) };
    let handles = kind.handles.get(handler).ok_or_else(|| Stop::trap("a message for no handler"))?;
    Ok(Some((actor, handles.0)))
}

fn answer<T>(store: &mut Context, outcome: Result<T, Stop>) -> Result<(Result<T, wit::Fault>,), Stop> {
    Ok((match outcome {
        Ok(value) => Ok(value),
        Err(stop) => Err(met(store, stop)?),
    },))
}
