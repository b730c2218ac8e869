//! OAuth 2 client credentials, and their tokens, which are renewed before they expire.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use oauth2::basic::{BasicClient, BasicErrorResponse};
use oauth2::{
    AuthType, ClientId, ClientSecret, HttpRequest, HttpResponse, RequestTokenError, Scope,
    TokenResponse, TokenUrl,
};
use tokio::sync::Mutex;
use url::Url;

use crate::{SetupError, http};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: usize = 256 << 10;
/// The lifetime of a token whose issuer states none.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(300);
/// A longer stated lifetime is cut to this.
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

/// A client's id and secret at an OAuth 2 provider, from which tokens are fetched and renewed.
#[derive(Clone)]
pub struct ClientCredentials {
    token_url: Url,
    id: ClientId,
    secret: ClientSecret,
    scopes: Vec<Scope>,
    resource: Option<String>,
}

impl ClientCredentials {
    /// The secret goes to `token_url` alone, which must be HTTPS or on this machine.
    pub fn new(
        token_url: &str,
        client_id: impl Into<String>,
        client_secret: impl AsRef<str>,
    ) -> Result<Self, SetupError> {
        let token_url = Url::parse(token_url).ok().filter(http::is_private_channel);
        Ok(Self {
            token_url: token_url
                .ok_or_else(|| SetupError("the token endpoint must be an https URL".into()))?,
            id: ClientId::new(client_id.into()),
            secret: ClientSecret::new(client_secret.as_ref().trim().into()),
            scopes: Vec::new(),
            resource: None,
        })
    }

    /// Asks for these scopes.
    pub fn with_scopes(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scopes.extend(scopes.into_iter().map(|scope| Scope::new(scope.into())));
        self
    }

    /// Asks for a token that is meant for this resource (RFC 8707).
    pub fn with_resource(mut self, resource: impl Into<String>) -> Self {
        self.resource = Some(resource.into());
        self
    }

    /// Fetches a token. The secret goes in the form body if `in_form`, and otherwise in Basic
    /// authentication.
    async fn fetch(&self, in_form: bool) -> Result<Token, TokenError> {
        let client = BasicClient::new(self.id.clone())
            .set_auth_type(if in_form { AuthType::RequestBody } else { AuthType::BasicAuth })
            .set_client_secret(self.secret.clone())
            .set_token_uri(TokenUrl::from_url(self.token_url.clone()));
        let mut request = client.exchange_client_credentials().add_scopes(self.scopes.clone());
        if let Some(resource) = &self.resource {
            request = request.add_extra_param("resource", resource);
        }
        let requested_at = Instant::now();
        let issued = request.request_async(&send).await?;
        let lifetime = lifetime(&issued);
        Ok(Token {
            text: issued.access_token().secret().as_str().into(),
            renew_at: requested_at + lifetime * 2 / 3,
            expires_at: requested_at + lifetime,
        })
    }
}

pub(crate) fn lifetime(issued: &impl TokenResponse) -> Duration {
    issued.expires_in().unwrap_or(ASSUMED_LIFETIME).min(MAX_LIFETIME)
}

pub(crate) async fn send(request: HttpRequest) -> Result<HttpResponse, TokenError> {
    let failed = |error| TokenError::Unreachable(http::describe(error));
    let client = http::builder().timeout(TIMEOUT).build().map_err(failed)?;
    let response = client.execute(request.try_into().map_err(failed)?).await.map_err(failed)?;
    let (status, headers) = (response.status(), response.headers().clone());
    if status.is_server_error() || status == 429 {
        return Err(TokenError::Unreachable(format!("it answered {status}")));
    }
    let body = http::read_body(response, MAX_RESPONSE_BYTES).await.map_err(failed)?;
    let mut response =
        HttpResponse::new(body.map_err(|error| TokenError::Refused(error.to_string()))?);
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    Ok(response)
}

impl fmt::Debug for ClientCredentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("ClientCredentials").field("client_id", &self.id).finish_non_exhaustive()
    }
}

/// A token could not be obtained.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// Trying again may help.
    #[error("the token endpoint cannot be reached: {0}")]
    Unreachable(String),
    /// The credentials, scopes or endpoint are wrong.
    #[error("the token endpoint refused the client with {0:?}")]
    Refused(String),
}

impl From<RequestTokenError<Self, BasicErrorResponse>> for TokenError {
    fn from(error: RequestTokenError<Self, BasicErrorResponse>) -> Self {
        match error {
            RequestTokenError::Request(unreachable) => unreachable,
            RequestTokenError::ServerResponse(refusal) => {
                Self::Refused(refusal.error().to_string())
            }
            // The body is not quoted, since it may hold a token.
            _ => Self::Refused("an answer that is not a token".into()),
        }
    }
}

struct Token {
    text: Arc<str>,
    renew_at: Instant,
    expires_at: Instant,
}

/// The current token of one client.
pub struct TokenSource {
    credentials: ClientCredentials,
    token: Mutex<Option<Token>>,
    /// Whether the provider last accepted the secret in the form body.
    in_form: AtomicBool,
}

impl TokenSource {
    /// A source that has fetched nothing yet.
    pub fn new(credentials: ClientCredentials) -> Self {
        Self { credentials, token: Mutex::default(), in_form: AtomicBool::new(false) }
    }

    /// Fetches a token, sending the secret the way that last worked and, if that is refused, the
    /// other way. A provider requires either Basic authentication or the form body of each client,
    /// and its token endpoint does not say which.
    async fn fetch(&self) -> Result<Token, TokenError> {
        let in_form = self.in_form.load(Ordering::Relaxed);
        let refusal = match self.credentials.fetch(in_form).await {
            Err(TokenError::Refused(refusal)) => refusal,
            other => return other,
        };
        match self.credentials.fetch(!in_form).await {
            Ok(token) => {
                self.in_form.store(!in_form, Ordering::Relaxed);
                Ok(token)
            }
            // Report the first refusal, which says more, unless it only rejected the client.
            Err(_) if refusal != "invalid_client" => Err(TokenError::Refused(refusal)),
            Err(error) => Err(error),
        }
    }

    /// The current token, which is renewed once less than a third of its lifetime is left. While
    /// the provider is unreachable, the old token is used until it expires.
    pub async fn token(&self) -> Result<Arc<str>, TokenError> {
        let mut held = self.token.lock().await;
        if let Some(token) = held.as_ref().filter(|token| Instant::now() < token.renew_at) {
            return Ok(token.text.clone());
        }
        match (self.fetch().await, held.as_mut()) {
            (Ok(fresh), _) => Ok(held.insert(fresh).text.clone()),
            (Err(TokenError::Unreachable(_)), Some(old)) if Instant::now() < old.expires_at => {
                // Put off the next try, or every call would wait for the provider to time out.
                old.renew_at = old.expires_at.min(Instant::now() + TIMEOUT);
                Ok(old.text.clone())
            }
            (Err(error), _) => Err(error),
        }
    }

    /// Makes the next call try for a new token. Use it after a server has refused the current one.
    pub async fn invalidate(&self) {
        if let Some(token) = self.token.lock().await.as_mut() {
            token.renew_at = Instant::now();
        }
    }
}
