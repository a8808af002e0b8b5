//! Binding the methods of an interface to a module's functions, once, at load.

use std::collections::HashMap;
use std::sync::Arc;

use hanki_abi::{Effects, Fit, Interface, Method, Shape, Signature, wit};

use crate::code::{Code, Function, Wanted};
use crate::interface::Contract;
use crate::{Compiled, ModuleLoadError, text};

pub(crate) struct Bound {
    /// With no contract, the module's own functions.
    pub interface: Arc<Interface>,
    /// For each method. `None` where the module left out one with a default.
    pub targets: Vec<Option<Target>>,
    /// If the module is an actor: which of the manifest's, or `None` for a component from another language.
    pub actor: Option<Option<usize>>,
    contract: Option<Arc<Contract>>,
    /// It was made for calls by name, of anything.
    is_for_all: bool,
}

pub(crate) struct Target {
    /// Its position in [`Code::functions`].
    pub function: usize,
    pub fit: Fit,
    /// What the function's own reply has to be.
    pub reply: Shape,
}

impl Bound {
    pub fn new(file: &str, code: &Code, wanted: &Wanted) -> Result<Arc<Bound>, ModuleLoadError> {
        if matches!(wanted, Wanted::Members) && !code.is_hanki {
            return Err(ModuleLoadError::ManifestMissing);
        }
        let foreign = code.snapshots.filter(|_| !matches!(wanted, Wanted::Main | Wanted::Tests)).map(|_| None);
        let Wanted::Contract(contract) = wanted else {
            let actor = foreign.or_else(|| sole_actor(code, wanted).map(Some));
            let callable = || code.callable(actor.flatten());
            let methods =
                callable().map(|(_, found)| Method { signature: found.signature.clone(), has_default: false });
            let interface = Arc::new(Interface { name: String::new(), methods: methods.collect() });
            let targets = callable()
                .map(|(function, found)| Some(Target { function, fit: Fit::Exact, reply: found.signature.reply() }));
            let is_for_all = matches!(wanted, Wanted::Functions(None));
            return Ok(Arc::new(Bound { interface, targets: targets.collect(), actor, contract: None, is_for_all }));
        };
        let (kind, targets) = choose(code, contract).map_err(|mut mismatches| {
            let (method, why) = mismatches.swap_remove(0);
            ModuleLoadError::IncompatibleInterface(method, text::excerpt(&format!("in {file}, {why}"), 4000))
        })?;
        let (interface, actor) = (contract.interface.clone(), foreign.or(kind.map(Some)));
        Ok(Arc::new(Bound { interface, targets, actor, contract: Some(contract.clone()), is_for_all: false }))
    }

    pub fn is_for(&self, wanted: &Wanted) -> bool {
        match (&self.contract, wanted) {
            (Some(own), Wanted::Contract(other)) => Arc::ptr_eq(own, other),
            (_, other) => self.is_for_all && matches!(other, Wanted::Functions(None)),
        }
    }

    /// Whether the method is a message, if the module is a Hanki actor.
    pub fn is_for_handler(&self, name: &str) -> bool {
        self.contract.as_ref().map_or(name.ends_with('!'), |contract| contract.is_for_handler(name))
    }

    pub fn has_contract(&self) -> bool {
        self.contract.is_some()
    }
}

/// Each method's name, and what is wrong with it. There is at least one.
type Mismatches = Vec<(String, String)>;

impl Compiled {
    /// What would keep a host from loading it, if that host's interfaces came from this WIT world: each export that it does
    /// not serve and each `extern` method that the world does not offer, with the reason.
    pub fn mismatches(&self, world: &wit::Requirements) -> Vec<(String, String)> {
        let exports = choose(&self.code, &Contract::of_wit(&world.exports)).err().unwrap_or_default();
        let offered = world.imports.iter().flat_map(|(_, interface)| interface).map(Contract::of_wit);
        [exports, super::externs::unmet(&self.code.externs, offered)].concat()
    }
}

/// With no interface to go by, a module is an actor if it has just one that is `pub`.
fn sole_actor(code: &Code, wanted: &Wanted) -> Option<usize> {
    let mut public = (0..code.actors.len()).filter(|&kind| code.actors[kind].declared.public);
    let (Wanted::Functions(only), Some(kind), None) = (wanted, public.next(), public.next()) else { return None };
    only.as_ref().is_none_or(|only| handles(code, kind, only)).then_some(kind)
}

fn handles(code: &Code, kind: usize, name: &str) -> bool {
    code.actors[kind].declared.handlers.iter().any(|handler| wit::name(&handler.name) == wit::name(name))
}

/// Binds the `!` methods to the one `pub actor` that has them, or else to functions.
fn choose(code: &Code, contract: &Contract) -> Result<(Option<usize>, Vec<Option<Target>>), Mismatches> {
    let functions = bind_all(code, contract, None);
    if contract.is_from_wit && functions.is_ok() {
        return Ok((None, functions?));
    }
    let names = || contract.interface.methods.iter().map(|method| &method.signature.name).enumerate();
    let actions = || names().filter(|(_, name)| contract.is_for_handler(name));
    let first_handled = |kind: usize| actions().map(|(_, name)| name).find(|name| handles(code, kind, name));
    let public = (0..code.actors.len()).filter(|&kind| code.actors[kind].declared.public);
    let (mut matching, mut nearest) = (None::<(usize, _)>, None);
    for (kind, method) in public.filter_map(|kind| Some((kind, first_handled(kind)?))) {
        let name = |kind: usize| &code.actors[kind].declared.name;
        let rival = match (bind_all(code, contract, Some(kind)), &matching, &functions) {
            (Err(mismatches), ..) => {
                nearest.get_or_insert(mismatches);
                continue;
            }
            (Ok(_), Some((other, _)), _) => format!("the actor `{}`", name(*other)),
            (Ok(_), _, Ok(targets)) if actions().any(|(at, _)| targets[at].is_some()) => "the `pub` functions".into(),
            (Ok(targets), ..) => {
                matching = Some((kind, targets));
                continue;
            }
        };
        let why = format!("both {rival} and the actor `{}` match; only one may", name(kind));
        return Err(vec![(method.clone(), why)]);
    }
    // Defaults alone do not make up for an actor that was surely meant.
    let has_actions = functions.as_ref().is_ok_and(|targets| actions().any(|(at, _)| targets[at].is_some()));
    match (matching, functions, nearest) {
        (Some((kind, targets)), ..) => Ok((Some(kind), targets)),
        (None, Ok(targets), nearest) if nearest.is_none() || has_actions => Ok((None, targets)),
        (None, functions, nearest) => Err(nearest.or(functions.err()).expect("one of them does not match")),
    }
}

/// With an actor, the `!` methods are its handlers and the rest are functions.
fn bind_all(code: &Code, contract: &Contract, actor: Option<usize>) -> Result<Vec<Option<Target>>, Mismatches> {
    let is_loose = contract.is_from_wit || !code.is_hanki;
    let key = |name: &str| if is_loose { wit::name(name) } else { name.to_owned() };
    let by_name: HashMap<_, usize> =
        code.callable(actor).map(|(at, found)| ((key(&found.signature.name), found.actor), at)).collect();
    let bind = |method: &Method| {
        let expected = &method.signature;
        let actor = actor.filter(|_| contract.is_for_handler(&expected.name));
        let target = match by_name.get(&(key(&expected.name), actor)) {
            Some(&at) => bind(expected, at, &code.functions[at], contract.is_from_wit).map(Some),
            None => match (near_miss(expected, code, actor), actor) {
                (None, _) if method.has_default => Ok(None),
                (Some(found), _) => Err(format!("expected `{expected}`, {found}")),
                (None, None) => Err(format!("expected `{expected}`, found no `pub` function of that name")),
                (None, Some(kind)) => Err(format!(
                    "expected `{expected}`, found no handler of that name in `{}`",
                    code.actors[kind].declared.name
                )),
            },
        };
        target.map_err(|why| (expected.name.clone(), why))
    };
    let bound = Vec::from_iter(contract.interface.methods.iter().map(bind));
    match bound.iter().all(Result::is_ok) {
        true => Ok(bound.into_iter().flatten().collect()),
        false => Err(bound.into_iter().filter_map(Result::err).collect()),
    }
}

impl Code {
    /// The handlers of that actor, and then the functions that were compiled with a way in.
    pub fn callable(&self, actor: Option<usize>) -> impl Iterator<Item = (usize, &Function)> {
        let functions = self.functions.iter().enumerate();
        functions.filter(move |(_, function)| {
            function.is_callable() && (function.actor.is_none() || function.actor == actor)
        })
    }
}

impl Function {
    pub fn is_callable(&self) -> bool {
        self.typed.is_some() || self.direct.is_some() || self.entry.is_some()
    }
}

/// Matches two signatures. WIT says nothing of effects, so a method from there allows any: grants still decide.
pub(super) fn fit(expected: &Signature, found: &Signature, is_from_wit: bool) -> Result<Fit, String> {
    let lenient = is_from_wit.then(|| Signature { effects: Effects::NONE, ..found.clone() });
    expected.served_by(lenient.as_ref().unwrap_or(found)).map_err(|mismatch| mismatch.to_string())
}

fn bind(expected: &Signature, function: usize, found: &Function, is_from_wit: bool) -> Result<Target, String> {
    if let Some(odd) = &found.odd_type {
        return Err(format!(
            "expected `{expected}`, found a function with the WIT type `{odd}`, which Hanki does not have"
        ));
    }
    Ok(Target { function, fit: fit(expected, &found.signature, is_from_wit)?, reply: found.signature.reply() })
}

/// A function that was surely meant for this method. Running the default in its place would hide the mistake.
fn near_miss(expected: &Signature, code: &Code, actor: Option<usize>) -> Option<String> {
    let is_near = |name: &str| name.trim_end_matches('!') == expected.name.trim_end_matches('!');
    if let Some(hidden) = code.unexported.iter().find(|hidden| is_near(&hidden.name)) {
        return Some(format!(
            "found `{}`, which cannot be called from outside, because {}",
            hidden.name, hidden.reason
        ));
    }
    let found = code
        .functions
        .iter()
        .find(|function| is_near(&function.signature.name) && (function.actor.is_none() || function.actor == actor))?;
    let why = match found.is_callable() {
        _ if actor.is_some() && found.signature.name == expected.name => {
            "in an actor module, every `!` method is a handler"
        }
        true => "the `!` is part of the name",
        false => "it was not compiled for this interface",
    };
    Some(format!("found `{}`: {why}", found.signature))
}
