//! What only JetStream has to get right, beside the storage suite.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use hanki_server::nats::{JetStream, Options};
use hanki_server::storage::{ActorId, Change, NOTHING, PluginId, Receipt, Storage, StorageError, StoredActor, now};
use serde_json::json;
use tokio::time::sleep;

use crate::nats::{Held, Nats, Relay, open};

const PLUGIN: PluginId = PluginId(7);

fn actor(key: &str) -> ActorId {
    ActorId { plugin: PLUGIN, key: key.into() }
}

/// Bytes in which a part that is out of place would show.
fn pattern(length: usize) -> Bytes {
    (0..length).map(|at| (at % 251) as u8).collect()
}

fn replace(version: u64, snapshot: impl Into<Bytes>) -> Change {
    Change::Replace { version, snapshot: snapshot.into(), journal: Bytes::new() }
}

async fn subjects(nats: &Nats, filter: &str) -> usize {
    let info = nats.api("STREAM.INFO.hanki_data", json!({ "subjects_filter": format!("hanki.data.{filter}") })).await;
    info["state"]["subjects"].as_object().map_or(0, |subjects| subjects.len())
}

async fn until_parts_are(nats: &Nats, count: usize) {
    for _ in 0..600 {
        if subjects(nats, "*.*.*.*").await == count {
            return;
        }
        sleep(Duration::from_millis(50)).await;
    }
    panic!("there are {} parts, not {count}", subjects(nats, "*.*.*.*").await);
}

/// NATS 2.9 lets both through nearly every time, if it is given nothing but the expected sequence.
#[tokio::test(flavor = "multi_thread")]
async fn of_two_writes_in_flight_at_once_one_is_kept() {
    let nats = Nats::start(3);
    let stores = [open(&Options::new(nats.url(0))).await, open(&Options::new(nats.url(1))).await];
    let counter = actor("contested");
    for round in 0..200 {
        let (expected, _) = stores[0].actor(&counter).await.unwrap();
        assert_eq!(stores[1].actor(&counter).await.unwrap().0, expected);
        let writes = [0, 1].map(|by| stores[by].write(&counter, expected, replace(round, vec![by as u8]), vec![]));
        let outcomes = join_all(writes).await;
        let winners: Vec<_> = (0..2).filter(|&by| outcomes[by].is_ok()).collect();
        assert_eq!(winners.len(), 1, "{outcomes:?}");
        let (sequence, stored) = stores[0].actor(&counter).await.unwrap();
        assert_eq!(
            (Ok(sequence), stored.unwrap().snapshot),
            (outcomes[winners[0]].clone(), vec![winners[0] as u8].into())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_whose_answer_is_late_is_stored_once_and_known_to_be() {
    let nats = Nats::start(1);
    let relay = Relay::to(&nats);
    let (store, counter) = (open(&Options::new(&relay.url)).await, actor("a"));
    let first = store.write(&counter, NOTHING, replace(1, "s"), vec![]).await.unwrap();
    relay.hold(Held::Answers);
    let (second, ()) = tokio::join!(store.write(&counter, first, Change::Append("x".into()), vec![]), async {
        sleep(Duration::from_millis(1300)).await;
        relay.hold(Held::Nothing);
    });
    let stored = StoredActor { version: 1, snapshot: "s".into(), journal: vec!["x".into()] };
    assert_eq!(store.actor(&counter).await.unwrap(), (second.unwrap(), Some(stored)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_arrives_after_its_successor_is_fenced() {
    let nats = Nats::start(1);
    let relay = Relay::to(&nats);
    let (cut_off, successor) = (open(&Options::new(&relay.url)).await, open(&Options::new(nats.urls())).await);
    let counter = actor("a");
    let first = cut_off.write(&counter, NOTHING, replace(1, "first"), vec![]).await.unwrap();
    relay.hold(Held::Requests);
    let late = cut_off.write(&counter, first, replace(1, "late"), vec![]).await;
    assert!(matches!(late, Err(StorageError::Unknown(_))), "{late:?}");
    let second = successor.write(&counter, first, replace(1, "second"), vec![]).await.unwrap();
    relay.hold(Held::Nothing);
    sleep(Duration::from_millis(300)).await;
    for store in [cut_off, successor] {
        let (sequence, stored) = store.actor(&counter).await.unwrap();
        assert_eq!((sequence, stored.unwrap().snapshot), (second, "second".into()));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_long_journal_keeps_its_head_short_and_a_snapshot_frees_its_parts() {
    let nats = Nats::with(1, "max_payload: 65536");
    let (store, counter) = (open(&Options::new(nats.urls())).await, actor("a"));
    let mut sequence = store.write(&counter, NOTHING, replace(1, pattern(300_000)), vec![]).await.unwrap();
    let journal: Vec<_> = (0..1500).map(|at| pattern(if at == 700 { 100_000 } else { 1 + at % 900 })).collect();
    for entry in &journal {
        sequence = store.write(&counter, sequence, Change::Append(entry.clone()), vec![]).await.unwrap();
    }
    let other = open(&Options::new(nats.urls())).await;
    let stored = Some(StoredActor { version: 1, snapshot: pattern(300_000), journal });
    assert!(other.actor(&counter).await.unwrap() == (sequence, stored));
    let head = nats.api("STREAM.MSG.GET.hanki_data", json!({ "seq": sequence })).await;
    assert!(head["message"]["data"].as_str().unwrap().len() < 2048);
    other.write(&counter, sequence, replace(2, "small"), vec![]).await.unwrap();
    until_parts_are(&nats, 0).await;

    // This one still has the old head in mind, and writes its parts before it finds out.
    let fenced = store.write(&counter, sequence, replace(3, pattern(300_000)), vec![]).await;
    assert_eq!(fenced, Err(StorageError::Conflict));
    until_parts_are(&nats, 0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sweep_clears_what_a_crash_leaves_and_nothing_else() {
    let nats = Nats::start(1);
    let (store, client) = (open(&Options::new(nats.urls())).await, nats.client().await);
    let sequence = store.write(&actor("a"), NOTHING, replace(1, pattern(600_000)), vec![]).await.unwrap();
    store.put_blob(PLUGIN, &[1; 32], pattern(600_000)).await.unwrap();
    let gone = store.write(&actor("b"), NOTHING, replace(1, "b"), vec![]).await.unwrap();
    store.write(&actor("b"), gone, Change::Forget, vec![]).await.unwrap();
    let leave_part = async |cell: &str, name: &str| {
        client.request(format!("hanki.data.{PLUGIN}.actor.{cell}.{name}"), "left".into()).await.unwrap();
    };
    leave_part("kYQ", "fenced").await;
    store.write(&actor("a"), sequence, Change::Append("x".into()), vec![]).await.unwrap();
    leave_part("kYQ", "pending").await;
    leave_part("kYw", "headless").await;
    store.flush().await;
    let size = store.stored_bytes(PLUGIN).await.unwrap();
    nats.api("STREAM.PURGE.hanki_data", json!({ "filter": format!("hanki.data.{PLUGIN}.usage") })).await;
    assert_eq!((store.stored_bytes(PLUGIN).await.unwrap(), subjects(&nats, "*.*.*.*").await), (0, 9));

    store.sweep(now() - 3600).await.unwrap();
    assert_eq!((subjects(&nats, "*.*.*.*").await, subjects(&nats, "*.*.*.fenced").await), (8, 0));
    assert_eq!((store.stored_bytes(PLUGIN).await.unwrap(), subjects(&nats, "*.actor.kYg").await), (size, 1));
    store.sweep(now() + 3600).await.unwrap();
    assert_eq!((subjects(&nats, "*.*.*.*").await, subjects(&nats, "*.*.*.pending").await), (7, 1));
    assert_eq!(subjects(&nats, "*.actor.kYg").await, 0);
    assert!(store.actor(&actor("a")).await.unwrap().1.unwrap().snapshot == pattern(600_000));
    assert!(store.blob(PLUGIN, &[1; 32]).await.unwrap() == Some(pattern(600_000)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_part_is_an_error_and_never_a_shorter_state() {
    let nats = Nats::start(1);
    let store = open(&Options::new(nats.urls())).await;
    let head = store.write(&actor("a"), NOTHING, replace(1, pattern(600_000)), vec![]).await.unwrap();
    nats.api("STREAM.MSG.DELETE.hanki_data", json!({ "seq": head - 1 })).await;
    assert!(matches!(store.actor(&actor("a")).await, Err(StorageError::Unreadable(_))));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receipt_that_its_writer_never_filed_outlives_the_next_write() {
    let nats = Nats::start(1);
    let receipt = Receipt { id: [1; 16], expires: now() + 600, bytes: pattern(20_000) };
    let dead = open(&Options::new(nats.urls())).await;
    let sequence = dead.write(&actor("a"), NOTHING, replace(1, "s"), vec![receipt.clone()]).await.unwrap();
    let filed = json!({ "last_by_subj": format!("hanki.receipts.{PLUGIN}.*") });
    while nats.api("STREAM.MSG.GET.hanki_receipts", filed.clone()).await["message"].is_null() {}
    nats.api("STREAM.PURGE.hanki_receipts", json!({})).await;

    let successor = open(&Options::new(nats.urls())).await;
    assert!(successor.receipt(&actor("a"), &receipt.id).await.unwrap().as_ref() == Some(&receipt));
    successor.write(&actor("a"), sequence, Change::Forget, vec![]).await.unwrap();
    let third = open(&Options::new(nats.urls())).await;
    assert!(third.receipt(&actor("a"), &receipt.id).await.unwrap() == Some(receipt));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_sees_every_actor_while_others_are_being_written() {
    let nats = Nats::start(3);
    let store = open(&Options::new(nats.urls())).await;
    for batch in 0..50 {
        let store = &store;
        let write = |at| async move {
            store.write(&actor(&format!("{batch}-{at}")), NOTHING, replace(batch, "s"), vec![]).await
        };
        assert!(join_all((0..100).map(write)).await.iter().all(Result::is_ok));
    }
    let busy = actor("busy");
    let mut sequence = store.write(&busy, NOTHING, replace(50, "s"), vec![]).await.unwrap();
    let writing = async {
        loop {
            sequence = store.write(&busy, sequence, Change::None, vec![]).await.unwrap();
        }
    };
    let scanning = async {
        for _ in 0..3 {
            assert_eq!(store.versions_in_use(PLUGIN).await.unwrap(), (0..=50).collect::<Vec<_>>());
        }
    };
    tokio::select! { () = writing => {}, () = scanning => {} }
}

/// Grows one actor until it is refused.
async fn fill(store: &JetStream) {
    let (mut sequence, mut length) = (NOTHING, 0);
    let error = loop {
        let change = if length == 0 { replace(1, "s") } else { Change::Append(pattern(500)) };
        match store.write(&actor("a"), sequence, change, vec![]).await {
            Ok(next) => (sequence, length) = (next, length + 1),
            Err(error) => break error,
        }
    };
    assert_eq!(error, StorageError::Full);
    let (last, stored) = store.actor(&actor("a")).await.unwrap();
    assert_eq!((last, stored.unwrap().journal.len()), (sequence, length - 1));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_store_refuses_a_write_and_loses_nothing() {
    let mut nats = Nats::with(1, "jetstream { store_dir: STORE, max_file_store: 300000 }");
    let store = open(&Options::new(nats.urls())).await;
    assert_eq!(store.put_blob(PLUGIN, &[1; 32], pattern(3 << 20)).await, Err(StorageError::Full));
    until_parts_are(&nats, 0).await;
    fill(&store).await;
    store.purge(PLUGIN).await.unwrap();
    // NATS 2.9 counts what was purged against its limit until it starts again.
    nats.restart(0);
    store.write(&actor("b"), NOTHING, replace(1, "s"), vec![]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_stream_does_not_stop_the_others() {
    let nats = Nats::start(3);
    let store = open(&Options::new(nats.urls())).await;
    let mut config = nats.api("STREAM.INFO.hanki_data", json!({})).await["config"].take();
    config["max_bytes"] = 100_000.into();
    assert!(nats.api("STREAM.UPDATE.hanki_data", config).await["error"].is_null());
    fill(&store).await;
    store.put_tenant("t", NOTHING, Some("record".into())).await.unwrap();
    store.purge(PLUGIN).await.unwrap();
    store.write(&actor("b"), NOTHING, replace(1, "s"), vec![]).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_found_no_room_works_once_there_is_some() {
    let nats = Nats::start(3);
    let store = open(&Options::new(nats.urls())).await;
    let limit = async |bytes: i64| {
        let mut config = nats.api("STREAM.INFO.hanki_data", json!({})).await["config"].take();
        config["max_bytes"] = bytes.into();
        assert!(nats.api("STREAM.UPDATE.hanki_data", config).await["error"].is_null());
    };
    let (sequence, ada) = (store.write(&actor("a"), NOTHING, replace(1, "s"), vec![]).await.unwrap(), actor("a"));
    let write = async || store.write(&ada, sequence, replace(1, "x".repeat(20_000)), vec![]).await;
    limit(10_000).await;
    assert_eq!(write().await, Err(StorageError::Full));
    limit(-1).await;
    write().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_accounts_limit_is_safe_or_refused_at_start() {
    let nats =
        Nats::with(1, "accounts { A { jetstream { max_file: 300000 }, users: [{ user: a }] } }\nno_auth_user: a");
    match JetStream::open(&Options::new(nats.urls())).await {
        Ok(store) => fill(&store).await,
        Err(error) => {
            assert!(!nats.client().await.is_server_compatible(2, 10, 27));
            assert!(error.to_string().contains("the account has a limit on storage"), "{error}");
        }
    }
}
