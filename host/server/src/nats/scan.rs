//! Going through many messages of a stream, by their headers alone.

use async_nats::StatusCode;
use async_nats::jetstream;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::timeout;

use super::format::{Summary, damaged};
use super::stream::{ATTEMPT, Failure, PATIENCE, Stream, api};
use crate::storage::{Result, Sequence, StorageError};

const BATCH: usize = 2000;
/// A consumer may be given to a node that has died.
const TRIES: usize = 6;

pub struct Seen<'a> {
    pub name: &'a str,
    pub sequence: Sequence,
    /// In seconds since 1970.
    pub written: u64,
    /// A part has none.
    pub summary: Option<Summary>,
}

impl Stream {
    /// Shows `each` the messages whose names are `start` and then `wildcard`, oldest first. Each name is shown as of
    /// some moment after this began, and perhaps as it was earlier too.
    pub async fn scan(&self, start: &str, wildcard: &str, mut each: impl FnMut(Seen<'_>) + Send) -> Result<()> {
        let filter = [start, wildcard].concat();
        if self.last(&filter).await?.is_none() {
            return Ok(());
        }
        // A consumer may read from a follower. One that has come to this has caught up.
        let mark = self.mark(&format!("{start}mark")).await?;
        let (mut reached, mut failures) = (0, 0);
        loop {
            let before = reached;
            match self.consume(&filter, mark, &mut reached, &mut each).await {
                Err(StorageError::Unavailable(_)) if reached > before => {}
                Err(StorageError::Unavailable(_)) if failures + 1 < TRIES => failures += 1,
                outcome => return outcome,
            }
        }
    }

    async fn consume(
        &self,
        filter: &str,
        mark: Sequence,
        reached: &mut Sequence,
        each: &mut (impl FnMut(Seen<'_>) + Send),
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Consumer {
            name: String,
        }
        let config = json!({
            "filter_subject": self.subject(filter),
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": *reached + 1,
            "ack_policy": "none",
            "headers_only": true,
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": (2 * PATIENCE).as_nanos() as u64,
        });
        let (client, request) = (&self.client, json!({ "stream_name": self.name, "config": config }));
        let Consumer { name } = api(client, &format!("CONSUMER.CREATE.{}", self.name), &request, 2 * ATTEMPT).await?;
        let outcome = self.pull(&name, mark, reached, each).await;
        // If this is lost, the consumer expires.
        let delete = format!("$JS.API.CONSUMER.DELETE.{}.{name}", self.name);
        let _ = timeout(ATTEMPT, client.publish_with_reply(delete, client.new_inbox(), "".into())).await;
        outcome
    }

    async fn pull(
        &self,
        consumer: &str,
        mark: Sequence,
        reached: &mut Sequence,
        each: &mut (impl FnMut(Seen<'_>) + Send),
    ) -> Result<()> {
        let lost = || StorageError::from(Failure::Unanswered);
        let (client, context) = (&self.client, jetstream::new(self.client.clone()));
        let inbox = client.new_inbox();
        let mut messages = client.subscribe(inbox.clone()).await.map_err(|_| lost())?;
        let mut delivered = 0;
        loop {
            // Short of the mark there is more to wait for. Past it, the first batch that is not full is the last.
            let is_past_mark = *reached >= mark;
            let batch = match is_past_mark {
                true => json!({ "batch": BATCH, "no_wait": true }),
                false => json!({ "batch": BATCH, "no_wait": true, "expires": ATTEMPT.as_nanos() as u64 }),
            };
            let next = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{consumer}", self.name);
            client.publish_with_reply(next, inbox.clone(), batch.to_string().into()).await.map_err(|_| lost())?;
            for count in 0..BATCH {
                let message = timeout(PATIENCE, messages.next()).await.ok().flatten().ok_or_else(lost)?;
                match message.status {
                    None => {}
                    Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) if *reached >= mark => return Ok(()),
                    Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) if count > 0 => break,
                    Some(_) => return Err(lost()),
                }
                let message = jetstream::Message { message, context: context.clone() };
                let info = message.info().map_err(damaged)?;
                delivered += 1;
                if info.consumer_sequence != delivered {
                    return Err(lost());
                }
                let header = message.headers.as_ref().and_then(|headers| headers.get(Summary::HEADER));
                let summary = header.map(|header| Summary::parse(header.as_str())).transpose()?;
                let (name, written) = (self.name_in(&message.subject), info.published.unix_timestamp() as u64);
                each(Seen { name, sequence: info.stream_sequence, written, summary });
                *reached = info.stream_sequence;
            }
        }
    }
}
