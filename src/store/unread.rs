//! The stack of entries that were warmed and never read. Warm-up loads the hottest rows first,
//! so they leave from the top.

use super::slab::{CellId, Slab};
use super::standing::Standing;

#[derive(Default)]
pub struct Unread {
    /// Each entry with its turn in the whole store's order. `CellId::NONE` marks a gap.
    stack: Vec<(CellId, u32)>,
    len: usize,
}

impl Unread {
    /// Makes a gap on top, and returns the standing of the entry that is to [`fill`](Self::fill) it.
    pub fn reserve(&mut self, slab: &mut Slab, turn: u32) -> Standing {
        self.tidy(slab);
        self.stack.push((CellId::NONE, turn));
        Standing(self.stack.len() as u64 - 1)
    }

    pub fn fill(&mut self, standing: Standing, id: CellId) {
        let place = &mut self.stack[standing.0 as usize].0;
        self.len += usize::from(*place == CellId::NONE);
        *place = id;
    }

    pub fn remove(&mut self, standing: Standing) {
        self.stack[standing.0 as usize].0 = CellId::NONE;
        self.len -= 1;
    }

    pub fn top(&mut self) -> Option<(CellId, u32)> {
        while self.stack.pop_if(|(id, _)| *id == CellId::NONE).is_some() {}
        self.stack.last().copied()
    }

    /// Closes the gaps and returns their memory, once they are most of the stack.
    pub fn tidy(&mut self, slab: &mut Slab) {
        // The stack doubles as it grows, so room that was never used is judged more leniently.
        if self.len * 2 >= self.stack.len() && self.len * 8 >= self.stack.capacity() {
            return;
        }
        self.stack.retain(|(id, _)| *id != CellId::NONE);
        self.stack.shrink_to_fit();
        for (place, &(id, _)) in self.stack.iter().enumerate() {
            slab.update(id, |header| header.standing = Standing(place as u64));
        }
    }

    #[cfg(test)]
    pub fn check(&self, slab: &Slab) {
        let warm: Vec<_> = slab.ids().filter(|&id| slab.header(id).warm).collect();
        assert_eq!(warm.len(), self.len);
        assert_eq!(self.stack.iter().filter(|(id, _)| *id != CellId::NONE).count(), self.len);
        for id in warm {
            assert_eq!(self.stack[slab.header(id).standing.0 as usize].0, id);
        }
    }
}
