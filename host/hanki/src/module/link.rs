//! Gives a component the imports that it really has, and no others.

use hanki_abi::wire::Reader;
use hanki_abi::wit::{is_built_in, short_name};
use hanki_abi::{Interface, Method};
use wasmtime::StoreContextMut;
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, InstancePre, Linker, LinkerInstance};

use super::{State, call_extern, values};
use crate::code::{Need, camel_name, signature};
use crate::error::Stop;
use crate::{sys, text, wasi};

/// How many parts the types of all of a component's typed imports may have.
const MOST_PARTS: usize = 100_000;

/// Typed imports that are not built in are externs, and are added to `externs`.
pub(crate) fn link(
    component: &Component,
    imports: &[(&str, ComponentItem)],
    externs: &mut Vec<Need>,
) -> Result<InstancePre<State>, String> {
    let unmet = |error: wasmtime::Error| text::excerpt(&format!("an import is not met: {error:#}"), 2000);
    let mut linker = Linker::new(component.engine());
    linker.allow_shadowing(true);
    if imports.iter().any(|(name, _)| name.starts_with("wasi:")) {
        wasi::link(&mut linker).map_err(unmet)?;
    }
    let mut parts = MOST_PARTS;
    for (name, item) in imports {
        match item {
            _ if is_built_in(name) => sys::link(&mut linker, name),
            ComponentItem::ComponentFunc(function) => {
                link_extern(linker.root(), String::new(), vec![(name, function.clone())], externs, &mut parts)
            }
            ComponentItem::ComponentInstance(instance) => {
                let functions = instance.exports(component.engine()).filter_map(|(name, item)| match item.ty {
                    ComponentItem::ComponentFunc(function) => Some((name, function)),
                    _ => None,
                });
                let short = short_name(name);
                linker
                    .instance(name)
                    .and_then(|into| link_extern(into, camel_name(short), functions.collect(), externs, &mut parts))
            }
            _ => Ok(()),
        }
        .map_err(unmet)?;
    }
    linker.instantiate_pre(component).map_err(unmet)
}

fn link_extern(
    mut into: LinkerInstance<State>,
    name: String,
    functions: Vec<(&str, ComponentFunc)>,
    externs: &mut Vec<Need>,
    parts: &mut usize,
) -> wasmtime::Result<()> {
    let (position, mut methods) = (externs.len(), Vec::new());
    for (method, (function_name, function)) in functions.iter().enumerate() {
        match signature(function_name, function, parts) {
            Ok((signature, None)) => methods.push(Method { signature, has_default: false }),
            Ok((_, Some(odd))) => {
                wasmtime::bail!("`{function_name}` has the WIT type `{odd}`, which Hanki does not have")
            }
            Err(reason) => wasmtime::bail!("`{function_name}` cannot be provided, because {reason}"),
        }
        into.func_new(function_name, move |mut store, ty, params, results| {
            let mut arguments = Vec::new();
            params
                .iter()
                .zip(ty.params())
                .try_for_each(|(value, (_, ty))| values::write(value, &ty, &mut arguments))
                .map_err(Stop::from)?;
            // A typed import has no way to report a fault, so its caller faults with the same cause.
            let call = |store: &mut StoreContextMut<State>, (position, method, arguments): (_, _, Vec<u8>)| {
                call_extern(store.data(), position, method, &arguments)?
            };
            let reply = sys::import(&mut store, 0, true, (position, method, arguments), call)?;
            let reader = Reader::new(&reply, store.data().owner.room());
            if let Some(value) =
                reader.whole(|reader| values::read_optional(reader, ty.results().next())).map_err(Stop::from)?
            {
                results[0] = value;
            }
            Ok(())
        })?;
    }
    if !methods.is_empty() {
        externs.push(Need { interface: Interface { name, methods }, is_from_wit: true });
    }
    Ok(())
}
