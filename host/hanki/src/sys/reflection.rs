//! `hanki:plugin/reflection`: a guest looking into its own program, or into a module that it loaded.

use hanki_abi::actor::Layout;
use hanki_compiler::hack::Asked;
use wasmtime::component::WasmList;

use super::modules::met;
use super::wit::plugin::hanki::plugin::reflection as wit;
use super::{Context, Imports};
use crate::actors::{Parcel, Thing};
use crate::error::Stop;
use crate::module::State;
use crate::reflection::{Mirror, Refusal, running};
use crate::{ReflectError, call};

const LARGEST_LAYOUT: usize = 4 << 20;

pub(super) fn link(imports: &mut Imports) -> wasmtime::Result<()> {
    imports.slow("check", |store, (module,): (Option<u32>,)| answer(mirror(store.data(), module).map(drop)))?;
    imports.slow("find", |store, (name,): (String,)| {
        answer(
            mirror(store.data(), None)
                .and_then(|it| Ok(it.directory()?.named(&name).map_err(Refusal::Unknown)?.path.clone())),
        )
    })?;
    imports.slow("module-names", |store, ()| {
        answer(mirror(store.data(), None).and_then(|it| Ok(it.directory()?.names())))
    })?;
    imports.slow("bindings", |store, (module, path): (Option<u32>, String)| {
        answer(mirror(store.data(), module).and_then(|mirror| mirror.bindings(&path)))
    })?;
    imports.slow("eval", |store, (module, path, source, expected): (Option<u32>, String, String, String)| {
        let layout = Some(expected)
            .filter(|text| text.len() <= LARGEST_LAYOUT)
            .and_then(|text| serde_json::from_str::<Layout>(&text).ok());
        let layout = layout
            .filter(|layout| layout.check().is_ok())
            .ok_or_else(|| Stop::trap("the type to evaluate to is malformed"))?;
        answer(
            match mirror(store.data(), module).and_then(|mirror| mirror.eval(&path, &source, Asked::Value(&layout))) {
                Err(Refusal::Stopped(stop)) => Ok(Err(met(store, stop)?)),
                other => other.map(Ok),
            },
        )
    })?;
    imports.slow("set", |store, (module, path, name, source): (Option<u32>, String, String, String)| {
        answer(mirror(store.data(), module).and_then(|mirror| mirror.set(&path, &name, &source)))
    })?;
    imports.quick("changes", |store, ()| Ok((running::changes(&store.data().version),)))?;
    imports.slow(
        "call-replaced",
        |store, (hook, message, has_handles, replies_with_handles): (u32, WasmList<u8>, bool, bool)| {
            Ok((call_replaced(store, hook as usize, (message, has_handles), replies_with_handles)?,))
        },
    )
}

fn call_replaced(
    store: &mut Context,
    hook: usize,
    (message, has_handles): (WasmList<u8>, bool),
    replies_with_handles: bool,
) -> Result<Option<Vec<u8>>, Stop> {
    let message = Parcel::new(store.data().export(message.as_le_slice(&*store), has_handles)?);
    let Some(Parcel { bytes, things }) = running::call(store.data_mut(), hook, &message, replies_with_handles)? else {
        return Ok(None);
    };
    Ok(Some(store.data_mut().import(bytes, &things)?.into_owned()))
}

/// A number for a module is good only in the table of a program that loaded it.
fn mirror(state: &State, module: Option<u32>) -> Result<Mirror, Refusal> {
    match module.map(|number| state.thing(number)) {
        None => Mirror::of_running(state),
        Some(Thing::Module(loaded)) => Mirror::of(&loaded.module),
        Some(_) => Err(Refusal::unloaded()),
    }
}

fn answer<T>(outcome: Result<T, Refusal>) -> Result<(Result<T, wit::ReflectError>,), Stop> {
    call::check()?;
    Ok((match outcome.map_err(ReflectError::from) {
        Ok(value) => Ok(value),
        Err(ReflectError::NotHackable) => Err(wit::ReflectError::NotHackable),
        Err(ReflectError::Unknown(why)) => Err(wit::ReflectError::Unknown(why)),
        Err(other) => Err(wit::ReflectError::Invalid(other.to_string())),
    },))
}
