//! The optimisations, each of which can be left out alone.

/// Each keeps a program's answer, its faults and their order, whichever others run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Moves a value out of a place that is about to be assigned, so that it can change in place.
    Move,
    Inline,
    /// Drops the parameters and results that a function does not need.
    Trim,
    /// Folds constants, reuses results and drops tests whose answer is known.
    Simplify,
    /// Removes what nothing needs.
    Dead,
    /// Joins blocks.
    Merge,
    /// Jump threading.
    Thread,
    /// Drops the overflow and bounds checks that cannot fail.
    Ranges,
    /// Drops repeated tests for a count of 1.
    Unique,
    /// Takes the first round out of a loop, so that later ones need no such test.
    Peel,
    /// Gives up a count without a call, where that happens often.
    Release,
    /// Picks between two cheap values without a branch.
    Select,
    /// Writes small loops out several times.
    Unroll,
    /// Passes two small arguments in one register.
    Pack,
}

impl Pass {
    pub const ALL: [Pass; 14] = {
        use Pass::*;
        [Move, Inline, Trim, Simplify, Dead, Merge, Thread, Ranges, Unique, Peel, Release, Select, Unroll, Pack]
    };
}

/// A set of passes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Passes(u32);

impl Passes {
    pub const ALL: Passes = Passes((1 << Pass::ALL.len()) - 1);
    pub const NONE: Passes = Passes(0);

    pub fn has(self, pass: Pass) -> bool {
        self.0 & 1 << pass as u32 != 0
    }
}

impl FromIterator<Pass> for Passes {
    fn from_iter<I: IntoIterator<Item = Pass>>(passes: I) -> Passes {
        Passes(passes.into_iter().fold(0, |set, pass| set | 1 << pass as u32))
    }
}

impl std::fmt::Debug for Passes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(Pass::ALL.iter().filter(|pass| self.has(**pass))).finish()
    }
}
