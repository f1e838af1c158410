//! The served names. Readers take no lock: each change publishes a new map.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Table;
use super::forms::{Documents, Forms};
use super::table::Succession;
use crate::cache::{Barrier, Cache, Rules, TableCache, Watches};
use crate::config::{Engine, Settings, TableSettings};
use crate::db::{Coverage, Plan, Shape, settings_digest};
use crate::guard::{Gate, Guard};
use crate::model::clock::{Clock, Time};
use crate::model::flush::FlushCause;
use crate::model::stats::TableStats;
use crate::store::{FACTORS, Stats};
use crate::util::Rounds;

pub(super) const UNDESCRIBED: &str = "its columns have yet to be read from the database";

type Listings = HashMap<Arc<str>, Listing>;

/// A name in the settings. All but `table` stays while its definition changes.
#[derive(Clone)]
pub struct Listing(Arc<Listed>);

/// Behind one `Arc`, since each batch clones its listing.
#[derive(Clone)]
pub struct Listed {
    pub name: Arc<str>,
    pub settings: Arc<TableSettings>,
    pub gate: Arc<Gate>,
    pub stats: Arc<TableStats>,
    /// Or why it can't be served for now.
    pub table: Result<Arc<Table>, Arc<str>>,
}

impl std::ops::Deref for Listing {
    type Target = Listed;
    fn deref(&self) -> &Listed {
        &self.0
    }
}

/// How a description stands to the feed's polls.
#[derive(Clone, Copy)]
pub enum Timing {
    /// No poll ran meanwhile, so the next one will report any later change to the definition.
    BetweenPolls,
    /// Polls went on meanwhile. `polled` is when the last one that had finished by `began` began.
    BesidePolls { began: Time, polled: Time },
}

pub struct Catalog {
    /// The describer's. A round describes every table that needs it.
    pub descriptions: Rounds,
    /// What the describer leaves to the follower, when it can get no connection of its own.
    pub(super) handed_over: Mutex<Vec<Listing>>,
    pub(super) cache: Arc<Cache>,
    pub(super) barrier: Arc<Barrier>,
    pub(super) clock: Clock,
    pub(super) forms: Forms,
    /// What the keys of flushed tables take, while they wait to be loaded again.
    pub(super) waiting_key_bytes: AtomicUsize,
    started: Time,
    listings: ArcSwap<Listings>,
    documents: ArcSwap<Documents>,
    version: AtomicU64,
    /// Puts changes in order.
    changing: Mutex<()>,
}

impl Catalog {
    pub fn new(cache: Arc<Cache>, barrier: Arc<Barrier>, clock: Clock) -> Catalog {
        Catalog {
            descriptions: Rounds::default(),
            handed_over: Mutex::default(),
            cache,
            barrier,
            started: clock.now(),
            clock,
            listings: ArcSwap::default(),
            documents: ArcSwap::default(),
            forms: Forms::default(),
            waiting_key_bytes: AtomicUsize::new(0),
            version: AtomicU64::new(0),
            changing: Mutex::new(()),
        }
    }

    /// When it was made. Nothing that this process read or saw is older.
    pub fn started(&self) -> Time {
        self.started
    }

    /// For a moment's use, as on a hit. Not to be held across an `await`.
    #[inline]
    pub fn by_name(&self) -> arc_swap::Guard<Arc<Listings>> {
        self.listings.load()
    }

    pub fn documents(&self) -> Arc<Documents> {
        self.documents.load_full()
    }

    /// In the order of their names.
    pub fn listings(&self) -> Vec<Listing> {
        let mut listings: Vec<_> = self.by_name().values().cloned().collect();
        listings.sort_by(|a, b| a.name.cmp(&b.name));
        listings
    }

    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.listings().into_iter().filter_map(|listing| listing.table.clone().ok()).collect()
    }

    pub fn table(&self, name: &str) -> Option<Arc<Table>> {
        self.by_name().get(name)?.table.clone().ok()
    }

    /// `None` if it has been retired.
    pub fn owner_of(&self, cache: &Arc<TableCache>) -> Option<Arc<Table>> {
        self.table(&cache.name).filter(|table| Arc::ptr_eq(&table.cache, cache))
    }

    pub fn served_before(&self) -> super::ServedBefore {
        let entry = |table: Arc<Table>| {
            ((table.name().to_owned(), settings_digest(&table.settings())), table.served().to_vec())
        };
        self.tables().into_iter().map(entry).collect()
    }

    /// Why a named document's own `select` no longer fits its tables, if it doesn't.
    pub fn broken_document(&self, name: &str) -> Option<String> {
        match self.form(name, None)? {
            Err(super::FormError::Select(why)) => Some(why.to_string()),
            _ => None,
        }
    }

    pub fn memory(&self) -> Stats {
        self.cache.stats()
    }

    /// The hit ratio to expect with each of several amounts of memory.
    pub fn forecast(&self) -> Option<Vec<(usize, f64)>> {
        let sizes = FACTORS.map(|factor| (self.memory().max_bytes as f64 * factor) as usize);
        Some(sizes.into_iter().zip(self.cache.hit_ratios()?).collect())
    }

    pub fn watches(&self) -> &Watches {
        &self.cache.watches
    }

    /// Rises after any table or plan has changed.
    pub fn version(&self) -> u64 {
        self.version.load(Ordering::Acquire)
    }

    /// Brings the names in line with the settings. Tables whose rows are still right keep them.
    pub fn list(&self, settings: &Settings, guard: &Guard) {
        let _changing = self.changing.lock();
        let before = self.listings.load_full();
        let mut listings = Listings::default();
        for (name, settings) in &settings.tables {
            let old = before.get(name.as_str());
            let table = match old {
                Some(old) if means_same_rows(&old.settings, settings) => old.table.clone(),
                _ => Err(UNDESCRIBED.into()),
            };
            if let Ok(table) = &table {
                table.cache.lock().set_rules(Rules::new(settings.clone(), &table.shape));
                if !table.wants_filter() {
                    table.cache.filter.clear();
                }
            }
            let listed = Listed {
                name: name.as_str().into(),
                settings: settings.clone(),
                gate: guard.gate(name),
                stats: old.map(|old| old.stats.clone()).unwrap_or_default(),
                table,
            };
            listings.insert(listed.name.clone(), Listing(Arc::new(listed)));
        }
        self.documents.store(Arc::new(settings.documents.clone()));
        self.publish(listings);
    }

    /// Serves a name by the plan that was `described`, or withdraws it for the reason given.
    ///
    /// A reload or a change of servers may have come during the description. So it is dropped if the
    /// name's settings are no longer those of `listing`, or unless `is_current` holds.
    pub fn adopt(
        &self,
        listing: &Listing,
        described: Result<Plan, String>,
        timing: Timing,
        is_current: impl Fn() -> bool,
    ) {
        let _changing = self.changing.lock();
        let Some(current) = self.by_name().get(&listing.name).cloned() else { return };
        if !means_same_rows(&current.settings, &listing.settings) || !is_current() {
            return;
        }
        match described {
            Ok(plan) => self.adopt_plan(current, plan, timing),
            Err(problem) if current.table.as_ref().is_err_and(|known| **known == problem) => {}
            Err(problem) => {
                tracing::error!(table = &*current.name, %problem, "the table can't be served");
                current.gate.reset(false);
                self.replace(current, Err(problem.into()));
            }
        }
    }

    /// Serves what a snapshot holds of `name` until the database can be asked.
    pub fn adopt_shape(&self, name: &str, shape: Shape) {
        let _changing = self.changing.lock();
        let Some(listing) = self.by_name().get(name).cloned() else { return };
        let table = self.new_table(&listing, shape);
        self.replace(listing, Ok(table));
    }

    fn adopt_plan(&self, listing: Listing, plan: Plan, timing: Timing) {
        if let Ok(table) = listing.table.clone() {
            match (table.succession(&plan), timing) {
                (Succession::SameRows, _) => {
                    log_news(&listing, &plan);
                    table.plan.store(Some(Arc::new(plan)));
                    return self.replace(listing, Ok(table));
                }
                // The next poll has it described again, with its entries or without.
                (Succession::Unjudged, Timing::BesidePolls { .. }) => return,
                _ => {}
            }
        }
        log_news(&listing, &plan);
        let same_shape =
            listing.table.clone().ok().filter(|table| table.current_shape() == plan.shape);
        let is_new_table = same_shape.is_none();
        let table = same_shape.unwrap_or_else(|| self.new_table(&listing, plan.shape.clone()));
        if table.plan().is_some_and(|known| *known == plan) {
            return self.resume_if_confirmed(&table, timing);
        }

        // A poll may have passed over a change to the definition that came just after this
        // description, or may still be reading by the old one. So the table keeps nothing until a
        // second description, made once the feed goes by this plan, finds the same.
        let needs_confirming =
            plan.shape.is_followed() && matches!(timing, Timing::BesidePolls { .. });
        if needs_confirming && is_new_table {
            table.cache.lock().suspend();
        } else if needs_confirming {
            table.suspend(FlushCause::Definition, self.clock.now());
        }
        if is_new_table {
            listing.gate.reset(plan.relation.is_view);
        }
        table.plan.store(Some(Arc::new(plan)));
        self.replace(listing, Ok(table.clone()));
        // Only now can a poll find the plan, so a poll that begins after this time goes by it.
        table.planned.raise(self.clock.now());
        self.resume_if_confirmed(&table, timing);
    }

    fn resume_if_confirmed(&self, table: &Table, timing: Timing) {
        if !table.cache.is_suspended() {
            return;
        }
        // The feed notes a redefinition under this lock too, so none slips in before the resumption.
        let mut fence = table.cache.lock();
        let is_confirmed = match timing {
            Timing::BetweenPolls => true,
            Timing::BesidePolls { began, polled } => {
                table.described.raise(began);
                // A whole poll went by the new plan before this description began,
                let feed_knows_plan = polled > table.planned.get();
                // and the feed has reported no DDL since, which the description might have missed.
                let is_undisturbed = table.redefined.get() < began;
                feed_knows_plan && is_undisturbed
            }
        };
        if is_confirmed {
            fence.resume();
        }
    }

    fn new_table(&self, listing: &Listing, shape: Shape) -> Arc<Table> {
        let table = Table::new(self.cache.clone(), listing, shape);
        if listing.table.is_ok() || self.barrier.confirmed() > self.started {
            // Earlier changes were not noted for it, so it can vouch for no row from before now.
            table.cache.remember_flush(self.clock.now());
        }
        Arc::new(table)
    }

    fn replace(&self, listing: Listing, table: Result<Arc<Table>, Arc<str>>) {
        let mut listings = Listings::clone(&self.by_name());
        let listed = Listed { table, ..Listed::clone(&listing) };
        listings.insert(listed.name.clone(), Listing(Arc::new(listed)));
        self.publish(listings);
    }

    fn publish(&self, listings: Listings) {
        let before = self.listings.swap(Arc::new(listings));
        self.version.fetch_add(1, Ordering::Release);
        self.forms.forget();
        for table in before.values().filter_map(|listing| listing.table.as_ref().ok()) {
            if self.owner_of(&table.cache).is_none() {
                table.cache.lock().retire();
            }
        }
    }
}

fn means_same_rows(one: &TableSettings, other: &TableSettings) -> bool {
    settings_digest(one) == settings_digest(other)
}

fn log_news(listing: &Listing, plan: &Plan) {
    let table = &*listing.name;
    let advice = &plan.following.advice;
    let before = listing.table.as_ref().ok().and_then(|table| table.plan());
    let warning = &plan.following.warning;
    let is_new = before.as_ref().is_none_or(|before| before.following.warning != *warning);
    if let Some(warning) = warning.as_ref().filter(|_| is_new) {
        tracing::warn!(table, "{warning}");
    }
    for flaw in
        plan.flaws.iter().filter(|it| before.as_ref().is_none_or(|old| !old.flaws.contains(it)))
    {
        tracing::error!(table, problem = flaw, "serving the columns that are left");
    }
    match (before, plan.shape.coverage) {
        (Some(before), _) if before.shape == plan.shape => {}
        (Some(before), coverage) if before.shape.coverage == coverage => {
            tracing::info!(table, "the table's definition changed")
        }
        (_, Coverage::Keys) => tracing::info!(table, "following changes by key"),
        // That is the usual way there, and the rows in use stay warm.
        (_, Coverage::Table) if plan.engine == Engine::Sqlite => {
            tracing::info!(table, "any commit drops all its cached rows: {advice}")
        }
        (_, Coverage::Table) => {
            tracing::warn!(table, "any change drops all its cached rows: {advice}")
        }
        (_, Coverage::None) => {
            tracing::warn!(table, "no change feed, so TTLs alone bound staleness: {advice}")
        }
    }
}
