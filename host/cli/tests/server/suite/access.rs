//! Tenants, tokens, and who may use which route.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{ADMIN, COUNTER, Server, Tenant, deployed};

fn filled(route: &str, tenant: &str) -> String {
    let names = [("tenant", tenant), ("plugin", "counter"), ("function", "double"), ("key", "ada"), ("handler", "add")];
    names.iter().fold(route.into(), |path: String, (name, value)| path.replace(&format!("{{{name}}}"), value))
}

#[test]
fn every_route_refuses_another_tenants_token_and_none() {
    let (server, acme) = deployed("counter", COUNTER);
    let other = server.tenant("other", json!({}));
    assert_eq!(acme.call("counter/actors/ada/add", json!([5])), 5);
    let mut tried = 0;
    for (method, route) in hanki_server::http::routes() {
        let ask = |token, tenant| server.ask(token, method.as_str(), &filled(route, tenant), "[1]");
        // These tell nothing of any tenant, and are open to all on purpose.
        if ["/healthz", "/openapi.json"].contains(&route) {
            ask(None, "").success();
            continue;
        }
        for token in [None, Some(""), Some("hk_wrong"), Some(&acme.token[..acme.token.len() - 1])] {
            ask(token, "acme").error(401, "Unauthorized", "Bearer");
        }
        if route == "/v1/whoami" {
            assert_eq!(ask(Some(&other.token), "").success(), json!({"tenant": "other"}));
            continue;
        }
        let refusal = ask(Some(&other.token), "acme").error(403, "Forbidden", "");
        assert_eq!(ask(Some(&other.token), "nobody").error(403, "Forbidden", ""), refusal, "{route}");
        if !route.contains("/plugins") {
            ask(Some(&acme.token), "acme").error(403, "Forbidden", "admin");
        }
        tried += 1;
    }
    assert_eq!(tried, 14);
    assert_eq!(acme.call("counter/actors/ada/get", json!([])), 5);
    assert_eq!(Tenant { token: ADMIN.into(), ..acme }.call("counter/actors/ada/get", json!([])), 5);
}

#[test]
fn the_description_has_exactly_the_routes() {
    let server = Server::start();
    let description = server.ask(None, "GET", "/openapi.json", "").success();
    let mut described = BTreeSet::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        let follow = |part: &Value| description.pointer(&part["$ref"].as_str().unwrap()[1..]).unwrap().clone();
        let parameters = item["parameters"].as_array().into_iter().flatten().map(follow);
        let named: Vec<String> = parameters.map(|it| format!("{{{}}}", it["name"].as_str().unwrap())).collect();
        assert_eq!(named, Vec::from_iter(path.split('/').filter(|part| part.starts_with('{'))));
        for (method, operation) in item.as_object().unwrap().iter().filter(|(name, _)| *name != "parameters") {
            let status = server.ask(None, &method.to_uppercase(), &filled(path, "acme"), "").status;
            assert_eq!(operation["security"] == json!([]), status == 200, "{method} {path}");
            assert!(operation["responses"][status.to_string()].is_object(), "{method} {path}");
            described.insert((method.to_uppercase(), path.clone()));
        }
    }
    let routes = hanki_server::http::routes().into_iter().map(|(method, path)| (method.to_string(), path.to_owned()));
    assert_eq!(described, routes.collect());
    let text = description.to_string();
    for reference in text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()) {
        assert!(description.pointer(reference).is_some(), "{reference}");
    }
    let limits = description["components"]["schemas"]["Limits"]["properties"].as_object().unwrap();
    let defaults = limits.iter().map(|(name, limit)| (name.clone(), limit["default"].clone())).collect();
    assert_eq!(server.set_terms("acme", json!({}))["limits"], Value::Object(defaults));
    server.admin("GET", "/v2", "").error(404, "NotFound", "route");
    server.admin("PATCH", "/v1/tenants/acme", "{}").error(405, "MethodNotAllowed", "");
}

#[test]
fn a_tenant_is_made_changed_given_a_new_token_and_deleted() {
    let (mut server, acme) = deployed("counter", COUNTER);
    acme.call("counter/actors/ada/add", json!([5]));
    let changed =
        server.set_terms("acme", json!({"limits": {"timeout_ms": 900}, "grants": {"net": ["*.example.com"]}}));
    assert_eq!(changed.get("token"), None);
    let token = server.admin("POST", "/v1/tenants/acme/token", "").success()["token"].as_str().unwrap().to_owned();
    acme.post("counter/call/double", json!([1])).error(401, "Unauthorized", "");

    server.restart();
    server.find(&acme).post("counter/call/double", json!([1])).error(401, "Unauthorized", "");
    let acme = Tenant { token, ..server.find(&acme) };
    assert_eq!(acme.call("counter/actors/ada/get", json!([])), 5);
    let shown = server.admin("GET", "/v1/tenants/acme", "").success();
    assert_eq!((&shown["limits"]["timeout_ms"], &shown["grants"]["net"]), (&json!(900), &json!(["*.example.com"])));
    assert_eq!(shown["plugins"], json!([{"name": "counter", "version": 1}]));
    assert!(!shown.to_string().contains("token"));
    assert_eq!(server.admin("GET", "/v1/tenants", "").success(), json!({"tenants": ["acme"]}));

    server.admin("DELETE", "/v1/tenants/acme", "").success();
    acme.post("counter/call/double", json!([1])).error(401, "Unauthorized", "");
    for (method, path) in [("GET", ""), ("DELETE", ""), ("POST", "/token"), ("GET", "/plugins")] {
        server.admin(method, &format!("/v1/tenants/acme{path}"), "").error(404, "NotFound", "acme");
    }
    let namesake = server.tenant("acme", json!({}));
    namesake.post("counter/call/double", json!([1])).error(404, "NotFound", "counter");
    assert_eq!(namesake.deploy("counter", COUNTER).success()["version"], 1);
    assert_eq!(namesake.call("counter/actors/ada/get", json!([])), 0);
}
