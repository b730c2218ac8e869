//! Guards on the blast radius: cooldowns, budgets and freezes. Each can reject a change, or hold
//! it for more approval. `records/guard_counts.rs` keeps their counts.

use std::time::Duration;

use countersign_protocol::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::freeze::Freeze;
use super::grants::Grant;
use super::profile::{SkillProfile, is_known, names_skill};
use super::seats::{SEATS_ADVICE, Seats};
use crate::model::{ConfigError, Ending, Reason, Span, suggest};

// A `[guards.NAME]` table. `countersign schema` prints it under the name `Guard`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename = "Guard")]
pub struct GuardSettings {
    /// By default, every skill that is not read-only.
    pub skills: Option<Vec<String>>,
    pub per: Option<Per>,
    pub cooldown: Option<Span>,
    pub max_changes: Option<u32>,
    pub max_cost: Option<u64>,
    pub window: Option<Span>,
    /// The seats that it adds, in place of rejecting.
    pub approval: Option<String>,
}

/// Whether a guard keeps a count for each person, for each target, or one for all.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Per {
    Person,
    Target,
    Fleet,
}

/// A cooldown or a budget. A cooldown is a budget of one change.
pub(crate) struct Guard {
    pub name: String,
    /// See [`GuardSettings::skills`].
    skills: Option<Vec<String>>,
    pub per: Per,
    pub window: Duration,
    max_changes: Option<u32>,
    max_cost: Option<u64>,
    reason: Reason,
    approval: Option<Seats>,
}

/// The time and the cost of one change that a guard has counted. This is a stored format.
pub(crate) type Spent = (Timestamp, u64);

/// The seats that a guard or a freeze adds to a request, and why. This is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub why: String,
    pub seats: String,
}

/// How the guards, freezes and grants that apply to one change stood when they were read.
#[derive(Default)]
pub(crate) struct Usage<'a> {
    /// The cost of the change.
    pub cost: u64,
    pub freezes: &'a [Freeze],
    pub grants: Vec<&'a Grant>,
    /// Each guard, with the changes that it has counted, oldest first.
    pub counts: Vec<(&'a Guard, &'a [Spent])>,
}

impl Usage<'_> {
    /// A hold for each guard that objects and can be approved. One that cannot rejects the change.
    pub fn holds(&self, now: Timestamp) -> Result<Vec<Hold>, Ending> {
        let mut holds = Vec::new();
        for freeze in self.freezes.iter().filter(|freeze| freeze.is_in_force(now)) {
            // Seats that cannot be read count as none, so the freeze rejects.
            let seats = freeze.approval.clone().filter(|seats| seats.parse::<Seats>().is_ok());
            holds.push(hold(Reason::Frozen, freeze.to_string(), seats)?);
        }
        for (guard, spent) in &self.counts {
            if let Some(why) = guard.objection(spent, self.cost, now) {
                holds.push(hold(guard.reason, why, guard.approval.as_ref().map(Seats::to_string))?);
            }
        }
        Ok(holds)
    }

    /// The next time at which a change that a guard has counted leaves its window.
    pub fn next_release(&self, now: Timestamp) -> Option<Timestamp> {
        let counted = self.counts.iter().flat_map(|(guard, spent)| {
            spent.iter().map(|(at, _)| *at + guard.window).find(|release| *release > now)
        });
        counted.min()
    }
}

fn hold(reason: Reason, why: String, seats: Option<String>) -> Result<Hold, Ending> {
    match seats {
        Some(seats) => Ok(Hold { why, seats }),
        None => Err(Ending::new(reason, why)),
    }
}

impl Guard {
    /// `skills` has the names that it may use: each skill's id, and `NAME.*` for an exposed
    /// backend.
    pub fn new(
        name: &str,
        settings: &GuardSettings,
        skills: &[String],
    ) -> Result<Self, ConfigError> {
        let error = |key, problem: &str, advice: &str| {
            ConfigError::new(&["guards", name, key], problem, advice)
        };
        let mut named = settings.skills.iter().flatten();
        if let Some(unknown) = named.find(|id| !is_known(id, skills)) {
            let problem = format!("there is no skill {unknown:?}");
            return Err(error("skills", &problem, &suggest(unknown, skills)));
        }
        let has_maximum = settings.max_changes.is_some() || settings.max_cost.is_some();
        let (window, max_changes, per, reason) = match (settings.cooldown, settings.window) {
            (Some(cooldown), None) if !has_maximum => {
                (cooldown.0, Some(1), Per::Target, Reason::Cooldown)
            }
            (None, Some(window)) if has_maximum => {
                (window.0, settings.max_changes, Per::Fleet, Reason::BudgetExceeded)
            }
            _ => {
                let advice =
                    "give it a `cooldown`; or a `window` with `max_changes`, `max_cost` or both";
                return Err(error("window", "the guard does not say what it limits", advice));
            }
        };
        let approval = settings.approval.as_deref().map(str::parse::<Seats>).transpose();
        let approval = approval.map_err(|problem| error("approval", &problem, SEATS_ADVICE))?;
        Ok(Self {
            name: name.into(),
            skills: settings.skills.clone(),
            per: settings.per.unwrap_or(per),
            window,
            max_changes,
            max_cost: settings.max_cost,
            reason,
            approval,
        })
    }

    pub fn counts(&self, skill: &SkillProfile) -> bool {
        match &self.skills {
            Some(names) => names.iter().any(|name| names_skill(name, &skill.id, &skill.backend)),
            None => !skill.read_only,
        }
    }

    /// Those of the changes that still count.
    pub fn within_window(&self, spent: &[Spent], now: Timestamp) -> Vec<Spent> {
        spent.iter().copied().filter(|(at, _)| now.since(*at) < self.window).collect()
    }

    /// Why one more change of this cost would be too much, if it would.
    fn objection(&self, spent: &[Spent], cost: u64, now: Timestamp) -> Option<String> {
        let spent = self.within_window(spent, now);
        let total = spent.iter().fold(cost, |sum, (_, cost)| sum.saturating_add(*cost));
        let window = Span(self.window);
        let allowed = match (self.max_changes, self.max_cost, spent.last()) {
            (.., Some((last, _))) if self.reason == Reason::Cooldown => {
                format!("no further change until {}", *last + self.window)
            }
            (Some(max), ..) if spent.len() >= max as usize => {
                format!("{max} changes in {window}, and {} have been made", spent.len())
            }
            (_, Some(max), _) if total > max => {
                format!("a cost of {max} in {window}, and this change would make it {total}")
            }
            _ => return None,
        };
        Some(format!("The guard {:?} allows {allowed}", self.name))
    }
}
