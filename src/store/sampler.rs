//! Records all that happens to a small share of the keys, for the [forecast](super::Forecast).
//!
//! A key is chosen by the hash that the store computes anyway, so the others pay one comparison.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Life, Origin, Space};

/// When so many are waiting, no more are recorded until they have been taken.
const MOST_WAITING: usize = 8192;
const RECENT: usize = 16;
const ALL: u64 = 1 << u32::BITS;

#[derive(Clone, Copy)]
pub(super) enum Happening {
    Hit(Life),
    Inserted(Life, Origin),
    Removed,
}

#[derive(Default)]
pub(super) struct Sampler {
    /// Out of [`ALL`]. It is zero while nobody wants samples.
    share: AtomicU64,
    /// The keys that were last hit. Another hit on one of them would be a hit in a store of any size,
    /// so it is passed over, and a hot key takes no lock.
    recent: [AtomicU64; RECENT],
    waiting: Mutex<Vec<(u64, Happening)>>,
}

impl Sampler {
    #[inline(always)]
    pub fn note(&self, hash: u64, space: Space, happening: impl FnOnce() -> Option<Happening>) {
        if (hash >> 16) % ALL < self.share.load(Relaxed)
            && let Some(happening) = happening()
        {
            self.record(hash ^ space.generation, happening);
        }
    }

    #[cold]
    fn record(&self, key: u64, happening: Happening) {
        let recent = &self.recent[key as usize % RECENT];
        match happening {
            // A store so small that all of it is sampled may hold fewer keys than `recent` does.
            Happening::Hit(_) if self.share.load(Relaxed) == ALL => {}
            Happening::Hit(_) if recent.load(Relaxed) == key => return,
            Happening::Hit(_) => recent.store(key, Relaxed),
            _ => {}
        }
        let mut waiting = self.waiting.lock();
        waiting.push((key, happening));
        if waiting.len() >= MOST_WAITING {
            self.share.store(0, Relaxed);
        }
    }

    /// Gives what is waiting, and whether that is all that happened. From now on it samples one key in
    /// two to the power of `sparseness`.
    pub fn take(&self, sparseness: u32) -> (Vec<(u64, Happening)>, bool) {
        let mut waiting = self.waiting.lock();
        let is_complete = self.share.swap(ALL >> sparseness, Relaxed) != 0;
        (std::mem::take(&mut waiting), is_complete)
    }
}
