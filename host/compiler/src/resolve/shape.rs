//! Types and signatures as they appear in a module interface.

use hanki_abi::{self as abi, Shape, Signature};

use super::program::{FunctionId, Program, Role, TraitId};
use super::types::{Head, Ty};
use crate::diagnostic::{Code, Problem};

/// What the component model allows a function.
const MOST_PARAMS: usize = 1_000;

/// Gives the wire entry that works out a field's default, with the struct's type arguments.
pub(crate) type DefaultEntries<'a> = &'a mut dyn FnMut(FunctionId, &[Ty]) -> Option<u32>;

/// Why something cannot be in a module interface. It completes "because …"; none if an earlier error is the cause.
pub(crate) type Unportable = Option<String>;

impl Program {
    pub fn interface(&self, id: TraitId) -> Result<abi::Interface, Vec<Problem>> {
        let def = self.trait_def(id);
        let (mut methods, mut problems) = (Vec::new(), Vec::new());
        for &method in &def.methods {
            let function = self.function(method);
            match self.signature(method, &mut |_, _| None) {
                Ok(signature) => methods.push(abi::Method { signature, has_default: function.ast.body.is_some() }),
                Err(reason) => problems.extend(reason.map(|reason| {
                    let message = format!("`{}` cannot be in a module interface, because {reason}", function.name());
                    let help =
                        "only plain data passes between modules; the methods of a bound for generics take `self`";
                    Problem::new(Code::NotPortable, function.span(), message).help(help)
                })),
            }
        }
        if problems.is_empty() {
            Ok(abi::Interface { name: def.ast.name.text.to_string(), methods })
        } else {
            Err(problems)
        }
    }

    pub fn shape(&self, ty: &Ty) -> Result<Shape, Unportable> {
        Shaper { program: self, defaults: &mut |_, _| None, open: Vec::new(), parts: 0 }.shape(ty)
    }

    pub fn signature(&self, id: FunctionId, defaults: DefaultEntries) -> Result<Signature, Unportable> {
        let function = self.function(id);
        if !function.generics.is_empty() {
            return Err(Some("it is generic".into()));
        }
        if function.params.len() > MOST_PARAMS {
            return Err(Some(format!("it has more than {MOST_PARAMS} parameters")));
        }
        if function.effects.throws.len() > 1 {
            return Err(Some("it has more than one `throws`".into()));
        }
        let mut shaper = Shaper { program: self, defaults, open: Vec::new(), parts: 0 };
        let mut params = Vec::new();
        for param in &function.written_params()[usize::from(matches!(function.role, Role::ModuleMethod(..)))..] {
            if param.is_var {
                return Err(Some(format!("`{}` is a `var` parameter", param.name.text)));
            }
            params.push(abi::Param { name: param.name.text.to_string(), shape: shaper.shape(&param.ty)? });
        }
        let mut no_defaults = |_, _: &[Ty]| None;
        let mut shaper = Shaper { defaults: &mut no_defaults, program: self, open: Vec::new(), parts: shaper.parts };
        Ok(Signature {
            name: function.name().to_owned(),
            params,
            result: shaper.shape(&function.result)?,
            throws: function.effects.throws.first().map(|ty| shaper.shape(ty)).transpose()?,
            effects: function.effects.named,
        })
    }
}

struct Shaper<'a> {
    program: &'a Program,
    defaults: DefaultEntries<'a>,
    /// The types that the one in hand is inside.
    open: Vec<Ty>,
    parts: usize,
}

impl Shaper<'_> {
    fn shape(&mut self, ty: &Ty) -> Result<Shape, Unportable> {
        self.parts += 1;
        let show = |ty: &Ty| self.program.show(ty, &[]);
        if let Some(first) = self.open.iter().position(|open| open == ty) {
            let is_users = |ty: &&Ty| ty.data_id().is_some_and(|id| !self.program.data(id).ast.head.has("flat"));
            return Err(Some(format!(
                "`{}` is recursive",
                show(self.open[first..].iter().find(is_users).unwrap_or(ty))
            )));
        } else if self.open.len() + 1 >= Shape::MAX_DEPTH {
            return Err(Some(format!("`{}` is nested more than {} deep", show(&self.open[0]), Shape::MAX_DEPTH)));
        } else if self.parts > Shape::MAX_PARTS || ty.size() as usize > Shape::MAX_PARTS {
            return Err(Some(format!("its types have more than {} parts", Shape::MAX_PARTS)));
        }
        self.open.push(ty.clone());
        let shape = self.inside(ty)?;
        self.open.pop();
        Ok(shape)
    }

    fn inside(&mut self, ty: &Ty) -> Result<Shape, Unportable> {
        let (program, known) = (self.program, &self.program.known);
        let id = match (ty, ty.head()) {
            (Ty::Bool, _) => return Ok(Shape::Bool),
            (Ty::Int(integer), _) => return Ok(Shape::Integer(*integer)),
            (Ty::F32, _) => return Ok(Shape::F32),
            (Ty::F64, _) => return Ok(Shape::F64),
            _ if ty.is_unit() || *ty == Ty::Never => return Ok(Shape::Unit),
            (_, Some(Head::Tuple)) => return Ok(Shape::Tuple(self.all(ty.args())?)),
            (_, Some(Head::Data(id))) => id,
            (_, Some(Head::Function { .. })) => return Err(Some(format!("`{}` is a function", program.show(ty, &[])))),
            _ => return Err(None),
        };
        let data = program.data(id);
        let mut arg = |position: usize| self.shape(&ty.args()[position]).map(Box::new);
        let json_name = |head: &crate::syntax::ast::Head| head.argument("json").map(String::from);
        Ok(match id {
            _ if id == known.string => Shape::String,
            _ if id == known.bytes => Shape::Bytes,
            _ if id == known.list => Shape::List(arg(0)?),
            _ if id == known.set => Shape::Set(arg(0)?),
            _ if id == known.map => Shape::Map(arg(0)?, arg(1)?),
            _ if id == known.option => Shape::Option(arg(0)?),
            _ if id == known.result => Shape::Result(arg(0)?, arg(1)?),
            _ if data.is_opaque() => {
                let is_handle = data.positions.contains_key("handle");
                let what = if is_handle { "a handle" } else { "opaque" };
                return Err(Some(format!("`{}` is {what}", program.show(ty, &[]))));
            }
            _ if data.ast.is_struct => {
                let mut fields = Vec::new();
                for (field, ast) in data.variants[0].iter().zip(&data.ast.variants[0].fields) {
                    fields.push(abi::Field {
                        name: ast.name.text.to_string(),
                        shape: self.shape(&field.ty.with(ty.args()))?,
                        json_name: json_name(&ast.head),
                        default_entry: field.default.and_then(|default| (self.defaults)(default, ty.args())),
                    });
                }
                Shape::Struct { name: data.name().to_owned(), fields }
            }
            _ => {
                let mut variants = Vec::new();
                self.parts += data.variants.len();
                for (position, ast) in data.ast.variants.iter().enumerate() {
                    let payload = self.all(&program.field_types(ty, position as u32))?;
                    variants.push(abi::Variant {
                        name: ast.name.text.to_string(),
                        payload,
                        json_name: json_name(&ast.head),
                    });
                }
                Shape::Sum { name: data.name().to_owned(), variants }
            }
        })
    }

    fn all(&mut self, types: &[Ty]) -> Result<Vec<Shape>, Unportable> {
        types.iter().map(|ty| self.shape(ty)).collect()
    }
}
