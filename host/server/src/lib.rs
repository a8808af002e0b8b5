//! Durable actors, and hosting of many tenants' plugins. [`http`] puts a [`Service`] behind HTTP, as `hanki serve` does,
//! and an application can as well call one itself:
//!
//! ```
//! use hanki::json;
//! use hanki_server::{Config, Service, Terms};
//!
//! # let data = tempfile::tempdir()?;
//! # let source = "pub actor Counter\n state count: int = 0\n on add!(n: int) -> int\n state.count += n\n state.count\n end\nend";
//! # tokio::runtime::Runtime::new()?.block_on(async {
//! let service = Service::open(Config::new(data.path())).await?;
//! service.put_tenant("shop", Terms::default()).await?;
//! let shop = service.tenant("shop")?;
//! shop.deploy("counter", source, None).await?;
//! // The answer comes once the message is on disk. With the same idempotency key, it runs once.
//! assert_eq!(shop.call_actor("counter", "ada", "add", &[json!(2)], Some("order-1")).await?, json!(2));
//! assert_eq!(shop.call_actor("counter", "ada", "add", &[json!(2)], Some("order-1")).await?, json!(2));
//! # Ok::<(), Box<dyn std::error::Error>>(()) })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Showing that a future is `Send` goes through every type that a plugin holds.
#![recursion_limit = "256"]

mod actors;
mod cache;
mod calls;
mod compile;
mod deploy;
mod directory;
mod error;
mod functions;
pub mod http;
mod metrics;
pub mod nats;
mod notices;
pub mod peers;
mod plugin;
mod quota;
mod receipt;
mod record;
mod registry;
mod service;
pub mod storage;
mod tenant;
mod token;
mod upkeep;
mod volume;

use std::pin::Pin;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

pub use compile::{Compiler, compile_for_parent, component_of};
pub use directory::{admin_token, back_up};
pub use error::{Code, Diagnostic, Error, Result};
pub use record::{Grants, Limits, Terms};
pub use service::{Config, Service};
pub use tenant::{ConsoleLine, PluginInfo, Tenant, TenantInfo};
pub use token::hash_token;

/// Locks data that a panic cannot leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Does work that blocks, on a thread that may.
fn blocking<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> Joined<R> {
    Joined(tokio::task::spawn_blocking(work))
}

/// Does work to its end, even if whoever asked for it goes away.
fn detached<R: Send + 'static>(work: impl Future<Output = R> + Send + 'static) -> Joined<R> {
    Joined(tokio::spawn(work))
}

struct Joined<R>(tokio::task::JoinHandle<R>);

impl<R> Future for Joined<R> {
    type Output = R;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<R> {
        match ready!(Pin::new(&mut self.0).poll(context)).map_err(tokio::task::JoinError::try_into_panic) {
            Ok(answer) => Poll::Ready(answer),
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is ending, and drops this task too.
            Err(Err(_)) => Poll::Pending,
        }
    }
}
