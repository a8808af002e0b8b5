//! The index of the builtins, which `build.rs` writes and the linker reads: tables of little-endian words, so that a
//! process pays only for the records that it looks at.

use std::ops::Range;

/// A function or a static, copied whole or not at all. Functions come first.
#[derive(Clone, Debug)]
pub(super) struct Piece {
    /// In the contents, where its references have been cut out.
    pub bytes: Range<u32>,
    pub references: Range<u32>,
    pub kind: PieceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PieceKind {
    Function { signature: u32 },
    Data { align: u32, size: u32 },
}

/// A hole in a piece, for a number that depends on what else is linked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reference {
    /// In the contents.
    pub at: u32,
    pub to: Referent,
    pub encoding: Encoding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Referent {
    Function(u32),
    /// A function's slot in the table.
    Slot(u32),
    /// The type of an indirect call.
    Signature(u32),
    Address {
        piece: u32,
        offset: u32,
    },
    /// Zero: a null function pointer, or the index of the one global or table.
    Null,
    /// With an offset.
    HeapStart(u32),
    /// No number, but the place to check that the shadow stack has room for a frame of this size.
    Frame(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encoding {
    Unsigned,
    Signed,
    Word,
}

impl Piece {
    pub fn write(&self, table: &mut Vec<u8>) {
        let (align, detail) = match self.kind {
            PieceKind::Function { signature } => (0, signature),
            PieceKind::Data { align, size } => (align, size),
        };
        write([self.bytes.start, self.bytes.end, self.references.start, self.references.end, align, detail], table);
    }

    pub fn read(table: &[u8], index: u32) -> Self {
        let [start, end, first, last, align, detail] = read(table, index);
        let kind = match align {
            0 => PieceKind::Function { signature: detail },
            _ => PieceKind::Data { align, size: detail },
        };
        Self { bytes: start..end, references: first..last, kind }
    }
}

impl Reference {
    pub fn write(&self, table: &mut Vec<u8>) {
        let (tag, first, second) = match self.to {
            Referent::Function(piece) => (0, piece, 0),
            Referent::Slot(piece) => (1, piece, 0),
            Referent::Signature(signature) => (2, signature, 0),
            Referent::Address { piece, offset } => (3, piece, offset),
            Referent::Null => (4, 0, 0),
            Referent::HeapStart(offset) => (5, offset, 0),
            Referent::Frame(size) => (6, size, 0),
        };
        write([self.at, tag << 2 | self.encoding as u32, first, second], table);
    }

    pub fn read(table: &[u8], index: u32) -> Self {
        let [at, tags, first, second] = read(table, index);
        let to = match tags >> 2 {
            0 => Referent::Function(first),
            1 => Referent::Slot(first),
            2 => Referent::Signature(first),
            3 => Referent::Address { piece: first, offset: second },
            4 => Referent::Null,
            5 => Referent::HeapStart(first),
            _ => Referent::Frame(first),
        };
        Self { at, to, encoding: [Encoding::Unsigned, Encoding::Signed, Encoding::Word][tags as usize & 3] }
    }
}

fn write<const N: usize>(words: [u32; N], table: &mut Vec<u8>) {
    table.extend(words.into_iter().flat_map(u32::to_le_bytes));
}

fn read<const N: usize>(table: &[u8], index: u32) -> [u32; N] {
    let words = &table.as_chunks().0[index as usize * N..][..N];
    std::array::from_fn(|word| u32::from_le_bytes(words[word]))
}
