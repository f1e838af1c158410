//! Visits every entry, roughly hottest first, while the store is in use.
//!
//! A walk makes a few passes, each taking the entries above a falling heat. Entries move and
//! change heat meanwhile, so each carries a bit that says whether it has been visited, and the
//! last pass repeats until none is left.

use std::ops::ControlFlow;

use super::Store;
use super::header::EntryHeader;
use super::slab::CellCursor;
use super::standing::Moment;
use super::types::{Life, Space};
use crate::model::clock::Time;

/// The most cells looked at, and about the most bytes copied, for one hold of a lock.
const SLICE_CELLS: usize = 512;
const SLICE_BYTES: usize = 64 << 10;
/// How many entries are sampled to set the passes' heats.
const SAMPLE: usize = 1024;

/// Entries copied out of a shard.
#[derive(Default)]
struct Slice {
    bytes: Vec<u8>,
    /// With the lengths of the key and the value.
    entries: Vec<(Space, Life, usize, usize)>,
}

impl Store {
    /// Visits once each entry that is in the store from the walk's start to its end, roughly
    /// hottest first. `visit` runs with no entry locked, and may use the store but not walk it.
    pub fn walk(
        &self,
        now: Time,
        mut visit: impl FnMut(Space, &[u8], &[u8], Life) -> ControlFlow<()>,
    ) {
        let _alone = self.walking.lock();
        let at = self.shards.moment(now);
        // A walk that was broken off has left some entries unvisited. They are marked first, or the
        // flip below would make them look visited.
        let _ = self.pass(at, None, &mut |_, _, _, _| ControlFlow::Continue(()));
        for mut shard in self.shards.each() {
            shard.lap = !shard.lap;
            shard.unwalked = shard.len();
        }
        for floor in self.floors(at).into_iter().map(Some).chain([None]) {
            if self.pass(at, floor, &mut visit).is_break() {
                return;
            }
        }
    }

    fn heat(&self, header: &EntryHeader, at: Moment) -> f64 {
        if header.warm { f64::MIN } else { self.policy.heat(header.standing, at) }
    }

    /// The heats that set apart the hottest 1/16, 1/4 and 1/2, and all that has been read.
    fn floors(&self, at: Moment) -> Vec<f64> {
        let mut heats = Vec::new();
        let mut picked = Vec::new();
        let mut rng = fastrand::Rng::new();
        for shard in self.shards.each() {
            shard.sample(SAMPLE / self.shards.len(), false, &mut rng, &mut picked);
            heats.extend(picked.iter().map(|&id| self.heat(&shard.slab.header(id), at)));
        }
        heats.sort_unstable_by(|a, b| b.total_cmp(a));
        let cuts = [16, 4, 2].iter().filter_map(|part| heats.get(heats.len() / part).copied());
        let mut floors: Vec<_> = cuts.chain([f64::MIN]).collect();
        floors.dedup();
        floors
    }

    /// Visits the unvisited entries that are hotter than `floor`, or with no floor all of them.
    fn pass(
        &self,
        at: Moment,
        floor: Option<f64>,
        visit: &mut impl FnMut(Space, &[u8], &[u8], Life) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let mut slice = Slice::default();
        for number in 0..self.shards.len() {
            let mut cursor = CellCursor::default();
            loop {
                let has_more = self.copy(number, &mut cursor, at, floor, &mut slice);
                let mut bytes = &slice.bytes[..];
                for (space, life, key_len, value_len) in slice.entries.drain(..) {
                    let (key, rest) = bytes.split_at(key_len);
                    let (value, rest) = rest.split_at(value_len);
                    visit(space, key, value, life)?;
                    bytes = rest;
                }
                slice.bytes.clear();
                if !has_more {
                    break;
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Fills `slice` from one shard. Returns whether the pass has more to do there.
    fn copy(
        &self,
        number: usize,
        cursor: &mut CellCursor,
        at: Moment,
        floor: Option<f64>,
        slice: &mut Slice,
    ) -> bool {
        let shard = &mut *self.shards.nth(number);
        for _ in 0..SLICE_CELLS {
            if shard.unwalked == 0 || slice.bytes.len() >= SLICE_BYTES {
                break;
            }
            let Some(id) = shard.slab.next(cursor) else {
                *cursor = CellCursor::default();
                return floor.is_none();
            };
            let entry = shard.slab.entry(id);
            let header = entry.header;
            if header.lap == shard.lap || floor.is_some_and(|floor| self.heat(&header, at) <= floor)
            {
                continue;
            }
            if let Some(space) = shard.space_of(&header)
                && !shard.is_dead(&header, at.now)
            {
                let key = entry.key;
                let value = entry.value();
                slice.bytes.extend_from_slice(key);
                value.whole(|value| slice.bytes.extend_from_slice(value));
                slice.entries.push((space, header.life(), key.len(), value.bytes()));
            }
            shard.slab.update(id, |header| header.lap = !header.lap);
            shard.unwalked -= 1;
        }
        shard.unwalked > 0
    }
}
