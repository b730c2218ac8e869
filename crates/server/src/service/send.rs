//! SendMessage.

use std::time::Duration;

use countersign_engine::{Accepted, Owner, Received, Submission, trace};
use countersign_protocol::{
    Content, Error, ErrorKind, Message, Part, Role, SendMessageRequest, SendMessageResponse,
    TaskState, Terms, Timestamp, is_up_to_caller, new_id,
};
use tokio::sync::SemaphorePermit;
use tokio::time::timeout;
use url::Url;

use super::context::Context;
use super::ids::{check_id, require_id};
use super::media;
use super::state::Service;
use super::tasks::HistoryLimit;
use crate::waiting;

const LONGEST_QUEUE: Duration = Duration::from_millis(500);

impl Service {
    pub(super) async fn send(
        &self,
        context: &Context,
        owner: Owner,
        request: Box<SendMessageRequest>,
    ) -> Result<SendMessageResponse, Error> {
        let history =
            HistoryLimit::new("configuration.historyLength", request.configuration.history_length)?;
        let blocks = !request.configuration.return_immediately;
        let mut accepted = self.submit(context, owner, request).await?;
        let task = if blocks && context.hides_waits {
            let mut task = accepted.task_once(&self.engine, is_up_to_caller).await?;
            waiting::add_status_artifact(&mut task);
            task
        } else if blocks {
            accepted.task_once(&self.engine, TaskState::is_settled).await?
        } else {
            accepted.task_at_start(&self.engine).await?
        };
        Ok(match accepted.head.status.message {
            Some(reply) if accepted.head.hidden || blocks && accepted.head.replied => {
                bare_message(reply)
            }
            _ => SendMessageResponse::Task(history.trim(task)),
        })
    }

    pub(super) async fn submit(
        &self,
        context: &Context,
        owner: Owner,
        request: Box<SendMessageRequest>,
    ) -> Result<Box<Accepted>, Error> {
        let _permit = self.place_for_message().await?;
        let mut submission = self.submission(context, owner, *request)?;
        let span = tracing::info_span!("receive", otel.kind = "server");
        let span = trace::under(span, context.trace.as_ref());
        submission.trace = span.in_scope(|| trace::onward(context.trace.as_ref()));
        self.engine.send(submission, &self.limits).await
    }

    /// One of `max_pending_messages`. Callers that are refused come straight back, and refusing
    /// them again and again would take all the time that there is, so each waits its turn a little
    /// first.
    async fn place_for_message(&self) -> Result<SemaphorePermit<'_>, Error> {
        let place = timeout(LONGEST_QUEUE, self.pending.acquire()).await;
        place.ok().and_then(Result::ok).ok_or_else(|| {
            Error::new(
                ErrorKind::Unavailable,
                "the agent has more messages than it can take now; send the same one again shortly",
            )
        })
    }

    fn submission(
        &self,
        context: &Context,
        owner: Owner,
        request: SendMessageRequest,
    ) -> Result<Box<Submission>, Error> {
        self.validate(&request)?;
        if let Some(authorize) = &self.agent.authorize {
            authorize(&context.caller, &request)?;
        }
        self.check_skill(&context.caller, &request)?;
        // A mounted agent's card is another party's, and many list less than their agents take.
        if self.mount.is_none() {
            media::check(&self.cards.full, &request)?;
        }
        let terms = self.terms(&request)?;
        let SendMessageRequest { message, configuration, metadata, .. } = request;
        let task_id = if message.task_id.is_empty() { new_id() } else { message.task_id.clone() };
        let webhook = configuration.task_push_notification_config.map(|mut config| {
            config.task_id.clone_from(&task_id);
            self.put_webhook(context, &mut config)
        });
        let webhook = webhook.transpose()?;
        let received = Received {
            message,
            metadata,
            accepted_output_modes: configuration.accepted_output_modes,
            extensions: context.extensions.clone(),
            sender: (*context.caller).clone(),
            sealed: None,
        };
        Ok(Box::new(Submission { task_id, owner, received, terms, trace: None, webhook }))
    }

    fn validate(&self, request: &SendMessageRequest) -> Result<(), Error> {
        let message = &request.message;
        require_id("message.messageId", &message.message_id)?;
        check_id("message.contextId", &message.context_id)?;
        check_id("message.taskId", &message.task_id)?;
        if message.role != Role::User {
            return Err(Error::invalid_field(
                "message.role",
                "a client's message has the role ROLE_USER",
            ));
        }
        if !(1..=self.limits.max_parts).contains(&message.parts.len()) {
            return Err(Error::invalid_field(
                "message.parts",
                format!("a message has from 1 to {} parts", self.limits.max_parts),
            ));
        }
        let is_malformed =
            |part: &Part| matches!(&part.content, Content::Url(url) if Url::parse(url).is_err());
        if let Some(index) = message.parts.iter().position(is_malformed) {
            return Err(Error::invalid_field(
                format!("message.parts[{index}].url"),
                "it is not an absolute URL",
            ));
        }
        Ok(())
    }

    /// The terms that the caller proposed, with the deadline and budget capped by the server's
    /// limits.
    fn terms(&self, request: &SendMessageRequest) -> Result<Terms, Error> {
        let in_message = request.message.metadata.contains_key(Terms::URI);
        let mut terms =
            Terms::read(if in_message { &request.message.metadata } else { &request.metadata })?;
        check_id("correlationId", &terms.correlation_id)?;
        let latest = self.limits.max_task_time.map(|time| Timestamp::now() + time);
        terms.deadline = terms.deadline.into_iter().chain(latest).min();
        terms.budget = terms.budget.into_iter().chain(self.limits.max_task_cost).min();
        terms.cost = None;
        Ok(terms)
    }
}

/// A reply that belongs to no task, as far as the caller can see.
pub(super) fn bare_message(mut reply: Message) -> SendMessageResponse {
    reply.task_id.clear();
    SendMessageResponse::Message(reply)
}
