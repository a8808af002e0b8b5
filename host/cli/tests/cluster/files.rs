//! A tenant's files, on servers that each have their own disk and on servers that share one.

use serde_json::{Value, json};

use crate::nats::{Nats, eventually};
use crate::servers::{ADMIN, Client, Servers};

const DIARY: &str = r#"
pub def read!() -> string [fs]
  try
    fs.read!("diary")
  catch _: FsError
    "none"
  end
end

pub actor Diary
  state count: int = 0

  on note!(text: string) -> int [io, fs, throws FsError]
    io.println!(text)
    state.count += 1
    fs.append!("diary", text)
    state.count
  end

  on later!(text: string) [io, fs]
    send self.note!(text)
  end

  on count!() -> int
    state.count
  end
end
"#;

fn diary(servers: &Servers) -> Client {
    let tenant = servers.tenant();
    let (status, answer) = tenant.send(0, "PUT", "/v1/tenants/t/plugins/p2", None, DIARY.into());
    assert_eq!(status, 200, "{answer}");
    tenant
}

fn call(tenant: &Client, server: usize, path: &str, once: Option<&str>, arguments: Value) -> (u16, Value) {
    tenant.send(server, "POST", &format!("/v1/tenants/t/plugins/p2/{path}"), once, arguments.to_string())
}

fn ok(value: impl Into<Value>) -> (u16, Value) {
    (200, json!({ "ok": value.into() }))
}

/// Writes a letter through each of 12 actors, and gives the servers whose directories have the file.
fn fill(servers: &Servers, tenant: &Client) -> Vec<usize> {
    (0..3).for_each(|server| assert_eq!(call(tenant, server, "call/read", None, json!([])), ok("none")));
    for (key, letter) in ('a'..='l').enumerate() {
        assert_eq!(call(tenant, key % 3, &format!("actors/{key}/note"), None, json!([letter])), ok(1));
    }
    (0..3).for_each(|server| assert_eq!(call(tenant, server, "call/read", None, json!([])), ok("abcdefghijkl")));
    (0..3).filter(|&server| has_diary(servers, server)).collect()
}

fn has_diary(servers: &Servers, server: usize) -> bool {
    servers.data(server).join("files").read_dir().unwrap().any(|home| home.unwrap().path().join("diary").exists())
}

#[test]
fn files_are_the_same_through_every_server_and_wait_for_the_one_that_has_them() {
    let nats = Nats::start(1);
    let mut servers = Servers::start(&nats, 3);
    let tenant = diary(&servers);
    let [holder] = fill(&servers, &tenant)[..] else { panic!("the file is not on just one server") };
    let other = (holder + 1) % 3;

    servers.kill(holder);
    for key in 0..12 {
        eventually("it answers", || call(&tenant, other, &format!("actors/{key}/count"), None, json!([])) == ok(1));
    }
    for (path, arguments) in [("call/read", json!([])), ("actors/0/note", json!(["m"]))] {
        let (status, answer) = call(&tenant, other, path, Some("once"), arguments);
        assert!(status == 503 && answer["message"].as_str().unwrap().contains("tenant's files"), "{answer}");
    }

    assert_eq!(call(&tenant, other, "actors/1/later", None, json!(["n"])), ok(()));
    (0..5).for_each(|_| assert_eq!(call(&tenant, other, "actors/1/count", None, json!([])).0, 503));
    let console = tenant.send(other, "GET", "/v1/tenants/t/plugins/p2/console", None, String::new()).1;
    assert_eq!(console["lines"].as_array().unwrap().iter().filter(|line| line["text"] == "n").count(), 1, "{console}");

    servers.restart(holder);
    eventually("the mail is handled", || call(&tenant, other, "call/read", None, json!([])) == ok("abcdefghijkln"));
    eventually("it writes", || call(&tenant, other, "actors/0/note", Some("once"), json!(["m"])) == ok(2));
    assert_eq!(call(&tenant, other, "call/read", None, json!([])), ok("abcdefghijklnm"));

    servers.stop(holder);
    assert_eq!(servers.client(ADMIN).send(other, "DELETE", "/v1/tenants/t", None, String::new()).0, 200);
    servers.restart(holder);
    eventually("a deleted tenant's files go", || !has_diary(&servers, holder));
}

#[test]
fn servers_that_share_their_files_stand_in_for_each_other() {
    let nats = Nats::start(1);
    let servers = Servers::new((0..3).map(|_| nats.urls()));
    std::fs::create_dir(servers.directory.path().join("shared")).unwrap();
    for server in 0..3 {
        std::fs::create_dir(servers.data(server)).unwrap();
        std::os::unix::fs::symlink("../shared", servers.data(server).join("files")).unwrap();
    }
    let mut servers = servers.all_at_once();
    let tenant = diary(&servers);
    assert_eq!(fill(&servers, &tenant), [0, 1, 2]);
    [0, 1].into_iter().for_each(|server| servers.stop(server));
    assert_eq!(call(&tenant, 2, "actors/0/note", None, json!(["m"])), ok(2));
    assert_eq!(call(&tenant, 2, "call/read", None, json!([])), ok("abcdefghijklm"));
}

#[test]
fn files_that_are_on_a_server_already_are_the_tenants() {
    let nats = Nats::start(1);
    let mut servers = Servers::start(&nats, 2);
    let tenant = diary(&servers);
    assert_eq!(call(&tenant, 1, "call/read", None, json!([])), ok("none"));
    servers.stop(1);
    let mut homes = servers.data(1).join("files").read_dir().unwrap().map(|home| home.unwrap().path());
    std::fs::write(homes.find(|home| !home.ends_with("volumes")).unwrap().join("diary"), "imported").unwrap();
    servers.restart(1);
    eventually("it is read", || call(&tenant, 0, "call/read", None, json!([])) == ok("imported"));
}
