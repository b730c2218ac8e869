//! Admission control: authentication and rate limits, for every binding and route.

use std::hash::Hash;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use axum::extract::ConnectInfo;
use countersign_engine::{CommitHook, Observation};
use countersign_protocol::{Error, ErrorKind, Limits};
use countersign_trust::tls::ClientCertificate;
use countersign_trust::{API_KEY_HEADER, Authenticator, Caller, RequestCredentials, SignedIn};
use governor::clock::Clock;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use http::header::AUTHORIZATION;
use http::request::Parts;
use parking_lot::RwLock;

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// How the bearer token of a session begins.
pub const SESSION_PREFIX: &str = "countersign-session-";

/// The sessions that a server's own routes have opened.
#[async_trait]
pub trait Sessions: Send + Sync {
    /// What the session stands on whose token is this after [`SESSION_PREFIX`].
    async fn find(&self, secret: &str) -> Result<SignedIn, Error>;
}

/// The other end of a request's connection.
#[derive(Clone)]
pub(crate) struct Peer {
    pub address: IpAddr,
    pub certificate: Option<Arc<ClientCertificate>>,
}

pub(crate) struct Admission {
    authenticator: RwLock<Arc<Authenticator>>,
    pub sessions: OnceLock<Box<dyn Sessions>>,
    commit_hook: Option<Arc<dyn CommitHook>>,
    /// Limits requests for each caller, or for each network if callers are anonymous.
    requests: Option<DefaultKeyedRateLimiter<(String, Option<IpAddr>)>>,
    /// Limits failed authentications for each network.
    failures: Option<DefaultKeyedRateLimiter<Option<IpAddr>>>,
}

/// The credentials that came with a request.
pub(crate) fn presented(request: &Parts, is_confined: bool) -> RequestCredentials<'_> {
    RequestCredentials {
        authorization: request.headers.get(AUTHORIZATION).map(|value| value.as_bytes()),
        api_key: request.headers.get(API_KEY_HEADER).map(|value| value.as_bytes()),
        certificate: request.extensions.get::<Peer>().and_then(|peer| peer.certificate.as_deref()),
        is_confined,
    }
}

impl Admission {
    pub fn new(
        authenticator: Authenticator,
        limits: &Limits,
        commit_hook: Option<Arc<dyn CommitHook>>,
    ) -> Self {
        let at_least_one = |count| NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN);
        Self {
            authenticator: RwLock::new(authenticator.into()),
            sessions: OnceLock::new(),
            commit_hook,
            requests: limits
                .max_requests_per_second
                .map(|rate| RateLimiter::keyed(Quota::per_second(at_least_one(rate)))),
            failures: limits
                .max_failed_logins_per_minute
                .map(|rate| RateLimiter::keyed(Quota::per_minute(at_least_one(rate)))),
        }
    }

    pub fn authenticator(&self) -> Arc<Authenticator> {
        self.authenticator.read().clone()
    }

    pub fn set_authenticator(&self, authenticator: Authenticator) {
        *self.authenticator.write() = authenticator.into();
    }

    /// Authenticates a request, and counts it against its caller's rate limit.
    pub async fn admit(&self, request: &Parts) -> Result<Caller, Error> {
        self.admit_to_route(request, false).await
    }

    /// Like [`admit`](Self::admit), for the route that is an OAuth resource of its own.
    pub async fn admit_confined(&self, request: &Parts) -> Result<Caller, Error> {
        self.admit_to_route(request, true).await
    }

    /// A route that has found a session for itself passes it in the request's extensions.
    async fn authenticate(
        &self,
        request: &Parts,
        presented: RequestCredentials<'_>,
    ) -> Result<Caller, Error> {
        let (authenticator, is_confined) = (self.authenticator(), presented.is_confined);
        let Some(sessions) = self.sessions.get() else {
            return authenticator.authenticate(presented).await;
        };
        let secret =
            || str::from_utf8(presented.bearer_token()?).ok()?.strip_prefix(SESSION_PREFIX);
        let session = match (request.extensions.get::<SignedIn>(), secret()) {
            (Some(session), _) => session.clone(),
            (None, Some(secret)) => sessions.find(secret).await?,
            (None, None) => return authenticator.authenticate(presented).await,
        };
        Box::pin(authenticator.resume(&session, is_confined)).await
    }

    /// Checks the credential before the limit on failures, so that wrong guesses cannot lock out a
    /// caller whose credential is valid.
    async fn admit_to_route(&self, request: &Parts, is_confined: bool) -> Result<Caller, Error> {
        let peer = request.extensions.get::<Peer>();
        let network = || {
            let mounted =
                || request.extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.ip());
            peer.map(|peer| peer.address).or_else(mounted).map(network_of)
        };
        let presented = presented(request, is_confined);
        let refused = |_: &Error| {
            if let Some(hook) = &self.commit_hook {
                hook.observe(Observation::AuthenticationRefused);
            }
        };
        match self.authenticate(request, presented).await.inspect_err(refused) {
            Ok(caller) => {
                let key = || (caller.name().into(), network().filter(|_| caller.name().is_empty()));
                check_rate(&self.requests, key, "the caller has sent too many requests")?;
                Ok(caller)
            }
            Err(error) if presented.is_empty() || error.kind() != ErrorKind::Unauthenticated => {
                Err(error)
            }
            Err(error) => {
                let problem = "too many wrong credentials have come from this address";
                check_rate(&self.failures, network, problem)?;
                tracing::info!(%error, from = ?network(), "refused a credential");
                Err(error)
            }
        }
    }

    /// Keeps removing idle callers from the rate limiters, so that memory grows only with the
    /// number of active callers.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            self.requests.iter().for_each(|limiter| limiter.retain_recent());
            self.failures.iter().for_each(|limiter| limiter.retain_recent());
        }
    }
}

/// Counts one event against `key`, and fails if that exceeds the limit. `None` is no limit.
fn check_rate<K: Clone + Eq + Hash>(
    limiter: &Option<DefaultKeyedRateLimiter<K>>,
    key: impl FnOnce() -> K,
    problem: &str,
) -> Result<(), Error> {
    let Some(limiter) = limiter else { return Ok(()) };
    limiter.check_key(&key()).map_err(|until| {
        Error::new(ErrorKind::RateLimited, format!("{problem}; wait and try again"))
            .with_retry_after(until.wait_time_from(limiter.clock().now()))
    })
}

/// The address that rate limits count against. For IPv6 that is the /64, because one host can
/// choose any address in it.
fn network_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_ipv6_network_counts_as_one_address_and_mapped_ipv4_hosts_do_not() {
        let network = |text: &str| network_of(text.parse().unwrap());
        assert_eq!(network("2001:db8::1"), network("2001:db8::2"));
        assert_ne!(network("2001:db8::1"), network("2001:db8:0:1::1"));
        assert_ne!(network("::ffff:192.0.2.1"), network("::ffff:192.0.2.2"));
    }
}
