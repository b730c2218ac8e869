//! Which path leads to which binding.

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRef;
use axum::routing::{any, get, post};
#[cfg(feature = "grpc")]
use countersign_protocol::grpc::SERVICE_PATH;
use countersign_protocol::{Binding, CARD_PATH, JWKS_PATH};

#[cfg(feature = "grpc")]
use super::grpc;
use super::{jsonrpc, rest, well_known};
use crate::interfaces::REST_PATH;
use crate::service::Service;

/// The routes of `service`. Each request is served by the one that `state` has by then.
pub(crate) fn router<S>(service: &Service, state: S) -> Router
where
    S: Clone + Send + Sync + 'static,
    Arc<Service>: FromRef<S>,
{
    let (base, interfaces) = (service.path(), &service.interfaces);
    let mut router = Router::new()
        .route(&format!("{base}{CARD_PATH}"), get(well_known::card))
        .route(&format!("{base}{JWKS_PATH}"), get(well_known::keys));
    if interfaces.has(Binding::JsonRpc) {
        router = router.route(&format!("{base}/"), post(jsonrpc::handle));
        if !base.is_empty() {
            router = router.route(base, post(jsonrpc::handle));
        }
    }
    if interfaces.has(Binding::Rest) {
        router = router.route(&format!("{base}{REST_PATH}/{{*route}}"), any(rest::handle));
    }
    #[cfg(feature = "grpc")]
    if interfaces.has(Binding::Grpc) {
        router = router.route(&format!("{SERVICE_PATH}{{method}}"), post(grpc::handle));
    }
    router.with_state(state)
}
