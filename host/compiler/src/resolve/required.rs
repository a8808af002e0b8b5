//! Gives each required module a type, and its members types that no source can name.

use std::sync::Arc;

use foldhash::HashMap;
use hanki_abi::{Manifest, Shape};
use smol_str::SmolStr;

use super::program::{Data, DataId, Field, FunctionId, Holds, Item, Module, ModuleId, Program, Role, Scope};
use super::types::{Head, Ty};
use crate::diagnostic::{Code, Problem};
use crate::source::{FileId, Required, Sources, Span};
use crate::syntax::{self, ast};

/// How many paths one program may require.
const MOST_PATHS: usize = 256;

/// One module, as one file requires it.
pub(crate) struct Requirement {
    /// The first way that the file writes it.
    pub path: String,
    pub from: ModuleId,
    pub module: Required,
    /// The type of the `require!` itself.
    pub ty: Ty,
    pub members: HashMap<SmolStr, Member>,
    span: Span,
}

pub(crate) enum Member {
    Function {
        position: u32,
        params: Vec<Ty>,
        result: Ty,
        throws: Option<Ty>,
    },
    /// With the constant that keeps its value once that has been read.
    Constant {
        position: u32,
        kept: FunctionId,
    },
}

/// The variants of a type, each with its name, its name in JSON and its fields.
type Variants = Vec<(String, Option<String>, Vec<(String, Option<String>, Ty)>)>;

/// Reads what that file requires for that module.
pub(super) fn read(
    program: &mut Program,
    from: ModuleId,
    file: FileId,
    sources: &dyn Sources,
    problems: &mut Vec<Problem>,
) {
    for (path, span) in syntax::required::paths(file, &program.file(file).source.text) {
        if program.required_paths.contains_key(&(from, path.clone())) {
            continue;
        } else if program.required_paths.len() == MOST_PATHS {
            let message = format!("a program can require at most {MOST_PATHS} paths");
            return problems.push(Problem::new(Code::TooLarge, span, message));
        }
        let answer = sources.require(&program.file(program.module(from).file).source.path, &path).map_err(|error| {
            problems.push(Problem::new(Code::CannotUse, span, format!("cannot require {path}: {error}")))
        });
        let position = answer.ok().map(|module| {
            let is_same = |old: &Requirement| old.from == from && old.module.identity == module.identity;
            program.requirements.iter().position(is_same).unwrap_or_else(|| {
                let (path, members) = (path.clone(), HashMap::default());
                program.requirements.push(Requirement { path, from, module, ty: Ty::Error, members, span });
                program.requirements.len() - 1
            }) as u32
        });
        program.required_paths.insert((from, path), position);
    }
}

/// Makes the types of what has been read. The program's own must be known by now.
pub(super) fn declare(program: &mut Program) {
    let mut made = HashMap::default();
    let first = program.requirements.partition_point(|requirement| requirement.ty != Ty::Error);
    for position in first..program.requirements.len() {
        let Requirement { path, from, module, span, .. } = &program.requirements[position];
        let (manifest, from, span, name) = (module.manifest.clone(), *from, *span, format!("require!({path:?})"));
        let stem = path.rsplit('/').next().and_then(|file| file.rsplit_once('.')).unwrap_or_default().0.into();
        let (ast, scope) = (Arc::default(), Scope::default());
        let home = program.add_module(Module { name: stem, file: span.file, ast, is_library: false, scope });
        let mut types = Types { program, from, home, span, made: &mut made };
        let members = types.members(&manifest, position as u32);
        types.home = types.program.entry;
        let ty = types.declare(&name, true, vec![(name.clone(), None, Vec::new())], "opaque");
        let requirement = &mut program.requirements[position];
        (requirement.ty, requirement.members) = (ty, members);
    }
    if first < program.requirements.len() {
        program.find_holdings();
    }
}

/// Makes the types of one requirement.
struct Types<'a> {
    program: &'a mut Program,
    from: ModuleId,
    /// A module with nothing in its scope, which gives them its name in messages.
    home: ModuleId,
    span: Span,
    made: &'a mut HashMap<(ModuleId, String, bool, Variants), Ty>,
}

impl Types<'_> {
    fn members(&mut self, manifest: &Manifest, requirement: u32) -> HashMap<SmolStr, Member> {
        let mut members = HashMap::default();
        for (position, export) in (0..).zip(&manifest.exports) {
            let signature = &export.signature;
            let params = signature.params.iter().map(|param| self.ty(&param.shape)).collect();
            let (result, throws) = (self.ty(&signature.result), signature.throws.as_ref().map(|shape| self.ty(shape)));
            members.insert(signature.name.as_str().into(), Member::Function { position, params, result, throws });
        }
        for (position, constant) in (0..).zip(&manifest.constants) {
            let body =
                Some(ast::Expr { kind: ast::ExprKind::RequiredConstant(requirement, position), span: self.span });
            let ast = Arc::new(ast::Function { name: self.name(&constant.name), body, ..ast::Function::default() });
            let ty = self.ty(&constant.shape);
            let kept = self.program.add_value(&ast, self.home, Role::Const, Vec::new(), ty);
            members.insert(constant.name.as_str().into(), Member::Constant { position, kept });
        }
        members
    }

    fn ty(&mut self, shape: &Shape) -> Ty {
        let (known, parts): (_, Vec<Ty>) = (self.program.known, shape.parts().map(|part| self.ty(part)).collect());
        let (name, is_struct, variants) = match shape {
            Shape::Unit => return Ty::unit(),
            Shape::Bool => return Ty::Bool,
            Shape::Integer(integer) => return Ty::Int(*integer),
            Shape::F32 => return Ty::F32,
            Shape::F64 => return Ty::F64,
            Shape::String => return known.string(),
            Shape::Bytes => return known.bytes(),
            Shape::List(_) => return Ty::data(known.list, parts),
            Shape::Set(_) => return Ty::data(known.set, parts),
            Shape::Map(..) => return Ty::data(known.map, parts),
            Shape::Option(_) => return Ty::data(known.option, parts),
            Shape::Result(..) => return Ty::data(known.result, parts),
            Shape::Tuple(_) => return Ty::node(Head::Tuple, parts),
            Shape::Struct { name, fields } => {
                let fields =
                    fields.iter().zip(parts).map(|(field, ty)| (field.name.clone(), field.json_name.clone(), ty));
                (name, true, vec![(name.clone(), None, fields.collect())])
            }
            Shape::Sum { name, variants } => {
                let mut parts = parts.into_iter().map(|ty| (String::new(), None, ty));
                let variants = variants.iter().map(|variant| {
                    (
                        variant.name.clone(),
                        variant.json_name.clone(),
                        parts.by_ref().take(variant.payload.len()).collect(),
                    )
                });
                (name, false, variants.collect())
            }
        };
        let key = (self.from, name.clone(), is_struct, variants);
        if let Some(ty) = self.made.get(&key) {
            return ty.clone();
        }
        let ty = self.namesake(name, shape).unwrap_or_else(|| self.declare(name, is_struct, key.3.clone(), ""));
        self.made.entry(key).or_insert(ty).clone()
    }

    /// A type that the requiring file can name, with that name and structure: `FsError`, or one that both files use.
    fn namesake(&self, name: &str, shape: &Shape) -> Option<Ty> {
        let program = &*self.program;
        let mut used: Vec<ModuleId> = program.module(self.from).scope.modules.values().flatten().copied().collect();
        used.sort_unstable();
        let used = used.into_iter().filter_map(|module| program.module(module).scope.items.get(name).copied());
        let candidates = program.item(self.from, name).into_iter().chain(used.filter(|item| program.is_public(*item)));
        candidates
            .filter_map(|item| if let Item::Data(id) = item { Some(id) } else { None })
            .filter(|id| program.data(*id).generics.is_empty() && program.data(*id).actor.is_none())
            .map(|id| Ty::data(id, []))
            .find(|ty| program.shape(ty).is_ok_and(|own| own.same_structure(shape)))
    }

    fn declare(&mut self, name: &str, is_struct: bool, variants: Variants, attribute: &str) -> Ty {
        let head = |name: &str, argument: Option<&String>| {
            let attribute =
                ast::Attribute { name: self.name(name), arguments: argument.into_iter().cloned().collect() };
            ast::Head { attributes: vec![attribute], ..ast::Head::default() }
        };
        let json = |name: &Option<String>| name.as_ref().map(|name| head("json", Some(name))).unwrap_or_default();
        let written = variants.iter().map(|(name, json_name, fields)| {
            let fields = fields.iter().map(|(name, json_name, _)| ast::Field {
                head: json(json_name),
                name: self.name(name),
                ty: ast::Type { kind: ast::TypeKind::Error, span: self.span },
                default: None,
            });
            ast::Variant { head: json(json_name), name: self.name(name), fields: fields.collect() }
        });
        let (head, name, generics) = (head(attribute, None), self.name(name), Vec::new());
        let ast = ast::Data { head, name, generics, is_struct, variants: written.collect(), damaged: false };
        let names: Vec<&ast::Name> = match is_struct {
            true => ast.variants[0].fields.iter().map(|field| &field.name).collect(),
            false => ast.variants.iter().map(|variant| &variant.name).collect(),
        };
        let fields =
            |fields: Vec<(_, _, Ty)>| fields.into_iter().map(|(_, _, ty)| Field { ty, default: None }).collect();
        let id: DataId = self.program.add_data(Data {
            positions: names.into_iter().map(|name| name.text.clone()).zip(0..).collect(),
            ast: Arc::new(ast),
            module: self.home,
            generics: Vec::new(),
            variants: variants.into_iter().map(|(_, _, own)| fields(own)).collect(),
            holds: Holds::default(),
            actor: None,
        });
        Ty::data(id, [])
    }

    fn name(&self, text: &str) -> ast::Name {
        ast::Name { text: text.into(), span: self.span }
    }
}

impl Program {
    /// The position of the requirement that has this type.
    pub fn requirement_of(&self, ty: &Ty) -> Option<u32> {
        self.requirements.iter().position(|requirement| requirement.ty == *ty).map(|position| position as u32)
    }

    /// Whether a type is a required module's, which no source can name.
    pub fn is_nameless(&self, id: DataId) -> bool {
        self.module(self.data(id).module).scope.items.get(self.data(id).name()) != Some(&Item::Data(id))
    }
}
