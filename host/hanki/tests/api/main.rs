//! The library as an application uses it. `docs/security.md` says which promise each test of the sandbox holds.

mod actors;
mod built;
mod calls;
mod components;
mod direct;
mod externs;
mod faults;
mod network;
mod order;
mod outrunning;
mod portable;
mod precompiled;
mod probe;
mod reflection;
mod resources;
mod server;
mod spelling;
#[cfg(target_arch = "x86_64")]
mod tiers;
mod wasi;

use hanki::{CallError, Fault, Host, Origin, Plugin};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

fn host() -> Host {
    Host::builder().check_leaks(true).build().unwrap()
}

fn source(text: &str) -> Origin {
    Origin::source("plugin.hk", text)
}

fn load<P: Plugin>(text: &str) -> P {
    host().load(source(text)).unwrap_or_else(|error| panic!("{error}"))
}

/// A component as `hanki build` makes it.
fn build(origin: Origin) -> Vec<u8> {
    let checked = hanki::check(&host(), origin, &[], Default::default()).unwrap_or_else(|error| panic!("{error}"));
    let component = checked.build(&Default::default()).unwrap_or_else(|error| panic!("{error}")).component;
    wasmparser::Validator::new().validate_all(&component).unwrap();
    component
}

fn fault<T>(fault: Fault) -> Result<T, CallError> {
    Err(CallError::Fault(fault))
}

/// What the tests of `probe` run against here.
fn subject() -> Origin {
    format!("{ROOT}/conformance/foreign/probe.hk").into()
}
