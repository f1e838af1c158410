//! Entries ordered by expiry. Each one's header records its place, so any can be removed.

use super::slab::{CellId, Slab};

/// Wide, because each level costs a cache miss while siblings' misses overlap.
const FANOUT: usize = 8;

#[derive(Default)]
pub struct Heap(Vec<CellId>);

impl Heap {
    /// The first expires soonest, and the last is the cheapest to remove.
    pub fn ids(&self) -> &[CellId] {
        &self.0
    }

    pub fn push(&mut self, slab: &mut Slab, id: CellId) {
        self.0.push(id);
        self.settle(slab, self.0.len() - 1, id);
    }

    pub fn remove(&mut self, slab: &mut Slab, place: u32) {
        let last = self.0.pop().expect("an entry is in its heap");
        if (place as usize) < self.0.len() {
            self.settle(slab, place as usize, last);
        }
        if self.0.len() < self.0.capacity() * 2 / 5 {
            self.0.shrink_to(self.0.len() * 5 / 4);
        }
    }

    /// Follows an entry to its new cell.
    pub fn relocate(&mut self, place: u32, id: CellId) {
        self.0[place as usize] = id;
    }

    /// Moves the gap at `place` up or down to where `id` belongs, and fills it.
    fn settle(&mut self, slab: &mut Slab, mut place: usize, id: CellId) {
        let expires = slab.header(id).expires;
        while let Some(parent) = place.checked_sub(1).map(|before| before / FANOUT)
            && slab.header(self.0[parent]).expires > expires
        {
            self.put(slab, place, self.0[parent]);
            place = parent;
        }
        while let Some((soonest, child)) = (place * FANOUT + 1..self.0.len())
            .take(FANOUT)
            .map(|child| (slab.header(self.0[child]).expires, child))
            .min()
            && soonest < expires
        {
            self.put(slab, place, self.0[child]);
            place = child;
        }
        self.put(slab, place, id);
    }

    fn put(&mut self, slab: &mut Slab, place: usize, id: CellId) {
        self.0[place] = id;
        slab.update(id, |header| header.place = place as u32);
    }

    #[cfg(test)]
    pub fn check(&self, slab: &Slab) {
        for (place, &id) in self.0.iter().enumerate() {
            let parent = self.0[place.saturating_sub(1) / FANOUT];
            assert_eq!(slab.header(id).place as usize, place);
            assert!(slab.header(parent).expires <= slab.header(id).expires);
        }
    }
}
