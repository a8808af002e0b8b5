//! Expressions that do not branch.

use super::Static;
use super::function::{Flow, FunctionLowerer};
use super::layout::Word;
use super::number::{integer_of, num_of};
use super::value::Words;
use crate::check::tree::{Expr, ExprKind, Operator};
use crate::diagnostic::{Code, Problem};
use crate::ir::prim::float;
use crate::ir::{Num, Op, Operand, Operands, Prim};
use crate::resolve::types::Ty;

/// From this many elements, a list of constants is copied from data.
const LEAST_COPIED: usize = 5;
/// The room that an interpolated string starts with for each value.
const ROOM_FOR_EACH_VALUE: usize = 16;

impl<'a> FunctionLowerer<'_, 'a> {
    pub fn expr(&mut self, expr: &'a Expr) -> Flow {
        self.lower_expr(expr, false)
    }

    /// An expression whose value the function returns.
    pub fn tail(&mut self, expr: &'a Expr) -> Flow {
        self.lower_expr(expr, true)
    }

    pub fn all(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Option<Vec<Operands>> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn lower_expr(&mut self, expr: &'a Expr, is_tail: bool) -> Flow {
        self.check_limits()?;
        let words = if self.is_moved(expr) { self.move_out(expr) } else { self.lower_kind(expr, is_tail) }?;
        // After a refusal, layouts no longer agree with each other.
        (self.cx.layouts.endless.is_none() && !expr.diverges()).then_some(words)
    }

    fn lower_kind(&mut self, expr: &'a Expr, is_tail: bool) -> Flow {
        Some(match &expr.kind {
            ExprKind::Bool(value) => Operands::from([Operand::u32((*value).into())]),
            ExprKind::Integer(value) => Operands::from([self.integer(*value, expr)?]),
            ExprKind::Float(written) => {
                let num = num_of(&self.concrete(&expr.ty));
                let value = if num == Num::F32 { written.parse::<f32>().map(f64::from) } else { written.parse() };
                Operands::from([float(num, value.ok()?)])
            }
            ExprKind::Text(text) => self.text(text),
            ExprKind::Origin => self.text(&self.cx.program.file(expr.span.file).source.path),
            ExprKind::Interpolation(parts) => self.interpolate(parts, expr)?,
            ExprKind::Local(local) => self.locals[local].clone(),
            ExprKind::Const(id) => self.constant(*id, expr.span)?,
            ExprKind::Construct(variant, given) => {
                let (mut fields, opened) = (vec![Operands::new(); given.len()], self.open_original(expr));
                let all = given
                    .iter()
                    .try_for_each(|(position, value)| self.expr(value).map(|words| fields[*position as usize] = words));
                self.close_original(opened);
                all?;
                self.at(expr.span);
                self.construct(&self.concrete(&expr.ty), *variant, &fields)
            }
            ExprKind::List(elements) => self.list(elements, expr)?,
            ExprKind::Map(entries) => {
                let ty = self.concrete(&expr.ty);
                let mut map = self.blank(&ty);
                for (key, value) in entries {
                    let words = [map, self.expr(key)?, self.expr(value)?].concat_words();
                    self.at(key.span);
                    map = self.method(&ty, "set", &words);
                }
                map
            }
            ExprKind::Field(base, position) => {
                let words = self.expr(base)?;
                let ty = self.concrete(&base.ty);
                self.read_already(&ty, &words, *position).unwrap_or_else(|| self.field(&ty, &words, 0, *position))
            }
            ExprKind::Index(base, index) => self.read_index(base, index)?,
            ExprKind::Entry(_) => self.read_place(expr)?,
            ExprKind::Call(id, types, arguments) => self.call(*id, types, arguments, expr.span, is_tail)?,
            ExprKind::Apply(function, arguments) => self.apply(function, arguments, expr)?,
            ExprKind::PassFault(call) => self.pass_fault(call)?,
            ExprKind::Closure(index) => self.closure_value(*index, expr),
            ExprKind::Negate(operand) => {
                let value = self.expr(operand)?[0];
                self.at(expr.span);
                Operands::from([self.negate(&self.concrete(&operand.ty), value)])
            }
            ExprKind::Not(operand) => {
                let value = self.expr(operand)?[0];
                Operands::from([self.code.not(value)])
            }
            ExprKind::Binary(operator, left, right) => {
                let (a, b) = (self.expr(left)?, self.expr(right)?);
                self.at(right.span);
                self.operate(*operator, [&self.concrete(&left.ty), &self.concrete(&right.ty)], &a, &b)
            }
            ExprKind::Block(statements) => {
                let (last, earlier) = statements.split_last()?;
                for statement in earlier {
                    self.expr(statement)?;
                }
                self.lower_expr(last, is_tail)?
            }
            ExprKind::If(branches, otherwise) => self.conditional(branches, otherwise, expr, is_tail)?,
            ExprKind::Match(subject, arms) => self.matching(subject, arms, expr, is_tail)?,
            ExprKind::Try(body, catches) => self.attempt(body, catches, expr, is_tail)?,
            ExprKind::While(condition, body) => self.repeat(condition, body, expr.span)?,
            ExprKind::For(walk, pattern, body) => self.walk(walk, pattern, body, expr.span)?,
            ExprKind::Break | ExprKind::Continue => return self.leave_loop(matches!(expr.kind, ExprKind::Break)),
            ExprKind::Return(value) => {
                let words = self.tail(value)?;
                self.give(&words);
                return None;
            }
            ExprKind::Throw(value) => {
                let words = self.expr(value)?;
                return self.throw(&self.concrete(&value.ty), &words);
            }
            ExprKind::Bind(pattern, value) => {
                let words = self.expr(value)?;
                self.bind(pattern, words)?
            }
            ExprKind::Assign(place, operator, value) => self.assign(place, *operator, value)?,
            ExprKind::Error => return None,
        })
    }

    pub fn integer(&mut self, value: i128, expr: &Expr) -> Option<Operand> {
        let ty = self.concrete(&expr.ty);
        self.check_literal(value, &ty, expr.span).map(|()| self.whole_number(value, &ty))
    }

    pub fn whole_number(&mut self, value: i128, ty: &Ty) -> Operand {
        if !ty.is_float() {
            return num_of(ty).of(value);
        }
        let convert = if value < 0 { Prim::ConvertS(num_of(ty)) } else { Prim::ConvertU(num_of(ty)) };
        self.code.prim(convert, &[Num::I64.of(value)])
    }

    /// Generic code learns only now which type its literal has.
    pub fn check_literal(&mut self, value: i128, ty: &Ty, span: crate::source::Span) -> Option<()> {
        let integer = integer_of(ty);
        if !ty.is_float()
            && !(integer.lowest()..=integer.highest()).contains(&value)
            && self.def.is_some_and(|def| !self.cx.program.is_library(def.module))
        {
            return self.fail(Problem::new(
                Code::LiteralRange,
                span,
                format!("{value} does not fit in `{}`", integer.name()),
            ));
        }
        Some(())
    }

    pub fn operate(&mut self, operator: Operator, types: [&Ty; 2], a: &[Operand], b: &[Operand]) -> Operands {
        let (ty, known) = (types[0], &self.cx.program.known);
        let both = [a, b].concat();
        Operands::from([match operator {
            _ if Word::of_scalar(ty).is_some() && operator.compares() => self.compare(operator, ty, a[0], b[0]),
            _ if Word::of_scalar(ty).is_some() => self.arithmetic(operator, types, a[0], b[0]),
            Operator::Equal => self.trait_method(known.equal, "equal", ty, &both)[0],
            Operator::NotEqual => {
                let equal = self.trait_method(known.equal, "equal", ty, &both)[0];
                self.code.not(equal)
            }
            Operator::Add => return self.method(ty, "append", &both),
            _ => {
                // -1, 0, 1, or 2 for no order.
                let order = self.trait_method(known.order, "order", ty, &[&both[..], &[Operand::u32(0)]].concat())[0];
                let (prim, bound) = match operator {
                    Operator::Less => (Prim::LtS, 0),
                    Operator::LessOrEqual => (Prim::LeS, 0),
                    Operator::Greater => (Prim::Eq, 1),
                    _ => (Prim::LeU, 1),
                };
                self.code.prim(prim, &[order, Operand::u32(bound)])
            }
        }])
    }

    fn interpolate(&mut self, parts: &'a [Expr], expr: &Expr) -> Flow {
        let values = self.all(parts)?;
        self.at(expr.span);
        if let [only] = parts {
            return Some(self.library("structure", "to_string", &[self.concrete(&only.ty)], &values[0]));
        }
        let room = parts
            .iter()
            .map(|part| if let ExprKind::Text(text) = &part.kind { text.len() } else { ROOM_FOR_EACH_VALUE });
        let (string, room) = (self.cx.program.known.string(), Num::I64.of(room.sum::<usize>() as i128));
        // `text = "#{text}…"` would otherwise copy the whole of it each time.
        let extends =
            values[0][..].first().is_some_and(|owner| owner.value().is_some()) && self.concrete(&parts[0].ty) == string;
        let mut out = match extends {
            true => self.method(&string, "followed_by_room", &[&values[0][..], &[room]].concat()),
            false => self.method(&string, "with_room", &[room]),
        };
        for (part, value) in parts.iter().zip(values).skip(extends.into()) {
            out = self.write_text(&self.concrete(&part.ty), &value, &out);
        }
        Some(out)
    }

    /// Adds what `#{value}` shows to a string.
    pub fn write_text(&mut self, ty: &Ty, value: &[Operand], out: &[Operand]) -> Operands {
        let known = &self.cx.program.known;
        if ty.is(known.string) {
            self.method(ty, "append", &[out, value].concat())
        } else {
            self.trait_method(known.text, "write_text", ty, &[value, out].concat())
        }
    }

    fn list(&mut self, elements: &'a [Expr], expr: &Expr) -> Flow {
        let ty = self.concrete(&expr.ty);
        if elements.is_empty() {
            return Some(self.blank(&ty));
        }
        let values = self.all(elements)?;
        self.at(expr.span);
        let count = Operand::u32(elements.len() as u32);
        let list = self.method(&ty, "with_room", &[count]);
        let ([buffer, start], record) = self.element(&ty.args()[0], list[0], Operand::u32(0));
        let header = record.cells.iter().map(|cell| cell.offset).min().unwrap_or(0);
        if elements.len() >= LEAST_COPIED
            && !record.cells.is_empty()
            && values.iter().flatten().all(|word| word.constant().is_some())
        {
            let mut bytes = vec![0; elements.len() * record.size as usize];
            for (element, value) in bytes.chunks_mut(record.size as usize).zip(&values) {
                for (cell, word) in record.cells.iter().zip(value) {
                    let size = cell.word.bytes() as usize;
                    element[(cell.offset - header) as usize..][..size]
                        .copy_from_slice(&word.constant()?.to_le_bytes()[..size]);
                }
            }
            let size = bytes.len() as u32;
            let (to, from) = (
                self.code.prim(Prim::Add, &[start, Operand::u32(header)]),
                self.cx.address_of(Static::Bytes(bytes), size),
            );
            self.code.push(Op::Copy, &[to, Operand::u32(from), Operand::u32(size)], &[]);
        } else {
            for (value, position) in values.iter().zip(0..) {
                let address = self.code.prim(Prim::Add, &[start, Operand::u32(position * record.size)]);
                self.store([buffer, address], &record.cells, value);
            }
        }
        Some(self.method(&ty, "set_length", &[list[0], list[1], count]))
    }
}
