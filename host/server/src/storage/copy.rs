//! Moving all data from one back end to another.

use futures_util::{TryStreamExt, stream};

use super::{Change, Item, NOTHING, Result, Storage, StorageError};

/// Enough for a back end to share its syncs.
const AT_ONCE: usize = 64;

/// Copies everything, while no server uses either side. Tenants go last, so that nothing is served from half a copy,
/// and a copy that was cut short can be made again. A tenant that `to` has with another record is a
/// [`Conflict`](StorageError::Conflict), found before anything is written.
pub async fn copy(from: &dyn Storage, to: &dyn Storage) -> Result<()> {
    let mut missing = Vec::new();
    for (name, record) in from.tenants().await? {
        match to.tenant(&name).await? {
            None => missing.push((name, record)),
            Some(there) if there.bytes == record.bytes => {}
            Some(_) => return Err(StorageError::Conflict),
        }
    }
    // An earlier copy got as far as the tenants, so its actors may have been called since.
    let may_replace = missing.len() == from.tenants().await?.len();
    let (sender, mut items) = tokio::sync::mpsc::channel(AT_ONCE);
    let items = stream::poll_fn(move |context| items.poll_recv(context).map(|item| item.map(Ok)));
    let copied = items.try_for_each_concurrent(AT_ONCE, |item| copy_item(from, to, item, may_replace));
    tokio::try_join!(from.list(sender), copied)?;
    let restless = stream::iter(from.restless().await?.into_iter().map(Ok));
    restless.try_for_each_concurrent(AT_ONCE, |actor| async move { to.set_restless(&actor, true).await }).await?;
    for (name, record) in missing {
        to.put_tenant(&name, NOTHING, Some(record.bytes)).await?;
    }
    Ok(())
}

async fn copy_item(from: &dyn Storage, to: &dyn Storage, item: Item, may_replace: bool) -> Result<()> {
    match item {
        Item::Blob(plugin, id) => match from.blob(plugin, &id).await? {
            Some(bytes) => to.put_blob(plugin, &id, bytes).await,
            None => Ok(()),
        },
        Item::Actor(actor) => {
            let ((_, stored), (expected, _)) = tokio::try_join!(from.actor(&actor), to.actor(&actor))?;
            let Some(stored) = stored.filter(|_| may_replace || expected == NOTHING) else { return Ok(()) };
            let (version, snapshot, journal) = (stored.version, stored.snapshot, stored.journal.concat().into());
            to.write(&actor, expected, Change::Replace { version, snapshot, journal }, Vec::new()).await.map(drop)
        }
        Item::Receipt(plugin, receipt) => to.keep_receipts(plugin, vec![receipt]).await,
    }
}
