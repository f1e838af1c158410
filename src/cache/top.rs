//! A table's most read and most missed keys, in bounded memory.
//!
//! While reads are few, each is counted. As they get more, only a sample is, so that counting takes
//! about the same small part of each second however busy the table is.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::model::clock::Time;
use crate::model::key::Key;

/// When a tally has this many keys or bytes, its lower half is forgotten.
const MOST_KEYS: usize = 448;
const MOST_BYTES: usize = 64 << 10;
/// Past this many samples in a period, they are taken half as often.
const MOST_SAMPLES: u32 = 1000;
const HALF_LIFE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct TopKeys {
    /// One read in two to this power is counted.
    sparseness: AtomicU32,
    samples: AtomicU32,
    reads: Mutex<Tally>,
    misses: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    counts: HashMap<Key, u64>,
    bytes: usize,
    halved: Time,
}

impl TopKeys {
    /// Takes `count` reads, which follow `before` others of their kind. `nth` gives their keys.
    #[inline]
    pub fn note_reads<'k>(
        &self,
        before: u64,
        count: usize,
        nth: impl Fn(usize) -> Option<&'k Key>,
    ) {
        let shift = self.sparseness.load(Relaxed);
        let end = before + count as u64;
        let mut run = before >> shift;
        while run << shift < end {
            // Each run of reads has its sample at another place, or a regular pattern could hide a key.
            let place = (run.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) & ((1 << shift) - 1);
            let sampled = run << shift | place;
            if (before..end).contains(&sampled) {
                nth((sampled - before) as usize).inspect(|key| self.sample(key, shift));
            }
            run += 1;
        }
    }

    #[cold]
    fn sample(&self, key: &Key, shift: u32) {
        // A hit waits for no other.
        if let Some(mut reads) = self.reads.try_lock() {
            reads.add(key, 1 << shift);
        }
        if self.samples.fetch_add(1, Relaxed) >= MOST_SAMPLES {
            self.samples.store(MOST_SAMPLES / 2, Relaxed);
            self.sparseness.store((shift + 1).min(20), Relaxed);
        }
    }

    pub fn note_miss(&self, key: &Key) {
        if let Some(mut misses) = self.misses.try_lock() {
            misses.add(key, 1);
        }
    }

    /// Ends a period. It is called a few times a second.
    pub fn age(&self, now: Time) {
        let spare = (MOST_SAMPLES / 2 / self.samples.swap(0, Relaxed).max(1)).checked_ilog2();
        let shift = self.sparseness.load(Relaxed);
        self.sparseness.store(shift.saturating_sub(spare.unwrap_or(0)), Relaxed);
        for tally in [&self.reads, &self.misses] {
            let tally = &mut *tally.lock();
            if tally.counts.is_empty() {
                tally.halved = now;
            } else if tally.halved + HALF_LIFE <= now {
                tally.halved = now;
                tally.counts.values_mut().for_each(|count| *count /= 2);
                tally.forget_up_to(0);
            }
        }
    }

    pub fn most_read(&self) -> Vec<(Key, u64)> {
        self.reads.lock().all()
    }

    pub fn most_missed(&self) -> Vec<(Key, u64)> {
        self.misses.lock().all()
    }
}

impl Tally {
    fn add(&mut self, key: &Key, weight: u64) {
        if let Some(count) = self.counts.get_mut(key) {
            return *count += weight;
        }
        if self.counts.len() >= MOST_KEYS || self.bytes >= MOST_BYTES {
            let mut counts: Vec<_> = self.counts.values().copied().collect();
            let middle = counts.len() / 2;
            self.forget_up_to(*counts.select_nth_unstable(middle).1);
        }
        self.bytes += key.spilled_bytes();
        self.counts.insert(key.clone(), weight);
    }

    fn forget_up_to(&mut self, least: u64) {
        self.counts.retain(|_, count| *count > least);
        self.bytes = self.counts.keys().map(Key::spilled_bytes).sum();
    }

    fn all(&self) -> Vec<(Key, u64)> {
        self.counts.iter().map(|(key, count)| (key.clone(), *count)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hot_keys_stand_out_of_a_sampled_flood_with_about_their_counts() {
        let top = TopKeys::default();
        let key = |n: u64| Key::from(&n.to_le_bytes()[..]);
        // Key 0 has an eighth of the reads and key 1 a thirty-second, each at a fixed place in a batch.
        for batch in 0..20_000 {
            let number = |at: u64| match at {
                0..4 => 0,
                4 => 1,
                _ => 2 + 32 * batch + at,
            };
            let keys: Vec<_> = (0..32).map(number).map(key).collect();
            top.note_reads(32 * batch, 32, |nth| keys.get(nth));
        }
        let mut all = top.most_read();
        assert!(all.len() <= MOST_KEYS);
        all.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        assert_eq!((&all[0].0, &all[1].0), (&key(0), &key(1)));
        assert!((64_000..96_000).contains(&all[0].1), "{}", all[0].1);
    }
}
