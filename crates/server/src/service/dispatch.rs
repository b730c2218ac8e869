//! The checks that every call passes, and the choice of its operation.

use countersign_engine::Owner;
use countersign_protocol::{Call, Error, ErrorKind, Operation, Reply};
use countersign_trust::Caller;

use super::context::Context;
use super::ids::check_id;
use super::state::Service;
use super::stream::Events;
use crate::waiting;

pub(crate) enum CallOutput {
    Reply(Box<Reply>),
    Stream(Box<Events>),
}

impl Service {
    /// Runs a call. A refusal for lack of permission is logged and audited.
    pub async fn call(&self, context: &Context, call: Call) -> Result<CallOutput, Error> {
        match self.dispatch(context, call).await {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                tracing::info!(
                    caller = ?context.caller.name(),
                    error = ?error.message(),
                    "refused a call"
                );
                self.engine.audit_refusal(&context.caller, &error).await?;
                Err(error)
            }
            Ok(CallOutput::Reply(mut reply)) if context.hides_waits => {
                waiting::hide_in_reply(&mut reply);
                Ok(CallOutput::Reply(reply))
            }
            result => result,
        }
    }

    async fn dispatch(&self, context: &Context, mut call: Call) -> Result<CallOutput, Error> {
        let agent = self.mount.as_ref().map(|mount| mount.name.clone()).unwrap_or_default();
        let owner = owner(&context.caller, call.tenant_mut(), agent)?;
        if call.operation() != Operation::GetExtendedCard {
            self.require_extensions(context)?;
        }
        // Each operation's future is boxed, so that this one is not as large as the largest.
        let reply = match call {
            Call::Send(request) => Reply::Sent(Box::pin(self.send(context, owner, request)).await?),
            Call::SendStreaming(request) => {
                return Box::pin(self.send_streaming(context, owner, request))
                    .await
                    .map(CallOutput::Stream);
            }
            Call::Subscribe(request) => {
                return Box::pin(self.subscribe(context, &owner, &request.id))
                    .await
                    .map(CallOutput::Stream);
            }
            Call::GetTask(request) => Reply::Task(Box::pin(self.get_task(&owner, request)).await?),
            Call::ListTasks(request) => {
                Reply::Tasks(Box::pin(self.list_tasks(context, owner, request)).await?)
            }
            Call::Cancel(request) => Reply::Task(Box::pin(self.cancel(&owner, &request.id)).await?),
            Call::CreatePushConfig(config) => Reply::PushConfig(
                Box::pin(self.create_push_config(context, &owner, *config)).await?,
            ),
            Call::GetPushConfig(request) => {
                Reply::PushConfig(Box::pin(self.get_push_config(&owner, request)).await?)
            }
            Call::ListPushConfigs(request) => {
                Reply::PushConfigs(Box::pin(self.list_push_configs(&owner, request)).await?)
            }
            Call::DeletePushConfig(request) => {
                Box::pin(self.delete_push_config(&owner, request)).await?;
                Reply::Deleted(Some(Default::default()))
            }
            Call::GetExtendedCard(_) => Reply::Card(self.extended_card(context)?),
        };
        Ok(CallOutput::Reply(Box::new(reply)))
    }

    fn require_extensions(&self, context: &Context) -> Result<(), Error> {
        let mut declared = self.cards.full.capabilities.extensions.iter();
        match declared
            .find(|extension| extension.required && !context.extensions.contains(&extension.uri))
        {
            None => Ok(()),
            Some(missing) => {
                let problem = format!(
                    "this agent requires the extension {}; name it in the A2A-Extensions header",
                    missing.uri
                );
                Err(Error::new(ErrorKind::ExtensionSupportRequired, problem))
            }
        }
    }
}

/// Whose tasks a call acts on. An authenticated caller may name only its own tenant. With no
/// authentication, a tenant is only a namespace, and a caller may name any.
fn owner(caller: &Caller, tenant: &str, agent: String) -> Result<Owner, Error> {
    check_id("tenant", tenant)?;
    let tenant = match tenant {
        _ if caller.name().is_empty() => tenant,
        "" => caller.tenant(),
        _ if tenant == caller.tenant() => tenant,
        _ => {
            return Err(Error::new(
                ErrorKind::PermissionDenied,
                "the caller does not belong to that tenant",
            ));
        }
    };
    Ok(Owner { tenant: tenant.into(), name: caller.name().into(), agent })
}
