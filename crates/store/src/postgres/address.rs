//! Reading a `postgres://` URL, with libpq's meanings for `sslmode`. No error quotes it.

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
/// The parameters that the driver does not read.
const OURS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

type Failure = Box<dyn std::error::Error>;

#[derive(Clone)]
pub(super) struct Address {
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self, Failure> {
        let (base, query) = url.trim().split_once('?').unwrap_or((url.trim(), ""));
        if !base.starts_with("postgres://") && !base.starts_with("postgresql://") {
            return Err("its URL does not begin with postgres://".into());
        }
        let given = |name: &str| {
            form_urlencoded::parse(query.as_bytes())
                .filter(|it| it.0 == name)
                .last()
                .map(|it| it.1.into_owned())
        };
        let others: Vec<_> = query
            .split('&')
            .filter(|it| {
                !it.is_empty() && !OURS.contains(&it.split('=').next().unwrap_or_default())
            })
            .collect();
        let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|_| "its URL cannot be read; check the parameters' names, and percent-encode the password")?;
        let roots = given("sslrootcert");
        let (mode, checks_chain, checks_name) = match given("sslmode")
            .as_deref()
            .unwrap_or(if roots.as_deref() == Some("system") { "verify-full" } else { "prefer" })
        {
            "disable" => (SslMode::Disable, false, false),
            "allow" | "prefer" => (SslMode::Prefer, roots.is_some(), false),
            "require" => (SslMode::Require, roots.is_some(), false),
            // Any public authority would vouch for any of its customers.
            "verify-ca" if roots.as_deref().is_none_or(|it| it == "system") => {
                return Err("sslmode=verify-ca needs a file as `sslrootcert`".into());
            }
            "verify-ca" => (SslMode::Require, true, false),
            "verify-full" => (SslMode::Require, true, true),
            _ => return Err(
                "`sslmode` is one of disable, allow, prefer, require, verify-ca and verify-full"
                    .into(),
            ),
        };
        config.ssl_mode(mode).keepalives_idle(KEEP_ALIVE).keepalives_interval(KEEP_ALIVE);
        config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(CONNECT_TIMEOUT));
        config.application_name(config.get_application_name().unwrap_or("countersign").to_owned());

        let provider = Arc::new(aws_lc_rs::default_provider());
        let chain = checks_chain.then(|| {
            Ok::<_, Failure>(
                WebPkiServerVerifier::builder_with_provider(
                    authorities(roots)?.into(),
                    provider.clone(),
                )
                .build()?,
            )
        });
        let verifier = Verifier {
            chain: chain.transpose()?,
            checks_name,
            algorithms: provider.signature_verification_algorithms,
        };
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let tls = match (given("sslcert"), given("sslkey")) {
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

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    Ok(CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| format!("{file}: {error}"))?)
}

fn authorities(file: Option<String>) -> Result<RootCertStore, Failure> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match file.filter(|it| it != "system") {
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
        match self.chain.as_ref().map(|it| it.verify_server_cert(leaf, others, name, ocsp, now)) {
            // The name is checked last, once the chain has passed.
            Some(Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ))) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            checked => checked.unwrap_or(Ok(ServerCertVerified::assertion())),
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
