//! The gate's settings, and what they mean. [`Rules::need`] says again what the policy says, so
//! that the checker does not have to ask the gate.

use std::collections::BTreeSet;
use std::time::Duration;

use countersign_gate::settings::{
    BackendSettings, Member, Repeats, Server, Settings, Supervisor, Transport,
};
use countersign_gate::{KnownNames, Policy};
use countersign_trust::{Credential, Identity, MasterKey};
use fastrand::Rng;
use serde_json::{Value, json};
use strum::{Display, VariantArray};

pub const REQUESTERS: [&str; 2] = ["ann", "bob"];
/// One of them is a requester too, and tries to approve his own requests.
pub const APPROVERS: [&str; 4] = ["sam", "sue", "syd", "bob"];
pub const SUPERVISOR: &str = "reviewer";
pub const PLAN_LIFE: Duration = Duration::from_secs(20);
pub const GRANT_LIFE: Duration = Duration::from_secs(30);
/// The window of the budget on [`Skill::Allowed`], and the cooldown on [`Skill::Gated`].
pub const GUARD_WINDOW: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Skill {
    /// Runs at once, within a budget.
    Allowed,
    /// Needs two people, has a cooldown, and can be reconciled.
    Gated,
    /// Needs one person, who may give a grant.
    Granted,
    /// Needs the supervisor, and is idempotent.
    Reviewed,
}

/// What a call needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    People(usize),
    PersonOrGrant,
    /// Or a person, once it has escalated.
    Supervisor,
    /// It may not be made.
    Impossible,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, VariantArray)]
pub enum PolicyFile {
    #[default]
    Usual,
    Strict,
    /// It has a rule that errs.
    Broken,
}

/// What a reload can change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rules {
    pub policy: PolicyFile,
    /// A member who has lost every right.
    pub demoted: Option<&'static str>,
}

/// What stays the same for an episode.
#[derive(Clone, Copy)]
pub struct Setup {
    pub lease: Duration,
    /// The budget on [`Skill::Allowed`].
    pub max_changes: usize,
    pub targets: usize,
}

impl Setup {
    pub fn new(rng: &mut Rng) -> Self {
        Self {
            lease: Duration::from_secs(rng.u64(2..=10)),
            max_changes: [3, 8, 1000][rng.usize(..3)],
            targets: [2, 6, 24][rng.usize(..3)],
        }
    }
}

pub fn master_key() -> MasterKey {
    format!("{}=", "A".repeat(43)).parse().expect("that is 32 bytes in base64")
}

pub fn token(member: &str) -> String {
    format!("the-simulated-token-of-{member}")
}

impl Rules {
    pub fn need(self, skill: Skill) -> Need {
        use {PolicyFile::*, Skill::*};
        match (self.policy, skill) {
            (Broken, Allowed | Granted) | (Strict, Reviewed) => Need::Impossible,
            (_, Gated) | (Strict, Granted) => Need::People(2),
            (Strict, Allowed) => Need::People(1),
            (Usual, Allowed) => Need::Nothing,
            (Usual, Granted) => Need::PersonOrGrant,
            (_, Reviewed) => Need::Supervisor,
        }
    }

    pub fn has_rights(self, member: &str) -> bool {
        self.demoted != Some(member)
    }

    fn policy(self) -> Policy {
        let usual = r#"
            permit (principal, action == Action::"allowed", resource);
            @approval("2 of sre") permit (principal, action == Action::"gated", resource);
            @approval("sre") @grant("30s")
            permit (principal, action == Action::"granted", resource);
            @approval("reviewers") permit (principal, action == Action::"reviewed", resource);"#;
        let more = match self.policy {
            PolicyFile::Usual => "",
            PolicyFile::Strict => {
                r#"
                @approval("sre") permit (principal, action == Action::"allowed", resource);
                @approval("2 of sre") permit (principal, action == Action::"granted", resource);
                forbid (principal, action == Action::"reviewed", resource);"#
            }
            PolicyFile::Broken => {
                r#"
                forbid (principal, action in [Action::"allowed", Action::"granted"], resource)
                when { context.input.missing > 1 };"#
            }
        };
        let skills = Skill::VARIANTS.iter().map(Skill::to_string).collect();
        let names = KnownNames { skills, staffed: vec!["sre", "reviewers"], ..Default::default() };
        Policy::parse(&[usual, more].concat(), &names).expect("the policy is valid")
    }

    fn identities(self) -> impl Iterator<Item = Identity> {
        let names = BTreeSet::from_iter(REQUESTERS.into_iter().chain(APPROVERS));
        names.into_iter().map(move |name| {
            let is = |members: &[&str]| members.contains(&name) && self.has_rights(name);
            let scopes =
                [is(&REQUESTERS).then_some("skill:*"), is(&APPROVERS).then_some("approve")];
            let groups = is(&APPROVERS).then_some("sre");
            Identity::new(name).with_scopes(scopes.into_iter().flatten()).with_groups(groups)
        })
    }

    pub fn credentials(self) -> Vec<(Credential, Identity)> {
        let with_token = |member: Identity| (Credential::Token(token(member.name())), member);
        self.identities().map(with_token).collect()
    }

    pub fn settings(self, setup: Setup, transport: Transport) -> Settings {
        let window = format!("{}s", GUARD_WINDOW.as_secs());
        let guards = json!({
            "budget": { "skills": ["allowed"], "window": window, "max_changes": setup.max_changes },
            "cooldown": { "skills": ["gated"], "cooldown": window },
        });
        let skills = Skill::VARIANTS.iter().map(|skill| (skill.to_string(), skill.table()));
        let timeout = Duration::from_secs(2);
        let tools = Server { transport, timeout, fingerprint: "tools".into(), relay: None };
        let member = |identity| Member { identity, break_glass: None, slack: None };
        Settings {
            name: "simulated".into(),
            description: "A gate under faults".into(),
            members: self.identities().map(member).collect(),
            providers: Vec::new(),
            supervisors: vec![Supervisor {
                identity: Identity::new(SUPERVISOR).with_groups(["reviewers"]),
                skills: vec![Skill::Reviewed.to_string()],
                escalate_to: "sre".into(),
            }],
            guards: serde_json::from_value(guards).expect("the guards are valid"),
            notifier_tenants: Default::default(),
            artifacts: Default::default(),
            shadow: false,
            backends: [("tools".into(), BackendSettings::Mcp(tools))].into(),
            exposed: Default::default(),
            skills: serde_json::from_value(skills.collect()).expect("the skills are valid"),
            agents: Default::default(),
            policy: Some(self.policy()),
            repeats: Repeats::Warn,
            expiry: PLAN_LIFE,
            secrets: Vec::new(),
        }
    }
}

impl Skill {
    pub fn tool(self) -> &'static str {
        if self == Self::Reviewed { "set" } else { "change" }
    }

    /// Its table in the config. Each has one fact, which is a precondition.
    fn table(self) -> Value {
        let arguments =
            json!({ "target": { "argument": "target" }, "request": { "argument": "request" } });
        let reconcile =
            json!({ "tool": "find", "arguments": arguments, "pointer": "/done", "equals": true });
        json!({
            "backend": "tools",
            "tool": self.tool(),
            "target": "target",
            "facts": { "load": { "tool": "look", "arguments": arguments, "pointer": "/load" } },
            "reconcile": (self == Self::Gated).then_some(reconcile),
            "idempotent": self == Self::Reviewed,
        })
    }
}
