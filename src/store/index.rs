//! A shard's hash table, from a key's hash to its cell.
//!
//! A general table would do, but for two things. A lookup here reads one cache line, whose address the
//! hash alone gives, so a batch can fetch all its lines at once. And the table can have any size,
//! where a power of two would leave it half empty.

use prefetch_index::prefetch_index;
use wide::u8x16;

use super::slab::CellId;

const SLOTS: usize = 12;
/// Entries for each bucket: when the table is made, and the most and the least before it is made anew.
const USUAL_LOAD: usize = 8;
const MOST_LOAD: usize = 10;
const LEAST_LOAD: usize = 5;
const EMPTY: u8 = 0;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket {
    /// A byte of each slot's hash, or `EMPTY`.
    tags: [u8; SLOTS],
    /// How many entries found this bucket full, and lie in a later one.
    passed: u32,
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

pub struct Index {
    /// Never empty.
    buckets: Box<[Bucket]>,
    len: usize,
}

impl Index {
    pub fn for_entries(count: usize) -> Index {
        let empty = Bucket { tags: [EMPTY; SLOTS], passed: 0, ids: [CellId::NONE; SLOTS] };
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
    fn home(&self, hash: u64) -> usize {
        ((u64::from(hash as u32) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, bucket: usize) -> usize {
        if bucket + 1 == self.buckets.len() { 0 } else { bucket + 1 }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch_index(&self.buckets, self.home(hash));
    }

    /// Offers `is_it` each cell that may be this hash's, until it takes one.
    #[inline(always)]
    pub fn find(&self, hash: u64, is_it: impl FnMut(CellId) -> bool) -> Option<CellId> {
        self.locate(hash, is_it).map(|(bucket, slot)| self.buckets[bucket].ids[slot])
    }

    #[inline(always)]
    fn locate(&self, hash: u64, mut is_it: impl FnMut(CellId) -> bool) -> Option<(usize, usize)> {
        let mut number = self.home(hash);
        // In a small table, every bucket may have been passed.
        for _ in 0..self.buckets.len() {
            let bucket = &self.buckets[number];
            for slot in bucket.slots(tag(hash)) {
                if is_it(bucket.ids[slot]) {
                    return Some((number, slot));
                }
            }
            if bucket.passed == 0 {
                break;
            }
            number = self.after(number);
        }
        None
    }

    /// The table must not be [full](Self::is_full).
    pub fn insert(&mut self, hash: u64, id: CellId) {
        let mut number = self.home(hash);
        loop {
            let bucket = &mut self.buckets[number];
            if let Some(slot) = bucket.slots(EMPTY).next() {
                (bucket.tags[slot], bucket.ids[slot]) = (tag(hash), id);
                self.len += 1;
                return;
            }
            bucket.passed += 1;
            number = self.after(number);
        }
    }

    pub fn remove(&mut self, hash: u64, id: CellId) {
        let (bucket, slot) = self.locate(hash, |other| other == id).expect("an entry is indexed");
        self.buckets[bucket].tags[slot] = EMPTY;
        self.len -= 1;
        let mut number = self.home(hash);
        while number != bucket {
            self.buckets[number].passed -= 1;
            number = self.after(number);
        }
    }

    /// Follows an entry to its new cell.
    pub fn relocate(&mut self, hash: u64, was: CellId, id: CellId) {
        let (bucket, slot) = self.locate(hash, |other| other == was).expect("an entry is indexed");
        self.buckets[bucket].ids[slot] = id;
    }
}
