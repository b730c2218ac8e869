//! `policy test`: a policy's rulings on made-up requests, from the config's text alone. No I/O.
//!
//! It reads no secret and no store, and asks no backend. So it knows nothing of guards, freezes and
//! grants, nor of an MCP server's tools and their schemas.

use std::collections::BTreeMap;

use countersign_backend::declared::as_text;
use countersign_protocol::{Timestamp, json};
use countersign_trust::Identity;
use serde_json::{Map, Value};

use super::trial::{TrialRuling, local_time, message_input};
use crate::action::deploy;
use crate::model::{GrantLimit, Plan, suggest};
use crate::rules::policy::{Policy, Question};
use crate::rules::{Seats, SkillProfile, stands_for, wildcard_of};
use crate::settings::{Exposure, SkillSettings, TimeZone};
use crate::skill::Patterns;

/// The JSON Schema of each argument of a tool that the config declares, by the tool's name.
pub type DeclaredInputs = BTreeMap<String, Map<String, Value>>;

/// The parts of a config that decide what a policy is told.
pub struct Rehearsal {
    pub policy: Option<Policy>,
    pub time_zone: TimeZone,
    pub skills: BTreeMap<String, SkillSettings>,
    /// By backend. An MCP server declares nothing.
    pub declared: BTreeMap<String, DeclaredInputs>,
    pub exposed: BTreeMap<String, Exposure>,
    /// The names of the fronted agents.
    pub agents: Vec<String>,
}

/// A made-up request.
pub struct Supposed<'a> {
    pub requester: &'a Identity,
    pub skill: &'a str,
    pub input: Value,
    pub facts: Map<String, Value>,
    /// It may be left out where no rule's match rests on it.
    pub at: Option<Timestamp>,
}

/// What the policy makes of it.
pub struct Rehearsed {
    pub ruling: TrialRuling,
    pub grant: Option<GrantLimit>,
    /// Its time in the policy's zone.
    pub local_time: Option<String>,
    seats: Option<Seats>,
}

impl Rehearsed {
    /// Whether it waits for just these seats, however they are written.
    pub fn waits_for(&self, seats: &str) -> bool {
        let is_same = |(ours, theirs): (&Seats, Seats)| ours.is_same_as(&theirs);
        self.ruling.detail == seats
            || self.seats.as_ref().zip(seats.parse().ok()).is_some_and(is_same)
    }
}

/// A skill, as far as the config says.
#[derive(Default)]
pub(super) struct Outline {
    pub profile: SkillProfile,
    /// The member of the input that names the target.
    pub target: Option<String>,
    fixed: Map<String, Value>,
    known_facts: Map<String, Value>,
}

impl Rehearsal {
    /// The error says what is wrong with the request itself.
    pub fn rule(&self, request: Supposed) -> Result<Rehearsed, String> {
        let Supposed { requester, skill: id, mut input, facts, at } = request;
        let Outline { profile: skill, target, fixed, known_facts } = &self.outline(id)?;
        json::whole_doubles_to_integers(&mut input);
        if self.agents.iter().any(|agent| agent == id) {
            input = message_input(&input)?;
        }
        let local_time = at.and_then(|at| local_time(at, &self.time_zone));
        if !skill.is_open_to(requester) {
            let detail = "PERMISSION_DENIED".into();
            let ruling = TrialRuling { outcome: "reject", detail, rules: Vec::new() };
            return Ok(Rehearsed { ruling, grant: None, local_time, seats: None });
        }
        let target = target.as_ref().and_then(|name| fixed.get(name).or(input.get(name)));
        let plan = &Plan {
            skill: id.into(),
            target: target.map(|value| as_text(value).into()),
            facts: known_facts.clone().into_iter().chain(facts).collect(),
            input,
            ..Plan::default()
        };
        let (policy, now) = (self.policy.as_ref(), at.unwrap_or_default());
        let question = Question { skill, requester, plan, target_names: None, now };
        if at.is_none() && question.depends_on_time(policy) {
            return Err("a rule for this request reads the time, so give it an `at`".into());
        }
        let answer = question.ask(policy);
        Ok(Rehearsed {
            ruling: TrialRuling::new(&answer.seats, answer.rules),
            grant: answer.grant.map(|allowed| allowed.limit),
            local_time,
            seats: answer.seats.ok(),
        })
    }

    pub(super) fn outline(&self, id: &str) -> Result<Outline, String> {
        if let Some(settings) = self.skills.get(id) {
            return self.of_table(id, settings);
        }
        if self.agents.iter().any(|agent| agent == id) {
            let profile = SkillProfile { id: id.into(), ..SkillProfile::default() };
            return Ok(Outline { profile, ..Outline::default() });
        }
        let settings = self.exposed_as(id).ok_or_else(|| {
            let exposed = self.exposed.keys().map(|name| format!("{name}.TOOL"));
            let known = self.skills.keys().chain(&self.agents).cloned().chain(exposed);
            format!("there is no skill {id:?}; {}", suggest(id, known))
        })?;
        self.of_table(id, &settings)
    }

    /// The table that an exposed backend's skill would have. `None` if it is known not to exist.
    fn exposed_as(&self, id: &str) -> Option<SkillSettings> {
        let (backend, name) = id.split_once(['.', '/'])?;
        let (exposure, declared) = (self.exposed.get(backend)?, self.declared.get(backend));
        let table = SkillSettings { backend: Some(backend.into()), ..SkillSettings::default() };
        if id[backend.len()..].starts_with('/') {
            let targets = [("resources", "uri"), ("prompts", "name")];
            let (_, target) = targets.into_iter().find(|(kind, _)| *kind == name)?;
            let is_hidden = exposure.hide.iter().any(|hidden| hidden == id || hidden == name);
            let table = SkillSettings { target: Some(target.into()), read_only: true, ..table };
            return (declared.is_none() && !is_hidden).then_some(table);
        }
        let has_own_table = self
            .skills
            .values()
            .any(|skill| skill.backend() == backend && skill.tool.as_deref() == Some(name));
        let exists = declared.is_none_or(|tools| tools.contains_key(name))
            && !has_own_table
            && !Patterns::new(&exposure.hide).cover(name);
        let read_only = Patterns::new(&exposure.read_only).cover(name);
        exists.then(|| SkillSettings { tool: Some(name.into()), read_only, ..table })
    }

    fn of_table(&self, id: &str, settings: &SkillSettings) -> Result<Outline, String> {
        let backend = settings.backend();
        let (read_only, target, known_facts) = match settings.platform {
            Some(platform) => {
                let outline = deploy::outline(id, settings, platform);
                let deploy::Outline { only_reads, target, facts } =
                    outline.map_err(|error| error.problem)?;
                (only_reads, target.map(Into::into), facts)
            }
            None => (settings.read_only, settings.target.clone(), Map::new()),
        };
        let declared = self.declared.get(backend).zip(settings.tool.as_ref());
        let arguments = declared.and_then(|(tools, tool)| tools.get(tool)).into_iter().flatten();
        let defaults = arguments.filter(|(name, _)| !settings.fixed.contains_key(*name));
        let defaults = defaults
            .filter_map(|(name, schema)| Some((name.clone(), schema.get("default")?.clone())));
        let profile = SkillProfile {
            id: id.into(),
            backend: backend.into(),
            is_grouped: self.exposed.contains_key(backend) && stands_for(&wildcard_of(backend), id),
            has_target: target.is_some(),
            read_only,
            defaults: defaults.collect(),
            ..SkillProfile::default()
        };
        Ok(Outline { profile, target, fixed: settings.fixed.clone(), known_facts })
    }
}
