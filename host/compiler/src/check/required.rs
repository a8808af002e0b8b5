//! `require!`, and the members of what it gives. All become calls into the library's `required.hk`.

use hanki_abi::{Effects, Signature};

use super::Checker;
use super::actor::{number, tuple};
use super::call::Given;
use super::effects::Demand;
use super::tree::{Expr, ExprKind};
use crate::diagnostic::{Code, Problem};
use crate::resolve::names::suggest;
use crate::resolve::program::Role;
use crate::resolve::required::{Member, Requirement};
use crate::resolve::types::{EffectSet, Ty};
use crate::source::Span;
use crate::syntax::ast::Name;
use crate::syntax::required::REQUIRE;

impl Checker<'_> {
    pub fn required_module(&mut self, path: &str, span: Span) -> Expr {
        let found = self.program.required_paths.get(&(self.function.module, path.to_owned()));
        let Some(&Some(position)) = found else { return self.fail_quietly(span) };
        self.demand_load(Effects::IO, None, &Name { text: REQUIRE.into(), span });
        let ty = self.program.requirements[position as usize].ty.clone();
        self.library_call(("required", "open!"), vec![ty], vec![number(position, span)], span)
    }

    pub fn required_call(&mut self, module: Expr, requirement: u32, name: &Name, given: Given) -> Expr {
        let (of, span) = (&self.program.requirements[requirement as usize], given.span);
        let Some(Member::Function { position, params, result, throws }) = of.members.get(&name.text) else {
            self.report(no_member(of, name));
            return self.abandon(given);
        };
        let signature = &of.module.manifest.exports[*position as usize].signature;
        let describe = |_: &mut Self| (signature.name.clone(), Some(format!("it is `{signature}`")));
        if !self.count_arguments(&given, params.len(), describe) {
            return self.abandon(given);
        }
        let arguments = tuple((0..).zip(self.plain_arguments(given.written, params)).collect(), params.clone(), span);
        let thrown = throws.as_ref().map(|own| self.thrown_as(own, signature, name.span));
        self.demand_load(signature.effects, thrown.clone(), name);
        self.required_effects.push((requirement, signature.effects));
        let reply = thrown
            .clone()
            .map_or(result.clone(), |thrown| Ty::data(self.program.known.result, [result.clone(), thrown]));
        let types = vec![of.ty.clone(), arguments.ty.clone(), reply.clone()];
        let arguments = vec![module, number(requirement, span), number(*position, span), arguments];
        let call = self.library_call(("required", "call"), types, arguments, span);
        let call = self.meet_fault(call, &name.text);
        match thrown {
            Some(_) => self.library_call(("actor", "result_or_throw"), reply.args().to_vec(), vec![call], span),
            None => call,
        }
    }

    pub fn required_constant(&mut self, module: Expr, requirement: u32, name: &Name, span: Span) -> Expr {
        let of = &self.program.requirements[requirement as usize];
        let Some(&Member::Constant { position, kept }) = of.members.get(&name.text) else {
            return self.fail(no_member(of, name));
        };
        self.demand_load(Effects::NONE, None, name);
        let arguments = vec![module, number(requirement, span), number(position, span)];
        let prepare = self.library_call(("required", "prepare"), vec![of.ty.clone()], arguments, span);
        let ty = self.program.function(kept).result.clone();
        let steps =
            vec![self.meet_fault(prepare, &name.text), Expr { kind: ExprKind::Const(kept), ty: ty.clone(), span }];
        Expr { kind: ExprKind::Block(steps), ty, span }
    }

    /// The body of the constant that keeps a required one.
    pub fn read_required(&mut self, requirement: u32, position: u32, span: Span) -> Expr {
        let arguments = vec![number(requirement, span), number(position, span)];
        self.library_call(("required", "constant"), vec![self.function.result.clone()], arguments, span)
    }

    fn demand_load(&mut self, named: Effects, thrown: Option<Ty>, name: &Name) {
        let throws = [Ty::data(self.program.known.load_error, [])].into_iter().chain(thrown).collect();
        let effects = EffectSet { named, throws, passes: false };
        self.demand(Demand { effects, is_action: name.is_action(), by: name.text.clone(), span: name.span });
    }

    /// The module's own type cannot be named, so a throw takes one of the same structure that is caught or declared.
    fn thrown_as(&mut self, own: &Ty, signature: &Signature, span: Span) -> Ty {
        let (program, frames) = (self.program, self.frames.iter().rev());
        let met: Vec<&Ty> = frames.flat_map(|frame| frame.caught.iter().rev().chain(&frame.declared)).collect();
        let fits =
            |ty: &&&Ty| program.shape(ty).ok().zip(signature.throws.as_ref()).is_some_and(|(a, b)| a.same_structure(b));
        if let Some(ty) = met.iter().find(|ty| **ty == own).or_else(|| met.iter().find(fits)) {
            return (*ty).clone();
        } else if self.function.role == Role::Test || own.data_id().is_some_and(|id| !program.is_nameless(id)) {
            return own.clone();
        }
        let Some(shape) = &signature.throws else { return Ty::Error };
        let message = format!(
            "`{}` may throw `{shape}`, which `{}` neither catches nor declares",
            signature.name,
            self.function.name()
        );
        let help = format!("catch or declare a type of the same structure:\n{}", shape.declarations().join("\n"));
        self.report(Problem::new(Code::Uncaught, span, message).help(help.trim_end()));
        Ty::Error
    }
}

fn no_member(of: &Requirement, name: &Name) -> Problem {
    let (manifest, path, text) = (&of.module.manifest, &of.path, &name.text);
    let is_type = || {
        let mut shapes: Vec<_> = manifest.exports.iter().flat_map(|export| export.signature.shapes()).collect();
        std::iter::from_fn(|| shapes.pop().inspect(|shape| shapes.extend(shape.parts())))
            .any(|shape| shape.name() == Some(text))
    };
    let (message, help) = match (of.members.get(text), manifest.unexported.iter().find(|hidden| hidden.name == *text)) {
        (Some(Member::Function { .. }), _) => {
            (format!("`{text}` is a function of {path}"), Some(format!("call it: `{text}(…)`")))
        }
        (Some(Member::Constant { .. }), _) => {
            (format!("`{text}` is a constant of {path}"), Some("remove the parentheses".into()))
        }
        (_, Some(hidden)) => (format!("`{text}` cannot be used from outside {path}, because {}", hidden.reason), None),
        _ if name.is_capital() && is_type() => (
            format!("`{text}` is a type of {path}, and `require!` gives only functions and constants"),
            Some(format!("have one of its functions make the value, or declare a `{text}` of the same structure here")),
        ),
        _ => (
            format!("{path} has no `pub` function or constant `{text}`"),
            suggest(text, of.members.keys().map(|name| name.as_str())),
        ),
    };
    Problem::new(Code::UnknownMember, name.span, message).help_if(help)
}
