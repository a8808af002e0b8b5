//! A tree's state as bytes that outlive the process. Every later release has to open these.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | [`MAGIC`] |
//! | 4 | the format's version; this and the next two are little-endian |
//! | 8 | the length of the whole |
//! | 8 | the length of the index |
//! | | the [`Index`], as JSON |
//! | | each actor's state, as `stdlib/internal/snapshot.hk` writes it, and then the answers of its futures |
//! | 32 | the SHA-256 of all before |

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use hanki_abi::actor::Layout;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use serde::{Deserialize, Serialize};

use super::body::Body;
use super::reload::{self, Plans, Staged};
use super::upkeep::Image;
use super::{Actor, Answer, Parcel, Promise, Thing};
use crate::budget::Resource;
use crate::error::Stop;
use crate::module::{Instance, Version};
use crate::owner::Owner;
use crate::text::{excerpt, size};
use crate::{Fault, Limits, ModuleLoadError};

const MAGIC: &[u8; 8] = b"\0HANKI\r\n";
const VERSION: u32 = 1;
const HEAD: usize = 28;
/// Reading an index takes up to about this many times its size.
const INDEX_GROWTH: u64 = 8;

#[derive(Default, Serialize, Deserialize)]
struct Index {
    kinds: Vec<StoredKind>,
    /// The module's own comes first.
    actors: Vec<StoredActor>,
}

#[derive(Serialize, Deserialize)]
struct StoredKind {
    name: String,
    layout: Layout,
}

#[derive(Serialize, Deserialize)]
struct StoredActor {
    /// A position in `kinds`. `None` for a component from another language.
    kind: Option<usize>,
    length: usize,
    /// Of each field.
    offsets: Vec<u32>,
    /// No actor or module in its state has a greater number.
    last_handle: u32,
    handles: Vec<(u32, StoredHandle)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredHandle {
    /// A position in `actors`.
    Actor(usize),
    /// A future, and the length of its answer.
    Answer(usize),
    /// A connection, or a future that has no answer to keep.
    Ended,
}

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it is not a Hanki snapshot")]
    Foreign,
    #[error("it is cut short: only {0} bytes of it are there")]
    Cut(usize),
    #[error("it is in format {0}, from a newer Hanki; this one reads up to format {VERSION}")]
    Newer(u32),
    #[error("it was altered or damaged: its checksum is wrong")]
    Altered,
    #[error("it is malformed: {0}")]
    Malformed(String),
    #[error("it is too large for the memory limit of {}", size(*.0))]
    TooLarge(u64),
}

/// Gathers what is to be stored while the tree is at a halt. The bytes are put together afterwards.
#[derive(Default)]
struct Writer {
    index: Index,
    kinds: HashMap<usize, usize>,
    contents: Vec<(Arc<Image>, Vec<u8>)>,
}

/// The module's own actor, and every actor that can be reached from its state.
pub(crate) fn snapshot(root: &Arc<Actor>) -> Result<Vec<u8>, Stop> {
    let mut writer = Writer::default();
    let pause = reload::pause(&root.owner)?;
    let turns = reload::seize_all(&pause)?;
    let mut turns: HashMap<_, _> = turns.into_iter().map(|turn| (Arc::as_ptr(turn.actor), (None, turn))).collect();
    turns.get_mut(&Arc::as_ptr(root)).ok_or_else(|| root.refusal())?.0 = Some(0);
    let mut order = vec![Arc::as_ptr(root)];
    while let Some(address) = order.get(writer.index.actors.len()).copied() {
        let (position, mut turn) = turns.remove(&address).expect("only those with a turn are listed");
        turn.save()?;
        writer.add(turn.body()?, |other| {
            let (position, _) = turns.get_mut(&Arc::as_ptr(other))?;
            Some(*position.get_or_insert_with(|| {
                order.push(Arc::as_ptr(other));
                order.len() - 1
            }))
        });
        turns.insert(address, (position, turn));
    }
    drop(turns);
    drop(pause);
    Ok(writer.finish())
}

/// The last snapshot of one actor. Empty if it has had none.
pub(super) fn of_one(body: &mut Body) -> Vec<u8> {
    if body.base.is_none() {
        return Vec::new();
    }
    let mut writer = Writer::default();
    writer.add(body, |_| None);
    writer.finish()
}

/// Makes the actors of a stored tree, and gives the module's own. `first` is an instance of the code.
pub(crate) fn restore(
    owner: &Arc<Owner>,
    version: &Arc<Version>,
    first: Box<Instance>,
    bytes: &[u8],
) -> Result<Arc<Actor>, ModuleLoadError> {
    let file = version.compiled.name();
    let refused = |why: &dyn std::fmt::Display| {
        ModuleLoadError::cannot_load(file, format!("the snapshot is refused: {}", excerpt(&why.to_string(), 1000)))
    };
    let (index, mut rest) = open(bytes, &owner.terms.limits).map_err(|why| refused(&why))?;
    let (names, layouts): (Vec<_>, Vec<_>) =
        index.kinds.into_iter().map(|kind| (kind.name, Arc::new(kind.layout))).unzip();
    let mut actors = Vec::new();
    for (at, stored) in index.actors.iter().enumerate() {
        let program = reload::successor(stored.kind.map(|kind| &*names[kind]), version, at == 0)?;
        let counted =
            (at > 0).then(|| owner.budget.hold(Resource::Modules, 1)).transpose().map_err(|why| refused(&why))?;
        actors.push(Actor::new(owner, program, counted).map_err(|why| refused(&why))?);
        drop(actors[at].first_turn());
    }
    let (mut plans, mut first) = (Plans::default(), Some(first));
    for (actor, stored) in actors.iter().zip(index.actors) {
        let mut take = |length| rest.split_off(..length).expect("the lengths were checked").to_vec();
        let _charge = owner.budget.hold(Resource::Reserve, stored.length as u64).map_err(|why| refused(&why))?;
        let (bytes, layout) = (take(stored.length), stored.kind.map(|kind| layouts[kind].clone()));
        let image = Arc::new(Image { bytes, layout, offsets: stored.offsets, took: Duration::ZERO, _charge });
        let thing = |(number, handle)| {
            let outcome = match handle {
                StoredHandle::Actor(at) => return Ok((number, Thing::Actor(Arc::clone(&actors[at])))),
                StoredHandle::Answer(length) => {
                    Ok(Answer::parcel(owner, Parcel { bytes: take(length), ..Parcel::default() })?)
                }
                StoredHandle::Ended => Err(Stop::Released),
            };
            let promise = Promise::new(actor);
            promise.settle(outcome);
            Ok::<_, Stop>((number, Thing::Future(promise)))
        };
        let entries = stored.handles.into_iter().map(thing).collect::<Result<_, _>>().map_err(|why| refused(&why))?;
        let mut turn = actor.wait_for_turn().map_err(|why| refused(&why))?;
        let body = turn.body().map_err(|why| refused(&why))?;
        body.record().handles.restore(stored.last_handle, entries, &owner.budget).map_err(|why| refused(&why))?;
        Staged::new(owner, image, body.program.clone(), first.take(), &mut plans, true)?.commit(&mut turn);
    }
    actors.into_iter().next().ok_or_else(|| refused(&Fault::Stopped))
}

/// The index, checked, and the contents that it describes.
fn open<'a>(bytes: &'a [u8], limits: &Limits) -> Result<(Index, &'a [u8]), Refusal> {
    if bytes.is_empty() || !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return Err(if bytes.is_empty() { Refusal::Cut(0) } else { Refusal::Foreign });
    }
    let cut = || Refusal::Cut(bytes.len());
    let number =
        |at: usize| bytes.get(at..).and_then(<[u8]>::first_chunk).map(|n| u64::from_le_bytes(*n)).ok_or_else(cut);
    let (version, length, index_length) = (number(8)? as u32, number(12)?, number(20)?);
    if version > VERSION {
        return Err(Refusal::Newer(version));
    } else if (bytes.len() as u64) < length || bytes.len() < HEAD + SHA256_OUTPUT_LEN {
        return Err(cut());
    }
    let (checked, checksum) = bytes.split_at(bytes.len() - SHA256_OUTPUT_LEN);
    let reserve = limits.memory.saturating_mul(Limits::RESERVE);
    if bytes.len() as u64 > reserve {
        return Err(Refusal::TooLarge(limits.memory));
    } else if digest(&SHA256, checked).as_ref() != checksum || version == 0 || length != bytes.len() as u64 {
        return Err(Refusal::Altered);
    } else if index_length.saturating_mul(INDEX_GROWTH) > reserve {
        return Err(Refusal::TooLarge(limits.memory));
    }
    let parts = checked[HEAD..].split_at_checked(index_length as usize);
    let (index, contents) = parts.ok_or_else(|| Refusal::Malformed("its index goes on past its end".into()))?;
    let index: Index = serde_json::from_slice(index).map_err(|error| Refusal::Malformed(error.to_string()))?;
    index.check(contents.len()).map_err(Refusal::Malformed)?;
    Ok((index, contents))
}

impl Index {
    fn check(&self, contents: usize) -> Result<(), String> {
        let require = |holds: bool, why: &str| if holds { Ok(()) } else { Err(why.to_owned()) };
        require(!self.actors.is_empty(), "it holds no actor")?;
        for kind in &self.kinds {
            kind.layout.check_state()?;
        }
        let mut total = 0usize;
        for actor in &self.actors {
            let kind = actor.kind.map(|kind| self.kinds.get(kind).ok_or("an actor is of no kind")).transpose()?;
            require(actor.offsets.len() == kind.map_or(0, |kind| kind.layout.fields().len()), "a field has no offset")?;
            require(actor.offsets.iter().all(|&at| at as usize <= actor.length), "a field lies outside its state")?;
            total = total.saturating_add(actor.length);
            for (number, handle) in &actor.handles {
                match *handle {
                    StoredHandle::Actor(at) => require(
                        at < self.actors.len() && number % 2 == 0 && *number <= actor.last_handle,
                        "a handle stands for no actor",
                    )?,
                    StoredHandle::Answer(length) => total = total.saturating_add(length),
                    StoredHandle::Ended => {}
                }
            }
        }
        require(total == contents, "its parts do not add up to its length")
    }
}

impl Writer {
    /// `position` gives the place among the stored actors of one that this refers to, if it is live.
    fn add(&mut self, body: &mut Body, mut position: impl FnMut(&Arc<Actor>) -> Option<usize>) {
        let image = body.base.as_ref().expect("it has been saved").image.clone();
        let kind = image.layout.as_ref().map(|layout| {
            let stored = || StoredKind { name: body.program.name().into(), layout: Layout::clone(layout) };
            *self.kinds.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
                self.index.kinds.push(stored());
                self.index.kinds.len() - 1
            })
        });
        let (table, mut answers) = (&body.record().handles, Vec::new());
        let mut entries: Vec<_> = table.entries().collect();
        entries.sort_unstable_by_key(|(number, _)| *number);
        let handle = |(number, thing): (u32, &Thing)| {
            let handle = match thing {
                Thing::Actor(actor) => StoredHandle::Actor(position(actor)?),
                Thing::Future(promise) => match promise.answer() {
                    Some(Answer::Parcel(parcel, _)) if parcel.things.is_empty() => {
                        answers.extend_from_slice(&parcel.bytes);
                        StoredHandle::Answer(parcel.bytes.len())
                    }
                    _ => StoredHandle::Ended,
                },
                Thing::Conn(_) => StoredHandle::Ended,
                Thing::Module(_) | Thing::Gone => return None,
            };
            Some((number, handle))
        };
        let handles = entries.into_iter().filter_map(handle).collect();
        let (length, offsets) = (image.bytes.len(), image.offsets.clone());
        self.index.actors.push(StoredActor { kind, length, offsets, last_handle: table.last(), handles });
        self.contents.push((image, answers));
    }

    fn finish(self) -> Vec<u8> {
        let index = serde_json::to_vec(&self.index).expect("an index is plain data");
        let contents = self.contents.iter().flat_map(|(image, answers)| [&image.bytes, answers]);
        let length = HEAD + index.len() + contents.clone().map(Vec::len).sum::<usize>() + SHA256_OUTPUT_LEN;
        let mut bytes = Vec::with_capacity(length);
        bytes.extend_from_slice(MAGIC);
        bytes.extend_from_slice(&VERSION.to_le_bytes());
        bytes.extend([length, index.len()].into_iter().flat_map(|length| (length as u64).to_le_bytes()));
        [&index].into_iter().chain(contents).for_each(|part| bytes.extend_from_slice(part));
        let checksum = digest(&SHA256, &bytes);
        bytes.extend_from_slice(checksum.as_ref());
        bytes
    }
}
