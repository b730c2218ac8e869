//! One request under one rulebook, with a clock that the test moves.

use std::sync::Arc;
use std::time::Duration;

use countersign_backend::Approval;
use countersign_protocol::Timestamp;
use countersign_trust::{Identity, digest};
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
use serde_json::json;

use crate::model::{Ballot, Channel, Decision, GrantTerms, Plan};
use crate::rules::count::{check_ballot, check_break_glass, count};
use crate::rules::freeze::Freeze;
use crate::rules::grants::Grant;
use crate::rules::guards::{Guard, Spent, Usage};
use crate::rules::policy::{KnownNames, Policy};
use crate::rules::ruling::{self, Ruling};
use crate::rules::{
    BreakGlass, Case, Member, Roster, Rulebook, SkillProfile, SkillProfiles, Supervisor, Voter,
    granting, waiting,
};

pub const ALLOW: &str = "permit (principal, action, resource);";
pub const EXPIRY: Duration = Duration::from_secs(1800);

/// A policy that asks for these seats for every request.
pub fn needing(seats: &str) -> String {
    format!("@approval({seats:?}) {ALLOW}")
}

pub fn parse_policy(source: &str) -> Policy {
    let names = KnownNames {
        skills: vec!["set".into(), "files.*".into()],
        has_providers: true,
        ..KnownNames::default()
    };
    Policy::parse(source, &names).unwrap()
}

/// The skill `set`, which changes things, and `get`, which does not.
pub fn skills() -> SkillProfiles {
    let skill = |id: &str, read_only| {
        (id.into(), Arc::new(SkillProfile { id: id.into(), read_only, ..SkillProfile::default() }))
    };
    [skill("set", false), skill("get", true)].into()
}

/// Runs the same cases each time.
pub fn seeded(cases: u32) -> TestRunner {
    let config = Config { cases, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}

fn approver(name: &str, groups: &[&str]) -> Identity {
    Identity::new(name).with_scopes(["approve", "skill:*"]).with_groups(groups.iter().copied())
}

/// `laptop` is a second identity of `oncall`, and `assistant` is one of `lead`. Only `root` may
/// break glass.
fn identities() -> Vec<Identity> {
    vec![
        Identity::new("monitor").with_scopes(["skill:*"]),
        approver("oncall", &["sre"]),
        approver("laptop", &["sre"]).with_person("oncall"),
        approver("backup", &["sre"]),
        approver("lead", &["sre", "leads"]),
        approver("assistant", &[]).with_person("lead"),
        approver("clerk", &["clerks"]),
        approver("root", &[]),
    ]
}

fn member(identity: Identity) -> Member {
    let break_glass = (identity.name() == "root").then_some(BreakGlass::Always);
    Member { identity, break_glass, slack: None }
}

fn usage<'a>(
    guards: &'a [(Guard, Vec<Spent>)],
    freezes: &'a [Freeze],
    grants: &'a [Grant],
) -> Usage<'a> {
    let counts = guards.iter().map(|(guard, spent)| (guard, &spent[..])).collect();
    Usage { cost: 1, freezes, counts, grants: grants.iter().collect() }
}

pub struct Scene {
    pub rules: Rulebook,
    pub case: Case,
    pub plan: Plan,
    pub now: Timestamp,
    pub freezes: Vec<Freeze>,
    /// As the store would have them.
    pub grants: Vec<Grant>,
    pub guards: Vec<(Guard, Vec<Spent>)>,
}

impl Scene {
    /// A request by `monitor`, not yet ruled on.
    pub fn new(policy: &str) -> Self {
        Self::asked_by("monitor", Some(policy))
    }

    /// The supervisor `bot` is in the group `guardrail`, and escalates to `sre`.
    pub fn asked_by(requester: &str, policy: Option<&str>) -> Self {
        let bot = Supervisor {
            identity: Identity::new("bot").with_groups(["guardrail"]),
            skills: vec!["set".into()],
            escalate_to: "sre".into(),
        };
        let roster = Roster::new(identities().into_iter().map(member), Vec::new(), [bot]);
        let case = Case { requester: roster.member(requester).unwrap(), ..Case::default() };
        let mut scene = Self {
            rules: Rulebook::new(policy.map(parse_policy), roster, skills()),
            case,
            plan: Plan::default(),
            now: Timestamp::from_millis(1_000_000_000),
            freezes: Vec::new(),
            grants: Vec::new(),
            guards: Vec::new(),
        };
        scene.replan();
        scene
    }

    /// Gives the task its next plan, as a corrected request does. The old votes stay in the case.
    pub fn replan(&mut self) {
        let number = self.plan.number + 1;
        self.plan = Plan {
            number,
            requester: self.case.requester.name().into(),
            skill: "set".into(),
            tool: "write".into(),
            arguments: [("value".to_owned(), json!(number))].into_iter().collect(),
            created_at: self.now,
            expires_at: self.now + EXPIRY,
            ..Plan::default()
        };
        self.open_case();
    }

    /// Starts another task, for `set` with this target and value.
    pub fn ask(&mut self, requester: &str, target: Option<&str>, value: i64) {
        self.case =
            Case { requester: self.rules.roster.member(requester).unwrap(), ..Case::default() };
        self.replan();
        (self.plan.target, self.plan.input) = (target.map(Into::into), json!({ "value": value }));
        self.open_case();
    }

    pub fn open_case(&mut self) {
        let Case { requester, votes, .. } = std::mem::take(&mut self.case);
        self.case = Case {
            outline: self.plan.outline(),
            digest: digest::of(&self.plan),
            input_digest: digest::of(&self.plan.input),
            has_never_waited: true,
            requester,
            votes,
            ..Case::default()
        };
    }

    /// As the gate does after a reload.
    pub fn end_lapsed_grants(&mut self) {
        self.grants.retain(|grant| grant.lapse(&self.rules).is_none());
    }

    pub fn set_policy(&mut self, source: &str) {
        self.rules = self.rules.reloaded(Some(parse_policy(source)), self.members());
    }

    /// Reloads the config with this member replaced, or with `None`, removed.
    pub fn set_member(&mut self, name: &str, identity: Option<Identity>) {
        let mut members = self.members();
        members.retain(|member| member.identity.name() != name);
        members.extend(identity.map(member));
        let policy = self.rules.policy.take().and_then(Arc::into_inner);
        self.rules = self.rules.reloaded(policy, members);
    }

    fn members(&self) -> Vec<Member> {
        self.rules.roster.members.values().map(|known| member(known.identity.clone())).collect()
    }

    /// The ruling in a word: `run`, the open seats, or the reason code. A run uses its grant.
    pub fn rule(&mut self) -> String {
        let usage = usage(&self.guards, &self.freezes, &self.grants);
        match ruling::rule(&self.rules, &mut self.case, &self.plan, &usage, self.now) {
            Ok(Ruling::Run(approved)) => {
                let used =
                    self.grants.iter_mut().find(|one| Some(&**one) == self.case.grant.as_ref());
                used.into_iter().for_each(|grant| grant.used += 1);
                let call = approved.into_call();
                assert_eq!((&call.tool, &call.arguments), (&self.plan.tool, &self.plan.arguments));
                "run".into()
            }
            Ok(Ruling::Wait(open)) => {
                self.case.has_never_waited = false;
                open.to_string()
            }
            Err(ending) => ending.reason.code(),
        }
    }

    pub fn ballot(&self, decision: Decision) -> Ballot {
        Ballot::new(decision, &self.case.digest, Some("a note".into()))
    }

    pub fn approve(&mut self, name: &str) -> String {
        self.vote(name, Decision::Approve)
    }

    pub fn approve_with_grant(&mut self, name: &str, terms: GrantTerms) -> String {
        let ballot = Ballot { grant: Some(terms), ..self.ballot(Decision::Approve) };
        self.cast(name, Channel::Api, &ballot)
    }

    /// Brings the waiting case up to date, and says what came of that in a word: `unchanged`,
    /// `wakes`, or the open seats.
    pub fn reconsider(&mut self) -> String {
        let (rules, mut fresh) = (&self.rules, self.case.clone());
        if !waiting::revalidate_seats(rules, &mut fresh) {
            waiting::recompute_seats(rules, &mut fresh, Some(&self.plan), self.now);
        }
        let usage = usage(&self.guards, &self.freezes, &self.grants);
        waiting::refresh_holds(rules, &mut fresh, &usage, self.now);
        let has_changed = waiting::Refreshed::new(fresh).put_in(&mut self.case);
        match waiting::still_open(rules, &self.case).filter(|_| has_changed) {
            None => "unchanged".into(),
            Some(open) if open.is_empty() => "wakes".into(),
            Some(open) => open.to_string(),
        }
    }

    /// A vote by the API, or for `bot`, as an agent.
    pub fn vote(&mut self, name: &str, decision: Decision) -> String {
        let channel = if name == "bot" { Channel::Agent } else { Channel::Api };
        self.cast(name, channel, &self.ballot(decision))
    }

    /// What came of a vote, in a word: `decided`, the open seats, or the refusal's code.
    pub fn cast(&mut self, name: &str, channel: Channel, ballot: &Ballot) -> String {
        self.reconsider();
        let roster = &self.rules.roster;
        let identity =
            roster.member(name).unwrap_or_else(|| roster.supervisors[name].identity.clone());
        let (mut case, voter) = (self.case.clone(), Voter { identity, channel });
        let counted = check_ballot(ballot, channel)
            .map_err(Into::into)
            .and_then(|()| {
                ballot.break_glass.then(|| check_break_glass(roster, &voter)).transpose()
            })
            .and_then(|_| count(roster, &mut case, &voter, ballot, self.now));
        match counted {
            Ok(open) => {
                self.case = case;
                if !open.is_empty() {
                    return open.to_string();
                }
                let made = granting::made_by_votes(&self.rules, &self.case, self.now);
                self.grants.extend(made.clone());
                self.case.grant_made = made.or(self.case.grant_made.take());
                "decided".into()
            }
            Err(refusal) => refusal.code().1.into(),
        }
    }
}
