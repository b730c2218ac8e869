//! What the deploy skills need of a platform.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::choice::{Health, Release};
use super::listings::Logs;
use super::listings::Service;
use super::planned::PlannedChange;
use crate::action::AnyBackend;
use crate::model::Plan;
use crate::model::TargetNames;
use crate::model::{Ending, Reason};
use crate::settings::PlatformAction;
use countersign_backend::{CallError, Output};

#[async_trait]
pub(super) trait Platform: Send + Sync {
    /// The tools that an action needs. A read's plan calls the first.
    fn tools(&self, action: PlatformAction) -> &'static [&'static str];

    /// Empty where the platform has none.
    fn namespace(&self) -> &str {
        ""
    }

    /// How long a change has to become live, unless its skill says.
    fn ready_timeout(&self) -> Duration;

    /// The schemas of the members of an action's input that only this platform has.
    fn more_input(&self, action: PlatformAction) -> Value;

    /// The schemas of the facts of a change that only this platform has.
    fn more_facts(&self) -> Value {
        json!({})
    }

    /// See [`Action::target_argument`](crate::action::Action::target_argument).
    fn target_argument(&self) -> Option<&'static str> {
        None
    }

    async fn target_names(
        &self,
        _backend: &AnyBackend,
        _service: &str,
    ) -> Result<Option<TargetNames>, CallError> {
        Ok(None)
    }

    /// Masks what only approvers should see in a change's plan.
    fn hide(&self, _plan: &mut Plan) {}

    /// As much of the call's error as the requester may see.
    fn publishable_error(&self, error: String) -> String {
        error
    }

    /// Makes a read that needs the credential, and names no service.
    async fn try_reading(&self, backend: &AnyBackend) -> Result<(), CallError>;

    /// The arguments of the read with which a status begins.
    fn look(&self, service: &str) -> Value;

    /// Goes on from the answer to that read.
    async fn survey_from(
        &self,
        backend: &AnyBackend,
        seen: Output,
    ) -> Result<ServiceState, CallError>;

    /// Reads all that a change is planned from, and adds to `facts` each as soon as it is known.
    async fn survey(
        &self,
        backend: &AnyBackend,
        service: &str,
        facts: &mut Map<String, Value>,
    ) -> Result<ServiceState, CallError>;

    /// The release that the input asks for, and the call that makes it.
    fn release(
        &self,
        survey: &ServiceState,
        input: &Value,
    ) -> Result<(Release, PlatformCall), Ending>;

    /// `to` is one of the survey's releases.
    fn roll_back(&self, survey: &ServiceState, to: &Release) -> PlatformCall;

    fn restart(&self, survey: &ServiceState) -> PlatformCall;

    fn scale(&self, survey: &ServiceState, replicas: u64) -> PlatformCall;

    /// The part of a plan's state whose change makes it stale.
    fn precondition(&self, state: Value) -> Value {
        state
    }

    /// Whether the plan's precondition still holds.
    async fn is_unchanged(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
    ) -> Result<bool, CallError>;

    /// The job that carries the plan out, from the call's answer or else by reading.
    async fn find_job(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        answer: Option<&Output>,
    ) -> Result<Option<Job>, CallError>;

    async fn progress(
        &self,
        backend: &AnyBackend,
        planned: &PlannedChange<'_>,
        job: &Job,
    ) -> Result<Progress, CallError>;

    /// The arguments of the call that reads the last `lines` lines.
    fn ask_for_logs(&self, input: &Value, lines: usize) -> Value;

    fn read_logs(&self, answer: &Value) -> Logs;

    /// The arguments of the call that lists the services.
    fn ask_for_services(&self) -> Value;

    fn read_services(&self, answer: &Output) -> Option<Vec<Service>>;
}

pub(super) struct ServiceState {
    /// The service's name, where it was asked for by an id.
    pub name: Option<String>,
    pub current: Release,
    pub condition: (Condition, String),
    /// A release on its way out, where the platform does not yet count it as the current one.
    pub incoming: Option<Release>,
    /// How many instances the service should have.
    pub replicas: u64,
    /// The platform's own record of the service.
    pub source: Value,
    /// The platform's own records of the service's releases, newest first.
    pub records: Vec<Value>,
    /// Newest first.
    pub earlier: Vec<(Release, Health)>,
    /// Those that never became live, where `earlier` leaves them out.
    pub failed: Vec<Release>,
    /// The revisions that a rollback is already on its way to.
    pub under_way: Vec<String>,
}

/// The call that makes a change.
pub(super) struct PlatformCall {
    pub tool: &'static str,
    pub arguments: Value,
    /// What the platform must still be like when the call is made.
    pub state: Value,
    /// What the approvers should know.
    pub warnings: Vec<String>,
    /// Those of [`Platform::more_facts`] that depend on the call.
    pub facts: Map<String, Value>,
}

/// The platform's work on a change.
pub(super) struct Job {
    pub id: String,
    /// The identity of the release that the call made, where the platform rewrote the planned one.
    pub rewritten: Option<String>,
}

/// How the current release stands, by the platform's own checks.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Condition {
    Healthy,
    Deploying,
    Unhealthy,
}

#[derive(Debug, PartialEq)]
pub(super) enum Progress {
    Queued,
    Rolling(String),
    /// With the platform's name for the release.
    Live(String),
    Ended(Reason, String),
}
