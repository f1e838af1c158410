//! The histories of keys that have left, in four bytes each.

use super::history::{History, KIND_BITS, Pace};

const WAYS: usize = 8;
/// Ghosts for each entry of the store, give or take a third.
const DEPTH: usize = 3;
const TIME_BITS: u32 = 12;
const TIME_MASK: u32 = (1 << TIME_BITS) - 1;

/// From the top: a fingerprint of the key, never zero; its kind; its coarse tick. Zero is vacant.
type Ghost = u32;

#[derive(Default)]
pub struct Ghosts {
    buckets: Vec<[Ghost; WAYS]>,
    /// The low bits that a ghost's tick leaves out.
    coarseness: u32,
}

fn fingerprint(hash: u64) -> u32 {
    ((hash >> 32) as u32 % (1 << (32 - KIND_BITS - TIME_BITS))).max(1)
}

impl Ghosts {
    pub fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// Starts afresh if the store's size has drifted far from the one that the table was made for.
    pub fn fit(&mut self, entries: usize) {
        let wanted = (entries * DEPTH).div_ceil(WAYS) + 1;
        if self.buckets.len().abs_diff(wanted) > wanted / 3 + 1 {
            self.buckets = Vec::new();
            self.buckets = vec![[0; WAYS]; wanted];
            // Ticks wrap after the table has been overwritten at least sixteen times.
            let lap = (wanted * WAYS * 16).next_power_of_two();
            self.coarseness = lap.ilog2().saturating_sub(TIME_BITS).min(31 - TIME_BITS);
        }
    }

    /// Takes the place of the longest unused ghost in its bucket.
    pub fn add(&mut self, hash: u64, history: History, pace: Pace) {
        let Some(&bucket) = self.buckets.get(self.bucket(hash)) else { return };
        let age = |way: &usize| self.history(bucket[*way], pace).map_or(u32::MAX, |h| h.age(pace));
        let (at, way) = (self.bucket(hash), (0..WAYS).max_by_key(age).unwrap_or(0));
        let oldest = (TIME_MASK / 2) << self.coarseness;
        let tick = pace.tick.wrapping_sub(history.age(pace).min(oldest));
        self.buckets[at][way] = (fingerprint(hash) << KIND_BITS | u32::from(history.kind))
            << TIME_BITS
            | tick >> self.coarseness & TIME_MASK;
    }

    pub fn take(&mut self, hash: u64, pace: Pace) -> Option<History> {
        let at = self.bucket(hash);
        let is_it = |ghost: &&mut Ghost| **ghost >> (KIND_BITS + TIME_BITS) == fingerprint(hash);
        let ghost = std::mem::take(self.buckets.get_mut(at)?.iter_mut().find(is_it)?);
        self.history(ghost, pace)
    }

    /// The ghosts of a random bucket, and how many each stands for.
    pub fn sample(
        &self,
        pace: Pace,
        rng: &mut fastrand::Rng,
    ) -> (impl Iterator<Item = History>, f32) {
        let bucket = self.buckets.get(self.bucket(rng.u64(..))).copied().unwrap_or_default();
        let histories = bucket.into_iter().filter_map(move |ghost| self.history(ghost, pace));
        (histories, self.buckets.len() as f32)
    }

    fn bucket(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.buckets.len() as u64) >> 32) as usize
    }

    fn history(&self, ghost: Ghost, pace: Pace) -> Option<History> {
        let age = (pace.tick >> self.coarseness).wrapping_sub(ghost) & TIME_MASK;
        let tick = pace.tick.wrapping_sub(age << self.coarseness);
        (ghost != 0)
            .then_some(History { tick, kind: (ghost >> TIME_BITS) as u8 % (1 << KIND_BITS) })
    }
}
