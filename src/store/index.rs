//! A shard's hash table, from a key's hash to its cell.
//!
//! A general table would do, but for two things. A lookup here mostly reads one cache line, whose
//! address the hash alone gives, so a batch can fetch its lines ahead. And the table can have any size,
//! where a power of two would leave it half empty.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use wide::u8x16;

use super::prefetch;
use super::slab::CellId;

const SLOTS: usize = 12;
/// Entries for each bucket: when the table is made, and the most and the least before it is made anew.
const USUAL_LOAD: usize = 8;
const MOST_LOAD: usize = 10;
const LEAST_LOAD: usize = 5;
const EMPTY: u8 = 0;
const GROUPS: usize = 4;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket {
    /// A byte of each slot's hash, or `EMPTY`.
    tags: [u8; SLOTS],
    /// How many entries found this bucket full, and lie in a later one, by their [`group`]. With one
    /// count for all, a search for an absent key would cross most buckets of a full table. A count
    /// that has reached its highest stays there.
    passed: [u8; GROUPS],
    ids: [CellId; SLOTS],
}

impl Bucket {
    /// The slots that have this tag.
    #[inline(always)]
    fn slots(&self, tag: u8) -> impl Iterator<Item = usize> + use<> {
        let mut tags = [EMPTY; 16];
        tags[..SLOTS].copy_from_slice(&self.tags);
        let mut bits =
            u8x16::from_array(tags).simd_eq(u8x16::splat(tag)).to_bitmask() % (1 << SLOTS);
        std::iter::from_fn(move || {
            let slot = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(slot)
        })
    }
}

#[inline(always)]
fn tag(hash: u64) -> u8 {
    ((hash >> 56) as u8).max(EMPTY + 1)
}

#[inline(always)]
fn group(hash: u64) -> usize {
    usize::from(tag(hash)) % GROUPS
}

/// The bucket where a search begins.
#[inline(always)]
fn home(hash: u64, buckets: usize) -> usize {
    ((u64::from(hash as u32) * buckets as u64) >> 32) as usize
}

/// Where an index lies, for asking for its memory without its shard's lock. Nothing is read through
/// this, so it does no harm if the index has just moved.
#[derive(Default)]
pub struct Whereabouts {
    address: AtomicUsize,
    buckets: AtomicUsize,
}

impl Whereabouts {
    pub fn note(&self, index: &Index) {
        self.address.store(index.buckets.as_ptr().addr(), Relaxed);
        self.buckets.store(index.buckets.len(), Relaxed);
    }

    #[inline(always)]
    pub fn fetch_bucket(&self, hash: u64) {
        let offset = home(hash, self.buckets.load(Relaxed)) * size_of::<Bucket>();
        prefetch::fetch(self.address.load(Relaxed).wrapping_add(offset));
    }
}

pub struct Index {
    /// Never empty.
    buckets: Box<[Bucket]>,
    len: usize,
}

impl Index {
    pub fn for_entries(count: usize) -> Index {
        let empty =
            Bucket { tags: [EMPTY; SLOTS], passed: [0; GROUPS], ids: [CellId::NONE; SLOTS] };
        Index { buckets: vec![empty; count / USUAL_LOAD + 1].into(), len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_full(&self) -> bool {
        self.len >= self.buckets.len() * MOST_LOAD
    }

    pub fn is_sparse(&self) -> bool {
        self.len < self.buckets.len().saturating_sub(2) * LEAST_LOAD
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    /// Offers `take` each cell that may be this hash's, until it takes one.
    #[inline(always)]
    pub fn find<T>(&self, hash: u64, mut take: impl FnMut(CellId) -> Option<T>) -> Option<T> {
        self.search(
            hash,
            #[inline(always)]
            |id, _| take(id),
        )
    }

    /// An entry's bucket and slot.
    fn locate(&self, hash: u64, id: CellId) -> (usize, usize) {
        self.search(hash, |other, place| (other == id).then_some(place)).expect("it is indexed")
    }

    #[inline(always)]
    fn search<T>(
        &self,
        hash: u64,
        mut take: impl FnMut(CellId, (usize, usize)) -> Option<T>,
    ) -> Option<T> {
        let mut number = home(hash, self.buckets.len());
        // In a small table, every bucket may have been passed.
        for _ in 0..self.buckets.len() {
            let bucket = &self.buckets[number];
            for slot in bucket.slots(tag(hash)) {
                if let Some(taken) = take(bucket.ids[slot], (number, slot)) {
                    return Some(taken);
                }
            }
            if bucket.passed[group(hash)] == 0 {
                break;
            }
            number = self.after(number);
        }
        None
    }

    /// The table must not be [full](Self::is_full).
    pub fn insert(&mut self, hash: u64, id: CellId) {
        let mut number = home(hash, self.buckets.len());
        loop {
            let bucket = &mut self.buckets[number];
            if let Some(slot) = bucket.slots(EMPTY).next() {
                (bucket.tags[slot], bucket.ids[slot]) = (tag(hash), id);
                self.len += 1;
                return;
            }
            let passed = &mut bucket.passed[group(hash)];
            *passed = passed.saturating_add(1);
            number = self.after(number);
        }
    }

    pub fn remove(&mut self, hash: u64, id: CellId) {
        let (bucket, slot) = self.locate(hash, id);
        self.buckets[bucket].tags[slot] = EMPTY;
        self.len -= 1;
        let mut number = home(hash, self.buckets.len());
        while number != bucket {
            let passed = &mut self.buckets[number].passed[group(hash)];
            *passed -= u8::from(*passed < u8::MAX);
            number = self.after(number);
        }
    }

    /// Follows an entry to its new cell.
    pub fn relocate(&mut self, hash: u64, was: CellId, id: CellId) {
        let (bucket, slot) = self.locate(hash, was);
        self.buckets[bucket].ids[slot] = id;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn has(index: &Index, (hash, id): (u64, CellId)) -> bool {
        index.find(hash, |other| (other == id).then_some(())).is_some()
    }

    /// How many buckets a search for an absent key reads, on average.
    fn absent_reads(index: &Index) -> f64 {
        let count = index.buckets.len();
        let run = |start: usize| {
            let buckets = index.buckets.iter().cycle().skip(start / GROUPS).take(count);
            1 + buckets.take_while(|bucket| bucket.passed[start % GROUPS] > 0).count()
        };
        (0..count * GROUPS).map(run).sum::<usize>() as f64 / (count * GROUPS) as f64
    }

    proptest! {
        #![proptest_config(seeded(200))]

        /// With few distinct hashes, buckets overflow and searches wrap round the table's end.
        #[test]
        fn it_finds_exactly_what_is_in_it(
            size in 0..60_usize,
            hashes in prop::collection::vec(any::<u64>(), 1..40),
            steps in prop::collection::vec((0..4, any::<prop::sample::Index>()), 0..300),
        ) {
            let (mut index, mut held) = (Index::for_entries(size), Vec::new());
            for (number, (action, pick)) in (0..).zip(steps) {
                let id = CellId::numbered(number);
                if held.is_empty() || (action < 2 && !index.is_full()) {
                    index.insert(*pick.get(&hashes), id);
                    held.push((*pick.get(&hashes), id));
                } else {
                    let (hash, old) = held.swap_remove(pick.index(held.len()));
                    if action == 2 {
                        index.relocate(hash, old, id);
                        held.push((hash, id));
                    } else {
                        index.remove(hash, old);
                    }
                    prop_assert!(!has(&index, (hash, old)));
                }
                prop_assert_eq!(index.len(), held.len());
                prop_assert!(held.iter().all(|entry| has(&index, *entry)));
            }
            held.into_iter().for_each(|(hash, id)| index.remove(hash, id));
            prop_assert!(index.buckets.iter().all(|bucket| bucket.passed == [0; GROUPS]));
        }
    }

    #[test]
    fn more_entries_may_pass_a_bucket_than_it_can_count() {
        let mut index = Index::for_entries(400);
        let entries: Vec<_> = (0..400).map(|number| (7, CellId::numbered(number))).collect();
        entries.iter().for_each(|(hash, id)| index.insert(*hash, *id));
        for (hash, id) in entries {
            assert!(has(&index, (hash, id)));
            index.remove(hash, id);
        }
    }

    #[test]
    fn searches_stay_short_in_a_full_table_whose_keys_keep_changing() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut index, mut hashes) = (Index::for_entries(8000), Vec::new());
        while !index.is_full() {
            hashes.push(random.u64(..));
            index.insert(hashes[index.len()], CellId::numbered(index.len() as u32));
        }
        for _ in 0..20 * hashes.len() {
            let place = random.usize(..hashes.len());
            let id = CellId::numbered(place as u32);
            index.remove(hashes[place], id);
            hashes[place] = random.u64(..);
            index.insert(hashes[place], id);
        }
        assert!(absent_reads(&index) < 6.0, "{}", absent_reads(&index));
    }
}
