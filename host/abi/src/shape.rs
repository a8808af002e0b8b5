//! The structure of a value that can pass between instances.

use serde::{Deserialize, Serialize};

/// A type that can be in a module interface: plain data that is not recursive.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    Unit,
    Bool,
    Integer(Integer),
    F32,
    F64,
    String,
    Bytes,
    List(Box<Shape>),
    Set(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
    Option(Box<Shape>),
    Result(Box<Shape>, Box<Shape>),
    Tuple(Vec<Shape>),
    Struct { name: String, fields: Vec<Field> },
    Sum { name: String, variants: Vec<Variant> },
}

impl Shape {
    /// How deep a shape may nest.
    pub const MAX_DEPTH: usize = 24;
    /// How many parts a shape may have, counting a type each time that it is used.
    pub const MAX_PARTS: usize = 10_000;

    /// That of a struct or a sum type.
    pub fn name(&self) -> Option<&str> {
        if let Shape::Struct { name, .. } | Shape::Sum { name, .. } = self { Some(name) } else { None }
    }

    /// The shapes directly inside this one.
    pub fn parts(&self) -> Box<dyn Iterator<Item = &Shape> + '_> {
        match self {
            Shape::List(inner) | Shape::Set(inner) | Shape::Option(inner) => Box::new([&**inner].into_iter()),
            Shape::Map(first, second) | Shape::Result(first, second) => Box::new([&**first, &**second].into_iter()),
            Shape::Tuple(parts) => Box::new(parts.iter()),
            Shape::Struct { fields, .. } => Box::new(fields.iter().map(|field| &field.shape)),
            Shape::Sum { variants, .. } => Box::new(variants.iter().flat_map(|variant| &variant.payload)),
            _ => Box::new(std::iter::empty()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub shape: Shape,
    /// The name given by `@json("…")`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_name: Option<String>,
    /// In a manifest, the wire entry that takes nothing and replies with this field's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_entry: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Variant {
    pub name: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub payload: Vec<Shape>,
    /// The name given by `@json("…")`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub json_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Integer {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
}

impl Integer {
    pub const ALL: [Integer; 8] =
        [Self::I8, Self::I16, Self::I32, Self::I64, Self::U8, Self::U16, Self::U32, Self::U64];

    pub fn bits(self) -> u32 {
        match self {
            Self::I8 | Self::U8 => 8,
            Self::I16 | Self::U16 => 16,
            Self::I32 | Self::U32 => 32,
            Self::I64 | Self::U64 => 64,
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn lowest(self) -> i128 {
        if self.is_signed() { -(1 << (self.bits() - 1)) } else { 0 }
    }

    pub fn highest(self) -> i128 {
        (1 << (self.bits() - u32::from(self.is_signed()))) - 1
    }

    /// The name that Hanki source usually has for it.
    pub fn name(self) -> &'static str {
        ["i8", "i16", "i32", "int", "u8", "u16", "u32", "u64"][self as usize]
    }
}
