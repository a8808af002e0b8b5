//! Writing a tree's state.

use std::convert::Infallible;
use std::sync::Arc;

use foldhash::HashMap;
use hanki_abi::actor::Layout;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};

use super::{HEAD, Index, MAGIC, StoredActor, StoredHandle, StoredHandler, StoredKind, StoredLetter, StoredParcel};
use crate::FaultReport;
use crate::actors::body::Body;
use crate::actors::upkeep::Image;
use crate::actors::{Actor, Answer, Parcel, Promise, Thing, Turn, Work, reload};
use crate::error::Stop;

/// Gathers what is to be stored while the tree is at a halt. The bytes are put together afterwards.
#[derive(Default)]
struct Writer {
    index: Index,
    images: Vec<Arc<Image>>,
    answers: Vec<u8>,
    messages: Vec<u8>,
    /// Positions in the index, by address.
    kinds: HashMap<usize, usize>,
    handlers: HashMap<(usize, usize), usize>,
    futures: HashMap<usize, usize>,
    /// Each live actor, and its position once something has led to it.
    places: HashMap<usize, Option<usize>>,
    reached: Vec<usize>,
}

/// The module's own actor, each that has mail from the others, and all that can be reached from those.
pub(crate) fn snapshot(root: &Arc<Actor>) -> Result<Vec<u8>, Stop> {
    // What the host has sent so far comes before the snapshot, as it would before a call.
    drop(root.wait_for_turn()?);
    let pause = reload::pause(&root.owner)?;
    let mut turns: HashMap<usize, Turn> =
        reload::seize_all(&pause)?.into_iter().map(|turn| (address(turn.actor), turn)).collect();
    let mut writer = Writer { places: turns.keys().map(|actor| (*actor, None)).collect(), ..Writer::default() };
    writer.reach(root).ok_or_else(|| root.refusal())?;
    for actor in pause.actors.iter().filter(|actor| actor.each_letter(|_| Err(())).is_err()) {
        writer.reach(actor);
    }
    while let Some(turn) = writer.reached.get(writer.index.actors.len()).and_then(|actor| turns.get_mut(actor)) {
        turn.save()?;
        let (actor, body) = (turn.actor, turn.body()?);
        writer.add_mail(actor, body);
        writer.add(body, actor.is_stopped());
    }
    drop(turns);
    drop(pause);
    Ok(writer.finish())
}

/// The last snapshot of one actor. Empty if it has had none.
pub(in crate::actors) fn of_one(body: &mut Body) -> Vec<u8> {
    if body.base.is_none() {
        return Vec::new();
    }
    let mut writer = Writer::default();
    writer.add(body, false);
    writer.finish()
}

fn address<T>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl Writer {
    /// Its position among the stored actors, if it is live.
    fn reach(&mut self, actor: &Arc<Actor>) -> Option<usize> {
        Some(*self.places.get_mut(&address(actor))?.get_or_insert_with(|| {
            self.reached.push(address(actor));
            self.reached.len() - 1
        }))
    }

    fn add(&mut self, body: &mut Body, is_stopped: bool) {
        let image = body.base.as_ref().expect("it has been saved").image.clone();
        let kind = image.layout.as_ref().map(|layout| {
            *self.kinds.entry(address(layout)).or_insert_with(|| {
                self.index.kinds.push(StoredKind { name: body.program.name().into(), layout: Layout::clone(layout) });
                self.index.kinds.len() - 1
            })
        });
        let table = &body.record().handles;
        let mut entries: Vec<_> = table.entries().collect();
        entries.sort_unstable_by_key(|(number, _)| *number);
        let handles = entries.into_iter().filter_map(|(number, thing)| Some((number, self.handle(thing)?))).collect();
        let (length, offsets, last_handle) = (image.bytes.len(), image.offsets.to_vec(), table.last());
        self.index.actors.push(StoredActor { kind, length, offsets, last_handle, handles, is_stopped });
        self.images.push(image);
    }

    /// What the host sends from now on is the live actor's alone.
    fn add_mail(&mut self, actor: &Arc<Actor>, body: &Body) {
        let (to, Some(kind)) = (self.index.actors.len(), body.program.kind()) else { return };
        let Ok(()) = actor.each_letter(|letter| {
            if let Work::Handler(handler, message) = &letter.work {
                let handler = *self.handlers.entry((address(&kind.layout), *handler)).or_insert_with(|| {
                    let hanki_abi::actor::Handler { name, message, reply, .. } =
                        kind.declared.handlers[*handler].clone();
                    self.index.handlers.push(StoredHandler { name, message, reply });
                    self.index.handlers.len() - 1
                });
                let (stored, future) = (self.parcel(message), letter.promise().map(|promise| self.future(promise)));
                self.messages.extend_from_slice(&message.bytes);
                self.index.letters.push(StoredLetter { to, handler, message: stored, future });
            }
            Ok::<(), Infallible>(())
        });
    }

    fn handle(&mut self, thing: &Thing) -> Option<StoredHandle> {
        match thing {
            Thing::Actor(actor) => self.reach(actor).map(StoredHandle::Actor),
            Thing::Future(promise) => Some(StoredHandle::Future(self.future(promise))),
            Thing::Conn(_) => Some(StoredHandle::Ended),
            Thing::Module(_) | Thing::Gone => None,
        }
    }

    fn parcel(&mut self, parcel: &Parcel) -> StoredParcel {
        let handles = parcel.things.iter().map(|(offset, thing)| (*offset, self.handle(thing))).collect();
        StoredParcel { length: parcel.bytes.len(), handles }
    }

    /// Those in its answer get their positions first.
    fn future(&mut self, promise: &Arc<Promise>) -> usize {
        if let Some(position) = self.futures.get(&address(promise)) {
            return *position;
        }
        let answer = match promise.answer() {
            Some(Answer::Parcel(parcel, _)) => {
                // An answer can hold a future whose answer holds another, in a chain of any length.
                let stored = stacker::maybe_grow(64 << 10, 1 << 20, || self.parcel(parcel));
                self.answers.extend_from_slice(&parcel.bytes);
                Some(stored)
            }
            _ => None,
        };
        if let Some(FaultReport { fault, trace }) = promise.fault().cloned() {
            self.index.faults.insert(self.index.futures.len(), super::StoredReport { fault, trace });
        }
        self.index.futures.push(answer);
        *self.futures.entry(address(promise)).or_insert(self.index.futures.len() - 1)
    }

    fn finish(self) -> Vec<u8> {
        let index = serde_json::to_vec(&self.index).expect("an index is plain data");
        let contents = self.images.iter().map(|image| &image.bytes).chain([&self.answers, &self.messages]);
        let length = HEAD + index.len() + contents.clone().map(Vec::len).sum::<usize>() + SHA256_OUTPUT_LEN;
        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(MAGIC);
        bytes.extend_from_slice(&self.index.version().to_le_bytes());
        bytes.extend([length, index.len()].into_iter().flat_map(|length| (length as u64).to_le_bytes()));
        [&index].into_iter().chain(contents).for_each(|part| bytes.extend_from_slice(part));
        let checksum = digest(&SHA256, &bytes);
        bytes.extend_from_slice(checksum.as_ref());
        bytes
    }
}
