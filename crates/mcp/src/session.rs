//! The session of a client whose revision has a handshake, at `/mcp/NAME`.
//!
//! Its id says which requests the client takes, so a session needs nothing stored and outlasts a
//! restart. The id is no credential: every request is authenticated, and whatever is kept under an
//! id is kept for one caller. Only a log level and subscriptions are stored, once a client sets
//! any.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_backend::Wants;
use countersign_engine::Engine;
use countersign_engine::store::{RecordWrite, StoreError};
use countersign_protocol::{Timestamp, new_id};
use countersign_trust::{Identity, digest, keyed_digest};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const PREFIX: &str = "mcp/session/1/";
/// How long a session's record outlasts its last change.
const LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

/// How many records one caller may have. Many clients never end a session, so a new one displaces
/// the oldest.
const MAX_PER_CALLER: usize = 100;
/// The start of a session's id, which is the time that it began.
const ID_TIME_CHARS: usize = 13;

/// MCP's log levels, from the least severe.
const LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub(crate) fn severity(level: &Value) -> Option<usize> {
    LEVELS.iter().position(|known| level == known)
}

/// The requests that a client with these capabilities takes.
pub(crate) fn takes(capabilities: &Value) -> Wants {
    // A client that names no mode of elicitation takes forms.
    let modes = capabilities["elicitation"].as_object();
    Wants {
        sampling: capabilities["sampling"].is_object(),
        elicitation: modes
            .is_some_and(|modes| modes.contains_key("form") || !modes.contains_key("url")),
        ..Wants::default()
    }
}

/// The id of a new session, for a client with these capabilities.
pub fn new_session_id(capabilities: &Value) -> String {
    let Wants { sampling, elicitation, .. } = takes(capabilities);
    format!("{}.{}{}", new_id(), u8::from(sampling), u8::from(elicitation))
}

/// The requests that the client of this session takes.
pub(crate) fn taken_in(session_id: &str) -> Wants {
    let flags = session_id.rsplit_once('.').unwrap_or_default().1;
    Wants {
        sampling: flags.starts_with('1'),
        elicitation: flags.ends_with('1'),
        ..Wants::default()
    }
}

/// What a session's client has set. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Preferences {
    /// The least severe log level that it wants.
    pub level: Value,
    /// The URIs that it has subscribed to.
    pub resources: BTreeSet<String>,
}

pub(crate) struct Session<'a> {
    engine: &'a Engine,
    /// What the keys of all its caller's sessions begin with.
    prefix: String,
    pub key: String,
}

impl<'a> Session<'a> {
    pub fn new(engine: &'a Engine, caller: &Identity, server: &str, id: &str) -> Self {
        let whose = keyed_digest(engine.key(), "sessions", &(caller.tenant(), caller.name()));
        let prefix = format!("{PREFIX}{whose}/");
        let began: String =
            id.chars().take(ID_TIME_CHARS).filter(char::is_ascii_hexdigit).collect();
        let key = format!("{prefix}{began}/{}", digest::of(&(server, id)));
        Self { engine, prefix, key }
    }

    /// The writes that make room for this session's record.
    async fn displace_oldest(&self) -> Result<Vec<RecordWrite>, StoreError> {
        let end = format!("{}{}", self.prefix, char::MAX);
        let keys = self.engine.store().record_keys(&self.prefix, &end, 2 * MAX_PER_CALLER).await?;
        let others = keys.iter().rev().filter(|key| **key != self.key);
        Ok(others.skip(MAX_PER_CALLER - 1).map(RecordWrite::delete).collect())
    }

    async fn read(&self) -> Result<(u64, Preferences), StoreError> {
        let record = self.engine.store().record(&self.key).await?;
        Ok(record.map(|record| record.read()).transpose()?.unwrap_or_default())
    }

    pub async fn preferences(&self) -> Result<Preferences, StoreError> {
        Ok(self.read().await?.1)
    }

    /// Stores a change, unless it returns false. Returns what it did.
    pub async fn change(
        &self,
        change: impl Fn(&mut Preferences) -> bool,
    ) -> Result<bool, StoreError> {
        loop {
            let (version, mut preferences) = self.read().await?;
            if !change(&mut preferences) {
                return Ok(false);
            }
            let write = RecordWrite::put(&self.key, &preferences).expecting(version);
            let mut writes = if version == 0 { self.displace_oldest().await? } else { Vec::new() };
            writes.push(write.due(Timestamp::now() + LIFETIME));
            match self.engine.store().write_records(&writes, &[]).await {
                Err(StoreError::RecordChanged) => {}
                written => return written.map(|()| true),
            }
        }
    }

    pub async fn end(&self) -> Result<(), StoreError> {
        if self.read().await?.0 == 0 {
            return Ok(());
        }
        self.engine.store().write_records(&[RecordWrite::delete(&self.key)], &[]).await
    }
}
