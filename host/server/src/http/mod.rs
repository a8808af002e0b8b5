//! The service behind HTTP and JSON. `openapi.json` describes the routes.

mod access;
mod answers;
mod body;
mod connections;
mod routes;
mod turnstile;

use std::time::Duration;

use hyper_util::server::graceful::GracefulShutdown;
pub use routes::{OPENAPI, router, routes};
use tokio::net::TcpListener;
pub(crate) use turnstile::Turnstile;

use crate::Service;

/// How long clients get to read their answers, once the calls in hand have ended.
const LAST_READS: Duration = Duration::from_secs(5);

/// Answers requests until `stop` is ready. It then takes no more, and returns when those in hand are answered.
pub async fn serve(service: Service, listener: TcpListener, stop: impl Future<Output = ()>) {
    let open = GracefulShutdown::new();
    tokio::select! {
        () = connections::accept(&service, listener, &open) => {}
        () = stop => {}
    }
    let mut closed = std::pin::pin!(open.shutdown());
    let worked_off = async {
        service.close().await;
        tokio::time::sleep(LAST_READS).await;
    };
    tokio::select! {
        () = &mut closed => {}
        () = worked_off => {}
    }
    service.close().await;
}
