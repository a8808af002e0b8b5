//! Building structs and variants.

use super::Checker;
use super::call::Given;
use super::tree::{Expr, ExprKind};
use crate::diagnostic::{Code, Problem};
use crate::resolve::names::suggest;
use crate::resolve::program::DataId;
use crate::resolve::types::{Head, Ty};
use crate::source::Span;

impl Checker<'_> {
    /// A struct or sum type with the type arguments expected, or with open ones.
    pub fn open_type(&mut self, id: DataId, expected: &Ty) -> Ty {
        Ty::data(id, self.expected_args(Head::Data(id), self.program.data(id).generics.len(), expected))
    }

    fn require_bounds(&mut self, id: DataId, ty: &Ty, span: Span) {
        for (generic, arg) in self.program.data(id).generics.iter().zip(ty.args()) {
            generic.bounds.iter().for_each(|bound| self.require(arg, *bound, span));
        }
    }

    pub fn variant(&mut self, id: DataId, position: u32, given: Given, expected: &Ty) -> Expr {
        let (ty, data) = (self.open_type(id, expected), self.program.data(id));
        let types = self.program.field_types(&ty, position);
        let name = &data.ast.variants[position as usize].name.text;
        if types.is_empty() {
            let problem = Problem::new(Code::Arguments, given.span, format!("`{name}` holds nothing"));
            self.report(problem.help(format!("write `{name}` with no parentheses")));
            return self.abandon(given);
        }
        let describe = |checker: &mut Self| {
            let held =
                data.variants[position as usize].iter().map(|field| checker.program.show(&field.ty, &data.generics));
            (name.to_string(), Some(format!("it is `{name}({})`", held.collect::<Vec<_>>().join(", "))))
        };
        if !self.count_arguments(&given, types.len(), describe) {
            return self.abandon(given);
        }
        let mut values = given.checked;
        values = values.into_iter().zip(&types).map(|(value, ty)| self.fit(value, ty)).collect();
        values.extend(self.plain_arguments(given.written, &types));
        self.require_bounds(id, &ty, given.span);
        Expr { kind: ExprKind::Construct(position, (0..).zip(values).collect()), ty, span: given.span }
    }

    pub fn structure(&mut self, ty: &Ty, given: Given, expected: &Ty) -> Expr {
        if ty.data_id().is_some_and(|id| self.program.data(id).actor.is_some()) {
            let help = self.how_to_make(ty);
            self.report(Problem::new(Code::Misplaced, given.span, "an actor is not a struct").help_if(help));
            return self.abandon(given);
        }
        self.fields(ty, given, expected)
    }

    /// A struct, or an actor's state, from named fields and defaults.
    pub fn fields(&mut self, ty: &Ty, given: Given, expected: &Ty) -> Expr {
        let (program, span) = (self.program, given.span);
        let can_build =
            |id: &DataId| program.data(*id).ast.is_struct && (self.in_library() || !program.data(*id).is_opaque());
        let (Some(id), true) =
            (ty.data_id().filter(can_build), given.written.iter().all(|argument| argument.label.is_some()))
        else {
            let message = match ty.data_id().filter(can_build) {
                Some(_) => "a struct is built with the names of its fields".into(),
                None => format!("`{}` cannot be called", self.source(given.name_span)),
            };
            let help = self.how_to_make(ty);
            self.report(Problem::new(Code::Arguments, span, message).help_if(help));
            return self.abandon(given);
        };
        self.types.unify(ty, expected);
        let data = program.data(id);
        let names = || data.ast.variants[0].fields.iter().map(|field| field.name.text.as_str());
        let (mut fields, mut is_given, mut has_unknown) =
            (Vec::new(), vec![false; data.variants[0].len()], data.ast.damaged);
        for (argument, label) in given.written.iter().filter_map(|argument| Some((argument, argument.label.as_ref()?)))
        {
            let Some(&position) = data.positions.get(&label.text) else {
                if !data.ast.damaged {
                    let message = format!("`{}` has no field `{}`", data.name(), label.text);
                    self.report(
                        Problem::new(Code::UnknownMember, label.span, message).help_if(suggest(&label.text, names())),
                    );
                }
                self.guided(&argument.value, &Ty::Error);
                has_unknown = true;
                continue;
            };
            if std::mem::replace(&mut is_given[position as usize], true) {
                self.report(Problem::new(
                    Code::Duplicate,
                    label.span,
                    format!("the field `{}` is given twice", label.text),
                ));
            }
            let types = [program.field_type(ty, 0, position)];
            fields.extend(
                self.plain_arguments(std::slice::from_ref(argument), &types).into_iter().map(|value| (position, value)),
            );
        }
        let mut missing = Vec::new();
        for (position, (field, name)) in
            data.variants[0].iter().zip(names()).enumerate().filter(|(at, _)| !is_given[*at])
        {
            match field.default {
                Some(default) => {
                    let kind = ExprKind::Call(default, ty.args().to_vec(), Vec::new());
                    fields.push((position as u32, Expr { kind, ty: field.ty.with(ty.args()), span }));
                }
                None if missing.len() < 12 => missing.push(format!("`{name}`")),
                None => {}
            }
        }
        if !missing.is_empty() && !has_unknown {
            let problem =
                Problem::new(Code::Arguments, span, format!("`{}` needs {}", data.name(), missing.join(", ")));
            self.report(problem.help("give each field that has no default"));
        }
        self.require_bounds(id, ty, span);
        Expr { kind: ExprKind::Construct(0, fields), ty: ty.clone(), span }
    }
}
