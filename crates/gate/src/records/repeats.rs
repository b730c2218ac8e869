//! The tasks in which one caller has lately asked for the same thing.
//!
//! A framework that retries sends a new `messageId`, so the engine sees a new request. This record
//! lets its plan warn of the first, or lets the gate reject it.

use std::time::Duration;

use countersign_engine::gate_api::Head;
use countersign_engine::gate_api::store::{OpenStore, RecordWrite, Store, StoreError};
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
    /// Its task's context, which is read with the task.
    #[serde(skip)]
    context_id: String,
}

/// How an earlier request stands, with the one that matters most first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Open,
    /// Open, and paused until the caller sends it another message.
    AwaitsCaller,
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
        for mut asked in stored.into_iter().filter(|asked| asked.task != plan.task_id) {
            if let Some(head) = store.head(&asked.task).await? {
                asked.context_id.clone_from(&head.context_id);
                earlier.extend(
                    standing(&**store, &head, &asked).await?.map(|standing| (standing, asked)),
                );
            }
        }
        earlier.sort_by_key(|(standing, asked)| (*standing, std::cmp::Reverse(asked.at)));
        earlier.truncate(MAX_EARLIER);
        Ok(Self { key, version, earlier })
    }

    /// Refuses the plan if one of them is still open, in the context `only_in` if that is given.
    pub fn refuse_if_open(&self, only_in: Option<&str>) -> Result<(), Ending> {
        let mut counted = self.earlier.iter();
        let first = counted.find(|(_, asked)| only_in.is_none_or(|only| asked.context_id == only));
        let (task, what_next) = match first {
            Some((Standing::Open, asked)) => {
                (&asked.task, "is still open. Do not ask again: it may yet make the call")
            }
            Some((Standing::AwaitsCaller, asked)) => {
                (&asked.task, "waits for your answer. Answer that task, or cancel it")
            }
            _ => return Ok(()),
        };
        let text = format!("Task {task} has the same request from you, and {what_next}");
        let ending = Ending::new(Reason::DuplicateRequest, text);
        Err(Ending { duplicate_of: Some(task.clone()), ..ending })
    }

    /// What approvers should know of them. It is short, since it comes first on a phone's screen.
    pub fn warning(&self) -> Option<String> {
        let (standing, Asked { task, at, .. }) = self.earlier.first()?;
        let how_it_stands = match standing {
            Standing::Open | Standing::AwaitsCaller => "is still open. Both could run".into(),
            Standing::MayHaveRun => format!("may have run. It was asked for at {at}"),
            Standing::Ran => format!("has run. It was asked for at {at}"),
            Standing::DidNotRun => "did not run".into(),
        };
        Some(format!("This repeats task {task}, which {how_it_stands}."))
    }

    /// The write that adds this plan to them, whoever else has added one since they were read.
    pub fn add(&self, plan: &Plan) -> RecordWrite {
        let (task, context_id) = (plan.task_id.clone(), String::new());
        let ours = Asked { task, plan: plan.number, at: plan.created_at, context_id };
        let all: Vec<_> = self.earlier.iter().map(|(_, asked)| asked).chain([&ours]).collect();
        RecordWrite::put(&self.key, &all).due(plan.expires_at + MEMORY)
    }

    /// The same, on condition that nobody has.
    pub fn add_if_unchanged(&self, plan: &Plan) -> RecordWrite {
        self.add(plan).expecting(self.version)
    }
}

/// `None` if the task's request has been corrected to another.
async fn standing(
    store: &dyn Store,
    head: &Head,
    asked: &Asked,
) -> Result<Option<Standing>, StoreError> {
    let case = case::load(store, head).await?.unwrap_or_default();
    if case.outline.number > asked.plan && case.agent_task.is_none() {
        return Ok(None);
    }
    let ran = head.status.message.as_ref().and_then(|message| message.metadata.get("ran"));
    Ok(Some(match (ran.and_then(Value::as_str), head.state()) {
        (_, TaskState::InputRequired) => Standing::AwaitsCaller,
        (_, state) if !state.is_terminal() => Standing::Open,
        (Some("yes"), _) | (None, TaskState::Completed) => Standing::Ran,
        (Some("no"), _) => Standing::DidNotRun,
        (None, _) if case.called_at.is_none() && !head.erased => Standing::DidNotRun,
        _ => Standing::MayHaveRun,
    }))
}
