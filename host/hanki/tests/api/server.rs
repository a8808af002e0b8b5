//! A small HTTP server on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub struct Server {
    pub address: SocketAddr,
    /// The head of each request so far.
    pub seen: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn start() -> Server {
        Server::wrapping(|stream| stream)
    }

    pub fn wrapping<S: Read + Write + Send + 'static>(wrap: impl Fn(TcpStream) -> S + Send + 'static) -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Server { address: listener.local_addr().unwrap(), seen: Arc::default() };
        let seen = server.seen.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().map(wrap) {
                let seen = seen.clone();
                std::thread::spawn(move || serve(stream, &seen));
            }
        });
        server
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }
}

fn serve(mut stream: impl Read + Write, seen: &Mutex<Vec<String>>) -> std::io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(&mut stream), String::new());
    while reader.read_line(&mut head)? > 2 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.take(length.unwrap_or(0)).read_to_string(&mut head)?;
    seen.lock().unwrap().push(head.clone());
    let path = head.split_whitespace().nth(1).unwrap_or_default();
    match path.split_once('?').unwrap_or((path, "")) {
        ("/echo", _) => stream.write_all(b"echoed"),
        ("/headers", count) => {
            let headers = String::from_iter((0..count.parse().unwrap()).map(|at: u32| format!("x-{at}: y\r\n")));
            write!(stream, "HTTP/1.1 200 OK\r\n{headers}content-length: 5\r\n\r\nhello")
        }
        ("/loop", _) => write!(stream, "HTTP/1.1 302 Found\r\nlocation: /loop\r\ncontent-length: 0\r\n\r\n"),
        ("/302" | "/307", to) => {
            write!(stream, "HTTP/1.1 {} Moved\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n", &path[1..4])
        }
        (kind @ ("/drip" | "/flood"), _) => {
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            let (piece, pause) = if kind == "/drip" { (vec![b'.'], 20) } else { (vec![b'.'; 1 << 20], 0) };
            loop {
                stream.write_all(&piece)?;
                std::thread::sleep(Duration::from_millis(pause));
            }
        }
        _ => stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello"),
    }
}
