//! Sending one call to one endpoint, over JSON-RPC, REST or gRPC.

mod dispatch;
mod endpoint;
#[cfg(feature = "grpc")]
mod grpc;
mod jsonrpc;
mod response;
mod rest;

pub(crate) use self::dispatch::call;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::response::Replies;
