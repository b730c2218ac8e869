//! Reading seats, and filling them.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use countersign_trust::Identity;
use proptest::prelude::*;

use super::scene::{Scene, needing, seeded};
use crate::model::{Channel, Decision};
use crate::rules::{Seats, Voter};

fn person(name: &str, groups: &[&str]) -> Voter {
    Voter {
        identity: Identity::new(name).with_groups(groups.iter().copied()),
        channel: Channel::Api,
    }
}

#[test]
fn one_person_fills_one_seat_and_moves_over_for_another() {
    let seats: Seats = "guardrail and sre".parse().unwrap();
    let (both, guard) = (person("a", &["sre", "guardrail"]), person("b", &["guardrail"]));
    let mut alias = person("a's bot", &["sre"]);
    alias.identity = alias.identity.with_person("A");
    assert_eq!(seats.left_open_by(&[both.clone(), alias]).to_string(), "1 of sre");
    assert!(seats.left_open_by(&[both, guard.clone()]).is_empty());
    assert_eq!(seats.left_open_by(&[guard, person("c", &["guardrail"])]).to_string(), "1 of sre");
}

#[test]
fn a_passed_seat_needs_one_more_person_and_an_agent_is_never_just_anyone() {
    let agent = Voter { channel: Channel::Agent, ..person("bot", &["guardrail"]) };
    let mut seats: Seats = "guardrail and sre".parse().unwrap();
    seats.pass_on(&agent, "sre", &[]);
    seats.pass_on(&agent, "sre", &[]);
    assert_eq!(seats.to_string(), "2 of sre");
    let mut for_agents = "guardrail".parse::<Seats>().unwrap().only_by(&[Channel::Agent].into());
    for_agents.pass_on(&agent, "sre", &[]);
    assert!(for_agents.has_one_for(&person("a", &["sre"])));
    assert!(!Seats::any_one().has_one_for(&agent));
}

#[test]
fn each_group_needs_the_largest_number_that_any_rule_asks_for() {
    let mut seats: Seats = "2 of sre and guardrail".parse().unwrap();
    seats.merge(&"sre and 3 of guardrail".parse().unwrap());
    assert_eq!(seats.to_string(), "3 of guardrail and 2 of sre");
}

#[test]
fn an_unreadable_seat_is_an_error_and_never_no_seat() {
    for text in [
        "",
        "2",
        "0 of sre",
        "two of sre",
        "2 sre",
        "2 of",
        "sre and",
        "sre or",
        "or sre",
        "sre or and ops",
        "sre, and ops",
        "(sre or ops) and leads",
        "a or b or c or d or e or f or g or h or i",
        "sre,ops",
        "sre and sre",
        "-1 of sre",
    ] {
        assert!(text.parse::<Seats>().is_err(), "{text:?}");
    }
}

#[test]
fn and_binds_tighter_than_or_and_what_is_shown_reads_back_the_same() {
    for (text, shown) in [
        ("2 of sre or leads", "2 of sre or 1 of leads"),
        ("sre and dba or 2 of leads", "1 of dba and 1 of sre, or 2 of leads"),
        ("2 of sre or sre and leads", "2 of sre, or 1 of leads and 1 of sre"),
        ("sre and leads or sre", "1 of sre"),
        // These were groups' names before `or` meant anything.
        ("or", "1 of or"),
        ("sre and 2 of or", "2 of or and 1 of sre"),
        ("sre(eu) and (ops)", "1 of (ops) and 1 of sre(eu)"),
    ] {
        let seats: Seats = text.parse().unwrap();
        assert_eq!((&*seats.to_string(), shown.parse()), (shown, Ok(seats.clone())));
        assert_eq!(serde_json::from_value::<Seats>(serde_json::json!(seats)).unwrap(), seats);
    }
}

#[test]
fn every_matching_rule_must_be_met_each_in_one_of_its_ways() {
    for (one, other, expected) in [
        ("sre or leads", "dba", "1 of dba and 1 of sre, or 1 of dba and 1 of leads"),
        ("sre or leads", "sre", "1 of sre"),
        ("sre or leads", "dba or leads", "1 of dba and 1 of sre, or 1 of leads"),
    ] {
        assert_eq!(Scene::new(&(needing(one) + &needing(other))).rule(), expected);
    }
}

#[test]
fn alternatives_that_multiply_stay_few_and_ask_no_less() {
    let mut seats = Seats::default();
    (0..12).for_each(|n| seats.merge(&format!("a{n} or b{n}").parse().unwrap()));
    assert_eq!(seats.shortfall(&[]), 64 * 12);
}

#[test]
fn a_second_identity_can_take_another_seat_and_free_its_persons_first() {
    let mut scene = Scene::new(&needing("sre and clerks"));
    let laptop = Identity::new("laptop").with_scopes(["approve"]).with_groups(["clerks"]);
    scene.set_member("laptop", Some(laptop.with_person("oncall")));
    let votes = ["oncall", "laptop", "laptop", "backup"].map(|name| scene.approve(name));
    assert_eq!(votes, ["1 of clerks", "1 of sre", "ALREADY_VOTED", "decided"]);
}

#[test]
fn a_supervisors_seat_is_passed_on_in_each_alternative() {
    let mut scene = Scene::new(&needing("guardrail and clerks or 2 of leads"));
    assert_eq!(scene.vote("bot", Decision::Escalate), "1 of clerks and 1 of sre, or 2 of leads");
}

/// The votes are cast one by one, so that a refusal in one order would show.
#[test]
fn the_order_of_votes_never_changes_the_outcome() {
    const GROUPS: [&str; 3] = ["a", "b", "c"];
    let set = || prop::collection::btree_map(prop::sample::select(&GROUPS[..]), 1..3_usize, 1..3);
    let rules = prop::collection::vec(prop::collection::vec(set(), 1..4), 1..3);
    let people = prop::collection::vec(prop::sample::subsequence(&GROUPS[..], 0..=3), 4);
    let orders = prop::collection::vec(Just(vec![0, 1, 2, 3]).prop_shuffle(), 4);
    type Rule = Vec<BTreeMap<&'static str, usize>>;
    let outcomes = RefCell::new(BTreeSet::new());
    let property = |(rules, people, orders): (Vec<Rule>, Vec<Vec<&str>>, Vec<Vec<usize>>)| {
        let text = |rule: &Rule| {
            let set = |set: &BTreeMap<_, _>| {
                Vec::from_iter(set.iter().map(|(group, n)| format!("{n} of {group}"))).join(" and ")
            };
            needing(&Vec::from_iter(rule.iter().map(set)).join(" or "))
        };
        // One way of the first rule and one of the last, with the larger number for each group.
        let can_pass = rules[0].iter().any(|one| {
            rules[rules.len() - 1].iter().any(|other| {
                let count = |group| one.get(group).max(other.get(group)).copied().unwrap_or(0);
                let seats = GROUPS.iter().flat_map(|group| vec![*group; count(group)]);
                let seats: Vec<_> = seats.collect();
                most_filled(&seats, &people) == seats.len()
            })
        });
        let mut scene = Scene::new(&rules.iter().map(text).collect::<String>());
        for (groups, n) in people.iter().zip(0..) {
            let voter = person(&format!("p{n}"), groups).identity.with_scopes(["approve"]);
            scene.set_member(&format!("p{n}"), Some(voter));
        }
        for order in orders {
            scene.replan();
            let is_decided = order.iter().any(|n| scene.approve(&format!("p{n}")) == "decided");
            prop_assert_eq!((is_decided, scene.rule() == "run"), (can_pass, can_pass));
        }
        outcomes.borrow_mut().insert(can_pass);
        Ok(())
    };
    seeded(150).run(&(rules, people, orders), property).unwrap();
    assert_eq!(outcomes.borrow().len(), 2, "every case had the same outcome");
}

/// The most seats that can be filled, found by trying each person in each seat.
fn most_filled(seats: &[&str], people: &[Vec<&str>]) -> usize {
    let Some((groups, others)) = people.split_first() else { return 0 };
    let seated = (0..seats.len())
        .filter(|index| groups.contains(&seats[*index]))
        .map(|index| 1 + most_filled(&[&seats[..index], &seats[index + 1..]].concat(), others));
    seated.chain([most_filled(seats, others)]).max().unwrap_or(0)
}

#[test]
fn voters_fill_as_many_seats_as_any_arrangement_could_in_whatever_order_they_come() {
    const GROUPS: [&str; 3] = ["a", "b", "c"];
    let seats = prop::collection::vec(prop::sample::select(&GROUPS[..]), 1..6);
    let people = prop::collection::vec(prop::sample::subsequence(&GROUPS[..], 0..=3), 0..6);
    let property = |(wanted, people): (Vec<&str>, Vec<Vec<&str>>)| {
        let mut seats = Seats::default();
        wanted.iter().for_each(|group| seats.add(&group.parse().unwrap()));
        let mut voters: Vec<_> =
            people.iter().zip(0..).map(|(groups, n)| person(&format!("p{n}"), groups)).collect();
        let open = wanted.len() - most_filled(&wanted, &people);
        for _ in 0..voters.len() {
            voters.rotate_left(1);
            prop_assert_eq!(seats.shortfall(&voters), open);
        }
        let twice = [voters.clone(), voters].concat();
        prop_assert_eq!(seats.shortfall(&twice), open);
        Ok(())
    };
    seeded(300).run(&(seats, people), property).unwrap();
}
