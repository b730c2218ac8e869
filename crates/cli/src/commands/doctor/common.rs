//! The list of findings, and the checks that apply to a gate and a monitor alike.

use std::path::Path;

use countersign_client::{Client, ClientError, Trust};
use countersign_protocol::Timestamp;
use countersign_trust::KeySet;
use tokio::net::TcpStream;

use crate::config::{Listener, StoreSettings};
use crate::files::read_text;
use crate::print::findings::{Finding, Findings, Level};

pub struct Doctor {
    pub findings: Findings,
    /// What is examined: "gate" or "monitor".
    pub agent: &'static str,
    /// The subcommand that runs it.
    command: &'static str,
}

impl Doctor {
    pub fn new(agent: &'static str, command: &'static str) -> Self {
        Self { findings: Findings::default(), agent, command }
    }

    pub fn add(&mut self, check: &str, result: Level, message: impl ToString, help: &str) {
        self.findings.push(Finding { help: help.into(), ..Finding::new(check, result, message) });
    }

    pub fn pass(&mut self, check: &str, message: impl ToString) {
        self.add(check, Level::Pass, message, "");
    }

    /// Checks the store and its keys. Returns the agent's public keys, if it has any yet.
    pub async fn store(&mut self, store: &StoreSettings) -> Option<KeySet> {
        let Some(opened) = store.try_attach().await.transpose() else {
            self.add(
                "store and keys",
                Level::Skip,
                "there are none yet",
                &format!("`countersign {}` makes them", self.command),
            );
            return None;
        };
        let opened = opened.inspect_err(|failure| {
            let usual =
                "check [store], and that the master key is the one that this store was made with";
            self.add("store and keys", Level::Fail, failure, failure.advice().unwrap_or(usual));
        });
        let ring = opened.ok()?.keys.ring();
        self.pass("store", "it opens, and has this release's format");
        match store.key_file().filter(|file| is_open_to_others(file)) {
            Some(file) => self.add(
                "keys",
                Level::Warn,
                format!("other users can read {}", file.display()),
                "run `chmod 600` on it",
            ),
            None => {
                let keys = ring.card_keys(Timestamp::now());
                let signers = keys.iter().map(|key| key.id()).collect::<Vec<_>>().join(" and ");
                self.pass(
                    "keys",
                    format!("the master key opens them, and {signers} signs the card"),
                );
            }
        }
        Some(ring.public_keys())
    }

    /// Checks that the public URL leads to this agent, by the signature on the card that it serves.
    pub async fn address(&mut self, listener: &Listener, keys: Option<KeySet>) {
        const CHECK: &str = "public URL";
        let Self { agent, command, .. } = *self;
        if self.findings.failures > 0 {
            return self.add(
                CHECK,
                Level::Skip,
                format!("without the store's keys, this {agent} cannot be told from another"),
                "",
            );
        }
        let Some(url) = listener.url() else {
            return self.add(
                CHECK,
                Level::Skip,
                "the port is chosen at each start",
                "name a port in `listen`",
            );
        };
        // Trust the agent's own certificate chain, since its authority may be a private one.
        let own_chain =
            listener.tls.as_ref().and_then(|tls| read_text(&tls.chain).ok()).unwrap_or_default();
        let trust = match &keys {
            Some(keys) => Trust::default().pin(keys.clone()),
            None => Trust::default(),
        };
        let is_listening = TcpStream::connect(listener.listen).await.is_ok();
        match Client::builder(&url).trust(trust).root_certificates(own_chain).connect().await {
            Ok(client) if keys.is_some() && client.interface_url().trim_end_matches('/') == url => {
                self.pass(CHECK, format!("{url} serves this {agent}'s signed card"))
            }
            Ok(_) if keys.is_some() => self.add(
                CHECK,
                Level::Fail,
                format!("the card at {url} names another address"),
                &format!("restart the {agent}, so that it takes up `public_url`"),
            ),
            Ok(_) | Err(ClientError::Untrusted(_)) => self.add(
                CHECK,
                Level::Fail,
                format!("{url} is another agent: its card is not signed with this store's keys"),
                &format!(
                    "point `public_url`, or the proxy, at this {agent}; or choose another port in \
                     `listen`"
                ),
            ),
            Err(error) if !is_listening => self.add(
                CHECK,
                Level::Skip,
                format!("nothing listens on {}, and {error}", listener.listen),
                &format!("start `countersign {command}`, and run this again"),
            ),
            Err(error) => self.add(
                CHECK,
                Level::Fail,
                format!("{} is in use, but {error}", listener.listen),
                "check that no other program has the port, and the DNS name, certificate and \
                 proxy of `public_url`; SSL_CERT_FILE can name a private authority",
            ),
        }
    }
}

#[cfg(unix)]
fn is_open_to_others(file: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    file.metadata().is_ok_and(|metadata| metadata.mode() & 0o007 != 0)
}

#[cfg(not(unix))]
fn is_open_to_others(_: &Path) -> bool {
    false
}
