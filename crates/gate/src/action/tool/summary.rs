//! A tool's call in one line. No I/O.

use countersign_backend::Tool;
use countersign_backend::declared::{Declaration, Invocation, Piece, pieces, quoted, render};
use serde_json::{Map, Value, json};

use crate::action::schema;
use crate::model::{ConfigError, Plan};
use crate::redact::SecretFields;
use crate::settings::SkillSettings;

const MAX_VALUE_CHARS: usize = 100;
const MAX_LINE_CHARS: usize = 300;

#[derive(Default)]
pub(super) struct Summary {
    /// The operator's own words, if the skill has any.
    template: Option<Vec<Piece>>,
    secret_arguments: SecretFields,
}

fn shortened(text: &str, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((cut, _)) => format!("{}…", &text[..cut]),
        None => text.into(),
    }
}

impl Summary {
    pub fn new(tool: &Tool, skill: &SkillSettings) -> Result<Self, ConfigError> {
        let parse = |text| {
            let problem = "a brace has no partner, or a pair has no name in it";
            let advice = "write an argument as {NAME}";
            pieces(text).ok_or_else(|| ConfigError::new(&["summary"], problem, advice))
        };
        let template = skill.summary.as_deref().map(parse).transpose()?;
        for name in template.iter().flatten().filter_map(Piece::argument) {
            schema::check_argument(&tool.input_schema, name, &["summary"])?;
        }
        Ok(Self { template, secret_arguments: SecretFields::new(&skill.secret_arguments) })
    }

    /// A value that is more than a plain word is quoted, so that it cannot pass for the operator's
    /// words.
    pub fn of(&self, plan: &Plan, declaration: Option<&Declaration>) -> String {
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
            (None, None) => {
                let on = plan.target.as_ref().map(|target| format!(" on {}", json!(target)));
                format!("Call {}{}", plan.tool, on.unwrap_or_default())
            }
        }
    }

    fn masked(&self, plan: &Plan) -> Map<String, Value> {
        let mut arguments = plan.arguments.clone();
        self.secret_arguments.mask_members(&mut arguments);
        arguments
    }
}
