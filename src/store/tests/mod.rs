//! The store's tests, on a clock of their own.

mod concurrency;
mod eviction;
mod lifetime;
mod model;
mod pages;

use std::ops::{ControlFlow, Deref, Range};
use std::time::Duration;

use super::*;

/// Some time in 2027, as clocks start at the wall clock's reading.
const START: Time = Time(1_800_000_000_000_000_000);
const HOUR: Duration = Duration::from_secs(3600);
const MIB: usize = 1 << 20;

impl Store {
    /// Checks that every structure agrees with every other.
    fn check(&self) {
        let ledger = self.ledger();
        let mut total = Usage::default();
        for shard in self.shards.each() {
            shard.check();
            total.entries += shard.len();
            total.bytes += shard.slab.ids().map(|id| shard.slab.entry(id).cost()).sum::<usize>();
        }
        assert_eq!(total, ledger.spaces.total);
    }

    fn sweep_all(&self, now: Time) {
        while self.sweep(now) {}
    }
}

fn life(expires: Time) -> Life {
    Life { loaded: START, expires, pinned: false }
}

/// A store with one space, integer keys, and a millisecond between calls.
struct Rig {
    store: Store,
    space: Space,
    now: Time,
}

impl Rig {
    fn new(policy: Policy, max_bytes: usize, max_entries: Option<usize>) -> Rig {
        // The store's sampling takes its seed from this thread's generator.
        fastrand::seed(1);
        let store = Store::new(Limits { max_bytes, max_entries, policy });
        Rig { space: store.open_space(HOUR), store, now: START }
    }

    fn of_entries(policy: Policy, entries: usize) -> Rig {
        Rig::new(policy, 128 * MIB, Some(entries))
    }

    fn tick(&mut self) -> Time {
        self.now = self.now + Duration::from_millis(1);
        self.now
    }

    fn put(&mut self, key: u32, value: &[u8], expires: Time, origin: Origin) -> Kept {
        let now = self.tick();
        self.store.insert(self.space, &key.to_le_bytes(), value, life(expires), origin, now)
    }

    /// Reads each key, loading the absent ones, and counts the hits.
    fn read(&mut self, keys: impl IntoIterator<Item = u32>) -> usize {
        let hit = |key: &u32| {
            let now = self.tick();
            let hit = self.store.get(self.space, &key.to_le_bytes(), now, |_| ()).is_some();
            if !hit {
                self.put(*key, b"row", now + HOUR, Origin::Read);
            }
            hit
        };
        keys.into_iter().filter(hit).count()
    }

    fn held(&self, keys: Range<u32>) -> Vec<u32> {
        keys.filter(|key| self.peek(self.space, &key.to_le_bytes(), self.now, |_, _| ()).is_some())
            .collect()
    }

    fn walked(&self) -> Vec<u32> {
        let mut keys = Vec::new();
        self.walk(self.now, |_, key, _, _| {
            keys.push(u32::from_le_bytes(key.try_into().unwrap()));
            ControlFlow::Continue(())
        });
        keys
    }
}

impl Deref for Rig {
    type Target = Store;
    fn deref(&self) -> &Store {
        &self.store
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.check();
        }
    }
}
