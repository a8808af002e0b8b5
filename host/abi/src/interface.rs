//! Traits and function signatures, as they pass between instances.

use serde::{Deserialize, Serialize};

use crate::Shape;

/// A module interface: a trait that a host declares, or an `extern` that a plugin needs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interface {
    pub name: String,
    pub methods: Vec<Method>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Method {
    pub signature: Signature,
    /// A module may leave this method out.
    #[serde(default)]
    pub has_default: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature {
    /// As in the source, `!` included.
    pub name: String,
    pub params: Vec<Param>,
    pub result: Shape,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub throws: Option<Shape>,
    #[serde(default)]
    pub effects: Effects,
}

impl Signature {
    /// What a call answers with: the result, or a `Result` of it and the throw.
    pub fn reply(&self) -> Shape {
        match &self.throws {
            Some(error) => Shape::Result(Box::new(self.result.clone()), Box::new(error.clone())),
            None => self.result.clone(),
        }
    }

    /// The same, as Hanki source could have it: a `Result` is a throw just where its error is a struct or a sum type.
    pub fn as_declared(self) -> Signature {
        let (result, throws) = match self.reply() {
            Shape::Result(ok, error) if error.name().is_some() => (*ok, Some(*error)),
            other => (other, None),
        };
        Signature { result, throws, ..self }
    }

    /// The shapes of its parameters, its result and its throw.
    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.params.iter().map(|param| &param.shape).chain([&self.result]).chain(&self.throws)
    }

    /// Refuses shapes that no compiler writes, on which reading a message could take long or recurse deep.
    pub fn check(&self) -> Result<(), String> {
        fn is_sound(shape: &Shape, depth: usize) -> bool {
            let is_empty = matches!(shape, Shape::Tuple(parts) if parts.is_empty())
                || matches!(shape, Shape::Sum { variants, .. } if variants.is_empty());
            !is_empty && depth <= Shape::MAX_DEPTH + 1 && shape.parts().all(|part| is_sound(part, depth + 1))
        }
        let is_sound = self.shapes().all(|shape| is_sound(shape, 0));
        if is_sound { Ok(()) } else { Err(format!("a type of `{}` is empty or nested too deep", self.name)) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    pub shape: Shape,
}

/// What code may ask of the outside world.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Effects {
    pub io: bool,
    pub fs: bool,
    pub net: bool,
}

impl Effects {
    pub const NONE: Effects = Effects { io: false, fs: false, net: false };
    pub const IO: Effects = Effects { io: true, fs: false, net: false };
    pub const FS: Effects = Effects { io: false, fs: true, net: false };
    pub const NET: Effects = Effects { io: false, fs: false, net: true };
    pub const ALL: Effects = Effects { io: true, fs: true, net: true };

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    pub fn union(self, other: Effects) -> Effects {
        Effects { io: self.io || other.io, fs: self.fs || other.fs, net: self.net || other.net }
    }

    pub fn without(self, other: Effects) -> Effects {
        Effects { io: self.io && !other.io, fs: self.fs && !other.fs, net: self.net && !other.net }
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        [("io", self.io), ("fs", self.fs), ("net", self.net)].into_iter().filter_map(|(name, has)| has.then_some(name))
    }
}
