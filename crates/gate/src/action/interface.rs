//! The trait that every kind of action implements.

use async_trait::async_trait;
use countersign_backend::{Backend, CallError};
use countersign_protocol::Timestamp;
use serde_json::{Map, Value};

use crate::model::{Ending, Plan, Reason, TargetNames};
use crate::rules::Approved;

/// A backend of any kind. Its calls take the rules' [`Approved`], and nothing else.
pub(crate) type AnyBackend = dyn Backend<Approved>;

/// What the card says of a skill.
pub(crate) struct Offer {
    pub description: String,
    pub input_schema: Value,
    pub result_schema: Option<Value>,
    /// What a policy can read as `context.facts`.
    pub facts_schema: Value,
}

/// A call that the tool has answered.
pub(crate) struct Answered<'a> {
    pub plan: &'a Plan,
    /// The tool's result; or a marker, if the answer was lost and a read has shown the effect.
    pub answer: Value,
    /// When its first intent was committed.
    pub called_at: Timestamp,
}

/// Tells the requester how the wait for an effect is going.
#[async_trait]
pub(crate) trait Reporter: Sync {
    async fn report(&self, news: String);
}

/// How one kind of request becomes a plan, and when its call counts as done.
///
/// An action can read through its backend. It cannot make the call, since it has no [`Approved`].
#[async_trait]
pub(crate) trait Action: Send + Sync {
    fn offer(&self) -> &Offer;

    /// Whether the gate's own code shows that it changes nothing. A tool's hints never do.
    fn only_reads(&self) -> bool {
        false
    }

    /// Shows that the credential works, where that can be done with no request to go by.
    async fn try_reading(&self, _backend: &AnyBackend) -> Result<(), CallError> {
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
    fn target_argument(&self) -> Option<&'static str> {
        None
    }

    /// Reads both spellings of a target. Unset where targets have only one.
    async fn target_names(
        &self,
        _backend: &AnyBackend,
        _target: &str,
    ) -> Result<Option<TargetNames>, Ending> {
        Ok(None)
    }

    /// The facts that come from the config, and so need no read.
    fn known_facts(&self) -> Map<String, Value> {
        Map::new()
    }

    /// Fills in the plan's summary, warnings, facts, tool and arguments. If it fails, it leaves in
    /// the plan the facts that it has read, from which the policy tells who may hear of the failure.
    async fn plan(
        &self,
        backend: &AnyBackend,
        plan: &mut Plan,
        abandoned: &[String],
    ) -> Result<(), Ending>;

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
    async fn recheck(&self, _backend: &AnyBackend, _plan: &Plan) -> Result<(), Ending> {
        Ok(())
    }

    fn can_reconcile(&self) -> bool {
        false
    }

    /// Looks for the effect of a call whose answer was lost, and returns what stands in for it.
    async fn reconcile(&self, _backend: &AnyBackend, _plan: &Plan) -> Option<Value> {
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
        backend: &AnyBackend,
        answered: Answered<'_>,
        reporter: &dyn Reporter,
    ) -> Result<Value, Ending>;

    /// Says what an error from the tool means.
    async fn explain_error(&self, _backend: &AnyBackend, _plan: &Plan, error: String) -> Ending {
        tool_error(&error)
    }

    /// The release that the plan rolls back from.
    fn abandons(&self, _plan: &Plan) -> Option<String> {
        None
    }
}

pub(crate) fn tool_error(error: &str) -> Ending {
    Ending::after_call(Reason::ToolError, format!("The tool reported an error: {error}"))
}
