//! What a plan gets, before and after its votes.

use std::sync::Arc;
use std::time::Duration;

use countersign_trust::Identity;

use super::scene::{ALLOW, EXPIRY, Scene, needing};
use crate::model::Decision;
use crate::rules::SkillProfile;

#[test]
fn a_new_plan_runs_waits_or_is_rejected_as_the_policy_says() {
    let forbid = format!("{ALLOW} forbid (principal, action, resource);");
    let broken = "permit (principal, action, resource) when { context.input.absent };";
    for (policy, expected) in [
        (ALLOW, "run"),
        (&needing("2 of sre and leads"), "1 of leads and 2 of sre"),
        (&forbid, "POLICY_DENIED"),
        ("", "POLICY_DENIED"),
        (broken, "POLICY_ERROR"),
    ] {
        assert_eq!(Scene::new(policy).rule(), expected, "{policy}");
    }
}

#[test]
fn with_no_policy_a_read_runs_and_a_change_needs_any_one_person() {
    let mut read = Scene::asked_by("monitor", None);
    read.plan.skill = "get".into();
    assert_eq!(read.rule(), "run");

    let mut change = Scene::asked_by("monitor", None);
    assert_eq!(change.rule(), "any approver");
    assert_eq!(change.approve("bot"), "NO_SEAT");
    assert_eq!(change.approve("clerk"), "decided");
    assert_eq!(change.rule(), "run");
}

#[test]
fn one_denial_outweighs_any_approvals() {
    let mut scene = Scene::new(&needing("2 of sre"));
    assert_eq!(scene.approve("backup"), "1 of sre");
    assert_eq!(scene.vote("oncall", Decision::Deny), "decided");
    assert_eq!(scene.rule(), "APPROVAL_DENIED");
    scene.set_policy(ALLOW);
    assert_eq!(scene.rule(), "APPROVAL_DENIED");
}

#[test]
fn an_approved_plan_runs_until_the_moment_that_it_expires() {
    let mut scene = Scene::new(&needing("sre"));
    scene.approve("oncall");
    scene.now = scene.now + (EXPIRY - Duration::from_millis(1));
    assert_eq!(scene.rule(), "run");
    scene.now = scene.plan.expires_at;
    assert_eq!(scene.rule(), "APPROVAL_EXPIRED");
}

#[test]
fn votes_on_an_earlier_plan_count_for_nothing() {
    let mut scene = Scene::new(&needing("2 of sre"));
    scene.approve("oncall");
    scene.vote("backup", Decision::Return);
    scene.replan();
    assert_eq!(scene.rule(), "2 of sre");
    assert_eq!(scene.approve("oncall"), "1 of sre");
}

#[test]
fn todays_policy_decides_not_the_one_at_the_time_of_the_votes() {
    let forbid = format!("{ALLOW} forbid (principal, action, resource);");
    for (policy, expected) in [
        (needing("sre"), "run"),
        (needing("2 of sre"), "1 of sre"),
        (needing("leads"), "1 of leads"),
        (forbid, "POLICY_DENIED"),
    ] {
        let mut scene = Scene::new(&needing("sre"));
        assert_eq!(scene.approve("oncall"), "decided");
        scene.set_policy(&policy);
        assert_eq!(scene.rule(), expected, "{policy}");
    }
}

#[test]
fn a_vote_stops_counting_when_its_voter_loses_the_right_to_it() {
    let oncall = || Identity::new("oncall").with_scopes(["approve"]).with_groups(["sre"]);
    for (what, today, expected) in [
        ("unchanged", Some(oncall()), "run"),
        ("removed", None, "1 of sre"),
        ("out of the group", Some(Identity::new("oncall").with_scopes(["approve"])), "1 of sre"),
        ("without the scope", Some(Identity::new("oncall").with_groups(["sre"])), "1 of sre"),
        ("in another tenant", Some(oncall().with_tenant("other")), "1 of sre"),
        ("now the requester's person", Some(oncall().with_person("monitor")), "1 of sre"),
    ] {
        let mut scene = Scene::new(&needing("sre"));
        assert_eq!(scene.approve("oncall"), "decided");
        scene.set_member("oncall", today);
        assert_eq!(scene.rule(), expected, "{what}");
    }
}

#[test]
fn an_approved_plan_is_rejected_once_its_requester_may_not_ask_for_it() {
    let elsewhere = Identity::new("monitor").with_scopes(["skill:*"]).with_tenant("other");
    for today in [None, Some(Identity::new("monitor").with_scopes(["skill:get"])), Some(elsewhere)]
    {
        let mut scene = Scene::new(&needing("sre"));
        scene.approve("oncall");
        scene.set_member("monitor", today);
        assert_eq!(scene.rule(), "POLICY_DENIED");
    }
}

#[test]
fn a_plan_is_stale_once_its_skill_is_removed_or_set_up_differently() {
    let skill = || SkillProfile { id: "set".into(), ..SkillProfile::default() };
    for (today, expected) in [
        (Some(skill()), "run"),
        (None, "PLAN_STALE"),
        (Some(SkillProfile { setup: "other".into(), ..skill() }), "PLAN_STALE"),
        (Some(SkillProfile { backend: "other".into(), ..skill() }), "PLAN_STALE"),
    ] {
        let mut scene = Scene::new(ALLOW);
        scene.rules.skills =
            today.map(|skill| ("set".into(), Arc::new(skill))).into_iter().collect();
        assert_eq!(scene.rule(), expected);
    }
}
