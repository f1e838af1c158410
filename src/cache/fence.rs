//! The only way to put a row into the cache, or to take one out.
//!
//! It guards against this race: a load reads a row, the row is updated, the feed drops the key, and
//! only then does the load store the old row, which nothing would ever drop. So each load carries the
//! time at which it began, and its row is kept only if the key has not changed since. That check and
//! the store happen under one lock, as do noting a change and dropping its row. So a change is either
//! seen by the check, or finds the row already there.

mod cascades;
mod groups;
mod renew;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use self::groups::OddKeys;
use super::links::Link;
use super::referrers::Referrers;
use super::table::Generation;
use super::{Dropped, Rules, TableCache, Topic};
use crate::model::clock::Time;
use crate::model::flush::FlushCause;
use crate::model::key::Key;
use crate::store::{Kept, Life, Origin, Store};

/// What a change means for one table's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Invalidation {
    /// A row has this key now, and is new or different.
    Written(Key),
    /// A row had this key, and has been deleted or has another.
    Removed(Key),
    /// The row with this [identity](crate::db::RowIdentity) is different or gone, whatever its key.
    Identified(Key),
    /// The rows that refer to this [parent](crate::db::ReferenceFields::parent) may be different or gone.
    Referred(Key),
    /// A row may have come into this key's list, unless it sorts beyond the limit. `order` has its
    /// first values of the list's order, as far as they are known.
    Entered {
        key: Key,
        order: Vec<String>,
    },
    /// Any row may be different or gone, but no key is new.
    Rows(FlushCause),
    Everything(FlushCause),
}

/// A row on its way into the store.
#[derive(Clone, Copy)]
pub struct Offer<'a> {
    /// As the row spells it.
    pub key: &'a Key,
    pub row: &'a [u8],
    pub life: Life,
    /// The row reflects every change that was applied before this. `None` if it may not be kept.
    pub as_of: Option<Time>,
}

/// Whether a load's row may be handed to its waiters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Landing {
    Usable,
    /// A load of another spelling ended first, and its readers may have seen a later version.
    Overtaken,
}

/// What only the holder of a table's lock uses.
#[derive(Default)]
pub(super) struct Guarded {
    odd_keys: OddKeys,
    referrers: Referrers,
}

pub struct Fence<'a> {
    table: &'a Arc<TableCache>,
    store: &'a Store,
    generation: Arc<Generation>,
    /// When the lock was taken.
    now: Time,
    /// The hashes of the keys that were loaded. They are noted last, so that two spellings in one
    /// load don't seem to overtake each other.
    landed: Vec<u64>,
    /// What it has changed, for clients that keep answers. They are told last, when all of it shows.
    touched: SmallVec<Topic, 4>,
    /// The table's lock.
    guarded: MutexGuard<'a, Guarded>,
}

impl TableCache {
    pub fn lock<'a>(self: &'a Arc<Self>) -> Fence<'a> {
        let guarded = self.lock.lock();
        Fence {
            table: self,
            store: &self.cache.store,
            generation: self.generation.load_full(),
            now: self.cache.clock.now(),
            landed: Vec::new(),
            touched: SmallVec::new(),
            guarded,
        }
    }
}

/// Putting rows in.
impl Fence<'_> {
    /// Counts why readers have had to load this key. It comes before the load's result is landed.
    pub fn count_miss(&self, key: &Key) {
        let Fence { table, store, now, .. } = *self;
        let rows = self.generation.rows;
        let is_held = || store.life(rows, key, now).is_some();
        if let Some((cause, count)) =
            table.cache.causes.of_miss(table.hash(key), rows, now, is_held)
        {
            table.stats.count_misses(cause, count);
        }
    }

    /// Takes a row that readers are about to be given. They asked for it as `spelling`.
    pub fn land_row(
        &mut self,
        spelling: &Key,
        offer: Offer<'_>,
        began: Time,
        origin: Origin,
    ) -> Landing {
        let table = self.table;
        if !table.has_exact_keys && table.seen_since(offer.key, began) && !self.holds(offer) {
            return Landing::Overtaken;
        }
        self.note_presence(spelling);
        if !table.has_exact_keys {
            // The row may have been respelled, and this spelling must not lead back to its old entry.
            for old in self.spellings(spelling).filter(|old| old != offer.key) {
                self.remove(&old);
            }
        }
        if spelling != offer.key {
            table.note_stored(spelling, self.now);
            self.touch(spelling);
            self.store.insert(
                self.generation.aliases,
                spelling,
                offer.key,
                offer.life,
                origin,
                self.now,
            );
        }
        if self.fill(offer, origin).is_none() {
            // The readers are about to see this version, so no older one may stay.
            self.remove(offer.key);
        }
        self.landed.push(table.hash(offer.key));
        Landing::Usable
    }

    /// Takes the news that a key has no row. `as_of` is as for an [`Offer`].
    pub fn land_absence(&mut self, spelling: &Key, as_of: Option<Time>) {
        let table = self.table;
        for key in self.spellings(spelling) {
            self.remove(&key);
            self.landed.push(table.hash(&key));
        }
        table.filter.note_absence(spelling);
        if let Some(as_of) = as_of
            && !table.is_suspended()
            && !table.may_have_changed(spelling, as_of)
        {
            table.note_stored(spelling, self.now);
            table.has_negatives.store(true, Relaxed);
            table.cache.negative.insert(self.generation.rows, spelling.clone(), as_of);
        }
    }

    /// Whether a load by key has ended since `began`, so that what was read then may be the older.
    pub fn landed_since(&self, key: &Key, began: Time) -> bool {
        self.table.landed_since(key, began)
    }

    /// Takes a row that was asked for by key, and that nobody is waiting for. `None` if it is fenced.
    pub fn warm_key(&mut self, offer: Offer<'_>, origin: Origin) -> Option<Kept> {
        self.landed.push(self.table.hash(offer.key));
        self.note_presence(offer.key);
        self.fill(offer, origin)
    }

    /// The same for a row of a page. Those are too many to note one by one, so one time stands for all.
    pub fn warm_paged(&mut self, offer: Offer<'_>) -> Option<Kept> {
        self.table.warmed.raise(self.now);
        self.note_presence(offer.key);
        self.fill(offer, Origin::Warm)
    }

    /// Drops the stale copy of a row that a warm-up found to be gone.
    pub fn warm_absence(&mut self, key: &Key) {
        self.remove(key);
    }

    /// Comes before a snapshot's rows. They are only stale copies until the feed has replayed the rest.
    pub fn begin_restore(&mut self, written: Time) {
        self.table.restored.raise(written);
        self.table.scanned.raise(self.now);
        self.table.distrust_rows_before(self.now);
    }

    pub fn restore(&mut self, key: &Key, row: &[u8], life: Life) -> Option<Kept> {
        self.fill(Offer { key, row, life, as_of: Some(self.now) }, Origin::Warm)
    }

    /// The one function that stores a row. `None` if it is fenced.
    fn fill(&mut self, offer: Offer<'_>, origin: Origin) -> Option<Kept> {
        let table = self.table;
        if table.is_suspended() || table.entry_changed_since(offer.key, offer.row, offer.as_of?) {
            return None;
        }
        self.note_parents(offer)?;
        let is_linked = self.link(offer).is_some();
        if !is_linked && table.shape.ingredients.is_empty() {
            return None;
        }
        if !is_linked || table.is_odd(offer.key) {
            self.note_odd(offer.key);
        }
        table.note_stored(offer.key, self.now);
        let hash = table.hash(offer.key);
        table.cache.causes.note_loaded(hash, self.generation.rows, offer.life.expires);
        self.touched.push(hash);
        Some(self.store.insert(
            self.generation.rows,
            offer.key,
            offer.row,
            offer.life,
            origin,
            self.now,
        ))
    }

    /// Lets a change to any of the entry's rows find it, where the table needs that. `None` if
    /// they are not all known.
    fn link(&mut self, offer: Offer<'_>) -> Option<()> {
        let Fence { table, store, now, .. } = *self;
        let Some(links) = &table.links else { return Some(()) };
        let rows = self.generation.rows;
        let own = Link::new(offer.key, offer.life);
        for identity in table.shape.identities(offer.row)? {
            let is_live = |link: &Link| match store.life(rows, &link.key, now) {
                // The entry itself is stored only once it is linked.
                _ if *link == own => true,
                Some(life) => link.is_of(life),
                None => {
                    // A client may still keep the evicted entry, and no change could find it now.
                    self.touched.push(table.hash(&link.key));
                    false
                }
            };
            if let Some(unlinked) = links.insert(table.link(&identity), own.clone(), is_live)
                && unlinked != *offer.key
            {
                self.remove(&unlinked);
                // The change that moved the row will no longer find that entry to say so.
                table.remember(&Invalidation::Removed(unlinked), now);
            }
        }
        Some(())
    }

    fn holds(&self, offer: Offer<'_>) -> bool {
        self.table.view().peek(offer.key, |kept, _, _| kept == offer.row) == Some(true)
    }

    /// Once a row has been seen, older evidence of its absence must not outlive it.
    fn note_presence(&mut self, key: &Key) {
        if self.table.has_negatives.load(Relaxed) {
            self.table.cache.negative.remove(self.generation.rows, key);
        }
        if !self.table.is_followed {
            self.table.filter.add(key);
        }
    }

    /// This one, and the row's own if that is known to be another.
    fn spellings(&self, spelling: &Key) -> impl Iterator<Item = Key> + use<> {
        let own =
            if self.table.has_exact_keys { None } else { self.table.view().own_key(spelling) };
        [spelling.clone()].into_iter().chain(own)
    }
}

/// Taking rows out.
impl Fence<'_> {
    pub fn invalidate(&mut self, invalidation: Invalidation) {
        let table = self.table;
        table.remember(&invalidation, self.now);
        self.touched.push(table.any_change_topic());
        match &invalidation {
            Invalidation::Written(key) => {
                table.filter.add(key);
                self.drop_changed(key);
                self.drop_odd_keys();
            }
            Invalidation::Entered { key, order } => {
                table.filter.add(key);
                if !self.is_beyond_list(key, order) {
                    self.drop_changed(key);
                }
                self.drop_odd_keys();
            }
            Invalidation::Removed(key) => {
                table.filter.wear();
                self.drop_changed(key);
            }
            Invalidation::Identified(identity) => {
                let links = table.links.as_ref();
                if let Some(key) = links.and_then(|links| links.remove(table.link(identity))) {
                    table.remember(&Invalidation::Removed(key.clone()), self.now);
                    self.drop_changed(&key);
                }
                if !table.shape.ingredients.is_empty() {
                    self.drop_odd_keys();
                }
            }
            Invalidation::Referred(parent) => self.drop_referrers(parent),
            Invalidation::Rows(cause) => self.flush(*cause),
            Invalidation::Everything(cause) => {
                table.filter.clear();
                self.flush(*cause);
            }
        }
    }

    /// An operator's or an audit's invalidation of one key, however it is spelled.
    pub fn drop_key(&mut self, spelling: &Key) {
        for key in self.spellings(spelling) {
            // It may be dropped because it was just inserted, with no feed to say so.
            self.table.filter.add(&key);
            self.remove(&key);
            self.table.remember(&Invalidation::Removed(key), self.now);
        }
    }

    /// An operator's expiry for one entry. False if there is none.
    pub fn set_expiry(&mut self, spelling: &Key, expires: Time) -> bool {
        self.spellings(spelling).any(|key| {
            self.touch(&key);
            self.store.set_expiry(self.generation.rows, &key, expires, self.now)
        })
    }

    pub fn set_rules(&mut self, rules: Rules) {
        self.store.set_grace(self.generation.rows, rules.settings.stale_if_error);
        self.publish(Generation { rules: Arc::new(rules), ..Generation::clone(&self.generation) });
    }

    /// Keeps nothing from now on, until [`Fence::resume`].
    pub fn suspend(&mut self) {
        self.table.suspended.store(true, Release);
        self.touch_all();
    }

    /// Changes may have been missed meanwhile, so no load or scan that has begun by now may be kept.
    pub fn resume(&mut self) {
        self.table.remember_flush(self.now);
        self.table.filter.clear();
        self.table.suspended.store(false, Release);
    }

    /// Drops everything, for good.
    pub fn retire(&mut self) {
        self.table.retired.store(true, Release);
        self.table.remember_flush(Time::NEVER);
        self.table.filter.clear();
        self.touch_all();
        // A table is emptied, and that is counted, as it is suspended.
        if self.table.is_suspended() {
            self.store.close_space(self.generation.rows);
            self.store.close_space(self.generation.aliases);
        } else {
            self.drop_generation(&self.generation, FlushCause::Definition);
        }
    }

    fn drop_changed(&mut self, key: &Key) {
        self.table.stats.changes.fetch_add(1, Relaxed);
        let was_in_use = self.remove(key) == Some(true);
        if was_in_use {
            self.table.cache.follow_ups.refresh(self.table, key);
        }
    }

    fn flush(&mut self, cause: FlushCause) {
        if self.table.is_retired() {
            return;
        }
        let old = self.generation.clone();
        self.publish(Generation::open(self.store, old.rules.clone()));
        self.drop_generation(&old, cause);
        self.table.links.iter().for_each(|links| links.clear());
        *self.guarded = Guarded::default();
        self.table.referrer_bytes.store(0, Relaxed);
    }

    /// Hides its entries, and hands their keys on to be loaded again.
    fn drop_generation(&self, old: &Generation, cause: FlushCause) {
        self.store.close_space(old.aliases);
        self.store.hide_space(old.rows);
        self.table.stats.count_flush(cause);
        let dropped = Dropped { table: self.table.clone(), space: old.rows, cause };
        self.table.cache.follow_ups.rewarm(dropped);
    }

    fn publish(&mut self, generation: Generation) {
        self.generation = Arc::new(generation);
        self.table.generation.store(self.generation.clone());
        self.touch_all();
    }

    /// As [`Store::remove`]. A client may keep the entry though the store doesn't.
    fn remove(&mut self, key: &Key) -> Option<bool> {
        let hash = self.table.hash(key);
        self.table.cache.causes.note_changed(hash);
        self.touched.push(hash);
        self.store.remove(self.generation.rows, key)
    }

    fn touch(&mut self, key: &Key) {
        self.touched.push(self.table.hash(key));
    }

    fn touch_all(&mut self) {
        self.touched.push(self.table.topic());
    }
}

impl Drop for Fence<'_> {
    fn drop(&mut self) {
        if !self.touched.is_empty() {
            self.table.cache.watches.announce(self.touched.iter().copied());
        }
        if self.landed.is_empty() {
            return;
        }
        let now = self.table.cache.clock.now();
        self.table.landed.raise(now);
        self.landed.iter().for_each(|hash| self.table.cache.landings.record(*hash, now));
    }
}
