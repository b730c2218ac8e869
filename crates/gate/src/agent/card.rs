//! What the gate publishes: its skills, and the schema of each media type.

use countersign_backend::{Info, Output};
use countersign_engine::gate_api::Agent;
use countersign_protocol::AgentSkill;
use serde_json::{Value, json};

use crate::model::artifacts::{
    ANSWER_TYPE, NO_RESULT_TYPE, PLAN_TYPE, RAW_RESULT_TYPE, RECEIPT_TYPE, REQUEST_TYPE, TEXT_TYPE,
};
use crate::skill::{Exposed, Skills};

pub(super) fn describe<'a>(
    agent: Agent,
    skills: &Skills,
    exposed: impl Iterator<Item = &'a Exposed>,
) -> Agent {
    let mut agent = agent
        .version(env!("CARGO_PKG_VERSION"))
        .schema(REQUEST_TYPE, request_schema())
        .schema(PLAN_TYPE, plan_schema())
        .schema(RAW_RESULT_TYPE, raw_result_schema())
        .schema(NO_RESULT_TYPE, no_result_schema())
        .schema(RECEIPT_TYPE, receipt_schema());
    for skill in skills.values() {
        let offer = skill.action.offer();
        let input = skill.input_type();
        let result = skill.result_type();
        let mut card_entry = AgentSkill::new(skill.id(), &offer.description);
        card_entry.examples = vec![skill.example().to_string()];
        card_entry.input_modes =
            ["application/json", "text/plain", REQUEST_TYPE, &input].map(Into::into).into();
        card_entry.output_modes =
            [&result, PLAN_TYPE, RAW_RESULT_TYPE, NO_RESULT_TYPE, RECEIPT_TYPE]
                .map(Into::into)
                .into();
        card_entry.output_modes.extend(offer.may_give_text.then(|| TEXT_TYPE.into()));
        let offer_skill =
            if skill.listed { Agent::restricted_skill } else { Agent::unlisted_skill };
        agent = offer_skill(agent, card_entry, skill.scope())
            .skill_types(skill.id(), &input, &result)
            .schema(input, offer.input_schema.clone())
            .schema(result, offer.result_schema.clone().unwrap_or_else(raw_result_schema));
    }
    // Its tools come and go and the card is signed, so an exposed backend has one entry for all.
    for Info { name, noun, .. } in exposed.map(|exposed| exposed.backend.info()) {
        let description = format!(
            "The tools of the {noun} {name}, each as the skill {name}.TOOL. \
             /mcp/{name} lists them."
        );
        let mut card_entry = AgentSkill::new(name, description);
        let example = json!({ "skill": format!("{name}.TOOL"), "input": {} });
        card_entry.examples = vec![example.to_string()];
        card_entry.input_modes =
            ["application/json", "text/plain", REQUEST_TYPE].map(Into::into).into();
        card_entry.output_modes =
            [RAW_RESULT_TYPE, PLAN_TYPE, NO_RESULT_TYPE, RECEIPT_TYPE].map(Into::into).into();
        agent = agent.skill(card_entry).schema(ANSWER_TYPE, answer_schema());
    }
    agent
}

fn answer_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "result": { "type": "object", "description": "The tool's MCP result" },
            "error": { "type": "object", "description": "The server's JSON-RPC error" },
        },
    })
}

fn request_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "skill": {
                "type": "string",
                "description": "The skill's id; optional where there is only one",
            },
            "input": { "type": "object", "description": "As the skill's input schema says" },
            "reason": { "type": "string", "description": "Shown to approvers as your claim" },
            "evidence": { "description": "Shown to approvers as your claim" },
        },
        "additionalProperties": false,
    })
}

fn plan_schema() -> Value {
    let text = json!({ "type": "string" });
    let object = json!({ "type": "object" });
    let time = json!({ "type": "string", "format": "date-time" });
    json!({
        "type": "object",
        "properties": {
            "taskId": text,
            "number": { "type": "integer" },
            "requester": text,
            "tenant": text,
            "skill": text,
            "target": text,
            "summary": text,
            "warnings": { "type": "array", "items": text },
            "input": object,
            "facts": object,
            "server": text,
            "setup": text,
            "tool": text,
            "toolSchema": text,
            "arguments": object,
            "call": {
                "type": "object",
                "description": "A program's `command` and `stdin`, or an API's `method`, `url` \
                    and `body`",
            },
            "createdAt": time,
            "expiresAt": time,
            "shadow": { "type": "boolean" },
            "commitment": text,
        },
        "required": [
            "taskId",
            "number",
            "requester",
            "skill",
            "summary",
            "warnings",
            "input",
            "facts",
            "server",
            "setup",
            "tool",
            "toolSchema",
            "arguments",
            "createdAt",
            "expiresAt",
        ],
    })
}

fn receipt_schema() -> Value {
    json!({ "type": "object", "properties": { "jws": { "type": "string" } }, "required": ["jws"] })
}

fn no_result_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "reason": { "enum": ["RESULT_WITHHELD", "SHADOW"] },
            "ran": { "enum": ["yes", "no"] },
            "detail": { "type": "string" },
        },
        "required": ["reason", "ran", "detail"],
    })
}

fn raw_result_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "content": { "type": "array", "description": "The tool's MCP content blocks" },
            "structuredContent": { "description": "The tool's structured result, if it gave one" },
            Output::RECONCILED_KEY: {
                "type": "boolean",
                "description": "The answer was lost, and a read showed the effect",
            },
        },
        "required": ["content"],
    })
}
