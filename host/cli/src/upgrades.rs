//! `hanki check --upgrades`: what a reload from one version to another would do, going by their manifests.

mod hook;

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use hanki::abi::actor::{Actor, plan};
use hanki::abi::{Effects, Manifest, Sections};
use hanki::compiler::Purpose;

use crate::options::{Libraries, host};
use crate::source::{checked, is_wasm};
use crate::{Status, complain};

/// Standard output is Hanki: a comment for each finding, and the code to paste. Refusals go to standard error.
pub fn check(libraries: &Libraries, file: &Path, old_file: &Path) -> Result<Status> {
    let (new, old) = (manifest(libraries, file)?, manifest(libraries, old_file)?);
    let (mut notes, mut refusals, mut code) = (Vec::new(), mode_changes(&old, &new), String::new());
    let mut taken = String::from_utf8_lossy(&std::fs::read(file)?).into_owned();
    for was in &old.actors {
        let Some(now) = successor(was, &old, &new) else {
            refusals.push(format!("the actor `{}` is gone, so a reload fails while one is live", was.name));
            continue;
        };
        let name = if was.name == now.name { was.name.clone() } else { format!("{}`, now `{}", was.name, now.name) };
        match plan(&was.state, now) {
            Ok(plan) => notes.push(match plan.migration {
                None => format!("`{name}` keeps its state as it is."),
                Some(at) => {
                    format!("`{name}` keeps its state through `migrate(old: {})`.", now.migrations[at].old.show(0))
                }
            }),
            Err(needed) => {
                let text = hook::write(was, now, &needed.changes, &taken);
                taken += &text;
                code += &text;
                refusals.push(needed.to_string());
            }
        }
        for handler in &was.handlers {
            let kept = now.handlers.iter().find(|kept| kept.name == handler.name);
            if !kept.is_some_and(|kept| kept.takes([&handler.message, &handler.reply])) {
                let (how, name) = (if kept.is_some() { "has changed" } else { "is gone" }, &handler.name);
                notes.push(format!("`{}.{name}` {how}, so a reload fails while it has mail waiting.", was.name));
            }
        }
    }
    if old.actors.is_empty() {
        notes.push(format!("{} has no state to keep.", old_file.display()));
    }
    notes.extend(further_needs(&old, &new));
    let notes = String::from_iter(notes.iter().map(|note| format!("# {}\n", note.replace('\n', " "))));
    write!(io::stdout(), "{}", hanki::printable(&(notes + &code)))?;
    refusals.iter().for_each(|refusal| complain(format_args!("error: {}", hanki::printable(refusal))));
    Ok(if refusals.is_empty() { Status::Success } else { Status::Failed })
}

fn manifest(libraries: &Libraries, file: &Path) -> Result<Manifest> {
    if !is_wasm(file) {
        return Ok(checked(libraries, file, Purpose::Module)?.manifest());
    }
    // Holds it to the limits, and gives the usual errors.
    host()?.plugin::<hanki::Module>().compile(file)?;
    let bytes = std::fs::read(file)?;
    let section = Sections::of(&bytes)?.manifest.with_context(|| {
        format!("{} was not built from Hanki, so it does not say what its state is", file.display())
    })?;
    Ok(Manifest::from_bytes(section)?)
}

/// The actor that takes over. A host finds a module's own by its trait, so that alone may have another name. With no
/// trait here, the handlers that it had stand in for one.
fn successor<'a>(was: &Actor, old: &Manifest, new: &'a Manifest) -> Option<&'a Actor> {
    let shared = |now: &&Actor| was.handlers.iter().filter(|handler| handles(now, &handler.name)).count();
    let is_new = |now: &&Actor| was.public && now.public && old.actors.iter().all(|other| other.name != now.name);
    let renamed = || new.actors.iter().filter(is_new).max_by_key(shared);
    new.actors.iter().find(|now| now.name == was.name).or_else(renamed)
}

fn handles(actor: &Actor, name: &str) -> bool {
    actor.public && actor.handlers.iter().any(|handler| handler.name == name)
}

/// Methods that a function served and an actor now would, or the reverse.
fn mode_changes(old: &Manifest, new: &Manifest) -> Vec<String> {
    let is_handler = |of: &Manifest, name: &str| of.actors.iter().any(|actor| handles(actor, name));
    let moved = |from: &Manifest, to: &Manifest| {
        let is_function = |name: &str| to.exports.iter().any(|export| export.signature.name == name);
        let mut names = from.exports.iter().map(|export| export.signature.name.clone());
        names.find(|name| is_handler(to, name) && !is_handler(from, name) && !is_function(name))
    };
    let changes = [(moved(old, new), "a function", "a handler"), (moved(new, old), "a handler", "a function")];
    Vec::from_iter(changes.into_iter().filter_map(|(name, was, now)| {
        Some(format!("`{}` was {was} and is now {now}; a reload cannot go between functions and an actor", name?))
    }))
}

/// The effects and host functions that `new` asks for and `old` did not.
fn further_needs(old: &Manifest, new: &Manifest) -> Vec<String> {
    let (had, users) =
        (effects(old).fold(Effects::NONE, |all, (_, more)| all.union(more)), Vec::from_iter(effects(new)));
    let wanted = users.iter().fold(Effects::NONE, |all, (_, more)| all.union(*more));
    let mut needs = Vec::from_iter(wanted.without(had).names().map(|effect| {
        let users = users.iter().filter(|(_, effects)| effects.names().any(|name| name == effect));
        let users = Vec::from_iter(users.map(|(name, _)| format!("`{name}`"))).join(", ");
        format!("It now asks for the effect `{effect}`, in {users}.")
    }));
    for interface in &new.externs {
        let before =
            Vec::from_iter(old.externs.iter().filter(|old| old.name == interface.name).flat_map(|old| &old.methods));
        for signature in interface.methods.iter().map(|method| &method.signature) {
            let mut same_name = before.iter().map(|old| &old.signature).filter(|old| old.name == signature.name);
            if !same_name.any(|old| signature.served_by(old).is_ok()) {
                needs.push(format!("It now asks the host for `{signature}` of `extern {}`.", interface.name));
            }
        }
    }
    if needs.is_empty() { vec!["It asks for no more effects or host functions.".into()] } else { needs }
}

fn effects(manifest: &Manifest) -> impl Iterator<Item = (String, Effects)> {
    let functions = manifest.exports.iter().map(|export| (export.signature.name.clone(), export.signature.effects));
    let handlers = manifest.actors.iter().flat_map(|actor| {
        actor.handlers.iter().map(|handler| (format!("{}.{}", actor.name, handler.name), handler.effects))
    });
    functions.chain(handlers).chain(manifest.main.iter().map(|main| ("main!".into(), main.effects)))
}
