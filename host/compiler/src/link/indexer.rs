//! Part of `build.rs`: cuts `builtins.wasm` into pieces along its symbols and relocations.

use std::collections::HashMap;
use std::error::Error;
use std::ops::Range;

use wasmparser::{
    DataKind, ExternalKind, FuncType, FunctionBody, KnownCustom, Linking, Operator, Parser, Payload, RelocationEntry,
    RelocationType, SymbolInfo,
};

use crate::format::{Encoding, Piece, PieceKind, Reference, Referent};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default)]
pub struct Index {
    /// Rust source for `EXPORTS` and `SIGNATURES`.
    pub tables: String,
    pub pieces: Vec<u8>,
    pub references: Vec<u8>,
    pub contents: Vec<u8>,
}

pub fn index(wasm: &[u8]) -> Result<Index> {
    let module = Module::parse(wasm)?;
    let mut cuts = Vec::new();
    for (body, &signature) in module.bodies.iter().zip(&module.function_types) {
        let bytes = body.range().start as usize..body.range().end as usize;
        let mut holes = module.holes_in(bytes.clone())?;
        if let Some(size) = frame_size(body)? {
            let at = body.get_operators_reader()?.original_position() as usize;
            holes.insert(0, Hole { bytes: at..at, to: Referent::Frame(size), encoding: Encoding::Signed });
        }
        cuts.push(Cut { bytes, holes, kind: PieceKind::Function { signature } });
    }
    for (bytes, address) in &module.statics {
        // Symbols do not say how they are aligned, but it cannot be more than their address or their size is.
        let size = bytes.len() as u32;
        let kind = PieceKind::Data { align: 1 << (address | size | 16).trailing_zeros(), size };
        let holes = module.holes_in(bytes.clone())?;
        let zeroed = holes.is_empty() && wasm[bytes.clone()].iter().all(|&byte| byte == 0);
        cuts.push(Cut { bytes: if zeroed { 0..0 } else { bytes.clone() }, holes, kind });
    }

    let mut index = Index::default();
    let mut references = 0;
    for cut in &cuts {
        let (start, mut copied) = (index.contents.len() as u32, cut.bytes.start);
        for hole in &cut.holes {
            index.contents.extend(&wasm[copied..hole.bytes.start]);
            copied = hole.bytes.end;
            let at = index.contents.len() as u32;
            Reference { at, to: hole.to, encoding: hole.encoding }.write(&mut index.references);
        }
        index.contents.extend(&wasm[copied..cut.bytes.end]);
        let first = references;
        references += cut.holes.len() as u32;
        let bytes = start..index.contents.len() as u32;
        Piece { bytes, references: first..references, kind: cut.kind }.write(&mut index.pieces);
    }

    let mut needs = HashMap::new();
    let mut exports: Vec<_> =
        module.exports.iter().map(|&(name, piece)| (name, piece, stack_need(piece, &cuts, &mut needs))).collect();
    exports.sort();
    let signatures: Vec<_> = module.types.iter().map(|signature| (signature.params(), signature.results())).collect();
    index.tables = format!(
        "const EXPORTS: &[(&str, u32, Option<u32>)] = &{exports:?};\n\
         const SIGNATURES: &[(&[ValType], &[ValType])] = {{ use ValType::*; &{} }};\n",
        format!("{signatures:?}").replace("([", "(&[").replace(", [", ", &["),
    );
    Ok(index)
}

struct Cut {
    bytes: Range<usize>,
    holes: Vec<Hole>,
    kind: PieceKind,
}

struct Hole {
    bytes: Range<usize>,
    to: Referent,
    encoding: Encoding,
}

/// The most shadow stack that a call can use, unless recursion or an indirect call leaves that open.
fn stack_need(function: u32, cuts: &[Cut], known: &mut HashMap<u32, Option<u32>>) -> Option<u32> {
    if let Some(&need) = known.get(&function) {
        return need;
    }
    known.insert(function, None);
    let (mut frame, mut deepest) = (0, 0);
    for hole in &cuts[function as usize].holes {
        match hole.to {
            Referent::Frame(size) => frame = size,
            Referent::Function(callee) => deepest = deepest.max(stack_need(callee, cuts, known)?),
            Referent::Signature(_) => return None,
            _ => {}
        }
    }
    known.insert(function, Some(frame + deepest));
    Some(frame + deepest)
}

/// What the function takes from the stack pointer, which is the only global that code uses.
fn frame_size(body: &FunctionBody) -> Result<Option<u32>> {
    let operators = body.get_operators_reader()?.into_iter().collect::<wasmparser::Result<Vec<_>>>()?;
    let mut reads = (0..operators.len()).filter(|&at| matches!(operators[at], Operator::GlobalGet { .. }));
    let Some(at) = reads.next() else { return Ok(None) };
    match (&operators[at..], reads.next()) {
        ([Operator::GlobalGet { global_index: 0 }, Operator::I32Const { value }, Operator::I32Sub, next, ..], None)
            if !matches!(next, Operator::I32Const { .. }) =>
        {
            Ok(Some(*value as u32))
        }
        _ => Err(format!("the function at {:#x} has a frame of unknown size", body.range().start).into()),
    }
}

#[derive(Default)]
struct Module<'a> {
    types: Vec<FuncType>,
    function_types: Vec<u32>,
    bodies: Vec<FunctionBody<'a>>,
    exports: Vec<(&'a str, u32)>,
    symbols: Vec<SymbolInfo<'a>>,
    /// Where each static is in the file, and its address.
    statics: Vec<(Range<usize>, u32)>,
    /// From the index of a symbol.
    static_pieces: HashMap<u32, u32>,
    /// Sorted by their offset in the file.
    relocations: Vec<(usize, RelocationEntry)>,
}

impl<'a> Module<'a> {
    fn parse(wasm: &'a [u8]) -> Result<Self> {
        let mut module = Self::default();
        let (mut section_starts, mut segments) = (Vec::new(), Vec::new());
        for payload in Parser::new(0).parse_all(wasm) {
            let payload = payload?;
            section_starts.extend(payload.as_section().map(|(_, range)| range.start as usize));
            match payload {
                Payload::TypeSection(types) => {
                    module.types = types.into_iter_err_on_gc_types().collect::<wasmparser::Result<_>>()?;
                }
                Payload::ImportSection(_) => return Err("the builtins may import nothing".into()),
                Payload::FunctionSection(types) => {
                    module.function_types = types.into_iter().collect::<wasmparser::Result<_>>()?;
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let export = export?;
                        if export.kind == ExternalKind::Func {
                            module.exports.push((export.name, export.index));
                        }
                    }
                }
                Payload::CodeSectionEntry(body) => module.bodies.push(body),
                Payload::DataSection(data) => {
                    for segment in data {
                        let segment = segment?;
                        let DataKind::Active { offset_expr, .. } = segment.kind else { Err("a passive segment")? };
                        let Operator::I32Const { value } = offset_expr.get_operators_reader().read()? else {
                            Err("a segment with no fixed address")?
                        };
                        segments.push((segment.range.end as usize - segment.data.len(), value as u32));
                    }
                }
                Payload::CustomSection(section) => match section.as_known() {
                    KnownCustom::Linking(linking) => {
                        for subsection in linking {
                            if let Linking::SymbolTable(symbols) = subsection? {
                                module.symbols = symbols.into_iter().collect::<wasmparser::Result<_>>()?;
                            }
                        }
                    }
                    KnownCustom::Reloc(relocations) => {
                        let start = section_starts[relocations.section_index() as usize];
                        for entry in relocations.entries() {
                            let entry = entry?;
                            module.relocations.push((start + entry.offset as usize, entry));
                        }
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        module.relocations.sort_by_key(|&(at, _)| at);

        for (number, symbol) in module.symbols.iter().enumerate() {
            // The linker's own symbols, such as `__heap_base`, are in no segment.
            let SymbolInfo::Data { name, symbol: Some(place), .. } = symbol else { continue };
            if !name.starts_with("__") {
                let (start, address) = segments.get(place.index as usize).ok_or("a static in no segment")?;
                let start = start + place.offset as usize;
                module.static_pieces.insert(number as u32, (module.bodies.len() + module.statics.len()) as u32);
                module.statics.push((start..start + place.size as usize, address + place.offset));
            }
        }
        Ok(module)
    }

    fn holes_in(&self, bytes: Range<usize>) -> Result<Vec<Hole>> {
        use RelocationType::*;
        let first = self.relocations.partition_point(|&(at, _)| at < bytes.start);
        let mut holes = Vec::new();
        for &(at, entry) in self.relocations[first..].iter().take_while(|&&(at, _)| at < bytes.end) {
            let to = match (entry.ty, self.symbols.get(entry.index as usize)) {
                // A plugin has no other global or table.
                (GlobalIndexLeb | TableNumberLeb, _) => Referent::Null,
                (TypeIndexLeb, _) => Referent::Signature(entry.index),
                (FunctionIndexLeb, Some(&SymbolInfo::Func { index, .. })) => Referent::Function(index),
                (TableIndexSleb | TableIndexI32, Some(&SymbolInfo::Func { index, name, .. })) => {
                    if name.is_some_and(is_debug_formatter) { Referent::Null } else { Referent::Slot(index) }
                }
                (MemoryAddrLeb | MemoryAddrSleb | MemoryAddrI32, Some(&SymbolInfo::Data { name, .. })) => {
                    let offset = entry.addend as u32;
                    match self.static_pieces.get(&entry.index) {
                        Some(&piece) => Referent::Address { piece, offset },
                        None if name == "__heap_base" => Referent::HeapStart(offset),
                        None => return Err(format!("a reference to `{name}`").into()),
                    }
                }
                _ => return Err(format!("an unknown kind of relocation: {entry:?}").into()),
            };
            let encoding = match entry.ty {
                TableIndexI32 | MemoryAddrI32 => Encoding::Word,
                TableIndexSleb | MemoryAddrSleb => Encoding::Signed,
                _ => Encoding::Unsigned,
            };
            holes.push(Hole { bytes: at..at + entry.ty.extent(), to, encoding });
        }
        Ok(holes)
    }
}

/// `Debug::fmt` is reachable from vtables and from the messages of panics, which are never written.
fn is_debug_formatter(symbol: &str) -> bool {
    symbol.contains("core..fmt..Debug$GT$3fmt") || symbol.contains("4core3fmt5Debug3fmt")
}
