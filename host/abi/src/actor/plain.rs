//! The layout of plain data.

use super::{Layout, Part};
use crate::Shape;

impl From<&Shape> for Layout {
    fn from(shape: &Shape) -> Layout {
        let mut parts = Vec::new();
        add(shape, &mut parts);
        Layout { parts }
    }
}

/// Gives the position of the shape's own part, which comes before those inside it.
fn add(shape: &Shape, parts: &mut Vec<Part>) -> u32 {
    let position = parts.len();
    parts.push(Part::Bool);
    let inner = shape.parts().map(|part| add(part, parts)).collect();
    parts[position] = Part::of(shape, inner);
    position as u32
}

impl Part {
    /// `inner` has the position of each of [`Shape::parts`].
    pub fn of(shape: &Shape, inner: Vec<u32>) -> Part {
        let sum = |variants: [(&str, &[u32]); 2]| Part::Sum {
            name: shape.to_string(),
            variants: variants.map(|(name, held)| (name.into(), held.into())).into(),
        };
        match shape {
            Shape::Bool => Part::Bool,
            Shape::Integer(integer) => Part::Integer(*integer),
            Shape::F32 => Part::F32,
            Shape::F64 => Part::F64,
            Shape::String => Part::String,
            Shape::Bytes => Part::Bytes,
            Shape::List(_) => Part::List(inner[0]),
            Shape::Set(_) => Part::Set(inner[0]),
            Shape::Map(..) => Part::Map(inner[0], inner[1]),
            Shape::Option(_) => sum([("None", &[]), ("Some", &inner)]),
            Shape::Result(..) => sum([("Ok", &inner[..1]), ("Err", &inner[1..])]),
            Shape::Unit | Shape::Tuple(_) => Part::Tuple(inner),
            Shape::Struct { name, fields } => Part::Struct {
                name: name.clone(),
                fields: fields.iter().map(|field| field.name.clone()).zip(inner).collect(),
            },
            Shape::Sum { name, variants } => {
                let mut inner = inner.into_iter();
                let variants =
                    variants.iter().map(|one| (one.name.clone(), inner.by_ref().take(one.payload.len()).collect()));
                Part::Sum { name: name.clone(), variants: variants.collect() }
            }
        }
    }
}
