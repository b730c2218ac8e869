//! The kinds of action that a skill can be: any MCP tool, or a deploy skill on a known platform.

pub(crate) mod deploy;
pub(crate) mod schema;
pub(crate) mod tool;

use async_trait::async_trait;
use countersign_engine::Turn;
use countersign_engine::store::Store;
use countersign_protocol::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

use crate::Plan;
use crate::ending::{Ending, Reason};
use crate::mcp::{CallError, Mcp, Tool};
use crate::settings::{Mistake, Skill, suggest};
use crate::target::History;

/// What the card says of a skill.
pub(crate) struct Offer {
    pub description: String,
    pub input_schema: Value,
    pub result_schema: Option<Value>,
    /// What a policy can read as `context.facts`.
    pub facts_schema: Value,
}

/// The two spellings of one target, as its platform gives them. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Spellings {
    /// Locks and guards go by this, since it outlasts a change of name.
    pub id: String,
    pub name: String,
}

/// An action plans and reads. It cannot make the call: that takes an `Approved`.
#[async_trait]
pub(crate) trait Action: Send + Sync {
    fn offer(&self) -> &Offer;

    /// Whether the gate's own code shows that it changes nothing. A tool's hints never do.
    fn only_reads(&self) -> bool {
        false
    }

    /// Shows that the credential works, where that can be done with no request to go by.
    async fn try_reading(&self, _mcp: &Mcp) -> Result<(), CallError> {
        Ok(())
    }

    /// Checks what the input schema cannot say.
    fn check_input(&self, _input: &Value) -> Result<(), String> {
        Ok(())
    }

    fn target(&self, input: &Value) -> Option<String>;

    /// Tells apart targets of one name on one server.
    fn namespace(&self) -> &str {
        ""
    }

    /// The member of the input that names the target, where a target has two spellings.
    fn spelled_in(&self) -> Option<&'static str> {
        None
    }

    /// Reads both spellings of a target. Unset where targets have only one.
    async fn spellings(&self, _mcp: &Mcp, _target: &str) -> Result<Option<Spellings>, Ending> {
        Ok(None)
    }

    /// The facts that come from the config, and so need no read.
    fn known_facts(&self) -> Map<String, Value> {
        Map::new()
    }

    /// Fills in the plan's summary, warnings, facts, tool and arguments. If it fails, it leaves in
    /// the plan the facts that it has read, from which the policy tells who may hear of the failure.
    async fn plan(&self, mcp: &Mcp, plan: &mut Plan, history: &History) -> Result<(), Ending>;

    /// Masks what the gate copied from the platform and only approvers should see.
    fn hide_from_requester(&self, _plan: &mut Plan) {}

    /// Whether the operator has marked a fact as one that approvers must see and others must not.
    fn has_private_facts(&self) -> bool {
        false
    }

    /// The facts whose change makes the plan stale.
    fn preconditions(&self, _plan: &Plan) -> Value {
        Value::Null
    }

    /// Reads the facts that are preconditions again.
    async fn recheck(&self, _mcp: &Mcp, _plan: &Plan) -> Result<(), Ending> {
        Ok(())
    }

    fn can_reconcile(&self) -> bool {
        false
    }

    /// Looks for the effect of a call whose answer was lost, and returns what stands in for it.
    async fn reconcile(&self, _mcp: &Mcp, _plan: &Plan) -> Option<Value> {
        None
    }

    /// Whether [`follow`](Self::follow) waits for a rollout. Other changes wait for that too,
    /// unless they overtake it.
    fn rolls_out(&self) -> bool {
        false
    }

    /// Whether the call is made without waiting for an earlier change's rollout.
    fn overtakes(&self) -> bool {
        false
    }

    /// Waits for the call's effect, and returns the task's result.
    async fn follow(
        &self,
        mcp: &Mcp,
        plan: &Plan,
        answer: Value,
        called_at: Timestamp,
        turn: &Turn,
    ) -> Result<Value, Ending>;

    /// Says what an error from the tool means.
    async fn explain_error(&self, _mcp: &Mcp, _plan: &Plan, error: String) -> Ending {
        tool_error(&error)
    }

    /// The release that the plan rolls back from.
    fn abandons(&self, _plan: &Plan) -> Option<String> {
        None
    }
}

fn tool_error(error: &str) -> Ending {
    Ending::after_call(Reason::ToolError, format!("The tool reported an error: {error}"))
}

pub(crate) async fn prepare(
    id: &str,
    all: &BTreeMap<String, Skill>,
    mcp: &Mcp,
    store: &dyn Store,
) -> Result<Box<dyn Action>, Mistake> {
    let (here, skill) = (["skills", id], &all[id]);
    let for_tools = [
        ("tool", skill.tool.is_some()),
        ("fixed", !skill.fixed.is_empty()),
        ("describe", !skill.describe.is_empty()),
        ("target", skill.target.is_some()),
        ("facts", !skill.facts.is_empty()),
        ("reconcile", skill.reconcile.is_some()),
        ("secret_arguments", !skill.secret_arguments.is_empty()),
        ("secret_results", !skill.secret_results.is_empty()),
        ("idempotent", skill.idempotent),
    ];
    let for_platforms = [
        ("action", skill.action.is_some()),
        ("namespace", skill.namespace.is_some()),
        ("ready_timeout", skill.ready_timeout.is_some()),
    ];
    let (foreign, kind) = if skill.platform.is_some() {
        (&for_tools[..], "platform")
    } else {
        (&for_platforms[..], "tool")
    };
    if let Some((key, _)) = foreign.iter().find(|(_, set)| *set) {
        return Err(Mistake::new(
            &[key],
            format!("`{key}` does not apply to a skill that names a {kind}"),
            "remove it",
        )
        .under(&here));
    }
    let action: Result<Box<dyn Action>, Mistake> = match (&skill.tool, skill.platform) {
        (_, Some(platform)) => deploy::prepare(id, skill, platform, mcp.catalog(store).await?),
        (Some(tool), None) => {
            let gated = all.values().filter(|it| it.mcp == skill.mcp && !it.read_only);
            let gated: Vec<_> = gated.filter_map(|it| it.tool.as_deref()).collect();
            tool::prepare(tool, skill, &gated, mcp.catalog(store).await?)
        }
        (None, None) => Err(Mistake::new(
            &[],
            "the skill names no tool",
            "set `tool`, or `platform` for a deploy skill",
        )),
    };
    action.map_err(|mistake| mistake.under(&here))
}

fn find_tool<'a>(catalog: &'a [Tool], name: &str, path: &[&str]) -> Result<&'a Tool, Mistake> {
    catalog.iter().find(|tool| tool.name == name).ok_or_else(|| {
        Mistake::new(
            path,
            format!("the MCP server has no tool {name:?}"),
            suggest(name, catalog.iter().map(|tool| &tool.name)),
        )
    })
}
