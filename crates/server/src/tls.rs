//! Serving TLS.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use countersign_trust::SetupError;
use countersign_trust::tls::{Contents, Files};
use http::HeaderValue;
use http::header::STRICT_TRANSPORT_SECURITY;
use parking_lot::RwLock;
use tokio_rustls::TlsAcceptor;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Tls {
    files: Files,
    current: RwLock<(TlsAcceptor, Contents)>,
}

impl Tls {
    pub fn load(files: Files) -> Result<Arc<Self>, SetupError> {
        let contents = files.read()?;
        let acceptor = Arc::new(files.config(&contents)?).into();
        Ok(Arc::new(Self { files, current: RwLock::new((acceptor, contents)) }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.read().0.clone()
    }

    /// Switches to the files' contents if they have changed. That also starts a new session cache,
    /// so a client cannot resume a session to avoid a changed certificate authority.
    fn reload(&self) -> Result<(), SetupError> {
        let contents = self.files.read()?;
        if contents != self.current.read().1 {
            let acceptor = Arc::new(self.files.config(&contents)?).into();
            *self.current.write() = (acceptor, contents);
            tracing::info!("the TLS files have changed, and are now in use");
        }
        Ok(())
    }

    /// Keeps reloading the files. Of consecutive failures, only the first is logged.
    pub async fn watch(self: Arc<Self>) {
        let mut was_failing = false;
        loop {
            tokio::time::sleep(RELOAD_INTERVAL).await;
            let reloaded = self.reload();
            if let Err(error) = &reloaded
                && !was_failing
            {
                tracing::warn!(
                    %error,
                    "the TLS files could not be read again; the last good ones stay"
                );
            }
            was_failing = reloaded.is_err();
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
