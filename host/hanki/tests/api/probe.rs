//! Files, the network and limits. The same tests run against a Hanki plugin here, and against a WASI component in
//! the `foreign` test, each of which has its own `subject`.

use std::fs;
use std::os::unix::fs::symlink;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use hanki::{Builder, CallError, Compiled, Fault, Host, HostResult};

use crate::server::Server;

#[hanki::interface]
pub trait Probe {
    #[hanki(io, fs, net)]
    fn probe(action: &str, first: &str, second: &str) -> String;
}

#[hanki::interface]
pub trait Relay {
    fn pass(text: &str) -> String;
}

impl<F: Fn(&str) -> HostResult<String> + Send + Sync + 'static> RelayProvider for F {
    fn pass(&self, text: &str) -> HostResult<String> {
        self(text)
    }
}

pub fn plugin(host: &Host) -> Builder<Probe> {
    host.plugin().timeout(Duration::from_secs(120)).provide::<Relay>(|text: &str| Ok(text.to_uppercase()))
}

pub fn start(builder: Builder<Probe>) -> Probe {
    static COMPILED: LazyLock<Compiled> = LazyLock::new(|| crate::host().compile::<Probe>(crate::subject()).unwrap());
    builder.load(&*COMPILED).unwrap()
}

impl Probe {
    pub fn says(&self, action: &str, first: &str, second: &str) -> String {
        self.probe(action, first, second).unwrap()
    }

    pub fn faults(&self, action: &str, first: &str) -> Fault {
        match self.probe(action, first, "") {
            Err(CallError::Fault(fault)) => fault,
            other => panic!("{action} gave {other:?}"),
        }
    }
}

/// A directory with these files, each holding its own name, and a function from names to paths in it.
fn tree(files: &[&str]) -> impl Fn(&str) -> String + use<> {
    let root = tempfile::tempdir().unwrap();
    for file in files {
        fs::create_dir_all(root.path().join(file).parent().unwrap()).unwrap();
        fs::write(root.path().join(file), file).unwrap();
    }
    move |name| format!("{}/{name}", root.path().display())
}

#[test]
fn nothing_is_granted_at_first() {
    let (at, server, probe) = (tree(&["a"]), Server::start(), start(plugin(&crate::host())));
    for action in ["read", "write", "list", "remove", "make_dir"] {
        assert_eq!([probe.says(action, &at("a"), ""), probe.says(action, &at("none"), "")], ["denied"; 2], "{action}");
    }
    assert_eq!(probe.says("get", &server.url("/"), ""), "denied");
    assert_eq!(probe.says("echo", "127.0.0.1", &server.address.port().to_string()), "denied");
    assert_eq!(probe.says("env", "PATH", ""), "unset");
    assert!(server.seen.lock().unwrap().is_empty());
}

#[test]
fn a_withdrawn_grant_stops_at_once() {
    let (at, server) = (tree(&["kept/a", "lost/b"]), Server::start());
    let probe = start(plugin(&crate::host()).allow_read(at("kept")).allow_read(at("lost")).allow_net("127.0.0.1"));
    let reach = || {
        [
            probe.says("read", &at("kept/a"), ""),
            probe.says("read", &at("lost/b"), ""),
            probe.says("get", &server.url("/"), ""),
        ]
    };
    assert_eq!(reach(), ["kept/a", "lost/b", "200 hello"]);
    probe.reload_with(crate::subject(), hanki::Grants::new().allow_read(at("kept"))).unwrap();
    assert_eq!(reach(), ["kept/a", "denied", "denied"]);
}

#[test]
fn one_variable_can_be_granted() {
    let probe = start(plugin(&crate::host()).allow_env("CARGO_PKG_NAME"));
    assert_eq!([probe.says("env", "CARGO_PKG_NAME", ""), probe.says("env", "PATH", "")], ["hanki", "unset"]);
}

#[test]
fn links_and_dots_stay_inside_a_grant() {
    let at = tree(&["data/a", "data/sub/b", "data-private/c", "secret", "one", "real/d"]);
    for (link, target) in [
        ("data/in", "sub/b".into()),
        ("data/absolute", at("data/a")),
        ("data/out", "../secret".into()),
        ("data/up", "..".into()),
        ("root", "real".into()),
    ] {
        symlink::<String, _>(target, at(link)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, at("data/pipe"), rustix::fs::Mode::RWXU).unwrap();
    let probe = start(plugin(&crate::host()).allow_read(at("data")).allow_read(at("one")).allow_read(at("root")));
    let read = |name| probe.says("read", &at(name), "");
    for (name, content) in [
        ("data/in", "data/sub/b"),
        ("data/absolute", "data/a"),
        ("data/sub/../a", "data/a"),
        ("data/../data/a", "data/a"),
        ("one", "one"),
        ("root/d", "real/d"),
    ] {
        assert_eq!(read(name), content);
    }
    for name in [
        "secret",
        "none",
        "data/out",
        "data/up/secret",
        "data/../secret",
        "data-private/c",
        "data-private/../data/a",
        "none/../data/a",
    ] {
        assert_eq!(read(name), "denied", "{name}");
    }
    assert_eq!([read("data/none"), read("data/pipe"), read("data/sub")], ["not found", "failed", "failed"]);
    assert_eq!(probe.says("list", &at("data"), ""), "a absolute in out pipe sub up");
    assert_eq!(probe.says("list", &at(""), ""), "denied");
}

#[test]
fn writing_needs_a_grant_of_its_own() {
    let at = tree(&["data/a", "out/old", "secret"]);
    symlink("../secret", at("out/link")).unwrap();
    symlink("../planted", at("out/dangling")).unwrap();
    let probe = start(plugin(&crate::host()).allow_read(at("data")).allow_write(at("out")).allow_write(at("new")));
    let says = |action, first, second| {
        probe.says(action, &at(first), &if action == "rename" { at(second) } else { second.into() })
    };
    for (action, first, second) in [
        ("write", "out/old", "1"),
        ("append", "out/old", "2"),
        ("make_dir", "out/d", ""),
        ("rename", "out/old", "out/d/f"),
        ("write", "new", "3"),
    ] {
        assert_eq!(says(action, first, second), "done", "{action} {first}");
    }
    for (action, first, second) in [
        ("write", "data/a", ""),
        ("remove", "data/a", ""),
        ("write", "out/link", ""),
        ("write", "out/dangling", ""),
        ("write", "newer", ""),
        ("rename", "data/a", "out/a"),
        ("rename", "out/d/f", "data/f"),
    ] {
        assert_eq!(says(action, first, second), "denied", "{action} {first}");
    }
    assert_eq!(says("remove", "out/link", ""), "done");
    assert_eq!(
        ["out/d/f", "new", "data/a", "secret"].map(|name| fs::read_to_string(at(name)).unwrap()),
        ["12", "3", "data/a", "secret"]
    );
    assert!(!fs::exists(at("planted")).unwrap());
}

#[test]
fn the_disk_limit_counts_growth_and_files() {
    let at = tree(&["out/kept"]);
    let probe = start(plugin(&crate::host()).allow_write(at("out")).disk(100_000));
    let piece = "x".repeat(60_000);
    for _ in 0..5 {
        assert_eq!(probe.says("write", &at("out/big"), &piece), "done");
    }
    assert_eq!(probe.says("append", &at("out/kept"), &piece), "quota");
    assert!(fs::read_to_string(at("out/kept")).unwrap().starts_with("out/kept"));
    assert_eq!(probe.says("remove", &at("out/big"), ""), "done");
    let made = (0..100).take_while(|n| probe.says("write", &at(&format!("out/{n}")), "") == "done").count();
    assert!((10..=100_000 / 4096).contains(&made), "{made}");
    assert!(probe.usage().disk <= 100_000);
}

#[test]
fn only_granted_hosts_are_reached_even_by_redirect() {
    let (granted, other) = (Server::start(), Server::start());
    let probe = start(plugin(&crate::host()).allow_net(format!("localhost:{}", granted.address.port())));
    assert_eq!(probe.says("get", &granted.url(&format!("/302?{}", granted.url("/"))), ""), "200 hello");
    assert_eq!(probe.says("get", &granted.url(&format!("/302?{}", other.url("/"))), ""), "denied");
    for host in ["127.0.0.1", "localhost"] {
        assert_eq!(
            [&granted, &other].map(|server| probe.says("echo", host, &server.address.port().to_string())),
            ["echoed", "denied"]
        );
    }
    assert!(other.seen.lock().unwrap().is_empty());
}

#[test]
fn connections_are_counted_until_they_close() {
    let server = Server::start();
    let limited = |most| start(plugin(&crate::host()).allow_net("127.0.0.1").connections(most));
    let (port, roomy) = (server.address.port().to_string(), limited(5));
    assert_eq!(limited(4).says("connect_five", "127.0.0.1", &port), "failed");
    for _ in 0..3 {
        assert_eq!(roomy.says("connect_five", "127.0.0.1", &port), "done");
    }
}

#[test]
fn one_deadline_covers_computing_sleeping_and_waiting() {
    let server = Server::start();
    let probe = start(plugin(&crate::host()).allow_net("127.0.0.1").timeout(Duration::from_millis(500)));
    for (action, first) in [("spin", ""), ("sleep", "100000000"), ("get", &server.url("/drip"))] {
        assert_eq!(probe.faults(action, first), Fault::Timeout);
    }
    assert_eq!(probe.usage().faults, 3);
}

#[test]
fn another_thread_can_cancel() {
    let server = Server::start();
    let probe = start(plugin(&crate::host()).allow_net("127.0.0.1").timeout(None));
    for (action, first) in [("spin", ""), ("sleep", "100000000"), ("get", &server.url("/drip"))] {
        std::thread::scope(|scope| {
            let call = scope.spawn(|| probe.faults(action, first));
            while !call.is_finished() {
                std::thread::sleep(Duration::from_millis(200));
                probe.cancel();
            }
            assert_eq!(call.join().unwrap(), Fault::Cancelled);
        });
        assert_eq!(probe.says("relay", "again", ""), "AGAIN");
    }
}

#[test]
fn the_memory_limit_covers_values_files_and_bodies() {
    let (at, server) = (tree(&["big"]), Server::start());
    fs::File::create(at("big")).unwrap().set_len(1 << 30).unwrap();
    let probe = start(plugin(&crate::host()).allow_read(at("big")).allow_net("127.0.0.1"));
    for (action, first) in [("hoard", "100"), ("read", &at("big")), ("get", &server.url("/flood"))] {
        assert_eq!(probe.faults(action, first), Fault::OutOfMemory, "{action}");
        assert_eq!(probe.says("hoard", "10", ""), "10");
    }
    assert!(probe.usage().peak_memory <= 64 << 20);
}

#[test]
fn the_console_is_captured_cleaned_and_capped() {
    let lines = Arc::<Mutex<Vec<String>>>::default();
    let sink = lines.clone();
    let probe = start(plugin(&crate::host()).on_output(move |line| sink.lock().unwrap().push(line.into())));
    probe.says("print", "x", "2000000");
    probe.says("print", "é\u{1b}[2J\rforged\n", "1");
    let lines = lines.lock().unwrap();
    assert_eq!(lines[0].len(), 1 << 20);
    assert_eq!(lines[1..], ["[output past the limit of 1 MiB for a call was dropped]", "é\\u{1b}[2J\\u{d}forged", ""]);
}
