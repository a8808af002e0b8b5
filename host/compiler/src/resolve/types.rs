//! Types. They are shared trees, so the standard library's serve every compilation in a process.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use hanki_abi::{Effects, Integer};

use super::program::{DataId, TraitId};

/// How many parts a type may have. It keeps every walk over a type short.
pub(crate) const MAX_TYPE_SIZE: u32 = 2_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Ty {
    Bool,
    Int(Integer),
    F32,
    F64,
    /// Of an expression that does not finish. It fits any type.
    Never,
    /// Of something already reported. It fits any type, quietly.
    Error,
    /// A type parameter, by position.
    Param(u32),
    /// A type that inference is to find.
    Var(u32),
    Node(Arc<Node>),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Node {
    hash: u64,
    pub head: Head,
    /// Of a function: its parameters, its result, then what it throws.
    pub args: Box<[Ty]>,
    size: u32,
    has_vars: bool,
    has_params: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Head {
    Data(DataId),
    Tuple,
    Function {
        params: u32,
        effects: Effects,
        passes: bool,
    },
    /// The `T` of `Module<T>`.
    Interface(TraitId),
}

/// All that calling something may do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct EffectSet {
    pub named: Effects,
    pub throws: Vec<Ty>,
    /// `[..]`.
    pub passes: bool,
}

/// A function type, taken apart.
pub(crate) struct FunctionTy<'a> {
    pub params: &'a [Ty],
    pub result: &'a Ty,
    pub effects: EffectSet,
}

impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Ty {
    pub const INT: Ty = Ty::Int(Integer::I64);
    pub const U8: Ty = Ty::Int(Integer::U8);
    pub const U32: Ty = Ty::Int(Integer::U32);

    pub fn node(head: Head, args: impl Into<Box<[Ty]>>) -> Ty {
        static HASHER: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);
        let args = args.into();
        Ty::Node(Arc::new(Node {
            hash: HASHER.hash_one((head, &args)),
            size: args.iter().fold(1, |size, arg| size.saturating_add(arg.size())),
            has_vars: args.iter().any(Ty::has_vars),
            has_params: args.iter().any(Ty::has_params),
            head,
            args,
        }))
    }

    pub fn unit() -> Ty {
        static UNIT: LazyLock<Ty> = LazyLock::new(|| Ty::node(Head::Tuple, []));
        UNIT.clone()
    }

    pub fn data(id: DataId, args: impl Into<Box<[Ty]>>) -> Ty {
        Ty::node(Head::Data(id), args)
    }

    pub fn function(params: &[Ty], result: Ty, effects: EffectSet) -> Ty {
        let head = Head::Function { params: params.len() as u32, effects: effects.named, passes: effects.passes };
        Ty::node(head, params.iter().cloned().chain([result]).chain(effects.throws).collect::<Vec<_>>())
    }

    pub fn head(&self) -> Option<Head> {
        if let Ty::Node(node) = self { Some(node.head) } else { None }
    }

    pub fn args(&self) -> &[Ty] {
        if let Ty::Node(node) = self { &node.args } else { &[] }
    }

    pub fn data_id(&self) -> Option<DataId> {
        if let Some(Head::Data(id)) = self.head() { Some(id) } else { None }
    }

    pub fn is(&self, id: DataId) -> bool {
        self.data_id() == Some(id)
    }

    pub fn is_unit(&self) -> bool {
        self.head() == Some(Head::Tuple) && self.args().is_empty()
    }

    pub fn is_float(&self) -> bool {
        matches!(self, Ty::F32 | Ty::F64)
    }

    pub fn as_function(&self) -> Option<FunctionTy<'_>> {
        let Some(Head::Function { params, effects, passes }) = self.head() else { return None };
        let (params, rest) = self.args().split_at(params as usize);
        let effects = EffectSet { named: effects, throws: rest[1..].to_vec(), passes };
        Some(FunctionTy { params, result: &rest[0], effects })
    }

    /// A function type marked `[..]`.
    pub fn passes_effects(&self) -> bool {
        matches!(self.head(), Some(Head::Function { passes: true, .. }))
    }

    pub fn size(&self) -> u32 {
        if let Ty::Node(node) = self { node.size } else { 1 }
    }

    pub fn has_vars(&self) -> bool {
        if let Ty::Node(node) = self { node.has_vars } else { matches!(self, Ty::Var(_)) }
    }

    pub fn has_params(&self) -> bool {
        if let Ty::Node(node) = self { node.has_params } else { matches!(self, Ty::Param(_)) }
    }

    pub fn any(&self, found: &mut impl FnMut(&Ty) -> bool) -> bool {
        found(self) || self.args().iter().any(|arg| arg.any(found))
    }

    pub fn has_error(&self) -> bool {
        self.any(&mut |part| *part == Ty::Error)
    }

    pub fn map_args(&self, change: impl FnMut(&Ty) -> Ty) -> Ty {
        match self {
            Ty::Node(node) => Ty::node(node.head, node.args.iter().map(change).collect::<Vec<_>>()),
            _ => self.clone(),
        }
    }

    /// Fills in the type parameters.
    pub fn with(&self, args: &[Ty]) -> Ty {
        match self {
            Ty::Param(index) => args.get(*index as usize).cloned().unwrap_or(Ty::Error),
            _ if self.has_params() => self.map_args(|arg| arg.with(args)),
            _ => self.clone(),
        }
    }

    /// Fills in the variables of a checked body.
    pub fn solved_by(&self, solved: &[Ty]) -> Ty {
        match self {
            Ty::Var(var) => solved[*var as usize].clone(),
            _ if self.has_vars() => self.map_args(|arg| arg.solved_by(solved)),
            _ => self.clone(),
        }
    }

    /// Finds the type parameters that make `self` into `actual`.
    pub fn matches(&self, actual: &Ty, found: &mut [Option<Ty>]) -> bool {
        match (self, actual) {
            (Ty::Param(index), _) => found[*index as usize].get_or_insert_with(|| actual.clone()) == actual,
            (Ty::Node(a), Ty::Node(b)) => {
                let same_head = match (a.head, b.head) {
                    // Instantiated code has forgotten effects.
                    (Head::Function { params: a, .. }, Head::Function { params: b, .. }) => a == b,
                    (x, y) => x == y && a.args.len() == b.args.len(),
                };
                same_head && a.args.iter().zip(&b.args).all(|(a, b)| a.matches(b, found))
            }
            _ => self == actual || *actual == Ty::Error,
        }
    }
}

impl EffectSet {
    pub fn with(&self, args: &[Ty]) -> EffectSet {
        EffectSet { throws: self.throws.iter().map(|ty| ty.with(args)).collect(), ..*self }
    }
}
