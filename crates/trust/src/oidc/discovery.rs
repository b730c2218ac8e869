//! A provider's discovery document, and its keys.

use std::path::{Path, PathBuf};

use countersign_protocol::json;
use reqwest::Certificate;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use url::Url;

use crate::{KeySet, SetupError, http};

const PATH: &str = "/.well-known/openid-configuration";
/// A cluster's own names for its API server, and where it gives each pod what that needs.
const IN_CLUSTER: [&str; 2] = ["kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
const POD_SECRETS: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// What we use of a provider's discovery document.
#[derive(Clone, Debug, Deserialize)]
pub struct Endpoints {
    /// The `iss` of its tokens.
    pub issuer: String,
    /// Where its keys are.
    pub jwks_uri: Url,
    /// Where a person signs in. An issuer for workloads alone may have a URN here.
    pub authorization_endpoint: Option<Url>,
    /// Where tokens are issued.
    pub token_endpoint: Option<Url>,
    /// Some of the scopes that it knows.
    pub scopes_supported: Option<Vec<String>>,
    /// `public` or `pairwise`, or both.
    pub subject_types_supported: Option<Vec<String>>,
    /// Only Entra ID has this.
    cloud_instance_name: Option<IgnoredAny>,
    /// Only Auth0 has this.
    mfa_challenge_endpoint: Option<IgnoredAny>,
}

/// A provider that must be asked in a way of its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// It follows the standards, or ignores what it does not know.
    #[default]
    Standard,
    /// It refuses `resource`, and `prompt=consent` where users may not consent.
    Entra,
    /// It passes `resource` on to the directory behind it, which may be Entra ID.
    Auth0,
}

impl Endpoints {
    /// The provider's dialect.
    pub fn dialect(&self) -> Dialect {
        if self.cloud_instance_name.is_some() || is_entra(&self.issuer) {
            Dialect::Entra
        } else if self.mfa_challenge_endpoint.is_some() {
            Dialect::Auth0
        } else {
            Dialect::Standard
        }
    }
}

pub(super) fn is_entra(issuer: &str) -> bool {
    let hosts = ["login.microsoftonline.com", "login.microsoftonline.us", "sts.windows.net"];
    Url::parse(issuer).is_ok_and(|url| hosts.contains(&url.host_str().unwrap_or_default()))
}

/// Where an issuer's discovery document is.
pub fn discovery_url(issuer: &str) -> String {
    format!("{}{PATH}", issuer.trim_end_matches('/'))
}

/// Fetches the public discovery document at `url`. It is refused unless `url` is the discovery URL
/// of the issuer that it names.
pub async fn discover(url: &str) -> Result<Endpoints, SetupError> {
    DiscoveryAccess::default().document(url).await
}

/// What it takes to read a discovery document and keys that are not public. The files are read for
/// each fetch, since a cluster replaces them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DiscoveryAccess {
    /// The only authorities to trust, in PEM.
    pub ca: Option<PathBuf>,
    /// A bearer token.
    pub token: Option<PathBuf>,
}

impl DiscoveryAccess {
    /// The pod's own files for a cluster's issuer, and nothing for any other.
    pub fn usual_for(issuer: &str) -> Self {
        let url = Url::parse(issuer).ok();
        let is_cluster = url.is_some_and(|url| IN_CLUSTER.contains(&url.host_str().unwrap_or("")));
        let file = |name| is_cluster.then(|| Path::new(POD_SECRETS).join(name));
        Self { ca: file("ca.crt"), token: file("token") }
    }

    /// This issuer's discovery document.
    pub async fn endpoints(&self, issuer: &str) -> Result<Endpoints, SetupError> {
        let endpoints = self.document(&discovery_url(issuer)).await?;
        if endpoints.issuer != issuer {
            return Err(SetupError(format!(
                "the provider calls itself {:?}; set the issuer to exactly that",
                endpoints.issuer
            )));
        }
        Ok(endpoints)
    }

    /// This issuer's discovery document, and the keys that it signs with.
    pub async fn keys(&self, issuer: &str) -> Result<(Endpoints, KeySet), SetupError> {
        let endpoints = self.endpoints(issuer).await?;
        self.get(&endpoints.jwks_uri).await.map(|keys| (endpoints, keys))
    }

    async fn document(&self, url: &str) -> Result<Endpoints, SetupError> {
        let parsed = Url::parse(url).map_err(|error| SetupError(format!("{url}: {error}")))?;
        let found: Endpoints = self.get(&parsed).await?;
        if discovery_url(&found.issuer) != url {
            return Err(SetupError(format!("{url} is for another issuer, {:?}", found.issuer)));
        }
        Ok(found)
    }

    async fn get<T: DeserializeOwned>(&self, url: &Url) -> Result<T, SetupError> {
        // The path is not quoted, since a secret may have been written in its place.
        let unusable = |what: &str, why: &dyn std::fmt::Display| {
            SetupError(format!("the {what} file for its discovery cannot be used: {why}"))
        };
        let read = |path, what| std::fs::read(path).map_err(|error| unusable(what, &error));
        let mut client = http::builder();
        if let Some(path) = &self.ca {
            let roots = Certificate::from_pem_bundle(json::without_bom(&read(path, "CA")?));
            let roots = roots.ok().filter(|roots| !roots.is_empty());
            client = client.tls_certs_only(roots.ok_or_else(|| unusable("CA", &"it is not PEM"))?);
        }
        if let Some(path) = &self.token {
            let token = read(path, "token")?;
            let token = String::from_utf8_lossy(json::without_bom(&token).trim_ascii());
            let header = http::secret_header("authorization", &format!("Bearer {token}"));
            let header = header.ok_or_else(|| unusable("token", &"it has several lines"))?;
            client = client.default_headers([header].into_iter().collect());
        }
        http::get_json_with(client, url).await
    }
}

#[test]
fn a_pods_token_goes_only_to_its_clusters_own_names() {
    for (host, is_sent) in [
        ("kubernetes.default.svc", true),
        ("kubernetes.default.svc.cluster.local", true),
        ("kubernetes.default.svc.example.com", false),
        ("oidc.eks.eu-west-1.amazonaws.com/id/1", false),
    ] {
        let access = DiscoveryAccess::usual_for(&format!("https://{host}"));
        assert_eq!([access.ca.is_some(), access.token.is_some()], [is_sent; 2], "{host}");
    }
}
