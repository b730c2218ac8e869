//! Setting and lifting freezes. What one does to a request is in `rules/guards.rs`.

use countersign_engine::gate_api::store::{OpenStore, Store, StoreError};
use countersign_protocol::{Timestamp, json};

use super::rehearsal::Rehearsal;
use crate::evidence::audit::{AuditRecord, Kind};
use crate::records;
use crate::rules::Seats;
pub use crate::rules::freeze::{Freeze, FreezeScope};

/// Checks seats that someone has written, and writes them as they are shown.
pub fn seats(text: &str) -> Result<String, String> {
    text.parse::<Seats>().map(|seats| seats.to_string())
}

/// Checks a scope against what the config says of its skills, and warns of each that the freeze may
/// not stop. The error is for a skill that is known not to exist.
pub fn check_scope(config: &Rehearsal, scope: &FreezeScope) -> Result<Vec<String>, String> {
    let mut warnings = Vec::new();
    for id in scope.skills.iter().filter(|id| !id.ends_with(".*")) {
        let skill = config.outline(id)?;
        let is_declared = config.skills.contains_key(id)
            || config.agents.contains(id)
            || config.declared.contains_key(&skill.profile.backend);
        if skill.profile.read_only {
            warnings.push(format!("{id} only reads, so no freeze stops it"));
        } else if skill.target.is_none() && !scope.targets.is_empty() {
            warnings.push(format!("{id} has no `target`, so a freeze on targets does not stop it"));
        } else if !is_declared {
            warnings.push(format!("only its server knows whether {id} exists; check its spelling"));
        }
    }
    let has_target = |id: &String| config.outline(id).is_ok_and(|skill| skill.target.is_some());
    if !scope.targets.is_empty() && !config.skills.keys().any(has_target) {
        return Ok(vec!["no skill has a `target`, so a freeze on targets stops nothing".into()]);
    }
    Ok(warnings)
}

/// The freezes that are in force, or are to come.
pub async fn standing(store: &dyn Store) -> Result<Vec<Freeze>, StoreError> {
    let (_, mut freezes) = records::freeze::read(store).await?;
    freezes.retain(|freeze| !freeze.is_over(Timestamp::now()));
    Ok(freezes)
}

/// Sets a freeze, in place of any that has the same scope. Once this returns, no intent can get
/// past it.
pub async fn set(storage: &OpenStore, freeze: &Freeze, by: &str) -> Result<(), StoreError> {
    let replace = |freezes: &mut Vec<Freeze>| {
        freezes.retain(|other| other.scope != freeze.scope);
        freezes.push(freeze.clone());
        vec![freeze.clone()]
    };
    change(storage, Kind::Freeze, by, replace).await.map(drop)
}

/// Lifts the freezes that `is_meant` picks, and returns them.
pub async fn lift(
    storage: &OpenStore,
    is_meant: impl Fn(&Freeze) -> bool,
    by: &str,
) -> Result<Vec<Freeze>, StoreError> {
    let take = |freezes: &mut Vec<Freeze>| freezes.extract_if(.., |one| is_meant(one)).collect();
    change(storage, Kind::Thaw, by, take).await
}

/// `edit` changes the standing freezes, and returns those that get an audit record of this kind.
async fn change(
    storage: &OpenStore,
    kind: Kind,
    by: &str,
    edit: impl Fn(&mut Vec<Freeze>) -> Vec<Freeze>,
) -> Result<Vec<Freeze>, StoreError> {
    loop {
        let (version, mut freezes) = records::freeze::read(&*storage.store).await?;
        let now = Timestamp::now();
        freezes.retain(|freeze| !freeze.is_over(now));
        let changed = edit(&mut freezes);
        let record = |freeze| AuditRecord::new(kind, now, json::to_value(freeze)).by(by);
        let audit: Vec<_> =
            changed.iter().map(|one| record(one).without_task(&storage.key)).collect();
        let write = records::freeze::replace(version, &freezes);
        match storage.store.write_records(&[write], &audit).await {
            Err(StoreError::RecordChanged) => {}
            written => return written.map(|()| changed),
        }
    }
}
