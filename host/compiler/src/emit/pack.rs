//! Passes pairs of 32-bit arguments as one word, where that keeps them all in registers. Cranelift has four for them on
//! x86-64, and a callee that reads the rest from the stack waits long for them.

use wasm_encoder::{Instruction as W, ValType};

use super::body::Writer;
use super::value_type;
use crate::ir::{FuncId, Function, Inlining, Module, Num, Operand};

const REGISTERS: usize = 4;

/// Chooses the pairs of each function that only the module's own code calls.
pub(crate) fn choose_pairs(module: &mut Module, reached: &[FuncId]) {
    let mut is_exported = vec![false; module.functions.len()];
    module.exports.iter().for_each(|(_, id)| is_exported[id.index()] = true);
    for id in reached.iter().filter(|id| !is_exported[id.index()]) {
        let function = &mut module.functions[id.index()];
        let nums = || function.params().iter().map(|param| function.values[param.index()].num());
        let excess = nums().filter(|num| !num.is_float()).count().saturating_sub(REGISTERS);
        if excess > 0 && function.foreign.is_none() && function.inlining != Inlining::Cold {
            let narrow: Vec<usize> = nums().enumerate().filter(|(_, num)| *num == Num::I32).map(|(at, _)| at).collect();
            let last = narrow.len().checked_sub(2 * excess).map_or(&[][..], |first| &narrow[first..]);
            function.pairs = last.as_chunks().0.to_vec();
        }
    }
}

impl Function {
    pub(super) fn is_paired(&self, position: usize) -> bool {
        self.pairs.as_flattened().contains(&position)
    }

    /// The pairs come after the other parameters.
    pub(super) fn wasm_params(&self) -> impl Iterator<Item = ValType> {
        let single = self.params().iter().enumerate().filter(|(position, _)| !self.is_paired(*position));
        single.map(|(_, param)| value_type(self.values[param.index()])).chain(self.pairs.iter().map(|_| ValType::I64))
    }
}

impl Writer<'_> {
    pub fn arguments(&mut self, callee: &Function, args: &[Operand]) {
        args.iter()
            .enumerate()
            .filter(|(position, _)| !callee.is_paired(*position))
            .for_each(|(_, arg)| self.operand(*arg));
        for pair in &callee.pairs {
            let (mut constant, mut parts) = (0, 0);
            for (arg, shift) in pair.map(|position| args[position]).into_iter().zip([0, 32]) {
                if let Some(bits) = arg.constant() {
                    constant |= bits << shift;
                    continue;
                }
                self.operand(arg);
                self.put(W::I64ExtendI32U);
                if shift > 0 {
                    [W::I64Const(shift), W::I64Shl].into_iter().for_each(|step| self.put(step));
                }
                parts += 1;
            }
            if constant != 0 || parts == 0 {
                self.put(W::I64Const(constant as i64));
                parts += 1;
            }
            if parts == 2 {
                self.put(W::I64Or);
            }
        }
    }

    /// Starts a function: each half of a pair goes to its own local.
    pub fn unpack(&mut self) {
        let (params, pairs) = (self.function.params(), &self.function.pairs);
        for (pair, word) in pairs.iter().zip((params.len() - 2 * pairs.len()) as u32..) {
            let [low, high] = pair.map(|position| W::LocalSet(self.locals.index(params[position])));
            let steps = [
                W::LocalGet(word),
                W::I32WrapI64,
                low,
                W::LocalGet(word),
                W::I64Const(32),
                W::I64ShrU,
                W::I32WrapI64,
                high,
            ];
            steps.into_iter().for_each(|step| self.put(step));
        }
    }
}
