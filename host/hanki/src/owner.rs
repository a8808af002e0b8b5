//! What belongs to a loaded module whatever code it runs: it outlives every instance and every reload.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use crate::budget::Budget;
use crate::call::Cancellations;
use crate::grants::{Authority, Files};
use crate::sys::Console;
use crate::{Host, Limits};

pub(crate) struct Owner {
    pub terms: Terms,
    pub budget: Arc<Budget>,
    pub cancellations: Cancellations,
    pub faults: AtomicU64,
    /// How often a tick found its code running.
    pub ticks: AtomicU64,
    /// Held from measuring a file until it is changed, so that the disk limit is exact.
    pub disk: Mutex<()>,
}

/// All that a module's loader decides.
pub(crate) struct Terms {
    pub host: Host,
    pub limits: Limits,
    /// The budget that its own comes out of.
    pub above: Arc<Budget>,
    /// What it was handed, and so may hand on.
    pub granted: Authority,
    /// It has the user's whole authority besides, which it hands on only through `load_with!`.
    pub is_trusted: bool,
    pub console: Console,
    /// Only a program has arguments, input and an exit status.
    pub arguments: Option<Vec<String>>,
    pub lib_paths: Vec<PathBuf>,
    /// `None` if it may load nothing.
    pub loading: Option<Loading>,
}

/// Where a module may load others from, besides its lib paths and its read grants.
pub(crate) struct Loading {
    pub roots: Files,
    /// Its own directory is a root too, if it lies within these.
    pub within: Files,
}

impl Owner {
    pub fn new(terms: Terms) -> Arc<Owner> {
        let (cancellations, faults, ticks, disk) = Default::default();
        Arc::new(Owner { budget: terms.above.child(&terms.limits), terms, cancellations, faults, ticks, disk })
    }

    /// What its own operations are checked against.
    pub fn authority(&self) -> &Authority {
        if self.terms.is_trusted { Authority::whole() } else { &self.terms.granted }
    }

    /// The most that the host allocates for one value that the module hands it.
    #[inline]
    pub fn room(&self) -> usize {
        usize::try_from(self.terms.limits.memory).unwrap_or(usize::MAX)
    }
}
