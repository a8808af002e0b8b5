//! Binding the methods of an interface to a module's functions, once, at load.

use std::collections::HashMap;
use std::sync::Arc;

use hanki_abi::{Effects, Fit, Interface, Method, Shape, Signature, wit};

use crate::code::{Code, Function, Wanted};
use crate::interface::Contract;
use crate::{ModuleLoadError, text};

pub(crate) struct Bound {
    /// With no contract, the module's own functions.
    pub interface: Arc<Interface>,
    /// For each method. `None` where the module left out one with a default.
    pub targets: Vec<Option<Target>>,
    contract: Option<Arc<Contract>>,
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
        let callable = || code.functions.iter().enumerate().filter(|(_, function)| function.is_callable());
        let Wanted::Contract(contract) = wanted else {
            let methods =
                callable().map(|(_, found)| Method { signature: found.signature.clone(), has_default: false });
            let interface = Arc::new(Interface { name: String::new(), methods: methods.collect() });
            let targets = callable()
                .map(|(function, found)| Some(Target { function, fit: Fit::Exact, reply: found.signature.reply() }));
            return Ok(Arc::new(Bound { interface, targets: targets.collect(), contract: None }));
        };
        let is_loose = contract.is_from_wit || !code.is_hanki;
        let key = |name: &str| if is_loose { wit::name(name) } else { name.to_owned() };
        let by_name: HashMap<String, usize> = callable().map(|(at, found)| (key(&found.signature.name), at)).collect();
        let bind = |method: &Method| {
            let expected = &method.signature;
            let target = match by_name.get(&key(&expected.name)) {
                Some(&at) => bind(expected, at, &code.functions[at], contract.is_from_wit).map(Some),
                None => match near_miss(expected, code) {
                    None if method.has_default => Ok(None),
                    found => Err(format!(
                        "expected `{expected}`, {}",
                        found.unwrap_or_else(|| "found no `pub` function of that name".into())
                    )),
                },
            };
            target.map_err(|why| {
                ModuleLoadError::IncompatibleInterface(
                    expected.name.clone(),
                    text::excerpt(&format!("in {file}, {why}"), 4000),
                )
            })
        };
        let targets = contract.interface.methods.iter().map(bind).collect::<Result<_, _>>()?;
        Ok(Arc::new(Bound { interface: contract.interface.clone(), targets, contract: Some(contract.clone()) }))
    }

    pub fn is_for(&self, wanted: &Wanted) -> bool {
        match (&self.contract, wanted) {
            (Some(own), Wanted::Contract(other)) => Arc::ptr_eq(own, other),
            (own, other) => own.is_none() && !matches!(other, Wanted::Contract(_)),
        }
    }
}

impl Function {
    pub fn is_callable(&self) -> bool {
        self.typed.is_some() || self.entry.is_some()
    }
}

/// Matches two signatures. WIT says nothing of effects, so a method from there allows any: grants still decide.
pub(super) fn fit(expected: &Signature, found: &Signature, is_from_wit: bool) -> Result<Fit, String> {
    let lenient = is_from_wit.then(|| Signature { effects: Effects::NONE, ..found.clone() });
    expected.served_by(lenient.as_ref().unwrap_or(found)).map_err(|mismatch| mismatch.to_string())
}

fn bind(expected: &Signature, function: usize, found: &Function, is_from_wit: bool) -> Result<Target, String> {
    if let Some(odd) = found.odd_type {
        return Err(format!(
            "expected `{expected}`, found a function with the WIT type `{odd}`, which Hanki does not have"
        ));
    }
    Ok(Target { function, fit: fit(expected, &found.signature, is_from_wit)?, reply: found.signature.reply() })
}

/// A function that was surely meant for this method. Running the default in its place would hide the mistake.
fn near_miss(expected: &Signature, code: &Code) -> Option<String> {
    let is_near = |name: &str| name.trim_end_matches('!') == expected.name.trim_end_matches('!');
    if let Some(hidden) = code.unexported.iter().find(|hidden| is_near(&hidden.name)) {
        return Some(format!(
            "found `{}`, which cannot be called from outside, because {}",
            hidden.name, hidden.reason
        ));
    }
    let found = code.functions.iter().find(|function| is_near(&function.signature.name))?;
    let why =
        if found.is_callable() { "the `!` is part of the name" } else { "it was not compiled for this interface" };
    Some(format!("found `{}`: {why}", found.signature))
}
