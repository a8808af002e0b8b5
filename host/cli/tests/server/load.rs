//! A server under load. `just server-soak` runs these at full size, and prints what it measures.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, RwLock};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::harness::{COUNTER, COUNTER_V2, Connection, Server, TOOLS, Tenant, WORLD, deployed, is_soak, until};

const CLIENTS: usize = 64;
const KEYS: usize = 16;

/// Clients that each add 1 to a counter again and again, and repeat a request under its key until it is answered.
struct Counting {
    tenant: RwLock<Tenant>,
    /// For each key, the counts that were answered.
    seen: [Mutex<Vec<u64>>; KEYS],
    answers: AtomicU64,
    refusals: AtomicU64,
    is_over: AtomicBool,
}

/// Stops the other threads even if this one panics.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Counting {
    /// Does `trouble` to the server meanwhile. Each count has to have been answered once, and the last to be stored.
    fn through(server: &mut Server, tenant: &Tenant, trouble: impl FnOnce(&mut Server, &Counting)) {
        let (seen, answers, refusals, is_over) = Default::default();
        let counting = &Counting { tenant: RwLock::new(tenant.clone()), seen, answers, refusals, is_over };
        thread::scope(|scope| {
            let _ending = Ending(&counting.is_over);
            (0..CLIENTS).for_each(|client| _ = scope.spawn(move || counting.count(client)));
            counting.wait_for_answers(CLIENTS as u64);
            trouble(server, counting);
        });
        server.restart();
        for (key, seen) in counting.seen.iter().enumerate() {
            let mut seen = seen.lock().unwrap();
            seen.sort_unstable();
            assert!(seen.iter().copied().eq(1..=seen.len() as u64), "a count of key {key} was lost or doubled");
            assert_eq!(server.find(tenant).call(&format!("counter/actors/{key}/get"), json!([])), seen.len());
        }
        println!("{:?} answers, all exact; {:?} refusals", counting.answers, counting.refusals);
    }

    fn count(&self, client: usize) {
        let mut connection = None;
        for n in (0..).take_while(|_| !self.is_over.load(SeqCst)) {
            let (key, once) = ((client + n) % KEYS, format!("{client}-{n}"));
            until("a request is answered", || {
                let tenant = self.tenant.read().unwrap().clone();
                connection = connection.take().or_else(|| Connection::to(&tenant.address).ok());
                let Some(on) = &mut connection else { return false };
                match tenant.ask_on(on, "POST", &format!("counter/actors/{key}/add"), Some(&once), b"[1]") {
                    Ok(reply) if reply.status == 200 => {
                        self.seen[key].lock().unwrap().push(reply.ok().as_u64().unwrap());
                        self.answers.fetch_add(1, SeqCst);
                        return true;
                    }
                    Ok(reply) if reply.status == 503 => _ = self.refusals.fetch_add(1, SeqCst),
                    // Another test's server may have got the port of the one that was killed.
                    Ok(reply) if reply.status != 401 => panic!("{reply:?}"),
                    _ => connection = None,
                }
                false
            });
        }
    }

    fn restart(&self, server: &mut Server) {
        server.restart();
        self.tenant.write().unwrap().address = server.address.clone();
    }

    fn wait_for_answers(&self, more: u64) {
        let goal = self.answers.load(SeqCst) + more;
        until("calls are answered", || self.answers.load(SeqCst) >= goal);
    }
}

fn up_to(ms: u64) -> Duration {
    Duration::from_micros(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0) % (ms * 1000))
}

/// Each has another layout than the one before, and a hook for each of the others.
fn layout(n: usize) -> String {
    let hook = |old| format!("  migrate(old: Old{old})\n    state.count{n} = old.count{old}\n  end\n");
    let others = || (0..3).filter(move |&old| old != n);
    let structs: String = others().map(|old| format!("struct Old{old}\n  count{old}: int\nend\n")).collect();
    let hooks: String = others().map(hook).collect();
    format!(
        "{structs}pub actor Counter\n  state count{n}: int = 0\n{hooks}  on get!() -> int\n    state.count{n}\n  end
          on add!(n: int) -> int\n    state.count{n} += n\n    state.count{n}\n  end\nend\n"
    )
}

#[test]
fn counts_are_exact_through_kills() {
    let (mut server, acme) = deployed("counter", COUNTER);
    Counting::through(&mut server, &acme, |server, counting| {
        for _ in 0..if is_soak() { 200 } else { 8 } {
            sleep(up_to(200));
            counting.restart(server);
        }
    });
}

#[test]
fn counts_are_exact_through_kills_and_upgrades() {
    let (mut server, acme) = deployed("counter", &layout(0));
    Counting::through(&mut server, &acme, |server, counting| {
        let mut version = 1;
        for round in 1..=if is_soak() { 200 } else { 4 } {
            let (tenant, path) = (server.find(&acme), "counter");
            let upload = |n: usize| {
                tenant.ask_on(&mut Connection::to(&tenant.address)?, "PUT", path, None, layout(n % 3).as_bytes())
            };
            // One upgrade goes through under load, and the kill comes at any point of the next.
            let (started, next) = (Instant::now(), upload(2 * round).unwrap().success()["version"].as_u64().unwrap());
            assert!(next > version);
            version = next;
            let took = started.elapsed().as_millis() as u64;
            thread::scope(|scope| {
                scope.spawn(|| upload(2 * round + 1));
                sleep(up_to(took * 3 / 2 + 1));
                server.kill();
            });
            counting.restart(server);
        }
        println!("version {version}");
    });
}

/// With `HANKI_SMALL_DISK` the disk is really filled: it names an empty file system of a few dozen MiB. Without, no
/// file of the server's may be written to.
#[test]
#[cfg(target_os = "linux")]
fn counts_are_exact_through_a_full_disk() {
    use rustix::process::{Resource, Rlimit, prlimit};
    let disk = std::env::var_os("HANKI_SMALL_DISK").map(std::path::PathBuf::from);
    let mut server = Server::start_on(disk.as_ref().map(|disk| disk.join("data")));
    let acme = server.tenant("acme", json!({}));
    acme.deploy("counter", COUNTER).success();
    let set_full = |server: &Server, is_full: bool| match &disk {
        Some(disk) if is_full => {
            let filled =
                std::io::copy(&mut std::io::repeat(1), &mut std::fs::File::create(disk.join("filler")).unwrap());
            assert_eq!(filled.unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        }
        Some(disk) => std::fs::remove_file(disk.join("filler")).unwrap(),
        None => {
            _ = prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: is_full.then_some(0), maximum: None })
                .unwrap()
        }
    };
    Counting::through(&mut server, &acme, |server, counting| {
        for round in 0..if is_soak() { 10 } else { 2 } {
            set_full(server, true);
            let goal = counting.refusals.load(SeqCst) + 200;
            until("calls are refused", || counting.refusals.load(SeqCst) > goal);
            if round % 2 == 1 {
                counting.restart(server);
            }
            assert_eq!(server.find(&acme).call("counter/call/double", json!([2])), 4);
            set_full(server, false);
            counting.wait_for_answers(200);
        }
    });
}

/// Takes seconds to compile.
fn slow_source() -> String {
    let function =
        |n| format!("pub def f{n}(xs: List<int>) -> string\n  \"#{{xs.map(|x| x * {n}).filter(|x| x > {n})}}\"\nend\n");
    (0..4000).map(function).collect()
}

/// The 99th percentile of a function's calls, and of an actor's. Every one has to succeed.
fn percentiles(tenant: &Tenant, time: Duration) -> [Duration; 2] {
    let (mut connection, started, mut times) =
        (Connection::to(&tenant.address).unwrap(), Instant::now(), [vec![], vec![]]);
    while started.elapsed() < time {
        for (path, times) in ["counter/call/double", "counter/actors/ada/add"].iter().zip(&mut times) {
            let sent = Instant::now();
            tenant.ask_on(&mut connection, "POST", path, None, b"[1]").unwrap().ok();
            times.push(sent.elapsed());
            sleep(Duration::from_millis(2));
        }
    }
    times.map(|mut times| {
        times.sort_unstable();
        times[times.len() * 99 / 100]
    })
}

#[test]
fn a_tenant_at_ten_times_its_quota_harms_no_other() {
    let (server, quiet) = deployed("counter", COUNTER);
    let small = json!({"limits": {"queued_calls": 8, "compilations": 1, "memory_mb": 32, "timeout_ms": 500}});
    let terms = if is_soak() { json!({}) } else { small };
    let limits = server.set_terms("limits", terms.clone())["limits"].clone();
    let tenfold = |name: &str| 10 * limits[name].as_u64().unwrap() as usize;
    let (slow, hoard) = (slow_source(), format!("[{}]", tenfold("memory_mb")));
    let upload = ("PUT", "slow", &*slow);
    let [spin, hoard] = [("POST", "tools/call/spin", "[-1]"), ("POST", "tools/call/hoard", &*hoard)];
    let [function, actor] = [("POST", "counter/call/double", "[1]"), ("POST", "counter/actors/KEY/add", "[1]")];
    let [grow, brief] = [("POST", "world/actors/KEY/grow", "[8]"), ("POST", "tools/call/spin", "[300000]")];
    // Spinning soon has everything refused, so each other kind of noise is also made without it.
    let all = vec![spin, hoard, function, actor, grow, brief];
    let floods = [
        ("calls", vec![function]),
        ("actors", vec![actor]),
        ("brief spins", vec![brief]),
        ("hoards", vec![hoard, grow]),
    ];
    let time = Duration::from_millis(if is_soak() { 10_000 } else { 1500 });
    let alone = percentiles(&quiet, time);
    println!("p99 of a function and an actor, alone: {alone:.1?}");
    for (name, calls) in floods.into_iter().filter(|_| is_soak()).chain([("all", all)]) {
        let noisy = server.tenant("noisy", terms.clone());
        for (name, source) in [("tools", TOOLS), ("counter", COUNTER), ("world", WORLD)] {
            noisy.deploy(name, source).success();
        }
        let (is_over, refusals, noisy) = (&AtomicBool::new(false), &AtomicU64::new(0), &noisy);
        let requests =
            calls.into_iter().cycle().take(tenfold("queued_calls")).chain(vec![upload; tenfold("compilations")]);
        let beside = thread::scope(|scope| {
            let _ending = Ending(is_over);
            for (n, (method, path, body)) in requests.enumerate() {
                let (path, mut connection) =
                    (path.replace("KEY", &n.to_string()), Connection::to(&noisy.address).unwrap());
                let make_noise = move || {
                    while let (false, Ok(reply)) =
                        (is_over.load(SeqCst), noisy.ask_on(&mut connection, method, &path, None, body.as_bytes()))
                    {
                        refusals.fetch_add((reply.status == 429).into(), SeqCst);
                    }
                };
                thread::Builder::new().stack_size(256 << 10).spawn_scoped(scope, make_noise).unwrap();
            }
            until("it is over its quota", || refusals.load(SeqCst) > 0);
            let beside = percentiles(&quiet, time);
            is_over.store(true, SeqCst);
            // Ends what it has in hand.
            server.admin("DELETE", "/v1/tenants/noisy", "").success();
            beside
        });
        println!("beside {name}: {beside:.1?}, with {refusals:?} refusals");
    }
}

#[test]
fn many_tenants_and_actors_fit_and_come_back() {
    let (tenants, keys) = if is_soak() { (1000, 1000) } else { (6, 100) };
    let mut server = Server::start();
    let in_parallel = |threads: usize, count: usize, work: &(dyn Fn(usize, &mut Connection) + Sync), address: &str| {
        let (next, started) = (AtomicU64::new(0), Instant::now());
        let worker = || {
            let mut connection = Connection::to(address).unwrap();
            (0..)
                .map(|_| next.fetch_add(1, SeqCst) as usize)
                .take_while(|&n| n < count)
                .for_each(|n| work(n, &mut connection));
        };
        thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(worker)));
        started.elapsed()
    };
    let all: Vec<Tenant> = (0..tenants).map(|n| server.tenant(&format!("t{n}"), json!({}))).collect();
    let deploy = |n: usize, _: &mut Connection| {
        _ = all[n].deploy("p", COUNTER_V2.replace("int = 0", &format!("int = {n}0"))).success()
    };
    println!("{tenants} plugins in {:.1?}", in_parallel(3, tenants, &deploy, &server.address));
    let add = |n: usize, on: &mut Connection| {
        let (tenant, key) = (n % tenants, n / tenants);
        let reply = all[tenant].ask_on(on, "POST", &format!("p/actors/{key}/add"), None, format!("[{key}]").as_bytes());
        assert_eq!(reply.unwrap().ok(), tenant + key);
    };
    println!("{} actors in {:.1?}", tenants * keys, in_parallel(2 * CLIENTS, tenants * keys, &add, &server.address));
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid().as_raw_pid())).unwrap();
        let kib = |name| {
            status.lines().find_map(|line| line.strip_prefix(name)?.trim_end_matches("kB").trim().parse::<u64>().ok())
        };
        let (peak, tables) = (kib("VmHWM:").unwrap() >> 10, kib("VmPTE:").unwrap() >> 10);
        println!("at most {peak} MiB resident, and {tables} MiB of page tables");
        assert!(peak + tables < 2048);
    }

    let started = Instant::now();
    server.restart();
    println!("ready {:.1?} after kill -9", started.elapsed());
    for (n, tenant) in all.iter().enumerate() {
        let key = n * 7 % keys;
        assert_eq!(server.find(tenant).call(&format!("p/actors/{key}/get"), json!([])), n + key);
    }
    println!("an actor of each tenant has answered after {:.1?}", started.elapsed());
}
