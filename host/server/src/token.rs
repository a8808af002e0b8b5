//! Tokens, and the hashes that are kept in their place.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ring::digest::{Context, SHA256};

use crate::storage::Digest;

pub(crate) fn make() -> String {
    format!("hk_{}", text(&rand::random::<[u8; 32]>()))
}

/// What is kept of a token. It has 256 random bits, so a quick hash with no salt is enough.
pub fn hash_token(token: &[u8]) -> Digest {
    ring::digest::digest(&SHA256, token).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// Stands for several values together, wherever one ends and the next begins.
pub(crate) fn fingerprint(parts: &[&[u8]]) -> [u8; 16] {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    *hash.finish().as_ref().first_chunk().expect("SHA-256 gives 32 bytes")
}

pub(crate) fn text(bytes: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

/// 32 bytes as text in JSON.
pub(crate) mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    use super::{BASE64_URL_SAFE_NO_PAD, Engine};

    pub fn serialize<S: Serializer>(bytes: &[u8; 32], to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&super::text(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<[u8; 32], D::Error> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(String::deserialize(from)?).map_err(Error::custom)?;
        bytes.try_into().map_err(|_| Error::custom("it is not 32 bytes long"))
    }
}
