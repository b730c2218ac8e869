//! The `[policy]` table, and the file that it names.

use std::path::{Path, PathBuf};

use countersign_gate::settings::{ConfigError, Repeats, Span, TimeZone, suggest};
use countersign_gate::{KnownNames, Policy};
use schemars::JsonSchema;
use serde::Deserialize;

use super::source::Source;
use crate::failure::{Failure, Result};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyTable {
    file: Option<PathBuf>,
    pub expiry: Option<Span>,
    pub shadow: bool,
    /// What becomes of a caller's request that equals one of its open ones.
    pub repeats: Repeats,
    /// The zone of `context.local`, such as "Europe/Berlin". By default, UTC.
    time_zone: Option<String>,
}

impl PolicyTable {
    /// `config` is the file that this table is in.
    pub fn time_zone(&self, config: &Source) -> Result<Option<TimeZone>> {
        let find = |name: &String| {
            TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
                let nearest = suggest(name, jiff::tz::db().available().map(|one| one.to_string()));
                let advice = match nearest.ends_with('?') {
                    true => nearest,
                    false => "write an IANA name, such as \"Europe/Berlin\"".into(),
                };
                let key = ["policy", "time_zone"];
                config.locate(&ConfigError::new(&key, "there is no such time zone", advice))
            })
        };
        self.time_zone.as_ref().map(find).transpose()
    }

    /// The policy and its text, if there is one. `other` replaces the file that this table names.
    pub fn load(
        &self,
        config: &Source,
        folder: &Path,
        other: Option<&Path>,
        names: &KnownNames,
    ) -> Result<Option<(Policy, Source)>> {
        let zone = self.time_zone(config)?;
        let source = match (other, &self.file) {
            (Some(other), _) => Source::read(other).map_err(Failure::usage)?,
            (None, Some(name)) => Source::read(&folder.join(name)).map_err(|problem| {
                let advice = "the path is relative to the config file, and the text is UTF-8";
                config.locate(&ConfigError::new(&["policy", "file"], problem, advice))
            })?,
            (None, None) => return Ok(None),
        };
        let policy = Policy::parse(&source.text, names)
            .map_err(|error| source.error_at(error.offset, &error.problem, &error.advice))?;
        for warning in &policy.warnings {
            let at = source.position(warning.offset);
            tracing::warn!(at, advice = warning.advice, "{}", warning.problem);
        }
        Ok(Some((zone.into_iter().fold(policy, Policy::in_time_zone), source)))
    }
}
