//! Keeps the gate's credentials out of what it publishes. A tool can echo one in an error.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use countersign_backend::declared::Invocation;
use countersign_backend::{Redactor, http};
use countersign_engine::gate_api::HIDDEN;
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

/// A shorter secret is not redacted, since it is too likely to be an ordinary word.
const MIN_SECRET_BYTES: usize = 8;
/// The minimum for a secret field's value. It is lower because that value is redacted only within
/// its own task.
const MIN_FIELD_BYTES: usize = 4;
/// Bounds the work that one request can ask for. The longest values are the ones kept.
const MAX_FIELD_VALUES: usize = 512;
/// The minimum for one line of a secret to be redacted on its own.
const MIN_LINE_BYTES: usize = 16;
/// How many issued tokens are remembered. Each is renewed before its life ends, so any older than
/// these have expired.
const MAX_ISSUED: usize = 256;

#[derive(Clone)]
pub(crate) struct Secrets {
    configured: Arc<[SecretString]>,
    /// The latest tokens that the gate has been issued, oldest first.
    issued: Arc<RwLock<VecDeque<Arc<str>>>>,
}

impl Secrets {
    pub fn new(secrets: Vec<SecretString>) -> Self {
        Self { configured: forms(secrets, MIN_SECRET_BYTES).into(), issued: Arc::default() }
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
        let added = forms(texts, MIN_FIELD_BYTES).into_iter().take(MAX_FIELD_VALUES);
        // The gate's own secrets are replaced first. Otherwise a requester could send part of one
        // as a secret field, and the rest of it would no longer match.
        Self {
            configured: self.configured.iter().cloned().chain(added).collect(),
            issued: self.issued.clone(),
        }
    }

    pub fn scrub_text(&self, text: &str) -> String {
        let issued = self.issued.read();
        let secrets = issued
            .iter()
            .map(|token| &**token)
            .chain(self.configured.iter().map(ExposeSecret::expose_secret));
        let mut text = text.to_owned();
        for secret in secrets {
            if text.contains(secret) {
                text = text.replace(secret, HIDDEN);
            }
        }
        text
    }

    /// Whether a file's bytes hold a secret, which cannot be redacted from them.
    pub fn is_in(&self, bytes: &[u8]) -> bool {
        let text = String::from_utf8_lossy(bytes);
        self.scrub_text(&text) != text
    }

    pub fn scrub_members(&self, members: Map<String, Value>) -> Map<String, Value> {
        members
            .into_iter()
            .map(|(name, value)| (self.scrub_text(&name), self.scrub(value)))
            .collect()
    }

    pub fn scrub_call(&self, call: Invocation) -> Invocation {
        let scrub = |json: Option<Value>| json.map(|json| self.scrub(json));
        match call {
            Invocation::Command { command, stdin } => Invocation::Command {
                command: command.iter().map(|word| self.scrub_text(word)).collect(),
                stdin: scrub(stdin),
            },
            Invocation::Request { method, url, body } => {
                Invocation::Request { method, url: self.scrub_text(&url), body: scrub(body) }
            }
        }
    }

    pub fn scrub(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.scrub_text(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.scrub(item)).collect(),
            Value::Object(members) => self.scrub_members(members).into(),
            Value::Number(number) if self.scrub_text(&number.to_string()) != number.to_string() => {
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

    fn redact_json(&self, value: Value) -> Value {
        self.scrub(value)
    }

    fn learn(&self, token: &Arc<str>) {
        let mut issued = self.issued.write();
        if token.len() >= MIN_SECRET_BYTES && !issued.contains(token) {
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
    // One that was sent in a URL is echoed as it was encoded.
    for secret in secrets.iter().map(ExposeSecret::expose_secret) {
        let quoted = Value::from(secret).to_string();
        let encoded = Some(http::encode(secret)).filter(|_| secret.len() >= shortest);
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_BYTES);
        let all = lines
            .chain([secret, &quoted[1..quoted.len() - 1]])
            .chain(encoded.as_deref())
            .filter(|form| form.len() >= shortest);
        forms.extend(all.map(|form| (Reverse(form.len()), form.to_owned())));
    }
    forms.into_iter().map(|(_, form)| form.into()).collect()
}
