//! Reaching NATS, and making sure that it will keep what it is given.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_nats::jetstream::ErrorCode;
use async_nats::jetstream::stream::{Config, DiscardPolicy, PersistenceMode, RetentionPolicy, StorageType};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, ServerAddr, ServerError};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::cells::Cells;
use super::ownership::LEASE;
use super::stream::{ATTEMPT, Failure, Stream, api};
use crate::storage::{NOTHING, Receipt, StorageError};

const OLDEST: (i64, i64, i64) = (2, 9, 10);
/// The oldest that is known to sync when asked to, and to refuse a write over an account's limit before it is made.
const ADVISED: (i64, i64, i64) = (2, 10, 27);
const LEAST_PAYLOAD: usize = 64 << 10;
/// For how long a second write at one sequence number is turned away by its id.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(120);
const WAIT: Duration = ATTEMPT.saturating_mul(2);

/// Where a service's NATS is, and how to get in.
#[derive(Clone)]
pub struct Options {
    /// One or more, with commas between. Each is `nats://` or `tls://`, and may have `USER:PASSWORD@` or `TOKEN@`.
    pub urls: String,
    /// Begins the name of each stream and subject. Servers with the same one are one service.
    pub name: String,
    /// For streams that are made now. Unless it is set, 3 in a cluster, and 1 on a lone node.
    pub replicas: Option<usize>,
    /// In place of any in a URL.
    pub password: Option<String>,
    pub token: Option<String>,
    /// A `.creds` file, with a JWT and its seed.
    pub credentials: Option<PathBuf>,
    /// A file with an NKey's seed.
    pub nkey: Option<PathBuf>,
    /// Certificates to trust, in place of the system's.
    pub authority: Option<PathBuf>,
    /// This server's certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Options(String),
    #[error("NATS cannot be reached: {0}")]
    Unreachable(String),
    #[error("NATS did not let this server in: {0}")]
    Refused(String),
    #[error("NATS is not set up as Hanki needs: {0}")]
    Unfit(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

pub struct Streams {
    pub leases: Cells,
    pub records: Cells,
    pub data: Cells,
    pub receipts: Cells,
}

impl Options {
    pub fn new(urls: impl Into<String>) -> Self {
        Self {
            urls: urls.into(),
            name: "hanki".into(),
            replicas: None,
            password: None,
            token: None,
            credentials: None,
            nkey: None,
            authority: None,
            identity: None,
        }
    }
}

impl StartError {
    /// Whether NATS may only be down, or still choosing its leaders.
    pub fn may_pass(&self) -> bool {
        use StorageError::{Conflict, Unavailable, Unknown};
        matches!(self, Self::Unreachable(_) | Self::Storage(Conflict | Unavailable(_) | Unknown(_)))
    }
}

impl From<Failure> for StartError {
    fn from(failure: Failure) -> Self {
        if failure.is(&[ErrorCode::JETSTREAM_NOT_ENABLED, ErrorCode::JETSTREAM_NOT_ENABLED_FOR_ACCOUNT]) {
            Self::Unfit(failure.to_string())
        } else if failure.is(&[ErrorCode::CLUSTER_NO_PEERS, ErrorCode::INSUFFICIENT_RESOURCES]) {
            Self::Unreachable(format!("too few of its nodes are up, or have room, for the replicas. {failure}"))
        } else if failure.may_pass() {
            Self::Unreachable(failure.to_string())
        } else {
            Self::Unfit(failure.to_string())
        }
    }
}

pub async fn open(options: &Options) -> Result<Streams, StartError> {
    let name = &options.name;
    if !(1..=32).contains(&name.len()) || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-') {
        return Err(StartError::Options(format!("the service's name, {name:?}, is not 1 to 32 letters, digits and -")));
    }
    let denial = Arc::new(OnceLock::new());
    let streams = prepare(connect(options, denial.clone()).await?, options).await;
    denial.get().map_or(streams, |denial: &String| Err(StartError::Refused(denial.clone())))
}

async fn prepare(client: Client, options: &Options) -> Result<Streams, StartError> {
    let name = &options.name;
    // NATS drops what it does not permit, and says so only to the connection. These have it say so now.
    let probe = format!("{name}.probe");
    let _ = (client.publish(probe.clone(), Bytes::new()).await, client.subscribe(probe).await);
    check_server(&client).await?;
    let is_cluster = client.server_info().cluster.is_some();
    let wanted = |stream: &Stream, replicas, max_age: Duration| Config {
        name: stream.name.clone(),
        subjects: vec![stream.subject(">")],
        max_messages_per_subject: 1,
        discard: DiscardPolicy::New,
        storage: StorageType::File,
        num_replicas: replicas,
        max_age,
        duplicate_window: if max_age.is_zero() { DUPLICATE_WINDOW } else { DUPLICATE_WINDOW.min(max_age) },
        ..Config::default()
    };
    let [leases, records, data, receipts] =
        ["leases", "records", "data", "receipts"].map(|kind| Cells::new(Stream::new(client.clone(), name, kind)));

    let replicas = options.replicas.unwrap_or(if is_cluster { 3 } else { 1 });
    // The records' stream is made first, so if another is there without it, it has been lost.
    let has_data = match api::<Value>(&client, &format!("STREAM.INFO.{}", data.name), &Value::Null, WAIT).await {
        Err(failure) if failure.is(&[ErrorCode::STREAM_NOT_FOUND]) => false,
        other => other.map(|_| true)?,
    };
    let replicas = ensure(&records, wanted(&records, replicas, Duration::ZERO), !has_data).await?;
    let is_new = records.value("format").await?.1.is_none();
    ensure(&data, wanted(&data, replicas, Duration::ZERO), is_new).await?;
    ensure(&receipts, wanted(&receipts, replicas, Receipt::LIFETIME), is_new).await?;
    ensure(&leases, wanted(&leases, replicas, LEASE), true).await?;
    if is_new {
        match records.set("format", NOTHING, Vec::new(), Some(Bytes::new())).await {
            Ok(_) | Err(StorageError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let version = client.server_info().version;
    if !is_at_least(&client, ADVISED) {
        tracing::warn!(version, "this NATS may acknowledge a write that is not on disk; use 2.10.27 or later");
    }
    if replicas < 3 {
        tracing::warn!(replicas, "with fewer than 3 replicas, the service stops when a NATS node does");
    }
    tracing::info!(version, replicas, service = name, "connected to NATS");
    Ok(Streams { leases, records, data, receipts })
}

/// `denial` is given the first refusal of a subject.
async fn connect(options: &Options, denial: Arc<OnceLock<String>>) -> Result<Client, StartError> {
    let addresses: Result<Vec<ServerAddr>, _> = options.urls.split(',').map(|url| url.trim().parse()).collect();
    let addresses = addresses.map_err(|error| StartError::Options(error.to_string()))?;
    if addresses.iter().any(|address| address.host().is_empty()) {
        return Err(StartError::Options("a NATS URL has no host".into()));
    }
    let mut with = ConnectOptions::new()
        .name(format!("{} server", options.name))
        // A node that hangs is left after three pings.
        .ping_interval(ATTEMPT)
        .connection_timeout(WAIT)
        .event_callback(move |event| {
            if let Event::ServerError(ServerError::Other(why)) = event
                && why.to_lowercase().starts_with("permissions violation")
            {
                denial.get_or_init(|| why);
            }
            std::future::ready(())
        })
        .reconnect_delay_callback(|attempts| Duration::from_millis(50 * attempts.saturating_sub(1).min(5) as u64));

    // The client takes nothing from a URL but the host.
    let text = |encoded| percent_decode_str(encoded).decode_utf8_lossy().into_owned();
    let in_url = addresses.iter().find_map(|it| Some((text(it.username()?), it.password().map(text))));
    match in_url.map(|(user, password)| (user, options.password.clone().or(password))) {
        Some((user, Some(password))) => with = with.user_and_password(user, password),
        Some((token, None)) => with = with.token(token),
        None if options.password.is_some() => {
            return Err(StartError::Options("there is a password for NATS, but its URL has no USER@".into()));
        }
        None => {}
    }
    if let Some(token) = &options.token {
        with = with.token(token.clone());
    }
    let unreadable = |path: &PathBuf, error| StartError::Options(format!("cannot read {}: {error}", path.display()));
    let read = |path| std::fs::read_to_string(path).map_err(|error| unreadable(path, error));
    if let Some(path) = &options.credentials {
        with = with.credentials(&read(path)?).map_err(|error| unreadable(path, error))?;
    }
    if let Some(path) = &options.nkey {
        let seed = read(path)?.trim_start_matches('\u{feff}').trim().to_owned();
        if !seed.starts_with('S') {
            return Err(StartError::Options(format!("{} holds no NKey's seed, which starts with S", path.display())));
        }
        with = with.nkey(seed);
    }
    // The client reads these again for each connection, so they can be renewed in place.
    let pem = |path, kind: &str| {
        let why = match read(path)? {
            text if text.starts_with("\u{feff}-----") => "starts with a byte order mark; save it without one".into(),
            text if !text.contains(&format!("{kind}-----")) => format!("holds no {kind} in PEM"),
            _ => return Ok(()),
        };
        Err(StartError::Options(format!("{} {why}", path.display())))
    };
    if let Some(path) = &options.authority {
        pem(path, "CERTIFICATE")?;
        with = with.add_root_certificates(path.clone());
    }
    if let Some((certificate, key)) = &options.identity {
        pem(certificate, "CERTIFICATE").and(pem(key, "PRIVATE KEY"))?;
        with = with.add_client_certificate(certificate.clone(), key.clone());
    }
    with.connect(addresses).await.map_err(|error| match error.kind() {
        ConnectErrorKind::Dns | ConnectErrorKind::TimedOut | ConnectErrorKind::Io if !is_about_tls(&error) => {
            StartError::Unreachable(error.to_string())
        }
        // The client has no kind of error for either.
        _ if error.to_string().contains("invalid peer certificate") => {
            StartError::Options(format!("NATS's certificate is not trusted; see --nats-ca: {error}"))
        }
        _ if error.to_string().contains("does not offer it") => StartError::Unfit("it does not offer TLS".into()),
        _ => StartError::Refused(error.to_string()),
    })
}

/// The client calls a failed handshake an I/O error, and rustls calls it invalid data.
fn is_about_tls(error: &async_nats::ConnectError) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<std::io::Error>());
    cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::InvalidData)
}

fn is_at_least(client: &Client, (major, minor, patch): (i64, i64, i64)) -> bool {
    client.is_server_compatible(major, minor, patch)
}

async fn check_server(client: &Client) -> Result<(), StartError> {
    let info = client.server_info();
    let unfit = |why: String| Err(StartError::Unfit(why));
    if !is_at_least(client, OLDEST) {
        return unfit(format!("it is version {}, and the oldest that will do is 2.9.10", info.version));
    }
    if info.max_payload < LEAST_PAYLOAD {
        return unfit(format!("max_payload is {}, and has to be at least {LEAST_PAYLOAD}", info.max_payload));
    }
    let account: Value = match api(client, "INFO", &Value::Null, WAIT).await {
        // A node without JetStream may still lead to some that have it.
        Err(Failure::Undelivered(_)) if !info.jetstream && info.cluster.is_none() => {
            return unfit("JetStream is off; start nats-server with -js".into());
        }
        other => other?,
    };
    let tiers = account["tiers"].as_object().into_iter().flat_map(|tiers| tiers.values());
    let is_limited = tiers.chain([&account]).any(|tier| tier["limits"]["max_storage"].as_i64() > Some(0));
    if is_limited && !is_at_least(client, ADVISED) {
        return unfit(format!(
            "the account has a limit on storage, at which version {} drops the message that a write would have \
             replaced; take the limit away, or use 2.10.27 or later",
            info.version
        ));
    }
    Ok(())
}

/// Finds the stream or makes it, and gives how many replicas it has.
async fn ensure(stream: &Stream, wanted: Config, may_be_made: bool) -> Result<usize, StartError> {
    #[derive(Deserialize)]
    struct Info {
        config: Config,
    }
    let name = &stream.name;
    let Info { config } = match api(&stream.client, &format!("STREAM.INFO.{name}"), &Value::Null, WAIT).await {
        Err(failure) if failure.is(&[ErrorCode::STREAM_NOT_FOUND]) && may_be_made => {
            match api(&stream.client, &format!("STREAM.CREATE.{name}"), &json!(wanted), WAIT).await {
                // Another server is making it.
                Err(failure) if failure.is(&[ErrorCode::STREAM_NAME_EXIST]) => Err(Failure::Unanswered),
                other => other,
            }?
        }
        Err(failure) if failure.is(&[ErrorCode::STREAM_NOT_FOUND]) => {
            // A node that has just started may not know of it yet, so this is not the last word.
            let why = format!("the stream {name} is missing, though the service has had it; restore it from a backup");
            return Err(StartError::Unreachable(why));
        }
        other => other?,
    };
    let needs = [
        (config.subjects == wanted.subjects, format!("the subjects {:?}", wanted.subjects)),
        (config.storage == StorageType::File, "file storage".into()),
        (config.retention == RetentionPolicy::Limits, "retention by limits".into()),
        (config.discard == DiscardPolicy::New && !config.discard_new_per_subject, "the discard policy `new`".into()),
        (config.max_messages_per_subject == 1, "a limit of 1 message for each subject".into()),
        (config.max_age == wanted.max_age, format!("a maximum age of {} s", wanted.max_age.as_secs())),
        (
            config.duplicate_window >= wanted.duplicate_window,
            format!("a duplicate window of at least {} s", wanted.duplicate_window.as_secs()),
        ),
        (config.max_message_size <= 0, "no limit of its own on a message's size".into()),
        (config.persist_mode != Some(PersistenceMode::Async), "the default persist mode".into()),
        (
            !(config.no_ack || config.sealed || config.deny_delete || config.deny_purge),
            "acknowledgements, deletes and purges allowed".into(),
        ),
        (
            config.mirror.is_none() && config.sources.is_none() && config.subject_transform.is_none(),
            "no mirror, source or transform".into(),
        ),
    ];
    match needs.into_iter().find(|(is_met, _)| !is_met) {
        Some((_, need)) => Err(StartError::Unfit(format!("the stream {name} has to have {need}"))),
        None => Ok(config.num_replicas),
    }
}
