//! Rust values as plugins see them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use hanki_abi::wire::{Reader, WireError, to_string, write_bytes, write_count};
use hanki_abi::{Integer, Shape};

use crate::interface::deepest;

/// A value that can be handed to a plugin. Borrowed types, such as `&str` and `&[T]`, have only this half of [`Data`].
pub trait Encode {
    /// How deep its shape nests. Working this out is what refuses a recursive type, at compile time.
    const DEPTH: usize = 0;

    fn shape() -> Shape;

    /// Appends the [wire form](hanki_abi::wire).
    fn write(&self, out: &mut Vec<u8>);

    /// The shape of a list of these. This and the like let `u8` make its lists `bytes`.
    #[doc(hidden)]
    fn list_shape() -> Shape {
        Shape::List(Box::new(Self::shape()))
    }

    #[doc(hidden)]
    fn write_list(items: &[Self], out: &mut Vec<u8>)
    where
        Self: Sized,
    {
        write_all(items.iter(), out);
    }
}

/// A value that can pass to and from a plugin. Derive it with [`hanki::Data`](macro@crate::Data).
///
/// | Rust | Hanki |
/// |---|---|
/// | `bool`, `i8`…`u64`, `f32`, `f64`, `()`, tuples, `Option`, `Result` | the same; `i64` is `int` and `f64` is `float` |
/// | `isize`, `usize` | `int`, `u64` |
/// | `String`, `&str` | `string` |
/// | `Vec<u8>`, `&[u8]` | `bytes` |
/// | `Vec`, `VecDeque`, `&[T]` | `List` |
/// | `HashMap`, `BTreeMap`; `HashSet`, `BTreeSet` | `Map`; `Set`. A `Vec` of pairs matches a `Map` too, and keeps its order |
/// | `Box<T>`, `Arc<T>` | as `T` |
pub trait Data: Encode + Sized {
    /// Reads a value that a plugin wrote, and so may have written wrong.
    fn read(reader: &mut Reader) -> Result<Self, WireError>;

    #[doc(hidden)]
    fn read_list(reader: &mut Reader) -> Result<Vec<Self>, WireError> {
        let count = charged_count::<Self>(reader)?;
        let mut items = Vec::with_capacity(count);
        for _ in 0..count {
            items.push(Self::read(reader)?);
        }
        Ok(items)
    }
}

fn write_all<T: Encode>(items: impl ExactSizeIterator<Item = T>, out: &mut Vec<u8>) {
    write_count(items.len(), out);
    items.for_each(|item| item.write(out));
}

fn charged_count<T>(reader: &mut Reader) -> Result<usize, WireError> {
    let count = reader.count()?;
    reader.charge(count.saturating_mul(size_of::<T>()))?;
    Ok(count)
}

/// Implements [`Encode`]. The brackets hold generic parameters.
macro_rules! encode {
    ([$($generics:tt)*] $type:ty, $depth:expr, $shape:expr, |$value:ident, $out:ident| $write:expr) => {
        impl<$($generics)*> Encode for $type {
            const DEPTH: usize = $depth;

            fn shape() -> Shape {
                $shape
            }

            #[inline]
            fn write(&self, $out: &mut Vec<u8>) {
                let $value = self;
                $write
            }
        }
    };
}

/// Implements both traits. The generic parameters for writing come first, then those for reading.
macro_rules! data {
    ([$($writing:tt)*] [$($reading:tt)*] $type:ty, $depth:expr, $shape:expr,
     |$value:ident, $out:ident| $write:expr, |$reader:ident| $read:expr) => {
        encode!([$($writing)*] $type, $depth, $shape, |$value, $out| $write);

        impl<$($reading)*> Data for $type {
            #[inline]
            fn read($reader: &mut Reader) -> Result<Self, WireError> {
                $read
            }
        }
    };
}

macro_rules! numbers {
    ($($type:ty as $wire:ty: $shape:expr,)*) => {$(
        data!([] [] $type, 0, $shape, |number, out| out.extend_from_slice(&(*number as $wire).to_le_bytes()), |reader| {
            Ok(<$wire>::from_le_bytes(reader.array()?) as $type)
        });
    )*};
}

numbers! {
    i8 as i8: Shape::Integer(Integer::I8),
    i16 as i16: Shape::Integer(Integer::I16),
    i32 as i32: Shape::Integer(Integer::I32),
    i64 as i64: Shape::Integer(Integer::I64),
    isize as i64: Shape::Integer(Integer::I64),
    u16 as u16: Shape::Integer(Integer::U16),
    u32 as u32: Shape::Integer(Integer::U32),
    u64 as u64: Shape::Integer(Integer::U64),
    usize as u64: Shape::Integer(Integer::U64),
    f32 as f32: Shape::F32,
    f64 as f64: Shape::F64,
}

data!([] [] (), 0, Shape::Unit, |_unit, out| out.push(0), |reader| reader.unit());
data!([] [] bool, 0, Shape::Bool, |flag, out| out.push(u8::from(*flag)), |reader| reader.bool());
data!([] [] String, 0, Shape::String, |text, out| write_bytes(text.as_bytes(), out), |reader| to_string(reader.bytes()?));
data!([T: Encode] [T: Data] Vec<T>, T::DEPTH + 1, T::list_shape(), |items, out| T::write_list(items, out), |reader| T::read_list(reader));
data!([T: Encode] [T: Data] VecDeque<T>, T::DEPTH + 1, T::list_shape(), |items, out| write_all(items.iter(), out), |reader| {
    T::read_list(reader).map(VecDeque::from)
});

macro_rules! pointers {
    ($($pointer:ident)*) => {$(
        data!([T: Encode + ?Sized] [T: Data] $pointer<T>, T::DEPTH, T::shape(), |value, out| T::write(value, out), |reader| {
            reader.charge(size_of::<T>())?;
            T::read(reader).map($pointer::new)
        });
    )*};
}

pointers!(Box Arc);

macro_rules! collection {
    ([$($writing:tt)*] [$($reading:tt)*] $type:ty, $item:ty, $shape:expr) => {
        data!([$($writing)*] [$($reading)*] $type, <$item>::DEPTH + 1, $shape, |items, out| write_all(items.iter(), out), |reader| {
            (0..charged_count::<$item>(reader)?).map(|_| <$item>::read(reader)).collect()
        });
    };
}

collection!([T: Encode] [T: Data + Ord] BTreeSet<T>, T, Shape::Set(Box::new(T::shape())));
collection!([T: Encode, S] [T: Data + Eq + Hash, S: BuildHasher + Default] HashSet<T, S>, T, Shape::Set(Box::new(T::shape())));
collection!([K: Encode, V: Encode] [K: Data + Ord, V: Data] BTreeMap<K, V>, (K, V), map_shape::<K, V>());
collection!(
    [K: Encode, V: Encode, S] [K: Data + Eq + Hash, V: Data, S: BuildHasher + Default] HashMap<K, V, S>, (K, V),
    map_shape::<K, V>()
);

fn map_shape<K: Encode, V: Encode>() -> Shape {
    Shape::Map(Box::new(K::shape()), Box::new(V::shape()))
}

data!(
    [T: Encode] [T: Data] Option<T>, T::DEPTH + 1, Shape::Option(Box::new(T::shape())),
    |option, out| write_all(option.iter(), out),
    |reader| if reader.tag(2)? == 1 { T::read(reader).map(Some) } else { Ok(None) }
);

data!(
    [T: Encode, E: Encode] [T: Data, E: Data] Result<T, E>, deepest(&[T::DEPTH, E::DEPTH]) + 1,
    Shape::Result(Box::new(T::shape()), Box::new(E::shape())),
    |result, out| match result {
        Ok(value) => (0u32, value).write(out),
        Err(error) => (1u32, error).write(out),
    },
    |reader| if reader.tag(2)? == 0 { T::read(reader).map(Ok) } else { E::read(reader).map(Err) }
);

macro_rules! tuples {
    ($(($($part:ident $at:tt)*))*) => {$(
        data!(
            [$($part: Encode),*] [$($part: Data),*] ($($part,)*), deepest(&[$($part::DEPTH),*]) + 1,
            Shape::Tuple(vec![$($part::shape()),*]),
            |tuple, out| { $(tuple.$at.write(out);)* },
            |reader| Ok(($($part::read(reader)?,)*))
        );
    )*};
}

tuples! {
    (A 0)
    (A 0 B 1)
    (A 0 B 1 C 2)
    (A 0 B 1 C 2 D 3)
    (A 0 B 1 C 2 D 3 E 4)
    (A 0 B 1 C 2 D 3 E 4 F 5)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6)
    (A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7)
}

impl Encode for u8 {
    fn shape() -> Shape {
        Shape::Integer(Integer::U8)
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        out.push(*self);
    }

    fn list_shape() -> Shape {
        Shape::Bytes
    }

    fn write_list(items: &[u8], out: &mut Vec<u8>) {
        write_bytes(items, out);
    }
}

impl Data for u8 {
    #[inline]
    fn read(reader: &mut Reader) -> Result<u8, WireError> {
        reader.array().map(|[byte]| byte)
    }

    fn read_list(reader: &mut Reader) -> Result<Vec<u8>, WireError> {
        reader.bytes().map(Vec::from)
    }
}

encode!([] str, 0, Shape::String, |text, out| write_bytes(text.as_bytes(), out));
encode!([T: Encode] [T], T::DEPTH + 1, T::list_shape(), |items, out| T::write_list(items, out));
encode!([T: Encode + ?Sized] &T, T::DEPTH, T::shape(), |value, out| T::write(value, out));
