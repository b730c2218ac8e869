//! A seeded property of the running gate: in any order of votes, cancels, restarts and changes of
//! policy, a call is made only with a full quorum on its own plan. The gate's `rules::tests` check
//! the counting itself on many more sequences.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use countersign_client::Client;
use countersign_protocol::{Message, Task, TaskState};
use futures_util::future::join_all;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{Gate, NO_RATE_LIMIT, Tools, eventually, needing};

const STEPS: usize = 80;
/// The requester, `lead`, is an approver too.
const VOTERS: [&str; 5] = ["oncall", "backup", "clerk", "lead", "stranger"];
/// Each policy's seats, and the sets of approvers that fill them.
const POLICIES: [(&str, &[&[&str]]); 3] = [
    ("sre", &[&["oncall"], &["backup"]]),
    ("2 of sre", &[&["oncall", "backup"]]),
    ("sre and clerks", &[&["oncall", "clerk"], &["backup", "clerk"]]),
];

#[derive(Clone, Debug)]
enum Step {
    /// The voters approve at the same time: the newest plan or, if `stale`, the one before it.
    Approve {
        voters: Vec<usize>,
        stale: bool,
    },
    Deny(usize),
    Return(usize),
    Cancel,
    Expire,
    Policy(usize),
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    let voter = || 0..VOTERS.len();
    let approve = (prop::collection::vec(voter(), 1..3), prop::bool::weighted(0.25))
        .prop_map(|(voters, stale)| Step::Approve { voters, stale });
    prop_oneof![
        16 => approve,
        1 => voter().prop_map(Step::Deny),
        5 => voter().prop_map(Step::Return),
        1 => Just(Step::Cancel),
        1 => Just(Step::Expire),
        2 => (0..POLICIES.len()).prop_map(Step::Policy),
        1 => Just(Step::Restart),
    ]
}

/// The test's own record of one plan. Each plan writes its own number as the value, so a call shows
/// which plan it came from.
#[derive(Default)]
struct Plan {
    approvals: BTreeSet<&'static str>,
    is_void: bool,
}

struct Run {
    gate: Gate,
    requester: Client,
    tools: Tools,
    policy: usize,
    plans: Vec<(Task, Plan)>,
    /// The task that each call was for, by plan number.
    called: BTreeMap<usize, String>,
}

impl Run {
    async fn restart(&mut self) {
        self.gate.restart().await;
        self.requester = self.gate.client("lead").await;
    }

    async fn send(&self, message: impl Into<Message>) -> Task {
        self.requester.send(message.into()).await.unwrap().into_task().unwrap()
    }

    /// The newest task, once the gate has nothing more to do for it.
    async fn settled(&self) -> Option<Task> {
        let (client, id) = (&self.requester, &self.plans.last()?.0.id);
        eventually("the task settles", async || {
            client.get_task(id).await.unwrap().status.state.is_settled()
        })
        .await;
        client.get_task(id).await.ok()
    }

    async fn have_a_plan_waiting(&mut self) {
        let request = Tools::request("a", self.plans.len());
        let task = match self.settled().await {
            Some(task) if task.status.state == TaskState::AuthRequired => return,
            Some(task) if task.status.state == TaskState::InputRequired => {
                self.send(task.follow_up(request)).await
            }
            _ => self.send(request).await,
        };
        self.plans.push((task, Plan::default()));
    }

    async fn play(&mut self, step: &Step) {
        self.have_a_plan_waiting().await;
        let newest = self.plans.len() - 1;
        match *step {
            Step::Approve { ref voters, stale } => {
                let (task, plan) = &mut self.plans[newest.saturating_sub(stale.into())];
                join_all(
                    voters.iter().map(|&voter| self.gate.vote(VOTERS[voter], "approve", task)),
                )
                .await;
                plan.approvals.extend(voters.iter().map(|&voter| VOTERS[voter]));
            }
            Step::Deny(voter) | Step::Return(voter) => {
                let decision = if matches!(step, Step::Deny(_)) { "deny" } else { "return" };
                let (task, plan) = &mut self.plans[newest];
                plan.is_void = self
                    .gate
                    .cast(VOTERS[voter], task, json!({ "decision": decision, "note": "no" }))
                    .await
                    .is_ok();
            }
            Step::Cancel => {
                let (task, plan) = &mut self.plans[newest];
                plan.is_void = self.requester.cancel(&task.id).await.is_ok();
            }
            Step::Expire => self.expire().await,
            Step::Policy(policy) => {
                self.policy = policy;
                self.gate.write("policy.cedar", &needing(POLICIES[policy].0));
                self.restart().await;
            }
            Step::Restart => self.restart().await,
        }
        self.settled().await;
    }

    /// Makes a plan that expires while the gate is down, and then has every voter try to approve
    /// it.
    async fn expire(&mut self) {
        self.gate.edit_config("30m", "1s");
        self.restart().await;
        let task = self.send(Tools::request("a", self.plans.len())).await;
        self.gate.kill().await;
        sleep(Duration::from_secs(1)).await;
        self.gate.edit_config("1s", "30m");
        self.restart().await;
        for voter in VOTERS {
            self.gate.vote(voter, "approve", &task).await.unwrap_err();
        }
        eventually("it ends", async || {
            self.requester.get_task(&task.id).await.unwrap().status.state.is_terminal()
        })
        .await;
        self.plans.push((task, Plan { is_void: true, ..Plan::default() }));
    }

    fn check_new_calls(&mut self, steps: &[Step]) {
        for call in &self.tools.calls()[self.called.len()..] {
            let number = call["arguments"]["value"].as_u64().unwrap() as usize;
            let (task, plan) = &self.plans[number];
            let has_quorum = POLICIES[self.policy]
                .1
                .iter()
                .any(|needed| needed.iter().all(|voter| plan.approvals.contains(voter)));
            assert!(
                has_quorum && !plan.is_void,
                "plan {number} ran on {:?} after {steps:?}",
                plan.approvals
            );
            assert!(
                !self.called.values().any(|id| *id == task.id),
                "a task ran twice after {steps:?}"
            );
            self.called.insert(number, task.id.clone());
        }
    }
}

#[tokio::test]
async fn no_order_of_events_makes_a_call_without_a_full_quorum_on_its_plan_or_two_calls() {
    let (tools, policy) = (Tools::start().await, 0);
    let mut gate =
        Gate::configure(&tools.config(&format!(
            "{NO_RATE_LIMIT}\n[policy]\nfile = \"policy.cedar\"\nexpiry = \"30m\""
        )));
    gate.edit_config("[\"approve\"]\ngroups = []", "[\"approve\"]\ngroups = [\"clerks\"]");
    gate.write("policy.cedar", &needing(POLICIES[policy].0));
    gate.restart().await;
    let mut run = Run {
        requester: gate.client("lead").await,
        gate,
        tools,
        policy,
        plans: Vec::new(),
        called: BTreeMap::new(),
    };
    let mut seeded = TestRunner::deterministic();
    let steps = prop::collection::vec(step(), STEPS).new_tree(&mut seeded).unwrap().current();
    let mut policies_with_calls = BTreeSet::new();
    for (at, step) in steps.iter().enumerate() {
        let calls_before = run.called.len();
        run.play(step).await;
        run.check_new_calls(&steps[..=at]);
        if run.called.len() > calls_before {
            policies_with_calls.insert(run.policy);
        }
    }
    let (calls, policies) = (run.called.len(), policies_with_calls.len());
    assert!(
        calls >= 5 && policies >= 2,
        "only {calls} plans ran, under {policies} policies, so the property was hardly tested"
    );
}
