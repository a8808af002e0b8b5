//! What a manifest says of `require!`: the constants that a module offers, and the modules that a program counts on.

use serde::{Deserialize, Serialize};

use crate::{Effects, Shape, Signature};

/// A `pub const` of plain data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Constant {
    pub name: String,
    pub shape: Shape,
    /// The wire entry that takes nothing and replies with its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<u32>,
}

/// A module that a source file requires, as it was when that file was compiled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requirement {
    /// As it is written.
    pub path: String,
    /// The source file that names it.
    pub origin: String,
    pub functions: Vec<Signature>,
    pub constants: Vec<Constant>,
    /// Those of the functions that the program uses, which decide the grants that the module is handed.
    pub effects: Effects,
}

/// The `[modules]` table of `hanki.toml`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModuleSettings {
    /// Relative to the entry file.
    pub search_paths: Vec<String>,
    pub resolve: Resolve,
    pub visibility: Visibility,
}

/// When a required module is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resolve {
    /// On the first use of a member.
    #[default]
    Lazy,
    /// At the `require!`, where every member is checked.
    Now,
}

/// Whether a required module meets the `extern`s of modules loaded later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Visibility {
    #[default]
    Local,
    Global,
}

impl Constant {
    /// A function of nothing that gives it.
    pub fn signature(&self) -> Signature {
        let (name, result) = (self.name.clone(), self.shape.clone());
        Signature { name, params: Vec::new(), result, throws: None, effects: Effects::NONE }
    }
}

impl ModuleSettings {
    pub(crate) fn is_default(&self) -> bool {
        *self == ModuleSettings::default()
    }
}
