//! Keyed actors, and what is left of them after `kill -9`.

use serde_json::json;

use crate::harness::{COUNTER, Connection, Server, Tenant, WORLD, deployed, until};

#[test]
fn each_key_keeps_its_answered_messages_and_no_faulted_one() {
    let (mut server, acme) = deployed("counter", COUNTER);
    assert_eq!(acme.call("counter/actors/ada/add", json!([5])), 5);
    assert_eq!(acme.call("counter/actors/bob/add", json!([7])), 7);
    acme.post("counter/actors/ada/spoil", json!([0])).error(500, "Fault", "division by zero");
    assert_eq!(acme.post("counter/actors/ada/take", json!([10])).error(422, "Thrown", "")["thrown"], json!({"by": 6}));
    acme.post("counter/actors/ada/add", json!(["one"])).error(400, "BadArguments", "`n`");
    acme.post("counter/actors/ada/double", json!([1])).error(404, "NotFound", "not a handler");
    acme.post("counter/call/add", json!([1])).error(404, "NotFound", "is a handler");
    assert_eq!(server.metric("hanki_live_actors", "acme"), 2.0);

    server.restart();
    let acme = server.find(&acme);
    assert_eq!(acme.call("counter/actors/ada/get", json!([])), 4);
    acme.post("counter/actors/ada/spoil", json!([0])).error(500, "Fault", "");
    assert_eq!(acme.call("counter/actors/ada/add", json!([1])), 5);
    acme.ask("DELETE", "counter/actors/bob", None, "").success();
    acme.ask("DELETE", "counter/actors/nobody", None, "").success();

    server.restart();
    let acme = server.find(&acme);
    assert_eq!(acme.call("counter/actors/ada/get", json!([])), 5);
    assert_eq!(acme.call("counter/actors/bob/get", json!([])), 0);
}

#[test]
fn a_replay_has_the_same_answers_from_outside_and_no_effects() {
    let (mut server, acme) = deployed("world", WORLD);
    let rolls: Vec<_> = (0..3).map(|_| acme.call("world/actors/ada/roll", json!([]))).collect();
    server.restart();
    let acme = server.find(&acme);
    assert_eq!(acme.call("world/actors/ada/notes", json!([])), json!(rolls));
    assert_eq!(acme.call("world/call/load", json!(["rolls"])), "xxx");
}

#[test]
fn a_repeat_gets_its_first_answer() {
    let (mut server, acme) = deployed("counter", COUNTER);
    std::thread::scope(|scope| {
        for _ in 0..16 {
            scope.spawn(|| assert_eq!(acme.post_once("a", "counter/actors/ada/add", json!([5])).ok(), 5));
        }
    });
    let thrown = acme.post_once("b", "counter/actors/ada/take", json!([9]));
    let fault = acme.post_once("c", "counter/actors/ada/spoil", json!([0]));
    acme.post_once("d", "counter/actors/ada/add", json!([])).error(400, "BadArguments", "");
    assert_eq!((thrown.status, fault.status), (422, 500));

    server.restart();
    let acme = server.find(&acme);
    assert_eq!(acme.post_once("a", "counter/actors/ada/add", json!([5])).ok(), 5);
    assert_eq!(acme.post_once("b", "counter/actors/ada/take", json!([9])), thrown);
    assert_eq!(acme.post_once("c", "counter/actors/ada/spoil", json!([0])), fault);
    assert_eq!(acme.post_once("d", "counter/actors/ada/add", json!([10])).ok(), 14);
    acme.post_once("a", "counter/actors/ada/add", json!([6])).error(409, "IdempotencyKeyReused", "");
    assert_eq!(acme.post_once("a", "counter/actors/bob/add", json!([1])).ok(), 1);

    acme.ask("DELETE", "counter/actors/ada", Some("e"), "").success();
    assert_eq!(acme.post_once("a", "counter/actors/ada/add", json!([5])).ok(), 5);
    assert_eq!(acme.call("counter/actors/ada/add", json!([2])), 2);
    acme.ask("DELETE", "counter/actors/ada", Some("e"), "").success();
    assert_eq!(acme.call("counter/actors/ada/get", json!([])), 2);
}

#[test]
fn many_callers_of_one_key_each_see_another_count() {
    let (mut server, acme) = deployed("counter", COUNTER);
    let caller = || {
        let mut connection = Connection::to(&acme.address).unwrap();
        let add = |_| {
            acme.ask_on(&mut connection, "POST", "counter/actors/hot/add", None, b"[1]").unwrap().ok().as_u64().unwrap()
        };
        (0..80).map(add).collect::<Vec<_>>()
    };
    let mut counts: Vec<u64> = std::thread::scope(|scope| {
        Vec::from_iter((0..32).map(|_| scope.spawn(caller))).into_iter().flat_map(|it| it.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=2560));
    server.restart();
    assert_eq!(server.find(&acme).call("counter/actors/hot/get", json!([])), 2560);
}

#[test]
fn a_large_state_comes_back_whole() {
    let (mut server, acme) = deployed("world", WORLD);
    let long = "é".repeat(400_000);
    assert_eq!(acme.call("world/actors/ada/grow", json!([3])), 3);
    assert_eq!(acme.call("world/actors/ada/note", json!([long])), 4);
    assert_eq!(acme.call("world/actors/ada/note", json!(["short"])), 5);
    let expected = json!(["0".repeat(1 << 20), "1".repeat(1 << 20), "2".repeat(1 << 20), long, "short"]);
    assert!(acme.post_once("all", "world/actors/ada/notes", json!([])).ok() == expected);
    server.restart();
    let acme = server.find(&acme);
    assert!(acme.call("world/actors/ada/notes", json!([])) == expected);
    assert!(acme.post_once("all", "world/actors/ada/notes", json!([])).ok() == expected);
}

#[test]
fn an_actor_may_write_to_itself_spawn_and_stop() {
    let (mut server, acme) = deployed("world", WORLD);
    acme.call("world/actors/ada/later", json!([]));
    let mut notes = json!(["from itself", "from the helper"]);
    until("its mail has come", || acme.call("world/actors/ada/notes", json!([])) == notes);
    acme.call("world/actors/ada/quit", json!([]));
    notes.as_array_mut().unwrap().push("goodbye".into());
    assert_eq!(acme.call("world/actors/ada/notes", json!([])), notes);
    server.restart();
    assert_eq!(server.find(&acme).call("world/actors/ada/notes", json!([])), notes);
}

#[test]
fn mail_that_an_actor_sent_itself_survives_a_kill_and_an_upgrade() {
    let source = "pub actor Clock\n state ticks: int = 0
        on run!(left: int, me: Option<ActorRef<Clock>>) [io]\n time.sleep!(100)\n state.ticks += 1
          next = me or self\n if left > 1 then send next.run!(left - 1, Some(self)) end\n end
        on start!() [io]\n send self.run!(8, Some(self))\n end
        on get!() -> int\n state.ticks\n end\n end";
    let (mut server, acme) = deployed("clock", source);
    for key in ["ada", "bob"] {
        acme.call(&format!("clock/actors/{key}/start"), json!([]));
    }
    server.restart();
    let acme = server.find(&acme);
    until("ada has finished", || acme.call("clock/actors/ada/get", json!([])) == 8);
    acme.deploy("clock", source.replace("run!", "walk!")).success();
    // On a slow machine bob may have finished before the kill.
    let reply = acme.post("clock/actors/bob/get", json!([]));
    assert!(reply.body["ok"] == 8 || reply.error(409, "IncompatibleInterface", "mail is waiting").is_object());
    acme.deploy("clock", source.replace("on run!", "on first!()\n end\n on run!")).success();
    until("bob has finished", || acme.call("clock/actors/bob/get", json!([])) == 8);
    assert_eq!(acme.call("clock/actors/ada/get", json!([])), 8);
}

#[test]
fn mail_goes_on_with_no_call_after_a_kill_and_after_an_upgrade() {
    let source = include_str!("../fixtures/store-3.hk");
    let (mut server, acme) = deployed("job", source);
    acme.call("job/actors/ada/start", json!([10]));
    server.restart();
    let acme = server.find(&acme);
    until("ada has finished", || acme.has_printed("job", "done 10"));
    acme.call("job/actors/bob/start", json!([25]));
    acme.deploy("job", source.replace("done #", "finished #")).success();
    // On a slow machine bob may have finished before the upgrade.
    until("bob has finished", || acme.has_printed("job", "finished 25") || acme.has_printed("job", "done 25"));
    let console = acme.ask("GET", "job/console", None, "").success();
    assert_eq!(console["lines"].as_array().unwrap().len(), 2, "{console}");
}

fn each_step_is_logged_once_across_a_stop(server: &mut Server, acme: &Tenant, steps: u32) {
    server.terminate();
    assert!(server.wait().success());
    server.restart();
    let read = || server.find(acme).call("job/call/read", json!([]));
    until("it is done", || read().as_str().unwrap().contains(&steps.to_string()));
    assert_eq!(read(), String::from_iter((1..=steps).map(|n| format!("{n} "))));
}

#[test]
fn mail_has_its_effects_once_across_upgrades_and_a_clean_stop() {
    let source = "pub def read!() -> string [fs, throws FsError]\n fs.read!('log')\n end
        pub actor Job\n state done: int = 0\n on start!() [io, fs]\n send self.step!()\n end
        on step!() [io, fs, throws FsError]\n state.done += 1\n fs.append!('log', \"#{state.done} \")\n time.sleep!(100)
          if state.done < 30 then send self.step!() end\n end\n end";
    let (mut server, acme) = deployed("job", source);
    acme.call("job/actors/ada/start", json!([]));
    acme.deploy("job", format!("{source}\n")).success();
    until("it is half done", || {
        acme.post("job/call/read", json!([])).body["ok"].as_str().is_some_and(|log| log.contains("15"))
    });
    each_step_is_logged_once_across_a_stop(&mut server, &acme, 30);
}

#[test]
fn a_clean_stop_stores_how_far_a_backlog_has_got() {
    let (mut server, acme) = deployed("job", include_str!("../plugins/backlog.hk"));
    server.set_terms("acme", json!({"limits": {"timeout_ms": 1500}}));
    acme.call("job/actors/ada/start", json!([45]));
    until("it has begun", || acme.post("job/call/read", json!([])).body["ok"].is_string());
    each_step_is_logged_once_across_a_stop(&mut server, &acme, 45);
}

#[test]
fn an_actor_whose_hook_faults_is_roused_once() {
    let source = "pub actor Job\n state n: int = 0\n on step!() [io]\n time.sleep!(50)\n send self.step!()\n end\n end";
    let (server, acme) = deployed("job", source);
    server.set_terms("acme", json!({"limits": {"timeout_ms": 500}}));
    acme.call("job/actors/ada/step", json!([]));
    let hook = "state m: int = 0\n migrate(old: Old)\n while true\n state.m = old.n\n end\n end";
    acme.deploy("job", format!("struct Old\n n: int\n end\n{}", source.replace("state n: int = 0", hook))).success();
    let cpu = || server.metric("hanki_cpu_seconds_total", "acme");
    let before = cpu();
    until("its hook has run", || cpu() > before + 0.05 && server.metric("hanki_live_actors", "acme") == 0.0);
    let after = cpu();
    // That is time for two more rounds.
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert!(cpu() - after < 0.05, "its hook ran again");
}

#[test]
fn what_is_stored_shows_in_the_metrics_after_a_restart() {
    let (mut server, _) = deployed("counter", COUNTER);
    server.restart();
    until("it is measured", || server.metric("hanki_stored_bytes", "acme") > 1000.0);
}

#[test]
fn sigterm_finishes_the_calls_in_hand() {
    let (mut server, acme) = deployed("world", WORLD);
    let _idle = Connection::to(&server.address).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(acme.call("world/actors/ada/slowly", json!([2000, "late"])), 1));
        scope.spawn(|| assert_eq!(acme.call("world/call/nap", json!([2000])), 2000));
        until("both are in hand", || server.metric("hanki_queued_calls", "acme") == 2.0);
        server.terminate();
    });
    assert!(server.wait().success());
    server.restart();
    assert_eq!(server.find(&acme).call("world/actors/ada/notes", json!([])), json!(["late"]));
}
