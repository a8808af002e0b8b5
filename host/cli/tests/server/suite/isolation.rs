//! A tenant's directory, its grants and its quotas.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;

use crate::harness::{COUNTER, HANKI, Server, TOOLS, WORLD, deployed, until};

#[test]
fn a_tenant_has_one_directory_and_a_limit_on_it() {
    let (mut server, acme) = deployed("world", WORLD);
    let other = server.tenant("other", json!({"limits": {"disk_mb": 1}}));
    other.deploy("world", WORLD).success();
    acme.call("world/call/save", json!(["secret", "acme's"]));
    let home = std::fs::read_dir(server.data.join("files"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .find(|it| it.join("secret").exists());
    let home = home.unwrap();
    let beside = format!("../{}/secret", home.file_name().unwrap().display());
    other.post("world/call/load", json!(["secret"])).error(422, "Thrown", "NotFound");
    for path in [&beside, "../../lock", home.join("secret").to_str().unwrap(), HANKI] {
        other.post("world/call/load", json!([path])).error(422, "Thrown", "Denied");
    }
    other.post("world/call/save", json!(["../../cache/x", ""])).error(422, "Thrown", "Denied");

    let most = "x".repeat(700_000);
    other.call("world/call/save", json!(["a", most]));
    server.restart();
    let other = server.find(&other);
    other.post("world/call/save", json!(["b", most])).error(422, "Thrown", "disk limit");
    other.call("world/call/remove", json!(["a"]));
    other.call("world/call/save", json!(["b", most]));
    assert_eq!(server.find(&acme).call("world/call/load", json!(["secret"])), "acme's");
    server.admin("DELETE", "/v1/tenants/acme", "").success();
    until("its files are gone", || !home.exists());
}

#[test]
fn a_grant_holds_from_the_next_call_and_so_does_its_withdrawal() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).count();
            let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
        }
    });
    let (server, acme) = deployed("world", WORLD);
    let (url, paths) = (json!([format!("http://{address}/")]), ["world/call/fetch", "world/actors/ada/reach"]);
    let variable = |name| acme.call("world/call/variable", json!([name]));
    acme.call("world/actors/ada/note", json!(["kept"]));
    for _ in 0..2 {
        paths.iter().for_each(|path| _ = acme.post(path, url.clone()).error(422, "Thrown", "Denied"));
        assert_eq!(variable("SHARED_WITH_SOME"), json!(null));
        server.set_terms("acme", json!({"grants": {"net": [address], "env": ["SHARED_WITH_SOME"]}}));
        paths.iter().for_each(|path| assert_eq!(acme.call(path, url.clone()), 204));
        assert_eq!((variable("SHARED_WITH_SOME"), variable("HANKI_ADMIN_TOKEN")), (json!("a value"), json!(null)));
        server.set_terms("acme", json!({}));
    }
    assert_eq!(acme.call("world/actors/ada/notes", json!([])), json!(["kept"]));
}

#[test]
fn a_plugin_can_use_load_require_and_reflect_on_nothing() {
    let server = Server::start();
    let (acme, scratch) = (server.tenant("acme", json!({})), server.scratch.path());
    let (library, own) = (scratch.join("library.hk"), "pub def one() -> int\n  1\nend\n");
    std::fs::write(&library, own).unwrap();
    let requires = format!("pub def get!() -> int [io, throws ModuleLoadError]\n  require!({library:?}).one()\nend\n");
    acme.deploy("p", &requires).error(400, "CompileError", "library.hk");
    acme.deploy("p", format!("use library\n{own}")).error(400, "CompileError", "library");
    let source = format!(
        "{requires}
         trait One\n  def one() -> int\n end
         pub def save!(text: string) [fs, throws FsError]\n  fs.write!(\"own.hk\", text)\n end
         pub def load!(path: string) [io, throws ModuleLoadError]\n  m: Module<One> = module.load!(path)\n  module.unload!(m)\n end
         pub def peek!() -> int [io, throws ReflectError]\n  reflect.eval!(reflect.current_module!(), \"1\")\n end"
    );
    std::fs::write(scratch.join("p.hk"), source).unwrap();
    let built =
        std::process::Command::new(HANKI).args(["build", "--hackable", "p.hk"]).current_dir(scratch).output().unwrap();
    assert!(built.status.success(), "{built:?}");
    acme.deploy("p", std::fs::read(scratch.join("p.wasm")).unwrap()).success();
    acme.call("p/call/save", json!([own]));
    acme.post("p/call/get", json!([])).error(422, "Thrown", "DlopenFailed");
    acme.post("p/call/load", json!([library])).error(422, "Thrown", "DlopenFailed");
    acme.post("p/call/load", json!(["own.hk"])).error(422, "Thrown", "DlopenFailed");
    acme.post("p/call/peek", json!([])).error(422, "Thrown", "NotHackable");
}

#[test]
fn time_memory_and_cpu_are_limited() {
    let (server, acme) = deployed("tools", TOOLS);
    server.set_terms("acme", json!({"limits": {"memory_mb": 16}}));
    assert_eq!(
        acme.post("tools/call/hoard", json!([20])).error(500, "Fault", "")["fault"].as_str().unwrap().lines().next(),
        Some("out of memory")
    );
    assert_eq!(acme.call("tools/call/hoard", json!([8])), 8);
    server.set_terms("acme", json!({"limits": {"timeout_ms": 100, "cpu_ms_per_second": 5}}));
    acme.post("tools/call/spin", json!([-1])).error(500, "Fault", "timeout");
    until("it is over its quota", || {
        let reply = acme.post("tools/call/spin", json!([-1]));
        reply.status != 500 && reply.error(429, "OverQuota", "cpu_ms_per_second").is_object()
    });
    until("it has rested", || acme.post("tools/call/echo", json!(["a"])).status == 200);
}

#[test]
fn calls_uploads_and_plugins_are_counted() {
    let (server, acme) = deployed("world", WORLD);
    server.set_terms("acme", json!({"limits": {"queued_calls": 2, "plugins": 1, "timeout_ms": 60_000}}));
    acme.deploy("tools", TOOLS).error(429, "OverQuota", "`plugins`");
    acme.call("world/call/nap", json!([0]));
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| acme.post("world/call/nap", json!([60_000])).error(404, "NotFound", "deleted"));
        }
        until("both are running", || acme.ask("GET", "world/console", None, "").success()["lines"][2].is_object());
        acme.post("world/call/nap", json!([0])).error(429, "OverQuota", "queued_calls");
        acme.ask("DELETE", "world", None, "").success();
    });
    assert_eq!(server.metric("hanki_refusals_total", "acme"), 1.0);
    server.set_terms("acme", json!({"limits": {"compilations": 0}}));
    acme.deploy("tools", TOOLS).error(429, "OverQuota", "compilations");
    server.set_terms("acme", json!({"limits": {"compile_ms": 1}}));
    acme.deploy("tools", WORLD).error(413, "TooLarge", "compile_ms");
}

#[test]
fn stored_bytes_are_limited_and_deleting_gives_them_back() {
    let (server, acme) = deployed("world", WORLD);
    server.set_terms("acme", json!({"limits": {"storage_mb": 1}}));
    acme.call("world/actors/small/note", json!(["kept"]));
    acme.call("world/actors/large/note", json!(["x".repeat(1_200_000)]));
    until("it is refused", || acme.post("world/actors/small/notes", json!([])).status == 429);
    acme.deploy("counter", COUNTER).error(429, "OverQuota", "storage_mb");
    assert_eq!(acme.call("world/call/nap", json!([0])), 0);
    acme.ask("DELETE", "world/actors/large", None, "").success();
    until("there is room", || acme.post("world/actors/small/notes", json!([])).body["ok"] == json!(["kept"]));
}

#[test]
fn more_actors_than_fit_in_memory_take_turns() {
    let (server, acme) = deployed("counter", COUNTER);
    server.set_terms("acme", json!({"limits": {"memory_mb": 2}}));
    for round in 1..=2 {
        for key in 0..60 {
            assert_eq!(acme.call(&format!("counter/actors/{key}/add"), json!([key])), key * round);
        }
    }
    assert!(server.metric("hanki_live_actors", "acme") <= 32.0);
}
