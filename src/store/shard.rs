//! The entries behind one lock, and the structures that must agree about them.

use std::hash::{BuildHasher, Hasher};
use std::time::Duration;

use super::auto::Reuses;
use super::header::{EntryHeader, Millis};
use super::heap::Heap;
use super::index::Index;
use super::prefetch::Hint;
use super::slab::{CellId, Slab, StoredEntry};
use super::types::Space;
use super::unread::Unread;
use crate::model::clock::Time;

/// Seeded at random, so that callers can't choose keys that collide. In unit tests the seed is
/// fixed, so that every run is the same.
#[derive(Clone, Default)]
pub struct KeyHasher(
    #[cfg(not(test))] foldhash::quality::RandomState,
    #[cfg(test)] foldhash::quality::FixedState,
);

impl KeyHasher {
    #[inline]
    pub fn hash(&self, slot: u32, key: &[u8]) -> u64 {
        let mut hasher = self.0.build_hasher();
        hasher.write(key);
        hasher.write_u32(slot);
        hasher.finish()
    }

    fn of(&self, entry: StoredEntry<'_>) -> u64 {
        self.hash(entry.header.slot, entry.key)
    }
}

/// One space's part of a shard.
#[derive(Default)]
struct Members {
    /// `None` once the space is closed.
    generation: Option<u64>,
    grace: Time,
    volatile: Heap,
    lasting: Heap,
}

impl Members {
    fn heap(&mut self, header: &EntryHeader) -> &mut Heap {
        if header.is_volatile() { &mut self.volatile } else { &mut self.lasting }
    }
}

pub struct Shard {
    pub index: Index,
    pub slab: Slab,
    /// Indexed by the space's slot.
    spaces: Vec<Members>,
    pub unread: Unread,
    pub reuses: Reuses,
    hasher: KeyHasher,
    /// A walk flips this as it begins, and flips each entry's own `lap` as it visits it. So an
    /// entry whose bit differs from this one has yet to be visited.
    pub lap: bool,
    /// How many entries the walk has yet to visit.
    pub unwalked: usize,
}

impl Shard {
    pub fn new(hasher: KeyHasher) -> Shard {
        Shard {
            index: Index::for_entries(0),
            slab: Slab::new(),
            spaces: Vec::new(),
            unread: Unread::default(),
            reuses: Reuses::new(),
            hasher,
            lap: false,
            unwalked: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    /// Opens a space, or changes its grace.
    pub fn open(&mut self, space: Space, grace: Duration) {
        let slot = space.slot as usize;
        self.spaces.resize_with(self.spaces.len().max(slot + 1), Members::default);
        self.spaces[slot].generation = Some(space.generation);
        self.spaces[slot].grace = Time::ZERO + grace;
    }

    pub fn close(&mut self, space: Space) {
        self.spaces[space.slot as usize].generation = None;
    }

    /// The entry's space, unless that is closed.
    pub fn space_of(&self, header: &EntryHeader) -> Option<Space> {
        let generation = self.spaces[header.slot as usize].generation?;
        Some(Space { slot: header.slot, generation })
    }

    /// Whether the entry has outlived both its expiry and its grace.
    #[inline]
    pub fn is_dead(&self, header: &EntryHeader, now: Time) -> bool {
        let grace = self.spaces[header.slot as usize].grace;
        now.0 >= header.expires.time().0.saturating_add(grace.0)
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, space: Space, key: &[u8]) -> Option<CellId> {
        if self.spaces.get(space.slot as usize)?.generation != Some(space.generation) {
            return None;
        }
        self.index.find(
            hash,
            #[inline(always)]
            |id| {
                let entry = self.slab.entry(id);
                entry.header.slot == space.slot && same(entry.key, key)
            },
        )
    }

    /// It goes by the index alone, so it is now and then another key's.
    #[inline(always)]
    pub fn likely_cell(&self, hash: u64) -> Hint {
        match self.index.find(hash, |_| true) {
            Some(id) => self.slab.hint(id),
            None => Hint::none(),
        }
    }

    pub fn find_by_hash(&self, hash: u64) -> Option<CellId> {
        self.index.find(hash, |id| self.hash_of(id) == hash)
    }

    pub fn hash_of(&self, id: CellId) -> u64 {
        self.hasher.of(self.slab.entry(id))
    }

    /// Adds an entry whose key is absent.
    pub fn add(&mut self, hash: u64, header: EntryHeader, key: &[u8], value: &[u8]) {
        if self.index.is_full() {
            self.reindex();
        }
        let id = self.slab.alloc(header, key, value);
        self.index.insert(hash, id);
        self.spaces[header.slot as usize].heap(&header).push(&mut self.slab, id);
        if header.warm {
            self.unread.fill(header.standing, id);
        }
        self.unwalked += usize::from(header.lap != self.lap);
    }

    /// Removes an entry. Another may move into its cell, so no [`CellId`] from before may be used
    /// again.
    pub fn remove(&mut self, hash: u64, id: CellId) {
        let header = self.slab.header(id);
        self.index.remove(hash, id);
        self.spaces[header.slot as usize].heap(&header).remove(&mut self.slab, header.place);
        if header.warm {
            self.unread.remove(header.standing);
        }
        self.unwalked -= usize::from(header.lap != self.lap);

        if let Some(was) = self.slab.free(id) {
            let hash = self.hash_of(id);
            let moved = self.slab.header(id);
            self.index.relocate(hash, was, id);
            self.spaces[moved.slot as usize].heap(&moved).relocate(moved.place, id);
            if moved.warm {
                self.unread.fill(moved.standing, id);
            }
        }
        if self.index.is_sparse() {
            self.reindex();
        }
    }

    /// Resizes the index. It reads the keys page by page, which is several times as fast as by the old index.
    fn reindex(&mut self) {
        self.index = Index::for_entries(self.len());
        for id in self.slab.ids() {
            self.index.insert(self.hash_of(id), id);
        }
    }

    /// Sets and pins an entry's expiry.
    pub fn set_expiry(&mut self, id: CellId, expires: Millis) {
        let old = self.slab.header(id);
        let members = &mut self.spaces[old.slot as usize];
        members.heap(&old).remove(&mut self.slab, old.place);
        let new = EntryHeader { expires, pinned: true, ..old };
        self.slab.update(id, |header| *header = new);
        members.heap(&new).push(&mut self.slab, id);
    }

    /// Each space's entry that expires first.
    fn firsts(&self) -> impl Iterator<Item = CellId> {
        self.spaces.iter().filter_map(|members| members.volatile.ids().first().copied())
    }

    pub fn soonest(&self) -> Option<(Millis, CellId)> {
        self.firsts().map(|id| (self.slab.header(id).expires, id)).min_by_key(|(at, _)| *at)
    }

    pub fn any_dead(&self, now: Time) -> Option<CellId> {
        self.firsts().find(|&id| self.is_dead(&self.slab.header(id), now))
    }

    pub fn any_in(&self, slot: u32) -> Option<CellId> {
        let Members { volatile, lasting, .. } = &self.spaces[slot as usize];
        volatile.ids().last().or(lasting.ids().last()).copied()
    }

    /// A space's entries, in two parts and in no useful order.
    pub fn members(&self, slot: u32) -> [&[CellId]; 2] {
        let Members { volatile, lasting, .. } = &self.spaces[slot as usize];
        [volatile.ids(), lasting.ids()]
    }

    /// Picks `count` distinct entries evenly at random, or all if there are no more than that.
    pub fn sample(
        &self,
        count: usize,
        volatile_only: bool,
        rng: &mut fastrand::Rng,
        picked: &mut Vec<CellId>,
    ) {
        let heaps = self.spaces.iter().flat_map(|members| {
            [members.volatile.ids(), if volatile_only { &[] } else { members.lasting.ids() }]
        });
        let total: usize = heaps.clone().map(<[CellId]>::len).sum();
        let count = count.min(total);
        // One from each of `count` equal stretches, so the picks come in order.
        let mut picks = (0..count)
            .map(|nth| rng.usize(nth * total / count..(nth + 1) * total / count))
            .peekable();
        let mut passed = 0;
        picked.clear();
        for heap in heaps {
            while let Some(pick) = picks.next_if(|pick| *pick < passed + heap.len()) {
                picked.push(heap[pick - passed]);
            }
            passed += heap.len();
        }
        picked.iter().for_each(|id| self.slab.prefetch_header(*id));
    }

    #[cfg(test)]
    pub fn check(&self) {
        assert_eq!(self.slab.ids().count(), self.len());
        for id in self.slab.ids() {
            let header = self.slab.header(id);
            let Members { volatile, lasting, .. } = &self.spaces[header.slot as usize];
            let heap = if header.is_volatile() { volatile } else { lasting };
            assert_eq!(heap.ids()[header.place as usize], id);
            assert_eq!(self.find_by_hash(self.hash_of(id)), Some(id));
        }
        let heaps = self.spaces.iter().flat_map(|members| [&members.volatile, &members.lasting]);
        heaps.clone().for_each(|heap| heap.check(&self.slab));
        assert_eq!(heaps.map(|heap| heap.ids().len()).sum::<usize>(), self.len());
        self.unread.check(&self.slab);
        let behind = self.slab.ids().filter(|&id| self.slab.header(id).lap != self.lap);
        assert_eq!(behind.count(), self.unwalked);
    }
}

/// Most keys are integers of a few bytes, which a loop compares faster than a call to `memcmp`.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && if a.len() <= 4 { a.iter().zip(b).all(|(a, b)| a == b) } else { a == b }
}
