//! Whether a plugin fits a WIT world, by the rule of a host whose interface came from that world.

use std::collections::HashMap;

use super::{Requirements, is_built_in, name};
use crate::component::{Surface, camel_name};
use crate::{Effects, Interface, Manifest, Method, Sections, Signature};

/// A function's name, and what is wrong with it.
type Mismatch = (String, String);

impl Requirements {
    /// Each export of the world that the module does not serve, and each `extern` method that the world does not offer.
    pub fn mismatches(&self, manifest: &Manifest) -> Vec<Mismatch> {
        let exports = manifest.exports.iter().map(|export| (name(&export.signature.name), Ok(&export.signature)));
        let hidden = manifest.unexported.iter().map(|hidden| (name(&hidden.name), Err(&*hidden.reason)));
        let of_functions = self.compare(hidden.chain(exports).collect(), &manifest.externs);
        let of_actor = |actor: &crate::actor::Actor| {
            let handlers = actor.handlers.iter().filter_map(|handler| handler.signature.as_ref());
            self.compare(handlers.map(|handler| (name(&handler.name), Ok(handler))).collect(), &manifest.externs)
        };
        let of_actors =
            Vec::from_iter(manifest.actors.iter().filter(|it| it.public).map(|it| (&it.name, of_actor(it))));
        let mut matching = of_actors.iter().filter(|(_, mismatches)| mismatches.is_empty());
        if let ([_, ..], Some((one, _)), Some((other, _))) = (&of_functions[..], matching.next(), matching.next()) {
            let why = format!("both the actor `{one}` and the actor `{other}` match; only one may");
            return vec![(of_functions[0].0.clone(), why)];
        }
        let of_actors = of_actors.into_iter().map(|(_, mismatches)| mismatches);
        std::iter::once(of_functions).chain(of_actors).min_by_key(Vec::len).unwrap_or_default()
    }

    /// As [`mismatches`](Self::mismatches), for a component from any language.
    pub fn mismatches_of_component(&self, component: &[u8]) -> Result<Vec<Mismatch>, wasmparser::BinaryReaderError> {
        if let Some(Ok(manifest)) = Sections::of(component)?.manifest.map(Manifest::from_bytes) {
            return Ok(self.mismatches(&manifest));
        }
        let Surface { imports, exports } = Surface::of_component(component)?;
        let exports = exports.iter().flat_map(|item| &item.functions).rev().map(|function| {
            let signature = function.signature.as_ref().map_err(String::as_str);
            (name(&function.name), function.odd_type.map_or(signature, |_| Err("it has a type that Hanki lacks")))
        });
        let externs = imports.iter().filter(|item| !is_built_in(&item.name)).map(|item| {
            let signatures = item.functions.iter().flat_map(|function| function.signature.clone());
            let own = if item.is_function {
                format!("{}-imports", name(&self.exports.name))
            } else {
                item.short_name().into()
            };
            let methods = signatures.map(|signature| Method { signature, has_default: false });
            Interface { name: camel_name(&own), methods: methods.collect() }
        });
        Ok(self.compare(exports.collect(), &Vec::from_iter(externs)))
    }

    fn compare(&self, exports: HashMap<String, Result<&Signature, &str>>, externs: &[Interface]) -> Vec<Mismatch> {
        let mut mismatches = Vec::new();
        for Method { signature: expected, .. } in &self.exports.methods {
            let outcome = match exports.get(&name(&expected.name)) {
                Some(Ok(found)) => serves(found, expected),
                Some(Err(why)) => Err(format!("expected `{expected}`, found one that cannot be called, because {why}")),
                None => Err(format!("expected `{expected}`, found no `pub` function of that name")),
            };
            mismatches.extend(outcome.err().map(|why| (expected.name.clone(), why)));
        }
        let key = |interface: &Interface, method: &Method| (name(&interface.name), name(&method.signature.name));
        let interfaces = self.imports.iter().flat_map(|(_, interface)| interface);
        let offered: HashMap<_, _> = interfaces
            .flat_map(|of| of.methods.iter().map(move |method| (key(of, method), &method.signature)))
            .collect();
        for (interface, needed) in externs.iter().flat_map(|of| of.methods.iter().map(move |method| (of, method))) {
            let outcome = match offered.get(&key(interface, needed)) {
                Some(found) => serves(found, &needed.signature),
                None => Err(format!("it needs `{}` from its host, and the world has no such import", needed.signature)),
            };
            mismatches.extend(outcome.err().map(|why| (format!("{}.{}", interface.name, needed.signature.name), why)));
        }
        mismatches
    }
}

/// WIT says nothing of effects, so any will do.
fn serves(found: &Signature, expected: &Signature) -> Result<(), String> {
    let found = Signature { effects: Effects::NONE, ..found.clone() };
    expected.served_by(&found).map(drop).map_err(|mismatch| mismatch.to_string())
}
