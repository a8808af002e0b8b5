//! Calls by name, with JSON for arguments and results.

use std::sync::Arc;

use hanki_abi::wire::{self, Reader, WireError};
use hanki_abi::{Shape, json, wit};
use serde_json::Value;

use super::{Instance, Module};
use crate::actors::Actor;
use crate::error::Stop;
use crate::{Compiled, JsonCallError, text};

/// JSON is wordier than the values that it stands for, so it may take this many times the memory limit.
const JSON_ROOM: usize = 4;

type Convert<T> = fn(&mut Reader, &Shape) -> Result<T, WireError>;

impl Module {
    /// Calls a function by its name, whose `!` is optional, with one JSON value for each argument.
    pub fn call_json(&self, name: &str, arguments: &[Value]) -> Result<Value, JsonCallError> {
        self.call_by_name(name, arguments, json::to_value)
    }

    /// As [`call_json`](Self::call_json), but gives compact JSON text, which takes less time and memory.
    pub fn call_json_text(&self, name: &str, arguments: &[Value]) -> Result<String, JsonCallError<String>> {
        self.call_by_name(name, arguments, json::to_text)
    }

    /// As [`call_json`](Self::call_json), without blocking the caller's thread.
    pub async fn call_json_async(&self, name: &str, arguments: Vec<Value>) -> Result<Value, JsonCallError> {
        let (message, name) = (self.message_for(name), name.to_owned());
        let size = if message.is_some() { size_of_json(&arguments) } else { 0 };
        let call = move |instance: &mut Instance| call(instance, &name, &arguments, json::to_value);
        match message {
            Some((root, handler)) => self.message_async(root, &handler, size, call).await?,
            None => self.enter_async(call).await?,
        }
    }

    /// Sends a message by name, and waits only for room in the mailbox. Its answer is dropped, and a fault goes to the
    /// plugin's console. A function has no mailbox, so it is called at once.
    pub fn send_json(&self, name: &str, arguments: &[Value]) -> Result<(), JsonCallError> {
        let Some((root, handler)) = self.message_for(name) else { return self.call_json(name, arguments).map(drop) };
        let version = self.version().ok_or(JsonCallError::Released)?;
        // Only the actor can work out a default, so here the arguments are just checked.
        encode(&version.compiled, name, arguments, &mut |_, _, _| true)?;
        let (size, name, arguments) = (size_of_json(arguments), name.to_owned(), arguments.to_vec());
        let call = move |instance: &mut Instance| call(instance, &name, &arguments, |reader, shape| reader.skip(shape));
        Ok(root.send(self.letter(root, &handler, size, None, None, call)?)?)
    }

    fn call_by_name<T>(&self, name: &str, arguments: &[Value], convert: Convert<T>) -> Result<T, JsonCallError<T>> {
        let call = |instance: &mut Instance| call(instance, name, arguments, convert);
        match self.message_for(name) {
            Some((root, _)) => root.call(call)?,
            None => self.enter(call)?,
        }
    }

    /// The actor and its handler's own name, if a call of that name is a message.
    fn message_for(&self, name: &str) -> Option<(&Arc<Actor>, String)> {
        let (root, version) = (self.0.root.as_ref()?, self.version()?);
        let Compiled { code, .. } = &version.compiled;
        let function = find(&version.compiled, name).ok().map(|at| &code.functions[at]);
        let is_message = !code.is_hanki || function?.actor.is_some();
        is_message.then(|| (root, function.map_or(name, |function| &function.signature.name).to_owned()))
    }
}

/// The inner error is the caller's or a throw, and leaves the instance as it was.
pub(crate) fn call<T>(
    instance: &mut Instance,
    name: &str,
    values: &[Value],
    convert: Convert<T>,
) -> wasmtime::Result<Result<T, JsonCallError<T>>> {
    let (version, room, mut failure) = (instance.state().version.clone(), instance.state().owner.room(), None);
    let mut default = |entry, shape: &Shape, out: &mut Vec<u8>| {
        let append = |reply: &[u8]| {
            wire::validate(reply, [shape])
                .and_then(|()| Reader::new(&[], room).charge(out.len() + reply.len()))
                .map_err(Stop::from)?;
            out.extend_from_slice(reply);
            Ok(())
        };
        failure = instance.call_entry(entry, &[]).and_then(append).err();
        failure.is_none()
    };
    let (function, arguments) = match encode(&version.compiled, name, values, &mut default) {
        Ok(encoded) => encoded,
        Err(error) => return failure.map_or(Ok(Err(error)), Err),
    };
    let signature = &version.compiled.code.functions[function].signature;
    let reply = instance.call_function(function, &arguments)?;
    let read = |reader: &mut Reader| match &signature.throws {
        Some(thrown) if reader.tag(2)? == 1 => convert(reader, thrown).map(|thrown| Err(JsonCallError::Thrown(thrown))),
        _ => convert(reader, &signature.result).map(Ok),
    };
    Ok(Reader::new(&reply, room.saturating_mul(JSON_ROOM)).whole(read).map_err(Stop::from)?)
}

/// The function of that name, and its arguments in wire form.
fn encode<T>(
    compiled: &Compiled,
    name: &str,
    values: &[Value],
    default: &mut json::Defaults,
) -> Result<(usize, Vec<u8>), JsonCallError<T>> {
    let (file, shown) = (compiled.name(), |message: String| text::excerpt(&message, 4000));
    let unknown = |why| JsonCallError::UnknownFunction(shown(format!("cannot call `{name}` in {file}: {why}")));
    let function = find(compiled, name).map_err(unknown)?;
    let signature = &compiled.code.functions[function].signature;
    let refused = |why: String| JsonCallError::Arguments(shown(format!("cannot call `{signature}` in {file}: {why}")));
    let (wanted, mut arguments) = (signature.params.len(), Vec::new());
    if values.len() != wanted {
        return Err(refused(format!(
            "it takes {wanted} argument{}, not {}",
            if wanted == 1 { "" } else { "s" },
            values.len()
        )));
    }
    for (number, (value, param)) in (1..).zip(values.iter().zip(&signature.params)) {
        json::to_wire(value, &param.shape, default, &mut arguments)
            .map_err(|error| refused(format!("argument {number} (`{}`) is wrong {error}", param.name)))?;
    }
    Ok((function, arguments))
}

/// About what the values take while they wait in a mailbox.
fn size_of_json<'a>(values: impl IntoIterator<Item = &'a Value>) -> usize {
    let inner = |value: &Value| match value {
        Value::String(text) => text.len(),
        Value::Array(items) => size_of_json(items),
        Value::Object(fields) => size_of_json(fields.values()) + fields.keys().map(String::len).sum::<usize>(),
        _ => 0,
    };
    values.into_iter().map(|value| size_of::<Value>() + inner(value)).sum()
}

pub(super) fn find(Compiled { code, bound, .. }: &Compiled, name: &str) -> Result<usize, String> {
    let callable = || code.callable(bound.actor.flatten());
    let named = |is_it: &dyn Fn(&str) -> bool| {
        callable().find(|(_, function)| is_it(&function.signature.name)).map(|(at, _)| at)
    };
    let is_near = |other: &str| wit::name(other) == wit::name(name);
    let found = named(&|other| other == name).or_else(|| named(&|other| other.strip_suffix('!') == Some(name)));
    found.or_else(|| named(&is_near)).ok_or_else(|| match code.unexported.iter().find(|hidden| is_near(&hidden.name)) {
        Some(hidden) => format!("it cannot be called from outside, because {}", hidden.reason),
        None if !bound.has_contract()
            && code.functions.iter().any(|it| it.actor.is_some() && is_near(&it.signature.name)) =>
        {
            "it is a handler, but the module has more than one `pub actor`, so none is its own".into()
        }
        None if code.functions.iter().any(|function| is_near(&function.signature.name)) => {
            "it is not in the interface that the module was loaded against".into()
        }
        None if code.functions.is_empty() => "there is no `pub` function of that name".into(),
        None => {
            let names: Vec<&str> = code.functions.iter().map(|function| &*function.signature.name).collect();
            format!("there is no `pub` function of that name; the module has {}", names.join(", "))
        }
    })
}
