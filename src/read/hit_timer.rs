//! Decides which single hits are timed.
//!
//! Reading the clock again is a large part of a hit's cost, so a flood is sampled. A trickle is not:
//! every miss is timed, and a second with misses but no sampled hit would show their latency as everyone's.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::model::clock::{Time, Watermark};

/// In a flood, one hit in this many is timed.
const ONE_IN: u64 = 64;
/// It is a flood while that many hits come within this long, which is 6,400 a second.
const FLOOD_SPAN: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct HitTimer {
    /// When a table's count of hits last reached a multiple of [`ONE_IN`].
    last_round: AtomicU64,
    flood_until: Watermark,
}

impl HitTimer {
    /// How many hits this one's time stands for, or `None` if it isn't timed. `earlier_hits` is its
    /// table's count.
    #[inline]
    pub fn weight(&self, earlier_hits: u64, arrived: Time) -> Option<u64> {
        let is_flood = arrived < self.flood_until.get();
        if !earlier_hits.is_multiple_of(ONE_IN) {
            return (!is_flood).then_some(1);
        }
        if arrived.since(Time(self.last_round.swap(arrived.0, Relaxed))) < FLOOD_SPAN {
            self.flood_until.raise(arrived + FLOOD_SPAN);
        }
        Some(if is_flood { ONE_IN } else { 1 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_sampled_and_the_trickle_after_it_is_timed_in_full() {
        let timer = HitTimer::default();
        let mut now = Time::ZERO + Duration::from_secs(1);
        let mut weights = |hits: std::ops::Range<u64>, apart: Duration| -> Vec<u64> {
            let weigh = |earlier| {
                now = now + apart;
                timer.weight(earlier, now)
            };
            hits.filter_map(weigh).collect()
        };

        let flood = weights(0..64_000, Duration::from_micros(10));
        assert!(flood.len() < 1100, "{} were timed", flood.len());
        assert!(flood.iter().sum::<u64>().abs_diff(64_000) <= ONE_IN);
        assert_eq!(weights(64_000..64_200, Duration::from_millis(50)), [1; 200]);
    }
}
