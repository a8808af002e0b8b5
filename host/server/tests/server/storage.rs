//! What every back end has to do. `fresh` gives an empty store, and whatever has to outlive it.

use std::sync::Arc;

use bytes::Bytes;
use hanki_server::storage::{
    ActorId, Change, Item, NOTHING, PluginId, Receipt, Sequence, Storage, StorageError, copy, now,
};

use crate::fresh;

const ONE: PluginId = PluginId(1);
const TWO: PluginId = PluginId(u64::MAX >> 1);

fn id(plugin: PluginId, key: &str) -> ActorId {
    ActorId { plugin, key: key.into() }
}

fn whole(version: u64, snapshot: impl Into<Bytes>, journal: impl Into<Bytes>) -> Change {
    Change::Replace { version, snapshot: snapshot.into(), journal: journal.into() }
}

fn receipt(id: u8, bytes: impl Into<Bytes>) -> Receipt {
    Receipt { id: [id; 16], expires: now() + 3600, bytes: bytes.into() }
}

/// No two parts of it are alike.
fn large(length: u32, seed: u32) -> Bytes {
    (0..length.div_ceil(4)).flat_map(|n| (n ^ seed).to_le_bytes()).take(length as usize).collect()
}

async fn write(storage: &dyn Storage, actor: &ActorId, change: Change, receipts: Vec<Receipt>) -> Sequence {
    storage.write(actor, storage.actor(actor).await.unwrap().0, change, receipts).await.unwrap()
}

/// Its version, its snapshot, and its journal in one piece.
async fn state(storage: &dyn Storage, actor: &ActorId) -> Option<(u64, Bytes, Bytes)> {
    storage.actor(actor).await.unwrap().1.map(|found| (found.version, found.snapshot, found.journal.concat().into()))
}

async fn listed(storage: &dyn Storage) -> Vec<Item> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1000);
    storage.list(sender).await.unwrap();
    std::iter::from_fn(|| receiver.try_recv().ok()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_changes_only_as_expected() {
    let (storage, _kept) = fresh().await;
    assert_eq!(storage.tenant("a.b").await, Ok(None));
    let first = storage.put_tenant("a.b", NOTHING, Some("one".into())).await.unwrap();
    assert_eq!(storage.put_tenant("a.b", NOTHING, Some("two".into())).await, Err(StorageError::Conflict));
    let second = storage.put_tenant("a.b", first, Some(large(2 << 20, 0))).await.unwrap();
    assert_eq!(storage.put_tenant("a.b", first, None).await, Err(StorageError::Conflict));
    let record = storage.tenant("a.b").await.unwrap().unwrap();
    assert!((record.sequence, &record.bytes) == (second, &large(2 << 20, 0)));
    assert!(storage.tenants().await.unwrap() == [("a.b".to_owned(), record)]);

    assert_eq!(storage.put_tenant("a.b", second, None).await, Ok(NOTHING));
    assert_eq!((storage.tenant("a.b").await, storage.tenants().await), (Ok(None), Ok(Vec::new())));
    storage.put_tenant("a.b", NOTHING, Some("three".into())).await.unwrap();
    assert_eq!(storage.put_tenant("a.b", first, None).await, Err(StorageError::Conflict));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_actor_is_a_snapshot_and_what_was_appended_since() {
    let ((storage, _kept), ada) = (fresh().await, id(ONE, "ada"));
    let (sequence, found) = storage.actor(&ada).await.unwrap();
    assert_eq!(found, None);
    assert_eq!(storage.write(&ada, sequence, Change::Append("a".into()), vec![]).await, Err(StorageError::Conflict));
    let mut sequence = storage.write(&ada, sequence, whole(1, "", "start"), vec![]).await.unwrap();
    for change in [Change::Append("a".into()), Change::None, Change::Append("b".into())] {
        sequence = storage.write(&ada, sequence, change, vec![]).await.unwrap();
    }
    assert_eq!(storage.actor(&ada).await.unwrap().0, sequence);
    assert_eq!(state(&*storage, &ada).await, Some((1, "".into(), "startab".into())));
    write(&*storage, &ada, whole(2, "image", ""), vec![]).await;
    assert_eq!(storage.actor(&ada).await.unwrap().1.unwrap().journal, Vec::<Bytes>::new());
    write(&*storage, &ada, Change::Append("c".into()), vec![]).await;
    assert_eq!(state(&*storage, &ada).await, Some((2, "image".into(), "c".into())));
    assert_eq!(state(&*storage, &id(TWO, "ada")).await, None);
    write(&*storage, &ada, Change::Forget, vec![]).await;
    assert_eq!(state(&*storage, &ada).await, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stale_writer_changes_nothing() {
    let ((storage, _kept), ada) = (fresh().await, id(ONE, "ada"));
    let stale = write(&*storage, &ada, whole(1, "image", ""), vec![]).await;
    write(&*storage, &ada, Change::Forget, vec![]).await;
    write(&*storage, &ada, whole(1, "other", ""), vec![]).await;
    for expected in [NOTHING, stale] {
        for change in [Change::None, Change::Append("a".into()), whole(2, large(3 << 20, 0), ""), Change::Forget] {
            assert_eq!(
                storage.write(&ada, expected, change, vec![receipt(1, "no")]).await,
                Err(StorageError::Conflict)
            );
        }
    }
    assert_eq!(state(&*storage, &ada).await, Some((1, "other".into(), "".into())));
    assert_eq!((storage.receipt(&ada, &[1; 16]).await, storage.versions_in_use(ONE).await), (Ok(None), Ok(vec![1])));

    let sequence = storage.actor(&ada).await.unwrap().0;
    let append = |n: u8| storage.write(&ada, sequence, Change::Append(vec![n].into()), vec![]);
    let outcomes = futures_util::future::join_all((0..16).map(append)).await;
    let winners = Vec::from_iter((0..16).filter(|&n| outcomes[usize::from(n)].is_ok()));
    assert_eq!((winners.len(), state(&*storage, &ada).await.unwrap().2), (1, winners.into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_are_plain_text_and_values_have_any_size() {
    let (storage, _kept) = fresh().await;
    let longest = "é".repeat(256);
    let keys =
        ["a", "A", "a.b", "a b", "*", ">", "..", "/", "\0", "a\0b", "a\0c", "%41", "'", "\r\n", "1", "01", &longest];
    for key in keys {
        write(&*storage, &id(ONE, key), whole(1, key.to_owned(), ""), vec![]).await;
    }
    for key in keys {
        assert_eq!(state(&*storage, &id(ONE, key)).await.unwrap().1, key);
    }
    let (ada, sizes) = (id(TWO, "ada"), [(5 << 20) + 1, 1 << 20, (256 << 10) + 1, 3 << 20, 2 << 20]);
    let [snapshot, journal, more, answer, blob] = sizes.map(|size| large(size, size));
    write(&*storage, &ada, whole(1, snapshot.clone(), journal.clone()), vec![]).await;
    write(&*storage, &ada, Change::Append(more.clone()), vec![receipt(1, answer.clone())]).await;
    assert!(state(&*storage, &ada).await == Some((1, snapshot, [journal, more].concat().into())));
    assert!(storage.receipt(&ada, &[1; 16]).await.unwrap().unwrap().bytes == answer);
    for _ in 0..2 {
        storage.put_blob(TWO, &[7; 32], blob.clone()).await.unwrap();
    }
    assert!(storage.blob(TWO, &[7; 32]).await == Ok(Some(blob)));
    assert_eq!(storage.blob(ONE, &[7; 32]).await, Ok(None));
    for _ in 0..2 {
        storage.remove_blob(TWO, &[7; 32]).await.unwrap();
    }
    assert_eq!(storage.blob(TWO, &[7; 32]).await, Ok(None));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_receipt_outlives_its_actors_state_until_it_expires() {
    let ((storage, _kept), ada, functions) = (fresh().await, id(ONE, "ada"), id(ONE, ""));
    let receipts = [receipt(0, "fault"), receipt(1, "one"), receipt(2, "two"), receipt(3, "three"), receipt(4, "gone")];
    let changes = [Change::None, whole(1, "", "a"), Change::Append("b".into()), whole(1, "image", ""), Change::Forget];
    for (change, receipt) in changes.into_iter().zip(&receipts) {
        write(&*storage, &ada, change, vec![receipt.clone()]).await;
    }
    storage.actor(&ada).await.unwrap();
    for receipt in &receipts {
        assert_eq!(storage.receipt(&ada, &receipt.id).await, Ok(Some(receipt.clone())));
    }
    assert_eq!(storage.receipt(&id(TWO, ""), &[1; 16]).await, Ok(None));

    storage.keep_receipts(ONE, vec![Receipt { expires: now() - 1, ..receipt(9, "old") }]).await.unwrap();
    assert_eq!(storage.receipt(&functions, &[9; 16]).await, Ok(None));
    for text in ["first", "second"] {
        storage.keep_receipts(ONE, vec![receipt(9, text)]).await.unwrap();
        assert_eq!(storage.receipt(&functions, &[9; 16]).await.unwrap().unwrap().bytes, "first");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn versions_and_bytes_follow_the_actors_and_a_purge_takes_all() {
    let (storage, _kept) = fresh().await;
    let stored_within = async |range: std::ops::Range<u64>| {
        for _ in 0..300 {
            if range.contains(&storage.stored_bytes(ONE).await.unwrap()) {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        panic!("{:?} bytes are stored, and not {range:?}", storage.stored_bytes(ONE).await);
    };
    write(&*storage, &id(TWO, "other"), whole(9, "kept", ""), vec![]).await;
    write(&*storage, &id(ONE, "a"), whole(3, large(100_000, 0), ""), vec![]).await;
    write(&*storage, &id(ONE, "b"), whole(1, "", "start"), vec![receipt(1, "")]).await;
    write(&*storage, &id(ONE, "b"), Change::Append(large(50_000, 0)), vec![]).await;
    assert_eq!(storage.versions_in_use(ONE).await, Ok(vec![1, 3]));
    stored_within(150_000..155_000).await;
    write(&*storage, &id(ONE, "b"), whole(4, "small", ""), vec![]).await;
    write(&*storage, &id(ONE, "a"), Change::Forget, vec![]).await;
    assert_eq!(storage.versions_in_use(ONE).await, Ok(vec![4]));
    stored_within(5..5000).await;

    let many = (0..600).map(async |n| write(&*storage, &id(ONE, &n.to_string()), whole(4, "x", ""), vec![]).await);
    futures_util::future::join_all(many).await;
    storage.put_blob(ONE, &[1; 32], large(1 << 20, 0)).await.unwrap();
    for (plugin, key, is_restless) in [
        (ONE, "b", true),
        (TWO, "é.*", true),
        (TWO, "é.*", true),
        (TWO, "x", true),
        (TWO, "x", false),
        (TWO, "x", false),
    ] {
        storage.set_restless(&id(plugin, key), is_restless).await.unwrap();
    }
    storage.purge(ONE).await.unwrap();
    assert_eq!(storage.restless().await, Ok(vec![id(TWO, "é.*")]));
    assert_eq!(listed(&*storage).await, [Item::Actor(id(TWO, "other"))]);
    assert_eq!(storage.versions_in_use(ONE).await, Ok(vec![]));
    stored_within(0..1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_has_everything() {
    let ((from, _kept), (to, _kept_too)): ((Arc<dyn Storage>, _), _) = (fresh().await, fresh().await);
    let (ada, answer) = (id(ONE, "a.da"), receipt(1, "answer"));
    from.put_tenant("acme", NOTHING, Some("record".into())).await.unwrap();
    from.put_blob(ONE, &[1; 32], "code".into()).await.unwrap();
    write(&*from, &ada, whole(2, "image", "a"), vec![]).await;
    write(&*from, &ada, Change::Append("b".into()), vec![answer.clone()]).await;
    from.set_restless(&ada, true).await.unwrap();
    copy(&*from, &*to).await.unwrap();
    assert_eq!(to.restless().await, Ok(vec![ada.clone()]));
    assert_eq!(to.tenant("acme").await.unwrap().unwrap().bytes, "record");
    assert_eq!(to.blob(ONE, &[1; 32]).await, Ok(Some("code".into())));
    assert_eq!(state(&*to, &ada).await, Some((2, "image".into(), "ab".into())));
    assert_eq!(to.receipt(&ada, &answer.id).await, Ok(Some(answer)));

    write(&*to, &ada, Change::Append("c".into()), vec![]).await;
    copy(&*from, &*to).await.unwrap();
    assert_eq!(state(&*to, &ada).await.unwrap().2, "abc");
    to.put_tenant("acme", to.tenant("acme").await.unwrap().unwrap().sequence, Some("changed".into())).await.unwrap();
    assert_eq!(copy(&*from, &*to).await, Err(StorageError::Conflict));
}
