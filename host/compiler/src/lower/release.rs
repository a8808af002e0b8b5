//! The functions that free counted blocks.
//!
//! Kinds of block that can hold each other share one function, which needs no stack however deep a value is: a dead
//! block's count is its link in a list of those still to free.

use std::rc::Rc;

use foldhash::HashMap;

use super::Lowerer;
use super::function::FunctionLowerer;
use super::layout::{Cell, HEADER, Heap, LENGTH_OFFSET, Record, TAG_OFFSET};
use crate::ir::builder::Builder;
use crate::ir::{DATA_START, Exit, FuncId, HeapId, Kind, Op, Operand, Operands, Prim, Release, Width};
use crate::source::Span;

/// While a block waits in the list, the word at [`TAG_OFFSET`] says which kind and variant it is. A buffer's room, which
/// was there, moves to its spare word.
const MOVED_ROOM_OFFSET: u32 = 12;

/// What a block of one kind may hold: a buffer's element, or each variant of a box.
struct Contents {
    is_buffer: bool,
    records: Vec<Rc<Record>>,
    /// For a `@released` struct, the function that gets its number.
    on_release: Option<FuncId>,
}

/// The kinds that one function frees, each with the number of its first variant among them all.
struct Group<'g> {
    firsts: HashMap<HeapId, u32>,
    contents: &'g [Contents],
    /// Below this address a block is static.
    heap_start: Operand,
    free: FuncId,
}

impl Lowerer<'_> {
    pub(super) fn make_releases(&mut self, free: FuncId, origin: Span) {
        let mut contents = Vec::new();
        while let Some(heap) = self.layouts.heaps.get(contents.len()).cloned().filter(|_| self.check_limits(origin)) {
            let records = match &heap {
                Heap::Buffer(element) => vec![self.layouts.element(element)],
                Heap::Boxed(ty) => {
                    (0..self.program.variant_count(ty)).map(|variant| self.layouts.boxed_record(ty, variant)).collect()
                }
                Heap::Closure(_) => {
                    let closures = self.closures.get(&HeapId(contents.len() as u32)).into_iter().flatten();
                    closures.map(|closure| Rc::new(self.closure_record(*closure))).collect()
                }
            };
            let data = if let Heap::Boxed(ty) = &heap { ty.data_id().map(|id| self.program.data(id)) } else { None };
            let on_release = data.and_then(|data| {
                let function = self
                    .program
                    .library_function(&self.program.module(data.module).name, data.ast.head.argument("released")?);
                Some(self.instance(function, Vec::new(), Vec::new(), origin))
            });
            self.run();
            contents.push(Contents { is_buffer: matches!(heap, Heap::Buffer(_)), records, on_release });
        }
        if self.problem.is_some() {
            return;
        }
        let held = |heap: usize| {
            let cells = contents[heap].records.iter().flat_map(|record| &record.cells);
            cells
                .filter_map(|cell| if let Kind::Ref(held) = cell.word.kind { Some(held.index()) } else { None })
                .collect()
        };
        let (heap_start, mut plain) = (Operand::u32(DATA_START + self.module.data.len() as u32), None);
        self.module.heaps = vec![Release::default(); contents.len()];
        for component in crate::graph::components(contents.len(), held) {
            let members: Vec<HeapId> = component.nodes.iter().map(|node| HeapId(*node as u32)).collect();
            let counts = members.iter().scan(0, |next, heap| {
                Some(std::mem::replace(next, *next + contents[heap.index()].records.len() as u32))
            });
            let group =
                Group { firsts: members.iter().copied().zip(counts).collect(), contents: &contents, heap_start, free };
            let first = &contents[members[0].index()];
            let mut make = || {
                let params = vec![Kind::I32; if members.len() > 1 { 2 } else { 1 }];
                self.glue("release", (&params, &[]), origin, |lowerer, params| {
                    lowerer.release_body(&group, &members, params)
                })
            };
            // Buffers that hold no references are all freed alike.
            let function = if first.is_buffer && !first.records[0].holds_references() {
                *plain.get_or_insert_with(make)
            } else {
                make()
            };
            for (heap, selector) in members.iter().zip(0..) {
                self.module.heaps[heap.index()] =
                    Release { function, selector: (members.len() > 1).then_some(selector) };
            }
        }
    }
}

impl FunctionLowerer<'_, '_> {
    fn release_body(&mut self, group: &Group, members: &[HeapId], params: &[Operand]) -> Option<Operands> {
        let (none, joined) = (Operand::u32(0), self.join_with(&[], [Kind::I32]));
        let selector = params.get(1).copied().unwrap_or(none);
        let list = self.cases(selector, members.len() as u32, joined, |lowerer, member| {
            Some(Operands::from([lowerer.let_go_of(group, members[member as usize], params[0], none)]))
        })?;
        let header = self.code.block([Kind::I32]);
        self.code.jump(header, &list);
        let block = self.code.enter(header)[0];
        let done = self.code.branch(block);
        let variants: Vec<(&Contents, &Rc<Record>)> = members
            .iter()
            .map(|heap| &group.contents[heap.index()])
            .flat_map(|of| of.records.iter().map(move |record| (of, record)))
            .collect();
        // A variant with no values is static, so it is never in the list.
        let mut held = (0..).zip(&variants).filter(|(_, (of, record))| of.is_buffer || record.starts.len() > 1);
        let only = held.next().filter(|_| held.next().is_none()).map(|(position, _)| Operand::u32(position));
        let (rest, which) = (self.code.peek(block, 0), only.unwrap_or_else(|| self.code.peek(block, TAG_OFFSET)));
        let joined = self.join_with(&[], [Kind::I32]);
        let list = self.cases(which, variants.len() as u32, joined, |lowerer, position| {
            let (of, record) = variants[position as usize];
            (of.is_buffer || record.starts.len() > 1)
                .then(|| Operands::from([lowerer.free_block(group, of, record, block, rest)]))
        });
        if let Some(list) = list {
            self.code.jump(header, &list);
        }
        self.code.enter(done);
        Some(Operands::new())
    }

    /// Gives up a count of a block, and adds it to the list if that was the last. Gives the list.
    fn let_go_of(&mut self, group: &Group, heap: HeapId, block: Operand, list: Operand) -> Operand {
        let (count, done, shared) = (self.code.peek(block, 0), self.code.block([Kind::I32]), self.code.block([]));
        for (prim, args) in [(Prim::Eq, [count, Operand::u32(1)]), (Prim::LeU, [group.heap_start, block])] {
            let holds = self.code.prim(prim, &args);
            let otherwise = self.code.branch(holds);
            self.code.function.blocks[otherwise.index()].exit = Exit::Jump(shared, Vec::new());
        }
        self.code.poke(block, 0, list);
        if group.firsts.len() > 1 {
            let (first, word) = (Operand::u32(group.firsts[&heap]), self.code.peek(block, TAG_OFFSET));
            let which = if group.contents[heap.index()].is_buffer {
                self.code.poke(block, MOVED_ROOM_OFFSET, word);
                first
            } else {
                self.code.prim(Prim::Add, &[word, first])
            };
            self.code.poke(block, TAG_OFFSET, which);
        }
        self.code.jump(done, &[block]);
        self.code.enter(shared);
        let fewer = self.code.prim(Prim::Sub, &[count, Operand::u32(1)]);
        self.code.poke(block, 0, fewer);
        self.code.jump(done, &[list]);
        self.code.enter(done)[0]
    }

    fn free_block(
        &mut self,
        group: &Group,
        of: &Contents,
        record: &Record,
        block: Operand,
        mut list: Operand,
    ) -> Operand {
        let mut size = Operand::u32(record.block_size());
        if of.is_buffer {
            if record.holds_references() {
                let length = self.code.peek(block, LENGTH_OFFSET);
                list = Builder::repeat(
                    self,
                    |lowerer| &mut lowerer.code,
                    length,
                    &[list],
                    |lowerer, index, list| {
                        let offset = lowerer.code.prim(Prim::Mul, &[index, Operand::u32(record.size)]);
                        let element = lowerer.code.prim(Prim::Add, &[block, offset]);
                        Operands::from([lowerer.let_go_of_cells(group, &record.cells, element, list[0])])
                    },
                )[0];
            }
            let room = self.code.peek(block, if group.firsts.len() > 1 { MOVED_ROOM_OFFSET } else { TAG_OFFSET });
            size = self.code.prim(Prim::Add, &[room, Operand::u32(HEADER)]);
        } else {
            list = self.let_go_of_cells(group, &record.cells, block, list);
        }
        if let Some(function) = of.on_release {
            let number = self.load([Operand::NULL, block], &record.cells);
            self.code.push(Op::Call(function), &number, &[]);
        }
        self.code.push(Op::Call(group.free), &[block, size], &[]);
        list
    }

    fn let_go_of_cells(&mut self, group: &Group, cells: &[Cell], address: Operand, mut list: Operand) -> Operand {
        for cell in cells {
            match cell.word.kind {
                Kind::Ref(heap) if group.firsts.contains_key(&heap) => {
                    let held =
                        self.code.push(Op::Load(Width::Whole, cell.offset), &[Operand::NULL, address], &[Kind::I32])[0];
                    list = self.let_go_of(group, heap, held, list);
                }
                // Moved out and never used, so it is released like any other value.
                Kind::Ref(_) => _ = self.take([Operand::NULL, address], &[*cell]),
                Kind::Num(_) => {}
            }
        }
        list
    }
}
