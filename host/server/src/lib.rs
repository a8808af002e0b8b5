//! Durable actors, and hosting of many tenants' plugins.
