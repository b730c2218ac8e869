//! The `[agent]` and `[tls]` tables: where the gate listens, and how.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

use countersign_gate::settings::ConfigError;
use countersign_protocol::Binding;
use countersign_trust::http::is_private_channel;
use countersign_trust::tls::Files;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AgentTable {
    pub name: String,
    pub description: String,
    listen: String,
    pub public_url: Option<String>,
    /// Which bindings are served and on the card. All three by default.
    bindings: Option<Vec<BindingName>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum BindingName {
    JsonRpc,
    Rest,
    Grpc,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TlsTable {
    cert: PathBuf,
    key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

impl TlsTable {
    pub fn resolve(self, folder: &Path) -> Result<Files, ConfigError> {
        let files = Files {
            chain: folder.join(self.cert),
            key: folder.join(self.key),
            client_ca: self.client_ca.map(|file| folder.join(file)),
        };
        let advice = "`cert`, `key` and `client_ca` name PEM files, relative to the config file";
        files
            .read()
            .and_then(|contents| files.config(&contents))
            .map_err(|error| ConfigError::new(&["tls"], error.to_string(), advice))?;
        Ok(files)
    }
}

impl AgentTable {
    /// `None` if the table leaves them to the server.
    pub fn bindings(&self) -> Result<Option<Vec<Binding>>, ConfigError> {
        let Some(names) = &self.bindings else { return Ok(None) };
        if names.is_empty() {
            let advice = "name some of \"jsonrpc\", \"rest\" and \"grpc\", or remove the key";
            return Err(ConfigError::new(&["agent", "bindings"], "this names no binding", advice));
        }
        let binding = |name: &BindingName| match name {
            BindingName::JsonRpc => Binding::JsonRpc,
            BindingName::Rest => Binding::Rest,
            BindingName::Grpc => Binding::Grpc,
        };
        Ok(Some(names.iter().map(binding).collect()))
    }

    pub fn address(&self, serves_tls: bool) -> Result<SocketAddr, ConfigError> {
        let address = self.listen.to_socket_addrs().ok().and_then(|mut found| found.next());
        let address = address.ok_or_else(|| {
            ConfigError::new(
                &["agent", "listen"],
                "this is not an address to listen on",
                "write it as \"127.0.0.1:8440\"",
            )
        })?;
        let public = self.public_url.as_deref().map(Url::parse);
        // Every request carries a token, so plain HTTP must not cross the network.
        match &public {
            Some(url) if !url.as_ref().is_ok_and(is_private_channel) => Err(ConfigError::new(
                &["agent", "public_url"],
                "this is not an https URL",
                "write the address that callers use, as \"https://gate.example.com\"",
            )),
            _ if !serves_tls
                && !address.ip().is_loopback()
                && !public.iter().flatten().any(|url| url.scheme() == "https") =>
            {
                Err(ConfigError::new(
                    &["agent", "listen"],
                    "this is plain HTTP, on an address that is open to the network",
                    "add [tls]; or name a proxy that ends TLS as `public_url`; or listen on \
                     127.0.0.1",
                ))
            }
            _ => Ok(address),
        }
    }
}
