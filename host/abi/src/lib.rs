//! What Hanki's compiler and its host agree on. It knows neither of them, nor Wasmtime.

mod display;
#[cfg(test)]
mod examples;
mod interface;
mod manifest;
mod shape;
pub mod trace;
pub mod wire;
pub mod wit;

pub use interface::{Effects, Interface, Method, Param, Signature};
pub use manifest::{ABI_VERSION, Export, MANIFEST_SECTION, Manifest, Program, TARGET, Test, Unexported};
pub use shape::{Field, Integer, Shape, Variant};
