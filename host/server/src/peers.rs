//! The other servers of a service, if there are any: who runs an actor, and how a change reaches them all.
//!
//! Ownership only keeps writers from getting in each other's way. Safety comes from storage: every message that runs is
//! answered only after a fenced [write](crate::storage::Storage::write).

use async_trait::async_trait;
use bytes::Bytes;

use crate::storage::{ActorId, Result};
pub use crate::volume::Volume;

/// What a service asks of the others. A server on its own has none.
#[async_trait]
pub trait Peers: Send + Sync + 'static {
    /// Whether this server owns the actor now, as far as it knows without asking. It is asked at every message.
    /// An actor that needs a `volume` is owned by a server that has it, for as long as there is one.
    fn is_here(&self, actor: &ActorId, volume: Option<Volume>) -> bool;

    /// What names this server's directory of tenants' files. A tenant's first write here takes the first.
    fn volumes(&self) -> &[Volume];

    /// Finds the actor's owner, which may become this server: then the answer is `None`. Any other is handed `request`
    /// through [`Local::serve`], and its reply is given. The request may take `patience` to run. One that may have
    /// reached an owner is sent again only if it `is_repeatable`; otherwise that is
    /// [`Unknown`](crate::storage::StorageError::Unknown).
    async fn forward(
        &self,
        actor: &ActorId,
        volume: Option<Volume>,
        request: Bytes,
        is_repeatable: bool,
        patience: std::time::Duration,
    ) -> Result<Option<Bytes>>;

    /// The actor has left this server's memory.
    fn release(&self, _actor: &ActorId) {}

    /// Hands a notice to [`Local::hear`] on every other live server, and gives the replies that came within `patience`.
    /// A change to a tenant is answered after this, so it holds at once on every server that can be reached.
    async fn tell_all(&self, notice: Bytes, patience: std::time::Duration) -> Vec<Bytes>;

    /// Whether this server can store and route now. If not, `/healthz` answers 503.
    fn is_healthy(&self) -> bool;
}

/// What the others may ask of this server's service.
#[async_trait]
pub trait Local: Send + Sync + 'static {
    /// Runs a request that was forwarded, here, and gives the reply. Either may be as large as a body.
    async fn serve(&self, request: Bytes) -> Bytes;

    async fn hear(&self, notice: Bytes) -> Bytes;

    /// Reads a tenant's record again, or with `None` every one. It is for changes whose notice did not arrive, and
    /// costs little if nothing has changed.
    async fn refresh(&self, tenant: Option<&str>) -> Result<()>;

    /// Call it whenever an actor that needs a volume may have another owner.
    fn reroute(&self);

    /// Drops these actors from memory, and returns when the messages that they have in hand are answered. Call it on
    /// losing or giving up ownership, since a copy that is kept would be stale if ownership came back.
    async fn disown(&self, is_lost: &(dyn for<'a> Fn(&'a ActorId) -> bool + Send + Sync));
}
