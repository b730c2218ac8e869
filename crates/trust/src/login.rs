//! Signing a person in: the authorization code flow with PKCE, and renewal.

use std::time::Duration;

use countersign_protocol::Timestamp;
use oauth2::basic::{BasicClient, BasicTokenResponse};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, Scope, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::oauth::{lifetime, send};
use crate::oidc::Endpoints;
use crate::{SetupError, TokenError, digest};

/// A token that expires within this time is renewed before it is used.
const RENEWAL_MARGIN: Duration = Duration::from_secs(10);

/// One client at one provider, which asks for tokens for one audience. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginClient {
    id: String,
    secret: Option<String>,
    audience: String,
    token_url: Url,
}

/// A sign-in that waits for the person to come back. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingLogin {
    client: LoginClient,
    issuer: String,
    redirect: Url,
    state: String,
    verifier: String,
}

/// The query with which the provider redirects the person back.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    state: String,
    code: Option<String>,
    error: Option<String>,
    iss: Option<String>,
}

/// A person's tokens. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    client: LoginClient,
    /// The bearer token.
    pub access_token: String,
    refresh_token: Option<String>,
    /// When the bearer token expires.
    pub expires: Timestamp,
}

impl LoginClient {
    fn oauth(
        &self,
    ) -> BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>
    {
        let client = BasicClient::new(ClientId::new(self.id.clone()))
            .set_token_uri(TokenUrl::from_url(self.token_url.clone()));
        match &self.secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.clone())),
            None => client,
        }
    }

    /// The audience as a `resource` parameter, if it is a URI, as RFC 8707 requires. A provider
    /// whose audiences are plain names sets the audience for each client instead.
    fn resource(&self) -> Option<&str> {
        Url::parse(&self.audience).is_ok().then_some(&self.audience)
    }

    fn login(&self, issued: &BasicTokenResponse, requested_at: Timestamp) -> Login {
        Login {
            client: self.clone(),
            access_token: issued.access_token().secret().clone(),
            refresh_token: issued.refresh_token().map(|token| token.secret().clone()),
            expires: requested_at + lifetime(issued),
        }
    }
}

impl PendingLogin {
    /// Begins a sign-in, and returns the page to send the person to.
    pub fn begin(
        provider: &Endpoints,
        (id, secret): (&str, Option<&str>),
        audience: &str,
        scopes: &[String],
        redirect: Url,
    ) -> Result<(Self, Url), SetupError> {
        let (Some(page), Some(token_url)) =
            (provider.authorization_endpoint.clone(), provider.token_endpoint.clone())
        else {
            return Err(SetupError(format!(
                "{} does not offer sign-in for people",
                provider.issuer
            )));
        };
        let client = LoginClient {
            id: id.into(),
            secret: secret.map(Into::into),
            audience: audience.into(),
            token_url,
        };
        let oauth = client
            .oauth()
            .set_auth_uri(AuthUrl::from_url(page))
            .set_redirect_uri(RedirectUrl::from_url(redirect.clone()));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let mut request = oauth
            .authorize_url(CsrfToken::new_random)
            .set_pkce_challenge(challenge)
            .add_scopes(scopes.iter().cloned().map(Scope::new));
        if let Some(resource) = client.resource() {
            request = request.add_extra_param("resource", resource);
        }
        // OpenID Connect grants offline access only with `prompt=consent`.
        if scopes.iter().any(|scope| scope == "offline_access") {
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) = request.url();
        let pending = Self {
            client,
            issuer: provider.issuer.clone(),
            redirect,
            state: state.into_secret(),
            verifier: verifier.into_secret(),
        };
        Ok((pending, url))
    }

    /// Whether this is the sign-in that the callback answers.
    pub fn is_answered_by(&self, callback: &Callback) -> bool {
        digest::secrets_match(&self.state, &callback.state)
            && callback.iss.as_ref().is_none_or(|issuer| *issuer == self.issuer)
    }

    /// Exchanges the callback's code for tokens.
    pub async fn finish(self, callback: Callback) -> Result<Login, TokenError> {
        if !self.is_answered_by(&callback) {
            return Err(TokenError::Refused("an answer to another sign-in".into()));
        }
        let code = callback
            .code
            .ok_or_else(|| TokenError::Refused(callback.error.unwrap_or("no code".into())))?;
        let oauth = self.client.oauth().set_redirect_uri(RedirectUrl::from_url(self.redirect));
        let mut request = oauth
            .exchange_code(AuthorizationCode::new(code))
            .set_pkce_verifier(PkceCodeVerifier::new(self.verifier));
        if let Some(resource) = self.client.resource() {
            request = request.add_extra_param("resource", resource);
        }
        let requested_at = Timestamp::now();
        Ok(self.client.login(&request.request_async(&send).await?, requested_at))
    }
}

impl Login {
    /// Whether these tokens are about to expire, and can be renewed.
    pub fn is_due(&self) -> bool {
        self.refresh_token.is_some() && self.expires < Timestamp::now() + RENEWAL_MARGIN
    }

    /// Renews the tokens. `None` if they are not due for renewal.
    pub async fn renewed(&self) -> Result<Option<Self>, TokenError> {
        let requested_at = Timestamp::now();
        let Some(refresh) = self.refresh_token.clone().filter(|_| self.is_due()) else {
            return Ok(None);
        };
        let oauth = self.client.oauth();
        let token = RefreshToken::new(refresh.clone());
        let mut request = oauth.exchange_refresh_token(&token);
        if let Some(resource) = self.client.resource() {
            request = request.add_extra_param("resource", resource);
        }
        let mut renewed = self.client.login(&request.request_async(&send).await?, requested_at);
        renewed.refresh_token.get_or_insert(refresh);
        Ok(Some(renewed))
    }
}
