//! What is stored in JetStream. Every later release has to open it.
//!
//! Each stream keeps the last message of each subject, and no other. A message is a *cell* or a *part*. A cell is a
//! byte for the format's [`VERSION`], then a random number and a [`Cell`] in postcard's encoding, under a [`Summary`]
//! header. A part is bytes that did not fit in a cell: its subject is the cell's with one more token, and the cell
//! knows it by its sequence number. Parts are written first, so that writing the cell is the one step that counts.
//!
//! | Stream | Subject, after `NAME.stream.` | Holds |
//! |---|---|---|
//! | records | `format` | nothing; it says that the streams have been made, and in which version |
//! | | `tenant.TEXT` | a tenant's record |
//! | | `admin` | the admin token's hash |
//! | | `owners` | who owns each partition |
//! | | `swept` | when the last sweep began |
//! | data | `PLUGIN.actor.TEXT` | a [`Head`] |
//! | | `PLUGIN.blob.TEXT` | a component or a layout |
//! | | `PLUGIN.usage` | how much the plugin stores |
//! | | `restless.PLUGIN.TEXT` | nothing; that actor may have mail from itself |
//! | receipts | `PLUGIN.TEXT` | a [`StoredReceipt`] |
//! | leases | `live.SERVER`, `leaving.SERVER`, `VOLUME.SERVER` | an empty message, which expires |
//!
//! `TEXT` is [`token`]'s, and the other names are 16 hex digits.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::{Receipt, ReceiptId, Result, StorageError};

pub const VERSION: u8 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Cell {
    /// Stands in for what was removed, so that a late write to it is still fenced.
    Removed,
    Value(Rope),
    Actor(Head),
}

/// Bytes of any length: those of each part, and then the tail.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rope {
    pub parts: Vec<u64>,
    /// How many bytes the parts have together.
    pub in_parts: u64,
    pub tail: Bytes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub state: Option<State>,
    /// The [`StoredReceipt`]s of the write that made this head. They are in their own stream before it is replaced.
    pub receipts: Rope,
}

/// The journal is `settled` and then `recent`: each entry's length, as a varint, and its bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub version: u64,
    pub snapshot: Rope,
    /// Large parts, and no tail.
    pub settled: Rope,
    /// Small parts, which are joined into large ones so that a long journal does not make a long head.
    pub recent: Rope,
}

#[derive(Serialize, Deserialize)]
pub struct StoredReceipt {
    id: ReceiptId,
    expires: u64,
    bytes: Bytes,
}

/// What a scan needs to know of a cell, in a header so that it need not fetch the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub is_present: bool,
    /// An actor's version and size; otherwise 0.
    pub version: u64,
    pub bytes: u64,
    pub parts: usize,
}

impl Cell {
    /// No two writes give the same bytes, so a writer that got no answer can tell its own.
    pub fn encode(&self) -> Bytes {
        versioned(&(rand::random::<[u8; 8]>(), self))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        from_versioned::<([u8; 8], Self)>(bytes).map(|(_, cell)| cell)
    }

    pub fn parts(&self) -> Vec<u64> {
        match self {
            Self::Removed => Vec::new(),
            Self::Value(rope) => rope.parts.clone(),
            Self::Actor(head) => head.parts(),
        }
    }

    pub fn summary(&self) -> Summary {
        let parts = self.parts().len();
        match self {
            Self::Actor(Head { state: Some(state), .. }) => {
                Summary { is_present: true, version: state.version, bytes: state.size(), parts }
            }
            other => Summary { is_present: matches!(other, Self::Value(_)), parts, ..Summary::default() },
        }
    }
}

impl Rope {
    pub fn size(&self) -> u64 {
        self.in_parts + self.tail.len() as u64
    }
}

impl Head {
    pub fn parts(&self) -> Vec<u64> {
        let state = self.state.iter().flat_map(|state| [&state.snapshot, &state.settled, &state.recent]);
        state.chain([&self.receipts]).flat_map(|rope| rope.parts.iter().copied()).collect()
    }

    pub fn size(&self) -> u64 {
        self.state.as_ref().map_or(0, State::size)
    }
}

impl State {
    /// About what a head's subject, headers and place in the index take.
    const OVERHEAD: u64 = 128;

    fn size(&self) -> u64 {
        Self::OVERHEAD + self.snapshot.size() + self.settled.size() + self.recent.size()
    }
}

impl Summary {
    pub const HEADER: &str = "Hanki-Cell";

    pub fn parse(text: &str) -> Result<Self> {
        let numbers: Result<Vec<u64>, _> = text.split(' ').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[format, present, version, bytes, parts]) if format == u64::from(VERSION) => {
                Ok(Self { is_present: present != 0, version, bytes, parts: parts as usize })
            }
            _ => {
                Err(StorageError::Unreadable(format!("a cell's header is {text:?}, which this release does not know")))
            }
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{VERSION} {} {} {} {}", u8::from(self.is_present), self.version, self.bytes, self.parts)
    }
}

impl From<&Receipt> for StoredReceipt {
    fn from(receipt: &Receipt) -> Self {
        Self { id: receipt.id, expires: receipt.expires, bytes: receipt.bytes.clone() }
    }
}

impl From<StoredReceipt> for Receipt {
    fn from(StoredReceipt { id, expires, bytes }: StoredReceipt) -> Self {
        Self { id, expires, bytes }
    }
}

/// Any bytes as one token of a subject: never empty, and with no dot, space or wildcard.
pub fn token(bytes: impl AsRef<[u8]>) -> String {
    format!("k{}", URL_SAFE_NO_PAD.encode(bytes))
}

pub fn from_token(token: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(token.strip_prefix('k')?).ok()
}

pub fn text_from_token(token: &str) -> Option<String> {
    String::from_utf8(from_token(token)?).ok()
}

pub fn encode(value: &impl Serialize) -> Bytes {
    encode_after(Vec::new(), value)
}

pub fn encode_after(mut start: Vec<u8>, value: &impl Serialize) -> Bytes {
    postcard::to_extend(value, &mut start).expect("every length is known");
    start.into()
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(damaged)
}

pub fn versioned(value: &impl Serialize) -> Bytes {
    encode_after(vec![VERSION], value)
}

pub fn from_versioned<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&VERSION, rest)) => decode(rest),
        Some((other, _)) => Err(StorageError::Unreadable(format!(
            "it is in format {other}, and this release of Hanki reads format {VERSION}"
        ))),
        None => Err(damaged("a message is empty")),
    }
}

pub fn entries(journal: &Bytes) -> Result<Vec<Bytes>> {
    let (mut entries, mut rest) = (Vec::new(), &journal[..]);
    while !rest.is_empty() {
        let (entry, after) = postcard::take_from_bytes::<&[u8]>(rest).map_err(damaged)?;
        entries.push(journal.slice_ref(entry));
        rest = after;
    }
    Ok(entries)
}

pub fn damaged(why: impl fmt::Display) -> StorageError {
    StorageError::Unreadable(why.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_one_plain_token() {
        for text in ["", "a.b", "*", ">", "a b\r\nPUB x 0", "ключ", "\0"] {
            let token = token(text);
            assert!(!token.is_empty() && token.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b)));
            assert_eq!(text_from_token(&token).as_deref(), Some(text));
        }
    }

    /// The bytes are written out from the layout above and postcard's specification.
    #[test]
    fn a_head_of_version_1_is_read() {
        let (start, actor_at_version_3) = ([1, 9, 9, 9, 9, 9, 9, 9, 9], [2, 1, 3]);
        let (snapshot, settled, recent) = ([1, 0xac, 2, 5, 0], [0, 0, 0], [0, 0, 5, 1, b'a', 2, b'b', b'c']);
        let bytes = [&start[..], &actor_at_version_3, &snapshot, &settled, &recent, &[0, 0, 0]].concat();
        let cell = Cell::decode(&bytes).unwrap();
        assert_eq!(cell.parts(), [300]);
        assert_eq!(cell.summary(), Summary::parse("1 1 3 138 1").unwrap());
        assert_eq!(cell.encode()[9..], bytes[9..]);
        let Cell::Actor(Head { state: Some(state), .. }) = cell else { panic!("{cell:?}") };
        assert_eq!(entries(&state.recent.tail).unwrap(), ["a", "bc"]);
        for length in 0..bytes.len() {
            assert!(matches!(Cell::decode(&bytes[..length]), Err(StorageError::Unreadable(_))));
        }
    }

    #[test]
    fn a_later_format_is_refused() {
        assert!(Cell::decode(&[2; 10]).unwrap_err().to_string().contains("format 2"));
        assert!(Summary::parse("2 1 3 138 1").is_err());
    }
}
