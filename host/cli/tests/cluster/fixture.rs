//! What earlier releases stored in JetStream still opens. Never change a fixture; add one for a new format.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use hanki_server::nats::Options;
use hanki_server::storage::{ActorId, PluginId, Storage};
use serde_json::{Value, json};

use crate::nats::{Nats, open};
use crate::servers::Servers;

/// Makes the streams, and fills them as a fixture says: each message at its own sequence number.
async fn restore(nats: &Nats, streams: &Value) {
    drop(open(&Options::new(nats.urls())).await);
    let client = nats.client().await;
    for (stream, messages) in streams.as_object().unwrap() {
        let config = nats.api(&format!("STREAM.INFO.{stream}"), json!({})).await["config"].clone();
        nats.api(&format!("STREAM.DELETE.{stream}"), Value::Null).await;
        nats.api(&format!("STREAM.CREATE.{stream}"), config).await;
        let mut next = 1;
        for message in messages.as_array().unwrap() {
            let mut headers = async_nats::HeaderMap::new();
            message["summary"].as_str().into_iter().for_each(|summary| headers.insert("Hanki-Cell", summary));
            let subject = message["subject"].as_str().unwrap().to_owned();
            let payload = Bytes::from(STANDARD.decode(message["data"].as_str().unwrap()).unwrap());
            while next <= message["seq"].as_u64().unwrap() {
                client.request_with_headers(subject.clone(), headers.clone(), payload.clone()).await.unwrap();
                next += 1;
            }
        }
    }
}

/// The streams of a server that was killed after these calls, with the receipts' expiry put off by some centuries.
/// At version 1, actor 0 added 7 under the key `first`, then 8 under `second`; actor 1 added 0 to 1,499; actor 2 added
/// 1 and was deleted. At version 2, actor 3 added 9. A tenant `gone` was made and deleted.
#[test]
fn format_1() {
    let (nats, fixture) = (Nats::start(1), serde_json::from_str::<Value>(include_str!("format-1.json")).unwrap());
    tokio::runtime::Runtime::new().unwrap().block_on(restore(&nats, &fixture["streams"]));
    let mut servers = Servers::new([nats.urls()]);
    servers.admin = None;
    let servers = servers.all_at_once();
    let [admin, tenant] = ["admin", "token"].map(|whose| servers.client(fixture[whose].as_str().unwrap()));

    let get = |name| admin.send(0, "GET", &format!("/v1/tenants/{name}"), None, String::new());
    assert_eq!((get("gone").0, &get("t").1["plugins"]), (404, &json!([{ "name": "p", "version": 2 }])));
    assert_eq!(tenant.call(0, 0, "add", Some("first"), json!([7])).1, json!({ "ok": 1 }));
    assert_eq!(tenant.call(0, 0, "add", Some("second"), json!([8])).1, json!({ "ok": 2 }));
    assert_eq!(tenant.upload(0, 3).1, json!({ "version": 3 }));
    for (key, ids) in [vec![7, 8], (0..1500).collect(), vec![], vec![9]].into_iter().enumerate() {
        assert_eq!(tenant.ok(0, key, "ids", json!([])), json!(ids));
    }
}

/// The message is a cell with an empty value, as `format.rs` describes one.
#[tokio::test(flavor = "multi_thread")]
async fn format_1_lists_restless_actors() {
    let nats = Nats::start(1);
    let listed = json!({ "seq": 1, "subject": "hanki.data.restless.00000000000000ff.kYWRh", "summary": "1 1 0 0 0", "data": "AQAAAAAAAAAAAQAAAA==" });
    restore(&nats, &json!({ "hanki_data": [listed] })).await;
    let ada = ActorId { plugin: PluginId(255), key: "ada".into() };
    assert_eq!(open(&Options::new(nats.urls())).await.restless().await, Ok(vec![ada]));
}
