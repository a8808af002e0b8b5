//! The rules of the low-level form. They are checked after each stage when the leak check is on.

use super::flow::{Flow, order};
use super::{BlockId, Exit, Function, Kind, Module, Op, Operand, ValueId};

/// Says which rule is broken, and where.
pub(crate) fn validate(module: &Module, function: &Function) -> Result<(), String> {
    let mut function = function.clone();
    order(&mut function);
    validate_function(module, &function).map_err(|rule| format!("{rule}, in {function}"))
}

fn validate_function(module: &Module, function: &Function) -> Result<(), String> {
    let flow = Flow::new(function);
    let mut home: Vec<Option<BlockId>> = vec![None; function.values.len()];
    let kinds_of =
        |of: &Function, values: &[ValueId]| values.iter().map(|value| of.values[value.index()]).collect::<Vec<_>>();
    // A constant may stand for a static block.
    let fits = |args: &[Operand], wanted: &[Kind]| {
        let fits = |(arg, wanted): (&Operand, &Kind)| {
            function.kind(*arg).num() == wanted.num()
                && (arg.constant().is_some() || function.kind(*arg).is_ref() == wanted.is_ref())
        };
        args.len() == wanted.len() && args.iter().zip(wanted).all(fits)
    };
    for (id, block) in (0..).map(BlockId).zip(&function.blocks) {
        let rule = |holds: bool, what: &str| if holds { Ok(()) } else { Err(format!("b{} {what}", id.0)) };
        let mut step = |args: &[Operand], results: &[ValueId]| {
            let is_defined = |value: ValueId| home[value.index()].is_some_and(|home| flow.dominates(home, id));
            rule(args.iter().filter_map(|arg| arg.value()).all(is_defined), "uses a value that does not dominate it")?;
            rule(results.iter().all(|value| home[value.index()].replace(id).is_none()), "defines a value again")
        };
        step(&[], &block.params)?;
        for instruction in &block.instructions {
            step(&instruction.args, &instruction.results)?;
            if let Op::Call(callee) = instruction.op {
                let callee = &module.functions[callee.index()];
                rule(
                    fits(&instruction.args, &kinds_of(callee, callee.params())),
                    &format!("calls {} wrongly", callee.name),
                )?;
                let results: Vec<Operand> = instruction.results.iter().copied().map(Operand::Value).collect();
                rule(fits(&results, &callee.results), &format!("takes the wrong results from {}", callee.name))?;
            }
        }
        step(block.exit.args(), &[])?;
        for &target in block.exit.targets() {
            let params = &function.blocks[target.index()].params;
            rule(target > id || target.0 > 0 && flow.dominates(target, id), "jumps into a loop")?;
            match &block.exit {
                Exit::Jump(_, args) => rule(fits(args, &kinds_of(function, params)), "jumps with the wrong arguments")?,
                _ => rule(params.is_empty() && flow.predecessors(target).len() == 1, "branches to a shared block")?,
            }
        }
        if let Exit::Return(args) = &block.exit {
            rule(fits(args, &function.results), "returns the wrong values")?;
        }
    }
    Ok(())
}
