//! What a hackable build keeps of its source, so that a host can compile it again with changes.

use serde::{Deserialize, Serialize};

use crate::{Manifest, ModuleSettings};

/// What reflection may do to a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Hackable {
    /// List and evaluate.
    Read,
    /// Replace bindings too.
    Full,
}

/// Every answer that the compiler got, and the changes since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Picture {
    pub mode: Hackable,
    /// The path and the text of each file. The entry file comes first.
    pub files: Vec<(String, String)>,
    /// For each `use`: the file that has it, the file's name as it is written, and the path of that.
    pub uses: Vec<(String, String, String)>,
    /// For each `require!`: the file that has it, the path as it is written, and a position in `required`.
    pub requires: Vec<(String, String, u32)>,
    pub required: Vec<Manifest>,
    pub settings: ModuleSettings,
    /// Declarations that stand in for the entry file's of the same names, or add to them. The last of a name holds.
    pub declarations: Vec<String>,
    pub replacements: Vec<Replacement>,
    /// The bindings that running code asks the host about, by the numbers that it uses for them.
    pub hooks: Vec<Binding>,
}

/// A constant or a function.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Binding {
    /// The path of its file.
    pub module: String,
    /// `RATE`, or `Counter.bump!` for a method or a handler.
    pub name: String,
}

/// What one `set!` did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replacement {
    pub binding: Binding,
    pub source: String,
    /// Higher for each later one.
    pub revision: u32,
    /// The wire entry by which older code that is still running calls it. It takes a message, as a handler does. Its
    /// reply is the result, inside one `Result` for each `throws`, the first innermost.
    pub entry: Option<u32>,
}

impl Picture {
    /// That of its latest replacement, or 0.
    pub fn revision(&self) -> u32 {
        self.replacements.iter().map(|replacement| replacement.revision).max().unwrap_or(0)
    }

    /// Adds a replacement, which takes the place of any earlier one of that binding.
    pub fn replace(&mut self, binding: Binding, source: &str) {
        let revision = self.revision().saturating_add(1);
        self.replacements.retain(|earlier| earlier.binding != binding);
        self.replacements.push(Replacement { binding, source: source.into(), revision, entry: None });
    }
}
