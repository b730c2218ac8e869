//! Messages in Block Kit. Other parties' words go only in `plain_text`, where nothing is a mention.

use countersign_gate::approvals::{RequestDetails, TaskView};
use countersign_gate::display::visible;
use serde_json::{Value, json};

use crate::waiting;
use countersign_gate::display::brief::{change, clock, pretty, time_left};

const MAX_BLOCKS: usize = 50;
const MAX_TEXT_CHARS: usize = 3000;
/// Leaves room for every character to grow to a six-character escape, or two.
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

/// For text that no decision rests on.
fn shortened(text: &str) -> String {
    if fits(text) { text.into() } else { text.chars().take(SHORT_CHARS).chain(['…']).collect() }
}

/// Slack reads `text` as markup, and shows it in alerts, so it holds only the gate's own words.
fn message(alert: &str, blocks: Vec<Value>) -> Value {
    json!({ "text": escape(alert), "blocks": blocks, "unfurl_links": false })
}

fn link_button(link: &str) -> Value {
    json!({ "type": "button", "action_id": "open", "text": plain("Open in the console"), "url": link })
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

/// All that an approver must see. Each of the requester's texts is on one line, or indented as
/// JSON is, so that it cannot pass for a line of the gate's.
fn plan_texts(RequestDetails { plan, claims, holds, .. }: &RequestDetails) -> Vec<String> {
    let mut texts = vec![visible::line(&plan.summary)];
    texts.extend(change(plan).map(|(from, to)| {
        visible::line(&format!(
            "From {} ({}) → to {} ({})",
            from.revision, from.image, to.revision, to.image
        ))
    }));
    texts.extend(plan.warnings.iter().map(|it| format!("Warning: {}", visible::line(it))));
    texts.extend(holds.iter().map(|it| format!("Guard: {}", visible::line(&it.why))));
    texts.extend(plan.shadow.then(|| "Shadow mode: the gate will not make this call.".into()));
    texts.push(format!(
        "The exact call: {} on {}\n{}",
        plan.tool,
        plan.server,
        pretty(&plan.arguments)
    ));
    texts.extend(
        (!plan.facts.is_empty())
            .then(|| format!("Facts, read by the gate:\n{}", pretty(&plan.facts))),
    );
    texts.extend(
        (*claims != Default::default())
            .then(|| format!("The requester's claims, not checked:\n{}", pretty(claims))),
    );
    texts
}

pub fn request(story: &TaskView, request: &RequestDetails, link: &str) -> Value {
    let (brief, is_waiting) = (&request.summary, waiting(story).is_some());
    let (headline, status) = if is_waiting {
        (
            format!("{} waits for approval", brief.skill),
            format!("Still needs {}, until {}", brief.needs(), clock(&brief.expires_at)),
        )
    } else {
        (format!("{}: {}", brief.skill, story.state), story.status.clone())
    };
    let votes = request.votes.iter().map(ToString::to_string);
    let lines = [format!("Asked by {}", brief.person)].into_iter().chain(votes).chain([status]);
    let standing = lines.map(|it| visible::line(&it)).collect::<Vec<_>>().join("\n");

    let mut texts = plan_texts(request);
    let is_whole = texts.len() + 4 <= MAX_BLOCKS && texts.iter().all(|it| fits(it));
    if !is_whole {
        texts = vec![
            shortened(&texts[0]),
            "This plan is too long to show here. Read and approve it in the console.".into(),
        ];
    }
    if is_whole && story.is_abridged {
        texts.push("Some facts are private. Read them, and approve, in the console.".into());
    }
    let mut buttons = Vec::new();
    buttons.extend(
        (is_waiting && is_whole && !story.is_abridged)
            .then(|| vote_button(request, "approve", "Approve", "primary")),
    );
    buttons.extend(is_waiting.then(|| vote_button(request, "deny", "Deny", "danger")));
    buttons.push(link_button(link));

    let mut blocks = vec![json!({ "type": "header", "text": plain(&headline) })];
    blocks.extend(texts.iter().map(|it| section(it)));
    blocks.extend([
        section(&shortened(standing.trim_end())),
        json!({ "type": "actions", "elements": buttons }),
    ]);
    message(&headline, blocks)
}

pub fn replaced(link: &str) -> Value {
    let text = "A newer plan has replaced this one.";
    message(
        text,
        vec![section(text), json!({ "type": "actions", "elements": [link_button(link)] })],
    )
}

pub fn reminder(request: &RequestDetails) -> Value {
    let brief = &request.summary;
    let headline = format!(
        "{} still waits for {}: {}",
        brief.skill,
        brief.needs(),
        time_left(&brief.expires_at)
    );
    notice(&headline, &brief.summary)
}

pub fn notice(headline: &str, detail: &str) -> Value {
    message(headline, vec![section(&shortened(&visible::line(&format!("{headline}. {detail}"))))])
}
