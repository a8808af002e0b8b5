//! Host functions: what meets a plugin's `extern`, and calls to it.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use hanki_abi::wire::{self, Reader, WireError};
use hanki_abi::{Fit, Interface, Method, Signature, wit};

use super::{Module, State, bind};
use crate::code::{Need, Wanted};
use crate::error::{HOST_FUNCTION, Stop};
use crate::interface::Contract;
use crate::owner::Owner;
use crate::{CallError, Fault, JsonCallError, text};

/// Reads the arguments of the method at that position, calls it, and writes its reply.
type Dispatch = dyn Fn(usize, &mut Reader, &mut Vec<u8>) -> anyhow::Result<()> + Send + Sync;

/// Something that can meet an `extern`.
#[derive(Clone)]
pub enum Provider {
    Rust(Arc<Contract>, Arc<Dispatch>),
    Module(Module),
}

/// What one method of an `extern` calls.
pub(crate) struct Link {
    provider: Provider,
    interface: Arc<Interface>,
    method: usize,
    fit: Fit,
}

impl Provider {
    pub fn rust(
        contract: &Arc<Contract>,
        dispatch: impl Fn(usize, &mut Reader, &mut Vec<u8>) -> anyhow::Result<()> + Send + Sync + 'static,
    ) -> Provider {
        Provider::Rust(contract.clone(), Arc::new(dispatch))
    }

    /// The name of its interface. An untyped module has none, and meets any `extern` that it has the methods for.
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Provider::Rust(contract, _) => Some(&contract.interface.name),
            Provider::Module(module) => match module.wanted() {
                Wanted::Contract(contract) => Some(&contract.interface.name),
                _ => None,
            },
        }
    }

    pub(crate) fn is_alive(&self) -> bool {
        !matches!(self, Provider::Module(module) if module.version().is_none())
    }

    fn link(&self, expected: &Signature, is_from_wit: bool) -> Result<Link, String> {
        let version = match self {
            Provider::Rust(..) => None,
            Provider::Module(module) => Some(module.version().ok_or("the module shared for it was unloaded")?),
        };
        let (interface, is_loose) = match (self, &version) {
            (Provider::Rust(contract, _), _) => (&contract.interface, contract.is_from_wit),
            (_, version) => {
                let compiled = &version.as_ref().expect("a module has a version").compiled;
                (&compiled.bound.interface, !compiled.code.is_hanki && self.name().is_none())
            }
        };
        let is_it = |name: &str| {
            name == expected.name || ((is_from_wit || is_loose) && wit::name(name) == wit::name(&expected.name))
        };
        let is_near = |name: &str| wit::name(name) == wit::name(&expected.name);
        let position =
            |is_it: &dyn Fn(&str) -> bool| interface.methods.iter().position(|method| is_it(&method.signature.name));
        let method = position(&is_it).ok_or_else(|| match position(&is_near) {
            Some(near) => {
                format!("expected `{expected}`, found `{}`: the names differ", interface.methods[near].signature)
            }
            None => format!("nothing provides `{expected}`"),
        })?;
        if version.as_ref().is_some_and(|version| version.compiled.bound.targets[method].is_none()) {
            return Err(format!("the module shared for it leaves `{}` to its host's default", expected.name));
        }
        let fit = bind::fit(expected, &interface.methods[method].signature, is_from_wit)?;
        Ok(Link { provider: self.clone(), interface: interface.clone(), method, fit })
    }
}

/// Links every method of every extern. Of several providers that could serve, the last one given wins.
pub(super) fn link_all(needs: &[Need], providers: &[Provider]) -> Result<Vec<Vec<Link>>, String> {
    let link = |Need { interface, is_from_wit }: &Need| {
        let name = &interface.name;
        let is_named = |provider: &&Provider| {
            provider.name().is_some_and(|own| name.is_empty() || wit::name(own) == wit::name(name))
        };
        let named = providers.iter().rev().find(is_named).filter(|_| !name.is_empty());
        let others =
            providers.iter().rev().filter(|provider| named.is_none() && (name.is_empty() || provider.name().is_none()));
        let mut first_failure = None;
        for provider in named.into_iter().chain(others) {
            match interface.methods.iter().map(|method| provider.link(&method.signature, *is_from_wit)).collect() {
                Ok(links) => return Ok(links),
                Err(why) => _ = first_failure.get_or_insert(why),
            }
        }
        let what = match interface.methods.first() {
            Some(method) if name.is_empty() => format!("its import `{}`", method.signature.name),
            _ => format!("its `extern {name}`"),
        };
        let why = first_failure.unwrap_or_else(|| "nothing of that name was provided or shared".into());
        Err(text::excerpt(&format!("{what} is not met: {why}"), 4000))
    };
    needs.iter().map(link).collect()
}

/// Each method that providers of those interfaces would not meet, and why.
pub(super) fn unmet(needs: &[Need], offered: impl Iterator<Item = Arc<Contract>>) -> Vec<(String, String)> {
    let providers = Vec::from_iter(offered.map(|contract| Provider::rust(&contract, |_, _, _| Ok(()))));
    let methods = needs.iter().flat_map(|need| need.interface.methods.iter().map(move |method| (need, method)));
    let why_not = |(Need { interface, is_from_wit }, method): (&Need, &Method)| {
        let alone = Interface { name: interface.name.clone(), methods: vec![method.clone()] };
        let why = link_all(&[Need { interface: alone, is_from_wit: *is_from_wit }], &providers).err()?;
        Some((format!("{}.{}", interface.name, method.signature.name).trim_prefix('.').into(), why))
    };
    methods.filter_map(why_not).collect()
}

/// Calls a method of an extern, both by position. The outer error is the caller's own, and the inner one its provider's.
pub(crate) fn call_extern(
    state: &State,
    position: usize,
    method: usize,
    arguments: &[u8],
) -> Result<Result<Vec<u8>, Stop>, Stop> {
    let link = state.version.links.get(position).and_then(|links| links.get(method));
    let link = link.ok_or_else(|| Stop::trap("a call of an extern that the manifest does not have"))?;
    let signature = &link.interface.methods[link.method].signature;
    wire::validate(arguments, signature.params.iter().map(|param| &param.shape))?;
    let mut reply = link.fit.prefix().to_vec();
    let outcome = match &link.provider {
        Provider::Module(module) => match module.call_for_guest(&link.interface, link.method, arguments) {
            Ok(Some(answer)) if reply.is_empty() => Ok(answer),
            Ok(Some(answer)) => Ok([reply, answer].concat()),
            Ok(None) | Err(Stop::Released) => Err(Fault::Stopped.into()),
            Err(stop) => Err(stop),
        },
        Provider::Rust(_, dispatch) => {
            let mut reader = Reader::new(arguments, state.owner.room());
            match catch_unwind(AssertUnwindSafe(|| dispatch(link.method, &mut reader, &mut reply))) {
                Ok(Ok(())) => Ok(reply),
                Ok(Err(error)) if error.downcast_ref() == Some(&WireError::TooLarge) => {
                    return Err(Fault::OutOfMemory.into());
                }
                Ok(Err(error)) => Err(failure(error, &state.owner, &link.interface, signature)),
                Err(_) => Err(failure(anyhow::anyhow!("it panicked"), &state.owner, &link.interface, signature)),
            }
        }
    };
    Ok(outcome)
}

/// A fault that a host function met in a call of its own stays that fault.
fn failure(error: anyhow::Error, owner: &Owner, interface: &Interface, method: &Signature) -> Stop {
    let error = match error.downcast::<Stop>() {
        Ok(stop) => return stop,
        Err(error) => error,
    };
    match (
        error.downcast_ref::<Fault>(),
        error.downcast_ref::<CallError<Infallible>>(),
        error.downcast_ref::<JsonCallError>(),
    ) {
        (Some(fault), _, _) | (_, Some(CallError::Fault(fault)), _) => fault.clone().into(),
        (_, _, Some(JsonCallError::Fault(report))) => Stop::Fault(Box::new(report.clone())),
        _ => {
            let cause = format!("{HOST_FUNCTION}{}.{} failed: {error:#}", interface.name, method.name);
            let mut report = Stop::trap(text::excerpt(&cause, 4000)).into_report();
            // A tenant reads its plugins' faults.
            if owner.budget.pace().is_some() {
                tracing::warn!(cause, "a host function failed");
                report.hide_host_error();
            }
            Stop::Fault(Box::new(report))
        }
    }
}
