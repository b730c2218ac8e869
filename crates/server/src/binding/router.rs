//! Which path leads to which binding.

use std::sync::Arc;

use axum::Router;
use axum::routing::{any, get, post};
#[cfg(feature = "grpc")]
use countersign_protocol::grpc::SERVICE_PATH;
use countersign_protocol::{CARD_PATH, JWKS_PATH};

#[cfg(feature = "grpc")]
use super::grpc;
use super::{jsonrpc, rest, well_known};
use crate::interfaces::REST_PATH;
use crate::service::Service;

pub(crate) fn router(service: Arc<Service>) -> Router {
    let router = Router::new();
    #[cfg(feature = "grpc")]
    let router = router.route(&format!("{SERVICE_PATH}{{method}}"), post(grpc::handle));
    router
        .route("/", post(jsonrpc::handle))
        .route(&format!("{REST_PATH}/{{*route}}"), any(rest::handle))
        .route(CARD_PATH, get(well_known::card))
        .route(JWKS_PATH, get(well_known::keys))
        .with_state(service)
}
