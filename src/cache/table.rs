//! One table's part of the cache: its entries, its filter, and when things last happened to them.

use std::hash::BuildHasher;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use parking_lot::Mutex;

use super::absent::Filter;
use super::entrants::Entrants;
use super::fence::Guarded;
use super::links::Links;
use super::top::TopKeys;
use super::{Cache, Invalidation, Rules, Topic};
use crate::db::Shape;
use crate::model::clock::{Time, Watermark};
use crate::model::key::Key;
use crate::model::stats::TableStats;
use crate::store::{Space, Store, Usage};

pub struct TableCache {
    pub name: Arc<str>,
    pub filter: Filter,
    pub top: TopKeys,
    pub(super) cache: Arc<Cache>,
    pub(super) stats: Arc<TableStats>,
    pub(super) is_followed: bool,
    /// If not, only the database can tell whether two spellings are one key.
    pub(super) has_exact_keys: bool,
    pub(super) shape: Shape,
    /// Only where a changed row's entry is found by the row's identity.
    pub(super) links: Option<Links>,
    /// What its [referrers](super::referrers) take.
    pub(super) referrer_bytes: AtomicUsize,
    pub(super) entrants: Mutex<Entrants>,
    /// A [`Fence`](super::Fence) holds it. Hits never take it.
    pub(super) lock: Mutex<Guarded>,
    pub(super) generation: ArcSwap<Generation>,
    /// When any key last changed. Never before `flushed`.
    pub(super) changed: Watermark,
    pub(super) flushed: Watermark,
    /// When a parent's change last cascaded.
    cascaded: Watermark,
    /// When a load by key last ended, and when a page of warm-up was last stored.
    pub(super) landed: Watermark,
    pub(super) warmed: Watermark,
    /// When an entry or an absence was last stored, and when the filter's scan ended.
    pub(super) stored: Watermark,
    pub(super) scanned: Watermark,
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
            filter: Filter::new(shape.coarse.clone()),
            top: TopKeys::default(),
            stats,
            is_followed: shape.is_followed(),
            has_exact_keys: shape.key.is_exact(),
            shape: shape.clone(),
            links: shape.has_identities().then(Links::new),
            referrer_bytes: AtomicUsize::new(0),
            entrants: Mutex::default(),
            lock: Mutex::default(),
            generation: ArcSwap::from_pointee(Generation::open(&cache.store, Arc::new(rules))),
            changed: Watermark::default(),
            flushed: Watermark::default(),
            cascaded: Watermark::default(),
            landed: Watermark::default(),
            warmed: Watermark::default(),
            stored: Watermark::default(),
            scanned: Watermark::default(),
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

    /// What it takes outside the store: its filter, its links and its referrers.
    pub fn bytes_beside_rows(&self) -> usize {
        let links = self.links.as_ref().map_or(0, Links::bytes);
        self.filter.bytes() + links + self.referrer_bytes.load(Ordering::Relaxed)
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

    /// Whether a read must first wait for a feed that is dozing or behind.
    #[inline]
    pub fn needs_rousing(&self, now: Time) -> bool {
        self.is_followed && self.cache.barrier.needs_rousing(now)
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

    /// Whether the key's entry is known to be what it was at `time`, if this is false.
    pub fn changed_since(&self, key: &[u8], time: Time) -> bool {
        self.changed.get() >= time
            && (self.dropped_since(key, time) || self.entered_since(key, time))
    }

    fn dropped_since(&self, key: &[u8], time: Time) -> bool {
        self.flushed_since(time)
            || self.is_odd(key)
            || self.cache.changes.since(self.hash(key), time)
    }

    fn entered_since(&self, key: &[u8], time: Time) -> bool {
        self.shape.list.is_some() && self.cache.changes.since(!self.hash(key), time)
    }

    /// Whether a row with any key at all may go into this key's entry.
    pub(super) fn is_odd(&self, key: &[u8]) -> bool {
        self.shape.is_grouped && !self.has_exact_keys && !self.shape.key.is_plain(key)
    }

    /// As [`TableCache::changed_since`], for a key as a caller spelled it. Where only the database
    /// can compare keys, a change to any that has the same coarse form may be a change to this one, or
    /// with no such form, a change to any. So may a change that names only an ingredient of a view.
    pub fn may_have_changed(&self, spelling: &[u8], time: Time) -> bool {
        if self.is_named_by_changes(spelling) {
            return self.changed_since(spelling, time);
        }
        let has_changed = |hash| self.flushed_since(time) || self.cache.changes.since(hash, time);
        self.changed.get() >= time && self.coarse_hash(spelling).is_none_or(has_changed)
    }

    /// Changes to a row are noted under this too, where its key has other spellings.
    fn coarse_hash(&self, key: &[u8]) -> Option<u64> {
        let coarse = self.shape.coarse.as_ref().filter(|_| !self.shape.is_grouped)?;
        Some(self.hash(&coarse.of(key)))
    }

    /// Whether any change that gives this key a row names it, just as it is spelled here.
    pub(super) fn is_named_by_changes(&self, spelling: &[u8]) -> bool {
        (self.has_exact_keys || self.shape.is_grouped)
            && self.shape.ingredients.is_empty()
            && !self.is_odd(spelling)
    }

    /// An entry whose load began at `time` may be kept only if this is false.
    pub fn entry_changed_since(&self, key: &[u8], entry: &[u8], time: Time) -> bool {
        let has_changed = |identity: &Key| self.cache.changes.since(self.link(identity), time);
        self.changed.get() >= time
            && (self.dropped_since(key, time)
                || (self.entered_since(key, time) && !self.ends_before_entrants(key, entry, time))
                || self.shape.identities(entry).is_none_or(|all| all.iter().any(has_changed))
                || self.parent_changed_since(entry, time))
    }

    fn parent_changed_since(&self, entry: &[u8], time: Time) -> bool {
        let has_changed = |parent: &Key| self.cache.changes.since(self.parent_hash(parent), time);
        self.cascaded.get() >= time
            && self.shape.parents(entry).is_none_or(|all| all.iter().any(has_changed))
    }

    fn ends_before_entrants(&self, key: &[u8], list: &[u8], time: Time) -> bool {
        let Some(shape) = &self.shape.list else { return false };
        shape.end_of(list).is_some_and(|end| {
            self.entrants
                .lock()
                .all_since(self.hash(key), time, |order| shape.is_beyond(end, order))
        })
    }

    /// Whether a load that began at `time` may bring a row that is known to have changed. Until it
    /// has ended, nobody knows the identity or the parents of the row that it will bring.
    pub fn load_may_be_outdated(&self, spelling: &[u8], time: Time) -> bool {
        self.may_have_changed(spelling, time)
            || (self.links.is_some() && self.changed.get() >= time)
            || self.cascaded.get() >= time
    }

    /// It comes before the entry can be seen, so that whoever sees the entry sees this too.
    pub(super) fn note_stored(&self, key: &[u8], time: Time) {
        self.cache.stored(self.hash(key)).raise(time);
        self.stored.raise(time);
    }

    /// Whether what is held for the key may have been read from the database after `time`.
    #[inline]
    pub(super) fn stored_since(&self, key: &[u8], time: Time) -> bool {
        self.stored.get() >= time && self.cache.stored(self.hash(key)).get() >= time
    }

    /// Puts the filter that a scan has built to use.
    pub fn complete_scan(&self, began: Time) {
        self.scanned.raise(self.cache.clock.now());
        self.filter.end_scan(began, true);
    }

    /// Whether readers may have seen a version of the row that was read after `time`.
    pub fn seen_since(&self, key: &[u8], time: Time) -> bool {
        self.warmed.get() >= time || self.landed_since(key, time)
    }

    /// Whether a load of the key may have ended after `time`.
    pub fn landed_since(&self, key: &[u8], time: Time) -> bool {
        self.landed.get() >= time && self.cache.landings.since(self.hash(key), time)
    }

    /// Notes that something changed at `time`, and drops nothing. That keeps out rows which were read
    /// before then, as by another sidecar.
    pub fn remember(&self, invalidation: &Invalidation, time: Time) {
        match invalidation {
            Invalidation::Written(key) | Invalidation::Removed(key) => {
                self.cache.changes.record(self.hash(key), time);
                self.coarse_hash(key).inspect(|hash| self.cache.changes.record(*hash, time));
            }
            Invalidation::Referred(parent) => {
                self.cache.changes.record(self.parent_hash(parent), time);
                self.cascaded.raise(time);
            }
            Invalidation::Entered { key, order } => {
                self.entrants.lock().record(self.hash(key), order, time);
                // Under another hash than a change that is certain.
                self.cache.changes.record(!self.hash(key), time)
            }
            Invalidation::Identified(identity) => {
                self.cache.changes.record(self.link(identity), time)
            }
            Invalidation::Rows(_) | Invalidation::Everything(_) => self.flushed.raise(time),
        }
        self.changed.raise(time);
    }

    /// As [`TableCache::remember`], for a change that may have been to any key.
    pub fn remember_flush(&self, time: Time) {
        self.flushed.raise(time);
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

    pub(super) fn parent_hash(&self, parent: &[u8]) -> u64 {
        !self.link(parent)
    }

    /// Announced when all its entries stop being fresh. A key's topic is its [hash](TableCache::hash).
    pub fn topic(&self) -> Topic {
        self.cache.hasher.hash_one(&*self.name)
    }

    /// Announced with each change to any of its keys.
    pub(super) fn any_change_topic(&self) -> Topic {
        !self.topic()
    }

    pub(super) fn hash(&self, key: &[u8]) -> u64 {
        self.cache.hasher.hash_one((&*self.name, key))
    }
}
