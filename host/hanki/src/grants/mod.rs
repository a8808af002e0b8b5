//! What code may touch. Hanki's own imports and WASI both ask here, on every operation.

mod files;
mod hosts;

use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use hanki_abi::Effects;

pub(crate) use files::{Access, FileError, Files, Follow, Guard, Place};
pub(crate) use hosts::{Hosts, parse_host};

use crate::Host;

#[derive(Clone, Default)]
pub(crate) struct Authority {
    pub files: Files,
    pub hosts: Hosts,
    variables: Vec<String>,
    has_every_variable: bool,
}

/// All that a plugin may touch, for [`Module::reload_with`](crate::Module::reload_with). Each method is as
/// [`Builder`](crate::Builder)'s of the same name.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Grants {
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) net: Vec<String>,
    pub(crate) env: Vec<String>,
    pub(crate) home: Option<PathBuf>,
    pub(crate) guard: Option<Guard>,
}

impl Grants {
    /// Nothing at all.
    pub fn new() -> Grants {
        Grants::default()
    }

    /// Says why, if one of them cannot be granted.
    pub fn check(&self, host: &Host) -> Result<(), String> {
        Authority::whole().narrowed(self, host).map(drop)
    }

    pub fn allow_read(mut self, path: impl Into<PathBuf>) -> Grants {
        self.read.push(path.into());
        self
    }

    pub fn allow_write(mut self, path: impl Into<PathBuf>) -> Grants {
        self.write.push(path.into());
        self
    }

    pub fn home(mut self, directory: impl Into<PathBuf>) -> Grants {
        let directory = directory.into();
        self.home = Some(directory.clone());
        self.allow_write(directory)
    }

    pub fn guard_files(self, allows: impl Fn(bool) -> bool + Send + Sync + 'static) -> Grants {
        Grants { guard: Some(Guard(Arc::new(allows))), ..self }
    }

    pub fn allow_net(mut self, host: impl Into<String>) -> Grants {
        self.net.push(host.into());
        self
    }

    pub fn allow_env(mut self, name: impl Into<String>) -> Grants {
        self.env.push(name.into());
        self
    }
}

impl Authority {
    /// All that the process itself may do.
    pub fn whole() -> &'static Arc<Authority> {
        static WHOLE: LazyLock<Arc<Authority>> = LazyLock::new(|| {
            Arc::new(Authority {
                files: Files::everything().clone(),
                hosts: Hosts::everything(),
                variables: Vec::new(),
                has_every_variable: true,
            })
        });
        &WHOLE
    }

    /// Exactly what is requested, or why some of it cannot be had from this.
    pub fn narrowed(&self, requested: &Grants, host: &Host) -> Result<Authority, String> {
        if let Some(name) = requested.env.iter().find(|name| name.is_empty() || name.contains(['=', ',', '\0'])) {
            return Err(format!("cannot grant the variable {name:?}: give one name, with no value"));
        }
        if let Some(name) = requested.env.iter().find(|name| !self.has_variable(name)) {
            return Err(format!("cannot grant the variable {name}: its loader lacks --allow-env {name}"));
        }
        let mut files =
            self.files.narrowed(&requested.read, &requested.write, host)?.at_home(requested.home.as_deref())?;
        files.guard = requested.guard.clone().or(files.guard);
        Ok(Authority {
            files,
            hosts: self.hosts.narrowed(&requested.net)?,
            variables: requested.env.clone(),
            has_every_variable: false,
        })
    }

    /// As much of what is requested as can be had from this.
    pub fn cut_down(&self, requested: &Grants, host: &Host) -> Authority {
        let mut kept = requested.clone();
        let has = |path: &PathBuf, access| self.files.locate(path, access, Follow::Yes).is_ok();
        kept.read.extend(kept.write.extract_if(.., |path| !has(path, Access::Write)));
        kept.read.retain(|path| self.files.narrowed(std::slice::from_ref(path), &[], host).is_ok());
        kept.net.retain(|name| self.hosts.narrowed(std::slice::from_ref(name)).is_ok());
        kept.env.retain(|name| self.has_variable(name));
        self.narrowed(&kept, host).unwrap_or_default()
    }

    /// Whether this has all that the other has.
    pub fn covers(&self, other: &Authority) -> bool {
        self.files.covers(&other.files)
            && self.hosts.covers_all(&other.hosts)
            && other.variables.iter().all(|name| self.has_variable(name))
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
