//! What a component has by its WIT types alone: the exports of one from another language, and typed imports.

use hanki_abi::component::Surface;
use hanki_abi::{Signature, Unexported, wit};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use wasmparser::BinaryReaderError;
use wasmtime::component::Component;

use super::Function;

/// About what a part of a shape takes in memory.
const PART_BYTES: usize = 96;

/// The imports that are not built in, and with no manifest, the exports.
#[derive(Clone, Default)]
pub(super) struct Typed(pub Surface);

impl Typed {
    pub fn of(component: &[u8], has_manifest: bool) -> Result<Typed, BinaryReaderError> {
        let mut surface = Surface::of_component(component, has_manifest)?;
        surface.imports.retain(|item| !wit::is_built_in(&item.name));
        surface.exports.retain(|_| !has_manifest);
        Ok(Typed(surface))
    }

    pub fn size(&self) -> usize {
        self.0.parts * PART_BYTES
    }

    pub fn exports(&self, component: &Component) -> (Vec<Function>, Vec<Unexported>) {
        let (mut functions, mut unexported) = (Vec::new(), Vec::new());
        for (item, function, name) in self.0.callable() {
            let index = component.get_export_index(None, &*item.name);
            let typed =
                if item.is_function { index } else { component.get_export_index(index.as_ref(), &*function.name) };
            match function.signature.clone() {
                Ok(signature) => {
                    let (signature, odd_type) = (Signature { name, ..signature }, function.odd_type.clone());
                    functions.push(Function { signature, typed, direct: None, entry: None, actor: None, odd_type })
                }
                Err(reason) => unexported.push(Unexported { name, reason }),
            }
        }
        (functions, unexported)
    }
}

/// As JSON, since shapes leave out their empty fields and the cache's own encoding cannot.
impl Serialize for Typed {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        serde_json::to_string(&self.0).map_err(ser::Error::custom)?.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Typed {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Typed, D::Error> {
        let mut json = serde_json::Deserializer::from_str(<&str>::deserialize(from)?);
        // This build wrote it, from shapes of bounded depth.
        json.disable_recursion_limit();
        Surface::deserialize(&mut json).map(Typed).map_err(de::Error::custom)
    }
}
