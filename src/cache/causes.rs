//! Why a key had to be loaded.
//!
//! That takes a note of each key's last entry, also after the entry has gone. There is room for only
//! so many notes. Past that, they are kept for a sample of the keys, each of which stands for several.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::model::clock::Time;
use crate::model::stats::MissCause;
use crate::store::Space;

/// It just fills a hash table of 2¹⁵ slots.
const MOST_NOTES: usize = 28_672;

#[derive(Default)]
pub(super) struct Causes {
    /// A key has a note if its hash ends in so many zeros.
    sparseness: AtomicU32,
    notes: Mutex<HashMap<u64, Note>>,
}

struct Note {
    space: Space,
    expires: Time,
    has_changed: bool,
}

impl Causes {
    pub fn note_loaded(&self, hash: u64, space: Space, expires: Time) {
        if !self.is_sampled(hash) {
            return;
        }
        let mut notes = self.notes.lock();
        notes.insert(hash, Note { space, expires, has_changed: false });
        if notes.len() >= MOST_NOTES {
            self.sparseness.fetch_add(1, Relaxed);
            notes.retain(|hash, _| self.is_sampled(*hash));
        }
    }

    pub fn note_changed(&self, hash: u64) {
        if self.is_sampled(hash) {
            self.notes.lock().entry(hash).and_modify(|note| note.has_changed = true);
        }
    }

    /// With the number of misses that this one stands for. `is_held` says whether the key has an entry
    /// still. A key is `Evicted` only if more memory would have made it a hit.
    pub fn of_miss(
        &self,
        hash: u64,
        space: Space,
        now: Time,
        is_held: impl FnOnce() -> bool,
    ) -> Option<(MissCause, u64)> {
        if !self.is_sampled(hash) {
            return None;
        }
        let is_held = is_held();
        let cause = match self.notes.lock().get(&hash) {
            None => MissCause::NeverLoaded,
            Some(note) if note.has_changed => MissCause::Changed,
            Some(note) if note.space != space => MissCause::Flushed,
            Some(note) if is_held || note.expires <= now => MissCause::Expired,
            Some(_) => MissCause::Evicted,
        };
        Some((cause, 1 << self.sparseness.load(Relaxed)))
    }

    fn is_sampled(&self, hash: u64) -> bool {
        hash.trailing_zeros() >= self.sparseness.load(Relaxed)
    }
}
