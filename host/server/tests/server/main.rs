//! The service from Rust, and the storage suite on SQLite.

mod service;
mod sqlite;
mod storage;

use std::sync::Arc;

use hanki_server::storage::{Sqlite, Storage};

async fn fresh() -> (Arc<dyn Storage>, tempfile::TempDir) {
    let data = tempfile::tempdir().unwrap();
    (Arc::new(Sqlite::open(data.path()).unwrap()), data)
}
