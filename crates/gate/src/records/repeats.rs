//! The tasks in which one caller has lately asked for the same thing.
//!
//! A framework that retries sends a new `messageId`, so the engine sees a new request. This record
//! lets its plan warn of the first, or lets the gate reject it.

use std::time::Duration;

use countersign_engine::gate_api::Head;
use countersign_engine::gate_api::store::{OpenStore, RecordWrite, StoreError};
use countersign_protocol::{TaskState, Timestamp};
use countersign_trust::keyed_digest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{case, read_or_default};
use crate::model::{Ending, Plan, Reason};

/// How long after it could last be approved a request is remembered.
const MEMORY: Duration = Duration::from_secs(24 * 3600);
/// How many earlier requests are kept beside the latest: those that matter most.
const MAX_EARLIER: usize = 3;

/// This is a stored format.
#[derive(Clone, Serialize, Deserialize)]
struct Asked {
    task: String,
    /// The number of the task's plan that asked for it.
    plan: u32,
    at: Timestamp,
}

/// How an earlier request stands, with the one that matters most first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Open,
    MayHaveRun,
    Ran,
    DidNotRun,
}

pub struct Repeats {
    key: String,
    version: u64,
    /// The one that matters most first, and otherwise the latest first.
    earlier: Vec<(Standing, Asked)>,
}

impl Repeats {
    /// The earlier requests of the plan's caller, for its skill, that were equal in `essence`.
    pub async fn read(
        OpenStore { store, key }: &OpenStore,
        plan: &Plan,
        essence: &Value,
    ) -> Result<Self, StoreError> {
        let request = (&plan.tenant, &plan.requester, &plan.skill, plan.shadow, essence);
        let key = format!("gate/repeats/1/{}", keyed_digest(key, "repeats", &request));
        let (version, stored): (_, Vec<Asked>) = read_or_default(&**store, &key).await?;
        let mut earlier = Vec::new();
        for asked in stored.into_iter().filter(|asked| asked.task != plan.task_id) {
            if let Some(head) = store.head(&asked.task).await? {
                earlier.extend(standing(&head, &asked)?.map(|standing| (standing, asked)));
            }
        }
        earlier.sort_by_key(|(standing, asked)| (*standing, std::cmp::Reverse(asked.at)));
        earlier.truncate(MAX_EARLIER);
        Ok(Self { key, version, earlier })
    }

    /// Refuses the plan if one of them is still open.
    pub fn refuse_if_open(&self) -> Result<(), Ending> {
        let Some((Standing::Open, Asked { task, .. })) = self.earlier.first() else {
            return Ok(());
        };
        let text = format!(
            "Task {task} has the same request from you, and is still open. \
             Do not ask again: that task goes on, and may yet make the call"
        );
        let ending = Ending::new(Reason::DuplicateRequest, text);
        Err(Ending { duplicate_of: Some(task.clone()), ..ending })
    }

    /// What approvers should know of them.
    pub fn warning(&self) -> Option<String> {
        let (standing, Asked { task, at, .. }) = self.earlier.first()?;
        let how_it_stands = match standing {
            Standing::Open => "is still open. If both go ahead, the call is made twice",
            Standing::MayHaveRun => "may have run. If so, this makes the call a second time",
            Standing::Ran => "has run. This makes the call a second time",
            Standing::DidNotRun => "ended without running",
        };
        Some(format!(
            "This may be a retry. The same caller asked for the same at {at}, \
             in task {task}, which {how_it_stands}."
        ))
    }

    /// The write that adds this plan to them, whoever else has added one since they were read.
    pub fn add(&self, plan: &Plan) -> RecordWrite {
        let ours = Asked { task: plan.task_id.clone(), plan: plan.number, at: plan.created_at };
        let all: Vec<_> = self.earlier.iter().map(|(_, asked)| asked).chain([&ours]).collect();
        RecordWrite::put(&self.key, &all).due(plan.expires_at + MEMORY)
    }

    /// The same, on condition that nobody has.
    pub fn add_if_unchanged(&self, plan: &Plan) -> RecordWrite {
        self.add(plan).expecting(self.version)
    }
}

/// `None` if the task is open, and its request has been corrected to another.
fn standing(head: &Head, asked: &Asked) -> Result<Option<Standing>, StoreError> {
    if !head.state().is_terminal() {
        let is_corrected = case::from_saved(&head.saved)?
            .is_some_and(|case| case.outline.number > asked.plan && case.agent_task.is_none());
        return Ok((!is_corrected).then_some(Standing::Open));
    }
    let ran = head.status.message.as_ref().and_then(|message| message.metadata.get("ran"));
    Ok(Some(match (ran.and_then(Value::as_str), head.state()) {
        (Some("no"), _) | (None, TaskState::Canceled) => Standing::DidNotRun,
        (Some("yes"), _) | (None, TaskState::Completed) => Standing::Ran,
        _ => Standing::MayHaveRun,
    }))
}
