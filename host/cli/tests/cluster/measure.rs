//! The figures in docs/cluster.md. Nothing here is held to a time.

use std::thread;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use hanki_server::nats::Options;
use hanki_server::storage::{ActorId, Change, NOTHING, PluginId, Storage};
use rustix::process::Signal;
use serde_json::json;

use crate::harness::Connection;
use crate::nats::{Nats, eventually, nats_server, open};
use crate::servers::Servers;

const SUM: &str = "pub actor Sum\n state sum: int = 0\n on add!(n: int) -> int\n state.sum += n\n state.sum\n end\nend";
const CONNECTIONS: usize = 64;
const WARMING: Duration = Duration::from_secs(1);
const MEASURED: Duration = Duration::from_secs(4);

fn load(name: &str, servers: &Servers, count: usize) {
    let token = servers.tenant().token;
    assert_eq!(servers.client(&token).send(0, "PUT", "/v1/tenants/t/plugins/sum", None, SUM.into()).0, 200);
    for (keys, is_keyed) in [(64, false), (1, false), (64, true)] {
        let start = Instant::now();
        let connection = |number: usize| {
            let (mut connection, mut times) = (Connection::to(&servers.addresses[number % count]).unwrap(), Vec::new());
            let path = format!("/v1/tenants/t/plugins/sum/actors/{}/add", number % keys);
            for id in (0..).take_while(|_| start.elapsed() < WARMING + MEASURED) {
                let (once, began) = (is_keyed.then(|| format!("{number}-{id}")), Instant::now());
                connection.ask(Some(&token), "POST", &path, once.as_deref(), b"[1]").unwrap().success();
                times.extend((began > start + WARMING).then(|| began.elapsed()));
            }
            times
        };
        let mut times: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..CONNECTIONS).map(|number| scope.spawn(move || connection(number))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        times.sort();
        let (rate, at) = (times.len() as u64 / MEASURED.as_secs(), |percent: usize| times[times.len() * percent / 100]);
        let what = format!("{keys} actors{}", if is_keyed { ", idempotency keys" } else { "" });
        println!("{name:<24} {what:<28} {rate:>6} calls/s   p50 {:>7.1?}   p99 {:>7.1?}", at(50), at(99));
    }
}

#[test]
#[ignore = "a measurement: `just cluster-bench`"]
fn throughput() {
    println!();
    load("1 server, SQLite", &Servers::new([String::new()]).all_at_once(), 1);
    for count in [1, 3] {
        let nats = Nats::start(count);
        load(&format!("{count} servers, {count} nodes"), &Servers::start(&nats, count), count);
    }
    if nats_server().arg("--version").output().unwrap().stdout.starts_with(b"nats-server: v2.9.") {
        println!("This NATS has no `sync_interval` to measure.");
    } else {
        let nats = Nats::with(3, "jetstream { store_dir: STORE, sync_interval: always }");
        load("the same, always synced", &Servers::start(&nats, 3), 3);
    }
}

#[test]
#[ignore = "a measurement: `just cluster-bench`"]
fn failover() {
    println!();
    let mut nats = Nats::start(3);
    let mut servers = Servers::start(&nats, 3);
    let tenant = servers.tenant();
    for what in ["a server is killed", "a server hangs", "a server is drained", "a NATS node is killed"] {
        let mut times = Vec::new();
        for round in 0..3 {
            let (victim, other) = (round % 3, (round + 1) % 3);
            let key = tenant.key_at(victim);
            nats.wait_until_replicas_are_current();
            thread::sleep(Duration::from_millis(1500 + 100 * round as u64));
            let (leader, began) = (nats.leader_of("hanki_data"), Instant::now());
            match what {
                "a server is killed" => servers.kill(victim),
                "a server hangs" => servers.signal(victim, Signal::STOP),
                "a server is drained" => servers.stop(victim),
                _ => nats.kill(leader),
            }
            eventually("the actor answers", || tenant.call(other, key, "add", None, json!([0])).0 == 200);
            times.push(began.elapsed());
            if what.contains("NATS") { nats.restart(leader) } else { servers.restart(victim) }
        }
        times.sort();
        println!("{what:<24} its actor answers after {times:.2?}");
    }
    let key = tenant.key_at(0);
    (1..3).for_each(|node| nats.kill(node));
    for _ in 0..2 {
        let (began, status) = (Instant::now(), tenant.call(0, key, "add", None, json!([0])).0);
        println!("{:<24} {status} after {:.2?}", "there is no quorum", began.elapsed());
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a measurement: `just cluster-bench`"]
async fn many_actors() {
    const ACTORS: u32 = 100_000;
    let (nats, plugin) = (Nats::start(1), PluginId(1));
    let store = open(&Options::new(nats.urls())).await;
    let make = async |key: u32| {
        let change = Change::Replace { version: 1, snapshot: vec![0; 100].into(), journal: "".into() };
        store.write(&ActorId { plugin, key: key.to_string() }, NOTHING, change, Vec::new()).await.unwrap();
    };
    let began = Instant::now();
    stream::iter(0..ACTORS).for_each_concurrent(CONNECTIONS, |key| make(key)).await;
    let (made, began) = (began.elapsed(), Instant::now());
    assert_eq!(store.versions_in_use(plugin).await.unwrap(), [1]);
    let (scanned, status) = (began.elapsed(), std::fs::read_to_string(format!("/proc/{}/status", nats.pid(0))));
    let memory = status.iter().flat_map(|text| text.lines()).find_map(|line| line.strip_prefix("VmRSS:"));
    let memory = memory.unwrap_or("an unknown amount").trim();
    println!("\n{ACTORS} actors: made in {made:.1?}, scanned for an upload in {scanned:.1?}; NATS takes {memory}");
}
