//! The types of generated programs.

use crate::tree::Expr;

/// A type constructor and its arguments. One shape for all keeps substitution and matching short.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ty {
    pub head: Head,
    pub args: Vec<Ty>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Head {
    Bool,
    Int(Width),
    F32,
    F64,
    Text,
    Bytes,
    /// `()` is the tuple of nothing.
    Tuple,
    List,
    Map,
    Set,
    /// A position in [`Module::declarations`](crate::tree::Module).
    Declared(usize),
    /// The arguments are the parameters, then the result.
    Function(Throws),
    Parameter(usize),
}

/// A set of thrown types: one bit for each of [`Module::errors`](crate::tree::Module).
pub type Throws = u8;

/// What may be done with a type: a set of the bits in [`can`].
pub type Abilities = u8;

pub mod can {
    use super::Abilities;

    /// `==` and the text form.
    pub const SHOW: Abilities = 1;
    pub const ORDER: Abilities = 2;
    pub const KEY: Abilities = 4;
    /// The one trait that a generated module declares.
    pub const MEASURE: Abilities = 8;
    pub const INTEGER: Abilities = 16;
    pub const FLOAT: Abilities = 32;
    /// Those that a type has when all its parts do.
    pub const STRUCTURAL: Abilities = SHOW | ORDER | KEY;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Width {
    pub signed: bool,
    pub bits: u32,
}

/// A struct, which has one variant, or a sum type.
#[derive(Clone, Debug)]
pub struct Declaration {
    pub name: String,
    pub is_struct: bool,
    pub parameters: usize,
    /// The first never holds the type itself, but inside a list or an option.
    pub variants: Vec<Variant>,
    /// One for each field of a struct.
    pub defaults: Vec<Option<Expr>>,
    /// Given arguments that have them all.
    pub abilities: Abilities,
}

#[derive(Clone, Debug)]
pub struct Variant {
    pub name: String,
    pub fields: Vec<Ty>,
}

/// The first two declarations of every module, which the printer leaves out.
pub const OPTION: usize = 0;
pub const RESULT: usize = 1;

impl Width {
    pub const INT: Width = Width { signed: true, bits: 64 };
    pub const BYTE: Width = Width { signed: false, bits: 8 };

    pub fn all() -> impl Iterator<Item = Width> {
        [8, 16, 32, 64].into_iter().flat_map(|bits| [true, false].map(|signed| Width { signed, bits }))
    }

    pub fn name(self) -> String {
        format!("{}{}", if self.signed { 'i' } else { 'u' }, self.bits)
    }

    pub fn least(self) -> i128 {
        if self.signed { -(1 << (self.bits - 1)) } else { 0 }
    }

    pub fn most(self) -> i128 {
        self.least() + (1 << self.bits) - 1
    }

    pub fn holds(self, n: i128) -> bool {
        (self.least()..=self.most()).contains(&n)
    }

    /// Keeps the low bits.
    pub fn wrap(self, n: i128) -> i128 {
        n.wrapping_sub(self.least()).rem_euclid(1 << self.bits) + self.least()
    }
}

impl Ty {
    pub const UNIT: Ty = Ty::plain(Head::Tuple);
    pub const BOOL: Ty = Ty::plain(Head::Bool);
    pub const INT: Ty = Ty::plain(Head::Int(Width::INT));
    pub const BYTE: Ty = Ty::plain(Head::Int(Width::BYTE));
    pub const FLOAT: Ty = Ty::plain(Head::F64);
    pub const TEXT: Ty = Ty::plain(Head::Text);
    pub const BYTES: Ty = Ty::plain(Head::Bytes);

    pub const fn plain(head: Head) -> Ty {
        Ty { head, args: Vec::new() }
    }

    pub fn new(head: Head, args: impl Into<Vec<Ty>>) -> Ty {
        Ty { head, args: args.into() }
    }

    pub fn parameter(position: usize) -> Ty {
        Ty::plain(Head::Parameter(position))
    }

    pub fn list(self) -> Ty {
        Ty::new(Head::List, [self])
    }

    pub fn option(self) -> Ty {
        Ty::new(Head::Declared(OPTION), [self])
    }

    pub fn is_unit(&self) -> bool {
        self.head == Head::Tuple && self.args.is_empty()
    }

    /// The parameters and the result of a function type.
    pub fn signature(&self) -> (&[Ty], &Ty) {
        let (result, parameters) = self.args.split_last().expect("a function type has a result");
        (parameters, result)
    }

    /// The type parameters in it, one bit each.
    pub fn parameters(&self) -> u8 {
        let own = if let Head::Parameter(position) = self.head { 1 << position } else { 0 };
        self.args.iter().fold(own, |all, arg| all | arg.parameters())
    }

    pub fn substitute(&self, arguments: &[Ty]) -> Ty {
        match self.head {
            Head::Parameter(position) => arguments[position].clone(),
            head => Ty { head, args: self.args.iter().map(|arg| arg.substitute(arguments)).collect() },
        }
    }

    /// The reverse of [`Ty::substitute`].
    pub fn generalise(&self, arguments: &[Ty]) -> Ty {
        match arguments.iter().position(|argument| argument == self) {
            Some(position) => Ty::parameter(position),
            None => Ty { head: self.head, args: self.args.iter().map(|arg| arg.generalise(arguments)).collect() },
        }
    }

    /// Whether some choice of the parameters that are still open makes this type into `actual`. Records the choice.
    pub fn fits(&self, actual: &Ty, chosen: &mut [Option<Ty>]) -> bool {
        match self.head {
            Head::Parameter(position) => chosen[position].get_or_insert_with(|| actual.clone()) == actual,
            head => {
                head == actual.head
                    && self.args.len() == actual.args.len()
                    && self.args.iter().zip(&actual.args).all(|(own, other)| own.fits(other, chosen))
            }
        }
    }
}
