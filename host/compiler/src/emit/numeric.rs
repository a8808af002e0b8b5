//! The WebAssembly for each [`Prim`].

use hanki_abi::Integer;
use wasm_encoder::{BlockType, Instruction as W, ValType};

use super::body::Writer;
use crate::ir::prim::number;
use crate::ir::{Arithmetic, Num, Operand, Prim};

/// The instruction for an operation whose arguments, of that kind, are on the stack.
fn instruction(prim: Prim, num: Num) -> W<'static> {
    let any = |choices: [W<'static>; 4]| choices[num as usize].clone();
    let pair = |narrow: W<'static>, wide: W<'static>| if num.bytes() == 4 { narrow } else { wide };
    match prim {
        Prim::Add => any([W::I32Add, W::I64Add, W::F32Add, W::F64Add]),
        Prim::Sub => any([W::I32Sub, W::I64Sub, W::F32Sub, W::F64Sub]),
        Prim::Mul => any([W::I32Mul, W::I64Mul, W::F32Mul, W::F64Mul]),
        Prim::DivS => any([W::I32DivS, W::I64DivS, W::F32Div, W::F64Div]),
        Prim::Eq => any([W::I32Eq, W::I64Eq, W::F32Eq, W::F64Eq]),
        Prim::Ne => any([W::I32Ne, W::I64Ne, W::F32Ne, W::F64Ne]),
        Prim::LtS => any([W::I32LtS, W::I64LtS, W::F32Lt, W::F64Lt]),
        Prim::LeS => any([W::I32LeS, W::I64LeS, W::F32Le, W::F64Le]),
        Prim::Reinterpret => {
            any([W::F32ReinterpretI32, W::F64ReinterpretI64, W::I32ReinterpretF32, W::I64ReinterpretF64])
        }
        Prim::DivU => pair(W::I32DivU, W::I64DivU),
        Prim::RemS => pair(W::I32RemS, W::I64RemS),
        Prim::RemU => pair(W::I32RemU, W::I64RemU),
        Prim::And => pair(W::I32And, W::I64And),
        Prim::Or => pair(W::I32Or, W::I64Or),
        Prim::Xor => pair(W::I32Xor, W::I64Xor),
        Prim::Shl => pair(W::I32Shl, W::I64Shl),
        Prim::ShrS => pair(W::I32ShrS, W::I64ShrS),
        Prim::ShrU => pair(W::I32ShrU, W::I64ShrU),
        Prim::Rotl => pair(W::I32Rotl, W::I64Rotl),
        Prim::LtU => pair(W::I32LtU, W::I64LtU),
        Prim::LeU => pair(W::I32LeU, W::I64LeU),
        Prim::Clz => pair(W::I32Clz, W::I64Clz),
        Prim::Ctz => pair(W::I32Ctz, W::I64Ctz),
        Prim::Popcnt => pair(W::I32Popcnt, W::I64Popcnt),
        Prim::Neg => pair(W::F32Neg, W::F64Neg),
        Prim::Abs => pair(W::F32Abs, W::F64Abs),
        Prim::Sqrt => pair(W::F32Sqrt, W::F64Sqrt),
        Prim::Floor => pair(W::F32Floor, W::F64Floor),
        Prim::Ceil => pair(W::F32Ceil, W::F64Ceil),
        Prim::Trunc => pair(W::F32Trunc, W::F64Trunc),
        Prim::Copysign => pair(W::F32Copysign, W::F64Copysign),
        Prim::Select => W::Select,
        Prim::ConvertS(Num::I32) | Prim::ConvertU(Num::I32) => {
            any([W::Nop, W::I32WrapI64, W::I32TruncF32S, W::I32TruncF64S])
        }
        Prim::ConvertS(Num::I64) => any([W::I64ExtendI32S, W::Nop, W::I64TruncF32S, W::I64TruncF64S]),
        Prim::ConvertU(Num::I64) => any([W::I64ExtendI32U, W::Nop, W::I64TruncF32U, W::I64TruncF64U]),
        Prim::ConvertS(Num::F32) => any([W::F32ConvertI32S, W::F32ConvertI64S, W::Nop, W::F32DemoteF64]),
        Prim::ConvertU(Num::F32) => any([W::F32ConvertI32U, W::F32ConvertI64U, W::Nop, W::F32DemoteF64]),
        Prim::ConvertS(Num::F64) => any([W::F64ConvertI32S, W::F64ConvertI64S, W::F64PromoteF32, W::Nop]),
        Prim::ConvertU(Num::F64) => any([W::F64ConvertI32U, W::F64ConvertI64U, W::F64PromoteF32, W::Nop]),
        Prim::Overflows(..) | Prim::OverflowsNatural(_) => unreachable!("an overflow test is several instructions"),
    }
}

impl Writer<'_> {
    /// Leaves the operation's value on the stack.
    pub fn prim(&mut self, prim: Prim, args: &[Operand]) {
        let num = self.function.kind(args[0]).num();
        match (prim, args) {
            // Adding can then only wrap to less, and subtracting to more.
            (Prim::OverflowsNatural(arithmetic @ (Arithmetic::Add | Arithmetic::Sub)), &[a, b @ Operand::Value(_)]) => {
                self.apply(arithmetic.prim(), num, &[a, b]);
                self.operand(a);
                self.put(if arithmetic == Arithmetic::Add { W::I64LtS } else { W::I64GtS });
            }
            (_, &[a, b]) if let Some((arithmetic, integer)) = prim.overflows() => {
                self.overflows(arithmetic, integer, a, b)
            }
            _ => self.apply(prim, num, args),
        }
    }

    /// Pushes the operands, then does the operation on whatever is on top of the stack.
    fn apply(&mut self, prim: Prim, num: Num, operands: &[Operand]) {
        operands.iter().for_each(|operand| self.operand(*operand));
        self.put(instruction(prim, num));
    }

    fn overflows(&mut self, arithmetic: Arithmetic, integer: Integer, a: Operand, b: Operand) {
        let (num, is_signed) = (self.function.kind(a).num(), integer.is_signed());
        if let Some(constant) = b.constant() {
            return self.outside(a, num, safe_range(arithmetic, integer, number(num, constant, is_signed)), integer);
        }
        match (arithmetic, is_signed) {
            (Arithmetic::Sub, false) => self.apply(Prim::LtU, num, &[a, b]),
            (Arithmetic::Add, false) if integer.bits() >= 32 => {
                self.apply(Prim::Add, num, &[a, b]);
                self.apply(Prim::LtU, num, &[a]);
            }
            // The exact result fits in 64 bits.
            _ if integer.bits() < 64 => {
                for operand in [a, b] {
                    self.apply(
                        if is_signed { Prim::ConvertS(Num::I64) } else { Prim::ConvertU(Num::I64) },
                        num,
                        &[operand],
                    );
                }
                self.apply(arithmetic.prim(), Num::I64, &[]);
                self.apply(Prim::Sub, Num::I64, &[Num::I64.of(integer.lowest())]);
                self.operand(Num::I64.of(integer.highest() - integer.lowest()));
                self.put(W::I64GtU);
            }
            (Arithmetic::Mul, _) => {
                self.has_large_factor(is_signed, a, b);
                self.hint(false);
                self.put(W::If(BlockType::Result(ValType::I32)));
                self.product_overflows(is_signed, a, b);
                [W::Else, W::I32Const(0), W::End].into_iter().for_each(|instruction| self.put(instruction));
            }
            _ => {
                // The result has the other sign than both of the numbers that were added.
                self.apply(arithmetic.prim(), num, &[a, b]);
                self.apply(Prim::Xor, num, &[a]);
                if arithmetic == Arithmetic::Add {
                    self.apply(Prim::Add, num, &[a, b])
                } else {
                    self.operand(a)
                }
                self.apply(Prim::Xor, num, &[b]);
                self.apply(Prim::And, num, &[]);
                self.apply(Prim::LtS, num, &[num.of(0)]);
            }
        }
    }

    /// Whether a value of that type is outside a range.
    fn outside(&mut self, value: Operand, num: Num, (lowest, highest): (i128, i128), integer: Integer) {
        let less = if integer.is_signed() { Prim::LtS } else { Prim::LtU };
        if lowest <= integer.lowest() {
            self.apply(less, num, &[num.of(highest.min(integer.highest())), value]);
        } else if highest >= integer.highest() {
            self.apply(less, num, &[value, num.of(lowest)]);
        } else {
            self.operand(num.of(highest - lowest));
            self.apply(Prim::Sub, num, &[value, num.of(lowest)]);
            self.apply(Prim::LtU, num, &[]);
        }
    }

    /// Whether either needs more than 32 bits. If not, their product fits in 64.
    pub fn has_large_factor(&mut self, is_signed: bool, a: Operand, b: Operand) {
        for factor in [a, b] {
            if is_signed {
                self.apply(Prim::Sub, Num::I64, &[factor, Num::I64.of(i32::MIN.into())])
            } else {
                self.operand(factor)
            }
        }
        self.apply(Prim::Or, Num::I64, &[]);
        self.apply(Prim::ShrU, Num::I64, &[Num::I64.of(32)]);
        self.apply(Prim::Ne, Num::I64, &[Num::I64.of(0)]);
    }

    /// The same for two that are not negative, and a product that must fit in 63 bits.
    pub fn has_large_natural(&mut self, a: Operand, b: Operand) {
        self.apply(Prim::Or, Num::I64, &[a, b]);
        self.operand(Num::I64.of(i32::MAX.into()));
        self.put(W::I64GtU);
    }

    /// Divides the wrapped product by `a`, to see whether that gives `b` back.
    pub fn product_overflows(&mut self, is_signed: bool, a: Operand, b: Operand) {
        // Dividing by 0 or -1 may trap, and of those products only -1 times the lowest value overflows.
        self.apply(Prim::Add, Num::I64, &[a, Num::I64.of(is_signed.into())]);
        self.apply(Prim::LeU, Num::I64, &[Num::I64.of(is_signed.into())]);
        self.put(W::If(BlockType::Result(ValType::I32)));
        self.apply(Prim::LtS, Num::I64, &[a, Num::I64.of(0)]);
        self.apply(Prim::Eq, Num::I64, &[b, Num::I64.of(i64::MIN.into())]);
        self.put(W::I32And);
        self.put(W::Else);
        self.apply(Prim::Mul, Num::I64, &[a, b]);
        self.apply(if is_signed { Prim::DivS } else { Prim::DivU }, Num::I64, &[a]);
        self.apply(Prim::Ne, Num::I64, &[b]);
        self.put(W::End);
    }
}

/// The left operands for which an operation with that constant on the right stays in the type.
fn safe_range(arithmetic: Arithmetic, integer: Integer, constant: i128) -> (i128, i128) {
    let (lowest, highest) = (integer.lowest(), integer.highest());
    match arithmetic {
        Arithmetic::Add => (lowest - constant, highest - constant),
        Arithmetic::Sub => (lowest + constant, highest + constant),
        Arithmetic::Mul if constant == 0 => (lowest, highest),
        Arithmetic::Mul if constant > 0 => (lowest / constant, highest / constant),
        Arithmetic::Mul => (highest / constant, lowest / constant),
    }
}
