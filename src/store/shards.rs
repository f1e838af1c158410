//! All that readers touch: the shards, and the clock that `auto` goes by.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::auto::MissClock;
use super::index::Whereabouts;
use super::prefetch::Hint;
use super::shard::{KeyHasher, Shard};
use super::standing::Moment;
use crate::model::clock::Time;

/// Each shard has a part-filled page for each size class, so a small store has few shards.
const BYTES_A_SHARD: usize = 32 << 20;
const MAX_SHARDS: usize = 256;
/// How many keys are prefetched together.
const BATCH: usize = 128;
const BUCKETS_AHEAD: usize = 16;
const CELLS_AHEAD: usize = 6;

/// Keeps what one core writes out of the cache lines that another reads.
#[repr(align(128))]
pub struct Apart<T>(pub T);

pub struct Shards {
    /// A power of two of them.
    shards: Box<[Apart<Mutex<Shard>>]>,
    /// Of each one's index.
    indexes: Box<[Arc<Whereabouts>]>,
    pub hasher: KeyHasher,
    /// A packed [`MissClock`]. Only a miss writes it, so hits don't contend for its cache line.
    clock: Apart<AtomicU64>,
}

impl Shards {
    pub fn new(max_bytes: usize) -> Shards {
        let count = 1 << (max_bytes / BYTES_A_SHARD).clamp(1, MAX_SHARDS).ilog2();
        let hasher = KeyHasher::default();
        let shards: Vec<_> = (0..count).map(|_| Shard::new(hasher.clone())).collect();
        Shards {
            indexes: shards.iter().map(|shard| shard.whereabouts.clone()).collect(),
            shards: shards.into_iter().map(|shard| Apart(Mutex::new(shard))).collect(),
            hasher,
            clock: Apart(AtomicU64::new(MissClock::START.into())),
        }
    }

    pub fn len(&self) -> usize {
        self.shards.len()
    }

    /// The number of a hash's shard. It is taken from bits that neither the index nor the ghosts
    /// use, so that the keys of one shard still spread evenly over those.
    #[inline]
    pub fn number(&self, hash: u64) -> usize {
        (hash >> 48) as usize & (self.shards.len() - 1)
    }

    #[inline]
    pub fn nth(&self, number: usize) -> MutexGuard<'_, Shard> {
        self.shards[number].0.lock()
    }

    #[inline]
    pub fn lock(&self, hash: u64) -> MutexGuard<'_, Shard> {
        self.nth(self.number(hash))
    }

    /// Locks each in turn.
    pub fn each(&self) -> impl Iterator<Item = MutexGuard<'_, Shard>> {
        self.shards.iter().map(|shard| shard.0.lock())
    }

    /// Asks for the memory where a search for the hash begins. It takes no lock.
    #[inline(always)]
    pub fn fetch_bucket(&self, hash: u64) {
        self.indexes[self.number(hash)].fetch_bucket(hash);
    }

    /// Gives `visit` each hash with its index and its shard, shard by shard.
    ///
    /// A lookup waits for memory twice, for its bucket and then for its cell. So a first round finds the
    /// cells. In both rounds, memory is asked for only a few keys ahead of its use, since the processor
    /// drops such requests when too many come at once.
    #[inline(always)]
    pub fn visit(
        &self,
        mut hashes: impl ExactSizeIterator<Item = u64>,
        mut visit: impl FnMut(&mut Shard, usize, u64),
    ) {
        let (mut given, mut sorted, mut hints) = ([0; BATCH], [0; BATCH], [Hint::none(); BATCH]);
        for start in (0..hashes.len()).step_by(BATCH) {
            let count = hashes.len().min(BATCH);
            let (given, sorted) = (&mut given[..count], &mut sorted[..count]);
            let hints = &mut hints[..count];
            given.iter_mut().zip(&mut hashes).for_each(|(place, hash)| *place = hash);
            self.sort_by_shard(given, sorted);

            let fetch_bucket = |place: &u8| self.fetch_bucket(given[usize::from(*place)]);
            sorted.iter().take(BUCKETS_AHEAD).for_each(fetch_bucket);
            self.round(
                given,
                sorted,
                #[inline(always)]
                |shard, turn, hash| {
                    sorted.get(turn + BUCKETS_AHEAD).map(fetch_bucket);
                    hints[turn] = shard.likely_cell(hash).unwrap_or(Hint::none());
                    hints[turn].fetch_first_line();
                },
            );

            hints.iter().take(CELLS_AHEAD).for_each(|cell| cell.fetch());
            self.round(
                given,
                sorted,
                #[inline(always)]
                |shard, turn, hash| {
                    hints.get(turn + CELLS_AHEAD).inspect(|cell| cell.fetch());
                    visit(shard, start + usize::from(sorted[turn]), hash)
                },
            );
        }
    }

    /// Fills `sorted` with the places of the hashes, by a counting sort.
    #[inline(always)]
    fn sort_by_shard(&self, hashes: &[u64], sorted: &mut [u8]) {
        let mut ends = [0_u8; MAX_SHARDS];
        let ends = &mut ends[..self.len()];
        hashes.iter().for_each(|hash| ends[self.number(*hash)] += 1);
        let mut total = 0;
        for end in ends.iter_mut() {
            total += *end;
            *end = total;
        }
        for (place, hash) in hashes.iter().enumerate().rev() {
            let end = &mut ends[self.number(*hash)];
            *end -= 1;
            sorted[usize::from(*end)] = place as u8;
        }
    }

    /// Locks each shard once for all of its hashes, so that cores seldom pass a lock between them.
    /// `visit` gets each hash with its turn, which is its place in `sorted`.
    #[inline(always)]
    fn round(&self, hashes: &[u64], sorted: &[u8], mut visit: impl FnMut(&mut Shard, usize, u64)) {
        let mut number = self.number(hashes[usize::from(sorted[0])]);
        let mut shard = self.nth(number);
        for (turn, place) in sorted.iter().enumerate() {
            let hash = hashes[usize::from(*place)];
            if self.number(hash) != number {
                drop(shard);
                number = self.number(hash);
                shard = self.nth(number);
            }
            visit(&mut shard, turn, hash);
        }
    }

    #[inline]
    pub fn moment(&self, now: Time) -> Moment {
        Moment { now, clock: self.clock.0.load(Ordering::Relaxed).into() }
    }

    pub fn set_clock(&self, clock: MissClock) {
        self.clock.0.store(clock.into(), Ordering::Relaxed);
    }
}
