//! From a row's identity to the key that it is cached under.
//!
//! Logical decoding says that the row with `id = 7` has changed, and not what its e-mail was before.
//! A table that is keyed by e-mail finds the entry here, and so does a list that holds the row. A link
//! must last as long as its entry does, so links are kept outside the store, which could evict one.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::model::key::Key;
use crate::store::Life;

/// Links to rows that have left are cleared out of one part at a time, so that each pause is short.
const PARTS: usize = 256;
const LEAST_TO_PRUNE: usize = 16;

pub(super) struct Links {
    parts: Box<[Mutex<Part>]>,
    bytes: AtomicUsize,
}

/// Leads to one load's entry. A list that has been loaded again may no longer hold the row.
#[derive(Clone, PartialEq)]
pub(super) struct Link {
    pub key: Key,
    loaded_ms: u64,
}

impl Link {
    pub fn new(key: &Key, life: Life) -> Link {
        Link { key: key.clone(), loaded_ms: loaded_ms(life) }
    }

    pub fn is_of(&self, life: Life) -> bool {
        self.loaded_ms == loaded_ms(life)
    }
}

/// The store keeps no finer time.
fn loaded_ms(life: Life) -> u64 {
    life.loaded.0 / 1_000_000
}

#[derive(Default)]
struct Part {
    by_identity: HashMap<u64, Link>,
    /// How many links it held after it was last pruned.
    kept: usize,
    /// What its keys take beyond their places in the map.
    spilled: usize,
}

impl Part {
    fn bytes(&self) -> usize {
        self.by_identity.allocation_size() + self.spilled
    }
}

impl Links {
    pub fn new() -> Links {
        Links { parts: (0..PARTS).map(|_| Mutex::default()).collect(), bytes: AtomicUsize::new(0) }
    }

    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    /// Gives the key that the identity led to before. The caller must drop that row, if it is another.
    pub fn insert(
        &self,
        identity: u64,
        link: Link,
        mut is_live: impl FnMut(&Link) -> bool,
    ) -> Option<Key> {
        self.change(identity, |part| {
            if part.by_identity.len() >= LEAST_TO_PRUNE.max(part.kept + part.kept / 2) {
                part.by_identity.retain(|_, link| is_live(link));
                part.by_identity.shrink_to_fit();
                part.kept = part.by_identity.len();
                part.spilled = part.by_identity.values().map(|link| link.key.spilled_bytes()).sum();
            }
            part.spilled += link.key.spilled_bytes();
            part.by_identity.insert(identity, link)
        })
    }

    pub fn remove(&self, identity: u64) -> Option<Key> {
        self.change(identity, |part| part.by_identity.remove(&identity))
    }

    pub fn clear(&self) {
        self.parts.iter().for_each(|part| *part.lock() = Part::default());
        self.bytes.store(0, Relaxed);
    }

    /// `change` gives the link that it took out, if any.
    fn change(&self, identity: u64, change: impl FnOnce(&mut Part) -> Option<Link>) -> Option<Key> {
        let part = &mut *self.parts[identity as usize % PARTS].lock();
        let before = part.bytes();
        let removed = change(part).map(|link| link.key);
        part.spilled -= removed.as_ref().map_or(0, Key::spilled_bytes);
        self.bytes.fetch_add(part.bytes(), Relaxed);
        self.bytes.fetch_sub(before, Relaxed);
        removed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_to_cached_rows_stay_and_the_others_take_no_lasting_room() {
        let key = |n: u64| Key::from(format!("{n:040}").as_bytes());
        let links = Links::new();
        let cached: std::collections::HashSet<_> = (0..1000).map(key).collect();
        for n in 0..100_000 {
            links.insert(n, Link { key: key(n), loaded_ms: 0 }, |link| cached.contains(&link.key));
        }
        assert!(links.bytes() < 1 << 20, "{}", links.bytes());
        assert!((0..1000).all(|n| links.remove(n) == Some(key(n))));
    }
}
