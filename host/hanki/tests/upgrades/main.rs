//! Actors through faults and reloads. `HANKI_SOAK=1`, which `just soak` sets, makes the runs long.

mod churn;
mod full;
mod model;
mod process;
mod soak;
mod watch;

use hanki::{Host, Origin};

fn host() -> Host {
    Host::builder().check_leaks(true).build().unwrap()
}

fn source(text: impl Into<String>) -> Origin {
    Origin::source("plugin.hk", text)
}

fn scale(quick: u64, long: u64) -> u64 {
    if std::env::var_os("HANKI_SOAK").is_some() { long } else { quick }
}
