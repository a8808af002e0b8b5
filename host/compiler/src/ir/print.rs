//! The low-level form as text, for people who work on the compiler.

use std::fmt;

use super::{Exit, Function, Kind, Num, Op, Operand, ValueId};

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Operand::Value(value) => write!(f, "v{}", value.0),
            Operand::Const(Num::I32, bits) => write!(f, "{}", bits as i32),
            Operand::Const(Num::I64, bits) => write!(f, "{}L", bits as i64),
            Operand::Const(Num::F32, bits) => write!(f, "{:?}f", f32::from_bits(bits as u32)),
            Operand::Const(Num::F64, bits) => write!(f, "{:?}", f64::from_bits(bits)),
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |operands: &[Operand]| operands.iter().map(Operand::to_string).collect::<Vec<_>>().join(", ");
        let defined = |values: &[ValueId]| {
            let show = |value: &ValueId| match self.values[value.index()] {
                Kind::Num(num) => format!("v{}: {num:?}", value.0),
                Kind::Ref(heap) => format!("v{}: &{}", value.0, heap.0),
            };
            values.iter().map(show).collect::<Vec<_>>().join(", ")
        };
        writeln!(
            f,
            "{} {}",
            self.name,
            self.foreign.as_ref().map(|foreign| format!("{foreign:?}")).unwrap_or_default()
        )?;
        for (id, block) in self.blocks.iter().enumerate() {
            writeln!(f, "  b{id}({}){}", defined(&block.params), if block.is_cold { " cold" } else { "" })?;
            for instruction in &block.instructions {
                let op = match instruction.op {
                    Op::Prim(prim) => format!("{prim:?}"),
                    Op::Call(callee) => format!("Call f{}", callee.0),
                    other => format!("{other:?}"),
                };
                let equals = if instruction.results.is_empty() { "" } else { " = " };
                writeln!(f, "    {}{equals}{op} {}", defined(&instruction.results), list(&instruction.args))?;
            }
            let word = match block.exit {
                Exit::Jump(..) => "jump",
                Exit::Branch(..) => "branch",
                Exit::Switch(..) => "switch",
                Exit::Return(_) => "return",
                Exit::Trap(..) => "trap",
                Exit::Unreachable => "unreachable",
            };
            let targets: String = block.exit.targets().iter().map(|target| format!(" b{}", target.0)).collect();
            writeln!(f, "    {word}{targets} ({})", list(block.exit.args()))?;
        }
        Ok(())
    }
}
