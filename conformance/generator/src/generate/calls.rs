//! Calls, and the helpers, methods and constants that are made to be called.

use super::members::MEMBERS;
use super::places::{Access, Path};
use super::{Generator, Scope};
use crate::tree::{Expr, Function, Home, Mode, Op, Operator, Signature};
use crate::types::{Head, OPTION, RESULT, Throws, Ty, can};

/// How many members or functions are looked at for one that fits.
const TRIES: usize = 6;
/// How far back a call looks for a function. Older ones belong to other programs.
const RECENT: usize = 12;

impl Generator {
    pub(super) fn member_call(&mut self, wanted: Option<&Ty>, depth: i32) -> Option<Expr> {
        let fits = |result: &Ty| wanted.is_none_or(|wanted| result.fits(wanted, &mut [None, None, None]));
        let fitting: Vec<_> = MEMBERS.iter().filter(|member| fits(&member.signature.result)).collect();
        (0..TRIES).find_map(|_| {
            let member = self.pick(&fitting)?;
            let signature = self.instantiate(&member.signature, wanted, None)?;
            Some(Expr::new(&signature.result, Op::Member(member), self.arguments(&signature, None, depth)?))
        })
    }

    /// A call of a library method that changes that place.
    pub(super) fn changing_call(&mut self, path: &Path, depth: i32) -> Option<Expr> {
        let changes = |(mode, ty): &(Mode, Ty)| *mode == Mode::Var && ty.fits(path.ty(), &mut [None, None, None]);
        let fitting: Vec<_> = MEMBERS.iter().filter(|member| changes(&member.signature.parameters[0])).collect();
        let member = self.pick(&fitting)?;
        let signature = self.instantiate(&member.signature, None, Some(path.ty()))?;
        Some(Expr::new(&signature.result, Op::Member(member), self.arguments(&signature, Some(path), depth)?))
    }

    pub(super) fn known_call(&mut self, wanted: Option<&Ty>, depth: i32) -> Option<Expr> {
        (0..TRIES).find_map(|_| {
            let from = if self.chance(70) { self.callable.len().saturating_sub(RECENT) } else { 0 };
            let id = *self.rng.choice(&self.callable[from..])?;
            let signature = self.instantiate(&self.module.functions[id].signature.clone(), wanted, None)?;
            Some(Expr::new(&signature.result, Op::Call(id), self.arguments(&signature, None, depth)?))
        })
    }

    /// Chooses type arguments. The first parameter has a type that is in use, which keeps the variety modest.
    fn instantiate(&mut self, generic: &Signature, result: Option<&Ty>, first: Option<&Ty>) -> Option<Signature> {
        let mut chosen = vec![None; generic.bounds.len()];
        if generic.throws & !self.scope.throws != 0 || result.is_some_and(|ty| !generic.result.fits(ty, &mut chosen)) {
            return None;
        }
        if let Some((_, pattern)) = generic.parameters.first().filter(|parameter| parameter.1.parameters() != 0) {
            if let Some(first) = first {
                pattern.fits(first, &mut chosen);
            } else if !(matches!(pattern.head, Head::Parameter(_))
                || pattern.head == Head::Declared(OPTION) && self.chance(8))
            {
                let known = self.types.iter().chain(&self.scope.types);
                let fitting: Vec<&Ty> = known.filter(|ty| pattern.fits(ty, &mut chosen.clone())).collect();
                pattern.fits(self.rng.choice(fitting)?, &mut chosen);
            }
        }
        let mut arguments = Vec::new();
        for (choice, &bound) in chosen.into_iter().zip(&generic.bounds) {
            let ty = choice.unwrap_or_else(|| self.interesting_type(bound));
            arguments.push((self.abilities(&ty) & bound == bound).then_some(ty)?);
        }
        Some(Signature {
            bounds: Vec::new(),
            parameters: generic.parameters.iter().map(|(mode, ty)| (*mode, ty.substitute(&arguments))).collect(),
            result: generic.result.substitute(&arguments),
            throws: generic.throws,
        })
    }

    /// Fails, before it has made anything, if there is no place for a `var` parameter.
    fn arguments(&mut self, signature: &Signature, receiver: Option<&Path>, depth: i32) -> Option<Vec<Expr>> {
        let (mut taken, mut paths) = (Vec::new(), Vec::new());
        for (mode, ty) in &signature.parameters {
            if *mode == Mode::Var {
                let path = match receiver {
                    Some(path) => path.shortened(0),
                    None => self.path(Access::Change, &taken, |found| found == ty)?,
                };
                taken.push(path.root.name);
                paths.insert(0, path);
            } else if *mode == Mode::Log {
                self.scope.log?;
            }
        }
        let mut arguments = Vec::new();
        for (mode, ty) in &signature.parameters {
            arguments.push(match mode {
                Mode::Var => self.follow(&paths.pop()?, Access::Change, depth - 1).var(),
                Mode::Log => Expr::local(ty, self.scope.log?).var(),
                Mode::Small => self.small(depth - 1),
                Mode::Through => self.passed_function(ty, depth - 1),
                Mode::Value => {
                    let value = self.expression(ty, depth - 1);
                    self.or_leaving(value, depth - 1)
                }
            });
        }
        self.unread.extend(taken);
        Some(arguments)
    }

    fn may_call(&self, function: &Ty) -> bool {
        matches!(function.head, Head::Function(throws) if throws & !self.scope.throws == 0)
    }

    /// An argument for a `[..]` parameter, which may throw whatever the caller may.
    fn passed_function(&mut self, ty: &Ty, depth: i32) -> Expr {
        let fitting = self.scope.locals.iter().filter(|local| self.may_call(&local.ty) && local.ty.args == ty.args);
        let held = self.pick(&fitting.map(|local| Expr::local(&local.ty, local.name)).collect::<Vec<_>>());
        let throws = self.scope.throws;
        held.filter(|_| self.chance(70))
            .or_else(|| if self.chance(10) { self.named_function(ty, throws) } else { None })
            .unwrap_or_else(|| self.closure(ty, throws, depth.max(0)))
    }

    /// A call of a function value.
    pub(super) fn apply(&mut self, wanted: Option<&Ty>, depth: i32) -> Option<Expr> {
        let allowed = self.scope.throws;
        let fits = |ty: &Ty| {
            matches!(ty.head, Head::Function(throws) if throws & !allowed == 0)
                && wanted.is_none_or(|wanted| ty.signature().1 == wanted)
        };
        let function = match self.scope.locals.iter().find(|local| local.mode == Mode::Through && fits(&local.ty)) {
            Some(local) => Expr::local(&local.ty, local.name),
            None => {
                let path = self.path(Access::Read, &[], fits)?;
                self.follow(&path, Access::Read, depth - 1)
            }
        };
        Some(self.call_value(function, depth))
    }

    pub(super) fn call_value(&mut self, function: Expr, depth: i32) -> Expr {
        let ty = function.ty.clone();
        let (parameters, result) = ty.signature();
        let arguments = parameters.iter().map(|ty| self.expression(ty, depth - 1));
        Expr::new(result, Op::Apply, std::iter::once(function).chain(arguments).collect::<Vec<_>>())
    }

    fn may_define(&self) -> bool {
        self.scope.helpers_left > 0 && self.scope.bounds.is_empty() && self.nodes_left > 0
    }

    pub(super) fn constant(&mut self, ty: &Ty, depth: i32) -> Option<Expr> {
        self.may_define().then_some(())?;
        let signature = Signature { bounds: Vec::new(), parameters: Vec::new(), result: ty.clone(), throws: 0 };
        let body = self.within(Scope::default(), |generator| generator.expression(ty, depth.min(2)));
        let id = self.module.functions.len();
        self.module.functions.push(Function { home: Home::Constant, signature, names: Vec::new(), body });
        self.callable.push(id);
        Some(Expr::new(ty, Op::Call(id), []))
    }

    pub(super) fn named_function(&mut self, ty: &Ty, throws: Throws) -> Option<Expr> {
        self.may_define().then_some(())?;
        let (parameters, result) = ty.signature();
        let parameters = parameters.iter().map(|ty| (Mode::Value, ty.clone())).collect();
        let id = self.helper(Home::Free, Signature { bounds: Vec::new(), parameters, result: result.clone(), throws });
        Some(Expr::new(&Ty::new(Head::Function(throws), ty.args.clone()), Op::Function(id), []))
    }

    /// Makes a function to suit the locals at hand, and calls it.
    pub(super) fn new_call(&mut self, result: &Ty, depth: i32) -> Option<Expr> {
        self.may_define().then_some(())?;
        let mut parameters: Vec<(Mode, Ty)> = Vec::new();
        let mut taken = Vec::new();
        for _ in 0..self.rng.u32(1..=3) {
            let place = if self.chance(40) { self.path(Access::Change, &taken, |_| true) } else { None };
            taken.extend(place.iter().map(|path| path.root.name));
            parameters.push(match (place, parameters.last()) {
                (Some(path), _) => (Mode::Var, path.ty().clone()),
                (_, Some((_, before))) if self.chance(35) => (Mode::Value, before.clone()),
                _ if self.chance(30) => (Mode::Value, result.clone()),
                _ => (Mode::Value, self.interesting_type(0)),
            });
        }
        // Each type parameter is the type of some parameter, so that the body can always find a value of it.
        let mut arguments = Vec::new();
        while self.chance(25) && arguments.len() < 2 {
            let (_, ty) = self.one_of(&parameters);
            let argument = self.pick(&ty.args).filter(|_| self.rng.bool()).unwrap_or(ty);
            if !argument.is_unit() && !arguments.contains(&argument) {
                parameters
                    .extend((!parameters.iter().any(|p| p.1 == argument)).then(|| (Mode::Value, argument.clone())));
                arguments.push(argument);
            }
        }
        if self.chance(20) {
            let types = [self.one_of(&parameters).1, if self.chance(60) { result.clone() } else { self.any_type() }];
            parameters.push((Mode::Through, Ty::new(Head::Function(0), types)));
        }
        let generalise = |(mode, ty): &(Mode, Ty)| match mode {
            Mode::Through => {
                (*mode, Ty::new(ty.head, Vec::from_iter(ty.args.iter().map(|t| t.generalise(&arguments)))))
            }
            _ => (*mode, ty.generalise(&arguments)),
        };
        let mut generic: Vec<(Mode, Ty)> = parameters.iter().map(generalise).collect();
        for (percent, extra) in
            [(20, (Mode::Small, Ty::INT)), (if self.scope.log.is_some() { 85 } else { 0 }, (Mode::Log, Ty::TEXT))]
        {
            if self.chance(percent) {
                parameters.push(extra.clone());
                generic.push(extra);
            }
        }
        let throws = if self.chance(75) { self.scope.throws } else { 0 };
        let bounds: Vec<u8> =
            arguments.iter().map(|ty| self.abilities(ty) & (can::STRUCTURAL | can::MEASURE)).collect();
        let owner = &generic[0].1;
        let is_own = matches!(owner.head, Head::Declared(id) if id > RESULT)
            && owner.args.iter().cloned().eq((0..bounds.len()).map(Ty::parameter));
        let home = if is_own && self.chance(70) { Home::Method } else { Home::Free };
        let id =
            self.helper(home, Signature { bounds, parameters: generic, result: result.generalise(&arguments), throws });
        let signature = Signature { bounds: Vec::new(), parameters, result: result.clone(), throws };
        Some(Expr::new(result, Op::Call(id), self.arguments(&signature, None, depth)?))
    }

    fn helper(&mut self, home: Home, signature: Signature) -> usize {
        let id = self.module.functions.len();
        self.module.functions.push(Function {
            home,
            signature: signature.clone(),
            names: Vec::new(),
            body: Expr::UNIT,
        });
        let mut types: Vec<Ty> =
            signature.parameters.iter().filter(|p| p.0 != Mode::Through).map(|p| p.1.clone()).collect();
        types.retain(|ty| ty.parameters() != 0);
        types.extend((0..signature.bounds.len()).map(|position| Ty::parameter(position).list()));
        let scope = Scope {
            result: Some(signature.result.clone()),
            throws: signature.throws,
            bounds: signature.bounds.clone(),
            types,
            helpers_left: self.scope.helpers_left - 1,
            ..Scope::default()
        };
        let (outer_nodes, outer_focus) = (self.nodes_left, self.focus);
        self.nodes_left = 16;
        let (names, body) = self.within(scope, |generator| {
            let names: Vec<_> = signature.parameters.iter().map(|(mode, ty)| generator.declare(ty, *mode)).collect();
            let body = match signature.parameters.iter().position(|parameter| parameter.0 == Mode::Small) {
                Some(position) => generator.recursion(id, position, Expr::local(&Ty::INT, names[position])),
                None => generator.block(&signature.result, 3),
            };
            (names, body)
        });
        (self.nodes_left, self.focus) = (outer_nodes - 12, outer_focus);
        self.module.functions[id] = Function { home, signature, names, body };
        self.callable.push(id);
        id
    }

    /// A body that calls its own function, in tail position or not, until the parameter at `position` runs down.
    fn recursion(&mut self, id: usize, position: usize, left: Expr) -> Expr {
        let signature = self.module.functions[id].signature.clone();
        let result = &signature.result;
        let base = self.value(result, 1);
        let again = self.block_ending(result, 2, |generator| {
            let Some(mut arguments) = generator.arguments(&signature, None, 2) else {
                return generator.value(result, 1);
            };
            arguments[position] = left.clone().binary(Operator::Subtract, Expr::int(1));
            let call = Expr::new(result, Op::Call(id), arguments);
            if generator.chance(65) {
                return call;
            }
            generator.nested(|generator| {
                let name = generator.declare(result, Mode::Value);
                generator.focus = name;
                Expr::new(result, Op::Block, [call.bind(name, false), generator.block(result, 2)])
            })
        });
        Expr::new(result, Op::If, [left.binary(Operator::LessOrEqual, Expr::int(0)), base, again])
    }
}
