//! The answers that are kept for idempotency keys.
//!
//! A receipt is its format (1), 16 bytes that stand for the request, a letter for the kind of answer, and its text.
//! Every later release has to read it.

use serde::{Deserialize, Serialize};

use crate::storage::{Receipt, ReceiptId, StorageError, now};
use crate::{Code, Error, Result, token};

const FORMAT: u8 = 1;
const LONGEST_KEY: usize = 255;

/// An idempotency key, and the request that it came with.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Once {
    pub id: ReceiptId,
    pub request: [u8; 16],
}

impl Once {
    /// `scope` is the actor's key, or empty for a function.
    pub fn new(scope: &str, key: &[u8], name: &str, body: &[u8]) -> Result<Once> {
        if !(1..=LONGEST_KEY).contains(&key.len()) {
            return Err(Code::BadRequest.because(format!("an idempotency key has 1 to {LONGEST_KEY} bytes")));
        }
        let name = name.trim_suffix('!');
        Ok(Once {
            id: token::fingerprint(&[scope.as_bytes(), key]),
            request: token::fingerprint(&[name.as_bytes(), body]),
        })
    }

    /// `None` for a refusal: nothing ran, so the request may be tried again.
    pub fn receipt(&self, answer: &Result<String>) -> Option<Receipt> {
        let (kind, text) = match answer {
            Ok(result) => (b'o', result),
            Err(Error::Thrown(thrown)) => (b't', thrown),
            Err(Error::Fault(fault)) => (b'f', fault),
            Err(_) => return None,
        };
        let bytes = [&[FORMAT][..], &self.request, &[kind], text.as_bytes()].concat().into();
        Some(Receipt { id: self.id, expires: now() + Receipt::LIFETIME.as_secs(), bytes })
    }

    /// The first answer again.
    pub fn answer(&self, receipt: &Receipt) -> Result<String> {
        let unreadable = || StorageError::Unreadable("the first answer is damaged, or from a newer Hanki".into());
        let parts = receipt.bytes.strip_prefix(&[FORMAT]).and_then(<[u8]>::split_first_chunk::<16>);
        let Some((request, [kind, text @ ..])) = parts else { return Err(unreadable().into()) };
        if *request != self.request {
            return Err(reused());
        }
        match (kind, String::from_utf8(text.into())) {
            (b'o', Ok(result)) => Ok(result),
            (b't', Ok(thrown)) => Err(Error::Thrown(thrown)),
            (b'f', Ok(fault)) => Err(Error::Fault(fault)),
            _ => Err(unreadable().into()),
        }
    }
}

pub(crate) fn reused() -> Error {
    Code::IdempotencyKeyReused.because("this idempotency key came with another request before; this one did not run")
}
