//! Getting into NATS, and the checks at start.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hanki_server::nats::{JetStream, Options};
use hanki_server::storage::{NOTHING, Storage};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::nats::{Nats, free_port, open};

/// What is said at a start that will never succeed.
async fn refusal(options: &Options) -> String {
    let Err(error) = JetStream::open(options).await else { panic!("it started") };
    assert!(!error.may_pass(), "{error}");
    error.to_string()
}

#[track_caller]
fn says(message: String, words: &str) {
    assert!(message.contains(words), "{message}");
}

async fn works(options: &Options) {
    let (store, name) = (open(options).await, free_port().to_string());
    store.put_tenant(&name, NOTHING, Some("record".into())).await.unwrap();
    assert_eq!(store.tenant(&name).await.unwrap().unwrap().bytes, "record");
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_options_are_named() {
    let nats = Nats::start(1);
    let good = Options::new(nats.urls());
    says(refusal(&Options::new("http://127.0.0.1")).await, "invalid scheme");
    says(refusal(&Options::new("")).await, "URL");
    says(refusal(&Options { name: "a.>".into(), ..good.clone() }).await, "letters, digits");
    says(refusal(&Options { replicas: Some(3), ..good.clone() }).await, "replicas");
    let missing = nats.directory.path().join("missing.pem");
    says(refusal(&Options { authority: Some(missing), ..good.clone() }).await, "missing.pem");
    let not_credentials = nats.directory.path().join("n0.conf");
    says(refusal(&Options { credentials: Some(not_credentials), ..good }).await, "n0.conf");
}

#[tokio::test(flavor = "multi_thread")]
async fn nats_that_will_not_do_is_refused() {
    for (settings, words) in [("jetstream: false", "JetStream"), ("max_payload: 4096", "max_payload is 4096")] {
        let nats = Nats::with(1, settings);
        says(refusal(&Options::new(nats.urls())).await, words);
    }
    let old = TcpListener::bind("127.0.0.1:0").unwrap();
    let options = Options::new(old.local_addr().unwrap().to_string());
    std::thread::spawn(move || {
        let mut client = &old.accept().unwrap().0;
        write!(client, "INFO {}\r\n", json!({ "version": "2.8.4", "max_payload": 1 << 20, "headers": true })).unwrap();
        for _ in BufReader::new(client).lines().map_while(Result::ok).filter(|line| line == "PING") {
            let _ = client.write_all(b"PONG\r\n");
        }
    });
    says(refusal(&options).await, "version 2.8.4");
}

#[tokio::test(flavor = "multi_thread")]
async fn streams_that_could_lose_data_are_refused() {
    let nats = Nats::start(1);
    let options = Options::new(nats.urls());
    works(&options).await;
    let made = nats.api("STREAM.INFO.hanki_data", json!({})).await["config"].clone();
    for (setting, value, words) in [
        ("max_age", json!(3_600_000_000_000_u64), "maximum age"),
        ("discard", json!("old"), "discard policy"),
        ("duplicate_window", json!(1_000_000_000), "duplicate window"),
        ("max_msg_size", json!(1000), "message's size"),
    ] {
        let mut changed = made.clone();
        changed[setting] = value;
        assert_eq!(nats.api("STREAM.UPDATE.hanki_data", changed).await["error"], Value::Null);
        says(refusal(&options).await, words);
    }
    nats.api("STREAM.UPDATE.hanki_data", made).await;
    works(&options).await;

    for kind in ["records", "data", "receipts"] {
        let options = Options { name: kind.into(), ..options.clone() };
        works(&options).await;
        nats.api(&format!("STREAM.DELETE.{kind}_{kind}"), Value::Null).await;
        says(JetStream::open(&options).await.err().unwrap().to_string(), &format!("{kind}_{kind} is missing"));
    }
    nats.client().await.request("hanki.records.format", vec![2; 12].into()).await.unwrap();
    says(refusal(&options).await, "format 2");
}

#[tokio::test(flavor = "multi_thread")]
async fn passwords_tokens_and_nkeys() {
    let nats = Nats::with(1, r#"authorization { user: "ann", password: "p@ss/word" }"#);
    let at = |nats: &Nats, who: &str| Options::new(nats.url(0).replace("//", &format!("//{who}@")));
    works(&at(&nats, "ann:p%40ss%2Fword")).await;
    works(&Options { password: Some("p@ss/word".into()), ..at(&nats, "ann") }).await;
    let message = refusal(&at(&nats, "ann:mistaken")).await;
    assert!(message.contains("authorization violation") && !message.contains("mistaken"), "{message}");

    let nats = Nats::with(1, r#"authorization { token: "sesame" }"#);
    works(&at(&nats, "sesame")).await;
    works(&Options { token: Some("sesame".into()), ..Options::new(nats.urls()) }).await;
    says(refusal(&Options::new(nats.urls())).await, "authorization violation");

    // With just the permissions that the manual asks for.
    let key = KeyPair::new_user();
    let permissions = r#"publish: ["hanki.>", "$JS.API.>", "_INBOX.>"], subscribe: ["hanki.>", "_INBOX.>"]"#;
    let user = format!("{{ nkey: {}, permissions: {{ {permissions} }} }}", key.public_key());
    let nats = Nats::with(1, &format!("authorization {{ users: [{user}] }}"));
    let file = nats.directory.path().join("seed");
    fs::write(&file, format!("\u{feff}{}\r\n", key.seed().unwrap())).unwrap();
    let permitted = Options { nkey: Some(file), ..Options::new(nats.urls()) };
    works(&permitted).await;
    says(refusal(&Options { name: "other".into(), ..permitted }).await, "other.probe");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credentials_file() {
    let jwt = |issuer: &KeyPair, subject: &KeyPair, nats: Value| {
        let claims = json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats });
        let signed = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
        let signed = signed.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
    };
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1 });
    let nats = Nats::with(
        1,
        &format!(
            "operator: {}\nsystem_account: {system_key}\nresolver: MEMORY\nresolver_preload {{\n{system_key}: {}\n{}: {}\n}}",
            jwt(&operator, &operator, json!({ "type": "operator", "version": 2 })),
            jwt(&operator, &system, json!({ "type": "account", "version": 2 })),
            account.public_key(),
            jwt(&operator, &account, json!({ "type": "account", "version": 2, "limits": limits })),
            system_key = system.public_key(),
        ),
    );
    let block = |name, text| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n");
    let token = jwt(&account, &user, json!({ "type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1 }));
    let text = block("NATS USER JWT", token) + &block("USER NKEY SEED", user.seed().unwrap());
    let file = nats.directory.path().join("user.creds");
    for text in [text.clone(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
        fs::write(&file, text).unwrap();
        works(&Options { credentials: Some(file.clone()), ..Options::new(nats.urls()) }).await;
    }
    says(refusal(&Options::new(nats.urls())).await, "authorization violation");
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_with_certificates_both_ways() {
    let directory = tempfile::tempdir().unwrap();
    let [node, client] = ["node", "client"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let save = |kind: &str, bytes: &[u8]| {
            let path = directory.path().join(format!("{name} {kind}.pem"));
            fs::write(&path, format!("-----BEGIN {kind}-----\n{}\n-----END {kind}-----\n", STANDARD.encode(bytes)))
                .unwrap();
            path
        };
        (save("CERTIFICATE", made.cert.der()), save("PRIVATE KEY", &made.signing_key.serialize_der()))
    });
    let files = format!("cert_file: {:?}, key_file: {:?}, ca_file: {:?}", node.0, node.1, client.0);
    let nats = Nats::with(1, &format!("tls {{ {files}, verify: true, timeout: 10 }}"));
    let url = nats.url(0).replace("nats:", "tls:");
    let good = Options { authority: Some(node.0), identity: Some(client.clone()), ..Options::new(url) };
    works(&good).await;
    says(refusal(&Options { authority: Some(client.0.clone()), ..good.clone() }).await, "certificate is not trusted");
    says(refusal(&Options { identity: Some((client.1, client.0)), ..good.clone() }).await, "holds no CERTIFICATE");
    says(refusal(&Options { identity: None, ..good.clone() }).await, "Certificate");

    let plain = Nats::start(1);
    says(refusal(&Options { urls: plain.urls(), ..good }).await, "does not offer TLS");
}
