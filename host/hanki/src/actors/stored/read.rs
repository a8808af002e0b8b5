//! Making the actors of a stored tree.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use super::{Index, StoredHandle, StoredHandler, StoredParcel, open};
use crate::FaultReport;
use crate::ModuleLoadError;
use crate::actors::reload::{self, Plans, Staged};
use crate::actors::upkeep::Image;
use crate::actors::{Actor, Answer, Letter, Parcel, Program, Promise, Thing, Work};
use crate::budget::Resource;
use crate::error::Stop;
use crate::module::{Instance, Version};
use crate::owner::Owner;
use crate::text::excerpt;

/// What the positions in an index stand for.
struct Made<'a> {
    owner: &'a Arc<Owner>,
    actors: Vec<Arc<Actor>>,
    futures: Vec<Arc<Promise>>,
}

/// Gives the module's own actor. `first` is an instance of the code.
pub(crate) fn restore(
    owner: &Arc<Owner>,
    version: &Arc<Version>,
    first: Box<Instance>,
    bytes: &[u8],
) -> Result<Arc<Actor>, ModuleLoadError> {
    let refused = |why: &dyn Display| {
        let why = format!("the snapshot is refused: {}", excerpt(&why.to_string(), 1000));
        ModuleLoadError::cannot_load(version.compiled.name(), why)
    };
    let (index, contents) = open(bytes, &owner.terms.limits).map_err(|why| refused(&why))?;
    let (mut states, mut rest) = contents.split_at(index.actors.iter().map(|actor| actor.size()).sum());
    let layouts: Vec<_> = index.kinds.iter().map(|kind| Arc::new(kind.layout.clone())).collect();
    let (mut made, mut programs) = (Made { owner, actors: Vec::new(), futures: Vec::new() }, Vec::new());
    for (at, stored) in index.actors.iter().enumerate() {
        programs.push(reload::successor(stored.kind.map(|kind| &*index.kinds[kind].name), version, at == 0)?);
        let counted =
            (at > 0).then(|| owner.budget.hold(Resource::Modules, 1)).transpose().map_err(|why| refused(&why))?;
        made.actors.push(Actor::new(owner, programs[at].clone(), counted).map_err(|why| refused(&why))?);
        drop(made.actors[at].first_turn());
    }
    made.add_futures(&index, &mut rest).map_err(|why| refused(&why))?;
    let (mut plans, mut first) = (Plans::default(), Some(first));
    for ((actor, stored), program) in made.actors.iter().zip(&index.actors).zip(&programs) {
        let _charge = owner.budget.hold(Resource::Reserve, stored.length as u64).map_err(|why| refused(&why))?;
        let (bytes, layout) = (take(&mut states, stored.length), stored.kind.map(|kind| layouts[kind].clone()));
        let image =
            Arc::new(Image { bytes, layout, offsets: stored.offsets[..].into(), took: Duration::ZERO, _charge });
        let entries = stored.handles.iter().map(|(number, handle)| Ok((*number, made.thing(handle, &mut states)?)));
        let entries = entries.collect::<Result<_, Stop>>().map_err(|why| refused(&why))?;
        let mut turn = actor.wait_for_turn().map_err(|why| refused(&why))?;
        let body = turn.body().map_err(|why| refused(&why))?;
        body.record().handles.restore(stored.last_handle, entries, &owner.budget).map_err(|why| refused(&why))?;
        Staged::new(owner, image, program.clone(), first.take(), &mut plans, true)?.commit(&mut turn);
    }
    let (mut letters, mut handlers) = (Vec::new(), foldhash::HashMap::default());
    for stored in &index.letters {
        let (to, program) = (&made.actors[stored.to], &programs[stored.to]);
        let handler = handlers
            .entry((program.kind, stored.handler))
            .or_insert_with(|| find_handler(program, &index.handlers[stored.handler]));
        let message = made.parcel(&stored.message, &mut rest).map_err(|why| refused(&why))?;
        let (size, promise) = (message.size(), stored.future.map(|future| made.futures[future].clone()));
        letters.push((
            to,
            Letter::new(to, Work::Handler(handler.clone()?, message), size, promise).map_err(|why| refused(&why))?,
        ));
    }
    if !letters.is_empty() {
        // None is handled until all are queued, so that what a handler sends comes after them.
        let _pause = reload::pause(owner).map_err(|why| refused(&why))?;
        letters.into_iter().for_each(|(to, letter)| to.put_back(letter));
    }
    made.actors.iter().zip(&index.actors).filter(|(_, stored)| stored.is_stopped).for_each(|(actor, _)| actor.stop());
    Ok(made.actors.swap_remove(0))
}

/// Its position in the code that now runs, as for mail that waits through a reload.
fn find_handler(program: &Program, old: &StoredHandler) -> Result<usize, ModuleLoadError> {
    reload::handler_for(program, &old.name, [&old.message, &old.reply])
}

fn take(contents: &mut &[u8], length: usize) -> Vec<u8> {
    contents.split_off(..length).expect("the lengths were checked").to_vec()
}

impl Made<'_> {
    fn add_futures(&mut self, index: &Index, contents: &mut &[u8]) -> Result<(), Stop> {
        let awaited: foldhash::HashMap<usize, usize> =
            index.letters.iter().filter_map(|it| Some((it.future?, it.to))).collect();
        for (position, answer) in index.futures.iter().enumerate() {
            let promise = match (answer, awaited.get(&position)) {
                (None, Some(actor)) => Promise::new(&self.actors[*actor]),
                (None, None) if let Some(super::StoredReport { fault, trace }) = index.faults.get(&position) => {
                    let (promise, report) =
                        (Promise::new(&self.actors[0]), FaultReport { fault: fault.clone(), trace: trace.clone() });
                    promise.settle(Err(Stop::Fault(report.into())));
                    // If nobody had awaited it, the module that it came from tells of that.
                    let _ = promise.wait();
                    promise
                }
                (None, None) => self.settled(None)?,
                (Some(answer), _) => self.settled(Some(self.parcel(answer, contents)?))?,
            };
            self.futures.push(promise);
        }
        Ok(())
    }

    fn thing(&self, handle: &StoredHandle, contents: &mut &[u8]) -> Result<Thing, Stop> {
        Ok(match *handle {
            StoredHandle::Actor(at) => Thing::Actor(self.actors[at].clone()),
            StoredHandle::Future(at) => Thing::Future(self.futures[at].clone()),
            StoredHandle::Answer(length) => {
                Thing::Future(self.settled(Some(Parcel { bytes: take(contents, length), ..Parcel::default() }))?)
            }
            StoredHandle::Ended => Thing::Future(self.settled(None)?),
        })
    }

    fn parcel(&self, stored: &StoredParcel, contents: &mut &[u8]) -> Result<Parcel, Stop> {
        let thing = |(offset, handle): &(usize, Option<StoredHandle>)| {
            Ok((*offset, handle.as_ref().map_or(Ok(Thing::Gone), |handle| self.thing(handle, &mut &[][..]))?))
        };
        let things = stored.handles.iter().map(thing).collect::<Result<Vec<_>, Stop>>()?.into();
        Ok(Parcel { bytes: take(contents, stored.length), things })
    }

    fn settled(&self, answer: Option<Parcel>) -> Result<Arc<Promise>, Stop> {
        let promise = Promise::new(&self.actors[0]);
        promise.settle(answer.map(|answer| Answer::parcel(self.owner, answer)).transpose()?.ok_or(Stop::Released));
        Ok(promise)
    }
}
