//! Keeps the gate's credentials out of what it publishes. A tool can echo one in an error.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub(crate) const HIDDEN: &str = "[hidden]";
/// A shorter value is too likely to be an ordinary word.
const SHORTEST: usize = 8;
const SHORTEST_LINE: usize = 16;
/// A token is renewed before its life ends, so older ones than these have expired.
const MAX_ISSUED: usize = 256;

#[derive(Clone)]
pub(crate) struct Secrets {
    configured: Arc<[SecretString]>,
    /// The latest tokens that the gate has been issued, oldest first.
    issued: Arc<RwLock<VecDeque<Arc<str>>>>,
}

impl Secrets {
    pub fn new(mut secrets: Vec<SecretString>) -> Self {
        // A secret of several lines, such as a kubeconfig, is echoed line by line or quoted as JSON.
        let forms = secrets.iter().map(ExposeSecret::expose_secret).flat_map(|secret| {
            let quoted = Value::from(secret).to_string();
            let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
            lines.map(SecretString::from).chain([quoted[1..quoted.len() - 1].into()])
        });
        secrets.extend(forms.collect::<Vec<_>>());
        secrets.retain(|it| it.expose_secret().len() >= SHORTEST);
        // One secret may hold another.
        secrets.sort_by_key(|it| std::cmp::Reverse(it.expose_secret().len()));
        Self { configured: secrets.into(), issued: Arc::default() }
    }

    pub fn learn(&self, token: &Arc<str>) {
        let mut issued = self.issued.write();
        if token.len() >= SHORTEST && !issued.contains(token) {
            issued.push_back(token.clone());
            if issued.len() > MAX_ISSUED {
                issued.pop_front();
            }
        }
    }

    pub fn scrub_text(&self, text: &str) -> String {
        let issued = self.issued.read();
        let secrets = issued
            .iter()
            .map(AsRef::as_ref)
            .chain(self.configured.iter().map(ExposeSecret::expose_secret));
        secrets.fold(text.to_owned(), |text, secret: &str| {
            if text.contains(secret) { text.replace(secret, HIDDEN) } else { text }
        })
    }

    pub fn scrub(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.scrub_text(&text).into(),
            Value::Array(items) => items.into_iter().map(|it| self.scrub(it)).collect(),
            Value::Object(members) => members
                .into_iter()
                .map(|(name, it)| (self.scrub_text(&name), self.scrub(it)))
                .collect(),
            other => other,
        }
    }
}
