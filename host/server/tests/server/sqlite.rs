//! What SQLite's log of appends must not change.

use std::collections::HashMap;

use bytes::Bytes;
use hanki_server::storage::{ActorId, Change, PluginId, Sqlite, Storage};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// Appends of every size to few actors and to many, between snapshots, removals, purges and restarts.
#[tokio::test(flavor = "multi_thread")]
async fn actors_follow_a_model_through_restarts() {
    let (data, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(9));
    let mut model = HashMap::<ActorId, (u64, Vec<u8>)>::new();
    for round in 0..12 {
        let storage = Sqlite::open(data.path()).unwrap();
        let keys = if round % 4 == 3 { 400 } else { 6 };
        let all = Vec::from_iter((0..keys).map(|n| ActorId { plugin: PluginId(1 + n % 2), key: (n / 2).to_string() }));
        for step in 0..20 {
            let writes = all.iter().map(|actor| {
                let length = if keys < 10 { [1, 40, 2048, 2049, 300_000][random.random_range(0..5)] } else { 9 };
                let (bytes, before) = (Bytes::from(vec![random.random::<u8>(); length]), model.get(actor).cloned());
                let change = match (random.random_range(0..12), model.get_mut(actor)) {
                    (0, _) => (model.remove(actor), Change::Forget).1,
                    (1, _) => Change::None,
                    (2, _) | (_, None) => {
                        model.insert(actor.clone(), (step + 1, bytes.to_vec()));
                        Change::Replace { version: step + 1, snapshot: bytes, journal: Bytes::new() }
                    }
                    (_, Some((_, stored))) => (stored.extend(&bytes), Change::Append(bytes)).1,
                };
                let storage = &storage;
                async move {
                    let (sequence, found) = storage.actor(actor).await.unwrap();
                    let found = found.map(|it| (it.version, [it.snapshot.to_vec(), it.journal.concat()].concat()));
                    assert!(found == before, "{actor:?} in step {step} of round {round}");
                    storage.write(actor, sequence, change, Vec::new()).await.unwrap();
                }
            });
            futures_util::future::join_all(Vec::from_iter(writes)).await;
            if (round % 3, step) == (1, 15) {
                storage.purge(PluginId(1)).await.unwrap();
                model.retain(|actor, _| actor.plugin != PluginId(1));
            }
        }
        let mut versions = Vec::from_iter(model.iter().filter(|(id, _)| id.plugin.0 == 2).map(|(_, it)| it.0));
        versions.sort_unstable();
        versions.dedup();
        assert_eq!(storage.versions_in_use(PluginId(2)).await, Ok(versions));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_wal_shrinks_after_reads_have_kept_it_from_starting_over() {
    let data = tempfile::tempdir().unwrap();
    let storage = Sqlite::open(data.path()).unwrap();
    let reader = rusqlite::Connection::open(data.path().join("store.sqlite")).unwrap();
    reader.execute_batch("BEGIN; SELECT count(*) FROM blobs").unwrap();
    storage.put_blob(PluginId(1), &[1; 32], vec![1; 20 << 20].into()).await.unwrap();
    let size = || data.path().join("store.sqlite-wal").metadata().unwrap().len();
    assert!(size() > 20 << 20);
    reader.execute_batch("COMMIT").unwrap();
    crate::service::until("it is cut", async || size() == 0).await;
    assert_eq!(storage.blob(PluginId(1), &[1; 32]).await.unwrap().unwrap().len(), 20 << 20);
}
