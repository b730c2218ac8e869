//! When a failing webhook is tried again.

use std::time::Duration;

use countersign_protocol::Timestamp;

const MIN_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(15 * 60);
const GIVE_UP_AFTER: Duration = Duration::from_secs(24 * 3600);

/// When to retry a delivery that has been failing since `failing_since`, or `None` to give up.
///
/// The delay equals the time spent failing so far, within bounds. That gives exponential backoff
/// with no attempt count to store.
pub fn next_retry_at(failing_since: Timestamp, now: Timestamp) -> Option<Timestamp> {
    let failing_for = now.since(failing_since);
    (failing_for < GIVE_UP_AFTER).then(|| now + failing_for.clamp(MIN_DELAY, MAX_DELAY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_quarter_of_an_hour_and_go_on_for_a_day() {
        let start = Timestamp::from_millis(0);
        let attempts: Vec<_> =
            std::iter::successors(Some(start), |now| next_retry_at(start, *now)).collect();
        let pauses: Vec<_> =
            attempts.windows(2).map(|pair| pair[1].since(pair[0]).as_millis()).collect();
        assert_eq!(pauses[..6], [500, 500, 1000, 2000, 4000, 8000]);
        assert_eq!(pauses.iter().max(), Some(&900_000));
        assert!(attempts.last().unwrap().since(start) >= Duration::from_secs(24 * 3600));
    }
}
