//! Everything that a program declares, with its types resolved. A user's program lies on top of the standard
//! library's, which is made once in a process.

use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use hanki_abi::{Integer, ModuleSettings, Replacement};
use smol_str::SmolStr;

use super::required::Requirement;
use super::types::{EffectSet, Head, Ty};
use crate::check::tree::Body;
use crate::source::{File, FileId, Span};
use crate::syntax::ast;

macro_rules! tables {
    ($($id:ident: $field:ident, $get:ident, $add:ident, $def:ty;)*) => {
        $(#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) struct $id(pub u32);)*

        impl Program {$(
            pub fn $get(&self, id: $id) -> &$def {
                self.$field.get(id.0)
            }

            pub(super) fn $add(&mut self, def: $def) -> $id {
                self.$field.own.push(def);
                $id(self.$field.len() - 1)
            }
        )*}
    };
}

tables! {
    ModuleId: modules, module, add_module, Module;
    DataId: datas, data, add_data, Data;
    FunctionId: functions, eager_function, add_function, Function;
    TraitId: traits, trait_def, add_trait, Trait;
    ImplId: impls, impl_def, add_impl, Impl;
}

#[derive(Default)]
pub(crate) struct Program {
    /// None in the library itself.
    pub(super) base: Option<&'static Program>,
    pub files: Vec<Arc<File>>,
    pub modules: Layered<Module>,
    pub datas: Layered<Data>,
    pub functions: Layered<Function>,
    pub(super) deferred: Vec<super::library::Deferred>,
    pub traits: Layered<Trait>,
    pub impls: Layered<Impl>,
    /// The library's types, traits, modules and prelude.
    pub(super) global: Scope,
    pub(super) methods: HashMap<(TypeKey, SmolStr), Vec<Method>>,
    pub(super) trait_impls: HashMap<(TraitId, TypeKey), Vec<ImplId>>,
    pub known: Known,
    pub entry: ModuleId,
    pub tests: Vec<FunctionId>,
    pub actors: Vec<DataId>,
    pub settings: ModuleSettings,
    pub requirements: Vec<Requirement>,
    /// The position among those of each path that a module requires. None for one that could not be read.
    pub required_paths: HashMap<(ModuleId, String), Option<u32>>,
    /// The changes of a hackable module, and the function that each replacement was made to.
    pub declarations: Vec<String>,
    pub replacements: Vec<Replacement>,
    pub replaced: Vec<FunctionId>,
    /// Text to evaluate, and whether it reads its actor's state.
    pub probe: Option<(FunctionId, bool)>,
}

pub(crate) struct Layered<T: 'static> {
    /// The position of the library's first. Those before it are kept elsewhere.
    pub(super) first: u32,
    pub(super) library: &'static [T],
    pub(super) own: Vec<T>,
    /// Each of the library's that is replaced, and the position of what stands in for it.
    pub(super) moved: Vec<(u32, u32)>,
}

impl<T> Default for Layered<T> {
    fn default() -> Self {
        Layered { first: 0, library: &[], own: Vec::new(), moved: Vec::new() }
    }
}

impl<T> Layered<T> {
    pub fn len(&self) -> u32 {
        self.first + (self.library.len() + self.own.len()) as u32
    }

    /// The positions of this layer's definitions.
    pub fn own_ids(&self) -> std::ops::Range<u32> {
        self.first + self.library.len() as u32..self.len()
    }

    /// Where a definition really is.
    pub fn position(&self, index: u32) -> u32 {
        self.moved.iter().find(|(from, _)| *from == index).map_or(index, |(_, to)| *to)
    }

    pub(super) fn replace(&mut self, index: u32, def: T) {
        if self.own_ids().contains(&index) {
            *self.get_mut(index) = def;
        } else {
            self.moved.push((index, self.len()));
            self.own.push(def);
        }
    }

    fn get(&self, index: u32) -> &T {
        let index = self.position(index);
        let index = (index - self.first) as usize;
        self.library.get(index).unwrap_or_else(|| &self.own[index - self.library.len()])
    }

    pub(super) fn get_mut(&mut self, index: u32) -> &mut T {
        &mut self.own[(index - self.first) as usize - self.library.len()]
    }
}

/// A file's declarations.
pub(crate) struct Module {
    pub name: SmolStr,
    pub file: FileId,
    pub ast: Arc<ast::Module>,
    pub is_library: bool,
    pub scope: Scope,
}

#[derive(Default)]
pub(crate) struct Scope {
    pub items: HashMap<SmolStr, Item>,
    pub variants: HashMap<SmolStr, Vec<DataId>>,
    /// None for a `use` that failed.
    pub modules: HashMap<SmolStr, Option<ModuleId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Item {
    /// A constant too.
    Function(FunctionId),
    Data(DataId),
    Trait(TraitId),
}

/// A struct or a sum type.
pub(crate) struct Data {
    pub ast: Arc<ast::Data>,
    pub module: ModuleId,
    pub generics: Vec<Generic>,
    /// The fields of each variant, as in `ast`.
    pub variants: Vec<Vec<Field>>,
    /// The position of each field of a struct, or each variant of a sum type.
    pub positions: HashMap<SmolStr, u32>,
    pub holds: Holds,
    /// There if this is the state of an actor.
    pub actor: Option<Actor>,
}

#[derive(Default)]
pub(crate) struct Actor {
    pub handlers: Vec<FunctionId>,
    pub migrations: Vec<FunctionId>,
    /// Its handlers and its helpers.
    pub by_name: HashMap<SmolStr, FunctionId>,
}

pub(crate) struct Field {
    pub ty: Ty,
    pub default: Option<FunctionId>,
}

/// What a type has somewhere inside that matters to the structural traits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Holds {
    pub function: bool,
    pub float: bool,
    pub map: bool,
    pub handle: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Generic {
    pub name: SmolStr,
    pub bounds: Vec<TraitId>,
}

pub(crate) struct Function {
    pub ast: Arc<ast::Function>,
    pub module: ModuleId,
    pub role: Role,
    /// Those of its `impl` or struct, or a trait's `Self`, come first.
    pub generics: Vec<Generic>,
    pub self_ty: Option<Ty>,
    pub params: Vec<Param>,
    pub result: Ty,
    pub effects: EffectSet,
    /// A user's is set by the checker; the library's, when it is first needed.
    pub body: OnceLock<Body>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Free,
    Const,
    FieldDefault,
    Test,
    Method(ImplId),
    /// The declaration, with the default body if there is one.
    TraitMethod(TraitId),
    /// Of a module interface, by position. Its first parameter is the handle.
    ModuleMethod(TraitId, u32),
    ExternMethod(TraitId, u32),
    /// These three are an actor's. Their last parameter is its state.
    Handler(DataId, u32),
    Helper(DataId),
    Migration(DataId),
    /// Text to evaluate, with the actor that is its `self`. It then has the state too, to read.
    Probe(Option<DataId>),
}

impl Role {
    pub fn actor(self) -> Option<DataId> {
        if let Role::Handler(id, _) | Role::Helper(id) | Role::Migration(id) | Role::Probe(Some(id)) = self {
            Some(id)
        } else {
            None
        }
    }
}

#[derive(Clone)]
pub(crate) struct Param {
    pub name: ast::Name,
    pub ty: Ty,
    pub is_var: bool,
}

pub(crate) struct Trait {
    pub ast: Arc<ast::Trait>,
    pub module: ModuleId,
    pub kind: TraitKind,
    pub methods: Vec<FunctionId>,
    pub by_name: HashMap<SmolStr, FunctionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TraitKind {
    /// Its methods take `self`.
    Bound,
    /// Every type that holds no function has it.
    Structural,
    /// The compiler says which types have it.
    Builtin,
    Interface,
    Extern,
}

pub(crate) struct Impl {
    pub generics: Vec<Generic>,
    pub target: Ty,
    pub methods: HashMap<SmolStr, FunctionId>,
}

/// A method that a type has through that `impl`. For a trait's, `function` is the trait's declaration.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Method {
    pub through: Option<ImplId>,
    pub function: FunctionId,
}

/// What methods and `impl`s are filed under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TypeKey {
    Bool,
    Int(Integer),
    F32,
    F64,
    Data(DataId),
    Tuple,
    /// `impl<T: Integer> T`, and the methods of structural traits.
    Any,
}

impl TypeKey {
    pub fn of(ty: &Ty) -> TypeKey {
        match (ty, ty.head()) {
            (Ty::Bool, _) => TypeKey::Bool,
            (Ty::Int(integer), _) => TypeKey::Int(*integer),
            (Ty::F32, _) => TypeKey::F32,
            (Ty::F64, _) => TypeKey::F64,
            (_, Some(Head::Data(id))) => TypeKey::Data(id),
            (_, Some(Head::Tuple)) => TypeKey::Tuple,
            _ => TypeKey::Any,
        }
    }
}

macro_rules! known {
    (data { $($data:ident $data_name:literal)* } traits { $($trait:ident $trait_name:literal)* }) => {
        /// The library's types and traits that the language itself speaks of.
        #[derive(Clone, Copy, Default)]
        pub(crate) struct Known { $(pub $data: DataId,)* $(pub $trait: TraitId,)* }

        impl Known {
            pub(super) fn find(scope: &Scope) -> Known {
                Known {
                    $($data: match scope.items.get($data_name) {
                        Some(Item::Data(id)) => *id,
                        _ => panic!("the library has no type {}", $data_name),
                    },)*
                    $($trait: match scope.items.get($trait_name) {
                        Some(Item::Trait(id)) => *id,
                        _ => panic!("the library has no trait {}", $trait_name),
                    },)*
                }
            }
        }
    };
}

known! {
    data {
        string "string" bytes "bytes" list "List" map "Map" set "Set" option "Option" result "Result" buffer "Buffer"
        module "Module" fault "Fault" handle_invalid "ModuleHandleInvalid" actor_ref "ActorRef" future "Future"
        handle "Handle" lease "Lease" regex "Regex" conn "Conn" load_error "ModuleLoadError"
    }
    traits {
        equal "Equal" order "Order" hash "Hash" text "Text" integer "Integer" float "Float" number "Number"
        interface "Interface"
    }
}

impl Known {
    pub fn string(&self) -> Ty {
        Ty::data(self.string, [])
    }

    pub fn bytes(&self) -> Ty {
        Ty::data(self.bytes, [])
    }

    pub fn fault(&self) -> Ty {
        Ty::data(self.fault, [])
    }
}

impl Data {
    pub fn name(&self) -> &str {
        &self.ast.name.text
    }

    pub fn is_opaque(&self) -> bool {
        self.ast.head.has("opaque")
    }
}

impl Function {
    pub fn name(&self) -> &str {
        &self.ast.name.text
    }

    pub fn span(&self) -> Span {
        self.ast.name.span
    }

    pub fn is_action(&self) -> bool {
        self.ast.name.is_action() && self.role != Role::Test
    }

    pub fn has(&self, attribute: &str) -> bool {
        self.ast.head.has(attribute)
    }

    /// The parameters that a call gives arguments for, with any receiver.
    pub fn written_params(&self) -> &[Param] {
        &self.params[..self.params.len() - usize::from(self.has("caller") || self.role.actor().is_some())]
    }

    pub fn takes_self(&self) -> bool {
        self.params.first().is_some_and(|param| param.name.text == "self")
    }
}

impl Program {
    pub fn library(&self) -> &Program {
        self.base.unwrap_or(self)
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        self.deferred(id).map_or_else(|| self.eager_function(id), |deferred| self.deferred_function(deferred))
    }

    pub fn global(&self) -> &Scope {
        &self.library().global
    }

    pub fn file(&self, id: FileId) -> &File {
        &self.files[id.0 as usize]
    }

    /// The entry file, and each that is reached from it by `use`.
    pub fn used_modules(&self) -> Vec<ModuleId> {
        let own = self.modules.own_ids().map(ModuleId);
        let used = own.clone().flat_map(|user| self.module(user).scope.modules.values().flatten().copied());
        let used: foldhash::HashSet<ModuleId> = used.collect();
        own.filter(|module| *module == self.entry || used.contains(module)).collect()
    }

    pub fn is_library(&self, module: ModuleId) -> bool {
        self.module(module).is_library
    }

    /// A function of the library that the compiler's own code calls.
    pub fn library_function(&self, module: &str, name: &str) -> FunctionId {
        let module = self.global().modules.get(module).copied().flatten();
        match module.and_then(|module| self.module(module).scope.items.get(name)) {
            Some(Item::Function(id)) => *id,
            _ => panic!("the library has no function {name}"),
        }
    }

    /// The methods of that name that a type might have, those for it alone first.
    pub fn methods(&self, ty: &Ty, name: &SmolStr) -> Vec<Method> {
        let key = TypeKey::of(ty);
        let keys = [Some(key), (key != TypeKey::Any).then_some(TypeKey::Any)].into_iter().flatten();
        keys.flat_map(|key| self.layers().filter_map(move |layer| layer.methods.get(&(key, name.clone()))))
            .flatten()
            .copied()
            .collect()
    }

    /// Every method filed for that type, for suggestions.
    pub fn all_methods(&self, ty: &Ty) -> impl Iterator<Item = Method> {
        let key = TypeKey::of(ty);
        let all = self.layers().flat_map(|layer| &layer.methods);
        all.filter(move |((filed, _), _)| *filed == key || *filed == TypeKey::Any).flat_map(|(_, found)| found).copied()
    }

    pub fn impls_of(&self, of_trait: TraitId, key: TypeKey) -> impl Iterator<Item = ImplId> {
        self.layers().filter_map(move |layer| layer.trait_impls.get(&(of_trait, key))).flatten().copied()
    }

    fn layers(&self) -> impl Iterator<Item = &Program> {
        std::iter::once(self).chain(self.base)
    }

    /// The types of one variant's fields. A tuple has one variant, as a struct has.
    pub fn field_types(&self, ty: &Ty, variant: u32) -> Vec<Ty> {
        match ty.data_id() {
            Some(id) => self.data(id).variants[variant as usize].iter().map(|field| field.ty.with(ty.args())).collect(),
            None => ty.args().to_vec(),
        }
    }

    pub fn field_type(&self, ty: &Ty, variant: u32, position: u32) -> Ty {
        match ty.data_id() {
            Some(id) => self.data(id).variants[variant as usize][position as usize].ty.with(ty.args()),
            None => ty.args()[position as usize].clone(),
        }
    }

    /// What a function's callers in other instances get: its result, or a `Result` of that and its throw.
    pub fn reply_type(&self, def: &Function) -> Ty {
        let result = if def.result == Ty::Never { Ty::unit() } else { def.result.clone() };
        def.effects.throws.first().map_or(result.clone(), |error| Ty::data(self.known.result, [result, error.clone()]))
    }

    pub fn variant_count(&self, ty: &Ty) -> u32 {
        ty.data_id().map_or(1, |id| self.data(id).variants.len() as u32)
    }

    pub fn is_sum(&self, ty: &Ty) -> bool {
        ty.data_id().is_some_and(|id| !self.data(id).ast.is_struct)
    }
}
