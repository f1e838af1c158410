//! Which spaces are open, what each holds, and which closed ones still have entries to reclaim.

use super::header::MAX_SLOTS;
use super::types::{Space, Usage};

#[derive(Default)]
struct SpaceSlot {
    /// Goes up as its space closes.
    generation: u64,
    usage: Usage,
}

#[derive(Default)]
pub struct Spaces {
    slots: Vec<SpaceSlot>,
    vacant: Vec<u32>,
    /// The slots of closed spaces with entries left.
    closed: Vec<u32>,
    /// The slots of spaces that are closed to readers and writers, and whose keys are still wanted.
    hidden: Vec<u32>,
    /// Over open and closed spaces alike.
    pub total: Usage,
}

impl Spaces {
    pub fn open(&mut self) -> Space {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            assert!(self.slots.len() < MAX_SLOTS, "too many spaces are open");
            self.slots.push(SpaceSlot::default());
            self.slots.len() as u32 - 1
        });
        Space { slot, generation: self.slots[slot as usize].generation }
    }

    /// Hides an open space.
    pub fn hide(&mut self, space: Space) {
        self.slots[space.slot as usize].generation += 1;
        self.hidden.push(space.slot);
    }

    pub fn is_hidden(&self, space: Space) -> bool {
        self.hidden.contains(&space.slot)
            && self.slots[space.slot as usize].generation == space.generation + 1
    }

    /// Closes a hidden space.
    pub fn close(&mut self, space: Space) {
        self.hidden.retain(|hidden| *hidden != space.slot);
        if self.slots[space.slot as usize].usage.entries == 0 {
            self.vacant.push(space.slot);
        } else {
            self.closed.push(space.slot);
        }
    }

    /// What the space holds, if it is open.
    pub fn usage(&self, space: Space) -> Option<Usage> {
        let slot = self.slots.get(space.slot as usize)?;
        (slot.generation == space.generation).then_some(slot.usage)
    }

    pub fn is_open(&self, space: Space) -> bool {
        self.usage(space).is_some()
    }

    pub fn closed(&self) -> &[u32] {
        &self.closed
    }

    pub fn open_entries(&self) -> usize {
        let entries = |slot: &u32| self.slots[*slot as usize].usage.entries;
        self.total.entries - self.closed.iter().chain(&self.hidden).map(entries).sum::<usize>()
    }

    pub fn charge(&mut self, slot: u32, cost: usize) {
        for usage in [&mut self.total, &mut self.slots[slot as usize].usage] {
            usage.entries += 1;
            usage.bytes += cost;
        }
    }

    pub fn refund(&mut self, slot: u32, cost: usize) {
        for usage in [&mut self.total, &mut self.slots[slot as usize].usage] {
            usage.entries -= 1;
            usage.bytes -= cost;
        }
        if self.slots[slot as usize].usage.entries == 0
            && let Some(place) = self.closed.iter().rposition(|&closed| closed == slot)
        {
            self.vacant.push(self.closed.swap_remove(place));
        }
    }
}
