//! What approvers see: only requests in their tenant that they could decide, or could have.

use countersign_engine::Head;
use countersign_engine::store::AuditQuery;
use countersign_protocol::{Error, TaskState, Timestamp};
use countersign_trust::{Caller, Identity};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::count::{check_standing, no_such_task};
use super::inbox::Asked;
use super::{
    APPROVE_SCOPE, Channel, Demand, Desk, Quorum, Refusal, Vote, Voter, is_requester, waiting_case,
};
use crate::audit::{self, Kind, Record};
use crate::case::Case;
use crate::payload::Payload;
use crate::{Claims, Hold, Plan};

/// Lets its holder read every request of its tenant, and decide none.
pub const OBSERVE_SCOPE: &str = "observe";
const PAGE: usize = 50;
const MAX_INBOX: usize = 500;
const READS_AT_ONCE: usize = 4;
/// Bounds the work of one page of history, for someone who may see little of it.
const MAX_SCANNED: usize = 2000;

/// A request, in one line.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub task_id: String,
    pub skill: String,
    pub target: Option<String>,
    pub summary: String,
    pub requester: String,
    pub person: String,
    pub digest: String,
    /// Empty once it waits no more.
    pub waiting_for: Option<String>,
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inbox {
    /// Newest first.
    pub approvals: Vec<Summary>,
    /// Whether there are older ones than these.
    pub more: bool,
}

/// A request, in full.
#[derive(Debug, Serialize, Deserialize)]
pub struct Waiting {
    #[serde(flatten)]
    pub summary: Summary,
    pub plan: Plan,
    pub claims: Claims,
    /// Those on this plan.
    pub votes: Vec<Vote>,
    pub holds: Vec<Hold>,
}

/// A task, waiting or not, with all that has happened to it.
pub struct Story {
    pub state: TaskState,
    pub status: String,
    /// Unset if it never had a plan.
    pub request: Option<Waiting>,
    /// Whether a story to tell masks facts that the operator has marked private.
    pub is_abridged: bool,
    pub timeline: Vec<Record>,
}

/// A page of ended tasks, newest first.
pub struct Past {
    pub endings: Vec<Record>,
    /// Where the next page starts.
    pub next: Option<u64>,
}

fn person(identity: &Identity) -> Voter {
    Voter { identity: identity.clone(), channel: Channel::Api }
}

impl Desk {
    /// The waiting requests that this approver could decide.
    pub async fn list(&self, approver: &Caller) -> Result<Inbox, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        self.file_by_todays_rules().await;
        let (store, mut approvals) = (self.engine.store(), Vec::new());
        let mut asked = Asked::of(approver, self.may_break_glass(approver));
        let summarize = async |task_id: String| {
            let Some(head) = store.head(&task_id).await? else { return Ok::<_, Refusal>(None) };
            let decidable = self.decidable(&head, approver).await.ok();
            Ok(decidable.map(|(case, quorum)| summary(&case, Some(&quorum))))
        };
        while approvals.len() <= MAX_INBOX
            && let task_ids = asked.next(store, (MAX_INBOX + 1 - approvals.len()).max(PAGE)).await?
            && !task_ids.is_empty()
        {
            let summaries = stream::iter(task_ids).map(summarize).buffered(READS_AT_ONCE);
            approvals.extend(summaries.try_collect::<Vec<_>>().await?.into_iter().flatten());
        }
        let more = approvals.len() > MAX_INBOX;
        approvals.truncate(MAX_INBOX);
        Ok(Inbox { approvals, more })
    }

    pub async fn show(&self, approver: &Caller, task_id: &str) -> Result<Waiting, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        let (case, standing) = self.look(approver, &self.engine.head(task_id).await?).await?;
        let (quorum, case) = (standing?, case.ok_or_else(no_such_task)?);
        let payload = self.payload(&case).await?;
        Ok(in_full(self.for_approvers(payload), &case, Some(&quorum)))
    }

    async fn decidable(&self, head: &Head, approver: &Identity) -> Result<(Case, Quorum), Refusal> {
        let mut case = waiting_case(head, approver, Timestamp::now())?;
        Demand::refresh(&self.gate, &mut case).await?;
        let quorum = Quorum::of_waiting(&self.gate, &case);
        match check_standing(&self.gate, &case, &quorum, &person(approver)) {
            Err(Refusal::NoSeat(_)) if self.may_break_glass(approver) => {}
            standing => standing?,
        }
        Ok((case, quorum))
    }

    pub(crate) async fn payload(&self, case: &Case) -> Result<Payload, Refusal> {
        Ok(Payload::load(self.engine.store(), case).await?)
    }

    /// With the facts that are private. If the skill has changed, it no longer says which are secret.
    pub(crate) fn for_approvers(&self, payload: Payload) -> Payload {
        let unmasked = self.gate.skill_of(&payload.plan).and_then(|skill| {
            Ok(skill.for_approvers(&payload.exact(&self.gate)?, &self.gate.secrets))
        });
        let Ok(plan) = unmasked else { return payload };
        Payload { plan: Plan { commitment: payload.plan.commitment, ..plan }, ..payload }
    }

    /// A task's case, with today's demand if it is waiting.
    async fn case(&self, head: &Head) -> Result<Option<Case>, Refusal> {
        let mut case = Case::load(&self.gate, head).await?;
        if let Some(case) = case.as_mut().filter(|_| head.state() == TaskState::AuthRequired) {
            Demand::refresh(&self.gate, case).await?;
        }
        Ok(case)
    }

    /// The case of a task that this person may see, with its quorum if they can decide it.
    async fn look(
        &self,
        reader: &Caller,
        head: &Head,
    ) -> Result<(Option<Case>, Result<Quorum, Refusal>), Refusal> {
        let standing = match reader.require_scope(APPROVE_SCOPE) {
            Ok(()) => self.decidable(head, reader).await,
            Err(error) => Err(error.into()),
        };
        let refusal = match standing {
            Ok((case, quorum)) => return Ok((Some(case), Ok(quorum))),
            Err(refusal) => refusal,
        };
        let case = self.case(head).await?;
        let is_own = case.as_ref().is_some_and(|it| is_requester(&self.gate, it, reader));
        let (groups, voters) = case.as_ref().map(Case::deciders).unwrap_or_default();
        if head.owner.tenant != reader.tenant()
            || !is_own && !may_look_back(reader, &groups, &voters)
        {
            return Err(no_such_task());
        }
        Ok((case, Err(refusal)))
    }

    /// A task as this person may see it, and why they cannot decide it, if they cannot.
    pub async fn story_for(
        &self,
        reader: &Caller,
        task_id: &str,
    ) -> Result<(Story, Option<Refusal>), Refusal> {
        let head = self.engine.head(task_id).await?;
        let (case, standing) = self.look(reader, &head).await?;
        let mut request = None;
        if let Some(case) = case {
            let payload = self.payload(&case).await?;
            // Whoever asked sees no private fact, though they be an approver too.
            let is_own = is_requester(&self.gate, &case, reader);
            let payload = if is_own { payload } else { self.for_approvers(payload) };
            request = Some(match &standing {
                Ok(quorum) => in_full(payload, &case, Some(quorum)),
                Err(_) => self.as_it_stands(&head, payload, &case),
            });
        }
        Ok((self.story(&head, request).await?, standing.err()))
    }

    /// A task with no more than its requester may see, for those who are told of it in chat.
    pub async fn story_to_tell(&self, task_id: &str) -> Result<Story, Refusal> {
        let head = self.engine.head(task_id).await?;
        let Some(case) = self.case(&head).await? else { return self.story(&head, None).await };
        let payload = self.payload(&case).await?;
        let is_abridged =
            self.gate.skill_of(&case.outline).is_ok_and(|skill| skill.action.has_private_facts());
        let request = self.as_it_stands(&head, payload, &case);
        Ok(Story { is_abridged, ..self.story(&head, Some(request)).await? })
    }

    fn as_it_stands(&self, head: &Head, payload: Payload, case: &Case) -> Waiting {
        let quorum =
            (head.state() == TaskState::AuthRequired).then(|| Quorum::of_waiting(&self.gate, case));
        in_full(payload, case, quorum.as_ref())
    }

    async fn story(&self, head: &Head, request: Option<Waiting>) -> Result<Story, Refusal> {
        Ok(Story {
            state: head.state(),
            status: head.status.text(),
            request,
            is_abridged: false,
            timeline: audit::of_task(self.engine.store(), head).await?,
        })
    }

    /// The ended tasks that this person may look back on, whose records hold `words`.
    pub async fn history(
        &self,
        reader: &Caller,
        words: &str,
        after: Option<u64>,
    ) -> Result<Past, Refusal> {
        require_reader(reader)?;
        // The records are JSON, so the words are looked for as JSON writes them.
        let quoted = serde_json::Value::from(words.trim()).to_string();
        let contains = Some(quoted[1..quoted.len() - 1].to_owned());
        let query = AuditQuery {
            tenant: Some(reader.tenant().into()),
            kind: Some(Kind::Ending.to_string()),
            contains,
            newest_first: true,
            after,
            limit: MAX_SCANNED,
            ..AuditQuery::default()
        };
        let rows = self.engine.store().audit(query).await?;
        let mut past = Past { endings: Vec::new(), next: None };
        for (index, row) in rows.iter().enumerate() {
            let ending = Record::read(row)?;
            let names = |member| {
                serde_json::from_value::<Vec<String>>(ending.details[member].clone())
                    .unwrap_or_default()
            };
            if may_look_back(reader, &names("groups"), &names("voters")) {
                past.endings.push(ending);
            }
            if past.endings.len() == PAGE && index + 1 < rows.len() || index + 1 == MAX_SCANNED {
                past.next = Some(row.number);
                break;
            }
        }
        Ok(past)
    }
}

/// Refuses someone who may see no request at all.
pub fn require_reader(reader: &Caller) -> Result<(), Error> {
    if reader.has_scope(OBSERVE_SCOPE) { Ok(()) } else { reader.require_scope(APPROVE_SCOPE) }
}

fn may_look_back(reader: &Identity, groups: &[String], voters: &[String]) -> bool {
    let was_asked = || {
        groups.iter().any(|it| person(reader).is_in(it))
            || voters.iter().any(|it| it == reader.name())
    };
    reader.has_scope(OBSERVE_SCOPE) || reader.has_scope(APPROVE_SCOPE) && was_asked()
}

impl Summary {
    /// The open seats in words, or an empty string.
    pub fn needs(&self) -> &str {
        self.waiting_for.as_deref().unwrap_or_default()
    }
}

fn summary(case: &Case, quorum: Option<&Quorum>) -> Summary {
    let plan = &case.outline;
    Summary {
        task_id: plan.task_id.clone(),
        skill: plan.skill.clone(),
        target: plan.target.clone(),
        summary: plan.summary.clone(),
        requester: plan.requester.clone(),
        person: case.requester.person().into(),
        digest: case.digest.clone(),
        waiting_for: quorum.map(|it| it.open.to_string()).filter(|it| !it.is_empty()),
        expires_at: plan.expires_at,
    }
}

fn in_full(Payload { plan, claims, .. }: Payload, case: &Case, quorum: Option<&Quorum>) -> Waiting {
    Waiting {
        summary: summary(case, quorum),
        plan,
        claims,
        votes: case.current_votes().map(|it| it.vote.clone()).collect(),
        holds: case.holds.clone(),
    }
}
