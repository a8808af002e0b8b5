//! What Hanki's compiler and its host agree on. It knows neither of them, nor Wasmtime.

pub mod actor;
mod binary;
pub mod component;
pub mod describe;
pub mod direct;
mod display;
pub mod errors;
#[cfg(test)]
mod examples;
mod interface;
pub mod json;
mod manifest;
mod matching;
mod picture;
mod required;
mod sections;
mod shape;
mod spelling;
pub mod trace;
pub mod wire;
pub mod wit;

pub use binary::{MAX_COMPONENT_BYTES, is_wasm};
pub use describe::Description;
pub use interface::{Effects, Interface, Method, Param, Signature};
pub use manifest::{ABI_VERSION, Export, MANIFEST_SECTION, Manifest, ManifestError, Program, TARGET, Test, Unexported};
pub use matching::{Fit, Mismatch};
pub use picture::{Binding, Hackable, Picture, Replacement};
pub use required::{Constant, ModuleSettings, Requirement, Resolve, Visibility};
pub use sections::Sections;
pub use shape::{Field, Integer, Shape, Variant};
