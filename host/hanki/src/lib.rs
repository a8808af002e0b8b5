//! A sandbox for untrusted plugins, written in Hanki or in any language that builds a WebAssembly component.
//!
//! ```
//! #[hanki::interface]
//! trait Greeter {
//!     fn greet(name: &str) -> String;
//! }
//!
//! let source = r#"
//!     pub def greet(name: string) -> string
//!       "Hello, #{name}"
//!     end
//! "#;
//! let host = hanki::Host::new()?;
//! let greeter = host.plugin::<Greeter>().load_source("greeter.hk", source)?; // or `host.load::<Greeter>(path)`
//! assert_eq!(greeter.greet("Ada")?, "Hello, Ada");
//! # Ok::<(), anyhow::Error>(())
//! ```
//!
//! A plugin starts with a clock, randomness and a log of its own, and with [`Limits`] on its time and memory.
//! [`Builder`] grants it more. A handle can be cloned and shared between threads, and works again after any [`Fault`].
//!
//! | To | See |
//! |---|---|
//! | declare what plugins implement, or what they may call | [`interface`], [`interface_from_wit!`], [`Data`](macro@Data) |
//! | grant files, hosts and variables, set limits, provide host functions | [`Builder`] |
//! | load from a path, a string or bytes, pinned or compiled before | [`Origin`] |
//! | reload, cancel, measure, or call by name with JSON | [`Module`] |
//! | send to an actor without waiting, snapshot or hibernate it | [`Pending`], [`Module::snapshot`], [`Module::status`] |
//! | look inside a live plugin, and mend it | [`Builder::hackable`], [`Environment`], [`Prompt`] |
//! | give several plugins one budget, or run many actors of one and store them | [`Group`], [`Keyed`] |
//! | run a `main!` or a file's tests | [`Builder::run`], [`Builder::tests`] |

// The derives name this crate as its users do.
extern crate self as hanki;

mod actors;
mod budget;
mod builder;
mod call;
mod code;
mod data;
mod engine;
mod error;
mod grants;
mod group;
mod host;
mod interface;
mod limits;
mod module;
mod origin;
mod owner;
mod program;
mod reflection;
mod status;
mod sys;
mod text;
mod wasi;
mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use actors::keyed::{Changes, Handover, KeyedActor, KeyedTurn};
pub use builder::Builder;
pub use call::CancelToken;
pub use code::{Compiled, check, describe};
pub use data::{Data, Encode};
pub use error::{CallError, CheckError, Fault, FaultReport, JsonCallError, ModuleLoadError, SnapshotError};
pub use grants::Grants;
pub use group::Group;
pub use hanki_abi as abi;
pub use hanki_abi::Hackable;
pub use hanki_compiler as compiler;
pub use hanki_macros::{Data, interface, interface_from_wit};
pub use host::{Host, HostBuilder, Network, NetworkFuture};
pub use interface::{Extern, Interface, Plugin};
pub use limits::{Limits, Usage};
pub use module::{Keyed, KeyedState, Module, Pending, WeakModule};
pub use origin::Origin;
pub use program::{Ending, Tests};
pub use reflection::{Environment, Prompt, PromptError, ReflectError};
pub use serde_json::{Value, json};
pub use status::{Health, Remains, Status};
pub use sys::disk::is_draft;
pub use text::printable;
pub use watch::{WatchEvent, Watcher};

/// What a host function returns. An error is a [`Fault`] for the plugin that called.
pub type HostResult<T> = anyhow::Result<T>;

/// Locks data that a panic cannot leave half changed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For the code that the macros write, and for the benchmarks. It can change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::block_on;
    pub use crate::code::BUILD;
    pub use crate::engine::config as engine_config;
    pub use crate::interface::{Contract, deepest, signature};
    pub use crate::module::Provider;
}
