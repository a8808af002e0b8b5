//! Declares actors. An actor's state is a struct with its name, and its functions take that as a last parameter, `state`.

use foldhash::HashMap;
use hanki_abi::actor::{Layout, Part};
use hanki_abi::{Interface, Shape};

use super::declare::Declarer;
use super::program::{Actor, DataId, FunctionId, Item, Program, Role};
use super::shape::Unportable;
use super::signature::Owner;
use super::types::{Head, MAX_TYPE_SIZE, Ty};
use crate::diagnostic::{Code, Problem};
use crate::source::Span;
use crate::syntax::ast;

/// How many hooks with the same field names are compared with each later one.
const MOST_COMPARED: usize = 16;

impl Declarer<'_> {
    pub fn actor(&mut self, ast: &ast::Actor) {
        let Some(Item::Data(id)) = self.program.module(self.module).scope.items.get(&ast.state.name.text).copied()
        else {
            return;
        };
        if !std::sync::Arc::ptr_eq(&self.program.data(id).ast, &ast.state) {
            return;
        }
        let mut actor = Actor::default();
        for (position, handler) in (0..).zip(&ast.handlers) {
            actor.handlers.push(self.function(handler, Role::Handler(id, position), Owner::default()));
        }
        let helpers: Vec<FunctionId> =
            ast.helpers.iter().map(|helper| self.function(helper, Role::Helper(id), Owner::default())).collect();
        actor.migrations =
            ast.migrations.iter().map(|hook| self.function(hook, Role::Migration(id), Owner::default())).collect();
        for &function in actor.handlers.iter().chain(&helpers) {
            let name = self.program.function(function).ast.name.clone();
            if actor.by_name.insert(name.text.clone(), function).is_some() {
                self.duplicate(&name);
            }
        }
        self.check_state(id);
        actor.handlers.iter().for_each(|handler| self.check_handler(*handler));
        self.check_migrations(&actor.migrations);
        self.program.datas.get_mut(id.0).actor = Some(actor);
        self.program.actors.push(id);
    }

    fn check_state(&mut self, id: DataId) {
        let data = self.program.data(id);
        let mut found = Vec::new();
        for (field, written) in data.variants[0].iter().zip(&data.ast.variants[0].fields) {
            if field.default.is_none() && !data.ast.damaged {
                let problem = Problem::new(
                    Code::Syntax,
                    written.name.span,
                    format!("`{}` has no starting value", written.name.text),
                );
                found.push(problem.help("write `state name: Type = value`"));
            }
            found.extend(self.unsendable(&field.ty, written.ty.span, "an actor's state"));
        }
        self.problems.extend(found);
    }

    fn check_handler(&mut self, id: FunctionId) {
        let handler = self.program.function(id);
        let (name, params) = (handler.name(), handler.written_params());
        let wrong = |message: String| Problem::new(Code::NotPortable, handler.span(), message);
        let mut found = Vec::from_iter(match () {
            () if !handler.is_action() => Some(
                Problem::new(Code::Naming, handler.span(), "the name of a handler ends in `!`")
                    .help(format!("call it `{name}!`")),
            ),
            () if !handler.generics.is_empty() => Some(wrong(format!("the handler `{name}` cannot be generic"))),
            () if handler.effects.throws.len() > 1 => Some(
                wrong(format!("the handler `{name}` has more than one `throws`"))
                    .help("throw one sum type that holds each"),
            ),
            () if params.iter().any(|param| param.is_var) => {
                Some(wrong(format!("a message is a copy, so `{name}` cannot have a `var` parameter")))
            }
            () => None,
        });
        let types = params.iter().map(|param| (&param.ty, param.name.span));
        for (ty, span) in
            types.chain(handler.effects.throws.iter().chain([&handler.result]).map(|ty| (ty, handler.span())))
        {
            found.extend(self.unsendable(ty, span, "a message"));
        }
        self.problems.extend(found);
    }

    fn check_migrations(&mut self, hooks: &[FunctionId]) {
        let program = &*self.program;
        let (mut found, mut taken) = (Vec::new(), HashMap::<_, Vec<Layout>>::default());
        for hook in hooks.iter().map(|hook| program.function(*hook)).filter(|hook| !hook.ast.bad_signature) {
            let is_struct = |ty: &Ty| {
                *ty == Ty::Error
                    || ty.data_id().is_some_and(|id| program.data(id).ast.is_struct && !program.data(id).is_opaque())
            };
            match hook.written_params() {
                [old]
                    if is_struct(&old.ty)
                        && !old.is_var
                        && hook.generics.is_empty()
                        && hook.result.is_unit()
                        && hook.effects == Default::default() =>
                {
                    found.extend(self.unsendable(&old.ty, old.name.span, "an actor's state"));
                    let Some((names, layout)) = program.sorted_fields(&old.ty) else { continue };
                    let rivals = taken.entry(names).or_default();
                    if rivals.iter().take(MOST_COMPARED).any(|rival| rival.same_structure(&layout)) {
                        let problem = Problem::new(
                            Code::Duplicate,
                            hook.ast.signature,
                            "an earlier `migrate` takes the same fields",
                        );
                        found.push(problem.help("only one could run: remove the other"));
                    }
                    rivals.push(layout);
                }
                _ => {
                    let problem = Problem::new(
                        Code::Arguments,
                        hook.ast.signature,
                        "`migrate` takes one struct, gives nothing and has no effects",
                    );
                    found.push(
                        problem
                            .help("write `migrate(old: Old)`, where `Old` has exactly the fields that the state had"),
                    );
                }
            }
        }
        self.problems.extend(found);
    }

    fn unsendable(&self, ty: &Ty, span: Span, place: &str) -> Option<Problem> {
        let reason = self.program.layout(ty).err()??;
        Some(Problem::new(
            Code::NotPortable,
            span,
            format!("`{}` cannot be in {place}, because {reason}", self.program.show(ty, &[])),
        ))
    }
}

impl Program {
    pub fn actor_name(&self, id: DataId) -> String {
        let data = self.data(id);
        let path = &self.file(self.module(data.module).file).source.path;
        if data.module == self.entry {
            data.name().into()
        } else {
            format!("{}.{}", path.trim_end_matches(".hk"), data.name())
        }
    }

    /// The names of a struct's fields in alphabetical order, and the layout of a tuple of them in that order.
    fn sorted_fields(&self, ty: &Ty) -> Option<(Vec<&str>, Layout)> {
        let written = &self.data(ty.data_id()?).ast.variants[0].fields;
        let mut fields: Vec<(&str, Ty)> =
            written.iter().map(|field| field.name.text.as_str()).zip(self.field_types(ty, 0)).collect();
        fields.sort_by_key(|(name, _)| *name);
        let (names, types): (Vec<&str>, Vec<Ty>) = fields.into_iter().unzip();
        Some((names, self.layout(&Ty::node(Head::Tuple, types)).ok()?))
    }

    pub fn layout(&self, whole: &Ty) -> Result<Layout, Unportable> {
        let (mut types, mut positions, mut parts) = (vec![whole.clone()], HashMap::default(), Vec::new());
        positions.insert(whole.clone(), 0);
        while let Some(ty) = types.get(parts.len()).cloned() {
            if ty.size() > MAX_TYPE_SIZE || types.len() > Shape::MAX_PARTS {
                return Err(Some(format!("it has more than {} parts", Shape::MAX_PARTS)));
            }
            parts.push(self.part(&ty, |ty| {
                *positions.entry(ty.clone()).or_insert_with(|| {
                    types.push(ty.clone());
                    types.len() as u32 - 1
                })
            })?);
        }
        Ok(Layout { parts })
    }

    fn part(&self, ty: &Ty, mut position: impl FnMut(&Ty) -> u32) -> Result<Part, Unportable> {
        let (known, args) = (&self.known, ty.args());
        let id = match (ty, ty.head()) {
            (Ty::Bool, _) => return Ok(Part::Bool),
            (Ty::Int(integer), _) => return Ok(Part::Integer(*integer)),
            (Ty::F32, _) => return Ok(Part::F32),
            (Ty::F64, _) => return Ok(Part::F64),
            (Ty::Never, _) | (_, Some(Head::Tuple)) => return Ok(Part::Tuple(args.iter().map(position).collect())),
            (_, Some(Head::Data(id))) => id,
            (_, Some(Head::Function { .. })) => return Err(Some(format!("`{}` is a function", self.show(ty, &[])))),
            _ => return Err(None),
        };
        let (data, name) = (self.data(id), || self.show(ty, &[]));
        let mut held =
            |variant: usize| self.field_types(ty, variant as u32).iter().map(&mut position).collect::<Vec<u32>>();
        Ok(match args.first().and_then(Ty::head) {
            Some(Head::Interface(of)) if id == known.module => Part::Module(self.interface(of).map_err(|_| None)?),
            Some(Head::Data(actor)) if id == known.actor_ref => Part::ActorRef(self.actor_name(actor)),
            _ if id == known.module || id == known.actor_ref => return Err(None),
            // That of an `Environment`.
            _ if id == known.handle => Part::Module(Interface { name: String::new(), methods: Vec::new() }),
            _ if id == known.string => Part::String,
            _ if id == known.bytes => Part::Bytes,
            _ if id == known.regex => Part::Regex,
            _ if id == known.conn => Part::Conn,
            _ if id == known.future => Part::Future(position(&args[0])),
            _ if id == known.list => Part::List(position(&args[0])),
            _ if id == known.set => Part::Set(position(&args[0])),
            _ if id == known.map => Part::Map(position(&args[0]), position(&args[1])),
            _ if data.ast.is_struct => Part::Struct {
                name: name(),
                fields: data.ast.variants[0]
                    .fields
                    .iter()
                    .map(|field| field.name.text.to_string())
                    .zip(held(0))
                    .collect(),
            },
            _ => Part::Sum {
                name: name(),
                variants: data
                    .ast
                    .variants
                    .iter()
                    .enumerate()
                    .map(|(at, variant)| (variant.name.text.to_string(), held(at)))
                    .collect(),
            },
        })
    }
}
