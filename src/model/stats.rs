//! Counters. They are plain atomics, so that a hit takes no lock to be counted.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use strum::{EnumCount, IntoEnumIterator};

use super::flush::FlushCause;
use super::outcome::Outcome;

/// Why a reader's key had to be loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum MissCause {
    NeverLoaded,
    /// Its entry was too old, by its own lifetime or for this read.
    Expired,
    Evicted,
    Changed,
    Flushed,
}

#[derive(Default)]
pub struct TableStats {
    reads: [AtomicU64; Outcome::COUNT],
    /// Requests that are waiting for a load.
    pub waiting: AtomicU64,
    /// Queries on the table, of any purpose.
    pub queries: AtomicU64,
    /// Whole rows read from the database; keys that a scan reads don't count.
    pub rows_loaded: AtomicU64,
    /// Keys that the feed reported.
    pub changes: AtomicU64,
    /// Times that all the table's entries were dropped.
    flushes: [AtomicU64; FlushCause::COUNT],
    misses: [AtomicU64; MissCause::COUNT],
    /// Reads that were refused because their client had used up its share.
    pub past_share: AtomicU64,
    /// Hits that were compared with the database.
    pub audited: AtomicU64,
    /// Audited hits that differed with no change to explain it.
    pub mismatches: AtomicU64,
}

impl TableStats {
    /// Counts keys, not requests. Returns the count before.
    #[inline]
    pub fn count(&self, outcome: Outcome, keys: u64) -> u64 {
        self.reads[outcome as usize].fetch_add(keys, Relaxed)
    }

    pub fn all_reads(&self) -> u64 {
        self.reads.iter().map(|count| count.load(Relaxed)).sum()
    }

    pub fn reads(&self, outcome: Outcome) -> u64 {
        self.reads[outcome as usize].load(Relaxed)
    }

    /// The reads that memory alone answered.
    pub fn hits(&self) -> u64 {
        Outcome::iter().filter(|it| it.is_from_memory()).map(|it| self.reads(it)).sum()
    }

    pub fn count_misses(&self, cause: MissCause, count: u64) {
        self.misses[cause as usize].fetch_add(count, Relaxed);
    }

    pub fn misses(&self, cause: MissCause) -> u64 {
        self.misses[cause as usize].load(Relaxed)
    }

    pub fn count_flush(&self, cause: FlushCause) {
        self.flushes[cause as usize].fetch_add(1, Relaxed);
    }

    pub fn flushes(&self, cause: FlushCause) -> u64 {
        self.flushes[cause as usize].load(Relaxed)
    }
}

/// Adds one to a gauge for as long as it lives.
pub struct Counted<'a>(&'a AtomicU64);

impl Counted<'_> {
    pub fn by(gauge: &AtomicU64) -> Counted<'_> {
        gauge.fetch_add(1, Relaxed);
        Counted(gauge)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Upper bounds, in microseconds.
const BOUNDS: [u64; 16] = [
    2, 10, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    1_000_000, 2_500_000,
];

#[derive(Default)]
pub struct Histogram {
    counts: [AtomicU64; BOUNDS.len() + 1],
    nanos: AtomicU64,
}

impl Histogram {
    /// `weight` is how many like it a sampled observation stands for.
    pub fn observe(&self, took: Duration, weight: u64) {
        let bucket = BOUNDS.partition_point(|&bound| u128::from(bound) * 1000 < took.as_nanos());
        self.counts[bucket].fetch_add(weight, Relaxed);
        self.nanos.fetch_add(took.as_nanos() as u64 * weight, Relaxed);
    }

    /// In seconds.
    pub fn bounds() -> Vec<f64> {
        BOUNDS.iter().map(|micros| *micros as f64 / 1e6).collect()
    }

    /// Each bucket's own count, and last the count past every bound.
    pub fn counts(&self) -> Vec<u64> {
        self.counts.iter().map(|count| count.load(Relaxed)).collect()
    }

    pub fn sum_seconds(&self) -> f64 {
        self.nanos.load(Relaxed) as f64 / 1e9
    }
}
