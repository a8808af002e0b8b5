//! What the targets share. Each must end with a result or an error: never a panic, a hang or runaway memory.

use std::sync::LazyLock;
use std::time::Duration;

use hanki::{Builder, Compiled, Host, Keyed, Module, Origin};

/// The magic number and the version of a snapshot, then its two lengths.
pub const SNAPSHOT_HEAD: usize = 28;
pub const CHECKSUM: usize = 32;

pub static HOST: LazyLock<Host> = LazyLock::new(|| Host::builder().memory_cache(0).build().expect("a host"));

pub static KEEPER: LazyLock<Compiled> =
    LazyLock::new(|| plugin().compile(Origin::source("keeper.hk", include_str!("keeper.hk"))).expect("it compiles"));

pub static KEEPERS: LazyLock<Keyed> = LazyLock::new(|| plugin().load_keyed(&*KEEPER).expect("it loads"));

/// Tight limits, so that an input that only loops or hoards is soon done with.
pub fn plugin() -> Builder<Module> {
    HOST.plugin().timeout(Duration::from_millis(50)).memory(4 << 20).no_console()
}

/// A snapshot of that index and those contents, which a zero byte parts, with the right lengths and checksum.
pub fn sealed(data: &[u8]) -> Vec<u8> {
    let index = data.iter().position(|&byte| byte == 0).unwrap_or(data.len());
    let (index, contents) = (&data[..index], data.get(index + 1..).unwrap_or_default());
    let lengths = [SNAPSHOT_HEAD + index.len() + contents.len() + CHECKSUM, index.len()]
        .map(|length| (length as u64).to_le_bytes());
    let bytes = [b"\0HANKI\r\n\x01\0\0\0", lengths.as_flattened(), index, contents].concat();
    [&bytes, ring::digest::digest(&ring::digest::SHA256, &bytes).as_ref()].concat()
}
