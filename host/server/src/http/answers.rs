//! Results and errors as responses.

use std::mem::DropGuard;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;
use serde_json::json;

use crate::quota::Ticket;
use crate::{Code, Error, Result, Tenant};

/// An answer longer than this may not fit the socket, and then waits in memory for its client.
const LARGE: usize = 64 << 10;
/// A refusal is held back this long for each other of its tenant's that is, so that the more clients ask again at once,
/// the longer each waits, and a flood takes a fixed part of the server's time.
const PENALTY: Duration = Duration::from_micros(500);
const LONGEST_PENALTY: Duration = Duration::from_secs(2);
/// An error's message repeats no more than this of a thrown value.
const SHOWN: usize = 200;

/// Text that counts against its tenant's memory.
struct Held(String, #[allow(dead_code, reason = "it is given back when dropped")] Ticket);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

pub(super) fn ok(value: &impl Serialize) -> Result<Response> {
    Ok(json_response(serde_json::to_vec(value).expect("an answer is plain data").into()))
}

/// The response to a call, whose result is JSON text.
pub(super) async fn of_call(tenant: &Tenant, answer: Result<String>) -> Response {
    let (text, error) = match answer {
        Ok(result) => ([r#"{"ok":"#, &result, "}"].concat(), None),
        Err(error) => (text_of(&error), Some(error)),
    };
    let body = match text.len() {
        ..=LARGE => text.into(),
        length => Bytes::from_owner(Held(text, tenant.hold_answer(length))),
    };
    let Some(error) = error else { return json_response(body) };
    hold_back(tenant, &error).await;
    error_response(&error, body)
}

pub(super) async fn hold_back(tenant: &Tenant, error: &Error) {
    if error.code() == Code::OverQuota {
        let counted = DropGuard::new(&tenant.state.meter.refusals, |count| _ = count.fetch_sub(1, Relaxed));
        let longest = (PENALTY * (counted.fetch_add(1, Relaxed) as u32 + 1)).min(LONGEST_PENALTY);
        // Clients that were refused together must not come back together.
        tokio::time::sleep(rand::random_range(longest / 2..=longest)).await;
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        error_response(&self, text_of(&self).into())
    }
}

fn text_of(error: &Error) -> String {
    let code = error.code();
    match error {
        Error::Thrown(thrown) => {
            let shown = &thrown[..thrown.floor_char_boundary(SHOWN)];
            let message =
                json!(format!("the plugin threw {shown}{}", if shown.len() < thrown.len() { "…" } else { "" }));
            return format!(r#"{{"error":{},"message":{message},"thrown":{thrown}}}"#, json!(code));
        }
        Error::Fault(fault) => json!({ "error": code, "message": error.to_string(), "fault": fault }),
        Error::Rejected(message, diagnostics) => {
            json!({ "error": code, "message": message, "diagnostics": diagnostics })
        }
        Error::OverQuota(message, _) | Error::Refused(_, message) => json!({ "error": code, "message": message }),
    }
    .to_string()
}

fn error_response(error: &Error, body: Bytes) -> Response {
    let (mut response, status) = (json_response(body), error.code().status());
    tracing::debug!(status, code = ?error.code(), "answered with an error");
    *response.status_mut() = StatusCode::from_u16(status).expect("each code has a valid status");
    let header = match (error, status) {
        (Error::OverQuota(_, wait), _) => (RETRY_AFTER, (wait.as_secs_f64().ceil() as u64).max(1).into()),
        (_, 503) => (RETRY_AFTER, 1.into()),
        (_, 401) => (WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
        _ => return response,
    };
    response.headers_mut().insert(header.0, header.1);
    response
}

pub(super) fn json_response(body: Bytes) -> Response {
    let mut response = Response::new(Body::from(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
