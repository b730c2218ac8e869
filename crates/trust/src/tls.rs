//! A server's TLS settings, from files that may change while it runs.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use countersign_protocol::Timestamp;
use countersign_protocol::json::without_bom;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::extensions::GeneralName;

use crate::SetupError;

/// Where a server's TLS settings are, each in PEM.
#[derive(Clone, Debug)]
pub struct Files {
    /// Its certificate chain.
    pub chain: PathBuf,
    /// That certificate's key.
    pub key: PathBuf,
    /// The authorities whose client certificates it takes.
    pub client_ca: Option<PathBuf>,
}

/// What the [`Files`] held at one moment.
#[derive(PartialEq)]
pub struct Contents {
    chain: Vec<u8>,
    key: Vec<u8>,
    client_ca: Vec<u8>,
}

fn wrong(file: &Path, problem: impl Display) -> SetupError {
    SetupError(format!("{}: {problem}", file.display()))
}

/// Reads a file. If it does not exist, the error leaves out the path, which may be a key that was
/// pasted in its place.
fn read(file: &Path, holding: &str) -> Result<Vec<u8>, SetupError> {
    std::fs::read(file).map_err(|error| match file.exists() {
        true => wrong(file, error),
        false => SetupError(format!("cannot read the file of {holding}: {error}")),
    })
}

fn certificates(file: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, SetupError> {
    let read: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_bom(pem)).collect();
    read.ok()
        .filter(|found| !found.is_empty())
        .ok_or_else(|| wrong(file, "expected certificates in PEM"))
}

impl Files {
    /// Reads the files.
    pub fn read(&self) -> Result<Contents, SetupError> {
        let client_ca = self.client_ca.as_ref().map(|file| read(file, "the client authorities"));
        Ok(Contents {
            chain: read(&self.chain, "the certificate")?,
            key: read(&self.key, "the private key")?,
            client_ca: client_ca.transpose()?.unwrap_or_default(),
        })
    }

    /// Settings for TLS 1.2 and 1.3, with HTTP/2 and HTTP/1.1. A client need not have a
    /// certificate, since anyone may read the card, but one that it does present must be valid.
    pub fn config(&self, contents: &Contents) -> Result<ServerConfig, SetupError> {
        let provider = Arc::new(default_provider());
        let verifier = match &self.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(file) => {
                let mut roots = RootCertStore::empty();
                for authority in certificates(file, &contents.client_ca)? {
                    roots.add(authority).map_err(|error| wrong(file, error))?;
                }
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                verifier.allow_unauthenticated().build().map_err(|error| wrong(file, error))?
            }
        };
        let key = PrivateKeyDer::from_pem_slice(without_bom(&contents.key))
            .map_err(|_| wrong(&self.key, "expected an unencrypted private key in PEM"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| SetupError(error.to_string()))?
            .with_client_cert_verifier(verifier)
            .with_single_cert(certificates(&self.chain, &contents.chain)?, key)
            .map_err(|error| {
                wrong(&self.key, format_args!("this is not the certificate's key: {error}"))
            })?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}

/// What a verified client certificate says.
#[derive(Debug)]
pub struct ClientCertificate {
    /// Its DNS names and SPIFFE ids. The common name is not among them.
    pub(crate) names: Vec<String>,
    pub(crate) expires: Timestamp,
}

impl ClientCertificate {
    /// The certificate that the client authenticated with in a finished handshake, if any.
    pub fn of(connection: &rustls::ServerConnection) -> Option<Self> {
        let (_, leaf) =
            x509_parser::parse_x509_certificate(connection.peer_certificates()?.first()?).ok()?;
        let listed = leaf
            .subject_alternative_name()
            .ok()?
            .into_iter()
            .flat_map(|extension| &extension.value.general_names);
        let names = listed.filter_map(|name| match name {
            GeneralName::DNSName(name) if !name.contains('/') => Some((*name).into()),
            GeneralName::URI(uri) if uri.starts_with("spiffe://") => Some((*uri).into()),
            _ => None,
        });
        let expires =
            Timestamp::from_millis(leaf.validity().not_after.timestamp().saturating_mul(1000));
        Some(Self { names: names.collect(), expires })
    }
}
