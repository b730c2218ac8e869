//! Reading seats, and filling them.

use countersign_trust::Identity;
use proptest::prelude::*;

use super::scene::seeded;
use crate::model::Channel;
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
    assert_eq!(seats.left_open_by(&[both.clone(), alias]).count(), 1);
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
        "sre or ops",
        "sre,ops",
        "sre and sre",
        "-1 of sre",
    ] {
        assert!(text.parse::<Seats>().is_err(), "{text:?}");
    }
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
            prop_assert_eq!(seats.left_open_by(&voters).count(), open);
        }
        let twice = [voters.clone(), voters].concat();
        prop_assert_eq!(seats.left_open_by(&twice).count(), open);
        Ok(())
    };
    seeded(300).run(&(seats, people), property).unwrap();
}
