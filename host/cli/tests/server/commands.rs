//! `hanki tenant`, `hanki deploy` and `hanki call --server`.

use std::process::Command;

use crate::harness::{ADMIN, COUNTER, COUNTER_V2, HANKI, Server};

#[test]
fn from_nothing_to_an_upgraded_actor() {
    let server = Server::start();
    let (scratch, url) = (server.scratch.path(), format!("http://{}/", server.address));
    let hanki = |token: &str, words: &str| {
        let mut command = Command::new(HANKI);
        command.args(words.replace("URL", &url).split(' ')).current_dir(scratch);
        command.envs([("HANKI_SERVER", &*server.address), ("HANKI_ADMIN_TOKEN", ADMIN), ("HANKI_TOKEN", token)]);
        let output = command.output().unwrap();
        let text = if output.status.success() { output.stdout } else { output.stderr };
        (output.status.code().unwrap(), String::from_utf8(text).unwrap().trim().to_owned())
    };
    let (_, token) = hanki("", "tenant add acme");
    let expect = |words: &str, status: i32, text: &str| {
        let found = hanki(&token, words);
        assert!(found.0 == status && found.1.contains(text), "hanki {words}: {found:?}");
    };
    std::fs::write(scratch.join("counter.hk"), COUNTER).unwrap();
    expect("deploy counter.hk", 0, "counter is at version 1");
    expect("call --server URL counter double 21", 0, "42");
    expect("call --server URL --key a/b counter add 7", 0, "7");
    for _ in 0..2 {
        expect("call --server URL --key a/b --idempotency-key once counter add! -1", 0, "6");
    }
    expect("call --server URL --key a/b counter take 9", 1, r#"uncaught throw: {"by":4}"#);
    expect("call --server URL --key a/b counter spoil 0", 3, "fault: division by zero");
    expect("call --server URL counter double true", 2, "BadArguments");
    expect("call --server URL --timeout 1s counter double 1", 2, "cannot be used with");
    std::fs::write(scratch.join("v2.hk"), COUNTER_V2).unwrap();
    expect("deploy v2.hk --name counter", 0, "counter is at version 2");
    expect("call --server URL --key a/b counter tenths", 0, "50");
    expect("deploy counter.hk", 2, "StateMigrationRequired");

    std::fs::write(scratch.join("whole.hk"), "use counter\npub def four() -> int\n  counter.double(2)\nend\n").unwrap();
    expect("deploy whole.hk", 0, "whole is at version 1");
    expect("call --server URL whole four", 0, "4");
    assert_eq!(hanki(ADMIN, "call --server URL --tenant acme whole four"), (0, "4".into()));
    expect("tenant add acme", 2, "there already");
    expect(r#"tenant set acme {"limits":{"plugins":7}}"#, 0, "");
    expect("tenant set nobody {}", 2, "NotFound");
    expect("tenant show acme", 0, r#""plugins": 7"#);
    expect("tenant list", 0, "acme");
    let (_, replaced) = hanki("", "tenant token acme");
    expect("call --server URL whole four", 2, "Unauthorized");
    assert_eq!(hanki(&replaced, "call --server URL whole four"), (0, "4".into()));
    expect("tenant delete acme", 0, "");
    assert_eq!(hanki("", "tenant list"), (0, String::new()));
}
