//! The bindings. Each parses a request into a `Call`, and writes the service's result as a
//! response.

mod body;
#[cfg(feature = "grpc")]
mod grpc;
mod headers;
mod jsonrpc;
mod response;
mod rest;
mod router;
mod sse;
mod well_known;

pub(crate) use self::body::RequestBody;
pub use self::response::with_status;
pub(crate) use self::router::router;
pub use self::sse::escape_line_breaks;
