//! Finding items by name, as one module sees them.

use hanki_abi::Integer;

use super::program::{DataId, Item, ModuleId, Program, Role};
use super::types::Ty;
use crate::diagnostic::{Code, Problem};
use crate::syntax::ast::Name;

/// How many names are weighed for one suggestion, so that many errors in a large program stay cheap.
const MOST_CANDIDATES: usize = 2_000;

pub(crate) fn primitive(name: &str) -> Option<Ty> {
    Some(match name {
        "bool" => Ty::Bool,
        "i64" => Ty::INT,
        "f32" => Ty::F32,
        "f64" | "float" => Ty::F64,
        "Never" => Ty::Never,
        _ => Ty::Int(Integer::ALL.into_iter().find(|integer| integer.name() == name)?),
    })
}

/// "did you mean …?", if one of the candidates is close.
pub(crate) fn suggest<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let plain = |name: &str| name.trim_end_matches('!').replace('_', "").to_lowercase();
    let (bare, most) = (plain(wanted), wanted.len().div_ceil(3).min(wanted.len() - 1));
    let near = |name: &&str| *name != wanted && wanted.len() < 64 && name.len().abs_diff(wanted.len()) <= most + 3;
    let scored = candidates
        .into_iter()
        .filter(near)
        .take(MOST_CANDIDATES)
        .map(|name| (strsim::osa_distance(&bare, &plain(name)), strsim::osa_distance(wanted, name), name));
    let (_, _, best) = scored.filter(|(distance, ..)| *distance <= most).min()?;
    Some(match best.strip_suffix('!') {
        Some(stem) if stem == wanted => format!("write `{best}`: the name of an action ends in `!`"),
        _ => format!("did you mean `{best}`?"),
    })
}

impl Program {
    /// An item that needs no module name.
    pub fn item(&self, from: ModuleId, name: &str) -> Option<Item> {
        let global = || self.global().items.get(name).filter(|item| self.is_visible(**item, from));
        self.module(from).scope.items.get(name).or_else(global).copied()
    }

    /// `Some(None)` for a module that is used but could not be read.
    pub fn module_named(&self, from: ModuleId, name: &str) -> Option<Option<ModuleId>> {
        let is_visible = |module: &ModuleId| self.is_library(from) || self.has_public_functions(*module);
        let global = || self.global().modules.get(name).filter(|module| module.as_ref().is_some_and(is_visible));
        self.module(from).scope.modules.get(name).or_else(global).copied()
    }

    pub fn has_public_functions(&self, module: ModuleId) -> bool {
        let module = self.module(module);
        module.name != "prelude"
            && module.scope.items.values().any(|item| matches!(item, Item::Function(_)) && self.is_public(*item))
    }

    /// `module.name`. The problem is none when an earlier error explains it.
    pub fn item_of(&self, from: ModuleId, module: ModuleId, name: &Name) -> Result<Item, Option<Problem>> {
        let of = self.module(module);
        match of.scope.items.get(&name.text) {
            Some(item) if self.is_visible(*item, from) => Ok(*item),
            Some(_) if !of.is_library => {
                let problem =
                    Problem::new(Code::Private, name.span, format!("`{}` is private to `{}`", name.text, of.name));
                Err(Some(problem.help("mark it `pub` there")))
            }
            _ if of.ast.may_have_lost(&name.text) => Err(None),
            _ => {
                let visible = of.scope.items.iter().filter(|(_, item)| self.is_visible(**item, from));
                let help = suggest(&name.text, visible.map(|(name, _)| name.as_str()));
                let is_method = self
                    .methods(&Ty::F64, &name.text)
                    .iter()
                    .any(|method| self.is_public(Item::Function(method.function)));
                let help = help
                    .filter(|_| !is_method)
                    .or_else(|| is_method.then(|| format!("it is a method: `x.{}(…)`", name.text)));
                let message = format!("the module `{}` has no `{}`", of.name, name.text);
                Err(Some(Problem::new(Code::UnknownMember, name.span, message).help_if(help)))
            }
        }
    }

    /// The sum types with a variant of that name: the file's own, or else the standard ones.
    pub fn variant_owners(&self, from: ModuleId, name: &str) -> Vec<DataId> {
        match self.module(from).scope.variants.get(name) {
            Some(own) => own.clone(),
            None => {
                let standard = self.global().variants.get(name).into_iter().flatten().copied();
                standard.filter(|id| self.is_visible(Item::Data(*id), from)).collect()
            }
        }
    }

    /// Every item and module that needs no module name, for suggestions.
    pub fn names_in_scope(&self, from: ModuleId) -> impl Iterator<Item = (&str, Option<Item>)> {
        let scopes = [&self.module(from).scope, self.global()];
        let items =
            scopes.into_iter().flat_map(|scope| &scope.items).filter(move |(_, item)| self.is_visible(**item, from));
        let modules = scopes.into_iter().flat_map(|scope| scope.modules.keys());
        let modules = modules.filter(move |name| self.module_named(from, name).is_some());
        items.map(|(name, item)| (name.as_str(), Some(*item))).chain(modules.map(|name| (name.as_str(), None)))
    }

    pub fn is_visible(&self, item: Item, from: ModuleId) -> bool {
        let home = self.home(item);
        home == from || self.is_public(item) || self.is_library(home) && self.is_library(from)
    }

    pub fn is_public(&self, item: Item) -> bool {
        match item {
            Item::Function(id) if let Some(deferred) = self.deferred(id) => deferred.is_public,
            Item::Function(id) => {
                let function = self.function(id);
                match function.role {
                    Role::Method(_) if !self.is_library(function.module) => true,
                    Role::TraitMethod(of) if self.is_library(function.module) => self.is_public(Item::Trait(of)),
                    Role::TraitMethod(_) | Role::ModuleMethod(..) | Role::ExternMethod(..) => true,
                    _ => function.ast.head.public,
                }
            }
            Item::Data(id) => self.data(id).ast.head.public,
            Item::Trait(id) => self.trait_def(id).ast.head.public,
        }
    }

    fn home(&self, item: Item) -> ModuleId {
        match item {
            Item::Function(id) => {
                self.deferred(id).map_or_else(|| self.function(id).module, |deferred| deferred.module)
            }
            Item::Data(id) => self.data(id).module,
            Item::Trait(id) => self.trait_def(id).module,
        }
    }
}
