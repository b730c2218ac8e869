//! Keeps the gate's credentials out of what it publishes. A tool can echo one in an error.

use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

pub(crate) const HIDDEN: &str = "[hidden]";
/// A shorter value is too likely to be an ordinary word.
const SHORTEST: usize = 8;
const SHORTEST_LINE: usize = 16;

#[derive(Clone)]
pub(crate) struct Secrets(Arc<[SecretString]>);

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
        Self(secrets.into())
    }

    pub fn scrub_text(&self, text: &str) -> String {
        self.0
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), HIDDEN))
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
