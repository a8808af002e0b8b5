//! Values of any size in a stream whose messages are limited in size.

use std::collections::HashSet;
use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::format::{self, Cell, Rope, damaged};
use super::stream::Stream;
use crate::storage::{NOTHING, Result, Sequence, StorageError};

/// The parts of one value that are on their way at once.
const AT_ONCE: usize = 8;
/// A part that is larger than this waits for its turn on the connection, so that small messages are not held up.
const SMALL: u64 = 16 << 10;
const LARGE_AT_ONCE: usize = 16;

#[derive(Clone)]
pub struct Cells {
    stream: Arc<Stream>,
    large: Arc<Semaphore>,
}

/// The most bytes in a part. It leaves room for a read's answer, which is in base64.
pub fn part_size(client: &async_nats::Client) -> usize {
    (client.max_payload() / 2).min(256 << 10)
}

impl Deref for Cells {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl Cells {
    pub fn new(stream: Stream) -> Self {
        Self { stream: Arc::new(stream), large: Arc::new(Semaphore::new(LARGE_AT_ONCE)) }
    }

    pub async fn cell(&self, name: &str) -> Result<(Sequence, Cell)> {
        match self.last(name).await? {
            Some(message) => Ok((message.sequence, Cell::decode(&message.payload)?)),
            None => Ok((NOTHING, Cell::Removed)),
        }
    }

    /// Puts `new` in place of the cell at `expected`, which has `old_parts`, and lets go of the parts that lose.
    pub async fn swap(&self, name: &str, expected: Sequence, old_parts: Vec<u64>, new: &Cell) -> Result<Sequence> {
        let outcome = self.put(name, Some(expected), Some(new.summary()), new.encode()).await;
        match outcome {
            Ok(_) => self.discard(old_parts, new.parts()),
            Err(StorageError::Conflict) => self.discard(new.parts(), old_parts),
            // Even if the leader was full, a follower may have it.
            Err(_) => {}
        }
        outcome
    }

    pub async fn value(&self, name: &str) -> Result<(Sequence, Option<Bytes>)> {
        loop {
            let (sequence, Cell::Value(rope)) = (match self.cell(name).await? {
                (sequence, Cell::Removed) => return Ok((sequence, None)),
                other => other,
            }) else {
                return Err(damaged(format!("{name} is no value")));
            };
            if let Some(bytes) = self.fetch(name, sequence, &rope).await? {
                return Ok((sequence, Some(bytes)));
            }
        }
    }

    pub async fn decoded<T: DeserializeOwned>(&self, name: &str) -> Result<(Sequence, Option<T>)> {
        let (sequence, bytes) = self.value(name).await?;
        Ok((sequence, bytes.as_deref().map(format::decode).transpose()?))
    }

    /// Writes a value, or removes it, in place of the cell at `expected`, which has `old_parts`.
    pub async fn set(
        &self,
        name: &str,
        expected: Sequence,
        old_parts: Vec<u64>,
        value: Option<Bytes>,
    ) -> Result<Sequence> {
        let new = match value {
            Some(bytes) => Cell::Value(self.rope(name, bytes, part_size(&self.client)).await?),
            None => Cell::Removed,
        };
        self.swap(name, expected, old_parts, &new).await
    }

    /// Bytes as a rope for that cell: in its tail if they are no more than `inline`, and otherwise all in parts.
    pub async fn rope(&self, name: &str, bytes: Bytes, inline: usize) -> Result<Rope> {
        if bytes.len() <= inline {
            return Ok(Rope { tail: bytes, ..Rope::default() });
        }
        let pieces: Vec<_> = bytes.chunks(part_size(&self.client)).map(|piece| bytes.slice_ref(piece)).collect();
        let mut parts = Vec::new();
        for some in pieces.chunks(AT_ONCE) {
            let written = join_all(some.iter().map(|piece| self.put_part(name, piece.clone()))).await;
            parts.extend(written.iter().flatten());
            if let Some(error) = written.into_iter().find_map(Result::err) {
                // They may be what has filled the store.
                self.discard(parts, Vec::new());
                return Err(error);
            }
        }
        Ok(Rope { parts, in_parts: bytes.len() as u64, tail: Bytes::new() })
    }

    /// The bytes of a rope of the cell at `sequence`, or `None` if that has been replaced and they have gone.
    pub async fn fetch(&self, name: &str, sequence: Sequence, rope: &Rope) -> Result<Option<Bytes>> {
        if rope.parts.is_empty() {
            return Ok(Some(rope.tail.clone()));
        }
        let each = rope.in_parts / rope.parts.len() as u64;
        let read = |part| async move {
            let _turn = self.turn(each).await;
            self.at(part).await
        };
        let (mut parts, mut bytes) = (stream::iter(rope.parts.clone()).map(read).buffered(AT_ONCE), Vec::new());
        while let Some(Some(part)) = parts.try_next().await? {
            if part.name.rsplit_once('.').is_none_or(|(cell, _)| cell != name) {
                break;
            }
            bytes.extend_from_slice(&part.payload);
        }
        if bytes.len() as u64 == rope.in_parts {
            bytes.extend_from_slice(&rope.tail);
            return Ok(Some(bytes.into()));
        }
        drop(parts);
        match self.last(name).await? {
            Some(last) if last.sequence == sequence => Err(damaged(format!("a part of {name} is missing"))),
            _ => Ok(None),
        }
    }

    async fn put_part(&self, name: &str, piece: Bytes) -> Result<Sequence> {
        let _turn = self.turn(piece.len() as u64).await;
        let name = format!("{name}.{:016x}", rand::random::<u64>());
        // Fenced, or an attempt that arrived late would move the part to another sequence number.
        self.put(&name, Some(NOTHING), None, piece).await.map_err(|error| match error {
            StorageError::Unknown(why) => StorageError::Unavailable(why),
            other => other,
        })
    }

    async fn turn(&self, size: u64) -> Option<SemaphorePermit<'_>> {
        if size > SMALL { self.large.acquire().await.ok() } else { None }
    }

    /// Deletes parts in the background. What that misses is left to the next sweep.
    fn discard(&self, mut parts: Vec<u64>, but: Vec<u64>) {
        if but.starts_with(&parts) {
            return;
        }
        let kept: HashSet<_> = but.into_iter().collect();
        parts.retain(|part| !kept.contains(part));
        let stream = self.stream.clone();
        tokio::spawn(async move {
            stream::iter(parts).map(Ok).try_for_each_concurrent(AT_ONCE, |part| stream.delete(part)).await
        });
    }
}
