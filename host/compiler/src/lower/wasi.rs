//! A program as a WASI command. The library's `wasi.hk` and `wasi_files.hk` stand in for the host's imports.

use hanki_abi::wit::World;
use hanki_abi::{Effects, Manifest};

use super::foreign::PREFIX;
use super::function::{Flow, FunctionLowerer};
use super::intrinsic::SEED;
use super::{Lowered, Lowerer, Static};
use crate::diagnostic::{Code, Problem};
use crate::ir::{Kind, Op, Operand, Operands, Width};
use crate::manifest::{Entry, Outline};
use crate::resolve::program::Program;
use crate::resolve::types::Ty;
use crate::source::Span;
use crate::{BuildOptions, Purpose, Target};

pub(super) fn lower(program: &Program, options: &BuildOptions) -> Result<(Lowered, Manifest), Problem> {
    let target = Target::Hosted { typed: Vec::new(), wire: Vec::new(), main: true };
    let Outline { mut manifest, entries, .. } = Outline::of(program, Purpose::Module, &target, None);
    let main = entries.iter().find_map(|entry| if let Entry::Run(id) = entry { Some(*id) } else { None });
    let (Some(main), Some(declared)) = (main, &mut manifest.main) else {
        let start = Span { file: program.module(program.entry).file, ..Span::default() };
        return Err(Problem::new(
            Code::UnknownName,
            start,
            "a WASI command is a program, and this has no `def main!()`",
        ));
    };
    // It reports its own throws and faults.
    declared.effects = declared.effects.union(Effects::IO);
    let effects = declared.effects;
    manifest.exports.clear();
    manifest.constants.clear();
    manifest.unexported.clear();
    manifest.requires.clear();
    manifest.externs.clear();
    manifest.actors.clear();

    let (def, mut cx) = (program.function(main), Lowerer::new(program, options));
    (cx.world, cx.effects) = (World::wasi_command(), effects);
    let run = cx.glue("main", (&[], &[Kind::I32]), def.span(), |lowerer, _| {
        let ty = Ty::data(program.known.result, [Ty::unit(), Ty::unit()]);
        let call = |lowerer: &mut FunctionLowerer| Some(lowerer.call_plainly(main, &[], &[]));
        lowerer.as_result(&ty, &def.effects.throws, call, |lowerer, ty, thrown| {
            let text = lowerer.describe_thrown(ty, &thrown);
            lowerer.library("wasi", "uncaught", &[], &text)
        })
    });
    cx.run();
    let seed = cx.statics.get(&Static::Global(SEED.into())).copied();
    let run = cx.glue("run", (&[], &[Kind::I32]), def.span(), |lowerer, _| {
        if let Some(address) = seed {
            let drawn = lowerer.library("wasi", "random_next", &[], &[]);
            lowerer.code.push(Op::Store(Width::Whole, 0), &[Operand::NULL, Operand::u32(address), drawn[0]], &[]);
        }
        Some(lowerer.code.push(Op::Call(run), &[], &[Kind::I32]))
    });
    let reallocate = program.library_function("canonical", "reallocate");
    let reallocate = cx.instance(reallocate, Vec::new(), Vec::new(), def.span());
    cx.module.exports.extend([("wasi:cli/run@0.2.0#run".into(), run), (format!("{PREFIX}_realloc"), reallocate)]);
    Ok((cx.finish()?, manifest))
}

impl FunctionLowerer<'_, '_> {
    pub(super) fn is_for_wasi(&self) -> bool {
        self.cx.options.target == Target::Wasi
    }

    /// Calls what stands in for an import of `wit/`, or says what the program does that WASI cannot.
    pub(super) fn wasi_import(&mut self, interface: &str, name: &str, values: &[Operands]) -> Flow {
        let short = interface.rsplit('/').next()?;
        let what = match (short, name) {
            ("io" | "process" | "time" | "random" | "fs", _) | ("faults", "note") => {
                let module = if short == "fs" { "wasi_files" } else { "wasi" };
                return Some(self.library(module, &format!("{short}_{name}").replace('-', "_"), &[], &values.concat()));
            }
            ("net", _) => "the network",
            ("modules", "call-extern") => "an `extern`",
            ("modules" | "required", _) => "another module",
            ("reflection", _) => "reflection",
            // Handles, state and faults that were met come only with one of the others, which says more.
            ("handles" | "state" | "faults", _) => return self.trap("no host"),
            ("actors", _) => "an actor",
            _ => "Hanki's own host",
        };
        let message = format!("a WASI command cannot use {what} (`{interface}`)");
        let help = "`--wasi` maps the console, clock, randomness, environment and files; for more, build with `--exe`";
        self.fail(Problem::new(Code::NotPortable, self.origin, message).help(help))
    }

    /// Prints the cause of the trap that follows.
    pub(super) fn wasi_fault(&mut self, cause: &str) {
        let cause = self.text(cause);
        self.library("wasi", "fault", &[], &cause);
    }
}
