//! Plugins and their functions.

use serde_json::json;

use crate::harness::{COUNTER, HANKI, Server, TOOLS, WORLD, deployed};

#[test]
fn a_function_answers_or_says_what_is_wrong() {
    let (server, acme) = deployed("tools", TOOLS);
    let items = json!([[{"name": "nut", "price": 2}, {"name": "bolt", "price": 3}]]);
    assert_eq!(acme.post("tools/call/total", items).success(), json!({"ok": 5}));
    assert_eq!(acme.ask("POST", "tools/call/echo", None, "\u{feff}[\r\n\t\"é\\\"\"\r\n]").ok(), "é\"");
    let items = json!([[{"name": "nut", "price": 2}, {"name": "bolt", "price": "3"}]]);
    acme.post("tools/call/total", items).error(400, "BadArguments", "$[1].price");
    acme.post("tools/call/total", json!([])).error(400, "BadArguments", "1 argument");
    acme.post("tools/call/missing", json!([])).error(404, "NotFound", "missing");
    acme.post("missing/call/total", json!([])).error(404, "NotFound", "missing");
    acme.post("tools/actors/ada/total", json!([[]])).error(404, "NotFound", "pub actor");
    let items = json!([[{"name": "all", "price": i64::MAX}, {"name": "more", "price": 1}]]);
    let fault = acme.post("tools/call/total", items).error(500, "Fault", "overflow");
    assert!(fault["fault"].as_str().unwrap().contains("tools.hk:9"), "{fault}");
    assert_eq!(acme.call("tools/call/spin", json!([30_000_000])), 30_000_000);

    assert_eq!(server.metric("hanki_calls_total", "acme"), 8.0);
    assert_eq!(server.metric("hanki_call_latency_seconds_count", "acme"), 8.0);
    assert_eq!(server.metric("hanki_faults_total", "acme"), 1.0);
    assert!(server.metric("hanki_cpu_seconds_total", "acme") > 0.0);
    assert!(server.metric("hanki_memory_bytes", "acme") >= 65536.0);
}

#[test]
fn a_fault_keeps_its_message_in_a_plugin_with_no_effects() {
    let (_server, acme) = deployed("p", "pub def fail(n: int) -> int\n  panic(\"bad #{n}\")\nend\n");
    acme.post("p/call/fail", json!([3])).error(500, "Fault", "bad 3");
}

#[test]
fn an_upload_that_cannot_run_is_refused_and_changes_nothing() {
    let (_server, acme) = deployed("counter", COUNTER);
    let refusal =
        acme.deploy("counter", "pub def one() -> int\n  \"one\"\nend\n").error(400, "CompileError", "counter.hk:2");
    assert_eq!((&refusal["diagnostics"][0]["code"], &refusal["diagnostics"][0]["line"]), (&json!("E0301"), &json!(2)));
    acme.deploy("counter", "").error(400, "BadPlugin", "empty");
    acme.deploy("counter", b"\0asm\x0d\0\x01\0\xff\xff").error(400, "BadPlugin", "component");
    acme.deploy("counter", b"\xff\xfe").error(400, "BadPlugin", "UTF-8");
    let needy = "extern Store\n  def get!() -> int\nend\npub def get!() -> int\n  Store.get!()\nend\n";
    acme.deploy("counter", needy).error(400, "BadPlugin", "Store");
    let holder = "pub actor Chain\n  state n: int = 0\n  state next: List<ActorRef<Chain>> = []\n  on get!() -> int\n    state.n\n  end\nend\n";
    acme.deploy("counter", holder).error(400, "BadPlugin", "holds a handle in `next`");
    assert_eq!(acme.ask("GET", "counter", None, "").success()["version"], 1);
    assert_eq!(acme.call("counter/call/double", json!([21])), 42);
}

#[test]
fn a_built_component_is_uploaded_described_listed_and_deleted() {
    let server = Server::start();
    let (acme, source) = (server.tenant("acme", json!({})), server.scratch.path().join("counter.hk"));
    std::fs::write(&source, COUNTER).unwrap();
    let hanki = |arguments: &[&str]| {
        let output =
            std::process::Command::new(HANKI).args(arguments).current_dir(server.scratch.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    };
    hanki(&["build", "counter.hk"]);
    assert_eq!(acme.deploy("built", std::fs::read(source.with_extension("wasm")).unwrap()).success()["version"], 1);
    assert_eq!(acme.call("built/actors/ada/add", json!([2])), 2);
    let mut meta: serde_json::Value = serde_json::from_slice(&hanki(&["meta", "--json", "counter.wasm"])).unwrap();
    (meta["name"], meta["version"]) = ("built".into(), 1.into());
    assert_eq!(acme.ask("GET", "built", None, "").success(), meta);
    let list = || server.ask(Some(&acme.token), "GET", "/v1/tenants/acme/plugins", "").success();
    assert_eq!(list(), json!({"plugins": [{"name": "built", "version": 1}]}));

    acme.ask("DELETE", "built", None, "").success();
    acme.ask("DELETE", "built", None, "").error(404, "NotFound", "built");
    acme.post("built/actors/ada/add", json!([2])).error(404, "NotFound", "built");
    assert_eq!(list(), json!({"plugins": []}));
    assert_eq!(acme.deploy("built", COUNTER).success()["version"], 1);
    assert_eq!(acme.call("built/actors/ada/get", json!([])), 0);
}

#[test]
fn the_console_is_the_plugins_own() {
    let (server, acme) = deployed("world", WORLD);
    acme.call("world/call/nap", json!([1]));
    acme.call("world/call/nap", json!([2]));
    let console = acme.ask("GET", "world/console", None, "").success();
    let lines = Vec::from_iter(console["lines"].as_array().unwrap().iter().map(|line| line["text"].as_str().unwrap()));
    assert_eq!(lines, ["napping for 1", "napping for 2"]);
    assert!(!server.log().contains("napping"));
}

#[test]
fn a_function_or_an_upload_with_an_idempotency_key_runs_once() {
    let (mut server, acme) = deployed("world", WORLD);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| acme.post_once("first", "world/call/save", json!(["file", "x"])).ok());
        }
    });
    assert_eq!(acme.ask("PUT", "world", Some("release"), WORLD).success()["version"], 2);
    server.restart();
    let acme = server.find(&acme);
    acme.post_once("first", "world/call/save", json!(["file", "x"])).ok();
    acme.post_once("first", "world/call/save", json!(["file", "y"])).error(409, "IdempotencyKeyReused", "");
    assert_eq!(acme.call("world/call/load", json!(["file"])), "x");
    assert_eq!(acme.ask("PUT", "world", Some("release"), WORLD).success()["version"], 2);
    assert_eq!(acme.deploy("world", WORLD).success()["version"], 3);
}
