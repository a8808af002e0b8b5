//! Tests that need `nats-server`, on the PATH or named by `NATS_SERVER`. `.ci/cluster` runs them; `cargo test` does not.

mod faults;
mod files;
mod fixture;
mod history;
mod measure;
mod nats;
mod servers;
mod service;
mod startup;
mod store;

// The suites that SQLite passes too.
#[path = "../server/harness.rs"]
#[allow(dead_code, reason = "some of it is for the tests of a server on its own")]
mod harness;
#[path = "../../../server/tests/server/storage.rs"]
mod storage;
#[path = "../server/suite/mod.rs"]
mod suite;

use std::sync::Arc;

use hanki_server::nats::Options;
use hanki_server::storage::Storage;

async fn fresh() -> (Arc<dyn Storage>, nats::Nats) {
    let nats = nats::Nats::start(3);
    (nats::open(&Options::new(nats.urls())).await, nats)
}

mod back_end {
    use crate::nats::Nats;

    pub struct BackEnd(Nats);

    impl BackEnd {
        pub fn new() -> BackEnd {
            BackEnd(Nats::start(1))
        }

        pub fn flags(&self) -> Vec<String> {
            vec!["--nats".into(), self.0.urls()]
        }
    }
}
