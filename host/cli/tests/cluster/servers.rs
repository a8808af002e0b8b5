//! `hanki serve` processes that a test starts, and a client for them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::nats::{Nats, eventually, free_port};

pub const ADMIN: &str = "an-admin-token-for-tests";

pub struct Servers {
    pub directory: TempDir,
    pub admin: Option<&'static str>,
    flags: Vec<Vec<String>>,
    pub addresses: Arc<Vec<String>>,
    children: Vec<Option<Child>>,
}

/// One connection to each server. A status of 0 stands for no answer.
pub struct Client {
    agent: ureq::Agent,
    addresses: Arc<Vec<String>>,
    pub token: String,
}

pub fn hanki() -> Command {
    let mut command = Command::new(crate::harness::HANKI);
    command.env_remove("HANKI_ADMIN_TOKEN");
    command
}

/// Version `n` of a counter that keeps the id of each addition. Each has another layout, and takes over all before it.
pub fn counter(n: u64) -> String {
    let old: String = (1..n).map(|k| format!("struct V{k}\n  ids: List<int>\n  since{k}: int\nend\n")).collect();
    let hooks: String =
        (1..n).map(|k| format!("  migrate(old: V{k})\n    state.since{n} = old.ids.len()\n  end\n")).collect();
    format!(
        "{old}pub actor Counter\n  state ids: List<int> = []\n  state since{n}: int = 0\n{hooks}{}",
        include_str!("handlers.txt").replace("VERSION", &n.to_string())
    )
}

impl Servers {
    /// None is started yet. Each is given that value of `--nats`, unless it is empty.
    pub fn new(urls: impl IntoIterator<Item = String>) -> Self {
        let flags = |url: String| if url.is_empty() { vec![] } else { vec!["--nats".into(), url] };
        let flags: Vec<_> = urls.into_iter().map(flags).collect();
        let addresses = Arc::new(flags.iter().map(|_| format!("127.0.0.1:{}", free_port())).collect());
        let children = flags.iter().map(|_| None).collect();
        Self { directory: tempfile::tempdir().unwrap(), admin: Some(ADMIN), flags, addresses, children }
    }

    pub fn start(nats: &Nats, count: usize) -> Self {
        Self::new((0..count).map(|_| nats.urls())).all_at_once()
    }

    pub fn all_at_once(mut self) -> Self {
        (0..self.flags.len()).for_each(|server| self.spawn(server));
        (0..self.flags.len()).for_each(|server| self.wait_until_ready(server));
        self
    }

    pub fn data(&self, server: usize) -> PathBuf {
        self.directory.path().join(server.to_string())
    }

    pub fn log(&self, server: usize) -> String {
        fs::read_to_string(self.data(server).with_extension("log")).unwrap()
    }

    pub fn spawn(&mut self, server: usize) {
        self.kill(server);
        let log = File::options().create(true).append(true).open(self.data(server).with_extension("log")).unwrap();
        let mut command = hanki();
        command.args(["serve", "--listen", &self.addresses[server], "--data"]).arg(self.data(server));
        command.args(&self.flags[server]).env("SERVER", server.to_string());
        command.envs(self.admin.map(|token| ("HANKI_ADMIN_TOKEN", token)));
        self.children[server] = Some(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    }

    pub fn wait_until_ready(&mut self, server: usize) {
        let output = self.children[server].as_mut().unwrap().stdout.take().unwrap();
        let (sender, line) = std::sync::mpsc::channel();
        std::thread::spawn(move || sender.send(BufReader::new(output).lines().next().and_then(Result::ok)));
        let line = line.recv_timeout(Duration::from_secs(60)).ok().flatten();
        assert_eq!(line, Some(format!("listening on {}", self.addresses[server])), "{}", self.log(server));
    }

    pub fn restart(&mut self, server: usize) {
        self.spawn(server);
        self.wait_until_ready(server);
    }

    pub fn signal(&self, server: usize, signal: Signal) {
        kill_process(Pid::from_child(self.children[server].as_ref().unwrap()), signal).unwrap();
    }

    pub fn kill(&mut self, server: usize) {
        if let Some(mut child) = self.children[server].take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn stop(&mut self, server: usize) {
        self.signal(server, Signal::TERM);
        let child = self.children[server].as_mut().unwrap();
        eventually("a server stops", || child.try_wait().unwrap().is_some());
        assert!(child.wait().unwrap().success(), "{}", self.log(server));
        self.children[server] = None;
    }

    pub fn client(&self, token: &str) -> Client {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(30))).build().into();
        Client { agent, addresses: self.addresses.clone(), token: token.into() }
    }

    /// Makes the tenant `t`, with the counter as its plugin `p`. It may see which server it is on.
    pub fn tenant(&self) -> Client {
        let terms = json!({ "grants": { "env": ["SERVER"] }, "limits": { "cpu_ms_per_second": 4000 } });
        let (_, made) = self.client(ADMIN).send(0, "PUT", "/v1/tenants/t", None, terms.to_string());
        let client = self.client(made["token"].as_str().unwrap_or_else(|| panic!("{made}")));
        assert_eq!(client.upload(0, 1).1, json!({ "version": 1 }));
        client
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        (0..self.children.len()).for_each(|server| self.kill(server));
        if std::thread::panicking() {
            self.directory.disable_cleanup(true);
            eprintln!("the servers' logs are in {}", self.directory.path().display());
        }
    }
}

impl Client {
    pub fn send(&self, server: usize, method: &str, path: &str, once: Option<&str>, body: String) -> (u16, Value) {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("http://{}{path}", self.addresses[server]));
        let mut request = request.header("Authorization", format!("Bearer {}", self.token));
        if let Some(key) = once {
            request = request.header("Idempotency-Key", key);
        }
        let answer = self.agent.run(request.body(body).unwrap());
        match answer.and_then(|mut answer| Ok((answer.status().as_u16(), answer.body_mut().read_to_string()?))) {
            Ok((status, text)) => (status, serde_json::from_str(&text).unwrap_or(Value::String(text))),
            Err(error) => (0, error.to_string().into()),
        }
    }

    pub fn health(&self, server: usize) -> u16 {
        self.send(server, "GET", "/healthz", None, String::new()).0
    }

    pub fn upload(&self, server: usize, version: u64) -> (u16, Value) {
        self.send(server, "PUT", "/v1/tenants/t/plugins/p", Some(&version.to_string()), counter(version))
    }

    pub fn call(&self, server: usize, key: usize, handler: &str, once: Option<&str>, arguments: Value) -> (u16, Value) {
        let path = format!("/v1/tenants/t/plugins/p/actors/{key}/{handler}");
        self.send(server, "POST", &path, once, arguments.to_string())
    }

    #[track_caller]
    pub fn ok(&self, server: usize, key: usize, handler: &str, arguments: Value) -> Value {
        let (status, mut answer) = self.call(server, key, handler, None, arguments);
        assert_eq!(status, 200, "{answer}");
        answer["ok"].take()
    }

    /// An actor that `owner` has, once it has one. Nothing has been added to it, unless the caller has done so.
    pub fn key_at(&self, owner: usize) -> usize {
        let mut keys = (1000..1064).cycle().peekable();
        eventually("a server owns some actor", || {
            keys.next();
            self.call(owner, *keys.peek().unwrap(), "server", None, json!([])).1["ok"] == owner.to_string()
        });
        keys.next().unwrap()
    }
}
