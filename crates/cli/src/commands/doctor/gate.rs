//! The checks of a gate's config.

use std::path::Path;

use countersign_gate::admin::doctor::{Remark, SetupCheck};
use countersign_gate::settings::{
    BackendSettings, ConfigError, Platform, Server, Settings, Transport, program,
};
use countersign_notify::slack::{self, Slack};
use countersign_notify::supervisor;
use countersign_trust::{Oidc, http, oidc};

use super::common::Doctor;
use super::persons::{self, Source};
use crate::config::{self, Sources, StoreSettings};
use crate::failure::{Failure, Result};
use crate::print::findings::Level;

pub async fn examine(file: &Path) -> Result<Doctor> {
    let (config, sources) = config::load(file, None)?;
    let mut doctor = Doctor::new("gate", "serve");
    doctor.pass("config", "it can be read, with its secrets and its policy");
    for warning in &config.warnings {
        doctor.add("guards", Level::Warn, sources.config.locate(warning), &warning.advice);
    }
    let keys = doctor.store(&config.store).await;
    doctor.address(&config.listener, keys).await;
    if let Some(failure) = config.store.left_behind().await {
        doctor.add("store", Level::Fail, &failure, failure.advice().unwrap_or_default());
    }
    let mut sources_of_people = Vec::new();
    for provider in &config.listener.providers {
        let found = doctor.provider(provider).await;
        sources_of_people.extend(Source::of(provider, found.as_ref()));
    }
    let members: Vec<_> = config.gate.members.iter().map(|member| &member.identity).collect();
    for (gap, advice) in persons::gaps(&sources_of_people, &members) {
        doctor.add("persons", Level::Warn, gap, advice);
    }
    for supervisor in &config.notify.supervisors {
        doctor.supervisor(supervisor).await;
    }
    if let Some(slack) = config.notify.slack {
        doctor.slack(slack).await?;
    }
    for (name, backend) in &config.gate.backends {
        let (BackendSettings::Mcp(Server {
            transport: Transport::Stdio { environment, .. }, ..
        })
        | BackendSettings::Programs(program::Settings { environment, .. })) = backend
        else {
            continue;
        };
        let mut skills = config.gate.skills.values().filter(|skill| skill.backend() == name);
        let is_a_platform = skills
            .any(|skill| matches!(skill.platform, Some(Platform::Kubernetes | Platform::Helm)));
        doctor.kubernetes_token(name, environment, is_a_platform);
    }
    doctor.tools(config.gate, &sources).await?;
    Ok(doctor)
}

impl Doctor {
    fn config_error(&mut self, check: &str, error: &ConfigError, sources: &Sources) {
        self.add(check, Level::Fail, sources.config.locate(error), &error.advice);
    }

    async fn provider(&mut self, provider: &Oidc) -> Option<oidc::Endpoints> {
        let (issuer, discovery) = (provider.issuer(), &oidc::gate_options(provider).discovery);
        let check = format!("identity provider {issuer}");
        let found = discovery.keys(issuer).await;
        match &found {
            Ok((_, keys)) if keys.keys().is_empty() => self.add(
                &check,
                Level::Fail,
                "it publishes no keys",
                "have it sign access tokens with a public-key algorithm",
            ),
            Ok((_, keys)) => {
                self.pass(&check, format!("it answers, with {} keys", keys.keys().len()))
            }
            Err(error) => {
                let advice =
                    "check that it is up, and that `issuer` is exactly the `iss` of its tokens";
                self.add(&check, Level::Fail, error, advice);
            }
        }
        found.ok().map(|(endpoints, _)| endpoints)
    }

    async fn supervisor(&mut self, supervisor: &supervisor::Settings) {
        let check = format!("supervisor {}", supervisor.name);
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
        let http =
            http::builder().build().map_err(|error| Failure::other(http::describe(error)))?;
        let slack = Slack::new(settings, http, String::new());
        if let Err(error) = slack.try_tokens().await {
            let advice = "check that it can be reached, and `app_token` and `bot_token`";
            self.add("Slack", Level::Fail, error, advice);
            return Ok(());
        }
        self.pass("Slack", "it answers, and accepts both tokens");
        let by_id = "write the channel's id, such as C012AB3CD, and invite the bot to it";
        let (level, finding, advice) = match slack.channel().await {
            Ok(slack::Channel { is_archived: true, .. }) => {
                (Level::Fail, "it is archived".into(), "name another channel")
            }
            Ok(slack::Channel { has_bot: false, .. }) => {
                (Level::Fail, "the bot is not in it".into(), "invite the bot to the channel")
            }
            Ok(_) => (Level::Pass, "the bot is in it".into(), ""),
            Err(error) if error.is("missing_scope") => (
                Level::Warn,
                "the bot may not look it up, so it is not checked".into(),
                "add the bot scope channels:read, or groups:read for a private channel",
            ),
            Err(error) => (Level::Fail, error.to_string(), by_id),
        };
        self.add("Slack channel", level, finding, advice);
        Ok(())
    }

    async fn tools(&mut self, settings: Settings, sources: &Sources) -> Result {
        let Settings { backends, exposed, skills, agents, secrets, guards, policy, .. } = settings;
        let names: Vec<_> = backends.keys().cloned().collect();
        let scratch = tempfile::tempdir().map_err(Failure::other)?;
        let mut setup = SetupCheck::new(
            backends,
            &exposed,
            &skills,
            secrets,
            StoreSettings::in_folder(scratch.path().into()).open().await?.storage,
        );
        let mut down = Vec::new();
        for name in &names {
            let check = format!("{} {name}", setup.noun(name));
            match setup.examine(name).await {
                Ok(count) => self.pass(&check, available_with(count, "tool")),
                Err(error) => {
                    self.config_error(&check, &error, sources);
                    down.push(name);
                }
            }
        }
        for (id, skill) in &skills {
            let check = format!("skill {id}");
            if let Some(name) = down.iter().find(|name| **name == skill.backend()) {
                self.add(&check, Level::Skip, format!("its {} is down", setup.noun(name)), "");
                continue;
            }
            match setup.add_skill(id, skill).await {
                Ok(()) => {
                    self.pass(&check, "its backend has the tools and arguments that it names")
                }
                Err(error) => self.config_error(&check, &error, sources),
            }
        }
        for (name, exposure) in exposed.iter().filter(|(name, _)| !down.contains(name)) {
            let check = format!("/mcp/{name}");
            match setup.expose(name, exposure).await {
                Ok(remarks) => {
                    self.pass(&check, "its backend can be served whole");
                    for Remark { text, advice } in remarks {
                        match advice {
                            Some(advice) => self.add(&check, Level::Warn, text, advice),
                            None => self.pass(&check, text),
                        }
                    }
                }
                Err(error) => self.config_error(&check, &error, sources),
            }
        }
        let count = skills.len() + exposed.len() + agents.len();
        for (name, agent) in agents {
            let check = format!("agent {name}");
            match setup.add_agent(&name, agent).await {
                Ok(card) => self.pass(&check, available_with(card.skills.len(), "skill")),
                Err(error) => self.config_error(&check, &error, sources),
            }
        }
        if setup.has_passed(count) {
            for error in
                guards.iter().filter_map(|(name, guard)| setup.check_guard(name, guard).err())
            {
                self.config_error("guards", &error, sources);
            }
            for (policy, source) in policy.iter().zip(&sources.policy) {
                for finding in setup.check_policy(policy) {
                    self.add(
                        "policy",
                        if finding.error { Level::Fail } else { Level::Warn },
                        format!("{}: {}", source.position(finding.offset), finding.problem),
                        &finding.advice,
                    );
                }
            }
        }
        setup.close().await;
        Ok(())
    }
}

fn available_with(count: usize, noun: &str) -> String {
    format!("it is available, with {count} {noun}{}", if count == 1 { "" } else { "s" })
}
