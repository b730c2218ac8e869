//! The HTTP+JSON transport.

use countersign_protocol::{Call, Version, rest};
use futures_util::StreamExt;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Method};

use super::{Endpoint, Replies, response};
use crate::builder::Options;
use crate::error::network;
use crate::{ClientError, Result};

pub(super) async fn call(
    endpoint: &Endpoint,
    call: &Call,
    headers: &HeaderMap,
    options: &Options,
) -> Result<Replies> {
    let (operation, rest::Request { method, path, query, body }) =
        (call.operation(), rest::Request::new(call)?);
    let mut url = endpoint.url.clone();
    url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    let queries: Vec<_> = [endpoint.url.query().unwrap_or_default(), &query]
        .into_iter()
        .filter(|it| !it.is_empty())
        .collect();
    url.set_query(Some(&*queries.join("&")).filter(|it| !it.is_empty()));

    let method = Method::try_from(method).map_err(|error| ClientError::Setup(error.to_string()))?;
    let mut request =
        endpoint.http.request(method, url).headers(super::with_version(headers, Version::V1_0));
    if let Some(body) = body {
        // Not `application/a2a+json`, which servers written before 1.0.1 leave unparsed.
        request = request.header(CONTENT_TYPE, "application/json").body(body);
    }
    let answer =
        request.header(ACCEPT, response::accept(operation)).send().await.map_err(network)?;
    let replies = response::documents(answer, &options.limits).await?.map(move |document| {
        let (event_id, document) = document?;
        Ok((event_id, operation.reply_from_value(&rest::read_response(document)?)?))
    });
    Ok(replies.boxed())
}
