//! Cooldowns, budgets and the freeze.

use std::time::Duration;

use countersign_protocol::Timestamp;
use proptest::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};

use super::scene::{ALLOW, Scene, needing, seeded, skills};
use crate::model::ConfigError;
use crate::rules::SkillProfile;
use crate::rules::freeze::{Freeze, FreezeScope};
use crate::rules::guards::{Guard, GuardSettings, Per, Spent, Usage};

fn guard(settings: Value) -> Result<Guard, ConfigError> {
    Guard::new(
        "g",
        &GuardSettings::deserialize(settings).unwrap(),
        &["set", "get", "files.*"].map(String::from),
    )
}

/// `pass`, the seats of the hold, or the reason code.
fn answer(guard: &Guard, spent: &[Spent], cost: u64, now: Timestamp) -> String {
    match (Usage { cost, counts: vec![(guard, spent)], ..Usage::default() }).holds(now) {
        Ok(holds) => holds.first().map_or("pass".into(), |hold| hold.seats.clone()),
        Err(ending) => ending.reason.code(),
    }
}

#[test]
fn a_change_counts_until_its_window_has_passed_and_no_longer() {
    let spent = [(Timestamp::from_millis(0), 4), (Timestamp::from_millis(5000), 4)];
    let cooldown = json!({ "cooldown": "10s" });
    let two = json!({ "window": "10s", "max_changes": 2 });
    let cost_10 = json!({ "window": "10s", "max_cost": 10 });
    let held = json!({ "window": "10s", "max_cost": 10, "approval": "leads" });
    for (settings, cost, millis, expected) in [
        (&cooldown, 1, 14_999, "COOLDOWN"),
        (&cooldown, 1, 15_000, "pass"),
        (&two, 1, 9999, "BUDGET_EXCEEDED"),
        (&two, 1, 10_000, "pass"),
        (&cost_10, 2, 9999, "pass"),
        (&cost_10, 3, 9999, "BUDGET_EXCEEDED"),
        (&cost_10, u64::MAX, 9999, "BUDGET_EXCEEDED"),
        (&cost_10, 6, 10_000, "pass"),
        (&cost_10, 11, 99_000, "BUDGET_EXCEEDED"),
        (&held, 2, 9999, "pass"),
        (&held, 3, 9999, "1 of leads"),
    ] {
        let (guard, now) = (guard(settings.clone()).unwrap(), Timestamp::from_millis(millis));
        assert_eq!(answer(&guard, &spent, cost, now), expected, "{settings} {cost} {millis}");
    }
}

#[test]
fn a_cooldown_is_by_target_a_budget_is_for_the_fleet_and_both_count_only_changes() {
    for (settings, per) in [
        (json!({ "cooldown": "1h" }), Per::Target),
        (json!({ "window": "1h", "max_changes": 1 }), Per::Fleet),
        (json!({ "cooldown": "1h", "per": "person" }), Per::Person),
    ] {
        let guard = guard(settings).unwrap();
        let counted = ["set", "get"].map(|id| guard.counts(&skills()[id]));
        assert_eq!((guard.per, counted), (per, [true, false]));
    }
}

#[test]
fn a_guard_that_cannot_work_is_refused_at_the_key_that_is_wrong() {
    for (settings, key) in [
        (json!({}), "window"),
        (json!({ "window": "1h" }), "window"),
        (json!({ "max_changes": 1 }), "window"),
        (json!({ "cooldown": "1h", "max_cost": 1 }), "window"),
        (json!({ "cooldown": "1h", "skills": ["sett"] }), "skills"),
        (json!({ "cooldown": "1h", "approval": "two of sre" }), "approval"),
    ] {
        assert_eq!(guard(settings).err().unwrap().path, ["guards", "g", key]);
    }
}

#[test]
fn a_freeze_rejects_or_adds_seats_until_it_runs_out() {
    let now = Scene::new(ALLOW).now;
    let later = now + Duration::from_millis(1);
    for (until, approval, expected) in [
        (None, None, "FROZEN"),
        (Some(later), None, "FROZEN"),
        (Some(now), None, "run"),
        (None, Some("leads"), "1 of leads"),
        (None, Some("not a seat"), "FROZEN"),
    ] {
        let mut scene = Scene::new(ALLOW);
        let approval = approval.map(Into::into);
        scene.freezes = vec![Freeze { until, approval, ..Freeze::default() }];
        assert_eq!(scene.rule(), expected, "{:?}", scene.freezes);
    }
}

fn asking_for(seats: &str) -> Freeze {
    Freeze { approval: Some(seats.into()), ..Freeze::default() }
}

#[test]
fn a_freeze_covers_only_its_skills_and_targets() {
    let skill = SkillProfile {
        id: "files.write".into(),
        backend: "files".into(),
        ..SkillProfile::default()
    };
    for (scope, target_names, expected) in [
        (json!({}), &[][..], true),
        (json!({ "skills": ["other", "files.write"] }), &[], true),
        (json!({ "skills": ["files.*"] }), &[], true),
        (json!({ "skills": ["files"] }), &["web"], false),
        (json!({ "targets": ["web"] }), &["srv-1", "web"], true),
        (json!({ "targets": ["web"] }), &["web-2"], false),
        (json!({ "targets": ["/etc/*"] }), &["/etc/a/b"], true),
        (json!({ "targets": ["we?"] }), &["web"], false),
        (json!({ "targets": ["*"] }), &[], false),
        (json!({ "skills": ["other"], "targets": ["web"] }), &["web"], false),
    ] {
        let covers = FreezeScope::deserialize(&scope).unwrap().covers(&skill, target_names);
        assert_eq!(covers, expected, "{scope} {target_names:?}");
    }
}

#[test]
fn a_later_freeze_begins_at_its_time_and_any_that_rejects_outweighs_those_that_ask() {
    let mut scene = Scene::new(ALLOW);
    let from = scene.now + Duration::from_secs(60);
    let scope = FreezeScope { from: Some(from), ..FreezeScope::default() };
    scene.freezes =
        vec![asking_for("leads"), Freeze { scope, ..Freeze::default() }, asking_for("sre")];
    scene.now = from - Duration::from_millis(1);
    assert_eq!(scene.rule(), "1 of leads and 1 of sre");
    scene.now = from;
    assert_eq!(scene.rule(), "FROZEN");
}

#[test]
fn a_waiting_request_drops_the_seats_of_a_freeze_or_a_guard_that_has_ended() {
    let mut scene = Scene::new(&needing("sre"));
    let cooldown = guard(json!({ "cooldown": "1m", "approval": "clerks" })).unwrap();
    (scene.freezes, scene.guards) =
        (vec![asking_for("leads")], vec![(cooldown, vec![(scene.now, 1)])]);
    scene.rule();
    assert_eq!(scene.approve("oncall"), "1 of clerks and 1 of leads");
    assert_eq!(scene.reconsider(), "unchanged");
    scene.freezes.clear();
    assert_eq!(scene.reconsider(), "1 of clerks");

    // A freeze that rejects ends a request only if that is approved meanwhile.
    scene.freezes.push(Freeze::default());
    scene.now = scene.now + Duration::from_secs(60);
    assert_eq!(scene.reconsider(), "unchanged");
    scene.freezes.clear();
    assert_eq!((scene.reconsider(), scene.rule()), ("wakes".into(), "run".into()));
}

#[test]
fn a_guard_stops_a_plan_that_was_approved_before_it_was_spent() {
    let mut scene = Scene::new(&needing("sre"));
    scene.approve("oncall");
    scene.guards.push((guard(json!({ "cooldown": "1h" })).unwrap(), Vec::new()));
    assert_eq!(scene.rule(), "run");
    scene.guards[0].1.push((scene.now, 1));
    assert_eq!(scene.rule(), "COOLDOWN");
}

#[test]
fn holds_add_to_the_policys_seats_and_not_to_each_other() {
    let mut scene = Scene::new(&needing("sre"));
    for seats in ["sre", "sre and leads"] {
        let guard = guard(json!({ "cooldown": "1h", "approval": seats })).unwrap();
        scene.guards.push((guard, vec![(scene.now, 1)]));
    }
    assert_eq!(scene.rule(), "1 of leads and 2 of sre");
    assert_eq!(scene.approve("clerk"), "NO_SEAT");
    let votes = ["oncall", "backup", "lead"].map(|name| scene.approve(name));
    assert_eq!(votes, ["1 of leads and 1 of sre", "1 of leads", "decided"]);
    assert_eq!(scene.rule(), "run");
}

#[test]
fn a_budget_passes_exactly_the_changes_that_keep_every_window_within_it() {
    const WINDOW: i64 = 10_000;
    let requests = prop::collection::vec((0..4000_i64, 0..6_u64), 40);
    let property = |(max_changes, max_cost, requests): (usize, u64, Vec<(i64, u64)>)| {
        let settings = json!({ "window": "10s", "max_changes": max_changes, "max_cost": max_cost });
        let guard = guard(settings).unwrap();
        // The guard sees only what `within_window` keeps. The test keeps every change.
        let (mut millis, mut kept, mut all) = (0, Vec::new(), Vec::<(i64, u64)>::new());
        for (gap, cost) in requests {
            millis += gap;
            let now = Timestamp::from_millis(millis);
            let recent = all.iter().filter(|(at, _)| *at > millis - WINDOW).map(|(_, cost)| cost);
            let fits =
                recent.clone().count() < max_changes && recent.sum::<u64>() + cost <= max_cost;
            prop_assert_eq!(answer(&guard, &kept, cost, now) == "pass", fits);
            if fits {
                kept = guard.within_window(&kept, now);
                kept.push((now, cost));
                all.push((millis, cost));
            }
        }
        Ok(())
    };
    seeded(100).run(&(1..6_usize, 1..15_u64, requests), property).unwrap();
}
