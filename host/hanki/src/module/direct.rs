//! Calls of methods that take and give only scalars, strings and bytes. These go straight through the typed export.

use std::any::TypeId;

use wasmtime::component::{ComponentNamedList, Func, Lift, Lower, TypedFunc};

use super::typed::with_arguments;
use super::{Instance, Module};
use crate::{CallError, Data, Encode};

/// A type that is a parameter as it stands. It is named by its owned form.
pub trait Plain: 'static {
    type Lent<'a>: Lower + Encode + Copy;
}

/// The parameters of a method, as a tuple of [`Plain`] types.
pub trait Params: 'static {
    type Lent<'a>: ComponentNamedList + Lower + Copy;

    fn write(params: Self::Lent<'_>, out: &mut Vec<u8>);
}

/// A type that is a result as it stands.
pub trait Reply: Data + 'static {
    type Lifted: ComponentNamedList + Lift + 'static;

    fn unwrap(lifted: Self::Lifted) -> Self;
}

impl Module {
    /// As `__call`.
    #[doc(hidden)]
    #[inline]
    pub fn __call_direct<P: Params, R: Reply, E>(
        &self,
        method: usize,
        params: P::Lent<'_>,
    ) -> Result<Option<R>, CallError<E>> {
        Ok(self.enter_method(method, |instance| {
            let function = match instance.direct.get(method) {
                Some(Some((checked, function))) if *checked == TypeId::of::<(P, R)>() => *function,
                _ => instance.check_direct::<P, R>(method),
            };
            match function {
                Some(function) => {
                    // SAFETY: `check_direct` found this function to have these types, lifetimes aside.
                    let function = unsafe { TypedFunc::new_unchecked(function) };
                    Ok(Some(R::unwrap(instance.call(function, params)?)))
                }
                None => instance.call_indirect::<P, R>(method, params),
            }
        })?)
    }
}

impl Instance {
    #[cold]
    fn check_direct<P: Params, R: Reply>(&mut self, method: usize) -> Option<Func> {
        let compiled = &self.state().version.compiled;
        let methods = compiled.bound.targets.len();
        let typed = compiled
            .bound
            .targets
            .get(method)?
            .as_ref()
            .and_then(|target| compiled.code.functions[target.function].typed);
        let function =
            self.function(typed).filter(|function| function.typed::<P::Lent<'_>, R::Lifted>(&self.store).is_ok());
        self.direct.resize(methods, None);
        self.direct[method] = Some((TypeId::of::<(P, R)>(), function));
        function
    }

    /// Handlers come this way too. It stays out of line so that the way above is short.
    #[inline(never)]
    fn call_indirect<P: Params, R: Reply>(
        &mut self,
        method: usize,
        params: P::Lent<'_>,
    ) -> wasmtime::Result<Option<R>> {
        with_arguments(|out| P::write(params, out), |arguments| self.call_reading(method, arguments))
    }
}

macro_rules! plain {
    ($($owned:ty => $lent:ty,)*) => {$(
        impl Plain for $owned {
            type Lent<'a> = $lent;
        }

        impl Reply for $owned {
            type Lifted = ($owned,);

            #[inline]
            fn unwrap((value,): ($owned,)) -> $owned {
                value
            }
        }
    )*};
}

plain! {
    bool => bool, i8 => i8, i16 => i16, i32 => i32, i64 => i64, u8 => u8, u16 => u16, u32 => u32, u64 => u64,
    f32 => f32, f64 => f64, String => &'a str, Vec<u8> => &'a [u8],
}

impl Reply for () {
    type Lifted = ();

    #[inline]
    fn unwrap((): ()) {}
}

macro_rules! params {
    ($(($($part:ident $at:tt)*))*) => {$(
        impl<$($part: Plain),*> Params for ($($part,)*) {
            type Lent<'a> = ($($part::Lent<'a>,)*);

            fn write(_params: Self::Lent<'_>, _out: &mut Vec<u8>) {
                $(_params.$at.write(_out);)*
            }
        }
    )*};
}

params! {
    ()
    (A 0)
    (A 0 B 1)
    (A 0 B 1 C 2)
    (A 0 B 1 C 2 D 3)
    (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5)
}
