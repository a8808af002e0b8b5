//! Gives a component the imports that it really has, and no others.

use hanki_abi::component::{Function, Item};
use hanki_abi::wire::Reader;
use hanki_abi::wit::{camel_name, is_built_in};
use hanki_abi::{Interface, Method};
use wasmtime::StoreContextMut;
use wasmtime::component::{Component, InstancePre, Linker, LinkerInstance};

use super::{State, call_extern, values};
use crate::code::Need;
use crate::error::Stop;
use crate::{sys, text, wasi};

/// `typed` are the imports that are not built in. They are externs, and are added to `externs`.
pub(crate) fn link(
    component: &Component,
    typed: Vec<Item>,
    externs: &mut Vec<Need>,
) -> Result<InstancePre<State>, String> {
    let unmet = |error: wasmtime::Error| text::excerpt(&format!("an import is not met: {error:#}"), 2000);
    let (mut linker, component_type) = (Linker::new(component.engine()), component.component_type());
    let imports = || component_type.imports(component.engine()).map(|(name, _)| name);
    linker.allow_shadowing(true);
    if imports().any(|name| name.starts_with("wasi:")) {
        wasi::link(&mut linker).map_err(unmet)?;
    }
    imports().filter(|name| is_built_in(name)).try_for_each(|name| sys::link(&mut linker, name)).map_err(unmet)?;
    for item in typed {
        let (into, name) = match item.is_function {
            true => (linker.root(), String::new()),
            false => (linker.instance(&item.name).map_err(unmet)?, camel_name(item.short_name())),
        };
        link_extern(into, name, item.functions, externs).map_err(unmet)?;
    }
    linker.instantiate_pre(component).map_err(unmet)
}

fn link_extern(
    mut into: LinkerInstance<State>,
    name: String,
    functions: Vec<Function>,
    externs: &mut Vec<Need>,
) -> wasmtime::Result<()> {
    let (position, mut methods) = (externs.len(), Vec::new());
    for (method, Function { name, signature, odd_type }) in functions.into_iter().enumerate() {
        match (signature, odd_type) {
            (Ok(signature), None) => methods.push(Method { signature, has_default: false }),
            (Ok(_), Some(odd)) => wasmtime::bail!("`{name}` has the WIT type `{odd}`, which Hanki does not have"),
            (Err(reason), _) => wasmtime::bail!("`{name}` cannot be provided, because {reason}"),
        }
        into.func_new(&name, move |mut store, ty, params, results| {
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
