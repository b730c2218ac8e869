//! `countersign doctor`: every check that a start makes and more, with none stopping the rest.

mod gate;
mod kubernetes;
mod monitor;

use countersign_client::{Client, ClientError, Trust};
use countersign_protocol::Timestamp;
use countersign_trust::KeySet;

use crate::config::{self, ConfigFile, Front, State};
use crate::failure::{Failure, Result};
use crate::files::read_text;
use crate::print::Format;
use crate::print::findings::{Finding, Findings, Level};

struct Report {
    findings: Findings,
    /// What is examined, and the command that runs it.
    agent: &'static str,
    command: &'static str,
}

pub async fn run(file: ConfigFile, format: Format) -> Result {
    let report = match config::is_a_monitors(&file.path) {
        true => monitor::examine(&file.path).await?,
        false => gate::examine(&file.path).await?,
    };
    format.print(&report.findings, Findings::describe);
    if report.findings.failures > 0 {
        Err(Failure::verdict(format!("the {} has faults to mend", report.agent)))
    } else {
        Ok(())
    }
}

impl Report {
    fn new(agent: &'static str, command: &'static str) -> Self {
        Self { findings: Findings::default(), agent, command }
    }

    fn add(&mut self, check: &str, result: Level, message: impl ToString, help: &str) {
        self.findings.push(Finding { help: help.into(), ..Finding::new(check, result, message) });
    }

    fn pass(&mut self, check: &str, message: impl ToString) {
        self.add(check, Level::Pass, message, "");
    }

    /// Returns the agent's public keys, if it has any yet.
    async fn state(&mut self, state: &State) -> Option<KeySet> {
        let Some(opened) = state.find().await.transpose() else {
            self.add(
                "store and keys",
                Level::Skip,
                "there are none yet",
                &format!("`countersign {}` makes them", self.command),
            );
            return None;
        };
        let opened = opened.inspect_err(|failure| {
            self.add("store and keys", Level::Fail, failure, failure.advice().unwrap_or("check [store], and that the master key is the one that this store was made with"));
        });
        let ring = opened.ok()?.keys.ring();
        self.pass("store", "it opens, and has this release's format");
        match state.key_file().filter(|it| is_open_to_others(it)) {
            Some(file) => self.add(
                "keys",
                Level::Warn,
                format!("other users can read {}", file.display()),
                "run `chmod 600` on it",
            ),
            None => self.pass(
                "keys",
                format!(
                    "the master key opens them, and {} signs the card",
                    ring.card_keys(Timestamp::now())
                        .iter()
                        .map(|it| it.id())
                        .collect::<Vec<_>>()
                        .join(" and ")
                ),
            ),
        }
        Some(ring.public_keys())
    }

    async fn address(&mut self, front: &Front, keys: Option<KeySet>) {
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
        let Some(url) = front.url() else {
            return self.add(
                CHECK,
                Level::Skip,
                "the port is chosen at each start",
                "name a port in `listen`",
            );
        };
        // Its own authority may be a private one.
        let own_chain =
            front.tls.as_ref().and_then(|it| read_text(&it.chain).ok()).unwrap_or_default();
        let trust = keys.iter().cloned().fold(Trust::default(), Trust::pin);
        let is_listening = tokio::net::TcpStream::connect(front.listen).await.is_ok();
        match Client::builder(&url).trust(trust).root_certificates(own_chain).connect().await {
            Ok(client) if keys.is_some() && client.interface_url().trim_end_matches('/') == url => self.pass(CHECK, format!("{url} serves this {agent}'s signed card")),
            Ok(_) if keys.is_some() => self.add(CHECK, Level::Fail, format!("the card at {url} names another address"), &format!("restart the {agent}, so that it takes up `public_url`")),
            Ok(_) | Err(ClientError::Untrusted(_)) => self.add(CHECK, Level::Fail, format!("{url} is another agent: its card is not signed with this store's keys"), &format!("point `public_url`, or the proxy, at this {agent}; or choose another port in `listen`")),
            Err(error) if !is_listening => self.add(CHECK, Level::Skip, format!("nothing listens on {}, and {error}", front.listen), &format!("start `countersign {command}`, and run this again")),
            Err(error) => self.add(CHECK, Level::Fail, format!("{} is in use, but {error}", front.listen), "check that no other program has the port, and the DNS name, certificate and proxy of `public_url`; SSL_CERT_FILE can name a private authority"),
        }
    }
}

#[cfg(unix)]
fn is_open_to_others(file: &std::path::Path) -> bool {
    file.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o007 != 0)
}

#[cfg(not(unix))]
fn is_open_to_others(_: &std::path::Path) -> bool {
    false
}
