//! A server's life in a cluster, from waiting for NATS to leaving; and bringing a single server's data in.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep, timeout};

use super::{JetStream, Member, Options, StartError};
use crate::storage::{Digest, Sqlite, Storage, StorageError, copy};
use crate::{Code, Config, Service, admin_token, directory, hash_token, http};

const RETRY: Duration = Duration::from_millis(250);
/// Connections wait this long for a start that goes well, before they are turned away.
const USUAL_START: Duration = Duration::from_secs(1);
const LONGEST_REFUSAL: Duration = Duration::from_secs(5);
const COMPLAIN_EVERY: Duration = Duration::from_secs(10);
/// Long enough for NATS to elect its leaders.
const IMPORT_WAITS: Duration = Duration::from_secs(15);

/// Joins the service, calls `is_ready`, and answers requests until `stop` is ready. It then drains, and leaves.
///
/// For as long as NATS cannot be reached it answers 503 and keeps trying. If `config` has no admin, the service's own
/// token is used, which the first server makes.
pub async fn serve(
    config: Config,
    options: &Options,
    listener: TcpListener,
    is_ready: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> Result<(), StartError> {
    if Sqlite::exists(&config.data) {
        let data = config.data.display();
        tracing::warn!(%data, "a single server's store is here; its tenants are served only after `hanki import`");
    }
    let mut stop = std::pin::pin!(stop);
    let (service, member) = tokio::select! {
        started = patiently(None, || start(config.clone(), options)) => started?,
        never = refuse(&listener) => match never {},
        () = &mut stop => return Ok(()),
    };
    is_ready();
    let drained = async {
        stop.await;
        member.drain().await;
    };
    http::serve(service, listener, drained).await;
    member.leave().await;
    Ok(())
}

/// Copies the store of a single server that has stopped into the service, which may be running.
pub async fn import(data: &Path, options: &Options) -> Result<(), StartError> {
    if !Sqlite::exists(data) {
        return Err(StartError::Options(format!("{} holds no server's store", data.display())));
    }
    let from = Sqlite::open(data)?;
    let to = patiently(Some(IMPORT_WAITS), || JetStream::open(options)).await?;
    let copied = copy(&from, &*to).await;
    to.flush().await;
    if copied == Err(StorageError::Conflict) {
        for (name, record) in from.tenants().await? {
            if to.tenant(&name).await?.is_some_and(|there| there.bytes != record.bytes) {
                return Err(StartError::Options(format!("the service has a tenant `{name}` already, which differs")));
            }
        }
    }
    copied?;
    if data.join(directory::ADMIN_TOKEN).exists() {
        to.offer_admin(hash_token(admin_token(data)?.as_bytes())).await?;
    }
    // Within a lease, each running server has read the tenants or has stopped serving.
    sleep(super::ownership::LEASE).await;
    Ok(())
}

async fn patiently<T, F>(at_most: Option<Duration>, attempt: impl Fn() -> F) -> Result<T, StartError>
where
    F: Future<Output = Result<T, StartError>>,
{
    let (began, mut next_complaint) = (Instant::now(), Instant::now());
    loop {
        match attempt().await {
            Err(error) if error.may_pass() && at_most.is_none_or(|most| began.elapsed() < most) => {
                if Instant::now() >= next_complaint {
                    tracing::warn!(%error, "waiting for NATS");
                    next_complaint = Instant::now() + COMPLAIN_EVERY;
                }
            }
            outcome => return outcome,
        }
        sleep(RETRY).await;
    }
}

async fn start(mut config: Config, options: &Options) -> Result<(Service, Arc<Member>), StartError> {
    let store = JetStream::open(options).await?;
    if config.admin.is_none() {
        config.admin = Some(shared_admin(&store, &config.data).await?);
    }
    let unusable =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot use {}: {error}", config.data.display()));
    let member = Member::new(store.clone(), crate::volume::find_or_make(&config.data).map_err(unusable)?).await?;
    let service = Service::start(config, store, Some(member.clone())).await;
    let service = service.map_err(|error| error.downcast().map_or_else(StartError::Io, StartError::Storage))?;
    member.join(service.local()).await?;
    Ok((service, member))
}

async fn shared_admin(store: &JetStream, data: &Path) -> Result<Digest, StartError> {
    if let Some(hash) = store.admin().await? {
        return Ok(hash);
    }
    // The file comes first, so that there is never a hash whose token nobody has.
    let file = data.join(directory::ADMIN_TOKEN);
    let (was_there, made) = (file.exists(), directory::make(data).and_then(|()| admin_token(data)));
    let token =
        made.map_err(|error| io::Error::new(error.kind(), format!("cannot keep the admin's token: {error}")))?;
    let kept = store.offer_admin(hash_token(token.as_bytes())).await?;
    if kept != hash_token(token.as_bytes()) && !was_there {
        tracing::info!("another server made the admin's token first, and has it");
        std::fs::remove_file(file)?;
    }
    Ok(kept)
}

async fn refuse(listener: &TcpListener) -> Infallible {
    sleep(USUAL_START).await;
    let refusal = || async { Code::Unavailable.because("this server is waiting for NATS") };
    let routes = TowerToHyperService::new(axum::Router::new().fallback(refusal));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.keep_alive(false);
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(RETRY).await;
            continue;
        };
        tokio::spawn(timeout(LONGEST_REFUSAL, http.serve_connection(TokioIo::new(stream), routes.clone())));
    }
}
