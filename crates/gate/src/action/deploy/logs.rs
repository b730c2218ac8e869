//! Reading the end of a service's logs. The result's size is limited, whatever the platform
//! answers.

use std::sync::Arc;

use async_trait::async_trait;
use countersign_backend::{CallError, Output};
use serde_json::{Map, Value, json};

use super::facts;
use super::input::{input_schema, service_name};
use super::json::object;
use super::listings::{Line, Logs};
use super::platform::Workloads;
use crate::action::schema::closed;
use crate::action::{Action, Answered, AnyBackend, Offer, Reporter, tool_error};
use crate::model::{Ending, Plan, TargetNames};
use crate::settings::PlatformAction;

const DEFAULT_LINES: usize = 100;
const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 8 << 10;
const MAX_BYTES: usize = 128 << 10;
const MAX_UNREADABLE: usize = 5;

pub(super) struct ReadLogs {
    pub offer: Offer,
    pub platform: Arc<dyn Workloads>,
}

pub(super) fn offer(platform: &dyn Workloads) -> Offer {
    let text = json!({ "type": "string" });
    let line = json!({ "time": { "type": ["string", "null"] }, "instance": text, "text": text });
    let lines = json!({
        "type": "integer",
        "minimum": 1,
        "maximum": MAX_LINES,
        "default": DEFAULT_LINES,
        "description": "How many of the latest lines",
    });
    Offer {
        description: "Reads the latest lines of a service's logs".into(),
        input_schema: input_schema([
            json!({ "lines": lines }),
            platform.extra_input(PlatformAction::Logs),
        ]),
        result_schema: Some(closed(json!({
            "service": text,
            "lines": { "type": "array", "description": "Oldest first", "items": closed(line) },
            "truncated": {
                "type": "boolean",
                "description": "Whether lines that were asked for are left out for their size",
            },
            "unreadable": { "type": "array", "items": text },
        }))),
        facts_schema: facts::schema_of_read(platform),
        may_give_text: false,
    }
}

fn lines_wanted(plan: &Plan) -> usize {
    plan.input["lines"].as_f64().map_or(DEFAULT_LINES, |lines| lines as usize)
}

/// The latest lines that fit, and whether any were left out for their size. A long line is replaced
/// whole, since a cut could leave half of a secret, which redaction would not recognize.
fn latest(mut lines: Vec<Line>, wanted: usize) -> (Vec<Line>, bool) {
    lines.sort_by_key(|line| line.time);
    lines.drain(..lines.len().saturating_sub(wanted));
    let mut truncated = false;
    for line in lines.iter_mut().filter(|line| line.text.len() > MAX_LINE_BYTES) {
        line.text = format!("[a line of {} bytes is left out]", line.text.len());
        truncated = true;
    }
    let mut bytes = 0;
    let last_dropped = lines.iter().rposition(|line| {
        bytes += line.text.len() + line.instance.len();
        bytes > MAX_BYTES
    });
    lines.drain(..last_dropped.map_or(0, |index| index + 1));
    (lines, truncated || last_dropped.is_some())
}

#[async_trait]
impl Action for ReadLogs {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn only_reads(&self) -> bool {
        true
    }

    fn target(&self, input: &Value) -> Option<String> {
        super::input::target(input)
    }

    fn namespace(&self) -> &str {
        self.platform.namespace()
    }

    fn target_argument(&self) -> Option<&'static str> {
        self.platform.target_argument()
    }

    async fn target_names(
        &self,
        backend: &AnyBackend,
        target: &str,
    ) -> Result<Option<TargetNames>, Ending> {
        Ok(self.platform.target_names(backend, target).await?)
    }

    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError> {
        self.platform.try_reading(backend).await
    }

    fn known_facts(&self) -> Map<String, Value> {
        facts::configured(&*self.platform)
    }

    async fn plan(&self, _: &AnyBackend, plan: &mut Plan, _: &[String]) -> Result<(), Ending> {
        plan.summary = format!(
            "Read the last {} lines of the logs of {}",
            lines_wanted(plan),
            service_name(plan)
        );
        plan.tool = self.platform.tools(PlatformAction::Logs)[0].into();
        plan.arguments = object(self.platform.logs_arguments(&plan.input, lines_wanted(plan)));
        Ok(())
    }

    async fn follow(
        &self,
        _: &AnyBackend,
        Answered { plan, answer, .. }: Answered<'_>,
        _: &dyn Reporter,
    ) -> Result<Value, Ending> {
        let answer = Output::from_value(answer).leading_json().ok_or_else(|| {
            tool_error("its answer is too large, or is not JSON; ask for fewer lines")
        })?;
        let Logs { lines, mut unreadable } = self.platform.parse_logs(&answer);
        if let ([], [first, ..]) = (&lines[..], &unreadable[..]) {
            return Err(tool_error(first));
        }
        unreadable.retain(|reason| reason.len() <= MAX_LINE_BYTES);
        unreadable.truncate(MAX_UNREADABLE);
        let (lines, truncated) = latest(lines, lines_wanted(plan));
        Ok(json!({
            "service": service_name(plan),
            "lines": lines,
            "truncated": truncated,
            "unreadable": unreadable,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(second: i64, text: String) -> Line {
        Line { time: jiff::Timestamp::from_second(second).ok(), instance: String::new(), text }
    }

    #[test]
    fn the_latest_lines_of_all_instances_are_kept_in_order() {
        let (lines, truncated) =
            latest([3, 1, 4, 2].map(|second| line(second, second.to_string())).into(), 3);
        assert_eq!(
            (lines.iter().map(|line| &*line.text).collect::<Vec<_>>(), truncated),
            (vec!["2", "3", "4"], false)
        );
    }

    #[test]
    fn long_lines_and_early_lines_give_way_to_the_limits() {
        let mut given: Vec<_> =
            (0..100).map(|second| line(second, "x".repeat(MAX_LINE_BYTES))).collect();
        given.push(line(100, "x".repeat(MAX_LINE_BYTES + 1)));
        let (lines, truncated) = latest(given, MAX_LINES);
        assert_eq!((lines.len(), truncated), (MAX_BYTES / MAX_LINE_BYTES, true));
        assert_eq!(lines.last().unwrap().text, "[a line of 8193 bytes is left out]");
    }
}
