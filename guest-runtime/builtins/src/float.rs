//! Floats to and from text, with the same answers as Rust's `{:?}`, `{:.N}` and `parse`. `core::fmt` itself would take
//! longer to load than most whole plugins. The library writes the sign, zero, infinity and NaN.

use crate::{Input, Output};

/// Writes at most 24 bytes for a positive, finite number, and gives their count.
#[unsafe(no_mangle)]
extern "C" fn f64_text(value: f64, out: Output) -> usize {
    lay_out(zmij::Buffer::new().format_finite(value).as_bytes(), value, out.room(24))
}

#[unsafe(no_mangle)]
extern "C" fn f32_text(value: f32, out: Output) -> usize {
    let out = out.room(24);
    let length = lay_out(zmij::Buffer::new().format_finite(value).as_bytes(), value.into(), out);
    // Rust writes an `f32` in full up to the same size as an `f64`.
    let [.., b'e', b'1', power @ b'0'..=b'5'] = out[..length] else { return length };
    let whole = usize::from(power - b'0') + 11;
    for at in 1..whole + 2 {
        out[at] = if at + 4 < length { out[at + 1] } else { b'0' };
    }
    out[whole] = b'.';
    whole + 2
}

/// Unlike Żmij, Rust has an exponent from 1e-5 down, gives it no plus sign, and rounds a tie up.
#[inline(never)]
fn lay_out(shortest: &[u8], value: f64, out: &mut [u8]) -> usize {
    let zeros = shortest.iter().take_while(|&&byte| byte == b'0' || byte == b'.').count();
    let skipped = if zeros > 5 { zeros } else { 0 };
    let (mut length, mut point, mut digits_end, mut power, mut sign) = (0, 0, 0, 0, 0);
    let mut put = |byte| {
        out[length] = byte;
        length += 1;
        length
    };
    for (at, &byte) in shortest.iter().enumerate().skip(skipped) {
        if skipped != 0 && at == skipped + 1 {
            point = put(b'.');
        }
        match byte {
            b'+' => continue,
            b'e' => sign = 1,
            b'-' => sign = -1,
            _ => power = power * 10 + sign * i32::from(byte - b'0'.min(byte)),
        }
        let end = put(byte);
        point = if byte == b'.' { end } else { point };
        digits_end = if sign == 0 { end } else { digits_end };
    }
    if skipped != 0 {
        power = 1 - zeros as i32;
        put(b'e');
        put(b'-');
        put(b'0' + zeros as u8 - 1);
    }
    // The exact digits end in 25 or 75, at the place that the power of two gives.
    let last_power = power - (digits_end - point.max(1)) as i32;
    if out[digits_end - 1] == b'2' && last_power <= 0 && last_power == split(value).1 + 1 {
        out[digits_end - 1] = b'3';
    }
    length
}

/// A positive number as an odd one and a power of two.
fn split(value: f64) -> (u64, i32) {
    let (fraction, exponent) = (value.to_bits() & ((1 << 52) - 1), (value.to_bits() >> 52) as i32);
    let whole = if exponent == 0 { fraction << 1 } else { fraction | 1 << 52 };
    (whole >> whole.trailing_zeros(), exponent - 1075 + whole.trailing_zeros() as i32)
}

/// Writes a finite number that is not negative with that many places, rounding half to even, and gives the length.
/// `room` is `places` + 2 more than the digits before the point.
#[unsafe(no_mangle)]
extern "C" fn float_fixed(value: f64, places: i32, out: Output, room: usize) -> usize {
    const BASE: u64 = 1_000_000_000;
    // The value is exactly `limbs` / 10^`scale`, which takes at most 767 digits.
    let (mut carry, binary_power) = if value == 0.0 { (0, 0) } else { split(value) };
    let (factor, scale) = if binary_power < 0 { (5, -binary_power) } else { (2, 0) };
    let (mut limbs, mut used, mut left) = ([0_u32; 86], 0, binary_power.abs());
    loop {
        while carry != 0 {
            limbs[used] = (carry % BASE) as u32;
            (carry, used) = (carry / BASE, used + 1);
        }
        if left == 0 {
            break;
        }
        let multiplier = (0..left.min(13)).fold(1, |product, _| product * factor);
        left -= left.min(13);
        for limb in &mut limbs[..used] {
            carry += u64::from(*limb) * multiplier;
            (*limb, carry) = ((carry % BASE) as u32, carry / BASE);
        }
    }

    // The exact digits end in 5, so dropping only that one is the one tie.
    let digit = |position: i32| digit_at(&limbs, position);
    let lowest = scale - places;
    let mut carry = u32::from(if lowest == 1 { digit(1) % 2 == 1 } else { digit(lowest - 1) >= 5 });
    let out = out.room(room);
    let (mut at, mut start) = (room, room);
    for position in lowest..(used as i32 * 9).max(scale) + 1 {
        if position == scale && places > 0 {
            at -= 1;
            out[at] = b'.';
        }
        let sum = digit(position) + carry;
        carry = u32::from(sum == 10);
        at = at.wrapping_sub(1);
        if let Some(byte) = out.get_mut(at) {
            *byte = b'0' + (sum % 10) as u8;
        }
        if sum % 10 != 0 || position <= scale {
            start = at;
        }
    }
    out.copy_within(start.., 0);
    room - start
}

#[inline(never)]
fn digit_at(limbs: &[u32], position: i32) -> u32 {
    const POWERS: [u32; 9] = [1, 10, 100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];
    limbs.get(position as usize / 9).map_or(0, |limb| limb / POWERS[position as usize % 9] % 10)
}

/// All bits set, which parsing never gives, if the text is not a number.
#[unsafe(no_mangle)]
extern "C" fn parse_float(text: Input, length: usize) -> u64 {
    text.text(length).parse().map_or(u64::MAX, f64::to_bits)
}
