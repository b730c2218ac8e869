//! Step 1: reading what a requester sent. Next is `plan`.

use std::sync::Arc;

use countersign_engine::gate_api::Wake;
use countersign_protocol::{Message, Metadata, json, media};
use countersign_trust::Identity;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::gate::Gate;
use crate::model::{Claims, Decision, Ending, Reason, Vote};
use crate::rules::Case;
use crate::rules::prospect::{Prospect, prospect};
use crate::skill::Skill;

/// A plan holds its input twice, and its task holds it again; all must fit one response.
pub(super) const MAX_INPUT_BYTES: usize = 1 << 20;
const MAX_CLAIMS_BYTES: usize = 64 << 10;
/// What is said of a malformed request can quote it, and is kept in the task's head.
const MAX_PROBLEM_BYTES: usize = 2000;
/// The server limits the values in a message's JSON, but counts JSON that is sent as text as one.
const MAX_VALUES_IN_TEXT: usize = 100_000;

/// What a turn has to work on.
pub(super) enum Start {
    /// Its message: a first request, a corrected one, or the answer to a fronted agent's question.
    Request,
    /// A plan that an earlier turn made.
    StoredPlan,
    /// An approver's vote, which has just sent the plan back for correction.
    Returned(Vote),
}

/// Tells from the task's case and from what woke it where this turn starts.
pub(super) fn start(case: Option<&Case>, wake: &Wake) -> Result<Start, Ending> {
    let expired = |text| Err(Ending::new(Reason::ApprovalExpired, text));
    let Some(case) = case else {
        return match wake {
            Wake::Expired => expired("No corrected request came in time"),
            _ => Ok(Start::Request),
        };
    };
    if case.awaits_answer() {
        return match wake {
            Wake::Expired => expired("No answer to the agent's question came in time"),
            _ => Ok(Start::Request),
        };
    }
    // A plan that has expired or been denied is loaded too. Its ruling, in `decide`, ends the task.
    let Some(returned) = case.first_vote_with(Decision::Return) else {
        return Ok(Start::StoredPlan);
    };
    match wake {
        Wake::Message => Ok(Start::Request),
        Wake::Expired => expired("The request was returned, and no corrected one came in time"),
        _ => Ok(Start::Returned(returned.clone())),
    }
}

/// A request whose input fits its skill's schema.
pub(crate) struct Request {
    pub skill: Arc<Skill>,
    pub input: Value,
    pub claims: Claims,
    /// The call's arguments, for a fronted agent. Any other skill's action makes them of the input.
    pub arguments: Map<String, Value>,
}

/// Has the gate catch up with the tool that a message asks for, if it is an exposed backend's.
pub(super) async fn catch_up(gate: &Gate, message: &Message, request_metadata: &Metadata) {
    if !gate.exposed.is_empty()
        && let Some(id) = Parsed::new(gate, message, request_metadata).named
    {
        gate.catch_up(&id, true).await;
    }
}

/// The request in a message; or an answer that says what is wrong, with an example to follow.
pub(crate) fn request(
    gate: &Gate,
    sender: &Identity,
    message: &Message,
    request_metadata: &Metadata,
) -> Result<Request, Box<Message>> {
    let parsed = Parsed::new(gate, message, request_metadata);
    let skill = parsed.skill.clone();
    parsed.validate(gate, sender).map_err(|mut problem| {
        problem.truncate(problem.floor_char_boundary(MAX_PROBLEM_BYTES));
        let skill = skill.or_else(|| usable_skills(gate, sender).into_iter().next());
        let example = skill.map(|skill| skill.example()).unwrap_or_default();
        let text = format!(
            "The request cannot be used: {problem}. Send it again, as JSON like this: {example}"
        );
        Box::new(Message::from(text).with_metadata("example", example))
    })
}

/// The JSON of a request.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Envelope {
    skill: Option<String>,
    input: Option<Value>,
    reason: Option<String>,
    evidence: Option<Value>,
}

/// A message, read as far as it could be. The skill may be known though the rest is malformed.
pub(crate) struct Parsed {
    pub skill: Option<Arc<Skill>>,
    /// The skill that it names, known or not.
    pub named: Option<String>,
    envelope: Result<Envelope, String>,
}

impl Parsed {
    pub fn new(gate: &Gate, message: &Message, request_metadata: &Metadata) -> Self {
        // A part with a skill's own media type holds that skill's bare input, with no envelope.
        let typed = message.parts.iter().find(|part| part.as_data().is_some()).and_then(|part| {
            let media_type = media::essence(&part.media_type);
            gate.skills.values().find(|skill| skill.input_type().eq_ignore_ascii_case(media_type))
        });
        let envelope = json_of(message).and_then(|value| match typed {
            Some(skill) => Ok(Envelope {
                skill: Some(skill.id().into()),
                input: Some(value),
                ..Envelope::default()
            }),
            None if value.is_object() => {
                Envelope::deserialize(&value).map_err(|error| error.to_string())
            }
            None => Err("a request is a JSON object".into()),
        });
        let hinted = [&message.metadata, request_metadata]
            .into_iter()
            .find_map(|metadata| metadata.get("skillId")?.as_str());
        let named = envelope.as_ref().ok().and_then(|read| read.skill.as_deref()).or(hinted);
        let skill = match named {
            Some(id) => gate.skill(id),
            None => gate.skills.values().next().filter(|_| gate.skills.len() == 1).cloned(),
        };
        Self { skill, named: named.map(Into::into), envelope }
    }

    pub fn validate(self, gate: &Gate, sender: &Identity) -> Result<Request, String> {
        let Envelope { input, reason, evidence, .. } = self.envelope?;
        let skill = self.skill.ok_or_else(|| {
            let usable = usable_skills(gate, sender);
            let ids: Vec<_> = usable.iter().map(|skill| skill.id()).collect();
            format!("`skill` must be one of {}", ids.join(", "))
        })?;
        let mut input = input.unwrap_or(json!({}));
        let claims = Claims { reason, evidence };
        if json::to_string(&claims).len() > MAX_CLAIMS_BYTES {
            return Err(format!(
                "`reason` and `evidence` are larger than the limit of {MAX_CLAIMS_BYTES} bytes"
            ));
        }
        prepare_input(&skill, &mut input)?;
        Ok(Request { skill, input, claims, arguments: Map::new() })
    }
}

/// Checks an input, and writes 42.0 as 42, so that no policy is passed by a number's spelling.
pub(crate) fn prepare_input(skill: &Skill, input: &mut Value) -> Result<(), String> {
    if json::to_string(input).len() > MAX_INPUT_BYTES {
        return Err(format!("`input` is larger than the limit of {MAX_INPUT_BYTES} bytes"));
    }
    if has_inexact_number(input) {
        let problem = "`input` has a number beyond 2^53 - 1, \
             which a plan cannot name exactly; send it as a string";
        return Err(problem.into());
    }
    json::whole_doubles_to_integers(input);
    skill.validate(input)
}

/// A digest rounds such numbers, so one approval could stand for two different calls.
pub(super) fn has_inexact_number(value: &mut Value) -> bool {
    let mut inexact = false;
    json::for_each_number(value, &mut |number| {
        inexact |= number.as_f64().is_none_or(|n| n.abs() > json::MAX_SAFE_INTEGER as f64);
    });
    inexact
}

/// The skills whose scope the sender has. Of an exposed backend's, only those that it may be shown.
pub(crate) fn usable_skills(gate: &Gate, sender: &Identity) -> Vec<Arc<Skill>> {
    let configured = gate.skills.values().filter(|skill| skill.profile.is_open_to(sender));
    let mut usable: Vec<_> = configured.cloned().collect();
    let rules = gate.rules();
    for exposed in gate.exposed.values() {
        let offered = exposed.offered();
        let shown = exposed
            .skills(&offered)
            .filter(|skill| prospect(&rules, &skill.profile, sender, None) != Prospect::Never);
        usable.extend(shown.cloned());
    }
    usable
}

fn json_of(message: &Message) -> Result<Value, String> {
    if message.data().is_none()
        && json::Size::of(message.text().as_bytes()).values > MAX_VALUES_IN_TEXT
    {
        return Err(json::too_many_values(MAX_VALUES_IN_TEXT).to_string());
    }
    message.json().map_err(|error| error.to_string())
}
