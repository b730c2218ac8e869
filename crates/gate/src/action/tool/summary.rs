//! A tool's call in one line. No I/O.

use countersign_backend::Tool;
use countersign_backend::declared::{
    Declaration, Invocation, TemplatePart, quoted, render, template_parts,
};
use serde_json::{Map, Value, json};

use crate::action::schema;
use crate::display::visible::shortened;
use crate::model::{ConfigError, Plan};
use crate::redact::SecretFields;
use crate::settings::SkillSettings;

const MAX_VALUE_CHARS: usize = 100;
const MAX_LINE_CHARS: usize = 300;
/// The longest JSON of an argument that a default summary quotes. Most paths are shorter.
const MAX_SHORT_CHARS: usize = 140;

#[derive(Default)]
pub(super) struct Summary {
    /// The operator's own words, if the skill has any.
    template: Option<Vec<TemplatePart>>,
    secret_arguments: SecretFields,
}

fn tool_and_target(plan: &Plan) -> String {
    let on = plan.target.as_ref().map(|target| format!(" on {}", json!(target)));
    format!("Call {}{}", plan.tool, on.unwrap_or_default())
}

impl Summary {
    pub fn new(tool: &Tool, skill: &SkillSettings) -> Result<Self, ConfigError> {
        let parse = |text| {
            let problem = "a brace has no partner, or a pair has no name in it";
            let advice = "write an argument as {NAME}";
            template_parts(text).ok_or_else(|| ConfigError::new(&["summary"], problem, advice))
        };
        let template = skill.summary.as_deref().map(parse).transpose()?;
        for name in template.iter().flatten().filter_map(TemplatePart::argument) {
            schema::check_argument(&tool.input_schema, name, &["summary"])?;
        }
        Ok(Self { template, secret_arguments: SecretFields::new(&skill.secret_arguments) })
    }

    /// A value that is more than a plain word is quoted, so that it cannot pass for the operator's
    /// words. `target` is the argument that names the target.
    pub fn of(
        &self,
        plan: &Plan,
        target: Option<&String>,
        declaration: Option<&Declaration>,
    ) -> String {
        match (&self.template, declaration) {
            (Some(template), _) => {
                let show = |value: &str| quoted(&shortened(value, MAX_VALUE_CHARS)).into();
                render(template, &self.masked(plan), show)
            }
            (None, Some(tool)) => {
                let call = tool.invocation(&self.masked(plan));
                let verb = if matches!(call, Invocation::Command { .. }) { "Run " } else { "" };
                format!("{verb}{}", shortened(&call.line(), MAX_LINE_CHARS))
            }
            (None, None) => tool_and_target(plan) + &self.short_arguments(plan, target),
        }
    }

    /// See [`Action::lasting_summary`](crate::action::Action::lasting_summary).
    pub fn lasting(&self, shown: &Plan, declaration: Option<&Declaration>) -> Option<String> {
        let is_default = self.template.is_none() && declaration.is_none();
        is_default.then(|| tool_and_target(shown)).filter(|lasting| *lasting != shown.summary)
    }

    /// The requester's arguments, where "…" stands for one that is long or secret, or for the rest.
    fn short_arguments(&self, plan: &Plan, target: Option<&String>) -> String {
        let given = plan.input.as_object().into_iter().flatten();
        let (mut named, mut room) = (Vec::new(), MAX_LINE_CHARS);
        for (name, value) in given.filter(|(name, _)| Some(*name) != target) {
            let json = value.to_string();
            let is_shown = json.chars().count() <= MAX_SHORT_CHARS
                && !value.as_str().is_some_and(|text| text.contains('\n'))
                && !self.secret_arguments.roots().any(|root| root == name);
            let argument = format!("{} {}", quoted(name), if is_shown { &json } else { "…" });
            let Some(left) = room.checked_sub(argument.chars().count()) else {
                named.push("…".into());
                break;
            };
            named.push(argument);
            room = left;
        }
        if named.is_empty() { String::new() } else { format!(" with {}", named.join(", ")) }
    }

    fn masked(&self, plan: &Plan) -> Map<String, Value> {
        let mut arguments = plan.arguments.clone();
        self.secret_arguments.mask_members(&mut arguments);
        arguments
    }
}
