//! An API key: an OAuth client, whose id and secret can also be sent together as a bearer token.

use std::collections::HashMap;

use axum::routing::post;
use axum::{Form, Json, Router};
use countersign_trust::{digest, random_token};
use http::StatusCode;
use serde_json::json;

pub(crate) const TOKEN_PATH: &str = "/oauth2/token";
const STATED_LIFETIME_SECONDS: u32 = 900;

#[derive(Clone)]
pub struct ApiKey {
    pub id: String,
    pub secret: String,
}

impl ApiKey {
    pub(crate) fn random() -> Self {
        Self { id: random_token(), secret: random_token() }
    }

    pub fn bearer(&self) -> String {
        format!("bex_{}_{}", self.id, self.secret)
    }

    /// The endpoint that issues `token`. As on bex, the client's id and secret must be in the form,
    /// and Basic authentication does not count.
    pub(crate) fn routes(self, token: String) -> Router {
        let issue = async move |Form(form): Form<HashMap<String, String>>| {
            let has = |name: &str, wanted: &str| {
                form.get(name).is_some_and(|sent| digest::secrets_match(sent, wanted))
            };
            if !(has("client_id", &self.id) && has("client_secret", &self.secret)) {
                return (StatusCode::UNAUTHORIZED, Json(json!({ "error": "invalid_client" })));
            }
            let issued = json!({
                "access_token": token,
                "token_type": "bearer",
                "expires_in": STATED_LIFETIME_SECONDS,
            });
            (StatusCode::OK, Json(issued))
        };
        Router::new().route(TOKEN_PATH, post(issue))
    }
}
