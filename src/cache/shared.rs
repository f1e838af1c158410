//! The memory that all the tables share.

use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;

use super::absent::NegativeCache;
use super::causes::Causes;
use super::recent::RecentEvents;
use super::{Barrier, FollowUps, Watches};
use crate::model::clock::{Clock, Time, Watermark};
use crate::store::{FACTORS, Forecast, Life, Limits, Reads, Space, Stats, Store};

/// Rows are evicted for the filters this much at a time, so that no reader waits for it.
const RESERVE_STEP: usize = 64 << 10;
/// Enough that few are written to between two polls, even at tens of thousands of loads a second.
const STRIPES: usize = 1 << 16;
/// Watches may take this fraction of `max_memory` from the rows.
const WATCHES_DIVISOR: usize = 8;

/// Outside this module the store can be measured, swept and copied, but no row can be put in.
pub struct Cache {
    pub watches: Watches,
    pub(super) clock: Clock,
    pub(super) barrier: Arc<Barrier>,
    pub(super) store: Store,
    pub(super) negative: NegativeCache,
    pub(super) changes: RecentEvents,
    /// When readers were last handed a key's row, so that no older read can take its place.
    pub(super) landings: RecentEvents,
    /// When an entry or an absence was last stored, for each stripe of keys. It is read without a lock.
    stored: Box<[Watermark]>,
    pub(super) hasher: foldhash::quality::RandomState,
    pub(super) follow_ups: FollowUps,
    pub(super) causes: Causes,
    forecast: Mutex<Forecast>,
    /// Its last result, which can be read while it is at work.
    hit_ratios: Mutex<Option<[f64; FACTORS.len()]>>,
}

impl Cache {
    pub fn new(
        limits: Limits,
        clock: Clock,
        barrier: Arc<Barrier>,
        follow_ups: FollowUps,
    ) -> Cache {
        // The upper bound just fills a hash table of 2¹⁷ slots.
        let recent = || RecentEvents::new((limits.max_bytes / 512).clamp(4096, 114_688));
        Cache {
            watches: Watches::new(limits.max_bytes / WATCHES_DIVISOR),
            clock,
            barrier,
            store: Store::new(limits),
            negative: NegativeCache::new((limits.max_bytes / 16).clamp(256 << 10, 16 << 20)),
            changes: recent(),
            landings: recent(),
            stored: (0..STRIPES).map(|_| Watermark::default()).collect(),
            hasher: Default::default(),
            follow_ups,
            causes: Causes::default(),
            forecast: Mutex::default(),
            hit_ratios: Mutex::default(),
        }
    }

    pub(super) fn stored(&self, key_hash: u64) -> &Watermark {
        &self.stored[key_hash as usize % STRIPES]
    }

    pub fn stats(&self) -> Stats {
        self.store.stats()
    }

    /// It evicts down to the new limits, so it is not for a thread that serves.
    pub fn set_limits(&self, limits: Limits) {
        self.watches.set_limit(limits.max_bytes / WATCHES_DIVISOR);
        self.store.set_limits(limits.max_bytes, limits.max_entries);
    }

    /// It can take tens of milliseconds, so it is not for a thread that serves.
    pub fn update_forecast(&self, reads: Reads) {
        let mut forecast = self.forecast.lock();
        forecast.update(&self.store, reads, self.clock.now());
        *self.hit_ratios.lock() = forecast.hit_ratios();
    }

    /// See [`Forecast::hit_ratios`].
    pub fn hit_ratios(&self) -> Option<[f64; FACTORS.len()]> {
        *self.hit_ratios.lock()
    }

    /// Frees a slice of what has expired or been dropped. True if more may be due.
    pub fn sweep(&self) -> bool {
        self.negative.tidy();
        self.store.sweep(self.clock.now())
    }

    /// Moves the memory that is set aside from rows a step towards `bytes`. True once it is there.
    pub fn reserve_step(&self, bytes: usize) -> bool {
        let store = self.store.stats();
        let free = store.max_bytes.saturating_sub(store.used_bytes);
        let step = bytes.min(store.reserved_bytes + free + RESERVE_STEP);
        self.store.set_reserved(step);
        step == bytes
    }

    /// Visits every row with its key, roughly hottest first.
    pub fn walk(&self, now: Time, visit: impl FnMut(Space, &[u8], &[u8], Life) -> ControlFlow<()>) {
        self.store.walk(now, visit);
    }
}
