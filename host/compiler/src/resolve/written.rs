//! Types and effects as they are written, made into [`Ty`].

use hanki_abi::Effects;

use super::bounds::Required;
use super::names::{primitive, suggest};
use super::program::{Generic, Item, ModuleId, Program, TraitId, TraitKind};
use super::types::{EffectSet, Head, MAX_TYPE_SIZE, Ty};
use crate::diagnostic::{Code, MOST_SHOWN, Problem};
use crate::source::Span;
use crate::syntax::ast::{self, Name, TypeKind};

/// Where a type is written.
pub(crate) struct Reader<'a> {
    pub program: &'a Program,
    pub module: ModuleId,
    pub generics: &'a [Generic],
    pub self_ty: Option<&'a Ty>,
    pub problems: &'a mut Vec<Problem>,
    /// Bounds on type arguments, to check once every type is known.
    pub required: &'a mut Vec<Required>,
}

impl Reader<'_> {
    pub fn ty(&mut self, written: &ast::Type) -> Ty {
        let ty = self.parameter(written);
        if ty.passes_effects() {
            let message = "only a function's own parameter can have a type marked `[..]`";
            return self.fail(Problem::new(Code::BadEffect, written.span, message).help("list the effects instead"));
        }
        ty
    }

    /// A type that may be marked `[..]`.
    pub fn parameter(&mut self, written: &ast::Type) -> Ty {
        let ty = match &written.kind {
            TypeKind::Named { module, name, arguments } => self.named(module.as_ref(), name, arguments, written.span),
            TypeKind::Tuple(parts) => Ty::node(Head::Tuple, self.all(parts)),
            TypeKind::Function { params, result, effects } => {
                Ty::function(&self.all(params), self.ty(result), self.effects(effects))
            }
            TypeKind::Error => Ty::Error,
        };
        if ty.size() > MAX_TYPE_SIZE {
            return self.fail(Problem::new(
                Code::TooLarge,
                written.span,
                format!("this type has more than {MAX_TYPE_SIZE} parts"),
            ));
        }
        ty
    }

    pub fn effects(&mut self, written: &ast::Effects) -> EffectSet {
        let mut set = EffectSet { passes: written.passes.is_some(), ..EffectSet::default() };
        for name in &written.named {
            let Effects { io, fs, net } = &mut set.named;
            match name.text.as_str() {
                "io" => *io = true,
                "fs" => *fs = true,
                "net" => *net = true,
                other => {
                    let help = match other {
                        _ if name.is_capital() => format!("write `throws {other}`"),
                        "http" => "`http` needs `net`".into(),
                        "time" | "random" | "sys" | "env" => format!("`{other}` needs `io`"),
                        _ => "the effects are `io`, `fs`, `net` and `throws E`".into(),
                    };
                    self.problems.push(
                        Problem::new(Code::BadEffect, name.span, format!("`{other}` is not an effect")).help(help),
                    );
                }
            }
        }
        for thrown in &written.throws {
            let ty = self.throwable(thrown);
            if !set.throws.contains(&ty) {
                set.throws.push(ty);
            }
        }
        set
    }

    pub fn throwable(&mut self, written: &ast::Type) -> Ty {
        let ty = self.ty(written);
        match self.program.unthrowable(&ty, self.generics, written.span) {
            Some(problem) => self.fail(problem),
            None => ty,
        }
    }

    /// A trait, as a bound or in an `impl`.
    pub fn bound(&mut self, written: &ast::Type) -> Option<TraitId> {
        let problem = match &written.kind {
            TypeKind::Error => return None,
            TypeKind::Named { module, name, arguments } if arguments.is_empty() => match self
                .item(module.as_ref(), name)?
            {
                Item::Trait(id) => match self.program.trait_def(id) {
                    of if of.kind == TraitKind::Extern
                        || of.kind == TraitKind::Interface && !of.ast.methods.is_empty() =>
                    {
                        Problem::new(Code::BadImpl, name.span, format!("`{}` is a module interface", name.text)).help(
                            "its methods take no `self`: a module meets it with `pub def`s, and is held as `Module<T>`",
                        )
                    }
                    _ => return Some(id),
                },
                _ => Problem::new(Code::BadImpl, name.span, format!("`{}` is not a trait", name.text)),
            },
            _ => Problem::new(Code::BadImpl, written.span, "expected the name of a trait"),
        };
        self.problems.push(problem);
        None
    }

    fn all(&mut self, written: &[ast::Type]) -> Vec<Ty> {
        written.iter().map(|ty| self.ty(ty)).collect()
    }

    fn named(&mut self, module: Option<&Name>, name: &Name, arguments: &[ast::Type], span: Span) -> Ty {
        let param = self.generics.iter().rposition(|generic| generic.name == name.text).map(|at| Ty::Param(at as u32));
        let own = self.self_ty.filter(|_| name.text == "Self").cloned();
        let simple = param.or(own).or_else(|| primitive(&name.text)).filter(|_| module.is_none());
        let (id, wanted) = match simple.ok_or_else(|| self.item(module, name)) {
            Ok(ty) if arguments.is_empty() => return ty,
            Ok(_) => (None, 0),
            Err(Some(Item::Data(id))) if self.program.data(id).actor.is_none() => {
                (Some(id), self.program.data(id).ast.generics.len())
            }
            Err(Some(other)) => return self.not_a_type(other, name),
            Err(None) => {
                self.all(arguments);
                return Ty::Error;
            }
        };
        let Some(id) = id.filter(|_| wanted == arguments.len()) else {
            let message = format!("`{}` takes {}, not {}", name.text, count(wanted, "type argument"), arguments.len());
            let help = id.filter(|_| wanted > 0).map(|id| {
                let names: Vec<&str> =
                    self.program.data(id).ast.generics.iter().map(|g| g.name.text.as_str()).collect();
                format!("it is `{}<{}>`", name.text, names.join(", "))
            });
            return self.fail(Problem::new(Code::Arguments, span, message).help_if(help));
        };
        let known = &self.program.known;
        let args = match id {
            _ if id == known.module => vec![self.marker(&arguments[0], false)],
            _ if id == known.actor_ref => vec![self.marker(&arguments[0], true)],
            _ => self.all(arguments),
        };
        for (position, (ty, written)) in args.iter().zip(arguments).enumerate() {
            let bounds = self.program.data(id).generics.get(position).map_or(&[][..], |generic| &generic.bounds);
            let as_key = (position == 0 && (id == known.map || id == known.set)).then_some(&known.hash);
            let required =
                bounds.iter().chain(as_key).map(|&bound| Required { ty: ty.clone(), bound, span: written.span });
            self.required.extend(required);
        }
        Ty::data(id, args)
    }

    /// The argument of a `Module` or of an `ActorRef`, which is no type of a value.
    fn marker(&mut self, written: &ast::Type, is_actor: bool) -> Ty {
        if let TypeKind::Named { module, name, arguments } = &written.kind
            && arguments.is_empty()
            && primitive(&name.text).is_none()
        {
            if module.is_none() && self.generics.iter().any(|generic| generic.name == name.text) {
                return self.ty(written);
            }
            match self.item(module.as_ref(), name) {
                Some(Item::Trait(id)) if !is_actor && self.program.trait_def(id).kind == TraitKind::Interface => {
                    return Ty::node(Head::Interface(id), []);
                }
                Some(Item::Data(id)) if is_actor && self.program.data(id).actor.is_some() => return Ty::data(id, []),
                None => return Ty::Error,
                Some(_) => {}
            }
        }
        if is_actor {
            return self.fail(Problem::new(Code::Mismatch, written.span, "this is not an actor"));
        }
        let problem = Problem::new(Code::NotPortable, written.span, "this is not a module interface");
        self.fail(problem.help("`Module<T>` takes a trait whose methods take no `self`"))
    }

    fn not_a_type(&mut self, item: Item, name: &Name) -> Ty {
        let text = &name.text;
        let help = match item {
            Item::Trait(id) if self.program.trait_def(id).kind == TraitKind::Interface => {
                Some(format!("a module that implements it is a `Module<{text}>`"))
            }
            Item::Data(_) => Some(format!("a running actor is an `ActorRef<{text}>`")),
            Item::Trait(_) => {
                Some(format!("take a type parameter, `<T: {text}>`; to mix several types, use a sum type"))
            }
            _ => None,
        };
        self.fail(Problem::new(Code::UnknownName, name.span, format!("`{text}` is not a type")).help_if(help))
    }

    fn item(&mut self, module: Option<&Name>, name: &Name) -> Option<Item> {
        let program = self.program;
        let found = match module.map(|module| (module, program.module_named(self.module, &module.text))) {
            None => program.item(self.module, &name.text).ok_or_else(|| self.unknown(name)),
            Some((_, Some(module))) => program.item_of(self.module, module?, name),
            Some((module, None)) => {
                let problem =
                    Problem::new(Code::UnknownName, module.span, format!("there is no module `{}`", module.text));
                Err(Some(problem.help(format!("add `use {}`", module.text))))
            }
        };
        found.map_err(|problem| self.problems.extend(problem)).ok()
    }

    fn unknown(&self, name: &Name) -> Option<Problem> {
        let program = self.program;
        if program.module(self.module).ast.may_have_lost(&name.text) {
            return None;
        }
        let help = foreign_type(&name.text).map(|ours| format!("write `{ours}`")).or_else(|| {
            (self.problems.len() < MOST_SHOWN).then_some(())?;
            let types = program
                .names_in_scope(self.module)
                .filter(|(_, item)| matches!(item, Some(Item::Data(_) | Item::Trait(_))));
            let own = self.generics.iter().map(|generic| generic.name.as_str());
            program
                .in_used_module(self.module, &name.text)
                .or_else(|| suggest(&name.text, types.map(|(name, _)| name).chain(own).chain(["int", "float", "bool"])))
        });
        let help = help.or_else(|| {
            (name.text.len() == 1).then(|| format!("declare it after the name, as in `def f<{}>(…)`", name.text))
        });
        Some(Problem::new(Code::UnknownName, name.span, format!("there is no type `{}`", name.text)).help_if(help))
    }

    fn fail(&mut self, problem: Problem) -> Ty {
        self.problems.push(problem);
        Ty::Error
    }
}

/// Our name for a type of another language.
pub(crate) fn foreign_type(name: &str) -> Option<&'static str> {
    Some(match name {
        "String" | "str" | "char" => "string",
        "Vec" | "list" | "Array" | "array" => "List<T>",
        "HashMap" | "BTreeMap" | "Hash" | "dict" | "Dict" | "map" => "Map<K, V>",
        "HashSet" | "BTreeSet" | "set" => "Set<T>",
        "usize" | "isize" | "Int" | "long" | "integer" => "int",
        "double" | "number" => "float",
        "boolean" | "Bool" | "Boolean" => "bool",
        "void" | "None" | "unit" => "()",
        "Optional" | "Maybe" => "Option<T>",
        "byte" => "u8",
        _ => return None,
    })
}

/// "1 argument", "2 arguments".
pub(crate) fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

impl Program {
    /// A hint, if one of the modules that a file uses has that name in it.
    pub fn in_used_module(&self, from: ModuleId, name: &str) -> Option<String> {
        let used = self.module(from).scope.modules.iter().chain(&self.global().modules);
        let holders = used.filter_map(|(module_name, module)| {
            let items = &self.module((*module)?).scope.items;
            let found = [name.to_owned(), format!("{name}!")]
                .into_iter()
                .find(|name| items.get(name.as_str()).is_some_and(|item| self.is_public(*item)))?;
            Some(format!("write `{module_name}.{found}`"))
        });
        holders.min()
    }

    pub fn unthrowable(&self, ty: &Ty, generics: &[Generic], span: Span) -> Option<Problem> {
        let fits = matches!(ty, Ty::Param(_) | Ty::Error | Ty::Never)
            || ty.data_id().is_some_and(|id| !self.data(id).is_opaque());
        (!fits).then(|| {
            Problem::new(Code::BadEffect, span, format!("`{}` cannot be thrown", self.show(ty, generics)))
                .help("throw a struct or a sum type, such as `struct Failed` with a field `why: string`")
        })
    }
}
