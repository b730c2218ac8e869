//! Rules that read the time.

use std::time::Duration;

use countersign_protocol::Timestamp;
use jiff::tz::TimeZone;

use super::scene::{ALLOW, Scene, needing, parse_policy};
use crate::rules::guards::Usage;
use crate::rules::prospect::{Prospect, prospect};
use crate::rules::waiting;

const MINUTE: Duration = Duration::from_secs(60);

/// A request that is made at this time, under a policy in Berlin.
fn in_berlin(policy: &str, at: &str) -> Scene {
    let mut scene = Scene::new(policy);
    let policy = parse_policy(policy).in_time_zone(TimeZone::get("Europe/Berlin").unwrap());
    scene.rules.policy = Some(policy.into());
    scene.now = at.parse().unwrap();
    scene.replan();
    scene
}

#[test]
fn local_time_is_what_the_clocks_show_on_both_sides_of_a_change_of_daylight_saving_time() {
    for (at, date, weekday, hour, minute) in [
        ("2026-03-27T15:00:00Z", "2026-03-27", "Fri", 16, 0),
        ("2026-03-29T00:59:59.999Z", "2026-03-29", "Sun", 1, 59),
        ("2026-03-29T01:00:00Z", "2026-03-29", "Sun", 3, 0),
        ("2026-03-29T22:00:00Z", "2026-03-30", "Mon", 0, 0),
        ("2026-10-25T00:30:00Z", "2026-10-25", "Sun", 2, 30),
        ("2026-10-25T01:30:00Z", "2026-10-25", "Sun", 2, 30),
        ("2026-12-31T23:00:00Z", "2027-01-01", "Fri", 0, 0),
    ] {
        let policy = format!(
            "permit (principal, action, resource) when {{
                context.now == datetime({at:?}) && context.local ==
                    {{ date: {date:?}, weekday: {weekday:?}, hour: {hour}, minute: {minute} }}
            }};"
        );
        assert_eq!(in_berlin(&policy, at).rule(), "run", "{at}");
        assert_eq!(in_berlin(&policy, "2026-01-01T00:00:00Z").rule(), "POLICY_DENIED");
    }
}

const AFTER_FOUR: &str = "(principal, action, resource) when { context.local.hour >= 16 };";

#[test]
fn a_window_that_closes_while_a_request_waits_stops_its_call_and_its_approvers_stay_the_same() {
    let policy = format!("{} @id(\"late\") forbid {AFTER_FOUR}", needing("2 of sre"));
    let mut scene = in_berlin(&policy, "2026-03-27T14:59:00Z");
    assert_eq!((scene.rule(), scene.approve("oncall")), ("2 of sre".into(), "1 of sre".into()));
    scene.now = scene.now + MINUTE;
    assert_eq!(scene.reconsider(), "unchanged");
    assert_eq!(scene.case.cached_seats.refused_by.as_ref().unwrap().1, ["late"]);
    assert_eq!(["clerk", "backup"].map(|name| scene.approve(name)), ["NO_SEAT", "decided"]);
    assert_eq!(scene.rule(), "POLICY_DENIED");
}

#[test]
fn a_waiting_request_needs_the_seats_of_the_hour() {
    let late = format!("{ALLOW} @approval(\"leads\") permit {AFTER_FOUR}");
    let mut scene = in_berlin(&(needing("clerks") + &late), "2026-03-27T14:59:30Z");
    assert_eq!(scene.rule(), "1 of clerks");
    let next = waiting::next_change(&scene.rules, &scene.case, &Usage::default(), scene.now);
    scene.now = next.unwrap();
    assert_eq!(scene.now, "2026-03-27T15:00:00Z".parse::<Timestamp>().unwrap());
    assert_eq!(scene.reconsider(), "1 of clerks and 1 of leads");

    let mut scene = in_berlin(&late, "2026-03-27T22:59:00Z");
    assert_eq!(scene.rule(), "1 of leads");
    scene.now = scene.now + MINUTE;
    assert_eq!((scene.reconsider(), scene.rule()), ("wakes".into(), "run".into()));
}

#[test]
fn a_reload_in_a_closed_window_puts_the_request_to_nobody_new() {
    let policy = format!("{} forbid {AFTER_FOUR}", needing("sre"));
    let mut scene = in_berlin(&policy, "2026-03-27T14:59:00Z");
    assert_eq!(scene.rule(), "1 of sre");
    scene.now = scene.now + MINUTE;
    scene.rules.policy = in_berlin(&format!("{policy} {policy}"), "2026-03-27T15:00Z").rules.policy;
    scene.reconsider();
    assert_eq!(scene.approve("clerk"), "NO_SEAT");
}

#[test]
fn a_request_that_no_rule_about_time_can_match_is_not_asked_about_again() {
    for (who, is_asked_again) in [("root", false), ("monitor", true)] {
        let late = AFTER_FOUR.replace("principal", &format!("principal == Caller::{who:?}"));
        let mut scene =
            in_berlin(&format!("{} forbid {late}", needing("sre")), "2026-03-27T10:00Z");
        scene.rule();
        scene.reconsider();
        assert_eq!(waiting::changes_with_time(&scene.rules, &scene.case), is_asked_again);
        assert_eq!(waiting::revalidate_seats(&scene.rules, &mut scene.case), !is_asked_again);
    }
}

#[test]
fn a_tool_is_listed_outside_its_window_too() {
    let scene = Scene::new(&format!("permit {AFTER_FOUR}"));
    let (skill, caller) = (&scene.rules.skills["set"], &scene.case.requester);
    assert_eq!(prospect(&scene.rules, skill, caller, None), Prospect::Sometimes);
}
