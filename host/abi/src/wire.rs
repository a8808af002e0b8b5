//! The wire form: how a value of a known [`Shape`](crate::Shape) is written as bytes.
//!
//! | Shape | Bytes |
//! |---|---|
//! | integer, float | little-endian, at its own width |
//! | `bool` | 0 or 1 |
//! | `()`, a struct with no fields | one 0, so that every value takes room and a count is bounded by the message |
//! | `string`, `bytes` | a `u32` length, then the bytes |
//! | list, set, map | a `u32` count, then each element, or each key and its value |
//! | tuple, struct | each part in order |
//! | sum type, `Option` (`None` is 0), `Result` (`Ok` is 0) | the variant's position as a `u32`, then each of its values |
//!
//! The arguments of a call are its values one after another. Shapes that match have the same wire form.
//! A guest trusts what it is handed, so the host validates whatever one guest sends to another.

use crate::Shape;

const PIECE: usize = 2000;
const NOT_TEXT: WireError = WireError::Malformed("a string is not UTF-8");

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    /// Completes "the message is malformed: …".
    #[error("the message is malformed: {0}")]
    Malformed(&'static str),
    #[error("the value needs more memory than the limit allows")]
    TooLarge,
}

/// Reads a message that nobody has checked. It also meters the memory that the values read from it take, which can be
/// many times its own size.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    room: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn new(message: &'a [u8], room: usize) -> Reader<'a> {
        Reader { rest: message, room }
    }

    /// Reads a whole message.
    #[inline]
    pub fn whole<T>(mut self, read: impl FnOnce(&mut Self) -> Result<T, WireError>) -> Result<T, WireError> {
        let value = read(&mut self)?;
        if self.rest.is_empty() { Ok(value) } else { Err(WireError::Malformed("it goes on past its last value")) }
    }

    /// Accounts for memory that is about to be allocated.
    #[inline]
    pub fn charge(&mut self, bytes: usize) -> Result<(), WireError> {
        self.room = self.room.checked_sub(bytes).ok_or(WireError::TooLarge)?;
        Ok(())
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], WireError> {
        self.rest.split_off(..length).ok_or(WireError::Malformed("it ends early"))
    }

    /// The bytes of a number.
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        Ok(self.take(N)?.try_into().expect("it took N bytes"))
    }

    /// The position of one of that many variants.
    #[inline]
    pub fn tag(&mut self, variants: usize) -> Result<usize, WireError> {
        let tag = u32::from_le_bytes(self.array()?) as usize;
        if tag < variants { Ok(tag) } else { Err(WireError::Malformed("it names a variant that does not exist")) }
    }

    /// The number of elements that follow.
    #[inline]
    pub fn count(&mut self) -> Result<usize, WireError> {
        let count = u32::from_le_bytes(self.array()?) as usize;
        if count <= self.rest.len() { Ok(count) } else { Err(WireError::Malformed("it ends early")) }
    }

    #[inline]
    pub fn unit(&mut self) -> Result<(), WireError> {
        if self.array()? == [0] { Ok(()) } else { Err(WireError::Malformed("a `()` is not 0")) }
    }

    #[inline]
    pub fn bool(&mut self) -> Result<bool, WireError> {
        match self.array()? {
            [byte @ (0 | 1)] => Ok(byte == 1),
            _ => Err(WireError::Malformed("a bool is neither 0 nor 1")),
        }
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], WireError> {
        let length = self.count()?;
        self.take(length)
    }

    #[inline]
    pub fn string(&mut self) -> Result<&'a str, WireError> {
        str::from_utf8(self.bytes()?).map_err(|_| NOT_TEXT)
    }

    /// Checks one value and passes over it.
    pub fn skip(&mut self, shape: &Shape) -> Result<(), WireError> {
        match shape {
            Shape::Unit => self.unit(),
            Shape::Struct { fields, .. } if fields.is_empty() => self.unit(),
            Shape::Bool => self.bool().map(drop),
            Shape::Integer(_) | Shape::F32 | Shape::F64 => self.take(number_size(shape).unwrap_or(0)).map(drop),
            Shape::String => self.string().map(drop),
            Shape::Bytes => self.bytes().map(drop),
            Shape::List(element) | Shape::Set(element) => match (self.count()?, number_size(element)) {
                (count, Some(size)) => self.take(count * size).map(drop),
                (count, None) => (0..count).try_for_each(|_| self.skip(element)),
            },
            Shape::Map(key, value) => {
                (0..self.count()?).try_for_each(|_| self.skip(key).and_then(|()| self.skip(value)))
            }
            Shape::Option(inner) if self.tag(2)? == 1 => self.skip(inner),
            Shape::Option(_) => Ok(()),
            Shape::Result(ok, error) => self.tag(2).and_then(|tag| self.skip([ok, error][tag])),
            Shape::Tuple(parts) => parts.iter().try_for_each(|part| self.skip(part)),
            Shape::Struct { fields, .. } => fields.iter().try_for_each(|field| self.skip(&field.shape)),
            Shape::Sum { variants, .. } => {
                variants[self.tag(variants.len())?].payload.iter().try_for_each(|part| self.skip(part))
            }
        }
    }
}

/// Checks that a message holds exactly one value of each shape.
pub fn validate<'s>(message: &[u8], shapes: impl IntoIterator<Item = &'s Shape>) -> Result<(), WireError> {
    Reader::new(message, 0).whole(|reader| shapes.into_iter().try_for_each(|shape| reader.skip(shape)))
}

/// Writes a count, or the position of a variant. What does not fit 32 bits does not fit a guest's memory either.
#[inline]
pub fn write_count(count: usize, out: &mut Vec<u8>) {
    out.extend_from_slice(&(count as u32).to_le_bytes());
}

#[inline]
pub fn write_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    write_count(bytes.len(), out);
    append(bytes, out);
}

/// As `extend_from_slice`, but never slow.
#[inline]
pub fn append(bytes: &[u8], out: &mut Vec<u8>) {
    if bytes.len() <= PIECE {
        return out.extend_from_slice(bytes);
    }
    out.reserve(bytes.len());
    bytes.chunks(piece(bytes, out.as_ptr_range().end)).for_each(|piece| out.extend_from_slice(piece));
}

/// As `copy_from_slice`, but never slow.
#[inline]
pub fn copy(from: &[u8], to: &mut [u8]) {
    if from.len() <= PIECE {
        return to.copy_from_slice(from);
    }
    let piece = piece(from, to.as_ptr());
    to.chunks_mut(piece).zip(from.chunks(piece)).for_each(|(to, from)| to.copy_from_slice(from));
}

/// A copy of bytes that nobody has checked, as text.
#[inline]
pub fn to_string(bytes: &[u8]) -> Result<String, WireError> {
    let mut copy = Vec::with_capacity(bytes.len());
    append(bytes, &mut copy);
    String::from_utf8(copy).map_err(|_| NOT_TEXT)
}

/// How much to copy at a time. Above 2 KiB, glibc copies with an instruction that is over ten times slower on AMD's
/// processors when the target lies just after the source within a page, as buffers allocated in a row often do.
fn piece(from: &[u8], to: *const u8) -> usize {
    if to.addr().wrapping_sub(from.as_ptr().addr() + 1) % 4096 < 63 { PIECE } else { from.len() }
}

/// How the `Ok` of a `Result` starts.
pub const OK: [u8; 4] = [0; 4];

#[inline]
pub fn number_size(shape: &Shape) -> Option<usize> {
    match shape {
        Shape::Integer(integer) => Some(integer.bits() as usize / 8),
        Shape::F32 => Some(4),
        Shape::F64 => Some(8),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::{INT, record, sum};

    #[test]
    fn copies_are_exact_wherever_they_lie() {
        let source = Vec::from_iter((0..20_000).map(|at| (at % 251) as u8));
        for start in (0..4096).step_by(31) {
            let (from, mut to, mut appended) = (&source[start..][..9_001], vec![0; 9_001], vec![7]);
            copy(from, &mut to);
            append(from, &mut appended);
            assert_eq!((&to[..], &appended[1..]), (from, from));
        }
    }

    #[test]
    fn only_exact_messages_are_valid() {
        let choice = sum("Choice", [("A", vec![]), ("B", vec![Shape::Bool, Shape::Unit])]);
        let shape = record("R", [("name", Shape::String), ("choices", Shape::List(Box::new(choice)))]);
        let good = [2, 0, 0, 0, 0xc3, 0xa9, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0];
        assert_eq!(validate(&good, [&shape]), Ok(()));
        assert!((0..good.len()).all(|length| validate(&good[..length], [&shape]).is_err()));
        assert!(validate(&[&good[..], &[0]].concat(), [&shape]).is_err());
        for (at, byte) in [(5, b'x'), (9, 0xff), (10, 2), (14, 2), (15, 1)] {
            let mut bad = good;
            bad[at] = byte;
            assert!(validate(&bad, [&shape]).is_err(), "byte {at}");
        }
        assert!(validate(&[0xff; 12], [&Shape::List(Box::new(INT))]).is_err());
    }
}
