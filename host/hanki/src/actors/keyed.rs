//! An actor whose snapshot and journal the application stores.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Instant;

use serde_json::Value;

use super::body::PATIENCE;
use super::upkeep::{self, Image};
use super::{Actor, Turn, hibernation, journal, keyed_mail, reload, stored};
use crate::budget::Resource;
use crate::call::Frame;
use crate::engine::stack;
use crate::engine::ticker::TICK;
use crate::error::Stop;
use crate::module::{Funding, Instance, call_by_name};
use crate::{Fault, FaultReport, JsonCallError, Keyed, ModuleLoadError};

/// One actor of a [`Keyed`] plugin. Dropping it ends it, and `actor.stop!` does not.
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
    mail: Vec<u8>,
}

/// An actor's state and its waiting mail, on their way from one version of a plugin to another.
pub struct Handover {
    snapshot: Vec<u8>,
    handlers: Vec<hanki_abi::actor::Handler>,
    mail: Vec<u8>,
}

impl Handover {
    /// For a snapshot that is stored with no journal, and so has no need of the code that wrote it.
    pub fn of_snapshot(snapshot: Vec<u8>) -> Handover {
        Handover { snapshot, handlers: Vec::new(), mail: Vec::new() }
    }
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
        let fields = program.no_fields();
        let actor = Actor::spawn(self.owner(), program, fields, true)?;
        Ok(self.keep(actor))
    }

    /// An actor as it was stored. The plugin has to be the very component that wrote the journal, which is replayed with
    /// no effects. Mail that was waiting is handled next.
    pub fn resume(&self, snapshot: &[u8], journal: &[u8]) -> Result<KeyedActor, ModuleLoadError> {
        let (mut resumed, mail) = self.replay(snapshot, journal)?;
        let put_back = resumed.turn().map_err(|report| Stop::Fault(Box::new(report))).and_then(|mut turn| {
            keyed_mail::put_back(turn.turn.actor, mail)?;
            turn.mark(mail.into());
            Ok(())
        });
        put_back.map(|()| resumed).map_err(|stop| self.unrestored(stop))
    }

    /// As [`resume`](Self::resume), but only to take the state and the mail for other code to [adopt](Self::adopt).
    pub fn hand_over(&self, snapshot: &[u8], journal: &[u8]) -> Result<Handover, ModuleLoadError> {
        let ((old, mail), program) = (self.replay(snapshot, journal)?, self.program()?);
        let handlers = program.kind().map_or(Vec::new(), |kind| kind.declared.handlers.clone());
        let saved =
            old.actor.wait_for_turn().and_then(|mut turn| turn.save().and_then(|()| turn.body().map(stored::of_one)));
        Ok(Handover { snapshot: saved.map_err(|stop| self.unrestored(stop))?, handlers, mail: mail.into() })
    }

    /// An actor with a state from any code, through `migrate` if need be. A handler that has mail waiting must be as
    /// it was.
    pub fn adopt(&self, old: &Handover) -> Result<KeyedActor, ModuleLoadError> {
        let (program, mut mail, mut positions) = (self.program()?, Vec::new(), vec![None; old.handlers.len()]);
        for (at, message) in keyed_mail::records(&old.mail) {
            let Some((handler, position)) = old.handlers.get(at as usize).zip(positions.get_mut(at as usize)) else {
                return Err(self.unrestored(Stop::trap("it has mail for no handler")));
            };
            let find = || reload::handler_for(&program, &handler.name, [&handler.message, &handler.reply]);
            let found = *position.insert(position.map_or_else(find, Ok)?);
            keyed_mail::append(&mut mail, found as u32, message);
        }
        let adopted = self.restore(&old.snapshot)?;
        // From here on its snapshot is in its own layout, so no later version needs the hook.
        let settled = adopted.actor.wait_for_turn().and_then(|mut turn| {
            turn.save()?;
            keyed_mail::put_back(turn.actor, &mail)
        });
        settled.map(|()| adopted).map_err(|stop| self.unrestored(stop))
    }

    /// Also gives the mail that was waiting.
    fn replay<'a>(&self, snapshot: &[u8], journal: &'a [u8]) -> Result<(KeyedActor, &'a [u8]), ModuleLoadError> {
        let mut actor = match snapshot {
            [] => {
                let actor = Actor::new(self.owner(), self.program()?, None).map_err(|stop| self.unrestored(stop))?;
                drop(actor.first_turn());
                self.keep(actor)
            }
            _ => self.restore(snapshot)?,
        };
        let mail =
            actor.turn().map_err(|report| Stop::Fault(Box::new(report))).and_then(|mut turn| turn.replay(journal));
        Ok((actor, mail.map_err(|stop| self.unrestored(stop))?))
    }

    fn restore(&self, snapshot: &[u8]) -> Result<KeyedActor, ModuleLoadError> {
        let (owner, version) = (self.owner(), self.program()?.version);
        let first = || Instance::new(owner, &version, Funding::Reserve(&mut None));
        let first = upkeep::apart(owner.terms.limits.timeout, first).map_err(|stop| self.unrestored(stop))?;
        Ok(self.keep(stored::restore(owner, &version, first, snapshot)?))
    }

    fn keep(&self, actor: Arc<Actor>) -> KeyedActor {
        actor.is_unstoppable.store(true, Relaxed);
        KeyedActor { actor, plugin: self.clone(), stored: None }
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

    /// Waits only for the message in hand, and goes ahead of the rest of its mail.
    pub fn next_turn(&mut self) -> Result<KeyedTurn<'_>, FaultReport> {
        let turn = self.actor.next_turn().map_err(Stop::into_report)?;
        Ok(KeyedTurn { turn, plugin: &self.plugin, stored: &mut self.stored })
    }

    /// Its turn, if it is idle and small enough for [`call_if_quick`](KeyedTurn::call_if_quick).
    pub fn turn_if_quick(&mut self) -> Option<KeyedTurn<'_>> {
        let turn = self.actor.try_turn().filter(|turn| self.plugin.is_self_contained() && is_quick(turn))?;
        Some(KeyedTurn { turn, plugin: &self.plugin, stored: &mut self.stored })
    }

    /// Its plugin was unloaded, or its recovery failed. What it has given to be stored can still be resumed.
    pub fn has_ended(&self) -> bool {
        self.actor.has_ended() || self.actor.death().is_some()
    }
}

// SAFETY: every field is `Send` and `Sync`, which the next item checks. Saying so here spares the compiler a walk through
// all of a plugin's types, which in an application's nested futures would pass its recursion limit.
unsafe impl Send for KeyedActor {}
// SAFETY: as above.
unsafe impl Sync for KeyedActor {}
const _: fn(KeyedActor) = |KeyedActor { ref actor, ref plugin, ref stored }| {
    let _: [&(dyn Send + Sync); 3] = [actor, plugin, stored];
};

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

    /// All that has happened to its state and its waiting mail since the last call of this.
    pub fn changes(&mut self) -> Changes {
        let mail = keyed_mail::waiting_for(self.turn.actor);
        // An actor that is dead still has the snapshot and the journal of all that it answered.
        let Some(body) = self.turn.as_deref_mut() else { return Changes::None };
        let image = body.base.as_ref().map(|base| Arc::as_ptr(&base.image));
        let mark = self.stored.as_ref().filter(|mark| mark.snapshot.as_ref().map(Weak::as_ptr) == image);
        let mut journal = for_storing(&body.record().journal.bytes()[mark.map_or(0, |mark| mark.journal)..]);
        if mail != mark.map_or(&[][..], |mark| &mark.mail) {
            keyed_mail::append(&mut journal, keyed_mail::MAIL, &mail);
        }
        let changes = match mark {
            Some(_) if journal.is_empty() => Changes::None,
            Some(_) => Changes::Journal(journal),
            None => Changes::Whole { snapshot: stored::of_one(body), journal },
        };
        self.mark(mail);
        changes
    }

    /// Ends the actor before it can begin on more of its mail, so that the changes just taken are all that it did.
    pub fn close(self) {
        self.turn.actor.close();
    }

    /// Puts its journal into a new snapshot, which its next changes then hold.
    pub fn compact(&mut self) -> Result<(), FaultReport> {
        self.turn.save().map_err(Stop::into_report)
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

    fn mark(&mut self, mail: Vec<u8>) {
        *self.stored = self.turn.as_deref_mut().map(|body| Mark {
            snapshot: body.base.as_ref().map(|base| Arc::downgrade(&base.image)),
            journal: body.record().journal.len(),
            mail,
        });
    }

    /// Carries on from the snapshot, if there is one, to the end of a stored journal. Gives the mail that was waiting.
    fn replay<'j>(&mut self, stored: &'j [u8]) -> Result<&'j [u8], Stop> {
        let (owner, body) = (&self.turn.actor.owner, self.turn.body()?);
        let (mut at, mut mail, journal) = (0, &[][..], &mut body.record().journal);
        while let Some((tag, contents)) = journal::next(stored, &mut at) {
            if tag == keyed_mail::MAIL { mail = contents } else { journal.add(tag, contents) }
        }
        journal.commit();
        let (is_whole, has_overflowed, mut stored) =
            (at == stored.len(), journal.has_overflowed(), journal.bytes().to_vec());
        if has_overflowed {
            return Err(Fault::OutOfMemory.into());
        } else if !is_whole || (stored.is_empty() && body.base.is_none()) {
            return Err(Stop::trap("its journal is cut short"));
        } else if stored.is_empty() {
            return Ok(mail);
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
        Ok(mail)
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
