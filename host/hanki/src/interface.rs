//! What `#[hanki::interface]` implements.

use std::sync::Arc;

use hanki_abi::{Effects, Param, Shape, Signature, wit};

use crate::Module;
use crate::module::Provider;

/// A handle to a loaded plugin: one that [`interface`](crate::interface) made, or the untyped [`Module`].
pub trait Plugin: Sized {
    #[doc(hidden)]
    fn contract() -> Option<&'static Arc<Contract>>;

    #[doc(hidden)]
    fn wrap(module: Module) -> Self;
}

/// A module interface, which can print itself for those who write plugins against it.
pub trait Interface: Plugin {
    fn interface() -> &'static hanki_abi::Interface;

    /// The world that a component from another language implements.
    fn to_wit() -> String {
        wit::World::of(Self::interface()).text()
    }

    /// The types and the trait, as Hanki declares them.
    fn to_hanki() -> String {
        Self::interface().to_hanki("trait")
    }

    /// What a Hanki plugin declares in order to call this interface.
    fn to_hanki_extern() -> String {
        Self::interface().to_hanki("extern")
    }
}

/// An interface that a Rust value can [provide](crate::Builder::provide). All are, but for those with a reference
/// inside a parameter's type, such as `Option<&str>`.
pub trait Extern: Interface {
    /// What any implementation of the interface's `…Provider` trait converts into.
    type Provider: Into<Provider>;
}

impl Plugin for Module {
    fn contract() -> Option<&'static Arc<Contract>> {
        None
    }

    fn wrap(module: Module) -> Module {
        module
    }
}

/// What a module is matched against.
#[derive(Debug)]
pub struct Contract {
    pub interface: Arc<hanki_abi::Interface>,
    /// It came from WIT, which has neither `!` nor effects, so those are left out of the match.
    pub is_from_wit: bool,
    /// Which methods are called through their typed exports.
    pub direct: Vec<bool>,
}

impl Contract {
    /// For an interface that has no Rust types, and so is called in wire form.
    pub(crate) fn dynamic(interface: Arc<hanki_abi::Interface>) -> Arc<Contract> {
        Arc::new(Contract { direct: vec![false; interface.methods.len()], interface, is_from_wit: false })
    }

    /// For a part of a WIT world that is only matched against.
    pub(crate) fn of_wit(interface: &hanki_abi::Interface) -> Arc<Contract> {
        Arc::new(Contract { direct: Vec::new(), interface: interface.clone().into(), is_from_wit: true })
    }

    /// WIT has no `!`, so with an actor all of its methods are handlers.
    pub(crate) fn is_for_handler(&self, method: &str) -> bool {
        self.is_from_wit || method.ends_with('!')
    }
}

/// The signature of a Rust method. A `Result` whose error Hanki could throw is a throw.
pub fn signature(name: &str, params: Vec<(&str, Shape)>, reply: Shape, effects: Effects) -> Signature {
    let params = params.into_iter().map(|(name, shape)| Param { name: name.into(), shape }).collect();
    Signature { name: name.into(), params, result: reply, throws: None, effects }.as_declared()
}

pub const fn deepest(mut depths: &[usize]) -> usize {
    let mut most = 0;
    while let [first, rest @ ..] = depths {
        most = if *first > most { *first } else { most };
        depths = rest;
    }
    most
}
