//! Calls of a method by its position, with arguments and replies in wire form.

use std::borrow::Cow;
use std::cell::Cell;
use std::sync::Arc;

use hanki_abi::wire::{self, Reader};
use hanki_abi::{Fit, Interface};

use super::{Instance, Module, values};
use crate::code::Wanted;
use crate::error::Stop;
use crate::{CallError, Data};

/// The most that a thread keeps of its buffer for arguments, and an instance of its buffer for replies.
const KEPT_BYTES: usize = 256 << 10;

thread_local! {
    static ARGUMENTS: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Module {
    /// Calls a method from Rust. `None` if the module left it out, so that its default is due.
    #[doc(hidden)]
    #[inline]
    pub fn __call<R: Data, E>(
        &self,
        method: usize,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Option<R>, CallError<E>> {
        Ok(with_arguments(write, |arguments| {
            self.enter_method(method, |instance| instance.call_reading(method, arguments))
        })?)
    }

    /// Calls a method for another guest. The arguments have to be valid, and the reply is.
    ///
    /// `interface` is the one that `method` is a position in: an untyped module may since have been reloaded with another.
    pub(crate) fn call_for_guest(
        &self,
        interface: &Arc<Interface>,
        method: usize,
        arguments: &[u8],
    ) -> Result<Option<Vec<u8>>, Stop> {
        let call = |instance: &mut Instance| {
            let bound = &instance.state().version.compiled.bound;
            if !Arc::ptr_eq(&bound.interface, interface) && bound.interface != *interface {
                return Ok(Err(Stop::Released));
            }
            let reply = instance.call_method(method, arguments)?.map(Cow::into_owned);
            if let (Some(reply), Some(Some(target))) =
                (&reply, instance.state().version.compiled.bound.targets.get(method))
            {
                wire::validate(&reply[target.fit.prefix().len()..], [&target.reply]).map_err(Stop::from)?;
            }
            Ok(Ok(reply))
        };
        // An untyped module's methods may move in a reload.
        match (&self.0.root, &self.0.wanted) {
            (Some(root), Wanted::Functions(_)) if self.version().is_some_and(|now| now.compiled.is_message(method)) => {
                root.call(call)
            }
            (_, Wanted::Functions(_)) => self.enter(call),
            _ => self.enter_method(method, call),
        }?
    }
}

/// Lends out this thread's buffer, filled by `write`.
#[inline]
pub(crate) fn with_arguments<R>(write: impl FnOnce(&mut Vec<u8>), call: impl FnOnce(&[u8]) -> R) -> R {
    let mut arguments = ARGUMENTS.try_with(Cell::take).unwrap_or_default();
    arguments.clear();
    write(&mut arguments);
    let outcome = call(&arguments);
    if arguments.capacity() <= KEPT_BYTES {
        let _ = ARGUMENTS.try_with(|kept| kept.set(arguments));
    }
    outcome
}

impl Instance {
    #[inline]
    pub(super) fn call_reading<R: Data>(&mut self, method: usize, arguments: &[u8]) -> wasmtime::Result<Option<R>> {
        let room = self.state().owner.room();
        let Some(reply) = self.call_method(method, arguments)? else { return Ok(None) };
        Ok(Some(Reader::new(&reply, room).whole(R::read).map_err(Stop::from)?))
    }

    /// The unchecked reply of a method, or `None` if the module left it out.
    #[inline]
    fn call_method(&mut self, method: usize, arguments: &[u8]) -> wasmtime::Result<Option<Cow<'_, [u8]>>> {
        let Some(Some(target)) = self.state().version.compiled.bound.targets.get(method) else { return Ok(None) };
        let (function, fit) = (target.function, target.fit);
        let reply = self.call_function(function, arguments)?;
        Ok(Some(if fit == Fit::Exact { reply } else { [fit.prefix(), &reply].concat().into() }))
    }

    /// The unchecked reply of one of the code's functions, by whichever way in it has.
    #[inline]
    pub(crate) fn call_function(&mut self, position: usize, arguments: &[u8]) -> wasmtime::Result<Cow<'_, [u8]>> {
        let function = &self.state().version.compiled.code.functions[position];
        match (function.entry, function.direct, function.typed) {
            // A reload has made a handler of a function, or the reverse, since this call was routed.
            _ if function.actor != self.state().record.as_ref().and_then(|record| record.kind) => {
                Err(Stop::from(crate::Fault::Stopped).into())
            }
            (Some(entry), ..) => self.call_entry(entry, arguments).map(Cow::Borrowed),
            (None, Some(export), _) => self.call_direct_export(position, export, arguments),
            (None, None, typed) => {
                let function = self
                    .function(typed)
                    .ok_or_else(|| Stop::trap("the manifest names a function that the component lacks"))?;
                values::call(self, function, arguments).map(Cow::Owned)
            }
        }
    }

    /// A new buffer for each long reply would have the allocator give its pages back and fault them in again.
    fn call_direct_export(
        &mut self,
        position: usize,
        export: u32,
        arguments: &[u8],
    ) -> wasmtime::Result<Cow<'_, [u8]>> {
        let (version, mut reply) = (self.state().version.clone(), std::mem::take(&mut self.reply));
        reply.clear();
        self.call_with_wire_form(export, &version.compiled.code.functions[position].signature, arguments, &mut reply)?;
        if reply.capacity() > KEPT_BYTES {
            return Ok(Cow::Owned(reply));
        }
        self.reply = reply;
        Ok(Cow::Borrowed(&self.reply))
    }
}
