//! The HTTP+JSON binding.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use countersign_protocol::rest::{self, Route};
use countersign_protocol::{A2A_JSON, Error, json};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;

use super::body::Incoming;
use super::{
    JSON, header_text, require_current_version, respond, sse, with_extensions, with_status,
};
use crate::service::{Answer, Service};

/// Where the binding is, below the agent's base URL. A tenant is the first segment after it, so
/// it cannot be at the root beside other routes.
pub(crate) const PATH: &str = "/rest";

pub(super) async fn handle(State(service): State<Arc<Service>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let named = [CONTENT_TYPE, ACCEPT]
        .into_iter()
        .filter_map(|name| header_text(&head.headers, name))
        .any(|it| it.contains(A2A_JSON));
    let media_type = if named { A2A_JSON } else { JSON };
    let served = serve(&service, &head, Incoming::new(body), media_type)
        .await
        .inspect_err(|error| service.count_error(error));
    served.unwrap_or_else(|error| with_status(respond(media_type, rest::failure(&error)), &error))
}

async fn serve(
    service: &Service,
    head: &Parts,
    body: Incoming,
    media_type: &'static str,
) -> Result<Response, Error> {
    let caller = service.door.admit(head).await?;
    let context = service.context(caller, require_current_version(service, head)?, &head.headers);
    service.count_request("rest", context.version);
    let route =
        Route::find(head.method.as_str(), head.uri.path().strip_prefix(PATH).unwrap_or_default())?;
    let body = body.read_json(&head.headers, &service.limits).await?;
    let call = route.call(head.uri.query().unwrap_or_default(), &body, service.limits.max_depth)?;
    drop(body);
    let response = match service.call(&context, call).await? {
        Answer::One(reply) => respond(media_type, json::to_string(&reply)),
        Answer::Stream(events) => sse::respond(*events, |event| {
            event.map_or_else(rest::failure, |it| json::to_string(&it.body))
        }),
    };
    Ok(with_extensions(response, &context))
}
