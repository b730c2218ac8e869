//! When an incident begins and ends. These rules are pure.

use std::collections::VecDeque;
use std::time::Duration;

use countersign_protocol::{Message, TaskState, Timestamp};
use serde::{Deserialize, Serialize};

use crate::alerts::{Alerts, Notice};
use crate::{Sample, Verdict};

const KEPT_SAMPLES: usize = 10;

/// All that is known of one service. This is a stored format: only add members that have defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Record {
    /// What the probe last held to for long enough.
    pub probe_fails: bool,
    pub alerts: Alerts,
    /// The latest one.
    pub incident: Option<Incident>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Incident {
    pub since: Timestamp,
    /// Stored before it is sent, so that every send is the same message.
    pub request: Message,
    pub task_id: Option<String>,
    pub ending: Option<Ending>,
    pub recovered: Option<bool>,
    /// Whether the next failure is another incident.
    pub is_over: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ending {
    pub at: Timestamp,
    pub state: TaskState,
    pub reason: Option<String>,
    pub text: String,
    pub heard_by: Way,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Way {
    Push,
    Stream,
    /// The gate's answer to a call.
    Answer,
}

/// The probe's latest samples. A restart begins them anew.
#[derive(Clone, Default)]
pub(crate) struct Samples {
    pub latest: VecDeque<Sample>,
    /// Since when they have had the same verdict.
    since: Timestamp,
}

impl Samples {
    pub fn push(&mut self, sample: Sample) {
        if self.verdict() != Some(sample.verdict) {
            self.since = sample.at;
        }
        self.latest.push_back(sample);
        self.latest.drain(..self.latest.len().saturating_sub(KEPT_SAMPLES));
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.latest.back().map(|it| it.verdict)
    }

    fn lasting_verdict(&self, lasting: Duration) -> Option<Verdict> {
        self.latest.back().filter(|it| it.at.since(self.since) >= lasting).map(|it| it.verdict)
    }
}

impl Record {
    pub fn is_down(&self) -> bool {
        self.probe_fails || self.alerts.any_firing()
    }

    /// The incident whose request has not ended.
    pub fn pursued(&self) -> Option<&Incident> {
        self.incident.as_ref().filter(|it| it.ending.is_none())
    }

    pub fn measure(&mut self, samples: &Samples, lasting: Duration) {
        match samples.lasting_verdict(lasting) {
            Some(Verdict::Failing) => self.probe_fails = true,
            Some(Verdict::Healthy) => self.probe_fails = false,
            Some(Verdict::Unknown) | None => {}
        }
    }

    pub fn hear(&mut self, notice: &Notice, now: Timestamp) {
        let had_cleared = !self.probe_fails && self.alerts.had_ended_before(notice);
        if let Some(incident) =
            self.incident.as_mut().filter(|it| had_cleared && it.ending.is_some())
        {
            incident.is_over = true;
        }
        self.alerts.hear(notice, now);
    }

    /// Draws the conclusions. `probe_agrees` is false while a probe does not show the service healthy.
    pub fn settle(
        &mut self,
        probe_agrees: bool,
        recover_within: Duration,
        now: Timestamp,
        request: impl FnOnce(&Self) -> Message,
    ) {
        self.alerts.forget_silent(now);
        let is_down = self.is_down();
        if let Some(Incident {
            ending: Some(ending), recovered, is_over: is_over @ false, ..
        }) = &mut self.incident
        {
            if !is_down && probe_agrees {
                *recovered = Some(true);
            } else if now.since(ending.at) >= recover_within {
                *recovered = Some(false);
            }
            // A service can fail again while its request is being withdrawn.
            *is_over = !is_down && recovered.is_some() || ending.state == TaskState::Canceled;
        }
        if is_down && self.incident.as_ref().is_none_or(|it| it.is_over) {
            self.incident = Some(Incident {
                since: now,
                request: request(self),
                task_id: None,
                ending: None,
                recovered: None,
                is_over: false,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Verdict::*;

    const LASTING: Duration = Duration::from_secs(2);

    #[derive(Default)]
    struct World {
        record: Record,
        samples: Samples,
        seconds: i64,
        requests: usize,
    }

    impl World {
        fn now(&self) -> Timestamp {
            Timestamp::from_millis(self.seconds * 1000)
        }

        fn tick(&mut self) {
            let (agrees, now) = (self.samples.verdict().is_none_or(|it| it == Healthy), self.now());
            self.record.settle(agrees, Duration::from_secs(10), now, |_| {
                self.requests += 1;
                "help".into()
            });
            self.seconds += 1;
        }

        fn measure(&mut self, verdicts: &[Verdict]) {
            for &verdict in verdicts {
                self.samples.push(Sample {
                    at: self.now(),
                    verdict,
                    value: json!(null),
                    problem: None,
                });
                self.record.measure(&self.samples, LASTING);
                self.tick();
            }
        }

        fn hear(&mut self, status: &str, fingerprint: &str, starts: i64) {
            let notice = json!({ "status": status, "fingerprint": fingerprint, "startsAt": Timestamp::from_millis(starts), "labels": {} });
            self.record.hear(&serde_json::from_value(notice).unwrap(), self.now());
            self.tick();
        }

        fn end(&mut self) {
            let ending = Ending {
                at: self.now(),
                state: TaskState::Completed,
                reason: None,
                text: String::new(),
                heard_by: Way::Stream,
            };
            self.record.incident.as_mut().unwrap().ending = Some(ending);
        }

        fn recovered(&self) -> Option<bool> {
            self.record.incident.as_ref().unwrap().recovered
        }
    }

    #[test]
    fn only_an_unbroken_run_of_failures_is_an_incident() {
        let mut world = World::default();
        world.measure(&[
            Failing, Failing, Healthy, Failing, Failing, Unknown, Failing, Unknown, Unknown,
            Unknown, Failing, Failing,
        ]);
        assert_eq!(world.requests, 0);
        world.measure(&[Failing]);
        assert_eq!(world.requests, 1);
    }

    #[test]
    fn a_service_that_flaps_or_goes_quiet_stays_one_incident_until_it_has_been_well() {
        let mut world = World::default();
        world.measure(&[Failing; 3]);
        world.end();
        world.measure(&[
            Healthy, Failing, Failing, Failing, Healthy, Healthy, Unknown, Unknown, Unknown,
        ]);
        assert_eq!((world.requests, world.recovered()), (1, None));
        world.measure(&[Unknown; 3]);
        assert_eq!(world.recovered(), Some(false));
        world.measure(&[Healthy; 3]);
        assert_eq!((world.requests, world.recovered()), (1, Some(true)));
        world.measure(&[Failing; 3]);
        assert_eq!(world.requests, 2);
    }

    #[test]
    fn repeated_late_and_related_notices_make_one_request() {
        let mut world = World::default();
        world.hear("firing", "a", 1);
        world.hear("firing", "a", 1);
        world.end();
        world.hear("firing", "b", 2);
        world.hear("resolved", "a", 1);
        assert_eq!(world.recovered(), None);
        world.hear("resolved", "b", 2);
        world.hear("firing", "a", 1);
        assert_eq!((world.requests, world.recovered()), (1, Some(true)));
        world.seconds += 60;
        world.hear("firing", "a", 1);
        assert_eq!(world.requests, 2, "that was no straggler");
    }

    #[test]
    fn a_failure_that_returns_during_a_withdrawal_is_asked_about() {
        let mut world = World::default();
        world.hear("firing", "a", 1);
        world.end();
        world.record.incident.as_mut().unwrap().ending.as_mut().unwrap().state =
            TaskState::Canceled;
        world.tick();
        assert_eq!(world.requests, 2);
    }

    #[test]
    fn an_alert_that_starts_anew_is_a_new_incident_even_if_its_end_was_never_heard() {
        let mut world = World::default();
        world.hear("firing", "a", 1);
        world.hear("firing", "a", 2);
        assert_eq!(world.requests, 1, "the first request is still open");
        world.end();
        world.hear("firing", "a", 3);
        world.hear("resolved", "a", 2);
        assert_eq!((world.requests, world.record.is_down()), (2, true));
    }
}
