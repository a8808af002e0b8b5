//! Calls by name, with JSON for arguments and results.

use hanki_abi::wire::{self, Reader, WireError};
use hanki_abi::{Shape, json, wit};
use serde_json::Value;

use super::{Instance, Module};
use crate::code::Code;
use crate::error::Stop;
use crate::{JsonCallError, text};

/// JSON is wordier than the values that it stands for, so it may take this many times the memory limit.
const JSON_ROOM: usize = 4;

type Convert<T> = fn(&mut Reader, &Shape) -> Result<T, WireError>;

impl Module {
    /// Calls a function by its name, whose `!` is optional, with one JSON value for each argument.
    pub fn call_json(&self, name: &str, arguments: &[Value]) -> Result<Value, JsonCallError> {
        self.enter(|instance| call(instance, name, arguments, json::to_value))?
    }

    /// As [`call_json`](Self::call_json), but gives compact JSON text, which takes less time and memory.
    pub fn call_json_text(&self, name: &str, arguments: &[Value]) -> Result<String, JsonCallError<String>> {
        self.enter(|instance| call(instance, name, arguments, json::to_text))?
    }

    /// As [`call_json`](Self::call_json), without blocking the caller's thread.
    pub async fn call_json_async(&self, name: &str, arguments: Vec<Value>) -> Result<Value, JsonCallError> {
        let name = name.to_owned();
        self.enter_async(move |instance| call(instance, &name, &arguments, json::to_value)).await?
    }
}

/// The inner error is the caller's or a throw, and leaves the instance as it was.
fn call<T>(
    instance: &mut Instance,
    name: &str,
    values: &[Value],
    convert: Convert<T>,
) -> wasmtime::Result<Result<T, JsonCallError<T>>> {
    let version = instance.state().version.clone();
    let (file, code) = (version.compiled.name(), &version.compiled.code);
    let shown = |message: String| text::excerpt(&message, 4000);
    let function = match find(code, name) {
        Ok(function) => function,
        Err(why) => {
            return Ok(Err(JsonCallError::UnknownFunction(shown(format!("cannot call `{name}` in {file}: {why}")))));
        }
    };
    let signature = &code.functions[function].signature;
    let refused =
        |why: String| Ok(Err(JsonCallError::Arguments(shown(format!("cannot call `{signature}` in {file}: {why}")))));
    if values.len() != signature.params.len() {
        let wanted = signature.params.len();
        return refused(format!(
            "it takes {wanted} argument{}, not {}",
            if wanted == 1 { "" } else { "s" },
            values.len()
        ));
    }
    let room = instance.state().owner.room();
    let (mut arguments, mut failure) = (Vec::new(), None);
    for (number, (value, param)) in (1..).zip(values.iter().zip(&signature.params)) {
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
        if let Err(error) = json::to_wire(value, &param.shape, &mut default, &mut arguments) {
            return failure
                .map_or_else(|| refused(format!("argument {number} (`{}`) is wrong {error}", param.name)), Err);
        }
    }
    let reply = instance.call_function(function, &arguments)?;
    let read = |reader: &mut Reader| match &signature.throws {
        Some(thrown) if reader.tag(2)? == 1 => convert(reader, thrown).map(|thrown| Err(JsonCallError::Thrown(thrown))),
        _ => convert(reader, &signature.result).map(Ok),
    };
    Ok(Reader::new(&reply, room.saturating_mul(JSON_ROOM)).whole(read).map_err(Stop::from)?)
}

fn find(code: &Code, name: &str) -> Result<usize, String> {
    let callable = || code.functions.iter().enumerate().filter(|(_, function)| function.is_callable());
    let named = |is_it: &dyn Fn(&str) -> bool| {
        callable().find(|(_, function)| is_it(&function.signature.name)).map(|(at, _)| at)
    };
    let is_near = |other: &str| wit::name(other) == wit::name(name);
    let found = named(&|other| other == name).or_else(|| named(&|other| other.strip_suffix('!') == Some(name)));
    found.or_else(|| named(&is_near)).ok_or_else(|| match code.unexported.iter().find(|hidden| is_near(&hidden.name)) {
        Some(hidden) => format!("it cannot be called from outside, because {}", hidden.reason),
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
