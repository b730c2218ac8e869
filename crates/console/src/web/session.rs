//! Sessions. Each holds a credential, which is checked again on every request, so that a session
//! never has more rights than its credential has now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, OriginalUri};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use countersign_engine::store::RecordWrite;
use countersign_engine::{CLAIM_RETRY, Engine};
use countersign_gate::approvals::require_reader;
use countersign_protocol::{Error, ErrorKind, Timestamp};
use countersign_server::{Handle, engine_of};
use countersign_trust::login::Login;
use countersign_trust::{Caller, digest, random_token};
use http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};
use url::form_urlencoded;

use super::{PATH, Site};

const SESSION: &str = "session";
const TICKET: &str = "ticket";
const LIFE: Duration = Duration::from_secs(12 * 3600);

/// How often a page waits for another replica that is renewing its token.
const RENEWAL_TRIES: usize = 20;

/// A provider may take a second use of one refresh token for theft, so each session has a lock.
async fn lock_renewal(record: &str) -> OwnedMutexGuard<()> {
    static LOCKS: Mutex<BTreeMap<String, Arc<Mutex<()>>>> = Mutex::const_new(BTreeMap::new());
    let mut locks = LOCKS.lock().await;
    locks.retain(|_, lock| Arc::strong_count(lock) > 1);
    let lock = locks.entry(record.into()).or_default().clone();
    drop(locks);
    lock.lock_owned().await
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Proof {
    Token(String),
    Login(Box<Login>),
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
struct Session {
    proof: Proof,
    until: Timestamp,
}

/// Someone who is signed in.
pub struct Visitor {
    pub caller: Caller,
    /// Only the console's own pages know it, and each of their forms holds it.
    pub form_token: String,
    record: String,
}

/// The store holds only a digest of what the browser holds.
fn record_of(kind: &str, secret: &str) -> String {
    format!("console/{kind}/1/{}", digest::of(&secret))
}

impl Session {
    async fn create(engine: &Engine, kind: &str, proof: Proof) -> Result<String, Error> {
        let (secret, session) = (random_token(), Self { proof, until: Timestamp::now() + LIFE });
        session.write(engine, &record_of(kind, &secret), 0).await.map(|()| secret)
    }

    async fn write(&self, engine: &Engine, record: &str, version: u64) -> Result<(), Error> {
        let write = RecordWrite::put(record, &countersign_trust::seal(engine.key(), record, self))
            .due(self.until);
        Ok(engine.store().write_records(&[write.expecting(version)], &[]).await?)
    }

    async fn read(engine: &Engine, record: &str) -> Result<(u64, Self), Error> {
        let (version, sealed): (_, String) =
            engine.store().record(record).await?.ok_or_else(signed_out)?.read()?;
        let session = countersign_trust::unseal(engine.key(), record, &sealed)
            .ok()
            .filter(|it: &Self| Timestamp::now() < it.until);
        Ok((version, session.ok_or_else(signed_out)?))
    }

    /// On a task of its own, since a browser that hangs up must not lose a renewed token.
    async fn fresh_proof_apart(engine: Arc<Engine>, record: String) -> Result<Proof, Error> {
        tokio::spawn(async move { Self::fresh_proof(&engine, &record).await })
            .await
            .map_err(|_| signed_out())?
    }

    /// The session's proof, renewed if it has to be and can be.
    async fn fresh_proof(engine: &Engine, record: &str) -> Result<Proof, Error> {
        let proof = Self::read(engine, record).await?.1.proof;
        if !matches!(&proof, Proof::Login(login) if login.is_due()) {
            return Ok(proof);
        }
        let _alone = lock_renewal(record).await;
        for _ in 0..RENEWAL_TRIES {
            if let Some(renewed) = engine.exclusively(record, Self::renew(engine, record)).await? {
                return renewed;
            }
            tokio::time::sleep(CLAIM_RETRY).await;
        }
        Ok(Self::read(engine, record).await?.1.proof)
    }

    async fn renew(engine: &Engine, record: &str) -> Result<Proof, Error> {
        let (version, mut session) = Self::read(engine, record).await?;
        if let Proof::Login(login) = &mut session.proof
            && let Ok(Some(renewed)) = login.renewed().await
        {
            **login = renewed;
            session.write(engine, record, version).await?;
        }
        Ok(session.proof)
    }
}

fn signed_out() -> Error {
    Error::new(ErrorKind::Unauthenticated, "this sign-in has been used, or has ended")
}

/// A link that signs in the first browser to open it, with this token.
pub async fn ticket(handle: &Handle, token: &str) -> Result<String, Error> {
    let ticket = Session::create(engine_of(handle), TICKET, Proof::Token(token.into())).await?;
    Ok(format!("{}{PATH}/enter?ticket={ticket}", handle.url()))
}

impl Site {
    /// Goes through the same door as every other request, with its limits.
    async fn caller(&self, request: &Parts, proof: &Proof) -> Result<Caller, Error> {
        let token = match proof {
            Proof::Token(token) if self.settings.token_login => token,
            Proof::Token(_) => {
                return Err(Error::new(ErrorKind::Unauthenticated, "this console takes no tokens"));
            }
            Proof::Login(login) => &login.access_token,
        };
        let header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            Error::new(ErrorKind::Unauthenticated, "a token is one line of plain text")
        })?;
        let mut request = request.clone();
        request.headers = HeaderMap::from_iter([(AUTHORIZATION, header)]);
        self.handle.authenticate(&request).await
    }

    /// Starts a session, and sends the browser on to `next`, if that is a page of the console.
    pub(super) async fn admit(
        &self,
        request: &Parts,
        proof: Proof,
        next: &str,
    ) -> Result<Response, Error> {
        let caller = self.caller(request, &proof).await?;
        require_reader(&caller)?;
        let secret = Session::create(self.engine(), SESSION, proof).await?;
        tracing::info!(who = ?caller.name(), "signed in to the console");
        let is_page = next.starts_with('/')
            && next.bytes().all(|it| it.is_ascii_alphanumeric() || b"/-_".contains(&it));
        let page = format!("{}{}", self.base, if is_page { next } else { "" });
        Ok(([self.set_cookie(SESSION, secret, LIFE)], Redirect::to(&page)).into_response())
    }

    pub(super) async fn redeem(&self, ticket: &str) -> Result<Proof, Error> {
        let record = record_of(TICKET, ticket);
        let (version, session) = Session::read(self.engine(), &record).await?;
        self.engine()
            .store()
            .write_records(&[RecordWrite::delete(record).expecting(version)], &[])
            .await?;
        Ok(session.proof)
    }

    pub(super) async fn dismiss(&self, visitor: &Visitor) -> Result<Response, Error> {
        self.engine().store().write_records(&[RecordWrite::delete(&visitor.record)], &[]).await?;
        let cleared = self.set_cookie(SESSION, String::new(), Duration::ZERO);
        Ok(([cleared], Redirect::to(&format!("{}/login", self.base))).into_response())
    }

    fn is_https(&self) -> bool {
        self.handle.url().starts_with("https:")
    }

    /// The prefix keeps other hosts of the same domain from setting it.
    fn cookie_name(&self, kind: &str) -> String {
        format!("{}countersign-{kind}", if self.is_https() { "__Host-" } else { "" })
    }

    /// `Lax`, so that a link in chat opens signed in.
    pub(super) fn set_cookie(
        &self,
        kind: &str,
        value: String,
        life: Duration,
    ) -> (HeaderName, String) {
        let cookie = Cookie::build((self.cookie_name(kind), value))
            .path("/")
            .http_only(true)
            .secure(self.is_https())
            .same_site(SameSite::Lax)
            .max_age(life.try_into().unwrap_or_default());
        (SET_COOKIE, cookie.to_string())
    }

    pub(super) fn cookie(&self, request: &Parts, kind: &str) -> Option<String> {
        let (name, headers) = (self.cookie_name(kind), request.headers.get_all(COOKIE));
        let mut cookies = headers
            .iter()
            .flat_map(|it| Cookie::split_parse(String::from_utf8_lossy(it.as_bytes())))
            .flatten();
        cookies.find(|it| it.name() == name).map(|it| it.value().into())
    }

    async fn visitor(&self, request: &Parts) -> Result<Visitor, Error> {
        let record = record_of(SESSION, &self.cookie(request, SESSION).ok_or_else(signed_out)?);
        let caller = self
            .caller(
                request,
                &Session::fresh_proof_apart(engine_of(&self.handle).clone(), record.clone())
                    .await?,
            )
            .await?;
        Ok(Visitor {
            caller,
            form_token: countersign_trust::keyed_digest(
                self.engine().key(),
                "console form",
                &record,
            ),
            record,
        })
    }
}

impl Visitor {
    pub fn check_form(&self, token: &str) -> Result<(), Error> {
        digest::secrets_match(&self.form_token, token).then_some(()).ok_or_else(super::forged)
    }
}

impl FromRequestParts<Arc<Site>> for Visitor {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, site: &Arc<Site>) -> Result<Self, Response> {
        site.visitor(request).await.map_err(|error| {
            if error.kind() != ErrorKind::Unauthenticated {
                return site.problem(error);
            }
            let path = request.extensions.get::<OriginalUri>().map(|it| it.path());
            let next = path
                .and_then(|it| it.strip_prefix(PATH))
                .filter(|it| *it != "/logout")
                .unwrap_or_default();
            let next: String = form_urlencoded::byte_serialize(next.as_bytes()).collect();
            let undecided = request.method == http::Method::POST && !next.is_empty();
            Redirect::to(&format!("{}/login?next={next}&undecided={undecided}", site.base))
                .into_response()
        })
    }
}
