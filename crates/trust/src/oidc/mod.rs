//! Access tokens from an OpenID Connect provider.

mod claims;
mod discovery;
mod provider;
mod settings;

pub use self::claims::{audiences, unverified_claims};
pub use self::discovery::{Endpoints, discover, discovery_url, published_keys};
pub(crate) use self::provider::{Provider, authenticate};
pub use self::settings::{
    Oidc, hypothetical_caller, reads_scopes, serves_tenant, with_default_confined_audience,
    with_settings_applied,
};
