//! Holds a manifest against the component that carries it. Safety never rests on this: it is for a clear message.

use std::collections::HashMap;

use super::purpose;
use crate::component::Surface;
use crate::{Effects, Fit, Manifest, Shape, Signature};

/// What the manifest says that the component's own imports and exports show to be false.
pub fn lies(component: &[u8], manifest: &Manifest) -> Result<Vec<String>, wasmparser::BinaryReaderError> {
    Ok(compare(manifest, &Surface::of_component(component, true)?))
}

pub(super) fn compare(manifest: &Manifest, surface: &Surface) -> Vec<String> {
    let (declared, mut lies) = (manifest.effects(), Vec::new());
    // The compiler can keep a call into `hanki:plugin` that never runs, so such an import proves nothing.
    for import in surface.imports.iter().filter(|import| !import.name.starts_with("hanki:plugin/")) {
        lies.extend(purpose(import).0.without(declared).names().map(|effect| {
            format!("its manifest hides an effect: nothing in it declares `{effect}`, yet it imports {}", import.name)
        }));
    }
    let functions = surface.exports.iter().filter(|item| item.is_function).flat_map(|item| &item.functions);
    let real: HashMap<_, _> = functions.map(|function| (&function.name, &function.signature)).collect();
    for export in manifest.exports.iter().filter(|export| !export.signature.shapes().any(reads_back_as_unit)) {
        let (Some(typed), claimed) = (&export.typed, &export.signature) else { continue };
        let why = match real.get(typed) {
            None => format!("nothing is exported as `{typed}`"),
            Some(Err(why)) => why.clone(),
            Some(Ok(real)) => match (Signature { effects: Effects::NONE, ..claimed.clone() }).served_by(real) {
                Ok(Fit::Exact) => continue,
                Ok(Fit::NeverThrows) => "the function cannot throw".into(),
                Err(mismatch) => mismatch.difference,
            },
        };
        lies.push(format!("its manifest has a wrong type: it says `{claimed}`, but in the component {why}"));
    }
    lies
}

/// A sum type whose one variant is `Unit` has the WIT form of `()`, so the two cannot be told apart.
fn reads_back_as_unit(shape: &Shape) -> bool {
    matches!(shape, Shape::Sum { variants, .. } if variants.iter().map(|only| crate::wit::name(&only.name)).eq(["unit"]))
        || shape.parts().any(reads_back_as_unit)
}

impl Manifest {
    /// All the effects that its ways in declare. A test may have any.
    pub fn effects(&self) -> Effects {
        let exports = self.exports.iter().map(|export| export.signature.effects);
        let handlers = self.actors.iter().flat_map(|actor| &actor.handlers).map(|handler| handler.effects);
        let runs = self.main.iter().map(|main| main.effects).chain(self.tests.iter().map(|_| Effects::ALL));
        exports.chain(handlers).chain(runs).fold(Effects::NONE, Effects::union)
    }
}
