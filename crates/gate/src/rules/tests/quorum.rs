//! A seeded property: whatever happens in whatever order, a plan runs exactly when people who may
//! approve it today have given it a full quorum.

use std::cell::Cell;
use std::collections::BTreeSet;

use countersign_trust::Identity;
use proptest::prelude::*;

use super::scene::{EXPIRY, Scene, needing, seeded};
use crate::model::{Ballot, Channel, Decision};

/// The requester is `assistant`, and so the person `lead`.
const VOTERS: [&str; 6] = ["oncall", "laptop", "backup", "clerk", "lead", "root"];
/// Each policy's seats, and the sets of identities that fill them. `laptop` is the person `oncall`.
const POLICIES: [(&str, &[&[&str]]); 3] = [
    ("sre", &[&["oncall"], &["laptop"], &["backup"]]),
    ("2 of sre", &[&["oncall", "backup"], &["laptop", "backup"]]),
    ("sre and clerks", &[&["oncall", "clerk"], &["laptop", "clerk"], &["backup", "clerk"]]),
];

#[derive(Clone, Debug)]
enum Step {
    Approve(&'static str),
    ApproveEarlierPlan(&'static str),
    Deny(&'static str),
    /// The plan is returned, and corrected.
    Return(&'static str),
    Expire,
    Policy(usize),
    /// Takes `backup` out of `sre`, or puts them back.
    SetBackup(bool),
}

fn step() -> impl Strategy<Value = Step> {
    let voter = || prop::sample::select(&VOTERS[..]);
    prop_oneof![
        16 => voter().prop_map(Step::Approve),
        3 => voter().prop_map(Step::ApproveEarlierPlan),
        1 => voter().prop_map(Step::Deny),
        2 => voter().prop_map(Step::Return),
        1 => Just(Step::Expire),
        3 => (0..POLICIES.len()).prop_map(Step::Policy),
        3 => any::<bool>().prop_map(Step::SetBackup),
    ]
}

/// What the test itself knows.
#[derive(Default)]
struct Model {
    policy: usize,
    backup_is_out: bool,
    earlier_digest: String,
    /// Those whose approval of the present plan was counted.
    approvals: BTreeSet<&'static str>,
    /// The reason code, once the present plan has been denied or has expired.
    ending: Option<&'static str>,
}

impl Model {
    fn has_quorum(&self) -> bool {
        let counts = |name: &&str| {
            self.approvals.contains(name) && !(self.backup_is_out && *name == "backup")
        };
        POLICIES[self.policy].1.iter().any(|needed| needed.iter().all(counts))
    }

    fn next_plan(&mut self, scene: &mut Scene) {
        self.earlier_digest.clone_from(&scene.case.digest);
        self.approvals.clear();
        self.ending = None;
        scene.replan();
    }

    fn play(&mut self, scene: &mut Scene, step: &Step) {
        let digest = scene.case.digest.clone();
        let mut is_counted = |name, ballot: Ballot| {
            let before = scene.case.votes.len();
            scene.cast(name, Channel::Api, &ballot);
            scene.case.votes.len() > before
        };
        let ballot = |decision, digest: &str| Ballot::new(decision, digest, Some("a note".into()));
        match *step {
            Step::Approve(name) => {
                if is_counted(name, ballot(Decision::Approve, &digest)) {
                    self.approvals.insert(name);
                }
            }
            Step::ApproveEarlierPlan(name) => {
                assert!(!is_counted(name, ballot(Decision::Approve, &self.earlier_digest)));
            }
            Step::Deny(name) => {
                if is_counted(name, ballot(Decision::Deny, &digest)) {
                    self.ending = Some("APPROVAL_DENIED");
                }
            }
            Step::Return(name) => {
                if is_counted(name, ballot(Decision::Return, &digest)) {
                    self.next_plan(scene);
                }
            }
            Step::Expire => {
                scene.now = scene.now + EXPIRY;
                self.ending = Some("APPROVAL_EXPIRED");
            }
            Step::Policy(policy) => {
                self.policy = policy;
                scene.set_policy(&needing(POLICIES[policy].0));
            }
            Step::SetBackup(is_out) => {
                self.backup_is_out = is_out;
                let backup = Identity::new("backup").with_scopes(["approve"]);
                scene.set_member("backup", Some(backup.with_groups((!is_out).then_some("sre"))));
            }
        }
    }
}

#[test]
fn a_plan_runs_if_and_only_if_it_has_a_full_quorum_today_and_has_not_ended() {
    let runs = Cell::new(0);
    let property = |steps: Vec<Step>| {
        let mut scene = Scene::asked_by("assistant", Some(&needing(POLICIES[0].0)));
        let mut model = Model::default();
        for step in &steps {
            model.play(&mut scene, step);
            let ruling = scene.rule();
            match model.ending {
                Some(reason) => prop_assert_eq!(&ruling, reason),
                None => prop_assert_eq!(ruling == "run", model.has_quorum(), "{}", ruling),
            }
            runs.set(runs.get() + usize::from(ruling == "run"));
            if model.ending.is_some() || ruling == "run" {
                model.next_plan(&mut scene);
            }
        }
        Ok(())
    };
    seeded(60).run(&prop::collection::vec(step(), 50), property).unwrap();
    assert!(runs.get() >= 200, "only {} plans ran, so the property was hardly tested", runs.get());
}
