//! Durable actors, and hosting of many tenants' plugins.

pub mod peers;
pub mod storage;
