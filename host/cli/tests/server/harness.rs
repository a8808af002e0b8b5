//! Real `hanki serve` processes, and a client small enough to send what no library would.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::back_end::BackEnd;

pub const HANKI: &str = env!("CARGO_BIN_EXE_hanki");
pub const ADMIN: &str = "the admin's own token";
pub const COUNTER: &str = include_str!("plugins/counter.hk");
pub const COUNTER_V2: &str = include_str!("plugins/counter_v2.hk");
pub const TOOLS: &str = include_str!("plugins/tools.hk");
pub const WORLD: &str = include_str!("plugins/world.hk");

pub struct Server {
    pub address: String,
    pub data: PathBuf,
    child: Child,
    back_end: BackEnd,
    pub scratch: TempDir,
}

#[derive(Clone)]
pub struct Tenant {
    pub address: String,
    pub name: String,
    pub token: String,
}

pub struct Connection(BufReader<TcpStream>);

#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    pub status: u16,
    pub retry_after: Option<u64>,
    /// A string, if it is not JSON.
    pub body: Value,
}

impl Server {
    pub fn start() -> Server {
        Server::start_on(None)
    }

    /// On that data directory, or on a new one.
    pub fn start_on(data: Option<PathBuf>) -> Server {
        let (scratch, back_end) = (tempfile::tempdir().unwrap(), BackEnd::new());
        let data = data.unwrap_or_else(|| scratch.path().join("data"));
        let (child, address) = launch(serve(&data, &back_end).stderr(log(&scratch)));
        Server { address, data, child, back_end, scratch }
    }

    /// `kill -9`, and a new process on the same data.
    pub fn restart(&mut self) {
        self.kill();
        (self.child, self.address) = launch(serve(&self.data, &self.back_end).stderr(log(&self.scratch)));
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    pub fn terminate(&self) {
        rustix::process::kill_process(self.pid(), Signal::TERM).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The command for another process on the same data.
    pub fn command(&self) -> Command {
        serve(&self.data, &self.back_end)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.scratch.path().join("log")).unwrap()
    }

    pub fn ask(&self, token: Option<&str>, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        Connection::to(&self.address).unwrap().ask(token, method, path, None, body.as_ref()).unwrap()
    }

    pub fn admin(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.ask(Some(ADMIN), method, path, body)
    }

    pub fn tenant(&self, name: &str, terms: Value) -> Tenant {
        let token = self.set_terms(name, terms)["token"].as_str().expect("a new tenant gets a token").into();
        Tenant { address: self.address.clone(), name: name.into(), token }
    }

    pub fn set_terms(&self, name: &str, terms: Value) -> Value {
        self.admin("PUT", &format!("/v1/tenants/{name}"), terms.to_string()).success()
    }

    /// The same tenant, after a restart.
    pub fn find(&self, tenant: &Tenant) -> Tenant {
        Tenant { address: self.address.clone(), ..tenant.clone() }
    }

    pub fn metric(&self, name: &str, tenant: &str) -> f64 {
        let (text, start) = (self.admin("GET", "/metrics", "").success(), format!("{name}{{tenant=\"{tenant}\"}} "));
        let found = text.as_str().unwrap().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok());
        found.unwrap_or_else(|| panic!("no {start}in {text}"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            log.lines().rev().take(20).for_each(|line| eprintln!("{line}"));
        }
    }
}

fn serve(data: &std::path::Path, back_end: &BackEnd) -> Command {
    let mut command = Command::new(HANKI);
    command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(data).args(back_end.flags());
    command.env("HANKI_ADMIN_TOKEN", ADMIN).env("SHARED_WITH_SOME", "a value");
    command
}

fn log(scratch: &TempDir) -> File {
    File::options().create(true).append(true).open(scratch.path().join("log")).unwrap()
}

/// Starts a server, and gives its address once it is ready.
pub fn launch(command: &mut Command) -> (Child, String) {
    let (mut child, mut line) = (command.stdout(Stdio::piped()).spawn().unwrap(), String::new());
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
    let Some(address) = line.trim_end().strip_prefix("listening on ") else {
        let _ = child.kill();
        panic!("the server printed {line:?}, and ended with {:?}", child.wait());
    };
    (child, address.into())
}

/// The tenant `acme` with that plugin, on a new server.
pub fn deployed(plugin: &str, source: &str) -> (Server, Tenant) {
    let server = Server::start();
    let tenant = server.tenant("acme", json!({}));
    assert_eq!(tenant.deploy(plugin, source).success(), json!({"version": 1}));
    (server, tenant)
}

pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Tenant {
    /// `path` follows `/plugins/`.
    pub fn ask(&self, method: &str, path: &str, key: Option<&str>, body: impl AsRef<[u8]>) -> Reply {
        self.ask_on(&mut Connection::to(&self.address).unwrap(), method, path, key, body.as_ref()).unwrap()
    }

    pub fn ask_on(
        &self,
        on: &mut Connection,
        method: &str,
        path: &str,
        key: Option<&str>,
        body: &[u8],
    ) -> io::Result<Reply> {
        on.ask(Some(&self.token), method, &format!("/v1/tenants/{}/plugins/{path}", self.name), key, body)
    }

    pub fn has_printed(&self, plugin: &str, text: &str) -> bool {
        let console = self.ask("GET", &format!("{plugin}/console"), None, "").success();
        console["lines"].as_array().unwrap().iter().any(|line| line["text"] == text)
    }

    pub fn deploy(&self, plugin: &str, code: impl AsRef<[u8]>) -> Reply {
        self.ask("PUT", plugin, None, code)
    }

    pub fn post(&self, path: &str, arguments: Value) -> Reply {
        self.ask("POST", path, None, arguments.to_string())
    }

    pub fn post_once(&self, key: &str, path: &str, arguments: Value) -> Reply {
        self.ask("POST", path, Some(key), arguments.to_string())
    }

    /// The result of a call that has to have one.
    #[track_caller]
    pub fn call(&self, path: &str, arguments: Value) -> Value {
        self.post(path, arguments).ok()
    }
}

impl Connection {
    pub fn to(address: &str) -> io::Result<Connection> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(180)))?;
        Ok(Connection(BufReader::new(stream)))
    }

    pub fn ask(
        &mut self,
        token: Option<&str>,
        method: &str,
        path: &str,
        key: Option<&str>,
        body: &[u8],
    ) -> io::Result<Reply> {
        let token = token.map_or(String::new(), |token| format!("Authorization: Bearer {token}\r\n"));
        let key = key.map_or(String::new(), |key| format!("Idempotency-Key: {key}\r\n"));
        let head =
            format!("{method} {path} HTTP/1.1\r\nHost: test\r\n{token}{key}Content-Length: {}\r\n\r\n", body.len());
        self.send(&[head.as_bytes(), body].concat())?;
        self.reply()
    }

    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.get_mut().write_all(bytes)
    }

    pub fn reply(&mut self) -> io::Result<Reply> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let number = |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.parse::<u64>().ok());
        let mut body = vec![0; number("content-length: ").unwrap_or(0) as usize];
        self.0.read_exact(&mut body)?;
        let body = serde_json::from_slice(&body).unwrap_or_else(|_| String::from_utf8_lossy(&body).into());
        Ok(Reply { status: head[9..12].parse().unwrap(), retry_after: number("retry-after: "), body })
    }
}

impl Reply {
    #[track_caller]
    pub fn success(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        self.success().get("ok").expect("a result is under `ok`").clone()
    }

    /// The body of an error, whose message has to hold `words`.
    #[track_caller]
    pub fn error(self, status: u16, code: &str, words: &str) -> Value {
        assert_eq!((self.status, self.body["error"].as_str()), (status, Some(code)), "{}", self.body);
        assert!(self.body["message"].as_str().is_some_and(|message| message.contains(words)), "{}", self.body);
        assert_eq!(self.retry_after.is_some(), matches!(status, 429 | 503));
        self.body
    }
}

/// Text as one part of a path.
pub fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// `just server-soak` sets it.
pub fn is_soak() -> bool {
    std::env::var_os("HANKI_SOAK").is_some()
}
