//! Bodies, names and keys that nobody should send.

use serde_json::json;

use crate::harness::{ADMIN, COUNTER, Connection, Server, TOOLS, deployed, escaped};

#[test]
fn a_bad_body_gets_a_clear_refusal() {
    let (server, acme) = deployed("tools", TOOLS);
    let post = |body: &[u8]| acme.ask("POST", "tools/call/echo", None, body);
    for body in
        [&b""[..], b"nope", b"{}", b"\"a\"", b"[\"a\"] x", b"[\"\xff\"]", b"[1e999]", "[".repeat(100_000).as_bytes()]
    {
        post(body).error(400, "BadArguments", "JSON array");
    }
    post(format!("[\"{}\"]", "x".repeat(9 << 20)).as_bytes()).error(413, "TooLarge", "8192 KiB");
    post(format!("[[{}0]]", "0,".repeat(4_000_000)).as_bytes()).error(413, "TooLarge", "memory_mb");
    acme.deploy("tools", " ".repeat(9 << 20)).error(413, "TooLarge", "8 MiB");
    acme.deploy("tools", format!("pub def f() -> int\n{}", "(".repeat(100_000))).error(400, "CompileError", "");
    acme.ask("POST", "tools/call/echo", Some(&"k".repeat(10_000)), "[\"a\"]").error(400, "BadRequest", "255");

    let head = |more: &str| {
        format!(
            "POST /v1/tenants/acme/plugins/tools/call/echo HTTP/1.1\r\nAuthorization: bearer {ADMIN}\r\n{more}\r\n\r\n"
        )
    };
    let mut promised = Connection::to(&server.address).unwrap();
    promised.send(head("Content-Length: 100000000000").as_bytes()).unwrap();
    promised.reply().unwrap().error(413, "TooLarge", "");
    let mut chunked = Connection::to(&server.address).unwrap();
    let chunks = format!("100000\r\n{}\r\n", " ".repeat(1 << 20)).repeat(9);
    chunked.send((head("Transfer-Encoding: chunked") + &chunks).as_bytes()).unwrap();
    chunked.reply().unwrap().error(413, "TooLarge", "");
    let text = "x".repeat(7 << 20);
    assert!(acme.call("tools/call/echo", json!([text])) == text);

    let terms = [
        ("", "EOF"),
        ("[]", "expected a map"),
        (r#"{"limits": []}"#, "not an object"),
        (r#"{"limits": {"memory": 1}}"#, "memory_mb"),
        (r#"{"limits": {"memory_mb": -1}}"#, "-1"),
        (r#"{"limits": {"timeout_ms": 0}}"#, "above 0"),
        (r#"{"grants": {"read": ["/"]}}"#, "unknown field `read`"),
        (r#"{"grants": {"net": ["http://a/b"]}}"#, "HOST:PORT"),
    ];
    for (terms, words) in terms {
        server.admin("PUT", "/v1/tenants/new", terms).error(400, "BadRequest", words);
    }
    server.admin("GET", "/v1/tenants/new", "").error(404, "NotFound", "");
}

#[test]
fn a_body_that_stalls_is_given_up_on() {
    let server = Server::start();
    let mut slow = Connection::to(&server.address).unwrap();
    slow.send(
        format!("PUT /v1/tenants/a HTTP/1.1\r\nAuthorization: Bearer {ADMIN}\r\nContent-Length: 2\r\n\r\n{{")
            .as_bytes(),
    )
    .unwrap();
    server.tenant("b", json!({}));
    slow.reply().unwrap().error(408, "TooSlow", "in time");
}

#[test]
fn a_key_is_plain_text_and_a_name_is_plain_or_refused() {
    let (mut server, acme) = deployed("counter", COUNTER);
    let (longest, long) = ("é".repeat(256), "x".repeat(10_000));
    let odd = [
        "..",
        ".",
        "../../x",
        "a/b",
        "/",
        "a b",
        "*",
        ">",
        "%2F",
        "\0",
        "a\0b",
        "a\nb",
        "'; DROP TABLE entries; --",
        "\"}",
        "é",
        "e\u{301}",
        "🦀",
    ];
    let keys = Vec::from_iter(odd.into_iter().chain(["a", "A", "a.b", "a\0c", &longest]));
    for (n, key) in keys.iter().enumerate() {
        assert_eq!(acme.call(&format!("counter/actors/{}/add", escaped(key)), json!([n + 1])), n + 1, "{key:?}");
    }
    server.restart();
    let acme = server.find(&acme);
    for (n, key) in keys.iter().enumerate() {
        assert_eq!(acme.call(&format!("counter/actors/{}/get", escaped(key)), json!([])), n + 1, "{key:?}");
    }
    acme.post(&format!("counter/actors/{long}/get"), json!([])).error(400, "BadRequest", "512");
    acme.post("counter/actors/%FF/get", json!([])).error(400, "BadRequest", "UTF-8");
    for name in odd.into_iter().chain([&*long]).map(escaped) {
        server.admin("PUT", &format!("/v1/tenants/{name}"), "{}").error(400, "BadRequest", "tenant's name");
        acme.deploy(&name, COUNTER).error(400, "BadRequest", "plugin's name");
        acme.post(&format!("{name}/call/double"), json!([1])).error(400, "BadRequest", "plugin's name");
        acme.post(&format!("counter/call/{name}"), json!([1])).error(404, "NotFound", "");
        acme.post(&format!("counter/actors/a/{name}"), json!([1])).error(404, "NotFound", "");
    }
    assert_eq!(server.admin("GET", "/v1/tenants", "").success(), json!({"tenants": ["acme"]}));
}
