//! A run of many modules, and its account.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use hanki_compiler::{Pass, Passes};

use crate::compare::{compare, expected};
use crate::engine::Engine;
use crate::evaluate::Outcome;
use crate::shrink::shrink;
use crate::{generate, print};

/// Enough to spread the cost of the library code that they share.
pub const PROGRAMS_IN_A_MODULE: usize = 100;

pub struct Campaign {
    first: Engine,
    careful: Engine,
    /// Programs on whose every input both builds did what the evaluator said.
    pub agreed: usize,
    pub disagreed: usize,
    /// How the inputs of those that agreed ended.
    pub endings: BTreeMap<String, usize>,
    /// Programs that agreed, and returned on at least one input.
    pub finished: usize,
    /// Modules that disagreed only with the single-pass register allocator.
    pub misallocated: usize,
    kinds: BTreeSet<String>,
}

impl Campaign {
    /// With no second opinion, since a fault in Winch is what it looks for.
    pub fn on_first_tier() -> Campaign {
        Campaign { careful: Engine::first_tier(), ..Campaign::new(Engine::first_tier()) }
    }

    /// Runs everything on `first`, and what disagrees there once more on a careful engine.
    pub fn new(first: Engine) -> Campaign {
        let (endings, kinds) = Default::default();
        Campaign {
            first,
            careful: Engine::careful(),
            agreed: 0,
            disagreed: 0,
            endings,
            finished: 0,
            misallocated: 0,
            kinds,
        }
    }

    /// Tries the module of that seed, and reports each kind of disagreement not met before, shrunk.
    pub fn run(&mut self, seed: u64, programs: usize, mut report: impl FnMut(String)) {
        let module = generate::module(seed, programs);
        let (expected, builds) = (expected(&module), [some_passes(seed), Passes::ALL]);
        let mut found = compare(&self.first, &module, &expected, &builds);
        if found.iter().any(|found| found.program.is_some()) {
            found = compare(&self.careful, &module, &expected, &builds);
            self.misallocated += usize::from(found.is_empty());
        }
        for (position, calls) in expected.iter().enumerate() {
            if found.iter().any(|found| found.program.is_none_or(|program| program == position)) {
                self.disagreed += 1;
                continue;
            }
            self.agreed += 1;
            let mut finished = false;
            for (_, outcome) in calls {
                let ending =
                    if let Outcome::Faulted(fault) = outcome { format!("{fault:?}") } else { "Returned".into() };
                finished |= matches!(outcome, Outcome::Returned(_));
                *self.endings.entry(ending).or_default() += 1;
            }
            self.finished += usize::from(finished);
        }
        found.retain(|found| self.kinds.insert(found.kind.clone()));
        for found in found {
            let (small, found) = shrink(&self.careful, module.clone(), found);
            report(format!("seed {seed}: {found}\n\n{}", print::source(&small)));
        }
    }
}

/// None for every third seed. The others leave out a random few, which shows a pass that only works after another.
fn some_passes(seed: u64) -> Passes {
    let mut rng = fastrand::Rng::with_seed(seed);
    if seed % 3 == 1 { Passes::NONE } else { Pass::ALL.into_iter().filter(|_| rng.u8(..3) > 0).collect() }
}

impl fmt::Display for Campaign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} programs agree ({} ran to their end), {} do not", self.agreed, self.finished, self.disagreed)?;
        if self.misallocated > 0 {
            writeln!(f, "{} modules needed the usual register allocator", self.misallocated)?;
        }
        write!(f, "{} calls of each build: {:?}", self.endings.values().sum::<usize>(), self.endings)
    }
}
