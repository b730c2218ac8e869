//! Keeps the gate's credentials out of what it publishes. A tool can echo one in an error.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use countersign_backend::Redactor;
use countersign_engine::gate_api::HIDDEN;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

/// A shorter value is too likely to be an ordinary word.
const SHORTEST: usize = 8;
/// The same for a secret field, whose value is struck only from its own task.
const SHORTEST_FIELD: usize = 4;
/// Bounds the work that one request can ask for. The longest values are the ones kept.
const MAX_FIELD_VALUES: usize = 256;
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
    pub fn new(secrets: Vec<SecretString>) -> Self {
        Self { configured: forms(secrets, SHORTEST).into(), issued: Arc::default() }
    }

    /// These secrets, and the strings and numbers within some secret fields.
    pub fn and_fields(&self, mut fields: Vec<Value>) -> Self {
        let mut texts: Vec<SecretString> = Vec::new();
        while let Some(field) = fields.pop() {
            match field {
                Value::String(text) => texts.push(text.into()),
                Value::Number(number) => texts.push(number.to_string().into()),
                Value::Array(items) => fields.extend(items),
                Value::Object(members) => fields.extend(members.into_values()),
                Value::Null | Value::Bool(_) => {}
            }
        }
        let added = forms(texts, SHORTEST_FIELD).into_iter().take(MAX_FIELD_VALUES);
        // Ours go first, or a requester could split one of them up with a secret of its choosing.
        Self {
            configured: self.configured.iter().cloned().chain(added).collect(),
            issued: self.issued.clone(),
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

    pub fn scrub_members(&self, members: Map<String, Value>) -> Map<String, Value> {
        members.into_iter().map(|(name, it)| (self.scrub_text(&name), self.scrub(it))).collect()
    }

    pub fn scrub(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.scrub_text(&text).into(),
            Value::Array(items) => items.into_iter().map(|it| self.scrub(it)).collect(),
            Value::Object(members) => self.scrub_members(members).into(),
            Value::Number(it) if self.scrub_text(&it.to_string()) != it.to_string() => {
                HIDDEN.into()
            }
            other => other,
        }
    }
}

impl Redactor for Secrets {
    fn redact(&self, text: &str) -> String {
        self.scrub_text(text)
    }

    fn learn(&self, token: &Arc<str>) {
        let mut issued = self.issued.write();
        if token.len() >= SHORTEST && !issued.contains(token) {
            issued.push_back(token.clone());
            if issued.len() > MAX_ISSUED {
                issued.pop_front();
            }
        }
    }
}

/// The forms in which these secrets may be echoed, longest first, since one may hold another.
fn forms(secrets: Vec<SecretString>, shortest: usize) -> Vec<SecretString> {
    let mut forms = BTreeSet::new();
    // A secret of several lines, such as a kubeconfig, is echoed line by line or quoted as JSON.
    for secret in secrets.iter().map(ExposeSecret::expose_secret) {
        let quoted = Value::from(secret).to_string();
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        let all =
            lines.chain([secret, &quoted[1..quoted.len() - 1]]).filter(|it| it.len() >= shortest);
        forms.extend(all.map(|it| (Reverse(it.len()), it.to_owned())));
    }
    forms.into_iter().map(|(_, form)| form.into()).collect()
}
