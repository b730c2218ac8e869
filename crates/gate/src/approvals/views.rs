//! One request as someone may see it: only in their tenant, and only if they could decide it, could
//! have, asked for it, or observe.

use countersign_engine::gate_api::Head;
use countersign_engine::gate_api::store::StoreError;
use countersign_protocol::{TaskState, Timestamp};
use countersign_trust::{Caller, Identity};

use super::details::RequestDetails;
use super::service::{Approvals, as_voter};
use crate::display::brief::denial;
use crate::display::diff::{self, Diff};
use crate::display::fields::Field;
use crate::display::standing::Standing;
use crate::evidence::audit::{AuditRecord, records_of_task};
use crate::evidence::search::EndedRequest;
use crate::evidence::search::audience::Audience;
use crate::model::{Decision, Payload, Plan, Reason};
use crate::records::{self, payload};
use crate::request::vote::waiting_case;
use crate::rules::choices::Choices;
use crate::rules::count::{Refusal, check_voter, no_such_task};
use crate::rules::{APPROVE_SCOPE, Case, Quorum};

/// A task, waiting or not, with no more than its requester may see.
pub struct TaskView {
    pub state: TaskState,
    pub standing: Standing,
    pub status: String,
    /// Unset if it never had a plan.
    pub request: Option<RequestDetails>,
    /// Whether this view withholds something that approvers need to see.
    pub is_abridged: bool,
    pub timeline: Vec<AuditRecord>,
}

/// A task as one person sees it.
#[derive(Default)]
pub struct RequestView {
    pub standing: Standing,
    pub status: String,
    /// Unset if it never had a plan, or if that is no longer stored.
    pub request: Option<RequestDetails>,
    /// What the audit trail has of it, once it has been erased or removed.
    pub remains: Option<EndedRequest>,
    pub timeline: Vec<AuditRecord>,
    pub choices: Choices,
    pub result: Vec<Field>,
    pub has_receipt: bool,
}

impl Approvals {
    /// A waiting request that this approver could decide.
    pub async fn show(&self, approver: &Caller, task_id: &str) -> Result<RequestDetails, Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        let head = self.tasks.head(task_id).await?;
        let case = self.visible_case(approver, &head).await?;
        match (self.check_decidable(&head, case.as_ref(), approver), case) {
            (Ok(()), Some(case)) => self.details_for(approver, &head, &case).await,
            (Err(Refusal::NotWaiting(TaskState::Rejected)), Some(case))
                if let Some(why) = self.denial_for(approver, &head, &case) =>
            {
                Err(Refusal::Denied(why))
            }
            (checked, _) => Err(checked.err().unwrap_or_else(no_such_task)),
        }
    }

    pub async fn view_for(&self, reader: &Caller, task_id: &str) -> Result<RequestView, Refusal> {
        let head = match self.gate.store().head(task_id).await? {
            Some(head) if !head.erased => head,
            head => {
                let has_receipt = head.is_some();
                return Ok(RequestView { has_receipt, ..self.remains(reader, task_id).await? });
            }
        };
        let mut view = RequestView {
            standing: Standing::of(&head.status),
            status: gates_own_words(&head),
            has_receipt: head.state().is_terminal(),
            ..RequestView::default()
        };
        if let Some(case) = self.visible_case(reader, &head).await? {
            let request = self.details_for(reader, &head, &case).await?;
            view.choices = self.choices(reader, &head, &case).await;
            if request.obstacle.as_ref().is_some_and(|obstacle| obstacle.stops_call) {
                view.choices = view.choices.without_approval();
            }
            view.request = Some(request);
            view.result = self.result(reader, &head, &case).await?;
        }
        Ok(RequestView { timeline: records_of_task(self.gate.store(), &head).await?, ..view })
    }

    /// A task for a chat channel or a webhook.
    pub async fn public_view(&self, task_id: &str) -> Result<TaskView, Refusal> {
        let head = self.tasks.head(task_id).await?;
        let (mut request, mut is_abridged) = (None, false);
        if let Some(case) = self.case(&head).await? {
            let payload = payload::load(self.gate.store(), &case).await?;
            let mut public_diffs = None;
            if let Some(fuller) = self.for_approvers(&payload).filter(|one| *one != payload.plan) {
                let skill = self.gate.skill_of(&fuller).ok();
                public_diffs = skill.and_then(|skill| skill.action.public_diffs(&fuller));
                is_abridged = public_diffs.is_none();
            }
            let denial = refusal_for_now(&head, &case).map(|_| "it does not allow it now".into());
            let mut details = self.details(&head, &case, payload, false).await?;
            details.diffs.extend(public_diffs.unwrap_or_default());
            request = Some(RequestDetails { denial, ..details });
        }
        Ok(TaskView {
            state: head.state(),
            standing: Standing::of(&head.status),
            status: gates_own_words(&head),
            request,
            is_abridged,
            timeline: records_of_task(self.gate.store(), &head).await?,
        })
    }

    /// The plan as approvers see it. `None` if the skill has changed, since it then no longer says
    /// which facts are secret.
    pub(super) fn for_approvers(&self, payload: &Payload) -> Option<Plan> {
        let skill = self.gate.skill_of(&payload.plan).ok()?;
        let exact = payload::exact_plan(&self.gate.storage.key, payload).ok()?;
        let commitment = payload.plan.commitment.clone();
        Some(Plan { commitment, ..skill.for_approvers(&exact, &self.gate.secrets) })
    }

    /// Refuses unless the task waits, and this approver is one of those who could decide it.
    pub(super) fn check_decidable(
        &self,
        head: &Head,
        case: Option<&Case>,
        approver: &Identity,
    ) -> Result<(), Refusal> {
        approver.require_scope(APPROVE_SCOPE)?;
        waiting_case(head, approver, Timestamp::now())?;
        let (roster, case) = (&self.gate.rules().roster, case.ok_or_else(no_such_task)?);
        match check_voter(roster, case, &Quorum::of_waiting(roster, case), &as_voter(approver)) {
            Err(Refusal::NoSeat(_)) if self.may_break_glass(approver) => Ok(()),
            checked => checked,
        }
    }

    /// What this reader can decide of a task in the console.
    pub(super) async fn choices(&self, reader: &Identity, head: &Head, case: &Case) -> Choices {
        if let Err(refusal) = self.check_decidable(head, Some(case), reader) {
            return Choices { why_not: Some(refusal), ..Choices::default() };
        }
        let may_break_glass = self.may_break_glass_now(reader).await;
        let roster = &self.gate.rules().roster;
        Choices::of(roster, case, &as_voter(reader), may_break_glass, Timestamp::now())
    }

    /// The case of a task that this reader may see. Any other looks like one that does not exist.
    pub(super) async fn visible_case(
        &self,
        reader: &Identity,
        head: &Head,
    ) -> Result<Option<Case>, Refusal> {
        if head.owner.tenant != reader.tenant() {
            return Err(no_such_task());
        }
        let (case, looking_back) = (self.case(head).await?, self.reader(reader));
        let may_see = |case: &Case| {
            self.is_requester(reader, case)
                || looking_back.is_in(&Audience::of_case(case))
                || self.check_decidable(head, Some(case), reader).is_ok()
        };
        let is_visible = looking_back.observes || case.as_ref().is_some_and(may_see);
        if is_visible { Ok(case) } else { Err(no_such_task()) }
    }

    /// A task's case, with today's seats if it is waiting.
    pub(super) async fn case(&self, head: &Head) -> Result<Option<Case>, Refusal> {
        let mut case = records::case::load(self.gate.store(), head).await?;
        if let Some(case) = case.as_mut().filter(|_| head.state() == TaskState::AuthRequired) {
            self.gate.refresh_seats(case).await?;
        }
        Ok(case)
    }

    pub(super) fn quorum(&self, head: &Head, case: &Case) -> Option<Quorum> {
        let is_waiting = head.state() == TaskState::AuthRequired;
        is_waiting.then(|| Quorum::of_waiting(&self.gate.rules().roster, case))
    }

    /// The requester learns nothing of a private fact, even if they are an approver too.
    async fn details_for(
        &self,
        reader: &Identity,
        head: &Head,
        case: &Case,
    ) -> Result<RequestDetails, Refusal> {
        let payload = payload::load(self.gate.store(), case).await?;
        let sees_private = !self.is_requester(reader, case) && self.has_a_part(reader, head, case);
        let mut obstacle = None;
        if sees_private && head.state() == TaskState::AuthRequired {
            obstacle = self.obstacle(case, &payload).await?;
        }
        let details = self.details(head, case, payload, sees_private).await?;
        Ok(RequestDetails { denial: self.denial_for(reader, head, case), obstacle, ..details })
    }

    async fn details(
        &self,
        head: &Head,
        case: &Case,
        mut payload: Payload,
        sees_private: bool,
    ) -> Result<RequestDetails, Refusal> {
        let mut diffs = self.correction(case, &payload.plan).await?;
        let unmasked = sees_private.then(|| self.for_approvers(&payload)).flatten();
        let sees_private = unmasked.is_some();
        payload.plan = unmasked.unwrap_or(payload.plan);
        match self.gate.skill_of(&payload.plan) {
            Ok(skill) if !skill.is_built_in => {
                diffs.extend(skill.action.diffs(&payload.plan, sees_private));
            }
            _ => diffs.extend(diff::of_deploy(&payload.plan)),
        }
        let quorum = self.quorum(head, case);
        Ok(RequestDetails { diffs, ..RequestDetails::new(payload, case, quorum.as_ref()) })
    }

    /// What this plan changes in the one before it, if an approver returned that.
    async fn correction(&self, case: &Case, plan: &Plan) -> Result<Vec<Diff>, StoreError> {
        let mut votes = case.votes.iter().rev().map(|cast| &cast.vote);
        let last_earlier = votes.find(|vote| vote.digest != case.digest);
        let Some(vote) = last_earlier.filter(|vote| vote.decision == Decision::Return) else {
            return Ok(Vec::new());
        };
        let returned = payload::published_plan(self.gate.store(), &plan.task_id, &vote.digest);
        let returned = Some(returned.await?).filter(|earlier| earlier.number + 1 == plan.number);
        Ok(returned.iter().flat_map(|earlier| diff::of_correction(earlier, plan)).collect())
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

    /// False for someone who may look back on a request only because they could have broken glass.
    pub(super) fn has_a_part(&self, reader: &Identity, head: &Head, case: &Case) -> bool {
        let (groups, voters) = case.deciders();
        self.reader(reader).is_in(&Audience::new(groups, voters, false))
            || self.check_decidable(head, Some(case), reader).is_ok()
    }

    pub(super) fn is_requester(&self, reader: &Identity, case: &Case) -> bool {
        self.gate.rules().roster.is_same_person(reader, &case.requester)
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
