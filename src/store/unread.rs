//! The stack of entries that were warmed and never read. Warm-up loads the hottest rows first,
//! so they leave from the top.
//!
//! An entry that leaves the stack is only counted out. To clear its place would make a row's first
//! read wait for memory once more. So a place is occupied only if the cell that it names agrees.

use super::slab::{CellId, Slab};
use super::standing::Standing;

#[derive(Default)]
pub struct Unread {
    /// Each entry with its turn in the whole store's order. An entry's standing is its place here.
    stack: Vec<(CellId, u32)>,
    len: usize,
}

impl Unread {
    /// Makes a place on top, and returns the standing of the entry that is to [`fill`](Self::fill) it.
    pub fn reserve(&mut self, slab: &mut Slab, turn: u32) -> Standing {
        self.tidy(slab);
        self.stack.push((CellId::NONE, turn));
        Standing(self.stack.len() as u64 - 1)
    }

    pub fn fill(&mut self, standing: Standing, id: CellId) {
        self.relocate(standing, id);
        self.len += 1;
    }

    /// Follows an entry to its new cell.
    pub fn relocate(&mut self, standing: Standing, id: CellId) {
        self.stack[standing.0 as usize].0 = id;
    }

    /// For an entry that is removed, or is no longer marked as warm.
    #[inline]
    pub fn count_out(&mut self) {
        self.len -= 1;
    }

    pub fn top(&mut self, slab: &Slab) -> Option<(CellId, u32)> {
        while self.stack.len().checked_sub(1).is_some_and(|last| !self.is_occupied(slab, last)) {
            self.stack.pop();
        }
        self.stack.last().copied()
    }

    fn is_occupied(&self, slab: &Slab, place: usize) -> bool {
        let (id, _) = self.stack[place];
        let header = slab.is_in_use(id).then(|| slab.header(id));
        header.is_some_and(|header| header.warm && header.standing == Standing(place as u64))
    }

    /// Closes the gaps and returns their memory, once they are most of the stack.
    pub fn tidy(&mut self, slab: &mut Slab) {
        // The stack doubles as it grows, so room that was never used is judged more leniently.
        if self.len * 2 >= self.stack.len() && self.len * 8 >= self.stack.capacity() {
            return;
        }
        let occupied = (0..self.stack.len()).filter(|place| self.is_occupied(slab, *place));
        let mut stack = Vec::with_capacity(self.len);
        stack.extend(occupied.take(self.len).map(|place| self.stack[place]));
        self.stack = stack;
        for (place, &(id, _)) in self.stack.iter().enumerate() {
            slab.update(id, |header| header.standing = Standing(place as u64));
        }
    }

    #[cfg(test)]
    pub fn check(&self, slab: &Slab) {
        assert_eq!(slab.ids().filter(|&id| slab.header(id).warm).count(), self.len);
        let occupied = (0..self.stack.len()).filter(|place| self.is_occupied(slab, *place));
        assert_eq!(occupied.count(), self.len);
    }
}
