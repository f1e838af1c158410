//! A bounded memory of when things last happened to keys.

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::model::clock::Time;

/// Exact for recent events. Of a forgotten time it says that anything may have happened.
pub struct RecentEvents {
    generation_size: usize,
    inner: Mutex<Inner>,
}

#[derive(Default)]
struct Inner {
    young: Generation,
    old: Generation,
    forgotten: Time,
}

#[derive(Default)]
struct Generation {
    by_hash: HashMap<u64, Time>,
    newest: Time,
}

impl RecentEvents {
    pub fn new(generation_size: usize) -> RecentEvents {
        RecentEvents { generation_size, inner: Mutex::default() }
    }

    pub fn record(&self, hash: u64, at: Time) {
        let Inner { young, old, forgotten } = &mut *self.inner.lock();
        if young.by_hash.len() >= self.generation_size {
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
        let Inner { young, old, forgotten } = &*self.inner.lock();
        let holds = |generation: &Generation| {
            generation.newest >= time && generation.by_hash.get(&hash).is_some_and(|at| *at >= time)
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
