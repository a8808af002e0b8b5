//! `wasi:http/outgoing-handler`. It follows no redirects, so each request that a guest makes is checked by itself.

use std::sync::Arc;

use http_body_util::BodyExt;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::{HostOutgoingRequest, Method, OutgoingRequest};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks, WasiHttpView};

use super::VERSION;
use crate::module::State;
use crate::owner::Owner;
use crate::sys::http::send;
use crate::sys::net::NetFailure;

const LONGEST_METHOD: usize = 64;
const LONGEST_AUTHORITY: usize = 1024;

type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

pub(super) struct Hooks(pub Arc<Owner>);

/// `wasmtime-wasi-http` would keep these two texts at any length, outside the memory limit.
pub(super) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    type Request = Resource<OutgoingRequest>;
    let mut types = linker.instance(&format!("wasi:http/types@{VERSION}"))?;
    types.func_wrap("[method]outgoing-request.set-method", |mut store, (request, method): (Request, Method)| {
        let fits = !matches!(&method, Method::Other(name) if name.len() > LONGEST_METHOD);
        Ok((if fits { store.data_mut().http().set_method(request, method)? } else { Err(()) },))
    })?;
    types.func_wrap(
        "[method]outgoing-request.set-authority",
        |mut store, (request, text): (Request, Option<String>)| {
            let fits = text.as_ref().is_none_or(|text| text.len() <= LONGEST_AUTHORITY);
            Ok((if fits { store.data_mut().http().set_authority(request, text)? } else { Err(()) },))
        },
    )
}

impl WasiHttpHooks for Hooks {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(http::Response<WasiBody>, Pending<()>)> {
        let owner = self.0.clone();
        // The guest's own timeouts can only end a request sooner than the call's deadline would.
        let patience = options.and_then(|options| {
            Some(options.first_byte_timeout?.saturating_add(options.connect_timeout.unwrap_or_default()))
        });
        Box::new(async move {
            let sent = tokio::time::timeout(patience.unwrap_or(std::time::Duration::MAX), send(&owner, request)).await;
            let (response, driver) = sent.map_err(|_| Error::ConnectionReadTimeout)?.map_err(code)?;
            let driver: Pending<()> = Box::new(async {
                driver.await;
                Ok(())
            });
            Ok((response.map(|body| body.map_err(Error::from).boxed_unsync()), driver))
        })
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        16 << 10
    }
}

fn code(failure: NetFailure) -> Error {
    match failure {
        NetFailure::Denied(_) => Error::HttpRequestDenied,
        NetFailure::Lookup(..) => Error::DestinationNotFound,
        NetFailure::Connect(_, error) => Error::Connect(error),
        NetFailure::Tls(_, error) => Error::Tls(error),
        NetFailure::Exhausted(_) => Error::ConnectionLimitReached,
        other => Error::InternalError(Some(other.to_string())),
    }
}
