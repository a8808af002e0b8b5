//! The server over loopback, and what it is held against. One thread drives 64 connections, and checks every answer.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use hanki_server::{Config, Service, Terms};
use harness::{Served, Work, inputs, repeated, timed};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::{JoinSet, LocalSet};

const CONNECTIONS: usize = 64;
/// What each entrant gives, once it has checked its own answers.
const CHECKED: &str = "right";
const PLUGIN: &str = "
pub def echo(text: string) -> string
  text
end

pub actor Log
  state count: int = 0
  state last: string = \"\"

  on note!(text: string) -> string
    state.count += 1
    state.last = text
    text
  end
end
";

struct Client {
    stream: TcpStream,
    /// All of a request before its idempotency key.
    head: String,
    sent: Vec<u8>,
    received: Vec<u8>,
}

struct Exchange {
    /// The end of the headers, and the body.
    tail: String,
    answer: String,
    is_idempotent: bool,
    numbers: Cell<u64>,
}

pub fn work(served: Served, scratch: &Path) -> Result<Work> {
    match served {
        Served::Function(bytes) | Served::Echo(bytes) => requests(served, bytes, scratch),
        Served::Actors { .. } => requests(served, 16, scratch),
        Served::Tasks => tasks(scratch),
        Served::Commit => commits(scratch),
    }
}

fn tasks(scratch: &Path) -> Result<Work> {
    let runtime = Runtime::new()?;
    let tenant = runtime.block_on(deploy(scratch))?.0.tenant("t")?;
    Ok(timed(move |times| {
        let (left, mut tasks) = (Arc::new(AtomicI64::new(times.cast_signed())), JoinSet::new());
        for n in 0..CONNECTIONS {
            let (tenant, left, key, text) = (tenant.clone(), left.clone(), n.to_string(), [inputs::text(16).into()]);
            let calls = async move {
                while left.fetch_sub(1, Relaxed) > 0 {
                    ensure!(tenant.call_actor("p", &key, "note", &text, None).await? == text[0], "the answer is wrong");
                }
                Ok(())
            };
            tasks.spawn_on(calls, runtime.handle());
        }
        runtime.block_on(tasks.join_all()).into_iter().collect::<Result<()>>().map(|()| CHECKED)
    }))
}

/// The least that a server without group commit would do for each call.
fn commits(scratch: &Path) -> Result<Work> {
    let store = rusqlite::Connection::open(scratch.join("store.sqlite"))?;
    store.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE log (text TEXT)")?;
    let text = inputs::text(16);
    Ok(repeated(move || {
        ensure!(store.prepare_cached("INSERT INTO log VALUES (?)")?.execute([&text])? == 1, "no row was added");
        Ok(CHECKED)
    }))
}

fn requests(served: Served, bytes: usize, scratch: &Path) -> Result<Work> {
    let (server, driver) = (Runtime::new()?, tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let (address, token) = server.block_on(start(served, scratch))?;
    let text = format!("{:?}", inputs::text(bytes));
    let exchange = Rc::new(Exchange {
        tail: format!("Content-Length: {}\r\n\r\n[{text}]", text.len() + 2),
        answer: if let Served::Echo(_) = served { format!("[{text}]") } else { format!(r#"{{"ok":{text}}}"#) },
        is_idempotent: matches!(served, Served::Actors { is_idempotent: true, .. }),
        numbers: Cell::new(0),
    });
    let mut clients = Vec::new();
    for n in 0..CONNECTIONS {
        let path = if let Served::Actors { keys, .. } = served {
            format!("actors/{}/note", n % keys)
        } else {
            "call/echo".into()
        };
        let head =
            format!("POST /v1/tenants/t/plugins/p/{path} HTTP/1.1\r\nHost: t\r\nAuthorization: Bearer {token}\r\n");
        let stream = driver.block_on(TcpStream::connect(address))?;
        stream.set_nodelay(true)?;
        clients.push(Client { stream, head, sent: Vec::new(), received: Vec::new() });
    }
    Ok(timed(move |times| {
        let (_keeps_running, left) = (&server, Rc::new(Cell::new(times)));
        let all = async {
            let mut tasks = JoinSet::new();
            for client in clients.drain(..) {
                tasks.spawn_local(client.ask_while(left.clone(), exchange.clone()));
            }
            tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()
        };
        clients = LocalSet::new().block_on(&driver, all)?;
        Ok(CHECKED)
    }))
}

async fn start(served: Served, scratch: &Path) -> Result<(SocketAddr, String)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    if let Served::Echo(_) = served {
        let echo = axum::routing::post(async |body: axum::body::Bytes| body);
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
        tokio::spawn(
            axum::serve(listener, axum::Router::new().route("/v1/tenants/t/plugins/p/call/echo", echo)).into_future(),
        );
        return Ok((address, "x".repeat(46)));
    }
    let (service, token) = deploy(scratch).await?;
    tokio::spawn(hanki_server::http::serve(service, listener, std::future::pending()));
    Ok((address, token))
}

async fn deploy(scratch: &Path) -> Result<(Service, String)> {
    let service = Service::open(Config::new(scratch.join("data"))).await?;
    let token = service.put_tenant("t", Terms::default()).await?.context("the tenant is not new")?;
    service.tenant("t")?.deploy("p", PLUGIN, None).await?;
    Ok((service, token))
}

impl Client {
    async fn ask_while(mut self, left: Rc<Cell<u64>>, exchange: Rc<Exchange>) -> Result<Client> {
        while let Some(fewer) = left.get().checked_sub(1) {
            left.set(fewer);
            self.head.as_bytes().clone_into(&mut self.sent);
            if exchange.is_idempotent {
                let number = exchange.numbers.replace(exchange.numbers.get() + 1);
                self.sent.extend(format!("Idempotency-Key: {number}\r\n").bytes());
            }
            self.sent.extend_from_slice(exchange.tail.as_bytes());
            self.stream.write_all(&self.sent).await?;
            self.received.clear();
            while !self.received.ends_with(exchange.answer.as_bytes()) {
                self.received.reserve(exchange.answer.len() + 512);
                let read = tokio::time::timeout(inputs::TIMEOUT, self.stream.read_buf(&mut self.received)).await;
                let is_right = matches!(read, Ok(Ok(1..))) && self.received.starts_with(b"HTTP/1.1 200");
                ensure!(is_right, "the answer is wrong: {:.300}", String::from_utf8_lossy(&self.received));
            }
        }
        Ok(self)
    }
}
