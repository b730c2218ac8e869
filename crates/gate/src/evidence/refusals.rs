//! Rate-limits the audit records of refusals, so that a caller who is refused again and again
//! cannot fill the audit trail.

use std::collections::HashMap;
use std::time::Duration;

use countersign_protocol::Timestamp;
use countersign_trust::Identity;

const PERIOD: Duration = Duration::from_secs(24 * 3600);
/// How many refusals of one identity, for one reason, each get a record in a period. After that,
/// the 128th does, the 256th, and so on.
const ALWAYS_RECORDED: u64 = 64;

#[derive(Default)]
pub(crate) struct Refusals {
    since: Timestamp,
    /// By tenant, identity and reason.
    counts: HashMap<[String; 3], u64>,
}

impl Refusals {
    /// Counts a refusal. `None` if it gets no record; otherwise the number of refusals that have
    /// gone unrecorded since the last record.
    pub fn count(&mut self, who: &Identity, reason: &str, now: Timestamp) -> Option<u64> {
        if now.since(self.since) >= PERIOD {
            *self = Self { since: now, counts: HashMap::new() };
        }
        let count =
            self.counts.entry([who.tenant(), who.name(), reason].map(Into::into)).or_default();
        *count += 1;
        if *count <= ALWAYS_RECORDED {
            Some(0)
        } else {
            count.is_power_of_two().then(|| *count / 2 - 1)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_few_records_that_add_up_and_hides_no_other_refusal() {
        let (mut refusals, now) = (Refusals::default(), Timestamp::default() + PERIOD);
        let [flooder, other] = ["flooder", "other"].map(Identity::new);
        let records: Vec<_> =
            (0..1 << 16).filter_map(|_| refusals.count(&flooder, "A", now)).collect();
        assert_eq!(
            (records.len(), records.iter().map(|omitted| omitted + 1).sum()),
            (74, 1_u64 << 16)
        );
        assert_eq!(refusals.count(&flooder, "A", now), None);
        for (who, reason, at) in
            [(&other, "A", now), (&flooder, "B", now), (&flooder, "A", now + PERIOD)]
        {
            assert_eq!(refusals.count(who, reason, at), Some(0));
        }
    }
}
