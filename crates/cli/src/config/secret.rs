//! Where a secret comes from. It is never written in the config itself.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use countersign_gate::settings::ConfigError;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Deserializer, Serialize};
use url::Url;

use crate::files::{looks_like_content, read_secret};

#[derive(Serialize, JsonSchema)]
#[schemars(rename_all = "lowercase")]
pub enum Secret {
    Env(String),
    File(PathBuf),
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = toml::Value::deserialize(deserializer)?;
        let only =
            value.as_table().filter(|table| table.len() == 1).and_then(|table| table.iter().next());
        match only.map(|(key, value)| (key.as_str(), value.as_str())) {
            Some(("env", Some(name))) => Ok(Self::Env(name.into())),
            Some(("file", Some(path))) => Ok(Self::File(path.into())),
            _ => Err(serde::de::Error::custom(
                "invalid type, expected a secret as { env = \"NAME\" } or { file = \"PATH\" }",
            )),
        }
    }
}

/// A value that may be written out or kept secret.
#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "invalid type, expected a string, { env = \"NAME\" } or { file = \"PATH\" }"
)]
pub enum Setting {
    Plain(String),
    Secret(Secret),
}

/// Whether this is words in capitals, as in `K8S_TOKEN_2`. A key in hex or base32 is not.
fn looks_like_variable_name(text: &str) -> bool {
    const LONGEST_WORD: usize = 12;
    text.split('_').all(|word| {
        word.len() <= LONGEST_WORD
            && word.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit())
            && word.chars().filter(char::is_ascii_digit).count() <= 2
    })
}

/// Reads secrets, and remembers each so that the gate can redact it from what it publishes.
pub struct SecretReader<'a> {
    pub folder: &'a Path,
    /// Every secret read so far.
    pub seen: Vec<SecretString>,
}

impl<'a> SecretReader<'a> {
    /// `folder` is what the paths of secret files are relative to.
    pub fn new(folder: &'a Path) -> Self {
        Self { folder, seen: Vec::new() }
    }

    pub fn secret(&mut self, secret: &Secret, path: &[&str]) -> Result<String, ConfigError> {
        let (text, advice) = match secret {
            // A shell may have expanded the variable, leaving the secret in place of its name. So
            // this error does not quote the name.
            Secret::Env(name)
                if std::env::var_os(name).is_none() && !looks_like_variable_name(name) =>
            {
                (
                    Err("that environment variable is not set".into()),
                    "`env` takes a variable's name, and not its value".into(),
                )
            }
            Secret::Env(name) => {
                let unset = |_| format!("the environment variable {name} is not set");
                (
                    std::env::var(name).map_err(unset),
                    format!("set {name}, or use {{ file = \"PATH\" }}"),
                )
            }
            Secret::File(file) => (
                read_secret(&self.folder.join(file), &format!("`{}`", path.join("."))),
                "`file` takes a path, relative to the config file; put the secret in that file, \
                 as UTF-8"
                    .into(),
            ),
        };
        let text = text.and_then(|text| {
            if text.trim().is_empty() {
                Err("the secret is empty".into())
            } else {
                Ok(text.trim().to_owned())
            }
        });
        let text = text.map_err(|problem| ConfigError::new(path, problem, advice))?;
        self.seen.push(text.clone().into());
        Ok(text)
    }

    /// Remembers the parts of a secret URL that a server may echo without the rest.
    pub fn remember_parts(&mut self, url: &Url) {
        let decoded = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = (url.username(), url.password().unwrap_or_default());
        let basic = BASE64_STANDARD.encode(format!("{}:{}", decoded(user), decoded(password)));
        let values = url.query().into_iter().flat_map(|query| query.split('&'));
        let values = values.map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        // A step such as `services` is a word that results are free to have.
        let steps =
            url.path().split('/').filter(|step| !step.bytes().all(|c| c.is_ascii_lowercase()));
        let parts = [url.as_str(), url.path(), user, password, &basic].into_iter();
        let forms = parts.chain(values).chain(steps).flat_map(|part| [part.into(), decoded(part)]);
        self.seen.extend(forms.map(SecretString::from));
    }

    /// Guards against a credential pasted where a kubeconfig's path belongs. The MCP server quotes
    /// a path that it cannot open, so a value that names no file is refused or treated as a secret.
    fn check_kubeconfig(&mut self, files: &str, path: &[&str]) -> Result<(), ConfigError> {
        if std::env::split_paths(files).any(|file| self.folder.join(file).is_file()) {
            return Ok(());
        }
        if looks_like_content(files) {
            let advice = "put the kubeconfig in a file, and give that file's path";
            return Err(ConfigError::new(path, "this is not a path", advice));
        }
        self.seen.push(files.into());
        Ok(())
    }

    pub fn setting(&mut self, setting: &Setting, path: &[&str]) -> Result<String, ConfigError> {
        match setting {
            Setting::Plain(text) => {
                if let [.., "env", "KUBECONFIG" | "KUBECONFIG_PATH"] = path {
                    self.check_kubeconfig(text, path)?;
                }
                Ok(text.clone())
            }
            Setting::Secret(secret) => self.secret(secret, path),
        }
    }
}
