//! A stand-in identity provider: discovery, a JWKS, and tokens with whatever claims a test wants.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::routing::get;
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_protocol::Timestamp;
use http::StatusCode;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use parking_lot::Mutex;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::{Value, json};

use super::serve;

/// The table `[oidc.NAME]` as `docs/identity.md` has it, with this issuer in place of its own.
pub fn documented_provider(name: &str, issuer: &str) -> String {
    let page = include_str!("../../../../../docs/identity.md");
    let table = &page[page.find(&format!("[oidc.{name}]\n")).unwrap()..];
    let lines = table.lines().take_while(|line| !line.is_empty() && *line != "```");
    let own = |line: &str| match line.starts_with("issuer") {
        true => format!("issuer = {issuer:?}\n"),
        false => line.replace("env = \"CONSOLE_SECRET\"", "file = \"secret\"") + "\n",
    };
    lines.map(own).collect()
}

pub struct Provider {
    pub url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// The last key signs new tokens.
    keys: Mutex<Vec<KeyPair>>,
    is_down: AtomicBool,
}

impl State {
    fn answer(&self, body: Value) -> Result<Json<Value>, StatusCode> {
        if self.is_down.load(Ordering::SeqCst) {
            Err(StatusCode::BAD_GATEWAY)
        } else {
            Ok(Json(body))
        }
    }

    fn jwks(&self) -> Value {
        let jwk = |(index, key): (usize, &KeyPair)| {
            let [x, y] = [1..33, 33..65]
                .map(|half| BASE64_URL_SAFE_NO_PAD.encode(&key.public_key_raw()[half]));
            json!({ "kty": "EC", "crv": "P-256", "kid": index.to_string(), "x": x, "y": y })
        };
        json!({ "keys": self.keys.lock().iter().enumerate().map(jwk).collect::<Vec<_>>() })
    }
}

impl Provider {
    pub async fn start() -> Self {
        Self::start_with(json!({})).await
    }

    /// `found` has further members for its discovery document.
    pub async fn start_with(mut found: Value) -> Self {
        let state = Arc::new(State::default());
        let (one, other) = (state.clone(), state.clone());
        let url = serve(|url| {
            (found["issuer"], found["jwks_uri"]) = (url.into(), format!("{url}/jwks").into());
            Router::new()
                .route("/.well-known/openid-configuration", get(async move || one.answer(found)))
                .route("/jwks", get(async move || other.answer(other.jwks())))
        });
        let provider = Self { url: url.await, state };
        provider.rotate();
        provider
    }

    /// The provider's table for a gate's config. More keys can be appended to it.
    pub fn config(&self) -> String {
        format!("[oidc.corp]\nissuer = {:?}\naudience = \"gate\"\n", self.url)
    }

    pub fn rotate(&self) {
        self.state.keys.lock().push(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.is_down.store(is_down, Ordering::SeqCst);
    }

    pub fn in_seconds(seconds: i64) -> i64 {
        Timestamp::now().as_millis() / 1000 + seconds
    }

    /// A valid token for the gate. `claims` add to the default claims or replace them.
    pub fn token(&self, subject: &str, claims: Value) -> String {
        let mut all = json!({
            "iss": self.url,
            "aud": "gate",
            "sub": subject,
            "exp": Self::in_seconds(3600),
            "scope": "skill:* approve",
        });
        all.as_object_mut().unwrap().extend(claims.as_object().unwrap().clone());
        let keys = self.state.keys.lock();
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some((keys.len() - 1).to_string());
        jsonwebtoken::encode(
            &header,
            &all,
            &EncodingKey::from_ec_der(&keys.last().unwrap().serialize_der()),
        )
        .unwrap()
    }
}
