//! Sessions, as encrypted records in the store.
//!
//! A session holds the credential that the user signed in with, and no rights of its own. The
//! credential is checked again on every request, so a session never has more rights than its
//! credential has now. The exception is an ID token, whose groups stay as they were at the sign-in.
//! A ticket is stored in the same way, and is exchanged once for a session.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use countersign_engine::store::RecordWrite;
use countersign_engine::{CLAIM_RETRY, Engine};
use countersign_gate::approvals::SIGN_IN_LIFETIME;
use countersign_gate::display::CONSOLE_PATH;
use countersign_protocol::{Error, ErrorKind, Timestamp};
use countersign_server::{Handle, engine_of};
use countersign_trust::login::Login;
use countersign_trust::{SignedIn, SignedInPerson, digest, random_token, seal, unseal};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OwnedMutexGuard};

pub(super) const SESSION: &str = "session";
pub(super) const TICKET: &str = "ticket";
pub(super) const LIFETIME: Duration = SIGN_IN_LIFETIME;

/// How many times a request waits for another replica that is renewing the same token.
const RENEWAL_TRIES: usize = 20;

/// Locks one session against other renewals in this process. An identity provider may treat a
/// second use of one refresh token as theft.
async fn lock_renewal(key: &str) -> OwnedMutexGuard<()> {
    static LOCKS: Mutex<BTreeMap<String, Arc<Mutex<()>>>> = Mutex::const_new(BTreeMap::new());
    let mut locks = LOCKS.lock().await;
    locks.retain(|_, lock| Arc::strong_count(lock) > 1);
    let lock = locks.entry(key.into()).or_default().clone();
    drop(locks);
    lock.lock_owned().await
}

/// What a user signed in with. This is a stored format.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum UserCredential {
    /// A bearer token, pasted or from a ticket.
    Token(String),
    /// The tokens from an identity provider.
    Login(Box<Login>),
    /// Who an ID token said that they were, and until when that is believed.
    Person(Box<SignedInPerson>, Timestamp),
}

impl From<&UserCredential> for SignedIn {
    fn from(credential: &UserCredential) -> Self {
        match credential {
            UserCredential::Token(token) => Self::Token(token.clone()),
            UserCredential::Login(login) => Self::Token(login.access_token.clone()),
            UserCredential::Person(identity, until) => Self::Person(identity.clone(), *until),
        }
    }
}

/// This is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Session {
    #[serde(rename = "proof")]
    credential: UserCredential,
    until: Timestamp,
}

/// The key of a session's or a ticket's record. It has only a digest of the secret that the browser
/// holds.
pub(super) fn record_key(kind: &str, secret: &str) -> String {
    format!("console/{kind}/1/{}", digest::of(&secret))
}

impl Session {
    /// Stores a session or a ticket, and returns the secret that the browser presents for it.
    pub async fn create(
        engine: &Engine,
        kind: &str,
        credential: UserCredential,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let secret = random_token();
        let session = Self { credential, until: Timestamp::now() + lifetime };
        session.write(engine, &record_key(kind, &secret), 0).await.map(|()| secret)
    }

    async fn write(&self, engine: &Engine, key: &str, version: u64) -> Result<(), Error> {
        let write = RecordWrite::put(key, &seal(engine.key(), key, self)).due(self.until);
        Ok(engine.store().write_records(&[write.expecting(version)], &[]).await?)
    }

    async fn read(engine: &Engine, key: &str) -> Result<(u64, Self), Error> {
        let (version, sealed): (_, String) =
            engine.store().record(key).await?.ok_or_else(signed_out)?.read()?;
        let session = unseal(engine.key(), key, &sealed)
            .ok()
            .filter(|session: &Self| Timestamp::now() < session.until);
        Ok((version, session.ok_or_else(signed_out)?))
    }

    /// Runs `fresh_credential` on a task of its own, so that a renewed token is stored even if the
    /// browser hangs up.
    pub async fn fresh_credential_detached(
        engine: Arc<Engine>,
        key: String,
    ) -> Result<UserCredential, Error> {
        tokio::spawn(async move { Self::fresh_credential(&engine, &key).await })
            .await
            .map_err(|_| signed_out())?
    }

    /// The session's credential, renewed first if that is due. If it cannot be renewed, this
    /// returns the old one.
    async fn fresh_credential(engine: &Engine, key: &str) -> Result<UserCredential, Error> {
        let credential = Self::read(engine, key).await?.1.credential;
        if !matches!(&credential, UserCredential::Login(login) if login.is_due()) {
            return Ok(credential);
        }
        let _guard = lock_renewal(key).await;
        for _ in 0..RENEWAL_TRIES {
            if let Some(renewed) = engine.exclusively(key, Self::renew(engine, key)).await? {
                return renewed;
            }
            tokio::time::sleep(CLAIM_RETRY).await;
        }
        Ok(Self::read(engine, key).await?.1.credential)
    }

    async fn renew(engine: &Engine, key: &str) -> Result<UserCredential, Error> {
        let (version, mut session) = Self::read(engine, key).await?;
        if let UserCredential::Login(login) = &mut session.credential
            && let Ok(Some(renewed)) = login.renewed().await
        {
            **login = renewed;
            session.write(engine, key, version).await?;
        }
        Ok(session.credential)
    }
}

pub(super) fn signed_out() -> Error {
    Error::new(ErrorKind::Unauthenticated, "this sign-in has been used, or has ended")
}

/// A one-time link. The first browser to open it is signed in.
pub struct SignInLink {
    pub url: String,
    key: String,
}

impl SignInLink {
    pub async fn new(handle: &Handle, token: &str) -> Result<Self, Error> {
        let credential = UserCredential::Token(token.into());
        let ticket = Session::create(engine_of(handle), TICKET, credential, LIFETIME).await?;
        let url = format!("{}{CONSOLE_PATH}/enter?ticket={ticket}", handle.url());
        Ok(Self { url, key: record_key(TICKET, &ticket) })
    }

    pub async fn has_been_opened(&self, handle: &Handle) -> bool {
        matches!(engine_of(handle).store().record(&self.key).await, Ok(None))
    }
}

/// Deletes a ticket of this kind, and returns its credential.
pub(super) async fn redeem(
    engine: &Engine,
    kind: &str,
    ticket: &str,
) -> Result<UserCredential, Error> {
    let key = record_key(kind, ticket);
    let (version, session) = Session::read(engine, &key).await?;
    engine.store().write_records(&[RecordWrite::delete(key).expecting(version)], &[]).await?;
    Ok(session.credential)
}
