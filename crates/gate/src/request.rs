//! Reading what a requester sent.

use countersign_protocol::{Message, Metadata, json, media};
use countersign_trust::Identity;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Gate;
use crate::secrets::Secrets;
use crate::skill::Skill;

/// A plan holds its input twice, and its task holds it again; all must fit one response.
const MAX_INPUT_BYTES: usize = 1 << 20;
const MAX_CLAIMS_BYTES: usize = 64 << 10;
/// A problem can quote the request, and is kept in the task's head.
const MAX_PROBLEM_BYTES: usize = 2000;
/// For a request that comes as text, which the server's own limit takes for one value.
const MAX_VALUES_IN_TEXT: usize = 100_000;

/// What the requester says in support. It is shown to approvers as that, and nothing else reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claims {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Value>,
}

impl Claims {
    pub(crate) fn scrubbed(self, secrets: &Secrets) -> Self {
        Self {
            reason: self.reason.map(|it| secrets.scrub_text(&it)),
            evidence: self.evidence.map(|it| secrets.scrub(it)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Envelope {
    skill: Option<String>,
    input: Option<Value>,
    reason: Option<String>,
    evidence: Option<Value>,
}

/// A message, read as far as it could be.
pub(crate) struct Request<'a> {
    pub skill: Option<&'a Skill>,
    pub names_a_skill: bool,
    envelope: Result<Envelope, String>,
}

fn usable<'a>(gate: &'a Gate, sender: &Identity) -> impl Iterator<Item = &'a Skill> {
    gate.skills.values().filter(|it| sender.has_scope(&it.scope()))
}

fn json_of(message: &Message) -> Result<Value, String> {
    if message.data().is_none()
        && json::Size::of(message.text().as_bytes()).values > MAX_VALUES_IN_TEXT
    {
        return Err(json::too_many_values(MAX_VALUES_IN_TEXT).to_string());
    }
    message.json().map_err(|error| error.to_string())
}

impl<'a> Request<'a> {
    pub fn read(gate: &'a Gate, message: &Message, request_metadata: &Metadata) -> Self {
        // A part with a skill's own media type holds that skill's bare input.
        let typed = message.parts.iter().find(|part| part.as_data().is_some()).and_then(|part| {
            gate.skills.values().find(|skill| {
                skill.input_type().eq_ignore_ascii_case(media::essence(&part.media_type))
            })
        });
        let envelope = json_of(message).and_then(|value| match typed {
            Some(skill) => Ok(Envelope {
                skill: Some(skill.id.clone()),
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
            .find_map(|it| it.get("skillId")?.as_str());
        let named = envelope.as_ref().ok().and_then(|it| it.skill.as_deref()).or(hinted);
        let skill = match named {
            Some(id) => gate.skills.get(id),
            None => gate.skills.values().next().filter(|_| gate.skills.len() == 1),
        };
        Self { skill, names_a_skill: named.is_some(), envelope }
    }

    /// The skill, its valid input and the claims; or a message that asks for a corrected request.
    pub fn check(
        self,
        gate: &'a Gate,
        sender: &Identity,
    ) -> Result<(&'a Skill, Value, Claims), Box<Message>> {
        let skill = self.skill;
        self.validate(gate, sender).map_err(|mut problem| {
            problem.truncate(problem.floor_char_boundary(MAX_PROBLEM_BYTES));
            let example =
                skill.or(usable(gate, sender).next()).map(Skill::example).unwrap_or_default();
            let text = format!(
                "The request cannot be used: {problem}. Send it again, as JSON like this: {example}"
            );
            Box::new(Message::from(text).with_metadata("example", example))
        })
    }

    pub fn validate(
        self,
        gate: &Gate,
        sender: &Identity,
    ) -> Result<(&'a Skill, Value, Claims), String> {
        let Envelope { input, reason, evidence, .. } = self.envelope?;
        let skill = self.skill.ok_or_else(|| {
            let ids: Vec<_> = usable(gate, sender).map(|it| it.id.as_str()).collect();
            format!("`skill` must be one of {}", ids.join(", "))
        })?;
        let (mut input, claims) = (input.unwrap_or(json!({})), Claims { reason, evidence });
        if json::to_string(&input).len() > MAX_INPUT_BYTES {
            return Err(format!("`input` is larger than the limit of {MAX_INPUT_BYTES} bytes"));
        }
        if json::to_string(&claims).len() > MAX_CLAIMS_BYTES {
            return Err(format!(
                "`reason` and `evidence` are larger than the limit of {MAX_CLAIMS_BYTES} bytes"
            ));
        }
        // A digest rounds such numbers, so one approval could stand for two different calls.
        let mut inexact = false;
        json::for_each_number(&mut input, &mut |number| {
            inexact |= number.as_f64().is_none_or(|it| it.abs() > json::MAX_SAFE_INTEGER as f64);
        });
        if inexact {
            return Err("`input` has a number beyond 2^53 - 1, which a plan cannot name exactly; send it as a string".into());
        }
        skill.validate(&input)?;
        Ok((skill, input, claims))
    }
}
