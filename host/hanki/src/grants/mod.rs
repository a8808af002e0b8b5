//! What code may touch. Hanki's own imports and WASI both ask here, on every operation.

mod files;
mod hosts;

use std::path::PathBuf;
use std::sync::LazyLock;

use hanki_abi::Effects;

pub(crate) use files::{Access, FileError, Files, Follow, Place};
pub(crate) use hosts::{Hosts, parse_host};

use crate::Host;

#[derive(Clone, Default)]
pub(crate) struct Authority {
    pub files: Files,
    pub hosts: Hosts,
    variables: Vec<String>,
    has_every_variable: bool,
}

/// Grants as someone wrote them.
#[derive(Clone, Default)]
pub(crate) struct Requested {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub net: Vec<String>,
    pub env: Vec<String>,
}

impl Authority {
    /// All that the process itself may do.
    pub fn whole() -> &'static Authority {
        static WHOLE: LazyLock<Authority> = LazyLock::new(|| Authority {
            files: Files::everything().clone(),
            hosts: Hosts::everything(),
            variables: Vec::new(),
            has_every_variable: true,
        });
        &WHOLE
    }

    /// Exactly what is requested, or why some of it cannot be had from this.
    pub fn narrowed(&self, requested: &Requested, host: &Host) -> Result<Authority, String> {
        if let Some(name) = requested.env.iter().find(|name| name.is_empty() || name.contains(['=', ',', '\0'])) {
            return Err(format!("cannot grant the variable {name:?}: give one name, with no value"));
        }
        if let Some(name) = requested.env.iter().find(|name| !self.has_variable(name)) {
            return Err(format!("cannot grant the variable {name}: its loader lacks --allow-env {name}"));
        }
        Ok(Authority {
            files: self.files.narrowed(&requested.read, &requested.write, host)?,
            hosts: self.hosts.narrowed(&requested.net)?,
            variables: requested.env.clone(),
            has_every_variable: false,
        })
    }

    /// The part that code with these effects has a use for.
    pub fn for_effects(&self, effects: Effects) -> Authority {
        Authority {
            files: if effects.fs { self.files.clone() } else { Files::default() },
            hosts: if effects.net { self.hosts.clone() } else { Hosts::default() },
            variables: if effects.io { self.variables.clone() } else { Vec::new() },
            has_every_variable: false,
        }
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        self.has_variable(name).then(|| std::env::var(name).ok()).flatten()
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let all = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        all.filter(|(name, _)| self.has_variable(name)).collect()
    }

    fn has_variable(&self, name: &str) -> bool {
        self.has_every_variable || self.variables.iter().any(|granted| granted == name)
    }
}
