//! An open connection that the host can cut from any thread, when it is closed or its grant is withdrawn.

use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use url::Host;

use crate::budget::Hold;
use crate::grants::Hosts;

/// Copies are the same connection, which closes with the last of them.
#[derive(Clone)]
pub(crate) struct Socket(pub Arc<Connection>);

pub(crate) struct Connection {
    pub stream: TcpStream,
    /// What was checked against the grants: the name, its address and the port.
    pub target: (Host, IpAddr, u16),
    pub is_cut: AtomicBool,
    pub _counted: Hold,
}

impl Connection {
    pub fn is_granted_by(&self, hosts: &Hosts) -> bool {
        let (host, address, port) = &self.target;
        hosts.allows(host, *port) && hosts.admits(*address, *port)
    }

    /// Tells the peer, and fails every use of it, those that are waiting too.
    pub fn cut(&self) {
        self.is_cut.store(true, Release);
        let _ = rustix::net::shutdown(&self.stream, rustix::net::Shutdown::Both);
    }

    /// Waits for at least one byte, or for the peer to finish. Any number of threads may wait at once.
    pub async fn read(&self, bytes: &mut [u8]) -> io::Result<usize> {
        loop {
            self.stream.readable().await?;
            if let Some(outcome) = self.attempt(|stream| stream.try_read(bytes)) {
                return outcome;
            }
        }
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            self.stream.writable().await?;
            bytes = &bytes[self.attempt(|stream| stream.try_write(bytes)).unwrap_or(Ok(0))?..];
        }
        Ok(())
    }

    /// `None` if it has to wait again.
    fn attempt(&self, operation: impl FnOnce(&TcpStream) -> io::Result<usize>) -> Option<io::Result<usize>> {
        match operation(&self.stream) {
            _ if self.is_cut.load(Acquire) => Some(Err(io::ErrorKind::ConnectionReset.into())),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            outcome => Some(outcome),
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        loop {
            ready!(self.0.stream.poll_read_ready(context))?;
            if let Some(outcome) = self.0.attempt(|stream| stream.try_read_buf(buffer)) {
                return Poll::Ready(outcome.map(drop));
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.stream.poll_write_ready(context))?;
            if let Some(outcome) = self.0.attempt(|stream| stream.try_write(bytes)) {
                return Poll::Ready(outcome);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&self.0.stream, rustix::net::Shutdown::Write)?))
    }
}
