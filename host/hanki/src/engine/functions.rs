//! Machine code for single functions, so that after an edit Cranelift works only on those that changed.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Mutex;

use wasmtime::CacheStore;

use crate::lock;

/// It takes twice this at most.
const GENERATION_BYTES: usize = 8 << 20;
const ENTRY_BYTES: usize = 128;

/// Cranelift's key is a SHA-256 of the function and of all that its code depends on.
#[derive(Debug, Default)]
pub(super) struct Functions(Mutex<Generations>);

/// What has not been used for a whole generation is dropped.
#[derive(Debug, Default)]
struct Generations {
    young: HashMap<Vec<u8>, Vec<u8>>,
    old: HashMap<Vec<u8>, Vec<u8>>,
    young_bytes: usize,
}

impl CacheStore for Functions {
    fn get(&self, key: &[u8]) -> Option<Cow<'_, [u8]>> {
        let mut kept = lock(&self.0);
        if let Some(code) = kept.old.remove(key) {
            kept.add(key, code);
        }
        kept.young.get(key).cloned().map(Cow::Owned)
    }

    fn insert(&self, key: &[u8], mut code: Vec<u8>) -> bool {
        code.shrink_to_fit();
        let fits = ENTRY_BYTES + code.len() <= GENERATION_BYTES;
        fits.then(|| lock(&self.0).add(key, code)).is_some()
    }
}

impl Generations {
    fn add(&mut self, key: &[u8], code: Vec<u8>) {
        let bytes = ENTRY_BYTES + code.len();
        if self.young_bytes + bytes > GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += bytes;
        self.young.insert(key.into(), code);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_stays_and_the_rest_goes() {
        let functions = Functions::default();
        for key in 0..40 {
            assert!(functions.insert(&[key], vec![key; GENERATION_BYTES / 8]));
            assert_eq!(functions.get(&[0]).map(|code| code.len()), Some(GENERATION_BYTES / 8));
        }
        assert_eq!((functions.get(&[1]), functions.get(&[39]).map(|code| code[0])), (None, Some(39)));
        assert!(!functions.insert(&[99], vec![0; GENERATION_BYTES]));
    }
}
