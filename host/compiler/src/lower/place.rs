//! Indexing, and changing a value in place.
//!
//! A place is opened from its variable inward: each container on the way is made unique, and the part is moved out of
//! it, so that the part's count stays 1. Closing moves it all back. Only a trap, or a call with a `var` argument, can
//! come in between.

use super::function::{Flow, FunctionLowerer};
use super::layout::{Cell, Form, Word};
use super::number::num_of;
use super::value::Spot;
use crate::check::tree::{Expr, ExprKind, LocalId, Operator};
use crate::ir::{Num, Op, Operand, Operands, Prim};
use crate::resolve::types::Ty;

/// A place whose indexes have been evaluated.
pub(super) struct Place {
    local: LocalId,
    /// Each with the type that it goes into.
    steps: Vec<(Ty, Step)>,
}

enum Step {
    Field(u32),
    /// With the index's type.
    Index(Operands, Ty),
    /// The key, then the default.
    Entry(Operands),
}

pub(super) struct Opened {
    local: LocalId,
    levels: Vec<Level>,
}

/// A container, and how a part goes back into it.
pub(super) enum Level {
    Flat { whole: Operands, places: Vec<u32> },
    Memory { whole: Operands, spot: Spot, cells: Vec<Cell>, taken: Operands },
}

const BYTE: [Cell; 1] = [Cell { word: Word { kind: crate::ir::Kind::I32, width: crate::ir::Width::U8 }, offset: 0 }];

impl Place {
    /// Its variable, if it is all of it.
    pub fn whole(&self) -> Option<LocalId> {
        self.steps.is_empty().then_some(self.local)
    }
}

impl<'a> FunctionLowerer<'_, 'a> {
    pub fn read_index(&mut self, base: &'a Expr, index: &'a Expr) -> Flow {
        let (words, key) = (self.expr(base)?, self.expr(index)?);
        let (ty, known) = (self.concrete(&base.ty), &self.cx.program.known);
        self.at(index.span);
        if ty.is(known.map) {
            let position = self.method(&ty, "position_of", &[&words[..], &key].concat())[0];
            let (entries, list) = self.named_field(&ty, "entries");
            let (buffer, entry) = (self.field(&ty, &words, 0, entries)[0], &list.args()[0]);
            let (spot, record) = self.element(entry, buffer, position);
            let words = self.load(spot, &record.cells);
            return Some(self.field(entry, &words, 0, self.named_field(entry, "value").0));
        }
        let position = self.checked_index(&words, key[0], &self.concrete(&index.ty));
        let (spot, cells) = self.indexed(&ty, &words, position);
        Some(self.load(spot, &cells))
    }

    /// The index as a `u32`. The length is the last word of a list or of bytes.
    fn checked_index(&mut self, words: &[Operand], index: Operand, ty: &Ty) -> Operand {
        if !self.is_unchecked() {
            let length = self.code.prim(Prim::ConvertU(num_of(ty)), &words[words.len() - 1..]);
            let outside = self.code.prim(Prim::LeU, &[length, index]);
            self.guard(outside, "index out of range");
        }
        self.code.prim(Prim::ConvertU(Num::I32), &[index])
    }

    fn indexed(&mut self, ty: &Ty, words: &[Operand], position: Operand) -> (Spot, Vec<Cell>) {
        let Some(element) = ty.args().first() else {
            return ([words[0], self.code.prim(Prim::Add, &[words[1], position])], BYTE.into());
        };
        let (spot, record) = self.element(element, words[0], position);
        (spot, record.cells.clone())
    }

    pub fn place(&mut self, expr: &'a Expr) -> Option<Place> {
        let Some(base) = expr.base() else {
            return if let ExprKind::Local(local) = expr.kind {
                Some(Place { local, steps: Vec::new() })
            } else {
                None
            };
        };
        let mut place = self.place(base)?;
        let step = match &expr.kind {
            ExprKind::Field(_, position) => Step::Field(*position),
            ExprKind::Index(_, index) => Step::Index(self.expr(index)?, self.concrete(&index.ty)),
            ExprKind::Entry(parts) => Step::Entry(self.all(&parts[1..])?.into_iter().flatten().collect()),
            _ => return None,
        };
        place.steps.push((self.concrete(&base.ty), step));
        Some(place)
    }

    pub fn open(&mut self, place: Place) -> (Operands, Opened) {
        let (mut words, mut levels) = (self.locals[&place.local].clone(), Vec::new());
        for (ty, step) in place.steps {
            words = match step {
                Step::Field(position) => {
                    if matches!(self.layout(&ty).form, Form::Boxed(_)) {
                        words[0] = self.unique_box(&ty, words[0]);
                    }
                    self.open_field(&ty, words, (0, position), &mut levels)
                }
                Step::Entry(arguments) => {
                    let mut map = self.method(&ty, "position_or_insert", &[&words[..], &arguments].concat());
                    let position = map.remove(0);
                    self.open_value(&ty, map, position, &mut levels)
                }
                Step::Index(key, _) if ty.is(self.cx.program.known.map) => {
                    let position = self.method(&ty, "position_of", &[&words[..], &key].concat())[0];
                    self.open_value(&ty, words, position, &mut levels)
                }
                Step::Index(index, index_ty) => {
                    let position = self.checked_index(&words, index[0], &index_ty);
                    self.open_element(&ty, words, position, &mut levels)
                }
            };
        }
        (words, Opened { local: place.local, levels })
    }

    /// A box must be unique already.
    pub fn open_field(
        &mut self,
        ty: &Ty,
        whole: Operands,
        (variant, position): (u32, u32),
        levels: &mut Vec<Level>,
    ) -> Operands {
        if let Form::Flat(variants) = &self.layout(ty).form {
            let part = self.field(ty, &whole, variant, position);
            levels.push(Level::Flat { whole, places: variants[variant as usize][position as usize].to_vec() });
            return part;
        }
        let cells = self.cx.layouts.boxed_record(ty, variant).field(position).to_vec();
        self.open_cells([whole[0]; 2], cells, whole, levels)
    }

    fn open_element(&mut self, ty: &Ty, shared: Operands, position: Operand, levels: &mut Vec<Level>) -> Operands {
        let mut whole = self.method(ty, "make_unique", &shared);
        // The length has not changed, and saying so keeps it out of loops.
        let last = whole.len() - 1;
        whole[last] = shared[last];
        let (spot, cells) = self.indexed(ty, &whole, position);
        self.open_cells(spot, cells, whole, levels)
    }

    /// The value of the map's entry at that position.
    fn open_value(&mut self, ty: &Ty, map: Operands, position: Operand, levels: &mut Vec<Level>) -> Operands {
        let (entries, list) = self.named_field(ty, "entries");
        let entries = self.open_field(ty, map, (0, entries), levels);
        let (entry, of) = (self.open_element(&list, entries, position, levels), &list.args()[0]);
        self.open_field(of, entry, (0, self.named_field(of, "value").0), levels)
    }

    fn open_cells(&mut self, spot: Spot, cells: Vec<Cell>, whole: Operands, levels: &mut Vec<Level>) -> Operands {
        let taken = self.take(spot, &cells);
        levels.push(Level::Memory { whole, spot, cells, taken: taken.clone() });
        taken
    }

    /// Leaves nothing in the cells that were moved out, for code that may never come back to close the place. The
    /// containers can then be released without the part.
    pub fn vacate(&mut self, opened: &mut Opened) {
        for level in &mut opened.levels {
            let Level::Memory { spot, cells, taken, .. } = level else { continue };
            for (cell, word) in cells.iter().zip(taken).filter(|(cell, _)| cell.word.kind.is_ref()) {
                self.code.push(Op::Store(cell.word.width, cell.offset), &[spot[0], spot[1], Operand::NULL], &[]);
                *word = Operand::NULL;
            }
        }
    }

    pub fn close(&mut self, opened: Opened, part: Operands) {
        let whole = self.close_levels(opened.levels, part);
        self.set(opened.local, whole);
    }

    pub fn close_levels(&mut self, levels: Vec<Level>, part: Operands) -> Operands {
        levels.into_iter().rfold(part, |part, level| match level {
            Level::Flat { mut whole, places } => {
                places.iter().zip(part).for_each(|(place, word)| whole[*place as usize] = word);
                whole
            }
            Level::Memory { whole, spot, cells, taken } => {
                for ((cell, word), taken) in cells.iter().zip(part).zip(taken) {
                    if word == taken {
                        self.code.each_ref(Op::Forget, &[word])
                    } else {
                        self.store(spot, &[*cell], &[word])
                    }
                }
                self.code.each_ref(Op::Keep, &spot[..1]);
                whole
            }
        })
    }

    /// `map.entry(key, default)` as a value.
    pub fn read_place(&mut self, expr: &'a Expr) -> Flow {
        let place = self.place(expr)?;
        self.at(expr.span);
        let (words, opened) = self.open(place);
        self.close(opened, words.clone());
        Some(words)
    }

    pub fn assign(&mut self, target: &'a Expr, operator: Option<Operator>, value: &'a Expr) -> Flow {
        let mut place = self.place(target)?;
        let words = self.expr(value)?;
        self.at(target.span);
        let map = self.cx.program.known.map;
        let insertion =
            place.steps.pop_if(|(ty, step)| operator.is_none() && ty.is(map) && matches!(step, Step::Index(..)));
        let (old, opened) = self.open(place);
        let new = match (insertion, operator) {
            (Some((ty, Step::Index(key, _))), _) => self.method(&ty, "set", &[&old[..], &key, &words].concat()),
            (_, Some(operator)) => {
                self.operate(operator, [&self.concrete(&target.ty), &self.concrete(&value.ty)], &old, &words)
            }
            _ => words,
        };
        self.close(opened, new);
        Some(Operands::new())
    }
}
