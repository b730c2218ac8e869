//! What the config says about the pages.

use countersign_trust::Oidc;

pub struct Settings {
    /// Whether someone may sign in by pasting a token.
    pub token_login: bool,
    pub providers: Vec<OidcClient>,
}

/// The console's registration as an OpenID Connect client of one identity provider.
pub struct OidcClient {
    pub name: String,
    pub provider: Oidc,
    pub client_id: String,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
}
