//! The routes, and what each does.

use axum::Router;
use axum::extract::{Request, State};
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, on};
use hanki::abi::{MAX_COMPONENT_BYTES, is_wasm};
use serde_json::json;

use super::access::{self, Caller, healthy};
use super::answers::{self, json_response, ok};
use super::body::{Incoming, Unread};
use crate::calls::{Call, without_mark};
use crate::{Code, Error, Result, Service, Tenant, Terms};

/// The routes, as OpenAPI 3.1.
pub const OPENAPI: &str = include_str!("../../openapi.json");

const LARGEST_TERMS: usize = 64 << 10;
const LARGEST_ARGUMENTS: usize = 8 << 20;
const LARGEST_SOURCE: usize = hanki::compiler::MAX_SOURCE_BYTES;

type Answer = Result<Response>;

/// Each route's method and path.
pub fn routes() -> Vec<(Method, &'static str)> {
    table().into_iter().map(|(method, path, _)| (method, path)).collect()
}

/// All the routes, for an application that has an `axum` server of its own.
pub fn router(service: Service) -> Router {
    let refuse = |code: Code, why: &'static str| {
        move |request: Request| async move {
            let (head, body) = request.into_parts();
            drop(Unread::new(body, &head.headers));
            code.because(why)
        }
    };
    let router = table().into_iter().fold(Router::new(), |router, (_, path, route)| router.route(path, route));
    router
        .fallback(refuse(Code::NotFound, "there is no such route; /openapi.json lists them"))
        .method_not_allowed_fallback(refuse(Code::MethodNotAllowed, "the route does not take that method"))
        .with_state(service)
}

fn table() -> Vec<(Method, &'static str, MethodRouter<Service>)> {
    fn route<T: 'static>(
        method: Method,
        path: &'static str,
        handler: impl Handler<T, Service>,
    ) -> (Method, &'static str, MethodRouter<Service>) {
        (method.clone(), path, on(method.try_into().expect("it is a standard method"), handler))
    }
    vec![
        route(Method::GET, "/healthz", health),
        route(Method::GET, "/metrics", metrics),
        route(Method::GET, "/openapi.json", || async { json_response(OPENAPI.into()) }),
        route(Method::GET, "/v1/whoami", whoami),
        route(Method::GET, "/v1/tenants", list_tenants),
        route(Method::PUT, "/v1/tenants/{tenant}", put_tenant),
        route(Method::GET, "/v1/tenants/{tenant}", get_tenant),
        route(Method::DELETE, "/v1/tenants/{tenant}", delete_tenant),
        route(Method::POST, "/v1/tenants/{tenant}/token", replace_token),
        route(Method::GET, "/v1/tenants/{tenant}/plugins", list_plugins),
        route(Method::PUT, "/v1/tenants/{tenant}/plugins/{plugin}", put_plugin),
        route(Method::GET, "/v1/tenants/{tenant}/plugins/{plugin}", get_plugin),
        route(Method::DELETE, "/v1/tenants/{tenant}/plugins/{plugin}", delete_plugin),
        route(Method::GET, "/v1/tenants/{tenant}/plugins/{plugin}/console", console),
        route(Method::POST, "/v1/tenants/{tenant}/plugins/{plugin}/call/{function}", call_function),
        route(Method::POST, "/v1/tenants/{tenant}/plugins/{plugin}/actors/{key}/{handler}", call_actor),
        route(Method::DELETE, "/v1/tenants/{tenant}/plugins/{plugin}/actors/{key}", forget_actor),
    ]
}

async fn health(State(service): State<Service>) -> Answer {
    healthy(&service).and_then(|()| ok(&json!({ "ok": true })))
}

async fn metrics(State(service): State<Service>, headers: HeaderMap) -> Answer {
    access::admin(&service, &headers)?;
    let text = crate::blocking(move || service.metrics()).await;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response())
}

async fn whoami(State(service): State<Service>, headers: HeaderMap) -> Answer {
    healthy(&service)?;
    match access::caller(&service, &headers)? {
        Caller::Admin => ok(&json!({ "tenant": null })),
        Caller::Tenant(tenant) => {
            tenant.state.turnstile.pass().await;
            ok(&json!({ "tenant": tenant.name() }))
        }
    }
}

async fn list_tenants(State(service): State<Service>, request: Incoming<()>) -> Answer {
    as_admin(&service, &request)?;
    ok(&json!({ "tenants": service.tenant_names() }))
}

async fn put_tenant(State(service): State<Service>, mut request: Incoming<String>) -> Answer {
    as_admin(&service, &request)?;
    let (name, body) = (request.path?, request.body.read(LARGEST_TERMS, |_| Ok(())).await?);
    let refused = |why: &dyn std::fmt::Display| {
        let why = why.to_string();
        Code::BadRequest.because(format!(r#"the body has to be {{"limits": {{…}}, "grants": {{…}}}}: {why:.500}"#))
    };
    // Serde would take a list of fields in an object's place.
    let object =
        serde_json::from_slice(without_mark(&body)).map(serde_json::Value::Object).map_err(|why| refused(&why))?;
    if let Some(name) = ["limits", "grants"].iter().find(|name| object[name].is_array()) {
        return Err(refused(&format!("`{name}` is not an object")));
    }
    let terms: Terms = serde_json::from_value(object).map_err(|why| refused(&why))?;
    let mut answer = json!({ "name": name, "limits": terms.limits, "grants": terms.grants });
    if let Some(token) = service.put_tenant(&name, terms).await? {
        answer["token"] = token.into();
    }
    ok(&answer)
}

async fn get_tenant(State(service): State<Service>, request: Incoming<String>) -> Answer {
    as_admin(&service, &request)?;
    ok(&service.tenant(&request.path?)?.info().await?)
}

async fn delete_tenant(State(service): State<Service>, request: Incoming<String>) -> Answer {
    as_admin(&service, &request)?;
    service.delete_tenant(&request.path?).await.and_then(deleted)
}

async fn replace_token(State(service): State<Service>, request: Incoming<String>) -> Answer {
    as_admin(&service, &request)?;
    ok(&json!({ "token": service.replace_token(&request.path?).await? }))
}

async fn list_plugins(State(service): State<Service>, request: Incoming<[String; 1]>) -> Answer {
    let (tenant, _) = as_tenant(&service, &request.headers, request.path).await?;
    ok(&json!({ "plugins": tenant.plugins() }))
}

async fn put_plugin(State(service): State<Service>, mut request: Incoming<[String; 2]>) -> Answer {
    let (tenant, [_, plugin]) = as_tenant(&service, &request.headers, request.path).await?;
    let upload = async {
        crate::record::check_name("plugin", &plugin)?;
        let (mut ticket, mut start, mut length) = (tenant.admit_upload()?, Vec::<u8>::new(), 0);
        let count = |piece: &[u8]| {
            start.extend(piece.iter().take(4 - start.len()));
            length += piece.len();
            if length > LARGEST_SOURCE && !is_wasm(&start) {
                return Err(Code::TooLarge.because(format!("source may have at most {} MiB", LARGEST_SOURCE >> 20)));
            }
            ticket.add_bytes(piece.len())
        };
        let code = request.body.read(MAX_COMPONENT_BYTES, count).await?;
        tenant.upload(ticket, &plugin, code, idempotency_key(&request.headers)).await
    };
    match upload.await {
        Ok(version) => ok(&json!({ "version": version })),
        Err(error) => Ok(answers::of_call(&tenant, Err(error)).await),
    }
}

async fn get_plugin(State(service): State<Service>, request: Incoming<[String; 2]>) -> Answer {
    let (tenant, [_, plugin]) = as_tenant(&service, &request.headers, request.path).await?;
    let _ticket = tenant.admit()?;
    let (version, description) = tenant.describe(&plugin).await?;
    crate::blocking(move || {
        let mut answer = json!(description);
        (answer["name"], answer["version"]) = (plugin.into(), version.into());
        ok(&answer)
    })
    .await
}

async fn delete_plugin(State(service): State<Service>, request: Incoming<[String; 2]>) -> Answer {
    let (tenant, [_, plugin]) = as_tenant(&service, &request.headers, request.path).await?;
    let _ticket = tenant.admit_upload()?;
    tenant.delete_plugin(&plugin).await.and_then(deleted)
}

async fn console(State(service): State<Service>, request: Incoming<[String; 2]>) -> Answer {
    let (tenant, [_, plugin]) = as_tenant(&service, &request.headers, request.path).await?;
    ok(&json!({ "lines": tenant.console(&plugin).await? }))
}

async fn call_function(State(service): State<Service>, request: Incoming<[String; 3]>) -> Answer {
    let (tenant, [_, plugin, function]) = as_tenant(&service, &request.headers, request.path).await?;
    let answer = call(&tenant, &plugin, None, function, &request.headers, request.body).await;
    Ok(answers::of_call(&tenant, answer).await)
}

async fn call_actor(State(service): State<Service>, request: Incoming<[String; 4]>) -> Answer {
    let (tenant, [_, plugin, key, handler]) = as_tenant(&service, &request.headers, request.path).await?;
    let answer = call(&tenant, &plugin, Some(&key), handler, &request.headers, request.body).await;
    Ok(answers::of_call(&tenant, answer).await)
}

async fn forget_actor(State(service): State<Service>, request: Incoming<[String; 3]>) -> Answer {
    let (tenant, [_, plugin, key]) = as_tenant(&service, &request.headers, request.path).await?;
    let forget =
        async { tenant.answer(tenant.admit()?, &plugin, Call::forget(&key, idempotency_key(&request.headers))?).await };
    match forget.await {
        Ok(_) => deleted(()),
        Err(error) => Ok(answers::of_call(&tenant, Err(error)).await),
    }
}

async fn call(
    tenant: &Tenant,
    plugin: &str,
    key: Option<&str>,
    name: String,
    headers: &HeaderMap,
    mut body: Unread,
) -> Result<String> {
    let mut ticket = tenant.admit()?;
    let arguments = body.read(LARGEST_ARGUMENTS, |piece| ticket.add_json(piece)).await?;
    tenant.answer(ticket, plugin, Call::new(key, name, arguments.into(), idempotency_key(headers))?).await
}

fn as_admin<P>(service: &Service, request: &Incoming<P>) -> Result<()> {
    healthy(service).and_then(|()| access::admin(service, &request.headers))
}

/// The path starts with the tenant's name.
async fn as_tenant<const N: usize>(
    service: &Service,
    headers: &HeaderMap,
    path: Result<[String; N]>,
) -> Result<(Tenant, [String; N])> {
    healthy(service)?;
    match path {
        Ok(path) => {
            let tenant = access::tenant(service, headers, &path[0])?;
            tenant.state.turnstile.pass().await;
            Ok((tenant, path))
        }
        Err(unreadable) => Err(match access::admin(service, headers) {
            Err(error @ Error::Refused(Code::Unauthorized, _)) => error,
            _ => unreadable,
        }),
    }
}

fn idempotency_key(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get("idempotency-key").map(|value| value.as_bytes())
}

fn deleted((): ()) -> Answer {
    ok(&json!({ "deleted": true }))
}
