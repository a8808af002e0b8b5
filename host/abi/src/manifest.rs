//! What a compiled module says about itself. The host trusts none of it for safety.

use serde::{Deserialize, Serialize};

use crate::{Constant, Effects, Interface, ModuleSettings, Picture, Requirement, Signature};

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
    pub constants: Vec<Constant>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unexported: Vec<Unexported>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Requirement>,
    #[serde(default, skip_serializing_if = "ModuleSettings::is_default")]
    pub modules: ModuleSettings,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub externs: Vec<Interface>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub actors: Vec<crate::actor::Actor>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub main: Option<Program>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<Test>,
    /// Only in a hackable build.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hackable: Option<Picture>,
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

/// A `pub` function or constant that cannot be in a module interface, kept so that a mismatch can say why.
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

/// Why the bytes of a manifest section are not a manifest that this host can use.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ManifestError {
    #[error("it was built for ABI {0}, and this is ABI {ABI_VERSION}")]
    Abi(u64),
    #[error("{0}")]
    Malformed(String),
}

impl Manifest {
    /// The most that a manifest section may hold.
    const MAX_BYTES: usize = 32 << 20;

    /// Reads a section that anyone may have written.
    pub fn from_bytes(section: &[u8]) -> Result<Manifest, ManifestError> {
        /// All that the manifests of every ABI have in common.
        #[derive(Deserialize)]
        struct Versioned {
            abi: u64,
        }
        if section.len() > Self::MAX_BYTES {
            return Err(ManifestError::Malformed(format!("it is larger than {} MiB", Self::MAX_BYTES >> 20)));
        }
        let parsed = serde_json::from_slice::<Manifest>(section);
        let abi = parsed.as_ref().map(|manifest| manifest.abi.into());
        let abi = abi.or_else(|_| serde_json::from_slice::<Versioned>(section).map(|versioned| versioned.abi));
        if let Some(other) = abi.ok().filter(|&abi| abi != u64::from(ABI_VERSION)) {
            return Err(ManifestError::Abi(other));
        }
        let manifest = parsed.map_err(|error| ManifestError::Malformed(error.to_string()))?;
        if manifest.target != TARGET {
            return Err(ManifestError::Malformed(format!("its target is `{}`, not `{TARGET}`", manifest.target)));
        }
        manifest.check().map_err(ManifestError::Malformed)?;
        Ok(manifest)
    }

    /// Its functions and constants alone, which is all that `require!` needs of it.
    pub fn members(self) -> Manifest {
        let (requires, modules, externs, actors, main, tests, hackable) = Default::default();
        Manifest { requires, modules, externs, actors, main, tests, hackable, ..self }
    }

    fn check(&self) -> Result<(), String> {
        let externs = self.externs.iter().flat_map(|interface| &interface.methods).map(|method| &method.signature);
        let required = self.requires.iter().flat_map(|requirement| &requirement.functions);
        let mut signatures = self.exports.iter().map(|export| &export.signature).chain(externs).chain(required);
        signatures.try_for_each(Signature::check)?;
        let mut constants = self.requires.iter().flat_map(|of| &of.constants).chain(&self.constants);
        constants.try_for_each(|constant| constant.signature().check())?;
        self.actors.iter().try_for_each(crate::actor::Actor::check)?;
        self.hackable.iter().flat_map(|picture| &picture.required).try_for_each(|required| required.check())
    }
}
