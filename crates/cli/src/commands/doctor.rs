//! `countersign doctor`: every check that a start makes and more, with none stopping the rest.

use countersign_client::{Client, ClientError, Trust};
use countersign_console::notify::slack::{self, Slack};
use countersign_gate::examine::Bench;
use countersign_gate::settings::{Mistake, Settings, Supervisor};
use countersign_protocol::Timestamp;
use countersign_trust::{KeySet, Oidc, http, oidc};

use crate::config::{self, ConfigFile, Front, Sources, State};
use crate::failure::{Failure, Result};
use crate::files::read_text;
use crate::print::Format;
use crate::print::findings::{Finding, Findings, Level};

#[derive(Default)]
struct Report(Findings);

pub async fn run(file: ConfigFile, format: Format) -> Result {
    let (config, sources) = config::load(&file.path, None).map_err(|failure| {
        match config::monitor::load(&file.path) {
            Ok(_) => Failure::usage(
                "this is a monitor's config, and it can be read; `doctor` examines a gate",
            ),
            Err(_) => failure,
        }
    })?;
    let mut report = Report::default();
    report.pass("config", "it can be read, with its secrets and its policy");
    for doubt in &config.doubts {
        report.add("guards", Level::Warn, sources.config.locate(doubt), &doubt.advice);
    }
    let keys = report.state(&config.state).await;
    report.address(&config.front, keys).await;
    for provider in &config.front.providers {
        report.provider(provider).await;
    }
    for supervisor in &config.gate.supervisors {
        report.supervisor(supervisor).await;
    }
    if let Some(slack) = config.notify.slack {
        report.slack(slack).await?;
    }
    report.tools(config.gate, &sources).await?;
    format.print(&report.0, Findings::describe);
    if report.0.failures > 0 {
        Err(Failure::verdict("the gate has faults to mend"))
    } else {
        Ok(())
    }
}

impl Report {
    fn add(&mut self, check: &str, result: Level, message: impl ToString, help: &str) {
        self.0.push(Finding { help: help.into(), ..Finding::new(check, result, message) });
    }

    fn pass(&mut self, check: &str, message: impl ToString) {
        self.add(check, Level::Pass, message, "");
    }

    fn mistake(&mut self, check: &str, mistake: &Mistake, sources: &Sources) {
        self.add(check, Level::Fail, sources.config.locate(mistake), &mistake.advice);
    }

    /// Returns the gate's public keys, if it has any yet.
    async fn state(&mut self, state: &State) -> Option<KeySet> {
        let Some(opened) = state.find().await.transpose() else {
            self.add(
                "store and keys",
                Level::Skip,
                "there are none yet",
                "`countersign serve` makes them",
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
        if self.0.failures > 0 {
            return self.add(
                CHECK,
                Level::Skip,
                "without the store's keys, this gate cannot be told from another",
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
        // The gate's own authority may be a private one.
        let own_chain =
            front.tls.as_ref().and_then(|it| read_text(&it.chain).ok()).unwrap_or_default();
        let trust = keys.iter().cloned().fold(Trust::default(), Trust::pin);
        let is_listening = tokio::net::TcpStream::connect(front.listen).await.is_ok();
        match Client::builder(&url).trust(trust).root_certificates(own_chain).connect().await {
            Ok(client) if keys.is_some() && client.interface_url().trim_end_matches('/') == url => self.pass(CHECK, format!("{url} serves this gate's signed card")),
            Ok(_) if keys.is_some() => self.add(CHECK, Level::Fail, format!("the card at {url} names another address"), "restart the gate, so that it takes up `public_url`"),
            Ok(_) | Err(ClientError::Untrusted(_)) => self.add(CHECK, Level::Fail, format!("{url} is another agent: its card is not signed with this store's keys"), "point `public_url`, or the proxy, at this gate; or choose another port in `listen`"),
            Err(error) if !is_listening => self.add(CHECK, Level::Skip, format!("nothing listens on {}, and {error}", front.listen), "start `countersign serve`, and run this again"),
            Err(error) => self.add(CHECK, Level::Fail, format!("{} is in use, but {error}", front.listen), "check that no other program has the port, and the DNS name, certificate and proxy of `public_url`; SSL_CERT_FILE can name a private authority"),
        }
    }

    async fn provider(&mut self, provider: &Oidc) {
        let check = format!("identity provider {}", provider.issuer());
        match oidc::published_keys(provider.issuer()).await {
            Ok(keys) if keys.keys().is_empty() => self.add(
                &check,
                Level::Fail,
                "it publishes no keys",
                "have it sign access tokens with a public-key algorithm",
            ),
            Ok(keys) => self.pass(&check, format!("it answers, with {} keys", keys.keys().len())),
            Err(error) => self.add(
                &check,
                Level::Fail,
                error,
                "check that it is up, and that `issuer` is exactly the `iss` of its tokens",
            ),
        }
    }

    async fn supervisor(&mut self, supervisor: &Supervisor) {
        let check = format!("supervisor {}", supervisor.identity.name());
        match supervisor.client.clone().connect().await {
            Ok(_) => {
                self.pass(&check, "its card is signed, and has an interface that the gate can use")
            }
            Err(error) => self.add(
                &check,
                Level::Fail,
                error,
                "check that it is up, and its `url` and `jwks`",
            ),
        }
    }

    async fn slack(&mut self, settings: slack::Settings) -> Result {
        let http = http::builder().build().map_err(|it| Failure::other(http::describe(it)))?;
        match (Slack { settings, http, gate_url: String::new() }).try_tokens().await {
            Ok(()) => self.pass("Slack", "it answers, and accepts both tokens"),
            Err(error) => self.add(
                "Slack",
                Level::Fail,
                error,
                "check that it can be reached, and `app_token` and `bot_token`",
            ),
        }
        Ok(())
    }

    async fn tools(&mut self, settings: Settings, sources: &Sources) -> Result {
        let Settings { servers, skills, secrets, guards, policy, .. } = settings;
        let (names, scratch): (Vec<_>, _) =
            (servers.keys().cloned().collect(), tempfile::tempdir().map_err(Failure::other)?);
        let mut bench = Bench::new(
            servers,
            &skills,
            secrets,
            State::in_folder(scratch.path().into()).open().await?.storage,
        );
        let mut down = Vec::new();
        for name in &names {
            let check = format!("MCP server {name}");
            match bench.tools(name).await {
                Ok(tools) => self.pass(&check, format!("it answers, with {} tools", tools.len())),
                Err(mistake) => {
                    self.mistake(&check, &mistake, sources);
                    down.push(name);
                }
            }
        }
        for (id, skill) in &skills {
            let check = format!("skill {id}");
            if down.contains(&&skill.mcp) {
                self.add(&check, Level::Skip, "its MCP server is down", "");
                continue;
            }
            match bench.add_skill(id, skill).await {
                Ok(()) => self.pass(&check, "its server has the tools and arguments that it names"),
                Err(mistake) => self.mistake(&check, &mistake, sources),
            }
        }
        if bench.has_skills(skills.len()) {
            for mistake in
                guards.iter().filter_map(|(name, guard)| bench.check_guard(name, guard).err())
            {
                self.mistake("guards", &mistake, sources);
            }
            for (policy, source) in policy.iter().zip(&sources.policy) {
                for it in bench.check_policy(policy) {
                    self.add(
                        "policy",
                        if it.error { Level::Fail } else { Level::Warn },
                        format!("{}: {}", source.place(it.offset), it.problem),
                        &it.advice,
                    );
                }
            }
        }
        bench.close().await;
        Ok(())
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
