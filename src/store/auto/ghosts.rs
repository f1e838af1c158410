//! The histories of keys that have left, in four bytes each.

use super::history::{History, KIND_BITS, MissClock};
use crate::store::pages::BLOCK;

const WAYS: usize = 8;
/// Ghosts for each entry of the store, give or take a quarter.
const DEPTH: usize = 3;
const TIME_BITS: u32 = 10;
const TIME_MASK: u32 = (1 << TIME_BITS) - 1;

/// From the highest bits down, it holds a fingerprint of the key, the history's kind, and its tick
/// without the low bits. A fingerprint is never zero, so zero marks a vacant place.
type Ghost = u32;
type Bucket = [Ghost; WAYS];
const BUCKETS_A_BLOCK: usize = BLOCK / size_of::<Bucket>();

#[derive(Default)]
pub struct Ghosts {
    /// Allocated like the rows' blocks, so that each can reuse what the other frees.
    blocks: Vec<Box<[Bucket]>>,
    buckets: usize,
    /// The low bits that a ghost's tick leaves out.
    coarseness: u32,
}

fn fingerprint(hash: u64) -> u32 {
    ((hash >> 32) as u32 % (1 << (32 - KIND_BITS - TIME_BITS))).max(1)
}

impl Ghosts {
    pub fn is_empty(&self) -> bool {
        self.buckets == 0
    }

    /// Starts afresh if the store's size has drifted far from the one that the table was made for.
    pub fn fit(&mut self, entries: usize) {
        let wanted = (entries * DEPTH).div_ceil(WAYS) + 1;
        if self.buckets.abs_diff(wanted) > wanted / 4 + 1 {
            let sizes = (0..wanted).step_by(BUCKETS_A_BLOCK).map(|done| wanted - done);
            self.blocks.clear();
            self.blocks.extend(sizes.map(|left| vec![[0; WAYS]; left.min(BUCKETS_A_BLOCK)].into()));
            self.buckets = wanted;
            // Ticks wrap after the table has been overwritten at least eight times.
            let lap = (wanted * WAYS * 8).next_power_of_two();
            self.coarseness = lap.ilog2().saturating_sub(TIME_BITS).min(31 - TIME_BITS);
        }
    }

    /// Remembers a key's history, in place of the ghost in its bucket that has gone unused longest.
    pub fn add(&mut self, hash: u64, history: History, clock: MissClock) {
        let coarseness = self.coarseness;
        let Some(bucket) = self.bucket(hash) else { return };
        let age = |ghost| history_of(ghost, coarseness, clock).map_or(u32::MAX, |h| h.age(clock));
        let oldest = bucket.iter_mut().max_by_key(|ghost| age(**ghost)).expect("it has ways");
        // Half of the range is left for the ghost to age in.
        let tick = clock.tick.wrapping_sub(history.age(clock).min((TIME_MASK / 2) << coarseness));
        let who = fingerprint(hash) << KIND_BITS | u32::from(history.kind);
        *oldest = who << TIME_BITS | tick >> coarseness & TIME_MASK;
    }

    pub fn take(&mut self, hash: u64, clock: MissClock) -> Option<History> {
        let is_it = |ghost: &&mut Ghost| **ghost >> (KIND_BITS + TIME_BITS) == fingerprint(hash);
        let ghost = std::mem::take(self.bucket(hash)?.iter_mut().find(is_it)?);
        history_of(ghost, self.coarseness, clock)
    }

    /// The ghosts of a random bucket, and how many each stands for.
    pub fn sample(
        &mut self,
        clock: MissClock,
        rng: &mut fastrand::Rng,
    ) -> (impl Iterator<Item = History>, f32) {
        let bucket = self.bucket(rng.u64(..)).map_or([0; WAYS], |bucket| *bucket);
        let coarseness = self.coarseness;
        let ghosts = bucket.into_iter().filter_map(move |g| history_of(g, coarseness, clock));
        (ghosts, self.buckets as f32)
    }

    fn bucket(&mut self, hash: u64) -> Option<&mut Bucket> {
        let number = ((u64::from(hash as u32) * self.buckets as u64) >> 32) as usize;
        Some(&mut self.blocks.get_mut(number / BUCKETS_A_BLOCK)?[number % BUCKETS_A_BLOCK])
    }
}

fn history_of(ghost: Ghost, coarseness: u32, clock: MissClock) -> Option<History> {
    let age = (clock.tick >> coarseness).wrapping_sub(ghost) & TIME_MASK;
    let tick = clock.tick.wrapping_sub(age << coarseness);
    (ghost != 0).then_some(History { tick, kind: (ghost >> TIME_BITS) as u8 % (1 << KIND_BITS) })
}
