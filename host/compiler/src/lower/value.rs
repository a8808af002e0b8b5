//! Building values, and taking them apart.

use super::function::{Flow, FunctionLowerer};
use super::layout::{Cell, Form, Record, TAG_OFFSET};
use super::{Source, Static};
use crate::ir::{HeapId, Inlining, Kind, Op, Operand, Operands, Prim, Width};
use crate::resolve::types::Ty;

/// Where some cells are: the reference that keeps the memory alive, and the address that their offsets are from.
pub(super) type Spot = [Operand; 2];

impl FunctionLowerer<'_, '_> {
    pub fn blank(&mut self, ty: &Ty) -> Operands {
        self.layout(ty).kinds().map(Kind::zero).collect()
    }

    /// A string or bytes literal.
    pub fn text(&mut self, text: &str) -> Operands {
        let start = if text.is_empty() { 0 } else { self.cx.address_of(Static::Bytes(text.into()), text.len() as u32) };
        Operands::from([Operand::NULL, Operand::u32(start), Operand::u32(text.len() as u32)])
    }

    /// The text of a literal's words.
    pub fn literal(&self, words: &[Operand]) -> Option<String> {
        let (start, length) = (words[1].constant()? as usize, words[2].constant()? as usize);
        let bytes = self.cx.module.data.get(start.saturating_sub(crate::ir::DATA_START as usize)..)?.get(..length)?;
        String::from_utf8(bytes.to_vec()).ok()
    }

    pub fn construct(&mut self, ty: &Ty, variant: u32, fields: &[Operands]) -> Operands {
        let layout = self.layout(ty);
        match &layout.form {
            Form::Flat(variants) => {
                let mut words: Operands = layout.kinds().map(Kind::zero).collect();
                if variants.len() > 1 {
                    words[0] = Operand::u32(variant);
                }
                for (place, word) in variants[variant as usize].iter().flatten().zip(fields.iter().flatten()) {
                    words[*place as usize] = *word;
                }
                words
            }
            Form::Boxed(_) if fields.is_empty() => Operands::from([self.cx.bare(variant)]),
            Form::Boxed(heap) => {
                let record = self.cx.layouts.boxed_record(ty, variant);
                Operands::from([self.new_box(*heap, variant, &record, &fields.concat_words())])
            }
            Form::Word => Operands::new(),
        }
    }

    pub fn new_box(&mut self, heap: HeapId, tag: u32, record: &Record, words: &[Operand]) -> Operand {
        let block = self.library("heap", "allocate", &[], &[Operand::u32(record.block_size())])[0];
        // The count and the tag, in one store.
        let header = Operand::Const(crate::ir::Num::I64, 1 | u64::from(tag) << (8 * TAG_OFFSET));
        self.code.push(Op::Store(Width::Whole, 0), &[Operand::NULL, block, header], &[]);
        self.store([Operand::NULL, block], &record.cells, words);
        self.code.push(Op::Adopt, &[block], &[Kind::Ref(heap)])[0]
    }

    pub fn tag(&mut self, ty: &Ty, words: &[Operand]) -> Operand {
        match &self.layout(ty).form {
            _ if self.cx.program.variant_count(ty) == 1 => Operand::u32(0),
            Form::Boxed(_) => self.box_tag(words[0]),
            _ => words[0],
        }
    }

    pub fn box_tag(&mut self, boxed: Operand) -> Operand {
        self.code.push(Op::Load(Width::Whole, TAG_OFFSET), &[boxed, boxed], &[Kind::I32])[0]
    }

    pub fn is_variant(&mut self, ty: &Ty, words: &[Operand], variant: u32) -> Operand {
        if let (Form::Boxed(_), Some(id)) = (&self.layout(ty).form, ty.data_id()) {
            // A variant with no values has one address, which saves a load.
            let variants = &self.cx.program.data(id).variants;
            let other = (variants.len() == 2).then(|| (1 - variant, Prim::Ne));
            let bare = [Some((variant, Prim::Eq)), other]
                .into_iter()
                .flatten()
                .find(|(at, _)| variants[*at as usize].is_empty());
            if let Some((bare, compare)) = bare {
                let address = self.cx.bare(bare);
                return self.code.prim(compare, &[words[0], address]);
            }
        }
        let tag = self.tag(ty, words);
        self.code.prim(Prim::Eq, &[tag, Operand::u32(variant)])
    }

    pub fn field(&mut self, ty: &Ty, words: &[Operand], variant: u32, position: u32) -> Operands {
        match &self.layout(ty).form {
            Form::Flat(variants) => {
                variants[variant as usize][position as usize].iter().map(|at| words[*at as usize]).collect()
            }
            _ => {
                let record = self.cx.layouts.boxed_record(ty, variant);
                self.load([words[0]; 2], record.field(position))
            }
        }
    }

    pub fn fields(&mut self, ty: &Ty, words: &[Operand], variant: u32) -> Vec<Operands> {
        let count =
            ty.data_id().map_or(ty.args().len(), |id| self.cx.program.data(id).variants[variant as usize].len());
        (0..count as u32).map(|position| self.field(ty, words, variant, position)).collect()
    }

    /// The position and the type of a field of one of the library's structs.
    pub fn named_field(&self, ty: &Ty, name: &str) -> (u32, Ty) {
        let position =
            ty.data_id().and_then(|id| self.cx.program.data(id).positions.get(name).copied()).unwrap_or_default();
        (position, self.cx.program.field_type(ty, 0, position))
    }

    pub fn load(&mut self, spot: Spot, cells: &[Cell]) -> Operands {
        cells
            .iter()
            .map(|cell| self.code.push(Op::Load(cell.word.width, cell.offset), &spot, &[cell.word.kind])[0])
            .collect()
    }

    /// Moves the words out of their cells.
    pub fn take(&mut self, spot: Spot, cells: &[Cell]) -> Operands {
        let op = |cell: &Cell| {
            if cell.word.kind.is_ref() { Op::Take(cell.offset) } else { Op::Load(cell.word.width, cell.offset) }
        };
        cells.iter().map(|cell| self.code.push(op(cell), &spot, &[cell.word.kind])[0]).collect()
    }

    pub fn store(&mut self, [owner, address]: Spot, cells: &[Cell], words: &[Operand]) {
        for (cell, word) in cells.iter().zip(words) {
            self.code.push(Op::Store(cell.word.width, cell.offset), &[owner, address, *word], &[]);
        }
    }

    /// The spot and the cells of a buffer's element.
    pub fn element(&mut self, ty: &Ty, buffer: Operand, index: Operand) -> (Spot, std::rc::Rc<Record>) {
        let record = self.cx.layouts.element(ty);
        let offset = self.code.prim(Prim::Mul, &[index, Operand::u32(record.size)]);
        ([buffer, self.code.prim(Prim::Add, &[buffer, offset])], record)
    }

    /// A reference to a boxed struct that nobody else holds.
    pub fn unique_box(&mut self, ty: &Ty, boxed: Operand) -> Operand {
        let kind = self.layout(ty).words[0].kind;
        let owned = self.code.push(Op::Own, &[boxed], &[kind])[0];
        let count = self.code.push(Op::Load(Width::Whole, 0), &[owned, owned], &[Kind::I32])[0];
        let is_unique = self.code.prim(Prim::Eq, &[count, Operand::u32(1)]);
        let (shared, done) = (self.code.branch(is_unique), self.code.block([kind]));
        self.code.jump(done, &[owned]);
        self.code.enter(shared);
        let copier = self.cx.instance_of(Source::Copy(ty.clone()), self.origin, |_| (false, Vec::new()));
        let copy = self.code.push(Op::Call(copier), &[owned], &[kind]);
        self.code.jump(done, &copy);
        self.code.enter(done)[0]
    }

    pub fn copy_body(&mut self, ty: &Ty) -> Flow {
        let kinds: Vec<Kind> = self.layout(ty).kinds().collect();
        let original = self.begin(kinds.clone(), kinds);
        self.code.function.inlining = Inlining::Cold;
        let fields = self.fields(ty, &original, 0);
        Some(self.construct(ty, 0, &fields))
    }
}

pub(super) trait Words {
    /// The words of several values, one after another.
    fn concat_words(&self) -> Operands;
}

impl Words for [Operands] {
    fn concat_words(&self) -> Operands {
        self.iter().flatten().copied().collect()
    }
}
