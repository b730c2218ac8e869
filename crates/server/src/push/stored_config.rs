//! A push config as it is stored. It is encrypted, since its URL, token and credential are secrets.

use countersign_engine::store::Webhook;
use countersign_protocol::{Error, ErrorKind, TaskPushNotificationConfig, Version, header, json};
use countersign_trust::{MasterKey, seal, unseal};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 16 << 10;

/// This is a stored format: only add members that have defaults.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredConfig {
    pub config: TaskPushNotificationConfig,
    /// The version of A2A that it was registered with, which decides the form of its notifications.
    pub version: Version,
    /// Whether its caller is shown a task in auth-required as working.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub hides_waits: bool,
}

/// Binds the ciphertext to one config of one task.
fn purpose(task_id: &str, id: &str) -> String {
    format!("push config {id} of task {task_id}")
}

impl StoredConfig {
    /// Encrypts the config for the store. Refuses one that is too large, or whose headers could
    /// never be sent.
    pub fn seal(&self, key: &MasterKey) -> Result<String, Error> {
        self.headers()?;
        if json::to_string(self).len() > MAX_BYTES {
            return Err(json::too_large("the push config", MAX_BYTES));
        }
        Ok(seal(key, &purpose(&self.config.task_id, &self.config.id), self))
    }

    pub fn open(webhook: &Webhook, key: &MasterKey) -> Result<Self, Error> {
        unseal(key, &purpose(&webhook.task_id, &webhook.id), &webhook.sealed)
            .map_err(|_| Error::new(ErrorKind::Internal, "a stored push config cannot be read"))
    }

    /// The headers that carry the config's token and credential.
    pub fn headers(&self) -> Result<HeaderMap, Error> {
        let secret = |field, text: &str| {
            let mut value = HeaderValue::from_str(text.trim()).map_err(|_| {
                Error::invalid_field(field, "it has a character that an HTTP header cannot")
            })?;
            value.set_sensitive(true);
            Ok::<_, Error>(value)
        };
        let mut headers = HeaderMap::new();
        if !self.config.token.is_empty() {
            for name in header::NOTIFICATION_TOKENS {
                headers.insert(name, secret("token", &self.config.token)?);
            }
        }
        if let Some(authentication) = &self.config.authentication
            && !authentication.credentials.is_empty()
        {
            if authentication.scheme.is_empty() {
                return Err(Error::invalid_field("authentication.scheme", "it is required"));
            }
            let value = format!("{} {}", authentication.scheme, authentication.credentials);
            headers.insert(AUTHORIZATION, secret("authentication", &value)?);
        }
        Ok(headers)
    }
}
