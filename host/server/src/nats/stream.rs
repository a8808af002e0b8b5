//! One stream, as messages under names: fenced writes whose outcome is known, and reads from the leader.
//!
//! The client's key-value and object stores would not do: they read from followers, and take no message id.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::header::{NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, NATS_MESSAGE_ID};
use async_nats::jetstream::publish::PublishAck;
use async_nats::jetstream::response::Response;
use async_nats::jetstream::stream::RawMessage;
use async_nats::jetstream::{self, ErrorCode};
use async_nats::{Client, HeaderMap, Request, RequestErrorKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::format::{Cell, Summary, damaged};
use crate::lock;
use crate::storage::{NOTHING, Result, Sequence, StorageError};

/// How long one read or write is tried for.
pub const PATIENCE: Duration = Duration::from_secs(3);
/// How long one request is waited for, before it is sent again.
pub const ATTEMPT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(25);
/// A follower waits at least 4 s for a silent leader. So for this long after a write began that was acknowledged, no
/// deposed leader answers a read. One that steps down is replaced sooner, and before NATS 2.11 its successor may answer
/// before it has caught up; a write that rests on such a read is fenced.
const LEADER_HOLDS: Duration = Duration::from_secs(2);

pub struct Stream {
    pub client: Client,
    pub name: String,
    /// What comes before a name in its subject.
    pub prefix: String,
    /// When the latest write that was acknowledged began.
    confirmed: Mutex<Option<Instant>>,
    confirming: tokio::sync::Mutex<()>,
}

pub struct Message {
    pub name: String,
    pub sequence: Sequence,
    pub payload: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Nobody was handed the request.
    #[error("{0}")]
    Undelivered(String),
    #[error("NATS did not answer in time")]
    Unanswered,
    #[error("JetStream says: {0}")]
    Refused(jetstream::Error),
}

impl Stream {
    pub fn new(client: Client, service: &str, kind: &str) -> Self {
        let (name, prefix) = (format!("{service}_{kind}"), format!("{service}.{kind}."));
        Self { client, name, prefix, confirmed: Mutex::new(None), confirming: tokio::sync::Mutex::new(()) }
    }

    pub fn subject(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    /// Writes in place of what the name has. With `expected`, only if that is its sequence number; then the payload
    /// has to be like no other.
    pub async fn put(
        &self,
        name: &str,
        expected: Option<Sequence>,
        summary: Option<Summary>,
        payload: Bytes,
    ) -> Result<Sequence> {
        let (mut headers, mut without_id) = (HeaderMap::new(), None);
        if let Some(summary) = summary {
            headers.insert(Summary::HEADER, summary.to_string());
        }
        if let Some(expected) = expected {
            headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, expected.to_string());
            // NATS 2.9 compares any sequence but 0 before it replicates, so two writes in flight can both pass. It
            // compares ids afterwards, and these two have the same. The name is in it lest a wrong guess use it up.
            if expected != NOTHING {
                without_id = Some(headers.clone());
                headers.insert(NATS_MESSAGE_ID, format!("{expected}.{name}"));
            }
        }
        let (deadline, mut may_be_stored) = (Instant::now() + PATIENCE, false);
        let error = loop {
            let failure = match self.publish(name, headers.clone(), payload.clone()).await {
                Ok(ack) if !ack.duplicate => return Ok(ack.sequence),
                // NATS 2.10 keeps the id of a write that it did not store. By 2.10.27 it needs none to fence a write.
                Ok(ack) if ack.sequence == 0 && self.client.is_server_compatible(2, 10, 27) => {
                    headers = without_id.take().unwrap_or(headers);
                    None
                }
                Ok(_) => None,
                Err(failure) if failure.is(&[ErrorCode::STREAM_WRONG_LAST_SEQUENCE]) => None,
                Err(failure) if failure.is_full() => break StorageError::Full,
                Err(failure) => Some(failure),
            };
            match &failure {
                Some(failure) => may_be_stored |= !failure.changed_nothing(),
                // Something got there first, which may be an earlier attempt at this.
                None => match Box::pin(self.last(name)).await {
                    Ok(Some(last)) if last.payload == payload => return Ok(last.sequence),
                    Ok(last) if Some(last.as_ref().map_or(NOTHING, |last| last.sequence)) == expected => {}
                    Ok(_) => break StorageError::Conflict,
                    Err(error) => break error,
                },
            }
            if Instant::now() >= deadline {
                break failure.map_or(StorageError::Conflict, StorageError::from);
            }
            sleep(PAUSE).await;
        };
        Err(match error {
            StorageError::Unavailable(why) if may_be_stored => StorageError::Unknown(why),
            other if may_be_stored => StorageError::Unknown(other.to_string()),
            other => other,
        })
    }

    /// One attempt at a write.
    pub async fn publish(&self, name: &str, headers: HeaderMap, payload: Bytes) -> Result<PublishAck, Failure> {
        let (began, mut request) = (Instant::now(), Request::new().payload(payload));
        request.headers = Some(headers).filter(|headers| !headers.is_empty());
        let ack: PublishAck = request_json(&self.client, self.subject(name), request, ATTEMPT).await?;
        if !ack.duplicate {
            let mut confirmed = lock(&self.confirmed);
            *confirmed = confirmed.max(Some(began));
        }
        Ok(ack)
    }

    /// Writes a cell that means nothing. Whoever has seen it has seen every write that was answered before.
    pub async fn mark(&self, name: &str) -> Result<Sequence> {
        self.put(name, None, Some(Cell::Removed.summary()), Cell::Removed.encode()).await.map_err(|error| match error {
            StorageError::Unknown(why) => StorageError::Unavailable(why),
            other => other,
        })
    }

    /// The last message whose name matches.
    pub async fn last(&self, filter: &str) -> Result<Option<Message>> {
        self.read(json!({ "last_by_subj": self.subject(filter) })).await
    }

    pub async fn at(&self, sequence: Sequence) -> Result<Option<Message>> {
        self.read(json!({ "seq": sequence })).await
    }

    pub async fn after(&self, sequence: Sequence) -> Result<Option<Message>> {
        self.read(json!({ "seq": sequence + 1, "next_by_subj": self.subject(">") })).await
    }

    /// The names that match, for a stream that has few.
    pub async fn names(&self, filter: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Info {
            state: Subjects,
            #[serde(default)]
            total: usize,
        }
        #[derive(Deserialize)]
        struct Subjects {
            #[serde(default)]
            subjects: HashMap<String, IgnoredAny>,
        }
        let mut names = Vec::new();
        loop {
            let page = json!({ "subjects_filter": self.subject(filter), "offset": names.len() });
            let Info { state, total } = self.ask_leader("STREAM.INFO", page).await?.ok_or(Failure::Unanswered)?;
            names.extend(state.subjects.keys().map(|subject| self.name_in(subject).to_owned()));
            if state.subjects.is_empty() || names.len() >= total {
                return Ok(names);
            }
        }
    }

    /// It is no error if it has gone already.
    pub async fn delete(&self, sequence: Sequence) -> Result<()> {
        match self.ask::<IgnoredAny>("STREAM.MSG.DELETE", &json!({ "seq": sequence, "no_erase": true })).await {
            Err(failure @ Failure::Refused(_)) => self.at(sequence).await?.map_or(Ok(()), |_| Err(failure.into())),
            other => other.map(drop).map_err(Into::into),
        }
    }

    pub async fn purge(&self, filter: &str) -> Result<()> {
        match self.ask::<IgnoredAny>("STREAM.PURGE", &json!({ "filter": self.subject(filter) })).await {
            Ok(_) => Ok(()),
            Err(failure) => Err(StorageError::Unknown(failure.to_string())),
        }
    }

    pub fn name_in<'a>(&self, subject: &'a str) -> &'a str {
        subject.trim_prefix(&self.prefix)
    }

    async fn read(&self, which: Value) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Found {
            message: RawMessage,
        }
        let Some(Found { message }) = self.ask_leader("STREAM.MSG.GET", which).await? else { return Ok(None) };
        let payload = STANDARD.decode(message.payload).map_err(damaged)?.into();
        Ok(Some(Message { name: self.name_in(&message.subject).to_owned(), sequence: message.sequence, payload }))
    }

    /// A leader answers reads without asking its followers, so an answer counts only while it is known to lead.
    async fn ask_leader<T: DeserializeOwned>(&self, verb: &str, body: Value) -> Result<Option<T>> {
        let asking = async {
            loop {
                let is_full = match self.confirm_leader().await {
                    Err(StorageError::Full) => true,
                    other => other.map(|()| false)?,
                };
                let confirmed = *lock(&self.confirmed);
                let answer = match self.ask(verb, &body).await {
                    Err(failure) if failure.is(&[ErrorCode::NO_MESSAGE_FOUND]) => None,
                    other => Some(other?),
                };
                // A stream that takes no writes has no newer ones to miss.
                if is_full || confirmed.is_some_and(|at| at.elapsed() < LEADER_HOLDS + ATTEMPT) {
                    return Ok(answer);
                }
            }
        };
        timeout(PATIENCE + ATTEMPT, asking).await.unwrap_or_else(|_| Err(Failure::Unanswered.into()))
    }

    async fn confirm_leader(&self) -> Result<()> {
        let holds = || lock(&self.confirmed).is_some_and(|at| at.elapsed() < LEADER_HOLDS);
        if holds() {
            return Ok(());
        }
        let _one_for_all = self.confirming.lock().await;
        if holds() { Ok(()) } else { self.mark("mark").await.map(drop) }
    }

    /// A request to JetStream about this stream, which does no harm if it is made twice.
    async fn ask<T: DeserializeOwned>(&self, verb: &str, body: &Value) -> Result<T, Failure> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match api(&self.client, &format!("{verb}.{}", self.name), body, ATTEMPT).await {
                Err(failure) if failure.may_pass() && Instant::now() < deadline => sleep(PAUSE).await,
                other => return other,
            }
        }
    }
}

impl Failure {
    pub fn is(&self, codes: &[ErrorCode]) -> bool {
        matches!(self, Self::Refused(error) if codes.contains(&error.error_code()))
    }

    pub fn may_pass(&self) -> bool {
        !matches!(self, Self::Refused(error) if error.code() != 503)
    }

    fn is_full(&self) -> bool {
        self.is(&[ErrorCode::ACCOUNT_RESOURCES_EXCEEDED, ErrorCode::INSUFFICIENT_RESOURCES])
            || self.is(&[ErrorCode::STREAM_STORE_FAILED]) && self.to_string().contains("maximum")
    }

    fn changed_nothing(&self) -> bool {
        matches!(self, Self::Undelivered(_))
            || self.is(&[ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT, ErrorCode::STREAM_DUPLICATE_MESSAGE_CONFLICT])
    }
}

impl From<Failure> for StorageError {
    fn from(failure: Failure) -> Self {
        Self::Unavailable(failure.to_string())
    }
}

/// One request to JetStream's API. A null body is sent as none.
pub async fn api<T: DeserializeOwned>(client: &Client, what: &str, body: &Value, wait: Duration) -> Result<T, Failure> {
    let payload = if body.is_null() { Bytes::new() } else { body.to_string().into() };
    request_json(client, format!("$JS.API.{what}"), Request::new().payload(payload), wait).await
}

async fn request_json<T: DeserializeOwned>(
    client: &Client,
    subject: String,
    what: Request,
    wait: Duration,
) -> Result<T, Failure> {
    let answer = timeout(wait, request(client, subject, what)).await.map_err(|_| Failure::Unanswered)??;
    match serde_json::from_slice(&answer).map_err(|_| Failure::Unanswered)? {
        Response::Ok(value) => Ok(value),
        Response::Err { error } => Err(Failure::Refused(error)),
    }
}

/// Waits for as long as the caller does.
pub async fn request(client: &Client, subject: String, request: Request) -> Result<Bytes, Failure> {
    // The client would keep it until it has a connection again, however long that takes.
    if client.connection_state() != State::Connected {
        return Err(Failure::Undelivered("there is no connection to NATS".into()));
    }
    match client.send_request(subject, request.timeout(None)).await {
        Ok(answer) => Ok(answer.payload),
        Err(error) => Err(match error.kind() {
            RequestErrorKind::NoResponders => Failure::Undelivered("JetStream has no leader, or no quorum".into()),
            RequestErrorKind::MaxPayloadExceeded => Failure::Undelivered(error.to_string()),
            _ => Failure::Unanswered,
        }),
    }
}
