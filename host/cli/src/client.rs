//! `hanki tenant`, `hanki deploy` and `hanki call --server`.

mod connection;

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use hanki::Value;
use hanki::compiler::Purpose;
use ureq::http::Method;

use crate::Status;
use crate::call::{parse_arguments, print};
use crate::options::Libraries;
use crate::serve::{ADMIN_TOKEN, Data, given_admin_token};
use connection::{Connection, accepted, variable};

/// One byte more than a server takes.
const LARGEST: u64 = hanki::abi::MAX_COMPONENT_BYTES as u64 + 1;

#[derive(Args)]
#[command(after_help = "The admin's token is $HANKI_ADMIN_TOKEN, or else the one in the data directory.")]
pub struct Tenants {
    #[command(subcommand)]
    action: Action,
    /// The server [default: $HANKI_SERVER, or else 127.0.0.1:7878]
    #[arg(long, value_name = "URL", global = true)]
    server: Option<String>,
    #[command(flatten)]
    data: Data,
}

#[derive(Subcommand)]
enum Action {
    /// Make a tenant, and print its token
    Add {
        /// Letters, digits, `-`, `_` and `.`
        name: String,
        /// Its limits and grants, as {"limits": {…}, "grants": {…}}
        #[arg(value_name = "JSON", default_value = "{}")]
        terms: String,
    },
    /// Replace all of a tenant's limits and grants
    Set {
        /// The tenant
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
        /// As {"limits": {…}, "grants": {…}}; what is left out has its default
        #[arg(value_name = "JSON")]
        terms: String,
    },
    /// Print a tenant's limits, grants and plugins
    Show {
        /// The tenant
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
    },
    /// Replace a tenant's token, and print the new one
    Token {
        /// The tenant
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
    },
    /// Delete a tenant with its plugins, actors and files
    Delete {
        /// The tenant
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        name: String,
    },
    /// Print each tenant's name
    List,
}

#[derive(Args)]
#[command(after_help = "The token is $HANKI_TOKEN.")]
pub struct Deploy {
    #[command(flatten)]
    libraries: Libraries,
    /// A .hk file, or a component from any language
    file: PathBuf,
    /// The plugin's name [default: FILE without its ending]
    #[arg(long)]
    name: Option<String>,
    /// The server [default: $HANKI_SERVER, or else 127.0.0.1:7878]
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    /// The tenant, if the token is the admin's
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "On a server")]
pub struct Remote {
    /// Call the plugin that FILE names on this server, with the token in $HANKI_TOKEN
    #[arg(long, value_name = "URL", conflicts_with_all = [
        "allow_read", "allow_write", "allow_net", "allow_env", "timeout", "memory", "disk", "instances", "connections",
        "lib-path", "files",
    ])]
    pub server: Option<String>,
    /// Call a handler of the actor with this key
    #[arg(long, requires = "server")]
    key: Option<String>,
    /// Run it once, however often the command is repeated with this text
    #[arg(long, value_name = "TEXT", requires = "server")]
    idempotency_key: Option<String>,
    /// The tenant, if the token is the admin's
    #[arg(long, value_name = "NAME", requires = "server")]
    tenant: Option<String>,
}

impl Tenants {
    pub fn run(self) -> Result<Status> {
        let kept = self.data.path.join("admin-token");
        let missing =
            || format!("set {ADMIN_TOKEN}, or name the server's directory with --data: cannot read {}", kept.display());
        let token = given_admin_token()?.map_or_else(|| std::fs::read_to_string(&kept).with_context(missing), Ok)?;
        let server = Connection::new(self.server.as_deref(), token.trim().into());
        let show = |name| server.ask(Method::GET, &["tenants", name], b"", None);
        let text = |value: &Value| hanki::printable(value.as_str().unwrap_or_default()).into_owned();
        match &self.action {
            Action::Add { name, terms } => {
                let found = show(name)?;
                if found["error"] != "NotFound" {
                    accepted(found)?;
                    bail!("the tenant `{name}` is there already; `hanki tenant token {name}` gives it a new token");
                }
                print(&text(&server.demand(Method::PUT, &["tenants", name], terms.as_bytes())?["token"]))?;
            }
            Action::Set { name, terms } => {
                accepted(show(name)?)?;
                server.demand(Method::PUT, &["tenants", name], terms.as_bytes())?;
            }
            Action::Show { name } => print(&format!("{:#}", accepted(show(name)?)?))?,
            Action::Token { name } => {
                print(&text(&server.demand(Method::POST, &["tenants", name, "token"], b"")?["token"]))?
            }
            Action::Delete { name } => _ = server.demand(Method::DELETE, &["tenants", name], b"")?,
            Action::List => {
                let answer = server.demand(Method::GET, &["tenants"], b"")?;
                answer["tenants"].as_array().into_iter().flatten().try_for_each(|name| print(&text(name)))?;
            }
        }
        Ok(Status::Success)
    }
}

impl Deploy {
    pub fn run(self) -> Result<Status> {
        let (file, mut code) = (&self.file, Vec::new());
        let read = std::fs::File::open(file).and_then(|file| file.take(LARGEST).read_to_end(&mut code));
        read.with_context(|| format!("cannot read {}", file.display()))?;
        // The server takes one file, and a source may use others.
        if !hanki::abi::is_wasm(&code) {
            let checked = crate::source::checked(&self.libraries, file, Purpose::Module)?;
            crate::source::show(checked.warnings());
            code = crate::progress::compiling(file).in_scope(|| hanki_server::component_of(&checked))?;
        }
        let name = self.name.unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into());
        let (server, tenant) = as_tenant(self.server.as_deref(), self.tenant)?;
        let upload = || server.demand(Method::PUT, &["tenants", &tenant, "plugins", &name], &code);
        let answer = crate::progress::compiling(file).in_scope(upload)?;
        print(&format!("{name} is at version {}", answer["version"])).map(|()| Status::Success)
    }
}

impl Remote {
    pub fn call(self, plugin: &std::path::Path, name: &str, arguments: &[String]) -> Result<Status> {
        ensure!(name != "-", "`-` for the name does not go with --server");
        let body = serde_json::to_vec(&parse_arguments(plugin, name, arguments)?)?;
        let ((server, tenant), plugin) = (as_tenant(self.server.as_deref(), self.tenant)?, plugin.to_string_lossy());
        let mut path = vec!["tenants", &tenant, "plugins", &plugin];
        path.extend(self.key.as_deref().map_or(vec!["call", name], |key| vec!["actors", key, name]));
        let answer = server.ask(Method::POST, &path, &body, self.idempotency_key.as_deref())?;
        if let Some(thrown) = answer.get("thrown") {
            Ok(Status::of_throw(&thrown.to_string()))
        } else if let Some(fault) = answer["fault"].as_str() {
            Ok(Status::of_fault(fault))
        } else {
            print(&accepted(answer)?["ok"].to_string()).map(|()| Status::Success)
        }
    }
}

/// Tokens are never flags, which other users of the machine could read.
fn as_tenant(server: Option<&str>, tenant: Option<String>) -> Result<(Connection, String)> {
    let token =
        variable("HANKI_TOKEN").context("set HANKI_TOKEN to the tenant's token, which `hanki tenant add` prints")?;
    let server = Connection::new(server, token);
    let tenant = match tenant {
        Some(tenant) => tenant,
        None => {
            let answer = server.demand(Method::GET, &["whoami"], b"")?;
            answer["tenant"].as_str().context("the token is the admin's, so name a tenant with --tenant")?.into()
        }
    };
    Ok((server, tenant))
}
