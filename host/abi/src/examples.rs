//! Short ways for tests to write shapes and signatures.

use crate::{Effects, Field, Integer, Param, Shape, Signature, Variant};

pub const INT: Shape = Shape::Integer(Integer::I64);

pub fn record<const N: usize>(name: &str, fields: [(&str, Shape); N]) -> Shape {
    let fields = fields.map(|(name, shape)| Field { name: name.into(), shape, json_name: None, default_entry: None });
    Shape::Struct { name: name.into(), fields: fields.into() }
}

pub fn sum<const N: usize>(name: &str, variants: [(&str, Vec<Shape>); N]) -> Shape {
    let variants = variants.map(|(name, payload)| Variant { name: name.into(), payload, json_name: None });
    Shape::Sum { name: name.into(), variants: variants.into() }
}

pub fn function<const N: usize>(name: &str, params: [Shape; N], result: Shape) -> Signature {
    let params = params.into_iter().enumerate().map(|(at, shape)| Param { name: format!("p{at}"), shape }).collect();
    Signature { name: name.into(), params, result, throws: None, effects: Effects::NONE }
}
