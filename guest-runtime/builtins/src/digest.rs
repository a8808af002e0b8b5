//! SHA-256 and its HMAC. Each writes 32 bytes.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::{Input, Output};

#[unsafe(no_mangle)]
extern "C" fn sha256(data: Input, length: usize, out: Output) {
    out.room(32).copy_from_slice(&Sha256::digest(data.bytes(length)));
}

#[unsafe(no_mangle)]
extern "C" fn hmac_sha256(key: Input, key_length: usize, data: Input, length: usize, out: Output) {
    let Ok(mac) = Hmac::<Sha256>::new_from_slice(key.bytes(key_length)) else {
        unreachable!("any length of key works")
    };
    out.room(32).copy_from_slice(&mac.chain_update(data.bytes(length)).finalize().into_bytes());
}
