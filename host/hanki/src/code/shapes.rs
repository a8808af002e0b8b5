//! The signatures of a component from another language, worked out from its WIT types.

use hanki_abi::{Effects, Field, Integer, Param, Shape, Signature, Unexported, Variant, wit};
use heck::ToUpperCamelCase;
use wasmtime::component::types::{ComponentFunc, ComponentItem, Enum};
use wasmtime::component::{Component, Type};

use super::Function;

/// How many parts the types of all of a component's exports may have. Types can share parts, and shapes cannot.
const MOST_PARTS: usize = 1_000_000;

/// Its functions, those of its exported interfaces included. Where two have one name, the later is `interface.name`.
pub(super) fn exports(component: &Component) -> (Vec<Function>, Vec<Unexported>) {
    let (component_type, engine) = (component.component_type(), component.engine());
    let (mut found, mut nested) = (Vec::new(), Vec::new());
    for (name, item) in component_type.exports(engine).filter(|(name, _)| !name.starts_with("hanki:plugin/snapshots@"))
    {
        let index = component.get_export_index(None, name);
        match item.ty {
            ComponentItem::ComponentFunc(function) => found.push((String::new(), name.to_owned(), function, index)),
            ComponentItem::ComponentInstance(instance) => {
                let interface = wit::short_name(name);
                for (member, item) in instance.exports(engine).filter(|(member, _)| !member.starts_with('[')) {
                    if let ComponentItem::ComponentFunc(function) = item.ty {
                        let index = component.get_export_index(index.as_ref(), member);
                        nested.push((format!("{interface}."), member.to_owned(), function, index));
                    }
                }
            }
            _ => {}
        }
    }
    let (mut functions, mut unexported, mut names) = (Vec::new(), Vec::new(), std::collections::HashSet::new());
    let mut parts = MOST_PARTS;
    for (interface, name, function, typed) in found.into_iter().chain(nested) {
        let name = if names.insert(name.clone()) { name } else { interface + &name };
        match signature(&name, &function, &mut parts) {
            Ok((signature, odd_type)) => {
                functions.push(Function { signature, typed, direct: None, entry: None, actor: None, odd_type })
            }
            Err(reason) => unexported.push(Unexported { name: snake_name(&name), reason }),
        }
    }
    (functions, unexported)
}

/// A function's signature, and a type in it that only JSON can stand in for. `parts` is what is left to spend on types.
pub(crate) fn signature(
    name: &str,
    function: &ComponentFunc,
    parts: &mut usize,
) -> Result<(Signature, Option<&'static str>), String> {
    let mut walk = Walk { parts, odd_type: None };
    let params = function.params().map(|(name, ty)| Ok(Param { name: snake_name(name), shape: walk.shape(&ty, 0)? }));
    let params = params.collect::<Result<_, String>>()?;
    let (result, throws) = match walk.optional(function.results().next(), 0)? {
        Shape::Result(ok, error) => (*ok, Some(*error)),
        other => (other, None),
    };
    Ok((Signature { name: snake_name(name), params, result, throws, effects: Effects::NONE }, walk.odd_type))
}

/// Whether this is how WIT spells `()`, which it has no type for.
pub(crate) fn is_unit_enum(cases: &Enum) -> bool {
    cases.names().eq(["unit"])
}

/// `NotFound` for `not-found`, unless that would lose where a word ends.
pub(crate) fn camel_name(name: &str) -> String {
    Some(name.to_upper_camel_case()).filter(|camel| wit::name(camel) == wit::name(name)).unwrap_or_else(|| name.into())
}

fn snake_name(name: &str) -> String {
    name.replace('-', "_")
}

struct Walk<'a> {
    parts: &'a mut usize,
    odd_type: Option<&'static str>,
}

impl Walk<'_> {
    fn shape(&mut self, ty: &Type, depth: usize) -> Result<Shape, String> {
        self.spend(1)?;
        if depth > Shape::MAX_DEPTH {
            return Err(format!("it has a type nested more than {} deep", Shape::MAX_DEPTH));
        }
        let depth = depth + 1;
        Ok(match ty {
            Type::Bool => Shape::Bool,
            Type::S8 => Shape::Integer(Integer::I8),
            Type::S16 => Shape::Integer(Integer::I16),
            Type::S32 => Shape::Integer(Integer::I32),
            Type::S64 => Shape::Integer(Integer::I64),
            Type::U8 => Shape::Integer(Integer::U8),
            Type::U16 => Shape::Integer(Integer::U16),
            Type::U32 => Shape::Integer(Integer::U32),
            Type::U64 => Shape::Integer(Integer::U64),
            Type::Float32 => Shape::F32,
            Type::Float64 => Shape::F64,
            Type::String => Shape::String,
            Type::Char => {
                self.odd_type = Some("char");
                Shape::String
            }
            Type::List(list) if list.ty() == Type::U8 => Shape::Bytes,
            Type::List(list) => Shape::List(Box::new(self.shape(&list.ty(), depth)?)),
            Type::Option(option) => Shape::Option(Box::new(self.shape(&option.ty(), depth)?)),
            Type::Result(result) => Shape::Result(
                Box::new(self.optional(result.ok(), depth)?),
                Box::new(self.optional(result.err(), depth)?),
            ),
            Type::Tuple(tuple) => {
                Shape::Tuple(tuple.types().map(|part| self.shape(&part, depth)).collect::<Result<_, _>>()?)
            }
            Type::Record(record) => {
                let fields = record.fields().map(|field| {
                    self.spend(field.name.len() / 16)?;
                    let shape = self.shape(&field.ty, depth)?;
                    Ok(Field { name: snake_name(field.name), shape, json_name: None, default_entry: None })
                });
                Shape::Struct { name: "record".into(), fields: fields.collect::<Result<_, String>>()? }
            }
            Type::Variant(variant) => self.sum("variant", variant.cases().map(|case| (case.name, case.ty)), depth)?,
            Type::Enum(cases) if is_unit_enum(cases) => Shape::Unit,
            Type::Enum(cases) => self.sum("enum", cases.names().map(|name| (name, None)), depth)?,
            Type::Flags(flags) => {
                self.odd_type = Some("flags");
                Shape::Set(Box::new(self.sum("flag", flags.names().map(|name| (name, None)), depth)?))
            }
            _ => return Err("it has a resource, a stream or another type that is not plain data".into()),
        })
    }

    fn optional(&mut self, ty: Option<Type>, depth: usize) -> Result<Shape, String> {
        ty.map_or(Ok(Shape::Unit), |ty| self.shape(&ty, depth))
    }

    fn sum<'n>(
        &mut self,
        name: &str,
        cases: impl Iterator<Item = (&'n str, Option<Type>)>,
        depth: usize,
    ) -> Result<Shape, String> {
        let variants = cases.map(|(name, ty)| {
            self.spend(1 + name.len() / 16)?;
            let payload = ty.map(|ty| self.shape(&ty, depth)).transpose()?.into_iter().collect();
            Ok(Variant { name: camel_name(name), payload, json_name: None })
        });
        Ok(Shape::Sum { name: name.into(), variants: variants.collect::<Result<_, String>>()? })
    }

    fn spend(&mut self, parts: usize) -> Result<(), String> {
        *self.parts = self.parts.checked_sub(parts).ok_or("the component's types are too large")?;
        Ok(())
    }
}
