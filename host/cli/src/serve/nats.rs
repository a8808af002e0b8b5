//! The options that make a server one of several.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use hanki_server::nats::{self, Options};

use super::Data;

#[derive(Args)]
#[command(next_help_heading = "On several machines")]
pub struct Nats {
    /// The NATS nodes whose JetStream holds the service, with commas between. A password or a token may be in the URL,
    /// or in HANKI_NATS_PASSWORD or HANKI_NATS_TOKEN
    #[arg(long, value_name = "URL")]
    nats: Option<String>,
    /// The service's name, which begins those of its streams and subjects [default: hanki]
    #[arg(long, value_name = "NAME", requires = "nats")]
    nats_name: Option<String>,
    /// How many copies a new service keeps [default: 3, or 1 on a lone node]
    #[arg(long, value_name = "N", requires = "nats", value_parser = clap::value_parser!(u8).range(1..=5))]
    nats_replicas: Option<u8>,
    /// A NATS credentials file
    #[arg(long, value_name = "FILE", requires = "nats")]
    nats_creds: Option<PathBuf>,
    /// A file with an NKey's seed
    #[arg(long, value_name = "FILE", requires = "nats", conflicts_with = "nats_creds")]
    nats_nkey: Option<PathBuf>,
    /// Require TLS, and trust these certificates in place of the system's
    #[arg(long, value_name = "FILE", requires = "nats")]
    nats_ca: Option<PathBuf>,
    /// A certificate to show to NATS
    #[arg(long, value_name = "FILE", requires_all = ["nats", "nats_key"])]
    nats_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
}

#[derive(Args)]
#[command(mut_arg("nats", |nats| nats.required(true)))]
pub struct Import {
    #[command(flatten)]
    data: Data,
    #[command(flatten)]
    nats: Nats,
}

impl Nats {
    /// `None` for a server on its own.
    pub fn options(self) -> Option<Options> {
        let defaults = Options::new(self.nats?);
        let secret = |name| {
            Some(std::env::var(name).ok()?.trim_end_matches(['\r', '\n']).to_owned()).filter(|text| !text.is_empty())
        };
        Some(Options {
            name: self.nats_name.unwrap_or(defaults.name),
            replicas: self.nats_replicas.map(usize::from),
            password: secret("HANKI_NATS_PASSWORD"),
            token: secret("HANKI_NATS_TOKEN"),
            credentials: self.nats_creds,
            nkey: self.nats_nkey,
            authority: self.nats_ca,
            identity: self.nats_cert.zip(self.nats_key),
            urls: defaults.urls,
        })
    }
}

impl Import {
    pub fn run(self) -> Result<()> {
        let options = self.nats.options().context("say where to, with --nats")?;
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
        runtime.block_on(nats::import(&self.data.path, &options)).context("cannot import")?;
        crate::complain(format_args!("imported {}", self.data.path.display()));
        Ok(())
    }
}
