//! Several servers as one service, through HTTP.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use rustix::process::Signal;
use serde_json::json;

use crate::nats::{Held, Nats, Relay, eventually};
use crate::servers::{ADMIN, Servers, hanki};

#[test]
fn any_server_takes_any_call_of_any_size() {
    let nats = Nats::with(1, "max_payload: 65536");
    let servers = Servers::start(&nats, 3);
    let tenant = servers.tenant();
    let text: String = (0..100_000).map(|n| format!("{n}é")).collect();
    for key in [0, 1, 2].map(|owner| tenant.key_at(owner)) {
        for server in 0..3 {
            assert_eq!(tenant.ok(server, key, "add", json!([server])), server + 1);
            assert!(tenant.call(server, key, "echo", Some("once"), json!([text])) == (200, json!({ "ok": text })));
            assert_eq!(tenant.call(server, key, "add", None, json!(["no number"])).0, 400);
        }
        let path = format!("/v1/tenants/t/plugins/p/actors/{key}");
        assert!(tenant.send(0, "DELETE", &path, None, String::new()).0 < 300);
        assert_eq!(tenant.ok(1, key, "count", json!([])), 0);
    }
}

#[test]
fn a_change_holds_on_every_server_once_it_is_answered() {
    let nats = Nats::start(1);
    let servers = Servers::start(&nats, 3);
    let (mut tenant, admin) = (servers.tenant(), servers.client(ADMIN));
    let keys = [0, 1, 2].map(|owner| tenant.key_at(owner));
    for through in 0..3 {
        let version = through as u64 + 2;
        assert_eq!(tenant.upload(through, version).1, json!({ "version": version }));
        (0..3).for_each(|server| assert_eq!(tenant.ok(server, keys[server], "version", json!([])), version));

        for env in [json!([]), json!(["SERVER"])] {
            let terms = json!({ "grants": { "env": env } }).to_string();
            assert_eq!(admin.send(through, "PUT", "/v1/tenants/t", None, terms).0, 200);
            for server in 0..3 {
                let is_refused = tenant.ok(server, keys[server], "server", json!([])) == "not granted";
                assert_eq!(is_refused, env == json!([]));
            }
        }

        let new = admin.send(through, "POST", "/v1/tenants/t/token", None, String::new()).1;
        (0..3).for_each(|server| assert_eq!(tenant.call(server, keys[server], "count", None, json!([])).0, 401));
        tenant.token = new["token"].as_str().unwrap().into();
        (0..3).for_each(|server| assert_eq!(tenant.ok(server, keys[server], "count", json!([])), 0));
    }
    assert!(admin.send(1, "DELETE", "/v1/tenants/t", None, String::new()).0 < 300);
    (0..3).for_each(|server| assert_eq!(tenant.call(server, keys[server], "count", None, json!([])).0, 401));
}

#[test]
fn a_server_that_is_cut_off_serves_nothing_stale_and_catches_up() {
    let nats = Nats::start(1);
    let relay = Relay::to(&nats);
    let servers = Servers::new([nats.urls(), relay.url.clone()]).all_at_once();
    let (old, admin) = (servers.tenant(), servers.client(ADMIN));
    let key = old.key_at(1);
    assert_eq!(old.ok(1, key, "add", json!([1])), 1);

    relay.hold(Held::Requests);
    let new = admin.send(0, "POST", "/v1/tenants/t/token", None, String::new()).1;
    let new = servers.client(new["token"].as_str().unwrap());
    let (status, answer) = old.send(1, "GET", "/v1/tenants/t/plugins", None, String::new());
    assert_eq!((status, old.health(1)), (503, 503), "{answer}");
    assert_eq!(new.upload(0, 2).1, json!({ "version": 2 }));
    assert_eq!(new.ok(0, key, "add", json!([2])), 2);

    relay.hold(Held::Nothing);
    eventually("it is back", || {
        let status = old.call(1, key, "count", None, json!([])).0;
        assert!(status == 503 || status == 401, "{status}");
        status == 401
    });
    eventually("it has its actor again", || new.ok(1, key, "server", json!([])) == "1");
    assert_eq!((new.ok(1, key, "ids", json!([])), new.ok(1, key, "version", json!([]))), (json!([1, 2]), json!(2)));
}

#[test]
fn an_owner_that_was_paused_does_not_undo_its_successor() {
    let nats = Nats::start(1);
    let servers = Servers::start(&nats, 2);
    let tenant = servers.tenant();
    let key = tenant.key_at(1);
    assert_eq!(tenant.ok(0, key, "add", json!([1])), 1);
    servers.signal(1, Signal::STOP);
    // This waits in the paused owner's inbox, and is then passed to its successor.
    eventually("the successor answers", || tenant.call(0, key, "add", Some("second"), json!([2])).1["ok"] == 2);
    servers.signal(1, Signal::CONT);
    eventually("it has its actor again", || {
        let (status, answer) = tenant.call(1, key, "ids", None, json!([]));
        assert!(status == 503 || answer["ok"] == json!([1, 2]), "{answer}");
        tenant.call(1, key, "server", None, json!([])).1["ok"] == "1"
    });
    assert_eq!(tenant.ok(1, key, "add", json!([3])), 3);
}

#[test]
fn servers_are_drained_and_added_with_no_call_refused() {
    let nats = Nats::start(1);
    let mut servers = Servers::start(&nats, 3);
    let tenant = servers.tenant();
    let (is_over, answered) = (&AtomicBool::new(false), &AtomicUsize::new(0));
    thread::scope(|scope| {
        let callers = [0, 1, 2, 3].map(|caller| {
            let client = servers.client(&tenant.token);
            scope.spawn(move || {
                for count in (1..=5000).take_while(|_| !is_over.load(Relaxed)) {
                    for key in 8 * caller..8 * (caller + 1) {
                        assert_eq!(client.ok(0, key, "add", json!([count])), count);
                    }
                    answered.fetch_add(1, Relaxed);
                }
            })
        });
        let go_on = || {
            let before = answered.load(Relaxed);
            eventually("calls go on", || {
                answered.load(Relaxed) > before + 8 || callers.iter().any(|it| it.is_finished())
            });
        };
        for server in [1, 2] {
            go_on();
            servers.stop(server);
            go_on();
            servers.restart(server);
            tenant.key_at(server);
        }
        go_on();
        is_over.store(true, Relaxed);
    });
}

#[test]
fn without_nats_or_a_quorum_it_answers_503_and_then_recovers() {
    let mut nats = Nats::start(3);
    (0..3).for_each(|node| nats.kill(node));
    let mut servers = Servers::new([nats.urls()]);
    servers.spawn(0);
    eventually("it says that it is not ready", || servers.client(ADMIN).health(0) == 503);
    (0..3).for_each(|node| nats.restart(node));
    servers.wait_until_ready(0);

    let tenant = servers.tenant();
    assert_eq!(tenant.ok(0, 0, "add", json!([1])), 1);
    (1..3).for_each(|node| nats.kill(node));
    let (status, answer) = tenant.call(0, 0, "add", Some("2"), json!([2]));
    assert_eq!(status, 503, "{answer}");
    eventually("it knows that it is cut off", || tenant.health(0) == 503);
    nats.kill(0);
    assert_eq!((tenant.upload(0, 2).0, tenant.call(0, 0, "add", None, json!([3])).0), (503, 503));

    (0..3).for_each(|node| nats.restart(node));
    eventually("it recovers", || tenant.call(0, 0, "add", Some("2"), json!([2])).0 == 200);
    assert_eq!(tenant.ok(0, 0, "ids", json!([])), json!([1, 2]));
}

#[test]
fn the_first_servers_admin_token_is_that_of_all() {
    let nats = Nats::start(1);
    let mut servers = Servers::new([nats.urls(), nats.urls(), nats.urls()]);
    servers.admin = None;
    let servers = servers.all_at_once();
    let files: Vec<_> =
        (0..3).filter_map(|at| std::fs::read_to_string(servers.data(at).join("admin-token")).ok()).collect();
    assert_eq!(files.len(), 1);
    for server in 0..3 {
        let status = |token| servers.client(token).send(server, "GET", "/metrics", None, String::new()).0;
        assert_eq!((status(files[0].trim()), status(ADMIN)), (200, 401));
    }
}

#[test]
fn a_single_servers_data_moves_into_a_cluster() {
    let mut single = Servers::new([String::new()]).all_at_once();
    let tenant = single.tenant();
    (0..20).for_each(|key| assert_eq!(tenant.call(0, key, "add", Some("first"), json!([key])).1["ok"], 1));
    tenant.upload(0, 2);
    (0..10).for_each(|key| assert_eq!(tenant.ok(0, key, "add", json!([100])), 2));

    let nats = Nats::start(1);
    let (servers, data) = (Servers::start(&nats, 2), single.data(0));
    let import = || hanki().args(["import", "--nats", &nats.urls(), "--data"]).arg(&data).output().unwrap();
    assert!(String::from_utf8_lossy(&import().stderr).contains("in use"));
    single.stop(0);
    assert!(import().status.success());

    let tenant = servers.client(&tenant.token);
    let check = |more: &[usize]| {
        for key in 0..20 {
            assert_eq!(tenant.call(key % 2, key, "add", Some("first"), json!([key])).1["ok"], 1);
            let ids = [&[key, 100][..if key < 10 { 2 } else { 1 }], more].concat();
            assert_eq!(tenant.ok(key % 2, key, "ids", json!([])), json!(ids));
        }
    };
    check(&[]);

    // Importing again undoes nothing that has happened since.
    (0..20).for_each(|key| drop(tenant.ok(0, key, "add", json!([200]))));
    assert!(import().status.success());
    check(&[200]);
    tenant.upload(1, 3);
    assert!(String::from_utf8_lossy(&import().stderr).contains("has a tenant"));
    check(&[200]);
}

#[test]
fn actors_that_change_hands_while_they_are_called_handle_their_own_mail_once() {
    let source = "pub actor Job\n state done: int = 0\n on done!() -> int\n state.done\n end
        on step!(key: int) [io]\n state.done += 1\n io.println!(\"#{key} #{state.done}\")\n time.sleep!(100)
          if state.done < 50 then send self.step!(key) end\n end\n end";
    let nats = Nats::start(1);
    let mut servers = Servers::new([nats.urls(), nats.urls()]);
    servers.restart(0);
    let tenant = servers.tenant();
    let path = "/v1/tenants/t/plugins/job";
    assert_eq!(tenant.send(0, "PUT", path, None, source.into()).0, 200);
    let call = |key: usize, handler: &str, arguments: String| {
        tenant.send(0, "POST", &format!("{path}/actors/{key}/{handler}"), None, arguments).1
    };
    thread::scope(|scope| {
        for key in 0..8 {
            assert_eq!(call(key, "step", format!("[{key}]")), json!({ "ok": null }));
            scope.spawn(move || eventually("it is done", || call(key, "done", "[]".into())["ok"] == 50));
        }
        servers.restart(1);
    });
    let console = tenant.send(0, "GET", &format!("{path}/console"), None, String::new()).1;
    assert_eq!(console["lines"].as_array().unwrap().len(), 8 * 50);
}
