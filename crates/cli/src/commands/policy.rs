//! `countersign policy`: trying a policy against the gate's skills, with no change made.

use std::path::PathBuf;

use countersign_gate::admin::trial::{Explanation, Replay, TrialRuling};
use countersign_gate::settings::suggest;
use countersign_gate::{Finding, Gate};
use countersign_protocol::{Timestamp, json};
use serde_json::{Map, Value, json};

use crate::config::{self, ConfigFile, Opened, Source};
use crate::failure::{Failure, Result};
use crate::files::read_json;
use crate::print::{Fields, Format};
use crate::since::Since;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Try this policy file instead of the one that the config names
    #[arg(long, global = true, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    config: ConfigFile,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check each rule against the skills' inputs and facts
    Check,
    /// Say what a request would get, and by which rule. This makes the plan's read-only calls
    Explain(Question),
    /// List the past requests that the policy would decide differently
    Replay {
        /// Only from this time, or this long ago, such as 7d
        #[arg(long, value_name = "TIME_OR_DURATION")]
        since: Option<Since>,
    },
}

#[derive(clap::Args)]
struct Question {
    /// The request as JSON, or a file that holds it
    #[arg(long, value_name = "JSON_OR_FILE")]
    data: String,
    /// Who asks: an identity's name, or a provider's caller as ISSUER#SUBJECT
    #[arg(long = "as", value_name = "CALLER")]
    caller: String,
    /// A group of the provider's caller
    #[arg(long)]
    group: Vec<String>,
    /// Suppose these facts instead of reading them
    #[arg(long, value_name = "JSON_OR_FILE")]
    facts: Option<String>,
}

pub async fn run(args: Args, format: Format) -> Result {
    let (config, sources) = config::load(&args.config.path, args.policy.as_deref())?;
    // A policy can be tried before the gate has ever run, and that leaves no state behind.
    let scratch = tempfile::tempdir().map_err(Failure::other)?;
    let Opened { storage, keys } = match args.command {
        Command::Replay { .. } => config.state.visit().await?,
        _ => config.state.visit_or_open_in(scratch.path()).await?,
    };
    let names: Vec<String> =
        config.gate.members.iter().map(|it| it.identity.name().into()).collect();
    let gate =
        Gate::prepare(config.gate, storage, keys).await.map_err(|it| sources.config.locate(&it))?;
    let result = match args.command {
        Command::Check => check(&gate, sources.policy.as_ref(), format),
        Command::Explain(question) => {
            question.answer(&gate, &names).await.map(|it| format.print(&it, explanation))
        }
        Command::Replay { since } => gate
            .replay(since.map(|it| it.before(Timestamp::now())))
            .await
            .map(|it| format.print(&it, differences))
            .map_err(Failure::other),
    };
    gate.close().await;
    result
}

fn check(gate: &Gate, source: Option<&Source>, format: Format) -> Result {
    let source = source.ok_or_else(|| {
        Failure::usage("the config names no policy")
            .hint("add [policy] file = \"policy.cedar\", or pass --policy FILE")
    })?;
    let findings = gate.check_policy();
    let located = |it: &Finding| json!({ "at": source.place(it.offset), "error": it.error, "problem": it.problem, "advice": it.advice });
    let errors = findings.iter().filter(|it| it.error).count();
    format.print(&json!({ "findings": findings.iter().map(located).collect::<Vec<_>>() }), |_| {
        let mut fields = Fields::default();
        for it in &findings {
            fields.field(
                if it.error { "Error" } else { "Warning" },
                format!("{}: {}", source.place(it.offset), it.problem),
            );
            fields.field("  help", &it.advice);
        }
        fields.field("Errors", errors).field("Warnings", findings.len() - errors);
        fields
    });
    if errors > 0 { Err(Failure::verdict("the policy has rules that cannot work")) } else { Ok(()) }
}

fn object(given: &str) -> Result<Map<String, Value>> {
    let value = match given.trim_start().starts_with('{') {
        true => json::parse(given.as_bytes(), json::DEFAULT_MAX_DEPTH).map_err(Failure::usage)?,
        false => read_json(given.as_ref())?,
    };
    json::from_value(&value).map_err(Failure::usage)
}

impl Question {
    async fn answer(self, gate: &Gate, names: &[String]) -> Result<Explanation> {
        let requester = match gate.member(&self.caller) {
            Some(_) if !self.group.is_empty() => {
                return Err(Failure::usage("an identity's groups are those in the config"));
            }
            Some(member) => member.clone(),
            None => gate.providers_caller(&self.caller, &self.group).ok_or_else(|| {
                Failure::usage(format!(
                    "{:?} is neither an identity nor a provider's caller",
                    self.caller
                ))
                .hint(suggest(&self.caller, names))
            })?,
        };
        let facts = self.facts.as_deref().map(object).transpose()?;
        gate.explain(&requester, object(&self.data)?.into(), facts).await.map_err(Failure::other)
    }
}

fn outcome(answer: &TrialRuling) -> String {
    match answer.outcome {
        "run" => "runs at once".into(),
        "wait" => format!("waits for {}", answer.detail),
        _ => format!("is rejected with {}", answer.detail),
    }
}

fn explanation(it: &Explanation) -> Fields {
    let mut fields = Fields::default();
    fields.field("Plan", &it.summary).field("Outcome", outcome(&it.ruling));
    fields.field("Because", it.why.as_deref().unwrap_or_default());
    it.ruling.rules.iter().for_each(|rule| _ = fields.field("Rule", rule));
    it.holds.iter().for_each(|hold| _ = fields.field("Guard", &hold.why));
    fields.field("Shadow mode", if it.shadow { "no call would be made" } else { "" });
    fields
}

fn differences(replay: &Replay) -> Fields {
    let mut fields = Fields::default();
    fields
        .field("Requests", replay.requests)
        .field("Skipped", replay.skipped)
        .field("Decided differently", replay.differences.len());
    for it in &replay.differences {
        fields
            .gap()
            .field("Task", format!("{} at {}", it.task_id, it.at))
            .field("Plan", &it.summary)
            .field("Asked by", &it.requester);
        fields
            .field("Then", outcome(&it.was))
            .field("Now", outcome(&it.now))
            .field("Rules", it.now.rules.join(", "));
    }
    fields
}
