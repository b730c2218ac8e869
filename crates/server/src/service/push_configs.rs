//! The four operations on push configs.

use countersign_engine::Owner;
use countersign_engine::transition::Command;
use countersign_protocol::{
    Error, ErrorKind, ListPushConfigsRequest, ListPushConfigsResponse, PushConfigRequest,
    TaskPushNotificationConfig, Version, new_id,
};
use countersign_trust::check_webhook_url;

use super::context::Context;
use super::ids::require_id;
use super::state::Service;
use crate::push::StoredConfig;

impl Service {
    /// Validates a config, gives it an id if it has none, and returns the command that stores it.
    pub(super) fn put_webhook(
        &self,
        context: &Context,
        config: &mut TaskPushNotificationConfig,
    ) -> Result<Command, Error> {
        if config.id.is_empty() {
            config.id =
                if context.version == Version::V0_3 { config.task_id.clone() } else { new_id() };
        }
        require_id("id", &config.id)?;
        check_webhook_url(&self.outbox.policy, &config.url)
            .map_err(|problem| Error::invalid_field("url", problem))?;
        let Context { version, hides_waits, .. } = *context;
        let sealed = StoredConfig { config: config.clone(), version, hides_waits }
            .seal(&self.outbox.master_key)?;
        Ok(Command::PutWebhook {
            id: config.id.clone(),
            sealed,
            max_webhooks: self.limits.max_push_configs,
        })
    }

    pub(super) async fn create_push_config(
        &self,
        context: &Context,
        owner: &Owner,
        mut config: TaskPushNotificationConfig,
    ) -> Result<TaskPushNotificationConfig, Error> {
        require_id("taskId", &config.task_id)?;
        self.engine.owned(&config.task_id, owner).await?;
        let command = self.put_webhook(context, &mut config)?;
        self.engine.apply(&config.task_id, command).await?;
        Ok(without_credentials(config))
    }

    pub(super) async fn get_push_config(
        &self,
        owner: &Owner,
        request: PushConfigRequest,
    ) -> Result<TaskPushNotificationConfig, Error> {
        require_id("id", &request.id)?;
        let found = self
            .push_configs(owner, &request.task_id)
            .await?
            .into_iter()
            .find(|config| config.id == request.id);
        found.ok_or_else(|| Error::new(ErrorKind::TaskNotFound, "the task has no such push config"))
    }

    pub(super) async fn list_push_configs(
        &self,
        owner: &Owner,
        request: ListPushConfigsRequest,
    ) -> Result<ListPushConfigsResponse, Error> {
        let size = usize::try_from(request.page_size)
            .map_err(|_| Error::invalid_field("pageSize", "it cannot be negative"))?;
        let mut page = ListPushConfigsResponse::default();
        page.configs = self.push_configs(owner, &request.task_id).await?;
        page.configs.retain(|config| config.id > request.page_token);
        if size > 0 && page.configs.len() > size {
            page.configs.truncate(size);
            page.next_page_token.clone_from(&page.configs[size - 1].id);
        }
        Ok(page)
    }

    pub(super) async fn delete_push_config(
        &self,
        owner: &Owner,
        request: PushConfigRequest,
    ) -> Result<(), Error> {
        require_id("taskId", &request.task_id)?;
        require_id("id", &request.id)?;
        self.engine.owned(&request.task_id, owner).await?;
        self.engine
            .apply(&request.task_id, Command::RemoveWebhook { id: request.id })
            .await
            .map(drop)
    }

    async fn push_configs(
        &self,
        owner: &Owner,
        task_id: &str,
    ) -> Result<Vec<TaskPushNotificationConfig>, Error> {
        require_id("taskId", task_id)?;
        self.engine.owned(task_id, owner).await?;
        let webhooks = self.engine.store().webhooks(task_id).await?;
        webhooks
            .iter()
            .map(|webhook| {
                Ok(without_credentials(
                    StoredConfig::open(webhook, &self.outbox.master_key)?.config,
                ))
            })
            .collect()
    }
}

/// Removes the credential from a config. It is sent only to the webhook, and is not shown even to
/// the config's owner.
fn without_credentials(mut config: TaskPushNotificationConfig) -> TaskPushNotificationConfig {
    if let Some(authentication) = &mut config.authentication {
        authentication.credentials.clear();
    }
    config
}
