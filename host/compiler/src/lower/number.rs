//! Operators and conversions on numbers. An integer of up to 32 bits is held in an `i32`, extended by its own sign.

use hanki_abi::Integer;

use super::function::FunctionLowerer;
use super::layout::Word;
use crate::check::tree::Operator;
use crate::ir::prim::float;
use crate::ir::{Arithmetic, Num, Operand, Prim};
use crate::resolve::types::Ty;

const OVERFLOW: &str = "overflow";
const CONVERSION: &str = "conversion out of range";

pub(super) fn num_of(ty: &Ty) -> Num {
    Word::of_scalar(ty).map_or(Num::I32, |word| word.kind.num())
}

/// A `bool` counts as a `u8`.
pub(super) fn integer_of(ty: &Ty) -> Integer {
    if let Ty::Int(integer) = ty { *integer } else { Integer::U8 }
}

fn num(integer: Integer) -> Num {
    Word::of_integer(integer).kind.num()
}

fn by_sign(integer: Integer, signed: Prim, unsigned: Prim) -> Prim {
    if integer.is_signed() { signed } else { unsigned }
}

impl FunctionLowerer<'_, '_> {
    /// Compares two numbers or `bool`s.
    pub fn compare(&mut self, operator: Operator, ty: &Ty, a: Operand, b: Operand) -> Operand {
        let is_signed = ty.is_float() || integer_of(ty).is_signed();
        let (less, or_equal) = if is_signed { (Prim::LtS, Prim::LeS) } else { (Prim::LtU, Prim::LeU) };
        match operator {
            Operator::Equal => self.code.prim(Prim::Eq, &[a, b]),
            Operator::NotEqual => self.code.prim(Prim::Ne, &[a, b]),
            Operator::Less => self.code.prim(less, &[a, b]),
            Operator::LessOrEqual => self.code.prim(or_equal, &[a, b]),
            Operator::Greater => self.code.prim(less, &[b, a]),
            _ => self.code.prim(or_equal, &[b, a]),
        }
    }

    /// `types` are those of the two operands, which differ only for a shift.
    pub fn arithmetic(&mut self, operator: Operator, types: [&Ty; 2], a: Operand, b: Operand) -> Operand {
        let (ty, integer) = (types[0], integer_of(types[0]));
        match operator {
            Operator::Add | Operator::Subtract | Operator::Multiply => {
                let arithmetic = [Arithmetic::Add, Arithmetic::Sub, Arithmetic::Mul][operator as usize];
                if ty.is_float() {
                    return self.code.prim(arithmetic.prim(), &[a, b]);
                }
                if self.is_unchecked() {
                    return self.wrapping(arithmetic, integer, a, b);
                }
                let overflows = self.code.prim(Prim::Overflows(arithmetic, integer), &[a, b]);
                self.guard(overflows, OVERFLOW);
                self.code.prim(arithmetic.prim(), &[a, b])
            }
            Operator::Divide if ty.is_float() => self.code.prim(Prim::DivS, &[a, b]),
            Operator::Remainder if ty.is_float() => {
                let wide = [a, b].map(|value| self.code.prim(Prim::ConvertS(Num::F64), &[value]));
                let remainder = self.library("raw", "float_remainder", &[], &wide);
                self.code.prim(Prim::ConvertS(num_of(ty)), &remainder)
            }
            Operator::Divide => self.divide(by_sign(integer, Prim::DivS, Prim::DivU), integer, a, b),
            Operator::Remainder => self.divide(by_sign(integer, Prim::RemS, Prim::RemU), integer, a, b),
            Operator::BitAnd => self.code.prim(Prim::And, &[a, b]),
            Operator::BitOr => self.code.prim(Prim::Or, &[a, b]),
            Operator::BitXor => self.code.prim(Prim::Xor, &[a, b]),
            _ => {
                let too_far = self.code.prim(Prim::LeU, &[num_of(types[1]).of(integer.bits().into()), b]);
                self.guard(too_far, "shift out of range");
                let count = self.code.prim(Prim::ConvertU(num(integer)), &[b]);
                if operator == Operator::ShiftRight {
                    return self.code.prim(by_sign(integer, Prim::ShrS, Prim::ShrU), &[a, count]);
                }
                let shifted = self.code.prim(Prim::Shl, &[a, count]);
                self.narrow(integer, shifted)
            }
        }
    }

    fn divide(&mut self, prim: Prim, integer: Integer, a: Operand, b: Operand) -> Operand {
        let by_zero = self.code.prim(Prim::Eq, &[b, num(integer).of(0)]);
        self.guard(by_zero, "division by zero");
        if integer.is_signed() {
            let by_minus_one = self.code.prim(Prim::Eq, &[b, num(integer).of(-1)]);
            let is_lowest = self.code.prim(Prim::Eq, &[a, num(integer).of(integer.lowest())]);
            let overflows = self.code.prim(Prim::And, &[is_lowest, by_minus_one]);
            self.guard(overflows, OVERFLOW);
        }
        self.code.prim(prim, &[a, b])
    }

    pub fn negate(&mut self, ty: &Ty, value: Operand) -> Operand {
        if ty.is_float() {
            self.code.prim(Prim::Neg, &[value])
        } else {
            self.arithmetic(Operator::Subtract, [ty; 2], num_of(ty).of(0), value)
        }
    }

    pub fn wrapping(&mut self, arithmetic: Arithmetic, integer: Integer, a: Operand, b: Operand) -> Operand {
        let result = self.code.prim(arithmetic.prim(), &[a, b]);
        self.narrow(integer, result)
    }

    /// Keeps the bits of a word that the type has.
    pub fn narrow(&mut self, integer: Integer, value: Operand) -> Operand {
        if integer.bits() >= 32 {
            value
        } else if integer.is_signed() {
            let spare = Operand::u32(32 - integer.bits());
            let raised = self.code.prim(Prim::Shl, &[value, spare]);
            self.code.prim(Prim::ShrS, &[raised, spare])
        } else {
            self.code.prim(Prim::And, &[value, Num::I32.of(integer.highest())])
        }
    }

    pub fn wrap(&mut self, from: Integer, to: Integer, value: Operand) -> Operand {
        let moved = self.code.prim(by_sign(from, Prim::ConvertS(num(to)), Prim::ConvertU(num(to))), &[value]);
        if to.lowest() <= from.lowest() && from.highest() <= to.highest() { moved } else { self.narrow(to, moved) }
    }

    /// Faults where an integer cannot hold the value.
    pub fn convert(&mut self, from: &Ty, to: &Ty, value: Operand) -> Operand {
        match (from, to) {
            (Ty::Int(from), Ty::Int(to)) => {
                let (lowest, highest) = (to.lowest().max(from.lowest()), to.highest().min(from.highest()));
                if (lowest, highest) != (from.lowest(), from.highest()) {
                    let above = self.code.prim(Prim::Sub, &[value, num(*from).of(lowest)]);
                    let outside = self.code.prim(Prim::LtU, &[num(*from).of(highest - lowest), above]);
                    self.guard(outside, CONVERSION);
                }
                self.code.prim(by_sign(*from, Prim::ConvertS(num(*to)), Prim::ConvertU(num(*to))), &[value])
            }
            (_, Ty::Int(to)) => {
                // Both bounds are powers of two, so they are exact. A NaN fails each test.
                let whole = self.code.prim(Prim::Trunc, &[value]);
                let not_low = self.code.prim(Prim::LeS, &[float(num_of(from), to.lowest() as f64), whole]);
                let not_high = self.code.prim(Prim::LtS, &[whole, float(num_of(from), (to.highest() + 1) as f64)]);
                let inside = self.code.prim(Prim::And, &[not_low, not_high]);
                let outside = self.code.not(inside);
                self.guard(outside, CONVERSION);
                let wide = self.code.prim(
                    if *to == Integer::U64 { Prim::ConvertU(Num::I64) } else { Prim::ConvertS(Num::I64) },
                    &[value],
                );
                self.code.prim(Prim::ConvertS(num(*to)), &[wide])
            }
            (Ty::Int(from), _) if !from.is_signed() => self.code.prim(Prim::ConvertU(num_of(to)), &[value]),
            _ => self.code.prim(Prim::ConvertS(num_of(to)), &[value]),
        }
    }
}
