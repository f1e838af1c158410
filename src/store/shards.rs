//! All that readers touch: the shards, and the clock that `auto` goes by.

use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::auto::MissClock;
use super::shard::{KeyHasher, ROW_LINES, Shard};
use super::slab::CellId;
use super::standing::Moment;
use crate::model::clock::Time;

/// Each shard has a part-filled page for each size class, so a small store has few shards.
const BYTES_A_SHARD: usize = 32 << 20;
const MAX_SHARDS: usize = 256;
/// How many keys are prefetched together.
const BATCH: usize = 128;
/// So many keys are read under all their locks at once, which takes a few microseconds at most.
const FEW: usize = 24;

/// Keeps what one core writes out of the cache lines that another reads.
#[repr(align(128))]
pub struct Apart<T>(pub T);

pub struct Shards {
    /// A power of two of them.
    shards: Box<[Apart<Mutex<Shard>>]>,
    pub hasher: KeyHasher,
    /// A packed [`MissClock`]. Only a miss writes it, so hits don't contend for its cache line.
    clock: Apart<AtomicU64>,
}

impl Shards {
    pub fn new(max_bytes: usize) -> Shards {
        let count = 1 << (max_bytes / BYTES_A_SHARD).clamp(1, MAX_SHARDS).ilog2();
        let hasher = KeyHasher::default();
        let shards = (0..count).map(|_| Apart(Mutex::new(Shard::new(hasher.clone())))).collect();
        Shards { shards, hasher, clock: Apart(AtomicU64::new(MissClock::START.into())) }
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

    /// Gives `visit` each hash with its index and its shard. A shard is locked once for all of its
    /// hashes, and their memory is fetched all at once instead of in turn.
    #[inline]
    pub fn visit(
        &self,
        mut hashes: impl ExactSizeIterator<Item = u64> + Clone,
        mut visit: impl FnMut(&mut Shard, usize, u64),
    ) {
        if hashes.len() <= FEW && self.try_visit_few(hashes.clone(), &mut visit) {
            return;
        }
        const END: u8 = u8::MAX;
        let mut batch = [(0, END); BATCH];
        let mut ids = [CellId::NONE; BATCH];
        for start in (0..).step_by(BATCH) {
            // Each shard's hashes form a linked list. `heads` has the place in `batch` of the
            // first, and each element of `batch` has a hash and the place of the next.
            let mut heads = [END; MAX_SHARDS];
            let mut count = 0;
            for hash in hashes.by_ref().take(BATCH) {
                batch[count] =
                    (hash, std::mem::replace(&mut heads[self.number(hash)], count as u8));
                count += 1;
            }
            for (number, &head) in heads[..self.len()].iter().enumerate() {
                let link = |place: u8| Some((usize::from(place), *batch.get(usize::from(place))?));
                if let Some(first) = link(head) {
                    let list = std::iter::successors(Some(first), |(_, (_, next))| link(*next));
                    let mut shard = self.nth(number);
                    shard.prefetch(list.clone().map(|(_, (hash, _))| hash), &mut ids);
                    list.for_each(|(place, (hash, _))| visit(&mut shard, start + place, hash));
                }
            }
            if count < BATCH {
                return;
            }
        }
    }

    /// A few hashes have about a shard each, and taking a lock waits for the fetches before it. So this
    /// takes all their locks first. It waits for none, which could deadlock, and is false if one is held.
    #[inline]
    fn try_visit_few(
        &self,
        hashes: impl Iterator<Item = u64>,
        mut visit: impl FnMut(&mut Shard, usize, u64),
    ) -> bool {
        let mut locked = SmallVec::<[MutexGuard<'_, Shard>; FEW]>::new();
        // For each shard its place in `locked`, and the same for each hash.
        let mut places = [u8::MAX; MAX_SHARDS];
        let mut found = [(0, 0, None); FEW];
        let mut count = 0;
        for hash in hashes {
            let place = &mut places[self.number(hash)];
            if *place == u8::MAX {
                let Some(shard) = self.shards[self.number(hash)].0.try_lock() else { return false };
                *place = locked.len() as u8;
                locked.push(shard);
            }
            found[count] = (hash, usize::from(*place), None);
            count += 1;
        }
        let (found, locked) = (&mut found[..count], &mut locked[..]);
        for (hash, place, id) in found.iter_mut() {
            *id = locked[*place].likely_cell(*hash);
        }
        for (_, place, id) in found.iter() {
            locked[*place].slab.prefetch(id.as_slice(), ROW_LINES);
        }
        // Only an entry's header says how much more there is.
        for (_, place, id) in found.iter() {
            id.inspect(|id| locked[*place].slab.prefetch_rest(*id, ROW_LINES[2]));
        }
        for (index, (hash, place, _)) in found.iter().enumerate() {
            visit(&mut locked[*place], index, *hash);
        }
        true
    }

    #[inline]
    pub fn moment(&self, now: Time) -> Moment {
        Moment { now, clock: self.clock.0.load(Ordering::Relaxed).into() }
    }

    pub fn set_clock(&self, clock: MissClock) {
        self.clock.0.store(clock.into(), Ordering::Relaxed);
    }
}
