//! New code for stored actors.

use serde_json::json;

use crate::harness::{COUNTER, COUNTER_V2, TOOLS, WORLD, deployed, until};

/// Takes over only the second version's state.
fn third() -> String {
    let hook = COUNTER_V2.replace("count: int", "tenths: int").replace("old.count * 10", "old.tenths");
    hook.replace("  state tenths: int = 0\n", "  state tenths: int = 0\n  state label: string = \"\"\n")
}

#[test]
fn an_upload_has_to_take_every_layout_that_is_stored() {
    let (mut server, acme) = deployed("counter", COUNTER);
    for (key, n) in [("ada", 1), ("bob", 2), ("cy", 3)] {
        acme.call(&format!("counter/actors/{key}/add"), json!([n]));
    }
    acme.deploy("counter", third()).error(409, "StateMigrationRequired", "`count: int` is gone");
    acme.deploy("counter", TOOLS).error(409, "ModeMismatch", "version 1");
    assert_eq!(acme.deploy("counter", COUNTER_V2).success()["version"], 2);
    assert_eq!(acme.call("counter/actors/ada/tenths", json!([])), 10);
    acme.deploy("counter", third()).error(409, "StateMigrationRequired", "version 1");
    acme.deploy("counter", COUNTER).error(409, "StateMigrationRequired", "version 2");
    assert_eq!(acme.deploy("counter", COUNTER_V2).success()["version"], 3);
    assert_eq!(acme.deploy("counter", COUNTER_V2).success()["version"], 4);

    server.restart();
    let acme = server.find(&acme);
    assert_eq!(acme.call("counter/actors/bob/tenths", json!([])), 20);
    acme.ask("DELETE", "counter/actors/cy", None, "").success();
    assert_eq!(acme.deploy("counter", third()).success()["version"], 5);
    let tenths = ["ada", "bob", "cy"].map(|key| acme.call(&format!("counter/actors/{key}/tenths"), json!([])));
    assert_eq!(tenths, [10, 20, 0]);
}

#[test]
fn with_nothing_stored_any_code_may_follow() {
    let (_server, acme) = deployed("counter", COUNTER);
    acme.post("counter/actors/ada/add", json!([])).error(400, "BadArguments", "");
    acme.post("counter/actors/bob/spoil", json!([0])).error(500, "Fault", "");
    assert_eq!(acme.deploy("counter", TOOLS).success()["version"], 2);
    assert_eq!(acme.deploy("counter", third()).success()["version"], 3);
    assert_eq!(acme.call("counter/actors/ada/tenths", json!([])), 0);
}

#[test]
fn a_journal_is_replayed_on_the_code_that_wrote_it() {
    let (mut server, acme) = deployed("counter", COUNTER);
    acme.call("counter/actors/ada/add", json!([5]));
    acme.deploy("counter", COUNTER.replace("count += n", "count += 100 * n")).success();
    server.restart();
    assert_eq!(server.find(&acme).call("counter/actors/ada/add", json!([1])), 105);
    server.restart();
    assert_eq!(server.find(&acme).call("counter/actors/ada/get", json!([])), 105);
}

#[test]
fn an_actor_whose_hook_faults_keeps_its_state_for_a_mended_one() {
    let (mut server, acme) = deployed("counter", COUNTER);
    acme.call("counter/actors/ada/add", json!([13]));
    acme.call("counter/actors/bob/add", json!([14]));
    acme.deploy("counter", COUNTER_V2.replace("old.count * 10", "old.count * 10 / (old.count - 13)")).success();
    assert_eq!(acme.call("counter/actors/bob/tenths", json!([])), 140);
    acme.post_once("a", "counter/actors/ada/add", json!([1])).error(409, "StateMigrationRequired", "division by zero");
    server.restart();
    let acme = server.find(&acme);
    acme.post("counter/actors/ada/get", json!([])).error(409, "StateMigrationRequired", "migrate");
    acme.deploy("counter", COUNTER_V2).success();
    assert_eq!(acme.post_once("a", "counter/actors/ada/add", json!([1])).ok(), 14);
}

#[test]
fn an_actor_that_is_being_made_counts_as_stored() {
    let (server, acme) = deployed("world", WORLD);
    server.set_terms("acme", json!({"limits": {"timeout_ms": 60_000}}));
    acme.call("world/actors/first/note", json!(["loads the code"]));
    acme.ask("DELETE", "world/actors/first", None, "").success();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(acme.call("world/actors/ada/slowly", json!([2000, "first"])), 1));
        until("it is in hand", || server.metric("hanki_queued_calls", "acme") == 1.0);
        acme.deploy("world", COUNTER).error(409, "StateMigrationRequired", "notes");
    });
}
