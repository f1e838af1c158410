//! The entries behind one lock, and the structures that must agree about them.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;
use std::time::Duration;

use super::auto::Reuses;
use super::header::{EntryHeader, Millis};
use super::index::{Index, Whereabouts};
use super::prefetch::Hint;
use super::slab::{CellId, Slab, StoredEntry};
use super::summaries::{Summaries, Summary};
use super::types::Space;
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
pub struct Members {
    /// `None` once the space is closed.
    generation: Option<u64>,
    grace: Time,
    pub count: usize,
    /// Where [`Shard::any_in`] looks first.
    pub next_page: u32,
}

pub struct Shard {
    index: Index,
    pub whereabouts: Arc<Whereabouts>,
    pub slab: Slab,
    /// Indexed by the space's slot.
    spaces: Vec<Members>,
    pub summaries: Summaries,
    /// How many entries have an expiry.
    pub volatile: usize,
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
            whereabouts: Arc::default(),
            slab: Slab::new(),
            spaces: Vec::new(),
            summaries: Summaries::default(),
            volatile: 0,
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
        let before = std::mem::replace(&mut self.spaces[slot].grace, Time::ZERO + grace);
        // A shorter grace brings deaths forward. No entry of a page expires before the page's first.
        if self.spaces[slot].count > 0 && self.spaces[slot].grace < before {
            for page in self.pages_of(space.slot, 0).collect::<Vec<_>>() {
                let mut summary = self.summaries.of_page(page);
                summary.dies = summary.expires.time() + grace;
                self.summaries.add(page, summary);
            }
        }
    }

    pub fn members(&self, slot: u32) -> &Members {
        &self.spaces[slot as usize]
    }

    pub fn members_mut(&mut self, slot: u32) -> &mut Members {
        &mut self.spaces[slot as usize]
    }

    pub fn close(&mut self, space: Space) {
        self.spaces[space.slot as usize].generation = None;
    }

    /// The entry's space, unless that is closed.
    pub fn space_of(&self, header: &EntryHeader) -> Option<Space> {
        let generation = self.spaces[header.slot as usize].generation?;
        Some(Space { slot: header.slot, generation })
    }

    /// When the entry will have outlived both its expiry and its grace.
    #[inline]
    pub fn dies(&self, header: &EntryHeader) -> Time {
        let grace = self.spaces[header.slot as usize].grace;
        Time(header.expires.time().0.saturating_add(grace.0))
    }

    #[inline]
    pub fn is_dead(&self, header: &EntryHeader, now: Time) -> bool {
        now >= header.expires.time() && now >= self.dies(header)
    }

    #[inline(always)]
    pub fn find(&self, hash: u64, space: Space, key: &[u8]) -> Option<(CellId, StoredEntry<'_>)> {
        if self.spaces.get(space.slot as usize)?.generation != Some(space.generation) {
            return None;
        }
        self.index.find(
            hash,
            #[inline(always)]
            |id| {
                let entry = self.slab.entry(id);
                (entry.header.slot == space.slot && same(entry.key, key)).then_some((id, entry))
            },
        )
    }

    /// It goes by the index alone, so it is now and then another key's.
    #[inline(always)]
    pub fn likely_cell(&self, hash: u64) -> Option<Hint> {
        Some(self.slab.hint(self.index.find(hash, Some)?))
    }

    pub fn find_by_hash(&self, hash: u64) -> Option<CellId> {
        self.index.find(hash, |id| (self.hash_of(id) == hash).then_some(id))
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
        self.spaces[header.slot as usize].count += 1;
        self.volatile += usize::from(header.is_volatile());
        self.note_arrival(id, &header);
        self.unwalked += usize::from(header.lap != self.lap);
    }

    /// Removes an entry. Another may move into its cell, so no [`CellId`] from before may be used
    /// again.
    pub fn remove(&mut self, hash: u64, id: CellId) {
        let header = self.slab.header(id);
        self.index.remove(hash, id);
        self.spaces[header.slot as usize].count -= 1;
        self.volatile -= usize::from(header.is_volatile());
        self.unwalked -= usize::from(header.lap != self.lap);

        if let Some(was) = self.slab.free(id) {
            let hash = self.hash_of(id);
            let moved = self.slab.header(id);
            self.index.relocate(hash, was, id);
            self.note_arrival(id, &moved);
            self.note_departure(was, &moved);
        }
        self.note_departure(id, &header);
        if self.index.is_sparse() {
            self.reindex();
        }
    }

    fn note_arrival(&mut self, id: CellId, header: &EntryHeader) {
        self.summaries.add(id.page(), Summary::of(header, self.dies(header)));
    }

    /// Keeps the page's earliest expiry and last turn exact. The rest of its summary may claim too much.
    fn note_departure(&mut self, id: CellId, header: &EntryHeader) {
        let (page, expires) = (id.page(), header.expires);
        let was_earliest = header.is_volatile() && expires == self.summaries.of_page(page).expires;
        // With no jitter, most of a page expires together, and the first entry read shows that.
        if was_earliest && self.first_in(page, |other| other.expires == expires).is_none() {
            self.summarise(page);
        } else {
            self.note_turn_over(id, header.turn());
        }
    }

    /// The entry that had this turn has left the cell, or is no longer warm.
    #[inline]
    pub fn note_turn_over(&mut self, id: CellId, turn: Option<u32>) {
        if turn.is_some() && turn == self.summaries.of_page(id.page()).last_turn {
            self.summarise(id.page());
        }
    }

    /// Resizes the index. It reads the keys page by page, which is several times as fast as by the old index.
    fn reindex(&mut self) {
        self.index = Index::for_entries(self.len());
        self.whereabouts.note(&self.index);
        for id in self.slab.ids() {
            self.index.insert(self.hash_of(id), id);
        }
    }

    /// Sets and pins an entry's expiry.
    pub fn set_expiry(&mut self, id: CellId, expires: Millis) {
        let old = self.slab.header(id);
        let new = EntryHeader { expires, pinned: true, ..old };
        self.slab.update(id, |header| *header = new);
        self.volatile += usize::from(new.is_volatile());
        self.volatile -= usize::from(old.is_volatile());
        self.note_arrival(id, &new);
        self.note_departure(id, &old);
    }

    #[cfg(test)]
    pub fn check(&self) {
        assert_eq!(self.slab.ids().count(), self.len());
        for id in self.slab.ids() {
            assert_eq!(self.find_by_hash(self.hash_of(id)), Some(id));
        }
        let (mut counts, mut volatile) = (vec![0; self.spaces.len()], 0);
        for page in 0..self.summaries.page_count() {
            let (summary, mut exact) = (self.summaries.of_page(page), Summary::EMPTY);
            for (_, header) in self.slab.headers_in(page) {
                exact = exact.merge(Summary::of(&header, self.dies(&header)));
                counts[header.slot as usize] += 1;
                volatile += usize::from(header.is_volatile());
            }
            assert_eq!(summary.merge(exact), summary);
            assert_eq!((summary.expires, summary.last_turn), (exact.expires, exact.last_turn));
        }
        self.summaries.check();
        assert!(self.spaces.iter().map(|members| members.count).eq(counts.iter().copied()));
        assert_eq!((counts.iter().sum(), volatile), (self.len(), self.volatile));
        let behind = self.slab.ids().filter(|&id| self.slab.header(id).lap != self.lap);
        assert_eq!(behind.count(), self.unwalked);
    }
}

/// Most keys are integers of a few bytes, which a loop compares faster than a call to `memcmp`.
#[inline(always)]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && if a.len() <= 4 { a.iter().zip(b).all(|(a, b)| a == b) } else { a == b }
}
