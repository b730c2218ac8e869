//! The HTTP+JSON transport.

use countersign_protocol::{Call, Version, rest};
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method};

use super::endpoint::{Endpoint, with_version};
use super::response::{Replies, accept, documents};
use crate::error::{ClientError, Result, network};
use crate::options::Options;

pub(super) async fn call(
    endpoint: &Endpoint,
    call: &Call,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Replies> {
    let operation = call.operation();
    let rest::Request { method, path, query, body } = rest::Request::new(call)?;
    let mut url = endpoint.url.clone();
    url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    let queries: Vec<_> = [endpoint.url.query().unwrap_or_default(), &query]
        .into_iter()
        .filter(|query| !query.is_empty())
        .collect();
    url.set_query(Some(&*queries.join("&")).filter(|query| !query.is_empty()));

    let method = Method::try_from(method).map_err(|error| ClientError::Setup(error.to_string()))?;
    let mut request =
        endpoint.http.request(method, url).headers(with_version(headers, Version::V1_0));
    if let Some(body) = body {
        // Servers written before A2A 1.0.1 do not parse a body sent as `application/a2a+json`.
        request = request.header(CONTENT_TYPE, "application/json").body(body);
    }
    let response = request.header(ACCEPT, accept(operation)).send().await.map_err(network)?;
    let replies = documents(response, &options.limits).await?.map(move |document| {
        let (event_id, document) = document?;
        Ok((event_id, operation.reply_from_value(&rest::read_response(document)?)?))
    });
    Ok(replies.boxed())
}
