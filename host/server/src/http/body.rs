//! Reading a request, within limits on its size and its time.

use std::time::{Duration, Instant};

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::HeaderMap;
use axum::http::header::EXPECT;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;

use crate::{Code, Error, Result, Service};

/// A body gets this long, and a second more for each `SLOWEST` bytes of it that have come.
const GRACE: Duration = Duration::from_secs(10);
const SLOWEST: f64 = (32 << 10) as f64;
/// How long, and how much of, a body that is not wanted is read and dropped.
const LINGER: Duration = Duration::from_secs(5);
const MOST_DROPPED: usize = 256 << 20;

/// A request whose body has not been read. `P` is what its path names.
pub(super) struct Incoming<P> {
    /// An error here waits until the caller is known to be allowed.
    pub path: Result<P>,
    pub headers: HeaderMap,
    pub body: Unread,
}

pub(super) struct Unread {
    body: Body,
    /// The client sends it only once it is asked for.
    is_withheld: bool,
    has_ended: bool,
}

impl<P: DeserializeOwned + Send> FromRequest<Service> for Incoming<P> {
    type Rejection = Error;

    async fn from_request(request: Request, service: &Service) -> Result<Incoming<P>> {
        let (mut head, body) = request.into_parts();
        tracing::debug!(method = %head.method, path = head.uri.path(), "request");
        let body = Unread::new(body, &head.headers);
        let path = Path::from_request_parts(&mut head, service).await.map(|Path(path)| path);
        let path = path.map_err(|_| Code::BadRequest.because("a name or a key in the path is not UTF-8"));
        Ok(Incoming { path, headers: head.headers, body })
    }
}

impl Unread {
    pub fn new(body: Body, headers: &HeaderMap) -> Unread {
        Unread { body, is_withheld: headers.contains_key(EXPECT), has_ended: false }
    }

    /// `count` is shown each piece before it is kept.
    pub async fn read(&mut self, most: usize, mut count: impl FnMut(&[u8]) -> Result<()>) -> Result<Vec<u8>> {
        let too_large = || Code::TooLarge.because(format!("the body is larger than the limit of {} KiB", most >> 10));
        if self.body.size_hint().lower() > most as u64 {
            return Err(too_large());
        }
        self.is_withheld = false;
        let (mut bytes, started) = (Vec::new(), Instant::now());
        while !self.body.is_end_stream() {
            let deadline = started + GRACE + Duration::from_secs_f64(bytes.len() as f64 / SLOWEST);
            let Ok(frame) = tokio::time::timeout_at(deadline.into(), self.body.frame()).await else {
                self.has_ended = true;
                return Err(Code::TooSlow.because("the body did not come in time"));
            };
            let frame =
                frame.transpose().map_err(|why| Code::BadRequest.because(format!("the body is broken: {why}")))?;
            let Some(frame) = frame else { break };
            let piece = frame.into_data().unwrap_or_default();
            if bytes.len() + piece.len() > most {
                return Err(too_large());
            }
            count(&piece)?;
            bytes.extend_from_slice(&piece);
        }
        self.has_ended = true;
        Ok(bytes)
    }
}

/// Closing a connection with input unread resets it, and a client that is still sending would never see its answer.
impl Drop for Unread {
    fn drop(&mut self) {
        if self.has_ended || self.is_withheld || self.body.is_end_stream() {
            return;
        }
        let (mut body, mut dropped) = (std::mem::take(&mut self.body), 0);
        let drain = async move {
            while let (Some(Ok(frame)), ..MOST_DROPPED) = (body.frame().await, dropped) {
                dropped += frame.data_ref().map_or(0, |piece| piece.len());
            }
        };
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(tokio::time::timeout(LINGER, drain));
        }
    }
}
