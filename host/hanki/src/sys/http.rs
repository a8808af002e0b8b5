//! HTTP and HTTPS, over connections that [`dial`] has checked.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};
use url::{Host, Position, Url};
use wasmtime_wasi_http::DEFAULT_FORBIDDEN_HEADERS;
use wasmtime_wasi_http::io::TokioIo;

use super::net::{NetFailure, dial, host_of};
use super::wit::net as wit;
use crate::module::Buffer;
use crate::owner::Owner;
use crate::text::excerpt;

const MOST_REDIRECTS: usize = 10;
const LONGEST_URL: usize = 64 << 10;
/// In a request, and in a reply.
const MOST_HEADERS: usize = 1000;
/// The only headers that follow a redirect to another origin. Any other might be a credential.
const HARMLESS: [HeaderName; 6] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::RANGE,
    header::USER_AGENT,
];

/// Moves a connection's bytes. The response's body comes only while this is polled, and dropping it hangs up.
pub(crate) type Driver = Pin<Box<dyn Future<Output = ()> + Send>>;

trait Transport: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Transport for T {}

/// Sends one request, whose URI is absolute, on a connection of its own. It follows no redirect.
pub(crate) async fn send<B>(owner: &Owner, mut request: Request<B>) -> Result<(Response<Incoming>, Driver), NetFailure>
where
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + Unpin + 'static,
{
    let uri = request.uri().clone();
    let (host, is_secure) = (host_of(uri.host().unwrap_or_default())?, uri.scheme_str() == Some("https"));
    if request.method() == Method::CONNECT {
        return Err(NetFailure::Denied("CONNECT would open a tunnel to a host that was not checked".into()));
    }
    let stream = dial(owner, &host, uri.port_u16().unwrap_or(if is_secure { 443 } else { 80 })).await?;
    let transport: Box<dyn Transport> = if is_secure {
        let name = match &host {
            Host::Domain(name) => ServerName::try_from(name.clone()).map_err(failed)?,
            Host::Ipv4(address) => (*address).into(),
            Host::Ipv6(address) => (*address).into(),
        };
        Box::new(
            connector(owner)
                .await?
                .connect(name, stream)
                .await
                .map_err(|error| NetFailure::Tls(host.to_string(), error))?,
        )
    } else {
        Box::new(stream)
    };
    // The server is told the very host that was checked.
    let authority = uri.port().map_or_else(|| host.to_string(), |port| format!("{host}:{port}"));
    request.headers_mut().insert(header::HOST, authority.try_into().map_err(failed)?);
    *request.uri_mut() = uri.path_and_query().map_or_else(Uri::default, |path| path.clone().into());
    let mut client = hyper::client::conn::http1::Builder::new();
    let (mut sender, connection) =
        client.max_headers(MOST_HEADERS).handshake(TokioIo::new(transport)).await.map_err(failed)?;
    let mut driver: Driver = Box::pin(async move {
        // Its errors reach the response or its body too.
        let _ = connection.await;
    });
    let response = driving(&mut driver, sender.send_request(request)).await.map_err(failed)?;
    Ok((response, driver))
}

/// `hanki:sys/net.fetch`: follows redirects, and reads the whole body.
pub(super) async fn fetch(
    owner: &Owner,
    request: wit::Request,
    mut buffer: Buffer,
) -> Result<wit::Response, NetFailure> {
    let mut url = parse_url(None, &request.url)?;
    let mut method = Method::try_from(&*request.method).map_err(|_| invalid("method", &request.method))?;
    let (mut headers, mut body) = (parse_headers(&request.headers)?, Bytes::from(request.body));
    for _ in 0..=MOST_REDIRECTS {
        if !url.username().is_empty() || url.password().is_some() {
            headers.entry(header::AUTHORIZATION).or_insert(basic_credentials(&url)?);
        }
        let mut outgoing = Request::new(Full::new(body.clone()));
        let target = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        (*outgoing.method_mut(), *outgoing.uri_mut(), *outgoing.headers_mut()) =
            (method.clone(), target.parse().map_err(failed)?, headers.clone());
        if body.is_empty() && [Method::POST, Method::PUT, Method::PATCH].contains(&method) {
            outgoing.headers_mut().insert(header::CONTENT_LENGTH, 0.into());
        }
        let (response, mut driver) = send(owner, outgoing).await?;
        let status = response.status();
        let is_redirect = matches!(status.as_u16(), 301..=303 | 307 | 308);
        let Some(location) = response.headers().get(header::LOCATION).filter(|_| is_redirect) else {
            return driving(&mut driver, collect(response, &mut buffer)).await;
        };
        let next = parse_url(Some(&url), &String::from_utf8_lossy(location.as_bytes()))?;
        if next.origin() != url.origin() {
            headers = headers
                .iter()
                .filter(|(name, _)| HARMLESS.contains(name))
                .map(|(name, value)| (name.clone(), value.clone()))
                .collect();
        }
        if (status == StatusCode::SEE_OTHER && method != Method::HEAD)
            || (status.as_u16() < 303 && method == Method::POST)
        {
            (method, body) = (Method::GET, Bytes::new());
            headers.remove(header::CONTENT_TYPE);
        }
        url = next;
    }
    Err(NetFailure::Failed(format!("more than {MOST_REDIRECTS} redirects")))
}

async fn collect(response: Response<Incoming>, buffer: &mut Buffer) -> Result<wit::Response, NetFailure> {
    let (head, mut incoming) = response.into_parts();
    buffer.grow_to(incoming.size_hint().lower())?;
    let mut body = Vec::new();
    while let Some(frame) = incoming.frame().await {
        let data = frame.map_err(failed)?.into_data().unwrap_or_default();
        buffer.grow_to((body.len() + data.len()) as u64)?;
        body.extend_from_slice(&data);
        crate::call::check()?;
    }
    let headers =
        head.headers.iter().map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
    Ok(wit::Response { status: head.status.as_u16().into(), headers: headers.collect(), body })
}

/// Polls the connection while waiting for something that depends on it.
async fn driving<T>(driver: &mut Driver, future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    tokio::select! {
        biased;
        output = &mut future => output,
        () = &mut *driver => {
            *driver = Box::pin(std::future::ready(()));
            future.await
        }
    }
}

fn parse_url(base: Option<&Url>, text: &str) -> Result<Url, NetFailure> {
    let parsed = Some(text)
        .filter(|text| text.len() <= LONGEST_URL)
        .and_then(|text| Url::options().base_url(base).parse(text).ok());
    parsed.filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| invalid("http or https URL", text))
}

fn parse_headers(given: &[(String, String)]) -> Result<HeaderMap, NetFailure> {
    if given.len() > MOST_HEADERS {
        return Err(NetFailure::Failed(format!("a request may have at most {MOST_HEADERS} headers")));
    }
    let mut headers = HeaderMap::new();
    for (name, value) in given {
        let name = HeaderName::try_from(name).map_err(|_| invalid("header name", name))?;
        if DEFAULT_FORBIDDEN_HEADERS.contains(&name) {
            return Err(NetFailure::Failed(format!("the header `{name}` is the host's to set")));
        }
        let value = HeaderValue::from_bytes(value.as_bytes())
            .map_err(|_| NetFailure::Failed(format!("the header `{name}` has a control character")))?;
        headers.append(name, value);
    }
    // The length is always that of the body, so that no second request can hide in it.
    headers.remove(header::CONTENT_LENGTH);
    headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(concat!("hanki/", env!("CARGO_PKG_VERSION"))));
    Ok(headers)
}

fn basic_credentials(url: &Url) -> Result<HeaderValue, NetFailure> {
    let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    let decoded: Vec<u8> = percent_encoding::percent_decode_str(&pair).collect();
    format!("Basic {}", BASE64_STANDARD.encode(decoded)).try_into().map_err(failed)
}

/// Made on the first HTTPS request, on another thread: reading the system's certificates takes a while.
async fn connector(owner: &Owner) -> Result<TlsConnector, NetFailure> {
    let host = owner.terms.host.clone();
    let make = move || {
        let made = host.0.tls.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots.add_parsable_certificates(host.0.settings.certificates.iter().map(|der| der[..].into()));
            #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake to build")]
            let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
            let builder = builder.with_safe_default_protocol_versions().expect("ring supports the default versions");
            Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into()
        });
        made.clone()
    };
    match owner.terms.host.0.tls.get() {
        Some(made) => Ok(made.clone()),
        None => tokio::task::spawn_blocking(make).await.map_err(failed),
    }
}

fn invalid(what: &str, text: &str) -> NetFailure {
    NetFailure::Failed(format!("{:?} is not a valid {what}", excerpt(text, 200)))
}

fn failed(error: impl Error + Send + Sync + 'static) -> NetFailure {
    NetFailure::Failed(format!("{:#}", anyhow::Error::new(error)))
}
