//! Requests to a server.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use hanki::Value;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::{Method, Request};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

pub struct Connection {
    agent: ureq::Agent,
    url: String,
    token: String,
}

impl Connection {
    pub fn new(server: Option<&str>, token: String) -> Connection {
        let server = server.map(String::from).or_else(|| variable("HANKI_SERVER"));
        let server = server.as_deref().unwrap_or(crate::serve::ADDRESS).trim_end_matches('/');
        let url = if server.contains("://") { server.into() } else { format!("http://{server}") };
        let config = ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0);
        let config = config.timeout_connect(Some(Duration::from_secs(10)));
        // A proxy would see the token of a request that is not encrypted.
        let config = if url.starts_with("https:") { config.tls_config(tls()) } else { config.proxy(None) };
        Connection { agent: config.build().into(), url, token }
    }

    /// The answer, whether it is a result or an error. `path` follows `/v1`, and each part of it stays one.
    pub fn ask(&self, method: Method, path: &[&str], body: &[u8], idempotency_key: Option<&str>) -> Result<Value> {
        let path: String =
            path.iter().map(|part| format!("/{}", utf8_percent_encode(part, NON_ALPHANUMERIC))).collect();
        let request = Request::builder().method(method).uri(format!("{}/v1{path}", self.url));
        let request = request.header("authorization", format!("Bearer {}", self.token));
        let request = idempotency_key.iter().fold(request, |request, key| request.header("idempotency-key", *key));
        let request = request.body(body).with_context(|| format!("cannot make a request to {}", self.url))?;
        let mut response = self.agent.run(request).with_context(|| format!("no answer from {}", self.url))?;
        let status = response.status();
        let answer = serde_json::from_reader(std::io::BufReader::new(response.body_mut().as_reader()));
        let is_hankis = |answer: &Value| answer.is_object() && (status.is_success() || answer["message"].is_string());
        answer.ok().filter(is_hankis).with_context(|| format!("{} answered {status}, and not as Hanki does", self.url))
    }

    /// As [`ask`](Self::ask), where any error is the command's.
    pub fn demand(&self, method: Method, path: &[&str], body: &[u8]) -> Result<Value> {
        accepted(self.ask(method, path, body, None)?)
    }
}

pub fn accepted(answer: Value) -> Result<Value> {
    match (answer["error"].as_str(), answer["message"].as_str()) {
        (Some(code), Some(message)) => bail!("{code}: {message}"),
        _ => Ok(answer),
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no CMake to build")]
fn tls() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    TlsConfig::builder()
        .root_certs(RootCerts::from(roots.iter().map(|root| Certificate::from_der(root).to_owned())))
        .unversioned_rustls_crypto_provider(Arc::new(tokio_rustls::rustls::crypto::ring::default_provider()))
        .build()
}
