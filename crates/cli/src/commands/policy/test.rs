//! `countersign policy test`: a file of requests, each with the ruling that it should get.

use std::collections::BTreeSet;
use std::path::Path;

use countersign_gate::admin::rehearsal::{Rehearsal, Rehearsed, Supposed};
use countersign_gate::approvals::GrantLimit;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml::Spanned;

use crate::config::{Callers, Offline, Source};
use crate::failure::{Failure, Result};
use crate::options::When;
use crate::print::{self, Fields, Format};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    /// The time of each case that has none of its own.
    at: Option<toml::Value>,
    #[serde(default)]
    case: Vec<Spanned<Case>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: Option<String>,
    #[serde(rename = "as")]
    caller: String,
    #[serde(default)]
    groups: Vec<String>,
    /// The claims of a provider's caller.
    #[serde(default)]
    token_claims: toml::Table,
    skill: String,
    #[serde(default)]
    input: toml::Table,
    #[serde(default)]
    facts: toml::Table,
    at: Option<toml::Value>,
    expect: Expected,
    seats: Option<String>,
    rules: Option<Vec<String>>,
    /// What approvers could grant, as `@grant` has it, or "none".
    grant: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Expected {
    Run,
    Wait,
    Reject,
    /// POLICY_ERROR, which never passes for a plain rejection.
    Error,
}

#[derive(Serialize)]
struct Report {
    passed: usize,
    failures: Vec<Failed>,
}

#[derive(Serialize)]
struct Failed {
    at: String,
    name: Option<String>,
    problem: String,
}

pub fn run(config: &Offline, policy: Option<&Path>, path: &Path, format: Format) -> Result {
    let source = Source::read(path).map_err(|problem| Failure::with_code("CONFIG", problem))?;
    let File { at, case: cases } = source.parse_toml()?;
    if cases.is_empty() {
        return Err(source.error_at(0, "there are no cases", "begin each with [[case]]"));
    }
    let (rehearsal, callers) = (config.rehearsal(policy)?, config.callers()?);
    let failed = |case: &Spanned<Case>| {
        let problem = case.get_ref().check(&rehearsal, &callers, at.as_ref()).err()?;
        let (at, name) = (source.position(case.span().start), case.get_ref().name.clone());
        Some(Failed { at, name, problem })
    };
    let failures: Vec<_> = cases.iter().filter_map(failed).collect();
    let report = Report { passed: cases.len() - failures.len(), failures };
    format.print(&report, describe);
    match report.failures.len() {
        0 => Ok(()),
        count => Err(Failure::after_result(format!("{count} of {} cases failed", cases.len()))),
    }
}

fn describe(report: &Report) -> Fields {
    let mut fields = Fields::default();
    for Failed { at, name, problem } in &report.failures {
        let name = name.as_ref().map(|name| format!(" {name}:")).unwrap_or_default();
        fields.field("Failed", format!("{at}:{name} {problem}"));
    }
    fields.field("Passed", report.passed).field("Failures", report.failures.len());
    fields
}

impl Case {
    /// The error says how the ruling differs, or what is wrong with the case.
    fn check(
        &self,
        rehearsal: &Rehearsal,
        callers: &Callers,
        usual_time: Option<&toml::Value>,
    ) -> Result<(), String> {
        let at = self.at.as_ref().or(usual_time).map(|time| {
            let text = to_json(time)?;
            text.as_str().unwrap_or_default().parse::<When>()?.in_zone(&rehearsal.time_zone)
        });
        let got = rehearsal.rule(Supposed {
            requester: &callers.find(&self.caller, &self.groups, members(&self.token_claims)?)?,
            skill: &self.skill,
            input: members(&self.input)?.into(),
            facts: members(&self.facts)?,
            at: at.transpose()?,
        })?;
        let Some(expected) = self.unmet_by(&got)? else { return Ok(()) };
        let rules = match &got.ruling.rules[..] {
            [] => "no rule".into(),
            rules => format!("{rules:?}"),
        };
        let grant = got.grant.map(|limit| format!(", with a grant of up to {limit}"));
        let time = got.local_time.map(|time| format!(", on {time}"));
        let (grant, time) = (grant.unwrap_or_default(), time.unwrap_or_default());
        let outcome = print::ruling::outcome(&got.ruling);
        Err(format!("expected {expected}, but it {outcome}{grant}, by {rules}{time}"))
    }

    /// The first of this case's expectations that the ruling misses, in words.
    fn unmet_by(&self, got: &Rehearsed) -> Result<Option<String>, String> {
        let outcome = match (got.ruling.outcome, &*got.ruling.detail) {
            ("run", _) => Expected::Run,
            ("wait", _) => Expected::Wait,
            (_, "POLICY_ERROR") => Expected::Error,
            _ => Expected::Reject,
        };
        let words = match self.expect {
            Expected::Run => "it to run",
            Expected::Wait => "it to wait",
            Expected::Reject => "a denial",
            Expected::Error => "POLICY_ERROR",
        };
        if self.expect != Expected::Wait && (self.seats.is_some() || self.grant.is_some()) {
            return Err("`seats` and `grant` go only with `expect = \"wait\"`".into());
        }
        let grant = self.grant.as_deref().map(|text| match text.trim() {
            "none" => Ok(None),
            limit => limit.parse::<GrantLimit>().map(Some),
        });
        let grant =
            grant.transpose().map_err(|_| r#"`grant` is "none", or such as "1h, any input""#)?;
        let sorted = |rules: &[String]| BTreeSet::from_iter(rules.to_vec());
        let other_seats = self.seats.as_ref().filter(|seats| !got.waits_for(seats));
        let other_rules =
            self.rules.as_ref().filter(|ours| sorted(ours) != sorted(&got.ruling.rules));
        let other_grant = self.grant.as_ref().filter(|_| grant != Some(got.grant));
        Ok((outcome != self.expect)
            .then(|| words.into())
            .or(other_seats.map(|seats| format!("it to wait for {seats}")))
            .or(other_rules.map(|rules| format!("the rules {rules:?}")))
            .or(other_grant.map(|limit| format!("the grant {limit:?}"))))
    }
}

fn members(table: &toml::Table) -> Result<Map<String, Value>, String> {
    table.iter().map(|(name, value)| Ok((name.clone(), to_json(value)?))).collect()
}

/// JSON has no times, so a TOML time becomes its text.
fn to_json(value: &toml::Value) -> Result<Value, String> {
    match value {
        toml::Value::Datetime(time) => Ok(time.to_string().into()),
        toml::Value::Float(number) if !number.is_finite() => Err(format!("JSON has no {number}")),
        toml::Value::Array(items) => items.iter().map(to_json).collect(),
        toml::Value::Table(table) => members(table).map(Value::from),
        plain => serde_json::to_value(plain).map_err(|error| error.to_string()),
    }
}
