//! `countersign task push-config`.

use countersign_client::Client;
use countersign_protocol::{ListPushConfigsResponse, TaskPushNotificationConfig};
use serde_json::json;

use crate::failure::Result;
use crate::print::{Fields, Format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have a task's events posted to a webhook
    Create {
        task_id: String,
        /// The webhook
        #[arg(long)]
        url: String,
        /// The config's id. The agent chooses one by default
        #[arg(long)]
        id: Option<String>,
        /// A token to send with each event
        #[arg(
            long,
            env = "COUNTERSIGN_PUSH_TOKEN",
            hide_env_values = true,
            allow_hyphen_values = true
        )]
        token: Option<String>,
        /// A credential to send as each event's Authorization header
        #[arg(
            long,
            env = "COUNTERSIGN_PUSH_CREDENTIALS",
            hide_env_values = true,
            allow_hyphen_values = true
        )]
        auth_credentials: Option<String>,
        /// That header's scheme
        #[arg(long, default_value = "Bearer")]
        auth_scheme: String,
    },
    /// Show one config
    Get { task_id: String, id: String },
    /// List a task's configs
    List { task_id: String },
    /// Delete one config
    Delete { task_id: String, id: String },
}

impl Command {
    pub async fn run(self, client: &Client, format: Format) -> Result {
        let one = |config: &TaskPushNotificationConfig| describe(std::slice::from_ref(config));
        match self {
            Self::Create { task_id, url, id, token, auth_credentials, auth_scheme } => {
                let mut config =
                    TaskPushNotificationConfig::new(url).with_token(token.unwrap_or_default());
                config.id = id.unwrap_or_default();
                if let Some(credentials) = auth_credentials {
                    config = config.with_authentication(auth_scheme, credentials);
                }
                format.print(&client.create_push_config(&task_id, config).await?, one);
            }
            Self::Get { task_id, id } => {
                format.print(&client.get_push_config(&task_id, &id).await?, one)
            }
            Self::List { task_id } => {
                let mut page = ListPushConfigsResponse::default();
                page.configs = client.list_push_configs(&task_id).await?;
                format.print(&page, |page| describe(&page.configs));
            }
            Self::Delete { task_id, id } => {
                client.delete_push_config(&task_id, &id).await?;
                format.print(&json!({}), |_| {
                    std::mem::take(Fields::default().field("Task", &task_id).field("Deleted", &id))
                });
            }
        }
        Ok(())
    }
}

fn describe(configs: &[TaskPushNotificationConfig]) -> Fields {
    let mut fields = Fields::default();
    for config in configs {
        fields.field("Task", &config.task_id).field("Config", &config.id).field("URL", &config.url);
    }
    fields
}
