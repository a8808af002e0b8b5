//! `spawn`, messages, `send`, `await`, and `state` and `self` inside an actor. All become calls into the library's
//! `actor.hk`.

use hanki_abi::Effects;

use super::Checker;
use super::call::Given;
use super::effects::Demand;
use super::path::{Named, Wanted};
use super::tree::{Argument, Expr, ExprKind, LocalId};
use crate::diagnostic::{Code, Problem};
use crate::resolve::names::suggest;
use crate::resolve::program::{DataId, Function, Role};
use crate::resolve::types::{EffectSet, Head, Ty};
use crate::source::Span;
use crate::syntax::ast::{self, ExprKind as Ast, Name};

/// What becomes of a message's reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reply {
    Awaited,
    Future,
    Ignored,
}

pub(super) fn number(value: u32, span: Span) -> Expr {
    Expr { kind: ExprKind::Integer(value.into()), ty: Ty::U32, span }
}

pub(super) fn tuple(parts: Vec<(u32, Expr)>, types: Vec<Ty>, span: Span) -> Expr {
    Expr { kind: ExprKind::Construct(0, parts), ty: Ty::node(Head::Tuple, types), span }
}

impl Checker<'_> {
    /// The local that is the state, inside an actor.
    pub fn state_local(&self) -> Option<LocalId> {
        self.function.role.actor().map(|_| LocalId(self.function.params.len() as u32 - 1))
    }

    fn actor_call(&mut self, name: &str, types: Vec<Ty>, arguments: Vec<Expr>, span: Span) -> Expr {
        self.library_call(("actor", name), types, arguments, span)
    }

    /// `self`.
    pub fn myself(&mut self, actor: DataId, span: Span) -> Expr {
        self.actor_call("myself", vec![Ty::data(actor, [])], Vec::new(), span)
    }

    /// The hidden last argument of a call to one of this actor's helpers.
    pub fn state_argument(&mut self, helper: &Function, others: &[Argument], span: Span) -> Option<Argument> {
        let state = self.state_local().filter(|_| matches!(helper.role, Role::Helper(_)))?;
        let is_state = |argument: &&Argument| matches!(argument, Argument::Var(place) if matches!(place.root().kind, ExprKind::Local(root) if root == state));
        if let Some(field) = others.iter().find(is_state) {
            let problem = Problem::new(
                Code::VarArgument,
                field.expr().span,
                "a state field cannot be a `var` argument to a helper of its own actor",
            );
            self.report(problem.help("let the helper change `state` itself, or make it a function outside the actor"));
        }
        let value = self.use_local(state, span);
        // A pure function that calls an action has its error already.
        Some(if helper.is_action() && (self.local(state).is_var || self.function.is_action()) {
            Argument::Var(self.place(value))
        } else {
            Argument::Value(value)
        })
    }

    pub fn spawn(&mut self, written: &ast::Expr, span: Span) -> Expr {
        let misused = |checker: &mut Self| {
            checker.fail(
                Problem::new(Code::Misplaced, span, "`spawn` takes an actor and its fields")
                    .help("write `spawn Counter()` or `spawn Counter(count: 5)`"),
            )
        };
        let Ast::Call(callee, arguments) = &written.kind else { return misused(self) };
        let ty = match self.path(callee, Wanted::Struct) {
            Some(Named::Type(ty)) => ty,
            Some(Named::Error) => return Expr::error(span),
            _ => return misused(self),
        };
        let Some(kind) = self.program.actors.iter().position(|actor| ty.is(*actor)) else { return misused(self) };
        let given = Given { checked: Vec::new(), written: arguments, span: written.span, name_span: callee.span };
        let ExprKind::Construct(_, fields) = self.fields(&ty, given, &ty).kind else { return Expr::error(span) };
        // The actor works out its own starting values.
        let option = |ty: &Ty| Ty::data(self.program.known.option, [ty.clone()]);
        let types: Vec<Ty> = self.program.field_types(&ty, 0).iter().map(option).collect();
        let optional = |(position, value): (u32, Expr)| {
            let is_default =
                matches!(value.kind, ExprKind::Call(id, ..) if self.program.function(id).role == Role::FieldDefault);
            let kind =
                if is_default { ExprKind::Construct(0, Vec::new()) } else { ExprKind::Construct(1, vec![(0, value)]) };
            (position, Expr { kind, ty: types[position as usize].clone(), span })
        };
        let fields = tuple(fields.into_iter().map(optional).collect(), types.clone(), span);
        let effects = EffectSet { named: Effects::IO, ..EffectSet::default() };
        self.demand(Demand { effects, is_action: true, by: "spawn".into(), span });
        let call =
            self.actor_call("spawn!", vec![ty, fields.ty.clone()], vec![number(kind as u32, span), fields], span);
        self.meet_fault(call, "spawn")
    }

    pub fn send(&mut self, written: &ast::Expr, reply: Reply, span: Span) -> Expr {
        if let Ast::Call(callee, arguments) = &written.kind
            && let Ast::Member(receiver, name) = &callee.kind
        {
            let receiver = self.infer(receiver);
            let (ty, given) = (
                self.known_type(&receiver),
                Given { checked: Vec::new(), written: arguments, span, name_span: name.span },
            );
            if ty == Ty::Error {
                return self.abandon(given);
            } else if ty.is(self.program.known.actor_ref) {
                return self.message(receiver, name, given, reply);
            }
        }
        let problem = Problem::new(Code::Misplaced, span, "`send` takes a message to an `ActorRef`");
        self.fail(problem.help("write `send counter.add!(1)`; to go on while a module works, call it from an actor"))
    }

    pub fn message(&mut self, receiver: Expr, name: &Name, given: Given, reply: Reply) -> Expr {
        let (program, span) = (self.program, given.span);
        let of = self.types.shallow(&receiver.ty).args()[0].clone();
        let of = self.known_type(&Expr { kind: ExprKind::Error, ty: of, span: receiver.span });
        let actor = of.data_id().and_then(|id| program.data(id).actor.as_ref());
        let found = actor.and_then(|actor| actor.by_name.get(&name.text)).map(|id| program.function(*id));
        let Some((handler, Role::Handler(_, position))) = found.map(|handler| (handler, handler.role)) else {
            let handlers = actor.into_iter().flat_map(|actor| &actor.handlers).map(|id| program.function(*id).name());
            let help = if found.is_some() {
                Some(format!("it is a helper: inside the actor, call it as `{}(…)`", name.text))
            } else {
                suggest(&name.text, handlers)
            };
            if of != Ty::Error {
                let message = format!("`{}` has no handler `{}`", self.show(&of), name.text);
                self.report(Problem::new(Code::UnknownMember, name.span, message).help_if(help));
            }
            return self.abandon(given);
        };
        let types: Vec<Ty> = handler.written_params().iter().map(|param| param.ty.with(&[])).collect();
        let describe = |checker: &mut Self| (handler.name().to_owned(), Some(checker.signature_hint(handler)));
        if handler.ast.bad_signature || !self.count_arguments(&given, types.len(), describe) {
            return self.abandon(given);
        }
        let arguments = tuple((0..).zip(self.plain_arguments(given.written, &types)).collect(), types, span);
        let throws = if reply == Reply::Awaited { handler.effects.with(&[]).throws } else { Vec::new() };
        let effects = EffectSet { named: handler.effects.named, throws, passes: false };
        self.demand(Demand { effects, is_action: true, by: name.text.clone(), span: name.span });
        let answer = program.reply_type(handler).with(&[]);
        let (function, types) = match reply {
            Reply::Awaited => ("ask", vec![of, arguments.ty.clone(), answer.clone()]),
            Reply::Future => ("send_for", vec![of, arguments.ty.clone(), answer.clone()]),
            Reply::Ignored => ("tell", vec![of, arguments.ty.clone()]),
        };
        let call = self.actor_call(function, types, vec![receiver, number(position, span), arguments], span);
        let call = self.meet_fault(call, &name.text);
        if reply != Reply::Awaited || handler.effects.throws.is_empty() {
            return call;
        }
        self.actor_call("result_or_throw", answer.args().to_vec(), vec![call], span)
    }

    pub fn wait(&mut self, future: &ast::Expr, span: Span) -> Expr {
        let answer = self.fresh();
        let future = self.check(future, &Ty::data(self.program.known.future, [answer.clone()]));
        if future.ty == Ty::Error || future.diverges() {
            return future;
        }
        self.demand(Demand { effects: EffectSet::default(), is_action: true, by: "await".into(), span });
        let call = self.actor_call("await!", vec![answer], vec![future], span);
        self.meet_fault(call, "await")
    }
}
