//! When votes make a grant, and which calls it serves.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use countersign_trust::{Identity, Oidc, oidc};

use super::scene::{ALLOW, Scene, needing};
use crate::model::{Ballot, CastVote, Channel, Decision, GrantTerms};
use crate::rules::freeze::Freeze;
use crate::rules::grants::SIGN_IN_LIFETIME;
use crate::rules::{Roster, SkillProfile, granting};

pub const MINUTE: Duration = Duration::from_secs(60);

pub fn granting(seats: &str, limit: &str) -> String {
    format!("@grant({limit:?}) {}", needing(seats))
}

pub fn terms(length: &str, uses: u32, any_input: bool) -> GrantTerms {
    GrantTerms { length: length.parse().ok(), uses: NonZeroU32::new(uses), any_input }
}

/// `monitor` has asked to set this target to 1, and `oncall` has approved that with these terms.
fn granted(policy: &str, target: Option<&str>, terms: GrantTerms) -> Scene {
    let mut scene = Scene::new(policy);
    scene.ask("monitor", target, 1);
    scene.rule();
    assert_eq!(scene.approve_with_grant("oncall", terms), "decided");
    assert_eq!((scene.rule(), scene.grants[0].used), ("run".into(), 0));
    scene
}

fn ruling(scene: &mut Scene, target: Option<&str>, value: i64) -> String {
    scene.ask("monitor", target, value);
    scene.rule()
}

#[test]
fn a_grant_covers_one_requester_and_skill_and_its_target_or_input_or_any() {
    let (a, b) = (Some("a"), Some("b"));
    for (target, any_input, covered, not_covered) in [
        (a, false, &[(a, 1), (a, 2)][..], &[(b, 1), (None, 1)][..]),
        (None, false, &[(None, 1)], &[(None, 2), (a, 1)]),
        (a, true, &[(a, 2), (b, 2), (None, 3)], &[]),
    ] {
        let mut scene = granted(&granting("sre", "1h, any input"), target, terms("", 0, any_input));
        for (asked, expected) in [(covered, "run"), (not_covered, "1 of sre")] {
            for (target, value) in asked {
                assert_eq!(ruling(&mut scene, *target, *value), expected, "{target:?} {value}");
            }
        }
        scene.ask("clerk", target, 1);
        assert_eq!(scene.rule(), "1 of sre");
        scene.ask("monitor", target, 1);
        scene.plan.skill = "get".into();
        scene.open_case();
        assert_eq!(scene.rule(), "1 of sre");
    }
}

#[test]
fn a_grant_ends_with_its_last_use_or_at_its_time() {
    let policy = granting("sre", "1h");
    let mut scene = granted(&policy, None, terms("", 2, false));
    assert_eq!([1; 3].map(|value| ruling(&mut scene, None, value)), ["run", "run", "1 of sre"]);
    for (length, minutes) in [("10m", 10), ("", 60)] {
        let mut scene = granted(&policy, None, terms(length, 0, false));
        scene.now = scene.now + MINUTE * minutes - Duration::from_millis(1);
        assert_eq!(ruling(&mut scene, None, 1), "run");
        scene.now = scene.now + Duration::from_millis(1);
        assert_eq!(ruling(&mut scene, None, 1), "1 of sre");
    }
}

#[test]
fn a_vote_for_more_than_every_asking_rule_allows_is_refused_and_not_counted() {
    let wide = granting("sre", "2h, any input");
    for (policy, asked) in [
        (needing("sre"), terms("", 0, false)),
        (wide.clone() + &needing("sre"), terms("", 0, false)),
        (wide.clone() + &granting("sre", "1h, any input"), terms("61m", 0, false)),
        (wide.clone() + &granting("sre", "2h"), terms("", 0, true)),
    ] {
        let mut scene = Scene::new(&policy);
        assert_eq!(scene.approve_with_grant("oncall", asked), "NO_GRANT", "{policy}");
        assert_eq!(scene.rule(), "1 of sre");
    }
    granted(&(wide.clone() + ALLOW), None, terms("2h", 0, true));

    let mut dry_run = Scene::new(&wide);
    dry_run.plan.shadow = true;
    dry_run.open_case();
    assert_eq!(dry_run.approve_with_grant("oncall", terms("", 0, false)), "NO_GRANT");
}

#[test]
fn only_a_full_quorum_makes_a_grant_and_the_least_that_was_asked_for_wins() {
    let policy = granting("2 of sre", "1h, any input");
    let mut scene = Scene::new(&policy);
    assert_eq!(scene.approve_with_grant("oncall", terms("10m", 9, true)), "1 of sre");
    assert_eq!(scene.grants, []);
    assert_eq!(scene.approve_with_grant("backup", terms("", 3, false)), "decided");
    let grant = &scene.grants[0];
    let least = (scene.now + MINUTE * 10, NonZeroU32::new(3), false);
    assert_eq!((grant.until, grant.max_uses, grant.any_input), least);

    for last in [Decision::Approve, Decision::Deny, Decision::Return] {
        let mut scene = Scene::new(&policy);
        scene.approve_with_grant("oncall", terms("", 0, false));
        assert_eq!((scene.vote("backup", last), scene.grants), ("decided".into(), Vec::new()));
    }
}

#[test]
fn neither_broken_glass_nor_a_denial_of_a_held_request_makes_a_grant() {
    let held = || {
        let mut scene = Scene::new(&granting("sre", "1h"));
        scene.freezes.push(Freeze { approval: Some("clerks".into()), ..Freeze::default() });
        scene.rule();
        assert_eq!(scene.approve_with_grant("oncall", terms("", 0, false)), "1 of clerks");
        scene
    };
    let mut scene = held();
    let glass = Ballot { break_glass: true, ..scene.ballot(Decision::Approve) };
    let with_grant = Ballot { grant: Some(terms("", 0, false)), ..scene.ballot(Decision::Approve) };
    let both = Ballot { break_glass: true, ..with_grant };
    assert_eq!(scene.cast("root", Channel::Api, &both), "INVALID_PARAMS");
    assert_eq!(
        (scene.cast("root", Channel::Api, &glass), scene.grants.len()),
        ("decided".into(), 0)
    );
    for (decision, made) in [(Decision::Deny, 0), (Decision::Approve, 1)] {
        let mut scene = held();
        assert_eq!((scene.vote("clerk", decision), scene.grants.len()), ("decided".into(), made));
    }
}

#[test]
fn each_call_under_a_grant_gets_its_own_ruling() {
    let rule = |annotations: &str, effect: &str, value: i64| {
        format!(
            "{annotations} {effect} (principal, action, resource) \
             when {{ context.input.value == {value} }};"
        )
    };
    let policy = [
        granting("sre", "1h, any input"),
        rule("", "forbid", 2),
        rule(r#"@approval("sre")"#, "permit", 3),
        rule(r#"@approval("2 of sre") @grant("1h, any input")"#, "permit", 4),
        rule(r#"@approval("sre") @grant("1h")"#, "permit", 5),
        rule(r#"@approval("sre") @grant("5m, any input")"#, "permit", 6),
        rule(r#"@approval("sre") @grant("1h, any input") @channels("console")"#, "permit", 7),
    ];
    let mut scene = granted(&policy.concat(), Some("a"), terms("", 0, true));
    assert_eq!(ruling(&mut scene, Some("b"), 6), "run");
    scene.now = scene.now + MINUTE * 5;
    for (target, value, expected) in [
        ("b", 1, "run"),
        ("a", 2, "POLICY_DENIED"),
        ("a", 3, "1 of sre"),
        ("a", 4, "2 of sre"),
        ("a", 5, "run"),
        ("b", 5, "1 of sre"),
        ("a", 6, "1 of sre"),
        ("a", 7, "1 of sre (by console)"),
    ] {
        assert_eq!(ruling(&mut scene, Some(target), value), expected, "{target} {value}");
    }
    scene.freezes.push(Freeze::default());
    assert_eq!(ruling(&mut scene, Some("a"), 1), "FROZEN");
}

#[test]
fn a_seat_that_a_freeze_adds_needs_a_fresh_vote_from_someone_else() {
    let held = || {
        let mut scene = granted(&granting("sre", "1h"), None, terms("", 0, false));
        scene.freezes.push(Freeze { approval: Some("sre".into()), ..Freeze::default() });
        assert_eq!(ruling(&mut scene, None, 1), "1 of sre");
        scene
    };
    let mut scene = held();
    assert_eq!((scene.approve("backup"), scene.rule()), ("decided".into(), "run".into()));
    assert_eq!(scene.grants[0].used, 1);

    // The granter's own vote is one of two, as if there were no grant.
    let mut scene = held();
    assert_eq!(["laptop", "backup"].map(|name| scene.approve(name)), ["1 of sre", "decided"]);
    assert_eq!((scene.rule(), scene.grants[0].used), ("run".into(), 0));

    let mut scene = held();
    scene.grants.clear();
    assert_eq!(scene.reconsider(), "2 of sre");
}

#[test]
fn a_request_that_was_put_to_people_is_not_taken_up_by_a_later_grant() {
    let mut scene = granted(&granting("sre", "1h"), None, terms("", 0, false));
    let later = std::mem::take(&mut scene.grants);
    assert_eq!(ruling(&mut scene, None, 1), "1 of sre");
    scene.grants = later;
    assert_eq!((scene.reconsider(), scene.rule()), ("unchanged".into(), "1 of sre".into()));
}

#[test]
fn a_retry_needs_its_grant_still_but_no_further_use_of_it() {
    let mut scene = granted(&granting("sre", "1h"), None, terms("", 1, false));
    assert_eq!(ruling(&mut scene, None, 1), "run");
    scene.case.calls = 1;
    assert_eq!(scene.rule(), "run");
    scene.grants.clear();
    assert_eq!(scene.rule(), "1 of sre");
}

#[test]
fn a_grant_lapses_when_its_rule_its_skill_or_a_right_changes_and_not_otherwise() {
    fn oncall(scene: &mut Scene, change: fn(Identity) -> Identity) {
        scene.set_member("oncall", Some(change(Identity::new("oncall"))));
    }
    fn entitled(identity: Identity) -> Identity {
        identity.with_scopes(["approve"]).with_groups(["sre"])
    }
    type Change = fn(&mut Scene);
    let changes: [(Change, &str); 9] = [
        (|scene| scene.set_policy(&format!("// A note\n{ALLOW}\n{}", granting("sre", "1h"))), ""),
        (|scene| oncall(scene, |one| entitled(one).with_groups(["dba"])), ""),
        (|scene| scene.set_policy(&granting("sre", "2h")), "rule"),
        (|scene| scene.set_member("oncall", None), "granter"),
        (|scene| oncall(scene, |one| one.with_scopes(["approve"])), "granter"),
        (|scene| oncall(scene, |one| one.with_groups(["sre"])), "granter"),
        (|scene| oncall(scene, |one| entitled(one).with_person("monitor")), "granter"),
        (|scene| scene.set_member("monitor", Some(Identity::new("monitor"))), "requester"),
        (
            |scene| {
                let other = SkillProfile { setup: "other".into(), ..SkillProfile::default() };
                scene.rules.skills.insert("set".into(), Arc::new(other));
            },
            "skill",
        ),
    ];
    for (change, cause) in changes {
        let mut scene = granted(&granting("sre", "1h"), None, terms("", 0, false));
        change(&mut scene);
        let lapse = scene.grants[0].lapse(&scene.rules);
        assert!(lapse.map_or(cause.is_empty(), |why| !cause.is_empty() && why.contains(cause)));
        assert_eq!(ruling(&mut scene, None, 1) == "run", cause.is_empty(), "{lapse:?}");
    }
}

#[test]
fn a_grant_from_someone_of_a_provider_lasts_no_longer_than_a_sign_in() {
    let mut scene = granted(&granting("sre", "7d"), None, terms("", 0, false));
    assert_eq!(scene.grants[0].until, scene.now + MINUTE * 60 * 24 * 7);
    let provider = Oidc::new("https://id.example", "gate").unwrap().with_grant("sre", ["approve"]);
    let ann = oidc::hypothetical_caller(
        &provider,
        "https://id.example#ann",
        &["sre".into()],
        Default::default(),
    );
    let members = Arc::into_inner(scene.rules.roster).unwrap().members.into_values();
    scene.rules.roster = Roster::new(members, vec![provider], []).into();
    let vote = scene.case.votes[0].vote.clone();
    (scene.case.votes, scene.case.grant_made) =
        (vec![CastVote { vote, identity: ann.unwrap() }], None);
    let grant = granting::made_by_votes(&scene.rules, &scene.case, scene.now + MINUTE).unwrap();
    assert_eq!(grant.until, scene.now + SIGN_IN_LIFETIME);
}
