//! Copies from `guest-runtime/builtins` the functions and statics that a plugin reaches.
//!
//! Memory is laid out as data, shadow stack, zeroed statics, heap. The stack grows down, so its busy end shares a page
//! with the allocator's tables and the first blocks.

#[allow(dead_code, reason = "writing is the build script's half")]
mod format;
#[cfg(test)]
#[allow(clippy::disallowed_methods, reason = "they read the builtins' sources")]
mod tests;

use foldhash::{HashMap, HashMapExt};
use wasm_encoder::{BlockType, ConstExpr, Encode, FuncType, GlobalSection, GlobalType, InstructionSink, ValType};

use format::{Encoding, Piece, PieceKind, Reference, Referent};

// Each export's name, piece and most shadow stack (if that is known), sorted; and the function types.
include!(concat!(env!("OUT_DIR"), "/builtins.rs"));
static PIECES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/pieces.bin"));
static REFERENCES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/references.bin"));
static CONTENTS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/contents.bin"));

/// The shadow stack of code whose need is not known, and which therefore checks each frame. It holds the most deeply
/// nested pattern that `Regex` accepts.
const CHECKED_STACK: u32 = 256 << 10;

/// The first index and address that the plugin's own code leaves free.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub first_function: u32,
    pub first_type: u32,
    pub data_start: u32,
}

pub(crate) struct Linked {
    pub types: Vec<FuncType>,
    pub functions: Vec<LinkedFunction>,
    /// The function index of each name asked for.
    pub exports: Vec<u32>,
    /// These must be the module's first globals.
    pub globals: GlobalSection,
    /// The function indices in table 0, from slot 1.
    pub table: Vec<u32>,
    pub needs_table: bool,
    /// Addresses and their bytes.
    pub data: Vec<(u32, Vec<u8>)>,
    /// The heap starts here, and memory must start with at least this much.
    pub memory_end: u32,
    /// The function whose trap means "out of memory".
    pub out_of_memory: Option<u32>,
}

pub(crate) struct LinkedFunction {
    pub type_index: u32,
    /// For `CodeSection::raw`.
    pub body: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum LinkError {
    #[error("there is no builtin named `{0}`")]
    Unknown(String),
}

pub(crate) fn link(exports: &[&str], at: Placement) -> Result<Linked, LinkError> {
    let mut roots = Vec::with_capacity(exports.len());
    let mut stack = Some(0);
    for &name in exports {
        let (piece, need) = export(name).ok_or_else(|| LinkError::Unknown(name.into()))?;
        roots.push(piece);
        stack = stack.zip(need).map(|(most, need)| need.max(most));
    }
    let mut linker = Linker::new(at, reachable(&roots), stack);

    let mut functions = Vec::new();
    let mut data = Vec::new();
    for piece in std::mem::take(&mut linker.written) {
        match piece.kind {
            PieceKind::Function { signature } => {
                let mut body = Vec::with_capacity(piece.bytes.len() + piece.references.len() * 3);
                linker.copy(&piece, &mut body);
                functions.push(LinkedFunction { type_index: linker.type_index(signature), body });
            }
            PieceKind::Data { align, .. } => {
                data.resize(((at.data_start + data.len() as u32).next_multiple_of(align) - at.data_start) as usize, 0);
                linker.copy(&piece, &mut data);
            }
        }
    }
    let mut types: Vec<_> = linker.signatures.iter().map(|&signature| function_type(signature)).collect();
    if let Some(overflow) = linker.overflow {
        // Calling itself for ever makes the engine report a stack overflow, like any other.
        let mut body = vec![0];
        InstructionSink::new(&mut body).call(overflow).unreachable().end();
        functions.push(LinkedFunction { type_index: at.first_type + types.len() as u32, body });
        types.push(FuncType::new([], []));
    }
    let mut globals = GlobalSection::new();
    if stack != Some(0) {
        let pointer = GlobalType { val_type: ValType::I32, mutable: true, shared: false };
        globals.global(pointer, &ConstExpr::i32_const(linker.stack.end as i32));
    }
    Ok(Linked {
        types,
        functions,
        exports: roots.iter().map(|piece| linker.places[piece]).collect(),
        globals,
        needs_table: linker.calls_indirectly || !linker.table.is_empty(),
        table: linker.table,
        data: if data.is_empty() { Vec::new() } else { vec![(at.data_start, data)] },
        memory_end: linker.heap_start + HEAP_MARKERS,
        out_of_memory: export("out_of_memory").and_then(|(piece, _)| linker.places.get(&piece).copied()),
    })
}

/// What the allocator writes at the start of the heap before it first grows memory.
const HEAP_MARKERS: u32 = 32;

fn export(name: &str) -> Option<(u32, Option<u32>)> {
    let (_, piece, stack) = EXPORTS[EXPORTS.binary_search_by_key(&name, |export| export.0).ok()?];
    Some((piece, stack))
}

fn function_type(signature: u32) -> FuncType {
    let (parameters, results) = SIGNATURES[signature as usize];
    FuncType::new(parameters.iter().copied(), results.iter().copied())
}

/// In the order of the builtins, whatever the order of the roots.
fn reachable(roots: &[u32]) -> Vec<(u32, Piece)> {
    let mut found = std::collections::BTreeMap::new();
    let mut waiting = roots.to_vec();
    while let Some(number) = waiting.pop() {
        found.entry(number).or_insert_with(|| {
            let piece = Piece::read(PIECES, number);
            waiting.extend(piece.references.clone().filter_map(|at| match Reference::read(REFERENCES, at).to {
                Referent::Function(piece) | Referent::Slot(piece) | Referent::Address { piece, .. } => Some(piece),
                _ => None,
            }));
            piece
        });
    }
    found.into_iter().collect()
}

struct Linker {
    first_type: u32,
    /// The function index or the address of each piece.
    places: HashMap<u32, u32>,
    /// The pieces that are not all zeros, in the order of their places.
    written: Vec<Piece>,
    stack: std::ops::Range<u32>,
    heap_start: u32,
    /// The function that a failed check of the stack calls, if there are checks.
    overflow: Option<u32>,
    signatures: Vec<u32>,
    table: Vec<u32>,
    calls_indirectly: bool,
}

impl Linker {
    fn new(at: Placement, pieces: Vec<(u32, Piece)>, stack_need: Option<u32>) -> Self {
        let mut places = HashMap::with_capacity(pieces.len());
        let (zeroed, written): (Vec<_>, Vec<_>) =
            pieces.into_iter().partition(|(_, piece)| piece.bytes.is_empty() && piece.references.is_empty());
        let mut next_function = at.first_function;
        let mut place = |pieces: &[(u32, Piece)], mut address: u32| {
            for (number, piece) in pieces {
                let (next, align, size) = match piece.kind {
                    PieceKind::Function { .. } => (&mut next_function, 1, 1),
                    PieceKind::Data { align, size } => (&mut address, align, size),
                };
                places.insert(*number, next.next_multiple_of(align));
                *next = next.next_multiple_of(align) + size;
            }
            address.next_multiple_of(16)
        };
        let stack_start = place(&written, at.data_start);
        let stack = stack_start..stack_start + stack_need.unwrap_or(CHECKED_STACK);
        let heap_start = place(&zeroed, stack.end);
        Self {
            first_type: at.first_type,
            places,
            written: written.into_iter().map(|(_, piece)| piece).collect(),
            stack,
            heap_start,
            overflow: stack_need.is_none().then_some(next_function),
            signatures: Vec::new(),
            table: Vec::new(),
            calls_indirectly: false,
        }
    }

    fn copy(&mut self, piece: &Piece, out: &mut Vec<u8>) {
        let mut copied = piece.bytes.start as usize;
        for reference in piece.references.clone() {
            let Reference { at, to, encoding } = Reference::read(REFERENCES, reference);
            out.extend_from_slice(&CONTENTS[copied..at as usize]);
            copied = at as usize;
            let number = match to {
                Referent::Function(piece) => self.places[&piece],
                Referent::Slot(piece) => 1 + position_or_push(&mut self.table, self.places[&piece]),
                Referent::Signature(signature) => {
                    self.calls_indirectly = true;
                    self.type_index(signature)
                }
                Referent::Address { piece, offset } => self.places[&piece].wrapping_add(offset),
                Referent::Null => 0,
                Referent::HeapStart(offset) => self.heap_start.wrapping_add(offset),
                Referent::Frame(size) => {
                    if let Some(overflow) = self.overflow {
                        let mut code = InstructionSink::new(out);
                        code.global_get(0).i32_const((self.stack.start + size) as i32).i32_lt_u();
                        code.if_(BlockType::Empty).call(overflow).unreachable().end();
                    }
                    continue;
                }
            };
            match encoding {
                Encoding::Unsigned => number.encode(out),
                Encoding::Signed => (number as i32).encode(out),
                Encoding::Word => out.extend(number.to_le_bytes()),
            }
        }
        out.extend_from_slice(&CONTENTS[copied..piece.bytes.end as usize]);
    }

    fn type_index(&mut self, signature: u32) -> u32 {
        self.first_type + position_or_push(&mut self.signatures, signature)
    }
}

fn position_or_push(list: &mut Vec<u32>, item: u32) -> u32 {
    list.iter().position(|&known| known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    }) as u32
}
