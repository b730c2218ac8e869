//! An address on HTTP, with its credential. An API and an MCP server each have one.

use std::sync::Arc;

use countersign_trust::TokenSource;
use countersign_trust::http::secret_header;
use http::HeaderMap;
use url::Url;

use crate::Info;

pub struct Endpoint {
    pub url: Url,
    /// They include a fixed bearer token, if there is one.
    pub headers: HeaderMap,
    /// Set if bearer tokens come by OAuth.
    pub tokens: Option<TokenSource>,
}

impl Endpoint {
    /// The present OAuth token, if it has any. The backend's redactor learns it.
    pub(crate) async fn token(&self, info: &Info) -> Result<Option<Arc<str>>, String> {
        let Some(source) = &self.tokens else { return Ok(None) };
        let token = source.token().await.map_err(|error| error.to_string())?;
        info.redactor.learn(&token);
        Ok(Some(token))
    }

    /// Has the next request get a new OAuth token.
    pub(crate) async fn forget_token(&self) {
        if let Some(source) = &self.tokens {
            source.invalidate().await;
        }
    }

    pub(crate) fn headers_with(&self, token: Option<&str>) -> HeaderMap {
        let mut headers = self.headers.clone();
        let bearer = |token| secret_header("authorization", &format!("Bearer {token}"));
        headers.extend(token.and_then(bearer));
        headers
    }
}
