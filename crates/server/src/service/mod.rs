//! The eleven operations, once, for every binding.

mod media;
mod push_configs;
mod send;
mod skills;
mod stream;
mod tasks;

use std::sync::Arc;

use countersign_engine::{Definition, Engine, Observation, Owner};
use countersign_protocol::{
    Call, Error, ErrorKind, Limits, Operation, Reply, TraceContext, Version, header,
};
use countersign_trust::Caller;
use http::HeaderMap;
use tokio::sync::Semaphore;

pub use self::skills::{Named, check_named_skill};
pub(crate) use self::stream::{Event, Events};
use crate::cards::Cards;
use crate::door::Door;
use crate::keys::Keys;
use crate::push::Outbox;

/// Bounds the ids and names that become keys in the store.
const MAX_ID: usize = 256;

pub(crate) struct Service {
    pub engine: Arc<Engine>,
    pub agent: Definition,
    pub door: Arc<Door>,
    pub limits: Limits,
    pub keys: Arc<Keys>,
    pub cards: Cards,
    pub outbox: Arc<Outbox>,
    pub streams: Arc<Semaphore>,
    pub pending: Semaphore,
    pub strict_versions: bool,
    pub combined_card: bool,
}

/// What a request says outside its parameters.
pub(crate) struct Context {
    pub caller: Caller,
    pub version: Version,
    /// The extensions that the caller asked for and the agent knows.
    pub extensions: Vec<String>,
    trace: Option<TraceContext>,
    last_event_id: Option<u64>,
}

pub(crate) enum Answer {
    One(Box<Reply>),
    Stream(Box<Events>),
}

impl Service {
    pub fn context(&self, caller: Caller, version: Version, headers: &HeaderMap) -> Context {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let lists = [header::EXTENSIONS, header::LEGACY_EXTENSIONS]
            .into_iter()
            .flat_map(|name| headers.get_all(name));
        let asked: Vec<_> = lists
            .filter_map(|list| list.to_str().ok())
            .flat_map(|list| list.split(','))
            .map(str::trim)
            .collect();
        let known = self.cards.whole.capabilities.extensions.iter().map(|it| &it.uri);
        Context {
            caller,
            version,
            extensions: known.filter(|uri| asked.contains(&uri.as_str())).cloned().collect(),
            trace: text("traceparent")
                .and_then(|parent| TraceContext::parse(parent, text("tracestate"))),
            last_event_id: text(header::LAST_EVENT_ID).and_then(|id| id.parse().ok()),
        }
    }

    pub fn count_request(&self, binding: &'static str, version: Version) {
        self.engine.observe(Observation::Request { binding, version: version.name() });
    }

    pub fn count_error(&self, error: &Error) {
        self.engine.observe(Observation::Error(error.kind()));
    }

    pub async fn call(&self, context: &Context, call: Call) -> Result<Answer, Error> {
        match self.dispatch(context, call).await {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                tracing::info!(caller = ?context.caller.name(), error = ?error.message(), "refused a call");
                self.engine.audit_refusal(&context.caller, &error).await?;
                Err(error)
            }
            answered => answered,
        }
    }

    async fn dispatch(&self, context: &Context, mut call: Call) -> Result<Answer, Error> {
        let owner = owner(&context.caller, call.tenant_mut())?;
        if call.operation() != Operation::GetExtendedCard {
            self.require_extensions(context)?;
        }
        // Each is boxed, so that a request does not carry room for the largest of them.
        let reply = match call {
            Call::Send(request) => Reply::Sent(Box::pin(self.send(context, owner, request)).await?),
            Call::SendStreaming(request) => {
                return Box::pin(self.send_streaming(context, owner, request))
                    .await
                    .map(Answer::Stream);
            }
            Call::Subscribe(request) => {
                return Box::pin(self.subscribe(context, &owner, &request.id))
                    .await
                    .map(Answer::Stream);
            }
            Call::GetTask(request) => Reply::Task(Box::pin(self.get_task(&owner, request)).await?),
            Call::ListTasks(request) => {
                Reply::Tasks(Box::pin(self.list_tasks(owner, request)).await?)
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
        Ok(Answer::One(Box::new(reply)))
    }

    fn require_extensions(&self, context: &Context) -> Result<(), Error> {
        let mut declared = self.cards.whole.capabilities.extensions.iter();
        match declared.find(|it| it.required && !context.extensions.contains(&it.uri)) {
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

impl Drop for Service {
    fn drop(&mut self) {
        self.engine.halt();
    }
}

/// An identity is bound to its tenant. With no authentication, a tenant is only a namespace.
fn owner(caller: &Caller, tenant: &str) -> Result<Owner, Error> {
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
    Ok(Owner { tenant: tenant.into(), name: caller.name().into() })
}

fn check_id(field: &str, id: &str) -> Result<(), Error> {
    if id.len() > MAX_ID || id.contains(char::is_control) {
        return Err(Error::invalid_field(
            field,
            format!("it must have at most {MAX_ID} bytes and no control characters"),
        ));
    }
    Ok(())
}

fn require_id(field: &str, id: &str) -> Result<(), Error> {
    if id.is_empty() {
        Err(Error::invalid_field(field, "it is required"))
    } else {
        check_id(field, id)
    }
}
