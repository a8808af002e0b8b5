//! HTTP and the rules on addresses. Names and addresses that are not loopback meet only a stand-in network.

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use hanki::{Host, Module, Network, NetworkFuture, json};
use tokio::net::TcpStream;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivatePkcs8KeyDer};

use crate::probe::{plugin, start};
use crate::server::Server;
use crate::{host, source};

/// Notes what it is asked, and takes every connection to one test server.
#[derive(Clone)]
struct StandIn(SocketAddr, Arc<Mutex<Vec<String>>>);

impl Network for StandIn {
    fn resolve(&self, name: &str) -> NetworkFuture<Vec<IpAddr>> {
        self.1.lock().unwrap().push(name.into());
        let addresses = match name {
            "inner.example.test" => vec!["10.0.0.7"],
            "mapped.example.test" => vec!["::ffff:127.0.0.1"],
            _ => vec!["192.168.0.7", "203.0.113.7"],
        };
        Box::pin(async { Ok(addresses.into_iter().map(|address| address.parse().unwrap()).collect()) })
    }

    fn connect(&self, address: SocketAddr) -> NetworkFuture<TcpStream> {
        self.1.lock().unwrap().push(address.to_string());
        Box::pin(TcpStream::connect(self.0))
    }
}

#[test]
fn a_name_is_looked_up_only_if_granted_and_leads_only_to_public_addresses() {
    let network = StandIn(Server::start().address, Arc::default());
    let host = Host::builder().network(network.clone()).build().unwrap();
    let probe = start(plugin(&host).allow_net("*.example.test").allow_net("10.0.0.7:81"));
    let get = |url| (probe.says("get", url, ""), std::mem::take(&mut *network.1.lock().unwrap()).join(" "));
    assert_eq!(get("http://leak.other.test/"), ("denied".into(), "".into()));
    assert_eq!(get("http://api.example.test@other.test/"), ("denied".into(), "".into()));
    assert_eq!(get("http://api.example.test/"), ("200 hello".into(), "api.example.test 203.0.113.7:80".into()));
    assert_eq!(get("http://inner.example.test/"), ("denied".into(), "inner.example.test".into()));
    assert_eq!(get("http://mapped.example.test/"), ("denied".into(), "mapped.example.test".into()));
    assert_eq!(get("http://inner.example.test:81/"), ("200 hello".into(), "inner.example.test 10.0.0.7:81".into()));
}

#[test]
#[allow(deprecated)]
fn https_checks_the_certificate() {
    let certified = rcgen::generate_simple_self_signed(["api.example.test".into()]).unwrap();
    let (certificate, key) =
        (certified.cert.der().clone(), PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der()));
    let config = ServerConfig::builder_with_provider(tokio_rustls::rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = Arc::new(config.with_single_cert(vec![certificate.clone()], key.into()).unwrap());
    let server =
        Server::wrapping(move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream));
    let builder = Host::builder().network(StandIn(server.address, Arc::default()));
    let get = |host: Host, url| start(plugin(&host).allow_net("*.example.test")).says("get", url, "");
    let trusting = builder.clone().root_certificate(certificate.to_vec()).build().unwrap();
    assert_eq!(get(trusting.clone(), "https://api.example.test/"), "200 hello");
    assert_eq!(get(trusting, "https://other.example.test/"), "failed");
    assert_eq!(get(builder.build().unwrap(), "https://api.example.test/"), "failed");
}

#[test]
fn credentials_do_not_follow_a_redirect_and_headers_stay_text() {
    let text = r#"
        pub def post!(url: string, name: string, value: string) -> string [net]
          try
            http.request!(Request(url: url, method: "POST", headers: [(name, value)], body: "payload".to_bytes())).text()
          catch e: NetError
            "failed"
          end
        end"#;
    let (first, second) = (Server::start(), Server::start());
    let module: Module = host().plugin().allow_net("127.0.0.1").load(source(text)).unwrap();
    let post = |url: String, name, value| module.call_json("post", &[json!(url), json!(name), json!(value)]).unwrap();
    let last = |server: &Server| server.seen.lock().unwrap().pop().unwrap();
    for name in ["Authorization", "Cookie", "X-Api-Key"] {
        assert_eq!(post(first.url("/307?/here"), name, "hunter2"), "hello");
        assert!(
            matches!(last(&first), head if head.starts_with("POST /here") && head.contains("hunter2") && head.ends_with("payload"))
        );
        assert_eq!(post(first.url(&format!("/302?{}", second.url("/away"))), name, "hunter2"), "hello");
        assert!(
            matches!(last(&second), head if head.starts_with("GET /away") && !head.contains("hunter2") && !head.contains("payload"))
        );
    }
    assert_eq!(post(format!("http://ada:a%20b@{}/", first.address), "a", "b"), "hello");
    assert!(last(&first).contains("authorization: Basic YWRhOmEgYg=="));
    for (url, name, value) in [
        (first.url("/"), "a", "b\r\nc: d"),
        (first.url("/"), "Host", "x"),
        (first.url("/loop"), "a", "b"),
        ("ftp://127.0.0.1/".into(), "a", "b"),
    ] {
        assert_eq!(post(url, name, value), "failed");
    }
}

#[test]
fn a_reply_may_have_a_thousand_headers() {
    let (server, probe) = (Server::start(), start(plugin(&host()).allow_net("127.0.0.1")));
    let get = |count| probe.says("get", &server.url(&format!("/headers?{count}")), "");
    assert_eq!([150, 999, 1000].map(get), ["200 hello", "200 hello", "failed"]);
}

#[test]
fn a_look_up_that_outlasts_its_call_still_counts_as_a_connection() {
    struct Silent(Arc<Mutex<usize>>);
    impl Network for Silent {
        fn resolve(&self, _: &str) -> NetworkFuture<Vec<IpAddr>> {
            *self.0.lock().unwrap() += 1;
            Box::pin(std::future::pending())
        }
    }
    let text = "pub def get!() -> int [net, throws NetError]\n http.get!(\"http://slow.example.test/\").status\n end";
    let (asked, mut limits) = (Arc::<Mutex<usize>>::default(), hanki::Limits::MODULE);
    (limits.connections, limits.timeout) = (3, Some(std::time::Duration::from_millis(100)));
    let host = Host::builder().network(Silent(asked.clone())).build().unwrap();
    let module: Module = host.plugin().limits(limits).allow_net("*.example.test").load(source(text)).unwrap();
    let is_refused = || module.call_json("get", &[]).unwrap_err().to_string().contains("limit of 3 open connections");
    assert!(std::iter::repeat_with(is_refused).take(50).any(|is_refused| is_refused));
    assert_eq!(*asked.lock().unwrap(), 3);
}
