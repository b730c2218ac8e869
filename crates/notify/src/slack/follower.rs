//! Keeping the channel up to date with a task: its message, reminders and break-glass notices.

use async_trait::async_trait;
use countersign_gate::approvals::outbox::Follower;
use countersign_gate::approvals::{Approvals, TaskView};
use countersign_gate::display::request_url;
use countersign_protocol::Timestamp;
use countersign_trust::digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Slack, SlackError, with_members};
use super::message;
use crate::follow::{self, reminder_time, waiting_request};

/// What has been posted about one task. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
struct State {
    posted: Option<Posted>,
    /// How many of the task's audit records have been checked for a break-glass approval.
    #[serde(rename = "told")]
    records_seen: usize,
}

/// The message about one plan. This is a stored format.
#[derive(Serialize, Deserialize)]
struct Posted {
    plan: String,
    channel: Value,
    ts: Value,
    /// The digest of what it says now.
    content: String,
    reminded: bool,
}

impl Slack {
    /// Edits a posted message. If someone has deleted it, it stays deleted.
    async fn update(&self, posted: &Posted, message: Value) -> Result<(), SlackError> {
        let address = [("channel", posted.channel.clone()), ("ts", posted.ts.clone())];
        match self.call_as_bot("chat.update", &with_members(message, address)).await {
            Err(error) if !error.is("message_not_found") => Err(error),
            _ => Ok(()),
        }
    }

    /// Replies in the message's thread, and shows the reply to the whole channel.
    async fn announce(&self, posted: &Posted, message: Value) -> Result<(), SlackError> {
        let address = [
            ("channel", posted.channel.clone()),
            ("thread_ts", posted.ts.clone()),
            ("reply_broadcast", true.into()),
        ];
        self.call_as_bot("chat.postMessage", &with_members(message, address)).await.map(drop)
    }

    async fn notify(
        &self,
        view: &TaskView,
        state: &mut State,
    ) -> Result<Option<Timestamp>, SlackError> {
        let Some(request) = &view.request else { return Ok(None) };
        let plan = &request.summary.digest;
        let link = request_url(&self.gate_url, &request.summary.task_id);
        // A failed edit is reported only at the end, so that it does not hold back new messages.
        let mut updated = Ok(());
        if let Some(older) = state.posted.as_ref().filter(|posted| posted.plan != *plan) {
            updated = self.update(older, message::replaced(&link)).await;
            // Nothing would remember to take its buttons away later.
            if let Err(paused @ SlackError::Paused(..)) = updated {
                return Err(paused);
            }
            state.posted = None;
        }
        let message = message::request(view, request, &link);
        let content = digest::of(&message);
        let posted = match &mut state.posted {
            Some(posted) if posted.content == content => posted,
            Some(posted) => {
                updated = self.update(posted, message).await.map(|()| posted.content = content);
                posted
            }
            none => {
                let message = with_members(message, [("channel", json!(self.settings.channel))]);
                let reply = self.call_as_bot("chat.postMessage", &message).await?;
                let (channel, ts) = (reply["channel"].clone(), reply["ts"].clone());
                none.insert(Posted { plan: plan.clone(), channel, ts, content, reminded: false })
            }
        };
        for (index, record) in view.timeline.iter().enumerate().skip(state.records_seen) {
            if record.breaks_glass() {
                self.announce(posted, message::notice("Someone broke glass", &record.describe()))
                    .await?;
            }
            state.records_seen = index + 1;
        }
        if waiting_request(view).is_none() || posted.reminded {
            return updated.map(|()| None);
        }
        let at = reminder_time(request, self.settings.remind_before);
        if Timestamp::now() < at {
            return updated.map(|()| Some(at));
        }
        self.announce(posted, message::reminder(request)).await?;
        posted.reminded = true;
        updated.map(|()| None)
    }
}

#[async_trait]
impl Follower for Slack {
    async fn catch_up(
        &self,
        approvals: &Approvals,
        task_id: &str,
        stored: &mut Value,
    ) -> Result<Option<Timestamp>, String> {
        follow::catch_up(approvals, task_id, stored, async |view, state| {
            match self.notify(view, state).await {
                Err(SlackError::Paused(_, until)) => Ok(Some(until)),
                done => done.map_err(|error| error.to_string()),
            }
        })
        .await
    }
}
