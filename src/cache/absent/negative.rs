//! Keys that the database lacked. It has a bound of its own, so a flood pushes out no row.

use moka::policy::EvictionPolicy;
use moka::sync::Cache;

use crate::model::clock::Time;
use crate::model::key::Key;
use crate::store::Space;

/// What moka and the allocator spend on an entry, besides a long key's bytes.
const ENTRY_BYTES: u32 = 320;

/// Entries are never expired or flushed: readers judge them by their time, and a flushed table's
/// are under a space that nobody asks for.
pub struct NegativeCache(Cache<(Space, Key), Time, foldhash::fast::RandomState>);

impl NegativeCache {
    pub fn new(max_bytes: usize) -> NegativeCache {
        let cache = Cache::builder()
            .max_capacity(max_bytes as u64)
            .weigher(|(_, key): &(Space, Key), _| ENTRY_BYTES + key.len() as u32)
            // Admission by frequency would turn away every new key once the cache is full.
            .eviction_policy(EvictionPolicy::lru());
        NegativeCache(cache.build_with_hasher(Default::default()))
    }

    /// When the read that found no row began.
    pub fn get(&self, space: Space, key: &Key) -> Option<Time> {
        self.0.get(&(space, key.clone()))
    }

    pub fn insert(&self, space: Space, key: Key, as_of: Time) {
        self.0.insert((space, key), as_of);
    }

    pub fn remove(&self, space: Space, key: &Key) {
        let key = (space, key.clone());
        if self.0.contains_key(&key) {
            self.0.invalidate(&key);
        }
    }

    /// Does moka's housekeeping, which otherwise waits for traffic.
    pub fn tidy(&self) {
        self.0.run_pending_tasks();
    }
}
