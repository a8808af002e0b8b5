//! A plugin of whose actor the application makes as many as it likes, and stores them.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use hanki_abi::actor::{self, Layout};
use serde_json::Value;

use super::{Bound, Module, Version, call_by_name, json};
use crate::actors::{Program, scheduler};
use crate::call::Frame;
use crate::code::Wanted;
use crate::error::Stop;
use crate::owner::Owner;
use crate::{Builder, JsonCallError, ModuleLoadError, Origin};

/// A plugin with no actor of its own: the application [starts](Keyed::start) one for each of its keys, and is told of
/// each change to store. The `hanki-server` crate does that on SQLite. They all share the plugin's grants and limits.
///
/// ```
/// use hanki::{Changes, Origin, json};
///
/// let source = "pub actor Counter\n state count: int = 0\n on add!(n: int) -> int\n state.count += n\n state.count\n end\nend";
/// let counters = hanki::Host::new()?.plugin().load_keyed(Origin::source("counter.hk", source))?;
/// let mut ada = counters.start()?;
/// let mut turn = ada.turn()?;
/// turn.call("add", &[json!(40)])?;
/// let Changes::Whole { snapshot, journal } = turn.changes() else { unreachable!("the first changes are the whole") };
///
/// let mut again = counters.resume(&snapshot, &journal)?;
/// assert_eq!(again.turn()?.call("add", &[json!(2)])?, "42");
/// # Ok::<(), anyhow::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Keyed(Arc<Inner>);

struct Inner {
    functions: Module,
    /// The same code, bound with its actor.
    version: Arc<Version>,
}

// SAFETY: `Inner` is `Send` and `Sync`, which the next item checks. See `KeyedActor` for why this is spelled out.
unsafe impl Send for Keyed {}
// SAFETY: as above.
unsafe impl Sync for Keyed {}
const _: fn(&Keyed) -> &(dyn Send + Sync) = |Keyed(inner)| inner;

/// What the state of a [`Keyed`] plugin's actor is like.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyedState {
    Hanki(Layout),
    /// The bytes of a component from another language.
    Foreign,
}

impl Builder<Module> {
    /// Loads a plugin without starting its actor. One whose state holds a handle is refused: that cannot be stored.
    pub fn load_keyed(self, origin: impl Into<Origin>) -> Result<Keyed, ModuleLoadError> {
        let compiled = self.compile(origin)?;
        let kind = compiled.bound.actor.flatten().map(|kind| &compiled.code.actors[kind]);
        if let Some(kind) = kind.filter(|kind| kind.state_has_handles) {
            let why = format!(
                "the state of `{}` holds a handle{}, and a handle cannot be stored: an actor, a module, a future or a \
                 connection lasts only as long as the process",
                kind.declared.name,
                field_with_handle(&kind.layout).map_or(String::new(), |field| format!(" in `{field}`")),
            );
            return Err(ModuleLoadError::cannot_load(compiled.name(), crate::text::excerpt(&why, 1000)));
        }
        // A program is never an actor, so this binds the functions alone.
        let mut plain = compiled.clone();
        plain.bound = Bound::new(compiled.name(), &compiled.code, &Wanted::Main)?;
        let providers = self.settings.providers.clone();
        let functions = self.settings.load(plain, Wanted::Functions(None), None)?;
        let version = Version::new(&functions.0.owner, compiled, providers, None, None)?;
        Ok(Keyed(Arc::new(Inner { functions, version })))
    }
}

impl Keyed {
    /// `None` unless it has exactly one `pub actor`, or is from another language and has snapshots.
    pub fn state(&self) -> Option<KeyedState> {
        let program = self.program().ok()?;
        Some(program.kind().map_or(KeyedState::Foreign, |kind| KeyedState::Hanki(Layout::clone(&kind.layout))))
    }

    /// Whether its actor can [adopt](Self::adopt) such a state, as far as can be told without running a hook.
    pub fn can_adopt(&self, old: &KeyedState) -> Result<(), ModuleLoadError> {
        let required = |why: String| ModuleLoadError::StateMigrationRequired(crate::text::excerpt(&why, 8000));
        match (old, self.program()?.kind()) {
            (KeyedState::Foreign, None) => Ok(()),
            (KeyedState::Hanki(old), Some(kind)) => {
                old.check_state().map_err(required)?;
                actor::plan(old, &kind.declared).map(drop).map_err(|why| required(why.to_string()))
            }
            _ => Err(required("a state cannot move between Hanki and another language".into())),
        }
    }

    /// Whether its actor has a handler of that name, whose `!` is optional, and if not, why.
    pub(crate) fn find_handler(&self, name: &str) -> Result<(), String> {
        let (compiled, shown) = (&self.0.version.compiled, |why: String| crate::text::excerpt(&why, 4000));
        self.program().map_err(|why| why.to_string())?;
        match json::find(compiled, name).map(|at| compiled.code.functions[at].actor) {
            Ok(None) if compiled.code.is_hanki => Err(shown(format!("`{name}` is a function, and not a handler"))),
            Ok(_) => Ok(()),
            Err(why) => Err(shown(format!("cannot call `{name}` in {}: {why}", compiled.name()))),
        }
    }

    /// Calls one of its functions, as [`Module::call_json_text`] does.
    pub fn call(&self, name: &str, arguments: &[Value]) -> Result<String, JsonCallError<String>> {
        if self.0.version.compiled.bound.actor == Some(None) {
            let why = "every function of this component is a message, so it needs an actor".into();
            return Err(JsonCallError::UnknownFunction(why));
        }
        self.0.functions.call_json_text(name, arguments).map_err(|error| match error {
            JsonCallError::UnknownFunction(_) if self.find_handler(name).is_ok() => {
                JsonCallError::UnknownFunction(format!("`{name}` is a handler, so it needs an actor's key"))
            }
            other => other,
        })
    }

    /// As [`call`](Self::call), for a thread that must not be held up. `None`, with nothing done, if the call might
    /// reach outside the plugin or takes more than a few milliseconds.
    pub fn call_if_quick(&self, name: &str, arguments: &[Value]) -> Option<Result<String, JsonCallError<String>>> {
        if !self.is_self_contained() {
            return None;
        }
        let call = |instance: &mut _| call_by_name(instance, name, arguments, hanki_abi::json::to_text);
        match Frame::uncancelled(None).impatient().run(|| self.0.functions.enter(call)) {
            Err(Stop::TooSlow) => None,
            Ok(Err(JsonCallError::UnknownFunction(_))) => Some(self.call(name, arguments)),
            outcome => Some(outcome.unwrap_or_else(|stop| Err(stop.into()))),
        }
    }

    /// Whether its code can reach nothing outside its own instance, not even a clock.
    pub fn is_self_contained(&self) -> bool {
        self.0.version.compiled.code.is_self_contained
    }

    /// Does blocking work, such as calls, on one of Hanki's workers and on the plugin's share of the cores. The work is
    /// done even if the future is dropped.
    pub fn run<R: Send + 'static, W: FnOnce() -> R + Send + 'static>(
        &self,
        work: W,
    ) -> impl Future<Output = R> + use<R, W> {
        let (sender, outcome) = tokio::sync::oneshot::channel();
        scheduler::run_for(self.owner(), Box::new(move || _ = sender.send(catch_unwind(AssertUnwindSafe(work)))));
        async { outcome.await.expect("a worker finishes its job").unwrap_or_else(|panic| resume_unwind(panic)) }
    }

    /// Ends every call and message in progress, and every actor.
    pub fn unload(&self) {
        self.0.functions.cancel();
        self.0.functions.unload();
    }

    pub(crate) fn owner(&self) -> &Arc<Owner> {
        &self.0.functions.0.owner
    }

    pub(crate) fn program(&self) -> Result<Program, ModuleLoadError> {
        let version = self.0.version.clone();
        match version.compiled.bound.actor {
            Some(kind) => Ok(Program { version, kind }),
            None => Err(ModuleLoadError::ModeMismatch(format!(
                "{} does not have exactly one `pub actor`",
                version.compiled.name()
            ))),
        }
    }
}

impl std::fmt::Debug for Inner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.version.compiled.name().fmt(f)
    }
}

fn field_with_handle(layout: &Layout) -> Option<&str> {
    // A part that one field has reached holds no handle, or that field would have been the one.
    let mut is_seen = vec![false; layout.parts.len()];
    let mut holds_one = |field: u32| {
        let mut pending = vec![field];
        while let Some(at) = pending.pop() {
            match &layout.parts[at as usize] {
                part if part.is_handle() => return true,
                part if !std::mem::replace(&mut is_seen[at as usize], true) => pending.extend(part.inner()),
                _ => {}
            }
        }
        false
    };
    layout.fields().iter().find(|(_, part)| holds_one(*part)).map(|(name, _)| &**name)
}
