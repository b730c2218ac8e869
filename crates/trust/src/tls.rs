//! A server's certificate, read again when its files change.

use std::path::PathBuf;
use std::sync::Arc;

use countersign_protocol::json::without_bom;
use parking_lot::RwLock;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use crate::KeyError;

/// The certificate that new connections get.
#[derive(Debug)]
pub struct Certificate {
    chain_file: PathBuf,
    key_file: PathBuf,
    current: RwLock<Option<Arc<CertifiedKey>>>,
}

impl Certificate {
    /// Reads a chain and its key, both in PEM.
    pub fn load(chain_file: PathBuf, key_file: PathBuf) -> Result<Arc<Self>, KeyError> {
        let certificate = Self { chain_file, key_file, current: RwLock::default() };
        certificate.reload()?;
        Ok(Arc::new(certificate))
    }

    /// Reads the files again. A pair that does not match, as in the middle of a renewal, changes nothing.
    pub fn reload(&self) -> Result<(), KeyError> {
        let wrong = |file: &PathBuf, problem: &dyn std::fmt::Display| {
            KeyError(format!("{}: {problem}", file.display()))
        };
        let read = |file| std::fs::read(file).map_err(|error| wrong(file, &error));
        let chain: Result<Vec<_>, _> =
            CertificateDer::pem_slice_iter(without_bom(&read(&self.chain_file)?)).collect();
        let chain = chain
            .ok()
            .filter(|it| !it.is_empty())
            .ok_or_else(|| wrong(&self.chain_file, &"expected certificates in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(without_bom(&read(&self.key_file)?));
        let key =
            key.map_err(|_| wrong(&self.key_file, &"expected an unencrypted private key in PEM"))?;
        let pair = CertifiedKey::from_der(chain, key, &default_provider());
        *self.current.write() = Some(Arc::new(pair.map_err(|error| {
            wrong(&self.key_file, &format_args!("this is not the certificate's key: {error}"))
        })?));
        Ok(())
    }

    /// TLS 1.2 and 1.3, for HTTP/2 and HTTP/1.1.
    pub fn server_config(self: Arc<Self>) -> Result<ServerConfig, KeyError> {
        let versions = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions();
        let mut config = versions
            .map_err(|error| KeyError(error.to_string()))?
            .with_no_client_auth()
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        self.current.read().clone()
    }
}
