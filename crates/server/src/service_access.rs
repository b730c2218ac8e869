//! Access to the service for the binary's routes that do not speak A2A.

use axum::body::Body;
use countersign_protocol::{Call, Error, ErrorKind, Limits, Reply, Version, json};
use countersign_trust::{Caller, Credential, Identity, SetupError};
use http::HeaderMap;
use http::request::Parts;

use crate::admission::{Sessions, presented};
use crate::binding::RequestBody;
use crate::handle::Handle;
use crate::service::CallOutput;

/// Lets a route use a running server's authentication, limits and operations, as a binding does.
#[derive(Clone, Copy)]
pub struct ServiceAccess<'a>(pub &'a Handle);

impl ServiceAccess<'_> {
    /// Like [`Handle::authenticate`], for the route given to
    /// [`with_confined_route`](crate::with_confined_route). Of the identity providers' tokens, that
    /// route accepts only those issued for it, and no other route accepts those.
    pub async fn admit_confined(self, request: &Parts) -> Result<Caller, Error> {
        self.0.service.admission.admit_confined(request).await
    }

    /// Checks again the credential of a request that [`admit_confined`](Self::admit_confined) let
    /// in, for a stream that stays open. It counts toward no limit.
    pub async fn readmit_confined(self, request: &Parts) -> Result<Caller, Error> {
        self.0.service.admission.authenticator().authenticate(presented(request, true)).await
    }

    /// Has the server take the tokens of these sessions. Only the first call counts.
    pub fn accept_sessions(self, sessions: impl Sessions + 'static) {
        let _ = self.0.service.admission.sessions.set(Box::new(sessions));
    }

    /// The identity in the ID token that this issuer has just given for a sign-in with this nonce.
    pub async fn verify_id_token(
        self,
        issuer: &str,
        token: &str,
        nonce: &str,
    ) -> Result<countersign_trust::SignedInPerson, Error> {
        self.0.service.admission.authenticator().verify_id_token(issuer, token, nonce).await
    }

    /// Replaces the server's credentials with these. Its card does not change.
    pub fn replace_credentials(
        self,
        credentials: &[(Credential, Identity)],
    ) -> Result<(), SetupError> {
        let admission = &self.0.service.admission;
        admission.set_authenticator(admission.authenticator().with_credentials(credentials)?);
        Ok(())
    }

    /// The server's bounds on what callers send.
    pub fn limits(&self) -> &Limits {
        &self.0.service.limits
    }

    /// Reads a JSON body within those bounds.
    pub async fn read_json(self, request: &Parts, body: Body) -> Result<Vec<u8>, Error> {
        let body = RequestBody::new(body).read_json(&request.headers, self.limits()).await?;
        json::check_depth(&body, self.limits().max_depth)?;
        Ok(body)
    }

    /// Makes a unary call, with every check that a binding would apply. A streaming call is an
    /// error. The reply has each task's true state, whoever the caller is.
    pub async fn call(
        self,
        caller: &Caller,
        headers: &HeaderMap,
        call: Call,
    ) -> Result<Reply, Error> {
        let service = &self.0.service;
        let mut context = service.context(caller.clone(), Version::V1_0, headers);
        context.hides_waits = false;
        match service.call(&context, call).await? {
            CallOutput::Reply(reply) => Ok(*reply),
            CallOutput::Stream(_) => {
                Err(Error::new(ErrorKind::UnsupportedOperation, "this route cannot stream"))
            }
        }
    }
}
