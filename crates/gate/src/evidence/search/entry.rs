//! One ended request in the index: the row that a list shows, and what it is found by.

use countersign_engine::gate_api::store::{SearchEntry, SearchHit, StoreError};
use countersign_protocol::{Timestamp, json};
use countersign_trust::MasterKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::audience::Audience;
use super::terms::{Term, digests, folded, words};
use crate::display::brief::gist;
use crate::display::standing::Standing;
use crate::evidence::audit::{AuditRecord, Kind};
use crate::evidence::measures::{Measures, NO_SKILL};
use crate::model::{Channel, Decision, GrantCitation, Payload, Vote};
use crate::records::case::archive_key;

/// The marks that count as outcomes too: its votes approved it; someone broke glass; and it made or
/// used a grant.
pub const APPROVED: &str = "approved";
pub const BROKE_GLASS: &str = "broke-glass";
pub const MADE_GRANT: &str = "made-grant";
pub const UNDER_GRANT: &str = "under-grant";

/// The most words that are taken from a reason, and from an input.
const MAX_WORDS: usize = 200;
/// A longer text in an input, or one with a line break, is content and not a name.
const MAX_NAME_BYTES: usize = 1024;
/// How many of a key's bits are not its time. They keep apart the endings of one millisecond.
const TIE_BITS: u32 = 20;

/// This is a stored format: only add members.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndedRequest {
    pub task_id: String,
    pub at: Timestamp,
    pub skill: String,
    pub target: String,
    pub summary: String,
    pub person: String,
    pub standing: Standing,
    /// Each person's decisions, on earlier plans too.
    pub decisions: Vec<(String, Decision)>,
    pub broke_glass: bool,
    pub made_grant: bool,
    /// Those whose grant it ran under.
    pub granters: Vec<String>,
    /// The start of its requester's own words, until those are erased.
    #[serde(skip)]
    pub gist: Option<String>,
}

/// The lowest key of the requests that end at this time.
pub(super) fn key_at(time: Timestamp) -> i64 {
    time.as_millis().saturating_mul(1 << TIE_BITS)
}

fn votes(trail: &[AuditRecord]) -> impl Iterator<Item = Vote> {
    let decisions = trail.iter().filter(|record| record.kind == Kind::Decision);
    decisions.filter_map(|record| Vote::deserialize(&record.details).ok())
}

impl EndedRequest {
    /// `trail` has the task's other records, or none if nobody voted and no grant was used.
    pub(crate) fn new(ending: &AuditRecord, trail: &[AuditRecord]) -> Self {
        let mut decisions = Vec::new();
        for decision in votes(trail).map(|vote| (vote.person, vote.decision)) {
            if !decisions.contains(&decision) {
                decisions.push(decision);
            }
        }
        let mut earlier = trail.iter().rev().filter(|record| record.kind != Kind::Ending);
        let last_use = earlier.find(|record| record.details.get("grant").is_some());
        let grant = last_use.filter(|record| record.kind == Kind::Call);
        let grant = grant.and_then(|call| GrantCitation::deserialize(&call.details["grant"]).ok());
        Self {
            task_id: ending.task_id.clone().unwrap_or_default(),
            at: ending.at,
            skill: ending.details["skill"].as_str().unwrap_or(NO_SKILL).into(),
            target: ending.detail("target").into(),
            summary: ending.detail("summary").into(),
            person: ending.detail("person").into(),
            standing: ending.standing(),
            decisions,
            broke_glass: trail.iter().any(AuditRecord::breaks_glass),
            made_grant: trail.iter().any(|record| record.kind == Kind::Grant),
            granters: grant.map(|grant| grant.granters).unwrap_or_default(),
            gist: None,
        }
    }

    pub(super) fn read(hit: &SearchHit) -> Result<Self, StoreError> {
        let damaged = |_| StoreError::Failed("the search index is damaged".into());
        let mut request: Self = serde_json::from_str(&hit.text).map_err(damaged)?;
        if let Some(erasable) = &hit.erasable_text {
            let (summary, gist): (Option<String>, _) =
                serde_json::from_str(erasable).map_err(damaged)?;
            (request.summary, request.gist) = (summary.unwrap_or(request.summary), gist);
        }
        Ok(request)
    }

    /// Who decided, such as "approved by ann and bob". It is empty if nobody did.
    pub fn deciders(&self) -> String {
        let kinds = [Decision::Return, Decision::Escalate, Decision::Approve, Decision::Deny];
        let by_kind = kinds.into_iter().filter_map(|kind| {
            let alike = self.decisions.iter().filter(|(_, decision)| *decision == kind);
            let people: Vec<_> = alike.map(|(person, _)| person.as_str()).collect();
            (!people.is_empty())
                .then(|| format!("{} by {}", kind.past_tense(), people.join(" and ")))
        });
        let granted = (!self.granters.is_empty())
            .then(|| format!("granted by {}", self.granters.join(" and ")));
        by_kind.chain(granted).collect::<Vec<_>>().join(", ")
    }

    fn terms(&self, ending: &AuditRecord, trail: &[AuditRecord]) -> Vec<Term> {
        let measures = Measures::of_ending(ending);
        let marks = [
            (APPROVED, measures.approved == Some(true)),
            (BROKE_GLASS, self.broke_glass),
            (MADE_GRANT, self.made_grant),
            (UNDER_GRANT, !self.granters.is_empty()),
        ];
        let marks = marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark));
        let outcomes = marks.chain([&*self.standing.state]);

        let mut terms = Audience::of_ending(ending).0;
        terms.extend([Term::Ended, Term::Skill(self.skill.clone())]);
        terms.push(Term::Target(self.target.clone()));
        terms.extend(outcomes.clone().chain([ending.cause()]).map(|one| Term::Outcome(one.into())));
        terms.extend([ending.detail("requester"), &self.person].map(folded).map(Term::Requester));
        terms.extend(self.granters.iter().map(|person| Term::Approver(folded(person))));
        if let Some(verdict) = measures.verdict(&self.standing.state) {
            let rule = |name: &String| Term::Rule(name.clone(), verdict.to_string());
            terms.extend(measures.asking.iter().map(rule));
        }

        let mut texts: Vec<String> = outcomes.map(Into::into).collect();
        texts.extend([&self.task_id, &self.skill, &self.target, &self.summary].map(Clone::clone));
        texts.extend([self.person.clone(), self.standing.to_string(), self.granters.join(" ")]);
        let rules = Vec::<String>::deserialize(&ending.details["rules"]).unwrap_or_default();
        texts.extend(rules.into_iter().filter(|_| ending.denial().is_some()));
        // The name of a provider's identity is mostly that provider's URL.
        let plain = |name: &str| Some(name.to_owned()).filter(|name| !name.contains("://"));
        texts.extend(plain(ending.detail("requester")));
        for Vote { by, person, decision, channel, note, .. } in votes(trail) {
            terms.extend([&by, &person].map(|name| Term::Approver(folded(name))));
            let whose = if channel == Channel::Agent { "agent-" } else { "" };
            let decision = json::to_value(&decision);
            terms.push(Term::Vote(format!("{whose}{}", decision.as_str().unwrap_or_default())));
            texts.extend([plain(&by), Some(person), note].into_iter().flatten());
        }
        terms.extend(texts.iter().flat_map(|text| words(text)).map(Term::Word));
        terms
    }
}

/// The entry for the ending in the audit row with this number. `payload` is unset if the task has
/// none, or no longer.
pub(super) fn entry(
    key: &MasterKey,
    (number, ending): (u64, &AuditRecord),
    trail: &[AuditRecord],
    payload: Option<&Payload>,
) -> SearchEntry {
    let request = EndedRequest::new(ending, trail);
    let terms = request.terms(ending, trail);
    let gist = payload.and_then(|payload| gist(&payload.plan, &payload.claims));
    let mut erasable = Vec::new();
    if let Some(Payload { plan, claims, .. }) = payload {
        let mut names = gist.clone().unwrap_or_default();
        add_names(&plan.input, &mut names);
        for text in [&plan.summary, &names, claims.reason.as_deref().unwrap_or_default()] {
            erasable.extend(words(text).into_iter().take(MAX_WORDS).map(Term::Word));
        }
    }
    erasable.retain(|term| !terms.contains(term));
    let summary = payload.map(|payload| &payload.plan.summary);
    SearchEntry {
        key: key_at(ending.at).saturating_add((number % (1 << TIE_BITS)) as i64),
        terms: digests(key, &ending.tenant, terms),
        text: json::to_string(&request),
        erasable_terms: digests(key, &ending.tenant, erasable),
        erasable_text: json::to_string(&(summary.filter(|own| **own != request.summary), gist)),
        source: archive_key(&request.task_id),
    }
}

/// Adds an input's numbers and short texts, such as a move's destination.
fn add_names(input: &Value, names: &mut String) {
    match input {
        _ if names.len() > MAX_WORDS * 32 => {}
        Value::String(text) if text.len() <= MAX_NAME_BYTES && !text.contains('\n') => {
            names.extend([" ", text]);
        }
        Value::Number(number) => names.extend([" ", &number.to_string()]),
        Value::Array(items) => items.iter().for_each(|item| add_names(item, names)),
        Value::Object(members) => members.values().for_each(|member| add_names(member, names)),
        _ => {}
    }
}
