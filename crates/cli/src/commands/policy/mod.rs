//! `countersign policy`: trying a policy against the gate's skills, with no change made.

mod test;

use std::path::PathBuf;

use countersign_gate::admin::trial::Explanation;
use countersign_gate::{Finding, Gate};
use countersign_protocol::{Timestamp, json};
use serde_json::{Map, Value, json};

use crate::config::{self, Offline, Source, StoreAndKeys};
use crate::failure::{Failure, Result};
use crate::files::read_json;
use crate::options::{ConfigFile, Since, When};
use crate::print::progress::ProgressBar;
use crate::print::ruling::{differences, explanation};
use crate::print::{Fields, Format};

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
    /// Run a file of requests against the rulings that they should get. This needs no backend and
    /// no secret
    Test { file: PathBuf },
    #[command(flatten)]
    OnGate(OnGate),
}

/// The commands that need the gate's skills as its backends have them.
#[derive(clap::Subcommand)]
enum OnGate {
    /// Check each rule against the skills' inputs and facts
    Check,
    /// Say what a request would get, and by which rule. This makes the plan's read-only calls
    Explain(ExplainArgs),
    /// List the past requests that the policy would decide differently
    Replay {
        /// Only from this time, or this long ago, such as 7d
        #[arg(long, value_name = "TIME_OR_DURATION")]
        since: Option<Since>,
    },
}

#[derive(clap::Args)]
struct ExplainArgs {
    /// The request as JSON, or a file that holds it
    #[arg(long, value_name = "JSON_OR_FILE")]
    data: String,
    /// Who asks: an identity's name, or a provider's caller as ISSUER#SUBJECT
    #[arg(long = "as", value_name = "CALLER")]
    caller: String,
    /// A group of the provider's caller
    #[arg(long)]
    group: Vec<String>,
    /// The claims of the provider's caller that the policy reads in `context.token`
    #[arg(long, value_name = "JSON_OR_FILE")]
    token_claims: Option<String>,
    /// Suppose these facts instead of reading them
    #[arg(long, value_name = "JSON_OR_FILE")]
    facts: Option<String>,
    /// Suppose this time. With no offset, it is in the policy's time zone
    #[arg(long, value_name = "TIME")]
    at: Option<When>,
}

pub async fn run(args: Args, format: Format) -> Result {
    let offline = Offline::read(&args.config.path)?;
    let command = match args.command {
        Command::Test { file } => {
            return test::run(&offline, args.policy.as_deref(), &file, format);
        }
        Command::OnGate(command) => command,
    };
    let (config, sources) = config::load(&args.config.path, args.policy.as_deref())?;
    // A policy can be tried before the gate has ever run, and that leaves no state behind.
    let scratch = tempfile::tempdir().map_err(Failure::other)?;
    let StoreAndKeys { storage, keys } = match command {
        OnGate::Replay { .. } => config.store.attach().await?,
        _ => config.store.attach_or_open_in(scratch.path()).await?,
    };
    let gate = Gate::prepare(config.gate, storage, keys)
        .await
        .map_err(|error| sources.config.locate(&error))?;
    let result = match command {
        OnGate::Check => check(&gate, sources.policy.as_ref(), format),
        OnGate::Explain(request) => request
            .explain(&gate, &offline)
            .await
            .map(|explained| format.print(&explained, explanation)),
        OnGate::Replay { since } => {
            let bar = ProgressBar::new("Replaying");
            let since = since.map(|since| since.before(Timestamp::now()));
            let replay = gate.replay(since, &|share| bar.show(share)).await;
            drop(bar);
            replay.map(|replay| format.print(&replay, differences)).map_err(Failure::other)
        }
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
    let located = |finding: &Finding| {
        json!({
            "at": source.position(finding.offset),
            "error": finding.error,
            "problem": finding.problem,
            "advice": finding.advice,
        })
    };
    let errors = findings.iter().filter(|finding| finding.error).count();
    format.print(&json!({ "findings": findings.iter().map(located).collect::<Vec<_>>() }), |_| {
        let mut fields = Fields::default();
        for finding in &findings {
            fields.field(
                if finding.error { "Error" } else { "Warning" },
                format!("{}: {}", source.position(finding.offset), finding.problem),
            );
            fields.field("  help", &finding.advice);
        }
        fields.field("Errors", errors).field("Warnings", findings.len() - errors);
        fields
    });
    if errors > 0 {
        Err(Failure::after_result("the policy has rules that cannot work"))
    } else {
        Ok(())
    }
}

fn object(given: &str) -> Result<Map<String, Value>> {
    let value = match given.trim_start().starts_with('{') {
        true => json::parse(given.as_bytes(), json::DEFAULT_MAX_DEPTH).map_err(Failure::usage)?,
        false => read_json(given.as_ref())?,
    };
    json::from_value(&value).map_err(Failure::usage)
}

impl ExplainArgs {
    async fn explain(self, gate: &Gate, config: &Offline) -> Result<Explanation> {
        let claims = self.token_claims.as_deref().map(object).transpose()?.unwrap_or_default();
        let requester =
            config.callers()?.find(&self.caller, &self.group, claims).map_err(Failure::usage)?;
        let at = self.at.unwrap_or(When::Exact(Timestamp::now())).in_zone(&config.time_zone()?);
        let (request, at) = (object(&self.data)?.into(), at.map_err(Failure::usage)?);
        let facts = self.facts.as_deref().map(object).transpose()?;
        gate.explain(&requester, request, facts, at).await.map_err(Failure::other)
    }
}
