//! A tree's state as bytes that outlive the process. Every later release has to open these.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | [`MAGIC`] |
//! | 4 | the format's version; this and the next two are little-endian |
//! | 8 | the length of the whole |
//! | 8 | the length of the index |
//! | | the [`Index`], as JSON |
//! | | each actor's state, as `stdlib/internal/snapshot.hk` writes it |
//! | | the answer of each future that has one, and then the message of each letter |
//! | 32 | the SHA-256 of all before |

mod read;
mod write;

use std::collections::BTreeMap;

use hanki_abi::actor::Layout;
use ring::digest::{SHA256, SHA256_OUTPUT_LEN, digest};
use serde::{Deserialize, Serialize};

pub(crate) use read::restore;
pub(super) use write::of_one;
pub(crate) use write::snapshot;

use crate::text::size;
use crate::{Fault, Limits};

const MAGIC: &[u8; 8] = b"\0HANKI\r\n";
/// Format 2 adds `futures`, `handlers` and `letters` to the index. A snapshot with none of those is in format 1.
const VERSION: u32 = 2;
const HEAD: usize = 28;
/// Reading an index takes up to about this many times its size.
const INDEX_GROWTH: u64 = 8;

#[derive(Default, Serialize, Deserialize)]
struct Index {
    kinds: Vec<StoredKind>,
    /// The module's own comes first.
    actors: Vec<StoredActor>,
    /// The answer of each, which holds only earlier ones. One with none waits for a letter, or meets its fault or `Stopped`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    futures: Vec<Option<StoredParcel>>,
    /// Those of the futures that have met a fault, by position.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    faults: BTreeMap<usize, StoredReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    handlers: Vec<StoredHandler>,
    /// Those to each actor are in the order of its mailbox.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    letters: Vec<StoredLetter>,
}

#[derive(Serialize, Deserialize)]
struct StoredReport {
    #[serde(with = "StoredFault")]
    fault: Fault,
    trace: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Fault", rename_all = "snake_case")]
enum StoredFault {
    Trap(String),
    Timeout,
    OutOfMemory,
    StackOverflow,
    Cancelled,
    Overloaded,
    Deadlock,
    Stopped,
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
    /// It handles its letters, and takes no more.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_stopped: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredHandler {
    name: String,
    message: Layout,
    reply: Layout,
}

/// Its parts are positions in `actors`, `handlers` and `futures`.
#[derive(Serialize, Deserialize)]
struct StoredLetter {
    to: usize,
    handler: usize,
    message: StoredParcel,
    future: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct StoredParcel {
    length: usize,
    /// The offset of each, and what it stands for, unless that is a module or an actor that has ended.
    handles: Vec<(usize, Option<StoredHandle>)>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum StoredHandle {
    /// A position in `actors`.
    Actor(usize),
    /// A position in `futures`.
    Future(usize),
    /// Only read: a future of format 1, and the length of its answer, which follows its actor's state.
    Answer(usize),
    /// A connection; or in format 1, a future that has no answer.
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

impl StoredActor {
    /// How much of the contents is its own.
    fn size(&self) -> usize {
        let answers =
            self.handles.iter().map(|(_, handle)| if let StoredHandle::Answer(length) = handle { *length } else { 0 });
        answers.fold(self.length, usize::saturating_add)
    }
}

impl Index {
    fn version(&self) -> u32 {
        if self.futures.is_empty() && self.letters.is_empty() { 1 } else { VERSION }
    }

    fn check(&self, contents: usize) -> Result<(), String> {
        let require = |holds: bool, why: &str| if holds { Ok(()) } else { Err(why.to_owned()) };
        require(!self.actors.is_empty(), "it holds no actor")?;
        self.kinds.iter().try_for_each(|kind| kind.layout.check_state())?;
        self.handlers.iter().try_for_each(|handler| handler.message.check().and_then(|()| handler.reply.check()))?;
        let mut total = 0usize;
        for actor in &self.actors {
            let kind = actor.kind.map(|kind| self.kinds.get(kind).ok_or("an actor is of no kind")).transpose()?;
            require(actor.offsets.len() == kind.map_or(0, |kind| kind.layout.fields().len()), "a field has no offset")?;
            require(actor.offsets.iter().all(|&at| at as usize <= actor.length), "a field lies outside its state")?;
            total = total.saturating_add(actor.size());
            let is_sound = |(number, handle): &(u32, StoredHandle)| match *handle {
                StoredHandle::Actor(at) => at < self.actors.len() && number % 2 == 0 && *number <= actor.last_handle,
                StoredHandle::Future(at) => at < self.futures.len(),
                StoredHandle::Answer(_) | StoredHandle::Ended => true,
            };
            require(actor.handles.iter().all(is_sound), "a handle stands for nothing")?;
        }
        for StoredLetter { to, handler, future, .. } in &self.letters {
            let is_open = future.is_none_or(|future| matches!(self.futures.get(future), Some(None)));
            require(*to < self.actors.len() && *handler < self.handlers.len() && is_open, "a letter goes nowhere")?;
        }
        let answers = self.futures.iter().zip(0..).filter_map(|(answer, position)| Some((answer.as_ref()?, position)));
        for (parcel, futures) in answers.chain(self.letters.iter().map(|letter| (&letter.message, self.futures.len())))
        {
            let is_sound = |(offset, handle): &(usize, Option<StoredHandle>)| {
                offset.saturating_add(4) <= parcel.length
                    && match *handle {
                        Some(StoredHandle::Actor(at)) => at < self.actors.len(),
                        Some(StoredHandle::Future(at)) => at < futures,
                        Some(StoredHandle::Answer(_)) => false,
                        Some(StoredHandle::Ended) | None => true,
                    }
            };
            require(parcel.handles.iter().all(is_sound), "a handle in a message stands for nothing")?;
            total = total.saturating_add(parcel.length);
        }
        require(total == contents, "its parts do not add up to its length")
    }
}
