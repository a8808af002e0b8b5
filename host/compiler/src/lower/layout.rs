//! How each type is held: as words in locals, and as cells in memory.
//!
//! A small struct, tuple or sum type is flat: just its words. The variants of a flat sum share words of the same kind,
//! and leave the rest zero, so its references can be counted without looking at the tag. A large or recursive type is
//! boxed: one reference, to a block with its count at 0 and its tag at 4.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use hanki_abi::Integer;
use smallvec::SmallVec;

use crate::ir::{HeapId, Kind, Num, Width};
use crate::resolve::program::Program;
use crate::resolve::types::{Head, MAX_TYPE_SIZE, Ty};

const MOST_FLAT_STRUCT: usize = 10;
const MOST_FLAT_SUM: usize = 8;
const MOST_FLAT_TUPLE: usize = 16;
/// How deep one type may hold others without a list in between.
const MOST_DEPTH: usize = 4_096;

/// The count and the tag of a box, or the count and the room of a buffer.
pub(super) const HEADER: u32 = 8;
pub(super) const TAG_OFFSET: u32 = 4;
/// Where a buffer whose elements hold references has their number.
pub(super) const LENGTH_OFFSET: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Word {
    pub kind: Kind,
    pub width: Width,
}

/// A word in memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cell {
    pub word: Word,
    pub offset: u32,
}

#[derive(Debug, Default)]
pub(super) struct Layout {
    pub words: Vec<Word>,
    pub form: Form,
}

#[derive(Debug, Default)]
pub(super) enum Form {
    /// A number, a buffer or a function.
    #[default]
    Word,
    /// For each variant and field, which words it has. The tag is the first word, if there are several variants.
    Flat(Vec<Vec<SmallVec<u32, 4>>>),
    Boxed(HeapId),
}

/// Words laid out in memory.
#[derive(Debug, Default)]
pub(super) struct Record {
    pub cells: Vec<Cell>,
    /// Where each field's cells start, and then where the last one's end.
    pub starts: Vec<usize>,
    /// Where it ends; for a buffer's element, the stride.
    pub size: u32,
}

/// What a counted block holds.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Heap {
    Buffer(Ty),
    Boxed(Ty),
    /// The captures of any closure of that type.
    Closure(Ty),
}

pub(super) struct Layouts<'a> {
    program: &'a Program,
    layouts: HashMap<Ty, Rc<Layout>>,
    /// The types being laid out, and those of them that have turned out to hold themselves.
    open: HashSet<Ty>,
    recursive: HashSet<Ty>,
    depth: usize,
    records: HashMap<(Ty, Option<u32>), Rc<Record>>,
    pub heaps: Vec<Heap>,
    heap_ids: HashMap<Heap, HeapId>,
    /// How much has been laid out, and how much may be.
    pub work: usize,
    pub budget: usize,
    /// A type that has no end. From then on layouts are meaningless.
    pub endless: Option<Ty>,
}

impl Word {
    pub const U32: Word = Word::whole(Kind::I32);

    pub const fn whole(kind: Kind) -> Word {
        Word { kind, width: Width::Whole }
    }

    pub fn of_integer(integer: Integer) -> Word {
        let narrow = |width| Word { kind: Kind::I32, width };
        match integer {
            Integer::U8 => narrow(Width::U8),
            Integer::I8 => narrow(Width::I8),
            Integer::U16 => narrow(Width::U16),
            Integer::I16 => narrow(Width::I16),
            Integer::U32 | Integer::I32 => Word::U32,
            Integer::U64 | Integer::I64 => Word::whole(Kind::I64),
        }
    }

    pub fn of_scalar(ty: &Ty) -> Option<Word> {
        match ty {
            Ty::Bool => Some(Word::of_integer(Integer::U8)),
            Ty::Int(integer) => Some(Word::of_integer(*integer)),
            Ty::F32 => Some(Word::whole(Kind::Num(Num::F32))),
            Ty::F64 => Some(Word::whole(Kind::Num(Num::F64))),
            _ => None,
        }
    }

    /// The smallest that tells that many variants apart.
    pub fn of_tag(variants: usize) -> Word {
        Word::of_integer(if variants <= 1 << 8 {
            Integer::U8
        } else if variants <= 1 << 16 {
            Integer::U16
        } else {
            Integer::U32
        })
    }

    pub fn bytes(self) -> u32 {
        match self.width {
            Width::U8 | Width::I8 => 1,
            Width::U16 | Width::I16 => 2,
            Width::Whole => self.kind.num().bytes(),
        }
    }
}

impl Layout {
    pub fn kinds(&self) -> impl Iterator<Item = Kind> + Clone {
        self.words.iter().map(|word| word.kind)
    }
}

impl Record {
    /// Lays fields out from `start`, widest words first so that none needs padding.
    pub fn new<'w>(fields: impl IntoIterator<Item = &'w [Word]>, start: u32) -> Record {
        let mut record = Record { starts: vec![0], size: start, ..Record::default() };
        for words in fields {
            record.cells.extend(words.iter().map(|&word| Cell { word, offset: 0 }));
            record.starts.push(record.cells.len());
        }
        for bytes in [8, 4, 2, 1] {
            for cell in record.cells.iter_mut().filter(|cell| cell.word.bytes() == bytes) {
                cell.offset = record.size;
                record.size += bytes;
            }
        }
        record
    }

    pub fn field(&self, position: u32) -> &[Cell] {
        &self.cells[self.starts[position as usize]..self.starts[position as usize + 1]]
    }

    pub fn holds_references(&self) -> bool {
        self.cells.iter().any(|cell| cell.word.kind.is_ref())
    }

    /// The size of the allocator's block for a box of it.
    pub fn block_size(&self) -> u32 {
        (self.size + 8).next_multiple_of(16) - 8
    }
}

/// A function value is held alike whatever its effects.
pub(super) fn without_effects(ty: &Ty) -> Ty {
    match ty.as_function() {
        Some(function) => {
            let params: Vec<Ty> = function.params.iter().map(without_effects).collect();
            Ty::function(&params, without_effects(function.result), Default::default())
        }
        None => ty.map_args(without_effects),
    }
}

impl<'a> Layouts<'a> {
    pub fn new(program: &'a Program, budget: usize) -> Layouts<'a> {
        Layouts {
            program,
            layouts: HashMap::default(),
            open: HashSet::default(),
            recursive: HashSet::default(),
            depth: 0,
            records: HashMap::default(),
            heaps: Vec::new(),
            heap_ids: HashMap::default(),
            work: 0,
            budget,
            endless: None,
        }
    }

    pub fn heap(&mut self, heap: Heap) -> HeapId {
        *self.heap_ids.entry(heap).or_insert_with_key(|heap| {
            self.heaps.push(heap.clone());
            HeapId(self.heaps.len() as u32 - 1)
        })
    }

    pub fn of(&mut self, ty: &Ty) -> Rc<Layout> {
        if let Some(layout) = self.layouts.get(ty) {
            return layout.clone();
        }
        let word = |kind| Layout { words: vec![Word::whole(kind)], form: Form::Word };
        let layout = match ty.head() {
            None | Some(Head::Interface(_)) => {
                Layout { words: Word::of_scalar(ty).into_iter().collect(), form: Form::Word }
            }
            Some(Head::Function { .. }) => word(Kind::Ref(self.heap(Heap::Closure(without_effects(ty))))),
            _ if ty.is(self.program.known.buffer) => word(Kind::Ref(self.heap(Heap::Buffer(ty.args()[0].clone())))),
            _ if self.open.contains(ty) => {
                self.recursive.insert(ty.clone());
                return Rc::new(self.boxed(ty));
            }
            _ => self.compound(ty),
        };
        // A flat type inside a cycle was laid out once already, on the way round.
        self.layouts.entry(ty.clone()).or_insert(Rc::new(layout)).clone()
    }

    fn boxed(&mut self, ty: &Ty) -> Layout {
        let heap = self.heap(Heap::Boxed(ty.clone()));
        Layout { words: vec![Word::whole(Kind::Ref(heap))], form: Form::Boxed(heap) }
    }

    fn compound(&mut self, ty: &Ty) -> Layout {
        let (program, count) = (self.program, self.program.variant_count(ty));
        let data = ty.data_id().map(|id| program.data(id));
        let is_always_flat = data.is_some_and(|data| data.ast.head.has("flat"));
        if ty.size() > MAX_TYPE_SIZE || self.depth > MOST_DEPTH || self.work > self.budget {
            self.endless.get_or_insert_with(|| ty.clone());
        }
        if self.endless.is_some() && !is_always_flat {
            return self.boxed(ty);
        }
        // Only a declared type can close a cycle, so that is where it is cut.
        let can_close_cycle = data.is_some() && !is_always_flat;
        if can_close_cycle {
            self.open.insert(ty.clone());
        }
        self.depth += 1;
        let variants: Vec<Vec<Rc<Layout>>> = (0..count)
            .map(|variant| program.field_types(ty, variant).iter().map(|field| self.of(field)).collect())
            .collect();
        self.depth -= 1;
        self.open.remove(ty);
        self.work += 4 + ty.size() as usize / 4 + variants.iter().map(|fields| 1 + fields.len()).sum::<usize>();
        let most = match data {
            _ if is_always_flat => usize::MAX,
            Some(data) if data.ast.head.has("released") => 0,
            None => MOST_FLAT_TUPLE,
            Some(data) if data.ast.is_struct => MOST_FLAT_STRUCT,
            Some(_) => MOST_FLAT_SUM,
        };
        let flat = if self.recursive.contains(ty) { None } else { flatten(&variants, most) };
        flat.unwrap_or_else(|| self.boxed(ty))
    }

    /// One variant of a boxed type.
    pub fn boxed_record(&mut self, ty: &Ty, variant: u32) -> Rc<Record> {
        self.record(ty, Some(variant), |layouts| {
            let fields: Vec<Rc<Layout>> =
                layouts.program.field_types(ty, variant).iter().map(|field| layouts.of(field)).collect();
            Record::new(fields.iter().map(|field| &field.words[..]), HEADER)
        })
    }

    /// An element of a buffer, at offsets from where the buffer would start if this were its first.
    pub fn element(&mut self, ty: &Ty) -> Rc<Record> {
        self.record(ty, None, |layouts| {
            let layout = layouts.of(ty);
            let header = if layout.kinds().any(Kind::is_ref) { 2 * HEADER } else { HEADER };
            let record = Record::new([&layout.words[..]], header);
            let align = layout.words.iter().map(|word| word.bytes()).max().unwrap_or(1);
            Record { size: (record.size - header).max(1).next_multiple_of(align), ..record }
        })
    }

    fn record(&mut self, ty: &Ty, variant: Option<u32>, make: impl FnOnce(&mut Self) -> Record) -> Rc<Record> {
        let key = (ty.clone(), variant);
        if let Some(record) = self.records.get(&key) {
            return record.clone();
        }
        let record = Rc::new(make(self));
        self.records.insert(key, record.clone());
        record
    }
}

/// None if it would take more than `most` words.
fn flatten(variants: &[Vec<Rc<Layout>>], most: usize) -> Option<Layout> {
    let tag = (variants.len() > 1).then(|| Word::of_tag(variants.len()));
    let mut words: Vec<Word> = tag.into_iter().collect();
    let mut places = Vec::new();
    for fields in variants {
        let mut free: Vec<u32> = (u32::from(tag.is_some())..words.len() as u32).collect();
        let mut place = |word: &Word| match free.iter().position(|at| words[*at as usize] == *word) {
            Some(found) => Some(free.remove(found)),
            None => {
                words.push(*word);
                (words.len() <= most).then_some(words.len() as u32 - 1)
            }
        };
        places.push(fields.iter().map(|field| field.words.iter().map(&mut place).collect()).collect::<Option<_>>()?);
    }
    Some(Layout { words, form: Form::Flat(places) })
}
