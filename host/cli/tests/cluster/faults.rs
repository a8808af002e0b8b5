//! Three NATS nodes and three servers under load, while things go wrong in an order that a seed gives.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::history::{self, Operation};
use crate::nats::{Nats, eventually};
use crate::servers::{Client, Servers};

const COUNTERS: usize = 24;
const CLIENTS: usize = 24;
/// Longer than a lease, and than it then takes to notice.
const PAST_LEASE: Duration = Duration::from_millis(4500);

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillServer,
    PauseServer,
    KillNode,
    Upgrade,
    /// It is back before its lease has run out.
    RestartServer,
    DrainServer,
    /// A NATS node and a server, as when they share a machine, with an upgrade meanwhile.
    KillMachine,
    /// The leader of the actors' stream, which wakes up deposed.
    PauseNode,
    KillAllNodes,
}

struct Load {
    start: Instant,
    is_over: AtomicBool,
    next_id: AtomicU64,
    answers: [AtomicU64; COUNTERS],
}

impl Load {
    /// Reads, adds once and takes what comes, or adds under an idempotency key until some server answers.
    fn run(&self, client: &Client, mut random: StdRng) -> Vec<(usize, Operation)> {
        let mut history = Vec::new();
        while !self.is_over.load(Relaxed) {
            let (key, kind) = (random.random_range(0..COUNTERS), random.random_range(0..4));
            let adds = (kind > 0).then(|| self.next_id.fetch_add(1, Relaxed));
            let (once, began) = (adds.filter(|_| kind > 1).map(|id| id.to_string()), self.start.elapsed());
            let mut attempt = || {
                let (handler, arguments) = adds.map_or(("count", json!([])), |id| ("add", json!([id])));
                let (status, answer) = client.call(random.random_range(0..3), key, handler, once.as_deref(), arguments);
                assert!([200, 503, 0].contains(&status), "{status} {answer}");
                sleep(Duration::from_millis(if status == 200 { 0 } else { 20 }));
                answer["ok"].as_u64().map(|count| (self.start.elapsed(), count))
            };
            let mut answer = attempt();
            while once.is_some() && answer.is_none() && !self.is_over.load(Relaxed) {
                answer = attempt();
            }
            // As a client does whose first answer was lost on the way.
            if let Some(((_, first), (_, again))) = answer.and_then(|first| Some((first, (kind == 3).then(attempt)??)))
            {
                assert_eq!(first, again, "addition {adds:?} was answered in two ways");
            }
            self.answers[key].fetch_add(answer.is_some().into(), Relaxed);
            history.push((key, Operation { adds, began, answer }));
        }
        history
    }

    /// A first answer may have been on its way already.
    fn wait_until_all_answer(&self) {
        let before = self.answers.each_ref().map(|count| count.load(Relaxed));
        eventually("every counter answers", || {
            (0..COUNTERS).all(|key| self.answers[key].load(Relaxed) > before[key] + 4)
        });
    }
}

struct Ends<'a>(&'a Load);

impl Drop for Ends<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}

fn run(seed: u64, mut faults: Vec<Fault>) {
    println!("seed {seed}");
    let mut random = StdRng::seed_from_u64(seed);
    faults.shuffle(&mut random);
    let mut nats = Nats::start(3);
    let mut servers = Servers::start(&nats, 3);
    let (tenant, mut version) = (servers.tenant(), 1);
    let mut upgrade = |through| {
        version += 1;
        eventually("an upload is taken", || {
            let (status, answer) = tenant.upload(through, version);
            assert!(status == 503 || answer == json!({ "version": version }), "{status} {answer}");
            status != 503
        });
    };
    let load = Load {
        start: Instant::now(),
        is_over: false.into(),
        next_id: 0.into(),
        answers: std::array::from_fn(|_| 0.into()),
    };
    let history: Vec<_> = thread::scope(|scope| {
        let (load, ends) = (&load, Ends(&load));
        let clients = [(); CLIENTS].map(|()| (servers.client(&tenant.token), StdRng::from_rng(&mut random)));
        let clients = clients.map(|(client, random)| scope.spawn(move || load.run(&client, random)));
        for fault in faults {
            load.wait_until_all_answer();
            sleep(Duration::from_millis(random.random_range(0..500)));
            let (victim, began) = (random.random_range(0..3), load.start.elapsed());
            match fault {
                Fault::KillServer => {
                    servers.kill(victim);
                    load.wait_until_all_answer();
                    servers.restart(victim);
                }
                Fault::PauseServer => {
                    servers.signal(victim, Signal::STOP);
                    sleep(PAST_LEASE);
                    servers.signal(victim, Signal::CONT);
                }
                Fault::KillNode => {
                    nats.kill(victim);
                    sleep(PAST_LEASE);
                    load.wait_until_all_answer();
                    nats.restart(victim);
                }
                Fault::PauseNode => {
                    let leader = nats.pid(nats.leader_of("hanki_data"));
                    kill_process(leader, Signal::STOP).unwrap();
                    sleep(PAST_LEASE);
                    load.wait_until_all_answer();
                    kill_process(leader, Signal::CONT).unwrap();
                }
                Fault::KillAllNodes => {
                    (0..3).for_each(|node| nats.kill(node));
                    (0..3).for_each(|node| nats.restart(node));
                }
                Fault::Upgrade => upgrade(victim),
                Fault::RestartServer => servers.restart(victim),
                Fault::DrainServer => {
                    servers.stop(victim);
                    servers.restart(victim);
                }
                Fault::KillMachine => {
                    nats.kill(victim);
                    servers.kill(victim);
                    upgrade((victim + 1) % 3);
                    load.wait_until_all_answer();
                    nats.restart(victim);
                    servers.restart(victim);
                }
            }
            load.wait_until_all_answer();
            println!("{began:>7.1?} {fault:?} {victim}: over after {:.1?}", load.start.elapsed() - began);
            nats.wait_until_replicas_are_current();
        }
        drop(ends);
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });

    // What is checked is what storage has, and not what some server remembers.
    (0..3).for_each(|server| servers.kill(server));
    servers.restart(0);
    for key in 0..COUNTERS {
        let mut kept = None;
        eventually("a counter gives its ids", || {
            kept = serde_json::from_value::<Vec<u64>>(tenant.call(0, key, "ids", None, json!([])).1["ok"].take()).ok();
            kept.is_some()
        });
        let operations: Vec<_> = history.iter().filter(|(of, _)| *of == key).map(|&(_, operation)| operation).collect();
        assert_eq!(history::check(&operations, &kept.unwrap()), Ok(()), "counter {key}, seed {seed}");
    }
    assert_eq!(tenant.ok(0, 0, "version", json!([])), version);
    let unanswered = history.iter().filter(|(_, operation)| operation.answer.is_none()).count();
    println!("{} operations, {unanswered} of them unanswered: linearizable", history.len());
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().filter(|text| !text.is_empty()).map(|text| text.parse().expect(name))
}

#[test]
fn each_history_is_linearizable() {
    use Fault::*;
    run(setting("SEED").unwrap_or(1), vec![KillServer, PauseServer, KillNode, Upgrade]);
}

#[test]
#[ignore = "takes minutes: `just cluster-faults`"]
fn long_run() {
    use Fault::*;
    let round =
        [KillServer, PauseServer, KillNode, Upgrade, RestartServer, DrainServer, KillMachine, PauseNode, KillAllNodes];
    run(setting("SEED").unwrap_or_else(rand::random), round.repeat(setting("ROUNDS").unwrap_or(5) as usize));
}
