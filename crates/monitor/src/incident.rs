//! When an incident begins and ends. These rules are pure.

use std::collections::VecDeque;
use std::time::Duration;

use countersign_protocol::{Message, TaskState, Timestamp};
use serde::{Deserialize, Serialize};

use crate::alerts::{Alerts, Notice};
use crate::probe::{Health, Sample};

const KEPT_SAMPLES: usize = 10;

/// What is kept of one service across restarts. This is a stored format: only add members that have
/// defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StoredState {
    /// Whether the probe's last lasting verdict was a failure. Samples with no data leave it as it
    /// is.
    pub probe_fails: bool,
    pub alerts: Alerts,
    /// The latest incident, which may be over.
    pub incident: Option<Incident>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Incident {
    pub since: Timestamp,
    /// Stored before it is sent, so that every send is the same message.
    pub request: Message,
    /// How many requests came before this one.
    #[serde(default)]
    pub retries: u32,
    pub task_id: Option<String>,
    pub ending: Option<Ending>,
    pub recovered: Option<bool>,
    /// Whether the incident is closed, so that the next failure opens a new one.
    pub is_over: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Ending {
    pub at: Timestamp,
    pub state: TaskState,
    pub reason: Option<String>,
    /// Whether the gate made the call, in its own words: `yes`, `no` or `unknown`.
    #[serde(default)]
    pub ran: Option<String>,
    pub text: String,
    #[serde(rename = "heardBy")]
    pub source: UpdateSource,
}

/// How the monitor learned a task's status.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum UpdateSource {
    Push,
    Stream,
    /// The response to one of the monitor's own calls. Also an ending that the monitor infers.
    #[serde(rename = "answer")]
    Response,
}

/// The probe's latest samples. They are not stored, so a restart begins with none.
#[derive(Clone, Default)]
pub(crate) struct Samples {
    pub latest: VecDeque<Sample>,
    /// When the current streak of equal verdicts began.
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

    pub fn verdict(&self) -> Option<Health> {
        self.latest.back().map(|sample| sample.verdict)
    }

    fn lasting_verdict(&self, lasting: Duration) -> Option<Health> {
        self.latest
            .back()
            .filter(|sample| sample.at.since(self.since) >= lasting)
            .map(|sample| sample.verdict)
    }
}

impl StoredState {
    pub fn is_down(&self) -> bool {
        self.probe_fails || self.alerts.any_firing()
    }

    /// Whether the service is failing at this moment, as it must be for a request to be sent.
    /// `probe` is the latest sample's verdict. `probe_fails` alone is not enough, since it may date
    /// from before a restart or a long wait for the gate.
    pub fn fails_now(&self, probe: Option<Health>) -> bool {
        self.alerts.any_firing() || self.probe_fails && probe == Some(Health::Failing)
    }

    /// The incident whose request has not ended.
    pub fn pending_incident(&self) -> Option<&Incident> {
        self.incident.as_ref().filter(|incident| incident.ending.is_none())
    }

    pub fn apply_samples(&mut self, samples: &Samples, lasting: Duration) {
        match samples.lasting_verdict(lasting) {
            Some(Health::Failing) => self.probe_fails = true,
            Some(Health::Healthy) => self.probe_fails = false,
            Some(Health::Unknown) | None => {}
        }
    }

    pub fn apply_notice(&mut self, notice: &Notice, now: Timestamp) {
        let had_cleared = !self.probe_fails && self.alerts.had_ended_before(notice);
        if had_cleared
            && let Some(incident) = &mut self.incident
            && incident.ending.is_some()
        {
            incident.is_over = true;
        }
        self.alerts.apply_notice(notice, now);
    }

    /// Moves the incident on: notes whether the service recovered, closes the incident, or prepares
    /// a first or repeated request with `request`. `probe` is the latest sample's verdict, or
    /// `Healthy` for a service with no probe.
    pub fn advance(
        &mut self,
        probe: Health,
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
            if !is_down && probe == Health::Healthy {
                *recovered = Some(true);
            } else if now.since(ending.at) >= recover_within {
                *recovered = Some(false);
            }
            // A withdrawal always closes the incident. The service may have failed again meanwhile,
            // and that needs a new request.
            *is_over = !is_down && recovered.is_some() || ending.state == TaskState::Canceled;
        }
        let next = match self.incident.as_ref().filter(|incident| !incident.is_over) {
            None => is_down.then_some((now, 0)),
            Some(incident) => {
                let waited = incident.ending.as_ref().map(|ending| now.since(ending.at));
                let is_due =
                    incident.retry_pause(recover_within).is_some_and(|pause| waited >= Some(pause));
                (is_due && self.fails_now(Some(probe)))
                    .then_some((incident.since, incident.retries + 1))
            }
        };
        if let Some((since, retries)) = next {
            self.incident = Some(Incident {
                since,
                request: request(self),
                retries,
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
    use crate::probe::Health::*;

    const LASTING: Duration = Duration::from_secs(2);

    #[derive(Default)]
    struct Simulation {
        stored: StoredState,
        samples: Samples,
        seconds: i64,
        requests: usize,
        recover_within: Option<Duration>,
    }

    impl Simulation {
        fn now(&self) -> Timestamp {
            Timestamp::from_millis(self.seconds * 1000)
        }

        fn tick(&mut self) {
            let probe = self.samples.verdict().unwrap_or(Healthy);
            let now = self.now();
            let recover_within = self.recover_within.unwrap_or(Duration::from_secs(10));
            self.stored.advance(probe, recover_within, now, |_| {
                self.requests += 1;
                "help".into()
            });
            self.seconds += 1;
        }

        fn measure(&mut self, verdicts: &[Health]) {
            for &verdict in verdicts {
                self.samples.push(Sample {
                    at: self.now(),
                    verdict,
                    value: json!(null),
                    problem: None,
                });
                self.stored.apply_samples(&self.samples, LASTING);
                self.tick();
            }
        }

        fn notify(&mut self, status: &str, fingerprint: &str, starts: i64) {
            let notice = json!({
                "status": status,
                "fingerprint": fingerprint,
                "startsAt": Timestamp::from_millis(starts),
                "labels": {},
            });
            self.stored.apply_notice(&serde_json::from_value(notice).unwrap(), self.now());
            self.tick();
        }

        fn end(&mut self) {
            let ending = Ending {
                at: self.now(),
                state: TaskState::Completed,
                reason: None,
                ran: None,
                text: String::new(),
                source: UpdateSource::Stream,
            };
            self.stored.incident.as_mut().unwrap().ending = Some(ending);
        }

        fn fail(&mut self, reason: &str, ran: Option<&str>) {
            self.end();
            let ending = self.stored.incident.as_mut().unwrap().ending.as_mut().unwrap();
            ending.state = TaskState::Failed;
            ending.reason = Some(reason.into());
            ending.ran = ran.map(Into::into);
        }

        /// How many seconds pass before the next request, if one comes within an hour.
        fn pause(&mut self) -> Option<usize> {
            let before = self.requests;
            (0..3600).find(|_| {
                self.tick();
                self.requests > before
            })
        }

        fn recovered(&self) -> Option<bool> {
            self.stored.incident.as_ref().unwrap().recovered
        }
    }

    #[test]
    fn only_an_unbroken_run_of_failures_is_an_incident() {
        let mut simulation = Simulation::default();
        simulation.measure(&[
            Failing, Failing, Healthy, Failing, Failing, Unknown, Failing, Unknown, Unknown,
            Unknown, Failing, Failing,
        ]);
        assert_eq!(simulation.requests, 0);
        simulation.measure(&[Failing]);
        assert_eq!(simulation.requests, 1);
    }

    #[test]
    fn a_service_that_flaps_or_goes_quiet_stays_one_incident_until_it_has_been_healthy() {
        let mut simulation = Simulation::default();
        simulation.measure(&[Failing; 3]);
        simulation.end();
        simulation.measure(&[
            Healthy, Failing, Failing, Failing, Healthy, Healthy, Unknown, Unknown, Unknown,
        ]);
        assert_eq!((simulation.requests, simulation.recovered()), (1, None));
        simulation.measure(&[Unknown; 3]);
        assert_eq!(simulation.recovered(), Some(false));
        simulation.measure(&[Healthy; 3]);
        assert_eq!((simulation.requests, simulation.recovered()), (1, Some(true)));
        simulation.measure(&[Failing; 3]);
        assert_eq!(simulation.requests, 2);
    }

    #[test]
    fn repeated_late_and_related_notices_make_one_request() {
        let mut simulation = Simulation::default();
        simulation.notify("firing", "a", 1);
        simulation.notify("firing", "a", 1);
        simulation.end();
        simulation.notify("firing", "b", 2);
        simulation.notify("resolved", "a", 1);
        assert_eq!(simulation.recovered(), None);
        simulation.notify("resolved", "b", 2);
        simulation.notify("firing", "a", 1);
        assert_eq!((simulation.requests, simulation.recovered()), (1, Some(true)));
        simulation.seconds += 60;
        simulation.notify("firing", "a", 1);
        assert_eq!(simulation.requests, 2, "that was no straggler");
    }

    #[test]
    fn a_request_is_made_again_five_times_with_doubling_pauses_and_each_incident_counts_anew() {
        let mut simulation =
            Simulation { recover_within: Some(Duration::from_secs(600)), ..Simulation::default() };
        for run in [1, 2] {
            simulation.notify("firing", "a", run);
            let pauses = [(); 6].map(|()| {
                simulation.fail("PLAN_STALE", Some("no"));
                simulation.stored = serde_json::from_value(json!(simulation.stored)).unwrap();
                simulation.pause()
            });
            assert_eq!(pauses, [Some(15), Some(30), Some(60), Some(120), Some(240), None]);
            simulation.notify("resolved", "a", run);
        }
    }

    #[test]
    fn a_decision_or_a_call_that_may_have_run_is_never_followed_by_another_request() {
        for (reason, ran, is_retried) in [
            ("TOOL_UNAVAILABLE", Some("no"), true),
            ("FACTS_UNAVAILABLE", Some("no"), true),
            ("TARGET_BUSY", Some("no"), true),
            ("APPROVAL_DENIED", Some("no"), false),
            ("APPROVAL_EXPIRED", Some("no"), false),
            ("POLICY_DENIED", Some("no"), false),
            ("FROZEN", Some("no"), false),
            ("PLAN_STALE", Some("yes"), false),
            ("PLAN_STALE", None, false),
            ("OUTCOME_UNKNOWN", Some("unknown"), false),
            ("TOOL_ERROR", Some("yes"), false),
        ] {
            let mut simulation = Simulation::default();
            simulation.notify("firing", "a", 1);
            simulation.fail(reason, ran);
            assert_eq!(simulation.pause().is_some(), is_retried, "{reason} {ran:?}");
        }
    }

    #[test]
    fn a_request_is_made_again_only_while_the_latest_measurement_fails() {
        let mut simulation = Simulation::default();
        simulation.measure(&[Failing; 3]);
        simulation.fail("PLAN_STALE", Some("no"));
        simulation.measure(&[Healthy, Unknown, Healthy, Unknown]);
        assert_eq!(simulation.requests, 1);
        simulation.measure(&[Failing]);
        assert_eq!(simulation.requests, 2);
        simulation.fail("PLAN_STALE", Some("no"));
        simulation.measure(&[Healthy; 5]);
        assert_eq!((simulation.requests, simulation.recovered()), (2, Some(true)));
    }

    #[test]
    fn an_ending_that_was_stored_without_ran_is_read_and_not_revived() {
        let at = "1970-01-01T00:00:00Z";
        let ending = json!({
            "at": at,
            "state": "TASK_STATE_FAILED",
            "reason": "PLAN_STALE",
            "text": "",
            "heardBy": "stream",
        });
        let incident = json!({
            "since": at,
            "request": Message::from("help"),
            "taskId": "t",
            "ending": ending,
            "recovered": null,
            "isOver": false,
        });
        let stored = json!({ "probeFails": true, "alerts": {}, "incident": incident });
        let mut simulation =
            Simulation { stored: serde_json::from_value(stored).unwrap(), ..Simulation::default() };
        simulation.measure(&[Failing; 20]);
        assert_eq!((simulation.requests, simulation.recovered()), (0, Some(false)));
    }

    #[test]
    fn a_failure_that_returns_during_a_withdrawal_makes_a_new_request() {
        let mut simulation = Simulation::default();
        simulation.notify("firing", "a", 1);
        simulation.end();
        simulation.stored.incident.as_mut().unwrap().ending.as_mut().unwrap().state =
            TaskState::Canceled;
        simulation.tick();
        assert_eq!(simulation.requests, 2);
    }

    #[test]
    fn an_alert_that_starts_anew_is_a_new_incident_even_if_its_end_was_never_received() {
        let mut simulation = Simulation::default();
        simulation.notify("firing", "a", 1);
        simulation.notify("firing", "a", 2);
        assert_eq!(simulation.requests, 1, "the first request is still open");
        simulation.end();
        simulation.notify("firing", "a", 3);
        simulation.notify("resolved", "a", 2);
        assert_eq!((simulation.requests, simulation.stored.is_down()), (2, true));
    }
}
