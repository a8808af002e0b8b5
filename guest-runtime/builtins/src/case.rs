//! Upper and lower case, as Rust's `str` has them, from tables that `build.rs` takes from it. Its own code is seven
//! times this size, and most plugins that handle text link this.

use core::arch::wasm32::{u8x16_bitmask, u8x16_lt, u8x16_splat, u8x16_sub, v128_and, v128_store, v128_xor};

use crate::{Input, Output};

// Every row begins with the first code point that it covers, shifted left by 11.
// `LOWER`, `UPPER`: below that, the distance to the last and whether every other is skipped; then what to add; then up
// to two more characters, of 16 bits each.
// `CONTEXT`: below that, `CASED`, `IGNORABLE` or 0.
include!(concat!(env!("OUT_DIR"), "/case.rs"));
const CASED: u32 = 1;
const IGNORABLE: u32 = 2;

/// Both give the length of the result, and have written it if `room` is at least 15 more than that.
#[unsafe(no_mangle)]
extern "C" fn to_lower(text: Input, length: usize, out: Output, room: usize) -> usize {
    convert(text, length, out.room(room), b'A', LOWER.as_flattened(), &CONTEXT)
}

#[unsafe(no_mangle)]
extern "C" fn to_upper(text: Input, length: usize, out: Output, room: usize) -> usize {
    convert(text, length, out.room(room), b'a', UPPER.as_flattened(), &[])
}

#[inline(never)]
fn convert(input: Input, length: usize, out: &mut [u8], first_letter: u8, table: &[u32], context: &[u32]) -> usize {
    let (text, mut at, mut written) = (input.bytes(length), 0, 0);
    while let Some(&byte) = text.get(at) {
        if byte.is_ascii() {
            let bytes = input.sixteen(at);
            let letters = u8x16_lt(u8x16_sub(bytes, u8x16_splat(first_letter)), u8x16_splat(26));
            if written + 16 <= out.len() {
                let converted = v128_xor(bytes, v128_and(letters, u8x16_splat(32)));
                // SAFETY: just checked.
                unsafe { v128_store(out.as_mut_ptr().add(written).cast(), converted) };
            }
            let done = (u8x16_bitmask(bytes).trailing_zeros() as usize).min(length - at);
            (at, written) = (at + done, written + done);
            continue;
        }
        let mut code = decode(text, at);
        let [span, change, mut rest] = row(table, 3, code).first_chunk().copied().unwrap_or_default();
        let distance = code - (span >> 11);
        if code == 'Σ' as u32 && meets_cased(text, at, -1, context) && !meets_cased(text, at, 1, context) {
            code = 'ς' as u32;
        } else if distance <= (span >> 1) & 0x3ff && distance & span & 1 == 0 {
            code = code.wrapping_add(change);
        } else {
            rest = 0;
        }
        while code != 0 {
            written = encode(code, out, written);
            (code, rest) = (rest & 0xffff, rest >> 16);
        }
        at += byte.leading_ones() as usize;
        // Text can triple, so the count could wrap. No buffer is this large.
        if written > isize::MAX as usize {
            break;
        }
    }
    written
}

/// Whether the nearest character that matters to case, in that direction, has one.
#[inline(never)]
fn meets_cased(text: &[u8], mut at: usize, direction: isize, context: &[u32]) -> bool {
    loop {
        at = at.wrapping_add_signed(direction);
        let Some(&byte) = text.get(at) else { return false };
        if byte & 0xc0 != 0x80 {
            let class = row(context, 1, decode(text, at)).first().map_or(0, |row| row & 3);
            if class != IGNORABLE {
                return class == CASED;
            }
        }
    }
}

/// The table from its last row that starts at or before `code`.
#[inline(never)]
fn row(table: &[u32], width: usize, code: u32) -> &[u32] {
    let (mut low, mut count) = (0, table.len() / width.max(1));
    while count > 1 {
        let middle = low + count / 2 * width;
        // SAFETY: `count` rows remain from `low`.
        low = if unsafe { table.get_unchecked(middle) } >> 11 <= code { middle } else { low };
        count -= count / 2;
    }
    // SAFETY: `low` is 0 or the start of a row.
    unsafe { table.get_unchecked(low..) }
}

#[inline(never)]
fn decode(text: &[u8], at: usize) -> u32 {
    // SAFETY: a character starts at `at`, and the text is UTF-8.
    let byte = |offset: u32| unsafe { *text.get_unchecked(at + offset as usize) };
    let width = byte(0).leading_ones();
    (1..width).fold(u32::from(byte(0)) & 0x7f >> width, |code, offset| code << 6 | u32::from(byte(offset) & 0x3f))
}

fn encode(mut code: u32, out: &mut [u8], at: usize) -> usize {
    let more = usize::from(code >= 0x80) + usize::from(code >= 0x800) + usize::from(code >= 0x1_0000);
    if at + more < out.len() {
        // SAFETY: just checked.
        let mut put = |offset: usize, byte: u32| unsafe { *out.get_unchecked_mut(at + offset) = byte as u8 };
        for offset in (0..more).rev() {
            put(offset + 1, code & 0x3f | 0x80);
            code >>= 6;
        }
        put(0, code | 0xf0e0_c000 >> (8 * more));
    }
    at + more + 1
}
