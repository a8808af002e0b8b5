//! Names that are not locals: items, modules, types and variants, alone or joined by dots.

use super::Checker;
use super::tree::{Expr, ExprKind, LocalId};
use crate::diagnostic::{Code, Problem};
use crate::resolve::names::{primitive, suggest};
use crate::resolve::program::{DataId, FunctionId, Item, ModuleId, Role, TraitId, TraitKind};
use crate::resolve::types::Ty;
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast, Name};

pub(super) enum Named {
    Module(ModuleId),
    /// With its type arguments open, unless it is `Self`.
    Type(Ty),
    Trait(TraitId),
    /// With the type that it was reached through.
    Function(FunctionId, Option<Ty>),
    Variant(DataId, u32),
    /// It has been reported.
    Error,
}

/// What a name is wanted for.
#[derive(Clone, Copy)]
pub(super) enum Wanted<'a> {
    /// A value, or something to call, of that type.
    Value(&'a Ty),
    /// A call with field names.
    Struct,
    /// What is before a dot.
    Prefix,
}

impl Checker<'_> {
    /// None for an ordinary value: a local, or a member of a value.
    pub fn path(&mut self, expr: &ast::Expr, wanted: Wanted) -> Option<Named> {
        let mut names = Vec::new();
        let mut at = expr;
        // The longest is `module.Type.Variant`.
        while let Ast::Member(base, name) = &at.kind {
            names.push(name);
            at = base;
            if names.len() > 2 {
                return None;
            }
        }
        let Ast::Name(first) = &at.kind else { return None };
        if self.find_local(&first.text).is_some() || first.text == "self" && self.function.role.actor().is_some() {
            return None;
        }
        names.push(first);
        names.reverse();
        self.path_of(&names, wanted)
    }

    pub fn path_of(&mut self, names: &[&Name], wanted: Wanted) -> Option<Named> {
        let wanted_at = |position: usize| if position + 1 == names.len() { wanted } else { Wanted::Prefix };
        let mut named = self.first_name(names[0], wanted_at(0));
        for (position, name) in names.iter().enumerate().skip(1) {
            named = match named {
                Named::Module(module) => self.in_module(module, name, wanted_at(position)),
                Named::Type(ty) => self.in_type(ty, name),
                Named::Trait(id) => self.in_trait(id, name),
                Named::Function(..) | Named::Variant(..) => return None,
                Named::Error => Named::Error,
            };
        }
        Some(named)
    }

    fn first_name(&mut self, name: &Name, wanted: Wanted) -> Named {
        let (program, module, text) = (self.program, self.function.module, name.text.as_str());
        if let Wanted::Value(expected) = wanted
            && name.is_capital()
        {
            let expected = self.types.shallow(expected);
            let made = expected.as_function().map_or(expected.clone(), |function| self.types.shallow(function.result));
            if let Some(variant) = made.data_id().and_then(|id| self.variant_of(id, text)) {
                return variant;
            }
        }
        let helpers = self
            .function
            .role
            .actor()
            .and_then(|id| program.data(id).actor.as_ref())
            .filter(|_| !matches!(wanted, Wanted::Prefix));
        let helper = helpers
            .and_then(|actor| actor.by_name.get(text))
            .filter(|id| matches!(program.function(**id).role, Role::Helper(_)));
        let item = helper.map(|id| Item::Function(*id)).or_else(|| program.item(module, text));
        if matches!(wanted, Wanted::Prefix) {
            let is_used = program.module(module).scope.modules.contains_key(text);
            if let Some(found) =
                program.module_named(module, text).filter(|_| is_used || !matches!(item, Some(Item::Data(_))))
            {
                return found.map_or_else(|| self.lost(None), Named::Module);
            }
        }
        if let Some(ty) = self
            .function
            .self_ty
            .clone()
            .filter(|_| text == "Self")
            .or_else(|| primitive(text).filter(|_| item.is_none()))
        {
            return Named::Type(ty);
        }
        if let Role::ModuleMethod(of, _) = self.function.role
            && let Some(sibling) = program.trait_def(of).by_name.get(text).filter(|_| item.is_none())
        {
            return Named::Function(*sibling, None);
        }
        let owners = if name.is_capital() { program.variant_owners(module, text) } else { Vec::new() };
        let own = &program.module(module).scope;
        let variant_wins = match (item, wanted) {
            (None, _) => true,
            (Some(Item::Function(_)), _) | (_, Wanted::Struct | Wanted::Prefix) => false,
            _ => own.variants.contains_key(text) || !own.items.contains_key(text),
        };
        match (item, owners.is_empty() || !variant_wins) {
            (_, false) => self.one_variant(&owners, name),
            (Some(item), _) => self.item(item),
            (None, _) => {
                let problem =
                    (!program.module(module).ast.may_have_lost(text)).then(|| self.unknown_name(name, wanted));
                self.lost(problem)
            }
        }
    }

    fn one_variant(&mut self, owners: &[DataId], name: &Name) -> Named {
        if let [owner] = owners {
            return self.variant_of(*owner, &name.text).unwrap_or(Named::Error);
        }
        let choices: Vec<String> =
            owners.iter().take(4).map(|id| format!("`{}.{}`", self.program.data(*id).name(), name.text)).collect();
        let problem =
            Problem::new(Code::CannotInfer, name.span, format!("several types have a variant `{}`", name.text));
        // Later use may yet show which is expected.
        self.is_stuck = true;
        self.lost(Some(problem.help(format!("write {}", choices.join(" or ")))))
    }

    pub fn variant_of(&self, id: DataId, name: &str) -> Option<Named> {
        let data = self.program.data(id);
        data.positions.get(name).filter(|_| !data.ast.is_struct).map(|position| Named::Variant(id, *position))
    }

    fn item(&mut self, item: Item) -> Named {
        match item {
            Item::Function(id) => Named::Function(id, None),
            Item::Trait(id) => Named::Trait(id),
            Item::Data(id) => Named::Type(self.open_type(id, &Ty::Error)),
        }
    }

    fn lost(&mut self, problem: Option<Problem>) -> Named {
        self.problems.extend(problem);
        self.fail_quietly(self.function.span());
        Named::Error
    }

    fn in_module(&mut self, module: ModuleId, name: &Name, wanted: Wanted) -> Named {
        let (program, from) = (self.program, self.function.module);
        let owners = program.module(module).scope.variants.get(&name.text).into_iter().flatten().copied();
        let owners: Vec<DataId> = owners.filter(|id| program.is_visible(Item::Data(*id), from)).collect();
        match program.item_of(from, module, name) {
            Ok(item) if owners.is_empty() || !matches!(wanted, Wanted::Value(_)) => self.item(item),
            _ if !owners.is_empty() => self.one_variant(&owners, name),
            found => self.lost(found.err().flatten()),
        }
    }

    fn in_type(&mut self, ty: Ty, name: &Name) -> Named {
        if let Some(variant) = ty.data_id().and_then(|id| self.variant_of(id, &name.text)) {
            return variant;
        }
        match self.find_method(&ty, name) {
            Some(function) => Named::Function(function, Some(ty)),
            None => {
                let problem = self.no_member(&ty, name, true);
                self.lost(problem)
            }
        }
    }

    fn in_trait(&mut self, id: TraitId, name: &Name) -> Named {
        let def = self.program.trait_def(id);
        let problem = match def.by_name.get(&name.text) {
            Some(method) if def.kind != TraitKind::Interface => return Named::Function(*method, None),
            Some(_) => {
                Problem::new(Code::UnknownMember, name.span, format!("`{}` is called on a loaded module", name.text))
                    .help(format!(
                        "write `m: Module<{}> = module.load!(…)`, then `m.{}(…)`",
                        def.ast.name.text, name.text
                    ))
            }
            None => Problem::new(
                Code::UnknownMember,
                name.span,
                format!("`{}` has no method `{}`", def.ast.name.text, name.text),
            )
            .help_if(suggest(&name.text, def.by_name.keys().map(|name| name.as_str()))),
        };
        self.lost(Some(problem))
    }

    /// A name or a member that is not being called.
    pub fn named_value(&mut self, expr: &ast::Expr, expected: &Ty) -> Expr {
        let span = expr.span;
        match (self.path(expr, Wanted::Value(expected)), &expr.kind) {
            (Some(named), _) => self.value_of(named, expected, span),
            (None, Ast::Member(base, name)) => self.field(base, name, span),
            (None, _) => {
                let Some(local) = self.local_named(expr) else {
                    return self.function.role.actor().map_or(Expr::error(span), |actor| self.myself(actor, span));
                };
                if Some(local) == self.state_local() {
                    return self.fail(
                        Problem::new(Code::Misplaced, span, "`state` is not a value")
                            .help("name one of its fields: `state.count`"),
                    );
                }
                let value = self.use_local(local, span);
                if value.ty.passes_effects() {
                    let message =
                        format!("`{}` is marked `[..]`, so it can only be called or passed on", self.local(local).name);
                    return self.fail(
                        Problem::new(Code::BadEffect, span, message).help("to keep it, list its effects in its type"),
                    );
                }
                value
            }
        }
    }

    pub fn local_named(&self, expr: &ast::Expr) -> Option<LocalId> {
        if let Ast::Name(name) = &expr.kind { self.find_local(&name.text) } else { None }
    }

    pub fn value_of(&mut self, named: Named, expected: &Ty, span: Span) -> Expr {
        let (what, help) = match named {
            Named::Function(id, _) if self.program.function(id).role == Role::Const => {
                self.runs(id);
                return Expr { kind: ExprKind::Const(id), ty: self.program.function(id).result.clone(), span };
            }
            Named::Variant(id, position) if self.program.data(id).variants[position as usize].is_empty() => {
                return Expr {
                    kind: ExprKind::Construct(position, Vec::new()),
                    ty: self.open_type(id, expected),
                    span,
                };
            }
            Named::Function(..) | Named::Variant(..) => {
                let (value, demands) = self.function_value(named, expected, span);
                return self.keep_closure(value, demands, expected);
            }
            Named::Error => return Expr::error(span),
            Named::Module(_) => ("a module", None),
            Named::Trait(_) => ("a trait", None),
            Named::Type(ty) => ("a type", self.how_to_make(&ty)),
        };
        self.fail(
            Problem::new(Code::Misplaced, span, format!("`{}` is {what}, not a value", self.source(span)))
                .help_if(help),
        )
    }
}
