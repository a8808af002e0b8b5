//! The functions of the library's `raw.hk`, but for reflection.

use super::Static;
use super::function::{Flow, FunctionLowerer};
use super::layout::{Cell, Word};
use super::number::{integer_of, num_of};
use crate::diagnostic::{Code, Problem};
use crate::ir::{Arithmetic, Kind, Num, Op, Operand, Operands, Prim};
use crate::resolve::program::Function;
use crate::resolve::types::{Head, Ty};

/// The name of the global that `hanki:plugin/hashing` sets.
pub(super) const SEED: &str = "seed";

fn prim(name: &str, ty: Option<&Ty>) -> Option<Prim> {
    let overflows = |arithmetic| Some(Prim::Overflows(arithmetic, integer_of(ty?)));
    Some(match name {
        "add_overflows" => overflows(Arithmetic::Add)?,
        "sub_overflows" => overflows(Arithmetic::Sub)?,
        "mul_overflows" => overflows(Arithmetic::Mul)?,
        "reinterpret" => Prim::Reinterpret,
        "leading_zeros" => Prim::Clz,
        "trailing_zeros" => Prim::Ctz,
        "count_ones" => Prim::Popcnt,
        "rotate_left" => Prim::Rotl,
        "sqrt" => Prim::Sqrt,
        "floor" => Prim::Floor,
        "ceil" => Prim::Ceil,
        "trunc" => Prim::Trunc,
        "abs" => Prim::Abs,
        "copysign" => Prim::Copysign,
        _ => return None,
    })
}

impl FunctionLowerer<'_, '_> {
    /// Gives the result, then the `var` arguments.
    pub fn intrinsic(&mut self, def: &Function, types: &[Ty], args: &[Operands]) -> Flow {
        let words: Operands = args.iter().flatten().copied().collect();
        if let Some(prim) = prim(def.name(), types.first()) {
            return Some(Operands::from([self.code.prim(prim, &words)]));
        }
        let flag = |holds: bool| Operand::u32(holds.into());
        let integer = types.first().map(integer_of);
        Some(Operands::from([match def.name() {
            "wrap" => self.wrap(integer?, integer_of(&types[1]), words[0]),
            "convert" => self.convert(&types[0], &types[1], words[0]),
            "wrapping_add" => self.wrapping(Arithmetic::Add, integer?, words[0], words[1]),
            "wrapping_sub" => self.wrapping(Arithmetic::Sub, integer?, words[0], words[1]),
            "wrapping_mul" => self.wrapping(Arithmetic::Mul, integer?, words[0], words[1]),
            "lowest" => num_of(&types[0]).of(integer?.lowest()),
            "highest" => num_of(&types[0]).of(integer?.highest()),
            "bits" => Operand::u32(Word::of_scalar(&types[0])?.bytes() * 8),
            "is_signed" => flag(integer?.is_signed()),
            "select" => self.code.prim(Prim::Select, &[words[1], words[2], words[0]]),
            "has_host" => flag(self.cx.has_host),
            "has_hooks" => flag(self.cx.hooks.is_some()),
            "enabled" => flag(self.cx.options.hackable.is_some()),
            "layout_json" => {
                return match self.cx.program.layout(&types[0]) {
                    Ok(layout) => Some(self.text(&serde_json::to_string(&layout).ok()?)),
                    Err(reason) => {
                        let message = format!("`eval!` cannot give this type, because {}", reason.unwrap_or_default());
                        self.fail(Problem::new(Code::NotPortable, self.origin, message))
                    }
                };
            }
            "checks_leaks" => flag(self.cx.options.check_leaks),
            "trap" => return self.literal(&words).and_then(|cause| self.trap(&cause)),
            "refuse" => {
                return self
                    .literal(&words)
                    .and_then(|reason| self.fail(Problem::new(Code::Bound, self.origin, reason)));
            }
            "interface_json" => {
                let Some(Head::Interface(id)) = types[0].head() else {
                    let message = format!("`{}` is not a module interface", self.cx.program.show(&types[0], &[]));
                    return self.fail(Problem::new(Code::Bound, self.origin, message));
                };
                return Some(self.text(&serde_json::to_string(&self.cx.program.interface(id).ok()?).ok()?));
            }
            _ => return self.memory_intrinsic(def, types, args, &words),
        }]))
    }

    fn memory_intrinsic(&mut self, def: &Function, types: &[Ty], args: &[Operands], words: &[Operand]) -> Flow {
        let result: Vec<Kind> = self.layout(&def.result.with(types)).kinds().collect();
        let scalar = || Some([Cell { word: Word::of_scalar(&types[0])?, offset: 0 }]);
        let one = |operand: Operand| Operands::from([operand]);
        let mut nothing = Operands::new();
        match def.name() {
            "blank" => return Some(result.into_iter().map(Kind::zero).collect()),
            "address" => return Some(one(self.code.address(words[0]))),
            "adopt" => return Some(self.code.push(Op::Adopt, words, &result)),
            "own" => return Some(self.code.push(Op::Own, words, &result)),
            "stride" => return Some(one(Operand::u32(self.cx.layouts.element(&types[0]).size))),
            "holds_references" => {
                return Some(one(Operand::u32(self.cx.layouts.element(&types[0]).holds_references().into())));
            }
            "load" => return Some(self.load([words[0], words[1]], &scalar()?)),
            "global" => {
                let global = Static::Global(self.literal(&args[0])?);
                return Some(one(Operand::u32(self.cx.address_of(global, args[1][0].constant()? as u32))));
            }
            "seed" => {
                let address = Operand::u32(self.cx.address_of(Static::Global(SEED.into()), Num::I64.bytes()));
                return Some(self.load([Operand::NULL, address], &[Cell { word: Word::whole(Kind::I64), offset: 0 }]));
            }
            name @ ("get" | "take" | "put") => {
                let (spot, record) = self.element(&types[0], words[0], words[1]);
                match name {
                    "get" => return Some(self.load(spot, &record.cells)),
                    "take" => return Some(self.take(spot, &record.cells)),
                    _ => self.store(spot, &record.cells, &args[2]),
                }
            }
            "store" => self.store([words[0], words[1]], &scalar()?, &words[2..]),
            "forget" => self.code.each_ref(Op::Forget, words),
            "keep" => self.code.each_ref(Op::Keep, words),
            "copy" => nothing = self.code.push(Op::Copy, words, &[]),
            "fill" => nothing = self.code.push(Op::Fill, words, &[]),
            _ => return self.reflection(def.name(), types, args),
        }
        Some(nothing)
    }
}
