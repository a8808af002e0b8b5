//! Compares what compiled programs do with what the evaluator says.

use std::fmt;

use hanki_compiler::Passes;

use crate::engine::{self, Ending, Engine, Refusal};
use crate::evaluate::{self, Fault, Outcome};
use crate::print;
use crate::tree::{Input, Module, Program};

#[derive(Clone, Debug)]
pub struct Disagreement {
    /// What went wrong, with nothing in it that changes as the program shrinks.
    pub kind: String,
    pub detail: String,
    pub passes: Passes,
    /// Its position in the module, when it got as far as running.
    pub program: Option<usize>,
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, with the passes {:?}\n{}", self.kind, self.passes, self.detail)
    }
}

/// For each program, the inputs that have an answer, with it.
pub type Expected = Vec<Vec<(Input, Outcome)>>;

pub fn expected(module: &Module) -> Expected {
    let of = |program: &Program| {
        let known = |input: &Input| Some((input.clone(), evaluate::outcome(module, program.entry, input)?));
        program.inputs.iter().filter_map(known).collect()
    };
    module.programs.iter().map(of).collect()
}

/// Builds the module once for each of `builds`, and gives at most one disagreement for each program and build.
pub fn compare(engine: &Engine, module: &Module, expected: &Expected, builds: &[Passes]) -> Vec<Disagreement> {
    let checked = match engine::check(&print::source(module)) {
        Ok(checked) => checked,
        Err(refusal) => return vec![refused(&refusal, builds[0])],
    };
    let mut found = Vec::new();
    for &passes in builds {
        let loaded = engine::build(&checked, passes).map_err(|refusal| refused(&refusal, passes));
        let loaded = loaded.and_then(|component| {
            let (kind, program) = ("invalid component".into(), None);
            engine.load(&component).map_err(|error| Disagreement {
                kind,
                detail: format!("{error:#}"),
                passes,
                program,
            })
        });
        match loaded {
            Err(disagreement) => found.push(disagreement),
            Ok(loaded) => found.extend(expected.iter().enumerate().filter_map(|(program, calls)| {
                calls.iter().find_map(|(input, outcome)| {
                    let ending = loaded.call(program, input);
                    let kind =
                        ending.as_ref().map_or(Some("cannot be called".into()), |ending| judge(outcome, ending))?;
                    let detail = format!("input: {input:?}\nexpected: {outcome:?}\nfound: {ending:?}");
                    Some(Disagreement { kind, detail, passes, program: Some(program) })
                })
            })),
        }
    }
    found
}

fn refused(refusal: &Refusal, passes: Passes) -> Disagreement {
    let (kind, detail) = match refusal {
        Refusal::Panic(message) => (format!("compiler panic: {}", gist(message)), message.clone()),
        Refusal::Diagnostics(all) => {
            let first = &all.list[0];
            (format!("refused with {}: {}", first.code.as_str(), gist(&first.message)), first.render(false))
        }
    };
    Disagreement { kind, detail, passes, program: None }
}

/// The start of a message, without its numbers and what it quotes.
fn gist(message: &str) -> String {
    let unquoted = message.lines().take(1).flat_map(|line| line.split('`').step_by(2));
    unquoted.flat_map(str::chars).filter(|c| !c.is_ascii_digit()).take(60).collect()
}

fn judge(expected: &Outcome, found: &Ending) -> Option<String> {
    match (expected, found) {
        (Outcome::Returned(wanted), Ending::Returned { text, .. }) if wanted != text => Some("wrong result".into()),
        (Outcome::Returned(_), Ending::Returned { leaked, .. }) => (*leaked != 0).then(|| "leak".into()),
        (Outcome::Faulted(fault), Ending::Returned { .. }) => Some(format!("no fault, for {fault:?}")),
        (Outcome::Returned(_), Ending::Trapped { cause }) => Some(format!("needless fault: {}", gist(cause))),
        (Outcome::Faulted(fault), Ending::Trapped { cause }) => {
            (!names(cause, *fault)).then(|| format!("wrong cause for {fault:?}: {}", gist(cause)))
        }
    }
}

fn names(cause: &str, fault: Fault) -> bool {
    cause.starts_with(match fault {
        Fault::Overflow => "overflow",
        Fault::DivisionByZero => "division by zero",
        Fault::Shift => "shift",
        Fault::Conversion => "conversion",
        Fault::Index => "index",
        Fault::MissingKey => "missing key",
        Fault::Panic => "panic",
        Fault::Assertion => "assertion",
    })
}
