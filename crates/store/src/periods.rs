//! The periods by which both stores count ended tasks, so that a list since some time has its total
//! without reading every task.
//!
//! An ended task is counted three times: in its period of about a second, of about four minutes and
//! of about a day. Everything since some time is then under a second of tasks, and a few hundred
//! counts. These lengths are a stored format, and both `schema_4.sql` have them too.

use std::ops::Range;

use countersign_protocol::Timestamp;

/// Each length of period, as a power of two of milliseconds. A time's period is `time >> bits`.
pub(crate) const BITS: [i64; 3] = [10, 18, 26];

/// All time since some instant, in parts that do not overlap.
pub(crate) struct Since {
    /// The times before the first whole period, whose tasks have to be counted one by one.
    pub start: Range<i64>,
    /// For each of [`BITS`], the whole periods.
    pub periods: [Range<i64>; 3],
}

impl Since {
    /// `None` is all time.
    pub fn new(from: Option<Timestamp>) -> Self {
        let Some(from) = from.map(Timestamp::as_millis) else {
            return Self { start: 0..0, periods: [0..0, 0..0, i64::MIN..i64::MAX] };
        };
        let [short, middle, long] = BITS;
        let next = |bits: i64| (from >> bits) + 1;
        Self {
            start: from..next(short) << short,
            periods: [
                next(short)..next(middle) << (middle - short),
                next(middle)..next(long) << (long - middle),
                next(long)..i64::MAX,
            ],
        }
    }
}

#[test]
fn each_time_since_the_start_is_in_just_one_part_and_no_earlier_one_is_in_any() {
    let edges = BITS.into_iter().flat_map(|bits| [-1, 0, 1, 5].map(|count| count << bits));
    let times = Vec::from_iter(edges.flat_map(|edge: i64| [edge - 1, edge, edge + 1]));
    for (&from, &time) in times.iter().flat_map(|from| times.iter().map(move |time| (from, time))) {
        let Since { start, periods } = Since::new(Some(Timestamp::from_millis(from)));
        let whole =
            periods.iter().zip(BITS).filter(|(range, bits)| range.contains(&(time >> bits)));
        let parts = whole.count() + usize::from(start.contains(&time));
        assert_eq!(parts, usize::from(time >= from), "{time} since {from}");
    }
}
