//! The report, with a chart of each skill's outcomes over time.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use countersign_gate::approvals::require_reader;
use countersign_gate::evidence::report::{ActivityReport, OUTCOMES, STEPS, SkillReport, listed};
use serde::Deserialize;

use super::session::Visitor;
use super::{Frame, Site, render};
use countersign_gate::display::brief;

const PERIODS: [u16; 4] = [1, 7, 28, 84];

#[derive(Deserialize)]
pub struct Period {
    days: Option<u16>,
}

#[derive(Template)]
#[template(path = "report.html")]
struct ReportPage<'a> {
    frame: Frame<'a>,
    days: u16,
    report: ActivityReport,
}

/// One outcome's part of one step's bar, in a chart that is `STEPS` wide and `tallest` high.
struct Block {
    step: usize,
    top: u64,
    count: u64,
    outcome: &'static str,
}

fn tallest(skill: &SkillReport) -> u64 {
    skill.steps.iter().map(|it| it.values().sum()).max().unwrap_or(0).max(1)
}

fn blocks(skill: &SkillReport) -> Vec<Block> {
    let bar = |(step, counts): (usize, &std::collections::BTreeMap<String, u64>)| {
        let mut top = tallest(skill);
        OUTCOMES.map(|outcome| {
            let count = counts.get(outcome).copied().unwrap_or(0);
            top = top.saturating_sub(count);
            Block { step, top, count, outcome }
        })
    };
    skill.steps.iter().enumerate().flat_map(bar).filter(|it| it.count > 0).collect()
}

pub async fn page(
    State(site): State<Arc<Site>>,
    visitor: Visitor,
    Query(period): Query<Period>,
) -> Response {
    let days = period.days.unwrap_or(7).clamp(1, 366);
    let report = async {
        require_reader(&visitor.caller)?;
        Ok::<_, countersign_protocol::Error>(
            site.approvals
                .report_for(&visitor.caller, Duration::from_secs(u64::from(days) * 86_400))
                .await?,
        )
    };
    match report.await {
        Ok(report) => render(&ReportPage { frame: site.frame(Some(&visitor)), days, report }),
        Err(error) => site.problem_for(Some(&visitor), error),
    }
}
