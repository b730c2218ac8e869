//! What the config says about the pages.

use countersign_trust::Oidc;
use countersign_trust::oidc::{self, Endpoints};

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
    /// Unset for the usual ones.
    pub scopes: Option<Vec<String>>,
}

impl OidcClient {
    /// The audience to ask for a token for. Empty if only an ID token is wanted.
    pub(super) fn audience(&self) -> &str {
        let is_only_for_sign_in = oidc::gate_options(&self.provider).is_only_for_sign_in;
        if is_only_for_sign_in { "" } else { self.provider.audience() }
    }

    pub(super) fn scopes(&self, provider: &Endpoints) -> Vec<String> {
        let has_groups = provider.scopes_supported.iter().flatten().any(|scope| scope == "groups");
        let usual: &[_] = match self.audience() {
            "" if has_groups => &["openid", "email", "profile", "groups"],
            "" => &["openid", "email", "profile"],
            _ => &["openid", "approve"],
        };
        self.scopes.clone().unwrap_or_else(|| usual.iter().map(ToString::to_string).collect())
    }
}
