//! Where a redirect leads. The gate follows none, and only reads it to say what went wrong.

use http::header::LOCATION;
use reqwest::Response;
use url::Url;

pub(crate) fn location(response: &Response) -> Option<Url> {
    response.url().join(response.headers().get(LOCATION)?.to_str().ok()?).ok()
}

/// Whether the path of `to` is that of `from` with a `/` at its end.
pub(crate) fn adds_slash(from: &Url, to: &Url) -> bool {
    to.path().strip_suffix('/') == Some(from.path())
}
