//! A bounded memory of when things last happened to keys.

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::model::clock::Time;

/// Exact for recent events. Of a forgotten time it says that anything may have happened.
pub struct RecentEvents {
    period_size: usize,
    inner: Mutex<Periods>,
}

#[derive(Default)]
struct Periods {
    young: Period,
    old: Period,
    forgotten: Time,
}

#[derive(Default)]
struct Period {
    by_hash: HashMap<u64, Time>,
    newest: Time,
}

impl RecentEvents {
    pub fn new(period_size: usize) -> RecentEvents {
        RecentEvents { period_size, inner: Mutex::default() }
    }

    pub fn record(&self, hash: u64, at: Time) {
        let Periods { young, old, forgotten } = &mut *self.inner.lock();
        if young.by_hash.len() >= self.period_size {
            *forgotten = old.newest.max(*forgotten);
            old.by_hash.clear();
            std::mem::swap(young, old);
        }
        let last = young.by_hash.entry(hash).or_default();
        *last = at.max(*last);
        young.newest = at.max(young.newest);
    }

    /// A tie counts, since which came first is unknown.
    pub fn since(&self, hash: u64, time: Time) -> bool {
        let Periods { young, old, forgotten } = &*self.inner.lock();
        let holds = |period: &Period| {
            period.newest >= time && period.by_hash.get(&hash).is_some_and(|at| *at >= time)
        };
        *forgotten >= time || holds(young) || holds(old)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(300))]

        #[test]
        fn it_misses_no_event_and_is_exact_for_recent_ones(
            events in prop::collection::vec(0..30u64, 1..100), key in 0..30u64, asked in 1..100u64,
        ) {
            let recent = RecentEvents::new(8);
            let timed = || (1..).zip(&events);
            timed().for_each(|(at, key)| recent.record(*key, Time(at)));
            let happened = timed().any(|(at, event)| *event == key && at >= asked);
            let said = recent.since(key, Time(asked));
            prop_assert!(said || !happened);
            if asked + 8 > events.len() as u64 {
                prop_assert_eq!(said, happened);
            }
        }
    }
}
