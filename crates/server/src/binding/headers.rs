//! Reading a request's headers, and the version of A2A that it asks for.

use countersign_protocol::{Error, ErrorKind, Version, header};
use http::HeaderMap;
use http::header::AsHeaderName;
use http::request::Parts;

use crate::service::Service;

pub(super) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The version that a request names in its header or query, if it names one.
pub(super) fn stated_version(request: &Parts) -> Result<Option<Version>, Error> {
    let in_header =
        request.headers.get(header::VERSION).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let in_query = || {
        let mut pairs = url::form_urlencoded::parse(request.uri.query()?.as_bytes());
        pairs.find(|(name, _)| name.eq_ignore_ascii_case(header::VERSION)).map(|(_, value)| value)
    };
    let Some(name) = in_header.or_else(in_query).filter(|name| !name.trim().is_empty()) else {
        return Ok(None);
    };
    Version::from_name(&name).map(Some).ok_or_else(unsupported_version)
}

/// Checks the version of a request whose method or route exists only in 1.0.
///
/// By the specification, a request that names no version means 0.3. This one can only mean 1.0, so
/// it is served as such unless the server has strict versions.
pub(super) fn require_current_version(
    service: &Service,
    request: &Parts,
) -> Result<Version, Error> {
    match stated_version(request)? {
        Some(Version::V1_0) => Ok(Version::V1_0),
        None if !service.strict_versions => Ok(Version::V1_0),
        _ => Err(unsupported_version()),
    }
}

fn unsupported_version() -> Error {
    let problem = "this route does not speak that version of A2A; send `A2A-Version: 1.0`, or see \
        the card for where 0.3 is served";
    Error::new(ErrorKind::VersionNotSupported, problem)
}
