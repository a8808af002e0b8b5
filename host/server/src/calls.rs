//! A call on its way to whoever runs it: this server, or the one that owns its actor.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use hanki::{Group, Value};
use serde::{Deserialize, Serialize};

use crate::plugin::Deployed;
use crate::quota::Ticket;
use crate::receipt::Once;
use crate::storage::{ActorId, LONGEST_KEY, PluginId};
use crate::tenant::no_plugin;
use crate::{Code, Result, Service, Tenant};

/// Arguments longer than this are not read on the thread that took the request.
const SHORT: usize = 16 << 10;
/// What a forwarded call may take besides its time limit.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(crate) struct Call {
    /// Empty for a function.
    pub key: String,
    /// `None` to forget the actor.
    pub name: Option<String>,
    pub once: Option<Once>,
    /// A JSON array, unchecked.
    #[serde(skip)]
    pub arguments: Bytes,
}

/// What goes before the arguments of a call that is forwarded.
#[derive(Serialize, Deserialize)]
struct Address {
    tenant: String,
    plugin: String,
    id: PluginId,
    /// The owner runs no older one than its caller has seen.
    version: u64,
}

impl Call {
    pub fn new(key: Option<&str>, name: String, arguments: Bytes, idempotency_key: Option<&[u8]>) -> Result<Call> {
        if key.is_some_and(|key| !(1..=LONGEST_KEY).contains(&key.len())) {
            return Err(Code::BadRequest.because(format!("an actor's key has 1 to {LONGEST_KEY} bytes")));
        }
        let key = key.unwrap_or_default();
        let once = idempotency_key.map(|once| Once::new(key, once, &name, &arguments)).transpose()?;
        Ok(Call { key: key.into(), name: Some(name), once, arguments })
    }

    pub fn forget(key: &str, idempotency_key: Option<&[u8]>) -> Result<Call> {
        Ok(Call { name: None, ..Call::new(Some(key), String::new(), Bytes::new(), idempotency_key)? })
    }

    pub fn is_short(&self) -> bool {
        self.arguments.len() <= SHORT
    }

    /// Hands its name and its arguments to `run`.
    pub fn with<R>(&self, group: &Group, run: impl FnOnce(&str, &[Value]) -> R) -> Result<R> {
        // A worker's time is counted by the scheduler only while it answers ticks, which parsing does not.
        let started = (!self.is_short()).then(Instant::now);
        let parsed = serde_json::from_slice::<Vec<Value>>(without_mark(&self.arguments));
        started.inspect(|started| group.charge(started.elapsed(), *started));
        let refused =
            |why| Code::BadArguments.because(format!("the body has to be a JSON array of arguments: {why:.200}"));
        Ok(run(self.name.as_deref().unwrap_or_default(), &parsed.map_err(|why| refused(why.to_string()))?))
    }
}

impl Tenant {
    /// The result as JSON text.
    pub(crate) async fn answer(&self, ticket: Ticket, plugin: &str, call: Call) -> Result<String> {
        let (began, deployed) = (ticket.began, self.plugin(plugin)?);
        let is_elsewhere = || self.missing_volume(deployed.current()).is_some();
        let forwarded = match &self.shared.peers {
            Some(_) if !call.key.is_empty() || call.once.is_some() || is_elsewhere() => {
                Box::pin(self.forward(&deployed, &call)).await
            }
            _ => None,
        };
        let answer = match forwarded {
            Some(answer) => answer,
            None => self.answer_here(ticket, &deployed, call).await,
        };
        self.state.meter.counts.answered(&answer, began.elapsed());
        answer
    }

    async fn answer_here(&self, ticket: Ticket, deployed: &Arc<Deployed>, call: Call) -> Result<String> {
        let answer = match (&*call.key, call.once) {
            ("", None) => self.call_function(ticket, deployed.current(), call).await,
            ("", Some(once)) => Box::pin(self.call_function_once(ticket, deployed.current(), call, once)).await,
            _ => self.post(ticket, &deployed.plugin, call).await,
        };
        answer.map_err(|error| self.explain(deployed.current(), error))
    }

    /// `None` if it is this server's to run.
    async fn forward(&self, deployed: &Deployed, call: &Call) -> Option<Result<String>> {
        let (version, actor) = (deployed.current(), ActorId { plugin: deployed.plugin.id, key: call.key.clone() });
        let volume = self.volume_for(version);
        let peers = self.shared.peers.as_ref().filter(|peers| !peers.is_here(&actor, volume))?;
        let (tenant, plugin) = (self.name().into(), deployed.plugin.name.clone());
        let address = Address { tenant, plugin, id: actor.plugin, version: version.record.number };
        let mut request = postcard::to_vec(&(address, call)).expect("a call is plain data");
        request.extend_from_slice(&call.arguments);
        let patience = version.sandbox.terms.limits.timeout() + PATIENCE;
        let reply = peers.forward(&actor, volume, request.into(), call.once.is_some(), patience).await.transpose()?;
        Some(reply.map_err(Into::into).and_then(|reply| postcard::from_bytes(&reply).map_err(garbled)?))
    }
}

impl Service {
    pub(crate) async fn answer_forwarded(&self, request: Bytes) -> Result<String> {
        let ((address, mut call), arguments) =
            postcard::take_from_bytes::<(Address, Call)>(&request).map_err(garbled)?;
        call.arguments = request.slice_ref(arguments);
        let find = || {
            let tenant = self.tenant(&address.tenant).ok()?;
            let deployed = tenant.plugin(&address.plugin).ok()?;
            (deployed.plugin.id == address.id && deployed.current().record.number >= address.version)
                .then_some((tenant, deployed))
        };
        if find().is_none() {
            self.0.refresh(&address.tenant).await?;
        }
        let (tenant, deployed) = find().ok_or_else(|| no_plugin(&address.plugin))?;
        let mut ticket = tenant.admit()?;
        ticket.add_json(&call.arguments)?;
        tenant.answer_here(ticket, &deployed, call).await
    }
}

/// Text as people save it may start with a byte order mark.
pub(crate) fn without_mark(text: &[u8]) -> &[u8] {
    text.trim_prefix("\u{feff}".as_bytes())
}

fn garbled(error: impl std::fmt::Display) -> crate::Error {
    Code::Unavailable.because(format!("another server's message cannot be read: {error}"))
}
