//! Security schemes and requirements, read in every shape that implementations publish.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value, json};

/// A way to authenticate.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SecurityScheme {
    /// A key in a header, query or cookie.
    ApiKey(ApiKeySecurityScheme),
    /// An `Authorization` header.
    Http(HttpAuthSecurityScheme),
    /// OAuth 2.
    OAuth2(Box<OAuth2SecurityScheme>),
    /// OpenID Connect.
    OpenIdConnect(OpenIdConnectSecurityScheme),
    /// A client certificate.
    MutualTls(MutualTlsSecurityScheme),
    /// A kind that this version does not know, as it was published.
    Other(Map<String, Value>),
}

/// The plain 1.0 shape.
#[derive(Serialize, Deserialize)]
#[serde(remote = "SecurityScheme")]
enum Plain {
    #[serde(rename = "apiKeySecurityScheme", alias = "api_key_security_scheme")]
    ApiKey(ApiKeySecurityScheme),
    #[serde(rename = "httpAuthSecurityScheme", alias = "http_auth_security_scheme")]
    Http(HttpAuthSecurityScheme),
    #[serde(rename = "oauth2SecurityScheme", alias = "oauth2_security_scheme")]
    OAuth2(Box<OAuth2SecurityScheme>),
    #[serde(rename = "openIdConnectSecurityScheme", alias = "open_id_connect_security_scheme")]
    OpenIdConnect(OpenIdConnectSecurityScheme),
    #[serde(rename = "mtlsSecurityScheme", alias = "mtls_security_scheme")]
    MutualTls(MutualTlsSecurityScheme),
    #[serde(untagged, skip_deserializing)]
    Other(Map<String, Value>),
}

/// Each kind's member name in 1.0, the proto's name for that member, and its `type` in 0.3.
pub(crate) const SCHEME_KINDS: [(&str, &str, &str); 5] = [
    ("apiKeySecurityScheme", "api_key_security_scheme", "apiKey"),
    ("httpAuthSecurityScheme", "http_auth_security_scheme", "http"),
    ("oauth2SecurityScheme", "oauth2_security_scheme", "oauth2"),
    ("openIdConnectSecurityScheme", "open_id_connect_security_scheme", "openIdConnect"),
    ("mtlsSecurityScheme", "mtls_security_scheme", "mutualTLS"),
];

impl SecurityScheme {
    /// A bearer token in the `Authorization` header.
    pub fn bearer() -> Self {
        Self::Http(HttpAuthSecurityScheme { scheme: "Bearer".into(), ..Default::default() })
    }
}

impl Serialize for SecurityScheme {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Plain::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for SecurityScheme {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut given = Map::deserialize(deserializer)?;
        unwrap_case(&mut given, "scheme");
        let wrapped = SCHEME_KINDS.iter().find_map(|(name, proto, _)| {
            let body = given.get(*name).or(given.get(*proto)).filter(|body| body.is_object())?;
            Some((*name, body.clone()))
        });
        let flat = || {
            let (name, ..) = SCHEME_KINDS
                .iter()
                .find(|(.., kind)| given.get("type").is_some_and(|stated| stated == kind))?;
            let mut body = given.clone();
            if let Some(location) = body.remove("in") {
                body.insert("location".into(), location);
            }
            Some((*name, body.into()))
        };
        let Some((name, mut body)) = wrapped.or_else(flat) else { return Ok(Self::Other(given)) };
        if let Some(flows) = body.get_mut("flows").and_then(Value::as_object_mut) {
            unwrap_case(flows, "flow");
        }
        Plain::deserialize(json!({ name: body })).map_err(D::Error::custom)
    }
}

/// Adds `name: body` to an object that holds a oneof as the JavaScript SDK's typed cards do:
/// `{oneof: {"$case": name, "value": body}}`.
fn unwrap_case(object: &mut Map<String, Value>, oneof: &str) {
    let member =
        object.get(oneof).and_then(|case| Some((case.get("$case")?.as_str()?, case.get("value")?)));
    if let Some((name, body)) = member {
        object.insert(name.into(), body.clone());
    }
}

message! {
    /// A key in a header, query or cookie.
    #[derive(Debug)]
    pub struct ApiKeySecurityScheme {
        /// A description for people.
        description: String = "description",
        /// `header`, `query` or `cookie`.
        location: String = "location" [required],
        /// The header's, parameter's or cookie's name.
        name: String = "name" [required],
    }
}

message! {
    /// An `Authorization` header.
    #[derive(Debug)]
    pub struct HttpAuthSecurityScheme {
        /// A description for people.
        description: String = "description",
        /// The HTTP scheme, such as `Bearer`.
        scheme: String = "scheme" [required],
        /// A hint at the token's format, such as `JWT`.
        bearer_format: String = "bearerFormat",
    }
}

message! {
    /// OAuth 2.
    #[derive(Debug)]
    pub struct OAuth2SecurityScheme {
        /// A description for people.
        description: String = "description",
        /// How to get a token.
        flows: OAuthFlows = "flows" [required],
        /// The authorization server's RFC 8414 metadata.
        oauth2_metadata_url: String = "oauth2MetadataUrl",
    }
}

message! {
    /// OpenID Connect.
    #[derive(Debug)]
    pub struct OpenIdConnectSecurityScheme {
        /// A description for people.
        description: String = "description",
        /// The provider's discovery document.
        open_id_connect_url: String = "openIdConnectUrl" [required],
    }
}

message! {
    /// A client certificate.
    #[derive(Debug)]
    pub struct MutualTlsSecurityScheme {
        /// A description for people.
        description: String = "description",
    }
}

message! {
    /// The ways to get an OAuth token. A 1.0 card sets one; a 0.3 card may set several.
    #[derive(Debug)]
    pub struct OAuthFlows {
        /// Authorization code.
        authorization_code: Option<OAuthFlow> = "authorizationCode",
        /// Client credentials.
        client_credentials: Option<OAuthFlow> = "clientCredentials",
        /// Implicit, which the protocol deprecates.
        implicit: Option<OAuthFlow> = "implicit",
        /// Password, which the protocol deprecates.
        password: Option<OAuthFlow> = "password",
        /// Device code.
        device_code: Option<OAuthFlow> = "deviceCode",
    }
}

message! {
    /// One OAuth flow. The URLs that it does not use are empty.
    #[derive(Debug)]
    pub struct OAuthFlow {
        /// Where a person authorizes.
        authorization_url: String = "authorizationUrl",
        /// Where a device starts.
        device_authorization_url: String = "deviceAuthorizationUrl",
        /// Where tokens are issued.
        token_url: String = "tokenUrl",
        /// Where tokens are renewed.
        refresh_url: String = "refreshUrl",
        /// Each scope's description, by name.
        scopes: BTreeMap<String, String> = "scopes" [required],
        /// Whether PKCE is required.
        pkce_required: bool = "pkceRequired",
    }
}

/// Schemes that a caller must satisfy together.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SecurityRequirement {
    /// The scopes needed, by scheme name.
    pub schemes: BTreeMap<String, Vec<String>>,
}

impl SecurityRequirement {
    /// Requires one scheme with these scopes.
    pub fn new(scheme: impl Into<String>, scopes: impl IntoIterator<Item = String>) -> Self {
        Self { schemes: [(scheme.into(), scopes.into_iter().collect())].into() }
    }
}

message! {
    struct StringList {
        list: Vec<String> = "list",
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Scopes {
    Wrapped(StringList),
    Plain(Option<Vec<String>>),
}

message! {
    struct Requirement {
        schemes: BTreeMap<String, Scopes> = "schemes",
    }
}

impl Serialize for SecurityRequirement {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let wrap = |(name, list): (&String, &Vec<String>)| {
            (name.clone(), Scopes::Wrapped(StringList { list: list.clone() }))
        };
        Requirement { schemes: self.schemes.iter().map(wrap).collect() }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SecurityRequirement {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let unwrap = |(name, scopes)| match scopes {
            Scopes::Wrapped(wrapped) => (name, wrapped.list),
            Scopes::Plain(list) => (name, list.unwrap_or_default()),
        };
        let Requirement { schemes } = Requirement::deserialize(deserializer)?;
        Ok(Self { schemes: schemes.into_iter().map(unwrap).collect() })
    }
}
