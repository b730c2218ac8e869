//! Listing a server's tools, and knowing when the last list will still do.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use countersign_protocol::json;
use serde_json::{Value, json};

use super::connection::Connection;
use super::incoming::Answer;
use crate::output::parse;
use crate::{Freshness, RpcError, Tool, ToolList};

/// For how long a list is [`Freshness::Recent`].
const RECENT: Duration = Duration::from_secs(60);
/// A server that says it announces its changes may still fail to.
const LONGEST_TRUST: Duration = Duration::from_secs(600);
const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Listing {
    pub tools: Arc<ToolList>,
    /// The tools that are left out, each with why.
    left_out: Arc<BTreeSet<(String, String)>>,
    /// When the listing began, and the server's `tools_epoch` then.
    began: Instant,
    epoch: u64,
}

impl Listing {
    /// Whether it will do for someone who asked at `asked_at`.
    pub fn is_fresh(&self, connection: &Connection, wanted: Freshness, asked_at: Instant) -> bool {
        let life = match wanted {
            _ if connection.hears_of_tools.load(SeqCst) => LONGEST_TRUST,
            Freshness::Current => Duration::ZERO,
            _ => RECENT,
        };
        self.epoch == connection.peer.shared.tools_epoch.load(SeqCst)
            && asked_at <= self.began + life
    }

    /// Reads every page. The error is not redacted.
    pub async fn fetch(connection: &Connection, last: Option<Self>) -> Result<Self, String> {
        let shared = &connection.peer.shared;
        let (began, epoch) = (Instant::now(), shared.tools_epoch.load(SeqCst));
        let (mut tools, mut left_out) = (ToolList::default(), BTreeSet::new());
        let (mut params, mut cursors) = (json!({}), HashSet::new());
        loop {
            let page = read_page(connection, params).await?;
            for definition in page["tools"].as_array().into_iter().flatten() {
                match read_tool(definition) {
                    Ok(tool) => tools.extend([tool]),
                    Err(why) => _ = left_out.insert((definition["name"].to_string(), why)),
                }
            }
            if tools.len() + left_out.len() > MAX_TOOLS || cursors.len() >= MAX_PAGES {
                return Err(format!("it lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages"));
            }
            // Some servers end with an empty cursor, and some give the same one for ever.
            let cursor = &page["nextCursor"];
            if cursor.is_null() || cursor == "" || !cursors.insert(cursor.to_string()) {
                break;
            }
            params = json!({ "cursor": cursor });
        }
        let known = last.as_ref().map(|last| last.left_out.clone()).unwrap_or_default();
        for (tool, why) in left_out.difference(&known) {
            let [tool, why] = [tool, why].map(|text| shared.info.redactor.redact(text));
            tracing::warn!(server = shared.info.name, ?tool, ?why, "a tool is left out");
        }
        let unchanged = last.map(|last| last.tools).filter(|last| **last == tools);
        let tools = unchanged.unwrap_or_else(|| tools.into());
        Ok(Self { tools, left_out: left_out.into(), began, epoch })
    }
}

async fn read_page(connection: &Connection, params: Value) -> Result<Value, String> {
    let has_tools = connection.greeting.capabilities.get("tools").is_some();
    let answer = connection.request("tools/list", params).await;
    let page = match answer.map_err(|lost| lost.describe(connection.peer.shared.timeout))? {
        Answer::Result(page) => parse(&page),
        Answer::Error(error) if error.code == RpcError::NO_METHOD && !has_tools => Some(json!({})),
        Answer::Error(error) => return Err(error.message),
        Answer::Unreadable => None,
    };
    page.ok_or_else(|| "its list of tools is too large, or is not JSON".into())
}

fn read_tool(definition: &Value) -> Result<Tool, String> {
    let tool: Tool = json::from_value(definition).map_err(|error| error.to_string())?;
    if !tool.input_schema.is_object() {
        return Err("its `inputSchema` is not an object".into());
    }
    json::check_value_depth(definition, json::DEFAULT_MAX_DEPTH - 8)
        .map_err(|error| error.to_string())?;
    Ok(tool)
}
