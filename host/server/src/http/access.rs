//! Who may do what.

use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;

use crate::{Code, Error, Result, Service, Tenant, hash_token};

pub(super) enum Caller {
    Admin,
    Tenant(Tenant),
}

pub(super) fn admin(service: &Service, headers: &HeaderMap) -> Result<()> {
    match caller(service, headers)? {
        Caller::Admin => Ok(()),
        Caller::Tenant(_) => Err(Code::Forbidden.because("only the admin may do this")),
    }
}

/// The tenant of that name, for itself or for the admin. Any other learns nothing of whether it exists.
pub(super) fn tenant(service: &Service, headers: &HeaderMap, name: &str) -> Result<Tenant> {
    match caller(service, headers)? {
        Caller::Admin => service.tenant(name),
        Caller::Tenant(tenant) if tenant.name() == name => Ok(tenant),
        Caller::Tenant(_) => Err(Code::Forbidden.because("the token is another tenant's")),
    }
}

/// A server that is cut off from the rest may not have heard of a new token or a withdrawn grant.
pub(super) fn healthy(service: &Service) -> Result<()> {
    service.is_healthy().ok_or_else(|| Code::Unavailable.because("this server cannot reach its store"))
}

pub(super) fn caller(service: &Service, headers: &HeaderMap) -> Result<Caller> {
    let credentials = headers.get(AUTHORIZATION).and_then(|value| value.as_bytes().split_at_checked(7));
    let (_, token) =
        credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"bearer ")).ok_or_else(unauthorized)?;
    // Only hashes are compared, so the time that this takes tells nothing of a token.
    let token = token.trim_ascii();
    let admin = || (service.0.config.admin == Some(hash_token(token))).then_some(Caller::Admin);
    service.tenant_with_token(token).map(Caller::Tenant).or_else(admin).ok_or_else(unauthorized)
}

fn unauthorized() -> Error {
    Code::Unauthorized.because("send a valid token, as `Authorization: Bearer TOKEN`")
}
