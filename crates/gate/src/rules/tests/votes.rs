//! Who may vote, and what each vote changes.

use countersign_trust::Identity;

use super::scene::{ALLOW, Scene, needing};
use crate::model::Decision::{Approve, Deny, Escalate, Return};
use crate::model::{Ballot, Channel, Decision};
use crate::rules::count::MAX_NOTE_BYTES;

/// A voter, their decision, and what `Scene::vote` should say of it.
type Step = (&'static str, Decision, &'static str);

fn play(scene: &mut Scene, steps: &[Step]) {
    for (index, (name, decision, expected)) in steps.iter().enumerate() {
        assert_eq!(scene.vote(name, *decision), *expected, "step {index} of {steps:?}");
    }
}

#[test]
fn a_quorum_takes_different_people_of_the_groups_that_are_asked() {
    let rows: [(&str, &[Step], &str); 6] = [
        ("2 of sre", &[("backup", Approve, "1 of sre"), ("oncall", Approve, "decided")], "run"),
        ("2 of sre", &[("clerk", Approve, "NO_SEAT"), ("clerk", Deny, "NO_SEAT")], "2 of sre"),
        (
            "2 of sre",
            &[
                ("oncall", Approve, "1 of sre"),
                ("oncall", Approve, "ALREADY_VOTED"),
                ("laptop", Approve, "ALREADY_VOTED"),
            ],
            "1 of sre",
        ),
        (
            "sre and clerks",
            &[("oncall", Approve, "1 of clerks"), ("backup", Approve, "NO_SEAT")],
            "1 of clerks",
        ),
        // `lead` takes one seat, and moves to the other when `oncall` comes.
        ("sre and leads", &[("lead", Approve, "1 of sre"), ("oncall", Approve, "decided")], "run"),
        // Someone who has approved can still say no.
        (
            "2 of sre",
            &[("oncall", Approve, "1 of sre"), ("oncall", Deny, "decided")],
            "APPROVAL_DENIED",
        ),
    ];
    for (seats, steps, ruling) in rows {
        let mut scene = Scene::new(&needing(seats));
        play(&mut scene, steps);
        assert_eq!(scene.rule(), ruling, "{steps:?}");
    }
}

#[test]
fn nobody_decides_their_own_request_under_any_of_their_identities() {
    for requester in ["lead", "assistant"] {
        for decision in [Approve, Deny, Return] {
            let mut scene = Scene::asked_by(requester, Some(&needing("sre")));
            assert_eq!(scene.vote("lead", decision), "OWN_REQUEST");
        }
    }
}

#[test]
fn a_vote_must_name_the_present_plan() {
    let mut scene = Scene::new(&needing("sre"));
    let earlier = [Approve, Deny, Return].map(|decision| scene.ballot(decision));
    scene.replan();
    for ballot in earlier {
        assert_eq!(scene.cast("oncall", Channel::Api, &ballot), "DIGEST_MISMATCH");
    }
}

#[test]
fn an_approval_counts_only_on_the_rules_channels_and_a_denial_on_any() {
    for (channel, decision, expected) in [
        (Channel::Console, Approve, "decided"),
        (Channel::Slack, Approve, "WRONG_CHANNEL"),
        (Channel::Api, Approve, "WRONG_CHANNEL"),
        (Channel::Slack, Deny, "decided"),
    ] {
        let mut scene = Scene::new(&format!(r#"@channels("console") {}"#, needing("sre")));
        let ballot = scene.ballot(decision);
        assert_eq!(scene.cast("oncall", channel, &ballot), expected, "{channel} {decision:?}");
    }
}

#[test]
fn a_malformed_ballot_is_refused() {
    let too_long = "x".repeat(MAX_NOTE_BYTES + 1);
    for (decision, note, break_glass) in [
        (Approve, &*too_long, false),
        (Escalate, "only agents do", false),
        (Return, " ", false),
        (Approve, " ", true),
        (Deny, "glass goes only with an approval", true),
    ] {
        let mut scene = Scene::new(&needing("sre"));
        let ballot = Ballot { note: Some(note.into()), break_glass, ..scene.ballot(decision) };
        assert_eq!(scene.cast("oncall", Channel::Api, &ballot), "INVALID_PARAMS", "{decision:?}");
    }
}

#[test]
fn breaking_glass_skips_every_seat_but_no_forbid_and_only_for_those_who_may() {
    let break_glass = |scene: &mut Scene, name| {
        let ballot = Ballot { break_glass: true, ..scene.ballot(Approve) };
        scene.cast(name, Channel::Api, &ballot)
    };
    let mut scene = Scene::new(&needing("2 of sre"));
    assert_eq!(scene.approve("root"), "NO_SEAT");
    assert_eq!(break_glass(&mut scene, "oncall"), "NO_BREAK_GLASS");
    let by_slack = Ballot { break_glass: true, ..scene.ballot(Approve) };
    assert_eq!(scene.cast("root", Channel::Slack, &by_slack), "NO_BREAK_GLASS");
    assert_eq!(break_glass(&mut scene, "root"), "decided");
    assert_eq!(scene.rule(), "run");
    scene.set_policy(&format!("{ALLOW} forbid (principal, action, resource);"));
    assert_eq!(scene.rule(), "POLICY_DENIED");

    let mut own = Scene::asked_by("root", Some(&needing("sre")));
    assert_eq!(break_glass(&mut own, "root"), "OWN_REQUEST");
}

#[test]
fn a_supervisor_fills_its_own_seat_or_passes_it_to_people() {
    let rows: [(&str, &[Step], &str); 7] = [
        ("guardrail", &[("bot", Approve, "decided")], "run"),
        (
            "guardrail and sre",
            &[("bot", Approve, "1 of sre"), ("oncall", Approve, "decided")],
            "run",
        ),
        ("guardrail", &[("bot", Escalate, "1 of sre"), ("clerk", Approve, "NO_SEAT")], "1 of sre"),
        ("guardrail", &[("bot", Deny, "decided")], "APPROVAL_DENIED"),
        ("sre", &[("bot", Approve, "NO_SEAT"), ("bot", Escalate, "NO_SEAT")], "1 of sre"),
        ("guardrail", &[("bot", Escalate, "1 of sre"), ("oncall", Approve, "decided")], "run"),
        (
            "guardrail and sre",
            &[("oncall", Approve, "1 of guardrail"), ("bot", Escalate, "1 of sre")],
            "1 of sre",
        ),
    ];
    for (seats, steps, ruling) in rows {
        let mut scene = Scene::new(&needing(seats));
        play(&mut scene, steps);
        assert_eq!(scene.rule(), ruling, "{steps:?}");
    }
}

#[test]
fn a_person_who_could_fill_either_seat_leaves_the_supervisor_its_own() {
    let mut scene = Scene::new(&needing("guardrail and sre"));
    let oncall = Identity::new("oncall").with_scopes(["approve"]).with_groups(["sre", "guardrail"]);
    scene.set_member("oncall", Some(oncall));
    assert_eq!(scene.approve("oncall"), "1 of sre");
    assert_eq!(scene.approve("bot"), "decided");
    assert_eq!(scene.rule(), "run");
}

#[test]
fn any_approver_wakes_a_task_that_todays_policy_no_longer_makes_wait() {
    for (policy, ruling) in [(ALLOW, "run"), ("", "POLICY_DENIED")] {
        let mut scene = Scene::new(&needing("2 of sre"));
        assert_eq!(scene.rule(), "2 of sre");
        scene.set_policy(policy);
        assert_eq!(scene.approve("clerk"), "decided");
        assert_eq!(scene.rule(), ruling);
    }
}

#[test]
fn a_supervisor_and_its_person_fill_one_seat_and_its_people_may_fill_the_other_in_any_order() {
    for (seats, person, third) in [
        ("guardrail and clerks", "clerk", "oncall"),
        ("guardrail and sre", "backup", "oncall"),
        ("guardrail and leads", "lead", "backup"),
    ] {
        for order in [["bot", person], [person, "bot"]] {
            let mut scene = Scene::new(&needing(seats));
            let roster = std::sync::Arc::get_mut(&mut scene.rules.roster).unwrap();
            let bot = roster.supervisors.get_mut("bot").unwrap();
            bot.identity = bot.identity.clone().with_person(person);
            scene.rule();
            let [_, open] = order.map(|voter| scene.approve(voter));
            assert!(open.contains("1 of sre"), "{seats} after {order:?}: {open}");
            assert_eq!(scene.approve(person), "ALREADY_VOTED");
            assert_eq!((scene.approve(third), scene.rule()), ("decided".into(), "run".into()));
        }
    }
}
