//! Standing for an import and its arguments with one number, so that a replay can be checked against the journal.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::FixedState;
use wasmtime::component::{WasmList, WasmStr};

use super::Context;
use super::wit::{modules, net};

/// The arguments of an import.
pub(crate) trait Arguments {
    fn feed(&self, store: &Context, hasher: &mut impl Hasher);
}

pub(super) fn of(import: u64, arguments: &impl Arguments, store: &Context) -> u64 {
    let mut hasher = FixedState::with_seed(import).build_hasher();
    hasher.write_u64(import);
    arguments.feed(store, &mut hasher);
    hasher.finish()
}

pub(super) fn of_name(interface: &str, function: &str) -> u64 {
    FixedState::default().hash_one((interface, function))
}

macro_rules! feed {
    ($($type:ty: |$value:pat_param, $store:pat_param| $hashed:expr;)*) => {$(
        impl Arguments for $type {
            fn feed(&self, $store: &Context, hasher: &mut impl Hasher) {
                let $value = self;
                $hashed.hash(hasher);
            }
        }
    )*};
}

feed! {
    (): |unit, _| unit;
    bool: |flag, _| flag;
    u32: |number, _| number;
    Option<u32>: |number, _| number;
    i64: |number, _| number;
    usize: |number, _| number;
    String: |text, _| text;
    Vec<u8>: |bytes, _| bytes;
    WasmStr: |text, store| text.to_str(store).ok();
    WasmList<u8>: |bytes, store| bytes.as_le_slice(store);
    net::Request: |net::Request { url, method, headers, body }, _| (url, method, headers, body);
    Option<modules::LoadOptions>: |options, _| options.as_ref().map(|o| (&o.read, &o.write, &o.net, &o.env, o.timeout_ms));
}

macro_rules! tuples {
    ($(($($part:ident $at:tt)*))*) => {$(
        impl<$($part: Arguments),*> Arguments for ($($part,)*) {
            fn feed(&self, store: &Context, hasher: &mut impl Hasher) {
                $(self.$at.feed(store, hasher);)*
            }
        }
    )*};
}

tuples!((A 0)(A 0 B 1)(A 0 B 1 C 2)(A 0 B 1 C 2 D 3));
