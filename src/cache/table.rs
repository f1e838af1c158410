//! One table's part of the cache: its entries, its filter, and when things last happened to them.

use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::absent::Filter;
use super::links::Links;
use super::{Cache, Invalidation, Rules};
use crate::db::{RowIdentity, Shape};
use crate::model::clock::{Time, Watermark};
use crate::model::key::Key;
use crate::model::stats::TableStats;
use crate::store::{Space, Store, Usage};

pub struct TableCache {
    pub name: Arc<str>,
    pub filter: Filter,
    pub(super) cache: Arc<Cache>,
    pub(super) stats: Arc<TableStats>,
    pub(super) is_followed: bool,
    /// If not, only the database can tell whether two spellings are one key.
    pub(super) has_exact_keys: bool,
    /// Only where the feed names changed rows by other columns than the key.
    pub(super) linked: Option<(RowIdentity, Links)>,
    /// A [`Fence`](super::Fence) holds it. Hits never take it.
    pub(super) lock: Mutex<()>,
    pub(super) generation: ArcSwap<Generation>,
    /// When any key last changed. Never before `flushed`.
    pub(super) changed: Watermark,
    pub(super) flushed: Watermark,
    /// When a load by key last ended, and when a page of warm-up was last stored.
    pub(super) landed: Watermark,
    pub(super) warmed: Watermark,
    /// When the snapshot that it was restored from was written.
    pub(super) restored: Watermark,
    pub(super) has_negatives: AtomicBool,
    pub(super) suspended: AtomicBool,
    pub(super) retired: AtomicBool,
    /// Rows that were read before this time, as from a snapshot or before the server restarted, are
    /// only stale copies until the feed has shown that it missed nothing since. Zero if it has.
    unproven_before: AtomicU64,
}

/// The table's places in the store. A flush swaps them for empty ones, which takes constant time.
#[derive(Clone)]
pub(super) struct Generation {
    pub rules: Arc<Rules>,
    pub rows: Space,
    /// From a spelling that the database matched to a row, to that row's own key.
    pub aliases: Space,
}

impl Generation {
    pub fn open(store: &Store, rules: Arc<Rules>) -> Generation {
        let grace = rules.settings.stale_if_error;
        Generation { rules, rows: store.open_space(grace), aliases: store.open_space(grace) }
    }

    pub fn close(&self, store: &Store) {
        store.close_space(self.rows);
        store.close_space(self.aliases);
    }
}

impl TableCache {
    pub fn new(
        cache: Arc<Cache>,
        name: Arc<str>,
        shape: &Shape,
        rules: Rules,
        stats: Arc<TableStats>,
    ) -> TableCache {
        TableCache {
            name,
            filter: Filter::default(),
            stats,
            is_followed: shape.is_followed(),
            has_exact_keys: shape.key.is_exact(),
            linked: shape.identity.clone().map(|identity| (identity, Links::new())),
            lock: Mutex::new(()),
            generation: ArcSwap::from_pointee(Generation::open(&cache.store, Arc::new(rules))),
            changed: Watermark::default(),
            flushed: Watermark::default(),
            landed: Watermark::default(),
            warmed: Watermark::default(),
            restored: Watermark::default(),
            has_negatives: AtomicBool::new(false),
            suspended: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            unproven_before: AtomicU64::new(0),
            cache,
        }
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.generation.load().rules.clone()
    }

    /// Tells its rows from other tables' in [`Cache::walk`].
    pub fn space(&self) -> Space {
        self.generation.load().rows
    }

    pub fn usage(&self) -> Usage {
        self.cache.store.usage(self.space())
    }

    /// What it takes outside the store: its filter and its links.
    pub fn bytes_beside_rows(&self) -> usize {
        self.filter.bytes() + self.linked.as_ref().map_or(0, |(_, links)| links.bytes())
    }

    /// Whether another definition of the table has taken its place.
    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }

    /// Whether it keeps nothing, because the feed may be misreading its changes.
    #[inline]
    pub fn is_suspended(&self) -> bool {
        self.suspended.load(Ordering::Acquire)
    }

    /// Whether a read must first end the feed's doze.
    #[inline]
    pub fn needs_rousing(&self) -> bool {
        self.is_followed && self.cache.barrier.is_dozing()
    }

    #[inline]
    pub(super) fn unproven_before(&self) -> Time {
        Time(self.unproven_before.load(Ordering::Acquire))
    }

    pub fn is_unproven(&self) -> bool {
        self.unproven_before() != Time::ZERO
    }

    pub fn distrust_rows_before(&self, time: Time) {
        self.unproven_before.store(time.0, Ordering::Release);
    }

    pub fn trust_rows(&self) {
        self.distrust_rows_before(Time::ZERO);
    }

    pub fn flushed_since(&self, time: Time) -> bool {
        self.flushed.get() >= time
    }

    /// A load that began at `time` may be kept only if this is false.
    pub fn changed_since(&self, key: &[u8], time: Time) -> bool {
        self.changed.get() >= time
            && (self.flushed_since(time) || self.cache.changes.since(self.hash(key), time))
    }

    /// As [`TableCache::changed_since`], for a key as a caller spelled it. Where only the database
    /// can compare keys, a change to any of them may be a change to this one.
    pub fn may_have_changed(&self, spelling: &[u8], time: Time) -> bool {
        if self.has_exact_keys {
            self.changed_since(spelling, time)
        } else {
            self.changed.get() >= time
        }
    }

    /// As [`TableCache::changed_since`], for a row that has been read.
    pub fn row_changed_since(&self, key: &[u8], row: &[u8], time: Time) -> bool {
        let by_identity = |(identity, _): &(RowIdentity, Links)| {
            let identity = identity.of_row(row);
            identity.is_none_or(|identity| self.cache.changes.since(self.link(&identity), time))
        };
        self.changed_since(key, time) || self.linked.as_ref().is_some_and(by_identity)
    }

    /// Whether a load that began at `time` may bring a row that is known to have changed. Until it
    /// has ended, nobody knows the identity of the row that it will bring.
    pub fn load_may_be_outdated(&self, spelling: &[u8], time: Time) -> bool {
        self.may_have_changed(spelling, time)
            || (self.linked.is_some() && self.changed.get() >= time)
    }

    /// Whether readers may have seen a version of the row that was read after `time`.
    pub fn seen_since(&self, key: &[u8], time: Time) -> bool {
        self.warmed.get() >= time || self.landed_since(key, time)
    }

    pub(super) fn landed_since(&self, key: &[u8], time: Time) -> bool {
        self.landed.get() >= time && self.cache.landings.since(self.hash(key), time)
    }

    /// Notes that something changed at `time`, and drops nothing. That keeps out rows which were read
    /// before then, as by another sidecar.
    pub fn remember(&self, invalidation: &Invalidation, time: Time) {
        match invalidation {
            Invalidation::Written(key) | Invalidation::Removed(key) => {
                self.cache.changes.record(self.hash(key), time)
            }
            Invalidation::Identified(identity) => {
                self.cache.changes.record(self.link(identity), time)
            }
            Invalidation::Rows | Invalidation::Everything => self.flushed.raise(time),
        }
        self.changed.raise(time);
    }

    /// Whether it was restored from a snapshot that was written before `time`.
    pub fn was_restored_from_before(&self, time: Time) -> bool {
        (Time::LONG_AGO..time).contains(&self.restored.get())
    }

    /// It looks at every entry of every table, so it is not for a thread that serves.
    pub fn find_keys(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Vec<Key> {
        let rows = self.space();
        let mut found = Vec::new();
        self.cache.walk(self.cache.clock.now(), |space, key, _, _| {
            if space == rows && is_wanted(key) {
                found.push(key.into());
            }
            ControlFlow::Continue(())
        });
        found
    }

    /// An identity's hash, which is not that of a key with the same bytes.
    pub(super) fn link(&self, identity: &[u8]) -> u64 {
        self.cache.hasher.hash_one((identity, &*self.name))
    }

    pub(super) fn hash(&self, key: &[u8]) -> u64 {
        self.cache.hasher.hash_one((&*self.name, key))
    }
}
