//! Floats to and from text, with the same answers as Rust's `{:?}`, `{:.N}` and `parse`. `core::fmt` itself would take
//! longer to load than most whole plugins. The library writes the sign, zero, infinity and NaN.

use crate::{Input, Output};

/// Writes at most 24 bytes for a positive, finite number, and gives their count.
#[unsafe(no_mangle)]
extern "C" fn f64_text(value: f64, out: Output) -> usize {
    lay_out(ryu::Buffer::new().format_finite(value), value, out.room(24))
}

#[unsafe(no_mangle)]
extern "C" fn f32_text(value: f32, out: Output) -> usize {
    lay_out(ryu::Buffer::new().format_finite(value), value.into(), out.room(24))
}

/// Rust switches to an exponent at other sizes than Ryū does, and rounds a tie up where Ryū rounds it to even.
#[inline(never)]
fn lay_out(shortest: &str, value: f64, out: &mut [u8]) -> usize {
    let (mut digits, mut power) = read_decimal(shortest.as_bytes());
    let (odd, binary_power) = split(value);
    if binary_power < 0 && power == binary_power + 1 {
        digits = ((binary_power..0).fold(odd, |exact, _| exact * 5) + 5) / 10;
    }
    while digits % 10 == 0 {
        digits /= 10;
        power += 1;
    }
    let leading_power = power + digits.ilog10() as i32;
    let shown_power = if (-4..16).contains(&leading_power) { 0 } else { leading_power };
    let lowest = (power - shown_power).min(if shown_power == 0 { -1 } else { 0 });
    let length = write_decimal(digits, power - shown_power, lowest, leading_power - shown_power, out);
    if shown_power == 0 {
        return length;
    }
    out[length] = b'e';
    out[length + 1] = b'-';
    let length = length + 1 + usize::from(shown_power < 0);
    let size = u64::from(shown_power.unsigned_abs());
    length + write_decimal(size, 0, 0, i32::from(size > 9) + i32::from(size > 99), &mut out[length..])
}

/// The digits, and the power of ten of the last.
fn read_decimal(text: &[u8]) -> (u64, i32) {
    let (mut digits, mut places, mut per_digit, mut exponent, mut sign) = (0, 0, 0, 0, 0);
    for &byte in text {
        match byte {
            b'.' => per_digit = 1,
            b'e' => sign = 1,
            b'-' => sign = -1,
            _ if sign != 0 => exponent = exponent * 10 + i32::from(byte - b'0'),
            _ => (digits, places) = (digits * 10 + u64::from(byte - b'0'), places + per_digit),
        }
    }
    (digits, sign * exponent - places)
}

/// Writes the places of `digits` × 10^`power` from 10^`highest`, or from the ones, down to 10^`lowest`.
#[inline(never)]
fn write_decimal(mut digits: u64, power: i32, lowest: i32, highest: i32, out: &mut [u8]) -> usize {
    let highest = highest.max(0);
    if lowest < 0 {
        out[highest as usize + 1] = b'.';
    }
    for place in lowest..highest + 1 {
        let mut digit = b'0';
        if place >= power {
            digit += (digits % 10) as u8;
            digits /= 10;
        }
        out[(highest - place) as usize + usize::from(place < 0)] = digit;
    }
    (highest - lowest) as usize + 1 + usize::from(lowest < 0)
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
