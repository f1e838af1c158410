//! Everything that is known about the served tables, and the rules by which it may be used.
//!
//! [`View`] looks, [`Change`] invalidates, and `fill` stores. Every load is fenced by the time at
//! which it began: if its key has changed since, its result is not kept.

pub mod absent;
mod barrier;
mod catalog;
mod fill;
mod filters;
mod history;
mod invalidate;
mod rules;
mod table;
mod trail;
mod view;

use std::hash::BuildHasher;
use std::sync::Arc;

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::sync::mpsc;

pub use self::barrier::Barrier;
pub use self::catalog::{Catalog, Entry};
pub use self::fill::{Filled, Found, Offer};
use self::history::History;
pub use self::invalidate::Change;
pub use self::rules::Rules;
pub use self::table::{Listing, Table};
pub use self::trail::{Mark, Position, Trail};
pub use self::view::{SILENT_TTL, View};
use crate::cache::absent::NegativeCache;
use crate::db::Identity;
use crate::guard::Guard;
use crate::memory::InFlight;
use crate::model::clock::{Clock, Time};
use crate::model::key::Key;
use crate::model::stats::Histogram;
use crate::store::Store;

pub struct Cache {
    pub clock: Clock,
    pub started: Time,
    pub guard: Guard,
    pub store: Store,
    pub in_flight: Arc<InFlight>,
    pub negative: NegativeCache,
    pub barrier: Barrier,
    pub latency: Histogram,
    pub trail: Trail,
    /// As the feed's connection last found it.
    pub identity: ArcSwapOption<Identity>,
    catalog: ArcSwap<Catalog>,
    changes: History,
    /// When readers were last handed a key's row, so that no older read can take its place.
    landings: History,
    hasher: foldhash::quality::RandomState,
    audit_one_in: u64,
    refreshes: mpsc::Sender<Chore>,
    audits: mpsc::Sender<Chore>,
}

pub type Chore = (Arc<Table>, Key);

/// Work that hits hand off. When a queue is full, the chore is dropped.
pub struct Chores {
    pub refreshes: mpsc::Receiver<Chore>,
    pub audits: mpsc::Receiver<Chore>,
}

impl Cache {
    pub fn new(guard: Guard, clock: Clock) -> (Arc<Cache>, Chores) {
        let settings = guard.settings();
        let memory = settings.cache.max_bytes;
        // The upper bound just fills a hash table of 2¹⁷ slots.
        let history = || History::new((memory / 512).clamp(4096, 114_688));
        let (refreshes, refresh_queue) = mpsc::channel(20_000);
        let (audits, audit_queue) = mpsc::channel(100);
        let cache = Cache {
            started: clock.now(),
            clock,
            guard,
            store: Store::new(settings.cache),
            in_flight: Arc::new(InFlight::new(settings.max_in_flight)),
            negative: NegativeCache::new((memory / 16).clamp(256 << 10, 16 << 20)),
            barrier: Barrier::default(),
            latency: Histogram::default(),
            trail: Trail::default(),
            identity: ArcSwapOption::empty(),
            catalog: ArcSwap::default(),
            changes: history(),
            landings: history(),
            hasher: Default::default(),
            audit_one_in: settings.feed.audit_one_in,
            refreshes,
            audits,
        };
        cache.list_tables();
        (Arc::new(cache), Chores { refreshes: refresh_queue, audits: audit_queue })
    }

    #[inline]
    pub fn needs_rousing(&self, table: &Table) -> bool {
        self.barrier.is_dozing() && table.shape.is_followed()
    }

    /// The fence: a load that began at `time` may be kept only if this is false.
    pub fn changed_since(&self, table: &Table, key: &[u8], time: Time) -> bool {
        table.changed.get() >= time
            && (table.flushed_since(time) || self.changes.since(self.hash(table, key), time))
    }

    /// As [`Cache::changed_since`], for a key as a caller spelled it. Where only the database can
    /// compare keys, a change to any of them may be a change to this one.
    pub fn may_have_changed(&self, table: &Table, spelling: &[u8], time: Time) -> bool {
        if table.shape.key.is_exact() {
            self.changed_since(table, spelling, time)
        } else {
            table.changed.get() >= time
        }
    }

    /// Whether readers may have seen a version of the row that was read after `time`.
    pub fn seen_since(&self, table: &Table, key: &[u8], time: Time) -> bool {
        table.warmed.get() >= time || self.landed_since(table, key, time)
    }

    fn landed_since(&self, table: &Table, key: &[u8], time: Time) -> bool {
        table.landed.get() >= time && self.landings.since(self.hash(table, key), time)
    }

    fn hash(&self, table: &Table, key: &[u8]) -> u64 {
        self.hasher.hash_one((table.name(), key))
    }
}
