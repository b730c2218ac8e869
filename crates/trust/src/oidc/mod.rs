//! Tokens from an OpenID Connect provider.

mod admit;
mod claims;
mod discovery;
mod provider;
mod settings;

pub use self::admit::Admit;
pub use self::claims::{is_for, unverified_claims};
pub use self::discovery::{Dialect, DiscoveryAccess, Endpoints, discover, discovery_url};
pub use self::provider::KeyMemory;
pub(crate) use self::provider::{Provider, authenticate};
pub use self::settings::{
    GateOptions, Oidc, as_of_today, gate_options, hypothetical_caller, names_person, person_claim,
    reads_scopes, serves_people, serves_tenant, with_default_confined_audience, with_gate_options,
};
