//! The service, for routes of the binary that speak something other than A2A.

use axum::body::Body;
use countersign_protocol::{Call, Error, ErrorKind, Limits, Reply, Version, json};
use countersign_trust::{Caller, Credential, Identity, SetupError};
use http::HeaderMap;
use http::request::Parts;

use crate::Handle;
use crate::binding::Incoming;
use crate::service::Answer;

/// What the bindings can do with a running server.
#[derive(Clone, Copy)]
pub struct ServiceAccess<'a>(pub &'a Handle);

impl ServiceAccess<'_> {
    /// As [`Handle::authenticate`], for the confined route.
    pub async fn admit_confined(self, request: &Parts) -> Result<Caller, Error> {
        self.0.service.door.admit_at(request, true).await
    }

    /// Takes these credentials from now on, in place of the server's own. Its card stays as it is.
    pub fn replace_credentials(
        self,
        credentials: &[(Credential, Identity)],
    ) -> Result<(), SetupError> {
        let door = &self.0.service.door;
        door.authenticator().with_credentials(credentials).map(|it| door.replace(it))
    }

    /// The server's bounds on what callers send.
    pub fn limits(&self) -> &Limits {
        &self.0.service.limits
    }

    /// Reads a JSON body within those bounds.
    pub async fn read_json(self, request: &Parts, body: Body) -> Result<Vec<u8>, Error> {
        let body = Incoming::new(body).read_json(&request.headers, self.limits()).await?;
        json::check_depth(&body, self.limits().max_depth)?;
        Ok(body)
    }

    /// Makes a call that has one answer, with every check that it would meet on a binding.
    pub async fn call(
        self,
        caller: &Caller,
        headers: &HeaderMap,
        call: Call,
    ) -> Result<Reply, Error> {
        let service = &self.0.service;
        match service.call(&service.context(caller.clone(), Version::V1_0, headers), call).await? {
            Answer::One(reply) => Ok(*reply),
            Answer::Stream(_) => {
                Err(Error::new(ErrorKind::UnsupportedOperation, "this route cannot stream"))
            }
        }
    }
}
