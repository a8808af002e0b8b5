//! Reflection's ways into the compiler. Only a host that has a compiler refers to them, so a linker can leave them out.

use std::path::PathBuf;

use hanki_abi::Picture;
use hanki_abi::actor::Layout;
use hanki_compiler::hack::{self, Asked, Directory, Probe, Variable};
use hanki_compiler::{Diagnostics, NoSources, Sources, Target};

use super::Refusal;
use crate::code::{self, Wanted};
use crate::origin::{Input, Manner};
use crate::owner::Owner;
use crate::{Compiled, Host};

pub(crate) struct Tools {
    pub(super) directory: fn(&Picture) -> Result<Directory, Diagnostics>,
    pub(super) revise: Revise,
    pub(super) probe: Ask,
}

/// With nothing wanted, it builds the replacements alone.
type Revise = fn(&Host, &Picture, &Others, Option<&Wanted>) -> Result<Vec<u8>, Refusal>;
type Ask = fn(&Host, &Picture, &Others, &Question) -> Result<(Built, Vec<u8>), Refusal>;

/// Where new text finds what it uses or requires besides, if that is anywhere.
pub(crate) struct Others(Option<(Input, Vec<PathBuf>)>);

/// A [`Probe`] that can go to another thread.
pub(crate) struct Question {
    module: String,
    source: String,
    actor: Option<usize>,
    layout: Option<Layout>,
    line: Option<(Vec<Variable>, u64)>,
}

/// A [`hack::Probed`] that has been built.
pub(crate) struct Built {
    pub entry: u32,
    pub restore: Option<u32>,
    pub inputs: Vec<u64>,
    pub variables: Vec<Variable>,
    pub has_text: bool,
    /// The type of a value that has no text form.
    pub textless: Option<String>,
}

impl Tools {
    pub const HANKI: Tools = Tools { directory: Directory::of, revise, probe };
}

fn revise(host: &Host, picture: &Picture, others: &Others, wanted: Option<&Wanted>) -> Result<Vec<u8>, Refusal> {
    let checked = others.with(host, |sources| hack::revise(picture, sources)).map_err(Refusal::Rejected)?;
    let target = wanted.map_or(Target::Replacements, |wanted| code::target(&checked, wanted));
    Ok(checked.build(&code::options(host, target, Some(picture.mode))).map_err(Refusal::Rejected)?.component)
}

fn probe(host: &Host, picture: &Picture, others: &Others, question: &Question) -> Result<(Built, Vec<u8>), Refusal> {
    let probed = question.check(host, picture, others)?;
    let options = code::options(host, Target::Probe, Some(picture.mode));
    let wasm = probed.checked.build(&options).map_err(Refusal::Rejected)?.component;
    let hack::Probed { entry, restore, inputs, variables, has_text, is_textless, type_name, .. } = probed;
    Ok((Built { entry, restore, inputs, variables, has_text, textless: is_textless.then_some(type_name) }, wasm))
}

impl Question {
    pub(super) fn new(module: String, source: &str, actor: Option<usize>, asked: Asked) -> Question {
        let layout = if let Asked::Value(layout) = asked { Some(layout.clone()) } else { None };
        let line = if let Asked::Line(variables, next) = asked { Some((variables.into(), next)) } else { None };
        Question { module, source: source.into(), actor, layout, line }
    }

    pub(super) fn check(&self, host: &Host, picture: &Picture, others: &Others) -> Result<hack::Probed, Refusal> {
        let line = self.line.as_ref().map(|(variables, next)| Asked::Line(variables, *next));
        let asked = self.layout.as_ref().map(Asked::Value).or(line).unwrap_or(Asked::Text);
        let probe = Probe { module: &self.module, source: &self.source, actor: self.actor, asked };
        others.with(host, |sources| probe.check(picture, sources)).map_err(Refusal::Rejected)
    }
}

impl Others {
    pub(super) fn with<R>(&self, host: &Host, work: impl FnOnce(&dyn Sources) -> R) -> R {
        match &self.0 {
            Some((input, lib_paths)) => work(&code::tree(host, input, lib_paths)),
            None => work(&NoSources),
        }
    }
}

impl Compiled {
    /// What its own source could have used or required. A built file was never read for that, so it gets nothing new.
    pub(super) fn sources(&self, owner: &Owner) -> Others {
        let (name, bytes, directory) = (self.name().into(), Vec::new(), self.directory.clone());
        let (within, manner) = (self.file.as_ref().and_then(|file| file.within.clone()), Manner::of(owner));
        let input = Input { name, bytes, path: None, directory, within, manner };
        Others(owner.terms.hackable.map(|_| (input, owner.terms.lib_paths.clone())))
    }
}
