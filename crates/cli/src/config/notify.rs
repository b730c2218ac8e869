//! The `[notify]` table.

use std::collections::BTreeMap;
use std::time::Duration;

use countersign_gate::settings::{ConfigError, Member, Span};
use countersign_notify::{slack, supervisor, webhook};
use countersign_trust::oidc::serves_tenant;
use countersign_trust::{Oidc, SetupError};
use schemars::JsonSchema;
use serde::Deserialize;

use super::outbound;
use super::secret::{Secret, SecretReader, Setting};

const DEFAULT_REMINDER: Duration = Duration::from_secs(5 * 60);
const SLACK_API: &str = "https://slack.com/api";
pub const SLACK: &str = "slack";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NotifyTable {
    remind_before: Option<Span>,
    slack: Option<SlackTable>,
    webhooks: BTreeMap<String, WebhookTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SlackTable {
    app_token: Secret,
    bot_token: Secret,
    channel: String,
    #[serde(default)]
    tenant: String,
    api_url: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WebhookTable {
    url: Setting,
    #[serde(default)]
    headers: BTreeMap<String, Setting>,
    /// The secret of Standard Webhooks' `v1` signatures.
    secret: Option<Secret>,
    #[serde(default)]
    allow_http: bool,
    #[serde(default)]
    tenant: String,
}

pub struct Notify {
    pub slack: Option<slack::Settings>,
    pub webhooks: Vec<webhook::Settings>,
    pub supervisors: Vec<supervisor::Settings>,
}

/// A webhook's name as an outbox follower. It is stored.
fn webhook_name(name: &str) -> String {
    format!("webhook/{name}")
}

impl NotifyTable {
    /// The tenant that each notifier hears about, by the notifier's name.
    pub fn notifier_tenants(&self) -> BTreeMap<String, String> {
        let webhooks = self
            .webhooks
            .iter()
            .map(|(name, webhook)| (webhook_name(name), webhook.tenant.clone()));
        webhooks
            .chain(self.slack.iter().map(|slack| (SLACK.into(), slack.tenant.clone())))
            .collect()
    }

    /// Warns of a notifier whose tenant has nobody in it, and of an identity that could break glass
    /// with no notifier to announce it.
    pub fn warn_of_gaps(&self, members: &[Member], providers: &[Oidc]) {
        let notifier_tenants = self.notifier_tenants();
        for (name, tenant) in &notifier_tenants {
            if !members.iter().any(|member| member.identity.tenant() == tenant)
                && !providers.iter().any(|provider| serves_tenant(provider, tenant))
            {
                tracing::warn!(
                    notifier = name,
                    tenant,
                    "nobody is in this notifier's tenant, so it will hear nothing; set its `tenant`"
                );
            }
        }
        for Member { identity, .. } in members.iter().filter(|member| member.break_glass.is_some())
        {
            if !notifier_tenants.values().any(|tenant| tenant == identity.tenant()) {
                tracing::warn!(
                    identity = identity.name(),
                    "its tenant has no [notify], so only the log would announce that it broke glass"
                );
            }
        }
    }

    pub fn resolve(
        &self,
        supervisors: Vec<supervisor::Settings>,
        secrets: &mut SecretReader,
    ) -> Result<Notify, ConfigError> {
        let remind_before = self.remind_before.map_or(DEFAULT_REMINDER, |span| span.0);
        let slack = self.slack.as_ref().map(|table| {
            let at = |key| ["notify", "slack", key];
            let api_url = outbound::url(
                table.api_url.as_deref().unwrap_or(SLACK_API),
                false,
                &at("api_url"),
            )?;
            let app_token = secrets.secret(&table.app_token, &at("app_token"))?;
            if !app_token.starts_with("xapp-") {
                return Err(ConfigError::new(
                    &at("app_token"),
                    "this is not an app-level token",
                    "those start with xapp-, and need the scope connections:write",
                ));
            }
            let bot_token = secrets.secret(&table.bot_token, &at("bot_token"))?;
            Ok(slack::Settings {
                api_url,
                app_token,
                bot_token,
                channel: table.channel.clone(),
                remind_before,
            })
        });
        let slack = slack.transpose()?;
        let webhooks = self.webhooks.iter().map(|(name, table)| {
            let path = ["notify", "webhooks", name, "url"];
            let secret = table.secret.as_ref().map(|secret| {
                let path = ["notify", "webhooks", name, "secret"];
                secrets.secret(secret, &path)?.parse().map_err(|error: SetupError| {
                    let advice = "make one with `echo whsec_$(openssl rand -base64 32)`";
                    ConfigError::new(&path, error.to_string(), advice)
                })
            });
            Ok(webhook::Settings {
                secret: secret.transpose()?,
                name: webhook_name(name),
                url: outbound::url(&secrets.setting(&table.url, &path)?, table.allow_http, &path)?,
                headers: outbound::headers(&table.headers, &path[..3], secrets)?,
                remind_before,
            })
        });
        Ok(Notify { supervisors, slack, webhooks: webhooks.collect::<Result<_, ConfigError>>()? })
    }
}
