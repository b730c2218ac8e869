//! Slack messages, in Block Kit. Text from other parties goes only in `plain_text`, where Slack
//! reads nothing as a mention.

use countersign_gate::approvals::{RequestDetails, TaskView};
use countersign_gate::display::brief::{ExactCall, change, clock, exact_call, pretty, time_left};
use countersign_gate::display::diff::{self, Diff};
use countersign_gate::display::visible;
use serde_json::{Value, json};

use crate::follow::waiting_request;

const MAX_BLOCKS: usize = 50;
const MAX_TEXT_CHARS: usize = 3000;
/// For all the blocks as JSON. Slack refuses a message from about this size.
const MAX_MESSAGE_CHARS: usize = 12_000;
/// The length of a shortened text. It fits even if every character grows to two six-character
/// escapes.
const SHORT_CHARS: usize = 240;

fn escape(text: &str) -> String {
    visible::escape(text, &['\n']).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "text": escape(text), "emoji": false })
}

fn section(text: &str) -> Value {
    json!({ "type": "section", "text": plain(text) })
}

fn fits(text: &str) -> bool {
    escape(text).encode_utf16().count() <= MAX_TEXT_CHARS
}

/// Cuts a text that does not fit. Use it only for text that no decision rests on.
fn shortened(text: &str) -> String {
    if fits(text) { text.into() } else { text.chars().take(SHORT_CHARS).chain(['…']).collect() }
}

/// A whole message. `alert` must hold only the gate's own words, because Slack reads it as markup
/// and shows it in notifications.
fn message(alert: &str, blocks: Vec<Value>) -> Value {
    json!({ "text": escape(alert), "blocks": blocks, "unfurl_links": false })
}

fn link_button(link: &str) -> Value {
    json!({
        "type": "button",
        "action_id": "open",
        "text": plain("Open in the console"),
        "url": link,
    })
}

fn vote_button(request: &RequestDetails, action: &str, label: &str, style: &str) -> Value {
    json!({
        "type": "button",
        "action_id": action,
        "text": plain(label),
        "style": style,
        "value": format!("{} {}", request.summary.task_id, request.summary.digest),
        "confirm": {
            "title": plain(&format!("{label} this plan?")),
            "text": plain("A decision cannot be taken back."),
            "confirm": plain(label),
            "deny": plain("Go back"),
            "style": style,
        },
    })
}

fn changes(diffs: &[Diff]) -> Option<String> {
    (!diffs.is_empty()).then(|| format!("What changes:\n{}", diff::as_text(diffs)))
}

/// Everything that an approver must see of a plan. Each text from the requester is kept to one
/// line, or indented as JSON, so that it cannot pass for a line that the gate wrote.
fn plan_texts(RequestDetails { plan, claims, holds, diffs, .. }: &RequestDetails) -> Vec<String> {
    let mut texts = vec![visible::line(&plan.summary)];
    texts.extend(changes(diffs));
    texts.extend(change(plan).map(|(from, to)| {
        visible::line(&format!(
            "From {} ({}) → to {} ({})",
            from.revision, from.image, to.revision, to.image
        ))
    }));
    texts
        .extend(plan.warnings.iter().map(|warning| format!("Warning: {}", visible::line(warning))));
    texts.extend(holds.iter().map(|hold| format!("Guard: {}", visible::line(&hold.why))));
    if plan.shadow {
        texts.push("Shadow mode: the gate will not make this call.".into());
    }
    let ExactCall { title, details } = exact_call(plan);
    texts.push(format!("The exact call: {}\n{details}", visible::line(&title)));
    if !plan.facts.is_empty() {
        texts.push(format!("Facts, read by the gate:\n{}", pretty(&plan.facts)));
    }
    if *claims != Default::default() {
        texts.push(format!("The requester's claims, not checked:\n{}", pretty(claims)));
    }
    texts
}

pub fn request(view: &TaskView, request: &RequestDetails, link: &str) -> Value {
    let summary = &request.summary;
    let is_waiting = waiting_request(view).is_some();
    let (headline, status) = if is_waiting {
        (
            format!("{} waits for approval", summary.skill),
            format!("Still needs {}, until {}", summary.needs(), clock(&summary.expires_at)),
        )
    } else {
        (
            format!("{}: {}", summary.skill, view.standing.to_string().to_lowercase()),
            view.status.clone(),
        )
    };
    let votes = request.votes.iter().map(ToString::to_string);
    let lines = [format!("Asked by {}", summary.person)].into_iter().chain(votes).chain([status]);
    let progress = lines.map(|line| visible::line(&line)).collect::<Vec<_>>().join("\n");

    let (texts, progress) = (plan_texts(request), shortened(progress.trim_end()));
    let lay_out = |mut texts: Vec<String>, is_whole: bool| {
        if !is_whole {
            texts.push(
                "This plan is too long to show here. Read and approve it in the console.".into(),
            );
        } else if view.is_abridged {
            texts
                .push("Some of this plan is private. Read it, and approve, in the console.".into());
        }
        if request.denial.is_some() {
            texts.push("The policy does not allow this now, so approving it would end it.".into());
        }
        let mut buttons = Vec::new();
        if is_waiting && is_whole && !view.is_abridged && request.denial.is_none() {
            buttons.push(vote_button(request, "approve", "Approve", "primary"));
        }
        if is_waiting {
            buttons.push(vote_button(request, "deny", "Deny", "danger"));
        }
        buttons.push(link_button(link));

        let mut blocks = vec![json!({ "type": "header", "text": plain(&headline) })];
        blocks.extend(texts.iter().chain([&progress]).map(|text| section(text)));
        blocks.push(json!({ "type": "actions", "elements": buttons }));
        let is_taken = blocks.len() <= MAX_BLOCKS
            && texts.iter().all(|text| fits(text))
            && json!(blocks).to_string().encode_utf16().count() <= MAX_MESSAGE_CHARS;
        (message(&headline, blocks), is_taken)
    };
    let lead = || shortened(&texts[0]);
    let with_diff = [lead()].into_iter().chain(changes(&request.diffs)).collect();
    let fuller = [(texts.clone(), true), (with_diff, false), (vec![lead()], false)];
    let mut fuller = fuller.into_iter().map(|(texts, is_whole)| lay_out(texts, is_whole));
    fuller.find(|(_, is_taken)| *is_taken).unwrap_or_else(|| lay_out(Vec::new(), false)).0
}

pub fn replaced(link: &str) -> Value {
    let text = "A newer plan has replaced this one.";
    message(
        text,
        vec![section(text), json!({ "type": "actions", "elements": [link_button(link)] })],
    )
}

pub fn reminder(request: &RequestDetails) -> Value {
    let summary = &request.summary;
    let headline = format!(
        "{} still waits for {}: {}",
        summary.skill,
        summary.needs(),
        time_left(&summary.expires_at)
    );
    notice(&headline, &summary.summary)
}

pub fn notice(headline: &str, detail: &str) -> Value {
    message(headline, vec![section(&shortened(&visible::line(&format!("{headline}. {detail}"))))])
}
