//! NATS nodes on loopback that a test starts, and can kill, pause or cut off.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use hanki_server::nats::{JetStream, Options};
use rustix::process::Pid;
use serde_json::Value;
use tempfile::TempDir;

pub struct Nats {
    pub directory: TempDir,
    pub ports: Vec<u16>,
    nodes: Vec<Option<Child>>,
}

/// A port that is free, and under the range that the system hands out, so that it still is when its node restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let start = 10_000 + (std::process::id() % 100) as u16 * 200;
    let mut ports = std::iter::repeat_with(|| start + NEXT.fetch_add(1, Ordering::Relaxed));
    ports.find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

pub fn nats_server() -> Command {
    Command::new(std::env::var_os("NATS_SERVER").unwrap_or("nats-server".into()))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "waited a minute for this: {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

impl Nats {
    pub fn start(count: usize) -> Self {
        Self::with(count, "")
    }

    /// `settings` come last in each node's configuration, and `STORE` in them is its directory.
    pub fn with(count: usize, settings: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [ports, routes] = [(); 2].map(|()| (0..count).map(|_| free_port()).collect::<Vec<_>>());
        let urls: Vec<_> = routes.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect();
        for node in 0..count {
            let mut text = format!("server_name: n{node}\nlisten: 127.0.0.1:{}\n", ports[node]);
            if count > 1 {
                text += &format!("cluster {{ name: test, listen: 127.0.0.1:{}, routes: {urls:?} }}\n", routes[node]);
            }
            if !settings.starts_with("jetstream") {
                text += "jetstream { store_dir: STORE }\n";
            }
            let store = format!("{:?}", directory.path().join(format!("n{node}")));
            fs::write(directory.path().join(format!("n{node}.conf")), (text + settings).replace("STORE", &store))
                .unwrap();
        }
        let mut nats = Self { directory, ports, nodes: (0..count).map(|_| None).collect() };
        (0..count).for_each(|node| nats.restart(node));
        nats
    }

    pub fn url(&self, node: usize) -> String {
        format!("nats://127.0.0.1:{}", self.ports[node])
    }

    pub fn urls(&self) -> String {
        (0..self.ports.len()).map(|node| self.url(node)).collect::<Vec<_>>().join(",")
    }

    pub fn pid(&self, node: usize) -> Pid {
        Pid::from_child(self.nodes[node].as_ref().unwrap())
    }

    pub fn kill(&mut self, node: usize) {
        if let Some(mut child) = self.nodes[node].take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn restart(&mut self, node: usize) {
        self.kill(node);
        let file = |ending| self.directory.path().join(format!("n{node}.{ending}"));
        let child = nats_server().arg("-c").arg(file("conf")).arg("-l").arg(file("log")).spawn();
        self.nodes[node] = Some(child.expect("these tests need nats-server, on the PATH or named by NATS_SERVER"));
        eventually("NATS listens", || {
            let exit = self.nodes[node].as_mut().unwrap().try_wait().unwrap();
            assert!(exit.is_none(), "nats-server stopped: {:?}", fs::read_to_string(file("log")));
            TcpStream::connect(("127.0.0.1", self.ports[node])).is_ok()
        });
    }

    fn replication(&self, stream: &str) -> Value {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(self.api(&format!("STREAM.INFO.{stream}"), Value::Null))["cluster"].take()
    }

    pub fn leader_of(&self, stream: &str) -> usize {
        self.replication(stream)["leader"].as_str().unwrap()[1..].parse().unwrap()
    }

    /// Until then, the loss of another node would be the loss of two.
    pub fn wait_until_replicas_are_current(&self) {
        for stream in ["hanki_records", "hanki_data", "hanki_receipts", "hanki_leases"] {
            // A lag of 0 is left out, and a peer that has never been heard from has an `active` of 0.
            let is_near = |peer: &Value| {
                let is_heard =
                    peer["active"].as_u64().is_some_and(|nanoseconds| (1..2_000_000_000).contains(&nanoseconds));
                peer["current"] == true || is_heard && peer["lag"].as_u64().unwrap_or(0) < 50
            };
            let deadline = Instant::now() + Duration::from_secs(60);
            loop {
                let state = self.replication(stream);
                if state["replicas"].as_array().is_some_and(|peers| peers.iter().all(is_near)) {
                    break;
                }
                assert!(Instant::now() < deadline, "a replica of {stream} does not catch up: {state}");
                thread::sleep(Duration::from_millis(50));
            }
        }
    }

    /// A client of the test's own, to look at what is stored or to meddle with it.
    pub async fn client(&self) -> async_nats::Client {
        async_nats::connect(self.urls().split(',').collect::<Vec<_>>()).await.unwrap()
    }

    pub async fn api(&self, what: &str, body: Value) -> Value {
        let (client, deadline) = (self.client().await, Instant::now() + Duration::from_secs(60));
        let body = if body.is_null() { String::new() } else { body.to_string() };
        loop {
            let asking = client.request(format!("$JS.API.{what}"), body.clone().into());
            if let Ok(Ok(answer)) = tokio::time::timeout(Duration::from_secs(2), asking).await {
                let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
                if answer["error"]["code"] != 503 {
                    return answer;
                }
            }
            assert!(Instant::now() < deadline, "JetStream does not answer {what}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

impl Drop for Nats {
    fn drop(&mut self) {
        (0..self.nodes.len()).for_each(|node| self.kill(node));
        if thread::panicking() {
            self.directory.disable_cleanup(true);
            eprintln!("NATS's logs and data are in {}", self.directory.path().display());
        }
    }
}

/// Waits for a cluster to choose its leaders.
pub async fn open(options: &Options) -> Arc<JetStream> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match JetStream::open(options).await {
            Ok(store) => return store,
            Err(error) => assert!(error.may_pass() && Instant::now() < deadline, "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Stands between clients and a lone node, and can hold back what goes either way.
pub struct Relay {
    pub url: String,
    held: Arc<(Mutex<Held>, Condvar)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    Nothing,
    Requests,
    Answers,
}

impl Relay {
    pub fn to(nats: &Nats) -> Self {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), nats.ports[0]);
        let held = Arc::new((Mutex::new(Held::Nothing), Condvar::new()));
        let relay = Self { url: format!("nats://{}", listener.local_addr().unwrap()), held: held.clone() };
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(node) = TcpStream::connect(("127.0.0.1", port)) else { return };
                for (from, to, kind) in [(&client, &node, Held::Requests), (&node, &client, Held::Answers)] {
                    let (mut from, mut to, held) = (from.try_clone().unwrap(), to.try_clone().unwrap(), held.clone());
                    to.set_nodelay(true).unwrap();
                    thread::spawn(move || {
                        let mut buffer = vec![0; 1 << 16];
                        while let Ok(length @ 1..) = from.read(&mut buffer) {
                            drop(held.1.wait_while(held.0.lock().unwrap(), |held| *held == kind));
                            let _ = to.write_all(&buffer[..length]);
                        }
                        let _ = to.shutdown(Shutdown::Write);
                    });
                }
            }
        });
        relay
    }

    pub fn hold(&self, what: Held) {
        *self.held.0.lock().unwrap() = what;
        self.held.1.notify_all();
    }
}
