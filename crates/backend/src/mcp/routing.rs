//! Decides which call a server's message belongs to. No I/O.
//!
//! All callers share one connection, so a message must go to the right one or to nobody. Progress
//! names its call, and on HTTP a message may come on its call's own stream. Anything else is
//! *unlabelled*, and goes to a call only if no other can have caused it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use crate::{CallContext, Listener};

#[derive(Default)]
pub(super) struct Routing {
    /// The calls in flight, by request id. Listings and pings are not calls.
    calls: HashMap<u64, Option<Arc<dyn Listener>>>,
    /// Until when a call that was canceled or timed out may still be at work.
    abandoned_until: Option<Instant>,
    served: Served,
}

/// Whom the connection has made calls for.
#[derive(Default, PartialEq)]
enum Served {
    #[default]
    Nobody,
    One((String, String)),
    Several,
}

impl Routing {
    pub fn begin(&mut self, id: u64, context: &CallContext) {
        match (&self.served, &context.caller) {
            (Served::Nobody, Some(caller)) => self.served = Served::One(caller.clone()),
            (Served::One(known), Some(caller)) if known == caller => {}
            _ => self.served = Served::Several,
        }
        self.calls.insert(id, context.listener.clone());
    }

    pub fn end(&mut self, id: u64) {
        self.calls.remove(&id);
    }

    /// Ends a call that has had no answer.
    pub fn abandon(&mut self, id: u64, may_work_until: Instant) {
        if self.calls.remove(&id).is_some() {
            self.abandoned_until = Some(may_work_until);
        }
    }

    pub fn listener(&self, id: u64) -> Option<Arc<dyn Listener>> {
        self.calls.get(&id)?.clone()
    }

    /// Who answers a request for sampling or elicitation. A server asks only during the call that
    /// needs the answer, so an unlabelled request belongs to the only call in flight.
    pub fn for_question(&self, stream: Option<u64>, now: Instant) -> Option<Arc<dyn Listener>> {
        let is_only = self.calls.len() == 1 && self.abandoned_until.is_none_or(|until| until < now);
        self.listener(stream.or_else(|| self.calls.keys().next().copied().filter(|_| is_only))?)
    }

    /// Who gets a log message. A server may log of a call long after it has answered, so an
    /// unlabelled message is dropped once the connection has served a second caller.
    pub fn for_log(&self, stream: Option<u64>, now: Instant) -> Option<Arc<dyn Listener>> {
        self.for_question(stream, now)
            .filter(|_| stream.is_some() || self.served != Served::Several)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::Value;

    use super::*;
    use crate::{RpcError, Wants};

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
        CallContext { caller, trace: None, listener: Some(Arc::new(Deaf)) }
    }

    #[test]
    fn an_unlabelled_message_goes_only_where_no_other_call_can_have_caused_it() {
        let (mut routing, now) = (Routing::default(), Instant::now());
        let routed = |routing: &Routing, stream, at| {
            (routing.for_question(stream, at).is_some(), routing.for_log(stream, at).is_some())
        };
        assert_eq!(routed(&routing, None, now), (false, false));
        routing.begin(1, &call_by("ann"));
        assert_eq!(routed(&routing, None, now), (true, true));
        routing.begin(2, &call_by("bob"));
        assert_eq!(routed(&routing, None, now), (false, false));
        assert_eq!(routed(&routing, Some(2), now), (true, true));

        let later = now + Duration::from_secs(60);
        routing.abandon(1, later);
        assert_eq!(routed(&routing, Some(1), now), (false, false));
        assert_eq!(routed(&routing, None, later), (false, false));
        assert_eq!(routed(&routing, None, later + Duration::from_secs(1)), (true, false));
    }

    #[test]
    fn a_read_of_the_gates_own_counts_as_another_callers() {
        let (mut routing, now) = (Routing::default(), Instant::now());
        routing.begin(1, &CallContext::default());
        routing.begin(2, &call_by("ann"));
        assert!(routing.for_question(None, now).is_none());
        routing.end(1);
        assert!(routing.for_question(None, now).is_some() && routing.for_log(None, now).is_none());
    }
}
