//! One served table: its shape, its place in the store, and its loads in flight.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Rules;
use crate::cache::absent::Filter;
use crate::config::{FilterMode, Mode, Priority, TableSettings};
use crate::db::{Plan, RowSize, Shape};
use crate::guard::Gate;
use crate::load::flights::Flights;
use crate::model::clock::{Time, Watermark};
use crate::model::row::Layout;
use crate::model::stats::TableStats;
use crate::store::{Space, Store};

/// What stays of a table while its definition changes or it can't be described.
pub struct Listing {
    pub name: String,
    pub gate: Arc<Gate>,
    pub stats: TableStats,
}

/// A change of [`Shape`] retires the table, and a new one takes its place.
pub struct Table {
    pub listing: Arc<Listing>,
    pub shape: Shape,
    pub layout: Layout,
    /// Empty while the shape is known only from a snapshot.
    pub plan: ArcSwapOption<Plan>,
    /// Set when a query suggests that the table is no longer as described.
    pub in_doubt: AtomicBool,
    pub filter: Filter,
    /// Whether the filter was found not to fit in memory.
    pub filter_aside: AtomicBool,
    /// Its lock also orders each fill with each invalidation. Hits never take it.
    pub flights: Mutex<Flights>,
    pub load_ended: Notify,
    /// Held by a warm-up, because two overlapping ones could store a key's versions out of order.
    pub warming: tokio::sync::Mutex<()>,
    pub(super) state: ArcSwap<State>,
    /// When any key last changed. Never before `flushed`.
    pub(super) changed: Watermark,
    pub(super) flushed: Watermark,
    pub(super) landed: Watermark,
    pub(super) warmed: Watermark,
    /// When the snapshot that it was restored from was written.
    pub(super) restored: Watermark,
    /// Rows that were read before this time, as from a snapshot or before the server restarted, are
    /// only stale copies until the feed has shown that it missed nothing since. Zero if it has.
    unproven_before: AtomicU64,
    pub(super) has_negatives: AtomicBool,
    pub(super) retired: AtomicBool,
    row_size: Mutex<RowSize>,
}

#[derive(Clone)]
pub(super) struct State {
    pub rules: Arc<Rules>,
    pub rows: Space,
    /// From a spelling that the database matched to a row, to that row's own key.
    pub aliases: Space,
}

impl State {
    pub fn open(store: &Store, rules: Arc<Rules>) -> State {
        let grace = rules.settings.stale_if_error;
        State { rules, rows: store.open_space(grace), aliases: store.open_space(grace) }
    }

    pub fn close(&self, store: &Store) {
        store.close_space(self.rows);
        store.close_space(self.aliases);
    }
}

impl Table {
    pub(super) fn new(
        store: &Store,
        listing: Arc<Listing>,
        shape: Shape,
        settings: Arc<TableSettings>,
    ) -> Table {
        Table {
            listing,
            layout: Layout::new(&shape.columns[..shape.served]),
            plan: ArcSwapOption::empty(),
            in_doubt: AtomicBool::new(false),
            filter: Filter::default(),
            filter_aside: AtomicBool::new(false),
            flights: Mutex::default(),
            load_ended: Notify::new(),
            warming: tokio::sync::Mutex::new(()),
            state: ArcSwap::from_pointee(State::open(
                store,
                Arc::new(Rules::new(settings, &shape)),
            )),
            changed: Watermark::default(),
            flushed: Watermark::default(),
            landed: Watermark::default(),
            warmed: Watermark::default(),
            restored: Watermark::default(),
            unproven_before: AtomicU64::new(0),
            has_negatives: AtomicBool::new(false),
            retired: AtomicBool::new(false),
            row_size: Mutex::default(),
            shape,
        }
    }

    pub fn name(&self) -> &str {
        &self.listing.name
    }

    pub fn stats(&self) -> &TableStats {
        &self.listing.stats
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.state.load().rules.clone()
    }

    pub fn priority(&self) -> Priority {
        self.state.load().rules.settings.priority
    }

    pub fn space(&self) -> Space {
        self.state.load().rows
    }

    #[inline]
    pub fn is_bypassed(&self) -> bool {
        self.listing.gate.mode() == Mode::Bypass
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Acquire)
    }

    pub fn flushed_since(&self, time: Time) -> bool {
        self.flushed.get() >= time
    }

    #[inline]
    pub fn unproven_before(&self) -> Time {
        Time(self.unproven_before.load(Ordering::Acquire))
    }

    pub fn is_unproven(&self) -> bool {
        self.unproven_before() != Time::ZERO
    }

    pub fn doubt_rows_before(&self, time: Time) {
        self.unproven_before.store(time.0, Ordering::Release);
    }

    pub fn trust_rows(&self) {
        self.doubt_rows_before(Time::ZERO);
    }

    /// Whether its rows are proved to be the same in every session of one role.
    pub fn is_self_contained(&self) -> bool {
        self.plan.load().as_ref().is_some_and(|plan| plan.self_contained)
    }

    pub fn wants_filter(&self) -> bool {
        self.shape.unfilterable().is_none()
            && self.state.load().rules.settings.filter != FilterMode::Off
    }

    /// Whether absent keys are reaching the database for want of a filter.
    pub fn needs_filter(&self) -> bool {
        self.filter.is_missed() && self.wants_filter() && !self.filter_aside.load(Ordering::Relaxed)
    }

    /// Going by the rows read so far.
    pub fn row_size(&self) -> RowSize {
        *self.row_size.lock()
    }

    pub fn set_row_size(&self, size: RowSize) {
        *self.row_size.lock() = size;
    }
}
