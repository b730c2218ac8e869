//! Serving TLS.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use countersign_trust::tls::Certificate;
use http::HeaderValue;
use http::header::STRICT_TRANSPORT_SECURITY;
use tokio_rustls::TlsAcceptor;

use crate::ServeError;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Tls {
    pub acceptor: TlsAcceptor,
    certificate: Arc<Certificate>,
}

impl Tls {
    pub fn load((chain_file, key_file): (PathBuf, PathBuf)) -> Result<Self, ServeError> {
        let certificate = Certificate::load(chain_file, key_file).map_err(ServeError::new)?;
        let config = certificate.clone().server_config().map_err(ServeError::new)?;
        Ok(Self { acceptor: Arc::new(config).into(), certificate })
    }

    /// Follows the files, and warns once of each run of failures.
    pub fn watch(&self) -> impl Future<Output = ()> + use<> {
        let certificate = self.certificate.clone();
        async move {
            let mut was_failing = false;
            loop {
                tokio::time::sleep(RELOAD_INTERVAL).await;
                let reloaded = certificate.reload();
                if let (Err(error), false) = (&reloaded, was_failing) {
                    tracing::warn!(%error, "the certificate could not be read again; the last good one stays");
                }
                was_failing = reloaded.is_err();
            }
        }
    }
}

pub(crate) fn with_hsts(router: Router) -> Router {
    router.layer(axum::middleware::map_response(async |mut response: Response| {
        response
            .headers_mut()
            .insert(STRICT_TRANSPORT_SECURITY, HeaderValue::from_static("max-age=31536000"));
        response
    }))
}
