//! Reflection from Rust.

use hanki_abi::wire::Reader;
use hanki_compiler::hack::Asked;

use super::{Mirror, Refusal};
use crate::error::Stop;
use crate::{Data, Fault, Module, text};

/// The longest message that an error carries.
const LONGEST: usize = 64 << 10;

/// The scope of one file of a [hackable](crate::Builder::hackable) plugin. It follows the plugin through reloads.
///
/// ```
/// use hanki::{Hackable, Module, json};
///
/// let source = "const RATE: int = 10\npub def gross(net: int) -> int\n net + net * RATE / 100\n end";
/// let tax: Module = hanki::Host::new()?.plugin().hackable(Hackable::Full).load_source("tax.hk", source)?;
/// let scope = tax.reflect()?;
/// assert_eq!(scope.bindings()?, ["RATE", "gross"]);
/// assert_eq!(scope.eval::<Vec<i64>>("[RATE, gross(200)]")?, [10, 220]);
/// scope.set("RATE", "24")?;
/// assert_eq!(tax.call_json("gross", &[json!(100)])?, json!(124));
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Environment {
    module: Module,
    /// Empty for the entry file.
    path: String,
}

/// Why reflection did nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ReflectError {
    #[error("the module is not hackable, or only for reading")]
    NotHackable,
    /// There is no such module or binding. It suggests the nearest.
    #[error("{0}")]
    Unknown(String),
    /// The compiler's message.
    #[error("{0}")]
    Invalid(String),
    /// What was evaluated met a bug or a limit.
    #[error("fault: {0}")]
    Fault(Fault),
}

impl From<Refusal> for ReflectError {
    fn from(refusal: Refusal) -> ReflectError {
        let shown = |why: String| text::excerpt(&why, LONGEST);
        match refusal {
            Refusal::NotHackable => ReflectError::NotHackable,
            Refusal::Unknown(why) => ReflectError::Unknown(shown(why)),
            Refusal::Rejected(diagnostics) => ReflectError::Invalid(shown(diagnostics.to_string())),
            Refusal::Unloadable(error) => ReflectError::Invalid(shown(error.to_string())),
            Refusal::Stopped(stop) => ReflectError::Fault(stop.into_report().into()),
        }
    }
}

impl Module {
    /// The scope of its entry file.
    pub fn reflect(&self) -> Result<Environment, ReflectError> {
        Mirror::of(self)?;
        Ok(Environment { module: self.clone(), path: String::new() })
    }
}

impl Environment {
    /// The names of the plugin's modules, the standard ones too, sorted.
    pub fn modules(&self) -> Result<Vec<String>, ReflectError> {
        Ok(Mirror::of(&self.module)?.directory()?.names())
    }

    /// Another of those, by its `use` name.
    pub fn module(&self, name: &str) -> Result<Environment, ReflectError> {
        let path = Mirror::of(&self.module)?.directory()?.named(name).map_err(Refusal::Unknown)?.path.clone();
        Ok(Environment { module: self.module.clone(), path })
    }

    /// The names of its constants and functions, private ones too, sorted.
    pub fn bindings(&self) -> Result<Vec<String>, ReflectError> {
        Ok(Mirror::of(&self.module)?.bindings(&self.path)?)
    }

    /// The value of an expression with no effects, under the plugin's limits. In an actor it can read `state`.
    pub fn eval<T: Data>(&self, source: &str) -> Result<T, ReflectError> {
        self.read(source, Asked::Value(&(&T::shape()).into()))
    }

    /// As [`eval`](Self::eval), for a value of any type that has a text form.
    pub fn eval_text(&self, source: &str) -> Result<String, ReflectError> {
        self.read(source, Asked::Text)
    }

    /// Replaces a constant (`"0.25"`) or a function (`"|x| x * 2"`) with one of the same type and no more effects. It is a
    /// reload, so an actor keeps its state. `name` may be `module.name`, `Type.method` or `Actor.handler!` too.
    pub fn set(&self, name: &str, source: &str) -> Result<(), ReflectError> {
        Ok(Mirror::of(&self.module)?.set(&self.path, name, source)?)
    }

    fn read<T: Data>(&self, source: &str, asked: Asked) -> Result<T, ReflectError> {
        let reply = Mirror::of(&self.module)?.eval(&self.path, source, asked)?;
        Ok(Reader::new(&reply, self.module.owner().room())
            .whole(T::read)
            .map_err(|error| Refusal::from(Stop::from(error)))?)
    }
}
