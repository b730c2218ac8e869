//! Freezes: an operator's stops on all changes, or on some. Several can stand at once.

use std::collections::BTreeSet;
use std::fmt;

use countersign_protocol::Timestamp;
use countersign_trust::digest;
use serde::{Deserialize, Serialize};
use wildmatch::WildMatchPattern;

use super::profile::{SkillProfile, names_skill};

/// This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Freeze {
    /// When it was set.
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    /// The seats that it adds, in place of rejecting.
    pub approval: Option<String>,
    #[serde(flatten)]
    pub scope: FreezeScope,
}

/// What a freeze stops, and from when. By default, every change from now on. Only one freeze has
/// each scope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FreezeScope {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub skills: BTreeSet<String>,
    /// In each, `*` stands for any text.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub targets: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Timestamp>,
}

impl FreezeScope {
    /// A short name for the freeze that has this scope.
    pub fn id(&self) -> String {
        let digest = digest::of(self);
        digest[digest.len() - 8..].into()
    }

    /// Whether it is for every skill and every target.
    pub fn is_whole(&self) -> bool {
        self.skills.is_empty() && self.targets.is_empty()
    }

    /// `target_names` are all the names of the change's target, which are none if it has none.
    pub(crate) fn covers(&self, skill: &SkillProfile, target_names: &[&str]) -> bool {
        let is_skill = |name: &String| names_skill(name, &skill.id, &skill.backend);
        let is_target = |pattern: &String| {
            let pattern = WildMatchPattern::<'*', '\0'>::new(pattern);
            target_names.iter().any(|name| pattern.matches(name))
        };
        (self.skills.is_empty() || self.skills.iter().any(is_skill))
            && (self.targets.is_empty() || self.targets.iter().any(is_target))
    }
}

impl Freeze {
    pub fn is_over(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.scope.from.is_none_or(|from| from <= now) && !self.is_over(now)
    }
}

/// Such as "changes by deploy.release to web".
impl fmt::Display for FreezeScope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}changes{}", if self.is_whole() { "all " } else { "" }, self.narrowing())?;
        self.from.map_or(Ok(()), |from| write!(f, " from {from}"))
    }
}

impl FreezeScope {
    fn narrowing(&self) -> String {
        let parts = [(" by ", &self.skills), (" to ", &self.targets)].into_iter();
        let listed = |(word, names): (&str, &BTreeSet<String>)| {
            format!("{word}{}", Vec::from_iter(names.iter().cloned()).join(" or "))
        };
        parts.filter(|(_, names)| !names.is_empty()).map(listed).collect()
    }
}

impl fmt::Display for Freeze {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let from = self.scope.from.map(|from| format!(" from {from}")).unwrap_or_default();
        let until = self.until.map(|until| format!(" until {until}")).unwrap_or_default();
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        write!(f, "Changes{} are frozen{from}{until}{reason}", self.scope.narrowing())
    }
}
