//! What approvers see: only requests in their tenant that they could decide, or could have.

use countersign_engine::gate_api::Head;
use countersign_protocol::{TaskState, Timestamp};
use countersign_trust::{Caller, Identity};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::service::{Approvals, as_voter, may_look_back};
use crate::display::brief::denial;
use crate::display::grant::GrantView;
use crate::evidence::audit::{AuditRecord, records_of_task};
use crate::model::{Claims, GrantCitation, GrantLimit, Payload, Plan, Reason, Vote};
use crate::records::inbox::InboxCursor;
use crate::records::{self, payload};
use crate::request::vote::waiting_case;
use crate::rules::count::{Refusal, check_voter, no_such_task};
use crate::rules::{APPROVE_SCOPE, Case, Hold, Quorum, granting};

const MAX_INBOX: usize = 500;
/// The fewest index entries that are read at a time.
const MIN_PAGE: usize = 50;
const READS_AT_ONCE: usize = 4;

/// A request, as a row of a list.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestSummary {
    pub task_id: String,
    pub skill: String,
    pub target: Option<String>,
    pub summary: String,
    pub requester: String,
    pub person: String,
    pub digest: String,
    /// The open seats, in words. Unset once it waits no more.
    pub waiting_for: Option<String>,
    pub expires_at: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Inbox {
    /// Newest first.
    pub approvals: Vec<RequestSummary>,
    /// Whether there are older ones than these.
    pub more: bool,
}

/// A request, in full.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestDetails {
    #[serde(flatten)]
    pub summary: RequestSummary,
    pub plan: Plan,
    pub claims: Claims,
    /// Only those on this plan.
    pub votes: Vec<Vote>,
    pub holds: Vec<Hold>,
    /// The most that its approvers can grant with their votes. Unset if they can grant nothing.
    #[serde(default)]
    pub grant_limit: Option<GrantLimit>,
    /// The grant that fills the policy's seats, and the one that the votes have made.
    #[serde(default)]
    pub grant: Option<GrantCitation>,
    #[serde(default)]
    pub grant_made: Option<GrantView>,
    /// Why the policy has rejected it, or would if it were approved now. Its requester is not told.
    #[serde(default)]
    pub denial: Option<String>,
}

/// A task, waiting or not, with all that has happened to it.
pub struct TaskView {
    pub state: TaskState,
    pub status: String,
    /// Unset if it never had a plan.
    pub request: Option<RequestDetails>,
    /// Whether this view masks private facts, which an approver should see before deciding.
    pub is_abridged: bool,
    pub timeline: Vec<AuditRecord>,
}

impl Approvals {
    /// The waiting requests that this approver could decide.
    pub async fn list(&self, approver: &Caller) -> Result<Inbox, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        self.reindex_if_needed().await;
        let (store, mut approvals) = (self.gate.store(), Vec::new());
        let mut cursor = InboxCursor::new(approver, self.may_break_glass(approver));
        let summarize = async |task_id: String| {
            let Some(head) = store.head(&task_id).await? else { return Ok::<_, Refusal>(None) };
            let decidable = self.decidable(&head, approver).await.ok();
            Ok(decidable.map(|(case, quorum)| RequestSummary::new(&case, Some(&quorum))))
        };
        while approvals.len() <= MAX_INBOX
            && let wanted = (MAX_INBOX + 1 - approvals.len()).max(MIN_PAGE)
            && let task_ids = cursor.next(store, wanted).await?
            && !task_ids.is_empty()
        {
            let summaries = stream::iter(task_ids).map(summarize).buffered(READS_AT_ONCE);
            approvals.extend(summaries.try_collect::<Vec<_>>().await?.into_iter().flatten());
        }
        let more = approvals.len() > MAX_INBOX;
        approvals.truncate(MAX_INBOX);
        Ok(Inbox { approvals, more })
    }

    /// A waiting request that this approver could decide.
    pub async fn show(&self, approver: &Caller, task_id: &str) -> Result<RequestDetails, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        let head = self.tasks.head(task_id).await?;
        let (case, quorum) = self.visible_to(approver, &head).await?;
        let denial = case.as_ref().and_then(|case| self.denial_for(approver, &head, case));
        let quorum = quorum.map_err(|refusal| match (refusal, denial.clone()) {
            (Refusal::NotWaiting(TaskState::Rejected), Some(why)) => Refusal::Denied(why),
            (refusal, _) => refusal,
        })?;
        let case = case.ok_or_else(no_such_task)?;
        let payload = self.with_private_facts(payload::load(self.gate.store(), &case).await?);
        Ok(RequestDetails { denial, ..RequestDetails::new(payload, &case, Some(&quorum)) })
    }

    /// A task as this person may see it, and why they cannot decide it, if they cannot.
    pub async fn view_for(
        &self,
        reader: &Caller,
        task_id: &str,
    ) -> Result<(TaskView, Option<Refusal>), Refusal> {
        let head = self.tasks.head(task_id).await?;
        let (case, quorum) = self.visible_to(reader, &head).await?;
        let mut request = None;
        if let Some(case) = case {
            let mut payload = payload::load(self.gate.store(), &case).await?;
            // The requester sees no private fact, even if they are an approver too.
            if !self.is_requester(reader, &case) {
                payload = self.with_private_facts(payload);
            }
            let details = match &quorum {
                Ok(quorum) => RequestDetails::new(payload, &case, Some(quorum)),
                Err(_) => self.details(&head, payload, &case),
            };
            let denial = self.denial_for(reader, &head, &case);
            request = Some(RequestDetails { denial, ..details });
        }
        Ok((self.view(&head, request).await?, quorum.err()))
    }

    /// A task with no more than its requester may see, for a chat channel or a webhook.
    pub async fn public_view(&self, task_id: &str) -> Result<TaskView, Refusal> {
        let head = self.tasks.head(task_id).await?;
        let Some(case) = self.case(&head).await? else { return self.view(&head, None).await };
        let payload = payload::load(self.gate.store(), &case).await?;
        let is_abridged =
            self.gate.skill_of(&case.outline).is_ok_and(|skill| skill.action.has_private_facts());
        let denial = refusal_for_now(&head, &case).map(|_| "it does not allow it now".into());
        let request = RequestDetails { denial, ..self.details(&head, payload, &case) };
        Ok(TaskView { is_abridged, ..self.view(&head, Some(request)).await? })
    }

    /// The payload with the plan as approvers see it. If the skill has changed, it no longer says
    /// which facts are secret, so the plan stays as its requester sees it.
    pub(super) fn with_private_facts(&self, payload: Payload) -> Payload {
        let unmasked = self.gate.skill_of(&payload.plan).and_then(|skill| {
            let exact = payload::exact_plan(&self.gate.storage.key, &payload)?;
            Ok(skill.for_approvers(&exact, &self.gate.secrets))
        });
        let Ok(plan) = unmasked else { return payload };
        Payload { plan: Plan { commitment: payload.plan.commitment, ..plan }, ..payload }
    }

    /// The case and quorum of a waiting task, if this approver could decide it.
    async fn decidable(&self, head: &Head, approver: &Identity) -> Result<(Case, Quorum), Refusal> {
        let mut case = waiting_case(head, approver, Timestamp::now())?;
        self.gate.refresh_seats(&mut case).await?;
        let roster = &self.gate.rules().roster;
        let quorum = Quorum::of_waiting(roster, &case);
        match check_voter(roster, &case, &quorum, &as_voter(approver)) {
            Err(Refusal::NoSeat(_)) if self.may_break_glass(approver) => {}
            checked => checked?,
        }
        Ok((case, quorum))
    }

    /// The case of a task that this reader may see, with its quorum if they can decide it, or else
    /// the reason that they cannot. A task that they may not see looks like one that does not
    /// exist.
    async fn visible_to(
        &self,
        reader: &Caller,
        head: &Head,
    ) -> Result<(Option<Case>, Result<Quorum, Refusal>), Refusal> {
        let decidable = match reader.require_scope(APPROVE_SCOPE) {
            Ok(()) => self.decidable(head, reader).await,
            Err(error) => Err(error.into()),
        };
        let refusal = match decidable {
            Ok((case, quorum)) => return Ok((Some(case), Ok(quorum))),
            Err(refusal) => refusal,
        };
        let case = self.case(head).await?;
        let is_own = case.as_ref().is_some_and(|case| self.is_requester(reader, case));
        let (groups, voters) = case.as_ref().map(Case::deciders).unwrap_or_default();
        let may_see = is_own || may_look_back(reader, &groups, &voters);
        if head.owner.tenant != reader.tenant() || !may_see {
            return Err(no_such_task());
        }
        Ok((case, Err(refusal)))
    }

    /// The rules that decided could reveal what the gate read, so a requester is never told them.
    fn denial_for(&self, reader: &Identity, head: &Head, case: &Case) -> Option<String> {
        let why = match (&case.grounds.rejected, refusal_for_now(head, case)) {
            (Some(code), _) => denial(code, &case.grounds.rules),
            (None, Some((code, rules))) => denial(code, rules),
            (None, None) => None,
        };
        why.filter(|_| !self.is_requester(reader, case))
    }

    fn is_requester(&self, reader: &Identity, case: &Case) -> bool {
        self.gate.rules().roster.is_same_person(reader, &case.requester)
    }

    /// A task's case, with today's seats if it is waiting.
    async fn case(&self, head: &Head) -> Result<Option<Case>, Refusal> {
        let mut case = records::case::load(self.gate.store(), head).await?;
        if let Some(case) = case.as_mut().filter(|_| head.state() == TaskState::AuthRequired) {
            self.gate.refresh_seats(case).await?;
        }
        Ok(case)
    }

    fn details(&self, head: &Head, payload: Payload, case: &Case) -> RequestDetails {
        let is_waiting = head.state() == TaskState::AuthRequired;
        let quorum = is_waiting.then(|| Quorum::of_waiting(&self.gate.rules().roster, case));
        RequestDetails::new(payload, case, quorum.as_ref())
    }

    async fn view(
        &self,
        head: &Head,
        request: Option<RequestDetails>,
    ) -> Result<TaskView, Refusal> {
        Ok(TaskView {
            state: head.state(),
            status: gates_own_words(head),
            request,
            is_abridged: false,
            timeline: records_of_task(self.gate.store(), head).await?,
        })
    }
}

/// The reason code and the rules by which the policy would reject a request that still waits.
fn refusal_for_now<'a>(head: &Head, case: &'a Case) -> Option<&'a (String, Vec<String>)> {
    case.cached_seats.refused_by.as_ref().filter(|_| head.state() == TaskState::AuthRequired)
}

/// A task's status text, unless that is a result or a fronted agent's words. Those are for the
/// requester alone, and a view also goes to chat channels.
fn gates_own_words(head: &Head) -> String {
    let is_fronted = !head.owner.agent.is_empty();
    let is_withheld = match (head.status.reason(), head.state()) {
        (None, state) => is_fronted || state == TaskState::Completed,
        (Some("RETURNED"), _) => false,
        (Some(_), TaskState::Canceled | TaskState::InputRequired) => is_fronted,
        (Some(code), _) => code == Reason::AgentRejected.code(),
    };
    if is_withheld { String::new() } else { head.status.text() }
}

impl RequestSummary {
    /// `quorum` is unset if the request is not waiting.
    fn new(case: &Case, quorum: Option<&Quorum>) -> Self {
        let plan = &case.outline;
        Self {
            task_id: plan.task_id.clone(),
            skill: plan.skill.clone(),
            target: plan.target.clone(),
            summary: plan.summary.clone(),
            requester: plan.requester.clone(),
            person: case.requester.person().into(),
            digest: case.digest.clone(),
            waiting_for: quorum
                .map(|quorum| quorum.open.to_string())
                .filter(|open| !open.is_empty()),
            expires_at: plan.expires_at,
        }
    }

    /// The open seats in words, or an empty string.
    pub fn needs(&self) -> &str {
        self.waiting_for.as_deref().unwrap_or_default()
    }
}

impl RequestDetails {
    fn new(Payload { plan, claims, .. }: Payload, case: &Case, quorum: Option<&Quorum>) -> Self {
        Self {
            summary: RequestSummary::new(case, quorum),
            plan,
            claims,
            votes: case.current_votes().map(|cast| cast.vote.clone()).collect(),
            holds: case.holds.clone(),
            grant_limit: quorum.and(granting::limit(case)),
            grant: case.grant.as_ref().map(|grant| grant.citation()),
            grant_made: case.grant_made.as_ref().map(GrantView::of),
            denial: None,
        }
    }
}
