//! A push config as it is stored: sealed, since its URL, token and credential are all secrets.

use countersign_engine::store::Webhook;
use countersign_protocol::{Error, ErrorKind, TaskPushNotificationConfig, Version, header, json};
use countersign_trust::MasterKey;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue};
use serde::{Deserialize, Serialize};

const MAX_BYTES: usize = 16 << 10;

/// This is a stored format: only add members that have defaults.
#[derive(Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub config: TaskPushNotificationConfig,
    /// The version that it was registered in, which decides the form of its notifications.
    pub version: Version,
}

fn purpose(task_id: &str, id: &str) -> String {
    format!("push config {id} of task {task_id}")
}

impl Subscription {
    /// Refuses a config that could never be delivered to.
    pub fn seal(&self, key: &MasterKey) -> Result<String, Error> {
        self.headers()?;
        if json::to_string(self).len() > MAX_BYTES {
            return Err(json::too_large("the push config", MAX_BYTES));
        }
        Ok(countersign_trust::seal(key, &purpose(&self.config.task_id, &self.config.id), self))
    }

    pub fn open(webhook: &Webhook, key: &MasterKey) -> Result<Self, Error> {
        countersign_trust::unseal(key, &purpose(&webhook.task_id, &webhook.id), &webhook.sealed)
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
        for name in
            header::NOTIFICATION_TOKENS.into_iter().filter(|_| !self.config.token.is_empty())
        {
            headers.insert(name, secret("token", &self.config.token)?);
        }
        if let Some(it) =
            self.config.authentication.as_ref().filter(|it| !it.credentials.is_empty())
        {
            if it.scheme.is_empty() {
                return Err(Error::invalid_field("authentication.scheme", "it is required"));
            }
            headers.insert(
                AUTHORIZATION,
                secret("authentication", &format!("{} {}", it.scheme, it.credentials))?,
            );
        }
        Ok(headers)
    }
}
