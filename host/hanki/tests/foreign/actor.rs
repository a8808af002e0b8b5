//! The SDK's example of an actor.

use std::sync::{Arc, Mutex};

use hanki::{CallError, Fault, ModuleLoadError, Origin};

use crate::{built, host};

#[hanki::interface]
trait Tally {
    #[hanki(io)]
    fn add(amount: i64) -> i64;
}

/// The same component with an empty custom section, which makes it other code to the host.
fn another_build() -> Origin {
    let component = std::fs::read(format!("{}/tally.wasm", std::env::var("HANKI_FOREIGN").unwrap())).unwrap();
    Origin::bytes("tally.wasm", [&component[..], b"\0\x02\x01x"].concat())
}

#[test]
fn a_rust_actor_keeps_its_state_and_is_never_replayed() {
    let lines = Arc::<Mutex<Vec<String>>>::default();
    let sink = lines.clone();
    let builder = host().plugin::<Tally>().on_output(move |line| sink.lock().unwrap().push(line.into()));
    let tally = builder.clone().load(built("tally.wasm")).unwrap();
    assert_eq!(tally.add(5), Ok(5));
    assert!(matches!(tally.add(-9), Err(CallError::Fault(Fault::Trap(why))) if why.contains("overdrawn")));
    assert_eq!(tally.add(1), Ok(6));
    tally.reload(another_build()).unwrap();
    assert_eq!((tally.status().reloads, tally.add(2)), (1, Ok(8)));
    assert_eq!((tally.hibernate(), tally.add(3)), (1, Ok(11)));
    let copy = builder.restore(tally.snapshot().unwrap()).load(built("tally.wasm")).unwrap();
    assert_eq!(copy.add(4), Ok(15));
    assert_eq!(*lines.lock().unwrap(), [5, -9, 1, 2, 3, 4].map(|amount| format!("adding {amount}")));
}

#[test]
fn state_does_not_cross_between_languages() {
    let tally: Tally = host().load(built("tally.wasm")).unwrap();
    tally.add(5).unwrap();
    let hanki = "pub actor Tally\n state total: int = 0\n on add!(n: int) -> int\n state.total + n\n end\nend";
    let refusal = tally.reload(Origin::source("tally.hk", hanki));
    assert!(matches!(refusal, Err(ModuleLoadError::StateMigrationRequired(_))), "{refusal:?}");
    assert_eq!(tally.add(1), Ok(6));
}
