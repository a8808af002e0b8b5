//! The tree of a program's modules, and the names in each.

use hanki_abi::{Binding, Picture};

use crate::diagnostic::{Diagnostics, Problem};
use crate::resolve::names::suggest;
use crate::resolve::program::{Item, ModuleId, Program};
use crate::source::NoSources;
use crate::syntax::ast;

/// The entry file comes first, then what it uses, then the standard modules that those do not hide.
pub struct Directory(Vec<Scope>);

pub struct Scope {
    /// As code calls it; or as `use` writes it, where two files have one name.
    pub name: String,
    pub path: String,
    /// Its constants and functions, sorted.
    pub bindings: Vec<String>,
    /// Its types, each with its variants or fields, and its methods or handlers.
    pub types: Vec<(String, Vec<String>)>,
    /// What can be replaced, each with any reason why running code could not call the replacement.
    replaceable: Vec<(String, Option<String>)>,
    /// The name and the path of each file that it uses.
    uses: Vec<(String, String)>,
    /// The ways that `use` writes it.
    written: Vec<String>,
}

impl Directory {
    pub fn of(picture: &Picture) -> Result<Directory, Diagnostics> {
        crate::on_large_stack(|| {
            let mut problems = Vec::new();
            let program = super::resolved(picture, &NoSources, &mut problems);
            if problems.iter().any(Problem::is_error) {
                return Err(Diagnostics::locate(problems, &program.files));
            }
            let standard = program.global().modules.values().flatten().copied();
            let mut standard: Vec<ModuleId> = standard.filter(|module| program.has_public_functions(*module)).collect();
            standard.sort_unstable();
            let own = program.used_modules();
            let mut scopes: Vec<Scope> = own.iter().map(|module| Scope::of(&program, *module, &own)).collect();
            for at in 1..scopes.len() {
                if scopes[..at].iter().any(|earlier| earlier.name == scopes[at].name) {
                    scopes[at].name = scopes[at].path.trim_end_matches(".hk").replace('/', ".");
                }
            }
            scopes.extend(standard.into_iter().map(|module| Scope::of(&program, module, &[])));
            Ok(Directory(scopes))
        })
    }

    /// Sorted.
    pub fn names(&self) -> Vec<String> {
        let names: std::collections::BTreeSet<&String> = self.0.iter().map(|scope| &scope.name).collect();
        names.into_iter().cloned().collect()
    }

    /// The error, here and below, says what is unknown and suggests the nearest.
    pub fn named(&self, name: &str) -> Result<&Scope, String> {
        let by_use = || self.0.iter().find(|scope| scope.written.iter().any(|written| written == name));
        let found = self.0.iter().find(|scope| scope.name == name).or_else(by_use);
        found.ok_or_else(|| {
            unknown(format!("there is no module `{name:.200}`"), name, self.0.iter().map(|scope| &*scope.name))
        })
    }

    /// An empty path is the entry file's.
    pub fn at(&self, path: &str) -> Result<&Scope, String> {
        let found = self.0.iter().find(|scope| path.is_empty() || scope.path == path);
        found.ok_or_else(|| format!("the file {path:.200} is no module of this program"))
    }

    /// What `name`, `module.name` or `Type.method` is in that scope, and any reason why running code could not call its
    /// replacement, which completes "because …".
    pub fn binding<'a>(&'a self, scope: &'a Scope, name: &str) -> Result<(Binding, Option<&'a str>), String> {
        let elsewhere = name.split_once('.').and_then(|(module, rest)| {
            let used = scope.uses.iter().find(|(used, _)| used == module);
            Some((used.map_or_else(|| self.named(module), |(_, path)| self.at(path)).ok()?, rest))
        });
        let (scope, name) = elsewhere.unwrap_or((scope, name));
        match scope.replaceable.iter().find(|(own, _)| own == name) {
            Some((_, reason)) => Ok((Binding { module: scope.path.clone(), name: name.into() }, reason.as_deref())),
            None => {
                let message = format!("`{}` has no constant or function `{name:.200}`", scope.name);
                Err(unknown(message, name, scope.replaceable.iter().map(|(own, _)| &**own)))
            }
        }
    }
}

fn unknown<'a>(message: String, name: &str, others: impl Iterator<Item = &'a str>) -> String {
    let nearest = (!name.is_empty()).then(|| suggest(name, others)).flatten();
    nearest.map_or(message.clone(), |nearest| format!("{message}; {nearest}"))
}

impl Scope {
    fn of(program: &Program, module: ModuleId, users: &[ModuleId]) -> Scope {
        let of = program.module(module);
        let replaceable: Vec<(String, Option<String>)> =
            program.bindings(module).into_iter().map(|(name, id)| (name, program.why_not_by_value(id))).collect();
        let types = of.scope.items.iter().filter_map(|(name, item)| {
            let Item::Data(id) = item else { return None };
            let methods = replaceable.iter().filter_map(|(own, _)| own.strip_prefix(&**name)?.strip_prefix('.'));
            let members = program.data(*id).positions.keys().map(|member| &**member).chain(methods).map(String::from);
            (!of.is_library).then(|| (name.to_string(), members.collect()))
        });
        let written = users.iter().map(|user| program.module(*user)).flat_map(|user| {
            user.ast.items.iter().filter_map(move |item| {
                let ast::Item::Use(parts) = item else { return None };
                let is_it = user.scope.modules.get(&parts.last()?.text) == Some(&Some(module));
                is_it.then(|| parts.iter().map(|part| &*part.text).collect::<Vec<_>>().join("."))
            })
        });
        let uses = of
            .scope
            .modules
            .iter()
            .filter_map(|(name, used)| Some((name.to_string(), program.path_of((*used)?).into())));
        Scope {
            name: of.name.to_string(),
            path: program.path_of(module).into(),
            bindings: replaceable.iter().map(|(name, _)| name).filter(|name| !name.contains('.')).cloned().collect(),
            types: types.collect(),
            uses: uses.collect(),
            written: written.collect(),
            replaceable,
        }
    }
}
