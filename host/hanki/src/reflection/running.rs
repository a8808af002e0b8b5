//! A program that replaces its own bindings. Its code cannot change under it, so its hooks call a companion that has them.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hanki_abi::Picture;

use crate::actors::{Handles, Parcel};
use crate::call::{self, Frame};
use crate::engine::stack;
use crate::error::Stop;
use crate::lock;
use crate::module::{Funding, Instance, State, Version};
use crate::owner::Owner;

/// How a version and its companions know of each other.
#[derive(Default)]
pub(crate) struct Revisions {
    /// Set in a companion.
    base: Weak<Version>,
    /// Set in the version that was loaded, once it has replaced something of its own.
    latest: Mutex<Option<Arc<Version>>>,
}

/// The turn to edit one module.
pub(super) struct Editing<'a>(&'a Owner);

impl Revisions {
    pub fn of_companion(base: &Arc<Version>) -> Revisions {
        Revisions { base: Arc::downgrade(base), latest: Mutex::default() }
    }

    /// Whether it has replaced something of its own.
    pub fn has_any(&self) -> bool {
        lock(&self.latest).is_some()
    }

    pub(super) fn base(version: &Arc<Version>) -> Arc<Version> {
        version.revisions.base.upgrade().unwrap_or_else(|| version.clone())
    }

    pub(super) fn latest(&self) -> Option<Arc<Version>> {
        lock(&self.latest).clone()
    }

    pub(super) fn advance(&self, companion: Arc<Version>) {
        let _old = lock(&self.latest).replace(companion);
    }
}

impl<'a> Editing<'a> {
    /// A lock would not heed the caller's deadline.
    pub fn begin(owner: &'a Owner) -> Result<Editing<'a>, Stop> {
        while owner.is_being_edited.swap(true, Acquire) {
            call::block_on(async { tokio::time::sleep(Duration::from_millis(1)).await })?;
            call::check()?;
        }
        Ok(Editing(owner))
    }
}

impl Drop for Editing<'_> {
    fn drop(&mut self) {
        self.0.is_being_edited.store(false, Release);
    }
}

/// The latest revision if that is later than this code's, and the hooks of what has been replaced since.
pub(crate) fn changes(version: &Arc<Version>) -> (u32, Vec<u32>) {
    let Some((own, latest)) = later(version) else { return (0, Vec::new()) };
    let (revision, latest) = (own.revision(), super::picture(&latest));
    let replaced: foldhash::HashSet<_> =
        latest.replacements.iter().filter(|it| it.revision > revision).map(|it| &it.binding).collect();
    (
        latest.revision(),
        (0..).zip(&own.hooks).filter(|(_, binding)| replaced.contains(binding)).map(|(hook, _)| hook).collect(),
    )
}

/// Runs the replacement of a hook's binding as a part of the call in hand. `None` if it has none.
pub(crate) fn call(
    state: &mut State,
    hook: usize,
    message: &Parcel,
    replies_with_handles: bool,
) -> Result<Option<Parcel>, Stop> {
    let (owner, version) = (state.owner.clone(), state.version.clone());
    let Some((own, latest)) = later(&version) else { return Ok(None) };
    let replacements = &super::picture(&latest).replacements;
    let found = replacements.iter().find(|it| Some(&it.binding) == own.hooks.get(hook) && it.revision > own.revision());
    let Some(entry) = found.and_then(|replacement| replacement.entry) else { return Ok(None) };
    let kept = state.scratch().companion.take().filter(|instance| Arc::ptr_eq(&instance.state().version, &latest));
    let frame = Frame::new(&owner.cancellations, None);
    stack::with_room(|| {
        frame.admit()?;
        frame.run(|| {
            let mut instance =
                kept.map_or_else(|| Instance::new(&owner, &latest, Funding::Limit(&owner.budget)), Ok)?;
            let reply = instance.run(|instance| {
                // Its reply may hold a future or a connection that it has let go of by then.
                instance.state_mut().scratch().handles = Handles::of_actor(Weak::new());
                instance.call_with_handles(entry, &message.bytes, &message.things, replies_with_handles)
            })?;
            state.scratch().companion = Some(instance);
            Ok(Some(reply))
        })
    })
}

/// This code's picture, and a companion with later replacements, if there is one.
fn later(version: &Arc<Version>) -> Option<(&Picture, Arc<Version>)> {
    let own = &version.compiled.code.hackable.as_ref()?.picture;
    let latest = version.revisions.latest().or_else(|| version.revisions.base.upgrade()?.revisions.latest())?;
    (super::picture(&latest).revision() > own.revision()).then_some((own, latest))
}
