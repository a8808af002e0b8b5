//! Searching, UTF-8 and base64. An offset or a length of `NONE` means that there is no answer.

use alloc::string::String;
use core::arch::wasm32::{u8x16_bitmask, u8x16_eq, u8x16_splat, v128_and};

use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use memchr::arch::all::twoway;

use crate::heap::Handed;
use crate::{Input, Output};

pub(crate) const NONE: usize = usize::MAX;

/// The first offset at which the two differ. If that is not within `count`, the answer is at least `count`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn mismatch(first: Input, second: Input, count: usize) -> usize {
    let mut at = 0;
    loop {
        let alike = u8x16_bitmask(u8x16_eq(first.sixteen(at), second.sixteen(at))).trailing_ones() as usize;
        at += alike;
        if alike < 16 || at >= count {
            return at;
        }
    }
}

/// Looks at 16 offsets at a time for the needle's first and last byte, so it is linear only for a short needle.
/// `memchr::memmem` does much the same in many times the code, and nearly every plugin links this.
#[unsafe(no_mangle)]
#[inline(never)]
pub(crate) extern "C" fn find_short(haystack: Input, length: usize, needle: Input, needle_length: usize) -> usize {
    let (Some(&first), Some(&last)) = (needle.bytes(needle_length).first(), needle.bytes(needle_length).last()) else {
        return 0;
    };
    let offsets = (length + 1).saturating_sub(needle_length);
    let mut at = 0;
    while at < offsets {
        let firsts = u8x16_eq(haystack.sixteen(at), u8x16_splat(first));
        let lasts = u8x16_eq(haystack.sixteen(at + needle_length - 1), u8x16_splat(last));
        let mut candidates = u32::from(u8x16_bitmask(v128_and(firsts, lasts)));
        while candidates != 0 {
            let offset = at + candidates.trailing_zeros() as usize;
            if offset >= offsets {
                return NONE;
            }
            if needle_length <= 2 || mismatch(haystack.skip(offset), needle, needle_length) >= needle_length {
                return offset;
            }
            candidates &= candidates - 1;
        }
        at += 16;
    }
    NONE
}

#[unsafe(no_mangle)]
extern "C" fn find_long(haystack: Input, length: usize, needle: Input, needle_length: usize) -> usize {
    let needle = needle.bytes(needle_length);
    if length < needle_length {
        return NONE;
    }
    twoway::Finder::new(needle).find(haystack.bytes(length), needle).unwrap_or(NONE)
}

#[unsafe(no_mangle)]
extern "C" fn rfind(haystack: Input, length: usize, needle: Input, needle_length: usize) -> usize {
    let needle = needle.bytes(needle_length);
    twoway::FinderRev::new(needle).rfind(haystack.bytes(length), needle).unwrap_or(NONE)
}

#[unsafe(no_mangle)]
extern "C" fn is_utf8(data: Input, length: usize) -> bool {
    core::str::from_utf8(data.bytes(length)).is_ok()
}

#[unsafe(no_mangle)]
extern "C" fn from_utf8_lossy(data: Input, length: usize) -> Handed {
    String::from_utf8_lossy(data.bytes(length)).into_owned().into()
}

static BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[unsafe(no_mangle)]
extern "C" fn to_base64(data: Input, length: usize, out: Output, room: usize) -> usize {
    BASE64.encode_slice(data.bytes(length), out.room(room)).unwrap_or(NONE)
}

#[unsafe(no_mangle)]
extern "C" fn from_base64(text: Input, length: usize, out: Output, room: usize) -> usize {
    BASE64.decode_slice(text.bytes(length), out.room(room)).unwrap_or(NONE)
}
