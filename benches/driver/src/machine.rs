//! What the figures were measured on.

use std::env::consts::{ARCH, OS};

pub fn describe() -> String {
    let processor = proc_field("cpuinfo", "model name").unwrap_or_else(|| "an unknown processor".into());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    format!("{cores} cores of {processor} ({ARCH} {OS})")
}

/// The value in the first `name: value` line of a file under `/proc`.
pub fn proc_field(file: &str, name: &str) -> Option<String> {
    let text = std::fs::read_to_string(format!("/proc/{file}")).ok()?;
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim().into())
}
