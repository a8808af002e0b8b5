//! Durable actors with no HTTP, and a store that fails.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hanki::json;
use hanki_server::storage::{
    self, ActorId, BlobId, Change, Item, PluginId, Receipt, ReceiptId, Record, Sequence, Sqlite, Storage, StorageError,
    StoredActor,
};
use hanki_server::{Code, Config, Service, Tenant, Terms};

const LEDGER: &str = r##"
pub actor Ledger
  state total: int = 0
  state ballast: List<string> = []

  on add!(n: int) -> int
    state.total += n
    state.total
  end

  on grow!(mb: int)
    for n in 0..mb
      state.ballast.push("#{n % 10}".repeat(1048576))
    end
  end
end
"##;

/// SQLite, watched, and failing when it is told to.
struct Watched {
    inner: Sqlite,
    written: AtomicUsize,
    /// For the next write, and whether that is made all the same.
    failure: Mutex<Option<(StorageError, bool)>>,
    /// A blob is stored and never answered for, as if the server had died.
    stalls: AtomicBool,
}

#[async_trait]
impl Storage for Watched {
    async fn write(
        &self,
        actor: &ActorId,
        expected: Sequence,
        change: Change,
        receipts: Vec<Receipt>,
    ) -> storage::Result<Sequence> {
        match &change {
            Change::Append(journal) => _ = self.written.fetch_add(journal.len(), SeqCst),
            Change::Replace { snapshot, journal, .. } => {
                _ = self.written.fetch_add(snapshot.len() + journal.len(), SeqCst)
            }
            Change::None | Change::Forget => {}
        }
        let failure = self.failure.lock().unwrap().take();
        match failure {
            Some((error, false)) => Err(error),
            Some((error, true)) => self.inner.write(actor, expected, change, receipts).await.and(Err(error)),
            None => self.inner.write(actor, expected, change, receipts).await,
        }
    }
    async fn tenants(&self) -> storage::Result<Vec<(String, Record)>> {
        self.inner.tenants().await
    }
    async fn tenant(&self, name: &str) -> storage::Result<Option<Record>> {
        self.inner.tenant(name).await
    }
    async fn put_tenant(&self, name: &str, expected: Sequence, bytes: Option<Bytes>) -> storage::Result<Sequence> {
        self.inner.put_tenant(name, expected, bytes).await
    }
    async fn put_blob(&self, plugin: PluginId, id: &BlobId, bytes: Bytes) -> storage::Result<()> {
        self.inner.put_blob(plugin, id, bytes).await?;
        if self.stalls.load(SeqCst) { std::future::pending().await } else { Ok(()) }
    }
    async fn blob(&self, plugin: PluginId, id: &BlobId) -> storage::Result<Option<Bytes>> {
        self.inner.blob(plugin, id).await
    }
    async fn remove_blob(&self, plugin: PluginId, id: &BlobId) -> storage::Result<()> {
        self.inner.remove_blob(plugin, id).await
    }
    async fn actor(&self, actor: &ActorId) -> storage::Result<(Sequence, Option<StoredActor>)> {
        self.inner.actor(actor).await
    }
    async fn receipt(&self, actor: &ActorId, id: &ReceiptId) -> storage::Result<Option<Receipt>> {
        self.inner.receipt(actor, id).await
    }
    async fn keep_receipts(&self, plugin: PluginId, receipts: Vec<Receipt>) -> storage::Result<()> {
        self.inner.keep_receipts(plugin, receipts).await
    }
    async fn set_restless(&self, actor: &ActorId, is_restless: bool) -> storage::Result<()> {
        self.inner.set_restless(actor, is_restless).await
    }
    async fn restless(&self) -> storage::Result<Vec<ActorId>> {
        self.inner.restless().await
    }
    async fn versions_in_use(&self, plugin: PluginId) -> storage::Result<Vec<u64>> {
        self.inner.versions_in_use(plugin).await
    }
    async fn stored_bytes(&self, plugin: PluginId) -> storage::Result<u64> {
        self.inner.stored_bytes(plugin).await
    }
    async fn purge(&self, plugin: PluginId) -> storage::Result<()> {
        self.inner.purge(plugin).await
    }
    async fn list(&self, each: tokio::sync::mpsc::Sender<Item>) -> storage::Result<()> {
        self.inner.list(each).await
    }
}

async fn start(config: Config, source: &str) -> (Service, Tenant, Arc<Watched>) {
    let store = Arc::new(Watched {
        inner: Sqlite::open(&config.data).unwrap(),
        written: 0.into(),
        failure: None.into(),
        stalls: false.into(),
    });
    let service = Service::start(config, store.clone(), None).await.unwrap();
    service.put_tenant("app", Terms::default()).await.unwrap();
    let app = service.tenant("app").unwrap();
    app.deploy("ledger", source, None).await.unwrap();
    (service, app, store)
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("gave up waiting until {what}");
}

fn has_live_actors(service: &Service, count: usize) -> bool {
    service.metrics().contains(&format!("hanki_live_actors{{tenant=\"app\"}} {count}\n"))
}

fn rows(data: &Path, table: &str) -> i64 {
    let store = rusqlite::Connection::open(data.join("store.sqlite")).unwrap();
    store.query_one(&format!("SELECT count(*) FROM {table}"), (), |row| row.get(0)).unwrap()
}

#[hanki::interface]
trait Tickets {
    #[hanki(action)]
    fn next() -> i64;
}

struct Dispenser(Arc<AtomicI64>);

impl TicketsProvider for Dispenser {
    fn next(&self) -> hanki::HostResult<i64> {
        Ok(self.0.fetch_add(1, SeqCst))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_actor_outlives_its_service_and_a_host_function_is_not_asked_again() {
    let source = "extern Tickets\n def next!() -> int\n end
        pub actor Queue\n state held: List<int> = []\n on take!() -> List<int>\n state.held.push(Tickets.next!())\n state.held\n end\n end";
    let (data, next) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(1)));
    let mut config = Config::new(data.path());
    config.customise = Arc::new(move |_, plugin| plugin.provide::<Tickets>(Dispenser(next.clone())));
    let (service, app, store) = start(config.clone(), source).await;
    let spawned = tokio::spawn(async move { app.call_actor("ledger", "ada", "take", &[], None).await });
    assert_eq!(spawned.await.unwrap(), Ok(json!([1])));
    assert!(Service::open(config.clone()).await.is_err_and(|error| error.to_string().contains("in use")));
    service.close().await;
    drop((service, store));
    let app = Service::open(config).await.unwrap().tenant("app").unwrap();
    assert_eq!(app.call_actor("ledger", "ada", "take", &[], None).await, Ok(json!([1, 2])));
    app.forget_actor("ledger", "ada", None).await.unwrap();
    assert_eq!(app.call_actor("ledger", "ada", "take", &[], None).await, Ok(json!([3])));
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_call_writes_does_not_grow_with_the_state() {
    let data = tempfile::tempdir().unwrap();
    let (service, app, store) = start(Config::new(data.path()), LEDGER).await;
    app.call_actor("ledger", "large", "grow", &[json!(32)], None).await.unwrap();
    // The snapshot that its growth may have called for is written with a later call.
    for _ in 0..2 {
        app.call_actor("ledger", "large", "add", &[json!(0)], None).await.unwrap();
    }
    store.written.store(0, SeqCst);
    for n in 1..=100 {
        assert_eq!(app.call_actor("ledger", "large", "add", &[json!(1)], None).await, Ok(json!(n)));
    }
    // On a busy machine, ticks may call for one more.
    assert!(store.written.load(SeqCst) % (32 << 20) <= 100 * 64 && store.written.load(SeqCst) < 64 << 20);

    app.call_actor("ledger", "large", "add", &[json!(1)], Some("kept")).await.unwrap();
    app.deploy("ledger", LEDGER, None).await.unwrap();
    assert_eq!(app.call_actor("ledger", "large", "add", &[json!(1)], None).await, Ok(json!(102)));
    service.delete_tenant("app").await.unwrap();
    let tables = ["tenants", "blobs", "entries", "log", "receipts", "tallies", "parts", "loose"];
    until("nothing is left", async || tables.iter().all(|table| rows(data.path(), table) == 0)).await;
    assert_eq!(std::fs::read_dir(data.path().join("cache")).unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_write_is_never_answered_and_its_repeat_counts_once() {
    let data = tempfile::tempdir().unwrap();
    let (_service, app, store) = start(Config::new(data.path()), LEDGER).await;
    let lost = || StorageError::Unknown("timed out".into());
    let failures =
        [(lost(), true), (StorageError::Full, false), (StorageError::Conflict, false), (lost(), false), (lost(), true)];
    for (n, failure) in (1..).zip(failures) {
        let code = if failure.0 == StorageError::Full { Code::DiskFull } else { Code::Unavailable };
        *store.failure.lock().unwrap() = Some(failure);
        let add = async || app.call_actor("ledger", "ada", "add", &[json!(1)], Some(&n.to_string())).await;
        assert_eq!(add().await.map_err(|error| error.code()), Err(code));
        assert_eq!(add().await, Ok(json!(n)));
        assert_eq!(app.call_actor("ledger", "ada", "add", &[json!(0)], None).await, Ok(json!(n)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_actors_leave_memory_and_old_versions_leave_the_store() {
    let data = tempfile::tempdir().unwrap();
    let mut config = Config::new(data.path());
    config.idle = Duration::from_millis(60);
    let (service, app, _store) = start(config, LEDGER).await;
    for n in 1..=4 {
        assert_eq!(app.call_actor("ledger", "ada", "add", &[json!(1)], None).await, Ok(json!(n)));
        until("it has left", async || has_live_actors(&service, 0)).await;
        until("its code has", async || service.metrics().contains("hanki_memory_bytes{tenant=\"app\"} 0\n")).await;
        app.deploy("ledger", LEDGER, None).await.unwrap();
    }
    until("two versions are left, each with its layout", async || rows(data.path(), "blobs") == 4).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn what_an_actor_tells_itself_is_stored_with_no_further_call() {
    let source = "pub actor Clock\n state ticks: int = 0
        on run!(left: int) [io]\n time.sleep!(30)\n state.ticks += 1\n if left > 1 then send self.run!(left - 1) end\n end
        on get!() -> int\n state.ticks\n end\n end";
    let data = tempfile::tempdir().unwrap();
    let mut config = Config::new(data.path());
    config.idle = Duration::from_millis(12);
    let (service, app, _store) = start(config, source).await;
    app.call_actor("ledger", "ada", "run", &[json!(5)], None).await.unwrap();
    until("it has left", async || has_live_actors(&service, 0)).await;
    assert_eq!(app.call_actor("ledger", "ada", "get", &[], None).await, Ok(json!(5)));
}

#[test]
fn an_upload_that_is_refused_or_whose_server_dies_leaves_nothing() {
    let (data, runtime) = (tempfile::tempdir().unwrap(), || tokio::runtime::Runtime::new().unwrap());
    runtime().block_on(async {
        let (_service, app, store) = start(Config::new(data.path()), LEDGER).await;
        app.call_actor("ledger", "ada", "add", &[json!(1)], None).await.unwrap();
        let refused = app.deploy("ledger", LEDGER.replace("total", "sum"), None).await;
        assert_eq!(refused.map_err(|error| error.code()), Err(Code::StateMigrationRequired));
        until("its blobs are gone", async || rows(data.path(), "blobs") == 2).await;
        store.stalls.store(true, SeqCst);
        tokio::spawn(async move { app.deploy("other", LEDGER, None).await });
        until("its component is stored", async || rows(data.path(), "blobs") == 3).await;
    });
    runtime().block_on(async {
        // All but two seconds of an hour pass.
        let store = Sqlite::open(data.path()).unwrap();
        let record = store.tenant("app").await.unwrap().unwrap();
        let mut entry: hanki::Value = serde_json::from_slice(&record.bytes).unwrap();
        entry["arriving"].as_array_mut().unwrap().iter_mut().for_each(|it| it["since"] = json!(storage::now() - 3598));
        store.put_tenant("app", record.sequence, Some(entry.to_string().into())).await.unwrap();

        let service = Service::start(Config::new(data.path()), Arc::new(store), None).await.unwrap();
        until("its component is gone", async || rows(data.path(), "blobs") == 2).await;
        let app = service.tenant("app").unwrap();
        assert_eq!(app.call_actor("ledger", "ada", "add", &[json!(1)], None).await, Ok(json!(2)));
    });
}
