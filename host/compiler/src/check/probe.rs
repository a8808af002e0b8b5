//! Finds the type and the effects of text that declares neither: what is evaluated, or typed at the prompt.

use hanki_abi::actor::{Layout, Part};
use smol_str::SmolStr;

use super::actor::Reply;
use super::call::Given;
use super::effects::{Demand, Frame};
use super::tree::{Expr, ExprKind, LocalId};
use super::{Checker, in_passes};
use crate::diagnostic::Problem;
use crate::resolve::program::{Function, Program, Role};
use crate::resolve::types::{EffectSet, Head, Ty};
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast};
use crate::syntax::required::REQUIRE;

/// How many parts of the type that is wanted guide inference.
const MOST_HINTS: usize = 200;

pub(crate) struct Found {
    /// That of the last statement.
    pub ty: Ty,
    pub effects: EffectSet,
    /// The first call or `throw` that has an effect.
    pub first_effect: Option<Span>,
    /// Running it again does nothing new.
    pub is_repeatable: bool,
    pub reads_state: bool,
    /// The names that it binds or changes for what follows, each with its type and whether it is a `var`.
    pub variables: Vec<(SmolStr, Ty, bool)>,
}

/// `wanted` is the layout that its value should have.
pub(crate) fn infer(
    program: &Program,
    function: &Function,
    statements: &[ast::Expr],
    wanted: Option<&Layout>,
    problems: &mut Vec<Problem>,
) -> Found {
    let (body, _, (mut found, locals)) = in_passes(program, function, problems, |checker| {
        let expected = wanted.map(|layout| checker.hint(layout, 0, &mut { MOST_HINTS }));
        // Nothing has the type of a line's `return`.
        checker.frames.push(Frame::new(expected.clone().unwrap_or(Ty::Never), Vec::new(), 0));
        let (earlier, last) = statements.split_at(statements.len().saturating_sub(1));
        let mut checked: Vec<Expr> = earlier.iter().map(|statement| checker.statement(statement)).collect();
        checked.push(match (last.first(), &expected) {
            (Some(last), Some(expected)) => checker.check(last, expected),
            (Some(last), None) => checker.infer(last),
            (None, _) => Expr::unit(function.span()),
        });
        let mut demands: Vec<Demand> = checker.frames.pop().map(|frame| frame.demands).unwrap_or_default();
        let ty = checked.last().map_or(Ty::unit(), |last| last.ty.clone());
        let is_idempotent =
            |demand: &Demand| demand.by == REQUIRE || !demand.is_action && demand.effects.named.is_empty();
        let found = Found {
            ty: ty.clone(),
            is_repeatable: demands.iter().all(is_idempotent),
            first_effect: demands.first().map(|demand| demand.span),
            effects: checker.effects_of(&mut demands),
            reads_state: checker.state_local().is_some_and(|state| checker.used.contains(&state)),
            variables: Vec::new(),
        };
        let is_latest = |id: &&LocalId| checker.find_local(&checker.local(**id).name) == Some(**id);
        let locals: Vec<LocalId> = checker.in_scope.iter().filter(is_latest).copied().collect();
        (Expr { kind: ExprKind::Block(checked), ty, span: function.span() }, (found, locals))
    });
    let is_own = |offset: u32| offset < function.ast.signature.end;
    for id in locals.into_iter().filter(|id| id.0 as usize >= function.params.len()) {
        let local = &body.locals[id.0 as usize];
        if is_own(local.span.start) || body.writes.iter().any(|(at, written)| *written == id && is_own(*at)) {
            found.variables.push((local.name.clone(), local.ty.solved_by(&body.solved), local.is_var));
        }
    }
    found.ty = found.ty.solved_by(&body.solved);
    found.effects.throws.iter_mut().for_each(|ty| *ty = ty.solved_by(&body.solved));
    found
}

impl Checker<'_> {
    /// Whether an earlier line at the prompt bound this, so that it can be bound anew. Those follow the line's own text.
    pub fn is_from_earlier_line(&self, local: LocalId) -> bool {
        matches!(self.function.role, Role::Probe(_))
            && local.0 as usize >= self.function.params.len()
            && self.local(local).span.start >= self.function.ast.signature.end
    }

    /// At the prompt, `bump!()` and `Counter.bump!()` are messages to the module's own actor.
    pub fn own_message<'g>(&mut self, callee: &ast::Expr, given: Given<'g>) -> Result<Expr, Given<'g>> {
        let (program, Role::Probe(Some(actor))) = (self.program, self.function.role) else { return Err(given) };
        let name = match &callee.kind {
            Ast::Name(name) if program.item(self.function.module, &name.text).is_none() => name,
            Ast::Member(owner, name) if matches!(&owner.kind, Ast::Name(it) if it.text == program.data(actor).name()) => {
                name
            }
            _ => return Err(given),
        };
        let found = program.data(actor).actor.as_ref().and_then(|actor| actor.by_name.get(&name.text));
        if !found.is_some_and(|id| matches!(program.function(*id).role, Role::Handler(..))) {
            return Err(given);
        }
        let myself = self.myself(actor, callee.span);
        Ok(self.message(myself, name, given, Reply::Awaited))
    }

    /// A type with that layout, open wherever the layout has a type with a name.
    fn hint(&mut self, layout: &Layout, part: u32, left: &mut usize) -> Ty {
        let (known, part) = (self.program.known, &layout.parts[part as usize]);
        let is = |names: [&str; 2]| matches!(part, Part::Sum { variants, .. } if variants.iter().map(|(name, _)| name).eq(names));
        let inner = part.inner();
        let head = match part {
            _ if *left <= inner.len() => return self.fresh(),
            Part::Bool => return Ty::Bool,
            Part::Integer(integer) => return Ty::Int(*integer),
            Part::F32 => return Ty::F32,
            Part::F64 => return Ty::F64,
            Part::String => return known.string(),
            Part::Bytes => return known.bytes(),
            Part::List(_) => Head::Data(known.list),
            Part::Set(_) => Head::Data(known.set),
            Part::Map(..) => Head::Data(known.map),
            Part::Tuple(_) => Head::Tuple,
            _ if is(["None", "Some"]) && inner.len() == 1 => Head::Data(known.option),
            _ if is(["Ok", "Err"]) && inner.len() == 2 => Head::Data(known.result),
            _ => return self.fresh(),
        };
        *left -= inner.len();
        Ty::node(head, inner.into_iter().map(|part| self.hint(layout, part, left)).collect::<Vec<_>>())
    }
}
