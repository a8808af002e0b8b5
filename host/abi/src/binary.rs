//! What anyone who reads a plugin's file has to know before parsing it.

/// The most that a component may hold.
pub const MAX_COMPONENT_BYTES: usize = 64 << 20;

/// Whether a file that starts with these bytes is WebAssembly, and so is not source. Four bytes are enough.
pub fn is_wasm(bytes: &[u8]) -> bool {
    bytes.starts_with(b"\0asm")
}
