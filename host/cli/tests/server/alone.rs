//! The data directory of a server on its own.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{ADMIN, COUNTER, COUNTER_V2, Connection, HANKI, Server, Tenant, WORLD, deployed, launch, until};

const FILES: &str = include_str!("plugins/files.hk");

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b""[..]), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// A server on a copy of a store, and its tenant `acme`.
fn start_on_store(store: &[u8], token: &str) -> (tempfile::TempDir, Server, Tenant) {
    let data = tempfile::tempdir().unwrap();
    std::fs::write(data.path().join("store.sqlite"), store).unwrap();
    let server = Server::start_on(Some(data.path().into()));
    let acme = Tenant { address: server.address.clone(), name: "acme".into(), token: token.trim().into() };
    (data, server, acme)
}

fn holds(directory: &Path, text: &str) -> bool {
    let has_it = |bytes: Vec<u8>| bytes.windows(text.len()).any(|part| part == text.as_bytes());
    std::fs::read_dir(directory).unwrap().any(|file| std::fs::read(file.unwrap().path()).is_ok_and(has_it))
}

#[test]
fn a_second_server_and_a_store_that_is_not_ours_are_refused() {
    let (mut server, acme) = deployed("counter", COUNTER);
    assert!(refusal(&mut server.command()).contains("in use by another server"));
    assert_eq!(acme.call("counter/actors/ada/add", json!([1])), 1);
    server.terminate();
    assert!(server.wait().success());
    assert!(refusal(server.command().env("HANKI_ADMIN_TOKEN", "")).contains("not empty"));

    // SQLite keeps `user_version` at offset 60, and `application_id` at 68.
    let path = server.data.join("store.sqlite");
    let sound = std::fs::read(&path).unwrap();
    for (at, words) in [(63, "from a newer Hanki"), (68, "other program's"), (0, "not a database")] {
        let mut changed = sound.clone();
        changed[at] += 1;
        std::fs::write(&path, &changed).unwrap();
        let said = refusal(&mut server.command());
        assert!(said.contains(words) && std::fs::read(&path).unwrap() == changed, "{said}");
    }
}

#[test]
fn tokens_are_kept_private_and_the_log_is_json() {
    let (mut server, acme) = deployed("counter", COUNTER);
    assert!(holds(&server.data, "counter") && !holds(&server.data, &acme.token) && !holds(&server.data, ADMIN));
    until("the upload is logged", || server.log().contains("deployed"));
    let log: Vec<Value> = server.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(log.iter().any(|line| line["tenant"] == "acme" && line["plugin"] == "counter" && line["version"] == 1));
    assert!(!server.log().contains(&acme.token));
    server.kill();

    let mut tokens = Vec::new();
    for _ in 0..2 {
        let (mut child, address) = launch(server.command().env_remove("HANKI_ADMIN_TOKEN").stderr(Stdio::null()));
        let token = std::fs::read_to_string(server.data.join("admin-token")).unwrap();
        let status =
            |token| Connection::to(&address).unwrap().ask(Some(token), "GET", "/metrics", None, b"").unwrap().status;
        let statuses = (status(token.trim()), status(ADMIN));
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(statuses, (200, 401));
        tokens.push(token);
    }
    assert_eq!(tokens[0], tokens[1]);
    for name in ["", "admin-token", "store.sqlite", "store.sqlite-wal", "cache"] {
        assert_eq!(server.data.join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
}

#[test]
fn machine_code_that_is_damaged_or_gone_is_made_again() {
    let (mut server, acme) = deployed("counter", COUNTER);
    acme.call("counter/actors/ada/add", json!([4]));
    acme.deploy("counter", COUNTER_V2).success();
    server.kill();
    let cached: Vec<_> =
        std::fs::read_dir(server.data.join("cache")).unwrap().map(|file| file.unwrap().path()).collect();
    let bytes = std::fs::read(&cached[0]).unwrap();
    std::fs::write(&cached[0], &bytes[..bytes.len() / 2]).unwrap();
    std::fs::remove_file(&cached[1]).unwrap();
    server.restart();
    assert_eq!(server.find(&acme).call("counter/actors/ada/tenths", json!([])), 40);
}

#[test]
fn a_backup_of_a_busy_server_has_all_that_was_answered_before() {
    let (server, acme) = deployed("world", WORLD);
    acme.deploy("counter", COUNTER).success();
    acme.call("world/call/save", json!(["file", "kept"]));
    let target = server.scratch.path().join("backup");
    let back_up = || {
        let mut command = Command::new(HANKI);
        command.args(["backup", "--data"]).args([&server.data, &target]);
        command
    };
    let add = || acme.call("counter/actors/ada/add", json!([1])).as_u64().unwrap();
    let (before, mut backup) = (add(), back_up().spawn().unwrap());
    while backup.try_wait().unwrap().is_none() {
        add();
    }
    assert!(backup.wait().unwrap().success());
    assert!(refusal(&mut back_up()).contains("there already"));

    let restored = Server::start_on(Some(target.clone()));
    assert!(
        (before..add()).contains(&restored.find(&acme).call("counter/actors/ada/get", json!([])).as_u64().unwrap())
    );
    assert_eq!(restored.find(&acme).call("world/call/load", json!(["file"])), "kept");
}

#[test]
fn connections_that_send_nothing_do_not_use_up_the_server() {
    let (mut server, acme) = deployed("world", WORLD);
    server.kill();
    let (serve, mut limited) = (server.command(), Command::new("bash"));
    limited.args(["-c", "ulimit -n 400 && exec \"$@\"", "-"]).arg(serve.get_program()).args(serve.get_args());
    let (mut child, address) = launch(limited.stderr(Stdio::null()));
    let idle: Vec<_> = (0..450).map(|_| Connection::to(&address).unwrap()).collect();
    let acme = Tenant { address, ..acme };
    let answers = (acme.deploy("counter", COUNTER), acme.post("world/actors/ada/roll", json!([])));
    child.kill().and_then(|()| child.wait()).unwrap();
    assert_eq!((answers.0.status, answers.1.status, idle.len()), (200, 200, 450));
}

/// A server of the first release wrote `fixtures/store-1.sqlite`, whose receipts were then set to expire in the year 3000.
/// It is never made again: a new format gets a fixture of its own.
#[test]
fn what_was_stored_in_format_1_still_opens() {
    let (_data, server, acme) =
        start_on_store(include_bytes!("fixtures/store-1.sqlite"), include_str!("fixtures/store-1.token"));
    let shown = server.admin("GET", "/v1/tenants/acme", "").success();
    assert_eq!((&shown["limits"]["timeout_ms"], &shown["grants"]["net"]), (&json!(9000), &json!(["example.com"])));
    assert_eq!(shown["plugins"], json!([{"name": "counter", "version": 2}, {"name": "world", "version": 1}]));
    // A journal of the first version; a snapshot of the second with a journal; and a journal alone.
    let tenths = ["ada", "bob", "cy"].map(|key| acme.call(&format!("counter/actors/{key}/tenths"), json!([])));
    assert_eq!(tenths, [30, 110, 70]);
    assert_eq!(acme.post_once("first", "counter/actors/bob/add", json!([5])).ok(), 5);
    assert_eq!(
        acme.post_once("second", "counter/actors/ada/take", json!([9])).error(422, "Thrown", "")["thrown"]["by"],
        6
    );
    assert_eq!(
        acme.ask("PUT", "counter", Some("upgrade"), include_str!("fixtures/store-1.hk")).success()["version"],
        2
    );
    acme.deploy("counter", COUNTER).error(409, "StateMigrationRequired", "version 2");
    // Its journal holds the answers of a file, a clock and a die, which are not asked again.
    let notes = acme.call("world/actors/ada/notes", json!([]));
    assert!(notes == json!(["é".repeat(140_000), include_str!("fixtures/store-1.roll").trim()]));
    acme.post("world/call/load", json!(["rolls"])).error(422, "Thrown", "NotFound");
}

#[test]
fn no_tenant_makes_a_tree_too_deep_to_back_up_or_remove() {
    let (server, acme) = deployed("files", FILES);
    acme.call("files/call/make", json!(["a/".repeat(511) + "aa"]));
    let refused = acme.post("files/call/make", json!(["a/".repeat(512) + "a"])).error(422, "Thrown", "Failed");
    assert!(refused["thrown"].to_string().contains("at most 1024 bytes"), "{refused}");
    // `new/d`, and `/d` for each level, come to 1,023 bytes the last time.
    assert_eq!(acme.call("files/call/deepen", json!([])), 510);
    let target = server.scratch.path().join("backup");
    assert!(Command::new(HANKI).args(["backup", "--data"]).args([&server.data, &target]).status().unwrap().success());
    server.admin("DELETE", "/v1/tenants/acme", "").success();
    until("its files are gone", || std::fs::read_dir(server.data.join("files")).unwrap().count() == 0);
}

#[test]
fn plugins_that_write_one_file_at_once_read_it_whole_and_keep_to_the_limit() {
    let server = Server::start();
    let acme = &server.tenant("acme", json!({"limits": {"disk_mb": 1, "timeout_ms": 60_000}}));
    ["one", "two"].iter().for_each(|name| _ = acme.deploy(name, FILES).success());
    std::thread::scope(|scope| {
        for (name, letter, length) in
            [("one", "a", 200_000), ("two", "b", 100), ("one", "b", 100), ("two", "a", 200_000)]
        {
            scope.spawn(move || {
                assert_eq!(acme.call(&format!("{name}/call/scribble"), json!([letter, length])), json!([]))
            });
        }
    });
    // Each file counts as 4 KiB besides its content.
    let room = (1 << 20) - 2 * 4096;
    acme.call("one/call/write", json!(["shared", 0]));
    acme.post("two/call/write", json!(["other", room + 1])).error(422, "Thrown", "disk limit");
    (0..2).for_each(|_| _ = acme.call("two/call/write", json!(["other", room])));
}

#[test]
fn an_upload_is_known_by_its_key_after_many_others() {
    let server = Server::start();
    let acme = server.tenant("acme", json!({}));
    let upload = |n: usize| acme.ask("PUT", "p", Some(&n.to_string()), "pub def one() -> int\n 1\n end").success();
    assert!((1..=20).chain([1]).all(|n| upload(n)["version"] == n));
}

/// A server wrote `fixtures/store-2.sqlite` and was killed, with appends in its log and mail waiting for an actor. Its
/// receipts and uploads were then set to expire in the year 3000.
#[test]
fn what_was_stored_in_format_2_still_opens() {
    let (_data, _server, acme) =
        start_on_store(include_bytes!("fixtures/store-2.sqlite"), include_str!("fixtures/store-2.token"));
    // It was told to add 1, 2 and 3, and the other 10 and 20.
    assert_eq!(["ada", "bob"].map(|key| acme.call(&format!("clock/actors/{key}/add"), json!([0]))), [6, 30]);
    assert_eq!(acme.post_once("second", "clock/actors/ada/add", json!([2])).ok(), 3);
    assert_eq!(acme.ask("PUT", "clock", Some("first"), include_str!("fixtures/store-2.hk")).success()["version"], 1);
    // It was told to tick 4 times, and had done so once.
    until("its mail is handled", || acme.call("clock/actors/cy/add", json!([0])) == 4);
}

/// A server wrote `fixtures/store-3.sqlite` and was killed, just after an actor of `store-3.hk` was told to take 5 steps.
#[test]
fn what_was_stored_in_format_3_still_opens() {
    let (_data, _server, acme) =
        start_on_store(include_bytes!("fixtures/store-3.sqlite"), include_str!("fixtures/store-3.token"));
    until("its mail is handled", || acme.has_printed("job", "done 5"));
}

#[test]
fn the_draft_of_a_write_that_was_killed_is_removed() {
    let (mut server, acme) = deployed("world", WORLD);
    acme.call("world/call/save", json!([".draft-of-a-letter", "kept"]));
    server.kill();
    let home = server.data.join("files").read_dir().unwrap().next().unwrap().unwrap().path();
    std::fs::write(home.join(".draft-0123456789abcdef"), "half").unwrap();
    server.restart();
    assert_eq!(server.find(&acme).call("world/call/load", json!([".draft-of-a-letter"])), "kept");
    assert_eq!(home.read_dir().unwrap().count(), 1);
}
