//! Decides which call a server's message belongs to. No I/O.
//!
//! All callers share one connection, so a message must go to the right one or to nobody. Progress
//! names its call, and on HTTP a message may come on its call's own stream. Anything else is
//! *unlabelled*, and goes to a call only if no other can have caused it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::{CallContext, Listener};

/// A tenant and a name.
type Caller = (String, String);

pub(super) struct Routing {
    /// For how long a server is taken to be at work on a call that has ended.
    aftermath: Duration,
    /// The calls in flight, by request id. Listings and pings are not calls.
    calls: HashMap<u64, CallContext>,
    /// When a call was last canceled or timed out, or later by as much as its own time limit is
    /// longer than the aftermath.
    abandoned_at: Option<Instant>,
    /// The last two callers whose calls have ended, each with when, the later first.
    ended: [Option<(Caller, Instant)>; 2],
    served: Served,
}

/// Whom the connection has made calls for.
#[derive(PartialEq)]
enum Served {
    Nobody,
    One(Caller),
    Several,
}

impl Routing {
    pub fn new(aftermath: Duration) -> Self {
        let (calls, abandoned_at, ended) = Default::default();
        Self { aftermath, calls, abandoned_at, ended, served: Served::Nobody }
    }

    pub fn begin(&mut self, id: u64, context: &CallContext) {
        match (&self.served, &context.caller) {
            (Served::Nobody, Some(caller)) => self.served = Served::One(caller.clone()),
            (Served::One(known), Some(caller)) if known == caller => {}
            _ => self.served = Served::Several,
        }
        self.calls.insert(id, context.clone());
    }

    pub fn end(&mut self, id: u64, now: Instant) {
        let Some(caller) = self.calls.remove(&id).and_then(|call| call.caller) else { return };
        if self.ended[0].as_ref().is_some_and(|(last, _)| *last != caller) {
            self.ended.swap(0, 1);
        }
        self.ended[0] = Some((caller, now));
    }

    /// Ends a call that has had no answer.
    pub fn abandon(&mut self, id: u64, now: Instant) {
        if let Some(call) = self.calls.remove(&id) {
            let longer_by =
                call.time_limit.map(|limit| limit.length.saturating_sub(self.aftermath));
            self.abandoned_at = self.abandoned_at.max(Some(now + longer_by.unwrap_or_default()));
        }
    }

    pub fn listener(&self, id: u64) -> Option<Arc<dyn Listener>> {
        self.calls.get(&id)?.listener.clone()
    }

    /// Who answers a request for sampling or elicitation. An unlabelled one belongs to the only
    /// call in flight, unless the server may still be at work on another's.
    pub fn for_question(&self, stream: Option<u64>, now: Instant) -> Option<Arc<dyn Listener>> {
        if let Some(id) = stream {
            return self.listener(id);
        }
        let only = self.calls.values().next().filter(|_| self.calls.len() == 1)?;
        let others =
            self.ended.iter().flatten().filter(|(who, _)| Some(who) != only.caller.as_ref());
        let mut ends = others.map(|(_, at)| at).chain(&self.abandoned_at);
        only.listener.clone().filter(|_| ends.all(|at| now > *at + self.aftermath))
    }

    /// Who gets a log message. A server may log of a call at any later time, so an unlabelled
    /// message is dropped once the connection has served a second caller.
    pub fn for_log(&self, stream: Option<u64>, now: Instant) -> Option<Arc<dyn Listener>> {
        self.for_question(stream, now)
            .filter(|_| stream.is_some() || self.served != Served::Several)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::{RpcError, TimeLimit, Wants};

    const MINUTE: Duration = Duration::from_secs(60);

    struct Deaf;

    #[async_trait::async_trait]
    impl Listener for Deaf {
        fn wants(&self) -> Wants {
            Wants::default()
        }

        fn notify(&self, _: &str, _: Value) {}

        async fn ask(&self, _: &str, _: Value) -> Result<Value, RpcError> {
            Err(RpcError::no_method())
        }

        async fn canceled(&self) {}
    }

    fn call_by(name: &str) -> CallContext {
        let caller = Some((String::new(), name.into()));
        CallContext { caller, listener: Some(Arc::new(Deaf)), ..CallContext::default() }
    }

    #[test]
    fn an_abandoned_call_with_a_longer_time_limit_may_ask_questions_for_that_long() {
        let (mut routing, now) = (Routing::new(MINUTE), Instant::now());
        let time_limit = Some(TimeLimit { length: 15 * MINUTE, table: String::new() });
        routing.begin(1, &CallContext { time_limit, ..call_by("ann") });
        routing.abandon(1, now);
        routing.begin(2, &call_by("bob"));
        let is_routed = |minutes| routing.for_question(None, now + minutes * MINUTE).is_some();
        assert_eq!([14, 16].map(is_routed), [false, true]);
    }

    #[test]
    fn an_unlabelled_message_goes_only_where_no_other_call_can_have_caused_it() {
        let (mut routing, now) = (Routing::new(MINUTE), Instant::now());
        let routed = |routing: &Routing, stream, at| {
            (routing.for_question(stream, at).is_some(), routing.for_log(stream, at).is_some())
        };
        assert_eq!(routed(&routing, None, now), (false, false));
        routing.begin(1, &call_by("ann"));
        assert_eq!(routed(&routing, None, now), (true, true));
        routing.begin(2, &call_by("bob"));
        assert_eq!(routed(&routing, None, now), (false, false));
        assert_eq!(routed(&routing, Some(2), now), (true, true));

        let later = now + MINUTE;
        routing.abandon(1, now);
        assert_eq!(routed(&routing, Some(1), now), (false, false));
        assert_eq!(routed(&routing, None, later), (false, false));
        assert_eq!(routed(&routing, None, later + Duration::from_secs(1)), (true, false));
    }

    #[test]
    fn a_question_may_still_be_for_another_callers_call_that_has_ended() {
        let (mut routing, now) = (Routing::new(MINUTE), Instant::now());
        for (id, name) in [(1, "ann"), (2, "bob"), (3, "bob")] {
            routing.begin(id, &call_by(name));
            routing.end(id, now);
        }
        routing.begin(4, &call_by("bob"));
        assert!(routing.for_question(None, now + MINUTE).is_none());
        assert!(routing.for_question(None, now + 2 * MINUTE).is_some());
    }

    #[test]
    fn a_read_of_the_gates_own_counts_as_another_callers() {
        let (mut routing, now) = (Routing::new(MINUTE), Instant::now());
        routing.begin(1, &CallContext::default());
        routing.begin(2, &call_by("ann"));
        assert!(routing.for_question(None, now).is_none());
        routing.end(1, now);
        assert!(routing.for_question(None, now).is_some() && routing.for_log(None, now).is_none());
    }
}
