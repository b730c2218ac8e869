//! Listing a server's tools, and knowing when the last list will still do.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use countersign_protocol::json::{self, Size};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::connection::Connection;
use super::incoming::RpcAnswer;
use crate::output::parse;
use crate::{Freshness, RpcError, Tool, ToolList};

/// For how long a list is [`Freshness::Recent`].
const RECENT: Duration = Duration::from_secs(60);
/// A server that says it announces its changes may still fail to.
const LONGEST_TRUST: Duration = Duration::from_secs(600);
const MAX_PAGES: usize = 1000;
const MAX_TOOLS: usize = 10_000;
/// The most JSON values in all of a server's tools.
const MAX_VALUES: usize = 1_000_000;

/// Each tool is parsed by itself, so that one that cannot be does not take the others with it.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Option<Vec<Box<RawValue>>>,
    next_cursor: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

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
        let (mut params, mut cursors, mut values) = (json!({}), HashSet::new(), 0);
        loop {
            let page = read_page(connection, params, &mut values).await?;
            for definition in page.tools.iter().flatten() {
                match read_tool(definition) {
                    Ok(tool) => tools.extend([tool]),
                    Err(why) => {
                        let named = serde_json::from_str::<Named>(definition.get());
                        left_out.insert((named.map(|named| named.name).unwrap_or_default(), why));
                    }
                }
            }
            if tools.len() + left_out.len() > MAX_TOOLS || cursors.len() >= MAX_PAGES {
                return Err(format!("it lists more than {MAX_TOOLS} tools or {MAX_PAGES} pages"));
            }
            // Some servers end with an empty cursor, and some give the same one for ever.
            let cursor = page.next_cursor.as_deref().and_then(parse).unwrap_or_default();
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

/// `values` counts the JSON values of all pages so far.
async fn read_page(
    connection: &Connection,
    params: Value,
    values: &mut usize,
) -> Result<Page, String> {
    let has_tools = connection.greeting.capabilities.get("tools").is_some();
    let answer = connection.request("tools/list", params).await;
    let page = match answer.map_err(|lost| lost.describe(connection.peer.shared.info.timeout))? {
        RpcAnswer::Result(page) => {
            *values += Size::of(page.get().as_bytes()).values;
            (*values <= MAX_VALUES).then(|| serde_json::from_str(page.get()).ok()).flatten()
        }
        RpcAnswer::Error(error) if error.code == RpcError::NO_METHOD && !has_tools => {
            Some(Page::default())
        }
        RpcAnswer::Error(error) => return Err(error.message),
        RpcAnswer::Unreadable => None,
    };
    page.ok_or_else(|| "its list of tools is too large, or is not JSON".into())
}

fn read_tool(definition: &RawValue) -> Result<Tool, String> {
    let tool = json::parse::<Tool>(definition.get().as_bytes(), json::DEFAULT_MAX_DEPTH - 8);
    let tool = tool.map_err(|error| error.to_string())?;
    if !tool.input_schema.is_object() {
        return Err("its `inputSchema` is not an object".into());
    }
    Ok(tool)
}
