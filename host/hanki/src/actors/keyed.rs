//! An actor whose snapshot and journal the application stores.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use serde_json::Value;

use super::body::PATIENCE;
use super::upkeep::{self, Image};
use super::{Actor, Parcel, Turn, hibernation, journal, stored};
use crate::budget::Resource;
use crate::call::Frame;
use crate::engine::stack;
use crate::engine::ticker::TICK;
use crate::error::Stop;
use crate::module::{Funding, Instance, call_by_name};
use crate::{Fault, FaultReport, JsonCallError, Keyed, ModuleLoadError};

/// One actor of a [`Keyed`] plugin. Dropping it ends it, and turns away what it had sent to itself.
pub struct KeyedActor {
    actor: Arc<Actor>,
    plugin: Keyed,
    /// `None` until it has given its first changes.
    stored: Option<Mark>,
}

/// How far the application has been told.
struct Mark {
    snapshot: Option<Weak<Image>>,
    journal: usize,
}

/// The sole right to a [`KeyedActor`], for any number of messages.
pub struct KeyedTurn<'a> {
    turn: Turn<'a>,
    plugin: &'a Keyed,
    stored: &'a mut Option<Mark>,
}

/// What has to be stored. Its size follows that of the messages, but for a snapshot now and then.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Changes {
    None,
    /// To go on the end of the journal.
    Journal(Vec<u8>),
    /// To take the place of all before. Either may be empty. Every later release of Hanki can [resume](Keyed::resume)
    /// from them, given the same component.
    Whole {
        snapshot: Vec<u8>,
        journal: Vec<u8>,
    },
}

impl Keyed {
    /// A new actor, with its starting state.
    pub fn start(&self) -> Result<KeyedActor, JsonCallError<String>> {
        let program = self.program().map_err(|why| JsonCallError::UnknownFunction(why.to_string()))?;
        // `None` for each field.
        let bytes = vec![0; program.kind().map_or(0, |kind| 4 * kind.layout.fields().len())];
        let actor = Actor::spawn(self.owner(), program, Parcel { bytes, ..Parcel::default() }, true)?;
        Ok(KeyedActor { actor, plugin: self.clone(), stored: None })
    }

    /// An actor as it was stored. The plugin has to be the very component that wrote the journal, which is replayed with
    /// no effects.
    pub fn resume(&self, snapshot: &[u8], journal: Vec<u8>) -> Result<KeyedActor, ModuleLoadError> {
        let mut resumed = match snapshot {
            [] => {
                let actor = Actor::new(self.owner(), self.program()?, None).map_err(|stop| self.unrestored(stop))?;
                drop(actor.first_turn());
                KeyedActor { actor, plugin: self.clone(), stored: None }
            }
            _ => self.restore(snapshot)?,
        };
        let mut turn = resumed.turn().map_err(|report| self.unrestored(Stop::Fault(Box::new(report))))?;
        turn.replay(journal).map_err(|stop| self.unrestored(stop))?;
        turn.mark();
        drop(turn);
        Ok(resumed)
    }

    /// An actor with the state of a [snapshot](KeyedTurn::snapshot) from any code, through `migrate` if need be.
    pub fn adopt(&self, snapshot: &[u8]) -> Result<KeyedActor, ModuleLoadError> {
        let adopted = self.restore(snapshot)?;
        // From here on its snapshot is in its own layout, so no later version needs the hook.
        adopted.actor.wait_for_turn().and_then(|mut turn| turn.save()).map_err(|stop| self.unrestored(stop))?;
        Ok(adopted)
    }

    fn restore(&self, snapshot: &[u8]) -> Result<KeyedActor, ModuleLoadError> {
        let (owner, version) = (self.owner(), self.program()?.version);
        let first = || Instance::new(owner, &version, Funding::Reserve(&mut None));
        let first = upkeep::apart(owner.terms.limits.timeout, first).map_err(|stop| self.unrestored(stop))?;
        Ok(KeyedActor { actor: stored::restore(owner, &version, first, snapshot)?, plugin: self.clone(), stored: None })
    }

    fn unrestored(&self, stop: Stop) -> ModuleLoadError {
        ModuleLoadError::DlopenFailed(format!("the stored state cannot be restored: {stop}"))
    }
}

impl KeyedActor {
    pub fn plugin(&self) -> &Keyed {
        &self.plugin
    }

    /// Waits for the mail that it has to be handled.
    pub fn turn(&mut self) -> Result<KeyedTurn<'_>, FaultReport> {
        let turn = self.actor.wait_for_turn().map_err(Stop::into_report)?;
        Ok(KeyedTurn { turn, plugin: &self.plugin, stored: &mut self.stored })
    }

    /// Its turn, if it is idle and small enough for [`call_if_quick`](KeyedTurn::call_if_quick).
    pub fn turn_if_quick(&mut self) -> Option<KeyedTurn<'_>> {
        let turn = self.actor.try_turn().filter(|turn| self.plugin.is_self_contained() && is_quick(turn))?;
        Some(KeyedTurn { turn, plugin: &self.plugin, stored: &mut self.stored })
    }

    /// It has stopped itself, or its recovery failed. What it has given to be stored can still be resumed.
    pub fn has_ended(&self) -> bool {
        self.actor.has_ended() || self.actor.death().is_some()
    }
}

impl Drop for KeyedActor {
    fn drop(&mut self) {
        self.actor.close();
    }
}

impl KeyedTurn<'_> {
    /// Handles a message, as [`Module::call_json_text`](crate::Module::call_json_text) does.
    pub fn call(&mut self, handler: &str, arguments: &[Value]) -> Result<String, JsonCallError<String>> {
        self.handle(handler, arguments)?
    }

    /// See [`Keyed::call_if_quick`].
    pub fn call_if_quick(
        &mut self,
        handler: &str,
        arguments: &[Value],
    ) -> Option<Result<String, JsonCallError<String>>> {
        if !self.plugin.is_self_contained() || !is_quick(&self.turn) {
            return None;
        }
        match Frame::uncancelled(None).impatient().run(|| self.handle(handler, arguments)) {
            Err(Stop::TooSlow) => None,
            outcome => Some(outcome.unwrap_or_else(|stop| Err(stop.into()))),
        }
    }

    /// All that has happened to its state since the last call of this.
    pub fn changes(&mut self) -> Changes {
        // An actor that is dead still has the snapshot and the journal of all that it answered.
        let Some(body) = self.turn.as_deref_mut() else { return Changes::None };
        let image = body.base.as_ref().map(|base| Arc::as_ptr(&base.image));
        let changes = match self.stored.as_ref().filter(|mark| mark.snapshot.as_ref().map(Weak::as_ptr) == image) {
            Some(mark) => match &body.record().journal.bytes()[mark.journal..] {
                [] => return Changes::None,
                added => Changes::Journal(for_storing(added)),
            },
            None => {
                Changes::Whole { snapshot: stored::of_one(body), journal: for_storing(body.record().journal.bytes()) }
            }
        };
        self.mark();
        changes
    }

    /// Puts its journal into a new snapshot, which its next changes then hold.
    pub fn compact(&mut self) -> Result<(), FaultReport> {
        self.turn.save().map_err(Stop::into_report)
    }

    /// Its state, for other code to [adopt](Keyed::adopt).
    pub fn snapshot(&mut self) -> Result<Vec<u8>, FaultReport> {
        self.compact()?;
        self.turn.body().map(stored::of_one).map_err(Stop::into_report)
    }

    /// Whether its state may yet change with no further call: it, or an actor that it spawned, has sent it mail or may.
    pub fn is_restless(&self) -> bool {
        let actor = self.turn.actor;
        actor.has_letters() || (actor.is_known.load(Relaxed) && actor.owner.budget.used(Resource::Mail) > 0)
    }

    fn handle(&mut self, handler: &str, arguments: &[Value]) -> Result<Result<String, JsonCallError<String>>, Stop> {
        if let Err(why) = self.plugin.find_handler(handler) {
            return Ok(Err(JsonCallError::UnknownFunction(why)));
        }
        let frame = self.turn.actor.frame();
        let call = |instance: &mut Instance| call_by_name(instance, handler, arguments, hanki_abi::json::to_text);
        stack::with_room(|| frame.admit().map_err(Stop::from).and_then(|()| self.turn.handle(&frame, call)))
    }

    fn mark(&mut self) {
        *self.stored = self.turn.as_deref_mut().map(|body| Mark {
            snapshot: body.base.as_ref().map(|base| Arc::downgrade(&base.image)),
            journal: body.record().journal.len(),
        });
    }

    /// Carries on from the snapshot, if there is one, to the end of a stored journal.
    fn replay(&mut self, mut stored: Vec<u8>) -> Result<(), Stop> {
        let (owner, body) = (&self.turn.actor.owner, self.turn.body()?);
        let (mut at, journal) = (0, &mut body.record().journal);
        while let Some((tag, contents)) = journal::next(&stored, &mut at) {
            journal.add(tag, contents);
        }
        journal.commit();
        if journal.has_overflowed() {
            return Err(Fault::OutOfMemory.into());
        } else if at != stored.len() || (stored.is_empty() && body.base.is_none()) {
            return Err(Stop::trap("its journal is cut short"));
        } else if stored.is_empty() {
            return Ok(());
        }
        let time = upkeep::time_to_move(owner, stored.len() as u64);
        let (started, base) = (Instant::now(), body.base.clone());
        let (instance, counts) =
            upkeep::apart(time.map(|time| time.saturating_mul(4).saturating_add(PATIENCE)), || {
                let (mut instance, base) = match body.uninstall() {
                    Some(restored) => (restored, None),
                    None => (Instance::new(owner, &body.program.version, Funding::Reserve(&mut body.reserved))?, base),
                };
                let counts = upkeep::restore(&mut instance, base.as_ref(), &mut stored)?;
                Ok((instance, counts))
            })?;
        body.install(instance, &counts);
        // A journal that is slow to replay is due for a snapshot, in whatever process its messages ran.
        body.record().ticks = started.elapsed().div_duration_f32(TICK) as u32;
        self.turn.actor.is_hibernating.store(false, Relaxed);
        hibernation::list(&mut self.turn);
        Ok(())
    }
}

/// A message that is cut short costs a recovery, and one that is answered may cost a snapshot.
fn is_quick(turn: &Turn) -> bool {
    turn.is_ready() && turn.as_ref().is_some_and(|body| body.is_small())
}

fn for_storing(records: &[u8]) -> Vec<u8> {
    let (mut stored, mut at) = (records.to_vec(), 0);
    while let Some((tag, contents)) = journal::next(records, &mut at) {
        if tag == journal::IMPORT {
            stored[at - contents.len()..][..journal::UNCHECKED.len()].copy_from_slice(&journal::UNCHECKED);
        }
    }
    stored
}
