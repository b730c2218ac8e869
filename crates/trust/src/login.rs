//! Signing a person in: the authorization code flow with PKCE, and renewal.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use countersign_protocol::Timestamp;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
    BasicTokenType,
};
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet, EndpointSet,
    ExtraTokenFields, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, Scope,
    StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::oauth::{lifetime, send};
use crate::oidc::{Dialect, Endpoints};
use crate::{SetupError, TokenError, digest, http, random_token};

/// A token that expires within this time is renewed before it is used.
const RENEWAL_MARGIN: Duration = Duration::from_secs(10);

type Response = StandardTokenResponse<AboutPerson, BasicTokenType>;
type Client<Authorization = EndpointNotSet> = oauth2::Client<
    BasicErrorResponse,
    Response,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    Authorization,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

/// What a sign-in's answer says of the person, beside their tokens.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AboutPerson {
    /// A provider's ID token, which is not verified yet.
    pub id_token: Option<String>,
    /// A gate's name for the person.
    pub subject: Option<String>,
}

impl ExtraTokenFields for AboutPerson {}

/// Where a person signs in: at a provider, or at a gate, which sends them on to its provider.
pub struct SignInPlace {
    /// The `iss` of its answers.
    pub issuer: String,
    /// Where the person's browser goes.
    pub page: Url,
    /// Where the code is exchanged.
    pub token_url: Url,
    /// How it must be asked.
    pub dialect: Dialect,
}

impl TryFrom<&Endpoints> for SignInPlace {
    type Error = SetupError;

    fn try_from(provider: &Endpoints) -> Result<Self, SetupError> {
        let issuer = provider.issuer.clone();
        let private = |url: &Option<Url>| {
            let refusal = || SetupError(format!("{issuer} offers people no sign-in over HTTPS"));
            url.clone().filter(http::is_private_channel).ok_or_else(refusal)
        };
        let page = private(&provider.authorization_endpoint)?;
        let token_url = private(&provider.token_endpoint)?;
        Ok(Self { issuer, page, token_url, dialect: provider.dialect() })
    }
}

/// One client at one provider, which asks for tokens for one audience. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LoginClient {
    id: String,
    secret: Option<String>,
    /// Empty if it wants only to know who the person is.
    audience: String,
    token_url: Url,
    #[serde(default)]
    dialect: Dialect,
}

/// A sign-in that waits for the person to come back. This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingLogin {
    client: LoginClient,
    /// The provider.
    pub issuer: String,
    redirect: Url,
    state: String,
    /// What the ID token must repeat.
    pub nonce: String,
    verifier: String,
}

/// The query with which the provider redirects the person back.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Callback {
    state: String,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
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

/// The PKCE challenge that this verifier answers.
pub fn challenge_of(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest::sha256(verifier.as_bytes()))
}

impl LoginClient {
    fn oauth(&self) -> Client {
        let client = oauth2::Client::new(ClientId::new(self.id.clone()))
            .set_token_uri(TokenUrl::from_url(self.token_url.clone()));
        match &self.secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.clone())),
            None => client,
        }
    }

    /// The audience as a `resource` parameter, if it is a URI, as RFC 8707 requires. A provider
    /// whose audiences are plain names sets the audience for each client instead.
    fn resource(&self) -> Option<&str> {
        let is_taken = self.dialect == Dialect::Standard && Url::parse(&self.audience).is_ok();
        is_taken.then_some(&self.audience)
    }

    fn login(&self, issued: &Response, requested_at: Timestamp) -> Login {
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
        SignInPlace { issuer, page, token_url, dialect }: SignInPlace,
        (id, secret): (&str, Option<&str>),
        audience: &str,
        scopes: &[String],
        redirect: Url,
    ) -> (Self, Url) {
        let client = LoginClient {
            id: id.into(),
            secret: secret.map(Into::into),
            audience: audience.into(),
            token_url,
            dialect,
        };
        let oauth: Client<EndpointSet> = client
            .oauth()
            .set_auth_uri(AuthUrl::from_url(page))
            .set_redirect_uri(RedirectUrl::from_url(redirect.clone()));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let nonce = random_token();
        let mut request = oauth
            .authorize_url(CsrfToken::new_random)
            .add_extra_param("nonce", &nonce)
            .set_pkce_challenge(challenge)
            .add_scopes(scopes.iter().cloned().map(Scope::new));
        if let Some(resource) = client.resource() {
            request = request.add_extra_param("resource", resource);
        }
        // Without this, Auth0's access token is opaque. Its custom domains cannot all be told.
        if !audience.is_empty() && dialect != Dialect::Entra {
            request = request.add_extra_param("audience", audience);
        }
        // OpenID Connect grants offline access only with `prompt=consent`.
        if dialect != Dialect::Entra && scopes.iter().any(|scope| scope == "offline_access") {
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) = request.url();
        let pending = Self {
            client,
            issuer,
            nonce,
            redirect,
            state: state.into_secret(),
            verifier: verifier.into_secret(),
        };
        (pending, url)
    }

    /// Whether this is the sign-in that the callback answers.
    pub fn is_answered_by(&self, callback: &Callback) -> bool {
        digest::secrets_match(&self.state, &callback.state)
            && callback.iss.as_ref().is_none_or(|issuer| *issuer == self.issuer)
    }

    /// Exchanges the callback's code for tokens.
    pub async fn finish(self, callback: Callback) -> Result<(Login, AboutPerson), TokenError> {
        if !self.is_answered_by(&callback) {
            return Err(TokenError::Refused("an answer to another sign-in".into()));
        }
        let refusal = callback.error_description.or(callback.error).unwrap_or("no code".into());
        let code = callback.code.ok_or(TokenError::Refused(refusal))?;
        let oauth = self.client.oauth().set_redirect_uri(RedirectUrl::from_url(self.redirect));
        let mut request = oauth
            .exchange_code(AuthorizationCode::new(code))
            .set_pkce_verifier(PkceCodeVerifier::new(self.verifier));
        if let Some(resource) = self.client.resource() {
            request = request.add_extra_param("resource", resource);
        }
        let requested_at = Timestamp::now();
        let issued = request.request_async(&send).await?;
        Ok((self.client.login(&issued, requested_at), issued.extra_fields().clone()))
    }
}

impl Login {
    /// Where it was issued.
    pub fn token_url(&self) -> &Url {
        &self.client.token_url
    }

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
