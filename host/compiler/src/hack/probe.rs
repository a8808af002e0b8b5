//! Text to run in a module's scope. It becomes one more function of that module, and the only way into the build.

use std::sync::{Arc, OnceLock};

use hanki_abi::Picture;
use hanki_abi::actor::Layout;

use super::variables::{Preamble, StoredType, Value, Variable, mentioned};
use crate::check::probe::{Found, infer};
use crate::diagnostic::{Code, Diagnostics, Problem};
use crate::manifest::Outline;
use crate::resolve::program::{Function, Param, Program, Role};
use crate::resolve::types::{EffectSet, Ty};
use crate::source::{MAX_SOURCE_BYTES, Sources, Span};
use crate::syntax::ast::{self, Expr, ExprKind, Name};
use crate::syntax::snippet;
use crate::{Checked, Purpose, Target, on_large_stack};

pub struct Probe<'a> {
    /// The path of the file whose scope it has.
    pub module: &'a str,
    pub source: &'a str,
    /// The position in the manifest of the actor that is its `self`, and whose `state` it can read.
    pub actor: Option<usize>,
    pub asked: Asked<'a>,
}

/// What [`Probed::entry`] replies with, as the `Ok` of a `Result` whose error describes a throw.
#[derive(Clone, Copy)]
pub enum Asked<'a> {
    /// The value of an expression with no effects, which must have this layout.
    Value(&'a Layout),
    /// The text form of such a value.
    Text,
    /// Any statements, among these variables. The entry takes the values of [`Probed::inputs`], and its reply is a list
    /// of messages: the text form of the last value, then each stored value of [`Probed::variables`]. Those are numbered
    /// from the number given.
    Line(&'a [Variable], u64),
}

pub struct Probed {
    /// To be built for [`Target::Probe`].
    pub checked: Checked,
    /// That of its last statement, with its effects.
    pub type_name: String,
    /// Its value is not `()`, and has a text form.
    pub has_text: bool,
    /// Its value has no text form.
    pub is_textless: bool,
    /// The actor's state has to be given to this entry first.
    pub restore: Option<u32>,
    pub entry: u32,
    pub inputs: Vec<u64>,
    /// Those that it binds or changes.
    pub variables: Vec<Variable>,
}

impl Probe<'_> {
    /// `others` finds what the text requires.
    pub fn check(&self, picture: &Picture, others: &dyn Sources) -> Result<Probed, Diagnostics> {
        on_large_stack(|| {
            let mut problems = Vec::new();
            let mut program = super::resolved(picture, others, &mut problems);
            let sources = super::Remembered { picture, others };
            let added =
                (!problems.iter().any(Problem::is_error)).then(|| self.add(&mut program, &sources, &mut problems));
            let Some(Some((found, inputs, variables))) = added else {
                return Err(Diagnostics::locate(problems, &program.files));
            };
            let type_name = program.show(&found.ty, &[]) + &program.show_effects(&found.effects, &[]);
            let is_textless = program.structural_gap(&found.ty, program.known.text).is_some();
            let has_text = found.has_text(&program);
            let checked = Checked::new(program, problems, Purpose::Module)?;
            let (entry, restore) =
                Outline::of(checked.program(), Purpose::Module, &Target::Probe, None).probe.unwrap_or_default();
            Ok(Probed { checked, type_name, has_text, is_textless, restore, entry, inputs, variables })
        })
    }

    /// `None` after an error.
    fn add(
        &self,
        program: &mut Program,
        sources: &dyn Sources,
        problems: &mut Vec<Problem>,
    ) -> Option<(Found, Vec<u64>, Vec<Variable>)> {
        let source = crate::source::cleaned(self.source);
        let (label, earlier) = match self.asked {
            Asked::Line(variables, _) => ("<prompt>", mentioned(variables, &source)),
            _ => ("<eval>", Vec::new()),
        };
        let mut preamble = Preamble::default();
        preamble.bind(program, &earlier);
        let (module, text) =
            (program.module_at(self.module).unwrap_or(program.entry), format!("{source}\n{}", preamble.text));
        if text.len() > MAX_SOURCE_BYTES {
            let start = Span { file: program.module(program.entry).file, ..Span::default() };
            problems.push(Problem::new(
                Code::TooLarge,
                start,
                format!("the text is over {} MiB", MAX_SOURCE_BYTES >> 20),
            ));
            return None;
        }
        // The line's own text comes first, so that its errors have the line numbers that its author sees.
        let (module, file) = program.add_snippet(module, label, text, sources, problems);
        let (text, span) = (&program.file(file).source.text, Span { file, start: 0, end: source.len() as u32 });
        let mut statements = snippet::statements(file, text, source.len()..text.len(), problems);
        let own = snippet::statements(file, text, 0..source.len(), problems);
        if own.is_empty() && !matches!(self.asked, Asked::Line(..)) {
            problems.push(Problem::new(Code::Syntax, span, "expected an expression"));
        }
        statements.extend(own);

        let name = |text: &str| Name { text: text.into(), span };
        let actor =
            self.actor.and_then(|at| program.actors.get(at).copied()).filter(|id| program.data(*id).module == module);
        let params = preamble.params.iter().map(|(hidden, ty, _)| (&**hidden, ty.clone()));
        let params = params.chain(actor.map(|actor| ("state", Ty::data(actor, []))));
        let head = |text: &str, body| {
            Arc::new(ast::Function { name: name(text), signature: span, body, ..Default::default() })
        };
        let mut function = Function {
            ast: head("eval!", None),
            module,
            role: Role::Probe(actor),
            generics: Vec::new(),
            self_ty: None,
            params: params.map(|(text, ty)| Param { name: name(text), ty, is_var: false }).collect(),
            result: Ty::Never,
            effects: EffectSet::default(),
            body: OnceLock::new(),
        };
        let has_errors = |problems: &[Problem]| problems.iter().any(Problem::is_error);
        (!has_errors(problems)).then_some(())?;
        let wanted = if let Asked::Value(layout) = self.asked { Some(layout) } else { None };
        let found = infer(program, &function, &statements, wanted, problems);
        for problem in
            problems.iter_mut().filter(|problem| problem.code == Code::UnknownName && problem.span.file == file)
        {
            let unknown = &text[problem.span.start as usize..problem.span.end as usize];
            if preamble.stale.iter().any(|stale| stale == unknown) {
                let message = format!("the type of `{unknown}` has been declared anew, and its value no longer fits");
                *problem =
                    Problem::new(Code::Mismatch, problem.span, message).help("bind it again, or put the old type back");
            }
        }
        (!has_errors(problems)).then_some(())?;

        let expr = |kind| Expr { kind, span };
        let mut variables = Vec::new();
        function.result = match self.asked {
            Asked::Line(_, mut number) => {
                let shown = if found.has_text(program) { statements.pop() } else { None };
                let mut replies =
                    vec![expr(shown.map_or(ExprKind::Text(String::new()), |last| ExprKind::Interpolation(vec![last])))];
                for (bound, ty, is_var) in &found.variables {
                    let value = match StoredType::of(program, ty) {
                        Some(stored) => {
                            replies.push(expr(ExprKind::Name(name(bound))));
                            number += 1;
                            Value::Stored(number - 1, Arc::new(stored))
                        }
                        None if found.is_repeatable => Value::Remade(source.as_str().into(), earlier.as_slice().into()),
                        None => {
                            let message = format!(
                                "`{bound}` is a `{}`, which lasts only from a line with no effects",
                                program.show(ty, &[])
                            );
                            problems.push(
                                Problem::new(Code::NotPortable, span, message)
                                    .help("do the effects on a line of their own"),
                            );
                            return None;
                        }
                    };
                    variables.push(Variable { name: bound.to_string(), is_var: *is_var, value });
                }
                statements.push(expr(ExprKind::List(
                    replies.into_iter().map(|it| expr(ExprKind::Message(Box::new(it)))).collect(),
                )));
                function.effects = found.effects.clone();
                Ty::data(program.known.list, [program.known.bytes()])
            }
            _ if let Some(effect) = found.first_effect => {
                let message = format!(
                    "what is evaluated can have no effects, and this has{}",
                    program.show_effects(&found.effects, &[])
                );
                let help = (!found.effects.throws.is_empty()).then(|| "catch the throw inside it, with `try`".into());
                problems.push(Problem::new(Code::NotPure, effect, message).help_if(help));
                return None;
            }
            Asked::Text => {
                let last = statements.pop()?;
                statements.push(expr(ExprKind::Interpolation(vec![last])));
                program.known.string()
            }
            Asked::Value(layout) => {
                let fits = |own: Layout| own.same_structure(layout) && !own.holds_handle();
                if found.ty != Ty::Never && !program.layout(&found.ty).is_ok_and(fits) {
                    let (wanted, shown) = (layout.show(0), program.show(&found.ty, &[]));
                    let why = if layout.holds_handle() { "; a handle cannot be passed out" } else { "" };
                    problems.push(Problem::new(
                        Code::Mismatch,
                        span,
                        format!("expected the structure of `{wanted}`, found `{shown}`{why}"),
                    ));
                    return None;
                }
                found.ty.clone()
            }
        };
        let action = if matches!(self.asked, Asked::Line(..)) { "line!" } else { "eval" };
        function.ast = head(action, Some(expr(ExprKind::Block(statements))));
        let id = program.add_hidden(function);
        program.probe = Some((id, found.reads_state));
        Some((found, preamble.params.iter().map(|(_, _, number)| *number).collect(), variables))
    }
}

impl Found {
    fn has_text(&self, program: &Program) -> bool {
        !self.ty.is_unit() && self.ty != Ty::Never && program.structural_gap(&self.ty, program.known.text).is_none()
    }
}
