//! The kinds of actor that a piece of code has.

use std::sync::{Arc, OnceLock};

use hanki_abi::actor::{self as abi, Layout, NeedsMigration, Plan};

use super::Parcel;
use crate::module::Version;

/// An `actor` declaration.
pub(crate) struct Kind {
    pub declared: abi::Actor,
    /// That of its state. Snapshots keep it for longer than the code lives.
    pub layout: Arc<Layout>,
    pub state_has_handles: bool,
    /// For each handler, whether its message and its reply can hold handles.
    pub handles: Vec<(bool, bool)>,
    own_plan: OnceLock<Result<Arc<Plan>, String>>,
}

/// The code that one actor runs.
#[derive(Clone)]
pub(crate) struct Program {
    pub version: Arc<Version>,
    /// Its position in the manifest. `None` for a component from another language.
    pub kind: Option<usize>,
}

impl Kind {
    pub fn new(declared: abi::Actor) -> Kind {
        let handles =
            declared.handlers.iter().map(|handler| (handler.message.holds_handle(), handler.reply.holds_handle()));
        Kind {
            layout: Arc::new(declared.state.clone()),
            state_has_handles: declared.state.holds_handle(),
            handles: handles.collect(),
            own_plan: OnceLock::new(),
            declared,
        }
    }

    /// How it takes over a state with that layout, or why it cannot.
    pub fn plan(&self, old: &Arc<Layout>) -> Result<Arc<Plan>, String> {
        let plan = || abi::plan(old, &self.declared).map(Arc::new).map_err(|why: NeedsMigration| why.to_string());
        if Arc::ptr_eq(old, &self.layout) { self.own_plan.get_or_init(plan).clone() } else { plan() }
    }
}

impl Program {
    pub fn kind(&self) -> Option<&Kind> {
        self.kind.map(|kind| &self.version.compiled.code.actors[kind])
    }

    /// What starts an actor with every field at its starting value: `None` for each.
    pub fn no_fields(&self) -> Parcel {
        Parcel { bytes: vec![0; self.kind().map_or(0, |kind| 4 * kind.layout.fields().len())], ..Parcel::default() }
    }

    pub fn name(&self) -> &str {
        self.kind().map_or_else(|| self.version.compiled.name(), |kind| &kind.declared.name)
    }
}
