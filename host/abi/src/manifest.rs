//! What a compiled module says about itself. The host trusts none of it for safety.

use serde::{Deserialize, Serialize};

use crate::{Effects, Interface, Signature};

/// The component's custom section that holds the manifest, as JSON.
pub const MANIFEST_SECTION: &str = "hanki.meta.v1";
/// Raised when a built component would no longer work with `wit/` or the wire form.
pub const ABI_VERSION: u32 = 1;
pub const TARGET: &str = "wasm32-component";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub abi: u32,
    pub target: String,
    pub exports: Vec<Export>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unexported: Vec<Unexported>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub externs: Vec<Interface>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub main: Option<Program>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<Test>,
}

/// A `pub` function. It has a typed export, a wire entry, or both.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Export {
    pub signature: Signature,
    /// The name of its typed export in the component.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub typed: Option<String>,
    /// Its number for `hanki:plugin/calls`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<u32>,
}

/// A `pub` function that cannot be in a module interface, kept so that a mismatch can say why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unexported {
    pub name: String,
    /// Completes "it cannot be called from outside, because …".
    pub reason: String,
}

/// `main!`. Its entry takes nothing and replies with a `Result<(), string>`; the error describes an uncaught throw.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub entry: u32,
    pub effects: Effects,
}

/// A `test` block or a doctest. Its entry is like that of [`Program`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Test {
    pub name: String,
    pub file: String,
    pub line: u32,
    pub entry: u32,
}
