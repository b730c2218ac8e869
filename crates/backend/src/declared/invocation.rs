//! A call as its backend makes it: a command line, or an HTTP request.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// It holds no credential. This is a stored format, as a part of a plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Invocation {
    Command {
        /// The program, and then each word that it is given.
        command: Vec<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stdin: Option<Value>,
    },
    Request {
        method: String,
        url: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        body: Option<Value>,
    },
}

impl Invocation {
    /// The command line, or the method and the URL.
    pub fn line(&self) -> String {
        match self {
            Self::Command { command, .. } => {
                command.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
            }
            Self::Request { method, url, .. } => format!("{method} {url}"),
        }
    }

    /// The JSON that goes with the [line](Self::line), if any, and what to call it.
    pub fn payload(&self) -> Option<(&'static str, &Value)> {
        match self {
            Self::Command { stdin, .. } => Some(("stdin", stdin.as_ref()?)),
            Self::Request { body, .. } => Some(("body", body.as_ref()?)),
        }
    }
}

/// A value as the text that stands for it in a word or a URL: a string as it is, and anything else
/// as JSON.
pub fn as_text(value: &Value) -> Cow<'_, str> {
    value.as_str().map_or_else(|| value.to_string().into(), Cow::Borrowed)
}

/// A word as people are shown it. Any but a plain one is a JSON string, so that it is clear where
/// it ends.
pub fn quoted(word: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=@%+,".contains(c);
    match !word.is_empty() && word.chars().all(is_plain) {
        true => word.into(),
        false => Value::from(word).to_string().into(),
    }
}
