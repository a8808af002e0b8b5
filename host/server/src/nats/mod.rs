//! One service on several machines, over NATS JetStream: [`JetStream`] is its storage, and [`Member`] its peers.
//!
//! Leases and the table of owners only keep servers out of each other's way. What keeps an actor right is that each
//! write to it names the one before.

mod actors;
mod cells;
mod connect;
mod format;
mod member;
mod ownership;
mod post;
mod scan;
mod serve;
mod store;
mod stream;
mod sweep;
mod upkeep;
mod usage;

pub use connect::{Options, StartError};
pub use member::Member;
pub use serve::{import, serve};
pub use store::JetStream;
