//! Calls of a plugin's functions.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::calls::Call;
use crate::plugin::Version;
use crate::quota::Ticket;
use crate::receipt::Once;
use crate::storage::{ActorId, PluginId, ReceiptId};
use crate::{Error, Result, Tenant, lock};

/// A call that has not begun after this long, or after its time limit if that is longer, is refused.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The idempotency keys of the calls in hand. A second with the same key waits for the first.
pub(crate) type Running = Mutex<HashMap<(PluginId, ReceiptId), Arc<tokio::sync::Mutex<()>>>>;

impl Tenant {
    pub(crate) async fn call_function(&self, ticket: Ticket, version: &Arc<Version>, call: Call) -> Result<String> {
        let (keyed, sandbox) = (version.keyed(self).await?, &version.sandbox);
        let quickly = || match call.with(&sandbox.group, |name, arguments| keyed.call_if_quick(name, arguments)) {
            Ok(outcome) => Some(outcome?.map_err(Error::from)),
            Err(error) => Some(Err(error)),
        };
        if keyed.is_self_contained()
            && call.is_short()
            && let Some(answer) = self.state.meter.in_place(&sandbox.group, quickly)
        {
            return answer;
        }
        let (its_own, sandbox, queued) = (keyed.clone(), sandbox.clone(), std::time::Instant::now());
        let run = move || {
            let _ticket = ticket;
            if queued.elapsed() > sandbox.terms.limits.timeout().max(LONGEST_WAIT) {
                return Err(Error::over_quota("the tenant's other calls kept this one from starting in time"));
            }
            Ok(call.with(&sandbox.group, |name, arguments| its_own.call(name, arguments))??)
        };
        self.state.meter.on_worker(&keyed, run).await
    }

    pub(crate) async fn call_function_once(
        &self,
        ticket: Ticket,
        version: &Arc<Version>,
        call: Call,
        once: Once,
    ) -> Result<String> {
        let (tenant, version) = (self.clone(), version.clone());
        crate::detached(async move {
            let (plugin, storage) = (version.plugin.id, &tenant.shared.storage);
            let turn = lock(&tenant.state.running).entry((plugin, once.id)).or_default().clone();
            let answer = async {
                let _turn = turn.lock().await;
                if let Some(receipt) = storage.receipt(&ActorId { plugin, key: String::new() }, &once.id).await? {
                    return once.answer(&receipt);
                }
                tenant.check_storage(0).await?;
                // The call is in hand until its answer is on disk.
                let answer = tenant.call_function(tenant.hold_answer(0), &version, call).await;
                if let Some(receipt) = once.receipt(&answer) {
                    tenant.state.meter.add_stored(receipt.bytes.len() as i64);
                    storage.keep_receipts(plugin, vec![receipt]).await?;
                }
                answer
            };
            let answer = answer.await;
            let mut running = lock(&tenant.state.running);
            if Arc::strong_count(&turn) == 2 {
                running.remove(&(plugin, once.id));
            }
            drop((turn, running, ticket));
            answer
        })
        .await
    }
}
