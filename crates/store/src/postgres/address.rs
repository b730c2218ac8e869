//! Reading a `postgres://` URL, with libpq's meanings for `sslmode`.
//!
//! No error quotes the URL, since it may hold a password.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use url::form_urlencoded;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// The parameters that are read here, and kept from the driver.
const TLS_PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

type BoxError = Box<dyn std::error::Error>;

#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, BoxError> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err("its URL does not begin with postgres://".into());
        }
        let mut config = driver_config(base, query)?;
        let roots = parameter(query, "sslrootcert");
        let default_mode =
            if roots.as_deref() == Some("system") { "verify-full" } else { "prefer" };
        let mode = parameter(query, "sslmode");
        let (mode, checks_chain, checks_name) = match mode.as_deref().unwrap_or(default_mode) {
            "disable" => (SslMode::Disable, false, false),
            "allow" | "prefer" => (SslMode::Prefer, roots.is_some(), false),
            "require" => (SslMode::Require, roots.is_some(), false),
            // With no check of the name, the system's authorities would let anyone who holds a
            // public certificate pose as the server.
            "verify-ca" if roots.as_deref().is_none_or(|roots| roots == "system") => {
                return Err("sslmode=verify-ca needs a file as `sslrootcert`".into());
            }
            "verify-ca" => (SslMode::Require, true, false),
            "verify-full" => (SslMode::Require, true, true),
            _ => {
                let problem = "`sslmode` is one of disable, allow, prefer, require, verify-ca and \
                               verify-full";
                return Err(problem.into());
            }
        };
        config.ssl_mode(mode);

        let provider = Arc::new(aws_lc_rs::default_provider());
        let chain = if checks_chain {
            let roots = authorities(roots)?.into();
            Some(WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build()?)
        } else {
            None
        };
        let algorithms = provider.signature_verification_algorithms;
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                chain,
                checks_name,
                algorithms,
            }));
        let tls = match (parameter(query, "sslcert"), parameter(query, "sslkey")) {
            (Some(chain), Some(key)) => tls.with_client_auth_cert(
                certificates(&chain)?,
                PrivateKeyDer::from_pem_file(&key).map_err(|error| format!("{key}: {error}"))?,
            )?,
            (None, None) => tls.with_no_client_auth(),
            _ => return Err("`sslcert` and `sslkey` go together".into()),
        };
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }
}

/// The last value of a parameter in a query string.
fn parameter(query: &str, name: &str) -> Option<String> {
    let pairs = form_urlencoded::parse(query.as_bytes());
    pairs.filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned())
}

/// The driver's settings: all of the URL but its TLS parameters, and our defaults.
fn driver_config(base: &str, query: &str) -> Result<Config, BoxError> {
    let is_tls = |pair: &str| TLS_PARAMETERS.contains(&pair.split('=').next().unwrap_or_default());
    let others: Vec<_> =
        query.split('&').filter(|pair| !pair.is_empty() && !is_tls(pair)).collect();
    let unreadable =
        "its URL cannot be read; check the parameters' names, and percent-encode the password";
    let mut config: Config =
        format!("{base}?{}", others.join("&")).parse().map_err(|_| unreadable)?;
    config.keepalives_idle(KEEP_ALIVE).keepalives_interval(KEEP_ALIVE);
    config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
    config.application_name(config.get_application_name().unwrap_or("countersign").to_owned());
    Ok(config)
}

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>, BoxError> {
    Ok(CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| format!("{file}: {error}"))?)
}

fn authorities(file: Option<String>) -> Result<RootCertStore, BoxError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file.filter(|file| file != "system") {
        Some(file) => certificates(&file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    Ok(roots)
}

/// Checks as much of a server's certificate as the mode asks for.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(leaf, others, name, ocsp, now) {
            // The name is checked last, so this error means that the chain is valid.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            checked => checked,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
