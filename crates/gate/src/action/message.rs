//! Sending a caller's message on to a fronted agent.
//!
//! The plan's `arguments` are the exact A2A request. Its `input` is the same message in the shape
//! that a policy can test and a person can read.

use async_trait::async_trait;
use countersign_backend::agent;
use countersign_protocol::{Content, Message, Metadata, Part, json, media};
use countersign_trust::digest;
use serde_json::{Map, Value, json};

use super::interface::{Action, Answered, AnyBackend, Offer, Reporter};
use super::schema;
use crate::model::{Ending, Plan, Reason};
use crate::redact::HIDDEN;

/// A plan shows a larger file by its size and digest alone.
const MAX_SHOWN_FILE_BYTES: usize = 64 << 10;

/// Follows a question in a plan if that is not all that the agent may have asked.
pub(crate) const NOT_SHOWN: &str = "(The agent may have asked more than is shown here.)";

pub(crate) struct SendMessage(Offer);

/// The plan's input. `question` is what the message answers, or may.
pub(crate) fn input_of(
    message: &Message,
    request_metadata: &Metadata,
    question: Option<String>,
) -> Value {
    let (texts, others): (Vec<_>, Vec<_>) =
        message.parts.iter().partition(|part| is_plain_text(part));
    let text_metadata = texts.iter().map(|part| &part.metadata).filter(|given| !given.is_empty());
    let mut input = json!({
        "text": message.text(),
        "parts": others.iter().copied().map(describe).collect::<Vec<_>>(),
        "textMetadata": text_metadata.collect::<Vec<_>>(),
        "extensions": message.extensions,
        "metadata": message.metadata,
        "requestMetadata": request_metadata,
        "conversation": message.context_id,
    });
    // With a second part beside it, a rule that tests the data would judge half of the message.
    if let [only] = others[..]
        && let Some(data) = only.as_data()
    {
        input["data"] = data.clone();
    }
    if let Some(question) = question {
        input["question"] = question.into();
    }
    json::whole_doubles_to_integers(&mut input);
    input
}

/// Text with a file's name or type is a file to its agent, so a policy must see it as one too.
fn is_plain_text(part: &Part) -> bool {
    part.as_text().is_some()
        && part.filename.is_empty()
        && media::essence(part.media_type_or_default()).eq_ignore_ascii_case("text/plain")
}

fn describe(part: &Part) -> Value {
    let mut described = match &part.content {
        Content::Raw(bytes) => {
            let mut file = json!({ "bytes": bytes.len(), "digest": digest::of_bytes(bytes) });
            if let Some(text) =
                str::from_utf8(bytes).ok().filter(|_| bytes.len() <= MAX_SHOWN_FILE_BYTES)
            {
                file["text"] = text.into();
            }
            file
        }
        Content::Text(text) => json!({ "text": text }),
        Content::Url(url) => json!({ "url": url }),
        _ => json!({ "data": part.as_data() }),
    };
    described["mediaType"] = part.media_type_or_default().into();
    if !part.filename.is_empty() {
        described["filename"] = part.filename.as_str().into();
    }
    if !part.metadata.is_empty() {
        described["metadata"] = part.metadata.clone().into();
    }
    described
}

/// Masks the large files in a message's JSON. The input describes them.
pub(crate) fn hide_large_files(message: &mut Value) {
    let parts = message.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten();
    for raw in parts.filter_map(|part| part.get_mut("raw")) {
        if raw.as_str().is_some_and(|base64| base64.len() / 4 * 3 > MAX_SHOWN_FILE_BYTES) {
            *raw = HIDDEN.into();
        }
    }
}

impl Default for SendMessage {
    fn default() -> Self {
        let text = json!({ "type": "string" });
        let [list, object] = ["array", "object"].map(|kind| json!({ "type": kind }));
        let mut input_schema = schema::closed(json!({
            "text": text,
            "parts": list,
            "textMetadata": list,
            "extensions": list,
            "metadata": object,
            "requestMetadata": object,
            "conversation": text,
        }));
        let always = input_schema["properties"].as_object().into_iter().flat_map(Map::keys);
        input_schema["required"] = always.map(String::as_str).collect();
        input_schema["properties"]["data"] = json!({});
        input_schema["properties"]["question"] = text;
        Self(Offer { input_schema, facts_schema: schema::closed(json!({})), ..Offer::default() })
    }
}

#[async_trait]
impl Action for SendMessage {
    fn offer(&self) -> &Offer {
        &self.0
    }

    fn has_target(&self) -> bool {
        false
    }

    fn target(&self, _: &Value) -> Option<String> {
        None
    }

    /// The summary leaves the message's text out, since the audit trail is never erased.
    async fn plan(&self, _: &AnyBackend, plan: &mut Plan, _: &[String]) -> Result<(), Ending> {
        plan.tool = agent::TOOL.into();
        plan.summary = match plan.input.get("question") {
            Some(_) => format!("Answer a question of the agent {}", plan.server),
            None => format!("Send a message to the agent {}", plan.server),
        };
        if plan.input["question"].as_str().is_some_and(|shown| shown.contains(NOT_SHOWN)) {
            plan.warnings
                .push("The message may answer a question that this plan cannot show.".into());
        }
        let parts = plan.input["parts"].as_array().into_iter().flatten();
        let mut files = parts.filter(|part| part.get("data").is_none());
        if files.any(|file| file.get("text").is_none()) {
            let unseen = "The message has a file or a link whose content this plan cannot show. \
                The agent may take instructions from it.";
            plan.warnings.push(unseen.into());
        }
        Ok(())
    }

    /// A framework's retry has a new conversation and new metadata. An answer is never a repeat:
    /// the same "yes" can answer many questions.
    fn essence(&self, plan: &Plan) -> Option<Value> {
        let opens_task = plan.arguments["message"].get("taskId").is_none();
        opens_task.then(|| json!([plan.input["text"], plan.input["parts"]]))
    }

    fn hide_from_approvers(&self, plan: &mut Plan) {
        let Some(message) = plan.arguments.get_mut("message") else { return };
        hide_large_files(message);
        for agents_own in ["taskId", "referenceTaskIds"] {
            message.get_mut(agents_own).into_iter().for_each(|ids| *ids = HIDDEN.into());
        }
    }

    /// The answer only names the agent's task. `request/relay` follows that.
    async fn follow(
        &self,
        _: &AnyBackend,
        answered: Answered<'_>,
        _: &dyn Reporter,
    ) -> Result<Value, Ending> {
        Ok(answered.answer)
    }

    async fn explain_error(&self, _: &AnyBackend, _: &Plan, code: String) -> Ending {
        let text =
            format!("The agent answered with the error {code}; the gate's log has its words");
        Ending::after_call(Reason::AgentFailed, text)
    }
}
