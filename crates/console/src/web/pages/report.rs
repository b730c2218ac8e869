//! The report, with a chart of each skill's outcomes over time.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Response;
use countersign_gate::approvals::require_reader;
use countersign_gate::display::brief;
use countersign_gate::evidence::report::{ActivityReport, OUTCOMES, STEPS, SkillReport, listed};
use countersign_protocol::Error;
use serde::Deserialize;

use crate::web::console::Console;
use crate::web::html::{Layout, render};
use crate::web::user::User;

const PERIODS: [u16; 4] = [1, 7, 28, 84];

#[derive(Deserialize)]
pub struct PeriodQuery {
    days: Option<u16>,
}

#[derive(Template)]
#[template(path = "report.html")]
struct ReportPage<'a> {
    layout: Layout<'a>,
    days: u16,
    report: ActivityReport,
}

/// The part of one step's stacked bar that stands for one outcome. The chart is `STEPS` units wide
/// and `tallest` units high.
struct Segment {
    step: usize,
    top: u64,
    count: u64,
    outcome: &'static str,
}

fn tallest(skill: &SkillReport) -> u64 {
    skill.steps.iter().map(|counts| counts.values().sum()).max().unwrap_or(0).max(1)
}

fn segments(skill: &SkillReport) -> Vec<Segment> {
    let bar = |(step, counts): (usize, &BTreeMap<String, u64>)| {
        let mut top = tallest(skill);
        OUTCOMES.map(|outcome| {
            let count = counts.get(outcome).copied().unwrap_or(0);
            top = top.saturating_sub(count);
            Segment { step, top, count, outcome }
        })
    };
    skill.steps.iter().enumerate().flat_map(bar).filter(|segment| segment.count > 0).collect()
}

pub async fn page(
    State(console): State<Arc<Console>>,
    user: User,
    Query(period): Query<PeriodQuery>,
) -> Response {
    let days = period.days.unwrap_or(7).clamp(1, 366);
    let report = async {
        require_reader(&user.caller)?;
        let length = Duration::from_secs(u64::from(days) * 86_400);
        Ok::<_, Error>(console.approvals.report_for(&user.caller, length).await?)
    };
    match report.await {
        Ok(report) => render(&ReportPage { layout: console.layout(Some(&user)), days, report }),
        Err(error) => console.error_page_for(Some(&user), error),
    }
}
