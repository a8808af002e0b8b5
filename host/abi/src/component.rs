//! What a component or a WIT world really imports and exports, read from its types and never from a manifest.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};
use wasmparser::component_types::{
    ComponentAnyTypeId, ComponentDefinedType, ComponentDefinedTypeId, ComponentEntityType, ComponentFuncTypeId,
    ComponentValType,
};
use wasmparser::types::Types;
use wasmparser::{BinaryReaderError, Parser, Payload, PrimitiveValType, ValidPayload, Validator, WasmFeatures};

use crate::wit::{camel_name, is_unit, snake_name};
use crate::{Effects, Field, Integer, Param, Shape, Signature, Variant, wit};

/// How many parts all the signatures may have. Types can share parts, and shapes cannot.
const MOST_PARTS: usize = 1_000_000;
/// The same for a component with a manifest, which may list that many.
const MOST_LISTED_PARTS: usize = 4_000_000;
/// Names that a declared type cannot take without hiding one that signatures need.
const STANDARD_TYPES: [&str; 6] = ["List", "Map", "Never", "Option", "Result", "Set"];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Surface {
    pub imports: Vec<Item>,
    pub exports: Vec<Item>,
    /// How many parts its signatures have.
    pub parts: usize,
}

/// An import or an export that is more than a type.
#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    /// As the component has it, such as `wasi:cli/run@0.2.0`.
    pub name: String,
    pub is_function: bool,
    /// The function itself, or those of an interface.
    pub functions: Vec<Function>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Function {
    /// As in WIT.
    pub name: String,
    /// Any `result` that it gives is a throw. The error completes "…, because".
    pub signature: Result<Signature, String>,
    /// A WIT type of its that Hanki does not have, and for which the signature has a stand-in.
    pub odd_type: Option<String>,
}

type Named = Vec<(String, ComponentEntityType)>;

impl Item {
    pub fn short_name(&self) -> &str {
        wit::short_name(&self.name)
    }
}

impl Surface {
    pub fn of_component(bytes: &[u8], has_manifest: bool) -> Result<Surface, BinaryReaderError> {
        let (types, [imports, exports]) = validate(bytes)?;
        let import = |name: &str| Some((name.to_owned(), types.component_item_for_import(name)?.ty));
        let export = |name: &str| Some((name.to_owned(), types.component_item_for_export(name)?.ty));
        let (imports, exports) = (imports.into_iter().filter_map(import), exports.into_iter().filter_map(export));
        Ok(Surface::of(&types, imports.collect(), exports.collect(), has_manifest))
    }

    /// `bytes` are from `wit_component::metadata::encode`, whose first type is a component that exports the world.
    pub(crate) fn of_world(bytes: &[u8]) -> Result<Surface, BinaryReaderError> {
        let (types, _) = validate(bytes)?;
        let world = match types[types.as_ref().component_type_at(0)].exports[0].ty {
            ComponentEntityType::Component(world) => &types[world],
            _ => unreachable!("a world is encoded as a component"),
        };
        let [imports, exports] = [&world.imports, &world.exports]
            .map(|items| items.iter().map(|(name, item)| (name.clone(), item.ty)).collect());
        Ok(Surface::of(&types, imports, exports, false))
    }

    fn of(types: &Types, imports: Named, exports: Named, has_manifest: bool) -> Surface {
        let most = if has_manifest { MOST_LISTED_PARTS } else { MOST_PARTS };
        let taken = STANDARD_TYPES.map(String::from).into();
        let (written, given) = Default::default();
        let mut walk = Walk { types, written, given, taken, parts: most, has_manifest, odd_type: None };
        imports.iter().chain(&exports).for_each(|(name, item)| walk.note_names(name, item));
        // An imported interface becomes an `extern`, which shares its namespace with the types.
        let interfaces = imports.iter().filter(|(_, item)| matches!(item, ComponentEntityType::Instance(_)));
        walk.taken.extend(interfaces.map(|(name, _)| camel_name(wit::short_name(name))));
        let [exports, imports] = [exports, imports]
            .map(|items| items.into_iter().filter_map(|(name, item)| walk.item(name, item)).collect());
        Surface { imports, exports, parts: most - walk.parts }
    }

    /// Each function that a host may call, with its item and the name that it is called by. The world's own come first,
    /// and where two have one name, the later is `interface.name`.
    pub fn callable(&self) -> impl Iterator<Item = (&Item, &Function, String)> {
        let items =
            [true, false].into_iter().flat_map(|own| self.exports.iter().filter(move |it| it.is_function == own));
        let items = items.filter(|item| !item.name.starts_with("hanki:plugin/"));
        let (functions, mut names) =
            (items.flat_map(|it| it.functions.iter().map(move |one| (it, one))), HashSet::new());
        functions.filter(|(_, function)| !function.name.starts_with('[')).map(move |(item, function)| {
            let interface =
                if names.insert(&function.name) { String::new() } else { format!("{}.", item.short_name()) };
            (item, function, snake_name(&(interface + &function.name)))
        })
    }
}

/// Checks all but the bodies of functions, and gives the names of the outermost imports and exports.
fn validate(bytes: &[u8]) -> Result<(Types, [Vec<&str>; 2]), BinaryReaderError> {
    let mut validator = Validator::new_with_features(WasmFeatures::all());
    let (mut depth, mut imports, mut exports) = (0, Vec::new(), Vec::new());
    for payload in Parser::new(0).parse_all(bytes) {
        let payload = payload?;
        match (validator.payload(&payload)?, payload, depth) {
            (ValidPayload::End(types), _, 1) => return Ok((types, [imports, exports])),
            (ValidPayload::End(_), ..) => depth -= 1,
            (_, Payload::Version { .. }, _) => depth += 1,
            (_, Payload::ComponentImportSection(section), 1) => {
                imports.extend(section.into_iter().flatten().map(|import| import.name.name));
            }
            (_, Payload::ComponentExportSection(section), 1) => {
                exports.extend(section.into_iter().flatten().map(|export| export.name.name));
            }
            _ => {}
        }
    }
    unreachable!("the parser ends with an error or with the end of the outermost component")
}

struct Walk<'a> {
    types: &'a Types,
    /// The name under which a type is imported or exported.
    written: HashMap<ComponentDefinedTypeId, String>,
    /// The name in Hanki of each type met so far. No two are the same.
    given: HashMap<ComponentDefinedTypeId, String>,
    taken: HashSet<String>,
    parts: usize,
    /// Then its types may nest deeper, since one level of Hanki can be two of WIT.
    has_manifest: bool,
    odd_type: Option<&'static str>,
}

impl Walk<'_> {
    fn note_names(&mut self, name: &str, item: &ComponentEntityType) {
        match item {
            ComponentEntityType::Type { created: ComponentAnyTypeId::Defined(id), .. } => {
                self.written.entry(self.original(*id)).or_insert_with(|| camel_name(name));
            }
            ComponentEntityType::Instance(id) => {
                self.types[*id].exports.iter().for_each(|(name, member)| self.note_names(name, &member.ty));
            }
            _ => {}
        }
    }

    fn original(&self, id: ComponentDefinedTypeId) -> ComponentDefinedTypeId {
        std::iter::successors(Some(id), |id| self.types.peel_alias(*id)).last().unwrap_or(id)
    }

    fn item(&mut self, name: String, item: ComponentEntityType) -> Option<Item> {
        let functions = match item {
            ComponentEntityType::Type { .. } => return None,
            ComponentEntityType::Func(id) => vec![self.function(&name, id)],
            ComponentEntityType::Instance(id) => {
                let members = self.types[id].exports.iter().filter_map(|(name, member)| match member.ty {
                    ComponentEntityType::Func(id) => Some(self.function(name, id)),
                    _ => None,
                });
                members.collect()
            }
            _ => Vec::new(),
        };
        Some(Item { name, is_function: matches!(item, ComponentEntityType::Func(_)), functions })
    }

    fn function(&mut self, name: &str, id: ComponentFuncTypeId) -> Function {
        let signature = self.signature(name, id);
        Function { name: name.into(), signature, odd_type: self.odd_type.take().map(String::from) }
    }

    fn signature(&mut self, name: &str, id: ComponentFuncTypeId) -> Result<Signature, String> {
        let function = &self.types[id];
        if function.async_ {
            return Err("it is async".into());
        }
        let param = |(name, ty): &(wasmparser::names::KebabString, _)| {
            Ok(Param { name: self.spend_on(snake_name(name))?, shape: self.shape(ty)? })
        };
        let params = function.params.iter().map(param).collect::<Result<_, String>>()?;
        let (result, throws) = match self.optional(&function.result)? {
            Shape::Result(ok, error) => (*ok, Some(*error)),
            other => (other, None),
        };
        let signature = Signature { name: snake_name(name), params, result, throws, effects: Effects::NONE };
        if self.has_manifest { Ok(signature) } else { signature.check().map(|()| signature) }
    }

    fn optional(&mut self, ty: &Option<ComponentValType>) -> Result<Shape, String> {
        ty.as_ref().map_or(Ok(Shape::Unit), |ty| self.shape(ty))
    }

    /// The validator has bounded how deep this recurses.
    fn shape(&mut self, ty: &ComponentValType) -> Result<Shape, String> {
        self.spend(1)?;
        let id = match *ty {
            ComponentValType::Primitive(primitive) => return self.primitive(primitive),
            ComponentValType::Type(id) => id,
        };
        Ok(match &self.types[id] {
            ComponentDefinedType::Primitive(primitive) => self.primitive(*primitive)?,
            ComponentDefinedType::List { element, .. } => match self.shape(element)? {
                Shape::Integer(Integer::U8) => Shape::Bytes,
                element => Shape::List(element.into()),
            },
            ComponentDefinedType::Option { ty, .. } => Shape::Option(self.shape(ty)?.into()),
            ComponentDefinedType::Result { ok, err, .. } => {
                Shape::Result(self.optional(ok)?.into(), self.optional(err)?.into())
            }
            ComponentDefinedType::Tuple(tuple) => {
                Shape::Tuple(tuple.types.iter().map(|part| self.shape(part)).collect::<Result<_, _>>()?)
            }
            ComponentDefinedType::Record(record) => {
                let fields = record.fields.iter().map(|(name, ty)| {
                    let (name, shape) = (self.spend_on(snake_name(name))?, self.shape(ty)?);
                    Ok(Field { name, shape, json_name: None, default_entry: None })
                });
                Shape::Struct { fields: fields.collect::<Result<_, String>>()?, name: self.name(id)? }
            }
            ComponentDefinedType::Variant(variant) => {
                self.sum(id, variant.cases.iter().map(|(name, case)| (name.as_str(), case.ty)))?
            }
            ComponentDefinedType::Enum(cases) if is_unit(cases.iter().map(|case| case.as_str())) => Shape::Unit,
            ComponentDefinedType::Enum(cases) => self.sum(id, cases.iter().map(|name| (name.as_str(), None)))?,
            ComponentDefinedType::Flags(flags) => {
                self.odd_type = Some("flags");
                Shape::Set(self.sum(id, flags.iter().map(|name| (name.as_str(), None)))?.into())
            }
            _ => return Err(NOT_PLAIN.into()),
        })
    }

    fn primitive(&mut self, primitive: PrimitiveValType) -> Result<Shape, String> {
        Ok(match primitive {
            PrimitiveValType::Bool => Shape::Bool,
            PrimitiveValType::S8 => Shape::Integer(Integer::I8),
            PrimitiveValType::S16 => Shape::Integer(Integer::I16),
            PrimitiveValType::S32 => Shape::Integer(Integer::I32),
            PrimitiveValType::S64 => Shape::Integer(Integer::I64),
            PrimitiveValType::U8 => Shape::Integer(Integer::U8),
            PrimitiveValType::U16 => Shape::Integer(Integer::U16),
            PrimitiveValType::U32 => Shape::Integer(Integer::U32),
            PrimitiveValType::U64 => Shape::Integer(Integer::U64),
            PrimitiveValType::F32 => Shape::F32,
            PrimitiveValType::F64 => Shape::F64,
            PrimitiveValType::String => Shape::String,
            PrimitiveValType::Char => {
                self.odd_type = Some("char");
                Shape::String
            }
            PrimitiveValType::ErrorContext => return Err(NOT_PLAIN.into()),
        })
    }

    fn sum<'n>(
        &mut self,
        id: ComponentDefinedTypeId,
        cases: impl Iterator<Item = (&'n str, Option<ComponentValType>)>,
    ) -> Result<Shape, String> {
        let variants = cases.map(|(name, ty)| {
            let payload = match ty.map(|ty| self.shape(&ty)).transpose()? {
                Some(Shape::Tuple(parts)) if parts.len() > 1 => parts,
                other => other.into_iter().collect(),
            };
            Ok(Variant { name: self.spend_on(camel_name(name))?, payload, json_name: None })
        });
        Ok(Shape::Sum { variants: variants.collect::<Result<_, String>>()?, name: self.name(id)? })
    }

    fn name(&mut self, id: ComponentDefinedTypeId) -> Result<String, String> {
        let (id, count) = (self.original(id), self.given.len());
        let name = self.given.entry(id).or_insert_with(|| {
            let base = self.written.get(&id).map_or("Unnamed", String::as_str);
            // A few small numbers read best; after them, the count is almost surely free.
            let numbered = (2..10).chain(count..).map(|number| format!("{base}{number}"));
            let mut names = [base.to_owned()].into_iter().chain(numbered);
            names.find(|name| self.taken.insert(name.clone())).expect("there is no end of numbers")
        });
        let name = name.clone();
        self.spend_on(name)
    }

    fn spend_on(&mut self, name: String) -> Result<String, String> {
        self.spend(1 + name.len() / 16).map(|()| name)
    }

    fn spend(&mut self, parts: usize) -> Result<(), String> {
        self.parts = self.parts.checked_sub(parts).ok_or("the types are too large")?;
        Ok(())
    }
}

const NOT_PLAIN: &str = "it has a resource, a stream or another type that is not plain data";
