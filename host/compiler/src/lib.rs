//! Compiles Hanki source to a WebAssembly component. It does no I/O: files come in through [`Sources`].

mod diagnostic;
#[allow(dead_code)]
mod link;
mod source;

use hanki_abi::{Interface, Manifest, Signature};

pub use diagnostic::{Code, Diagnostic, Diagnostics, Location, Severity};
pub use source::{MAX_SOURCE_BYTES, NoSources, Source, SourceError, Sources};

/// Parses and checks a file and all that it uses.
pub fn check(_entry: Source, _sources: &dyn Sources, _purpose: Purpose) -> Result<Checked, Diagnostics> {
    unimplemented!()
}

/// What the checked source is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// Its `pub` functions and its `main!`.
    #[default]
    Module,
    /// The `test` blocks and doctests of the entry file, which become [`Manifest::tests`].
    Tests,
}

/// A program with no errors in its names, types or effects.
pub struct Checked {}

impl Checked {
    pub fn warnings(&self) -> &Diagnostics {
        unimplemented!()
    }

    /// The exports and externs of the entry file, as yet with no typed exports and no entries.
    pub fn manifest(&self) -> Manifest {
        unimplemented!()
    }

    /// The module interface of that name in the entry file.
    pub fn interface(&self, _name: &str) -> Result<Interface, Diagnostics> {
        unimplemented!()
    }

    /// Finds the errors that only show once generic code is instantiated, in every function, without making code.
    pub fn verify(&self) -> Result<(), Diagnostics> {
        unimplemented!()
    }

    pub fn build(&self, _options: &BuildOptions) -> Result<Built, Diagnostics> {
        unimplemented!()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct BuildOptions {
    pub target: Target,
    /// Counts allocated blocks, spoils freed ones, and exports `hanki:plugin/leaks`.
    pub check_leaks: bool,
    /// Leaves out every optimisation, to compare answers with.
    pub unoptimised: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Target {
    /// A file for any host: each function has a typed export and a wire entry, externs are typed imports,
    /// and a module with no effects imports nothing.
    #[default]
    Portable,
    /// Code for a Hanki host that is about to run it, with only these ways in, so that it loads sooner. A name that
    /// the module does not export is ignored. Externs are called through `hanki:plugin/modules`.
    Hosted { typed: Vec<String>, wire: Vec<String>, main: bool },
}

pub struct Built {
    /// It holds the manifest and the trace table as custom sections.
    pub component: Vec<u8>,
    pub manifest: Manifest,
}

#[allow(unused)]
type Unused = Signature;
