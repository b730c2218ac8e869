//! What can be known of a gate from its config's text, with no secret read and no backend asked.

use std::path::{Path, PathBuf};

use countersign_gate::admin::rehearsal::Rehearsal;
use countersign_gate::is_known;
use countersign_gate::settings::{TimeZone, suggest};
use countersign_trust::{Identity, Oidc, oidc};
use serde_json::{Map, Value};

use super::gate::File;
use super::source::{Source, read};
use crate::failure::{Failure, Result};

pub struct Offline {
    file: File,
    source: Source,
    folder: PathBuf,
}

/// Everyone who could call the gate.
pub struct Callers {
    members: Vec<Identity>,
    providers: Vec<Oidc>,
}

impl Offline {
    pub fn read(path: &Path) -> Result<Self> {
        read::<File>(path).map(|(file, source, folder)| Self { file, source, folder })
    }

    /// Warns of each group in `seats` that has no approver, as a problem and its advice.
    pub fn warnings_about_seats(&self, seats: &str) -> Vec<(String, String)> {
        self.file.names().warnings_about(seats)
    }

    /// Refuses a name that stands for no skill.
    pub fn check_skill(&self, name: &str) -> Result {
        let known = self.file.skill_names();
        if is_known(name, &known) {
            return Ok(());
        }
        Err(Failure::usage(format!("there is no skill {name:?}")).hint(suggest(name, known)))
    }

    pub fn time_zone(&self) -> Result<TimeZone> {
        Ok(self.file.policy.time_zone(&self.source)?.unwrap_or(TimeZone::UTC))
    }

    pub fn callers(&self) -> Result<Callers> {
        let (file, available) = (&self.file, self.file.available());
        let providers =
            file.oidc.iter().map(|(name, table)| table.provider(name, &available, &self.folder));
        let providers = providers.collect::<Result<_, _>>();
        Ok(Callers {
            members: file.identities.iter().map(|(name, table)| table.identity(name)).collect(),
            providers: providers.map_err(|error| self.source.locate(&error))?,
        })
    }

    /// If `policy` is given, it replaces the policy file that the config names.
    pub fn rehearsal(&self, policy: Option<&Path>) -> Result<Rehearsal> {
        let Self { file, source, folder } = self;
        let policy = file.policy.load(source, folder, policy, &file.names())?;
        let policy = policy.map(|(policy, _)| policy);
        Ok(Rehearsal { policy, time_zone: self.time_zone()?, ..self.skills() })
    }

    /// The skills alone, for a command that must work even if the policy is broken.
    pub fn skills(&self) -> Rehearsal {
        let file = &self.file;
        let programs = file.programs.iter().map(|(name, table)| (name.clone(), table.inputs()));
        let apis = file.http.iter().map(|(name, table)| (name.clone(), table.inputs()));
        Rehearsal {
            policy: None,
            time_zone: TimeZone::UTC,
            skills: file.skills.clone(),
            declared: programs.chain(apis).collect(),
            exposed: file.exposed().map(|(name, exposure)| (name.clone(), exposure)).collect(),
            agents: file.agents.keys().cloned().collect(),
        }
    }
}

impl Callers {
    /// An identity of the config; or a provider's caller `ISSUER#SUBJECT`, with these groups, these
    /// claims and the scope of every skill.
    pub fn find(
        &self,
        name: &str,
        groups: &[String],
        claims: Map<String, Value>,
    ) -> Result<Identity, String> {
        match self.members.iter().find(|member| member.name() == name) {
            Some(_) if !groups.is_empty() => {
                Err("an identity's groups are those in the config".into())
            }
            Some(_) if !claims.is_empty() => Err("only a provider's caller has claims".into()),
            Some(member) => Ok(member.clone()),
            None => {
                let mut providers = self.providers.iter();
                let claims = || claims.clone().into_iter().collect();
                let caller = providers
                    .find_map(|one| oidc::hypothetical_caller(one, name, groups, claims()));
                caller.ok_or_else(|| {
                    let advice = suggest(name, self.members.iter().map(Identity::name));
                    format!("{name:?} is neither an identity nor a provider's caller; {advice}")
                })
            }
        }
    }
}
