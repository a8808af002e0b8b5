//! Taking connections, so that clients who send nothing or read nothing cannot use up the server's descriptors.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::Sleep;

use crate::Service;
use crate::service::Load;

/// For a request's line and headers, for a connection to be idle, and for a client to read more of its answer.
const PATIENCE: Duration = Duration::from_secs(30);
const LARGEST_HEAD: usize = 64 << 10;
const MOST_OPEN: u64 = 32_768;
/// In place of when a connection was last used: it has a request in hand.
const BUSY: u64 = u64::MAX;

/// A connection that counts as open, and that fails if its client stops reading.
struct Socket {
    stream: TcpStream,
    stalled: Option<Pin<Box<Sleep>>>,
    load: Arc<Load>,
}

/// Never returns.
pub(super) async fn accept(service: &Service, listener: TcpListener, connections: &GracefulShutdown) {
    let (routes, load) = (TowerToHyperService::new(super::router(service.clone())), &service.0.load);
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LARGEST_HEAD).half_close(true);
    // The rest are for the store, the compilers and the plugins.
    let most = getrlimit(Resource::Nofile).current.map_or(MOST_OPEN, |all| (all / 2).min(MOST_OPEN)) as usize;
    // Time is told by how many connections there have been.
    let (clock, mut open) = (Arc::new(AtomicU64::new(0)), Vec::new());
    loop {
        while load.connections.load(Relaxed) >= most {
            close_longest_idle(&mut open, most / 16 + 1);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            }
        };
        let _ = stream.set_nodelay(true);
        let used = Arc::new(AtomicU64::new(clock.fetch_add(1, Relaxed)));
        let (routes, its_own) = (routes.clone(), Arc::new((used.clone(), clock.clone())));
        let answer = service_fn(move |request| {
            let (answer, its_own) = (routes.call(request), its_own.clone());
            async move {
                let (used, clock) = &*its_own;
                used.store(BUSY, Relaxed);
                let answer = answer.await;
                used.store(clock.load(Relaxed), Relaxed);
                answer
            }
        });
        if open.len() > 2 * load.connections.fetch_add(1, Relaxed) + 64 {
            open.retain(|(_, task): &(_, AbortHandle)| !task.is_finished());
        }
        let socket = TokioIo::new(Socket { stream, stalled: None, load: load.clone() });
        open.push((used, tokio::spawn(connections.watch(http.serve_connection(socket, answer))).abort_handle()));
    }
}

fn close_longest_idle(open: &mut Vec<(Arc<AtomicU64>, AbortHandle)>, count: usize) {
    open.retain(|(_, task)| !task.is_finished());
    open.sort_by_cached_key(|(used, _)| used.load(Relaxed));
    open.iter().take(count).filter(|(used, _)| used.load(Relaxed) != BUSY).for_each(|(_, task)| task.abort());
}

impl Socket {
    fn in_time<R>(&mut self, context: &mut Context, written: Poll<io::Result<R>>) -> Poll<io::Result<R>> {
        if written.is_ready() {
            self.stalled = None;
            return written;
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(tokio::time::sleep(PATIENCE))).as_mut().poll(context));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.load.connections.fetch_sub(1, Relaxed);
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.in_time(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.in_time(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
