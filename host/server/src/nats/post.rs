//! Requests from one server to another, of any size, over plain NATS. That delivers a message once or not at all.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::{Client, Request, Subscriber};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::cells::part_size;
use super::format::{from_versioned, versioned};
use super::ownership::{Partition, ServerId};
use super::stream::{ATTEMPT, Failure, PATIENCE, request};
use crate::lock;
use crate::volume::Volume;

/// A body that is larger stays with its sender, and the receiver fetches it piece by piece at its own pace.
const WHOLE: usize = 32 << 10;
const HELD_FOR: Duration = Duration::from_secs(30);
const PIECES_AT_ONCE: usize = 16;

pub struct Post {
    client: Client,
    prefix: String,
    me: ServerId,
    held: Mutex<HashMap<u64, Bytes>>,
    running: Mutex<HashSet<u64>>,
    pieces: Semaphore,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Purpose {
    Call(Partition),
    Notice,
    CallOn(Partition, Volume),
}

pub enum Outcome {
    Answered(Bytes),
    NotRun,
    /// It may have run, or may yet.
    Lost,
}

#[derive(Serialize, Deserialize)]
enum Ask {
    Run { id: u64, purpose: Purpose, body: Parcel },
    IsRunning(u64),
    Piece { id: u64, offset: usize },
}

#[derive(Serialize, Deserialize)]
enum Answer {
    No,
    Yes,
    Body(Parcel),
}

#[derive(Serialize, Deserialize)]
enum Parcel {
    Whole(Bytes),
    Held { by: ServerId, id: u64, size: usize },
}

impl Post {
    pub fn new(client: Client, service: &str, me: ServerId) -> Arc<Self> {
        let (held, running, pieces) = (Mutex::default(), Mutex::default(), Semaphore::new(PIECES_AT_ONCE));
        Arc::new(Self { client, prefix: format!("{service}.post"), me, held, running, pieces })
    }

    pub fn address(&self, server: ServerId) -> String {
        format!("{}.{server:016x}", self.prefix)
    }

    /// Whether any other server waits for an answer from this one, or for the rest of one.
    pub fn is_busy(&self) -> bool {
        !lock(&self.running).is_empty() || !lock(&self.held).is_empty()
    }

    /// Waits for as long as the other server says that it is at work, or says nothing.
    pub async fn send(self: &Arc<Self>, to: ServerId, purpose: Purpose, body: Bytes) -> Outcome {
        let id = rand::random();
        let body = self.pack(id, body);
        let denied = async {
            loop {
                sleep(ATTEMPT).await;
                let answer = timeout(ATTEMPT, self.ask(to, &Ask::IsRunning(id))).await;
                if let Ok(Ok(Answer::No) | Err(Failure::Undelivered(_))) = answer {
                    return;
                }
            }
        };
        let run = Ask::Run { id, purpose, body };
        let answer = tokio::select! {
            biased;
            answer = self.ask(to, &run) => answer,
            () = denied => Err(Failure::Unanswered),
        };
        lock(&self.held).remove(&id);
        match answer {
            Ok(Answer::Body(parcel)) => self.unpack(parcel).await.map_or(Outcome::Lost, Outcome::Answered),
            Ok(Answer::No) | Err(Failure::Undelivered(_)) => Outcome::NotRun,
            _ => Outcome::Lost,
        }
    }

    /// Answers what comes to this server's address. `run` gives `None` for what it will not run.
    pub async fn receive<F>(
        self: Arc<Self>,
        mut inbox: Subscriber,
        run: impl Fn(Purpose, Bytes) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Option<Bytes>> + Send,
    {
        while let Some(message) = inbox.next().await {
            let Some(reply) = message.reply else { continue };
            // What a later release asks, this one does not do.
            let ask = from_versioned(&message.payload).ok();
            let running = match ask {
                Some(Ask::Run { id, .. }) => Some(Running::new(self.clone(), id)),
                _ => None,
            };
            let (post, run) = (self.clone(), run.clone());
            tokio::spawn(async move {
                let answer = match ask {
                    Some(Ask::Run { purpose, body, .. }) => match post.unpack(body).await {
                        Some(body) => {
                            run(purpose, body).await.map(|body| Answer::Body(post.pack(rand::random(), body)))
                        }
                        None => None,
                    },
                    Some(Ask::IsRunning(id)) => lock(&post.running).contains(&id).then_some(Answer::Yes),
                    Some(Ask::Piece { id, offset }) => post.piece(id, offset).map(|it| Answer::Body(Parcel::Whole(it))),
                    None => None,
                };
                let _ = post.client.publish(reply, versioned(&answer.unwrap_or(Answer::No))).await;
                // Only now, so that word that it is not running never overtakes the answer.
                drop(running);
            });
        }
    }

    async fn ask(&self, to: ServerId, ask: &Ask) -> Result<Answer, Failure> {
        let answer = request(&self.client, self.address(to), Request::new().payload(versioned(ask))).await?;
        from_versioned(&answer).map_err(|_| Failure::Unanswered)
    }

    fn pack(self: &Arc<Self>, id: u64, body: Bytes) -> Parcel {
        let size = body.len();
        if size <= WHOLE {
            return Parcel::Whole(body);
        }
        lock(&self.held).insert(id, body);
        let post = self.clone();
        tokio::spawn(async move {
            sleep(HELD_FOR).await;
            lock(&post.held).remove(&id);
        });
        Parcel::Held { by: self.me, id, size }
    }

    fn piece(&self, id: u64, offset: usize) -> Option<Bytes> {
        let mut held = lock(&self.held);
        let mut rest = held.get(&id).filter(|body| offset < body.len())?.slice(offset..);
        let piece = rest.split_to(rest.len().min(part_size(&self.client)));
        if rest.is_empty() {
            held.remove(&id);
        }
        Some(piece)
    }

    async fn unpack(&self, parcel: Parcel) -> Option<Bytes> {
        let (by, id, size) = match parcel {
            Parcel::Whole(body) => return Some(body),
            Parcel::Held { by, id, size } => (by, id, size),
        };
        let mut body = Vec::new();
        while body.len() < size {
            let _turn = self.pieces.acquire().await;
            match timeout(PATIENCE, self.ask(by, &Ask::Piece { id, offset: body.len() })).await {
                Ok(Ok(Answer::Body(Parcel::Whole(piece)))) => body.extend_from_slice(&piece),
                _ => return None,
            }
        }
        Some(body.into())
    }
}

struct Running(Arc<Post>, u64);

impl Running {
    fn new(post: Arc<Post>, id: u64) -> Self {
        lock(&post.running).insert(id);
        Self(post, id)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        lock(&self.0.running).remove(&self.1);
    }
}
