//! Reading a request's body within the limits.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use countersign_protocol::{Error, ErrorKind, Limits, json, media};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::headers::header_text;

/// How long a refused body is read and thrown away.
const LINGER: Duration = Duration::from_secs(5);

/// A request's body. If it is dropped unread, the rest is read and discarded in the background.
///
/// Many clients read no response until they have sent everything. If we closed the connection
/// first, they would see a reset instead of our error.
pub(crate) struct RequestBody(Option<Body>);

impl RequestBody {
    pub fn new(body: Body) -> Self {
        Self(Some(body))
    }

    /// Reads a body of at most `max` bytes. A longer one is refused as soon as its length is known,
    /// either from the headers or from `announced`, which reads a length prefix in the bytes so
    /// far.
    pub async fn read(
        mut self,
        max: usize,
        announced: fn(&[u8]) -> u64,
        limits: &Limits,
    ) -> Result<Vec<u8>, Error> {
        let read = async {
            let mut bytes = Vec::new();
            while let Some(body) = &mut self.0 {
                let expected = (bytes.len() as u64).saturating_add(body.size_hint().lower());
                if expected.max(announced(&bytes)) > max as u64 {
                    return Err(json::too_large("the request", limits.max_bytes));
                }
                match body.frame().await {
                    Some(Ok(frame)) => {
                        bytes.extend_from_slice(&frame.into_data().unwrap_or_default())
                    }
                    Some(Err(_)) => {
                        return Err(Error::new(
                            ErrorKind::InvalidRequest,
                            "the request's body was cut off",
                        ));
                    }
                    None => self.0 = None,
                }
            }
            Ok(bytes)
        };
        let late = |_| {
            Error::new(
                ErrorKind::InvalidRequest,
                format!("the request's body took more than {:?} to arrive", limits.body_timeout),
            )
        };
        timeout(limits.body_timeout, read).await.map_err(late)?
    }

    /// Reads a body that is empty or declared as JSON. Requiring that media type also stops a web
    /// page from posting across origins to an agent on its visitor's machine.
    pub async fn read_json(self, headers: &HeaderMap, limits: &Limits) -> Result<Vec<u8>, Error> {
        let is_empty = self.0.as_ref().is_none_or(HttpBody::is_end_stream);
        if !is_empty && !header_text(headers, CONTENT_TYPE).is_some_and(media::is_json) {
            return Err(Error::new(
                ErrorKind::ContentTypeNotSupported,
                "the request's Content-Type must be application/json",
            ));
        }
        let body = self.read(limits.max_bytes, |_| 0, limits).await?;
        check_values(&body, |body| json::Size::of(body).values, limits).map(|()| body)
    }
}

/// Refuses a request with too many values, which would take far more memory once parsed than its
/// length suggests. A value takes at least one byte, so a short request is not counted.
pub(super) fn check_values(
    request: &[u8],
    count: fn(&[u8]) -> usize,
    limits: &Limits,
) -> Result<(), Error> {
    match limits.max_values {
        Some(max) if request.len() > max && count(request) > max => Err(json::too_many_values(max)),
        _ => Ok(()),
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        if let Some(mut body) = self.0.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let discard = async move { while let Some(Ok(_)) = body.frame().await {} };
            runtime.spawn(timeout(LINGER, discard));
        }
    }
}
