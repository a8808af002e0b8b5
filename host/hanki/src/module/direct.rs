//! Calls of methods that take and give only scalars, strings and bytes. These need no wire form.

use std::any::TypeId;

use hanki_abi::wire::to_string;
use wasmtime::component::{ComponentNamedList, Func, Lift, Lower, TypedFunc};

use super::inbox::Arguments;
use super::typed::with_arguments;
use super::{Instance, Module};
use crate::error::Stop;
use crate::{CallError, Data, Encode};

/// A type that is a parameter as it stands. It is named by its owned form.
pub trait Plain: 'static {
    type Lent<'a>: Lower + Encode + Copy;

    fn place(value: Self::Lent<'_>, arguments: &mut Arguments) -> wasmtime::Result<()>;
}

/// The parameters of a method, as a tuple of [`Plain`] types.
pub trait Params: 'static {
    type Lent<'a>: ComponentNamedList + Lower + Copy;

    fn write(params: Self::Lent<'_>, out: &mut Vec<u8>);

    fn place(params: Self::Lent<'_>, arguments: &mut Arguments) -> wasmtime::Result<()>;
}

/// A type that is a result as it stands.
pub trait Reply: Data + 'static {
    type Lifted: ComponentNamedList + Lift + 'static;

    fn unwrap(lifted: Self::Lifted) -> Self;

    /// `text` gives the bytes that the word stands for, if it stands for any.
    fn from_word<'a>(word: u64, text: impl FnOnce() -> wasmtime::Result<&'a [u8]>) -> wasmtime::Result<Self>;
}

/// How a method is called on one instance.
#[derive(Clone, Copy)]
pub(super) enum Way {
    Words(u32),
    /// The Rust types that it was checked against, and its typed export if they fit.
    Checked(TypeId, Option<Func>),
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
        Ok(self.enter_method(method, |instance| match instance.way::<P, R>(method) {
            Way::Words(export) => {
                let word = instance.call_with_words(export, |arguments| P::place(params, arguments))?;
                R::from_word(word, || instance.text(word)).map(Some)
            }
            Way::Checked(_, Some(function)) => {
                // SAFETY: `find_way` found this function to have these types, lifetimes aside.
                let function = unsafe { TypedFunc::new_unchecked(function) };
                Ok(Some(R::unwrap(instance.call(function, params)?)))
            }
            Way::Checked(_, None) => instance.call_indirect::<P, R>(method, params),
        })?)
    }
}

impl Instance {
    #[inline]
    fn way<P: Params, R: Reply>(&mut self, method: usize) -> Way {
        match self.ways.get(method) {
            Some(&Some(way @ Way::Words(_))) => way,
            Some(&Some(way @ Way::Checked(types, _))) if types == TypeId::of::<(P, R)>() => way,
            _ => self.find_way::<P, R>(method),
        }
    }

    #[cold]
    fn find_way<P: Params, R: Reply>(&mut self, method: usize) -> Way {
        let compiled = &self.state().version.compiled;
        let (methods, target) = (compiled.bound.targets.len(), compiled.bound.targets.get(method));
        let function = target.and_then(Option::as_ref).map(|target| &compiled.code.functions[target.function]);
        let (direct, typed) = function.map_or((None, None), |function| (function.direct, function.typed));
        let typed =
            self.function(typed).filter(|function| function.typed::<P::Lent<'_>, R::Lifted>(&self.store).is_ok());
        let way = direct.map_or(Way::Checked(TypeId::of::<(P, R)>(), typed), Way::Words);
        self.ways.resize(methods, None);
        self.ways.get_mut(method).into_iter().for_each(|kept| *kept = Some(way));
        way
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
    ($($owned:ty => $lent:ty: |$value:ident, $arguments:ident| $place:expr, |$word:pat_param, $text:pat_param| $read:expr;)*) => {$(
        impl Plain for $owned {
            type Lent<'a> = $lent;

            #[inline]
            fn place($value: Self::Lent<'_>, $arguments: &mut Arguments) -> wasmtime::Result<()> {
                $place
            }
        }

        impl Reply for $owned {
            type Lifted = ($owned,);

            #[inline]
            fn unwrap((value,): ($owned,)) -> $owned {
                value
            }

            #[inline]
            fn from_word<'a>($word: u64, $text: impl FnOnce() -> wasmtime::Result<&'a [u8]>) -> wasmtime::Result<Self> {
                Ok($read)
            }
        }
    )*};
}

macro_rules! integers {
    ($($integer:ty)*) => {
        plain!($($integer => $integer: |number, arguments| arguments.word(number as u64), |word, _| word as $integer;)*);
    };
}

integers!(i8 i16 i32 i64 u8 u16 u32 u64);

plain! {
    bool => bool: |flag, arguments| arguments.word(flag.into()), |word, _| word != 0;
    f32 => f32: |number, arguments| arguments.word(number.to_bits().into()), |word, _| f32::from_bits(word as u32);
    f64 => f64: |number, arguments| arguments.word(number.to_bits()), |word, _| f64::from_bits(word);
    Vec<u8> => &'a [u8]: |bytes, arguments| arguments.text(bytes), |_, text| text()?.into();
    String => &'a str: |text, arguments| arguments.text(text.as_bytes()), |_, text| to_string(text()?).map_err(Stop::from)?;
}

impl Reply for () {
    type Lifted = ();

    #[inline]
    fn unwrap((): ()) {}

    #[inline]
    fn from_word<'a>(_: u64, _: impl FnOnce() -> wasmtime::Result<&'a [u8]>) -> wasmtime::Result<()> {
        Ok(())
    }
}

macro_rules! params {
    ($(($($part:ident $at:tt)*))*) => {$(
        impl<$($part: Plain),*> Params for ($($part,)*) {
            type Lent<'a> = ($($part::Lent<'a>,)*);

            fn write(_params: Self::Lent<'_>, _out: &mut Vec<u8>) {
                $(_params.$at.write(_out);)*
            }

            #[inline]
            fn place(_params: Self::Lent<'_>, _arguments: &mut Arguments) -> wasmtime::Result<()> {
                $($part::place(_params.$at, _arguments)?;)*
                Ok(())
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
