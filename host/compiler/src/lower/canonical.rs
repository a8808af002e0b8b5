//! The component model's canonical ABI: values to and from flat parameters, or memory.
//!
//! One walk serves both, through a [`Cursor`]. `internal/canonical.hk` says who owns the memory.

use super::function::FunctionLowerer;
use super::layout::{Cell, Word};
use super::number::integer_of;
use crate::ir::builder::Builder;
use crate::ir::{Kind, Num, Op, Operand, Operands, Prim};
use crate::resolve::program::Program;
use crate::resolve::types::{Head, Ty};

pub(super) const MOST_FLAT_PARAMS: usize = 16;
pub(super) const MOST_FLAT_RESULTS: usize = 1;

/// A type as the ABI sees it.
enum View {
    Scalar(Word),
    /// `()` or an empty struct, where WIT needs something: an enum of one case.
    Unit,
    /// A string or bytes.
    Text,
    /// A list, or a map or a set as the list of its entries.
    List(Ty),
    Record(Vec<Ty>),
    Variant(Vec<Vec<Ty>>),
}

/// What a type takes up.
#[derive(Clone, Default)]
pub(super) struct Extent {
    pub size: u32,
    pub align: u32,
    /// Its flat form; past the limit on parameters, only longer than that.
    pub flat: Vec<Num>,
}

/// Where the next scalar is read or written.
#[derive(Clone)]
pub(super) enum Cursor {
    /// The kinds of the whole flat form; the values read or written; the position.
    Flat(Vec<Num>, Operands, usize),
    /// An address and an offset.
    Memory(Operand, u32),
}

/// Whether lowered strings must outlive the value that they are in; and whether anything has been held.
pub(super) struct Holding {
    pub outlives: bool,
    pub holds: bool,
}

fn view(program: &Program, ty: &Ty) -> View {
    let known = &program.known;
    match Word::of_scalar(ty) {
        Some(word) => View::Scalar(word),
        None if ty.is(known.string) || ty.is(known.bytes) => View::Text,
        None if ty.is(known.list) || ty.is(known.set) => View::List(ty.args()[0].clone()),
        None if ty.is(known.map) => View::List(Ty::node(Head::Tuple, ty.args())),
        None if ty.is(known.result) => {
            View::Variant(ty.args().iter().map(|side| present(side).into_iter().collect()).collect())
        }
        None if program.is_sum(ty) => {
            View::Variant((0..program.variant_count(ty)).map(|variant| program.field_types(ty, variant)).collect())
        }
        None => Some(program.field_types(ty, 0)).filter(|fields| !fields.is_empty()).map_or(View::Unit, View::Record),
    }
}

/// None for a result, or a side of one, that WIT leaves out.
pub(super) fn present(ty: &Ty) -> Option<Ty> {
    (!ty.is_unit() && *ty != Ty::Never).then(|| ty.clone())
}

fn extent(program: &Program, ty: &Ty) -> Extent {
    let scalar = |word: Word| Extent { size: word.bytes(), align: word.bytes(), flat: vec![word.kind.num()] };
    match view(program, ty) {
        View::Scalar(word) => scalar(word),
        View::Unit => scalar(Word::of_tag(1)),
        View::Text | View::List(_) => Extent { size: 8, align: 4, flat: vec![Num::I32; 2] },
        View::Record(fields) => record_extent(program, &fields),
        View::Variant(variants) => {
            let (mut whole, payload) = (scalar(Word::of_tag(variants.len())), payload_extent(program, &variants));
            whole.append(&payload);
            Extent { size: whole.size.next_multiple_of(whole.align), ..whole }
        }
    }
}

pub(super) fn record_extent(program: &Program, fields: &[Ty]) -> Extent {
    let mut whole = Extent { align: 1, ..Extent::default() };
    fields.iter().for_each(|field| whole.append(&extent(program, field)));
    Extent { size: whole.size.next_multiple_of(whole.align), ..whole }
}

/// What can hold the values of any of these variants.
fn payload_extent(program: &Program, variants: &[Vec<Ty>]) -> Extent {
    let mut whole = Extent { align: 1, ..Extent::default() };
    for own in variants.iter().map(|fields| record_extent(program, fields)) {
        (whole.size, whole.align) = (whole.size.max(own.size), whole.align.max(own.align));
        for (at, num) in own.flat.into_iter().enumerate() {
            match whole.flat.get_mut(at) {
                Some(shared) if *shared == num => {}
                Some(shared) => *shared = if shared.bytes() == 4 && num.bytes() == 4 { Num::I32 } else { Num::I64 },
                None => whole.flat.push(num),
            }
        }
    }
    whole
}

impl Extent {
    fn append(&mut self, next: &Extent) {
        self.size = self.size.next_multiple_of(next.align) + next.size;
        self.align = self.align.max(next.align);
        self.flat.extend(&next.flat);
        self.flat.truncate(MOST_FLAT_PARAMS + 1);
    }
}

impl Cursor {
    fn align(&mut self, align: u32) {
        if let Cursor::Memory(_, offset) = self {
            *offset = offset.next_multiple_of(align);
        }
    }

    fn skip(&mut self, extent: &Extent) {
        match self {
            Cursor::Flat(_, _, at) => *at += extent.flat.len(),
            Cursor::Memory(_, offset) => *offset += extent.size,
        }
    }

    /// The flat values written.
    pub fn written(self) -> Operands {
        if let Cursor::Flat(_, values, _) = self { values } else { Operands::new() }
    }

    /// For writing a flat form. What a variant leaves unwritten is zero.
    pub fn flat(kinds: &[Num]) -> Cursor {
        Cursor::Flat(kinds.to_vec(), kinds.iter().map(|num| num.of(0)).collect(), 0)
    }
}

impl FunctionLowerer<'_, '_> {
    /// Moves a scalar's bits into another kind of word.
    fn recast(&mut self, mut value: Operand, to: Num) -> Operand {
        let from = self.code.function.kind(value).num();
        if from == to {
            return value;
        }
        if from.is_float() {
            value = self.code.prim(Prim::Reinterpret, &[value]);
        }
        value = self.code.prim(Prim::ConvertU(if to.bytes() == 4 { Num::I32 } else { Num::I64 }), &[value]);
        if to.is_float() { self.code.prim(Prim::Reinterpret, &[value]) } else { value }
    }

    fn read_scalar(&mut self, word: Word, cursor: &mut Cursor) -> Operand {
        cursor.align(word.bytes());
        match cursor {
            Cursor::Flat(_, values, at) => {
                *at += 1;
                self.recast(values[*at - 1], word.kind.num())
            }
            Cursor::Memory(address, offset) => {
                *offset += word.bytes();
                self.load([Operand::NULL, *address], &[Cell { word, offset: *offset - word.bytes() }])[0]
            }
        }
    }

    fn write_scalar(&mut self, word: Word, value: Operand, cursor: &mut Cursor) {
        cursor.align(word.bytes());
        match cursor {
            Cursor::Flat(kinds, values, at) => {
                values[*at] = self.recast(value, kinds[*at]);
                *at += 1;
            }
            Cursor::Memory(address, offset) => {
                self.store([Operand::NULL, *address], &[Cell { word, offset: *offset }], &[value]);
                *offset += word.bytes();
            }
        }
    }

    pub fn lift_all(&mut self, types: &[Ty], cursor: &mut Cursor) -> Vec<Operands> {
        let align = record_extent(self.cx.program, types).align;
        cursor.align(align);
        let values = types.iter().map(|ty| self.lift(ty, cursor)).collect();
        cursor.align(align);
        values
    }

    fn lift(&mut self, ty: &Ty, cursor: &mut Cursor) -> Operands {
        let program = self.cx.program;
        match view(program, ty) {
            View::Scalar(word) => {
                let value = self.read_scalar(word, cursor);
                Operands::from([match ty {
                    Ty::Bool => self.code.prim(Prim::Ne, &[value, Operand::u32(0)]),
                    Ty::Int(_) if matches!(cursor, Cursor::Flat(..)) => self.narrow(integer_of(ty), value),
                    _ => value,
                }])
            }
            View::Unit => {
                self.read_scalar(Word::of_tag(1), cursor);
                Operands::new()
            }
            View::Text => {
                let [start, length] = [(); 2].map(|()| self.read_scalar(Word::U32, cursor));
                Operands::from([self.received(&Ty::U8, start, length), start, length])
            }
            View::List(element) => {
                let [start, count] = [(); 2].map(|()| self.read_scalar(Word::U32, cursor));
                let list = self.lift_list(&element, start, count);
                if ty.is(program.known.list) { list } else { self.method(ty, "from", &list) }
            }
            View::Record(fields) => {
                let fields = self.lift_all(&fields, cursor);
                self.construct(ty, 0, &fields)
            }
            View::Variant(variants) => {
                let (whole, payload) = (extent(program, ty), payload_extent(program, &variants));
                cursor.align(whole.align);
                let mut inside = cursor.clone();
                let tag = self.read_scalar(Word::of_tag(variants.len()), &mut inside);
                inside.align(payload.align);
                cursor.skip(&whole);
                let layout = self.layout(ty);
                let done = self.join_with(&[], layout.kinds());
                let lifted = self.cases(tag, variants.len() as u32, done, |lowerer, variant| {
                    let fields = lowerer.lift_all(&variants[variant as usize], &mut inside.clone());
                    Some(lowerer.construct(ty, variant, &fields))
                });
                lifted.unwrap_or_else(|| self.blank(ty))
            }
        }
    }

    /// The buffer behind memory that the host wrote.
    pub fn received(&mut self, element: &Ty, start: Operand, count: Operand) -> Operand {
        self.library("canonical", "received", std::slice::from_ref(element), &[start, count])[0]
    }

    fn lift_list(&mut self, element: &Ty, start: Operand, count: Operand) -> Operands {
        if Word::of_scalar(element).is_some() {
            return Operands::from([self.received(element, start, count), count]);
        }
        let (ty, size) =
            (Ty::data(self.cx.program.known.list, [element.clone()]), extent(self.cx.program, element).size);
        let (source, empty) = (self.received(&Ty::U8, start, count), self.method(&ty, "with_room", &[count]));
        let list = Builder::repeat(
            self,
            |lowerer| &mut lowerer.code,
            count,
            &empty,
            |lowerer, index, list| {
                let mut cursor = lowerer.cursor_at(start, index, size);
                let value = lowerer.lift(element, &mut cursor);
                lowerer.method(&ty, "push_unchecked", &[list, &value].concat())
            },
        );
        self.code.each_ref(Op::Keep, &[source]);
        list
    }

    fn cursor_at(&mut self, start: Operand, index: Operand, size: u32) -> Cursor {
        let offset = self.code.prim(Prim::Mul, &[index, Operand::u32(size)]);
        Cursor::Memory(self.code.prim(Prim::Add, &[start, offset]), 0)
    }

    pub fn lower_all(&mut self, types: &[Ty], values: &[Operands], cursor: &mut Cursor, holding: &mut Holding) {
        let align = record_extent(self.cx.program, types).align;
        cursor.align(align);
        types.iter().zip(values).for_each(|(ty, value)| self.lower_value(ty, value, cursor, holding));
        cursor.align(align);
    }

    fn lower_value(&mut self, ty: &Ty, words: &[Operand], cursor: &mut Cursor, holding: &mut Holding) {
        let program = self.cx.program;
        let range = match view(program, ty) {
            View::Scalar(word) => return self.write_scalar(word, words[0], cursor),
            View::Unit => return self.write_scalar(Word::of_tag(1), Operand::u32(0), cursor),
            View::Record(types) => {
                let fields = self.fields(ty, words, 0);
                return self.lower_all(&types, &fields, cursor, holding);
            }
            View::Variant(variants) => return self.lower_variant(ty, &variants, words, cursor, holding),
            View::Text => {
                self.hold(words[0], holding.outlives, holding);
                [words[1], words[2]]
            }
            View::List(element) if ty.is(program.known.list) => self.lower_list(&element, words, false, holding),
            View::List(element) => {
                let list = self.method(ty, if ty.is(program.known.map) { "entries" } else { "to_list" }, words);
                self.lower_list(&element, &list, true, holding)
            }
        };
        range.into_iter().for_each(|value| self.write_scalar(Word::U32, value, cursor));
    }

    fn hold(&mut self, buffer: Operand, is_needed: bool, holding: &mut Holding) {
        if is_needed {
            holding.holds = true;
            self.library("canonical", "hold", &[], &[buffer]);
        }
    }

    /// Gives its address and its length.
    fn lower_list(
        &mut self,
        element: &Ty,
        list: &[Operand],
        is_temporary: bool,
        holding: &mut Holding,
    ) -> [Operand; 2] {
        if Word::of_scalar(element).is_some() {
            let start = self.code.prim(Prim::Add, &[list[0], Operand::u32(super::layout::HEADER)]);
            self.hold(list[0], holding.outlives || is_temporary, holding);
            return [start, list[1]];
        }
        let size = extent(self.cx.program, element).size;
        let start = self.library("canonical", "scratch", &[], &[list[1], Operand::u32(size)])[0];
        holding.holds = true;
        Builder::repeat(
            self,
            |lowerer| &mut lowerer.code,
            list[1],
            &[],
            |lowerer, index, _| {
                let ((spot, record), mut cursor) =
                    (lowerer.element(element, list[0], index), lowerer.cursor_at(start, index, size));
                let value = lowerer.load(spot, &record.cells);
                lowerer.lower_value(element, &value, &mut cursor, holding);
                Operands::new()
            },
        );
        [start, list[1]]
    }

    fn lower_variant(
        &mut self,
        ty: &Ty,
        variants: &[Vec<Ty>],
        words: &[Operand],
        cursor: &mut Cursor,
        holding: &mut Holding,
    ) {
        let (whole, payload) = (extent(self.cx.program, ty), payload_extent(self.cx.program, variants));
        cursor.align(whole.align);
        let (tag, mut inside) = (self.tag(ty, words), cursor.clone());
        self.write_scalar(Word::of_tag(variants.len()), tag, &mut inside);
        inside.align(payload.align);
        let kinds = if let Cursor::Flat(kinds, ..) = &cursor { kinds.clone() } else { Vec::new() };
        let done = self.join_with(&[], kinds.into_iter().map(Kind::Num));
        let written = self.cases(tag, variants.len() as u32, done, |lowerer, variant| {
            let (fields, mut own) = (lowerer.fields(ty, words, variant), inside.clone());
            lowerer.lower_all(&variants[variant as usize], &fields, &mut own, holding);
            Some(own.written())
        });
        cursor.skip(&whole);
        if let (Cursor::Flat(_, values, _), Some(written)) = (cursor, written) {
            *values = written;
        }
    }
}
