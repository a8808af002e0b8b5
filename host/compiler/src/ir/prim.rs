//! Operations with no effect, and their values on constants.

use hanki_abi::Integer;

use super::{Num, Operand};

/// Most work on any [`Num`]; floats use the signed forms. A division has been guarded before it is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Prim {
    Add,
    Sub,
    Mul,
    DivS,
    DivU,
    RemS,
    RemU,
    And,
    Or,
    Xor,
    Shl,
    ShrS,
    ShrU,
    Rotl,
    Eq,
    Ne,
    LtS,
    LtU,
    LeS,
    LeU,
    Clz,
    Ctz,
    Popcnt,
    Neg,
    Abs,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    Copysign,
    /// The first argument if the third is not 0, else the second.
    Select,
    /// To that kind, with the source or the target read as signed. A float must be in range.
    ConvertS(Num),
    ConvertU(Num),
    Reinterpret,
    /// Whether the exact result is outside that type.
    Overflows(Arithmetic, Integer),
    /// The same for an `i64` whose second argument is not negative, nor its first in a product. It is quicker to test.
    OverflowsNatural(Arithmetic),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Arithmetic {
    Add,
    Sub,
    Mul,
}

impl Arithmetic {
    pub fn prim(self) -> Prim {
        [Prim::Add, Prim::Sub, Prim::Mul][self as usize]
    }

    /// None if even 128 bits cannot hold it.
    pub fn exact(self, a: i128, b: i128) -> Option<i128> {
        [i128::checked_add, i128::checked_sub, i128::checked_mul][self as usize](a, b)
    }
}

/// A constant's bits as a number.
pub(crate) fn number(num: Num, bits: u64, is_signed: bool) -> i128 {
    match (num, is_signed) {
        (_, false) => bits.into(),
        (Num::I32, true) => (bits as i32).into(),
        _ => (bits as i64).into(),
    }
}

pub(crate) fn float(num: Num, value: f64) -> Operand {
    Operand::Const(num, if num == Num::F32 { (value as f32).to_bits().into() } else { value.to_bits() })
}

impl Prim {
    pub fn compares(self) -> bool {
        matches!(self, Prim::Eq | Prim::Ne | Prim::LtS | Prim::LtU | Prim::LeS | Prim::LeU)
    }

    pub fn overflows(self) -> Option<(Arithmetic, Integer)> {
        match self {
            Prim::Overflows(arithmetic, of) => Some((arithmetic, of)),
            Prim::OverflowsNatural(arithmetic) => Some((arithmetic, Integer::I64)),
            _ => None,
        }
    }

    pub fn commutes(self) -> bool {
        use Prim::*;
        matches!(self, Add | Mul | And | Or | Xor | Eq | Ne | Overflows(Arithmetic::Add | Arithmetic::Mul, _))
    }

    /// The comparison of integers that holds when this does not, and whether its arguments change places.
    pub fn opposite(self) -> Option<(Prim, bool)> {
        Some(match self {
            Prim::Eq => (Prim::Ne, false),
            Prim::Ne => (Prim::Eq, false),
            Prim::LtS => (Prim::LeS, true),
            Prim::LtU => (Prim::LeU, true),
            Prim::LeS => (Prim::LtS, true),
            Prim::LeU => (Prim::LtU, true),
            _ => return None,
        })
    }

    /// The kind of its result, given that of its first argument.
    pub fn result(self, of: Num) -> Num {
        match (self, of) {
            (Prim::Overflows(..) | Prim::OverflowsNatural(_), _) => Num::I32,
            _ if self.compares() => Num::I32,
            (Prim::ConvertS(to) | Prim::ConvertU(to), _) => to,
            (Prim::Reinterpret, _) => [Num::F32, Num::F64, Num::I32, Num::I64][of as usize],
            _ => of,
        }
    }

    /// Its value, where the arguments alone show it. A constant that commutes is moved to the right.
    pub fn fold(self, num: Num, args: &mut [Operand]) -> Option<Operand> {
        if self.commutes() && args[0].constant().is_some() && args[1].constant().is_none() {
            args.swap(0, 1);
        }
        match (self, &*args) {
            (Prim::OverflowsNatural(arithmetic), [_, Operand::Const(..)]) => {
                Prim::Overflows(arithmetic, Integer::I64).fold(num, args)
            }
            (Prim::Select, [yes, no, Operand::Const(_, which)]) => Some(if *which != 0 { *yes } else { *no }),
            (Prim::Select, _) => None,
            (Prim::ConvertS(to) | Prim::ConvertU(to), [only]) if to == num => Some(*only),
            (Prim::Reinterpret, [Operand::Const(_, bits)]) => Some(Operand::Const(self.result(num), *bits)),
            (_, [Operand::Const(_, a)]) if num.is_float() => self.fold_floats(num, *a, 0),
            (_, [Operand::Const(_, a), Operand::Const(_, b)]) if num.is_float() => self.fold_floats(num, *a, *b),
            _ if num.is_float() => None,
            (_, [Operand::Const(_, a)]) => self.fold_integers(num, *a, 0),
            (_, [Operand::Const(_, a), Operand::Const(_, b)]) => self.fold_integers(num, *a, *b),
            (_, [a, b]) => self.fold_identity(num, *a, *b),
            _ => None,
        }
    }

    fn fold_identity(self, num: Num, a: Operand, b: Operand) -> Option<Operand> {
        use Prim::*;
        Some(match (self, b.constant()) {
            (Add | Sub | Or | Xor | Shl | ShrS | ShrU | Rotl, Some(0)) | (Mul | DivS | DivU, Some(1)) => a,
            (And, _) if b == num.of(-1) => a,
            (Mul | And, Some(0)) => b,
            (Overflows(..) | LtU, Some(0)) | (Overflows(Arithmetic::Mul, _), Some(1)) => Operand::u32(0),
            (LeU, _) if a.constant() == Some(0) => Operand::u32(1),
            (Eq | LeS | LeU, _) if a == b => Operand::u32(1),
            (Ne | LtS | LtU, _) if a == b => Operand::u32(0),
            _ => return None,
        })
    }

    fn fold_integers(self, num: Num, a: u64, b: u64) -> Option<Operand> {
        use Prim::*;
        let is_signed = matches!(self, DivS | RemS | ShrS | LtS | LeS | ConvertS(_))
            || matches!(self, Overflows(_, of) if of.is_signed());
        let (x, y, width) = (number(num, a, is_signed), number(num, b, is_signed), num.bytes() * 8);
        let count = b as u32 % width;
        let value = match self {
            Add => x + y,
            Sub => x - y,
            Mul => x.wrapping_mul(y),
            DivS | DivU => x.checked_div(y)?,
            RemS | RemU => x.checked_rem(y)?,
            And => x & y,
            Or => x | y,
            Xor => x ^ y,
            Shl => x << count,
            ShrS | ShrU => x >> count,
            Rotl => x << count | x >> (width - count),
            Eq => (x == y).into(),
            Ne => (x != y).into(),
            LtS | LtU => (x < y).into(),
            LeS | LeU => (x <= y).into(),
            Clz => (a.leading_zeros() + width - 64).into(),
            Ctz => a.trailing_zeros().min(width).into(),
            Popcnt => a.count_ones().into(),
            ConvertS(Num::F32) | ConvertU(Num::F32) => return Some(float(Num::F32, (x as f32).into())),
            ConvertS(Num::F64) | ConvertU(Num::F64) => return Some(float(Num::F64, x as f64)),
            ConvertS(_) | ConvertU(_) => x,
            Overflows(arithmetic, of) => {
                arithmetic.exact(x, y).is_none_or(|exact| exact < of.lowest() || exact > of.highest()).into()
            }
            _ => return None,
        };
        Some(self.result(num).of(value))
    }

    fn fold_floats(self, num: Num, a: u64, b: u64) -> Option<Operand> {
        use Prim::*;
        let read = |bits: u64| if num == Num::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) };
        let (x, y): (f64, f64) = (read(a), read(b));
        // One operation on `f32`s, done in `f64` and then rounded, gives the `f32` result.
        let value = match self {
            Add => x + y,
            Sub => x - y,
            Mul => x * y,
            DivS => x / y,
            Neg => -x,
            Abs => x.abs(),
            Sqrt => x.sqrt(),
            ConvertS(to) if to.is_float() => x,
            Eq => return Some(Operand::u32((x == y).into())),
            Ne => return Some(Operand::u32((x != y).into())),
            LtS => return Some(Operand::u32((x < y).into())),
            LeS => return Some(Operand::u32((x <= y).into())),
            _ => return None,
        };
        // The bits of a NaN are the engine's to choose.
        (!value.is_nan()).then(|| float(self.result(num), value))
    }
}
