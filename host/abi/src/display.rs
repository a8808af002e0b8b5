//! Shapes, signatures and interfaces in Hanki's own syntax.

use std::fmt::{self, Display, Formatter};

use crate::{Interface, Shape, Signature};

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Shape::Unit => f.write_str("()"),
            Shape::Bool => f.write_str("bool"),
            Shape::Integer(integer) => f.write_str(integer.name()),
            Shape::F32 => f.write_str("f32"),
            Shape::F64 => f.write_str("float"),
            Shape::String => f.write_str("string"),
            Shape::Bytes => f.write_str("bytes"),
            Shape::List(element) => write!(f, "List<{element}>"),
            Shape::Set(element) => write!(f, "Set<{element}>"),
            Shape::Map(key, value) => write!(f, "Map<{key}, {value}>"),
            Shape::Option(inner) => write!(f, "Option<{inner}>"),
            Shape::Result(ok, error) => write!(f, "Result<{ok}, {error}>"),
            Shape::Tuple(parts) => write!(f, "({})", commas(parts)),
            Shape::Struct { name, .. } | Shape::Sum { name, .. } => f.write_str(name),
        }
    }
}

/// `def top!(text: string) -> List<Row> [fs, throws FsError]`
impl Display for Signature {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let params = commas(self.params.iter().map(|param| format!("{}: {}", param.name, param.shape)));
        write!(f, "def {}({params})", self.name)?;
        if self.result != Shape::Unit {
            write!(f, " -> {}", self.result)?;
        }
        let throws = self.throws.iter().map(|error| format!("throws {error}"));
        let effects = commas(self.effects.names().map(String::from).chain(throws));
        if effects.is_empty() { Ok(()) } else { write!(f, " [{effects}]") }
    }
}

impl Interface {
    /// The declarations of its types, and then itself after `keyword`, which is `trait` or `extern`.
    pub fn to_hanki(&self, keyword: &str) -> String {
        let mut declarations = Vec::new();
        for signature in self.methods.iter().map(|method| &method.signature) {
            signature.shapes().for_each(|shape| declare(shape, &mut declarations));
        }
        let methods: String = self.methods.iter().map(|method| format!("  {}\n", method.signature)).collect();
        declarations.push(format!("{keyword} {}\n{methods}end\n", self.name));
        declarations.join("\n")
    }
}

impl Shape {
    /// The declaration of each struct and sum type in it, innermost first.
    pub fn declarations(&self) -> Vec<String> {
        let mut declarations = Vec::new();
        declare(self, &mut declarations);
        declarations
    }
}

pub(crate) fn declare(shape: &Shape, declarations: &mut Vec<String>) {
    shape.parts().for_each(|part| declare(part, declarations));
    let json = |name: &Option<String>| name.as_ref().map_or(String::new(), |name| format!("@json({name:?}) "));
    let declaration = match shape {
        Shape::Struct { name, fields } => {
            let fields = fields.iter().map(|f| format!("  {}{}: {}\n", json(&f.json_name), f.name, f.shape));
            format!("pub struct {name}\n{}end\n", fields.collect::<String>())
        }
        Shape::Sum { name, variants } => {
            let variants = variants.iter().map(|variant| match &variant.payload[..] {
                [] => format!("  {}{}\n", json(&variant.json_name), variant.name),
                payload => format!("  {}{}({})\n", json(&variant.json_name), variant.name, commas(payload)),
            });
            format!("pub type {name}\n{}end\n", variants.collect::<String>())
        }
        _ => return,
    };
    if !declarations.contains(&declaration) {
        declarations.push(declaration);
    }
}

pub(crate) fn commas(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use crate::examples::{INT, function, record};
    use crate::{Effects, Shape};

    #[test]
    fn signatures_read_as_in_source() {
        assert_eq!(function("f", [], Shape::Unit).to_string(), "def f()");
        let pair = Shape::Tuple(vec![INT, Shape::F64]);
        let mut save = function("save!", [Shape::Map(Box::new(Shape::String), Box::new(pair))], Shape::Bool);
        (save.effects, save.throws) = (Effects::IO, Some(record("Full", [])));
        assert_eq!(save.to_string(), "def save!(p0: Map<string, (int, float)>) -> bool [io, throws Full]");
    }
}
