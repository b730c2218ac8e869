//! Choosing the transport for an endpoint.

use std::borrow::Cow;

use countersign_protocol::{Binding, Call};
use http::HeaderMap;

use super::endpoint::Endpoint;
#[cfg(feature = "grpc")]
use super::grpc;
use super::response::Replies;
use super::{jsonrpc, rest};
use crate::error::Result;
use crate::options::Options;

/// Sends a call over the endpoint's binding. If the endpoint has a tenant, it replaces the call's.
pub(crate) async fn call(
    endpoint: &Endpoint,
    call: &Call,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Replies> {
    let mut call = Cow::Borrowed(call);
    if !endpoint.tenant.is_empty() {
        call.to_mut().tenant_mut().clone_from(&endpoint.tenant);
    }
    match endpoint.binding {
        Binding::Rest => rest::call(endpoint, &call, headers, options).await,
        #[cfg(feature = "grpc")]
        Binding::Grpc => grpc::call(endpoint, &call, headers, options).await,
        _ => jsonrpc::call(endpoint, &call, headers, options).await,
    }
}
