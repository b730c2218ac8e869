//! `countersign report`. It reads the store, whether or not the gate is running.

use countersign_gate::evidence::report::{ActivityReport, listed};
use countersign_protocol::Timestamp;

use crate::config;
use crate::failure::{Failure, Result};
use crate::options::{ConfigFile, Since};
use crate::print::progress::ProgressBar;
use crate::print::{Fields, Format};

#[derive(clap::Args)]
pub struct Args {
    /// When the period starts, or how long it is
    #[arg(long, value_name = "TIME_OR_DURATION", default_value = "7d")]
    since: Since,
    /// When the period ends, such as 2026-01-31T00:00:00Z. By default, now
    #[arg(long, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Only this tenant's requests
    #[arg(long)]
    tenant: Option<String>,
    #[command(flatten)]
    config: ConfigFile,
}

pub async fn run(args: Args, format: Format) -> Result {
    let store = config::load_store(&args.config.path)?.attach().await?.storage.store;
    let until = args.until.unwrap_or_else(Timestamp::now);
    let (bar, since) = (ProgressBar::new("Reading"), args.since.before(until));
    let progress = |share| bar.show(share);
    let report =
        ActivityReport::read(&*store, args.tenant.as_deref(), since, until, &progress).await;
    drop(bar);
    format.print(&report.map_err(Failure::other)?, describe);
    Ok(())
}

fn describe(report: &ActivityReport) -> Fields {
    let mut fields = Fields::default();
    fields
        .field("Period", format!("{} to {}", report.since, report.until))
        .field("Refused for want of a right", report.authorization_refusals);
    for (id, skill) in &report.skills {
        fields
            .gap()
            .field("Skill", id)
            .field("  Tasks", listed(&skill.outcomes))
            .field("  Reasons", listed(&skill.reasons));
        fields.field("  Wait for approval", &skill.approval_wait).field("  Work", &skill.work);
        fields
            .field("  Cost", skill.cost)
            .field("  Retries", skill.retries)
            .field("  Duplicates", skill.duplicates);
        fields
            .field("  People's votes", listed(&skill.people))
            .field("  Supervisors' votes", listed(&skill.supervisors));
        if skill.grant_uses > 0 {
            fields.field("  Calls under a grant", skill.grant_uses);
        }
        if skill.agreed + skill.disagreed > 0 {
            fields.field(
                "  People agreed with a supervisor",
                format!("on {} of {} plans", skill.agreed, skill.agreed + skill.disagreed),
            );
        }
        for (name, rule) in &skill.rules {
            fields.field("  Rule", format!("{name}: {rule}"));
        }
    }
    fields
}
